"""Surrogate models: fast approximations of the user's model, for the many fits of a search."""

from collections.abc import Sequence
from contextlib import suppress
from typing import Protocol

import attrs
import numpy as np

from fsframe import Context, Data, Index, InputError, Mask, Scores, Task
from fsframe.kernels import Array
from fsframe.validation import Split
from fsframe_plugins.numerics.matrices import standardize_columns
from fsframe_plugins.stopping.prune.groups import FeatureGroups

_N_FOLDS, _MAX_USER_FOLDS = 3, 5  # inner folds trade variance for time; empirical


class Ranker(Protocol):
    kept_fraction: float
    """The fraction of the groups that an RFE step keeps."""

    def rank_groups(self, subset: Index, n_kept: int) -> Index:
        """Sort `subset` by decreasing importance, given that only `n_kept` groups will remain."""


class Surrogate(Ranker, Protocol):
    def compute_loss(self, subset: Index) -> float:
        """Estimate the loss on new rows."""

    def compute_importances(self, subset: Index) -> Scores:
        """Estimate the increase in the loss from dropping each group."""

    def estimate_gains(self, subset: Index, candidates: Index, costs: Scores) -> Scores:
        """Estimate the decrease in the loss from adding each candidate, divided by its cost."""

    def predict_subsets(self, subsets: Sequence[Index], split: Split) -> Array:
        """Fit each subset on `split[0]`. Return (subsets, responses, rows) raw test predictions.

        The other subsets differ little from the first, so they may reuse its fit.
        """


@attrs.frozen(eq=False)
class SearchData:
    """The rows that one search may use."""

    data: Data
    groups: FeatureGroups
    context: Context

    @property
    def weights(self) -> Array:
        weights = self.data.weights
        return np.ones(len(self.data.y)) if weights is None else weights / weights.mean()

    def get_model_columns(self, subset: Index) -> Index:
        return np.concatenate([self.groups.get_columns(subset), np.flatnonzero(self.data.forced)])

    def sum_by_group(self, subset: Index, columns: Index, values: Array) -> Scores:
        sums = np.bincount(1 + self.groups.column_groups[columns], values, 1 + len(self.groups))
        return np.asarray(sums[1 + subset], float)

    def build_responses(self) -> tuple[Array, Mask]:
        """Return the target as a (responses, rows) array, and which responses are binary."""
        Y = self.data.target.residuals(None, self.data.weights)
        has_labels = self.data.task in (Task.CLASSIFICATION, Task.SEVERAL)
        is_binary = np.asarray(np.isin(Y, (0, 1)).all(axis=0) & has_labels)
        return np.ascontiguousarray(np.where(is_binary, Y, standardize_columns(Y)).T), is_binary

    def draw_splits(self, draw: int) -> Sequence[Split]:
        """Use the user's splits if they still test a fifth of these rows, otherwise new folds."""
        design, n_rows = self.data.table.design, len(self.data.y)
        splits = design.cv[-_MAX_USER_FOLDS:] if isinstance(design.cv, list) else []
        if len(splits) > 1 and 5 * sum(len(test) for _, test in splits) >= n_rows:
            return splits
        splits, data = [], self.data.under(attrs.evolve(design, cv=None))
        with suppress(InputError):  # too few rows or periods for an inner split
            splits = data.splits(self.context.seed(draw), _N_FOLDS)
        return [s for s in splits if len(s[0])] or [(np.arange(n_rows), np.arange(0))]


def compute_row_losses(raw: Array, Y: Array, is_binary: Mask) -> Array:
    """Compute each row's negative log likelihood, up to a constant."""
    squares = np.square(raw[~is_binary] - Y[~is_binary]).sum(axis=0) / 2
    log_losses = np.logaddexp(0, raw[is_binary]) - (Y * raw)[is_binary]
    return np.asarray(squares + log_losses.sum(axis=0))
