"""Screen products of any number of dichotomized columns, by popcounts of their bit sets.

The product of ±1 variables is the parity (XOR) of their bits. An anchor is the parity of all
members but one, and interacts with the last if their covariance varies among the target's slices.
"""

import functools
from typing import Any, NamedTuple

import numpy as np

from fsframe import Index
from fsframe.kernels import Array, kernel, step
from fsframe_plugins.numerics.bits import Slices
from fsframe_plugins.numerics.simd import (
    WIDTH,
    allocate_vectors,
    as_floats,
    broadcast,
    count_bits,
    load,
    store,
    where,
)

_VARIANCE_PRIOR = 1.0  # pseudo-rows of variance, so that one co-occurrence cannot give a high score


class BitSets(NamedTuple):
    """Binary variables in blocks of one lane, or of WIDTH. Variable v is in block v // lanes."""

    words: Array  # (block, word, lane)
    counts: Array  # (block, slice, lane): popcounts
    means: Array  # by variable: the fraction of bits that are set
    members: Array  # (member, variable): the columns whose parity it is
    min_scores: Array  # by variable: the score that a product with it must exceed

    @classmethod
    def from_words(
        cls, words: Array, members: Array, min_scores: Array, slices: Slices
    ) -> "BitSets":
        counts = np.bitwise_count(words.view(np.uint64))
        by_slice = np.add.reduceat(counts, slices.starts[:-1], axis=1, dtype=np.float32)
        means = by_slice.sum(axis=1).ravel() / np.float32(len(slices.rows))
        members, min_scores = (np.ascontiguousarray(a, np.float32) for a in (members, min_scores))
        return cls(words, by_slice, means, members, min_scores)

    def compute_parities(self, variables: Index, slices: Slices) -> "BitSets":
        """Return the parity of each column of (member, anchor) `variables`. Needs one lane."""
        words = functools.reduce(np.bitwise_xor, (self.words.take(v, axis=0) for v in variables))
        min_scores = self.min_scores[variables].max(axis=0)
        return BitSets.from_words(words, self.members[0, variables], min_scores, slices)

    def widen_lanes(self, slices: Slices) -> "BitSets":
        """Regroup blocks of one lane into SIMD vectors. The last is filled with repeats."""
        n_variables, n_words, _ = self.words.shape
        words = allocate_vectors((-(-n_variables // WIDTH), n_words), np.int64)
        index = np.arange(len(words) * WIDTH) % n_variables
        words[:] = self.words[index.reshape(-1, WIDTH), :, 0].swapaxes(1, 2)
        return BitSets.from_words(words, self.members[:, index], self.min_scores[index], slices)


def find_best_parities(anchors: BitSets, others: BitSets, slices: Slices) -> tuple[Array, Array]:
    """Return each variable's best score, approximately χ², or 0; and the anchor that gave it.

    The anchor must share no column with it, and score above the `min_scores` of both.
    """
    scores, indices = (allocate_vectors((len(others.words),), np.float32).ravel() for _ in range(2))
    _search_anchors(anchors, others, slices, bool(slices.weights.any()), scores, indices)
    return scores, indices.astype(np.intp)


@kernel
def _search_anchors(
    anchors: BitSets, others: BitSets, slices: Slices, nominal: bool, scores: Array, indices: Array
) -> None:
    zero = broadcast(np.float32(0))
    for block in range(len(others.words)):
        min_score, columns = load(others.min_scores, block), load(others.members[0], block)
        top, argmax = min_score, zero
        for a in range(len(anchors.means)):
            score = _score_pair(anchors, a, others, block, slices, nominal)
            distance = broadcast(np.float32(1))  # becomes 0 if they share a column
            for member in range(len(anchors.members)):
                distance = distance * (columns - broadcast(anchors.members[member, a]))
            is_valid = (score > broadcast(anchors.min_scores[a])) & (distance * distance > zero)
            is_best = is_valid & (score > top)
            top = where(is_best, score, top)
            argmax = where(is_best, broadcast(np.float32(a)), argmax)
        store(scores, block, where(top > min_score, top, zero))
        store(indices, block, argmax)


@step
def _score_pair(
    anchors: BitSets, a: int, others: BitSets, block: int, slices: Slices, nominal: bool
) -> Any:
    """Score the heterogeneity of the two variables' covariance among the slices."""
    zero = broadcast(np.float32(0))
    total_common, linear, squares, n_slices = zero, zero, zero, len(slices.sizes)
    for s in range(n_slices):
        start, stop = slices.starts[s], slices.starts[s + 1]
        n_common = _count_common(anchors.words[a], others.words[block], start, stop)
        expected = broadcast(anchors.counts[a, s, 0] / slices.sizes[s])
        covariance = n_common - load(others.counts, block * n_slices + s) * expected
        total_common = total_common + n_common
        linear = linear + covariance * broadcast(slices.slopes[s])
        squares = squares + covariance * covariance * broadcast(slices.weights[s])
    n_rows = np.float32(len(slices.rows))
    anchor_mean, means = broadcast(anchors.means[a]), load(others.means, block)
    variance = _compute_variance(anchor_mean, means, total_common, n_rows)
    return (squares - linear * linear if nominal else linear * linear) / variance


@step
def _count_common(anchor: Array, block: Array, start: int, stop: int) -> Any:
    count = broadcast(0)
    for word in range(np.uint64(start), np.uint64(stop)):
        count = count + count_bits(load(block, word) & broadcast(anchor[word, 0]))
    return as_floats(count)


@step
def _compute_variance(a: Any, b: Any, n_common: Any, n_rows: Any) -> Any:
    """Return Var (A − a)(B − b) for binary A and B with means a and b and covariance c.

    It is a(1 − a)·b(1 − b) + c·(1 − 2a)(1 − 2b) − c².
    """
    one, inverse = broadcast(np.float32(1)), np.float32(1) / n_rows
    c = n_common * broadcast(inverse) - a * b
    independent = (a * (one - a)) * (b * (one - b))
    prior = broadcast(np.float32(_VARIANCE_PRIOR) * inverse)
    return independent + c * ((one - a - a) * (one - b - b) - c) + prior
