"""Importance as the gradient of neighbourhood components analysis (NCA)."""

import numpy as np
from scipy import special, stats

from fsframe import Component, Context, Data, Matrix, Result, Scores, component, parameter
from fsframe.kernels import Array
from fsframe.validation import balance_rare_classes, limit_rows
from fsframe_plugins.numerics.matrices import standardize_columns

_CLASS_MISMATCH = 1e4  # logit penalty that removes other classes from the softmax


@component
class Neighbours(Component):
    """The gradient of a soft nearest-neighbour objective in each column's weight.

    This is neighbourhood components analysis at equal weights. It favours columns that complement
    the others, and so suits `halving`.

    Parameters
    ----------
    n_neighbours
        The effective number of neighbours, which sets each row's kernel bandwidth.
    max_rows
        Larger tables are subsampled to this many rows, anew for each call to `score`.

    References
    ----------
    Goldberger, Hinton, Roweis and Salakhutdinov (2005), "Neighbourhood components analysis", NIPS
    17.
    """

    n_neighbours: int = parameter(10, least=1)
    max_rows: int = parameter(1000, least=10)

    takes_weights = takes_residuals = True

    def methods_sentence(self, data: Data, result: Result) -> str:
        return (
            "Columns were scored by how much more weight on them would help a soft vote of about "
            f"{self.n_neighbours} nearest neighbours (after Goldberger et al. 2005)."
        )

    def score(self, data: Data, context: Context) -> Scores:
        data = balance_rare_classes(limit_rows(self.max_rows, data, context, None))
        blocks = [_normalize_columns(Matrix.of(block)) for block in data.table.blocks()]
        gram = sum(block.values @ block.values.T for block in blocks)
        gradient = self._compute_gradient(np.asarray(gram), data)
        gradient = gradient + gradient.T
        laplacian = np.diag(gradient.sum(axis=1)) - gradient
        return np.concatenate(
            [b.by_column(np.einsum("ij,ij->j", laplacian @ b.values, b.values)) for b in blocks]
        )

    def _compute_gradient(self, gram: Array, data: Data) -> Array:
        """Return each row's neighbour probabilities, minus those given a similar target."""
        n, groups = len(gram), data.table.design.groups
        subject = np.arange(n) if groups is None else groups
        distances = np.diag(gram)[:, None] + np.diag(gram) - 2 * gram
        distances[subject[:, None] == subject] = 2 * distances.max() + 1
        k, nearest = min(self.n_neighbours, n - 1), distances.min(axis=1, keepdims=True)
        kth_nearest = np.partition(distances, k, axis=1)[:, [k]]  # a single kth is vectorized
        bandwidth = np.maximum((kth_nearest - nearest) / 2, 1e-3 * distances.mean())
        logits = (nearest - distances) / bandwidth
        if data.n_classes:
            dissimilarity = (data.y[:, None] != data.y) * np.float32(_CLASS_MISMATCH)
        else:
            ranks = (stats.rankdata(data.y) / n).astype(np.float32)
            # Gaussian kernel on ranks; its bandwidth, a tenth of the rows, is empirical.
            dissimilarity = np.square(10 * (ranks[:, None] - ranks))
        gradient = special.softmax(logits, axis=1) - special.softmax(logits - dissimilarity, axis=1)
        gradient = gradient if data.weights is None else gradient * data.weights[:, None]
        return np.asarray(gradient, np.float32)


def _normalize_columns(matrix: Matrix) -> Matrix:
    """Scale each column to total variance 1 over its indicators."""
    values = standardize_columns(matrix.values) / np.sqrt(np.bincount(matrix.owner))[matrix.owner]
    return Matrix(values.astype(np.float32), matrix.owner, matrix.n_columns)
