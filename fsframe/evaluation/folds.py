"""Compare selectors by nested cross-validation."""

from collections.abc import Collection, Hashable, Iterable, Mapping, Sequence
from os import PathLike
from typing import Any

import attrs
import numpy as np
import pandas as pd

from fsframe.data.data import Data
from fsframe.data.target import Task
from fsframe.errors import RecipeError
from fsframe.estimators.models import is_ranker, make_model
from fsframe.evaluation.checkpoint import TrialCheckpoint
from fsframe.evaluation.comparison import Comparison
from fsframe.evaluation.curves import compute_curves
from fsframe.evaluation.inference import DEFAULT_FOLDS, Replicates, tabulate_variances
from fsframe.evaluation.labels import index_by_label, label_entries
from fsframe.evaluation.metrics import make_scorers
from fsframe.evaluation.running import Outcome, Outcomes, build_comparison, run_trials
from fsframe.evaluation.selectors import (
    BASELINE,
    COVARIATES,
    FixedSelector,
    SharedSettings,
    make_selectors,
)
from fsframe.evaluation.trial import MAX_MODEL_ROWS, Trial, sample_model_rows
from fsframe.inputs.columns import read_columns
from fsframe.inputs.problem import Problem, read_problem
from fsframe.inputs.study import Study, as_column_list
from fsframe.runtime.version import __version__
from fsframe.selection.selector import Selector
from fsframe.selection.settings import validate_integer
from fsframe.selection.summaries.sample import Sample
from fsframe.selection.summaries.study import compute_study_facts
from fsframe.validation import Jackknife, Split, build_fold_facts

DEFAULT_MODELS = ("forest", "knn", "naive_bayes", "tree", "svm")


def compare(
    X: Any,
    y: Any,
    recipes: Any,
    *,
    cv: Any = 5,
    repeats: int = 1,
    scoring: Any = None,
    models: Iterable[Any] | Mapping[str, Any] | None = None,
    groups: Any = None,
    group_by: Hashable = None,
    stratify_by: Any = None,
    order_by: Hashable = None,
    adjust_for: Any = None,
    gap: Any = None,
    infer_design: bool = True,
    keep: Any = (),
    task: str = "auto",
    positive: Any = None,
    name: str = "data",
    checkpoint: str | PathLike[str] | None = None,
    random_state: int = 0,
    n_jobs: int = -1,
    verbose: int = 0,
) -> Comparison:
    """Select on the training rows of each fold, and score models on the rows held out.

    Parameters
    ----------
    X, y
        The table and the target, as `Selector.fit` takes them.
    recipes
        A list, or a mapping from names, of recipe names or files, `(recipe, overrides)` pairs,
        `Selector`s and scikit-learn selectors. All columns are added as a baseline, and so are
        any covariates alone.
    cv
        A number of folds, a splitter, or splits.
    repeats
        The number of repetitions of the cross-validation. It stabilizes the scores, but adds no
        rows, so the intervals narrow little.
    scoring
        The ranking metric; by default accuracy, R², concordance or NDCG. A metric name or a scorer,
        which is added to the default metrics. Of a list, or a mapping from names, the first ranks.
    models
        The evaluation models, as aliases or scikit-learn models; by default forest, k-NN, naive
        Bayes, tree and SVM. Your own models receive your target, and your frame if they accept it.
    groups, group_by, stratify_by, order_by, adjust_for, gap, infer_design, keep, task, positive
        As in `Selector`. They apply to the folds and to every selector.
    name
        The data set's name in the results. `benchmark` runs several.
    checkpoint
        A directory that keeps each selector's finished folds, for later calls to reuse.
    random_state
        Seeds the folds, the models, and the selectors that have no seed.
    n_jobs
        Processes; -1 is all cores.
    verbose
        As in `Selector`.

    Returns
    -------
    Comparison
        A selector that fails is listed in its `failures`.

    References
    ----------
    Bayle, Bayle, Janson and Mackey (2020). Cross-validation confidence intervals for test error.
    NeurIPS 33.

    Bates, Hastie and Tibshirani (2023). Cross-validation: what does it estimate and how well does
    it do it? arXiv:2104.00673.

    Nogueira, Sechidis and Brown (2018). On the stability of feature selection algorithms. JMLR 18.

    Examples
    --------
    >>> from fsframe import compare, simulate
    >>> table = simulate("few", seed=0)
    >>> recipes = {"three": ("mrmr", {"stop__k": 3})}
    >>> comparison = compare(table.X, table.y, recipes, cv=3, models=["knn"], n_jobs=1)
    >>> comparison.summary().loc["data", "kept"].to_dict()
    {'three': 3.0, 'all columns': 100.0}
    """
    selectors = make_selectors(recipes)
    study = Study(
        group_by=group_by,
        stratify_by=stratify_by,
        order_by=order_by,
        adjust_for=adjust_for,
        gap=gap,
        infer_design=infer_design,
    )
    for selector in selectors.values():  # the design of any selector applies to all
        if isinstance(selector, Selector):
            study = study.fill_roles_from(Study.from_selector(selector))
    keep = tuple(as_column_list(keep))
    models = models if models is None or isinstance(models, Mapping) else [*models]
    if any(map(is_ranker, models.values() if isinstance(models, Mapping) else models or ())):
        task, scoring = "regression" if task == "auto" else task, scoring or "ndcg"
    problem = read_problem(
        X, y, attrs.evolve(study, cv=cv), groups=groups, task=task, positive=positive, keep=keep
    )
    data, positive = problem.data, problem.target.positive
    positive_label = None if data.labels is None or positive is None else data.labels[positive]
    metric, scorers = make_scorers(scoring, data, problem.target.labels)
    splits = _make_splits(data, random_state, validate_integer("repeats", repeats, minimum=1))
    queries = data.table.design.groups if scorers[metric].metric.uses_queries else None
    model_splits = [sample_model_rows(split, random_state, queries) for split in splits]
    trial = Trial(
        X=_read_features(X),
        y=data.target.values if data.labels is None else data.labels[data.y],
        groups=None if groups is None else data.table.design.groups,
        settings=SharedSettings(study, data.task.value, keep, positive_label),
        models=_index_models(models, data),
        scorers=scorers,
        splits=splits,
        jackknife=Jackknife.from_data(data, model_splits, random_state),
        seed=random_state,
    )
    candidates = selectors | _make_baselines(problem, study, selectors.values())
    store = None if checkpoint is None else TrialCheckpoint(checkpoint, trial, candidates)
    folds = [(name, fold) for fold in range(len(splits))]
    outcomes = run_trials(trial, candidates, folds, n_jobs, verbose, store)

    notices = [f"{name}: {text}" for text in _collect_notices(problem, outcomes.values(), metric)]
    replicates: dict[str, list[Replicates]] = {}
    for (_, selector, _), outcome in outcomes.items():
        if outcome.replicates:
            replicates.setdefault(selector, []).append(outcome.replicates)
    facts = {"folds": len(splits) // repeats, "repeats": int(repeats), "version": __version__}
    facts["splits"] = build_fold_facts(data, splits[: len(splits) // repeats])
    return attrs.evolve(
        build_comparison(outcomes, selectors, problem.names, random_state, notices),
        scoring={name: metric},
        positive={name: str(problem.target.labels[positive or 0])} if data.n_classes == 2 else {},
        spreads=tabulate_variances(name, replicates, trial.jackknife),
        predictions=_tabulate_predictions(outcomes, problem, model_splits, len(splits) // repeats),
        curves=compute_curves(outcomes, problem.target, model_splits, data.table.design.groups),
        studies={name: compute_study_facts(Sample.from_problem(problem), study) | facts},
    )


def _read_features(X: Any) -> Any:
    """Return a pandas frame or a matrix, which supports row indexing."""
    columns = read_columns(X)
    if columns.frame is None:
        return columns.matrix
    return columns.frame.set_axis(pd.Index(columns.names, tupleize_cols=False), axis=1)


def _index_models(models: Any, data: Data) -> dict[str, Any]:
    if models is None:
        models = [model for model in DEFAULT_MODELS if data.n_classes or model != "naive_bayes"]
    if not isinstance(models, Mapping):
        models = index_by_label(label_entries(models, models), models)
    for model in models.values():
        make_model(model, data)
    return dict(models)


def _make_splits(data: Data, seed: int, repeats: int) -> list[Split]:
    first, *others = (data.splits(seed + repeat, DEFAULT_FOLDS) for repeat in range(repeats))
    if others and all(np.array_equal(first[0][1], other[0][1]) for other in others):
        raise RecipeError(
            "repeats: these folds are the same every time, as with order_by, given splits or a "
            "splitter that is seeded or does not shuffle; leave repeats at 1"
        )
    return [split for splits in (first, *others) for split in splits]


def _make_baselines(
    problem: Problem, study: Study, selectors: Iterable[Any]
) -> dict[str, FixedSelector]:
    """Use the comparison's covariates, or else those of any selector."""
    names = as_column_list(study.adjust_for) or [
        name for s in selectors if isinstance(s, Selector) for name in as_column_list(s.adjust_for)
    ]
    covariates = tuple(problem.columns.find_index(name, "adjust_for") for name in names)
    return {BASELINE: FixedSelector()} | (
        {COVARIATES: FixedSelector(covariates)} if covariates else {}
    )


def _collect_notices(problem: Problem, outcomes: Collection[Outcome], metric: str) -> list[str]:
    notices = problem.notices + [text for outcome in outcomes for text in outcome.notices]
    if problem.data.table.n_rows > MAX_MODEL_ROWS:
        notices.append(f"the evaluation models saw samples of at most {MAX_MODEL_ROWS} rows.")
    unexplained = [o.figures for o in outcomes if o.figures and not o.notices]
    if n_nan := sum(all(np.isnan(v) for _, m, v in run if m == metric) for run in unexplained):
        cause = "too few rows, or too few of a class"
        if problem.data.task == Task.SURVIVAL:
            n_events = int(problem.data.target.values[:, 1].sum())
            cause = f"no event that another row outlasts; the table has {n_events} event(s)"
        notices.append(
            f"{n_nan} of {len(outcomes)} runs have no {metric}, and its mean leaves them out. "
            f"That happens where a fold holds out {cause}."
        )
    return list(dict.fromkeys(notices))


def _tabulate_predictions(
    outcomes: Outcomes, problem: Problem, splits: Sequence[Split], n_folds: int
) -> pd.DataFrame | None:
    frames = [
        pd.DataFrame(
            {"dataset": dataset, "selector": selector, "model": model}
            | {"repeat": fold // n_folds, "fold": fold, "row": splits[fold][1]}
            | predictions.to_columns(problem.target, splits[fold][1])
        )
        for (dataset, selector, fold), outcome in outcomes.items()
        for model, predictions in outcome.predictions.items()
    ]
    return pd.concat(frames, ignore_index=True).infer_objects() if frames else None
