"""Lazy tables: pyarrow datasets, polars LazyFrames, Dask frames and paths."""

import sys
from collections.abc import Hashable, Iterator, Sequence
from os import PathLike
from typing import Any

import attrs
import pandas as pd
import pyarrow as pa
from narwhals.dependencies import is_dask_dataframe, is_polars_lazyframe

from fsframe.data.arrays import Index
from fsframe.errors import InputError
from fsframe.inputs.cells.inference import Notify
from fsframe.inputs.files.options import FileOptions
from fsframe.inputs.int128 import find_int128_ranges, narrow_int128
from fsframe.inputs.streams.partitions import (
    PartitionedTable,
    Reduction,
    drop_unnamed_index,
    merge_schemas,
)
from fsframe.runtime.cluster import get_active_client
from fsframe.runtime.reduction import reduce_with_dask

_FRAME = "The frame"


def is_lazy(X: Any) -> bool:
    is_lazy_frame = is_polars_lazyframe(X) or is_dask_dataframe(X)
    return isinstance(X, PartitionedTable) or _is_path_input(X) or _is_dataset(X) or is_lazy_frame


def as_partitioned_table(X: Any) -> PartitionedTable:
    if isinstance(X, PartitionedTable):
        return X
    if is_polars_lazyframe(X):
        X = narrow_int128(X, find_int128_ranges(X))
        schema = drop_unnamed_index(X.collect_schema().to_frame().to_arrow().schema)
        return PartitionedTable(
            merge_schemas({_FRAME: schema}), [PolarsPartition(_FRAME, X)], is_local=True
        )
    if is_dask_dataframe(X):
        schema = _as_arrow(X._meta).schema
        return DaskTable(merge_schemas({_FRAME: schema}), (), source=X)
    from fsframe.inputs.streams.datasets import open_dataset  # slow to import
    from fsframe.inputs.streams.file_tables import find_files, open_table

    if _is_dataset(X):
        return open_dataset(X)
    return open_table(find_files(X if isinstance(X, list | tuple) else [X]), FileOptions())


def get_lazy_names(X: Any) -> list[Hashable]:
    if _is_path_input(X):
        raise InputError(
            "transform takes a table, and no path; give pyarrow.dataset.dataset(path), or run "
            "`fsframe apply`"
        )
    if is_polars_lazyframe(X):
        return list(X.collect_schema().names())
    return list(X.columns if is_dask_dataframe(X) else X.schema.names)


def take_lazy_columns(X: Any, positions: Index) -> Any:
    """Return the columns at `positions` as a lazy table of the same type, reading no rows."""
    if is_polars_lazyframe(X):
        import polars as pl

        return X.select(*map(pl.nth, positions.tolist()))
    names = [*map(get_lazy_names(X).__getitem__, positions)]
    if is_dask_dataframe(X):
        return X[names]
    projected = X.replace_schema(pa.schema(map(X.schema.field, names)))
    try:
        projected.scanner()
    except pa.ArrowInvalid:  # its filter refers to a dropped column
        return X.scanner(columns=names)
    return projected


def _is_path_input(X: Any) -> bool:
    is_sequence = isinstance(X, list | tuple) and X
    return all(isinstance(item, str | PathLike) for item in (X if is_sequence else [X]))


def _is_dataset(X: Any) -> bool:
    module = sys.modules.get("pyarrow.dataset")
    return module is not None and isinstance(X, module.Dataset)


@attrs.frozen(eq=False)
class PolarsPartition:
    """A polars LazyFrame, whose query runs once for each pass."""

    name: str
    frame: Any

    def read_tables(self, names: Sequence[str], n_rows: int, notify: Notify) -> Iterator[pa.Table]:
        indices = pd.Index(get_lazy_names(self.frame)).get_indexer(pd.Index(names))
        for batch in take_lazy_columns(self.frame, indices).collect_batches(chunk_size=n_rows):
            yield batch.to_arrow()

    def count_rows(self, limit: int) -> int:
        import polars as pl

        return int(self.frame.head(limit).select(pl.len()).collect(engine="streaming").item())


@attrs.frozen(eq=False)
class DaskPartition:
    """A partition of a Dask frame, on the worker that holds it."""

    name: str
    frame: pd.DataFrame

    def read_tables(self, names: Sequence[str], n_rows: int, notify: Notify) -> Iterator[pa.Table]:
        for start in range(0, len(self.frame), n_rows):
            yield _as_arrow(self.frame.iloc[start : start + n_rows])

    def count_rows(self, limit: int) -> int:
        return len(self.frame)


@attrs.frozen(eq=False)
class DaskTable(PartitionedTable):
    """A Dask frame. Its partitions exist only on the workers, with the columns of one pass."""

    source: Any = None

    @property
    def labels(self) -> list[Hashable]:
        return list(self.source.columns)

    def has_more_rows(self, row_count: int) -> bool:
        frames = self.source.partitions[:2], self.source  # the first two usually decide it
        return any(f.shape[0].compute(scheduler=get_active_client()) > row_count for f in frames)

    def read_frame(self) -> pd.DataFrame:
        source, labels = self.source.copy(), dict(zip(self.names, self.labels, strict=True))
        for name, levels in self.merge_levels().levels.items():
            source[labels[name]] = source[labels[name]].cat.set_categories(levels.to_pandas())
        frame: pd.DataFrame = source.compute(scheduler=get_active_client())
        return frame

    def _run_reduction(self, reduction: Reduction, n_jobs: int) -> tuple[Any, list[str]]:
        import dask
        from dask.delayed import delayed

        label = dict(zip(self.names, self.labels, strict=True))
        with dask.config.set({"optimization.tune.active": False}):  # which would merge partitions
            frames = self.source[[label[name] for name in reduction.schema.names]].to_delayed()
        tasks = [[(k, delayed(DaskPartition)(f"Partition {k}", f))] for k, f in enumerate(frames)]
        client = get_active_client()
        return reduce_with_dask(
            reduction.run_partitions, tasks, reduction.merge_sums, n_jobs, client
        )


def _as_arrow(frame: pd.DataFrame) -> pa.Table:
    """Cast object columns to strings, as Dask does: their type may differ between partitions."""
    objects = frame.columns[frame.dtypes == "O"]
    frame = frame.astype(dict.fromkeys(objects, "string")) if len(objects) else frame
    columns = [pa.array(column, from_pandas=True) for _, column in frame.items()]
    return pa.table(columns, [*map(str, frame.columns)])
