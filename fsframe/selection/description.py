"""Add the summaries and sentences that a report needs, while the data is at hand."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

import attrs
import numpy as np

from fsframe.contracts.components import get_declaration
from fsframe.inputs.problem import Problem
from fsframe.inputs.study import Study
from fsframe.selection.methods import add_methods
from fsframe.selection.result import Result
from fsframe.selection.summaries.sample import Sample
from fsframe.selection.summaries.study import compute_study_facts
from fsframe.selection.summaries.top_features import compute_profiles, compute_set_correlations

_IS_ENABLED = ContextVar("description enabled", default=True)


@contextmanager
def skip_description() -> Iterator[None]:
    """Skip the description, for refits of which only the selection is read."""
    token = _IS_ENABLED.set(False)
    try:
        yield
    finally:
        _IS_ENABLED.reset(token)


def describe_result(
    result: Result, problem: Problem, components: list[Any], study: Study
) -> Result:
    if not _IS_ENABLED.get():
        return result
    sample = Sample.from_problem(problem)
    facts = compute_study_facts(sample, study)
    if problem.n_excluded_rows:
        facts["left_out"] = problem.n_excluded_rows
    candidates = (get_declaration(c, "row_depths")(sample.data) for c in components)
    size_factors = next((factors for factors in candidates if factors is not None), None)
    with np.errstate(all="ignore"):  # values near the largest float overflow to missing
        profiles = compute_profiles(result, sample, size_factors) if result.task != "none" else []
    correlations = compute_set_correlations(result, sample)
    result = attrs.evolve(result, study=facts, profiles=profiles, correlations=correlations)
    return add_methods(result, components, problem.data)
