"""Score tests on residualized columns: for designs, covariates, weights and small samples."""

from typing import NamedTuple

import attrs
import numpy as np

from fsframe import Context, Data, Index, Mask, Task
from fsframe.kernels import Array
from fsframe_plugins.importance.score_tests import combining, effects
from fsframe_plugins.importance.score_tests.analyses import Analysis
from fsframe_plugins.importance.score_tests.combining import ShapeTests
from fsframe_plugins.importance.score_tests.effects import EffectScale
from fsframe_plugins.importance.score_tests.missingness import ObservedCounts
from fsframe_plugins.importance.score_tests.moderation import SMALL_SAMPLE_DF
from fsframe_plugins.importance.score_tests.residual_effects import EffectFits
from fsframe_plugins.importance.score_tests.responses import Family
from fsframe_plugins.importance.score_tests.score_sums import ScoreSums, compute_score_sums
from fsframe_plugins.importance.score_tests.z_scores import compute_z_scores, count_clusters
from fsframe_plugins.numerics.columns import Columns
from fsframe_plugins.numerics.projection import sum_products
from fsframe_plugins.numerics.regressors import Regressors, RowOrder, build_regressors
from fsframe_plugins.numerics.shapes import GROUPS, LEVEL, N_SHAPES, VALUE
from fsframe_plugins.numerics.spectrum import Spectrum

_MIN_UNITS_FOR_OMNIBUS = 30  # with fewer, shared variance errors invalidate a sum of z²
_ODDS_BY_KURTOSIS = [3.5, 4.5, 8], [9, 1, 0.25]  # empirical: ranks win for heavy tails
_ODDS_BY_DF = [12, 20, SMALL_SAMPLE_DF], [100, 5, 0]  # ranks of 7 rows against 7 give p ≥ 0.0006


class _BlockSums(NamedTuple):
    regressors: Regressors
    sums: ScoreSums
    levels: Spectrum
    cuts: Array
    best: Index  # by column: its strongest response
    fits: EffectFits


def run_residualized_tests(
    columns: Columns, data: Data, analyses: list[Analysis], scale: EffectScale, context: Context
) -> list[ShapeTests]:
    if not analyses:
        return []
    row_order = RowOrder.from_design(data.table.design)
    n_outputs = data.target.values.shape[1] if data.task == Task.SEVERAL else 0

    def sum_block(block: Index) -> list[_BlockSums]:
        shapes, counts = columns.compute_shapes(block)
        regressors, x, present = build_regressors(columns, block, shapes, counts, row_order)
        results = []
        for analysis in analyses:
            sums, residuals = compute_score_sums(analysis, x, present)
            levels = compute_level_spectra(regressors, residuals, sums.retained > 0, block)
            column, varies = regressors.column - block[0], sums.retained > 0
            caps = sums.totals**2 / sums.variances
            table = tabulate_z(sums.z, caps, regressors, column, len(block))
            best = effects.choose_responses(table, analysis.family)
            estimable, chosen, counts = choose_regressors(regressors, column, sums.z, best, varies)
            values = residuals if analysis.unfiltered is None else x
            inputs = regressors, values, present, chosen, best[estimable], counts
            fits = EffectFits.from_regressors(analysis, *inputs, n_outputs)
            results.append(_BlockSums(regressors, sums, levels, shapes.cuts, best, fits))
        return results

    blocks = context.map(sum_block, columns.split_blocks(columns.table.n_rows, min_size=16))
    observed, tests = ObservedCounts.from_columns(columns, data), []
    for analysis, parts in zip(analyses, zip(*blocks, strict=True), strict=True):
        totals: _BlockSums = combining.join_blocks(parts)
        is_small = totals.sums.values is not None
        sizes = totals.fits.estimate_effects(analysis, columns, totals.best, scale, is_small)
        sizes = observed.annotate_effects(sizes, analysis.family)
        odds = observed.compute_missing_odds() if is_small else None
        tests.append(_test_shapes(analysis, totals, sizes)._replace(missing_odds=odds))
    return tests


def count_independent_units(analysis: Analysis) -> int:
    return int(min([analysis.df, *(count_clusters(analysis, c).max() for c in analysis.clusters)]))


def get_testable_family(analysis: Analysis) -> Family:
    allows_joint = count_independent_units(analysis) >= _MIN_UNITS_FOR_OMNIBUS
    return attrs.evolve(analysis.family, joint=analysis.family.joint * allows_joint)


def _test_shapes(analysis: Analysis, totals: _BlockSums, sizes: effects.Effects) -> ShapeTests:
    regressors, sums, levels, cuts, *_ = totals
    column, varies, n_columns = regressors.column, sums.retained > 0, len(cuts)
    caps = sums.totals**2 / sums.variances  # calibration must not raise the mean of a sum of z²
    z = compute_z_scores(analysis, sums, regressors)
    z = tabulate_z(z, caps, regressors, column, n_columns)
    testable = np.zeros((n_columns, N_SHAPES), bool)
    testable[column[varies], regressors.shape[varies]] = True
    n_levels = np.bincount(column, varies & (regressors.shape == LEVEL), n_columns)
    allows_omnibus = count_independent_units(analysis) >= _MIN_UNITS_FOR_OMNIBUS
    testable[:, GROUPS] = (n_levels > 2) & allows_omnibus
    retained, odds = np.zeros((2, n_columns))
    np.maximum.at(retained, column, sums.retained)
    # Covariates are additive in the values, but ranks are robust to heavy tails.
    linear = (regressors.shape == VALUE) & varies
    by_df = np.where(regressors.untied[linear], np.interp(analysis.df, *_ODDS_BY_DF), 0)
    odds[column[linear]] = np.maximum(np.interp(sums.kurtosis[linear], *_ODDS_BY_KURTOSIS), by_df)
    family, information = get_testable_family(analysis), np.sqrt(analysis.information * retained)
    log_p, signs = combining.combine_by_shape(z, testable, family, levels, n_levels)
    return ShapeTests(log_p, signs, testable, information, odds, cuts, sizes)


def tabulate_z(z: Array, caps: Array, regressors: Regressors, column: Index, size: int) -> Array:
    """Arrange by (column, shape, response). Levels give a maximum and a capped sum of squares."""
    table, is_level = np.zeros((size, N_SHAPES, z.shape[1])), regressors.shape == LEVEL
    table[column[~is_level], regressors.shape[~is_level]] = z[~is_level]
    z, weights = z[is_level], 1 - regressors.fraction[is_level, None]
    np.maximum.at(table[:, LEVEL], column[is_level], np.abs(z))
    np.add.at(table[:, GROUPS], column[is_level], weights * np.minimum(z * z, caps[is_level]))
    table[:, GROUPS] **= 0.5
    return table


def compute_level_spectra(regressors: Regressors, x: Array, varies: Mask, block: Index) -> Spectrum:
    """Return the spectrum of each column's level scores, from its residualized indicators `x`."""
    spectra, is_level = np.ones((len(block), 3)), (regressors.shape == LEVEL) & varies
    for column in np.flatnonzero(np.bincount(regressors.column[is_level]) > 2):
        levels = x[:, mask := is_level & (regressors.column == column)]
        weights = (1 - regressors.fraction[mask]) / (sum_products(levels, levels) + 1e-30)
        levels = levels * np.sqrt(weights, dtype="f")
        spectra[column - block[0]] = Spectrum.from_covariance(levels.T @ levels)
    return Spectrum(*spectra.T)


def choose_regressors(
    regressors: Regressors, column: Index, z: Array, response: Index, varies: Mask
) -> tuple[Index, Index, Array]:
    """Return the columns with an effect size, the regressor of each, and its comparison count."""
    eligible = np.flatnonzero(np.isin(regressors.shape, [VALUE, LEVEL]) & varies)
    strength = np.abs(z[eligible, response[column[eligible]]]).round(4)
    eligible = eligible[np.argsort(-strength, kind="stable")]
    estimable, first, n_levels = np.unique(column[eligible], return_index=True, return_counts=True)
    return estimable, eligible[first], combining.count_comparisons(n_levels)
