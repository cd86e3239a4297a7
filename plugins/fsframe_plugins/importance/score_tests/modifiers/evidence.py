"""Combine each column's coefficients of modification into its evidence."""

from enum import StrEnum, auto
from typing import Any, NamedTuple

import numpy as np
from scipy import special

from fsframe import Data, Evidence, Index, Pattern
from fsframe.kernels import Array
from fsframe.stats import compute_simes_log_p, compute_threshold_log_p
from fsframe_plugins.importance.score_tests.effects import SIDES
from fsframe_plugins.importance.score_tests.moderation import moderate_variances
from fsframe_plugins.importance.score_tests.modifiers.design import Design
from fsframe_plugins.importance.score_tests.modifiers.estimates import Estimates
from fsframe_plugins.importance.score_tests.modifiers.modifier import CURVATURE_PRIOR


class Scale(StrEnum):
    """The mean in which effects add up under the null hypothesis."""

    FEATURE = auto()
    TARGET = auto()
    BOTH = auto()  # either of those; effects are on the target
    HAZARD = auto()
    COUNTS = auto()


class Coefficients(NamedTuple):
    """By regressor, in order of the columns."""

    column: Index
    level: Index
    n_observed: Array
    scale: Scale | None
    estimates: Estimates  # (regressor, response, each contrast and then each anchor)
    units: Array  # (regressor, response): converts those to raw units
    log_scale: Array | None = None  # if set, variances are moderated on this scale
    also_required: Estimates | None = None  # of the other direction, which must be significant too
    curves: Estimates | None = None  # of the feature's curvature, by contrast


def build_evidence(fits: Coefficients, data: Data, design: Design) -> Evidence:
    """Return the evidence of `np.unique(fits.column)`.

    `effects_by_target` is by anchor, within each compared class if there are several.
    """
    hypothesis, modifier = data.hypothesis, design.modifier
    values, variances, df = fits.estimates
    if fits.log_scale is not None:
        variances, df = _moderate_estimates(fits.estimates, fits.log_scale)
    units = fits.units[..., None] if hypothesis.is_raw or fits.scale == Scale.COUNTS else 1
    values, errors, n_contrasts = values * units, np.sqrt(variances) * units, len(modifier.priors)
    log_p = _compute_log_p(values, errors, df, hypothesis.min_effect)[..., :n_contrasts]
    if fits.also_required is not None:
        other, other_variances, other_df = (f[..., :n_contrasts] for f in fits.also_required)
        log_p = np.maximum(log_p, _compute_log_p(other, np.sqrt(other_variances), other_df, 0))
    priors = modifier.priors
    if fits.curves is not None:
        curve_log_p = _compute_log_p(
            fits.curves.values, np.sqrt(fits.curves.variances), fits.curves.df, 0
        )
        log_p = np.concatenate([log_p, curve_log_p], axis=2)
        priors = np.r_[(1 - CURVATURE_PRIOR) * priors, CURVATURE_PRIOR * priors]
    is_difference = np.arange(len(priors)) < modifier.n_differences
    is_compared = np.isin(design.classes, hypothesis.compared or design.classes)
    priors = is_compared[:, None] * priors * (is_difference | (hypothesis.min_effect == 0))
    priors = priors * np.isfinite(log_p)
    is_tested, log_p = np.asarray(priors.any(axis=(1, 2))), np.nan_to_num(log_p)
    by_test = (field.reshape(len(log_p), -1) for field in (log_p, priors + 1e-300))
    combined, leading = compute_simes_log_p(*by_test)

    # A categorical column is represented by its strongest level, with Bonferroni's adjustment.
    order = np.lexsort((combined, ~is_tested, fits.column))
    _, first, n_levels = np.unique(fits.column[order], return_index=True, return_counts=True)
    best = order[first]
    combined, is_tested = np.minimum(combined[best] + np.log(n_levels), 0), is_tested[best]
    response, leading = np.divmod(leading[best], len(is_difference))
    contrast = np.where(is_difference[leading], leading, 0)
    n_comparisons = n_levels * is_compared.sum() * modifier.n_differences

    def build_intervals(index: tuple[Any, ...], tails: Any) -> Array:
        margins = -special.stdtrit(df[index], tails) * errors[index]
        return np.asarray(values[index][..., None] + margins[..., None] * SIDES)

    listed = response[:, None]
    if len(hypothesis.compared) > 1:
        listed = np.searchsorted(design.classes, hypothesis.compared)
    by_anchor = build_intervals(np.s_[best[:, None], listed, n_contrasts:], 0.025)
    patterns = np.where(is_difference[leading], Pattern.INTERACTION, Pattern.CURVED)
    scopes = [f"at {modifier.name} = {label} than at the others" for label in modifier.labels]
    if len(scopes) == 2:
        scopes = [f"at {modifier.name} = {modifier.labels[1]} than at {modifier.labels[0]}"]
    return Evidence(
        scores=np.where(is_tested, 0 - combined, 0),
        p_values=np.where(is_tested, np.exp(combined), np.nan),
        effects=build_intervals((best, response, contrast), 0.025 / n_comparisons),
        effects_by_target=by_anchor.reshape(len(best), -1, len(SIDES)),
        patterns=np.where(is_tested, patterns, ""),
        classes=design.classes[response],
        levels=fits.level[best].astype(np.intp),
        scopes=np.array(scopes)[contrast],
        n_observed=fits.n_observed[best].astype(np.intp),
    )


def _compute_log_p(values: Array, errors: Array, df: Array, threshold: float) -> Array:
    """Return NaN where a coefficient or its error is."""
    log_p, is_finite = np.full(values.shape, np.nan), np.isfinite(values * errors)
    estimates = values[is_finite], errors[is_finite], df[is_finite]
    log_p[is_finite] = compute_threshold_log_p(*estimates, threshold)
    return log_p


def _moderate_estimates(estimates: Estimates, log_scale: Array) -> tuple[Array, Array]:
    """Return the variances and their df, moderated across the features for each coefficient."""
    variances, df = estimates.variances.copy(), estimates.df.copy()
    for r, k in np.ndindex(variances.shape[1:]):
        j = np.isfinite(estimates.values[:, r, k] * variances[:, r, k])
        index = j, r, slice(k, k + 1)
        variances[index], df[index] = moderate_variances(
            variances[index], df[index], log_scale[j], j[j]
        )
    return variances, df
