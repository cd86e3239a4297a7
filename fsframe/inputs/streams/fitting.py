"""Read a partitioned table as a `Problem`: in memory if small, else as a sample and a stream."""

from collections.abc import Callable, Iterable
from typing import Any

import attrs
import numpy as np
import pandas as pd
from sklearn.model_selection import PredefinedSplit

from fsframe.data.data import Data
from fsframe.data.target import Task
from fsframe.errors import InputError
from fsframe.inputs.cells.inference import Notify, ValueFormat, omit_row_numbers
from fsframe.inputs.columns import convert_arrow_table
from fsframe.inputs.files.checks import check_file
from fsframe.inputs.files.dataset import read_dataset
from fsframe.inputs.files.frames import build_frame
from fsframe.inputs.problem import Problem
from fsframe.inputs.schemas import load_schema
from fsframe.inputs.streams.partitions import MIN_SAMPLE_ROWS, Block, PartitionedTable
from fsframe.inputs.streams.roles import ColumnRoles
from fsframe.inputs.streams.sampling import DatasetStatistics, mark_varying_columns
from fsframe.inputs.streams.source import Sample, build_stream
from fsframe.inputs.study import Study

MAX_SAMPLE_ROWS = 100_000  # empirical: trades the precision of bins and types against memory
_STREAMABLE_TASKS = (Task.CLASSIFICATION, Task.REGRESSION, Task.ORDINAL)


@attrs.frozen(kw_only=True)
class FitRequest:
    """The arguments of a fit, apart from its table."""

    y: Any
    weight: Any
    study: Study
    task: str
    schema: Any
    n_jobs: int
    read_problem: Callable[..., Problem]  # takes X, y, sample_weight, task and schema
    can_stream: Callable[[Data], bool]
    complete_cases: bool


def read_partitioned_table(parts: PartitionedTable, request: FitRequest) -> Problem:
    roles = ColumnRoles.from_table(parts, request.y, request.weight, request.study)
    if not parts.is_large():
        return _read_in_memory(parts, roles, request)
    roles = roles if request.complete_cases else attrs.evolve(roles, adjusted=[])
    if isinstance(request.study.cv, PredefinedSplit | Iterable):
        raise InputError(
            "cv: splits name rows, and this table is too large to hold; give a number of folds or "
            "a splitter"
        )
    stats = DatasetStatistics.from_table(parts.merge_levels(request.n_jobs), roles, request.n_jobs)
    size = int(np.clip(parts.max_rows // 4, MIN_SAMPLE_ROWS, MAX_SAMPLE_ROWS))
    sample, problem = _read_sample(stats, size, request)
    if problem.data.table.n_rows == stats.n_rows:  # few rows have a target
        return problem
    if problem.data.task in _STREAMABLE_TASKS and request.can_stream(problem.data):
        stream = build_stream(stats, sample, problem)
        return attrs.evolve(problem, data=attrs.evolve(problem.data, stream=stream))
    if parts.max_rows > size:
        del sample, problem
        problem = _read_sample(stats, parts.max_rows, request)[1]
    if (n_used := problem.data.table.n_rows) < stats.n_rows:
        problem.notices.append(
            f"The table is too large to hold, and this method cannot stream it with this target "
            f"and design, so it used a sample of {n_used} of the {stats.n_rows} rows."
        )
    return problem


def _read_in_memory(parts: PartitionedTable, roles: ColumnRoles, request: FitRequest) -> Problem:
    notices, schema = list[str](), request.schema
    if parts.options is None:
        X, y, weights = roles.split_frame(parts.read_frame(), parts.names)
        required = y if weights is None else pd.concat([y, weights.mask(weights == 0)], axis=1)
        missing = required.isna() & required.isna().cumsum(axis="columns").eq(1)
        rows = ~missing.any(axis=1)
        notices += roles.describe_excluded_rows(missing.sum().to_numpy(), rows.sum())
        if n_left_out := int((~rows).sum()):
            X, y, weights = X[rows], y[rows], None if weights is None else weights[rows]
    else:
        sheet = parts.to_sheet(parts.read_table(notices.append))
        schema = schema and load_schema(schema)
        dataset = read_dataset(
            sheet, roles.targets, parts.options, notices.append, weight=roles.weight, schema=schema
        )
        X, y, weights, schema = dataset.X, dataset.y, dataset.weights, None
        n_left_out = sheet.n_rows - len(X)
    problem = request.read_problem(X, y, sample_weight=weights, task=request.task, schema=schema)
    n_left_out += problem.n_excluded_rows
    return attrs.evolve(problem, notices=notices + problem.notices, n_excluded_rows=n_left_out)


def _read_sample(
    stats: DatasetStatistics, size: int, request: FitRequest
) -> tuple[Sample, Problem]:
    parts, task, schema, notices = stats.parts, request.task, request.schema, [*stats.notices]
    block = stats.draw_sample(size, is_discrete=task in (Task.CLASSIFICATION, Task.ORDINAL))
    task = Task.REGRESSION.value if task == "auto" and stats.is_continuous == [True] else task
    if schema is not None:
        notices.append(f"The schema was checked on a sample of {len(block.row_ids)} rows.")
    try:
        with omit_row_numbers():
            frame, value_format = _parse_block(parts, block, notices.append)
            if schema is not None and parts.options:
                check_file(frame, load_schema(schema))
                schema = None
            X, y, weights = stats.roles.split_frame(frame, parts.names)
            problem = request.read_problem(X, y, sample_weight=weights, task=task, schema=schema)
    except InputError as error:
        context = f"In a sample of {len(block.row_ids)} of the {stats.n_rows} rows"
        raise InputError(f"{context}: {error}") from None
    names = [name for name in parts.names if name not in stats.roles.required]
    problem = attrs.evolve(
        problem,
        exclusion_reasons=_annotate_reasons(problem, block, names),
        notices=notices + problem.notices,
        n_excluded_rows=stats.counts.n_excluded_rows,
    )
    return Sample(block, y, weights, value_format), problem


def _parse_block(
    parts: PartitionedTable, block: Block, notify: Notify
) -> tuple[pd.DataFrame, ValueFormat]:
    if parts.options is None:
        return convert_arrow_table(block.table).set_axis(
            pd.Index(parts.labels), axis="columns"
        ), ValueFormat()
    return build_frame(parts.to_sheet(block.table), parts.names, parts.options, notify)


def _annotate_reasons(problem: Problem, block: Block, names: list[str]) -> dict[int, str]:
    """Mark exclusion reasons as sample-based, unless the column is constant in all rows."""
    reasons, columns = dict(problem.exclusion_reasons), problem.columns
    inferred = columns.find_uninformative() if reasons else {}
    uncertain = [j for j in inferred if reasons.get(j) == inferred[j] and j not in columns.unusable]
    varies = mark_varying_columns(block.table.select([names[j] for j in uncertain]))
    for j in np.array(uncertain, int)[varies]:
        reasons[int(j)] += f" (in a sample of {len(block.row_ids)} rows)"
    return reasons
