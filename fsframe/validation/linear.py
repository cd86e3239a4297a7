"""Linear models without scikit-learn's overhead per fit, which dominates a search over subsets."""

from functools import cached_property
from numbers import Real
from typing import Any

import attrs
import numpy as np
from scipy import optimize, special
from sklearn.linear_model import LinearRegression, LogisticRegression, Ridge
from sklearn.pipeline import Pipeline
from sklearn.preprocessing import StandardScaler

from fsframe.data.design import Split
from fsframe.data.target import Task
from fsframe.estimators.models import final_step
from fsframe.kernels import Array
from fsframe.validation.cross_validator import CrossValidator
from fsframe.validation.predictions import CachedPredictor

# By model, the positive numbers that are read here. Any other parameter must have its default.
_SUPPORTED_PARAMETERS: dict[type, tuple[str, ...]] = {
    LinearRegression: (),
    Ridge: ("alpha",),
    LogisticRegression: ("C", "max_iter", "tol"),
}
_MIN_EIGENVALUE_RATIO = 1e-8  # of the normal equations: half of float64's digits remain


@attrs.frozen(eq=False)
class LinearValidator(CrossValidator):
    """Minimizes the model's own objective. A fit that is ill-posed is left to the model."""

    @staticmethod
    def supports(validator: CrossValidator) -> bool:
        """Return whether its model is a plain linear one, alone or after a `StandardScaler`."""
        model, data = validator.learner.model, validator.learner.data
        *transformers, predictor = (
            [s for _, s in model.steps] if type(model) is Pipeline else [model]
        )
        if (names := _SUPPORTED_PARAMETERS.get(type(predictor))) is None:
            return False
        values = [getattr(predictor, name) for name in names]
        return (
            all(isinstance(value, Real) and float(value) > 0 for value in values)
            and _has_defaults(predictor, (*names, "random_state"))
            and all(type(step) is StandardScaler and _has_defaults(step) for step in transformers)
            and data.task != Task.SURVIVAL
            and not callable(validator.metric.scoring)  # a scorer may read the fitted model
        )

    @cached_property
    def _features(self) -> Array:
        return np.asarray(self.learner.features(np.arange(len(self.learner.y))), float)

    def fit_predict(self, split: Split, fold: int = 0) -> CachedPredictor:
        (train, test), learner, X = split, self.learner, self._features
        model, y, weights = final_step(learner.model), learner.y[train], learner.data.weights
        weights = np.ones(len(train)) if weights is None else weights[train]
        if not X.size or not weights.any() or (y == y[0]).all():
            return super().fit_predict(split, fold)
        if model is not learner.model and len(learner.model) > 1:
            X = X - X[train[0]]  # so that a constant column is exactly 0
            X = (X - X[train].mean(axis=0)) / np.where((std := X[train].std(axis=0)) > 0, std, 1)
        predict = _predict_logistic if learner.data.n_classes else _predict_least_squares
        return predict(model, X[train], y, weights, X[test]) or super().fit_predict(split, fold)


def _has_defaults(estimator: Any, ignored: tuple[str, ...] = ()) -> bool:
    defaults, params = type(estimator)().get_params(), estimator.get_params()
    return all(repr(params[name]) == repr(defaults[name]) for name in params.keys() - ignored)


def _predict_least_squares(
    model: Any, X: Array, y: Array, weights: Array, X_test: Array
) -> CachedPredictor | None:
    """Solve the normal equations; None if they are ill-conditioned or larger than `X`."""
    if X.shape[1] > len(X):
        return None
    X_mean, y_mean = weights @ X / weights.sum(), weights @ y / weights.sum()
    weighted = (X - X_mean).T * weights
    gram = weighted @ (X - X_mean) + getattr(model, "alpha", 0) * np.eye(len(X_mean))
    eigenvalues = np.linalg.eigvalsh(gram)
    if not eigenvalues[0] > _MIN_EIGENVALUE_RATIO * eigenvalues[-1]:
        return None
    coefficients = np.linalg.solve(gram, weighted @ (y - y_mean))
    return CachedPredictor.from_predictions(X_test, (X_test - X_mean) @ coefficients + y_mean)


def _predict_logistic(
    model: Any, X: Array, y: Array, weights: Array, X_test: Array
) -> CachedPredictor | None:
    """Minimize the mean L2-penalized log loss by L-BFGS; None if that does not converge."""
    classes, codes = np.unique(y, return_inverse=True)
    is_binary = len(classes) == 2  # then the first class has a logit of 0
    design = np.vstack([X.T, np.ones(len(X))])
    penalty = np.r_[np.ones(X.shape[1]), 0] / (model.C * weights.sum())
    weights = weights / weights.sum()
    targets = np.eye(len(classes))[is_binary:, codes] * weights

    def compute_loss(flat: Array) -> tuple[float, Array]:
        logits = (coefficients := flat.reshape(len(targets), -1)) @ design
        normalizer = np.logaddexp.reduce(logits, initial=0 if is_binary else -np.inf)
        loss = weights @ normalizer - np.vdot(logits, targets)
        gradient = (np.exp(logits - normalizer) * weights - targets) @ design.T
        shrinkage = (penalty * coefficients).ravel()
        return loss + shrinkage @ flat / 2, gradient.ravel() + shrinkage

    # With the model's start and stopping criteria, the solution is the model's up to rounding.
    options = {"maxiter": model.max_iter, "gtol": model.tol, "ftol": 64 * np.finfo(float).eps}
    start = np.zeros(len(targets) * len(design))
    fit = optimize.minimize(compute_loss, start, method="L-BFGS-B", jac=True, options=options)
    if not fit.success:
        return None
    coefficients = fit.x.reshape(len(targets), -1)
    logits = X_test @ coefficients[:, :-1].T + coefficients[:, -1]
    logits = np.c_[np.zeros(len(logits)), logits] if is_binary else logits
    predictor = CachedPredictor.from_predictions(
        X_test, logits.argmax(axis=1), classes, logits, probabilistic=False
    )
    outputs = {name: predictor[name] for name in ("predict", "decision_function")}
    outputs["predict_proba"] = special.softmax(logits, axis=1)
    return CachedPredictor(predictor.model, X_test, outputs)
