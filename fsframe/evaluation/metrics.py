"""The metrics that a comparison reports: the defaults for its target, and the user's."""

import warnings
from collections.abc import Mapping
from typing import Any

import attrs
import numpy as np
import pandas as pd
from sklearn.metrics import get_scorer_names

from fsframe.data.arrays import Index, Mask
from fsframe.data.data import Data
from fsframe.data.target import Task
from fsframe.errors import RecipeError
from fsframe.evaluation.predictions import Predictions
from fsframe.kernels import Array
from fsframe.validation import CachedPredictor, Metric
from fsframe.validation.formulas import average_defined

_RESERVED_NAMES = ("kept", "seconds", "stability", "power", "false_discovery")


@attrs.frozen(eq=False)
class Scorer:
    """A metric, with the class labels that it expects; None unless the task is classification."""

    metric: Metric
    classes: Array | None

    def score_subsets(
        self, predictions: Predictions, X: Any, y: Array, subsets: Mask, groups: Index | None = None
    ) -> Array:
        """Score each subset of the test rows. `y` is their `Target.values`."""
        if type(self.metric.scoring).__module__.startswith("sklearn."):
            X = y  # these only pass X on to the model, and a wide table is slow to copy
        predicted, scores = predictions.predicted, predictions.scores
        if self.classes is not None:
            y = self.classes[y]
        elif predicted.size < y.size:  # one risk for a (time, event) pair
            y = np.rec.fromarrays([y[:, 1] > 0, y[:, 0]], [("event", bool), ("time", float)])
        predictor = CachedPredictor.from_predictions(
            X, predicted.reshape(y.shape), self.classes, scores, predictions.probabilistic
        )
        return self.metric.score_subsets(predictor, y, None, subsets, groups)


def make_scorers(scoring: Any, data: Data, labels: Any) -> tuple[str, dict[str, Scorer]]:
    """Return the name of the ranking metric, and all scorers by name."""
    if not isinstance(scoring, Mapping):
        entries = [scoring] * (scoring is not None)
        entries = [*scoring] if isinstance(scoring, list | tuple) else entries
        names = [entry if isinstance(entry, str) else "score" for entry in entries]
        if names.count("score") > 1:
            raise RecipeError("scoring: pass several scorers as a mapping from their names")
        scoring = dict(zip(names, entries, strict=True))
    defaults = _list_default_metrics(data)
    if str(next(iter(scoring.values()), "")).startswith("ndcg"):  # scores have no unit
        defaults = {"ndcg": "ndcg"}
    scorers = {name: _make_scorer(entry, data, labels) for name, entry in defaults.items()}
    for name, entry in scoring.items():
        # Only the name "rmse" tells a reader of the table that lower is better.
        if name in _RESERVED_NAMES or (name != entry and (name in defaults or entry == "rmse")):
            raise RecipeError(f"scoring: {name!r}: the built-in metrics keep their names")
        scorers[str(name)] = _make_scorer(entry, data, labels)
    return str(next(iter(scoring or defaults))), scorers


def compute_stability_index(selections: Array) -> float:
    """Compute Nogueira's index of (folds, columns) masks: 1 if all agree, about 0 by chance."""
    fraction = selections.mean()
    if len(selections) < 2 or fraction in (0, 1):
        return np.nan
    return float(1 - selections.var(axis=0, ddof=1).mean() / (fraction * (1 - fraction)))


def _list_default_metrics(data: Data) -> dict[str, Any]:
    """The first is the default ranking metric. Several targets have no common unit for an RMSE."""
    if not data.n_classes:
        names = {Task.SURVIVAL: ["concordance"], Task.SEVERAL: ["r2"]}
        return {name: name for name in names.get(data.task, ["r2", "rmse"])}
    macro = {"precision": Metric("precision", _score_precision), "recall": "balanced_accuracy"}
    others = ["auc", "sensitivity", "specificity"] if data.n_classes == 2 else ["auc"]
    return {"accuracy": "accuracy"} | macro | {name: name for name in others}


def _make_scorer(entry: Any, data: Data, labels: Any) -> Scorer:
    """A custom scorer sees the user's labels; a named metric sees 1 for the positive class."""
    classes = np.arange(data.n_classes)
    if data.n_classes and callable(entry):
        classes = np.asarray(pd.Index(labels))
    elif data.n_classes == 2:
        classes = (classes == data.positive).astype(int)
    metric = entry if isinstance(entry, Metric) else Metric.from_scoring(entry, data, classes)
    scorer = Scorer(metric, classes if data.n_classes else None)
    if entry in get_scorer_names():
        _check_scorer(scorer, data)
    return scorer


def _check_scorer(scorer: Scorer, data: Data) -> None:
    """Score a perfect classifier, or a prediction of the mean, before any selector runs."""
    y = data.target.values
    predictions = Predictions(np.broadcast_to(y.mean(axis=0), y.shape))
    if data.n_classes:
        predictions = Predictions(y, np.eye(data.n_classes)[y], True)
    try:
        with warnings.catch_warnings(action="ignore"):
            scorer.score_subsets(predictions, y, y, np.ones((1, len(y)), bool))
    except (AttributeError, ValueError) as error:
        name = scorer.metric.name
        raise RecipeError(f"scoring: {name!r} cannot be used for {data.task}: {error}") from error


def _score_precision(predictor: CachedPredictor, y: Array, _: Any, subsets: Mask) -> Array:
    """Average over the classes that a subset contains; one that is never predicted has 0."""
    classes, counts = predictor.model.classes_, subsets.astype(float)
    is_true, is_predicted = y[:, None] == classes, predictor["predict"][:, None] == classes
    precisions = counts @ (is_true & is_predicted) / np.maximum(counts @ is_predicted, 1)
    return average_defined(np.where(counts @ is_true > 0, precisions, np.nan), axis=1)
