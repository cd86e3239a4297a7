"""Harrell's concordance index, in O(n log n)."""

import numpy as np

from fsframe.kernels import Array, kernel, step


def compute_concordance(
    risk: Array, time: Array, event: Array, weights: Array | None = None
) -> float:
    """Compute Harrell's C: the fraction of comparable pairs in which the higher risk fails first.

    Parameters
    ----------
    risk, time, event, weights
        Per row: the predicted risk, the follow-up time, whether the event occurred, the weight.

    Returns
    -------
    float
        A tie in `risk` counts one half. NaN if no pair is comparable.

    Examples
    --------
    >>> from fsframe.stats import compute_concordance
    >>> compute_concordance(risk=[3, 1, 1], time=[1, 2, 3], event=[True, True, False])
    0.8333333333333334
    """
    ranks, event = np.unique(risk, return_inverse=True)[1], np.asarray(event, bool)
    time = np.asarray(time, float)
    order = np.lexsort((event, -time))  # by decreasing time; at a tie, censored rows outlast events
    weights = np.ones(len(risk)) if weights is None else np.asarray(weights, float)
    rows = (ranks[order], time[order], event[order], weights[order])
    concordant, comparable = _count_pairs(*rows, np.zeros(len(risk) + 1))
    return concordant / comparable if comparable else np.nan


@kernel
def _count_pairs(
    ranks: Array, time: Array, event: Array, weights: Array, tree: Array
) -> tuple[float, float]:
    """`tree` is a Fenwick tree of the weights, by rank, of the rows that outlast the current."""
    concordant, comparable, n_added = 0.0, 0.0, 0
    for row in range(len(ranks)):
        if not event[row]:
            continue
        while time[n_added] > time[row] or not event[n_added]:
            node = ranks[n_added] + 1
            while node < len(tree):
                tree[node] += weights[n_added]
                node += node & -node
            n_added += 1
        rank = ranks[row]
        concordant += weights[row] * (_sum_below(tree, rank) + _sum_below(tree, rank + 1)) / 2
        comparable += weights[row] * _sum_below(tree, len(ranks))
    return concordant, comparable


@step
def _sum_below(tree: Array, rank: int) -> float:
    total = 0.0
    while rank:
        total += tree[rank]
        rank -= rank & -rank
    return total
