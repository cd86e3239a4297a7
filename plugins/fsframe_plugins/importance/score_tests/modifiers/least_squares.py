"""Least squares of each feature with the shared variables, in two passes over batches of rows.

The first pass sums each feature's Gram matrix from histograms. The second sums each coefficient's
score by cluster. A feature's variables are those of the design, then the terms of its basis, and
then its value and its curve times each multiplier: the contrasts and the anchors of the modifier.
"""

from typing import NamedTuple

import numpy as np

from fsframe import MISSING_BIN, N_BINS, Index, SparseBins
from fsframe.kernels import Array
from fsframe_plugins.importance.score_tests.cluster_robust import make_cluster_factor
from fsframe_plugins.importance.score_tests.modifiers.design import Batch
from fsframe_plugins.importance.score_tests.modifiers.estimates import ClusterTotals
from fsframe_plugins.importance.score_tests.modifiers.features import FeatureBlock
from fsframe_plugins.numerics.histograms import Vectors, add_sums, sum_by_bin
from fsframe_plugins.numerics.regressors import lookup_bins

_RIDGE = 1e-6  # relative: above the error of float32 sums, since the terms are collinear
N_FACTORS = 2  # the leading terms of a basis that are multiplied: the value and the curve
_MIN_RETAINED = 1e-4  # of a regressor's sum of squares, for its coefficient to be estimable
_MAX_R_SQUARED = 0.75  # a spline explains over 0.8 of a threshold's indicator
_TILE_ENTRIES = 2**17  # of each array in the second pass: cache misses against call overhead


class Regression(NamedTuple):
    """The coefficient of `regressor` in a model of `outcome`, as indices of variables."""

    outcome: int
    regressor: int
    exposure: int  # the regressor's factor other than the modifier
    shared: Index  # the design's variables to adjust for
    others: Index  # further variables to adjust for


class Fit(NamedTuple):
    """A `Regression` for each feature."""

    values: Array  # NaN if not estimable
    n_terms: Array
    residual_maps: Array  # (2, feature, variable): to the regressor's and the model's residuals
    exposure: int


class Moments(NamedTuple):
    """A batch with what the first pass needs of it for every block of features."""

    batch: Batch
    n_multipliers: int
    vectors: (
        Vectors  # the weighted products of the intercept and the multipliers with all variables
    )
    gram: Array

    @classmethod
    def from_batch(cls, batch: Batch, n_multipliers: int) -> "Moments":
        x = batch.variables
        factors = (x[:, : 1 + n_multipliers] * batch.weights[:, None]).astype(np.float32)
        vectors = Vectors.from_values((factors[:, :, None] * x[:, None]).reshape(len(x), -1))
        return cls(batch, n_multipliers, vectors, compute_gram(x, batch.weights))

    def sum_grams(self, block: FeatureBlock, bins: Array | SparseBins) -> tuple[Array, Array]:
        """Return each regressor's Gram matrix and row count, given (columns, rows) `bins`."""
        (x, weights, _), m, tables = self.batch, 1 + self.n_multipliers, block.tables
        q, k = x.shape[1], tables.shape[1]
        sums = sum_by_bin(bins, np.arange(len(block.indices)), self.vectors, N_BINS)[..., : m * q]
        sums = sums[block.column].reshape(-1, N_BINS, m, q)
        values, own, products = tables[:, :N_FACTORS], slice(q, q + k), slice(q + k, None)
        by_multiplier = sums[:, :, 1:].reshape(len(sums), N_BINS, -1)
        p, n_products = len(tables), N_FACTORS * (m - 1)
        gram = np.empty((p, q + k + n_products, q + k + n_products))
        gram[:, own, :q] = tables @ sums[:, :, 0]
        gram[:, products, :q] = (values @ by_multiplier).reshape(p, n_products, q)
        gram[:, own, own] = tables * sums[:, None, :, 0, 0] @ tables.mT
        gram[:, products, own] = (values[:, :, None] * sums[:, None, :, 0, 1:m].mT).reshape(
            p, n_products, N_BINS
        ) @ tables.mT
        pairs = (values[:, :, None] * values[:, None]).reshape(p, -1, N_BINS)
        by_pair = pairs @ sums[:, :, 1:, 1:m].reshape(p, N_BINS, -1)
        by_pair = by_pair.reshape(p, *[values.shape[1]] * 2, m - 1, m - 1).swapaxes(2, 3)
        gram[:, products, products] = by_pair.reshape(p, n_products, n_products)
        gram[:, :q, :q], gram[:, :q, q:] = self.gram, gram[:, q:, :q].mT
        gram[:, own, products] = gram[:, products, own].mT
        column, rows = _locate_missing(bins)
        ends = np.cumsum(n_missing := np.bincount(column, minlength=len(block.indices)))
        for j in np.flatnonzero(n_missing):
            missing = rows[ends[j] - n_missing[j] : ends[j]]
            gram[block.column == j, :q, :q] -= compute_gram(x[missing], weights[missing])
        return gram, len(x) - n_missing[block.column]


def fit_regression(gram: Array, regression: Regression, is_complete: bool) -> Fit:
    """Solve by block elimination. If `is_complete`, all features share the first block."""
    shared = regression.shared
    rest = np.r_[regression.regressor, regression.outcome, regression.others]
    ridge = _RIDGE * (np.einsum("fii->fi", gram) + _RIDGE * gram[:, :1, 0]) + 1e-100
    first = slice(1 if is_complete else None)
    inverse, n_shared = _invert_gram(gram[first, shared[:, None], shared], ridge[first, shared])
    cross = gram[:, shared[:, None], rest]
    coefficients = inverse @ cross
    coefficients += inverse @ (ridge[:, shared, None] * coefficients)  # cancels the ridge's bias
    reduced = gram[:, rest[:, None], rest] - cross.mT @ coefficients
    inverse, n_others = _invert_gram(reduced[:, 2:, 2:], ridge[:, rest[2:]])
    maps = np.zeros((len(gram), gram.shape[1], 2))
    maps[:, rest[:2], [0, 1]], maps[:, rest[2:]] = 1, -inverse @ reduced[:, 2:, :2]
    maps[:, shared] -= coefficients @ maps[:, rest]
    squares, product = (maps[:, None, :, 0] @ gram @ maps)[:, 0].T
    is_estimable = squares > _MIN_RETAINED * gram[:, rest[0], rest[0]] + 1e-100
    values = product / np.where(is_estimable, squares, np.inf)
    maps[..., 1] -= values[:, None] * maps[..., 0]
    values[~is_estimable] = np.nan
    return Fit(values, n_shared + n_others, maps.transpose(2, 0, 1), regression.exposure)


def _compute_r_squared(gram: Array, outcome: int, terms: Index) -> Array:
    """Return the fraction of the centered variable `outcome` that `terms` explain."""
    ridge = _RIDGE * gram[:, :1, 0].repeat(len(terms), axis=1) + 1e-100
    inverse, cross = _invert_gram(gram[:, terms[:, None], terms], ridge)[0], gram[:, outcome, terms]
    explained = np.einsum("fi,fij,fj->f", cross, inverse, cross)
    return np.asarray(explained / (gram[:, outcome, outcome] + 1e-100))


def detect_overlap(gram: Array, contrasts: Index, basis: Index) -> Array:
    """Return whether each feature's `basis` leaves any of the modifier's `contrasts` free to vary.

    If a feature determines the modifier, their product would fit the error of its spline.
    """
    r_squared = [_compute_r_squared(gram, j, basis) for j in contrasts]
    return np.asarray(np.min(r_squared, axis=0) <= _MAX_R_SQUARED)


def sum_clusters(
    batch: Batch, block: FeatureBlock, bins: Array, fits: list[Fit]
) -> tuple[ClusterTotals, ...]:
    """Return the totals of each fit."""
    q, k, (n_rows, p) = (
        batch.variables.shape[1],
        block.tables.shape[1],
        (bins.shape[1], len(block.sd)),
    )
    maps = [fit.residual_maps.astype(np.float32) for fit in fits]
    tables = [(fit.residual_maps[..., None, q : q + k] @ block.tables)[:, :, 0] for fit in fits]
    size, totals = 1 + _TILE_ENTRIES // p, None
    for rows in (slice(start, start + size) for start in range(0, n_rows, size)):
        variables, codes = batch.variables[rows], np.ascontiguousarray(bins[:, rows])
        weights, clusters = batch.weights[rows], make_cluster_factor(batch.cluster[rows])
        factors = [
            lookup_bins(codes, block.column, t) for t in block.tables.swapaxes(0, 1)[:N_FACTORS]
        ]
        present = None if codes.all() else (codes != MISSING_BIN)[block.column].T
        weights, parts = weights.astype(np.float32), []
        for fit, fit_maps, fit_tables in zip(fits, maps, tables, strict=True):
            d, e = residuals = variables @ fit_maps[..., :q].mT
            for values, by_variable, table in zip(residuals, fit_maps, fit_tables, strict=True):
                if table.any():
                    values += lookup_bins(codes, block.column, table)
                for x, slopes in zip(
                    factors, np.hsplit(by_variable[:, q + k :], len(factors)), strict=True
                ):
                    if slopes.any():
                        values += x * (variables[:, 1 : 1 + slopes.shape[1]] @ slopes.T)
            j = fit.exposure
            exposure = np.square(factors[j - q] if j >= q else variables[:, [j]])
            if present is not None:
                residuals *= present
                exposure = exposure * present
            squares = d * d
            pooled = (weights * weights) @ squares, weights @ (exposure * e * e), weights @ exposure
            by_cluster = (clusters.sum_by_level(values, weights) for values in (d * e, squares))
            parts.append(ClusterTotals._make([*by_cluster, np.array(np.broadcast_arrays(*pooled))]))
        totals = tuple(parts) if totals is None else add_sums(totals, tuple(parts))
    return tuple(totals or ())


def _locate_missing(bins: Array | SparseBins) -> tuple[Index, Index]:
    """Return the column and the row of each missing entry, in order of the columns."""
    if not isinstance(bins, SparseBins):
        return np.divmod(np.flatnonzero(bins == MISSING_BIN), bins.shape[1])
    entries = np.flatnonzero(bins.codes == MISSING_BIN)
    return np.searchsorted(bins.bounds, entries, "right") - 1, bins.rows[entries]


def compute_gram(x: Array, weights: Array) -> Array:
    """Return xᵀ diag(weights) x in double precision."""
    return np.asarray(x.T * weights.astype(float) @ x)


def _invert_gram(gram: Array, ridge: Array) -> tuple[Array, Array]:
    """Return the regularized inverse, and the rank."""
    inverse = np.linalg.inv(gram + ridge[..., None] * np.eye(gram.shape[1]))
    return inverse, np.round(gram.shape[1] - np.einsum("fii,fi->f", inverse, ridge))
