"""Sums by tree and column, stored sparsely because a tree splits on few columns."""

from typing import NamedTuple

import numpy as np

from fsframe.kernels import Array, kernel, step


class SparseSums(NamedTuple):
    """A CSR matrix: tree t has the `columns` and `values` from indptr[t] to indptr[t + 1]."""

    sums: Array  # dense accumulator of the current tree; zero between trees
    indptr: Array
    columns: Array
    values: Array


def allocate_sparse_sums(n_trees: int, n_nodes: int, n_columns: int) -> SparseSums:
    """Allocate the matrix. Under half of the nodes are splits; `flush_tree` writes one ahead."""
    capacity = min(n_nodes // 2, n_trees * n_columns) + 1
    sums, indptr = np.zeros(n_columns), np.zeros(n_trees + 1, np.intp)
    return SparseSums(sums, indptr, np.empty(capacity, np.intp), np.empty(capacity))


@kernel
def sum_gains(nodes: Array, roots: Array, gains: SparseSums) -> None:
    """Sum each tree's split gains by column."""
    for tree in range(len(roots) - 1):
        for i in range(roots[tree], roots[tree + 1]):
            gains.sums[nodes[i].column] += nodes[i].gain * (nodes[i].left_child != 0)
        flush_tree(tree, nodes[roots[tree] : roots[tree + 1]], gains)


@step
def flush_tree(tree: int, nodes: Array, out: SparseSums) -> None:
    """Move the non-zero accumulator entries to the CSR row of `tree`."""
    count = np.uint64(out.indptr[tree])
    for i in range(len(nodes)):
        column = nodes[i].column
        out.columns[count], out.values[count] = column, out.sums[column]
        count += np.uint64(out.sums[column] != 0)
        out.sums[column] = 0
    out.indptr[tree + 1] = count
