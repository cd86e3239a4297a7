"""A panel's common shock: a time effect on which each subject has its own loading.

A subject that is sensitive to it in the target may be so in every column. Loadings that differ too
little to detect in the target still bias the tests, so they are fitted whenever the shock exists.
"""

from typing import NamedTuple

import attrs
import numpy as np

from fsframe import Index
from fsframe.kernels import Array
from fsframe.stats import compute_f_test_p
from fsframe_plugins.numerics.projection import Factor, Projection, compute_level_means

_ALPHA = 0.01  # of the test for time effects: strict, since loadings cost one df for each subject
_ITERATION_COUNT = 20  # of backfitting the subject and time effects
_TOLERANCE = 1e-9  # the relative sum of squares below which a level's values are rounding error


class CommonShock(NamedTuple):
    """The fit of y = intercept(subject) + loading(subject) · value(time), by row."""

    subjects: Index
    values: Array  # with mean 0
    loadings: Array  # about 1

    @classmethod
    def detect(cls, y: Array, subject: Index, time: Index, order: Index) -> "CommonShock | None":
        """Fit the response `y`; None if `time`, which pools `order`, has no significant effect.

        The values are the two-way time effects, and the loadings have a N(1, 1) prior. Refitting
        the values to the loadings would converge to the noise's first principal component.
        """
        subject = Factor.from_labels(subject).level
        within, df = y - _average_by(subject, y), len(y) - subject.max() - 1
        r_squared = np.square(_average_by(time, within)).sum() / (np.square(within).sum() + 1e-30)
        if not 0 < time.max() < df or compute_f_test_p(r_squared, time.max(), df) >= _ALPHA:
            return None
        values = np.zeros(len(y))
        for _ in range(_ITERATION_COUNT):
            values = _average_by(time, within + _average_by(subject, values))
        centers, first = np.unique(_average_by(time, order), return_index=True)
        values = np.interp(order, centers, values[first])
        centered = values - _average_by(subject, values)
        noise = np.mean(np.square(within - centered)) + _TOLERANCE
        products, squares = (np.bincount(subject, centered * x) + noise for x in (within, centered))
        return cls(subject, values - values.mean(), (products / squares)[subject])

    def add_slopes(self, two_way: Projection) -> Projection:
        """Extend subject and time effects by each subject's slope on the shock.

        The error of the fitted shock biases a z-score by about times / √rows. Where that exceeds
        0.5, each time's slope on the loadings cancels it. With fewer times those slopes would
        instead fit the noise's autocorrelation, through the error of the loadings.
        """
        subjects, times, *_ = factors = two_way.unit_factors
        slopes = [(times, self.loadings)] * (times.n_levels > 0.5 * two_way.n_rows**0.5)
        for factor, values in *slopes, (subjects, self.values):
            centered = attrs.evolve(two_way, unit_factors=(factor,)).residualize(values[:, None])
            factors += (_build_slope_factor(factor.level, centered[:, 0]),)
        return attrs.evolve(two_way, unit_factors=factors)

    def build_row_factor(self) -> Factor:
        """Return each subject's slope on the shock, whose removal clears the subject's mean."""
        return _build_slope_factor(self.subjects, self.values)

    def build_composition_term(self) -> Array:
        """Return the part of the shock whose mean at a time depends on which subjects are seen."""
        return np.asarray((self.loadings - self.loadings.mean()) * self.values, np.float32)


def _average_by(level: Index, x: Array) -> Array:
    return np.asarray(compute_level_means(level, x)[level])


def _build_slope_factor(level: Index, values: Array) -> Factor:
    """Give each level a slope on `values`. Levels where those are 0 cost no degree of freedom."""
    squares = np.bincount(level, values * values)
    varies = squares[level] >= _TOLERANCE * squares.max()
    return Factor.from_labels(np.where(varies, level, squares.argmax()), values * varies + 1e-15)
