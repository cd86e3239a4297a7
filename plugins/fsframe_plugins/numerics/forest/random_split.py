"""Extra-trees split search: the best of one random cut per candidate column."""

from typing import Any

import numpy as np
from numba.cpython.unsafe.numbers import leading_zeros, trailing_zeros

from fsframe.kernels import Array, below, step
from fsframe_plugins.numerics.forest.layout import (
    ALL_BINS,
    ONE,
    BinMatrix,
    ForestInputs,
    get_bin,
    get_column,
)
from fsframe_plugins.numerics.forest.node_stats import LOW_HALF, SLOT_SIZE, NodeStats
from fsframe_plugins.numerics.simd import WIDTH, broadcast, load, or_lanes, sum_lanes, where, widen


@step
def find_random_split(
    bins: BinMatrix,
    inputs: ForestInputs,
    rows: Array,
    candidates: Array,
    n_slots: int,
    stats: NodeStats,
    state: Any,
) -> tuple[Any, Any, Any, Any]:
    """Return the random state, gain, column and right-bin bitset, as `find_best_split` does."""
    n_vectors = (len(rows) + WIDTH - 1) // WIDTH
    for i in range(len(rows)):
        stats.node_words[i] = stats.words[rows[i]]
    for i in range(len(rows) * (n_slots > 1)):
        stats.node_slots[i] = stats.slots[rows[i]]
    for i in range(len(rows), n_vectors * WIDTH):
        stats.node_words[i] = 0
    best_gain, best_column, best_right = np.float32(-1), candidates[0], ALL_BINS
    for start in range(0, len(candidates), 4):
        columns = candidates[start : start + 4]
        _gather_bins(bins, rows, columns, n_vectors, stats.node_bins)
        for k in range(len(columns)):
            codes, observed = stats.node_bins[k], broadcast(0)
            for i in range(n_vectors):
                observed = observed | (broadcast(1) << widen(load(codes, i)))
            bitset = np.uint64(or_lanes(observed))
            state, right = _draw_cut(bitset, inputs.categorical[columns[k]], state)
            gain = _compute_gain(codes, right, n_vectors, n_slots, stats)
            if gain > best_gain:
                best_gain, best_column, best_right = gain, columns[k], right
    return state, best_gain, best_column, best_right


@step
def _gather_bins(bins: BinMatrix, rows: Array, columns: Array, n_vectors: int, out: Array) -> None:
    """Copy the bins of up to four columns to `out`, padding the last vector with the last row."""
    last = len(columns) - 1
    a, b = get_column(bins, columns[0]), get_column(bins, columns[min(1, last)])
    if last < 2:
        for i in range(len(rows)):
            out[0, i], out[1, i] = get_bin(a, rows[i]), get_bin(b, rows[i])
    else:
        c, d = get_column(bins, columns[2]), get_column(bins, columns[last])
        for i in range(len(rows)):
            row = rows[i]
            codes = get_bin(a, row), get_bin(b, row), get_bin(c, row), get_bin(d, row)
            out[0, i], out[1, i], out[2, i], out[3, i] = codes
    for k in range(4):
        for i in range(len(rows), n_vectors * WIDTH):
            out[k, i] = out[k, len(rows) - 1]


@step
def _draw_cut(observed: Any, categorical: bool, state: Any) -> tuple[Any, Any]:
    """Draw the right-bin bitset: a threshold within the observed range, or a subset of levels.

    Missing rows go left, go right or form their own child, each with probability 1/3.
    """
    nonmissing = observed & ~ONE
    low, high = trailing_zeros(nonmissing), np.uint64(63) - leading_zeros(nonmissing)
    state, offset = below(state, high - low)
    right = ~((np.uint64(2) << (low + offset)) - ONE)
    if categorical:
        state, upper = below(state, 2**32)
        state, lower = below(state, 2**32)
        right = ((upper << np.uint64(32) | lower) | ONE << high) & ~(ONE << low | ONE)
    if observed & ONE:
        state, side = below(state, 3)
        right = ~ONE if side == 2 or high <= low or not nonmissing else right | side
    return state, right


@step
def _compute_gain(codes: Array, right: Any, n_vectors: int, n_slots: int, stats: NodeStats) -> Any:
    node_weight, right_weight, right_bins = 0, 0, broadcast(np.int64(right))
    for k in range(n_slots):
        sums, slot = broadcast(0), np.int64(stats.active_slots[k])
        for i in range(n_vectors):
            words = load(stats.node_words, i)
            if n_slots > 1:
                other_slot = widen(load(stats.node_slots, i)) ^ broadcast(slot * SLOT_SIZE)
                words = where(other_slot > broadcast(0), broadcast(0), words)
            goes_right = (right_bins >> widen(load(codes, i))) & broadcast(1)
            sums = where(goes_right > broadcast(0), sums + words, sums)
        stats.right_sums[k] = sum_lanes(sums)
        node_weight += stats.totals[slot] & LOW_HALF
        right_weight += stats.right_sums[k] & LOW_HALF
    squares = 0.0
    for k in range(n_slots):
        word = stats.right_sums[k]
        odd = (word >> 32) - right_weight * stats.proportions[k, 1]
        even = (word & LOW_HALF) - (word >> 32) - right_weight * stats.proportions[k, 0]
        squares += odd * odd + (even * even if n_slots > 1 else odd * odd)
    weight_product = float(right_weight) * (node_weight - right_weight)
    return np.float32(squares / weight_product if weight_product else -1)
