"""Ready checks for a plugin of any kind.

```python
@pytest.mark.parametrize("check", checks_for(MyBackend()))
def test_contract(check):
    check(MyBackend())
```

Or call `check_plugin(MyBackend())`. A check that fails raises `AssertionError`.
"""

import copy
from collections.abc import Callable
from itertools import islice, product
from typing import Any

import attrs
import joblib
import numpy as np
from scipy import stats
from sklearn.base import clone

from fsframe.config.registry import get_registry
from fsframe.config.specs import build_component, to_recipe_value
from fsframe.contracts.components import get_declaration, list_target_tasks
from fsframe.contracts.context import Context
from fsframe.contracts.grouping import Grouping
from fsframe.contracts.protocols import Slot
from fsframe.contracts.round import Guarantee
from fsframe.data.arrays import to_json_value
from fsframe.data.data import Data
from fsframe.data.table import Table
from fsframe.engine.loop import run_plan, run_round
from fsframe.engine.plan import check_component
from fsframe.engine.run import Run
from fsframe.engine.state import State
from fsframe.errors import FsframeError
from fsframe.evaluation.harness import (
    RandomBackend,
    assert_that,
    create_data,
    create_noise,
    create_plan,
    get_slot,
    run_component,
    run_slot,
)
from fsframe.evaluation.small_problems import (
    make_mixed_problem,
    make_target_pair,
    make_weighting_pair,
)
from fsframe.kernels import Array

Check = Callable[[Any], None]

_N_TRIALS = 10
"""Tables for each comparison; on a single one, a coarse output can stay the same by chance."""

_N_NULL_TRIALS, _NULL_ALPHA = 60, 1e-3
"""A valid rule fails at most once in 1,000; one with an FDR of 0.4 at 0.1 nearly always does."""

_MAX_ROUNDS = 20
"""A rule might never converge on random scores."""


def checks_for(component: Any) -> list[Check]:
    """Return the checks that apply to a component. Only a registered one needs a recipe.

    Parameters
    ----------
    component
        A shadow generator, importance backend, redundancy filter or stopping rule.

    Returns
    -------
    list of callables
        Each takes the component, and raises `AssertionError` if the check fails.
    """
    slot_checks: dict[Slot, list[Check]] = {
        Slot.REDUNDANCY: [check_target_use],
        Slot.SHADOWS: [check_addresses, check_guarantee],
        Slot.IMPORTANCE: [check_score_direction, check_null_p_values],
        Slot.STOP: [check_resume, check_null_fdr],
    }
    common = [check_shapes, check_determinism, check_input_unchanged, check_clone]
    named = [check_recipe_round_trip] if get_registry().find_plugin(type(component)) else []
    slot = get_slot(component)
    weighted = slot is not Slot.SHADOWS and get_declaration(component, "takes_weights")
    return [*common, *named, *slot_checks[slot], *([check_weights] if weighted else [])]


def check_plugin(component: Any) -> None:
    """Run every check that applies.

    Parameters
    ----------
    component
        A shadow generator, importance backend, redundancy filter or stopping rule.

    Raises
    ------
    AssertionError
        At the first check that fails, with the cause.

    Examples
    --------
    >>> from fsframe.testing import check_plugin
    >>> from fsframe_plugins.stopping import TopK
    >>> check_plugin(TopK(k=2))
    """
    for check in checks_for(component):
        check(component)


def check_shapes(component: Any) -> None:
    """It keeps its slot's contract for each task that it declares, also on a single column.

    Parameters
    ----------
    component
        A plugin of any kind.
    """
    backend = create_plan(component).importance
    for task in sorted({*list_target_tasks(component)} & {*list_target_tasks(backend)}):
        for data in (make_mixed_problem(task), make_mixed_problem(task).take(np.array([0]))):
            try:
                run_component(component, data)
            except FsframeError as error:
                raise AssertionError(
                    f"On {task} with {data.table.n_columns} column(s): {error}"
                ) from error


def check_determinism(component: Any) -> None:
    """One seed gives one output, on a second call and with more threads.

    Parameters
    ----------
    component
        A plugin of any kind.
    """
    data = create_data(component)
    first = run_component(component, data)
    assert_that(
        run_component(component, data) == first,
        "Two runs differ; take all randomness from the context",
    )
    assert_that(run_component(component, data, n_jobs=3) == first, "The output depends on n_jobs")


def check_input_unchanged(component: Any) -> None:
    """It changes neither the data, nor itself, nor NumPy's global random state.

    Parameters
    ----------
    component
        A plugin of any kind.
    """
    data = create_data(component)

    def hash_state() -> dict[str, str]:
        parts = {
            "the data": (data.table.values(), data.table.bins(), data.y, data.forced),
            "its own attributes": sorted(vars(component).items()),
            "the global random state": np.random.get_state(),  # noqa: NPY002
        }
        return {name: joblib.hash(part) for name, part in parts.items()}

    before = hash_state()
    run_component(component, data)
    for name, digest in hash_state().items():
        assert_that(digest == before[name], f"Running it changed {name}")


def check_clone(component: Any) -> None:
    """scikit-learn can clone it, as grid search does, and the clone has the same output.

    Parameters
    ----------
    component
        A plugin of any kind.
    """
    try:
        duplicate = clone(component)
    except (AttributeError, RuntimeError, TypeError) as error:
        raise AssertionError(f"It cannot be cloned: {error}") from error
    data = create_data(component)
    assert_that(
        run_component(duplicate, data) == run_component(component, data),
        "Its clone has a different output",
    )


def check_recipe_round_trip(component: Any) -> None:
    """It is registered, and a recipe can write it and load it back.

    Parameters
    ----------
    component
        A plugin of any kind.
    """
    slot = get_slot(component)
    try:
        table = to_recipe_value(component, slot)
        duplicate = build_component(slot, table, slot)
    except FsframeError as error:
        raise AssertionError(str(error)) from error
    assert_that(
        to_recipe_value(duplicate, slot) == table, "Loading its recipe gives other parameters"
    )


def check_weights(component: Any) -> None:
    """If its output depends on the target, it depends on the weights too, or it refuses them.

    One that never reads the target, or only compares a backend's scores, has no need of weights.

    Parameters
    ----------
    component
        A backend, filter or rule that declares `takes_weights`.
    """
    plan, slot = create_plan(component), get_slot(component)
    if slot is Slot.STOP:  # or the backend's use of weights would count as the rule's
        backend = RandomBackend(Run(plan, create_data(component), Context()).guarantee)
        plan = attrs.evolve(plan, importance=backend, shadows=backend)

    def changes_output(pair: list[Data], seed: int, part: str | None = None) -> bool:
        a, b = (run_slot(plan, slot, data, Context(seed), _MAX_ROUNDS) for data in pair)
        return bool(a[part] != b[part] if part else a != b)

    for task in list_target_tasks(component):
        try:
            check_component(slot, getattr(plan, slot), make_weighting_pair(task, 0)[0])
        except FsframeError:
            continue
        if not any(
            changes_output(make_weighting_pair(task, seed), seed) for seed in range(_N_TRIALS)
        ):
            # A rule's memory, such as its folds, may depend on the target but not the weights.
            part = "selected" if slot is Slot.STOP else None
            changes = [
                changes_output(make_target_pair(task, seed), seed, part)
                for seed in range(_N_TRIALS)
            ]
            assert_that(
                np.mean(changes) < 0.5,
                f"It declares takes_weights, but on {task} its output depends on the target and "
                "ignores data.weights; use them, or remove the declaration",
            )


def check_target_use(redundancy: Any) -> None:
    """A filter that declares `sees_target = False` returns the same output for any target.

    Parameters
    ----------
    redundancy
        A redundancy filter.
    """
    if get_declaration(redundancy, "sees_target"):
        return
    for task, seed in product(list_target_tasks(redundancy), range(_N_TRIALS)):
        first, second = (run_component(redundancy, data) for data in make_target_pair(task, seed))
        assert_that(
            first == second, f"It declares sees_target = False, but on {task} it reads the target"
        )


def check_score_direction(backend: Any) -> None:
    """A column's rank does not fall when it becomes the one that determines the target.

    Parameters
    ----------
    backend
        An importance backend. One that ignores the target passes.
    """
    plan = create_plan(backend)

    def list_outputs(data: Data) -> list[Any]:
        current_run = Run(plan, data, Context())
        outputs = [current_run.compute_scores(data, Context())[0]]
        if plan.has_p_values(data):
            evidence = current_run.compute_evidence(data, Context())
            outputs += [evidence.scores, -np.nan_to_num(np.asarray(evidence.p_values), nan=1)]
        return outputs

    for task in list_target_tasks(backend):
        outputs = [[*map(list_outputs, make_target_pair(task, seed))] for seed in range(3)]
        ranks = stats.rankdata(outputs, axis=3)[..., :4]
        # Columns 0 and 2 predict the first target of each pair, and columns 1 and 3 the second.
        gains = np.mean((ranks[:, 0] - ranks[:, 1]) * [1, -1, 1, -1], axis=(0, 2))
        assert_that(gains.min() > -1, f"On {task} its scores or p-values are inverted")


def check_null_p_values(backend: Any) -> None:
    """On pure noise, about 5% of a backend's p-values or fewer are below 0.05.

    Parameters
    ----------
    backend
        An importance backend. One without p-values passes.
    """
    plan, template = create_plan(backend), create_data(backend)
    if not plan.has_p_values(template):
        return
    runs = [Run(plan, create_noise(template, seed, 30), Context(seed)) for seed in range(_N_TRIALS)]
    p_values = np.array([run.compute_evidence(run.data, run.context).p_values for run in runs])
    rate = np.mean(p_values < 0.05)  # 0.12 is over five standard errors above 0.05
    assert_that(rate < 0.12, f"On noise, {rate:.0%} of its p-values are below 0.05")


def check_null_fdr(rule: Any) -> None:
    """If a rule states an FDR, it selects from pure noise in at most that fraction of runs.

    If it states a `pfer`, it selects at most that many columns of pure noise on average.

    Parameters
    ----------
    rule
        A stopping rule.
    """
    plan, template = create_plan(rule), create_data(rule)

    def run_rule(data: Data, seed: int) -> State:
        return [*islice(run_plan(plan, data, Context(seed)), _MAX_ROUNDS)][-1]

    if run_rule(template, 0).claim is None:
        return
    try:
        check_component(Slot.STOP, plan.stop, create_noise(template, 0, n_columns := 30))
    except FsframeError:
        n_columns = template.table.n_columns
    states = [
        run_rule(create_noise(template, seed, n_columns), seed) for seed in range(_N_NULL_TRIALS)
    ]
    excess = [len(s.selected) - s.claim.pfer for s in states if s.done and s.claim and s.claim.pfer]
    assert_that(
        sum(excess) <= stats.norm.isf(_NULL_ALPHA) * np.linalg.norm(excess),
        "On average it selects more columns of noise than the pfer that it states",
    )
    rates = [s.claim.fdr for s in states if s.done and len(s.selected) and s.claim and s.claim.fdr]
    fdr = max(rates, default=1)
    assert_that(
        stats.binom.sf(len(rates) - 1, _N_NULL_TRIALS, fdr) > _NULL_ALPHA,
        f"It states fdr={fdr:g}, but selects from noise in {len(rates)} of {_N_NULL_TRIALS} runs",
    )


def check_resume(rule: Any) -> None:
    """A fresh copy of the rule can take over after any round, from the saved state alone.

    Parameters
    ----------
    rule
        A stopping rule.
    """
    data, context = create_data(rule), Context()
    state = State.from_grouping(Grouping(np.arange(data.table.n_columns)), data.forced)
    fresh = copy.deepcopy(rule)
    uninterrupted = run_component(copy.deepcopy(rule), data)
    while not state.done:
        saved = state.to_saved()
        assert_that(
            not any(getattr(value, "dtype", None) == "O" for value in saved.values()),
            "memory must hold plain arrays",
        )
        resumed_run = Run(create_plan(copy.deepcopy(fresh)), data, context)
        state = run_round(resumed_run, State.from_saved(saved))
        assert_that(
            len(state.history) <= len(uninterrupted["history"]),
            "A resumed run does not end; keep state in `memory`",
        )
    assert_that(
        to_json_value(state.to_saved()) == uninterrupted,
        "A resumed run differs; keep all state in `memory`",
    )


def check_addresses(generator: Any) -> None:
    """A (column, draw) gives the same values whatever else is asked for, and whenever.

    Parameters
    ----------
    generator
        A shadow generator.
    """
    draw = Run(create_plan(generator), create_data(generator), Context()).draw_shadows
    first, _ = draw(np.arange(6), 0).values(), draw(np.arange(6), 1)
    again = draw(np.array([4, 2]), 0).values()
    assert_that(
        np.array_equal(again, first[:, [4, 2]], equal_nan=True),
        "One address gave two sets of values",
    )


def check_guarantee(generator: Any) -> None:
    """The generator's declared guarantee holds on simulated tables.

    Parameters
    ----------
    generator
        A shadow generator.
    """
    guarantee, rng = get_declaration(generator, "guarantee"), np.random.default_rng(0)

    def draw_shadows(X: Array, seed: int) -> Array:
        current_run = Run(create_plan(generator), Data(Table.of(X), X[:, 0]), Context(seed))
        return current_run.draw_shadows(np.arange(X.shape[1]), 0).values()

    if guarantee == Guarantee.EXCHANGEABLE:
        tables = rng.exponential(size=(150, 40, 3))
        shadows = np.array([draw_shadows(X, seed) for seed, X in enumerate(tables)])
        noise = rng.exponential(size=tables.shape)
        statistics: dict[str, Callable[[Array], Array]] = {
            "means": lambda X: X.mean(axis=1),
            "standard deviations": lambda X: X.std(axis=1),
            "maxima": lambda X: X.max(axis=1),
            "correlations with their sources": lambda X: (
                stats.pearsonr(X, tables, axis=1).statistic
            ),
        }
        for name, statistic in statistics.items():
            p_value = stats.ks_2samp(statistic(shadows).ravel(), statistic(noise).ravel()).pvalue
            assert_that(
                p_value > 1e-4, f"The shadows' {name} are not those of noise (p = {p_value:.1g})"
            )
    if guarantee == Guarantee.KNOCKOFF:
        X = rng.normal(size=(5000, 5)).cumsum(axis=1) / np.sqrt(np.arange(1, 6))
        covariance = np.cov(np.c_[X, draw_shadows(X, 0)].T)
        for j in range(5):
            swap = np.arange(10)
            swap[[j, j + 5]] = j + 5, j
            gap = np.abs(covariance[swap][:, swap] - covariance).max()
            assert_that(
                gap < 0.08, f"Swapping a column with its knockoff moves a covariance by {gap:.2f}"
            )
