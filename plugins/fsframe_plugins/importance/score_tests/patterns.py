"""Classify each column's tests into a pattern, and choose the effect size to report."""

from collections.abc import Sequence

import attrs
import numpy as np

from fsframe import Evidence, Index, Pattern
from fsframe.kernels import Array
from fsframe_plugins.importance.score_tests.combining import ShapeTests
from fsframe_plugins.importance.score_tests.responses import Family
from fsframe_plugins.numerics.partners import PAIR
from fsframe_plugins.numerics.shapes import HIGH, LOW, MISSING, N_SHAPES, SPREAD, TREND, VALUE

# These affect the reported pattern and effect, never a p-value. The first two are empirical.
_DECISIVE = 7  # the −log p at which a test overrides the default choice
_TREND_PREFERENCE = 0.6  # a trend with this fraction of the leading log p is reported instead
_LOG_ALPHA = np.log(0.05)


def build_evidence(
    tests: Sequence[ShapeTests], families: dict[str, Family], log_p: Array, leading: Index
) -> Evidence:
    """Build it from `families` by scope, and each column's `leading` (analysis, shape) index."""
    column, (analysis, shape) = np.arange(len(leading)), np.divmod(leading, N_SHAPES)
    analysis = _choose_analysis(tests, analysis)

    def select_reported(parts: Sequence[Array]) -> Array:
        return parts[0] if len(parts) == 1 else np.asarray(np.array(parts)[analysis, column])

    by_field = zip(*((*t.effects[:4], t.log_p, t.signs, t.testable) for t in tests), strict=True)
    effects, by_target, _, levels, shape_log_p, signs, testable = map(select_reported, by_field)
    n_observed, sole_classes = tests[0].effects.n_observed, tests[0].effects.sole_class
    patterns = _classify_shapes(shape, shape_log_p, signs, testable, effects[:, 0], levels >= 0)
    if sole_classes is not None:
        patterns = np.where((sole_classes >= 0) & (patterns != ""), Pattern.MISSINGNESS, patterns)
    responses = list(zip(families.values(), (t.effects.response for t in tests), strict=True))
    return Evidence(
        scores=0 - log_p,
        p_values=np.exp(log_p),
        effects=effects,
        effects_by_target=by_target if by_target.size else None,
        patterns=patterns,
        classes=select_reported([family.classes[response] for family, response in responses]),
        levels=levels.astype(np.intp),
        lags=select_reported([family.lags[response] for family, response in responses]),
        scopes=np.array([*families])[analysis] if len(families) > 1 else None,
        n_observed=n_observed,
        sole_classes=sole_classes,
    )


def add_partners(evidence: Evidence, marginal: Array, log_p: Array, partners: Index) -> Evidence:
    """Report each significant interaction's partners, and make it the pattern where it leads.

    Beside a decisive `marginal` log p-value, only a plain pair is reported: a link function turns
    that main effect into curved pairs and triples with any other relevant column.
    """
    is_decisive = marginal < -_DECISIVE - np.log(len(marginal))
    column, kind = np.arange(len(log_p)), np.where(is_decisive, PAIR, log_p.argmin(axis=1))
    is_significant = log_p[column, kind] < _LOG_ALPHA
    leads = is_significant & (log_p[column, kind] < marginal) & ~is_decisive
    patterns = np.where(leads, Pattern.INTERACTION, np.asarray(evidence.patterns))
    partners = np.where(is_significant[:, None], partners[column, kind], -1)
    return attrs.evolve(evidence, patterns=patterns, partners=partners)


def _choose_analysis(tests: Sequence[ShapeTests], leading: Index) -> Index:
    """Choose the most informative unless another leads decisively, to limit selection bias."""
    column, log_p = np.arange(len(leading)), np.array([t.log_p.min(axis=1) for t in tests])
    default, best = np.argmax([t.information for t in tests], axis=0), log_p[leading, column]
    return np.where((best < -_DECISIVE) & (log_p[default, column] > best / 2), leading, default)


def _classify_shapes(
    shape: Index, log_p: Array, signs: Array, testable: Array, effect: Array, has_levels: Array
) -> Array:
    column = np.arange(len(shape))
    trend = np.where((log_p[:, VALUE] < log_p[:, TREND]) | ~testable[:, TREND], VALUE, TREND)
    floor = np.where(shape == SPREAD, -_DECISIVE, -np.inf)
    threshold = np.maximum(_TREND_PREFERENCE * log_p[column, shape], floor)
    prefers_trend = testable[column, trend] & (log_p[column, trend] < threshold)
    shape = np.where(prefers_trend | (shape == VALUE) | (shape == TREND), trend, shape)
    is_weak = (log_p[column, shape] > _LOG_ALPHA) & np.isfinite(effect)
    conditions = {
        Pattern.MISSINGNESS: shape == MISSING,
        Pattern.LEVELS: has_levels & (shape != SPREAD),
        Pattern.CURVED: ~np.isin(shape, [VALUE, TREND, LOW, HIGH]),
        Pattern.HIGHER: np.where(is_weak, effect, signs[column, shape]) > 0,
    }
    patterns = np.select([*conditions.values()], [*conditions], Pattern.LOWER)
    return np.where(testable.any(axis=1), patterns, "")
