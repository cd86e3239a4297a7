"""Detect serial dependence between rows when no study design is declared."""

import numpy as np
from scipy import special, stats

from fsframe.data.arrays import Index, Mask
from fsframe.data.data import Data
from fsframe.kernels import Array

# The thresholds in this module are empirical: they trade false warnings against missed dependence.
_MIN_ROWS = 30  # with fewer, a lag-1 autocorrelation is too noisy
_MAX_PAIRS, _N_PROBES = 2000, 48  # bound the cost, in row pairs and columns
_MIN_FRACTION, _MIN_CORRELATION = 1 / 3, 0.25  # of columns, and their lag-1 r
_N_TIME_BLOCKS = 8  # of the drift test


def is_autocorrelated(data: Data, order: Index) -> bool:
    """Return whether the target, in row order `order`, is autocorrelated and not merely sorted.

    The lag-1, Box-Pierce and drift tests each have a level of about 0.01.
    """
    if len(order) < _MIN_ROWS:
        return False
    data = data.take_rows(order)
    y = _rank_target(data)
    if _is_sorted(y, bool(data.n_classes)):
        return not data.n_classes and _has_serial_columns(data, _split_sorted_key(y))
    y, lags = y - y.mean(), np.arange(1, min(25, len(y) // 5))
    z = np.array([y[lag:] @ y[:-lag] / np.sqrt(len(y) - lag) for lag in lags]) / y.var()
    return bool(z[0] > 2.3 or special.chdtrc(len(z), z @ z) < 0.01 or _has_drift(y, 0.01))


def detect_row_dependence(data: Data) -> Index | None:
    """Return None for independent rows, else the columns that may be a time, subject or batch."""
    if data.table.n_rows < _MIN_ROWS:
        return None
    y, strata = _rank_target(data), data.table.design.strata
    is_sorted = _is_sorted(y, bool(data.n_classes))
    if strata is not None:
        strata = np.unique(strata, return_inverse=True)[1]
        if is_sorted or not _is_dependent_within(data, y, strata):
            return None
    if is_sorted:
        is_dependent = _has_serial_columns(data, _split_sorted_key(y))
        return _find_sorted_columns(data)[0] if is_dependent else None
    if not (_is_serial(y, None) or _has_drift(y, 1e-4)) or not _has_serial_columns(data, None):
        return None
    columns, key = _find_sorted_columns(data)
    return columns if key is None or _is_dependent_within(data, y, _split_sorted_key(key)) else None


def _is_dependent_within(data: Data, y: Array, blocks: Index) -> bool:
    return _is_serial(y, blocks) and _has_serial_columns(data, blocks)


def _rank_target(data: Data) -> Array:
    """Return the target's ranks. Classes are ordered by their mean row index."""
    y = data.y
    if data.n_classes:
        y = (np.bincount(y, np.arange(len(y))) / np.maximum(np.bincount(y), 1))[y] + y * 1e-3
    ranks: Array = stats.rankdata(y) if len(y) <= 2**14 else y * 1.0
    return ranks


def _is_sorted(y: Array, is_categorical: bool) -> bool:
    """Return whether `y` is sorted, allowing 10% of misplaced rows among classes."""
    if not is_categorical:
        return bool((y[1:] >= y[:-1]).all() or (y[1:] <= y[:-1]).all())
    misplaced = np.count_nonzero(y != np.sort(y))
    return bool(misplaced <= 0.1 * np.count_nonzero(y != np.median(y)))


def _has_drift(y: Array, alpha: float) -> bool:
    blocks = np.arange(len(y)) * _N_TIME_BLOCKS // len(y)
    between_ss = np.bincount(blocks, y - y.mean()) ** 2 @ (1 / np.bincount(blocks))
    return bool(special.chdtrc(_N_TIME_BLOCKS - 1, between_ss / max(y.var(), 1e-300)) < alpha)


def _split_sorted_key(key: Array) -> Index:
    """Return a block index that groups rows with similar values of the sort key."""
    levels, codes = np.unique(key, return_inverse=True)
    n_blocks = int(np.clip(min(len(key), 2 * len(levels)) // 10, 1, 50))
    return codes if len(levels) <= 30 else np.arange(len(key)) * n_blocks // len(key)


def _sample_row_pairs(n_rows: int) -> Index:
    """Return the indices of up to `_MAX_PAIRS` pairs of adjacent rows."""
    if n_rows <= 2 * _MAX_PAIRS:
        return np.arange(n_rows)
    starts = np.sort(np.random.default_rng(0).choice(n_rows // 2, _MAX_PAIRS, replace=False))
    return np.asarray((2 * starts[:, None] + [0, 1]).ravel() + 0)


def _has_serial_columns(data: Data, blocks: Index | None) -> bool:
    columns, rows = np.arange(data.table.n_columns), _sample_row_pairs(data.table.n_rows)
    values = data.table.take(columns[:: 1 + len(columns) // _N_PROBES]).take_rows(rows).values()
    ranks = stats.rankdata(np.nan_to_num(values, nan=-np.inf), axis=0)
    is_serial = _test_lag1(ranks, blocks, rows, _MIN_CORRELATION)
    return bool(len(is_serial) and is_serial.mean() >= _MIN_FRACTION)


def _is_serial(y: Array, blocks: Index | None) -> bool:
    rows = _sample_row_pairs(len(y))
    return bool(_test_lag1(y[rows, None], blocks, rows, 0)[0])


def _test_lag1(values: Array, blocks: Index | None, rows: Index, min_r: float) -> Mask:
    """Mark columns whose within-block lag-1 r exceeds `min_r` and 3.3 standard errors."""
    block_ids = np.zeros(len(rows), np.intp) if blocks is None else blocks[rows]
    sums = np.zeros((block_ids.max() + 1, values.shape[1]))
    np.add.at(sums, block_ids, values)
    residuals = values - sums[block_ids] / np.bincount(block_ids)[block_ids, None]
    first = np.flatnonzero(np.diff(rows) == 1)
    covariance = (residuals[first] * residuals[first + 1]).mean(axis=0)
    r = covariance / (np.square(residuals).mean(axis=0) + 1e-300)
    return np.asarray(r > max(min_r, 3.3 / np.sqrt(len(first))))


def _find_sorted_columns(data: Data) -> tuple[Index, Array | None]:
    """Return the columns whose equal values are contiguous, and the run index of a sort key.

    A column with about equal increments counts rows or time, and is not taken as a sort key.
    """
    indices, key = [], None
    head = data.table.take_rows(np.arange(min(data.table.n_rows, 200)))
    in_order = np.concatenate([_mark_sorted(b.values(), b.categorical) for b in head.blocks()])
    for j in np.flatnonzero(in_order)[:_N_PROBES]:
        column = data.table.take(np.array([j]))
        values = column.values()
        steps = np.nan_to_num(np.abs(np.diff(values[:, 0])))
        if _mark_sorted(values, column.categorical)[0] and steps.any():
            indices.append(j)
            is_counter = steps.all() and steps.max() <= 4 * steps.min()
            if key is None and not is_counter:
                key = np.r_[0, np.cumsum(steps > 0)]
    return np.array(indices, np.intp), key


def _mark_sorted(values: Array, categorical: Mask) -> Mask:
    """Mark the columns that are monotone, or consist of runs whose values do not recur."""
    rising, falling = values[1:] > values[:-1], values[1:] < values[:-1]
    n_runs, ordered = (rising | falling).sum(axis=0) + 1, np.sort(values, axis=0)
    contiguous = n_runs == (ordered[1:] > ordered[:-1]).sum(axis=0) + 1
    monotone = ~rising.any(axis=0) | ~falling.any(axis=0)
    complete = np.diff(np.isnan(values), axis=0).sum(axis=0) <= 1  # a sort puts missing ones last
    is_grouped = contiguous & (2 * n_runs <= len(values))
    return np.asarray(complete & ((monotone & ~categorical) | is_grouped))
