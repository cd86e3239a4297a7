"""Block-wise access to a table's columns in normal-score bins."""

import attrs
import numpy as np

from fsframe import N_BINS, Index, Mask, SparseBins, Table
from fsframe.kernels import Array, kernel
from fsframe_plugins.numerics import histograms
from fsframe_plugins.numerics.shapes import Shapes

TILE_ROWS = 256  # rows in a tile of a cache-blocked transpose
_CACHE_ENTRIES = 2**18  # numbers that a task can keep in the CPU cache
_MAX_TASK_ENTRIES = 2**23
_MIN_EXPANDED = 128  # sparse columns that may always be densified


@attrs.frozen(eq=False)
class Columns:
    """Column j is `source[j]` in `codes`, which may be sparse, and in the bins' `medians`."""

    table: Table
    codes: Array | SparseBins
    source: Index
    medians: Array
    categorical: Mask

    @classmethod
    def from_table(cls, table: Table) -> "Columns":
        return cls(table, *table.normal_bins(), table.categorical)

    @property
    def is_sparse(self) -> bool:
        return isinstance(self.codes, SparseBins)

    @property
    def nnz(self) -> Index:
        """The number of stored entries in each column."""
        if isinstance(self.codes, SparseBins):
            return np.diff(self.codes.bounds)[self.source]
        return np.full(len(self.source), self.table.n_rows)

    def take(self, columns: Index) -> "Columns":
        fields = (self.source[columns], self.medians, self.categorical[columns])
        return Columns(self.table.take(columns), self.codes, *fields)

    def select_expandable(self, strength: Array) -> Index:
        """Return the columns to densify: all, or if sparse the strongest and the densest."""
        nnz = self.nnz
        limit = max(_MIN_EXPANDED, int(nnz.sum()) // self.table.n_rows // 4)
        if not self.is_sparse or 2 * limit >= len(nnz):
            return np.arange(len(nnz))
        return np.union1d(*(np.argsort(-key, kind="stable")[:limit] for key in (strength, nnz)))

    def split_blocks(self, column_entries: int, min_size: int = 1) -> list[Index]:
        """Split the columns into tasks, at `column_entries` numbers each, whatever `n_jobs` is."""
        n_columns = len(self.source)
        height = 1 + int(self.nnz.mean()) if self.is_sparse else self.table.n_rows
        width = max(min_size, min(_CACHE_ENTRIES // column_entries, _MAX_TASK_ENTRIES // height))
        n_blocks = max(-(-n_columns // width), 1 + (height * n_columns > _CACHE_ENTRIES // 4))
        return np.array_split(np.arange(n_columns), min(n_columns, n_blocks))

    def get_codes(self, block: Index) -> tuple[Array, Index]:
        """Return a (columns, rows) array of bin codes, and the index of `block` in it."""
        if isinstance(self.codes, SparseBins):
            distinct, index = np.unique(self.source[block], return_inverse=True)
            return self.codes.dense(distinct, self.table.n_rows), index
        return self.codes, self.source[block]

    def get_bins(self, block: Index) -> Array:
        """Return the (columns, rows) bin codes."""
        codes, index = self.get_codes(block)
        return np.asarray(codes[index])

    def get_medians(self, block: Index) -> Array:
        return np.asarray(self.medians[self.source[block]])

    def sum_by_bin(self, block: Index, vectors: histograms.Vectors, n_bins: int = N_BINS) -> Array:
        return histograms.sum_by_bin(self.codes, self.source[block], vectors, n_bins)

    def compute_shapes(self, block: Index) -> tuple[Shapes, Array]:
        """Return the shapes, and the row count of each bin."""
        n_rows = self.table.n_rows
        one_class = histograms.Classes(np.zeros(n_rows, np.uint32), np.array([n_rows]))
        counts = histograms.count_by_bin(self.codes, self.source[block], one_class)[..., 0]
        counts, medians = counts.astype(float), self.get_medians(block)
        return Shapes.from_histograms(counts, medians, self.categorical[block]), counts

    def read_values(self, block: Index, shapes: Shapes) -> Array:
        """Return (rows, columns) unbinned values on the scale of VALUE, with 0 where missing."""
        self.write_values(block, shapes, out := np.empty((self.table.n_rows, len(block)), "f"))
        return out

    def write_values(self, block: Index, shapes: Shapes, out: Array) -> None:
        """Write those values into the first columns of `out`."""
        if len(block):
            rescale_values(self.table.take(block).values().T, shapes, out)

    def get_levels(self, block: Index, bins: Index) -> Array:
        """Return the level code of each categorical column's bin, and −1 for other columns."""
        is_level = self.categorical[block] & (bins > 0)
        return np.where(is_level, self.medians[self.source[block], bins], -1)


@kernel
def rescale_values(values: Array, shapes: Shapes, out: Array) -> None:
    for start in range(0, len(out), TILE_ROWS):
        for j in range(len(values)):
            column, low, high = values[j], shapes.low[j], shapes.high[j]
            center, scale = shapes.center[j], shapes.scale[j]
            for row in range(np.uint64(start), np.uint64(min(start + TILE_ROWS, len(out)))):
                value = (min(max(column[row], low), high) / 2 - center) / scale
                out[row, j] = 0 if np.isnan(column[row]) else value
