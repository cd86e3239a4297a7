"""Least squares of sparse columns in an analysis, without forming their dense residuals."""

from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from fsframe.kernels import Array
from fsframe_plugins.importance.score_tests.analyses import Analysis
from fsframe_plugins.numerics.projection import Factor, build_orthonormal_basis

_SWEEP_COUNT = 3  # over crossed factors; an unconverged fit only overestimates the variance


class ResidualNorm(NamedTuple):
    """The squared norm of L · residuals, for a sparse (clusters, units) matrix L."""

    matrix: Any  # L
    factors: Any  # L times the model matrix: its sparse part, as CSR
    basis: Array  # and its dense part

    @property
    def retained_fraction(self) -> float:
        """The expected norm of the residuals of white noise, over that of the noise."""
        fitted = self.factors.power(2).sum() + np.square(self.basis).sum()
        return float(np.clip(1 - fitted / max(self.matrix.power(2).sum(), 1e-300), 0.05, 1))

    @property
    def df(self) -> float:
        """Satterthwaite's degrees of freedom."""
        sizes = self.matrix.power(2).sum(axis=1)
        return float(sizes.sum() ** 2 / max(sizes @ sizes, 1e-300) * self.retained_fraction)

    def scale_units(self, scales: Array, model: "LinearModel") -> "ResidualNorm":
        """Return the norm whose `retained_fraction` and `df` hold for noise with these SDs."""
        matrix = sparse.csr_array(self.matrix @ sparse.diags_array(scales, dtype=float))
        return ResidualNorm(matrix, matrix @ sparse.hstack(model.factors), matrix @ model.basis)

    def compute_squares(self, values: Any, level_effects: Any, coefficients: Array) -> Array:
        """Expand |L (values − factors · level_effects − basis · coefficients)|² by column."""
        x, factors, basis = _multiply(self.matrix, values), self.factors, self.basis
        by_level = (factors.T @ factors) @ level_effects - 2 * (factors.T @ x)
        products = x.T @ basis - level_effects.T @ (factors.T @ basis)
        by_term = coefficients @ (basis.T @ basis) - 2 * products
        squares = _replace_data(x, x.data**2).sum(axis=0)  # `power` would sort the indices
        squares += (level_effects * by_level).sum(axis=0)
        return np.asarray(np.maximum(squares + (coefficients * by_term).sum(axis=1), 0))


class LinearModel(NamedTuple):
    """The model matrix of an analysis without an AR filter: nuisance terms and responses."""

    contrasts: Array  # (rows, responses): a score is contrast · column
    to_units: Any  # sparse (units, rows): averages and weights the rows
    factors: list[Any]  # sparse (units, levels), each with orthonormal columns
    basis: Array  # (units, terms), orthonormal
    df: int
    pooled: ResidualNorm
    sandwiches: list[ResidualNorm]  # by response: L sums response · residual by cluster

    @classmethod
    def from_analysis(cls, analysis: Analysis) -> "LinearModel":
        projection, unit_count = analysis.projection, len(analysis.responses)
        to_units = identity = sparse.eye_array(unit_count)
        if (average := projection.average) is not None:
            to_units = _build_indicators(average, average.entries**2).T
        if projection.sqrt_weights is not None:
            to_units = sparse.diags_array(projection.sqrt_weights) @ to_units
        responses = analysis.responses / np.sqrt(analysis.df, dtype=float)
        contrasts = projection.to_rows(responses).astype(float)
        parts = projection.basis, build_orthonormal_basis(analysis.responses)
        basis = np.hstack([part for part in parts if part is not None], dtype=float)
        factors = [_build_indicators(f, f.entries) for f in projection.unit_factors]
        stacked = sparse.hstack(factors, "csr")
        matrices = [identity, *map(sparse.diags_array, responses.T)]
        if clusters := next(iter(analysis.clusters), None):
            matrices[1:] = (_build_indicators(clusters, r).T for r in responses.T)
        pooled, *sandwiches = (ResidualNorm(m, m.tocsr() @ stacked, m @ basis) for m in matrices)
        df = analysis.df - np.asarray(parts[1]).shape[1]
        contrasts -= contrasts.mean(axis=0)  # float32 rounding would leak the mean into a score
        return cls(contrasts, to_units, factors, basis, df, pooled, sandwiches)

    def fit_columns(self, values: Any) -> tuple[Array, Array, Array]:
        """Return the CSC columns' scores, residual sums of squares and sandwich variances."""
        x = _multiply(self.to_units, values)
        sums = [factor.T @ x for factor in self.factors]
        effects = [0 * level_sums for level_sums in sums]
        for i in [*range(len(sums))] * (_SWEEP_COUNT if len(sums) > 1 else 1):
            others = (j for j in range(len(sums)) if j != i)
            effects[i] = sum(
                (-self.factors[i].T @ self.factors[j] @ effects[j] for j in others), sums[i]
            )
        fit = x, sparse.vstack(effects, "csc"), x.T @ self.basis
        sandwiches = [
            norm.compute_squares(*fit) / norm.retained_fraction for norm in self.sandwiches
        ]
        return (
            values.T @ self.contrasts,
            self.pooled.compute_squares(*fit),
            np.column_stack(sandwiches),
        )


def _multiply(matrix: Any, values: Any) -> Any:
    """Return the CSC product. A diagonal `matrix` only scales the entries, which is faster."""
    if matrix.format == "dia":
        return _replace_data(values, values.data * matrix.diagonal().take(values.indices))
    return matrix.tocsc() @ values


def _replace_data(values: Any, data: Array) -> Any:
    return sparse.csc_array((data, values.indices, values.indptr), values.shape)


def _build_indicators(factor: Factor, entries: Array) -> Any:
    """Return the sparse (units, levels) matrix with each unit's entry at its level."""
    indptr = np.arange(len(entries) + 1)
    shape = len(entries), factor.n_levels
    return sparse.csr_array((entries.astype(float), factor.level, indptr), shape)
