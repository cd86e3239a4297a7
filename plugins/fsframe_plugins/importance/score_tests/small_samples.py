"""Moderated t-tests of raw values, for samples so small that rank tests have no power."""

import numpy as np

from fsframe.kernels import Array
from fsframe.stats import convert_t_to_z, estimate_abs_z
from fsframe_plugins.importance.score_tests import missingness, moderation
from fsframe_plugins.importance.score_tests.analyses import Analysis

_MIN_SQUARES = 0.01  # of a response with variance 1; below it, the observed units do not vary


def run_moderated_t_tests(analysis: Analysis, x: Array, present: Array, log_scale: Array) -> Array:
    """Return the z-scores of residualized (regressors, units) values, on the `present` units."""
    observed = np.ascontiguousarray(present.T, np.float32)
    _, lost_df = missingness.count_observed_units(analysis.projection, observed)
    squares = np.column_stack([_sum_observed(analysis, y, observed) for y in analysis.responses.T])
    x, responses = x.astype(float), analysis.responses.astype(float)
    scores = x @ responses / np.sqrt(np.where(squares > _MIN_SQUARES, squares, np.inf))
    U, singular, _ = np.linalg.svd(responses[:, analysis.family.lags == 0], full_matrices=False)
    span = U[:, singular > 1e-3 * singular[0]]
    rss = np.square(x - x @ span @ span.T).sum(axis=1, keepdims=True)
    if span.shape[1] == 1:
        rss = np.maximum(np.square(x).sum(axis=1, keepdims=True) - scores[:, :1] ** 2, 0)
    df = analysis.df - span.shape[1] - lost_df[:, None]
    t, df = _compute_t(scores, rss, df, log_scale)
    z, complete = convert_t_to_z(t, df), present.all(axis=1)
    if not (scores := x[complete] @ _draw_null_responses(analysis, len(x))).size:
        return z
    rss = np.maximum(np.square(x[complete]).sum(axis=1, keepdims=True) - scores**2, 0)
    null = _compute_t(scores, rss, np.full((len(rss), 1), analysis.df - 1), log_scale[complete])
    return moderation.bound_by_permutation(z, estimate_abs_z(t, df), estimate_abs_z(*null))


def _sum_observed(analysis: Analysis, response: Array, present: Array) -> Array:
    """Return the residual sum of squares of `response` on each regressor's `present` units."""
    y = np.tile(response[:, None], present.shape[1])
    y = missingness.residualize_observed(analysis.projection, y, present)
    return np.asarray(np.square(y, dtype=float).sum(axis=0))


def _draw_null_responses(analysis: Analysis, n_columns: int) -> Array:
    """Return (units, draws) permutations of the most skewed response.

    Those with |r| ≥ 0.8 to a response are dropped, since true effects would leak into the null.
    """
    responses = analysis.responses / np.float32(np.sqrt(analysis.df))
    skewed = responses[:, np.abs(np.sum(responses**3, axis=0)).argmax()]
    draws = analysis.projection.residualize_units(moderation.permute_response(skewed, n_columns))
    norms = np.linalg.norm(draws, axis=0)
    draws = draws[:, norms > 0.1] / norms[norms > 0.1]
    return np.asarray(draws[:, np.abs(responses.T @ draws).max(axis=0) < 0.8])


def _compute_t(scores: Array, rss: Array, df: Array, log_scale: Array) -> tuple[Array, Array]:
    """Return moderated t statistics and their df, from the projections on unit responses."""
    variances = rss / np.maximum(df, 1)
    variances, total_df = moderation.moderate_variances(variances, df, log_scale, df[:, 0] >= 1)
    return scores / np.sqrt(np.maximum(variances, 1e-12)) * (df >= 1), total_df
