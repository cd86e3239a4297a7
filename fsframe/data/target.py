"""Target types. Each provides float residuals that any regression model can fit."""

from enum import StrEnum
from typing import ClassVar, Self

import attrs
import numpy as np

from fsframe.data.arrays import Index, Mask
from fsframe.kernels import Array
from fsframe.stats.cox import Cox


class Task(StrEnum):
    """The type of prediction task.

    Attributes
    ----------
    CLASSIFICATION, REGRESSION
        Unordered classes, or a continuous value.
    ORDINAL, SURVIVAL, SEVERAL
        Ordered levels, a right-censored time, or a multi-output target.
    NONE
        No target. Only components that declare `sees_target = False` get this task.
    """

    CLASSIFICATION = "classification"
    REGRESSION = "regression"
    ORDINAL = "ordinal"
    SURVIVAL = "survival"
    SEVERAL = "several"
    NONE = "none"


@attrs.frozen(eq=False)
class Target:
    """Base class of the target types, which `task` identifies.

    Attributes
    ----------
    values
        Per row: a class code, value or level rank; (time, event); or one value per output.
    """

    task: ClassVar[Task]
    values: Array

    @property
    def n_classes(self) -> int:
        """The class count; 0 for tasks other than classification."""
        return 0

    @property
    def strata(self) -> Index | None:
        """The codes to stratify folds by, if any."""
        return None

    def take(self, rows: Index) -> Self:
        """Select `rows`.

        Parameters
        ----------
        rows
            Row indices; duplicates are allowed.

        Returns
        -------
        Target
            Of the same type.
        """
        return attrs.evolve(self, values=self.values[rows])

    def residuals(self, strata: Index | None = None, weights: Array | None = None) -> Array:
        """Return the null model's residuals, up to an additive constant.

        Parameters
        ----------
        strata, weights
            Per-row values. Only a survival target uses them, for its baseline hazards.

        Returns
        -------
        ndarray of float
            (rows, k).
        """
        return np.asarray(self.values, float).reshape(len(self.values), -1)

    def other_reading(self) -> "Target | None":
        """Return the alternative (classification or regression) if the task was ambiguous."""
        return None


@attrs.frozen(eq=False)
class ClassificationTarget(Target):
    """Class codes from 0. `distinct_values` is set if the task could also be regression."""

    task = Task.CLASSIFICATION
    class_count: int
    distinct_values: Array | None = None

    @property
    def n_classes(self) -> int:
        return self.class_count

    @property
    def strata(self) -> Index:
        return self.values

    def residuals(self, strata: Index | None = None, weights: Array | None = None) -> Array:
        return np.asarray(
            self.values[:, None] == np.arange(self.class_count == 2, self.class_count), float
        )

    def other_reading(self) -> Target | None:
        return (
            None
            if self.distinct_values is None
            else RegressionTarget(self.distinct_values[self.values])
        )


@attrs.frozen(eq=False)
class RegressionTarget(Target):
    """Continuous values. `distinct_values` is set if they could also be class labels."""

    task = Task.REGRESSION
    distinct_values: Array | None = None

    def other_reading(self) -> Target | None:
        if self.distinct_values is None:
            return None
        order = np.argsort(self.distinct_values)
        return ClassificationTarget(
            order[np.searchsorted(self.distinct_values[order], self.values)], len(order)
        )


@attrs.frozen(eq=False)
class OrdinalTarget(Target):
    """Level ranks from 0."""

    task = Task.ORDINAL

    @property
    def strata(self) -> Index:
        return self.values


@attrs.frozen(eq=False)
class Survival(Target):
    """A right-censored time. Its martingale residuals are observed minus expected events.

    They are high for early events, and unrelated to features that affect only the censoring.

    Attributes
    ----------
    values
        (rows, 2): the time, and the event indicator (0 if censored).
    """

    task = Task.SURVIVAL

    @property
    def strata(self) -> Index:
        return self.values[:, 1].astype(np.intp)

    def residuals(self, strata: Index | None = None, weights: Array | None = None) -> Array:
        """Return the martingale residuals of a Cox model without covariates.

        Parameters
        ----------
        strata, weights
            Per-row values. Each stratum has a separate baseline hazard.

        Returns
        -------
        ndarray of float
            (rows, 1).
        """
        return self.cox(np.empty((len(self.values), 0)), strata, weights).residuals[:, None]

    def cox(self, covariates: Array, strata: Index | None, weights: Array | None) -> Cox:
        """Fit a Cox proportional hazards model of `covariates`.

        Parameters
        ----------
        covariates
            (rows, terms) floats.
        strata, weights
            Per-row values, or None.

        Returns
        -------
        Cox
            With its martingale `residuals`, and `log_hazard_ratios` for columns added to it.
        """
        return Cox.from_data(self.values[:, 0], self.values[:, 1] > 0, covariates, strata, weights)


@attrs.frozen(eq=False)
class MultiOutputTarget(Target):
    """A multi-output target. `is_binary` marks the outputs that hold 0 or 1."""

    task = Task.SEVERAL
    is_binary: Mask


@attrs.frozen(eq=False)
class NoTarget(Target):
    """The target of a fit that has none. Its values are zeros."""

    task = Task.NONE
