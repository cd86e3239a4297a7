"""Partition rows into groups that satisfy the disclosure rule, and round their statistics."""

import math
from collections.abc import Callable, Sequence
from itertools import pairwise
from typing import Any

import attrs
import numpy as np

from fsframe.data.arrays import Index
from fsframe.kernels import Array
from fsframe.selection.disclosure import find_reportable_classes, is_nameable, is_reportable
from fsframe.selection.text.formatting import format_number

MAX_GROUPS = 12


@attrs.frozen(eq=False)
class RowGroups:
    """Each row's group, or -1 if it is in none, and each group's label."""

    codes: Index
    labels: list[str]
    subjects: Index | None
    """Each row's subject, if the design has subjects."""

    def __len__(self) -> int:
        return len(self.labels)

    def compute_sums(self, values: Array | None = None) -> Array:
        """Return the sum of `values` in each group; by default its row count."""
        return np.bincount(self.codes + 1, values, len(self) + 1)[1:]

    def get_rows(self, group: int) -> Index:
        return np.flatnonzero(self.codes == group)

    def take(self, rows: Index) -> "RowGroups":
        subjects = None if self.subjects is None else self.subjects[rows]
        return RowGroups(self.codes[rows], self.labels, subjects)

    def add_group(self, label: str, mask: Array) -> "RowGroups":
        """Add a group of the rows in `mask`, if they are reportable."""
        if not is_reportable(np.flatnonzero(mask), self.subjects):
            return self
        codes = np.where(mask, len(self), self.codes)
        return RowGroups(codes, [*self.labels, label], self.subjects)


def group_by_class(
    codes: Index, labels: Sequence[str], order: Sequence[int], subjects: Index | None
) -> RowGroups:
    """Group by the largest reportable classes, in `order`, and pool the others."""
    sizes = np.bincount(codes, minlength=len(labels))
    reportable = find_reportable_classes(codes, subjects, len(labels))
    largest = set(np.argsort(-sizes * reportable, kind="stable")[:MAX_GROUPS].tolist())
    names = {k: labels[k] for k in order if k in largest and reportable[k]}
    return _relabel_groups(codes, names, subjects)


def group_by_level(
    codes: Array, get_name: Callable[[int], str | None], is_ordinal: bool, subjects: Index | None
) -> RowGroups:
    """Group by the most frequent levels for which `get_name` gives a name, and pool the others."""
    present = ~np.isnan(codes)
    dense_codes = np.full(len(codes), -1)
    distinct_codes, dense_codes[present] = np.unique(codes[present], return_inverse=True)
    largest = np.argsort(-np.bincount(dense_codes[present]), kind="stable")[:MAX_GROUPS].tolist()
    # `get_name` applies the rule to all rows, of which these may be a sample.
    largest = [k for k in largest if is_reportable(np.flatnonzero(dense_codes == k), subjects)]
    names = {k: get_name(int(distinct_codes[k])) for k in sorted(largest)}
    named = [(k, name) for k, name in names.items() if name is not None]
    named = named if is_ordinal else sorted(named, key=lambda item: item[1])
    return _relabel_groups(dense_codes, dict(named), subjects)


def group_by_quantile(values: Array, max_bins: int, subjects: Index | None) -> RowGroups:
    """Group into up to `max_bins` reportable quantile bins. NaN is in no bin."""
    present = ~np.isnan(values)
    rows = np.argsort(values)[: np.count_nonzero(present)]
    if not is_reportable(rows, subjects):
        return RowGroups(np.full(len(values), -1), [], subjects)
    sorted_values = values[rows]
    ends = np.flatnonzero(sorted_values[1:] > sorted_values[:-1]) + 1  # candidate bin boundaries
    value_count = len(ends) + 1

    def is_common(value: float) -> bool:
        return is_nameable(np.flatnonzero(values == value), subjects, len(values), value_count)

    if len(ends) >= max_bins:
        ideal_ends = np.arange(1, max_bins) * len(sorted_values) / max_bins
        ends = ends[np.searchsorted((ends[1:] + ends[:-1]) / 2, ideal_ends)]
    round_value, is_integer = make_rounder(sorted_values), not (sorted_values % 1).any()
    cuts, stops = [], [0]
    for below, above in sorted_values[np.c_[ends - 1, ends]].tolist():
        is_exact = is_integer and round_value(below) == below and is_common(below)
        cut = below if is_exact else round_value(below / 2 + above / 2)
        stop = int(np.searchsorted(sorted_values, cut, "right"))
        if is_reportable(rows[stops[-1] : stop], subjects) and is_reportable(rows[stop:], subjects):
            cuts.append(cut // 1 if is_integer else cut)
            stops.append(stop)
    labels = [
        format_number(sorted_values[start])
        if sorted_values[start] == sorted_values[stop - 1] and is_common(sorted_values[start])
        else _format_range(*edges, is_integer)
        for (start, stop), edges in zip(
            pairwise([*stops, len(sorted_values)]), pairwise([None, *cuts, None]), strict=True
        )
    ]
    codes = np.where(present, np.searchsorted(np.array(cuts), values), -1)
    return RowGroups(codes, labels, subjects)


def compute_quantiles(sorted_values: Array, probabilities: Sequence[float]) -> Array:
    """Compute `np.quantile` of sorted values, without its overhead."""
    positions = np.asarray(probabilities) * (len(sorted_values) - 1)
    below = positions.astype(np.intp)
    weight = positions - below
    above = below + (weight > 0)
    return np.asarray((1 - weight) * sorted_values[below] + weight * sorted_values[above])


def make_rounder(sorted_values: Array) -> Callable[[Any], float]:
    """Return a function that rounds to between 1/100 and 1/10 of half the interquartile range."""
    low, lower, upper, high = compute_quantiles(sorted_values, [0, 0.25, 0.75, 1]).tolist()
    spread = (upper / 2 - lower / 2) or (high / 20 - low / 20) or abs(high) or 1
    digits = 1 - math.floor(math.log10(spread))
    return lambda value: round(float(value), digits) + 0.0


def _format_range(low: float | None, high: float | None, is_integer: bool) -> str:
    if low is None:
        return "present" if high is None else f"≤ {format_number(high)}"
    if high is None:
        return f"> {format_number(low)}"
    return f"{format_number(low + is_integer)} to {format_number(high)}"


def _relabel_groups(codes: Index, names: dict[int, str], subjects: Index | None) -> RowGroups:
    new_codes = np.full(codes.max() + 2, -1)
    new_codes[list(names)] = np.arange(len(names))
    groups = RowGroups(new_codes[codes], list(names.values()), subjects)
    return groups.add_group("(others)", (groups.codes < 0) & (codes >= 0))
