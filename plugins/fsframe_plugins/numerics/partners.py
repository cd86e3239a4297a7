"""Find each column's best interaction partners from the popcounts of their bit planes.

Two columns have four products of contrasts, which take four popcounts a word as in BOOST (Wan et
al. 2010), or nine with missing values. A product's score is the χ² of the heterogeneity of its
covariance among the slices. In the kernel, a 2 × 2 matrix is a row-major tuple of four vectors.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from fsframe import Context, Index
from fsframe.kernels import Array, kernel, step
from fsframe_plugins.numerics.bits import OUTER, PRESENT, UPPER, Bits, Slices
from fsframe_plugins.numerics.columns import Columns
from fsframe_plugins.numerics.simd import (
    WIDTH,
    allocate_vectors,
    as_floats,
    broadcast,
    count_bits,
    load,
    store,
    sum_lanes,
    where,
)

PAIR, OMNIBUS = range(2)  # the kinds of score: the product of two trends, and all four products
BASE_PAIRS = 10_000_000  # the default budget where a search of all pairs is not worth its time

# These only trade time against coverage.
_MAX_WORK = 2e11  # rows × pairs: several seconds on one core
_MIN_ANCHORS = 500  # cost about as much as the univariate tests, for any number of rows
_STRONG_PAIR_R2 = 0.1  # the fraction of the target's variance that a strong pair explains
_PAIR_ALPHA = 0.002  # about the interactions' share of a false discovery rate of 0.1

_VARIANCE_PRIOR = 1.0  # pseudo-rows of variance, so that one co-occurrence cannot give a high score
_MIN_VARIANCE_RATIO = 0.1  # to that of independent columns; bounds the error of the estimate
_MAX_TASKS, _MIN_TASK_WORK = 64, 2**21  # the latter in words × pairs


class Partners(NamedTuple):
    """By (kind, column): the best score, approximately χ², and the partner that gave it."""

    score: Array
    partner: Array


def choose_max_pairs(n_rows: int, n_columns: int, n_searches: int = 1) -> int:
    """Return the default budget: all pairs, if it is affordable and a strong pair could pass."""
    n_pairs = math.comb(n_columns, 2)
    affordable = max(int(_MAX_WORK / n_rows / n_searches), _MIN_ANCHORS * n_columns)
    has_power = n_rows * _STRONG_PAIR_R2 >= 2 * math.log(max(n_pairs, 1) / _PAIR_ALPHA)
    if has_power and n_pairs <= affordable:
        return max(n_pairs, 1)
    return min(affordable, BASE_PAIRS)


def pack_columns(
    columns: Columns, order: Index, cuts: Array, slices: Slices, context: Context
) -> Bits:
    """Return the bit planes of the columns in `order`."""
    n_vectors = 1 + 2**20 // (WIDTH * columns.table.n_rows)
    tasks = np.split(order, range(n_vectors * WIDTH, len(order), n_vectors * WIDTH))
    parts = context.quiet().map(lambda task: Bits.from_columns(columns, task, cuts, slices), tasks)
    return Bits(*map(np.concatenate, zip(*parts, strict=True)))


def find_partners(bits: Bits, n_anchors: int, slices: Slices, context: Context) -> Partners:
    """Score each pair that has one of the first `n_anchors` columns, once."""
    n_columns, _, n_words = bits.words.shape
    n_tasks = min(_MAX_TASKS, 1 + n_words * n_anchors * n_columns // 2 // _MIN_TASK_WORK)
    size, is_nominal = WIDTH * -(-n_columns // (WIDTH * n_tasks)), bool(slices.weights.any())

    def search_block(start: int) -> tuple[Array, Array]:
        stop = min(start + size, n_columns)
        others = bits.take(slice(start, stop)).interleave_lanes()
        by_anchor = np.zeros((2, 2, min(n_anchors, stop)), np.float32)
        by_other = allocate_vectors((2, 2, len(others.words) + 1), np.float32)
        indices = np.arange(start, start + size, dtype=np.float32)
        _search_pairs(bits, others, indices, slices, is_nominal, by_anchor, by_other)
        return by_anchor, by_other.reshape(2, 2, -1)[..., : stop - start]

    starts = range(0, n_columns, size)[::-1]  # the largest tasks first
    best = np.zeros((2, 2, n_columns), np.float32)
    for start, parts in zip(starts, context.map(search_block, starts), strict=True):
        for offset, part in zip((0, start), parts, strict=True):
            current = best[..., offset : offset + part.shape[2]]
            np.copyto(current, part, where=part[0] > current[0])
    return Partners(best[0], best[1].astype(np.intp))


@kernel
def _search_pairs(
    anchors: Bits,
    others: Bits,
    indices: Array,
    slices: Slices,
    is_nominal: bool,
    by_anchor: Array,
    by_other: Array,
) -> None:
    """Update the outputs, each (score or partner, kind, ...), for each anchor and later column.

    The last vector of `by_other` holds the current anchor's best in each lane.
    """
    zero, last = broadcast(np.float32(0)), len(others.words)
    for a in range(by_anchor.shape[2]):
        anchor = broadcast(np.float32(a))
        for vector in range(max(0, a - int(indices[0])) // WIDTH, last):
            scores = _score_pair(anchors, a, others, vector, slices, is_nominal)
            columns = load(indices, vector)
            for kind in range(2):
                score = where(columns > anchor, scores[kind], zero)
                _update_best(by_other, kind, vector, score, anchor)
                _update_best(by_other, kind, last, score, columns)
        for kind in range(2):
            for lane in range(WIDTH):
                if by_other[0, kind, last, lane] > by_anchor[0, kind, a]:
                    by_anchor[0, kind, a] = by_other[0, kind, last, lane]
                    by_anchor[1, kind, a] = by_other[1, kind, last, lane]
            store(by_other[0, kind], last, zero)


@step
def _update_best(best: Array, kind: int, vector: int, score: Any, partner: Any) -> None:
    scores, partners = best[0, kind], best[1, kind]
    is_better = score > load(scores, vector)
    store(scores, vector, where(is_better, score, load(scores, vector)))
    store(partners, vector, where(is_better, partner, load(partners, vector)))


@step
def _score_pair(
    anchors: Bits, a: int, others: Bits, vector: int, slices: Slices, is_nominal: bool
) -> tuple[Any, Any]:
    """Return the score of each kind, of anchor `a` with the columns of one vector."""
    zero, one = broadcast(np.float32(0)), broadcast(np.float32(1))
    totals = weighted = (zero, zero, zero, zero)
    df_sum, slope_sum, slope_squares = broadcast(np.float32(1e-6)), zero, zero
    has_missing = anchors.n_missing[a] + sum_lanes(load(others.n_missing, vector)) > 0
    for s in range(len(slices.sizes)):
        c, n_rows = _compute_covariances(anchors, a, others, vector, slices, s, has_missing)
        df = _maximum(n_rows, one) - one  # centering within the slice costs one
        slope = broadcast(slices.slopes[s])
        totals, df_sum = _add_scaled(totals, c, one), df_sum + df
        if is_nominal:
            weighted = _add_scaled(weighted, _square(c), one / _maximum(df, one))
        else:
            weighted = _add_scaled(weighted, c, slope)
            slope_sum, slope_squares = slope_sum + df * slope, slope_squares + df * slope * slope
    inverse = one / df_sum
    if is_nominal:
        chi2, scale = _add_scaled(weighted, _square(totals), zero - inverse), one
    else:
        chi2 = _square(_add_scaled(weighted, totals, zero - slope_sum * inverse))
        scale = slope_squares - slope_sum * slope_sum * inverse
        scale = _maximum(scale, slope_squares * inverse + broadcast(np.float32(1e-9)))
    pooled = _add_scaled((zero, zero, zero, zero), totals, inverse)
    variances = _compute_variances(anchors, a, others, vector, pooled, inverse)
    first = chi2[0] / variances[0]
    total = first + chi2[1] / variances[1] + chi2[2] / variances[2] + chi2[3] / variances[3]
    return first / scale, total / scale


@step
def _compute_covariances(
    anchors: Bits, a: int, others: Bits, vector: int, slices: Slices, s: int, has_missing: bool
) -> tuple[Any, Any]:
    """Return slice s's centered sums of the products, and its rows where both are present."""
    left, right = anchors.words[a], others.words[vector]
    words = np.uint64(slices.starts[s]), np.uint64(slices.starts[s + 1])
    n = _count_intersections(left, right, (UPPER, OUTER), (UPPER, OUTER), words)
    if has_missing:
        a1, a2, _, _ = _count_intersections(left, right, (UPPER, OUTER), (PRESENT, PRESENT), words)
        b1, _, b2, _ = _count_intersections(left, right, (PRESENT, PRESENT), (UPPER, OUTER), words)
        n_rows = _count_intersections(left, right, (PRESENT, PRESENT), (PRESENT, PRESENT), words)[0]
    else:
        a1, a2 = broadcast(anchors.counts[a, s, UPPER]), broadcast(anchors.counts[a, s, OUTER])
        b1, b2 = load(others.counts[vector, s], UPPER), load(others.counts[vector, s], OUTER)
        n_rows = broadcast(slices.sizes[s])
    one = broadcast(np.float32(1))
    inverse = one / _maximum(n_rows, one)
    a1, a2 = a1 * inverse, a2 * inverse
    c11, c21, c12, c22 = n[0] - a1 * b1, n[1] - a2 * b1, n[2] - a1 * b2, n[3] - a2 * b2
    left_slope, right_slope = broadcast(anchors.slopes[a]), load(others.slopes, vector)
    c21, c22 = c21 - left_slope * c11, c22 - left_slope * c12
    return (c11, c12 - right_slope * c11, c21, c22 - right_slope * c21), n_rows


@step
def _count_intersections(left: Array, right: Array, rows: Any, columns: Any, words: Any) -> Any:
    """Return the column-major popcounts of two planes of each side. LLVM drops unused ones."""
    n11 = n21 = n12 = n22 = broadcast(0)
    for word in range(words[0], words[1]):
        a1, a2 = broadcast(left[rows[0], word]), broadcast(left[rows[1], word])
        b1, b2 = load(right[columns[0]], word), load(right[columns[1]], word)
        n11, n21 = n11 + count_bits(a1 & b1), n21 + count_bits(a2 & b1)
        n12, n22 = n12 + count_bits(a1 & b2), n22 + count_bits(a2 & b2)
    return as_floats(n11), as_floats(n21), as_floats(n12), as_floats(n22)


@step
def _compute_variances(anchors: Bits, a: int, others: Bits, vector: int, c: Any, row: Any) -> Any:
    """Return the variance of each product uᵢ·vⱼ, from the covariances `c`.

    With three levels, uᵢ² is linear in u, so E uᵢ²·vⱼ² = Var uᵢ · Var vⱼ + (S·c·Tᵀ)ᵢⱼ for the
    skews S and T. `row` is the reciprocal of the row count.
    """
    s, t = anchors.skews[a], others.skews[vector]
    left = broadcast(s[0, 0]), broadcast(s[0, 1]), broadcast(s[1, 0]), broadcast(s[1, 1])
    m = _multiply(_multiply(left, c), (load(t, 0), load(t, 2), load(t, 1), load(t, 3)))
    u1, u2 = broadcast(anchors.variances[a, 0]), broadcast(anchors.variances[a, 1])
    v1, v2 = load(others.variances[vector], 0), load(others.variances[vector], 1)
    prior = row * broadcast(np.float32(_VARIANCE_PRIOR))
    return (
        _bound_variance(u1 * v1, m[0] - c[0] * c[0]) + prior,
        _bound_variance(u1 * v2, m[1] - c[1] * c[1]) + prior,
        _bound_variance(u2 * v1, m[2] - c[2] * c[2]) + prior,
        _bound_variance(u2 * v2, m[3] - c[3] * c[3]) + prior,
    )


@step
def _bound_variance(independent: Any, excess: Any) -> Any:
    return _maximum(independent + excess, independent * broadcast(np.float32(_MIN_VARIANCE_RATIO)))


@step
def _maximum(a: Any, b: Any) -> Any:
    return where(a > b, a, b)


@step
def _add_scaled(a: Any, b: Any, scale: Any) -> Any:
    return a[0] + b[0] * scale, a[1] + b[1] * scale, a[2] + b[2] * scale, a[3] + b[3] * scale


@step
def _square(a: Any) -> Any:
    return a[0] * a[0], a[1] * a[1], a[2] * a[2], a[3] * a[3]


@step
def _multiply(a: Any, b: Any) -> Any:
    top = a[0] * b[0] + a[1] * b[2], a[0] * b[1] + a[1] * b[3]
    return top[0], top[1], a[2] * b[0] + a[3] * b[2], a[2] * b[1] + a[3] * b[3]
