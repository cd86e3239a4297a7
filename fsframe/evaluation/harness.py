"""Run one component by itself, among stub components, for the checks in `fsframe.testing`."""

from itertools import islice
from typing import Any

import attrs
import numpy as np

from fsframe.config.assembly import assemble_plan
from fsframe.config.specs import build_component
from fsframe.contracts import protocols
from fsframe.contracts.components import get_declaration, list_target_tasks
from fsframe.contracts.context import Context
from fsframe.contracts.evidence import Evidence
from fsframe.contracts.posterior import Posterior
from fsframe.contracts.protocols import Slot, find_slots
from fsframe.contracts.round import Guarantee, Sampler
from fsframe.data.arrays import Scores, to_json_value
from fsframe.data.data import Data
from fsframe.data.table import Table
from fsframe.data.target import Task
from fsframe.engine.loop import run_plan
from fsframe.engine.plan import Plan
from fsframe.engine.run import Run
from fsframe.evaluation.small_problems import (
    make_mixed_problem,
)

_DEFAULT_SPECS: dict[type, tuple[Slot, str]] = {
    protocols.ShadowGenerator: (Slot.SHADOWS, "shuffle"),
    protocols.ImportanceBackend: (Slot.IMPORTANCE, "screen"),
    protocols.PValueBackend: (Slot.IMPORTANCE, "screen"),
    protocols.PosteriorBackend: (Slot.IMPORTANCE, "spike_slab"),
}
"""What fills a slot that a rule `requires` and names no default for."""


class _CorrelationBackend:
    """The backend of a rule that names no default."""

    def score(self, data: Data, context: Context) -> Scores:
        return np.asarray(np.abs(np.nan_to_num(data.table.values()).T @ (data.y - data.y.mean())))


@attrs.frozen
class RandomBackend:
    """A backend and generator whose output is independent of the target and the weights."""

    guarantee: Guarantee
    tasks = tuple(Task)

    def score(self, data: Data, context: Context) -> Scores:
        return context.rng().random(data.table.n_columns)

    def evidence(self, data: Data, context: Context) -> Evidence:
        return Evidence(scores=(scores := self.score(data, context)), p_values=(1 - scores) ** 4)

    def posterior(self, data: Data, context: Context) -> Posterior:
        scores = self.score(data, context)
        return Posterior(
            members=list(np.arange(len(scores))[:, None]),
            draws=context.rng("draws").random((len(scores), 64)) < scores[:, None],
            describe=lambda sets, selected: Evidence(scores=scores),
        )

    def prepare(self, table: Table, context: Context) -> Sampler:
        return lambda columns, draw: table.take(columns)


def assert_that(condition: object, message: str) -> None:
    if not condition:
        raise AssertionError(message)


def get_slot(component: Any) -> Slot:
    slots = find_slots(component)
    assert_that(slots, f"{component!r} has none of the methods prepare, score, group and decide")
    return slots[0]


def create_data(component: Any) -> Data:
    return make_mixed_problem(list_target_tasks(component)[0])


def create_noise(template: Data, seed: int, n_columns: int) -> Data:
    noise = np.random.default_rng(seed).normal(100, 10, (len(template.y), n_columns))
    return Data(Table.of(noise), template.y).about(template.target)


def create_plan(component: Any) -> Plan:
    slot = get_slot(component)
    if slot is not Slot.STOP:
        return Plan(stop=component, **{slot.value: build_component(slot, component, slot)})
    plan = assemble_plan(dict.fromkeys(Slot) | {slot: component})
    required = filter(None, map(_DEFAULT_SPECS.get, get_declaration(component, "requires")))
    missing = {s.value: build_component(s, name, s) for s, name in required if not getattr(plan, s)}
    plan = attrs.evolve(plan, **missing)
    return plan if plan.importance else attrs.evolve(plan, importance=_CorrelationBackend())


def run_component(component: Any, data: Data, n_jobs: int = 1) -> Any:
    return run_slot(create_plan(component), get_slot(component), data, Context(n_jobs=n_jobs))


def run_slot(
    plan: Plan, slot: Slot, data: Data, context: Context, max_rounds: int | None = None
) -> Any:
    """Return the output of the component in `slot`, as comparable JSON values."""
    current_run, columns = Run(plan, data, context), np.arange(data.table.n_columns)
    match slot:
        case Slot.SHADOWS:
            return to_json_value(current_run.draw_shadows(columns[::2], 1).values())
        case Slot.IMPORTANCE if plan.has_p_values(data):
            scores = current_run.compute_scores(data, context)[0]
            return to_json_value([scores, current_run.compute_evidence(data, context).p_values])
        case Slot.IMPORTANCE:
            return to_json_value(current_run.compute_scores(data, context)[0])
        case Slot.REDUNDANCY:
            return to_json_value(current_run.filter_columns().cover)
        case _:
            return to_json_value(
                [*islice(run_plan(plan, data, context), max_rounds)][-1].to_saved()
            )
