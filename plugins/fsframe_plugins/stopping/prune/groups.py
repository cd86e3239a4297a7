"""Feature groups, which are kept or dropped whole, and their costs. A lone column is a group."""

from collections.abc import Hashable, Mapping
from numbers import Real
from typing import Any

import attrs
import numpy as np

from fsframe import Data, Index, RecipeError, Scores
from fsframe.kernels import Array

_TOLERANCE = 1 + 1e-9  # for rounding in a sum of costs


@attrs.frozen(eq=False)
class FeatureGroups:
    """`column_groups` holds each column's group, or -1 if it is forced or not a candidate."""

    column_groups: Index
    costs: Scores

    @classmethod
    def from_data(cls, data: Data, candidates: Index, costs: Any) -> "FeatureGroups":
        """A group costs the sum of the entries of `costs` for it and its columns, or else 1."""
        column_groups = np.full(data.table.n_columns, -1)
        column_groups[candidates] = data.units(candidates)
        totals = np.full(column_groups.max(initial=-1) + 1, np.nan)
        for name, columns in _resolve_cost_names(data, costs or {}).items():
            groups = np.setdiff1d(column_groups[columns], [-1])
            totals[groups] = np.nan_to_num(totals[groups]) + costs[name]
        return cls(column_groups, np.nan_to_num(totals, nan=1.0))

    def __len__(self) -> int:
        return len(self.costs)

    @property
    def has_costs(self) -> bool:
        return bool((self.costs != 1).any())

    @property
    def relative_costs(self) -> Scores:
        """The costs as divisors, with a minimum of 1. A free group costs 1% of the cheapest."""
        nonzero = self.costs[self.costs > 0]
        costs = np.maximum(self.costs, nonzero.min() / 100 if len(nonzero) else 1)
        return np.asarray(costs / costs.min())

    def get_columns(self, subset: Index) -> Index:
        return np.flatnonzero(np.isin(self.column_groups, subset))

    def sum_costs(self, subset: Index) -> float:
        return float(self.costs[subset].sum())

    def is_within_budget(self, budget: float, subset: Index) -> bool:
        return self.sum_costs(subset) <= budget * _TOLERANCE

    def filter_affordable(self, budget: float, subset: Index, candidates: Index) -> Index:
        """Return the candidates that could each be added to `subset`."""
        return candidates[self.sum_costs(subset) + self.costs[candidates] <= budget * _TOLERANCE]

    def take_leading(self, budget: float, ranking: Index) -> Index:
        """Take each group of the ranking that is still within the budget."""
        subset = ranking[np.cumsum(self.costs[ranking]) <= budget * _TOLERANCE]
        ranking = ranking[len(subset) :]
        while len(ranking := self.filter_affordable(budget, subset, ranking)):
            subset, ranking = np.r_[subset, ranking[0]], ranking[1:]
        return np.sort(subset)

    def list_budgets(self, ranking: Index) -> Array:
        """List the candidate budgets in increasing order; the last covers all groups."""
        sums = [self.costs, np.cumsum(np.sort(self.costs)), np.cumsum(self.costs[ranking])]
        return np.unique(np.concatenate(sums).round(12))


def _resolve_cost_names(data: Data, costs: Mapping[Any, float]) -> dict[Any, Index]:
    """Map each name to its columns. TOML keys are strings, so "3" may name column 3."""
    if not isinstance(costs, Mapping):
        raise RecipeError(f'costs: expected names with numbers, as in {{"age": 2}}, got {costs!r}')
    if not costs or (origin := data.table.origin) is None:
        return {}
    indices: dict[Hashable, int] = {j: j for j in range(len(origin.all_names))}
    indices |= {str(name): j for j, name in enumerate(origin.all_names)}
    indices |= {name: j for j, name in enumerate(origin.all_names)}
    groups, columns = data.feature_groups, dict[Any, Index]()
    for name, cost in costs.items():
        if not isinstance(cost, Real) or not 0 <= float(cost) < np.inf:
            raise RecipeError(f"costs: expected a number of at least 0 for {name!r}, got {cost!r}")
        if groups is not None and isinstance(name, str) and name and name in groups:
            columns[name] = np.flatnonzero(groups == name)
        elif name in indices:
            columns[name] = np.flatnonzero(origin.positions == indices[name])
        else:
            raise RecipeError(f"costs: no column or feature group is called {name!r}")
    return columns
