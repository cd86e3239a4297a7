"""Least squares of the columns' exact values on the contrasts, for dense and sparse tables."""

from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from fsframe import MISSING_BIN, N_BINS, Context, Data, Index, Mask
from fsframe.kernels import Array
from fsframe_plugins.importance.score_tests.combining import join_blocks
from fsframe_plugins.importance.score_tests.contrasts.design import ContrastModel
from fsframe_plugins.importance.score_tests.missingness import (
    count_observed_units,
    residualize_observed,
)
from fsframe_plugins.numerics.columns import Columns
from fsframe_plugins.numerics.projection import Factor, Projection, sum_products
from fsframe_plugins.numerics.regressors import tabulate_regressors
from fsframe_plugins.numerics.shapes import LEVEL, VALUE

_BLOCK_ENTRIES = 2**18  # that a task can keep in the CPU cache
_MIN_INFORMATION = 1e-4  # of a contrast on the observed units; less is an unconverged 0
_MAX_ALIASING = 0.01  # of a contrast with what the observed units cannot estimate


class Variables(NamedTuple):
    """A numeric column as `(x / 2 − center) / scale`, or the indicator of a column's level."""

    column: Index
    level: Array  # −1 for a numeric column
    center: Array
    scale: Array
    untied: Mask  # as in `Regressors`
    is_complete: Mask
    n_observed: Index

    @classmethod
    def from_columns(cls, columns: Columns, block: Index) -> "Variables":
        shapes, counts = columns.compute_shapes(block)
        regressors = tabulate_regressors(block, shapes, counts)[0]
        kept = np.flatnonzero(np.isin(regressors.shape, [VALUE, LEVEL]))
        column, is_level = regressors.column[kept], regressors.shape[kept] == LEVEL
        index = column - block[0]
        return cls(
            column,
            columns.get_levels(column, regressors.level[kept]),
            np.where(is_level, regressors.fraction[kept] / 2, shapes.center[index]),
            np.where(is_level, 0.5, shapes.scale[index]),
            regressors.untied[kept],
            counts[index, MISSING_BIN] == 0,
            (counts.sum(axis=1) - counts[:, MISSING_BIN])[index].astype(np.intp),
        )

    def take(self, indices: Index) -> "Variables":
        return Variables._make(field[indices] for field in self)

    def encode(self, values: Array) -> Array:
        """Convert (variables, rows) `values`, which it overwrites, to (rows, variables)."""
        is_level = self.level >= 0
        codes = values[is_level]
        values[is_level] = np.where(np.isnan(codes), np.nan, codes == self.level[is_level, None])
        values /= 2
        values -= self.center[:, None]
        values /= self.scale[:, None]
        return np.asarray(values.T, np.float32, order="C")


class Fits(NamedTuple):
    """Statistics by variable; the first three also by contrast, for responses of norm 1."""

    scores: Array
    information: Array  # the fraction of the response's sum of squares on the observed units
    sandwiches: Array  # the robust variance of `scores`
    residual_squares: Array
    total_squares: Array
    df: Array
    kurtosis: Array


def fit_variables(
    columns: Columns, data: Data, models: list[ContrastModel], context: Context
) -> tuple[Variables, list[Fits]]:
    """Fit every column that varies, in each of `models`."""
    groups, table = data.table.design.groups, columns.table
    subjects = None if groups is None else Factor.from_labels(groups)

    def fit_dense(variables: Variables) -> list[Fits]:
        x, present = variables.encode(table.take(variables.column).values().T), None
        if not variables.is_complete.all():
            present = (~np.isnan(x)).astype(np.float32)
            np.putmask(x, present == 0, 0)
            if subjects is not None:  # so that a subject's mean is that of its observed rows
                means = subjects.compute_means(x) / subjects.compute_means(present).clip(1e-9)
                x += (1 - present) * means[subjects.level]
        return [_fit_dense(model, x.copy(), present) for model in models]

    def fit_sparse(variables: Variables) -> list[Fits]:
        origin = table.take(variables.column).origin
        assert origin is not None
        x = sparse.csc_array(origin.sparse(), dtype=float, copy=True)
        x.data = x.data / 2 / np.repeat(variables.scale, np.diff(x.indptr))
        return [_fit_sparse(model, x) for model in models]

    def fit_task(task: tuple[Any, Index]) -> list[Fits]:
        return list(task[0](variables.take(task[1])))

    blocks = columns.split_blocks(4 * N_BINS)
    variables = join_blocks(context.map(lambda j: Variables.from_columns(columns, j), blocks))
    variables = variables.take(np.flatnonzero(~data.covariates[variables.column]))
    is_sparse = variables.is_complete & (variables.level < 0) & table.stays_sparse
    width = max(16, _BLOCK_ENTRIES // table.n_rows)
    tasks = [
        (function, indices[start : start + size])
        for function, indices, size in [
            (fit_sparse, np.flatnonzero(is_sparse), len(blocks[0])),
            (fit_dense, np.flatnonzero(~is_sparse & variables.is_complete), width),
            (fit_dense, np.flatnonzero(~variables.is_complete), width),
        ]
        for start in range(0, len(indices), size)
    ]
    if not tasks:
        return variables, []
    fits = list(map(join_blocks, zip(*context.map(fit_task, tasks), strict=True)))
    return variables.take(np.concatenate([indices for _, indices in tasks])), fits


def _fit_sparse(contrast_model: ContrastModel, x: Any) -> Fits:
    model, squared = contrast_model.model, x.data * x.data
    scores, residual_squares, sandwiches = model.fit_columns(x)
    squares, fourths = (np.add.reduceat(v, x.indptr[:-1]) for v in (squared, squared * squared))
    kurtosis = x.shape[0] * fourths / squares**2  # of the values: an approximation
    df = np.full(len(scores), float(model.df))
    return Fits(scores, np.ones_like(scores), sandwiches, residual_squares, squares, df, kurtosis)


def _fit_dense(contrast_model: ContrastModel, x: Array, present: Array | None) -> Fits:
    analysis, model = contrast_model.analysis, contrast_model.model
    projection, clusters = analysis.projection, next(iter(analysis.clusters), None)
    responses = analysis.responses / np.float32(np.sqrt(analysis.df))
    span = model.basis[:, model.df - analysis.df :].astype(np.float32)
    total_squares = sum_products(x, x) * len(responses) / len(x)
    x, df = projection(x), np.full(x.shape[1], float(model.df))
    if present is None:
        n_units, weights = np.full(len(df), float(len(x))), [r[:, None] for r in responses.T]
        scores, information = (x.T @ responses).astype(float), np.ones((len(df), len(weights)))
        x -= span @ (span.T @ x)
    else:
        if projection.average is not None:
            present = (projection.average.compute_means(present) > 0).astype(np.float32)
        n_units, lost_df = count_observed_units(projection, present)
        df -= lost_df
        x, weights, scores, information = _fit_observed(projection, span, responses, x, present)
    sandwiches = np.empty(scores.shape)
    for k, (weight, norm) in enumerate(zip(weights, model.sandwiches, strict=True)):
        totals = weight * x
        totals = clusters.sum_by_level(totals, np.ones(len(totals))) if clusters else totals
        sandwiches[:, k] = sum_products(totals, totals) / norm.retained_fraction
    squared, squares = x * x, sum_products(x, x)
    kurtosis = n_units * sum_products(squared, squared) / (squares**2 + 1e-300)
    return Fits(scores, information, sandwiches, squares, total_squares, df, kurtosis)


def _fit_observed(
    projection: Projection, span: Array, responses: Array, x: Array, present: Array
) -> tuple[Array, list[Array], Array, Array]:
    """Fit `span` to each column's `present` units.

    Return the residuals, each contrast's weights of the units, the scores and the information.
    """
    factor, *others = projection.unit_factors
    entries = present * factor.entries[:, None]
    sizes = factor.sum_by_level(entries, factor.entries) + np.float32(1e-30)

    def refit(residuals: Array) -> Array:
        if others or projection.basis is not None:
            # Restart the solver once: an estimate needs more precision than a score test.
            residuals = np.broadcast_to(residuals, present.shape).astype(np.float32, order="C")
            for _ in range(2):
                residuals = residualize_observed(projection, residuals, present)
            return np.asarray(residuals * present)
        observed = residuals * present  # a single factor has a closed form
        fitted = (factor.sum_by_level(observed, factor.entries) / sizes).take(factor.level, axis=0)
        fitted *= entries
        return np.asarray(np.subtract(observed, fitted, out=observed))

    def combine_terms(coefficients: Array) -> Array:
        return np.asarray(np.einsum("tuc,tc->uc", terms, coefficients.T.astype("f", order="C")))

    x, terms = refit(x), np.array([refit(term[:, None]) for term in span.T])
    gram = np.array([[sum_products(a, b) for a in terms] for b in terms]).T
    inverse, contrasts = np.linalg.pinv(gram, _MIN_INFORMATION), span.T.astype(float) @ responses
    slopes = np.einsum("cst,tc->cs", inverse, [sum_products(term, x) for term in terms])
    variances = np.einsum("sk,cst,tk->ck", contrasts, inverse, contrasts)
    is_estimable = np.abs(gram @ inverse @ contrasts - contrasts).max(axis=1) < _MAX_ALIASING
    information = 1 / np.where(is_estimable & (variances * _MIN_INFORMATION < 1), variances, np.nan)
    weights = [combine_terms(inverse @ contrast) for contrast in contrasts.T]
    return x - combine_terms(slopes), weights, slopes @ contrasts + 0 * information, information
