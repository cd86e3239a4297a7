"""Test effect modification on the log hazard: a Cox model for each feature."""

import numpy as np

from fsframe import MISSING_BIN, N_BINS, Context, Data, Index, Rows, Survival
from fsframe.kernels import Array
from fsframe.stats import Cox
from fsframe_plugins.importance.score_tests.combining import join_blocks
from fsframe_plugins.importance.score_tests.modifiers.design import Design, read_sample
from fsframe_plugins.importance.score_tests.modifiers.estimates import Estimates
from fsframe_plugins.importance.score_tests.modifiers.evidence import Coefficients, Scale
from fsframe_plugins.importance.score_tests.modifiers.features import FeatureBlock
from fsframe_plugins.importance.score_tests.modifiers.least_squares import detect_overlap
from fsframe_plugins.importance.score_tests.modifiers.modifier import Modifier, count_knots
from fsframe_plugins.numerics.columns import Columns

_TOLERANCE = 1e-3  # of the part of a functional outside the range of the information matrix
_EVENTS_PER_UNIT = 4  # as for the covariates: a Wald test is biased with few events for each term


def fit_cox_models(data: Data, target: Survival, design: Design, context: Context) -> Coefficients:
    """Each arm has its own baseline hazard, so the treatment need not be proportional."""
    columns, sample = Columns.from_table(data.table), read_sample(data)
    variables, groups = design.encode(sample).variables.astype(float), sample.subjects
    nuisance, contrasts, anchors = (
        variables[:, design.columns[name]] for name in ("nuisance", "contrasts", "anchors")
    )
    strata = anchors.argmax(axis=1) * (not len(design.modifier.knots))
    if design.unit_factor is not None:
        strata += anchors.shape[1] * np.asarray(design.encode_covariates(sample)[1])
    n_events = int(target.strata.sum())
    df = min(n_events, n_events if groups is None else len(np.unique(groups))) - 2

    n_differences = design.modifier.n_differences
    functionals = _build_functionals(design.modifier, anchors.mean(axis=0), sample)

    def fit_regressor(basis: Array, rows: Index) -> Array:
        """Return (2, estimates): the value and variance of each contrast, then each anchor."""
        x, subset = basis[rows, :1], target.take(rows)
        main = np.c_[np.ones(len(rows)), contrasts[rows, :n_differences], basis[rows]]
        indices = np.split(np.arange(1, main.shape[1]), [n_differences])
        if not (
            subset.strata.any() and x.any() and detect_overlap((main.T @ main)[None], *indices)
        ):
            return np.full((2, functionals.shape[1]), np.nan)
        weights, clusters = (None if v is None else v[rows] for v in (data.weights, groups))
        terms = np.hstack([nuisance[rows], basis[rows, 1:], x, x * contrasts[rows]])
        return _estimate_functionals(
            subset.cox(terms, strata[rows], weights), functionals, clusters
        )

    def fit_block(indices: Index) -> Coefficients:
        n_knots = count_knots(n_events // _EVENTS_PER_UNIT)
        block = FeatureBlock.from_columns(columns, indices, n_knots)
        bins = columns.get_bins(indices)[block.column]
        pairs = zip(block.tables, bins, strict=True)
        fits = [fit_regressor(table.T[b], np.flatnonzero(b != MISSING_BIN)) for table, b in pairs]
        values, variances = np.stack(fits, axis=1)[:, :, None]
        estimates = Estimates(values, variances, np.full(values.shape, max(df, 1)))
        fields = indices[block.column], block.level, np.count_nonzero(bins, axis=1)
        units = 1 / np.where(block.sd > 0, block.sd, np.nan)[:, None]
        return Coefficients(*fields, None, estimates, units)

    blocks = [j[~data.covariates[j]] for j in columns.split_blocks(32 * N_BINS)]
    parts = context.map(fit_block, [j for j in blocks if len(j)])
    return join_blocks(parts)._replace(scale=Scale.HAZARD)


def _build_functionals(modifier: Modifier, fractions: Array, sample: Rows) -> Array:
    """Map the coefficients of x and x · contrasts to each contrast, then the slope at each anchor.

    `fractions` are the arms' fractions of the rows.
    """
    mean = modifier.encode(sample.values[modifier.position])[0].mean(axis=0)
    at_anchors = np.c_[np.ones(len(fractions)), modifier.encode(modifier.anchors)[0] - mean].T
    if len(fractions) == 2:
        return np.hstack([np.eye(len(at_anchors))[:, 1:], at_anchors])
    against_rest = (np.eye(len(fractions)) - fractions[:, None]) / (1 - fractions)
    return np.hstack([at_anchors @ against_rest, at_anchors])


def _estimate_functionals(model: Cox, functionals: Array, clusters: Array | None) -> Array:
    """Return the values and variances of linear functions of the last coefficients, or NaN.

    With clusters or weights, a variance is the larger of the model-based and the sandwich estimate.
    """
    functionals = np.pad(functionals, ((model.covariates.shape[1] - len(functionals), 0), (0, 0)))
    influence = model.covariates @ (model.inverse_information @ functionals)
    weights = np.broadcast_to(model.weights[:, None], influence.shape)
    risk = np.exp(model.log_risk)[:, None]
    _, hessian, scores = model.risk_sets.compute_derivatives(risk, influence, weights)
    values, variances = model.log_risk @ hessian, (influence * hessian).sum(axis=0)
    if clusters is not None:
        labels = np.unique(clusters, return_inverse=True)[1]
        scores = np.transpose([np.bincount(labels, column) for column in scores.T])
    if clusters is not None or np.ptp(model.weights):
        sandwich = np.square(scores).sum(axis=0) * len(scores) / max(len(scores) - 1, 1)
        variances = np.maximum(variances, sandwich)
    is_estimable = np.abs(model.covariates.T @ hessian - functionals).max(axis=0) < _TOLERANCE
    return np.where(is_estimable, [values, variances], np.nan)
