"""The linear model of a survival target."""

from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.utils.validation import check_is_fitted, validate_data

from fsframe.kernels import Array
from fsframe.stats.concordance import compute_concordance
from fsframe.stats.cox import RiskSets

_MAX_ITERATIONS, _TOLERANCE = 100, 1e-4  # of Newton's method; the tolerance is in standard errors
_MAX_STEP = 3  # in log hazard: damps a Newton step that would overshoot


class PenalizedCox(BaseEstimator):
    """Cox proportional hazards with a ridge penalty and Efron's ties.

    Parameters
    ----------
    alpha
        It maximizes the log partial likelihood minus `alpha / 2` times the squared norm of `coef_`.

    Attributes
    ----------
    coef_
        The log hazard ratio of each feature.
    """

    def __init__(self, alpha: float = 1.0) -> None:
        self.alpha = alpha

    def fit(self, X: Any, y: Array, sample_weight: Array | None = None) -> Self:
        """Fit to (`event`, `time`) records."""
        X = validate_data(self, X, dtype=float)
        X, basis = X - X.mean(axis=0), None
        if X.shape[1] > len(X):  # the solution lies in the span of the rows
            basis = np.linalg.qr(X.T).Q
            X = X @ basis
        risk_sets = RiskSets.from_times(y["time"].copy(), y["event"].copy(), None)
        weights = np.ones(len(X)) if sample_weight is None else sample_weight
        weights, coef = np.broadcast_to(weights[:, None], X.shape), np.zeros(X.shape[1])
        for _ in range(_MAX_ITERATIONS):
            log_risk = X @ coef
            risk = np.exp(np.maximum(log_risk - log_risk.max(), -300))[:, None]
            gradient, hessian_x, _ = risk_sets.compute_derivatives(risk, X, weights)
            score = X.T @ gradient[:, 0] - self.alpha * coef
            step = np.linalg.solve(X.T @ hessian_x + self.alpha * np.eye(len(coef)), score)
            coef += step / max(1, np.abs(X @ step).max() / _MAX_STEP)
            if score @ step < _TOLERANCE**2:
                break
        self.coef_ = coef if basis is None else basis @ coef
        return self

    def predict(self, X: Any) -> Array:
        """Return the log relative hazard of each row."""
        check_is_fitted(self)
        return np.asarray(validate_data(self, X, dtype=float, reset=False) @ self.coef_)

    def score(self, X: Any, y: Array) -> float:
        """Return Harrell's concordance index."""
        return float(compute_concordance(self.predict(X), y["time"], y["event"], np.ones(len(y))))
