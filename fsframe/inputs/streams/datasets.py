"""Partition Parquet files and pyarrow datasets."""

from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import attrs
import numpy as np
import pyarrow as pa
import pyarrow.dataset as ds
import pyarrow.parquet as pq

from fsframe.errors import InputError
from fsframe.inputs.cells.inference import Notify
from fsframe.inputs.files.options import FileOptions
from fsframe.inputs.files.readers.parquet import INT96_UNIT
from fsframe.inputs.streams.int96 import set_int96_unit
from fsframe.inputs.streams.partitions import (
    PartitionedTable,
    append_keys,
    drop_unnamed_index,
    merge_schemas,
    prefix_errors,
)
from fsframe.inputs.streams.snapshot import FileSnapshot
from fsframe.inputs.streams.table_formats import reject_logged_files
from fsframe.runtime.threads import is_worker_thread

_PARTITION_CELLS = 2**25
_BUFFER_BYTES = 2**16  # per column; without one, a row group is read whole
_DATASET_NAME = "The dataset"


@attrs.frozen(eq=False)
class ParquetPartition:
    """Row groups of a Parquet file, with its Hive partition values."""

    name: str
    filesystem: Any
    groups: list[int]
    n_rows: int
    keys: Mapping[str, Any]
    int96_unit: str

    def read_tables(self, names: Sequence[str], n_rows: int, notify: Notify) -> Iterator[pa.Table]:
        stored = [name for name in names if name not in self.keys]
        with self.filesystem.open_input_file(self.name) as source:
            file = pq.ParquetFile(
                source,
                buffer_size=_BUFFER_BYTES,
                pre_buffer=False,
                coerce_int96_timestamp_unit=self.int96_unit,
            )
            batches = file.iter_batches(
                n_rows, self.groups, stored, use_threads=not is_worker_thread()
            )
            for batch in batches:
                yield append_keys(pa.Table.from_batches([batch]), self.keys, names)

    def count_rows(self, limit: int) -> int:
        return self.n_rows


@attrs.frozen(eq=False)
class ScannedPartition:
    """A dataset that is filtered, or not in Parquet format."""

    name: str
    dataset: Any

    def read_tables(self, names: Sequence[str], n_rows: int, notify: Notify) -> Iterator[pa.Table]:
        options = {"batch_readahead": 1, "fragment_readahead": 1, "use_threads": False}
        for batch in self.dataset.to_batches(columns=list(names), batch_size=n_rows, **options):
            yield pa.Table.from_batches([batch])

    def count_rows(self, limit: int) -> int:
        with prefix_errors(self.name):
            return int(self.dataset.count_rows())


def split_parquet_file(
    path: str,
    filesystem: Any,
    keys: Mapping[str, Any],
    groups: Sequence[int] | None = None,
    int96_unit: str = INT96_UNIT,
) -> tuple[pa.Schema, list[Any]]:
    """Return the stored schema and the partitions. A stored column overrides a partition key."""
    with prefix_errors(path), filesystem.open_input_file(path) as source:
        file = pq.ParquetFile(source, coerce_int96_timestamp_unit=int96_unit)
        stored = drop_unnamed_index(file.schema_arrow)
    keys = {name: value for name, value in keys.items() if name not in stored.names}
    ids = np.arange(file.num_row_groups) if groups is None else np.array(groups, int)
    sizes = np.array([file.metadata.row_group(k).num_rows for k in ids], int)
    ids, sizes = ids[sizes > 0], sizes[sizes > 0]
    indices = (np.cumsum(sizes) - sizes) * len(stored) // _PARTITION_CELLS
    return stored, [
        ParquetPartition(path, filesystem, ids[m].tolist(), int(sizes[m].sum()), keys, int96_unit)
        for m in (indices == k for k in np.unique(indices))
    ]


def open_dataset(dataset: Any) -> PartitionedTable:
    snapshots = _take_snapshots(dataset)
    for snapshot in snapshots:  # DeltaTable.to_pyarrow_dataset has a file system of its own
        if snapshot.filesystem.type_name == "local":
            reject_logged_files([Path(info.path) for info in snapshot.file_infos], is_explicit=True)
    return attrs.evolve(_split_dataset(set_int96_unit(dataset)), snapshots=snapshots)


def split_delta_dataset(dataset: Any, options: FileOptions) -> PartitionedTable:
    """Use the schema of the log: a column that was added later is null in the older files."""
    from pyarrow.fs import LocalFileSystem

    root, filesystem = dataset.filesystem.base_path, LocalFileSystem()
    fragments = sorted(dataset.get_fragments(), key=lambda fragment: fragment.path)
    paths = [root + fragment.path for fragment in fragments]
    snapshot = FileSnapshot.from_paths(paths, filesystem)
    schema = merge_schemas({root: drop_unnamed_index(dataset.schema)})
    partitions = []
    for path, fragment in zip(paths, fragments, strict=True):
        partitions += split_parquet_file(path, filesystem, _get_fill_values(fragment, schema))[1]
    if not partitions:
        raise InputError("The table has no rows")
    return PartitionedTable(schema, partitions, options, snapshots=[snapshot])


def _take_snapshots(dataset: Any) -> list[FileSnapshot]:
    if isinstance(dataset, ds.UnionDataset):
        return [snapshot for child in dataset.children for snapshot in _take_snapshots(child)]
    if isinstance(dataset, ds.FileSystemDataset) and dataset.filesystem is not None:
        return [FileSnapshot.from_paths(dataset.files, dataset.filesystem)]
    return []


def _split_dataset(dataset: Any) -> PartitionedTable:
    """Check each file's schema, since Arrow would fill an absent column with nulls."""
    declared = drop_unnamed_index(dataset.schema)
    single_scan = [ScannedPartition(_DATASET_NAME, dataset)]
    if not isinstance(dataset, ds.FileSystemDataset):
        return PartitionedTable(
            merge_schemas({_DATASET_NAME: declared}), single_scan, is_local=True
        )
    try:
        fragments, filtered = list(dataset.get_fragments()), False
    except ValueError:  # it has a filter, which only a scan applies
        make_fragment, filtered = dataset.format.make_fragment, True
        fragments = [make_fragment(path, dataset.filesystem) for path in dataset.files]
    stored, nonempty = {}, []
    for fragment in fragments:
        with prefix_errors(fragment.path):
            stored[fragment.path] = drop_unnamed_index(fragment.physical_schema)
            is_empty = isinstance(fragment, ds.ParquetFileFragment) and not fragment.count_rows()
        nonempty += [] if is_empty else [fragment]
    if not nonempty:
        raise InputError("The table has no rows")
    if not (first := stored[fragments[0].path]).names:
        raise InputError(
            f"{fragments[0].path} has no columns, and gave the dataset its schema; give the "
            "directory's path instead"
        )
    schema = _resolve_schema(declared, first, {file.path: stored[file.path] for file in nonempty})
    if filtered:
        return PartitionedTable(schema, single_scan, is_local=True)
    return PartitionedTable(
        schema, [p for file in nonempty for p in _split_fragment(file, dataset, schema)]
    )


def _resolve_schema(declared: pa.Schema, first: pa.Schema, stored: dict[str, pa.Schema]) -> Any:
    """Promote the types that Arrow inferred from the first file; keep those the user declared."""
    if not (names := set(declared.names)).issuperset(first.names):
        stored = {p: pa.schema(f for f in file if f.name in names) for p, file in stored.items()}
    merged, inferred = merge_schemas(stored), dict(zip(first.names, first.types, strict=True))
    fields = (merged.field(f.name) if inferred.get(f.name) == f.type else f for f in declared)
    return merge_schemas({_DATASET_NAME: pa.schema(fields)})


def _split_fragment(fragment: Any, dataset: Any, schema: pa.Schema) -> list[Any]:
    if not isinstance(fragment, ds.ParquetFileFragment):
        single_file = ds.FileSystemDataset([fragment], schema, dataset.format, dataset.filesystem)
        return [ScannedPartition(fragment.path, single_file)]
    keys, groups = _get_fill_values(fragment, schema), [group.id for group in fragment.row_groups]
    int96_unit = fragment.format.read_options.coerce_int96_timestamp_unit
    return split_parquet_file(fragment.path, fragment.filesystem, keys, groups, int96_unit)[1]


def _get_fill_values(fragment: Any, schema: pa.Schema) -> dict[str, Any]:
    """Return the partition value, or else null, of each column that the file does not store."""
    partition_values = ds.get_partition_keys(fragment.partition_expression)
    with prefix_errors(fragment.path):
        stored_names = set(fragment.physical_schema.names)
    return {
        field.name: pa.scalar(partition_values.get(field.name), field.type)
        for field in schema
        if field.name not in stored_names
    }
