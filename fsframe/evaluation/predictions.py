"""An evaluation model's out-of-fold predictions."""

from typing import Any

import attrs
import numpy as np
import pandas as pd
from sklearn.dummy import DummyClassifier, DummyRegressor

from fsframe.data.arrays import Index
from fsframe.data.data import Data
from fsframe.data.matrix import Matrix
from fsframe.data.target import Task
from fsframe.estimators.learner import Learner
from fsframe.estimators.models import ALIASES, Model, fitted_model, is_cox_alias, predicts_time
from fsframe.inputs.target import NamedTarget
from fsframe.kernels import Array


@attrs.frozen(eq=False)
class Predictions:
    """`predicted` holds class indices, or one column per target; for survival, the risk.

    `scores` has one column per class: probabilities if `probabilistic`, otherwise decision values.
    `remark` says why the model did not get the user's frame, if it was tried on it.
    """

    predicted: Array
    scores: Array | None = None
    probabilistic: bool = False
    remark: str | None = None

    def to_columns(self, target: NamedTarget, rows: Index) -> dict[str, Any]:
        """Return the observed and predicted columns of `rows`, with the user's labels."""
        observed, labels = target.target.values[rows], target.labels
        if target.target.task == Task.SURVIVAL:
            time, event = observed.T
            return {"time": time, "event": event > 0, "risk": self.predicted[:, 0]}
        if target.target.task == Task.SEVERAL:
            sides = {"observed": observed, "predicted": self.predicted}
            return {f"{s}_{name}": sides[s][:, k] for k, name in enumerate(labels) for s in sides}
        if not target.target.n_classes:
            return {"observed": observed, "predicted": self.predicted[:, 0]}
        names = np.fromiter(labels, object)
        prefix = "probability" if self.probabilistic else "decision"
        scores = {} if self.scores is None else dict(zip(labels, self.scores.T, strict=True))
        classes = {"observed": names[observed], "predicted": names[self.predicted]}
        return classes | {f"{prefix}_{label}": values for label, values in scores.items()}


def predict_test_rows(model: Any, data: Data, train: Index, test: Index, seed: int) -> Predictions:
    """Fit on `train` and predict `test`. Without columns, use a dummy model."""
    name = model.use if isinstance(model, Model) else model
    if not data.table.n_columns:
        model = DummyClassifier() if data.n_classes else DummyRegressor()
        X = np.empty((len(data.y), 0))
    elif isinstance(name, str) and name in ALIASES and not is_cox_alias(model, data):
        X = Matrix.of(data.table).values
    else:
        return _predict_with_learner(Learner.of(model, data), train, test, seed)
    if data.n_classes:
        fitted = fitted_model(model, X, data, train, seed)
        return _predict_classes(fitted, X[test], np.arange(data.n_classes))
    outputs = []
    for residuals in data.target.take(train).residuals().T:  # the baseline hazard excludes `test`
        y, center, scale = np.zeros(len(data.y)), residuals.mean(), residuals.std() or 1
        y[train] = (residuals - center) / scale  # an SVM needs unit scale
        fitted = fitted_model(model, X, Data(data.table, y), train, seed)
        outputs.append(np.ravel(center + scale * fitted.predict(X[test])))
    return Predictions(np.transpose(outputs))


def _predict_with_learner(learner: Learner, train: Index, test: Index, seed: int) -> Predictions:
    """Pass the user's frame and target, as far as the model accepts them."""
    fitted, X = learner.fit(train, seed), learner.features(test)
    with learner.running():
        if learner.data.n_classes:
            predictions = _predict_classes(fitted, X, learner.classes)
        else:
            predicted = np.asarray(fitted.predict(X), float).reshape(len(test), -1)
            predictions = Predictions(-predicted if predicts_time(fitted) else predicted)
    return attrs.evolve(predictions, remark=learner.remark)


def _predict_classes(fitted: Any, X: Any, classes: Array) -> Predictions:
    """`classes` holds the model's label for each class index."""
    labels, probabilistic = pd.Index(classes, dtype=object), hasattr(fitted, "predict_proba")
    predicted = labels.get_indexer(pd.Index(np.ravel(fitted.predict(X)), dtype=object))
    if not (probabilistic or hasattr(fitted, "decision_function")):
        return Predictions(predicted)
    raw = np.nan_to_num(fitted.predict_proba(X) if probabilistic else fitted.decision_function(X))
    raw = np.c_[-raw, raw] if raw.ndim == 1 else raw
    # A rare class may be absent from the training rows.
    scores = np.full((len(predicted), len(classes)), 0.0 if probabilistic else raw.min() - 1)
    scores[:, labels.get_indexer(pd.Index(fitted.classes_, dtype=object))] = raw
    return Predictions(predicted, scores, probabilistic)
