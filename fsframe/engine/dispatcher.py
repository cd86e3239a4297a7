"""The dispatcher: every call to a component is logged, and its output validated."""

from collections.abc import Callable
from functools import partial
from typing import Any

import attrs
import numpy as np
from sklearn.base import clone

from fsframe.contracts.components import get_declaration, get_nested_slots
from fsframe.contracts.context import Context
from fsframe.contracts.grouping import Grouping
from fsframe.contracts.protocols import ExplainingFilter, RedundancyFilter, Slot
from fsframe.contracts.round import Sampler
from fsframe.data.arrays import Index, Scores
from fsframe.data.data import Data
from fsframe.data.table import Table
from fsframe.data.target import Task
from fsframe.engine import output_checks

_VALIDATORS: dict[str, Callable[..., Any]] = {
    "evidence": output_checks.validate_evidence,
    "posterior": output_checks.validate_posterior,
    "group": output_checks.validate_cover,
    "explain_groups": output_checks.validate_grouping,
    "decide": output_checks.validate_verdict,
}


class Dispatcher:
    """A transparent proxy of one component, which intercepts its protocol methods.

    The component's nested components are proxied too, so a wrapper calls them directly.
    `path` is the component's path in the recipe, such as "importance.backends[0]".

    Calls to a copy cannot be intercepted. So cloning the component, pickling it or reading its
    parameters, as `attrs.evolve` does, is logged as a call.
    """

    def __init__(self, component: Any, path: str, call_log: list[str]) -> None:
        self._original, self._path, self._call_log = component, path, call_log
        proxies = {}
        for name in get_nested_slots(type(component)):
            children = [Dispatcher(*c, call_log) for c in list_children(component, path, name)]
            is_sequence = isinstance(getattr(component, name), list | tuple)
            proxies[name] = tuple(children) if is_sequence else next(iter(children), None)
        self._component = attrs.evolve(component, **proxies) if proxies else component

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        return type(self._component)  # so that `isinstance` sees the component

    def __repr__(self) -> str:
        return repr(self._original)

    def __reduce__(self) -> Any:
        self._log_call()
        return Dispatcher, (self._original, self._path, self._call_log)

    def __sklearn_clone__(self) -> "Dispatcher":
        self._log_call()
        return Dispatcher(clone(self._original), self._path, self._call_log)

    def __getattr__(self, name: str) -> Any:
        attribute = getattr(self._component, name)
        if not callable(attribute):
            if name in getattr(self._component, "__dict__", ()):
                self._log_call()
            return attribute
        if name in _VALIDATORS:
            return partial(self._call_method, attribute, _VALIDATORS[name])
        return {"prepare": self._call_prepare, "score": self._call_score}.get(name, attribute)

    def _call_method(self, method: Any, validator: Any, *args: Any, **kwargs: Any) -> Any:
        self._log_call()
        problem = args[0] if args else kwargs.get("data", kwargs.get("round"))
        return self._validate_output(validator, method(*args, **kwargs), problem)

    def _call_prepare(self, table: Table, *args: Any, **kwargs: Any) -> Sampler:
        self._log_call()
        sampler = self._component.prepare(table, *args, **kwargs)
        return lambda columns, draw: self._validate_output(
            output_checks.validate_shadows, sampler(columns, draw), (table.n_rows, len(columns))
        )

    def _call_score(self, data: Data, context: Context, *args: Any, **kwargs: Any) -> Scores:
        """Return the scores. If they are what was passed to `Context.show`, pass that call on."""
        self._log_call()
        inner_context, scores = attrs.evolve(context, shown=[]), []
        for part in convert_for_backend(self._component, data):
            output = self._component.score(part, inner_context, *args, **kwargs)
            scores.append(self._validate_output(output_checks.validate_scores, output, part))
        best_scores: Scores = np.max(scores, axis=0)
        for ranks, values in inner_context.shown if len(scores) == 1 else ():
            if ranks is output:
                context.show(best_scores, values)
        return best_scores

    def _log_call(self) -> None:
        if self._path not in self._call_log:
            self._call_log.append(self._path)

    def _validate_output(self, validator: Callable[..., Any], *arguments: Any) -> Any:
        with output_checks.report_invalid_output(self._path, self._component):
            return validator(*arguments)


def list_children(component: Any, path: str, parameter: str) -> list[tuple[Any, str]]:
    """Return each component in a `nested` parameter of `component`, with its path."""
    value, path = getattr(component, parameter), f"{path}.{parameter}"
    if isinstance(value, list | tuple):
        return [(child, f"{path}[{i}]") for i, child in enumerate(value)]
    return [] if value is None else [(value, path)]


def convert_for_backend(backend: object, data: Data) -> list[Data]:
    """Return `data`, or its regressions on residuals for a backend that takes only those."""
    is_native = data.task in (*get_declaration(backend, "tasks"), Task.NONE)
    if is_native or not get_declaration(backend, "takes_residuals"):
        return [data]
    return data.regressions()


def run_filter(redundancy: RedundancyFilter, data: Data, context: Context) -> Index:
    """Call a filter and validate its output. Forced columns are always kept.

    Parameters
    ----------
    redundancy
        The filter.
    data, context
        Its arguments.

    Returns
    -------
    ndarray of int
        For each column, the kept column that covers it, or -1.
    """
    return np.asarray(Dispatcher(redundancy, Slot.REDUNDANCY, []).group(data, context))


def explain_filter(redundancy: RedundancyFilter, data: Data, context: Context) -> Grouping:
    """Like `run_filter`, with the reasons and details of an `ExplainingFilter`.

    Parameters
    ----------
    redundancy
        Any filter.
    data, context
        Its arguments.

    Returns
    -------
    Grouping
        Without reasons or details if the filter only has `group`.
    """
    dispatcher: Any = redundancy
    if type(dispatcher) is not Dispatcher:
        dispatcher = Dispatcher(redundancy, Slot.REDUNDANCY, [])
    if not isinstance(redundancy, ExplainingFilter):
        return Grouping(dispatcher.group(data, context))
    grouping: Grouping = dispatcher.explain_groups(data, context)
    return grouping
