"""A small histogram gradient booster that reports feature importances.

A row's gradient and hessian are packed into the high and low half of an int64, so sums are exact.
"""

from typing import Any, NamedTuple

import numpy as np

from fsframe import Index
from fsframe.kernels import Array, kernel, step
from fsframe_plugins.numerics.bins import BinnedColumns

GAIN, MARGIN, HELD_OUT = range(3)
"""The importances: split gain, gain over the runner-up column, and held-out gain."""

_HESSIAN_MASK = 2**32 - 1
_QUANTIZED_TOTAL = 2.0**30
_TRAIN, _TEST = 0, 2
"""The index in a leaf's span of the start of its training rows, and of its test rows."""


class BoosterParams(NamedTuple):
    """`l2` is added to a leaf's hessian, which must be at least `min_hessian`."""

    n_trees: int
    n_leaves: int
    learning_rate: float
    l2: float
    min_hessian: float
    logistic: bool

    @classmethod
    def from_size(
        cls, n_trees: int, n_leaves: int, learning_rate: float, logistic: bool, n_rows: int
    ) -> "BoosterParams":
        """Add the empirical regularization for `n_rows` training rows of mean weight 1."""
        l2, min_hessian = (1.0, 1.0) if logistic else (4.0, 10.0)  # a logistic h is at most ¼
        min_hessian *= min(1, n_rows / 200)  # so that a small table can still be split
        return cls(n_trees, n_leaves, learning_rate, l2, min_hessian, logistic)


class _Buffers(NamedTuple):
    """Per-row buffers. `by_leaf` holds the rows sorted by leaf."""

    derivatives: Array
    packed: Array
    by_leaf: Array
    scratch: Array
    split_bins: Array


class _Tree(NamedTuple):
    """Per leaf: the histogram, its total, the row span, the best cut and the two best gains.

    `order` lists the bins in the order of the cuts, and `rank` is its inverse.
    """

    histograms: Array
    totals: Array
    spans: Array
    cuts: Array
    gains: Array
    order: Array
    rank: Array


def fit_booster(
    data: BinnedColumns,
    y: Array,
    weights: Array,
    split: tuple[Index, Index],
    raw: Array,
    params: BoosterParams,
    priority: Array,
) -> Array:
    """Add trees to the predictions `raw` of the split's rows, in place.

    Return the (3, columns) importances. Columns compete for a split by gain times `priority`.
    """
    rows, n_leaves = np.concatenate(split).astype(np.uint32), params.n_leaves
    bins, importances = np.arange(data.offsets[-1], dtype=np.uint32), np.zeros((3, len(priority)))
    packed, split_bins = np.empty(len(y), np.int64), np.empty(len(y), np.uint32)
    buffers = _Buffers(np.empty((2, len(y))), packed, rows.copy(), rows.copy(), split_bins)
    tree = _Tree(
        np.empty((n_leaves, len(bins)), np.int64),
        np.empty(n_leaves, np.int64),
        np.empty((n_leaves, 4), np.uint64),
        np.empty((n_leaves, 2), np.uint64),
        np.empty((n_leaves, 2)),
        bins,
        bins.copy(),
    )
    n_train = len(split[0])
    _grow_trees(data, y, weights, rows, n_train, raw, params, priority, buffers, tree, importances)
    return importances


@kernel
def _grow_trees(
    data: BinnedColumns,
    y: Array,
    weights: Array,
    rows: Array,
    n_train: int,
    raw: Array,
    params: BoosterParams,
    priority: Array,
    buffers: _Buffers,
    tree: _Tree,
    importances: Array,
) -> None:
    for _ in range(params.n_trees):
        g_step, h_step = _pack_derivatives(y, weights, params.logistic, raw, buffers)
        l2, min_hessian = params.l2 / h_step, params.min_hessian / h_step
        for i in range(len(rows)):
            buffers.by_leaf[i] = rows[i]
        root = tree.spans[0]
        root[0], root[1], root[2], root[3] = 0, n_train, n_train, len(rows)
        _fill_histogram(data, buffers, tree, 0)
        _order_levels(data, tree, l2)
        _find_cut(data, tree, 0, priority, l2, min_hessian)

        new = 1
        while new < params.n_leaves:
            leaf = _find_best_leaf(tree, new)
            if tree.gains[leaf, 0] <= 0:
                break
            column, scale = tree.cuts[leaf, 0], g_step * g_step / h_step
            best, second = tree.gains[leaf, 0], tree.gains[leaf, 1]
            _split_leaf(data, buffers, tree, leaf, new)
            importances[GAIN, column] += scale * best / priority[column]
            importances[MARGIN, column] += scale * (best - second) / priority[column]
            importances[HELD_OUT, column] += scale * _compute_test_gain(
                buffers, tree, leaf, new, l2
            )
            if new + 1 < params.n_leaves:
                _fill_histogram(data, buffers, tree, new)
                parent, child = tree.histograms[leaf], tree.histograms[new]
                for bin_index in range(len(parent)):
                    parent[bin_index] -= child[bin_index]
                for node in (leaf, new):
                    _find_cut(data, tree, node, priority, l2, min_hessian)
            new += 1

        for leaf in range(new):
            value = params.learning_rate * g_step / h_step * _compute_step(tree.totals[leaf], l2)
            for side in (_TRAIN, _TEST):
                for k in _get_span(tree, leaf, side):
                    raw[buffers.by_leaf[k]] += value


@step
def _pack_derivatives(
    y: Array, weights: Array, logistic: bool, raw: Array, buffers: _Buffers
) -> tuple[Any, Any]:
    """Pack the rows' derivatives, and return the quantization steps of gradient and hessian."""
    g_sum, h_sum, derivatives = 1e-30, 1e-3, buffers.derivatives
    for row in range(len(y)):
        mean = 1 / (1 + np.exp(np.float32(-raw[row]))) if logistic else raw[row]
        derivatives[0, row] = weights[row] * (y[row] - mean)
        derivatives[1, row] = weights[row] * (mean * (1 - mean) if logistic else 1)
        g_sum, h_sum = g_sum + abs(derivatives[0, row]), h_sum + derivatives[1, row]
    g_scale, h_scale = _QUANTIZED_TOTAL / g_sum, _QUANTIZED_TOTAL / h_sum
    for row in range(len(y)):
        gradient = np.int64(derivatives[0, row] * g_scale)
        buffers.packed[row] = (gradient << 32) + np.int64(derivatives[1, row] * h_scale)
    return 1 / g_scale, 1 / h_scale


@step
def _compute_step(pair: Any, l2: float) -> Any:
    return (pair >> 32) / ((pair & _HESSIAN_MASK) + l2)


@step
def _get_span(tree: _Tree, leaf: int, side: int) -> range:
    return range(tree.spans[leaf, side], tree.spans[leaf, side + 1])


@step
def _find_best_leaf(tree: _Tree, n_leaves: int) -> int:
    best = 0
    for leaf in range(n_leaves):
        if tree.gains[leaf, 0] > tree.gains[best, 0]:
            best = leaf
    return best


@step
def _fill_histogram(data: BinnedColumns, buffers: _Buffers, tree: _Tree, leaf: int) -> None:
    histogram, total = tree.histograms[leaf], 0
    histogram[:] = 0
    for k in _get_span(tree, leaf, _TRAIN):
        row = buffers.by_leaf[k]
        pair = buffers.packed[row]
        total += pair
        for entry in range(data.row_bounds[row], data.row_bounds[row + 1]):
            histogram[data.row_bins[entry]] += pair
    for column in range(len(data.default_bins)):
        remainder = total
        for bin_index in range(data.offsets[column], data.offsets[column + 1]):
            remainder -= histogram[bin_index]
        histogram[data.default_bins[column]] = remainder
    tree.totals[leaf] = total


@step
def _order_levels(data: BinnedColumns, tree: _Tree, l2: float) -> None:
    """Sort each categorical column's levels by their Newton step at the root."""
    root, order = tree.histograms[0], tree.order
    for column in range(len(data.default_bins)):
        start, stop = np.int64(data.offsets[column]), np.int64(data.offsets[column + 1])
        if data.is_categorical[column]:
            for i in range(start, stop):
                bin_index, j = order[i], i
                while j > start and _compute_step(root[order[j - 1]], l2) > _compute_step(
                    root[bin_index], l2
                ):
                    order[j], j = order[j - 1], j - 1
                order[j] = bin_index
            for i in range(start, stop):
                tree.rank[order[i]] = i


@step
def _find_cut(
    data: BinnedColumns, tree: _Tree, leaf: int, priority: Array, l2: float, min_hessian: float
) -> None:
    """Maximize the sum of g²/h over both sides, comparing the fractions without a division."""
    histogram, total = tree.histograms[leaf], tree.totals[leaf]
    g, h = float(total >> 32), float(total & _HESSIAN_MASK)
    parent_score, best, second = g * g / (h + l2), 0.0, 0.0
    for column in range(len(priority) if h >= 2 * min_hessian else 0):
        left, best_score, cut, improved = (
            0,
            parent_score + second / priority[column],
            np.uint64(0),
            False,
        )
        for i in range(data.offsets[column], data.offsets[column + 1] - np.uint64(1)):
            left += histogram[tree.order[i]]
            g_left, h_left = float(left >> 32), float(left & _HESSIAN_MASK)
            a, b = h_left + l2, h - h_left + l2
            numerator = g_left * g_left * b + (g - g_left) ** 2 * a
            if (
                numerator > best_score * a * b
                and h_left >= min_hessian
                and h - h_left >= min_hessian
            ):
                best_score, cut, improved = numerator / (a * b), np.uint64(i), True
        gain = (best_score - parent_score) * priority[column]
        if improved and gain > best:
            best, second = gain, best
            tree.cuts[leaf, 0], tree.cuts[leaf, 1] = column, cut
        elif improved:
            second = gain
    tree.gains[leaf, 0], tree.gains[leaf, 1] = best, second


@step
def _split_leaf(data: BinnedColumns, buffers: _Buffers, tree: _Tree, leaf: int, new: int) -> None:
    """Move the side with the smaller hessian, whose histogram is faster to fill, to `new`."""
    column, cut, one = np.int64(tree.cuts[leaf, 0]), tree.cuts[leaf, 1], np.uint64(1)
    buffers.split_bins[:] = data.default_bins[column]
    for k in range(data.column_bounds[column], data.column_bounds[column + 1]):
        buffers.split_bins[data.column_rows[k]] = data.column_bins[k]
    left, total = 0, tree.totals[leaf]
    for i in range(data.offsets[column], cut + one):
        left += tree.histograms[leaf, tree.order[i]]
    move_left = 2 * (left & _HESSIAN_MASK) < (total & _HESSIAN_MASK)
    tree.totals[new] = left if move_left else total - left
    tree.totals[leaf] = total - tree.totals[new]
    for side in (_TRAIN, _TEST):
        boundary, stop, n_moved = tree.spans[leaf, side], tree.spans[leaf, side + 1], np.uint64(0)
        for k in _get_span(tree, leaf, side):
            row = buffers.by_leaf[k]
            moves = np.uint64((tree.rank[buffers.split_bins[row]] <= cut) == move_left)
            buffers.by_leaf[boundary], buffers.scratch[n_moved] = row, row
            boundary, n_moved = boundary + one - moves, n_moved + moves
        for i in range(n_moved):
            buffers.by_leaf[boundary + i] = buffers.scratch[i]
        tree.spans[leaf, side + 1] = tree.spans[new, side] = boundary
        tree.spans[new, side + 1] = stop


@step
def _compute_test_gain(buffers: _Buffers, tree: _Tree, leaf: int, new: int, l2: float) -> float:
    """Compute the first-order decrease in the test loss from splitting the parent."""
    gain, parent = 0.0, _compute_step(tree.totals[leaf] + tree.totals[new], l2)
    for child in (leaf, new):
        test_total = 0
        for k in _get_span(tree, child, _TEST):
            test_total += buffers.packed[buffers.by_leaf[k]]
        gain += (_compute_step(tree.totals[child], l2) - parent) * (test_total >> 32)
    return gain
