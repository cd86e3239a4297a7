"""The built-in metrics. scikit-learn's take longer to validate input than a small fold to fit.

Each scores many row subsets at once: `weights` is (subsets, rows), with 0 for an excluded row. A
metric that is undefined on a subset is NaN.
"""

from typing import Any

import numpy as np

from fsframe.estimators.models import predicts_time
from fsframe.kernels import Array
from fsframe.stats.concordance import compute_concordance
from fsframe.validation.predictions import CachedPredictor


def average_defined(values: Array, axis: int = 0) -> Array:
    """Compute `np.nanmean`, without its warning where all values are NaN."""
    with np.errstate(invalid="ignore"):
        return np.asarray(np.nansum(values, axis) / np.sum(~np.isnan(values), axis))


def balance_weights(y: Array, weights: Array) -> Array:
    """Rescale each row of `weights` so that every class in it has a total of 1."""
    codes = np.unique(y, return_inverse=True)[1]
    totals = np.array([np.bincount(codes, row)[codes] for row in weights])
    return np.asarray(weights / np.where(totals > 0, totals, 1))


def score_accuracy(predictor: CachedPredictor, y: Array, weights: Array) -> Array:
    return _average_rows(np.ravel(predictor["predict"]) == y, weights)


def score_balanced_accuracy(predictor: CachedPredictor, y: Array, weights: Array) -> Array:
    return score_accuracy(predictor, y, balance_weights(y, weights))


def score_recall(label: Any, predictor: CachedPredictor, y: Array, weights: Array) -> Array:
    return score_accuracy(predictor, y, weights * (y == label))


def score_brier(predictor: CachedPredictor, y: Array, weights: Array) -> Array:
    """Negate the Brier score, summed over all classes, those absent from training included."""
    if "predict_proba" not in predictor:
        return np.asarray(2 * score_accuracy(predictor, y, weights) - 2)
    squares = np.square(predictor["predict_proba"]).sum(axis=1)
    errors = squares - 2 * _get_true_class_probability(predictor, y) + 1
    return _average_rows(-errors, weights)


def score_balanced_brier(predictor: CachedPredictor, y: Array, weights: Array) -> Array:
    return score_brier(predictor, y, balance_weights(y, weights))


def score_log_loss(predictor: CachedPredictor, y: Array, weights: Array) -> Array:
    eps = np.finfo(predictor["predict_proba"].dtype).eps  # scikit-learn's clipping
    return _average_rows(np.log(_get_true_class_probability(predictor, y).clip(eps, 1)), weights)


def score_binary_auc(predictor: CachedPredictor, y: Array, weights: Array) -> Array:
    has_margins = "decision_function" in predictor
    scores = predictor["decision_function"] if has_margins else predictor["predict_proba"][:, -1]
    return _compute_auc(np.ravel(scores), y == np.unique(y)[-1], weights)


def score_macro_auc(predictor: CachedPredictor, y: Array, weights: Array) -> Array:
    """Average the one-vs-rest AUCs. A class that was absent from training has 0.5."""
    scores = predictor["predict_proba" if "predict_proba" in predictor else "decision_function"]
    columns = [-scores, scores] if scores.ndim == 1 else scores.T
    by_class = dict(zip(predictor.model.classes_, columns, strict=True))
    aucs = [_compute_auc(by_class.get(c, np.zeros(len(y))), y == c, weights) for c in np.unique(y)]
    return average_defined(np.array(aucs))


def score_squared_error(predictor: CachedPredictor, y: Array, weights: Array) -> Array:
    return np.asarray(-_compute_mse(predictor, y, weights).mean(axis=0))


def score_rmse(predictor: CachedPredictor, y: Array, weights: Array) -> Array:
    return np.asarray(np.sqrt(_compute_mse(predictor, y, weights)).mean(axis=0))


def score_r2(predictor: CachedPredictor, y: Array, weights: Array) -> Array:
    """As in scikit-learn, the R² of a constant target is 1 if it is predicted exactly, else 0."""
    errors, centered = _compute_mse(predictor, y, weights), _as_outputs(y)
    centered = centered - centered.mean(axis=1, keepdims=True)
    means, squares = (np.array([_average_rows(c**n, weights) for c in centered]) for n in (1, 2))
    variances = squares - means**2
    r2 = np.where(variances > 1e-12 * squares, 1 - errors / variances, errors == 0)
    return np.where(np.count_nonzero(weights, axis=1) > 1, r2.mean(axis=0), np.nan)


def score_concordance(predictor: CachedPredictor, y: Array, weights: Array) -> Array:
    risk = np.ravel(predictor["predict"]) * (-1 if predicts_time(predictor.model) else 1)
    return np.array([compute_concordance(risk, y["time"], y["event"], row) for row in weights])


def score_ndcg(cutoff: float, predictor: CachedPredictor, y: Array, weights: Array) -> Array:
    """Average the NDCG of the queries that have a relevant row. `y` has (relevance, query) rows.

    As in `sklearn.metrics.ndcg_score`, the gain is linear and tied predictions share their ranks.
    A query's weight is the mean weight of its rows.
    """
    relevance, queries = y[:, 0], np.unique(y[:, 1], return_inverse=True)[1]
    actual, ideal = (
        _compute_dcg(scores, relevance, queries, cutoff)
        for scores in (np.ravel(predictor["predict"]), relevance)
    )
    row_weights = ((ideal > 0) / np.bincount(queries))[queries]
    return _average_rows(np.nan_to_num(actual / ideal)[queries], weights * row_weights)


def _compute_dcg(scores: Array, relevance: Array, queries: Array, cutoff: float) -> Array:
    order = np.lexsort((-scores, queries))
    scores, queries = scores[order], queries[order]
    ranks = np.arange(len(order)) - queries.searchsorted(queries)
    ties = np.cumsum(np.r_[False, (np.diff(scores) != 0) | (np.diff(queries) != 0)])
    discounts = np.bincount(ties, (ranks < cutoff) / np.log2(ranks + 2)) / np.bincount(ties)
    return np.bincount(queries, relevance[order] * discounts[ties])


def _average_rows(values: Array, weights: Array) -> Array:
    return np.asarray((values * weights).sum(axis=1) / weights.sum(axis=1))


def _get_true_class_probability(predictor: CachedPredictor, y: Array) -> Array:
    is_true_class = y[:, None] == predictor.model.classes_
    return np.asarray(np.einsum("ij,ij->i", predictor["predict_proba"], is_true_class), float)


def _compute_auc(scores: Array, is_positive: Array, weights: Array) -> Array:
    """Compute the weighted Mann-Whitney statistic, in which a tie counts one half."""
    ranks, aucs = np.unique(scores, return_inverse=True)[1], []
    for row in weights:
        negative, positive = (np.bincount(ranks, row * m) for m in (~is_positive, is_positive))
        concordant = positive @ (np.cumsum(negative) - negative / 2)
        aucs.append(concordant / (negative.sum() * positive.sum()))
    return np.array(aucs)


def _compute_mse(predictor: CachedPredictor, y: Array, weights: Array) -> Array:
    """Return the (outputs, subsets) mean squared errors."""
    residuals = _as_outputs(predictor["predict"]) - _as_outputs(y)
    return np.array([_average_rows(output**2, weights) for output in residuals])


def _as_outputs(values: Array) -> Array:
    return np.asarray(values, float).reshape(len(values), -1).T
