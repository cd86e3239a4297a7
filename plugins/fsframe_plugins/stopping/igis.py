"""IGIS+: incremental wrapper selection, in the order of interaction information."""

from collections.abc import Sequence

import attrs
import numpy as np

from fsframe import (
    Component,
    Context,
    Data,
    Index,
    Round,
    Scores,
    Task,
    Verdict,
    component,
    parameter,
)
from fsframe.kernels import Array
from fsframe.validation import Split, build_fold_facts, check_table_size, limit_split_rows
from fsframe_plugins.measures.information import DiscreteData, encode_pairs
from fsframe_plugins.numerics.levels import pool_rare_levels
from fsframe_plugins.numerics.matrices import standardize_columns

_LEVEL_DISTANCE = np.float32(2)  # the mean squared difference within a standardized column


@component
class Igis(Component):
    """IGIS+: try each column once, by interaction information, and keep those that help k-NN.

    The first column has the best training accuracy. The others are ranked again after each one
    that is accepted, by I(f; target) + mean over the selected s of I(f; s | target) − I(f; s).

    Parameters
    ----------
    n_neighbors, n_folds
        Of the k-NN classifier and its cross-validation. Rows tied with the k-th neighbour vote too.
    min_training_effect, min_validation_effect
        The Cohen's d over folds that a column's gain in accuracy must reach, on the training rows
        and on the validation rows. The defaults are the published ones.
    max_rows, max_cells
        It subsamples to `max_rows` rows, and refuses a table that still exceeds `max_cells`.

    References
    ----------
    Nakariyakul (2019), "A hybrid gene selection algorithm based on interaction information for
    microarray-based cancer classification", PLoS ONE 14(2).
    """

    n_neighbors: int = parameter(3, least=1)
    n_folds: int = parameter(4, least=2)
    min_training_effect: float = parameter(0.4, least=0)
    min_validation_effect: float = parameter(0.15, least=0)
    max_rows: int = parameter(1000, least=10)
    max_cells: int = parameter(20_000_000, least=1)

    tasks = (Task.CLASSIFICATION,)

    def decide(self, round: Round) -> Verdict:
        context, candidates = round.context, round.survivors
        _, data = limit_split_rows(self.max_rows, round.data, context, "IGIS")
        check_table_size(data.table.n_rows, data.table.n_columns, self.max_cells, "stop: IGIS")
        splits = data.splits(context.seed("folds"), self.n_folds)
        context.record(folds=build_fold_facts(data, splits))
        values, forced = _standardize_table(data), np.flatnonzero(data.forced).tolist()
        model = _NeighbourModel(
            data, values, splits, self.n_neighbors, [np.float32(0)] * len(splits)
        )
        for column in forced:
            model = model.add_column(column)
        training_accuracies = np.array(
            context.map(lambda j: model.add_column(j).score_folds()[0].mean(), candidates.tolist())
        )
        selected = [int(candidates[training_accuracies.round(12).argmax()])]
        model = model.add_column(selected[0])

        info, accuracies = _discretize_table(data, values), model.score_folds()
        gains = np.sum([_compute_gains(info, column) for column in [*forced, *selected]], axis=0)
        pending = _rank_columns(np.setdiff1d(candidates, selected), gains)
        is_tried = np.isin(info.columns, selected)
        while len(pending) and accuracies.mean(axis=1).max() < 1:
            is_tried[column := int(pending[0])], pending = True, pending[1:]
            trial = model.add_column(column)
            if self._is_improvement(accuracies, trial_accuracies := trial.score_folds()):
                model, accuracies = trial, trial_accuracies
                selected.append(column)
                gains = gains + _compute_gains(info, column)
                pending = _rank_columns(candidates[~is_tried[candidates]], gains)
            context.progress(len(candidates) - len(pending), len(candidates))
        return Verdict.final(
            round,
            np.array(selected),
            "Improves the accuracy of k-NN",
            "Does not improve the accuracy of k-NN enough",
            scores=training_accuracies,
        )

    def _is_improvement(self, before: Array, after: Array) -> bool:
        """Compare Cohen's d, with the pooled standard deviation over folds, to both minimums."""
        gain = (after - before).mean(axis=1).round(12)
        ddof = min(1, before.shape[1] - 1)  # `cv` may hold a single split
        deviation = np.sqrt((before.var(axis=1, ddof=ddof) + after.var(axis=1, ddof=ddof)) / 2)
        min_gain = deviation * [self.min_training_effect, self.min_validation_effect]
        return bool(np.all((gain > 0) & (gain >= min_gain)))


@attrs.frozen(eq=False)
class _NeighbourModel:
    """k-NN that keeps each split's squared distances, so that a new column costs one addition."""

    data: Data
    values: Array  # (columns, rows)
    splits: Sequence[Split]
    n_neighbors: int
    distances: Sequence[Array | np.float32]  # by split: (training + test rows, training rows)

    def add_column(self, column: int) -> "_NeighbourModel":
        x, distances = self.values[column], []
        for (train, test), previous in zip(self.splits, self.distances, strict=True):
            squares = np.subtract.outer(x[np.concatenate([train, test])], x[train]) ** 2
            if self.data.table.categorical[column]:
                squares = (squares > 0) * _LEVEL_DISTANCE
            distances.append(previous + squares)
        return attrs.evolve(self, distances=distances)

    def score_folds(self) -> Array:
        """Return the accuracy on training rows and on test rows, of shape (2, splits)."""
        y, accuracies = self.data.y, []
        indicators = np.eye(self.data.n_classes, dtype=np.float32)[y]
        for (train, test), distances in zip(self.splits, self.distances, strict=True):
            k = min(self.n_neighbors, len(train)) - 1
            is_neighbour = distances <= np.partition(distances, k, axis=1)[:, k, None]
            predicted = (is_neighbour @ indicators[train]).argmax(axis=1)
            is_correct = predicted == y[np.concatenate([train, test])]
            accuracies.append([is_correct[: len(train)].mean(), is_correct[len(train) :].mean()])
        return np.array(accuracies).T


def _standardize_table(data: Data) -> Array:
    """Return (columns, rows) z-scores. A missing number is the median; a missing level is one."""
    values = np.array(data.table.values(), float)
    for j in np.flatnonzero((is_missing := np.isnan(values)).any(axis=0)):
        observed = values[~is_missing[:, j], j]
        is_numeric = len(observed) and not data.table.categorical[j]
        values[is_missing[:, j], j] = np.median(observed) if is_numeric else -1
    return np.ascontiguousarray(standardize_columns(values).T, np.float32)


def _discretize_table(data: Data, z_scores: Array) -> DiscreteData:
    """Cut numbers in three at the mean ± one standard deviation. Categories keep their levels."""
    codes, categorical = (z_scores >= -1).astype(np.uint8) + (z_scores > 1), data.table.categorical
    if categorical.any():
        codes[categorical] = data.table.take(np.flatnonzero(categorical)).bins()
    weights = np.full(len(data.y), 1 / len(data.y))
    return DiscreteData(pool_rare_levels(codes, categorical), data.y, weights, Context())


def _compute_gains(info: DiscreteData, selected: int) -> Scores:
    """Compute I(f; y) + I(f; s | y) − I(f; s) for each f, which equals I(f; s, y) − I(f; s)."""
    codes = info.codes[selected]
    joint_mi = info.compute_mi(info.columns, encode_pairs(codes, info.target))
    return joint_mi - info.compute_mi(info.columns, codes)


def _rank_columns(columns: Index, gains: Scores) -> Index:
    """Return the columns with a positive gain, greatest first."""
    gains = gains[columns].round(10)
    return columns[np.argsort(-gains, kind="stable")[: np.count_nonzero(gains > 0)]]
