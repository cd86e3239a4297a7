"""ReliefF kernel: find each row's nearest neighbours in every class, and update the weights."""

from typing import Any, NamedTuple

import numpy as np

from fsframe.kernels import Array, kernel, step
from fsframe_plugins.numerics.simd import WIDTH, broadcast, load, minimum, or_lanes, store, where

BLOCK_SIZE = 2 * WIDTH  # query rows searched together: one per lane of two vectors


class ReliefInputs(NamedTuple):
    X: Array
    norms: Array  # each row's sum, or its sum of squares if `squared`
    y: Array
    subject: Array  # rows with the same subject are never neighbours
    squared: bool


@kernel
def accumulate_weights(
    inputs: ReliefInputs,
    starts: Array,
    priors: Array,
    queries: Array,
    distances: Array,
    nearest: Array,
    buffer: Array,
    sums: Array,
) -> None:
    """Add to `sums` the ReliefF updates of the BLOCK_SIZE query rows from each of `starts`."""
    X, y, n = inputs.X, inputs.y, len(inputs.X)
    for start in starts:
        for k in range(BLOCK_SIZE):
            for f in range(X.shape[1]):
                queries[f, k // WIDTH, k % WIDTH] = X[min(start + k, n - 1), f]
        distances[:] = np.inf
        for j in range(0, n, 4):
            for half, vectors in enumerate(_compute_distances(inputs, queries, j)):
                base = start + half * WIDTH
                for k, vector in enumerate(vectors):
                    if j + k < n:
                        _push_row(
                            inputs, base, j + k, vector, distances[half], nearest[half], buffer
                        )
        for i in range(start, min(start + BLOCK_SIZE, n)):
            half, lane = divmod(i - start, WIDTH)
            for label in range(len(priors)):
                count = 0
                for distance in distances[half, label, :, lane]:
                    count += distance < np.inf
                class_weight = -1 if label == y[i] else priors[label] / (1 - priors[y[i]])
                for j in nearest[half, label, :count, lane]:
                    for f in range(len(sums)):
                        sums[f] += class_weight / count * abs(X[i, f] - X[j, f])


@step
def _compute_distances(inputs: ReliefInputs, queries: Array, j: int) -> Any:
    """Return the distances from `queries` to rows j to j + 3, omitting the constant query norms.

    |a − b| = a + b − 2·min(a, b), and (a − b)² = a² + b² − 2·a·b.
    """
    X, last, zero = inputs.X, len(inputs.X) - 1, broadcast(np.float32(0))
    indices = j, min(j + 1, last), min(j + 2, last), min(j + 3, last)
    a, b, c, d = X[indices[0]], X[indices[1]], X[indices[2]], X[indices[3]]
    first = second = zero, zero, zero, zero
    for f in range(len(queries) * inputs.squared):
        first = _add_terms(first, load(queries, 2 * f), (a[f], b[f], c[f], d[f]), True)
        second = _add_terms(second, load(queries, 2 * f + 1), (a[f], b[f], c[f], d[f]), True)
    for f in range(len(queries) * (not inputs.squared)):  # two branchless loops
        first = _add_terms(first, load(queries, 2 * f), (a[f], b[f], c[f], d[f]), False)
        second = _add_terms(second, load(queries, 2 * f + 1), (a[f], b[f], c[f], d[f]), False)
    return _add_norms(inputs.norms, indices, first), _add_norms(inputs.norms, indices, second)


@step
def _add_terms(sums: Any, vector: Any, values: Any, squared: bool) -> Any:
    a, b = _compute_term(vector, values[0], squared), _compute_term(vector, values[1], squared)
    c, d = _compute_term(vector, values[2], squared), _compute_term(vector, values[3], squared)
    return sums[0] + a, sums[1] + b, sums[2] + c, sums[3] + d


@step
def _add_norms(norms: Array, indices: Any, cross_terms: Any) -> Any:
    (a, b, c, d), (i, j, k, m) = cross_terms, indices
    return (
        broadcast(norms[i]) - a - a,
        broadcast(norms[j]) - b - b,
        broadcast(norms[k]) - c - c,
        broadcast(norms[m]) - d - d,
    )


@step
def _compute_term(vector: Any, value: Any, squared: bool) -> Any:
    other = broadcast(value)
    return vector * other if squared else minimum(vector, other)


@step
def _push_row(
    inputs: ReliefInputs,
    start: int,
    j: int,
    vector: Any,
    distances: Array,
    nearest: Array,
    buffer: Array,
) -> None:
    """Insertion-sort row `j` into the neighbour list of each lane where it is near enough."""
    label, k = inputs.y[j], distances.shape[1]
    is_nearer = load(distances, label * k + k - 1) > vector
    if not or_lanes(where(is_nearer, broadcast(1), broadcast(0))):
        return
    store(buffer, 0, vector)
    for lane in range(min(WIDTH, len(inputs.X) - start)):
        kept, indices, i = distances[label, :, lane], nearest[label, :, lane], k - 1
        if buffer[lane] < kept[i] and inputs.subject[start + lane] != inputs.subject[j]:
            while i and kept[i - 1] > buffer[lane]:
                kept[i], indices[i], i = kept[i - 1], indices[i - 1], i - 1
            kept[i], indices[i] = buffer[lane], j
