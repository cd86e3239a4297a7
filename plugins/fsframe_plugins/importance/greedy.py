"""Greedy forward rankings on information criteria: mRMR, JMI, CMIM and IWFS."""

from collections.abc import Callable, Generator
from typing import Literal

import numpy as np

from fsframe import Component, Context, Data, Matrix, Result, Scores, component, parameter
from fsframe_plugins.measures.information import DiscreteData, encode_pairs
from fsframe_plugins.numerics.matrices import encode_target, standardize_weighted

Merge = Callable[[Scores, Scores], Scores]  # of relevance and mean redundancy
Criterion = Generator[Scores, int, None]
"""Yields every column's merit, and receives the index of the selected column."""

_EPSILON = 1e-6
_DESCRIPTIONS = {
    "mrmr": "their mutual information with the target less their redundancy (Peng et al. 2005)",
    "mrmr_quotient": "their mutual information with the target over their redundancy (Peng et al. "
    "2005)",
    "mrmr_f": "their F-statistic over their mean absolute correlation with those before",
    "jmi": "their joint mutual information with the target (Yang and Moody 1999)",
    "cmim": "their minimum conditional mutual information with the target (Fleuret 2004)",
    "iwfs": "their relevance times their interaction weight (Zeng et al. 2015)",
}


@component
class Greedy(Component):
    """Rank columns by greedy forward selection on an information criterion.

    A result shows each column's criterion at its selection, or else at the last step. That need
    not be monotone, so `score` returns the rank from the bottom.

    Parameters
    ----------
    criterion
        "mrmr": relevance less mean redundancy, in mutual information. "mrmr_quotient": their
        ratio. "mrmr_f": the F-statistic over the mean absolute correlation. "jmi": the sum of joint
        informations. "cmim": the minimum conditional information. "iwfs": interaction weights.
    n_picks
        Greedy steps; the remaining columns are ordered by their last merit. A rule with a fixed
        size, such as `top_k`, overrides it.
    n_bins
        Bins for each numeric column; by default the cube root of the rows, from 3 to 10.

    References
    ----------
    Peng, Long and Ding (2005), "Feature selection based on mutual information: criteria of
    max-dependency, max-relevance, and min-redundancy", IEEE TPAMI 27(8).

    Yang and Moody (1999), "Data visualization and feature selection: new algorithms for nongaussian
    data", NIPS 12.

    Fleuret (2004), "Fast binary feature selection with conditional mutual information", JMLR 5.

    Zeng, Zhang, Zhang et al. (2015), "A novel feature selection method considering feature
    interaction", Pattern Recognition 48(8).
    """

    criterion: Literal["mrmr", "mrmr_quotient", "mrmr_f", "jmi", "cmim", "iwfs"] = "mrmr"
    n_picks: int = parameter(100, least=1)
    n_bins: int | None = parameter(None, least=2, most=63)

    takes_weights = True
    gains_from_rounds = False

    def methods_sentence(self, data: Data, result: Result) -> str:
        return f"Columns were selected greedily by {_DESCRIPTIONS[self.criterion]}."

    def score(self, data: Data, context: Context) -> Scores:
        p = data.table.n_columns
        if self.criterion == "mrmr_f":
            criterion = _iter_mrmr_f(data)
        else:
            info = DiscreteData.from_data(data, self.n_bins, context)
            criterion = _CRITERIA[self.criterion](info)
        merits, forced, remaining = next(criterion), np.flatnonzero(data.forced), np.ones(p, bool)
        ranks, values = np.zeros(p), np.zeros(p)
        for done in range(n_picks := min(p, len(forced) + (context.n_wanted or self.n_picks))):
            best = np.argmax(np.where(remaining, merits, -np.inf))
            pick = forced[done] if done < len(forced) else best
            ranks[pick], values[pick], remaining[pick] = p - done, merits[pick], False
            merits = criterion.send(int(pick)) if done + 1 < n_picks else merits
        tail = np.flatnonzero(remaining)[np.argsort(-merits[remaining], kind="stable")]
        ranks[tail] = np.arange(p - n_picks, 0, -1)
        context.show(ranks, np.where(remaining, merits, values))
        return ranks


def _iter_tradeoff(
    relevance: Scores, redundancy: Callable[[int], Scores], merit: Merge
) -> Criterion:
    total, count = redundancy((yield relevance)), 1
    while True:
        total, count = total + redundancy((yield merit(relevance, total / count))), count + 1


def _divide_safely(relevance: Scores, redundancy: Scores) -> Scores:
    return relevance / np.maximum(redundancy, _EPSILON)


def _iter_mrmr(info: DiscreteData, merit: Merge = np.subtract) -> Criterion:
    return _iter_tradeoff(
        info.relevance, lambda s: info.compute_mi(info.columns, info.codes[s]), merit
    )


def _iter_mrmr_f(data: Data) -> Criterion:
    """A categorical column is represented by its most relevant level."""
    matrix = Matrix.of(data.table)
    weights = np.ones(len(data.y)) if data.weights is None else data.weights
    X, Y = standardize_weighted(matrix.values, data), encode_target(data)
    Y = Y * np.sqrt(weights)[:, None] if data.n_classes else standardize_weighted(Y, data)
    explained = np.square(X.T @ Y) @ (1 / np.maximum(np.square(Y).sum(axis=0), _EPSILON)) / len(X)
    order = np.lexsort((-explained, matrix.owner))
    best = order[np.searchsorted(matrix.owner[order], np.arange(matrix.n_columns))]
    X, f = X[:, best], _divide_safely(explained[best], 1 - explained[best])
    n_groups = max(data.n_classes, 2)
    f *= max(len(X) - n_groups, 1) / (n_groups - 1)
    return _iter_tradeoff(f, lambda s: np.abs(X[:, s] @ X) / len(X), _divide_safely)


def _compute_pair_mi(info: DiscreteData, s: int) -> Scores:
    """Compute I(f, s; target) for every column f."""
    pair = info.compute_joint_entropy(info.columns, info.codes[s])
    triple = info.compute_joint_entropy(info.columns, encode_pairs(info.codes[s], info.target))
    return (pair + info.compute_entropy(info.target) - triple).round(12)


def _iter_jmi(info: DiscreteData) -> Criterion:
    total = _compute_pair_mi(info, (yield info.relevance))
    while True:
        total = total + _compute_pair_mi(info, (yield total))


def _iter_cmim(info: DiscreteData) -> Criterion:
    s, minimum = (yield info.relevance), np.full(len(info.columns), np.inf)
    while True:
        minimum = np.minimum(minimum, _compute_pair_mi(info, s) - info.relevance[s])
        s = yield minimum


def _iter_iwfs(info: DiscreteData) -> Criterion:
    merits = 1 + info.compute_su(info.columns, info.target)
    while True:
        s = yield merits
        interaction = _compute_pair_mi(info, s) - info.relevance - info.relevance[s]
        merits = merits * (1 + _divide_safely(interaction, info.entropies + info.entropies[s]))


_CRITERIA: dict[str, Callable[[DiscreteData], Criterion]] = {
    "mrmr": _iter_mrmr,
    "mrmr_quotient": lambda info: _iter_mrmr(info, _divide_safely),
    "jmi": _iter_jmi,
    "cmim": _iter_cmim,
    "iwfs": _iter_iwfs,
}
