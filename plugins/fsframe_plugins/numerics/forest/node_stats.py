"""Fixed-point sufficient statistics of a tree node.

Each row is packed into one int64 word. The low 32 bits hold its integer weight. The high 32 bits
hold its weighted response: the deviation from the node mean, or 1 if its class index is odd.
Classes 2k and 2k + 1 share slot k. Integer sums are exact, so rounding cannot create a split.
"""

from typing import NamedTuple

import numpy as np

from fsframe import N_BINS
from fsframe.kernels import Array
from fsframe_plugins.numerics.simd import WIDTH, allocate_vectors

LOW_HALF = 0xFFFFFFFF
SLOT_SIZE = N_BINS * WIDTH


class NodeStats(NamedTuple):
    """Scratch buffers for the split search at one node."""

    words: Array  # by row
    slots: Array  # by row: offset of its slot in `flat_histogram`
    totals: Array  # by slot
    active_slots: Array  # indices of the node's non-empty slots
    proportions: Array  # by active slot: proportions of the even and the odd class
    node_words: Array  # the words of the node's rows, contiguous

    # Random splits only.
    node_slots: Array
    node_bins: Array  # bin codes of the node's rows in four columns
    right_sums: Array  # by active slot: sum of the words routed right

    # Best splits only.
    masked_words: Array  # by row: its word if it is in the current node, else 0
    histogram: Array  # (slot, bin, lane), all zero between uses
    flat_histogram: Array  # 1-D view of `histogram`
    left_sums: Array  # (slot, cut, lane): prefix sums of `histogram`
    thresholds: Array  # (cut, lane): highest bin left of each cut, in small nodes
    level_order: Array  # (lane, cut): categorical bins sorted by mean response
    sort_keys: Array
    best_cuts: Array  # (gain or cut, lane)


def allocate_node_stats(n_rows: int, n_classes: int) -> NodeStats:
    n_slots, n_padded = max(1, (n_classes + 1) // 2), n_rows + WIDTH
    return NodeStats(
        words=np.empty(n_rows, np.int64),
        slots=np.zeros(n_rows, np.uint32),
        totals=np.empty(n_slots, np.int64),
        active_slots=np.zeros(n_slots, np.uint32),
        proportions=np.zeros((n_slots, 2), np.float32),
        node_words=allocate_vectors((n_padded // WIDTH,), np.int64).ravel(),
        node_slots=np.empty(n_padded, np.uint32),
        node_bins=np.zeros((4, n_padded), np.uint8),
        right_sums=np.empty(n_slots, np.int64),
        masked_words=np.zeros(n_rows, np.int64),
        histogram=(histogram := allocate_vectors((n_slots, N_BINS), np.int64)),
        flat_histogram=histogram.ravel(),
        left_sums=allocate_vectors((n_slots, N_BINS), np.int64),
        thresholds=np.zeros((N_BINS, WIDTH), np.int64),
        level_order=np.empty((WIDTH, N_BINS), np.uint8),
        sort_keys=np.empty(N_BINS),
        best_cuts=np.empty((2, WIDTH), np.float32),
    )
