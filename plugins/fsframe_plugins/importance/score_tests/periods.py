"""Pool the times of a study into periods, and periods into blocks."""

import math

import numpy as np

from fsframe import Index
from fsframe.kernels import Array
from fsframe_plugins.numerics.projection import Factor

# Both are empirical.
_TIME_BLOCK_COUNTS = (100, 12, 4)  # nested clusters that absorb residual autocorrelation
_PERIOD_ROWS = 16  # the fewest rows to pool if a panel's times all differ


def label_times(order: Index, is_panel: bool) -> Index | None:
    """Label the times that rows share, or else a panel's periods; None for a single series."""
    time = pool_times(order, 1)
    if len(order) >= 2 * (time.max() + 1):
        return time
    return pool_times(order, max(_PERIOD_ROWS, math.isqrt(len(order)) // 2)) if is_panel else None


def pool_times(times: Array, size: int) -> Index:
    """Label periods of about `size` items or more; equal times share a period."""
    _, level, counts = np.unique(times, return_inverse=True, return_counts=True)
    period = (np.cumsum(counts) - counts) * max(1, len(times) // size) // len(times)
    return np.asarray(np.unique(period, return_inverse=True)[1][level])


def split_time_blocks(time: Index) -> tuple[Factor, ...]:
    """Return nested blocks, each at least twice as long as the last; none for few times."""
    time = time - time.min()
    n_times, blocks = time.max() + 1, []
    n_finer = len(time) if n_times >= _TIME_BLOCK_COUNTS[1] else 0
    for max_count in _TIME_BLOCK_COUNTS:
        if 2 * (count := min(max_count, n_times)) <= n_finer:
            time, n_times, n_finer = time * count // n_times, count, count
            blocks.append(Factor.from_labels(time))
    return tuple(blocks)
