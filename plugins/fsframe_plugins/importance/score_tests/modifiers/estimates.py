"""A coefficient's cluster-robust variance, from sums over the rows."""

from typing import NamedTuple

import numpy as np

from fsframe.kernels import Array

_ROUNDING_VARIANCE = 1e-8  # of a standardized coefficient: above the error of float32


class Estimates(NamedTuple):
    """Coefficients with their variances, which are NaN where they cannot be estimated."""

    values: Array
    variances: Array
    df: Array


class ClusterTotals(NamedTuple):
    """Weighted sums of d, the regressor after residualization, and of the model's residual e."""

    scores: Array  # (cluster, feature): Σ d · e
    squares: Array  # (cluster, feature): Σ d²
    pooled: Array  # (3, feature): a variance under homoscedasticity is [0] · [1] / [2] / (Σ d²)²

    def estimate(self, values: Array, n_terms: Array, n_rows: Array, has_floor: bool) -> Estimates:
        """Add variances to the coefficients `values` of models with `n_terms` other terms.

        A rare regressor that misses every rare event has small, similar totals. With `has_floor`,
        the variance is at least that under homoscedasticity.
        """
        scores, squares = self.scores.astype(float), self.squares.astype(float)
        total = squares.sum(axis=0) + 1e-100
        # Satterthwaite's effective number of clusters. The other terms cost at least one.
        n = total**2 / (np.square(squares).sum(axis=0) + 1e-100)
        df = n - 1 - np.maximum(1, n * n_terms / np.maximum(n_rows, 1))
        variances = np.square(scores).sum(axis=0) * n / np.maximum(df, 1e-3)
        if has_floor:
            pooled = self.pooled.astype(float)
            floor = pooled[0] * pooled[1] / (pooled[2] + 1e-100)
            variances = np.maximum(variances, floor * n_rows / np.maximum(n_rows - n_terms - 1, 1))
        variances = variances / total**2
        # Such as the course of a feature that is constant within subjects.
        is_rounding_error = np.maximum(variances, values**2) < _ROUNDING_VARIANCE
        variances = np.where((df >= 1) & ~is_rounding_error, variances + _ROUNDING_VARIANCE, np.nan)
        return Estimates(values, variances, np.maximum(df, 1))


def stack_estimates(parts: list[Estimates], n_responses: int) -> Estimates:
    """Stack vectors by feature into arrays of (feature, response, model)."""
    fields, shape = zip(*parts, strict=True), (n_responses, len(parts) // n_responses)
    return Estimates._make(np.column_stack(field).reshape(-1, *shape) for field in fields)
