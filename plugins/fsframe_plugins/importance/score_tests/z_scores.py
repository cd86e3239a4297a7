"""Convert score sums to z-scores that are valid under the design."""

import numpy as np
from scipy import special

from fsframe import Mask
from fsframe.kernels import Array
from fsframe.stats import convert_t_to_z
from fsframe_plugins.importance.score_tests import moderation
from fsframe_plugins.importance.score_tests.analyses import Analysis
from fsframe_plugins.importance.score_tests.score_sums import ScoreSums
from fsframe_plugins.importance.score_tests.small_samples import run_moderated_t_tests
from fsframe_plugins.numerics.projection import Factor
from fsframe_plugins.numerics.regressors import Regressors
from fsframe_plugins.numerics.shapes import TREND, VALUE

_MEAN_INFLATION, _INFLATION_ALPHA = 1.08, 0.005
"""Time blocks are used as clusters if they inflate the mean variance by this factor, or one score's
significantly at this level. Using them always would cost a tenth of the power."""


def compute_z_scores(
    analysis: Analysis, sums: ScoreSums, regressors: Regressors | None = None
) -> Array:
    """Return (regressors, responses) z-scores: the smallest over the variance estimates."""
    z, varies, finer = sums.z.copy(), sums.retained > 0, sums.variances
    is_small = sums.values is not None
    if regressors and is_small and (untied := regressors.untied).any():
        values, present = np.asarray(sums.values)[untied], np.asarray(sums.present)[untied]
        by_t = run_moderated_t_tests(analysis, values, present, regressors.log_scale[untied])
        is_singleton = np.square(analysis.responses).max(axis=0) > 0.7 * analysis.df  # of a class
        z[untied] = np.where(is_singleton, z[untied], by_t)
    for c, clusters in enumerate((*analysis.clusters, *analysis.time_blocks)):
        variance, df = _estimate_robust_variance(analysis, clusters, sums, c)
        active = np.abs(z) > 0.5  # a smaller z cannot be significant
        if c >= len(analysis.clusters):
            active &= _is_inflated(variance / finer, df[0], varies, analysis.family.lags == 0)
            finer = np.fmax(variance, finer)
        elif regressors:
            _moderate_trends(variance, df, analysis, sums, regressors)
        robust = convert_t_to_z(sums.totals[active] / np.sqrt(variance[active]), df[active])
        z[active] = np.sign(z[active]) * np.fmin(abs(z[active]), abs(robust) * (df[active] >= 1))
    return np.asarray(z * varies[:, None])


def count_clusters(analysis: Analysis, clusters: Factor | None) -> Array:
    """Count the clusters in which each response varies."""
    if clusters is None:
        return np.full(analysis.responses.shape[1], analysis.df)
    squares = clusters.sum_by_level(np.square(analysis.responses), np.ones(len(clusters.level)))
    return np.asarray(np.minimum(np.count_nonzero(squares > 1e-6, axis=0), analysis.df))


def _estimate_robust_variance(
    analysis: Analysis, clusters: Factor | None, sums: ScoreSums, index: int
) -> tuple[Array, Array]:
    """Return each score's variance and df, as in a one-sample t-test of the cluster totals."""
    n, basis = count_clusters(analysis, clusters), analysis.projection.basis
    n_terms, squares = 0 if basis is None else basis.shape[1], sums.cluster_squares[..., index]
    n_fitted = len(analysis.responses) - analysis.df if clusters is None else n_terms
    df = np.broadcast_to(np.maximum(n - 1, 1e-3), sums.totals.shape).copy()
    centered = squares * (1 + n_fitted / analysis.df) * n - np.square(sums.totals, dtype=float)
    return np.maximum(centered / df, 1e-6 * squares) + 1e-30, df  # the precision of float32


def _is_inflated(ratios: Array, df: Array, varies: Mask, unlagged: Mask) -> Mask:
    """Test the variance `ratios` singly and on average. Lags follow the first response."""
    measured = np.isfinite(ratios) & varies[:, None]
    critical, count = special.chdtri(df, _INFLATION_ALPHA) / df, np.maximum(measured.sum(axis=0), 1)
    mean = np.where(measured, np.minimum(ratios, critical), 0).sum(axis=0) / count
    on_average = mean > _MEAN_INFLATION + np.sqrt(2 / df / count)
    return np.asarray(np.where(unlagged, on_average, on_average[0]) | (ratios > critical))


def _moderate_trends(
    variance: Array, df: Array, analysis: Analysis, sums: ScoreSums, regressors: Regressors
) -> None:
    """Moderate the cluster-robust variances of VALUE and TREND, in place."""
    for shape in (VALUE, TREND):
        mask = (regressors.shape == shape) & (sums.retained > 0)
        usable = regressors.untied[mask] | (shape == TREND)
        scales = sums.squares[mask], regressors.log_scale[mask]
        variance[mask], df[mask] = moderation.moderate_cluster_variances(
            variance[mask], df[mask], analysis.df, *scales, usable
        )
