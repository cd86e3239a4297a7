"""Each feature's regressors, and a flexible basis of its main effect, as tables over its bins."""

from typing import NamedTuple

import numpy as np

from fsframe import MISSING_BIN, N_BINS, Index
from fsframe.kernels import Array
from fsframe_plugins.numerics.columns import Columns
from fsframe_plugins.numerics.shapes import TREND

_MAX_LEVELS = 24  # the most frequent ones are tested; each costs a regression


class FeatureBlock(NamedTuple):
    """A regressor is a numeric column's value, or the indicator of a level. Both have variance 1.

    A basis has a curve as its second term. That is tested only in a model of the target, since
    effects that add up in a feature's values do not add up in its ranks or curves.
    """

    indices: Index  # of the block's columns
    column: Index  # by regressor, in `indices`
    level: Index  # the code of its level, or −1
    sd: Array
    tables: Array  # (regressor, term, bin): its value, its curve, and then the rest of the basis

    @classmethod
    def from_columns(cls, columns: Columns, indices: Index, n_knots: int) -> "FeatureBlock":
        """With 0 `n_knots`, the basis is the value alone."""
        (shapes, counts), is_nominal = columns.compute_shapes(indices), columns.categorical[indices]
        counts[:, MISSING_BIN] = 0
        n_used, by_size = np.count_nonzero(counts, axis=1), np.argsort(-counts, kind="stable")
        n_regressors = np.where(is_nominal & (n_used > 2), n_used.clip(max=_MAX_LEVELS), 1)
        column = np.repeat(np.arange(len(indices)), n_regressors)
        rank = np.arange(len(column)) - np.searchsorted(column, column)
        last_bins = N_BINS - 1 - (counts[:, ::-1] > 0).argmax(axis=1)
        bins = np.where(n_used[column] > 2, by_size[column, rank], last_bins[column])
        counts, is_level = counts[column], is_nominal[column]
        medians = np.where(counts > 0, columns.get_medians(indices)[column], 0)
        values = np.where(is_level[:, None], np.arange(N_BINS) == bins[:, None], medians)
        values, sd = _standardize_tables(values, counts)
        tables = values[:, None]
        if n_knots:
            scores = shapes.contrasts[column, TREND]
            basis = _build_hats(scores, counts, max(n_knots, n_regressors.max()), n_knots)
            levels = by_size[column[is_level], : basis.shape[1], None]
            basis[is_level] = levels == np.arange(N_BINS)
            squares = _standardize_tables(values**2, counts)[0]
            has_curve = ~is_level & (n_used[column] > 2)
            curves = _standardize_tables(np.abs(scores) * has_curve[:, None], counts)[0]
            tables = np.concatenate([tables, curves[:, None], squares[:, None], basis], axis=1)
            tables[..., MISSING_BIN] = 0
            # The rest is orthogonal to the value, whose coefficient thus remains the overall slope.
            fractions = counts / np.maximum(counts.sum(axis=1, keepdims=True), 1)
            tables[:, 1:] -= tables[:, 1:] @ (fractions * values)[..., None] * values[:, None]
        return cls(indices, column, columns.get_levels(indices[column], bins), sd, tables)


def _standardize_tables(tables: Array, counts: Array) -> tuple[Array, Array]:
    """Return the tables with variance 1, or 0 if they are constant; and their deviations."""
    fractions = counts / np.maximum(counts.sum(axis=1, keepdims=True), 1)
    tables = np.asarray(tables, float)
    largest = np.abs(tables * (counts > 0)).max(axis=1, keepdims=True) + 1e-300  # against overflow
    tables = tables / largest
    tables = (tables - (fractions * tables).sum(axis=1, keepdims=True)) * (counts > 0)
    sd = np.sqrt((fractions * tables**2).sum(axis=1, keepdims=True))
    return tables / np.where(sd > 1e-14, sd, np.inf), (sd * largest)[:, 0]


def _build_hats(scores: Array, counts: Array, width: int, n_knots: int) -> Array:
    """Return linear B-splines at even steps of the normal scores, padded with zeros to `width`."""
    used = np.where(counts > 0, scores, 0)
    low, span = used.min(axis=1, keepdims=True), np.ptp(used, axis=1, keepdims=True) + 1e-12
    position = ((scores - low) / span).clip(0, 1) * (n_knots - 1)
    return np.asarray(np.maximum(1 - np.abs(position[:, None] - np.arange(width)[:, None]), 0))
