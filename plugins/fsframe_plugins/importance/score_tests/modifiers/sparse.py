"""The second pass of `least_squares` for a sparse table, in time linear in its stored entries.

At a feature's implicit zero, a residual is linear in the design's variables, so its sums over all
rows follow from their Gram matrices. The stored entries then correct those sums.
"""

from typing import NamedTuple

import numpy as np

from fsframe import MISSING_BIN, Index, SparseBins
from fsframe.kernels import Array
from fsframe_plugins.importance.score_tests.cluster_robust import N_CLUSTERS
from fsframe_plugins.importance.score_tests.modifiers.design import Batch
from fsframe_plugins.importance.score_tests.modifiers.estimates import ClusterTotals
from fsframe_plugins.importance.score_tests.modifiers.features import FeatureBlock
from fsframe_plugins.importance.score_tests.modifiers.least_squares import (
    N_FACTORS,
    Fit,
    compute_gram,
)


class Grams(NamedTuple):
    """Weighted Gram matrices of the design's variables."""

    by_cluster: Array
    of_squared_weights: Array
    by_exposure: dict[int, Array]  # also weighted by that variable's square; 0 is the intercept

    @classmethod
    def from_batch(cls, batch: Batch, exposures: Index) -> "Grams":
        x, weights, cluster = batch
        members = (np.flatnonzero(cluster == c) for c in range(N_CLUSTERS))
        return cls(
            np.array([compute_gram(x[rows], weights[rows]) for rows in members]),
            compute_gram(x, weights**2),
            {j: compute_gram(x, weights * x[:, j] ** 2) for j in (0, *exposures.tolist())},
        )

    def sum_clusters(
        self, batch: Batch, block: FeatureBlock, bins: SparseBins, fits: list[Fit]
    ) -> tuple[ClusterTotals, ...]:
        """Return the totals of each fit."""
        (p, k, _), q = block.tables.shape, batch.variables.shape[1]
        codes, rows, bounds, usual = bins.take(block.column, None, len(batch.weights))
        indices = np.arange(p)
        feature, present = indices.repeat(np.diff(bounds)), codes != MISSING_BIN
        variables, weights = batch.variables[rows].astype(float), batch.weights[rows]
        cells, factors = batch.cluster[rows] * p + feature, block.tables[:, :N_FACTORS]
        factors_at_zero = factors[indices, :, usual]
        steps = factors[feature, :, codes] - factors_at_zero[feature]

        def sum_by_cluster(first: Array, second: Array, corrections: Array) -> Array:
            pairs = (first[:, :, None] * second[:, None]).reshape(p, -1)
            sums = np.bincount(cells, weights * corrections, N_CLUSTERS * p).reshape(-1, p)
            return np.asarray(sums + self.by_cluster.reshape(N_CLUSTERS, -1) @ pairs.T)

        def build_residuals(maps: Array) -> tuple[Array, Array, Array]:
            """Return the coefficients at zero; and by entry the residual at zero and as stored."""
            table = (maps[:, None, q : q + k] @ block.tables)[:, 0]
            slopes = maps[:, q + k :].reshape(p, factors.shape[1], -1)
            multipliers, at_zero = slice(1, 1 + slopes.shape[2]), maps[:, :q].copy()
            at_zero[:, 0] += table[indices, usual]
            at_zero[:, multipliers] += np.einsum("ft,ftm->fm", factors_at_zero, slopes)
            implicit = np.einsum("ev,ev->e", variables, at_zero[feature])
            change = np.einsum("et,etm,em->e", steps, slopes[feature], variables[:, multipliers])
            change += (table - table[indices, usual, None])[feature, codes]
            return at_zero, implicit, (implicit + change) * present

        def sum_fit(fit: Fit) -> ClusterTotals:
            (a, d0, d), (b, e0, e) = map(build_residuals, fit.residual_maps)
            if (j := fit.exposure) >= q:
                gram, scale = self.by_exposure[0], factors_at_zero[:, j - q] ** 2
                exposure0, exposure = scale[feature], factors[feature, j - q, codes] ** 2
            else:
                gram, scale = self.by_exposure[j], np.ones(p)
                exposure0 = exposure = variables[:, j] ** 2
            squares = d * d - d0 * d0
            pooled = (
                ((a @ self.of_squared_weights * a).sum(axis=1), weights * squares),
                (scale * (b @ gram * b).sum(axis=1), exposure * e * e - exposure0 * e0 * e0),
                (scale * gram[0, 0], exposure * present - exposure0),
            )
            return ClusterTotals(
                sum_by_cluster(a, b, d * e - d0 * e0),
                sum_by_cluster(a, a, squares),
                np.array([sums + np.bincount(feature, weights * v, p) for sums, v in pooled]),
            )

        return tuple(map(sum_fit, fits))
