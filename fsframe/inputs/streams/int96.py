"""Make a pyarrow dataset decode Spark's INT96 timestamps without overflow."""

import operator
from collections.abc import Sequence
from typing import Any

import pyarrow as pa
import pyarrow.dataset as ds

from fsframe.inputs.files.readers.parquet import INT96_UNIT
from fsframe.inputs.streams.partitions import prefix_errors


def set_int96_unit(dataset: Any) -> Any:
    """Return `dataset`, or a copy with `INT96_UNIT` if it decodes INT96 as nanoseconds.

    pyarrow has no public accessor for the filter or the fragments of a filtered dataset.
    """
    if isinstance(dataset, ds.UnionDataset):
        old_sources = dataset.children
        sources = [*map(set_int96_unit, old_sources)]
        if all(map(operator.is_, old_sources, sources)):
            return dataset
        changes = [(old.schema, new.schema) for old, new in zip(old_sources, sources, strict=True)]
        schema = _update_types(dataset.schema, changes)
        copy = ds.UnionDataset(schema, [source.replace_schema(schema) for source in sources])
    elif fragments := _find_overflowing_fragments(dataset):
        read_options, filesystem = dataset.format.read_options, dataset.filesystem
        read_options.coerce_int96_timestamp_unit = INT96_UNIT
        file_format = ds.ParquetFileFormat(
            read_options, dataset.format.default_fragment_scan_options
        )
        sources = [
            file_format.make_fragment(
                old.path, filesystem, old.partition_expression, [g.id for g in old.row_groups]
            )
            for old in fragments
        ]
        changes = [
            (old.physical_schema, new.physical_schema)
            for old, new in zip(fragments, sources, strict=True)
        ]
        schema = _update_types(dataset.schema, changes)
        copy = ds.FileSystemDataset(sources, schema, file_format, filesystem)
    else:
        return dataset
    row_filter = dataset._scan_options.get("filter")
    return copy if row_filter is None else copy.filter(row_filter)


def _find_overflowing_fragments(dataset: Any) -> list[Any]:
    """Return all fragments if any has an INT96 column that is decoded as nanoseconds."""
    file_format = getattr(dataset, "format", None)
    if (
        not isinstance(file_format, ds.ParquetFileFormat)
        or file_format.read_options.coerce_int96_timestamp_unit != "ns"
    ):
        return []
    fragments, has_int96 = list(dataset._get_fragments(None)), False
    for fragment in fragments:
        with prefix_errors(fragment.path):
            has_int96 |= any(column.physical_type == "INT96" for column in fragment.metadata.schema)
    return fragments if has_int96 else []


def _update_types(schema: pa.Schema, changes: Sequence[tuple[pa.Schema, pa.Schema]]) -> pa.Schema:
    """Apply the type changes of (old, new) schema pairs to the fields that have the old type."""
    new_fields = {
        (old.name, old.type): new
        for old_schema, new_schema in changes
        for old, new in zip(old_schema, new_schema, strict=True)
        if old.type != new.type
    }
    return pa.schema(new_fields.get((field.name, field.type), field) for field in schema)
