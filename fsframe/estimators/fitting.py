"""Fit a model or a pipeline through the adapter of its final step."""

from typing import Any, Self

import numpy as np
from sklearn import config_context
from sklearn.base import BaseEstimator
from sklearn.metrics import accuracy_score, r2_score
from sklearn.pipeline import Pipeline

from fsframe.estimators.adapters import Sample, get_adapter
from fsframe.kernels import Array


def fit_samples(model: Any, train: Sample, validation: Sample | None = None) -> Any:
    """Fit `model` in place. Its transformers learn from `train` only, and then convert both."""
    with config_context(enable_metadata_routing=False):  # routing requires per-step requests
        if not isinstance(model, Pipeline):
            get_adapter(model).fit(train, validation)
            return model
        (name, predictor), recorder = model.steps[-1], _Recorder()
        model.steps = [*model.steps[:-1], (name, recorder)]
        try:
            _fit_transformers(model, train)
            validation = validation and validation._replace(X=model.predict(validation.X))
        finally:
            model.steps[-1] = (name, predictor)
        fit_samples(predictor, train._replace(X=recorder.X_, y=recorder.y_), validation)
        return model


def _fit_transformers(pipeline: Any, train: Sample) -> None:
    """Skip a step that chooses its columns by dtype and finds none in this column subset."""
    try:
        pipeline.fit(train.X, train.y)
    except (TypeError, ValueError) as error:
        idle = [name for name, step in pipeline.steps if get_adapter(step).found_no_columns(error)]
        if not idle:
            raise
        _fit_transformers(pipeline.set_params(**{idle[0]: "passthrough"}), train)


class _Recorder(BaseEstimator):
    """A final step that returns its input, so that any pipeline class runs its own steps."""

    def fit(self, X: Any, y: Array) -> Self:
        self.X_, self.y_ = X, y
        return self

    def predict(self, X: Any) -> Any:
        return X


class TargetDecoder(Pipeline):
    """A model that was fitted on class ranks or a centered target, in the user's labels and units.

    It is a pipeline of one step, so that `final_step` finds the model.
    """

    labels_: Array | None
    offset_: float

    @classmethod
    def from_model(cls, model: Any, labels: Array | None, offset: float) -> Self:
        decoder = cls([("model", model)])
        decoder.labels_, decoder.offset_ = labels, offset
        return decoder

    def __getattr__(self, name: str) -> Any:
        if name == "steps" or name.startswith("_"):
            raise AttributeError(name)
        return getattr(self[0], name)

    @property
    def classes_(self) -> Array:
        return self._decode(self[0].classes_)

    def predict(self, X: Any, **params: Any) -> Array:
        return self._decode(self[0].predict(X, **params))

    def score(self, X: Any, y: Array, sample_weight: Array | None = None) -> float:
        metric = r2_score if self.labels_ is None else accuracy_score
        return float(metric(y, self.predict(X), sample_weight=sample_weight))

    def _decode(self, values: Array) -> Array:
        if self.labels_ is None:
            return np.asarray(np.asarray(values, float) + self.offset_)
        return np.asarray(self.labels_[values])
