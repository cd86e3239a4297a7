"""Confidence intervals of a cross-validated score, and of a paired difference of two."""

from typing import NamedTuple

import numpy as np
from scipy import stats

from fsframe.kernels import Array

ALPHA = 0.05  # the conventional 95% level


class VarianceEstimate(NamedTuple):
    """The estimated variance of a mean score.

    Attributes
    ----------
    variance, df
        The variance and its degrees of freedom.
    size
        The number of independent rows or subjects that the score is based on.
    """

    variance: float
    df: float
    size: float

    @property
    def standard_error(self) -> float:
        """The square root of the variance."""
        return float(np.sqrt(self.variance))


def compute_half_width(variance: VarianceEstimate, alpha: float = ALPHA) -> float:
    """Compute the half-width of Student's t interval."""
    return float(stats.t.isf(alpha / 2, variance.df) * variance.standard_error)


def compute_score_interval(
    mean: float, variance: VarianceEstimate, lower: float, upper: float
) -> tuple[float, float]:
    """Compute an interval within [lower, upper] that is skewed away from the nearer bound."""
    if np.isnan(half_width := compute_half_width(variance)):
        return np.nan, np.nan
    if np.isfinite(width := upper - lower):
        proportion = np.clip((mean - lower) / width, 0, 1)
        low, high = _compute_proportion_interval(proportion, half_width / width, variance.size)
        return lower + width * low, lower + width * high
    bound = lower if np.isfinite(lower) else upper
    if not np.isfinite(bound) or mean == bound:
        return max(lower, mean - half_width), min(upper, mean + half_width)
    # Student's interval for the log distance to the bound; the cap prevents an overflow.
    factor = np.exp(min(half_width / abs(mean - bound), 50))
    low, high = sorted([bound + (mean - bound) / factor, bound + (mean - bound) * factor])
    return low, high


def run_paired_test(
    difference: float, variance: VarianceEstimate, max_difference: float, n_tests: int = 1
) -> tuple[float, float, float]:
    """Return the interval and the p-value of a paired t test, Bonferroni-adjusted for `n_tests`."""
    # A constant difference on a few rows is no evidence that its variance is 0.
    variance = variance._replace(variance=variance.variance + difference**2 / variance.size)
    margins = np.array([-1, 1]) * compute_half_width(variance, ALPHA / n_tests)
    low, high = np.clip(difference + margins, -max_difference, max_difference)
    t = abs(difference) / np.sqrt(variance.variance) if difference else 0
    return low, high, np.minimum(1, 2 * n_tests * stats.t.sf(t, variance.df))


def infer_metric_range(metric: str, scores: Array) -> tuple[float, float]:
    """Return the range that the name implies, or else the narrowest common one for `scores`."""
    min_score, max_score = np.nanmin(scores), np.nanmax(scores)
    if metric in ("rmse", "positive_likelihood_ratio", "mutual_info_score"):
        return 0, np.inf
    if metric.startswith(("r2", "d2_", "explained_variance")):
        return -np.inf, 1
    if metric.startswith(("matthews_", "adjusted_")):
        return -1, 1
    if metric == "neg_brier_score" and min_score >= -1:
        return -1, 0
    if metric.startswith("neg_") or min_score < 0 >= max_score:
        return -np.inf, 0
    if max_score <= 1 + 1e-9:
        return 0 if min_score >= 0 else -np.inf, 1
    return -np.inf, np.inf


def _compute_proportion_interval(p: float, half_width: float, size: float) -> tuple[float, float]:
    """Compute the Clopper-Pearson interval at the effective sample size (Korn and Graubard).

    It is widened for a subpopulation that `size` rows may have missed, with a score of 0 or 1.
    """
    sampled_fraction = (ALPHA / 2) ** (1 / size)
    low, high = p * sampled_fraction, 1 - (1 - p) * sampled_fraction
    if half_width > 1e-6 and 0 < p < 1:
        n = p * (1 - p) * (stats.norm.isf(ALPHA / 2) / half_width) ** 2
        low = min(low, stats.beta.ppf(ALPHA / 2, n * p, n * (1 - p) + 1))
        high = max(high, stats.beta.isf(ALPHA / 2, n * p + 1, n * (1 - p)))
    return low, high
