"""The one loop that every method runs."""

from collections.abc import Iterator

from fsframe.contracts.components import get_declaration
from fsframe.contracts.context import Context
from fsframe.contracts.round import Round
from fsframe.data.data import Data
from fsframe.engine.plan import Plan
from fsframe.engine.run import Run
from fsframe.engine.state import State
from fsframe.runtime.events import log


def run_plan(plan: Plan, data: Data, context: Context) -> Iterator[State]:
    """Yield the state after the filter, or from a checkpoint, and then after every round."""
    current_run, stash = Run(plan, data, context), context.stash("state")
    if saved := stash.load():
        state = State.from_saved(saved)
        log.info("resumed", rounds=len(state.history), survivors=len(state.survivors))
    else:
        state = State.from_grouping(current_run.filter_columns(), data.forced)
        stash.save(state.to_saved(), now=True)
        log.info("filtered", columns=data.table.n_columns, survivors=len(state.survivors))
    yield state
    while not state.done:
        state = run_round(current_run, state)
        stash.save(state.to_saved(), now=state.done)
        log.info("round", **state.history[-1])
        yield state


def run_round(current_run: Run, state: State) -> State:
    plan, data = current_run.plan, current_run.data
    round = Round(
        number=(number := len(state.history)),
        data=data,
        survivors=state.survivors,
        memory=state.memory,
        context=current_run.context.child("round", number),
        guarantee=current_run.guarantee,
        rescoring_helps=get_declaration(plan.importance, "gains_from_rounds"),
        has_p_values=plan.has_p_values(data),
        has_shadows=plan.shadows is not None,
        source=current_run,
    )
    return state.apply_verdict(round, current_run.decide(round))
