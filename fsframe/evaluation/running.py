"""Run every selector's trials in parallel, and collect their scores."""

from collections.abc import Callable, Hashable, Mapping, Sequence
from functools import partial
from typing import Any, Protocol

import attrs
import joblib
import numpy as np

from fsframe.errors import RecipeError
from fsframe.evaluation.comparison import Comparison
from fsframe.evaluation.inference import Replicates
from fsframe.evaluation.metrics import compute_stability_index
from fsframe.evaluation.predictions import Predictions
from fsframe.evaluation.selectors import Selection
from fsframe.evaluation.storage import as_table
from fsframe.runtime.cluster import get_active_client, map_on_cluster
from fsframe.runtime.progress import show_progress
from fsframe.runtime.threads import create_parallel
from fsframe.selection.selector import Selector
from fsframe.validation.formulas import average_defined


@attrs.frozen
class Outcome:
    """One run's (model, metric, value) rows, or its error. `predictions` are by model."""

    figures: Sequence[tuple[str | None, str, float]] = ()
    selection: Selection | None = None
    error: str | None = None
    replicates: Replicates = attrs.Factory(dict)
    predictions: Mapping[str, Predictions] = attrs.Factory(dict)
    notices: Sequence[str] = ()


Outcomes = Mapping[tuple[str, str, int], Outcome]
"""By data set, selector and fold."""


class OutcomeStore(Protocol):
    """Keeps the outcomes of one data set between calls."""

    def load(self, selector: str, fold: int) -> Outcome | None: ...

    def save(self, selector: str, fold: int, outcome: Outcome) -> None: ...


def _run_trial(trial: Callable[..., Outcome], task: tuple[Any, str, int]) -> Outcome:
    try:
        return trial(*task)
    except Exception as error:  # one selector's failure must not lose the others' results
        return Outcome(error=f"{type(error).__name__}: {error}")


def run_trials(
    trial: Callable[..., Outcome],
    selectors: Mapping[str, Any],
    folds: Sequence[tuple[str, int]],
    n_jobs: int,
    verbose: int,
    store: OutcomeStore | None = None,
) -> Outcomes:
    """Use a Dask cluster if one is active, else processes: scikit-learn's models hold the GIL."""
    keys = [(dataset, name, fold) for name in selectors for dataset, fold in folds]
    outcomes = {key: saved for key in keys if store and (saved := store.load(*key[1:]))}
    pending = [key for key in keys if key not in outcomes]
    tasks = [(selectors[name], dataset, fold) for dataset, name, fold in pending]
    run = partial(_run_trial, trial)
    if tasks and (client := get_active_client()):
        results = map_on_cluster(client, run, tasks)
    else:
        results = create_parallel(n_jobs)(map(joblib.delayed(run), tasks))
    with show_progress(verbose) as progress:
        for key, outcome in zip(pending, results, strict=True):
            outcomes[key] = outcome
            if store and not outcome.error:  # a failure may be transient, so it is retried
                store.save(*key[1:], outcome)
            progress.set_stage(f"{key[0]}: {key[1]}", len(outcomes) / len(keys))
    datasets = list(dict.fromkeys(dataset for dataset, _ in folds))
    return {key: outcomes[key] for key in sorted(keys, key=lambda key: datasets.index(key[0]))}


def build_comparison(
    outcomes: Outcomes,
    selectors: Mapping[str, Any],
    features: Sequence[Hashable],
    seed: int,
    notices: list[str],
) -> Comparison:
    rows: list[tuple[Any, ...]] = [
        (*key, *figure) for key, outcome in outcomes.items() for figure in outcome.figures
    ]
    chosen = []
    by_selector: dict[tuple[str, str], list[Selection]] = {}
    for (dataset, name, _), outcome in outcomes.items():
        if outcome.selection and name in selectors:
            by_selector.setdefault((dataset, name), []).append(outcome.selection)
    for pair, folds in by_selector.items():
        kept = np.array([fold.kept for fold in folds])
        rows.append((*pair, None, None, "stability", compute_stability_index(kept)))
        frequency, ranks = kept.mean(axis=0), average_defined(np.array([f.ranks for f in folds]))
        chosen += [(*pair, *row) for row in zip(features, frequency, ranks, strict=True) if row[1]]
    failures = [(*key, outcome.error) for key, outcome in outcomes.items() if outcome.error]
    return Comparison(
        as_table("table", rows),
        as_table("chosen", chosen),
        as_table("failures", failures),
        {name: _format_selector(selector) for name, selector in selectors.items()},
        seed,
        notices,
    )


def _format_selector(selector: Any) -> str:
    try:
        return selector.to_recipe() if isinstance(selector, Selector) else repr(selector)
    except RecipeError:
        return repr(selector)
