"""ROC and calibration curves of out-of-fold predictions, within the disclosure rule."""

from collections.abc import Iterator, Sequence

import numpy as np
import pandas as pd
from scipy.stats import rankdata

from fsframe.data.arrays import Index
from fsframe.data.design import Split
from fsframe.data.target import Task
from fsframe.evaluation.predictions import Predictions
from fsframe.evaluation.running import Outcomes
from fsframe.evaluation.storage import as_table
from fsframe.inputs.target import NamedTarget
from fsframe.kernels import Array
from fsframe.selection.disclosure import MIN_SAMPLING_UNITS, is_reportable
from fsframe.selection.summaries.groups import group_by_quantile, make_rounder

_ROC_BINS = 30
Point = tuple[str, float, float, float]
"""The curve's name, x, y, and the row count."""


def compute_curves(
    outcomes: Outcomes, target: NamedTarget, splits: Sequence[Split], subjects: Index | None
) -> pd.DataFrame:
    """Pool the folds. A row that was held out more than once counts the first time."""
    folds: dict[tuple[str, str, str], list[tuple[Array, Predictions]]] = {}
    for (dataset, selector, fold), outcome in outcomes.items():
        for model, predictions in outcome.predictions.items():
            folds.setdefault((dataset, selector, model), []).append((splits[fold][1], predictions))
    points = [
        (*key, *point) for key in folds for point in _iter_points(folds[key], target, subjects)
    ]
    return as_table("curves", points)


def _iter_points(
    folds: list[tuple[Array, Predictions]], target: NamedTarget, subjects: Index | None
) -> Iterator[Point]:
    rows, first = np.unique(np.concatenate([rows for rows, _ in folds]), return_index=True)
    subjects = None if subjects is None else subjects[rows]
    observed, outputs = target.target.values[rows], [output for _, output in folds]
    if target.target.task in (Task.REGRESSION, Task.ORDINAL):
        predicted = np.concatenate([output.predicted[:, 0] for output in outputs])
        yield from _iter_calibration_points(predicted[first], observed, subjects)
    fold_scores = [output.scores for output in outputs if output.scores is not None]
    # A fold without columns has a dummy's probabilities, which do not mix with decision values.
    if len(fold_scores) < len(folds) or len({output.probabilistic for output in outputs}) > 1:
        return
    scores = np.concatenate(fold_scores)[first]
    classes = range(scores.shape[1]) if scores.shape[1] > 2 else [target.positive or 0]
    yield from _iter_roc_points([(scores[:, k], observed == k) for k in classes], subjects)
    if outputs[0].probabilistic:
        labels = scores.argmax(axis=1) if len(classes) > 1 else np.full(len(rows), classes[0])
        yield from _iter_calibration_points(
            scores[np.arange(len(rows)), labels], observed == labels, subjects
        )


def _iter_roc_points(classes: list[tuple[Array, Array]], subjects: Index | None) -> Iterator[Point]:
    curves = []
    for scores, is_class in classes:
        if all(is_reportable(np.flatnonzero(side), subjects) for side in (is_class, ~is_class)):
            steps = group_by_quantile(
                rankdata(-scores, "min"),
                min(_ROC_BINS, len(scores) // MIN_SAMPLING_UNITS),
                subjects,
            )
            x, y = (
                np.r_[0, steps.compute_sums(m).cumsum() / m.sum()] for m in (~is_class, is_class)
            )
            curves.append((x, y, np.r_[0, steps.compute_sums()]))
    if len(curves) > 1:
        grid = np.linspace(0, 1, _ROC_BINS + 1) ** 2  # denser at low false-positive rates
        mean = np.mean([np.interp(grid, x, y) for x, y, _ in curves], axis=0)
        curves = [(np.r_[0, grid], np.r_[0, mean], np.full(len(grid) + 1, np.nan))]
    for x, y, sizes in curves:
        yield from (("roc", *point) for point in zip(x.round(3), y.round(3), sizes, strict=True))


def _iter_calibration_points(
    predicted: Array, observed: Array, subjects: Index | None
) -> Iterator[Point]:
    groups = group_by_quantile(
        rankdata(predicted, "min"), int(np.clip(len(predicted) // 20, 3, 10)), subjects
    )
    round_value, sizes = make_rounder(np.sort(observed.astype(float))), groups.compute_sums()
    for x, y, size in zip(
        groups.compute_sums(predicted), groups.compute_sums(observed), sizes, strict=True
    ):
        yield "calibration", round_value(x / size), round_value(y / size), size
