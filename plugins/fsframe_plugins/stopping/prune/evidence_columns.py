"""Evidence from the columns' values alone: which kept column covers another, and their drift."""

import numpy as np
import pandas as pd
from scipy import stats

from fsframe import Index, Table
from fsframe.kernels import Array
from fsframe.stats import compute_psi

# These bound the cost. At these row counts, the noise is 0.02 in a correlation and 0.01 in a PSI.
_CORRELATION_ROWS, _PSI_ROWS, _MAX_CELLS = 2000, 5000, 10**7
_BLOCK_CELLS = 10**5  # the dropped columns are made dense in blocks, which bounds the memory
_MAX_LEVELS = 20  # rarer levels are pooled
_MIN_CORRELATION = 0.7  # the columns share half of their variance
_ALPHA = 0.05  # for all pairs together, so that chance covers nothing in a small study


def find_covering_columns(
    table: Table, kept: Index, dropped: Index, rng: np.random.Generator
) -> tuple[Index, Array]:
    """Return, by column of `table`, the most correlated of `kept` and that correlation.

    They are -1 and NaN without a large correlation. Of a very large table, only the first of
    `dropped` are examined. The measure is the root mean square of the canonical correlations:
    Spearman's ρ of two numbers, Cramér's V of two categoricals, and otherwise the correlation
    ratio of the ranks. Only ρ has a sign.
    """
    covers, correlations = np.full(table.n_columns, -1), np.full(table.n_columns, np.nan)
    table = table.take_rows(_draw_rows(table.n_rows, _CORRELATION_ROWS, rng))
    kept, dropped = (columns[: _MAX_CELLS // table.n_rows] for columns in (kept, dropped))
    if not len(kept) or not len(dropped):
        return covers, correlations
    A, a_starts, a_ranks = _build_bases(table.take(kept))
    alpha, block_size = _ALPHA / (len(kept) * len(dropped)), _BLOCK_CELLS // table.n_rows
    for block in np.split(dropped, range(block_size, len(dropped), block_size)):
        B, b_starts, b_ranks = _build_bases(table.take(block))
        products = A.T @ B
        squares = np.add.reduceat(np.add.reduceat(products**2, a_starts), b_starts, axis=1)
        strengths = np.sqrt(squares / np.minimum.outer(a_ranks, b_ranks)).clip(max=1)
        df, inverse = np.unique(np.outer(a_ranks, b_ranks), return_inverse=True)
        limits = stats.chi2.isf(alpha, df)[inverse].reshape(squares.shape)
        strengths[(table.n_rows * squares < limits) | (strengths < _MIN_CORRELATION)] = 0
        covered = np.flatnonzero(strengths.any(axis=0))
        best = strengths.argmax(axis=0)[covered]
        is_signed = ~table.categorical[kept[best]] & ~table.categorical[block[covered]]
        signs = np.where(is_signed, np.sign(products[a_starts[best], b_starts[covered]]), 1)
        covers[block[covered]] = kept[best]
        correlations[block[covered]] = signs * strengths[best, covered]
    return covers, correlations


def compute_column_psi(table: Table, columns: Index, rng: np.random.Generator) -> Array:
    """Return, by column of `table`, the PSI of the later half of the rows against the earlier.

    It is NaN without two times, and outside `columns` or, of a very large table, their first.
    """
    psi = np.full(table.n_columns, np.nan)
    table = table.take_rows(_draw_rows(table.n_rows, _PSI_ROWS, rng))
    if not (is_late := table.design.mark_late_rows()).any():
        return psi
    table = table.take(columns := columns[: _MAX_CELLS // table.n_rows])
    for j, values, categorical in zip(columns, table.values().T, table.categorical, strict=True):
        psi[j] = compute_psi(values[~is_late], values[is_late], categorical=categorical)
    return psi


def _draw_rows(row_count: int, max_rows: int, rng: np.random.Generator) -> Index:
    return np.sort(rng.choice(row_count, min(row_count, max_rows), replace=False))


def _build_bases(table: Table) -> tuple[Array, Index, Index]:
    """Return the columns' centered bases side by side, and each one's start and rank.

    For a basis B, B Bᵀ is a projection. A missing number gets the mean rank.
    """
    values = table.values()
    ranks = pd.DataFrame(values).rank().to_numpy()
    ranks = np.nan_to_num(ranks - (np.isfinite(ranks).sum(axis=0) + 1) / 2)
    bases = np.hsplit(ranks / np.linalg.norm(ranks, axis=0).clip(1e-9), table.n_columns)
    for j in np.flatnonzero(table.categorical):
        _, codes, counts = np.unique(values[:, j], return_inverse=True, return_counts=True)
        codes = np.argsort(np.argsort(-counts, kind="stable"))[codes].clip(max=_MAX_LEVELS)
        indicators = codes[:, None] == np.arange(codes.max() + 1)
        bases[j] = (indicators - indicators.mean(axis=0)) / np.sqrt(indicators.sum(axis=0))
    widths = np.array([basis.shape[1] for basis in bases])
    return np.hstack(bases), np.cumsum(widths) - widths, np.maximum(widths - 1, 1)
