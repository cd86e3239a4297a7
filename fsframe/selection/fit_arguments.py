"""Read the arguments of `Selector.fit` into a `Problem` that the plan accepts."""

from typing import Any

import attrs

from fsframe.config.assembly import assemble_plan
from fsframe.contracts.protocols import ModelRule
from fsframe.data.target import Task
from fsframe.engine.plan import Plan
from fsframe.errors import InputError, RecipeError
from fsframe.estimators.subsets import list_text_columns
from fsframe.inputs.anndata import is_anndata, read_anndata
from fsframe.inputs.problem import Problem, read_problem
from fsframe.inputs.streams.fitting import FitRequest, read_partitioned_table
from fsframe.inputs.streams.lazy import as_partitioned_table, is_lazy
from fsframe.inputs.study import Study
from fsframe.runtime.progress import Progress
from fsframe.selection.text.notices import ORDER_IGNORED

_HYPOTHESIS_DEFAULTS = {
    "reference": None,
    "interact_with": None,
    "effect_scale": "standardized",
    "min_effect": 0,
}


def read_fit_arguments(
    selector: Any,
    plan: Plan,
    X: Any,
    y: Any,
    sample_weight: Any,
    groups: Any,
    n_jobs: int,
    progress: Progress,
) -> Problem:
    study, task = Study.from_selector(selector), resolve_task(selector, y)
    names = ("positive", "reference", "effect_scale", "min_effect", "keep", "feature_groups")
    settings = {name: getattr(selector, name) for name in names}
    settings["complete_cases"] = plan.tests_columns
    settings["text_columns"] = (
        list_text_columns(plan.stop) if isinstance(plan.stop, ModelRule) else []
    )

    def read_table(X: Any, y: Any, **options: Any) -> Problem:
        problem = read_problem(X, y, study, groups=groups, n_jobs=n_jobs, **settings, **options)
        return _check_problem(problem, plan, task == "auto")

    if is_anndata(X):
        notices: list[str] = []
        arguments = read_anndata(
            X,
            y,
            study,
            notices.append,
            sample_weight=sample_weight,
            groups=groups,
            keep=selector.keep,
            schema=selector.schema,
        )
        X, y, sample_weight = arguments.X, arguments.y, arguments.sample_weight
        problem = read_table(X, y, sample_weight=sample_weight, task=task)
        excluded_count = arguments.row_count - problem.n_rows
        return attrs.evolve(
            problem, notices=notices + problem.notices, n_excluded_rows=excluded_count
        )
    if not is_lazy(X):
        return read_table(X, y, sample_weight=sample_weight, task=task, schema=selector.schema)
    if groups is not None:
        raise InputError("For a table that is not in memory, name the subjects with group_by")
    request = FitRequest(
        y=y,
        weight=sample_weight,
        study=study,
        task=task,
        schema=selector.schema,
        n_jobs=n_jobs,
        read_problem=read_table,
        can_stream=plan.streams,
        complete_cases=plan.tests_columns,
    )
    return read_partitioned_table(attrs.evolve(as_partitioned_table(X), progress=progress), request)


def resolve_task(selector: Any, y: Any) -> str:
    """Return "none" if no component reads the target, and otherwise require `y`."""
    plan = assemble_plan(selector.get_params(deep=False))
    if not (components := plan.supervised_components):
        for name, default in _HYPOTHESIS_DEFAULTS.items():
            if getattr(selector, name) != default:
                raise RecipeError(f"{name}: no component of this selector reads the target")
        return Task.NONE
    if y is None or selector.task == Task.NONE:
        names = ", ".join(f"{type(component).__name__} ({path})" for path, component in components)
        cause = "the target y is None" if y is None else "task is 'none'"
        raise InputError(
            f"Selector requires y to be passed, but {cause}. A target (--target) is needed by "
            f"{names}; the recipe 'clean' needs none, nor does a filter with stop='keep_all' "
            "that does not read it"
        )
    return str(selector.task)


def _check_problem(problem: Problem, plan: Plan, is_task_inferred: bool) -> Problem:
    """Check `problem`. An inferred ordinal task that `plan` refuses becomes classification."""
    try:
        plan.check(problem.data)
    except RecipeError:
        if not is_task_inferred or problem.data.task != Task.ORDINAL:
            raise
        problem = problem.as_classes()
        plan.check(problem.data)
        problem.notices.append(ORDER_IGNORED)
    return problem
