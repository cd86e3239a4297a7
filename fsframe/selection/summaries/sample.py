"""The row sample that profiles summarize, with its columns and targets under their names."""

import re
from functools import cached_property
from numbers import Real

import attrs
import numpy as np

from fsframe.data.arrays import Index
from fsframe.data.data import Data
from fsframe.data.target import MultiOutputTarget, Task
from fsframe.inputs.problem import Problem
from fsframe.kernels import Array
from fsframe.selection.disclosure import build_level_lookup, censor_outliers, mask_rare_classes
from fsframe.selection.summaries import groups
from fsframe.selection.summaries.groups import MAX_GROUPS, RowGroups

MAX_SAMPLE_ROWS = 4000
"""The sample size: trades the precision of profiles against the time that they add to a fit."""

_SECONDS_PER_DAY, _ISO_DATE = 86_400, re.compile(r"\d{4}-\d\d-\d\d")


@attrs.frozen(eq=False)
class Variable:
    """A column or a target in the sampled rows. It has `levels` unless it is numeric."""

    name: str
    values: Array
    levels: RowGroups | None = None

    def group_rows(self, max_bins: int, subjects: Index | None) -> RowGroups:
        """Group by level or into up to `max_bins` bins, with a group for missing values."""
        if (levels := self.levels) is None:
            levels = groups.group_by_quantile(self.values, max_bins, subjects)
        return levels.add_group("(missing)", np.isnan(self.values))


@attrs.frozen(eq=False, slots=False)
class Sample:
    """A sample of a problem's rows, in which rare classes and events are oversampled."""

    problem: Problem
    rows: Index
    sampling_weights: Array
    """The inverse of each row's sampling fraction."""

    @classmethod
    def from_problem(cls, problem: Problem) -> "Sample":
        problem = mask_rare_classes(problem)
        n_rows, strata = problem.data.table.n_rows, problem.data.target.strata
        if n_rows <= MAX_SAMPLE_ROWS:
            return cls(problem, np.arange(n_rows), np.ones(n_rows))
        rng = np.random.default_rng(0)  # so that the seed changes no profile
        rows = np.sort(rng.choice(n_rows, MAX_SAMPLE_ROWS, replace=False))
        if strata is None or len(sizes := np.bincount(strata)) > MAX_GROUPS:
            return cls(problem, rows, np.ones(len(rows)))
        min_sizes = np.minimum(sizes, MAX_SAMPLE_ROWS // 10)
        for rare in np.flatnonzero(np.bincount(strata[rows], minlength=len(sizes)) < min_sizes):
            drawn = rng.choice(np.flatnonzero(strata == rare), min_sizes[rare], replace=False)
            rows = np.union1d(rows[strata[rows] != rare], drawn)
        return cls(problem, rows, sizes[strata[rows]] / np.bincount(strata[rows])[strata[rows]])

    @cached_property
    def data(self) -> Data:
        return self.problem.data.take_rows(self.rows)

    @property
    def subjects(self) -> Index | None:
        """The subject of each sampled row, if the design has subjects."""
        return self.data.table.design.groups

    @cached_property
    def classes(self) -> RowGroups | None:
        """The class of every row of the problem, for classes or a few ordinal levels."""
        target, labels = self.problem.data.target, self.problem.target.labels
        order = list(range(len(labels)))
        if target.task == Task.CLASSIFICATION:
            positive = self.problem.target.positive
            keys = [x if isinstance(x, Real) else str(x) for x in labels]
            order.sort(key=lambda k: (k == positive, isinstance(keys[k], str), keys[k]))
        elif target.task != Task.ORDINAL or len(labels) > MAX_GROUPS:
            return None
        subjects = self.problem.data.table.design.groups
        return groups.group_by_class(target.values, [*map(str, labels)], order, subjects)

    def read_target(self, output: str | None = None) -> Variable:
        """Return the target, or its `output` if multi-output. Survival has (time, event) values."""
        target, name = self.data.target, self.problem.target_name or "target"
        if isinstance(target, MultiOutputTarget):
            labels = self.problem.target.labels
            k = labels.index(output) if output in labels else 0
            values = target.values[:, k]
            if not target.is_binary[k]:
                return Variable(labels[k], censor_outliers(values, self.subjects))
            flags = groups.group_by_class(values.astype(int), ["no", "yes"], [0, 1], self.subjects)
            return Variable(labels[k], values, flags)
        if self.classes is not None:
            return Variable(name, target.values, self.classes.take(self.rows))
        name = f"rank of {name}" if target.task == Task.ORDINAL else name
        values = target.values.astype(float)
        return Variable(
            name, censor_outliers(values, self.subjects) if values.ndim == 1 else values
        )

    def read_columns(
        self, columns: list[int], size_factors: Array | None = None
    ) -> dict[int, Variable]:
        table = self.problem.data.table.take(np.array(columns)).take_rows(self.rows)
        values = table.values().T
        return {
            j: self._build_variable(j, values[k], table.categorical[k], size_factors)
            for k, j in enumerate(columns)
        }

    def _build_variable(
        self, j: int, values: Array, categorical: bool, size_factors: Array | None
    ) -> Variable:
        source, position = self.problem.columns, self.problem.positions[j]
        name = str(source.names[position])
        series = None if source.frame is None else source.get_original(position)
        if series is None or (series.dtype.kind in "iuf" and not categorical):
            if size_factors is not None:
                return Variable(f"{name}, counts at equal depth", values / size_factors)
            return Variable(name, values)
        if categorical or series.dtype.kind == "b" or series.dtype.name == "category":
            get_name = build_level_lookup(self.problem, j)
            levels = groups.group_by_level(values, get_name, not categorical, self.subjects)
            return Variable(name, values, levels)
        if _ISO_DATE.match(str(series.iloc[self.rows[np.argmin(np.isnan(values))]])):
            return Variable(f"{name}, days since the first", values / _SECONDS_PER_DAY)
        return Variable(name, values)
