"""Tests on a (data sets, selectors) table of scores, in which greater is better and NaN is worst.

Demšar (2006). Statistical comparisons of classifiers over multiple data sets. JMLR 7.
"""

from itertools import combinations

import numpy as np
import pandas as pd
from scipy import stats

from fsframe.errors import InputError, suggest_choice
from fsframe.kernels import Array

DECIMALS = 12
"""Scores that agree to this many decimals are tied: the rest is floating-point error."""

_METHODS = ("nemenyi", "holm", "wilcoxon")


def rank_scores(scores: pd.DataFrame) -> pd.DataFrame:
    return scores.rank(axis=1, ascending=False, na_option="bottom")


def subtract_scores(scores: pd.DataFrame, first: str, second: str) -> Array:
    """Return the difference on each data set: infinite if one score is NaN, and 0 if both are."""
    differences = scores[first].fillna(-np.inf) - scores[second].fillna(-np.inf)
    return differences.fillna(0).round(DECIMALS).to_numpy()


def run_posthoc_tests(scores: pd.DataFrame, method: str, control: str | None) -> pd.DataFrame:
    """Test all pairs of selectors, or each against `control`, and adjust for multiplicity."""
    n_datasets, n_selectors = scores.shape
    if method not in _METHODS:
        raise InputError(
            f"method: no test is called {method!r}; {suggest_choice(method, _METHODS)}"
        )
    if min(scores.shape) < 2:
        raise InputError(
            "Post-hoc tests need scores of at least 2 selectors on 2 data sets, got "
            f"{n_selectors} on {n_datasets}; differences() tests within one data set"
        )
    pairs = list(combinations(scores.columns, 2))
    if control is not None:
        if control not in scores:
            choices = suggest_choice(control, scores.columns)
            raise InputError(f"control: no selector is called {control!r}; {choices}")
        pairs = [(control, other) for other in scores.columns if other != control]
    ranks = rank_scores(scores).mean()
    differences = np.array([ranks[first] - ranks[second] for first, second in pairs])
    z = np.abs(differences) / _compute_standard_error(n_datasets, n_selectors)
    if method == "nemenyi":
        p_values = stats.studentized_range.sf(np.sqrt(2) * z, n_selectors, np.inf)
    elif method == "holm":
        p_values = _adjust_holm(2 * stats.norm.sf(z))
    else:
        samples = [subtract_scores(scores, *pair) for pair in pairs]
        p_values = _adjust_holm(
            np.array([stats.wilcoxon(sample).pvalue if sample.any() else 1 for sample in samples])
        )
    index = pd.MultiIndex.from_tuples(pairs, names=["selector", "other"])
    return pd.DataFrame({"rank_difference": differences, "p_value": p_values}, index)


def compute_critical_difference(n_datasets: int, n_selectors: int, alpha: float) -> float:
    """Compute the difference of mean ranks at which Nemenyi's test has the p-value `alpha`."""
    quantile = stats.studentized_range.isf(alpha, n_selectors, np.inf) / np.sqrt(2)
    return float(quantile * _compute_standard_error(n_datasets, n_selectors))


def _compute_standard_error(n_datasets: int, n_selectors: int) -> float:
    """Of a difference of two mean ranks, under the null hypothesis."""
    return float(np.sqrt(n_selectors * (n_selectors + 1) / (6 * n_datasets)))


def _adjust_holm(p_values: Array) -> Array:
    order, adjusted = np.argsort(p_values), np.empty(len(p_values))
    adjusted[order] = np.maximum.accumulate(p_values[order] * np.arange(len(order), 0, -1))
    return adjusted.clip(max=1)
