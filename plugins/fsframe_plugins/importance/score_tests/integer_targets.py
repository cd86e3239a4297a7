"""Combine the tests of an integer target as classes and as a quantity."""

import attrs
import numpy as np
from scipy import special

from fsframe import Evidence
from fsframe.kernels import Array
from fsframe.stats import compute_simes_log_p

_MIN_WEIGHT = 0.03  # bounds the loss if the other columns favor the wrong task
_NON_NULL_FRACTION, _BETA_SHAPE = 0.02, 0.2  # empirical beta-uniform mixture of the p-values


def combine_tasks(first: Evidence, second: Evidence) -> tuple[Evidence, bool]:
    """Return the combined evidence, and whether its effects are those of `second`.

    Each column's Simes weights come from the other columns' likelihood ratio, so they are valid.
    """
    log_ratios = _compute_log_likelihoods(first.scores) - _compute_log_likelihoods(second.scores)
    weight = special.expit(log_ratios.sum() - log_ratios).clip(_MIN_WEIGHT, 1 - _MIN_WEIGHT)
    log_p, _ = compute_simes_log_p(-np.c_[first.scores, second.scores], np.c_[weight, 1 - weight])
    uses_second = bool(log_ratios.sum() < -1)  # a near tie keeps the inferred task
    reported = second if uses_second else first
    combined = attrs.evolve(reported, scores=0 - log_p, p_values=np.exp(log_p))
    if reported.ranking_scores is not None:
        ranking = combined.scores + reported.ranking_scores - reported.scores
        combined = attrs.evolve(combined, ranking_scores=ranking)
    return combined, uses_second


def _compute_log_likelihoods(scores: Array) -> Array:
    non_null = np.log(_NON_NULL_FRACTION * _BETA_SHAPE) + (1 - _BETA_SHAPE) * scores
    return np.asarray(np.logaddexp(np.log1p(-_NON_NULL_FRACTION), non_null))
