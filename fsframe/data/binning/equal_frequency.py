"""The equal-frequency (quantile) edge strategy."""

from functools import partial
from typing import Any

import attrs
import numpy as np
from scipy import sparse

from fsframe.data.binning.driver import (
    ColumnBatch,
    bin_dense,
    bin_sparse,
    encode_column,
    get_sorted_column,
)
from fsframe.data.binning.edges import MISSING_BIN, N_BINS
from fsframe.data.binning.sparse_bins import SparseBins
from fsframe.kernels import Array, kernel, step


@attrs.frozen
class Binner:
    """The equal-frequency encoder behind `Table.bins`. It depends on the values' ranks only.

    Parameters
    ----------
    most
        The maximum number of bins, up to 63, excluding the bin for missing values.
    """

    most: int = attrs.field(
        default=N_BINS - 1, converter=int, validator=attrs.validators.lt(N_BINS)
    )

    def __call__(self, values: Any) -> Array:
        """Return the bin codes of (columns, rows) float32 or float64 values, dense or CSR."""
        if sparse.issparse(values):
            bins = bin_sparse_by_frequency(values.T, self.most, 1)
            return bins.dense(np.arange(values.shape[0]), values.shape[1])
        codes = np.empty(values.shape, np.uint8)
        bin_dense(values, codes, self.most, partial(_bin_columns, self.most))
        return codes


def bin_sparse_by_frequency(matrix: Any, max_bins: int, n_jobs: int) -> SparseBins:
    return bin_sparse(matrix, max_bins, partial(_bin_columns, max_bins), n_jobs)


@kernel
def _bin_columns(max_bins: int, batch: ColumnBatch) -> None:
    for j in range(len(batch.count_masks)):
        if not batch.count_masks[j]:
            sorted_values, extra_zeros = get_sorted_column(batch, j)
            _find_edges(sorted_values, extra_zeros, max_bins, batch.edges)
            encode_column(batch, j)


@step
def _find_edges(sorted_values: Array, extra_zeros: Any, max_bins: int, edges: Array) -> None:
    """Fill `edges` greedily, without splitting a run of ties.

    Each bin takes an equal fraction of the remaining rows, so a zero-inflated column uses one bin
    for its zeros and all others for its nonzeros.
    """
    n = len(sorted_values)
    while n and np.isnan(sorted_values[n - 1]):
        n -= 1
    tail, n_runs = n, 0  # only the last `max_bins + 1` runs, from `tail`, need to be counted
    while tail and n_runs <= max_bins:
        tail = _find_run_start(sorted_values, tail - 1)
        n_runs += extra_zeros >= 0 or sorted_values[tail] != 0  # skip an excess placeholder
    edges[:] = np.inf
    code, bin_start, rank, i = MISSING_BIN, 0, 0, 0
    while i < n:
        end = i + 1
        while end < n and sorted_values[np.uint64(end)] == sorted_values[i]:
            end += 1
        size, free_bins = end - i + extra_zeros * (sorted_values[i] == 0), max_bins - code
        remaining_rows = n + extra_zeros - bin_start
        overflows = (2 * (rank - bin_start) + size) * (free_bins + 1) >= 2 * remaining_rows
        if size and free_bins and (rank == 0 or overflows or n_runs <= free_bins):
            code, bin_start = code + 1, rank
            edges[code] = sorted_values[i]
        n_runs, rank, i = n_runs - (size > 0 and i >= tail), rank + size, end
        # Skip the runs that end within this bin's quota: none of them can start a bin.
        quota_end = min(tail, bin_start + (n - bin_start) // (max_bins - code + 1) - 1)
        if extra_zeros == 0 and quota_end > i:
            i = rank = _find_run_start(sorted_values, quota_end)


@step
def _find_run_start(sorted_values: Array, i: int) -> int:
    value = sorted_values[i]
    while i and sorted_values[np.uint64(i - 1)] == value:
        i -= 1
    return i
