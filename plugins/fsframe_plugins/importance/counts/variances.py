"""Scores of transformed counts with their variances, which depend on each sample's depth.

A transformed count has the variance B + A · p, where p is the fraction of its sample's reads that
rarefaction keeps. A is Poisson sampling, known from the counts, and B is biological.
"""

from typing import Any, NamedTuple

import numpy as np
from scipy import special

from fsframe.kernels import Array
from fsframe.stats import convert_t_to_z
from fsframe_plugins.importance.score_tests.least_squares import LinearModel
from fsframe_plugins.importance.score_tests.moderation import moderate_variances

_SANDWICH_PRIOR_DF = 10  # empirical: for the belief that B is the same in all samples
_MAX_TREND_DEGREE, _COLUMNS_PER_DEGREE = 5, 25
_INVERSION_STEPS, _MAX_Z = 10, 10  # a fixed-point step at least halves the error of a critical z


class ColumnMoments(NamedTuple):
    """What the variance model needs of the transformed counts."""

    means: Array
    poisson: Array  # A
    zero_fractions: Array  # after rarefaction
    fractions: Array  # p, by sample
    missing: Any  # sparse (samples, columns) indicators


class ScoreEstimates(NamedTuple):
    """Statistics by (column, response). The variance is NaN if a score is not estimable."""

    scores: Array
    variances: Array
    df: Array
    skewness: Array
    centers: Array  # the mean of the contrast over the observed samples
    depth_inflation: Array  # the factor of the variance that is due to unequal depths

    @classmethod
    def from_fit(
        cls, model: LinearModel, fit: tuple[Array, ...], moments: ColumnMoments, is_clustered: bool
    ) -> "ScoreEstimates":
        """Estimate variances from the results of `model.fit_columns` for all columns."""
        (scores, residual_squares, sandwiches), c, p = fit, model.contrasts, moments.fractions
        missing, poisson, unit_count = moments.missing, moments.poisson[:, None], len(model.basis)
        observed_counts = len(p) - missing.sum(axis=0)[:, None]
        centers, squares = -(missing.T @ c) / observed_counts, np.square(c).sum(axis=0) + 1e-300
        observed = 1 - (missing.T @ c**2 + observed_counts * centers**2) / squares
        df = model.df - unit_count * (1 - observed_counts / len(p))
        is_estimable = (observed > 1e-4) & (df > 0.5) & c.any(axis=0)
        # Zeros that the target explains have no residual, so they add no degrees of freedom.
        explained = np.square(scores).max(axis=1, keepdims=True)
        explained /= explained + residual_squares[:, None] + 1e-300
        df = np.maximum(df * (1 - moments.zero_fractions[:, None] * explained**2), 0.5)
        pooled, df = _moderate_towards_trend(residual_squares[:, None] / df, df, moments.means)

        row_weights = model.to_units.power(2).sum(axis=0) / unit_count
        biological = np.maximum(pooled - poisson * (row_weights @ p), 0) / row_weights.sum()
        variances = (biological * squares + poisson * (p @ c**2)) * observed + 1e-300
        to_score = squares * observed / row_weights.sum()  # if all samples had one variance
        depth_inflation = variances / (pooled * to_score + 1e-12 * variances)
        sandwich_df = np.array([norm.df for norm in model.sandwiches])
        if is_clustered:
            df = np.broadcast_to(sandwich_df, sandwiches.shape)
            sandwiches, df = _moderate_towards_trend(sandwiches, df, moments.means)
        else:
            expected = residual_squares[:, None] / max(model.df, 1) * squares / row_weights.sum()
            ratios = sandwiches / (expected * depth_inflation + 1e-12 * variances)
            # B is a small difference of estimates if the deep samples carry the score.
            model_df = df * np.minimum(depth_inflation, 1) ** 2
            nonzero_df = sandwich_df * (1 - moments.zero_fractions[:, None])
            weight = nonzero_df / (nonzero_df + np.minimum(model_df, _SANDWICH_PRIOR_DF))
            sandwiches = variances * (1 + weight * (ratios - 1))
            df = np.clip(model_df + nonzero_df, 1, np.maximum(df, 1))

        # A gamma variable's third cumulant is 2 · variance² / mean. The logarithm removes the
        # skewness of large counts, so it is scaled by the fraction of zeros.
        cubes = np.vander(p, 3, True).T @ c**3
        cumulants = np.c_[biological**2, 2 * biological * poisson, poisson**2] @ cubes
        cumulants *= (2 * moments.zero_fractions / moments.means)[:, None]
        variances = np.where(is_estimable, np.maximum(variances, sandwiches), np.nan)
        df = np.broadcast_to(df, scores.shape)
        return cls(scores, variances, df, cumulants / variances**1.5, centers, depth_inflation)

    def compute_z_scores(self) -> Array:
        """Return z-scores, 0 where not estimable. The long tail is that of a gamma variable."""
        z = convert_t_to_z(np.nan_to_num(self.scores / np.sqrt(self.variances)), self.df)
        return np.asarray(z * _compute_tail_factor(z * self.skewness))

    def compute_threshold_log_p(self, margins: Array) -> Array:
        """Return the log p-values of |expected score| ≤ `margins`, as in TREAT."""
        signs, scores = np.sign(self.scores), self.scores
        near, far = (
            self._replace(scores=scores + side * signs * margins).compute_z_scores() * signs
            for side in (-1, 1)
        )
        log_p = np.logaddexp(special.log_ndtr(-near), special.log_ndtr(-far)).clip(max=0)
        return np.where(np.isfinite(self.variances), log_p, np.nan)

    def compute_limits(self, comparison_count: int) -> Array:
        """Return (columns, responses, 3): the scores and their Bonferroni-adjusted 95% limits.

        The margin is the test's critical value, so that both exclude 0 together.
        """
        z = normal_z = -special.ndtri(0.025 / comparison_count)
        for _ in range(_INVERSION_STEPS):
            z = normal_z / _compute_tail_factor(z * np.sign(self.scores) * self.skewness)
        tails = special.ndtr(-np.minimum(z, _MAX_Z))
        margins = -special.stdtrit(self.df, tails) * np.sqrt(self.variances)
        return np.asarray(self.scores[..., None] + margins[..., None] * np.array([0, -1, 1]))


def _compute_tail_factor(skewed_z: Array) -> Array:
    """Return the signed root of a gamma deviance over z, given z times the skewness."""
    x = np.fmax(skewed_z / 2, 1e-6)
    return np.asarray(np.sqrt(2 * (x - np.log1p(x))) / x)


def _moderate_towards_trend(variances: Array, df: Array, means: Array) -> tuple[Array, Array]:
    """Shrink (columns, responses) variances towards a polynomial trend in the log mean."""
    log_means, usable = np.log(means), (variances[:, 0] > 1e-9 * means**2) & (df[:, 0] >= 1)
    degree = min(_MAX_TREND_DEGREE, int(usable.sum()) // _COLUMNS_PER_DEGREE)
    basis = np.vander((log_means - log_means.mean()) / (log_means.std() + 1e-9), degree + 1)
    trend = basis @ np.linalg.lstsq(basis[usable], np.log(variances[usable, 0]))[0]
    return moderate_variances(variances, df, -trend, usable)
