"""The methods with which a selector serves as the redundancy filter of another."""

from collections import deque
from collections.abc import Callable
from typing import Any

import attrs
import numpy as np

from fsframe.config.assembly import assemble_plan, list_unused_slots
from fsframe.contracts.citations import cite_component
from fsframe.contracts.context import Context
from fsframe.contracts.grouping import Grouping
from fsframe.data.arrays import Index
from fsframe.data.data import Data
from fsframe.data.target import Task
from fsframe.engine.loop import run_plan
from fsframe.engine.plan import Plan
from fsframe.engine.state import State
from fsframe.errors import FsframeError, RecipeError
from fsframe.inputs.study import Study, as_column_list
from fsframe.selection.result import Result
from fsframe.selection.text import notices
from fsframe.selection.text.formatting import join_items


class NestingMixin:
    """The filter protocol of `Selector`."""

    get_params: Callable[..., dict[str, Any]]

    tasks = tuple(Task)
    takes_weights = adjusts = takes_hypothesis = takes_groups = True

    @property
    def sees_target(self) -> bool:
        """Whether any of its components reads the target."""
        try:
            return bool(assemble_plan(self.get_params(deep=False)).supervised_components)
        except FsframeError:  # `fit` reports it
            return True

    def check(self, data: Data) -> None:
        """As a filter: refuse what the components refuse, and settings that only `fit` reads.

        Parameters
        ----------
        data
            The outer selector's.
        """
        params = self.get_params(deep=False)
        is_set = {
            "keep": bool(as_column_list(params["keep"])),
            "feature_groups": bool(params["feature_groups"]),
            "min_features": params["min_features"] != 0,
            "schema": params["schema"] is not None,
            "reference": params["reference"] is not None,
            "effect_scale": params["effect_scale"] != "standardized",
            "min_effect": params["min_effect"] != 0,
            "task": params["task"] not in ("auto", data.task),
        }
        for name in [*Study.from_selector(self).specified_fields, *filter(is_set.get, is_set)]:
            raise RecipeError(f"set {name} on the outer selector; a nested one takes it from there")
        assemble_plan(params).check(data)

    def group(self, data: Data, context: Context) -> Index:
        """Serve as the filter of another selector, which gives the seed and the threads.

        Parameters
        ----------
        data, context
            The outer selector's.

        Returns
        -------
        ndarray of int
            For each column, the selected column that stands for it, or -1.
        """
        return self.explain_groups(data, context).cover

    def explain_groups(self, data: Data, context: Context) -> Grouping:
        """Like `group`, with the reasons and details of this selector's own filter.

        Parameters
        ----------
        data, context
            The outer selector's.

        Returns
        -------
        Grouping
            For the outer result.
        """
        inner = attrs.evolve(context, facts={}, call_log=[])  # they describe this stage only
        plan = assemble_plan(self.get_params(deep=False))
        [state] = deque(run_plan(plan, data, inner), maxlen=1)
        report_unused_slots(plan, state, inner)
        kept = np.union1d(state.selected, np.flatnonzero(data.forced))
        cover = np.where(np.isin(state.cover, kept), state.cover, -1)
        reasons = {j: text for j, text in state.reasons.items() if not state.rounds[j]}
        return Grouping(cover, reasons, state.filter_details)

    def methods_sentence(self, data: Data, result: Result) -> str:
        """Describe this selector as the filter of another.

        Parameters
        ----------
        data, result
            The outer selector's.

        Returns
        -------
        str
            One sentence.
        """
        return f"Columns were first filtered by {describe_selector(self)}."


def list_components(component: Any) -> list[Any]:
    """Return a selector's components at any depth; of another component, only itself."""
    if not isinstance(component, NestingMixin):
        return [component]
    plan = assemble_plan(component.get_params(deep=False))
    return [leaf for *_, child in plan.iter_components() for leaf in list_components(child)]


def describe_selector(selector: NestingMixin) -> str:
    names = [*map(cite_component, list_components(selector))]
    return f"a nested selector that combines {join_items(names)}"


def report_unused_slots(plan: Plan, state: State, context: Context) -> None:
    for slot in list_unused_slots(plan, context.call_log) if state.history else ():
        unused, rule = (type(c).__name__ for c in (getattr(plan, slot), plan.stop))
        context.notice(notices.UNUSED_SLOT.format(slot=slot, component=unused, rule=rule))
