"""A logarithm of counts whose expectation does not depend on the sequencing depth.

A count y is thinned to a common depth with probability p, and T(y, p) is the expected harmonic
number of the thinned count: ∫ (1 − (1 − u)ʸ) du / u from 0 to p. It is about log(p·y + 0.56) + γ
for p = 1 or large y, and 0 for y = 0. A thinned Poisson count has one distribution at all depths,
so T has one expectation.
"""

from functools import cache
from typing import Any, NamedTuple

import numpy as np
from scipy import integrate, sparse

from fsframe import Index
from fsframe.kernels import Array, kernel, step
from fsframe_plugins.numerics.counts import Depths

# The grid of T, in log₂ y and log₂ p. Its relative interpolation error is under 4e-4.
_MIN_LOG_COUNT, _MAX_LOG_COUNT, _MIN_LOG_FRACTION, _STEPS_PER_DOUBLING = -12, 50, -50, 16
_MAX_ITERATIONS, _RELATIVE_TOLERANCE = 20, 0.02  # of the last secant step; the next is far smaller
_MAX_LOG_CHANGE = 30  # over the range of the exposure; beyond it, there is no finite estimate


class RarefiedCounts(NamedTuple):
    """A block of transformed columns."""

    values: Any  # T, as a CSC array
    log_counts: Array  # log₂ y of each stored entry
    log_fractions: Array  # log₂ p of each stored entry
    detections: Array  # by column: Σ P(thinned count > 0)
    poisson_sums: Array  # by column: Σ (sampling variance of T) / p², which estimates A · Σ 1 / p

    @classmethod
    def from_counts(cls, counts: Any, depths: Depths, max_mean: float) -> "RarefiedCounts":
        """Thin the CSC `counts` to the least depth, and further to a mean of at most `max_mean`."""
        column_sizes, fractions = np.diff(counts.indptr), depths.values.min() / depths.values
        scales = np.minimum(max_mean * len(fractions) / (fractions @ counts), 1)
        log_fractions = _compute_log_fractions(counts, depths)
        log_fractions += np.repeat(np.log2(scales, dtype=np.float32), column_sizes)
        log_counts = np.log2(counts.data, dtype=np.float32)
        values, sums = np.empty(counts.nnz), np.zeros((2, counts.shape[1]))
        entries = counts.indptr, counts.indices, counts.data, log_counts, log_fractions
        _transform_entries(_tabulate_transform(), entries, fractions, values, sums)
        transformed = sparse.csc_array((values, counts.indices, counts.indptr), counts.shape)
        return cls(transformed, log_counts, log_fractions, *sums)

    def estimate_slopes(
        self, contrasts: Array, centers: Array, exposures: Array, response: Index
    ) -> Array:
        """Return each column's score per unit of log₂ fold change; NaN if that is infinite.

        The fold change β is the one at which the score Σ (contrast − center) · T vanishes, once
        each row is thinned by a further 2^(−β · exposure). `contrasts` and `exposures` are
        (rows, responses). Column j uses `response[j]`, and is skipped if that is negative.
        """
        slopes = np.full(len(response), np.nan)
        _solve_columns(
            _tabulate_transform(),
            (self.values.indptr, self.values.indices, self.log_counts, self.log_fractions),
            (contrasts.T, exposures.T, exposures.min(axis=0), exposures.max(axis=0)),
            centers,
            response,
            slopes,
        )
        return slopes


def _compute_log_fractions(counts: Any, depths: Depths) -> Array:
    """Return log₂ p of each stored entry, corrected for the sampling error of the depth.

    That error biases T by a term in 1 / depth. An offset to the depth cancels it: half a read where
    T is logarithmic, and one read less the column's own weight where it is linear.
    """
    half_read, least = np.float32(depths.read_weight / 2), np.float32(depths.values.min())
    entry_depths = depths.values.astype(np.float32)[counts.indices]
    entry_weights = np.repeat(depths.column_weights.astype(np.float32), np.diff(counts.indptr))
    x = np.maximum(counts.data - 1, 0) * least / entry_depths
    linearity = 1 / (1 + x / 2 + x * x / 6)  # about x / (eˣ − 1)
    entry_depths += half_read + linearity * (half_read - entry_weights)
    return np.asarray(-np.log2(np.maximum(entry_depths / least, 1)))


@cache
def _tabulate_transform() -> Array:
    """Return T on the grid of (log₂ y, log₂ p), padded by one step on each axis."""
    step_size = 1 / _STEPS_PER_DOUBLING
    counts = np.exp2(np.arange(_MIN_LOG_COUNT, _MAX_LOG_COUNT + 2 * step_size, step_size))[:, None]
    fractions = np.exp2(np.arange(_MIN_LOG_FRACTION, 2 * step_size, step_size))
    detection = -np.expm1(counts * np.log1p(-np.minimum(fractions, 1 - 1e-16)))
    integral = integrate.cumulative_trapezoid(detection, dx=np.log(2) * step_size, initial=0)
    return np.asarray(integral + detection[:, :1], np.float32)


@step
def _interpolate(table: Array, log_count: float, log_fraction: float) -> tuple[float, float]:
    """Return T, and its derivative in log p, which is P(thinned count > 0)."""
    y = (min(max(log_count, _MIN_LOG_COUNT), _MAX_LOG_COUNT) - _MIN_LOG_COUNT) * _STEPS_PER_DOUBLING
    p = max(log_fraction - _MIN_LOG_FRACTION, 0.0) * _STEPS_PER_DOUBLING
    i, j = int(y), int(p)
    lower = table[i, j] + (y - i) * (table[i + 1, j] - table[i, j])
    upper = table[i, j + 1] + (y - i) * (table[i + 1, j + 1] - table[i, j + 1])
    return lower + (p - j) * (upper - lower), (upper - lower) * (_STEPS_PER_DOUBLING / np.log(2))


@kernel
def _transform_entries(
    table: Array, entries: Any, fractions: Array, values: Array, sums: Array
) -> None:
    indptr, rows, counts, log_counts, log_fractions = entries
    for j in range(len(indptr) - 1):
        for entry in range(indptr[j], indptr[j + 1]):
            values[entry], detection = _interpolate(table, log_counts[entry], log_fractions[entry])
            sums[0, j] += detection
            # y · (T(y) − T(y − 1))² estimates the Poisson variance of T.
            sums[1, j] += (detection / fractions[rows[entry]]) ** 2 / max(counts[entry], 1)


@step
def _sum_score(
    table: Array,
    entries: Any,
    j: int,
    contrast: Array,
    center: float,
    exposure: Array,
    origin: float,
    change: float,
) -> tuple[float, float]:
    """Return the positive and the negative part of column `j`'s score at a log₂ fold `change`."""
    indptr, rows, log_counts, log_fractions = entries
    positive = negative = 1e-300
    for entry in range(indptr[j], indptr[j + 1]):
        row = rows[entry]
        log_fraction = log_fractions[entry] - change * abs(exposure[row] - origin)
        term = (contrast[row] - center) * _interpolate(table, log_counts[entry], log_fraction)[0]
        positive += max(term, 0.0)
        negative += max(-term, 0.0)
    return positive, negative


@kernel
def _solve_columns(
    table: Array, entries: Any, responses: Any, centers: Array, response: Index, slopes: Array
) -> None:
    """Solve log(positive / negative) = 0, which is nearly linear in |β|, by the secant method."""
    contrasts, exposures, minima, maxima = responses
    for j, k in enumerate(response):
        if k < 0:
            continue
        contrast, exposure, center, span = (
            contrasts[k],
            exposures[k],
            centers[j, k],
            maxima[k] - minima[k],
        )
        positive, negative = _sum_score(table, entries, j, contrast, center, exposure, 0.0, 0.0)
        positive *= 1 + 1e-9  # a score of exactly 0 has a slope too
        score, origin = positive - negative, minima[k] if positive > negative else maxima[k]
        previous, previous_ratio, change = 0.0, np.log(positive) - np.log(negative), 0.25 / span
        for _ in range(_MAX_ITERATIONS):
            positive, negative = _sum_score(
                table, entries, j, contrast, center, exposure, origin, change
            )
            ratio = np.log(positive) - np.log(negative)
            increment = ratio * (change - previous) / (previous_ratio - ratio + 1e-300)
            previous, previous_ratio = change, ratio
            change = min(
                change + increment if change + increment > 0 else change / 8, _MAX_LOG_CHANGE / span
            )
            if abs(increment) < _RELATIVE_TOLERANCE * max(change, 0.25 / span):
                slopes[j] = abs(score) / change
                break
            if change == previous:
                break
