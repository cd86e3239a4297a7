"""Count the classes, events, subjects and strata of a study."""

from typing import Any, cast

import numpy as np

from fsframe.data.arrays import to_json_value
from fsframe.data.target import Task
from fsframe.inputs.study import Study
from fsframe.selection.disclosure import MIN_SAMPLING_UNITS, count_sampling_units
from fsframe.selection.record import StudyFacts
from fsframe.selection.summaries.groups import compute_quantiles, make_rounder
from fsframe.selection.summaries.sample import Sample


def compute_study_facts(sample: Sample, study: Study) -> StudyFacts:
    problem = sample.problem
    data, design = problem.data, problem.data.table.design
    facts: dict[str, Any] = {"rows": design.n_rows, "candidates": np.count_nonzero(~data.forced)}
    for role, name in study.columns:
        facts.setdefault(role, []).append(
            str(problem.names[problem.columns.find_index(name, role)])
        )
    unit_count = count_sampling_units(np.arange(len(sample.rows)), sample.subjects)
    if (classes := sample.classes) is not None:
        sizes = zip(classes.labels, classes.compute_sums(), strict=True)
        facts["classes"] = [{"label": label, "n": n} for label, n in sizes]
    elif data.task == Task.SEVERAL:
        facts["targets"] = [str(label) for label in problem.target.labels]
    elif data.task == Task.SURVIVAL:
        facts["events"] = np.count_nonzero(data.target.values[:, 1])
    elif data.task == Task.REGRESSION and unit_count >= 4 * MIN_SAMPLING_UNITS:
        y = np.sort(sample.data.y)
        facts["quartiles"] = [*map(make_rounder(y), compute_quantiles(y, [0.25, 0.5, 0.75]))]
    if design.groups is not None:
        facts["distinct_rows" if design.copies else "subjects"] = design.groups.max() + 1
    if design.strata is not None:
        facts["strata"] = design.strata.max() + 1
    flags = {"paired": design.paired, "ordered": design.order is not None}
    flags["weighted"] = data.weights is not None
    facts |= {name: True for name, is_set in flags.items() if is_set}
    if study.gap is not None:
        facts["gap"] = str(study.gap)
    if data.stream is not None:
        facts["rows_streamed"] = data.stream.n_rows
    if len(sample.rows) < facts.get("rows_streamed", design.n_rows):
        facts["rows_pictured"] = len(sample.rows)
    return cast(StudyFacts, to_json_value(facts))
