"""Recursive feature elimination (RFE) and refinement, on one search's rows only."""

from collections.abc import Callable, Sequence
from functools import cached_property

import attrs
import numpy as np

from fsframe import Index, Scores
from fsframe.kernels import Array
from fsframe.validation import CrossValidator, Split
from fsframe_plugins.numerics.bins import BinnedTable
from fsframe_plugins.numerics.blas import limit_blas_threads
from fsframe_plugins.stopping.prune.custom import CustomSurrogate
from fsframe_plugins.stopping.prune.linear import LinearSurrogate
from fsframe_plugins.stopping.prune.refinement import SHORTLIST_SIZE, LocalSearch
from fsframe_plugins.stopping.prune.surrogate import Ranker, SearchData, Surrogate
from fsframe_plugins.stopping.prune.surrogate_config import SurrogateConfig, get_min_columns
from fsframe_plugins.stopping.prune.trees import TreeSurrogate

# All of these trade the quality of a ranking for time, and are empirical.
_HALVING_SIZE = 100  # RFE halves a larger subset at each step
_MAX_PRERANKED = 150  # the groups, by the model's importances, that the surrogates rank again
_REVISED_FACTOR, _MIN_REVISED = 3, 20  # the final search ranks this multiple of its size again
_MAX_PERMUTED_ROWS, _SINGLE_SPLIT_ROWS = 1000, 3000


@attrs.define(eq=False, slots=False)
class SubsetSearch:
    """`validator` has the user's model on the rows of `inputs`."""

    inputs: SearchData
    validator: CrossValidator
    config: SurrogateConfig
    get_bins: Callable[[], BinnedTable] | None
    kept_fraction: float = 0.75

    @cached_property
    def surrogates(self) -> list[Surrogate]:
        inputs, config = self.inputs, self.config
        if config.custom_model is not None:
            return [CustomSurrogate(inputs, config.custom_model)]
        linear: list[Surrogate] = [LinearSurrogate(inputs)] if config.use_linear else []
        if self.get_bins is None:
            return linear
        return [
            TreeSurrogate(inputs, self.get_bins(), config.n_leaves, config.is_thorough),
            *linear,
        ]

    def compute_rankings(self, importances: Scores) -> Array:
        """Return (rankings, groups), best first: one per surrogate, then that of the user's model.

        The model's `importances`, if any, spare the surrogates the tail of a wide table. They
        ignore costs.
        """
        initial = np.argsort(-importances, kind="stable")
        n_head = len(initial)
        if importances.any() and not self.inputs.groups.has_costs:
            n_head = int(np.clip(np.count_nonzero(importances), SHORTLIST_SIZE, _MAX_PRERANKED))
        return self._rank_head(initial, n_head)

    def revise_ranking(self, initial: Index, budget: float) -> Array:
        """Like `compute_rankings`, but only for the groups of `initial` near the budget."""
        groups = self.inputs.groups
        min_head = _MAX_PRERANKED if self.config.is_thorough else _MIN_REVISED
        n_head = max(min_head, _REVISED_FACTOR * len(groups.take_leading(budget, initial)))
        return self._rank_head(initial, n_head)

    def find_subset(
        self, rankings: Array, budget: float, refine: bool, fold_subsets: Sequence[Index]
    ) -> Index:
        """Find the best subset within the budget. The user's model picks among the finalists.

        `fold_subsets` come from searches whose rows this one may use too.
        """
        groups = self.inputs.groups
        finalists = [groups.take_leading(budget, ranking) for ranking in rankings]
        if refine and len(finalists[0]) < len(groups):
            with limit_blas_threads():
                for i, surrogate in enumerate(self.surrogates):
                    local = LocalSearch(surrogate, groups, budget, rankings[i])
                    finalists[i] = local.refine_subset(fold_subsets)
        distinct = [*{subset.tobytes(): subset for subset in finalists}.values()]
        return max(distinct, key=self._score_subset) if len(distinct) > 1 else distinct[0]

    def rank_groups(self, subset: Index, n_kept: int) -> Index:
        """Rank by the permutation importance of the user's model."""
        groups, subset = self.inputs.groups, np.sort(subset)
        validator = self.validator.take_columns(columns := groups.get_columns(subset))
        if len(columns) < get_min_columns(validator.learner):
            return subset
        indices = np.full(validator.learner.data.table.n_columns, -1)
        indices[: len(columns)] = subset.searchsorted(groups.column_groups[columns])
        total, seed = np.zeros(len(subset)), self.inputs.context.seed("shuffles", len(subset))
        for train, test in self._draw_splits(len(subset)):
            split = (train, test[:: 1 + len(test) // _MAX_PERMUTED_ROWS])
            total += np.nan_to_num(
                validator.compute_permutation_importance(split, indices, seed, 1)
            )
        return subset[np.argsort(-total / groups.relative_costs[subset], kind="stable")]

    def _rank_head(self, initial: Index, n_head: int) -> Array:
        with limit_blas_threads():
            rankings = [_run_rfe(surrogate, initial, n_head) for surrogate in self.surrogates]
        if self.config.use_model:
            ranks = np.argsort(rankings, axis=1).min(axis=0)
            text_groups = self.inputs.groups.column_groups[self.validator.learner.is_text]
            ranks[text_groups[text_groups >= 0]] = -1  # no surrogate can read free text
            merged = np.argsort(ranks, kind="stable")
            rankings.append(_run_rfe(self, merged, min(n_head, SHORTLIST_SIZE)))
        return np.array(rankings)

    def _draw_splits(self, draw: int) -> list[Split]:
        splits = [split for split in self.inputs.draw_splits(draw) if len(split[1])]
        return splits[-1:] if len(self.inputs.data.y) > _SINGLE_SPLIT_ROWS else splits

    def _score_subset(self, subset: Index) -> float:
        validator = self.validator.take_columns(self.inputs.groups.get_columns(subset))
        splits = self._draw_splits(0)
        return float(
            np.nansum([validator.score_subsets(validator.fit_predict(s), s[1]) for s in splits])
        )


def _run_rfe(ranker: Ranker, initial: Index, n_head: int) -> Index:
    """Reorder the first `n_head` groups of a ranking, with those that are eliminated last first."""
    ranking, n = initial.copy(), min(n_head, len(initial))
    while n > 1:
        n_kept = max(n // 2, min(_HALVING_SIZE, int(ranker.kept_fraction * n)))
        ranking[:n], n = ranker.rank_groups(np.sort(ranking[:n]), n_kept), n_kept
    return ranking
