"""The clearness of Seo and Oh, behind CBFS."""

import numpy as np
from scipy import sparse

from fsframe import Component, Context, Data, Matrix, Scores, Table, Task, component
from fsframe.kernels import Array


@component
class Clearness(Component):
    """The fraction of rows that a nearest-centroid classifier on one column labels correctly.

    A categorical column gets the maximum over its levels.

    References
    ----------
    Seo and Oh (2012), "CBFS: high performance feature selection algorithm based on feature
    clearness", doi:10.1371/journal.pone.0040419.
    """

    tasks = (Task.CLASSIFICATION,)
    takes_weights = True

    def score(self, data: Data, context: Context) -> Scores:
        weights = np.ones(len(data.y)) if data.weights is None else data.weights
        y = np.unique(data.y, return_inverse=True)[1]
        membership = sparse.csr_array((weights, (y, np.arange(len(y)))))

        def score_block(block: Table) -> Scores:
            matrix = Matrix.of(block)
            means = membership @ matrix.values / membership.sum(axis=1)[:, None]
            distance = np.abs(matrix.values - means[y])
            below, above = (np.abs(matrix.values - m[y]) > distance for m in _find_adjacent(means))
            scores = np.zeros(matrix.n_columns)
            np.maximum.at(scores, matrix.owner, np.average(below & above, axis=0, weights=weights))
            return scores

        return np.concatenate(context.map(score_block, data.table.blocks()))


def _find_adjacent(means: Array) -> tuple[Array, Array]:
    """Return the next lower and next higher class mean; no other centroid can be closer."""
    order = np.argsort(means, axis=0)
    ordered = np.pad(np.take_along_axis(means, order, 0), [(1, 1), (0, 0)], constant_values=np.inf)
    ranks = np.argsort(order, axis=0)
    return np.take_along_axis(ordered, ranks, 0), np.take_along_axis(ordered, ranks + 2, 0)
