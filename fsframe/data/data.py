"""A table with its target."""

import attrs
import numpy as np

from fsframe.data.arrays import Index, Mask
from fsframe.data.design import Design, Split
from fsframe.data.hypothesis import Hypothesis
from fsframe.data.stream import Stream
from fsframe.data.table import Table
from fsframe.data.target import ClassificationTarget, RegressionTarget, Target, Task
from fsframe.kernels import Array


@attrs.frozen(eq=False)
class Data:
    """A table with its target, sample weights and column roles.

    Attributes
    ----------
    table
        The feature columns.
    y
        For classification, class codes from 0 in order of first appearance, independent of the
        labels. For regression, floats; for other tasks, the first column of `target.residuals()`.
    n_classes
        The class count; 0 for other tasks.
    weights
        Sample weights, or None if uniform.
    forced
        Mask of the columns that are always selected.
    covariates
        Mask of the forced columns that the other columns are adjusted for.
    kind
        The target, if `y` does not determine it. Read it as `target`, and set it with `about`.
    feature_groups
        Each column's group name, "" if ungrouped; None without groups. Read it through `units`.
    labels, positive
        For the user's model and scorer: the class labels, and the code of the positive class.
    stream
        The out-of-core table that these rows sample, for a backend that `streams`; else None.
    hypothesis
        What to test, for a component that `takes_hypothesis`.
    """

    table: Table
    y: Array
    n_classes: int = 0
    weights: Array | None = None
    forced: Mask = attrs.Factory(lambda self: np.zeros(self.table.n_columns, bool), takes_self=True)
    covariates: Mask = attrs.Factory(lambda self: np.zeros_like(self.forced), takes_self=True)
    kind: Target | None = None
    feature_groups: Array | None = None
    labels: Array | None = None
    positive: int | None = None
    stream: Stream | None = None
    hypothesis: Hypothesis = attrs.Factory(Hypothesis)

    @property
    def target(self) -> Target:
        if self.kind:
            return self.kind
        return (
            ClassificationTarget(self.y, self.n_classes)
            if self.n_classes
            else RegressionTarget(self.y)
        )

    @property
    def task(self) -> Task:
        return self.target.task

    def units(self, columns: Index) -> Index:
        """Index the units of selection: feature groups and ungrouped columns.

        Parameters
        ----------
        columns
            Column indices.

        Returns
        -------
        ndarray of int
            Each column's unit index, from 0 in order of first appearance.
        """
        indices = np.arange(len(columns))
        if self.feature_groups is None:
            return indices
        names = self.feature_groups[columns]
        _, first, group = np.unique(names, return_index=True, return_inverse=True)
        return np.unique(np.where(names == "", indices, first[group]), return_inverse=True)[1]

    def about(self, target: Target) -> "Data":
        """Replace the target.

        Parameters
        ----------
        target
            Must have the same row count.

        Returns
        -------
        Data
            With the same columns, and `y` derived from `target`.
        """
        y = target.values if target.n_classes else self._compute_residuals(target)[:, 0].copy()
        data = attrs.evolve(self, y=y, n_classes=target.n_classes, kind=target)
        return attrs.evolve(data, labels=None, positive=None, stream=None)

    def regressions(self) -> list["Data"]:
        """Reduce the task to classification or regression, using the target's residuals if needed.

        Returns
        -------
        list of Data
            One element, or one per output of a multi-output target, scaled to unit variance.
        """
        if self.task in (Task.CLASSIFICATION, Task.REGRESSION):
            return [self]
        outputs = [self.y]
        if self.task == Task.SEVERAL:
            outputs = [y / (y.std() or 1) for y in self._compute_residuals(self.target).T]
        return [attrs.evolve(self, y=y, kind=None) for y in outputs]

    def _compute_residuals(self, target: Target) -> Array:
        return target.residuals(self.table.design.strata, self.weights)

    def take(self, columns: Index) -> "Data":
        """Select `columns`, in the given order.

        Parameters
        ----------
        columns
            Column indices.

        Returns
        -------
        Data
            With the same rows.
        """
        return attrs.evolve(
            self,
            table=self.table.take(columns),
            forced=self.forced[columns],
            covariates=self.covariates[columns],
            feature_groups=None if self.feature_groups is None else self.feature_groups[columns],
            stream=self.stream and self.stream.take(columns),
            hypothesis=self.hypothesis.take(columns),
        )

    def with_forced(self, columns: Index) -> "Data":
        """Select `columns`, followed by the forced columns, which enter every model.

        Parameters
        ----------
        columns
            Column indices.

        Returns
        -------
        Data
            With the same rows.
        """
        return self.take(np.concatenate([columns, np.flatnonzero(self.forced)]))

    def take_rows(self, rows: Index) -> "Data":
        """Select `rows`, in the given order.

        Parameters
        ----------
        rows
            Row indices; duplicates are allowed.

        Returns
        -------
        Data
            With the same columns.
        """
        weights = None if self.weights is None else self.weights[rows]
        table, kind = self.table.take_rows(rows), self.kind and self.kind.take(rows)
        return attrs.evolve(
            self, table=table, y=self.y[rows], weights=weights, kind=kind, stream=None
        )

    def under(self, design: Design) -> "Data":
        """Replace the design.

        Parameters
        ----------
        design
            Must have the same row count.

        Returns
        -------
        Data
            With the same columns.
        """
        return attrs.evolve(self, table=attrs.evolve(self.table, design=design))

    def splits(self, seed: int, n_folds: int) -> list[Split]:
        """Return cross-validation splits that respect the design, the classes and the user's `cv`.

        Parameters
        ----------
        seed
            From `Context.seed`.
        n_folds
            The number of folds, unless `cv` is set.

        Returns
        -------
        list of (train, test)
            Row indices.
        """
        strata = self.target.strata
        y = self.y if strata is None else strata
        return self.table.design.splits(seed, n_folds, y, stratified=strata is not None)
