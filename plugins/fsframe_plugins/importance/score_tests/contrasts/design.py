"""Express each contrast as a response of an analysis, with other classes as nuisance terms."""

from typing import NamedTuple

import attrs
import numpy as np

from fsframe import Context, Data, Index, InputError, Survival, Task
from fsframe.kernels import Array
from fsframe.stats import compute_simes_log_p
from fsframe_plugins.importance.score_tests.analyses import Analysis
from fsframe_plugins.importance.score_tests.least_squares import LinearModel, ResidualNorm
from fsframe_plugins.importance.score_tests.nuisance import Nuisance
from fsframe_plugins.importance.score_tests.periods import pool_times
from fsframe_plugins.importance.score_tests.responses import Family, encode_responses
from fsframe_plugins.numerics.matrices import standardize_columns
from fsframe_plugins.numerics.projection import Factor, Projection, build_orthonormal_basis

_WITHIN_SCOPE, _POOLED_SCOPE, _SERIES_SCOPE = "within subjects", "across subjects", "over time"
_RANK_TOLERANCE = 1e-8  # of a Gram matrix's eigenvalues: above the rounding of float32 residuals
_ESTIMABILITY_TOLERANCE = 1e-3  # a contrast is either in the row space, or off it by about 1
# Empirical: up to this mean autocorrelation of a contrast, within a quarter of a block of time, the
# blocks' scores are nearly independent even for a column that is a random walk.
_MAX_AUTOCORRELATION, _WINDOW_COUNT = 0.3, 40
_MAX_TIME_BLOCKS = 12  # as clusters of rows that share times: about as many as a series has


class ContrastModel(NamedTuple):
    """The contrasts that one analysis can estimate. Each is its norm times its score."""

    analysis: Analysis  # with one response for each contrast
    model: LinearModel
    contrasts: Index  # into `list_contrasts`
    norms: Array
    information: Array  # as `Analysis.information`, times the fraction of the contrast's variance
    noise_norms: list[ResidualNorm]  # pooled, then sandwiches, for noise scaled by sampling weights


def tests_contrasts(data: Data) -> bool:
    """Return whether contrasts replace the tests of association. Two classes have only one."""
    hypothesis = data.hypothesis
    return hypothesis.min_effect > 0 or (hypothesis.reference is not None and data.n_classes > 2)


def list_contrasts(data: Data) -> Index:
    """Return the class or the output of each contrast; −1 for a single numeric target."""
    return np.array(data.hypothesis.compared or Family.from_data(data).classes)


def lists_contrasts(data: Data) -> bool:
    """Return whether the evidence has `effects_by_target`."""
    has_reference = data.hypothesis.reference is not None and data.n_classes > 2
    return has_reference or data.task == Task.SEVERAL


def combine_contrasts(log_p: Array) -> tuple[Array, Index]:
    """Return each row's Simes log p-value, NaN if it has no test, and its leading contrast."""
    is_tested = np.isfinite(log_p)
    combined, leading = compute_simes_log_p(np.nan_to_num(log_p), is_tested * 1.0)
    return np.where(is_tested.any(axis=1), combined, np.nan), leading


def encode_exposures(data: Data) -> Array:
    """Return (rows, m): an indicator of every class, or else the standardized targets."""
    if data.n_classes:
        return np.eye(data.n_classes)[data.y]
    if isinstance(data.target, Survival):
        return encode_responses(data, Family.from_data(data))[1]
    return standardize_columns(data.target.residuals())


def solve_contrasts(gram: Array, exposures: Index, reference: int | None) -> Array:
    """Return (..., contrasts, m) weights of the exposures' scores; 0 if not estimable.

    `gram` is (..., m, m), of the residualized exposures. Without `reference`, a contrast is the
    slope on one of `exposures` alone: for a class, its difference from the rest.
    """
    identity = np.eye(gram.shape[-1])
    if reference is None:
        squares = gram[..., exposures, exposures, None]
        floor = _RANK_TOLERANCE * np.abs(gram).max(axis=(-2, -1), keepdims=True)
        return np.asarray(identity[exposures] / np.where(squares > floor, squares, np.inf))
    contrasts = identity[exposures] - identity[reference]
    weights = contrasts @ np.linalg.pinv(gram, _RANK_TOLERANCE)
    error = np.abs(weights @ gram - contrasts).max(axis=-1, keepdims=True)
    return np.asarray(weights * (error < _ESTIMABILITY_TOLERANCE))


def plan_contrasts(
    analyses: list[Analysis], nuisances: list[Nuisance], data: Data
) -> list[ContrastModel]:
    """Return the models in which any contrast is estimable; `InputError` if one is in none."""
    labels, exposures = list_contrasts(data), encode_exposures(data)
    analyses = [
        _rebuild_by_row(a, nuisances[0], data, a.scope) if a.scope == _WITHIN_SCOPE else a
        for a in analyses
    ]
    models = [m for a in analyses for m in _build_models(a, exposures, labels, data)]
    if (reference := data.hypothesis.reference) is None:
        return models
    if _list_uncovered(models, labels) and analyses and data.table.design.paired:
        pooled = _rebuild_by_row(analyses[-1], nuisances[-1], data, _POOLED_SCOPE)
        models += _build_models(pooled, exposures, labels, data)
    if uncovered := _list_uncovered(models, labels):
        names = np.arange(data.n_classes) if data.labels is None else data.labels
        raise InputError(
            f"reference: class {str(names[uncovered[0]])!r} cannot be compared with "
            f"{str(names[reference])!r}, since the strata or the covariates separate them, or too "
            "few rows remain; name another contrast with positive"
        )
    return models


def choose_models(models: list[ContrastModel], contrast_count: int) -> list[ContrastModel]:
    """Keep one model for each contrast, by the design alone: that in which it varies most."""
    information = np.zeros((len(models) + 1, contrast_count))
    for row, model in zip(information[1:], models, strict=True):
        row[model.contrasts] = model.information
    best = information.argmax(axis=0) - 1
    return [
        model._replace(information=model.information * (best[model.contrasts] == index))
        for index, model in enumerate(models)
        if index in best
    ]


def check_persistence(models: list[ContrastModel], data: Data, context: Context) -> None:
    """Withhold the claim if a contrast over time varies too slowly for its blocks of time."""
    for analysis, _, _, _, information, _ in models:
        if analysis.scope != _SERIES_SCOPE:
            continue
        times = pool_times(np.asarray(data.table.design.order), 1)
        sequence = np.argsort(analysis.projection.get_unit_labels(times), kind="stable")
        responses = analysis.responses[sequence][:, information > 0]
        width = max(2, len(responses) // _WINDOW_COUNT)
        sums = np.cumsum(responses, axis=0, dtype=float)
        ratios = np.square(sums[width:] - sums[:-width]).sum(axis=0) / (width * analysis.df)
        if ((ratios - 1) / (width - 1) > _MAX_AUTOCORRELATION).any():
            context.withhold_claim(
                "the target changes too slowly along order_by for the standard errors of "
                "reference and min_effect to allow for autocorrelation"
            )


def _add_terms(projection: Projection, span: Array, excluded: Array) -> Projection:
    """Add the orthogonal complement of `excluded` in `span`; both are orthonormal bases.

    Its rank is known. A tolerance would take the rounding of a tall table for a further term.
    """
    rotation = np.linalg.svd(span.T.astype(float) @ excluded)[0]
    terms = span @ rotation[:, excluded.shape[1] :].astype(np.float32)
    parts = [part for part in (projection.basis, terms) if part is not None and part.size]
    return attrs.evolve(projection, basis=np.hstack(parts) if parts else None)


def _build_models(
    analysis: Analysis, exposures: Array, labels: Index, data: Data
) -> list[ContrastModel]:
    """Return one model of all classes, or one for each output, whose slope ignores the others."""
    scope, analysis = analysis.scope, analysis.unfiltered or analysis
    analysis = attrs.evolve(analysis, scope=scope)
    if blocks := [block for block in analysis.time_blocks if block.n_levels <= _MAX_TIME_BLOCKS]:
        analysis = attrs.evolve(analysis, clusters=(blocks[0],))  # an effect may vary over time
    # A second pass removes the rounding of long float32 sums, which would exceed `_RANK_TOLERANCE`.
    residuals = analysis.projection.residualize(exposures)
    residuals = analysis.projection.residualize_units(residuals).astype(float)
    indices = np.arange(len(labels))
    if data.task == Task.SEVERAL:
        parts = [(residuals[:, [k]], np.zeros(1, np.intp), indices[[k]]) for k in indices]
    else:
        parts = [(residuals, labels.clip(0), indices)]
    models = (_build_model(analysis, *part, data) for part in parts)
    return [model for model in models if model is not None]


def _build_model(
    analysis: Analysis, residuals: Array, exposures: Index, indices: Index, data: Data
) -> ContrastModel | None:
    if (span := build_orthonormal_basis(residuals)) is None:
        return None
    coordinates = span.T @ residuals
    weights = solve_contrasts(coordinates.T @ coordinates, exposures, data.hypothesis.reference)
    is_estimable = weights.any(axis=1)
    if not is_estimable.any() or analysis.df <= span.shape[1]:
        return None
    norms = np.linalg.norm(vectors := residuals @ weights[is_estimable].T, axis=0)
    basis = np.asarray(build_orthonormal_basis(vectors / norms * np.sqrt(len(vectors))))
    df = analysis.df - span.shape[1] + basis.shape[1]
    analysis = attrs.evolve(
        analysis,
        projection=_add_terms(analysis.projection, span, basis),
        df=df,
        responses=np.asarray(vectors / norms * np.sqrt(df), np.float32, order="C"),
    )
    # The pooled model is a last resort: its variance includes that between subjects.
    information = norms**-4 / df * (1e-12 if analysis.scope == _POOLED_SCOPE else 1)
    model = LinearModel.from_analysis(analysis)
    noise_norms, roots = [model.pooled, *model.sandwiches], analysis.projection.sqrt_weights
    if data.weights is not None and roots is not None:
        noise_norms = [norm.scale_units(roots, model) for norm in noise_norms]
    return ContrastModel(analysis, model, indices[is_estimable], norms, information, noise_norms)


def _list_uncovered(models: list[ContrastModel], labels: Index) -> list[int]:
    covered = {int(index) for model in models for index in model.contrasts}
    return [int(label) for index, label in enumerate(labels) if index not in covered]


def _rebuild_by_row(analysis: Analysis, nuisance: Nuisance, data: Data, scope: str) -> Analysis:
    """Analyze the rows, clustered by subject, without the score tests' weights of subjects.

    Only without subject effects can controls be compared with one of the patients' visits.
    """
    subjects, is_within = np.asarray(data.table.design.groups), scope == _WITHIN_SCOPE
    if is_within and analysis.unfiltered is not None:  # a panel's is unweighted already
        return analysis
    labels = [subjects] * is_within + nuisance.strata or [0 * subjects]
    roots = None if data.weights is None else np.sqrt(data.weights, dtype=np.float32)
    factors = (Factor.from_labels(f, roots) for f in labels)
    projection = Projection(len(subjects), sqrt_weights=roots, unit_factors=tuple(factors))
    projection = projection.with_covariates(nuisance.terms)
    return attrs.evolve(
        analysis,
        projection=projection,
        df=projection.df,
        clusters=(Factor.from_labels(subjects),),
        unfiltered=None,
        scope=scope,
    )
