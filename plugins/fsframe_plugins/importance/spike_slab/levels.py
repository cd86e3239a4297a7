"""Terms with one effect for each level of a column, at a cost that the level count hardly affects.

The effects are independent normal draws, confined to the `MAX_RANK` directions in which the
current fit can use them. The other directions explain nothing, but still enter the marginal
likelihood through its determinant. With at most `MAX_RANK` levels, none is omitted.
"""

from collections.abc import Iterable
from typing import NamedTuple, Self

import numpy as np
from scipy import special

from fsframe import Index
from fsframe.kernels import Array

MAX_RANK = 32
_MEANS_ALPHA = 1e-4  # significance level at which a column's mean differs between levels


class LevelBasis(NamedTuple):
    """Row i has the features `loadings[codes[i]]`."""

    codes: Index
    loadings: Array

    @classmethod
    def from_scores(cls, codes: Index, scores: Iterable[Array], weights: Array) -> Self:
        """Span the level sums of each vector in `scores`, and their shrunken level means.

        The loadings are orthonormal. `weights` are the rows' IRLS weights.
        """
        sums, totals = sum_by_level(codes, scores), np.bincount(codes, weights)[:, None]
        shrunken = sums * (2 * totals.mean() / (totals + totals.mean()))
        directions = np.c_[sums, shrunken, np.zeros((len(sums), MAX_RANK))]
        return cls(codes, np.linalg.svd(directions, full_matrices=False).U[:, :MAX_RANK])

    @classmethod
    def from_means(cls, codes: Index, columns: Array) -> Self:
        """Span the level means of the (columns, rows) values that differ between levels.

        Independent level effects would reward every column that correlates with them, even one
        that explains nothing within levels. These features take that credit (Mundlak 1978).
        """
        roots = np.sqrt(np.bincount(codes))[:, None]
        means = sum_by_level(codes, columns) / roots - roots * columns.mean(axis=1)
        between, df = np.square(means).sum(axis=0), len(roots) - 1
        critical = special.betaincinv(df / 2, max(len(codes) - df - 1, 1) / 2, 1 - _MEANS_ALPHA)
        means *= np.maximum(1 - critical * len(codes) * columns.var(axis=1) / (between + 1e-9), 0)
        vectors, values, _ = np.linalg.svd(means, full_matrices=False)
        rank = np.clip(np.count_nonzero(values > 0.01 * values[0]), 1, MAX_RANK)
        return cls(codes, (vectors * values)[:, :rank] / roots)

    @property
    def is_complete(self) -> bool:
        return bool(self.loadings.shape[0] == self.loadings.shape[1])

    def compute_omitted(self, weights: Array, ridges: Array) -> tuple[Array, Array]:
        """Return the log determinant and the degrees of freedom that orthonormal loadings omit.

        Each has one entry for each prior precision in `ridges`.
        """
        totals = np.bincount(self.codes, weights)
        kept = np.linalg.eigvalsh(self.loadings.T * totals @ self.loadings).clip(0)
        ratios = np.r_[totals, kept] / ridges[:, None]
        signs = np.repeat([1, -1], [len(totals), len(kept)])
        return np.log1p(ratios) @ signs, ratios / (1 + ratios) @ signs


def encode_levels(values: Array) -> Index:
    """Number the levels of a categorical column from 1, with 0 for missing."""
    codes = np.nan_to_num(values + 1).astype(np.intp)
    return np.asarray(np.r_[0, np.cumsum(np.bincount(codes)[1:] > 0)][codes])


def sum_by_level(codes: Index, vectors: Iterable[Array]) -> Array:
    """Return the (levels, vectors) sums."""
    return np.transpose([np.bincount(codes, vector) for vector in vectors])


def compute_level_z(codes: Index, scores: Array, weights: Array) -> Array:
    """Standardize the χ² between levels, summed over responses.

    `scores` is (responses, vectors, rows), with the (responses, rows) `weights` as its variance.
    """
    chi2 = sum(
        (1 / (np.bincount(codes, w) + 1e-9)) @ np.square(sum_by_level(codes, vectors))
        for vectors, w in zip(scores, weights, strict=True)
    )
    df = len(weights) * codes.max()
    return np.asarray((chi2 - df) / np.sqrt(2 * df))
