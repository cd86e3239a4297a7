"""The target of the interaction search: slices for screening, and a test of product terms.

A product's variance depends on the target wherever its members do, so the tests are robust.
"""

from typing import Protocol

import attrs
import numpy as np

from fsframe import Data, Index
from fsframe.kernels import Array
from fsframe_plugins.importance.score_tests.analyses import Analysis
from fsframe_plugins.importance.score_tests.residualized import get_testable_family
from fsframe_plugins.importance.score_tests.responses import Family
from fsframe_plugins.importance.score_tests.score_sums import compute_score_sums
from fsframe_plugins.importance.score_tests.z_scores import compute_z_scores
from fsframe_plugins.numerics.bits import Slices
from fsframe_plugins.numerics.projection import Factor

MAX_OUTPUTS = 8  # of a multi-output target: each costs a full search


class _ZScorer(Protocol):
    def __call__(self, x: Array, present: Array | None = None) -> Array:
        """Map (rows, terms) values, 0 where not `present`, to (terms, responses) z-scores."""


@attrs.frozen(eq=False)
class InteractionTarget:
    slices: list[Slices]
    family: Family
    compute_z: _ZScorer

    @classmethod
    def from_analysis(cls, analysis: Analysis, data: Data) -> "InteractionTarget":
        robust = attrs.evolve(analysis, clusters=analysis.clusters or (None,))
        if data.n_classes and analysis.family.joint.any():
            slices = [Slices.from_classes(data.y)]
        else:
            by_unit = analysis.responses[:, analysis.family.lags == 0][:, :MAX_OUTPUTS]
            by_row = np.pad(by_unit, [(0, 1), (0, 0)])[analysis.projection.unit_index]
            slices = [Slices.from_response(response) for response in by_row.T if response.any()]

        def compute_z(x: Array, present: Array | None = None) -> Array:
            return compute_z_scores(robust, compute_score_sums(robust, x, present)[0])

        return cls(slices, get_testable_family(robust), compute_z)

    @classmethod
    def from_classes(cls, y: Index, family: Family) -> "InteractionTarget":
        """Test exchangeable rows from sums by class, without a (rows, classes) array."""
        classes, ones = Factor.from_labels(y), np.ones(len(y))
        index = np.searchsorted(np.unique(y), family.classes)
        sizes = np.bincount(y)[np.unique(y), None]

        def test_one_vs_rest(x: Array, present: Array | None = None) -> Array:
            counts = sizes if present is None else classes.sum_by_level(present, ones)
            fraction = counts[index] / np.maximum(counts.sum(axis=0), 1)
            x -= np.einsum("rt->t", x) / np.float32(len(x))
            squares = classes.sum_by_level(x * x, ones)
            in_class, total = squares[index], squares.sum(axis=0, dtype=float)
            robust = (1 - fraction) ** 2 * in_class + fraction**2 * (total - in_class)
            variance = np.maximum(robust, fraction * (1 - fraction) * total) + 1e-9
            return np.asarray(classes.sum_by_level(x, ones)[index] / np.sqrt(variance)).T

        return cls([Slices.from_classes(y)], family, test_one_vs_rest)
