"""Cluster-robust score tests under a design, for sparse and out-of-core tables.

Only the responses are residualized, so a score is a simple sum over rows. Independent units are
pooled into clusters, whose totals give the score's variance once the part that the covariates
explain is subtracted. That needs many rows.
"""

from typing import Any, NamedTuple

import attrs
import numpy as np

from fsframe import N_BINS, Context, Data, Index
from fsframe.kernels import Array, kernel
from fsframe.stats import convert_t_to_z
from fsframe_plugins.importance.score_tests import combining, effects, residualized
from fsframe_plugins.importance.score_tests.analyses import Analysis
from fsframe_plugins.importance.score_tests.combining import ShapeTests
from fsframe_plugins.importance.score_tests.effects import EffectScale
from fsframe_plugins.importance.score_tests.missingness import ObservedCounts
from fsframe_plugins.importance.score_tests.responses import Family
from fsframe_plugins.numerics.columns import Columns
from fsframe_plugins.numerics.histograms import Vectors
from fsframe_plugins.numerics.projection import Factor, Projection, build_orthonormal_basis
from fsframe_plugins.numerics.regressors import Regressors, tabulate_regressors
from fsframe_plugins.numerics.shapes import GROUPS, LEVEL, N_SHAPES, VALUE

N_CLUSTERS = 256  # enough df that t is close to normal
MAX_INDICATORS = 64  # with more levels, a factor's small levels are nested in clusters instead
_MIN_CLUSTERS = 50  # empirical: for omnibus tests, and to trust the variance of the random signs
REPORTED_SCALES = {  # the column is not residualized, so its standard deviation is the total one
    EffectScale.DIFFERENCE: EffectScale.SD_DIFFERENCE,
    EffectScale.CORRELATION: EffectScale.SEMIPARTIAL,
}


class ClusterSums(NamedTuple):
    """Sums of the residualized responses, of which the last is random signs.

    A rare regressor that misses every rare event has small, similar totals. The signs give a
    floor for its variance.
    """

    nuisance: Array  # (response, cluster, term): Σ residual · an orthonormal basis of covariates
    squares: Array  # (response, cluster)
    norms: Array  # by response: Σ residual · response, which converts a score to a slope
    n_units: Array  # unweighted, and weighted

    @classmethod
    def from_residuals(
        cls, residuals: Array, terms: Array, cluster: Index, norms: Array, n_units: Any
    ) -> "ClusterSums":
        clusters, terms = make_cluster_factor(cluster), np.ascontiguousarray(terms, np.float32)
        nuisance = np.array([clusters.sum_by_level(terms, r) for r in residuals.T], float)
        squares = np.array([np.bincount(cluster, r * r, N_CLUSTERS) for r in residuals.T])
        return cls(nuisance, squares, norms, np.array(n_units))


@attrs.frozen(eq=False)
class ClusterAnalysis:
    family: Family
    scope: str
    sums: ClusterSums
    df: Array  # by response
    inflation: Array  # the small-sample factor of each response's variance, and of the signs'

    @classmethod
    def from_sums(cls, family: Family, scope: str, sums: ClusterSums) -> "ClusterAnalysis":
        # Satterthwaite's effective number of clusters, less the covariates' leverage.
        n = sums.squares.sum(axis=1) ** 2 / (np.square(sums.squares).sum(axis=1) + 1e-300)
        df = n * (1 - float(sums.nuisance.shape[2] / sums.n_units[0])) - 1
        family = attrs.evolve(family, joint=family.joint * (df[:-1].min() >= _MIN_CLUSTERS))
        return cls(family, scope, sums, df[:-1], n / np.maximum(df, 1e-3))

    def run_tests(
        self,
        block: "StandardizedBlock",
        totals: Array,
        loadings: Array,
        observed: ObservedCounts,
        scale: EffectScale,
    ) -> ShapeTests:
        """Test from (response, regressor, cluster) `totals` and `loadings` on the covariates."""
        (columns, indices, regressors, _, cuts), df = block, np.maximum(self.df, 1)
        scores = totals[:-1].sum(axis=2, dtype=float).T
        variances, residuals = self._estimate_variances(totals, loadings)
        z = convert_t_to_z(scores / np.sqrt(variances), df) * (self.df >= 1)
        if z.shape[1] > len(self.family.priors):  # the second is `Analysis.early_censoring`
            z = np.median(np.c_[z, np.zeros(len(z))], axis=1, keepdims=True)

        column, p, varies = regressors.column - indices[0], len(indices), np.ones(len(z), bool)
        testable = np.zeros((p, N_SHAPES), bool)
        testable[column, regressors.shape] = True
        n_levels = np.bincount(column, regressors.shape == LEVEL, p)
        testable[:, GROUPS] = (n_levels > 2) & (self.df.min() >= _MIN_CLUSTERS)
        spectra = residualized.compute_level_spectra(regressors, residuals[0].T, varies, indices)
        table = residualized.tabulate_z(z, z * z, regressors, column, p)
        best = effects.choose_responses(table, self.family)
        rows, chosen, n_tests = residualized.choose_regressors(regressors, column, z, best, varies)
        sizes, level, response = np.full((p, 3), np.nan), np.zeros(p, np.intp), best[rows]
        margin = effects.compute_t_quantile(df[response], n_tests)
        margin = margin * np.sqrt(variances[chosen, response])
        limits = (scores[chosen, response, None] + margin[:, None] * effects.SIDES).T
        limits /= observed.compute_attenuation(best, self.family)[rows]
        sizes[rows] = self._scale_scores(limits, response, scale).T
        level[rows] = regressors.level[chosen]
        estimates = effects.Effects(
            sizes, sizes[:, None][:, :0], best, columns.get_levels(indices, level)
        )
        return ShapeTests(
            *combining.combine_by_shape(table, testable, self.family, spectra, n_levels),
            testable,
            np.full(p, np.sqrt(self.sums.norms[:-1].mean())),
            testable[:, VALUE] * 1.0,
            cuts,
            observed.annotate_effects(estimates, self.family),
        )

    def _estimate_variances(self, totals: Array, loadings: Array) -> tuple[Array, Array]:
        """Return the (regressor, response) variances of the scores, and the residual totals."""
        sums, dtype = self.sums, totals.dtype
        residuals = totals - loadings.astype(dtype) @ sums.nuisance.mT.astype(dtype)
        squares = sums.squares.sum(axis=1) + 1e-300
        fractions = sums.squares / squares[:, None]
        residuals -= residuals.sum(axis=2, keepdims=True) * fractions[:, None].astype(dtype)
        variances = np.einsum("rfg,rfg->fr", residuals, residuals) * self.inflation
        floor = variances[:, -1:] * squares[:-1] / squares[-1]
        variances = np.maximum(variances[:, :-1], floor * (sums.n_units[0] >= _MIN_CLUSTERS))
        # A function of the design leaves only rounding error, which may have one sign in all rows.
        variances += (1e-8 + 1e-12 * sums.n_units[0]) * squares[:-1]
        variances += 1e-4 * np.einsum("rfg,rfg->fr", totals[:-1], totals[:-1])
        return variances, residuals

    def _scale_scores(self, x: Array, response: Index, scale: EffectScale) -> Array:
        norms = np.maximum(self.sums.norms[response], 1e-300)
        if scale == EffectScale.CORRELATION:
            return np.asarray((x / np.sqrt(norms * self.sums.n_units[1])).clip(-1, 1))
        return np.asarray(x / norms)


class StandardizedBlock(NamedTuple):
    """A block of columns as regressors of variance 1."""

    columns: Columns
    indices: Index
    regressors: Regressors
    tables: Array  # (regressor, bin)
    cuts: Array

    @classmethod
    def from_columns(cls, columns: Columns, block: Index) -> "StandardizedBlock":
        shapes, counts = columns.compute_shapes(block)
        regressors, tables = tabulate_regressors(block, shapes, counts)
        variances = (counts[regressors.column - block[0]] * tables**2).sum(axis=1) / counts[0].sum()
        variances = np.maximum(variances, 1e-300)
        regressors = regressors._replace(log_scale=regressors.log_scale + np.log(4 * variances))
        tables = (tables / np.sqrt(variances)[:, None]).astype(np.float32)
        return cls(columns, block, regressors, tables, shapes.cuts)


def find_large_levels(sizes: Array) -> Index:
    """Return the levels that get indicators: nested in one cluster, they would dominate it."""
    return np.flatnonzero(sizes * MAX_INDICATORS > sizes.sum())


def make_cluster_factor(cluster: Index) -> Factor:
    return Factor(cluster, np.ones(len(cluster), np.float32), N_CLUSTERS)


def run_sparse_tests(
    columns: Columns, data: Data, analyses: list[Analysis], scale: EffectScale, context: Context
) -> tuple[list[ShapeTests], list[ClusterAnalysis]]:
    """Test in O(nnz) time. The design must have no order."""
    cluster = _label_units(data, analyses[0].projection) % N_CLUSTERS
    parts, by_row, bases = zip(*(_sum_analysis(a, cluster) for a in analyses), strict=True)
    y = np.ascontiguousarray(np.hstack(by_row), np.float32)
    y_totals = make_cluster_factor(cluster).sum_by_level(y, np.ones(len(cluster))).T.copy()
    observed = ObservedCounts.from_columns(columns, data)

    def test_block(indices: Index) -> list[ShapeTests]:
        block, tests = StandardizedBlock.from_columns(columns, indices), []
        column, tables = block.regressors.column, block.tables
        out = np.empty((len(y_totals), len(tables), N_CLUSTERS), np.float32)
        _sum_sparse(columns.codes, columns.source[column], tables, cluster, y, y_totals, out)
        for part, totals, basis in zip(parts, np.split(out, len(parts)), bases, strict=True):
            by_bin = columns.sum_by_bin(indices, basis)[..., : part.sums.nuisance.shape[2]]
            loadings = (tables[:, None] @ by_bin[column - indices[0]])[:, 0]
            tests.append(part.run_tests(block, totals, loadings, observed.take(indices), scale))
        return tests

    by_block = context.map(
        test_block, columns.split_blocks(N_BINS + N_CLUSTERS * len(y_totals) // 2)
    )
    return list(map(combining.join_blocks, zip(*by_block, strict=True))), list(parts)


def _label_units(data: Data, projection: Projection) -> Index:
    """Return each row's sampling unit: its subject, its small level of a factor, or itself."""
    if (groups := data.table.design.groups) is not None:
        return groups
    rows = np.arange(len(data.y))
    level = next((f.level for f in projection.unit_factors if f.n_levels > MAX_INDICATORS), rows)
    return np.where(np.isin(level, find_large_levels(np.bincount(level))), rows, level)


def _sum_analysis(analysis: Analysis, cluster: Index) -> tuple[ClusterAnalysis, Array, Vectors]:
    """Return the analysis by cluster; and by row, its residuals and its covariate basis."""
    if analysis.early_censoring is not None:
        both = np.c_[analysis.responses, analysis.early_censoring]
        raw = analysis.raw_responses.repeat(2, axis=1)
        analysis = attrs.evolve(analysis, responses=both, raw_responses=raw)
    projection, n = analysis.projection, len(analysis.responses)
    roots = np.ones(n, "f") if projection.sqrt_weights is None else projection.sqrt_weights
    cluster = projection.get_unit_labels(cluster)
    signs = np.random.default_rng(0).choice([-1, 1], n) * roots
    norms = np.square(analysis.raw_responses, dtype=float).sum(axis=0)  # the scale of the effects
    scales = np.sqrt(norms / (np.square(analysis.responses, dtype=float).sum(axis=0) + 1e-300))
    y = np.c_[analysis.responses * scales, signs].astype(np.float32, order="C")
    y = projection.residualize_units(projection.residualize_units(y))  # twice, for float32 error

    # The mean of a level that is nested in a cluster cancels in its total; others need indicators.
    nested, indicators = [], []
    for factor in projection.unit_factors:
        level, last_cluster = factor.level, np.empty(factor.n_levels, np.intp)
        last_cluster[level] = cluster
        split = np.flatnonzero(np.bincount(level, last_cluster[level] != cluster))
        if factor.n_levels > MAX_INDICATORS:
            split = np.intersect1d(split, find_large_levels(np.bincount(level)))
        indicators.append((level[:, None] == split) * roots[:, None])
        if len(split) < factor.n_levels:
            nested.append(factor._replace(entries=factor.entries * ~np.isin(level, split)))
    terms = np.hstack([*indicators, roots[:, None]], dtype=np.float32)
    terms = Projection(n, unit_factors=tuple(nested)).residualize_units(terms)
    bases = np.zeros((n, 0), "f"), build_orthonormal_basis(terms), projection.basis
    basis = np.hstack([part for part in bases if part is not None])
    sums = ClusterSums.from_residuals(y, basis, cluster, np.append(norms, 1), (n, n))
    part = ClusterAnalysis.from_sums(analysis.family, analysis.scope, sums)
    return (
        part,
        projection.to_rows(y),
        Vectors.from_values(projection.to_rows(np.c_[basis, np.zeros(n)])),
    )


@kernel
def _sum_sparse(
    bins: Any, source: Index, tables: Array, cluster: Index, y: Array, y_totals: Array, out: Array
) -> None:
    """Write Σ regressor · y by cluster, starting from the value of the implicit zeros."""
    for f, j in enumerate(source):
        table, base = tables[f], tables[f, bins.usual[j]]
        for r in range(len(y_totals)):
            for g in range(N_CLUSTERS):
                out[r, f, g] = base * y_totals[r, g]
        for entry in range(np.uint64(bins.bounds[j]), np.uint64(bins.bounds[j + 1])):
            row, value = np.uint64(bins.rows[entry]), table[bins.codes[entry]] - base
            for r in range(len(y_totals)):
                out[r, f, np.uint64(cluster[row])] += value * y[row, r]
