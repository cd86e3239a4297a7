"""A binned table in sparse form: entries in each column's default bin are not stored."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import attrs
import numpy as np
from scipy import sparse

from fsframe import Binner, Data, Index, Mask, SparseBins, Table
from fsframe.kernels import Array
from fsframe_plugins.numerics.levels import pool_rare_levels

_N_BINS = 31  # trades resemblance to a full booster for time


class BinnedColumns(NamedTuple):
    """The kernels' input. Column j has the histogram bins `offsets[j]` to `offsets[j + 1]`.

    The entries outside `default_bins[j]` are stored twice, in CSC and in CSR form.
    """

    offsets: Array
    default_bins: Array
    is_categorical: Array
    column_bounds: Array
    column_rows: Array
    column_bins: Array
    row_bounds: Array
    row_bins: Array


@attrs.frozen(eq=False)
class BinnedTable:
    """`codes` is a CSC array of bins counted from 1. A column's default bin holds the value 0."""

    codes: Any
    n_bins: Index
    default_bins: Index
    is_categorical: Mask

    @classmethod
    def from_table(cls, table: Table, max_bins: int) -> "BinnedTable":
        if (bins := table.sparse_bins(Binner(max_bins))) is not None:
            codes, default_bins = _drop_default_bins(bins, table.n_rows)
        else:
            blocks = [_bin_dense(block, max_bins) for block in table.blocks()]
            codes = sparse.hstack([block for block, _ in blocks], "csc")
            default_bins = np.concatenate([defaults for _, defaults in blocks])
        n_bins = np.maximum(codes.max(axis=0).toarray().ravel(), default_bins + 1)
        return cls(codes, n_bins, default_bins, table.categorical)

    def take_columns(self, columns: Index) -> BinnedColumns:
        offsets, codes = np.r_[0, np.cumsum(self.n_bins[columns])], self.codes[:, columns]
        bins = np.repeat(offsets[:-1].astype(np.uint32), np.diff(codes.indptr)) + codes.data - 1
        by_row = sparse.csc_array((bins, codes.indices, codes.indptr), codes.shape).tocsr()
        return BinnedColumns(
            offsets.astype(np.uint64),
            offsets[:-1] + self.default_bins[columns],
            self.is_categorical[columns],
            codes.indptr.astype(np.uint64),
            codes.indices.astype(np.uint32),
            bins,
            by_row.indptr.astype(np.uint64),
            by_row.data,
        )


@attrs.frozen(eq=False)
class SharedBins:
    """The bins of the sorted table rows `rows`, for all searches. No target is read for them."""

    table: BinnedTable
    rows: Index

    @classmethod
    def from_rows(cls, data: Data, samples: Sequence[Index]) -> "SharedBins":
        rows = np.unique(np.concatenate(samples))
        return cls(BinnedTable.from_table(data.take_rows(rows).table, _N_BINS), rows)

    def take_rows(self, rows: Index) -> BinnedTable:
        return attrs.evolve(self.table, codes=self.table.codes[self.rows.searchsorted(rows)])


def bin_columns(table: Table, max_bins: int) -> BinnedColumns:
    """Return the input of one fit on all columns, from the bins that the table has cached.

    A dense table stores every entry, which is faster to build, and so has empty default bins.
    Its rare levels are pooled as in the forest.
    """
    if table.stays_sparse:
        return BinnedTable.from_table(table, max_bins).take_columns(np.arange(table.n_columns))
    codes, is_categorical = table.bins(max_bins), table.categorical
    if is_categorical.any():
        codes[is_categorical] = table.take(np.flatnonzero(is_categorical)).bins()
    codes = pool_rare_levels(codes, is_categorical)
    (n_columns, n_rows), offsets = (
        codes.shape,
        np.r_[0, np.cumsum(codes.max(axis=1) + 2, dtype=int)],
    )
    bins = offsets[:-1, None].astype(np.uint32) + codes
    return BinnedColumns(
        offsets.astype(np.uint64),
        offsets[1:] - 1,
        is_categorical,
        np.arange(n_columns + 1, dtype=np.uint64) * n_rows,
        np.tile(np.arange(n_rows, dtype=np.uint32), n_columns),
        bins.ravel(),
        np.arange(n_rows + 1, dtype=np.uint64) * n_columns,
        bins.T.ravel(),
    )


def _bin_dense(table: Table, max_bins: int) -> tuple[Any, Index]:
    values = table.values().T
    codes = Binner(max_bins)(values)
    codes[table.categorical] = Binner()(values[table.categorical])
    default_bins = codes[np.arange(len(codes)), (values == 0).argmax(axis=1)]
    matrix = sparse.csr_array((codes + 1) * (codes != default_bins[:, None])).T
    return matrix, default_bins.astype(np.intp)


def _drop_default_bins(bins: SparseBins, n_rows: int) -> tuple[Any, Index]:
    codes = (bins.codes + 1) * (bins.codes != np.repeat(bins.usual, np.diff(bins.bounds)))
    matrix = sparse.csc_array((codes, bins.rows, bins.bounds), (n_rows, len(bins.usual)), copy=True)
    matrix.eliminate_zeros()
    return matrix, bins.usual.astype(np.intp)
