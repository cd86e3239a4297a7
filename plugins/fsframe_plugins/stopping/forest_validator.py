"""Cross-validation with the built-in random forest, for a rule whose `estimator` is None."""

from collections.abc import Mapping
from functools import cached_property
from typing import Any, ClassVar

import attrs
import numpy as np

from fsframe import Context, Data, Index
from fsframe.kernels import Array
from fsframe.validation import CachedPredictor, CrossValidator, Split
from fsframe_plugins.numerics.forest import ForestBuilder
from fsframe_plugins.numerics.matrices import standardize_columns


def make_validator(
    estimator: Any, scoring: Any, data: Data, context: Context, n_trees: int = 100
) -> CrossValidator:
    if estimator is not None:
        return CrossValidator.from_data(estimator, scoring, data, context)
    return _ForestValidator.from_data(
        None, scoring, data, context, lambda _, data: _ForestLearner(data, n_trees, context)
    )


def check_estimator(estimator: Any, scoring: Any, data: Data) -> None:
    """Raise `RecipeError` if the model or the metric does not suit the data."""
    validator = make_validator(estimator, scoring, data.regressions()[0], Context())
    if estimator is not None:
        validator.learner.check()


@attrs.frozen(eq=False)
class _ForestLearner:
    """The part of `Learner` that scoring needs."""

    data: Data
    n_trees: int
    context: Context

    remark: ClassVar[None] = None
    config: ClassVar[Mapping[str, Any]] = {"enable_metadata_routing": False}

    @property
    def classes(self) -> Array:
        return np.arange(self.data.n_classes) if self.data.labels is None else self.data.labels

    @property
    def y(self) -> Array:
        return self.classes[self.data.y] if self.data.n_classes else self.data.y

    @cached_property
    def grower(self) -> ForestBuilder:
        return ForestBuilder.from_data(self.data)

    def take(self, columns: Index) -> "_ForestLearner":
        return attrs.evolve(self, data=self.data.take(columns))


class _ForestValidator(CrossValidator):
    def fit_predict(self, split: Split, fold: int = 0) -> CachedPredictor:
        """A custom scorer receives the positions of the test rows as X."""
        forest, y, X = self.learner, self.learner.data.y, np.arange(len(split[1]))[:, None]
        votes = forest.grower.predict_rows(*split, forest.n_trees, forest.context.child(fold))
        if not forest.data.n_classes:  # the forest predicts the standardized target
            means = y.mean() + votes[:, 0] * (y @ standardize_columns(y)) / len(y)
            return CachedPredictor.from_predictions(X, means)
        scores = votes / np.maximum(votes.sum(axis=1, keepdims=True), 0.5)
        return CachedPredictor.from_predictions(X, scores.argmax(axis=1), forest.classes, scores)
