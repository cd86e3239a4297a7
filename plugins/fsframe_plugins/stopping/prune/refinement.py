"""Local search: improve a subset by adding, dropping and swapping feature groups."""

from collections.abc import Iterable, Sequence

import attrs
import numpy as np

from fsframe import Index, Scores
from fsframe_plugins.stopping.prune.groups import FeatureGroups
from fsframe_plugins.stopping.prune.surrogate import Surrogate

# All of these trade the quality of a subset for time, and are empirical.
SHORTLIST_SIZE = 60  # the leading groups of a ranking that are candidates
_SMALL_SIZE, _MAX_SIZE = 30, 100  # above these, a move gains little: few are made, and then none
_N_PROPOSALS, _MAX_MOVES, _FEW_MOVES = 4, 10, 2


@attrs.frozen(eq=False)
class LocalSearch:
    """The surrogate proposes a few moves, and its loss picks one. Subsets are sorted."""

    surrogate: Surrogate
    groups: FeatureGroups
    budget: float
    ranking: Index

    def refine_subset(self, fold_subsets: Sequence[Index]) -> Index:
        """Start from RFE's subset, from forward selection's, and from the best fold's."""
        starts = [self.groups.take_leading(self.budget, self.ranking)]
        if len(starts[0]) > _MAX_SIZE:
            return starts[0]
        if is_small := len(starts[0]) <= _SMALL_SIZE:
            starts.append(self._fill_budget(self.ranking[:0]))
        if fold_subsets:
            starts.append(self._pick_best(fold_subsets))
        n_moves = _MAX_MOVES if is_small else _FEW_MOVES
        return self._pick_best(self._swap_groups(start, n_moves) for start in starts)

    def _swap_groups(self, subset: Index, n_moves: int) -> Index:
        for _ in range(n_moves if len(subset) else 0):
            larger = self._add_best(
                subset, self._list_candidates(subset), np.ones(len(self.groups))
            )
            smaller = self._drop_worst(subset)
            while not self.groups.is_within_budget(self.budget, larger):
                larger = self._drop_worst(larger)
            moves = [subset, larger, self._fill_budget(smaller)]
            if self.groups.has_costs and len(smaller):  # do not pay for a group that does not help
                moves.append(smaller)
            if (best := self._pick_best(moves)) is subset:
                break
            subset = best
        return subset

    def _fill_budget(self, subset: Index) -> Index:
        groups = self.groups
        while len(
            pool := groups.filter_affordable(self.budget, subset, self._list_candidates(subset))
        ):
            larger = self._add_best(subset, pool, groups.relative_costs)
            if groups.has_costs and len(subset) and self._pick_best([subset, larger]) is subset:
                break
            subset = larger
        return subset

    def _add_best(self, subset: Index, candidates: Index, costs: Scores) -> Index:
        """Add the candidate with the largest decrease in the loss per cost."""
        if not len(candidates):
            return subset
        loss = self.surrogate.compute_loss
        estimates = self.surrogate.estimate_gains(subset, candidates, costs)
        proposals = candidates[np.argsort(-estimates, kind="stable")[:_N_PROPOSALS]]
        gains = [(loss(subset) - loss(np.union1d(subset, [g]))) / costs[g] for g in proposals]
        return np.union1d(subset, [proposals[np.argmax(gains)]])

    def _drop_worst(self, subset: Index) -> Index:
        """Drop the group with the smallest increase in the loss per cost."""
        costs, loss = self.groups.relative_costs[subset], self.surrogate.compute_loss
        importances = self.surrogate.compute_importances(subset) / costs
        proposals = np.argsort(importances, kind="stable")[: _N_PROPOSALS + 1]
        increases = [(loss(np.delete(subset, i)) - loss(subset)) / costs[i] for i in proposals]
        return np.delete(subset, proposals[np.argmin(increases)])

    def _list_candidates(self, subset: Index) -> Index:
        """With costs there is no shortlist: importance per cost underrates expensive groups."""
        pool = self.ranking[
            : None if self.groups.has_costs else max(SHORTLIST_SIZE, 2 * len(subset))
        ]
        return self.groups.filter_affordable(self.budget, subset[:0], pool[~np.isin(pool, subset)])

    def _pick_best(self, subsets: Iterable[Index]) -> Index:
        return min(subsets, key=self.surrogate.compute_loss)
