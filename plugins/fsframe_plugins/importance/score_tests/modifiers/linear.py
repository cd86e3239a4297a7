"""Test the product of each feature, the target and the modifier, on the scale of means.

Effects can add up in two directions: feature = a(target) + b(modifier), or target = f(feature) +
g(modifier). Neither implies the other, so the design chooses, or else both must be rejected.
"""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from scipy import special

from fsframe import N_BINS, Context, Data, Index, Rows, SparseBins
from fsframe.kernels import Array
from fsframe_plugins.importance.score_tests.combining import join_blocks
from fsframe_plugins.importance.score_tests.modifiers import least_squares
from fsframe_plugins.importance.score_tests.modifiers.design import Design, read_sample
from fsframe_plugins.importance.score_tests.modifiers.estimates import Estimates, stack_estimates
from fsframe_plugins.importance.score_tests.modifiers.evidence import Coefficients, Scale
from fsframe_plugins.importance.score_tests.modifiers.features import FeatureBlock
from fsframe_plugins.importance.score_tests.modifiers.least_squares import Moments, Regression
from fsframe_plugins.importance.score_tests.modifiers.modifier import count_knots
from fsframe_plugins.importance.score_tests.modifiers.sparse import Grams
from fsframe_plugins.numerics.columns import Columns
from fsframe_plugins.numerics.histograms import add_sums

_RANDOMIZATION_ALPHA = 0.01  # for all features together; a false alarm only costs some power
_BLOCK_ENTRIES = 2**20  # of the histograms of a block of columns
_MAX_BLOCK_COLUMNS = 64
_MAX_SPARSE_VARIABLES = 128  # with more, a Gram matrix for each cluster exceeds 32 MB


class _BlockResult(NamedTuple):
    column: Index
    level: Index
    sd: Array
    n_observed: Array
    imbalance: Array  # (regressor, test): |z| of its value and its curve against the modifier
    estimates: Estimates  # (regressor, response, model)


def fit_linear_models(data: Data, design: Design, context: Context) -> Coefficients:
    """Regress the features on a fixed target; else the target, or both if neither is exogenous."""
    result = _fit_direction(data, design, context, of_target=not design.is_target_fixed)
    fields, sd = (result.column, result.level, result.n_observed), result.sd + 1e-100
    if design.is_target_fixed:
        units = sd[:, None] / design.scale
        return Coefficients(*fields, Scale.FEATURE, result.estimates, units, 2 * np.log(sd))
    split = [len(design.select("contrasts", "anchors"))]
    trends, curves = map(
        Estimates._make, zip(*(np.split(f, split, 2) for f in result.estimates), strict=True)
    )
    fits = Coefficients(*fields, Scale.TARGET, trends, design.scale / sd[:, None])
    if 2 * special.ndtr(-result.imbalance.max()) * result.imbalance.size > _RANDOMIZATION_ALPHA:
        return fits._replace(curves=curves)
    of_features = _fit_direction(data, design, context, of_target=False).estimates
    return fits._replace(scale=Scale.BOTH, also_required=of_features)


def _fit_direction(data: Data, design: Design, context: Context, of_target: bool) -> _BlockResult:
    columns, candidates = Columns.from_table(data.table), np.flatnonzero(~data.covariates)
    design = design.drop_target_terms() if of_target else design
    n_multipliers = len(design.select("contrasts", "anchors")) * of_target
    n_variables = len(design.select(*design.columns))
    n_entries = N_BINS * (1 + n_multipliers) * n_variables
    width = np.clip(_BLOCK_ENTRIES // n_entries, 1, _MAX_BLOCK_COLUMNS)
    indices = np.array_split(candidates, -(-len(candidates) // width))
    n_knots = count_knots(len(data.y)) * of_target
    tabulate = partial(FeatureBlock.from_columns, columns, n_knots=n_knots)
    if (stream := data.stream) is None:
        moments = Moments.from_batch(design.encode(read_sample(data)), n_multipliers)
        get_bins: Callable[[Index], Array | SparseBins] = columns.get_bins
        sum_clusters: Callable[..., Any] = least_squares.sum_clusters
        if isinstance(codes := columns.codes, SparseBins) and n_variables <= _MAX_SPARSE_VARIABLES:
            sum_clusters = Grams.from_batch(moments.batch, design.columns["responses"]).sum_clusters
            get_bins = partial(
                codes.take(columns.source, None, len(data.y)).take, rows=None, n_rows=len(data.y)
            )

        def fit_block(j: Index) -> _BlockResult:
            return _fit_blocks(
                data, design, [tabulate(j)], lambda f: f(moments, get_bins), sum_clusters
            )

        return join_blocks(context.map(fit_block, indices))
    bin_values, covariates = data.table.normal_cuts(), np.flatnonzero(data.covariates)

    def reduce_stream(function: Callable[..., Any]) -> Any:
        def map_rows(rows: Rows) -> Any:
            batch = design.encode(rows._replace(values=rows.values[covariates]))
            bins = bin_values(rows.values)
            return function(Moments.from_batch(batch, n_multipliers), lambda j: bins[j])

        return stream.reduce(map_rows, add_sums, keyed=True)

    return _fit_blocks(
        data, design, [*map(tabulate, indices)], reduce_stream, least_squares.sum_clusters
    )


def list_feature_models(data: Data, design: Design, x: int) -> list[Regression]:
    """List the models of the variable `x`: by response, each contrast and then each anchor."""
    responses, models = design.columns["responses"], []
    products = design.columns["products"].reshape(len(responses), -1)
    by_anchor = design.columns["anchor_products"].reshape(len(responses), -1)
    nuisance = design.select("nuisance")
    shared = design.select(
        "nuisance", "target_basis", "mean_nuisance", "mean_target_basis", "mean_products"
    )
    for r, response in enumerate(responses):
        # Against a reference, every other class has its own slope.
        is_free = (responses != response) & (data.hypothesis.reference is not None)
        for j in products[r]:
            others = products[is_free].ravel()
            models.append(Regression(x, j, response, shared, others))
        for j in by_anchor[r]:
            others = np.r_[by_anchor[r][by_anchor[r] != j], by_anchor[is_free].ravel()]
            models.append(Regression(x, j, response, nuisance, others))
    return models


def _list_target_models(design: Design, x: int, n_terms: int) -> list[Regression]:
    """List the models of the target in the same order, and then the feature's curve by contrast."""
    basis, models = x + np.arange(n_terms), []
    products, by_anchor = (basis[-1] + design.columns[name] for name in ("contrasts", "anchors"))
    shared = design.select("nuisance", "mean_nuisance")
    for y in design.columns["responses"]:
        models += [Regression(y, j, x, shared, basis) for j in products]
        models += [
            Regression(y, j, x, shared, np.r_[basis[1:], by_anchor[by_anchor != j]])
            for j in by_anchor
        ]
        curves = products + len(products) + len(by_anchor)
        models += [Regression(y, j, x + 1, shared, basis) for j in curves]
    return models


def _fit_blocks(
    data: Data,
    design: Design,
    blocks: list[FeatureBlock],
    reduce: Callable[..., Any],
    sum_clusters: Callable[..., Any],
) -> _BlockResult:
    """`reduce` sums a function of a batch's moments and its bins by column, over all batches."""
    x, n_rows = len(design.select(*design.columns)), (data.stream or data.table).n_rows
    grams = reduce(
        lambda moments, bins: tuple(moments.sum_grams(b, bins(b.indices)) for b in blocks)
    )
    fits = []
    for block, (gram, n_observed) in zip(blocks, grams, strict=True):
        n_terms, is_complete = block.tables.shape[1], bool((n_observed == n_rows).all())
        models = (
            _list_target_models(design, x, n_terms)
            if n_terms > 1
            else list_feature_models(data, design, x)
        )
        fits.append([least_squares.fit_regression(gram, model, is_complete) for model in models])
        if n_terms > 1:
            contrasts = design.columns["contrasts"][: design.modifier.n_differences]
            has_overlap = least_squares.detect_overlap(gram, contrasts, x + np.arange(n_terms))
            for fit in fits[-1]:
                fit.values[~has_overlap] = np.nan
    totals = reduce(
        lambda moments, bins: tuple(
            sum_clusters(moments.batch, block, bins(block.indices), block_fits)
            for block, block_fits in zip(blocks, fits, strict=True)
        )
    )
    results, has_subjects = [], data.table.design.groups is not None
    for block, (gram, n_observed), *by_model in zip(blocks, grams, fits, totals, strict=True):
        estimates = []
        for fit, sums in zip(*by_model, strict=True):
            # A residual holds its subject's intercept, which the totals cancel but the floor lacks.
            has_floor = not has_subjects or (fit.exposure >= x and data.n_classes > 0)
            estimates.append(sums.estimate(fit.values, fit.n_terms, n_observed, has_floor))
        own, contrasts = x + np.arange(min(2, block.tables.shape[1])), design.columns["contrasts"]
        norms = np.sqrt(np.einsum("fii->fi", gram).clip(1e-100))
        r = gram[:, own[:, None], contrasts] / norms[:, own, None] / norms[:, None, contrasts]
        imbalance = np.abs(r).reshape(len(r), -1) * np.sqrt(n_observed)[:, None]
        fields = block.indices[block.column], block.level, block.sd, n_observed, imbalance
        results.append(_BlockResult(*fields, stack_estimates(estimates, len(design.classes))))
    return join_blocks(results)
