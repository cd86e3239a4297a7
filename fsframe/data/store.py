"""The stored values behind tables, and their cached encodings."""

from collections.abc import Callable, Hashable, Sequence
from functools import cached_property
from typing import Any

import attrs
import numpy as np
from scipy import sparse

from fsframe.data.arrays import Index, Mask, get_float_dtype
from fsframe.data.binning.edges import N_BINS
from fsframe.data.binning.equal_frequency import Binner, bin_sparse_by_frequency
from fsframe.data.binning.normal_scores import bin_dense_by_normal_score, bin_sparse_by_normal_score
from fsframe.data.binning.sparse_bins import SparseBins
from fsframe.kernels import Array
from fsframe.runtime.limits import require_memory
from fsframe.runtime.threads import run_tasks

Encoder = Callable[[Array], Array]
"""Maps (columns, rows) floats to an array of the same shape, each column independently."""

_DENSE_BLOCK_ENTRIES, _SPARSE_BLOCK_ENTRIES = 2**17, 2**22
_MIN_BLOCK_WIDTH, _TILE_ROWS = 4, 4096


@attrs.frozen(eq=False)
class Store:
    """An immutable (rows, columns) matrix of any numeric dtype, dense or CSC, with NaN if missing.

    Categorical columns hold level codes by descending frequency. `names` and `frame` are those of
    the input frame, if any.
    """

    matrix: Any
    categorical: Mask
    n_jobs: int = 1
    names: Sequence[Hashable] = ()
    frame: Any = None
    _encodings: dict[Encoder, Array] = attrs.field(factory=dict, init=False)
    _sparse_bins: dict[Binner, SparseBins] = attrs.field(factory=dict, init=False)

    def read_block(self, columns: Index | slice, rows: Array | None = None) -> Array:
        """Return `columns` as (columns, rows) float64."""
        if sparse.issparse(self.matrix):
            block = self.matrix[:, columns] if rows is None else self.matrix[:, columns][rows]
            return _transpose_columns(block.toarray(), slice(None), float)
        if rows is None:
            return _transpose_columns(self.matrix, columns, float)
        return _transpose_columns(self.matrix[rows[:, None], columns], slice(None), float)

    def get_block_width(self, n_rows: int | None = None) -> int:
        """Return the number of columns to read at a time, for `n_rows` rows."""
        n_entries = _SPARSE_BLOCK_ENTRIES if sparse.issparse(self.matrix) else _DENSE_BLOCK_ENTRIES
        return int(max(_MIN_BLOCK_WIDTH, n_entries // (n_rows or self.matrix.shape[0])))

    def encode_columns(self, encoder: Encoder) -> Array:
        """Return all columns encoded, block by block to avoid a full float copy. Cached."""
        if encoder not in self._encodings:
            require_memory_for_bins(self.matrix)
            n_rows, n_columns = self.matrix.shape
            read = self._read_for_binning if isinstance(encoder, Binner) else self.read_block
            first_block = encoder(read(slice(width := self.get_block_width())))
            encoded = np.empty((n_columns, n_rows), first_block.dtype)
            encoded[:width] = first_block

            def encode_block(start: int) -> None:
                encoded[start : start + width] = encoder(read(slice(start, start + width)))

            list(run_tasks(encode_block, range(width, n_columns, width), self.n_jobs))
            self._encodings[encoder] = encoded
        return self._encodings[encoder]

    @cached_property
    def normal_bins(self) -> tuple[Array, Array]:
        """(columns, rows) codes and (columns, bins) medians."""
        require_memory_for_bins(self.matrix)
        (n_rows, n_columns), width = self.matrix.shape, self.get_block_width()
        if sparse.issparse(self.matrix):
            bins, medians = self.sparse_normal_bins
            return bins.dense(np.arange(n_columns), n_rows), medians
        codes, medians = np.empty((n_columns, n_rows), np.uint8), np.empty((n_columns, N_BINS))

        def encode_block(columns: slice) -> None:
            values = self._read_for_binning(columns)
            bin_dense_by_normal_score(values, codes[columns], medians[columns])

        blocks = [slice(start, start + width) for start in range(0, n_columns, width)]
        list(run_tasks(encode_block, blocks, self.n_jobs))
        return codes, medians

    @cached_property
    def sparse_normal_bins(self) -> tuple[SparseBins, Array]:
        return bin_sparse_by_normal_score(self.matrix, self.n_jobs)

    def get_sparse_bins(self, binner: Binner) -> SparseBins:
        if binner not in self._sparse_bins:
            bins = bin_sparse_by_frequency(self.matrix, binner.most, self.n_jobs)
            self._sparse_bins[binner] = bins
        return self._sparse_bins[binner]

    def strip_to_encoding(self, encoder: Encoder) -> "Store":
        """Return a store that holds this encoding and no values."""
        store = Store(None, self.categorical)
        store._encodings[encoder] = self.encode_columns(encoder)
        return store

    def _read_for_binning(self, columns: slice) -> Any:
        """Read as `read_block` does, but preserve sparsity and use float32 where it is exact."""
        if sparse.issparse(self.matrix):
            return self.matrix[:, columns].T
        return _transpose_columns(self.matrix, columns, get_float_dtype(self.matrix.dtype))


def require_memory_for_bins(matrix: Any) -> None:
    n_rows, n_columns = matrix.shape
    operation = f"Binning {n_rows} rows by {n_columns} columns"
    require_memory(1.2 * n_rows * n_columns, operation, "use fewer rows or columns")


def _transpose_columns(matrix: Array, columns: Index | slice, dtype: type) -> Array:
    """Transpose in tiles of rows that fit the CPU cache."""
    out: Array = np.empty((matrix[:0, columns].shape[1], len(matrix)), dtype)
    for start in range(0, len(matrix), _TILE_ROWS):
        out[:, start : start + _TILE_ROWS] = matrix[start : start + _TILE_ROWS, columns].T
    return out
