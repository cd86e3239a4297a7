"""Choose the length of a ranking's prefix by nested cross-validation."""

import hashlib
from collections.abc import Mapping
from functools import partial
from typing import Any, ClassVar

import numpy as np

from fsframe import Component, Data, Index, Result, Round, Task, Verdict, component, parameter
from fsframe.kernels import Array
from fsframe.validation import (
    CurvePoint,
    Estimate,
    Jackknife,
    build_curve_facts,
    build_fold_facts,
    limit_split_rows,
)
from fsframe_plugins.numerics.blas import limit_blas_threads
from fsframe_plugins.stopping.forest_validator import check_estimator, make_validator
from fsframe_plugins.stopping.knn_validator import KnnValidator
from fsframe_plugins.stopping.validation_text import describe_model

_MAX_BASELINE_ENTRIES = 10**7  # a fit on all columns of a larger table would dominate the run time
_N_SIZES = 16  # on a geometric grid; each costs a fit per fold
_SMOOTHING_Z = 1.5  # standard errors by which smoothing may move a mean score; empirical


@component
class BestSize(Component):
    """Keep the fewest leading columns that predict about as well as any number of them.

    The ranking is redone on the training rows of each fold. Of exact copies, one is a candidate.

    Parameters
    ----------
    max_size
        The maximum number of columns to keep.
    estimator
        The model that scores a size; None is our own forest.
    scoring
        A metric name or a scikit-learn scorer. By default the Brier score or the mean squared
        error, since accuracy is too coarse to tell sizes apart.
    n_folds
        The folds, unless the selector has a `cv`.
    tolerance
        The fraction of the smoothed curve's height that may be given up for a smaller set.
    max_rows
        Taller tables are sampled.
    """

    max_size: int = parameter(100, least=1)
    estimator: Any = "knn"
    scoring: Any = None
    n_folds: int = parameter(5, least=2)
    tolerance: float = parameter(0.01, least=0, most=1)
    max_rows: int = parameter(5000, least=10)

    defaults: ClassVar[Mapping[str, Any]] = {"importance": "halving"}
    tasks = tuple(Task)
    takes_weights = True

    def check(self, data: Data) -> None:
        check_estimator(self.estimator, self.scoring, data)

    def methods_sentence(self, data: Data, result: Result) -> str:
        scoring = result.facts.get("held_out", {}).get("scoring", "its score")
        return (
            f"Sets of up to {self.max_size} leading columns were scored by {scoring} of "
            f"{describe_model(self.estimator)} in cross-validation, with the "
            "ranking redone on each fold's training rows. The smallest set was kept whose smoothed "
            f"score was within {100 * self.tolerance:g}% of the curve's height from its top."
        )

    def decide(self, round: Round) -> Verdict:
        if duplicates := _find_duplicates(round.data, round.survivors):
            survivors = np.setdiff1d(round.survivors, [*duplicates])
            return Verdict(
                survivors=survivors, selected=survivors[:0], reasons=duplicates, done=False
            )
        context, n_columns = round.context, len(round.survivors)
        rows, data = limit_split_rows(self.max_rows, round.data, context, "The choice of size")
        grid = np.geomspace(1, min(self.max_size, n_columns), _N_SIZES)
        sizes = np.unique(grid.round()).astype(int)
        has_baseline = sizes[-1] == n_columns or len(rows) * n_columns <= _MAX_BASELINE_ENTRIES
        scored_sizes = np.union1d(sizes, [n_columns]) if has_baseline else sizes
        points = self._score_sizes(round, rows, data, scored_sizes)
        curve, full = points[: len(sizes)], points[-1] if has_baseline else None
        kept, threshold = self._choose_point(curve)

        curve_facts, held_out = build_curve_facts(curve, kept, full, threshold)
        context.record(curve=curve_facts, held_out=held_out)
        if self.max_size < n_columns and _is_rising(curve, kept):
            context.notice(
                f"The score was still rising at max_size={self.max_size}, so more columns may "
                "predict better; raise stop.max_size."
            )
        return Verdict.final(
            round,
            round.ranking(rows=rows)[: kept.size],
            f"In the smallest good set, of {kept.size}",
            f"Adds little to the best {kept.size}",
        )

    def _score_sizes(self, round: Round, rows: Index, data: Data, sizes: Index) -> list[CurvePoint]:
        """Rank on each fold's training rows, and score the prefixes, averaged over the targets."""
        context = round.context
        scoring = self.scoring or ("neg_brier" if data.n_classes else "neg_mean_squared_error")
        splits = data.splits(context.seed("folds"), self.n_folds)
        context.record(folds=build_fold_facts(data, splits))
        jackknife = Jackknife.from_data(data, splits, context.seed("blocks"), coarse=True)
        is_default = self.estimator == "knn" and self.scoring is None
        make = KnnValidator.from_data if is_default else make_validator
        validators = [make(self.estimator, scoring, d, context) for d in data.regressions()]

        def score_fold(fold: int) -> Array:
            split, replicates = splits[fold], []
            ranking = round.ranking(rows=rows[split[0]])
            for validator in (v.take_columns(ranking[:k]) for v in validators for k in sizes):
                score = partial(validator.score_subsets, validator.fit_predict(split), split[1])
                replicates.append(jackknife.compute_replicates(fold, score))
            return np.asarray(np.mean(np.split(np.array(replicates), len(validators)), axis=0))

        with limit_blas_threads():
            by_size = np.stack(context.map(score_fold, range(len(splits))), axis=1)
        estimates = [Estimate(jackknife, r, validators[0].metric.name) for r in by_size]
        return [*map(CurvePoint, sizes.tolist(), estimates)]

    def _choose_point(self, curve: list[CurvePoint]) -> tuple[CurvePoint, float]:
        """Return the smallest size that reaches the threshold, and the threshold."""
        scores = np.stack([point.estimate.replicates[:, 0] for point in curve], axis=1)
        scores = scores[~np.isnan(scores).any(axis=1)]
        smoothed = _smooth_curve(np.array([point.size for point in curve]), scores)
        threshold = smoothed.max() - self.tolerance * np.ptp(smoothed)
        first_adequate = np.argmax(smoothed >= threshold)
        is_never_worse = (scores >= scores[:, [first_adequate]]).all(axis=0)  # as a perfect column
        return curve[np.argmax(is_never_worse)], threshold


def _find_duplicates(data: Data, columns: Index) -> dict[int, str]:
    """Map each column that equals a forced or an earlier one to its reason."""
    forced, origin = np.flatnonzero(data.forced), data.table.origin
    order, originals, reasons = np.r_[forced, columns].tolist(), dict[bytes, int](), {}
    table = data.table.take(np.array(order))
    blocks = (np.nan_to_num(block.values().T + 0.0, nan=np.inf) for block in table.blocks())
    values = (column for block in blocks for column in block)
    for j, is_categorical, column in zip(order, table.categorical, values, strict=True):
        digest = hashlib.blake2b(column.tobytes()).digest()
        original = originals.setdefault(digest + bytes([int(is_categorical)]), j)
        if original != j and not data.forced[j]:
            name = origin.all_names[origin.positions[original]] if origin else original
            reasons[j] = f"An exact copy of {name}"
    return reasons


def _is_rising(curve: list[CurvePoint], kept: CurvePoint) -> bool:
    """Return whether the largest size was kept, or beats half that size by a standard error."""
    half = [curve[0], *(point for point in curve if 2 * point.size <= curve[-1].size)][-1]
    gain = curve[-1].estimate - half.estimate
    error = gain.compute_variance(conditional=True).standard_error
    return kept is curve[-1] or (kept.size > half.size and gain.score > error)


def _smooth_curve(sizes: Index, scores: Array) -> Array:
    """Fit a parabola in log size to (folds, sizes) scores, clipped to stay near their means."""
    mean, x = scores.mean(axis=0), np.log(sizes)
    residuals = scores - mean - (scores - mean).mean(axis=1, keepdims=True)
    margin = _SMOOTHING_Z * residuals.std() / np.sqrt(max(1, len(scores) - 1))
    parabola = np.polyval(np.polyfit(x, mean, 2), x) if len(sizes) > 3 else mean
    return np.asarray(np.clip(parabola, mean - margin, mean + margin))
