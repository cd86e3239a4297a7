"""The effect shapes that a column is tested for, each as a contrast over its bins."""

import math
from typing import NamedTuple

import numpy as np
from scipy import special

from fsframe import MISSING_BIN, N_BINS, Index, Mask
from fsframe.kernels import Array, kernel, step
from fsframe_plugins.numerics.matrices import WINSOR_FENCE

VALUE = 0  # linear in the winsorized values
TREND = 1  # linear in the normal scores: a monotone effect
CURVE = 2  # linear in the absolute normal scores: a U-shaped effect
MISSING = 3
LOW, HIGH = 4, 5  # hinge functions on the lowest and the highest √n rows
N_CONTRASTS = 6
GROUPS = 6  # an omnibus test of the levels, or of a numeric column's quantile groups
LEVEL = 7  # one level against the rest
SPREAD = 8  # heteroscedasticity of a numeric target
N_SHAPES = 9

_QUANTILES = special.ndtri((np.arange(2**13) + 0.5) / 2**13)
_MIN_ROWS_FOR_TAILS = 200  # empirical: below it, √n rows are too few to test


class Shapes(NamedTuple):
    """For each column. A value is `(clip(x, low, high) / 2 − center) / scale`."""

    contrasts: Array  # (column, shape, bin): mean 0, and variance 1 except for VALUE; or all 0
    testable: Array  # (column, shape)
    low: Array
    high: Array
    center: Array
    scale: Array
    cuts: Array  # (column, 3): the bins of the quartiles

    @classmethod
    def from_histograms(cls, counts: Array, medians: Array, categorical: Mask) -> "Shapes":
        p = len(counts)
        contrasts, testable = np.zeros((p, N_CONTRASTS, N_BINS)), np.zeros((p, N_SHAPES), bool)
        low, high, center, scale = np.zeros((4, p))
        shapes = cls(contrasts, testable, low, high, center, scale, np.zeros((p, 3), np.uint8))
        _fill_shapes(counts, medians, categorical, shapes)
        return shapes

    def take(self, columns: Index) -> "Shapes":
        return Shapes(*(field[columns] for field in self))


@kernel
def _fill_shapes(counts: Array, medians: Array, categorical: Array, shapes: Shapes) -> None:
    for j in range(len(counts)):
        sizes, contrasts, testable = counts[j], shapes.contrasts[j], shapes.testable[j]
        n_rows, n_used = 0.0, 0
        for b in range(N_BINS):
            n_rows, n_used = n_rows + sizes[b], n_used + (b != MISSING_BIN and sizes[b] > 0)
        n_present = n_rows - sizes[MISSING_BIN]
        _set_cuts(sizes, shapes.cuts[j])
        contrasts[MISSING, MISSING_BIN] = 1
        testable[MISSING] = _scale_contrast(contrasts[MISSING], sizes, MISSING_BIN, n_rows, n_rows)
        testable[GROUPS] = n_used > 2 - categorical[j]
        testable[LEVEL] = n_used > 1 and categorical[j]
        shapes.scale[j] = 1
        if n_used > 1 and not categorical[j]:
            _set_value_contrast(sizes, medians[j], n_present, j, shapes)
            _set_rank_contrasts(sizes, n_present, contrasts)
            testable[VALUE] = True
            for shape in (TREND, CURVE, LOW, HIGH):
                if shape == TREND or n_used > 2:
                    testable[shape] = _scale_contrast(contrasts[shape], sizes, 1, n_present, n_rows)


@step
def _set_rank_contrasts(counts: Array, n_present: float, contrasts: Array) -> None:
    scores, cumulative = contrasts[TREND], 0.0
    for b in range(1, N_BINS):
        scores[b] = _lookup_quantile((cumulative + counts[b] / 2) / n_present)
        cumulative += counts[b]
    knot = -_lookup_quantile(n_present**-0.5) if n_present >= _MIN_ROWS_FOR_TAILS else np.inf
    mean, mean_square, mean_abs, cross_moment = 0.0, 0.0, 0.0, 0.0
    for b in range(1, N_BINS):
        term = counts[b] / n_present * scores[b]
        mean, mean_square = mean + term, mean_square + term * scores[b]
        mean_abs, cross_moment = mean_abs + abs(term), cross_moment + term * abs(scores[b])
    slope = (cross_moment - mean * mean_abs) / (mean_square - mean * mean)
    for b in range(1, N_BINS):
        contrasts[CURVE, b] = abs(scores[b]) - slope * scores[b]  # orthogonal to TREND
        contrasts[LOW, b], contrasts[HIGH, b] = min(scores[b] + knot, 0), max(scores[b] - knot, 0)


@step
def _set_value_contrast(
    counts: Array, medians: Array, n_present: float, j: int, shapes: Shapes
) -> None:
    cumulative, lower, upper, minimum, maximum = 0.0, 0.0, 0.0, np.inf, -np.inf
    for b in range(1, N_BINS):
        if counts[b]:
            lower = medians[b] if cumulative <= 0.05 * n_present else lower
            upper = medians[b] if cumulative < 0.95 * n_present else upper
            cumulative += counts[b]
            minimum, maximum = min(minimum, medians[b]), medians[b]
    margin = WINSOR_FENCE * (upper - lower) if upper > lower else np.inf
    low, high = lower - margin, upper + margin
    scale, mean = max(min(maximum, high) / 2 - max(minimum, low) / 2, 5e-324), 0.0
    values, origin = shapes.contrasts[j, VALUE], lower / 2  # halves cannot overflow
    for b in range(1, N_BINS):
        if counts[b]:
            values[b] = (min(max(medians[b], low), high) / 2 - origin) / scale
            mean += counts[b] * values[b]
    for b in range(1, N_BINS):
        values[b] -= mean / n_present
    shapes.low[j], shapes.high[j], shapes.scale[j] = low, high, scale
    shapes.center[j] = origin + scale * (mean / n_present)


@step
def _set_cuts(counts: Array, cuts: Array) -> None:
    """Split the present rows in half, then each half, so that ties leave three levels apart."""
    middle = _find_median_cut(counts, MISSING_BIN + 1, N_BINS, 0.0)
    cuts[0] = _find_median_cut(counts, MISSING_BIN + 1, middle + 1, 0.5)  # one level is outer
    cuts[1], cuts[2] = middle, _find_median_cut(counts, middle + 1, N_BINS, 0.0)


@step
def _find_median_cut(counts: Array, start: int, stop: int, offset: float) -> int:
    """Return the last bin of the lower part in the most balanced split of bins `start:stop`.

    A bin that is centered on the median goes to the lower part if `offset` is positive.
    """
    total, cumulative, cut = 0.0, 0.0, start - 1
    for b in range(start, stop):
        total += counts[b]
    for b in range(start, stop):
        cut += 2 * cumulative + counts[b] < total + offset
        cumulative += counts[b]
    return cut


@step
def _scale_contrast(
    contrast: Array, counts: Array, start: int, n_used: float, n_rows: float
) -> bool:
    """Standardize over the `n_used` rows in the bins from `start`; return whether it varies."""
    total, squares = 0.0, 0.0
    for b in range(start, N_BINS):
        total, squares = total + counts[b] * contrast[b], squares + counts[b] * contrast[b] ** 2
    mean = total / n_used
    squares -= mean * total
    scale = math.sqrt(n_rows / squares) if squares > 1e-6 else 0.0
    for b in range(start, N_BINS):
        contrast[b] = (contrast[b] - mean) * scale
    return scale > 0


@step
def _lookup_quantile(probability: float) -> float:
    return float(_QUANTILES[np.uint64(probability * (len(_QUANTILES) - 1e-6))])
