"""A sequence of filters."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from fsframe import (
    Component,
    Context,
    Data,
    Grouping,
    Index,
    Result,
    Slot,
    Task,
    component,
    explain_filter,
    nested,
)
from fsframe.kernels import Array
from fsframe_plugins.redundancy.text import get_column_names


@component
class Chain(Component):
    """Apply filters in turn, each to the columns that the last one kept.

    Parameters
    ----------
    filters
        Redundancy filters or selectors, by name or as objects.
    """

    filters: Sequence[Any] = nested(Slot.REDUNDANCY, default=())

    tasks = tuple(Task)
    takes_weights = adjusts = takes_groups = True

    @property
    def sees_target(self) -> bool:  # type: ignore[override]
        return any(getattr(redundancy, "sees_target", True) for redundancy in self.filters)

    def methods_sentence(self, data: Data, result: Result) -> str:
        return ""  # each filter describes itself

    def group(self, data: Data, context: Context) -> Index:
        return self.explain_groups(data, context).cover

    def explain_groups(self, data: Data, context: Context) -> Grouping:
        cover = np.arange(data.table.n_columns)
        reasons: dict[int, str] = {}
        details: dict[str, Array] = {}
        names = get_column_names(data.table)
        for stage, redundancy in enumerate(self.filters):
            if not len(kept := np.unique(cover[cover >= 0])):
                break
            grouping = explain_filter(redundancy, data.take(kept), context.child(stage))
            reasons |= {int(kept[j]): text for j, text in grouping.reasons.items()}
            for name, values in grouping.details.items():
                column = details.setdefault(name, np.full(len(cover), np.nan, object))
                has_value = (values == values) & (values != "")
                column[kept[has_value]] = values[has_value]
            successor = np.full(len(cover) + 1, -1)
            successor[kept] = np.append(kept, -1)[grouping.cover]
            for j in reasons:
                if cover[j] not in (j, new_cover := successor[cover[j]]):
                    action = f"replaced by {names[new_cover]!r}" if new_cover >= 0 else "dropped"
                    reasons[j] += f"; {names[cover[j]]!r} was then {action}"
            cover = successor[cover]
        return Grouping(cover, reasons, details)
