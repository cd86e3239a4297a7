"""A fitted model that takes new rows, and answers in the user's labels and units."""

from collections.abc import Callable, Mapping
from typing import Any

import attrs
import numpy as np
import pandas as pd
from sklearn import config_context

from fsframe.data.table import Table
from fsframe.data.target import Task
from fsframe.errors import InputError, format_items
from fsframe.estimators.fitting import TargetDecoder
from fsframe.estimators.row_reader import RowReader
from fsframe.kernels import Array


@attrs.frozen(eq=False)
class FittedModel:
    """The result of `Learner.fit_all`. It is picklable, and holds no training rows.

    Each `X` is a frame, an array or a sparse matrix with the learner's columns, in their order.

    Attributes
    ----------
    scored_estimator
        The estimator that scorers receive, with `encode_rows` and `encode_target`.
    task
        The task that it was fitted for.
    """

    scored_estimator: Any
    task: Task
    _reader: RowReader
    _encode: Callable[[Table], Any]
    _model_labels: Array  # by class code, as are `_labels`
    _labels: Array
    _config: Mapping[str, Any]

    @property
    def estimator(self) -> Any:
        """The fitted clone of the user's model. XGBoost's predicts the ranks of the labels."""
        model = self.scored_estimator
        return model[0] if isinstance(model, TargetDecoder) and model.labels_ is not None else model

    @property
    def classes_(self) -> Array:
        """The class labels, in the order of the columns of `predict_proba`."""
        return self._decode_labels(self.scored_estimator.classes_)

    def predict(self, X: Any) -> Array:
        """Return a class label or the predicted values for each row of `X`."""
        predicted = self._call_method("predict", X)
        return self._decode_labels(predicted) if len(self._labels) else np.asarray(predicted)

    def predict_proba(self, X: Any) -> Any:
        """Return the class probabilities; `AttributeError` if the estimator has none."""
        return self._call_method("predict_proba", X)

    def decision_function(self, X: Any) -> Any:
        """Return the decision values; `AttributeError` if the estimator has none."""
        return self._call_method("decision_function", X)

    def encode_rows(self, X: Any) -> Any:
        """Convert `X` to the estimator's input format, as the training rows were converted."""
        return self._encode(self._reader.read(X))

    def encode_target(self, y: Any) -> Array:
        """Convert class labels, or the `Target.values` of another task, for scorers."""
        if self.task == Task.SURVIVAL:
            return make_survival_records(np.asarray(y))
        if not len(self._labels):
            return np.asarray(y, float if np.asarray(y).dtype == object else None)
        codes = _find_codes(self._labels, y := np.ravel(y))
        if len(unknown := pd.unique(y[codes < 0])):
            raise InputError(f"y has classes that the training rows lack: {format_items(unknown)}")
        return self._model_labels[codes]

    def _call_method(self, name: str, X: Any) -> Any:
        with config_context(**self._config):
            return getattr(self.scored_estimator, name)(self.encode_rows(X))

    def _decode_labels(self, model_labels: Any) -> Array:
        if not len(self._labels):
            return model_labels  # type: ignore[no-any-return]
        return self._labels[_find_codes(self._model_labels, np.ravel(model_labels))]


def make_survival_records(values: Array) -> Array:
    """Convert (rows, 2) times and event flags to (`event`, `time`) records."""
    records = np.empty(len(values), [("event", bool), ("time", float)])
    records["time"], records["event"] = values.T
    return records


def _find_codes(labels: Array, values: Array) -> Array:
    codes = {label: code for code, label in enumerate(labels)}  # unlike pandas, True == 1 here
    indices, distinct = pd.factorize(values, use_na_sentinel=False)
    return np.array([codes.get(label, -1) for label in distinct], np.intp)[indices]
