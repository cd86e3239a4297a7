"""Conditional permutation (Chamma, Engemann and Thirion 2023)."""

import numpy as np
from scipy import linalg

from fsframe import Component, Context, Data, Result, Sampler, Table, component, require_memory
from fsframe.kernels import Array
from fsframe_plugins.shadows.rank_matching import (
    build_sampler,
    standardize_scores,
    transform_columns,
)

# Ridge penalties for each row, on columns of variance 1: from nearly least squares to nearly the
# mean, even with 10,000 columns for each row.
_PENALTIES = 10.0 ** np.arange(-4, 6)


@component
class ConditionalPermutation(Component):
    """A column's prediction from the other columns, plus its permuted residuals.

    The prediction is a leave-one-out ridge regression on normal scores, and a shadow is
    rank-matched to its source's values. It keeps what the other columns explain, so a column beats
    its shadow only by what it adds to them. The shadows carry no guarantee.

    References
    ----------
    Chamma, Engemann and Thirion (2023), "Statistically valid variable importance assessment through
    conditional permutations", Advances in Neural Information Processing Systems 36.
    """

    def methods_sentence(self, data: Data, result: Result) -> str:
        return (
            "Shadows were conditional permutations (Chamma et al. 2023): each column's ridge "
            "prediction from the others, plus its residuals permuted within the design."
        )

    def prepare(self, table: Table, context: Context) -> Sampler:
        n, p = table.n_rows, table.n_columns
        require_memory(64 * n * p, f"Regressing {p} columns on {n} rows", "use shadows='shuffle'")
        Z = transform_columns(table, standardize_scores, context).astype(float)
        residuals = compute_loo_residuals(Z)
        predictions = Z - residuals

        def draw_latent(draw: int) -> Array:
            rows = table.design.permutations(context.seed(draw), np.arange(p))
            return np.asarray(predictions + np.take_along_axis(residuals, rows.T, axis=0))

        return build_sampler(table, draw_latent, context)


def compute_loo_residuals(Z: Array) -> Array:
    """Regress each centered column on the others by ridge; return the leave-one-out residuals.

    With P = (ZᵀZ + λI)⁻¹, column j has the residuals (ZP)ⱼ / Pⱼⱼ, so one SVD serves all columns
    and penalties. Each column takes the penalty with the least leave-one-out error.
    """
    U, s, Vt = linalg.svd(Z, full_matrices=False)
    best, min_errors = Z.copy(), np.full(Z.shape[1], np.inf)
    for penalty in len(Z) * _PENALTIES:
        shrinkage = s**2 / (s**2 + penalty)
        ZP, precisions = U * (s / (s**2 + penalty)) @ Vt, (1 - shrinkage @ Vt**2) / penalty
        leverages = (1 / len(Z) + U**2 @ shrinkage)[:, None] - ZP**2 / precisions
        residuals = ZP / precisions / (1 - leverages)
        is_better = (errors := np.square(residuals).sum(axis=0)) < min_errors
        best[:, is_better], min_errors[is_better] = residuals[:, is_better], errors[is_better]
    return best
