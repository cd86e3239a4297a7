"""Relief and ReliefF: feature weights from differences to nearest hits and nearest misses."""

from functools import partial
from typing import Literal

import numpy as np

from fsframe import (
    Component,
    Context,
    Data,
    Matrix,
    RecipeError,
    Scores,
    Task,
    component,
    parameter,
    require_memory,
)
from fsframe.kernels import Array
from fsframe.validation import limit_rows
from fsframe_plugins.numerics.neighbours import BLOCK_SIZE, ReliefInputs, accumulate_weights
from fsframe_plugins.numerics.simd import WIDTH, allocate_vectors


@component
class ReliefF(Component):
    """Mean difference to the nearest misses of each other class, minus that to the nearest hits.

    Numeric columns are scaled by their range and imputed with the median. Two levels of a
    categorical column differ by 1.

    Parameters
    ----------
    n_neighbours
        The number of nearest neighbours per class.
    metric
        The distance between rows.
    n_clusters
        First replace each number by the centre of its cluster under 1-D k-means, as FWDT does.
    max_rows
        Larger tables are subsampled, since the time is quadratic in the row count.

    References
    ----------
    Kononenko (1994), "Estimating attributes: analysis and extensions of RELIEF", ECML.

    Zhou, Zhang, Zhou et al. (2021), "A feature selection algorithm of decision tree based on
    feature weight", Expert Systems with Applications 164.
    """

    n_neighbours: int = parameter(10, least=1)
    metric: Literal["manhattan", "euclidean"] = "manhattan"
    n_clusters: int | None = parameter(None, least=2)
    max_rows: int = parameter(5000, least=10)

    tasks = (Task.CLASSIFICATION,)

    def score(self, data: Data, context: Context) -> Scores:
        data = limit_rows(self.max_rows, data, context, "ReliefF")
        n, p = data.table.n_rows, data.table.n_columns
        require_memory(12 * n * p, f"ReliefF on {n} rows by {p} columns", "lower its max_rows")
        blocks = [self._scale_columns(Matrix.of(block)) for block in data.table.blocks()]
        X = np.empty((n, sum(len(block.owner) for block in blocks)), np.float32)
        np.concatenate([block.values for block in blocks], axis=1, out=X)
        groups, squared = data.table.design.groups, self.metric == "euclidean"
        n_indicators = np.concatenate([np.bincount(block.owner)[block.owner] for block in blocks])
        # Two levels differ in two indicators, which together must count as a difference of 1.
        scales = np.where(n_indicators > 1, 0.5, 1).astype(np.float32)
        X *= np.sqrt(scales) if squared else scales
        norms = (X * X if squared else X).sum(axis=1)
        subject = np.arange(n) if groups is None else groups.astype(np.intp)
        inputs = ReliefInputs(X, norms, data.y.astype(np.intp), subject, squared)
        n_tasks = min(16, 1 + n * n * X.shape[1] // 2**25)
        starts = [np.arange(k * BLOCK_SIZE, n, n_tasks * BLOCK_SIZE) for k in range(n_tasks)]
        sums = context.map(partial(self._sum_updates, inputs), starts)
        by_feature = np.sum(sums, axis=0) / n * (np.sqrt(scales) if squared else 1)
        ends = np.cumsum([len(block.owner) for block in blocks])
        parts = zip(blocks, np.split(by_feature, ends[:-1]), strict=True)
        return np.concatenate([block.by_column(part) for block, part in parts])

    def _scale_columns(self, matrix: Matrix) -> Matrix:
        values = matrix.values - matrix.values.min(axis=0)
        values /= np.maximum(values.max(axis=0), 1e-300)
        values = quantize_columns(values, self.n_clusters) if self.n_clusters else values
        return Matrix(values.astype(np.float32), matrix.owner, matrix.n_columns)

    def _sum_updates(self, inputs: ReliefInputs, starts: Array) -> Array:
        priors, sums = np.bincount(inputs.y) / len(inputs.y), np.zeros(inputs.X.shape[1])
        queries = allocate_vectors((len(sums), 2), np.float32)
        distances = allocate_vectors((2, len(priors), self.n_neighbours), np.float32)
        nearest, buffer = np.empty(distances.shape, np.intp), np.empty(WIDTH, np.float32)
        accumulate_weights(inputs, starts, priors, queries, distances, nearest, buffer, sums)
        return sums


@component
class Relief(ReliefF):
    """The original Relief: ReliefF for two classes, with the one nearest hit and miss.

    Parameters
    ----------
    metric
        The distance between rows.
    n_clusters
        First replace each number by the centre of its cluster under 1-D k-means, as FWDT does.
    max_rows
        Larger tables are subsampled, since the time is quadratic in the row count.
    n_neighbours
        The number of nearest neighbours per class.

    References
    ----------
    Kira and Rendell (1992), "A practical approach to feature selection", ICML.
    """

    n_neighbours: int = parameter(1, least=1)

    def check(self, data: Data) -> None:
        if data.n_classes > 2:
            raise RecipeError(f"it takes two classes, not {data.n_classes}; use 'relieff'")


def quantize_columns(values: Array, k: int) -> Array:
    """Replace each value by its centroid under 1-D k-means, started from evenly spaced centres."""
    p, centres = values.shape[1], np.tile(((np.arange(k) + 0.5) / k)[:, None], values.shape[1])
    for _ in range(20):
        edges = (centres[1:] + centres[:-1]) / 2
        cluster = np.sum([values > edge for edge in edges], axis=0, dtype=np.int32)
        index = (cluster * p + np.arange(p)).ravel()
        counts = np.bincount(index, None, k * p).reshape(k, p)
        totals = np.bincount(index, values.ravel(), k * p).reshape(k, p)
        centres, previous = np.where(counts, totals / np.maximum(counts, 1), centres), centres
        if (centres == previous).all():
            break
    return np.asarray(centres[cluster, np.arange(p)])
