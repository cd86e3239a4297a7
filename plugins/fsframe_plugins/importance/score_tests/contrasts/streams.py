"""Estimate the contrasts from all rows of a stream. Its sample gives the residual variances."""

from functools import partial
from typing import Any, NamedTuple

import numpy as np

from fsframe import Context, Data, Index, Rows, Stream
from fsframe.kernels import Array
from fsframe_plugins.importance.score_tests.cluster_robust import ClusterSums, make_cluster_factor
from fsframe_plugins.importance.score_tests.contrasts.design import solve_contrasts
from fsframe_plugins.importance.score_tests.contrasts.fitting import Variables
from fsframe_plugins.importance.score_tests.streamed import fit_residualizer
from fsframe_plugins.numerics.histograms import add_sums
from fsframe_plugins.numerics.nuisance import NuisanceModel


class StreamSums(NamedTuple):
    """Sums of one analysis. Its regressors are the variables, the m exposures and a constant."""

    totals: Array  # (m, regressor, cluster): Σ regressor · residualized exposure
    loadings: Array  # (regressor, term): on the orthonormal basis of the covariates
    missing: Array  # (variable, m, m + 1): the part of the last `totals` that is in missing rows
    design: ClusterSums

    def estimate_contrasts(
        self, means: Array, exposures: Index, reference: int | None, pooled: Array
    ) -> tuple[Array, Array, Array]:
        """Return (variable, contrast) estimates, standard errors and df.

        `means` are of the variable and of the exposures, on each variable's observed rows.
        The variances are cluster-robust, and at least those that the `pooled` variances give.
        """
        count, m = self.missing.shape[:2]
        sums = self.totals.sum(axis=2)
        observed = sums[:, count:] - self.missing
        gram = observed[..., :m] - observed[..., m:] * means[:, None, 1:]
        scores = sums[:, :count].T - observed[..., m] * means[:, :1]
        weights = solve_contrasts(gram, exposures, reference)
        slopes = np.linalg.pinv(gram, 1e-8) @ scores[..., None]

        totals = self.totals - self.loadings @ self.design.nuisance[:m].mT
        fractions = np.einsum("fmm->f", gram) / np.trace(sums[:, count:-1])
        fitted = slopes[..., 0] * fractions[:, None] @ totals[:, count:-1]
        residuals = weights @ (totals[:, :count] - fitted).swapaxes(0, 1)
        sizes = self.design.squares[:m].sum(axis=0)
        residuals -= residuals.sum(axis=2, keepdims=True) * sizes / sizes.sum()
        # Satterthwaite's effective number of clusters, for the exposures that a contrast uses.
        sizes = np.square(weights) @ self.design.squares[:m] + 1e-150
        df = np.maximum(sizes.sum(axis=2) ** 2 / np.square(sizes).sum(axis=2) - 1, 1)
        mean_weight = self.design.n_units[1] / self.design.n_units[0]
        floor = pooled * mean_weight * np.einsum("fkm,fmn,fkn->fk", weights, gram, weights)
        variances = np.maximum(np.square(residuals).sum(axis=2) * (1 + 1 / df), floor)
        values = np.where(weights.any(axis=2), (weights @ scores[..., None])[..., 0], np.nan)
        return values, np.sqrt(variances + 1e-300), df


def sum_stream(
    data: Data, stream: Stream, variables: Variables, models: list[NuisanceModel], context: Context
) -> tuple[dict[str, StreamSums], Array, Index]:
    """Return the sums by scope, and each variable's `means` and count of observed rows."""
    encode = partial(_encode_exposures, data.n_classes, data.y.mean(), data.y.std())
    residualize = fit_residualizer(data, stream, models, context, encode)
    adjusted = np.flatnonzero(data.covariates)

    def sum_rows(rows: Rows) -> tuple[Any, ...]:
        cluster, analyses = residualize(rows._replace(values=rows.values[adjusted]))
        x = variables.encode(rows.values[variables.column].astype(float))
        x[is_missing := np.isnan(x)] = 0
        exposures = np.c_[encode(rows), np.ones(len(x))].astype(np.float32)
        weights = np.ones(len(x)) if rows.weights is None else rows.weights
        incomplete = np.flatnonzero(is_missing.any(axis=0))
        indicators = is_missing[:, incomplete].T.astype(float)

        def sum_missing(values: Array) -> Array:
            sums = np.zeros((x.shape[1], *values.shape[1:]))
            sums[incomplete] = np.tensordot(indicators, values, 1)
            return sums

        weighted = np.c_[exposures * weights[:, None], np.ones(len(x))]
        moments = np.c_[weights @ x, weighted.sum(axis=0) - sum_missing(weighted)]
        regressors, clusters, sums = np.hstack([x, exposures]), make_cluster_factor(cluster), []
        for residuals, basis, design in analyses:
            y = residuals[:, :-1]
            totals = np.array([clusters.sum_by_level(regressors, r).T for r in y.T], float)
            missing = sum_missing(y[:, :, None] * exposures[:, None])
            sums.append(StreamSums(totals, regressors.T @ basis, missing, design))
        return moments, *sums

    moments, *sums = stream.reduce(sum_rows, add_sums, keyed=True)
    means, counts = moments[:, :-2] / moments[:, -2:-1], moments[:, -1].round().astype(np.intp)
    return dict(zip(residualize.design.scopes, sums, strict=True)), means, counts


def _encode_exposures(class_count: int, mean: float, sd: float, rows: Rows) -> Array:
    """As `encode_exposures`, but centered."""
    if class_count:
        return np.asarray(np.eye(class_count)[rows.y] - 1 / class_count)
    return np.asarray((rows.y[:, None] - mean) / sd)
