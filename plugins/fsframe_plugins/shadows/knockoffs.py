"""Second-order Gaussian model-X knockoffs (Candès, Fan, Janson and Lv 2018)."""

import numpy as np
from scipy import linalg

from fsframe import (
    Component,
    Context,
    Data,
    Guarantee,
    LimitError,
    RecipeError,
    Result,
    Sampler,
    Table,
    component,
    parameter,
)
from fsframe.kernels import Array
from fsframe.stats import compute_normal_scores
from fsframe_plugins.numerics.matrices import standardize_columns
from fsframe_plugins.numerics.products import split_rows
from fsframe_plugins.shadows.rank_matching import (
    build_sampler,
    standardize_scores,
    transform_columns,
)

_CHECKED_ROWS = 4096
# The guarantee is void if this fraction of the columns lose this much normal-score variance to
# ties, and so bias a correlation by this many standard errors (empirical).
_MAX_BIASED_FRACTION, _MAX_TIE_LOSS, _MAX_BIAS_Z = 0.25, 0.25, 4.0


@component
class GaussianKnockoffs(Component):
    """Knockoffs that preserve the columns' correlations, drawn independently of the target.

    They follow a Gaussian copula with a Ledoit-Wolf covariance, and are rank-matched to their
    sources' values.

    Parameters
    ----------
    max_columns
        A wider table is refused, since time grows with the cube of the columns.

    References
    ----------
    Candès, Fan, Janson and Lv (2018), "Panning for gold: 'model-X' knockoffs for high dimensional
    controlled variable selection", Journal of the Royal Statistical Society B 80(3).
    """

    max_columns: int = parameter(5000, least=1)

    guarantee = Guarantee.KNOCKOFF

    def check(self, data: Data) -> None:
        if (p := data.table.n_columns) > self.max_columns:
            raise LimitError(
                f"{p} columns need matrices of {8e-9 * p * p:.1f} GB each; raise max_columns, or "
                "use the recipe 'relevant'"
            )
        design = data.table.design
        if design.strata is not None or not (design.is_plain or design.inferred):
            raise RecipeError(
                "knockoffs need independent rows; with a design, use the recipe 'relevant'"
            )

    def voids_guarantee(self, data: Data) -> str | None:
        """Detect heavy ties, which attenuate a knockoff's correlation with other columns."""
        n_rows = data.table.n_rows
        rows = np.arange(0, n_rows, 1 + n_rows // _CHECKED_ROWS)
        codes = data.table.take_rows(rows).bins()
        if (np.array([np.bincount(column).max() for column in codes]) < len(rows) / 4).all():
            return None
        Z = np.array([compute_normal_scores(column) for column in codes])
        tie_loss = 1 - np.minimum(Z.var(axis=1), 1)
        Z, tied = standardize_columns(Z.T), np.flatnonzero(tie_loss > _MAX_TIE_LOSS)
        r = np.abs(Z[:, tied].T @ Z) / len(rows) * (tied[:, None] != np.arange(len(tie_loss)))
        r = r.max(axis=1) - np.sqrt(2 * np.log(len(tie_loss)) / len(rows))  # less the null maximum
        n = np.sum(r * tie_loss[tied] * n_rows**0.5 > _MAX_BIAS_Z)
        if n < _MAX_BIASED_FRACTION * len(tie_loss):
            return None
        return (
            f"{n} columns are both correlated and heavily tied, which Gaussian knockoffs cannot "
            "model; use the recipe 'drivers'"
        )

    def methods_sentence(self, data: Data, result: Result) -> str:
        return (
            "Shadows were Gaussian model-X knockoffs (Candès et al. 2018) of the columns' normal "
            "scores, with a shrunk covariance."
        )

    def prepare(self, table: Table, context: Context) -> Sampler:
        unused = [transform_columns(table, standardize_scores, context)]  # for the first draw
        identity = np.eye(table.n_columns)
        precision = linalg.inv(0.999 * estimate_shrunk_covariance(unused[0]) + 0.001 * identity)

        # The knockoff diagonal s is the conditional variances, scaled until the joint covariance is
        # positive definite. The limit is 2; 1.8 leaves a margin.
        root = np.diag(precision) ** -0.5
        eigenvalues, eigenvectors = linalg.eigh(root[:, None] * precision * root, driver="evd")
        scale = min(1.0, 1.8 / eigenvalues[-1])
        shrinkage = identity - precision * (scale * root**2)
        noise_factor = np.sqrt(2 * scale - scale**2 * eigenvalues)[:, None] * eigenvectors.T * root

        def draw_latent(draw: int) -> Array:
            Z = unused.pop() if unused else transform_columns(table, standardize_scores, context)
            rng = context.rng(draw)
            for rows in split_rows(len(Z)):
                Z[rows] = Z[rows] @ shrinkage + rng.normal(size=Z[rows].shape) @ noise_factor
            return Z

        return build_sampler(table, draw_latent, context)


def estimate_shrunk_covariance(Z: Array) -> Array:
    """Compute the Ledoit-Wolf (2004) estimate for centered columns, without copying them."""
    (n, p), sample, fourth = Z.shape, np.zeros((Z.shape[1],) * 2), 0.0
    for rows in split_rows(n):
        block = Z[rows].astype(float)
        sample += block.T @ block / n
        fourth += np.square(np.square(block).sum(axis=1)).sum() / n
    target = np.trace(sample) / p * np.eye(p)
    error, distance = (fourth - np.square(sample).sum()) / n, np.square(sample - target).sum()
    intensity = min(1, error / distance) if distance else 0
    return np.asarray((1 - intensity) * sample + intensity * target)
