"""Importance from any scikit-learn model."""

from typing import Any, Literal

import numpy as np
import pandas as pd
from scipy import sparse
from sklearn.dummy import DummyClassifier, DummyRegressor
from sklearn.pipeline import Pipeline

from fsframe import Component, Context, Data, RecipeError, Scores, component, final_step, parameter
from fsframe.kernels import Array
from fsframe.validation import CrossValidator
from fsframe_plugins.numerics.matrices import standardize_columns
from fsframe_plugins.numerics.pipelines import has_identity_features


@component
class Estimator(Component):
    """Any scikit-learn model, by its own importances, its coefficients or held-out permutation.

    A model that takes the frame gets it. For the others, categories are one-hot encoded and scored
    as whole columns, and missing numbers are filled with the median unless the model takes them.

    Parameters
    ----------
    estimator
        A model or a pipeline, an alias such as "knn", or a scikit-learn class name.
    measure
        "importances" reads `feature_importances_`. "coefficients" takes the size of `coef_`, for
        standardised columns. "permutation" is the held-out score lost when a column is shuffled.
        "auto" takes the first of these that the model offers.
    scoring, n_folds, n_repeats
        For "permutation": a metric name or a scorer, the folds, and the permutations in each.
    """

    estimator: Any = "forest"
    measure: Literal["auto", "importances", "coefficients", "permutation"] = "auto"
    scoring: Any = None
    n_folds: int = parameter(3, least=2)
    n_repeats: int = parameter(2, least=1)

    takes_weights = takes_residuals = True

    def check(self, data: Data) -> None:
        data = data.regressions()[0]
        CrossValidator.from_data(self.estimator, self.scoring, data, Context()).learner.check()

    def score(self, data: Data, context: Context) -> Scores:
        validator = CrossValidator.from_data(self.estimator, self.scoring, data, context)
        columns = np.arange(data.table.n_columns)
        if self.measure != "permutation":
            if (values := self._read_importances(validator)) is not None:
                return np.asarray(np.bincount(validator.learner.owner, values, len(columns)), float)
            if self.measure != "auto":
                name = type(final_step(validator.learner.model)).__name__
                raise RecipeError(f"importance: {name} has no {self.measure} for each column")
        splits = data.splits(context.seed("folds"), self.n_folds)

        def score_fold(fold: int) -> Scores:
            split, seed = splits[fold], context.seed(fold)
            return validator.compute_permutation_importance(split, columns, seed, self.n_repeats)

        return np.asarray(np.mean(context.map(score_fold, range(len(splits))), axis=0))

    def _read_importances(self, validator: CrossValidator) -> Array | None:
        """Return the fitted model's importance of each encoded feature, if it has any."""
        learner, rows = validator.learner, np.arange(len(validator.learner.y))
        X, by_importances = learner.features(rows), self.measure != "coefficients"
        has_importances = hasattr(type(final_step(learner.model)), "feature_importances_")
        if not (by_importances and has_importances) and not isinstance(learner.model, Pipeline):
            X = _standardize_features(X)  # so that a penalty is scale-invariant
        last = final_step(model := learner.fit(rows, validator.seed, X))
        if isinstance(last, DummyClassifier | DummyRegressor):
            return np.zeros(X.shape[1])
        if not has_identity_features(model, X.shape[1]):
            return None
        importances = getattr(last, "feature_importances_", 0) if by_importances else 0
        if np.ndim(importances):  # a CatBoost ranker has a scalar None
            return np.asarray(importances)
        if self.measure == "importances" or not hasattr(last, "coef_"):
            return None
        with learner.running():
            inputs = model[:-1].transform(X) if last is not model and len(model) > 1 else X
        norms = np.linalg.norm(np.atleast_2d(_to_dense(last.coef_)), axis=0)
        return np.asarray(norms * np.nanstd(_to_dense(inputs), axis=0))


def _standardize_features(X: Any) -> Any:
    """Standardize X if it is numeric and complete."""
    if not isinstance(X, pd.DataFrame):
        return X if np.isnan(X).any() else standardize_columns(X)
    if any(dtype.kind not in "biuf" for dtype in X.dtypes) or X.isna().any(axis=None):
        return X
    return pd.DataFrame(standardize_columns(X.to_numpy(float)), X.index, X.columns)


def _to_dense(values: Any) -> Array:
    return np.asarray(values.toarray() if sparse.issparse(values) else values, float)
