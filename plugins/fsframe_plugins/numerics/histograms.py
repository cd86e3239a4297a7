"""Histograms: sums by bin. They are additive over row blocks, and skip implicit zeros."""

from typing import Any, NamedTuple

import numpy as np

from fsframe import N_BINS, Index, SparseBins
from fsframe.kernels import Array, kernel
from fsframe_plugins.numerics.simd import WIDTH, allocate_vectors, broadcast, load, store

_TILE_ROWS = 1024  # fits the CPU cache, and keeps float32 partial sums accurate


class Classes(NamedTuple):
    labels: Array
    sizes: Index

    @classmethod
    def from_labels(cls, y: Index, n_classes: int = 0) -> "Classes":
        return cls(y.astype(np.uint32), np.bincount(y, minlength=n_classes))


class Vectors(NamedTuple):
    """(rows, k) values in the SIMD layout that `sum_by_bin` reads."""

    values: Array  # (vector, row, lane)
    totals: Array

    @classmethod
    def from_values(cls, values: Array) -> "Vectors":
        vectors = allocate_vectors((-(-values.shape[1] // WIDTH), len(values)), np.float32)
        for first, vector in zip(range(0, values.shape[1], WIDTH), vectors, strict=True):
            part = values[:, first : first + WIDTH]
            vector[:, : part.shape[1]] = part
        return cls(vectors, np.einsum("vrl->vl", vectors, dtype=float))


def compute_histograms(codes: Array | SparseBins, columns: Index, y: Classes | Vectors) -> Array:
    if isinstance(y, Classes):
        return count_by_bin(codes, columns, y)
    return sum_by_bin(codes, columns, y)


def count_by_bin(codes: Array | SparseBins, columns: Index, classes: Classes) -> Array:
    """Return (columns, bins, classes) row counts."""
    counts = np.zeros((len(columns), N_BINS, len(classes.sizes)), np.uint32)
    if isinstance(codes, SparseBins):
        _count_sparse(codes, columns, classes, counts)
    else:
        _count_dense(codes, columns, classes.labels, counts.reshape(len(columns), -1))
    return counts


def sum_by_bin(
    codes: Array | SparseBins, columns: Index, vectors: Vectors, n_bins: int = N_BINS
) -> Array:
    """Return (columns, bins, k padded to SIMD width) sums. Every code must be below `n_bins`."""
    sums = np.zeros((len(vectors.values), len(columns), n_bins, WIDTH))
    for vector, total, out in zip(*vectors, sums, strict=True):
        if isinstance(codes, SparseBins):
            _add_sparse(codes, columns, vector, total, out)
        else:
            _add_dense(codes, columns, vector, allocate_vectors((N_BINS,), np.float32), out)
    return sums[0] if len(sums) == 1 else np.concatenate(sums, axis=2)


def add_sums(first: Any, second: Any) -> Any:
    """Add the sums of two row blocks: arrays, or nested tuples of arrays."""
    if not isinstance(first, tuple):
        return np.add(first, second, dtype=float)
    parts = list(map(add_sums, first, second))
    return first._make(parts) if hasattr(first, "_make") else tuple(parts)


@kernel
def _count_sparse(bins: SparseBins, columns: Index, classes: Classes, counts: Array) -> None:
    for k, j in enumerate(columns):
        histogram, zero_bin = counts[k], bins.usual[j]
        for entry in range(np.uint64(bins.bounds[j]), np.uint64(bins.bounds[j + 1])):
            code, row = bins.codes[entry], np.uint64(bins.rows[entry])
            histogram[code, classes.labels[row]] += np.uint32(1)
        for c in range(len(classes.sizes)):
            histogram[zero_bin, c] += classes.sizes[c] - histogram[:, c].sum()


@kernel
def _add_sparse(bins: SparseBins, columns: Index, vector: Array, total: Array, sums: Array) -> None:
    for k, j in enumerate(columns):
        histogram, zero_bin = sums[k], bins.usual[j]
        for entry in range(np.uint64(bins.bounds[j]), np.uint64(bins.bounds[j + 1])):
            code, row = bins.codes[entry], np.uint64(bins.rows[entry])
            for lane in range(WIDTH):
                histogram[code, lane] += vector[row, lane]
        for lane in range(WIDTH):
            histogram[zero_bin, lane] += total[lane] - histogram[:, lane].sum()


@kernel
def _count_dense(codes: Array, columns: Index, classes: Array, counts: Array) -> None:
    n_classes = np.uint64(counts.shape[1] // N_BINS)
    for k in range(len(columns)):
        column, histogram = codes[columns[k]], counts[k]
        for row in range(len(classes)):
            histogram[column[row] * n_classes + classes[row]] += np.uint32(1)


@kernel
def _add_dense(codes: Array, columns: Index, vector: Array, partial: Array, sums: Array) -> None:
    for start in range(0, len(vector), _TILE_ROWS):
        for k in range(len(columns)):
            column = codes[columns[k]]
            for row in range(np.uint64(start), np.uint64(min(start + _TILE_ROWS, len(vector)))):
                store(partial, column[row], load(partial, column[row]) + load(vector, row))
            for b in range(sums.shape[1]):
                for lane in range(WIDTH):
                    sums[k, b, lane] += partial[b, lane]
                store(partial, b, broadcast(np.float32(0)))
