"""Disclosure control: which labels and summaries of the data a result may hold.

The rule counts sampling units: distinct subjects if the design has `groups`, else rows. Throughout,
`subjects` is `Design.groups`, and `rows` holds row indices.
"""

from collections.abc import Callable

import attrs
import numpy as np
import pandas as pd

from fsframe.data.arrays import Index, Mask
from fsframe.data.target import MultiOutputTarget
from fsframe.inputs.problem import Problem
from fsframe.kernels import Array

MIN_SAMPLING_UNITS = 5
"""The minimum number of sampling units behind a label or a summary."""

SMALL_STUDY_SIZE = 40
"""Up to this many sampling units, a whole class may be reported below that minimum."""

MAX_LEVEL_COUNT, _MIN_LEVEL_FRACTION = 24, 0.05
"""Among more levels, one with a smaller fraction of the rows may be an identifier."""


def count_sampling_units(rows: Index, subjects: Index | None) -> int:
    return len(rows if subjects is None else pd.unique(subjects[rows]))


def is_reportable(rows: Index, subjects: Index | None) -> bool:
    """Return whether a summary of `rows` may be stored."""
    return count_sampling_units(rows, subjects) >= MIN_SAMPLING_UNITS


def is_nameable(rows: Index, subjects: Index | None, row_count: int, level_count: int) -> bool:
    """Return whether the level or exact value that `rows` share may be stored."""
    is_common = level_count <= MAX_LEVEL_COUNT or len(rows) >= _MIN_LEVEL_FRACTION * row_count
    return is_common and is_reportable(rows, subjects)


def censor_outliers(values: Array, subjects: Index | None) -> Array:
    """Top-code and bottom-code the values that would dominate a mean, and so be derivable from it.

    The limits are the extremes that `MIN_SAMPLING_UNITS` units reach. A value is replaced by its
    limit if it exceeds it by more than the range between the two.
    """
    by_unit = pd.Series(values).groupby(np.arange(len(values)) if subjects is None else subjects)
    low, high = (
        by_unit.min().nsmallest(MIN_SAMPLING_UNITS).max(),
        by_unit.max().nlargest(MIN_SAMPLING_UNITS).min(),
    )
    if by_unit.ngroups < 4 * MIN_SAMPLING_UNITS:  # the limits would lie inside the quartiles
        return values
    is_outlier = (values < 2 * low - high) | (values > 2 * high - low)
    return np.where(is_outlier, values.clip(low, high), values)


def find_reportable_classes(codes: Index, subjects: Index | None, class_count: int) -> Mask:
    """Return a mask of the classes that may be named and summarized."""
    total_count = count_sampling_units(np.arange(len(codes)), subjects)
    if subjects is not None:
        codes = pd.unique(subjects.astype(np.int64) * class_count + codes) % class_count
    unit_counts = np.bincount(codes, minlength=class_count)
    is_small = total_count <= SMALL_STUDY_SIZE
    min_count = (
        np.clip(unit_counts.max() / 3, 2, MIN_SAMPLING_UNITS) if is_small else MIN_SAMPLING_UNITS
    )
    return np.asarray(unit_counts >= min_count)


def build_level_lookup(problem: Problem, column: int) -> Callable[[int], str | None]:
    """Return a function from a level's code to its name, or to None if that is suppressed.

    `column` is the index of a categorical or boolean column of `problem.data`.
    """
    values = problem.columns.get_original(problem.positions[column]).array
    table = problem.data.table.take(np.array([column]))
    codes = np.nan_to_num(table.values()[:, 0], nan=-1).astype(np.intp)
    row_counts = np.bincount(codes + 1)[1:]

    def get_names(rows: Index) -> set[str]:
        return set(map(str, values[rows[: MAX_LEVEL_COUNT + 1]]))

    # The levels that occur once share the largest code.
    pooled_names = get_names(np.flatnonzero(codes == len(row_counts) - 1))
    level_count = int(np.count_nonzero(row_counts[:-1])) + len(pooled_names)

    def get_level_name(code: int) -> str | None:
        rows = np.flatnonzero(codes == code)
        if not is_nameable(rows, table.design.groups, table.n_rows, level_count):
            return None
        return names.pop() if len(names := get_names(rows)) == 1 else None

    return get_level_name


def mask_rare_classes(problem: Problem) -> Problem:
    """Replace the labels of rare tags, and of rare classes among three or more."""
    target, labels = problem.data.target, problem.target.labels
    subjects = problem.data.table.design.groups
    target = target if target.n_classes else target.other_reading() or target
    if target.n_classes > 2:
        reportable = find_reportable_classes(target.values, subjects, target.n_classes)
        labels = [label if reportable[k] else "a rare class" for k, label in enumerate(labels)]
    elif (
        isinstance(target, MultiOutputTarget) and len(problem.target.names) < 2
    ):  # one column of tags
        labels = [
            label
            if find_reportable_classes(target.values[:, k].astype(np.intp), subjects, 2)[1]
            else f"rare tag {k + 1}"
            for k, label in enumerate(labels)
        ]
    return attrs.evolve(problem, target=attrs.evolve(problem.target, labels=labels))
