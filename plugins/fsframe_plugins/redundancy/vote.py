"""A vote among filters or whole selectors."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from fsframe import (
    Component,
    Context,
    Data,
    Grouping,
    Index,
    RecipeError,
    Result,
    Slot,
    Task,
    component,
    nested,
    parameter,
)


@component
class Vote(Component):
    """Apply each filter to all columns, and keep the columns that enough of them keep.

    Parameters
    ----------
    filters
        Filters, by name or as objects, and selectors. A recipe is a table, such as
        `{use = "selector", recipe = "mrmr"}`.
    min_votes
        How many must keep a column: 1 gives their union. By default, more than half of them.
    """

    filters: Sequence[Any] = nested(Slot.REDUNDANCY, default=("fcbf",))
    min_votes: int | None = parameter(None, least=1)

    tasks = tuple(Task)
    takes_weights = adjusts = takes_hypothesis = takes_groups = True

    @property
    def sees_target(self) -> bool:  # type: ignore[override]
        return any(getattr(voter, "sees_target", True) for voter in self.filters)

    def check(self, data: Data) -> None:
        if len(self.filters) < (min_votes := self._get_min_votes()):
            raise RecipeError(
                f"filters: expected at least min_votes={min_votes}, got {len(self.filters)}"
            )

    def methods_sentence(self, data: Data, result: Result) -> str:
        return (
            f"Each of the following {len(self.filters)} filters was applied to all columns, and a "
            f"column was kept if at least {self._get_min_votes()} of them kept it."
        )

    def group(self, data: Data, context: Context) -> Index:
        return self.explain_groups(data, context).cover

    def explain_groups(self, data: Data, context: Context) -> Grouping:
        columns = np.arange(data.table.n_columns)
        covers = [voter.group(data, context.child(i)) for i, voter in enumerate(self.filters)]
        votes = (np.array(covers) == columns).sum(axis=0)
        is_kept = votes >= self._get_min_votes()
        reasons = {
            j: f"Has {votes[j]} of {len(covers)} votes, and needs {self._get_min_votes()}"
            for j in columns[~is_kept].tolist()
        }
        return Grouping(np.where(is_kept, columns, -1), reasons, {"votes": votes})

    def _get_min_votes(self) -> int:
        return self.min_votes or len(self.filters) // 2 + 1
