"""The exact correlation of two columns on the rows that both have, for numbers and categories."""

from typing import Any, NamedTuple

import numpy as np

from fsframe import Index, Scores
from fsframe.kernels import Array, kernel, step
from fsframe_plugins.redundancy.ranks import Ranks


class _Margin(NamedTuple):
    """Scratch arrays of one column, indexed by code, for the shared rows."""

    counts: Array
    ranks: Array
    sums: Array
    last_code: Array


def compute_correlations(ranks: Ranks, column: int, others: Index, min_rows: int) -> Scores:
    """Return Spearman's ρ of `column` with each of `others`, or with a category √(adjusted R²).

    The result is 0 if either is constant on the shared rows, or if a category leaves fewer than
    `min_rows` residual degrees of freedom.
    """
    codes, out = ranks.get_codes(np.append(column, others)), np.empty(len(others))
    categorical = ranks.categorical[np.append(column, others)]
    order = np.argsort(codes[0]) if categorical.any() else np.empty(0, np.intp)
    dtypes = np.int32, float, float, np.uint32
    first, second = (_Margin(*(np.empty(ranks.n_rows + 1, t) for t in dtypes)) for _ in range(2))
    _correlate_columns(codes, categorical, order, min_rows, first, second, out)
    return out.clip(-1, 1)


@step
def _rank_shared_rows(codes: Array, other_codes: Array, margin: _Margin) -> tuple[Any, Any, Any]:
    """Fill `counts` and `ranks`; return the row count, the level count and Σ rank²."""
    counts, ranks = margin.counts, margin.ranks
    counts[:] = 0
    for row in range(len(codes)):
        counts[codes[row]] += other_codes[row] > 0
    counts[0] = ranks[0] = n_shared = 0
    for code in range(len(counts)):
        n_shared += counts[code]
    n_below, n_levels, sum_of_squares = 0, 0, 0.0
    for code in range(1, len(counts)):
        count = counts[code]
        ranks[code] = rank = float(2 * n_below + count - n_shared)
        n_below, n_levels = n_below + count, n_levels + (count > 0)
        sum_of_squares += count * rank * rank
    return n_shared, n_levels, sum_of_squares


@step
def _compute_eta_squared(
    levels: Array, numbers: Array, category: _Margin, number: _Margin, total: Any
) -> Any:
    """Return the fraction of the variance of the ranks that lies between the levels."""
    category.sums[:] = 0
    for row in range(len(levels)):
        category.sums[levels[row]] += number.ranks[numbers[row]]
    between = 0.0
    for code in range(1, len(category.sums)):
        between += category.sums[code] ** 2 / max(category.counts[code], 1.0)
    return between / total


@step
def _compute_tau(between: Any, response: _Margin, n_shared: Any) -> Any:
    """Return Goodman and Kruskal's τ, the R² of the response's indicators."""
    baseline = 0.0
    for count in response.counts:
        baseline += float(count) ** 2
    return (between - baseline / n_shared) / (n_shared - baseline / n_shared)


@step
def _sum_squared_counts(
    x: Array, y: Array, order: Index, first: _Margin, second: _Margin
) -> tuple[Any, Any]:
    """Return Σ n_xy² / n_x and Σ n_xy² / n_y of the contingency table. `order` sorts `x`."""
    second.last_code[:] = 0
    by_x = by_y = 0.0
    for row in order:
        if x[row] and y[row]:
            count = second.sums[y[row]] if second.last_code[y[row]] == x[row] else 0.0
            second.sums[y[row]], second.last_code[y[row]] = count + 1, x[row]
            by_x += (2 * count + 1) / first.counts[x[row]]
            by_y += (2 * count + 1) / second.counts[y[row]]
    return by_x, by_y


@step
def _adjust_r_squared(
    r_squared: Any, n_shared: Any, n_levels: Any, min_rows: int, is_category: Any
) -> Any:
    """Remove what a predictor of `n_levels` explains by chance.

    If nearly every row has its own level, R² cannot be estimated. Such a category is an identifier
    and explains nothing; such a number is continuous, and the other direction decides.
    """
    if n_shared - n_levels < min_rows:
        return 0.0 if is_category else 1.0
    return max(0.0, 1 - (1 - r_squared) * (n_shared - 1) / (n_shared - n_levels))


@kernel
def _correlate_columns(
    codes: Array,
    categorical: Array,
    order: Index,
    min_rows: int,
    first: _Margin,
    second: _Margin,
    out: Array,
) -> None:
    x = codes[0]
    for j in range(1, len(codes)):
        y = codes[j]
        n_shared, x_levels, x_total = _rank_shared_rows(x, y, first)
        _, y_levels, y_total = _rank_shared_rows(y, x, second)
        if min(x_levels, y_levels) < 2:
            out[j - 1] = 0
        elif not (categorical[0] or categorical[j]):
            product = 0.0
            for row in range(len(x)):
                product += first.ranks[x[row]] * second.ranks[y[row]]
            out[j - 1] = product / np.sqrt(x_total * y_total)
        else:
            by_x, by_y = _sum_squared_counts(x, y, order, first, second)
            x_given_y = _compute_tau(by_y, first, n_shared)
            y_given_x = _compute_tau(by_x, second, n_shared)
            if not categorical[0]:
                x_given_y = _compute_eta_squared(y, x, second, first, x_total)
            if not categorical[j]:
                y_given_x = _compute_eta_squared(x, y, first, second, y_total)
            x_given_y = _adjust_r_squared(x_given_y, n_shared, y_levels, min_rows, categorical[j])
            y_given_x = _adjust_r_squared(y_given_x, n_shared, x_levels, min_rows, categorical[0])
            out[j - 1] = np.sqrt(min(x_given_y, y_given_x))
