"""Columns with missing values: counts of their observed rows, and residuals on those rows."""

from typing import NamedTuple

import numpy as np

from fsframe import MISSING_BIN, N_BINS, Data, Index, Rows
from fsframe.kernels import Array
from fsframe_plugins.importance.score_tests.effects import Effects
from fsframe_plugins.importance.score_tests.responses import Family
from fsframe_plugins.numerics import histograms
from fsframe_plugins.numerics.columns import Columns
from fsframe_plugins.numerics.projection import Projection, sum_products

_MAX_STEPS = 5  # of conjugate gradients; each costs a projection
_TOLERANCE = 1e-6  # the fraction of a sum of squares that may remain on the missing units


class ObservedCounts(NamedTuple):
    """Row counts by class. A target without classes counts as one class."""

    observed: Array  # (column, class)
    sizes: Array  # by class

    @classmethod
    def from_histograms(cls, counts: Array) -> "ObservedCounts":
        """Use (column, bin, class) counts."""
        sizes = counts[0].sum(axis=0, dtype=np.intp)
        return cls(sizes - counts[:, MISSING_BIN].astype(np.intp), sizes)

    @classmethod
    def from_columns(cls, columns: Columns, data: Data) -> "ObservedCounts":
        labels = data.y if data.n_classes else np.zeros(len(data.y), np.intp)
        classes = histograms.Classes.from_labels(labels, data.n_classes)
        parts = [
            cls.from_histograms(histograms.count_by_bin(columns.codes, columns.source[j], classes))
            for j in columns.split_blocks(N_BINS * len(classes.sizes))
        ]
        return cls(np.concatenate([part.observed for part in parts]), classes.sizes)

    @classmethod
    def from_rows(cls, rows: Rows, n_classes: int) -> "ObservedCounts":
        """Count one batch of a stream."""
        labels = rows.y if n_classes else np.zeros(len(rows.y), np.intp)
        sizes = np.bincount(labels, minlength=n_classes or 1)
        column, row = np.nonzero(np.isnan(rows.values))
        observed = np.tile(sizes, (len(rows.values), 1))
        np.subtract.at(observed, (column, labels[row]), 1)
        return cls(observed, sizes)

    def take(self, columns: Index) -> "ObservedCounts":
        return self._replace(observed=self.observed[columns])

    def annotate_effects(self, effects: Effects, family: Family) -> Effects:
        """Add the counts, and void each effect whose class has none or all of the observed rows."""
        n_observed = self.observed.sum(axis=1).astype(np.intp)
        is_sole = (np.count_nonzero(self.observed, axis=1) == 1) & (len(self.sizes) > 1)
        is_estimable = self._compute_information(effects.response, family)[:, None] > 0
        return effects._replace(
            estimates=np.where(is_estimable, effects.estimates, np.nan),
            n_observed=n_observed,
            sole_class=np.where(is_sole, self.observed.argmax(axis=1), -1),
        )

    def compute_missing_odds(self) -> Array:
        """Return prior odds for the test of missingness: 1 if half of the rows are missing.

        They do not depend on the target. The square, which is empirical, spares the other columns.
        """
        odds = self.sizes.sum() / np.maximum(self.observed.sum(axis=1), 1) - 1
        return np.asarray(np.minimum(odds, 1) ** 2)

    def compute_attenuation(self, response: Index, family: Family) -> Array:
        """Return the factor by which standardizing after mean imputation shrinks each effect."""
        fraction = self.observed.sum(axis=1) / self.sizes.sum()
        information = self._compute_information(response, family)
        return np.asarray(np.where(information > 0, information, 1) / np.sqrt(fraction + 1e-300))

    def _compute_information(self, response: Index, family: Family) -> Array:
        """Return the fraction of the response's sum of squares that the observed rows retain."""
        n_observed, n_rows = self.observed.sum(axis=1), self.sizes.sum()
        if len(self.sizes) == 1:
            return np.asarray(n_observed / n_rows)
        classes = family.classes[response]
        in_class, size = self.observed[np.arange(len(classes)), classes], self.sizes[classes]
        squares = in_class * (1 - in_class / np.maximum(n_observed, 1))
        return np.asarray(squares / np.maximum(size * (1 - size / n_rows), 1e-300))


def residualize_observed(projection: Projection, residuals: Array, present: Array) -> Array:
    """Convert (units, columns) `residuals` to those of a fit to the `present` units, in place.

    Conjugate gradients impute the values that leave no residual on the missing units.
    """
    missing, tolerance = 1 - present, _TOLERANCE * sum_products(residuals, residuals)
    direction, previous = np.zeros_like(residuals), np.ones(residuals.shape[1])
    for _ in range(_MAX_STEPS):
        gradient = residuals * missing
        if ((squares := sum_products(gradient, gradient)) <= tolerance).all():
            break
        direction = gradient + direction * (squares / previous).astype(np.float32)
        step = projection.residualize_units(direction.copy())
        curvature = np.maximum(sum_products(step, step), 1e-3 * squares) + 1e-30  # or only rounding
        residuals -= step * (squares / curvature).astype(np.float32)
        previous = squares + 1e-30
    return residuals


def count_observed_units(projection: Projection, present: Array) -> tuple[Array, Array]:
    """Return each column's observed units, and the df that its missing ones cost.

    A unit that is alone in its fixed effect has no residual, and an empty fixed effect costs no df.
    """
    sizes = projection.unit_factors[0].sum_by_level(present, np.ones(len(present)))
    n_units = sizes.sum(axis=0, dtype=float)
    return n_units - (sizes == 1).sum(axis=0), len(present) - n_units - (sizes == 0).sum(axis=0)
