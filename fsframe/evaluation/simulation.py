"""Compare selectors on simulated tables, where false discoveries can be counted."""

from collections.abc import Callable, Iterable, Mapping
from functools import partial
from itertools import product
from typing import Any

import numpy as np

from fsframe.data.arrays import Index
from fsframe.errors import InputError
from fsframe.evaluation.comparison import Comparison
from fsframe.evaluation.labels import index_by_label, label_entries
from fsframe.evaluation.running import Outcome, build_comparison, run_trials
from fsframe.evaluation.scenarios import SCENARIOS, Rng, Simulation, get_scenario
from fsframe.evaluation.selectors import SharedSettings, make_selectors, run_selector
from fsframe.inputs.study import Study

Generator = Callable[[Rng], Any]


def compare_simulated(
    recipes: Any,
    scenarios: Iterable[str | Generator] | Mapping[str, str | Generator] | None = None,
    *,
    runs: int = 50,
    random_state: int = 0,
    n_jobs: int = -1,
    verbose: int = 0,
) -> Comparison:
    """Measure false discoveries and power on tables whose relevant columns are known.

    Parameters
    ----------
    recipes
        The selectors, as `compare` takes them.
    scenarios
        A list, or a mapping from labels, of names in `fsframe.SCENARIOS` and your own generators;
        by default all names. A generator takes a `numpy.random.Generator`, and returns a
        `Simulation` or `(X, y, relevant)`, with a boolean mask or the indices of the columns.
    runs
        Tables drawn from each scenario.
    random_state
        The seed of the first table.
    n_jobs, verbose
        As in `compare`.

    Returns
    -------
    Comparison
        Its `intervals()` gives the FDR and the power, with confidence intervals.

    Examples
    --------
    >>> from fsframe import compare_simulated
    >>> comparison = compare_simulated(["relevant"], ["few"], runs=3, n_jobs=1)
    >>> comparison.summary()["power"].tolist()
    [1.0]
    """
    selectors = make_selectors(recipes)
    generators = _index_generators(SCENARIOS if scenarios is None else scenarios)
    for name, generator in generators.items():
        _draw_table(name, generator, random_state)  # raise for a faulty generator before any run
    trial, keys = (
        partial(_run_simulation, generators, random_state),
        product(generators, range(runs)),
    )
    outcomes = run_trials(trial, selectors, list(keys), n_jobs, verbose)
    return build_comparison(outcomes, selectors, (), random_state, [])


def _index_generators(scenarios: Any) -> dict[str, Generator]:
    if isinstance(scenarios, str) or callable(scenarios):
        scenarios = [scenarios]
    entries = [*(scenarios.values() if isinstance(scenarios, Mapping) else scenarios)]
    generators = [entry if callable(entry) else get_scenario(entry) for entry in entries]
    labels = scenarios if isinstance(scenarios, Mapping) else label_entries(entries, generators)
    return index_by_label(labels, generators)


def _draw_table(name: str, generator: Generator, seed: int) -> tuple[Simulation, Index | slice]:
    """Return the table, and the order of its columns in which the relevant ones lead."""
    match generator(np.random.default_rng(seed)):
        case Simulation() as table:
            return table, slice(None)
        case (X, y, relevant):
            columns = np.arange(np.shape(X)[1])
            problem = (
                f"scenarios: {name!r}: relevant must be a boolean mask or distinct indices of the "
                f"{len(columns)} columns"
            )
            try:
                indices = columns[list(relevant)]
            except (IndexError, TypeError) as error:
                raise InputError(problem) from error
            if len(np.unique(indices)) < len(indices):  # such as a mask of 0 and 1
                raise InputError(problem)
            return Simulation(X, y, len(indices)), np.r_[indices, np.delete(columns, indices)]
    raise InputError(f"scenarios: {name!r} must return (X, y, relevant) or a Simulation")


def _run_simulation(
    generators: Mapping[str, Generator], first_seed: int, selector: Any, scenario: str, run: int
) -> Outcome:
    table, order = _draw_table(scenario, generators[scenario], seed := first_seed + run)
    settings = SharedSettings(Study(**table.design))
    selection = run_selector(
        selector, table.X, table.y, settings, seed, sample_weight=table.weights
    )
    costs = {"kept": selection.kept.sum(), "seconds": selection.seconds}
    rates = table.compute_error_rates(selection.kept[order])
    return Outcome([(None, *item) for item in (rates | costs).items()])
