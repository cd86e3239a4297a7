"""The public protocol for a third party's surrogate model, and its adapter to the search."""

import copy
from collections.abc import Sequence
from typing import Any, Protocol

import numpy as np
from scipy import special

from fsframe import Index, Matrix, RecipeError, Scores
from fsframe.kernels import Array
from fsframe.validation import Split
from fsframe_plugins.stopping.prune.surrogate import SearchData, compute_row_losses

_MIN_PROBABILITY = 0.01  # a regressor's predictions of a 0/1 response may leave the unit interval


class SurrogateModel(Protocol):
    """A fast regressor that `prune` searches with; any scikit-learn tree regressor is one.

    It is copied for every fit. An attribute `random_state` that is None is set to a seed.

    Attributes
    ----------
    feature_importances_
        After `fit`, one number for each column of `X`. Greater is more important.
    """

    feature_importances_: Array

    def fit(self, X: Array, y: Array, sample_weight: Array) -> Any:
        """Fit the model.

        Parameters
        ----------
        X
            (rows, features) floats, with one-hot categories and no missing values.
        y, sample_weight
            One response, standardized or 0/1, and the rows' weights.
        """

    def predict(self, X: Array) -> Array:
        """Predict the response's mean.

        Parameters
        ----------
        X
            As in `fit`.

        Returns
        -------
        ndarray
            One number for each row.
        """


class CustomSurrogate:
    """A `Surrogate` that fits one copy of a `SurrogateModel` to each response."""

    kept_fraction = 0.8

    def __init__(self, inputs: SearchData, model: SurrogateModel) -> None:
        self._inputs, self._model, self._weights = inputs, model, inputs.weights
        self._matrix = Matrix.of(inputs.data.table)
        self._Y, self._is_binary = inputs.build_responses()
        self._losses: dict[bytes, float] = {}

    def rank_groups(self, subset: Index, n_kept: int) -> Index:
        scores = self.compute_importances(subset) / self._inputs.groups.relative_costs[subset]
        return subset[np.argsort(-scores, kind="stable")]

    def compute_loss(self, subset: Index) -> float:
        if (key := subset.tobytes()) not in self._losses:
            self._losses[key] = 0
            for train, test in self._inputs.draw_splits(0):
                rows = test if len(test) else train
                [raw] = self.predict_subsets([subset], (train, rows))
                losses = compute_row_losses(raw, self._Y[:, rows], self._is_binary)
                self._losses[key] += float(losses @ self._weights[rows])
        return self._losses[key]

    def compute_importances(self, subset: Index) -> Scores:
        features = self._get_features(subset)
        models = self._fit_models(features, np.arange(len(self._weights)))
        importances: list[Any] = [getattr(model, "feature_importances_", None) for model in models]
        if any(np.shape(values) != features.shape for values in importances):
            raise RecipeError(
                f"surrogate: after fit, {type(self._model).__name__}.feature_importances_ must "
                f"hold one number for each of the {len(features)} columns"
            )
        totals = np.nan_to_num(np.array(importances, float)).sum(axis=0)
        return self._inputs.sum_by_group(subset, self._matrix.owner[features], totals)

    def estimate_gains(self, subset: Index, candidates: Index, costs: Scores) -> Scores:
        importances = self.compute_importances(np.r_[subset, candidates])
        return importances[len(subset) :] / costs[candidates]

    def predict_subsets(self, subsets: Sequence[Index], split: Split) -> Array:
        means = np.array([self._predict_means(self._get_features(s), *split) for s in subsets])
        log_odds = special.logit(means.clip(_MIN_PROBABILITY, 1 - _MIN_PROBABILITY))
        return np.where(self._is_binary[:, None], log_odds, means)

    def _predict_means(self, features: Index, train: Index, test: Index) -> Array:
        if not len(features):
            return np.repeat(self._Y[:, train].mean(axis=1, keepdims=True), len(test), axis=1)
        X = self._matrix.values[np.ix_(test, features)]
        return np.array([model.predict(X) for model in self._fit_models(features, train)])

    def _get_features(self, subset: Index) -> Index:
        return np.flatnonzero(np.isin(self._matrix.owner, self._inputs.get_model_columns(subset)))

    def _fit_models(self, features: Index, rows: Index) -> list[Any]:
        X = self._matrix.values[np.ix_(rows, features)]
        models: list[Any] = [copy.deepcopy(self._model) for _ in self._Y]
        for model, y in zip(models, self._Y, strict=True):
            if getattr(model, "random_state", 0) is None:
                model.random_state = self._inputs.context.seed("surrogate")
            model.fit(X, y[rows], sample_weight=self._weights[rows])
        return models
