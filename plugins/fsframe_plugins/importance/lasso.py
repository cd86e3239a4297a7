"""Importance as the absolute lasso coefficient."""

import warnings
from functools import partial

import attrs
import numpy as np
from scipy import linalg
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import lasso_path

from fsframe import (
    Component,
    Context,
    Data,
    Index,
    Matrix,
    Result,
    Scores,
    Table,
    component,
    parameter,
    require_memory,
)
from fsframe.kernels import Array
from fsframe_plugins.numerics.matrices import encode_target, standardize_weighted, winsorize_values
from fsframe_plugins.numerics.products import encode_weighted_target, split_rows

_MAX_INDICATORS = 32  # per categorical column, as `Matrix` encodes it
_MAX_LOADED_ENTRIES = 2**26  # entries; a larger table is loaded half of the rows at a time
_RIDGE = 1e-10  # keeps the Gram matrix of collinear features positive definite


@component
class Lasso(Component):
    """The absolute lasso coefficient of each standardised column, without cross-validation.

    Classes are fitted as indicators.

    Parameters
    ----------
    penalty
        The L1 penalty, in standard errors of a column's correlation with the residual.

    References
    ----------
    Tibshirani (1996), "Regression shrinkage and selection via the lasso", Journal of the Royal
    Statistical Society B 58(1).
    """

    penalty: float = parameter(1.5, above=0)

    takes_weights = True

    def methods_sentence(self, data: Data, result: Result) -> str:
        return (
            "Columns were scored by the size of their standardised lasso coefficients (Tibshirani "
            f"1996), at a penalty of {self.penalty:g} standard errors."
        )

    def score(self, data: Data, context: Context) -> Scores:
        if not data.n_classes:
            data = attrs.evolve(data, y=winsorize_values(data.y))  # or an outlier dominates the fit
        n_rows, n_columns = data.table.n_rows, data.table.n_columns
        is_tall = n_rows > n_columns + _MAX_INDICATORS * data.table.categorical.sum()
        if is_tall:
            matrix, Y = _compress_rows(data, context)
        else:
            matrix, Y = (
                _encode_features(data.table, data),
                standardize_weighted(encode_target(data), data),
            )
        X, squares = np.asfortranarray(matrix.values), np.zeros(len(matrix.owner))
        for y in Y.T[data.n_classes == 2 :]:
            coefs, residual_std = np.zeros(X.shape[1]), 1.0
            for _ in range(2):  # the first fit estimates the residual scale
                alpha = self.penalty * residual_std / np.sqrt(n_rows)
                with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
                    path = lasso_path(
                        X, y, alphas=[alpha], coef_init=coefs, tol=1e-3, random_state=0
                    )
                coefs = path[1][:, 0]
                # The floor is empirical: it keeps the penalty positive after a near-perfect fit.
                residual_std = max(0.2, float(np.mean((y - X @ coefs) ** 2) ** 0.5))
            squares += coefs**2
        return np.sqrt(matrix.by_column(squares))


def _compress_rows(data: Data, context: Context) -> tuple[Matrix, Array]:
    """Return an equivalent least-squares problem of p + 1 rows, by Cholesky factorization."""
    owner, XX, XY = _compute_gram(data, context)
    X = linalg.cholesky(XX + _RIDGE * np.eye(len(XX)))
    Y = linalg.solve_triangular(X, XY, trans="T")
    variance = 1 if data.weights is None else data.weights.mean()
    residual_std = np.sqrt(np.maximum(variance - np.square(Y).sum(axis=0), 0))
    X, Y = np.vstack([X, np.zeros(len(X))]), np.vstack([Y, residual_std])
    return Matrix(X * len(X) ** 0.5, owner, data.table.n_columns), Y * len(Y) ** 0.5


def _compute_gram(data: Data, context: Context) -> tuple[Index, Array, Array]:
    """Return each feature's column index, XᵀX / n and XᵀY / n."""
    n, p = data.table.n_rows, data.table.n_columns
    require_memory(2 * n * p + 40 * p * p, f"A lasso on {n} rows by {p} columns", "use fewer")
    blocks, Y = data.table.blocks(), encode_weighted_target(data)
    XX, XY = np.zeros(1), np.zeros(1)

    def read_block(rows: slice, block: Table) -> Matrix:
        matrix = _encode_features(block, data)
        return attrs.evolve(matrix, values=matrix.values[rows].astype(np.float32))

    for half in [slice(n // 2), slice(n // 2, n)] if n * p > _MAX_LOADED_ENTRIES else [slice(n)]:
        matrices, Y_half = context.map(partial(read_block, half), blocks), Y[half]
        for rows in split_rows(Y_half.shape[0]):
            X = np.hstack([matrix.values[rows] for matrix in matrices], dtype=float)
            XX, XY = XX + X.T @ X, XY + X.T @ Y_half[rows]
        n_features = np.concatenate([np.bincount(matrix.owner) for matrix in matrices])
        del matrices
    return np.arange(p).repeat(n_features), XX / n, XY / n


def _encode_features(table: Table, data: Data) -> Matrix:
    matrix = Matrix.of(table)
    return attrs.evolve(matrix, values=standardize_weighted(matrix.values, data))
