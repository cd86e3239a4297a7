"""Empirical Bayes moderation of variances across columns (Smyth 2004), for small samples."""

from typing import Any

import numpy as np
from scipy import special

from fsframe import Design, Mask
from fsframe.kernels import Array

SMALL_SAMPLE_DF = 40  # empirical: up to this df, a column's variance estimate is too noisy alone
MIN_COLUMNS, _MAX_PRIOR_DF = 20, 100  # empirical: limit the trust in a poorly estimated prior
_OUTLIER_ALPHA = 1e-3  # shrinking a variance this far into the prior's tail would inflate t
_NULL_SIZE, _MAX_DRAWS = 2**16, 500  # resolution of the pooled null against time


def is_small_sample(design: Design) -> bool:
    n_units = design.n_rows if design.groups is None else len(np.unique(design.groups))
    return n_units <= SMALL_SAMPLE_DF + 1


def moderate_variances(
    variances: Array, df: Any, log_scale: Array, usable: Mask
) -> tuple[Array, Array]:
    """Shrink (columns, responses) variances towards a prior; return them and their df.

    The prior is fitted to the `usable` columns' variances times `exp(log_scale)`. The more those
    differ, the fewer degrees of freedom it has.
    """
    df = np.maximum(df, 1e-3)
    logs = np.log(np.maximum(variances, 1e-30)) + log_scale[:, None]
    usable = usable & (variances[:, 0] > 1e-12)
    if (n_usable := np.count_nonzero(usable)) < MIN_COLUMNS:
        return variances, np.broadcast_to(df, variances.shape)
    half_df = df[usable, 0] / 2
    unbiased = logs[usable, 0] - special.digamma(half_df) + np.log(half_df)
    noise = special.zeta(2, half_df).mean()  # trigamma
    excess = max(unbiased.var(ddof=1) - noise, 2 * noise / np.sqrt(n_usable))  # at least its SE
    prior_df = min(2 * _invert_trigamma(excess), _MAX_PRIOR_DF)
    log_prior = unbiased.mean() + special.digamma(prior_df / 2) - np.log(prior_df / 2)
    ratio = np.exp(np.clip(logs - log_prior, -300, 300))
    max_ratio = special.fdtri(df.max(), prior_df, 1 - _OUTLIER_ALPHA)
    added_df = prior_df * (usable[:, None] & (ratio < max_ratio))
    return np.maximum(variances, 1e-30) * (df + added_df / ratio) / (df + added_df), df + added_df


def moderate_cluster_variances(
    variances: Array, df: Array, unit_df: int, squares: Array, log_scale: Array, usable: Mask
) -> tuple[Array, Array]:
    """Moderate cluster-robust variances, given the units' df and each column's sum of `squares`.

    Large clusters may have random slopes in a few columns only. There, moderation requires
    homoscedastic columns, and never lowers a variance.
    """
    if not df.size or not 1 <= df[0, 0] < SMALL_SAMPLE_DF:
        return variances, df
    if unit_df < 4 * (df.max() + 1):
        return moderate_variances(variances, df, log_scale, usable)
    if not is_homoscedastic(variances[:, 0] / squares, df[0, 0]):
        return variances, df
    # The within-cluster variance is a common scale.
    shrunk, df = moderate_variances(variances, df, -np.log(squares + 1e-30), squares > 0)
    return np.maximum(shrunk, variances), df


def is_homoscedastic(variances: Array, df: float) -> bool:
    """Return whether the count of outlying variances is consistent with one common variance."""
    threshold = np.median(variances) * special.chdtri(df, 0.01) / special.chdtri(df, 0.5)
    expected = 0.01 * len(variances)
    return bool(np.count_nonzero(variances > threshold) <= expected + 2 * np.sqrt(expected))


def permute_response(response: Array, n_columns: int) -> Array:
    """Return (units, draws) permutations. The seed is fixed, so p-values are deterministic."""
    n_draws = min(_MAX_DRAWS, 1 + _NULL_SIZE // n_columns)
    return np.random.default_rng(0).permuted(np.tile(response[:, None], n_draws), axis=0)


def bound_by_permutation(z: Array, statistic: Array, null_statistics: Array) -> Array:
    """Bound each p-value below by the pooled permutation p-value, less its standard error.

    Skewed values in unequal groups invalidate the t-test. No single column reveals that, but the
    pooled null distribution does.
    """
    ordered = np.sort(null_statistics, axis=None)
    n_exceeding = len(ordered) - np.searchsorted(ordered, statistic)
    p_values = np.maximum(n_exceeding - np.sqrt(n_exceeding), 0) / max(len(ordered), 1)
    return np.asarray(np.sign(z) * np.minimum(np.abs(z), -special.ndtri(p_values / 2)))


def _invert_trigamma(value: float) -> float:
    grid = np.geomspace(1e3, 1e-3, 200)
    return float(np.interp(value, special.zeta(2, grid), grid))
