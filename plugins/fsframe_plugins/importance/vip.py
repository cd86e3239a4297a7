"""Variable importance in projection, from partial least squares."""

import numpy as np

from fsframe import Component, Context, Data, Matrix, Scores, component, parameter
from fsframe.validation import limit_rows
from fsframe_plugins.numerics.matrices import standardize_weighted
from fsframe_plugins.numerics.products import encode_weighted_target


@component
class Vip(Component):
    """Each column's squared PLS weights, averaged over components by explained variance.

    Columns are standardised. A categorical column gets the root mean square over its levels.

    Parameters
    ----------
    n_components
        The number of PLS components.
    max_rows
        Larger tables are subsampled to this many rows, anew for each call to `score`.

    References
    ----------
    Wold, Sjöström and Eriksson (2001), "PLS-regression: a basic tool of chemometrics", Chemometrics
    and Intelligent Laboratory Systems 58(2).
    """

    n_components: int = parameter(2, least=1)
    max_rows: int = parameter(50_000, least=10)

    takes_weights = takes_residuals = True

    def score(self, data: Data, context: Context) -> Scores:
        data = limit_rows(self.max_rows, data, context, "Each PLS model")
        matrix = Matrix.of(data.table)
        X, Y = standardize_weighted(matrix.values, data), encode_weighted_target(data)
        sums, total_ss = np.zeros(X.shape[1]), 0.0
        for _ in range(self.n_components):
            directions, singular_values, _ = np.linalg.svd(X.T @ Y, full_matrices=False)
            if singular_values[0] < 1e-9 * len(X):
                break
            w = directions[:, 0]
            t = X @ w
            component_ss = np.square(t @ Y).sum() / (t @ t)
            sums, total_ss = sums + component_ss * w**2, total_ss + component_ss
            X -= np.outer(t, t @ X / (t @ t))
        squared_vip = len(sums) * sums / (total_ss or 1)
        return np.sqrt(matrix.by_column(squared_vip) / np.bincount(matrix.owner))
