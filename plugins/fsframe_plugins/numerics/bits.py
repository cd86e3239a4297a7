"""Columns as bit planes, with the rows sorted into slices of the target.

Two columns interact if the popcounts of their planes' intersections vary among the slices.
"""

from typing import NamedTuple

import numpy as np

from fsframe import MISSING_BIN, Index
from fsframe.kernels import Array, kernel, step
from fsframe_plugins.numerics.columns import Columns
from fsframe_plugins.numerics.simd import WIDTH, allocate_vectors, broadcast, load, store

UPPER, OUTER, PRESENT = range(3)  # planes: the upper half, the outer quarters, not missing
_MAX_SLICES = 8  # empirical: resolution of the target against partly filled words


class Slices(NamedTuple):
    """Word w holds `rows[bounds[w]:bounds[w + 1]]`; slice s the words `starts[s]:starts[s + 1]`."""

    rows: Array
    bounds: Index
    starts: Index
    sizes: Array
    slopes: Array  # with covariances c by slice, a pair's score is (Σ slope·c)², or for
    weights: Array  # unordered classes Σ weight·c² − (Σ slope·c)²

    @classmethod
    def from_classes(cls, y: Index) -> "Slices":
        rows = np.flatnonzero(np.bincount(y)[y] > 1)
        slices = cls._from_labels(rows, y[rows])
        df = slices.sizes - 1  # centering within a slice costs one degree of freedom
        return slices._replace(slopes=0 * df + df.sum() ** -0.5, weights=1 / df)

    @classmethod
    def from_response(cls, response: Array) -> "Slices":
        """Slice at equal widths within ±2.5 SD. Rows where `response` is 0 are left out."""
        rows = np.flatnonzero(np.abs(response) > 1e-4)
        values, n_slices = response[rows], np.clip(len(rows) // 64, 2, _MAX_SLICES)
        edges = np.linspace(max(values.min(), -2.5), min(values.max(), 2.5), n_slices + 1)[1:-1]
        slices = cls._from_labels(rows, np.searchsorted(edges, values))
        means = np.add.reduceat(response[slices.rows], slices.bounds[slices.starts[:-1]])
        means = means / slices.sizes - values.mean()
        slopes = means / np.sqrt(slices.sizes @ means**2 + 1e-9)
        return slices._replace(slopes=slopes.astype(np.float32))

    @classmethod
    def _from_labels(cls, rows: Index, labels: Index) -> "Slices":
        sizes = np.bincount(labels)
        rows = rows[np.argsort(labels.astype(np.min_scalar_type(len(sizes))), kind="stable")]
        sizes = sizes[sizes > 0]
        n_words = -(-sizes // 64)
        starts = np.r_[0, np.cumsum(n_words)]
        offsets = np.repeat(np.cumsum(sizes) - sizes - 64 * starts[:-1], n_words)
        bounds = np.r_[offsets + 64 * np.arange(starts[-1]), len(rows)]
        zeros = np.zeros(len(sizes), np.float32)
        return cls(rows.astype(np.uint32), bounds, starts, sizes.astype(np.float32), zeros, zeros)


class Bits(NamedTuple):
    """The planes of some columns, and the moments of two contrasts over each one's present rows.

    The first contrast is UPPER, centered. The second is the residual of OUTER on the first.
    Together they span a column of three levels.
    """

    words: Array  # (column, plane, word)
    counts: Array  # (column, slice, plane): popcounts
    slopes: Array  # (column,): of OUTER on UPPER
    variances: Array  # (column, contrast)
    skews: Array  # (column, contrast i, contrast k): the slope of i² on k
    n_missing: Array  # (column,)

    @classmethod
    def from_columns(cls, columns: Columns, block: Index, cuts: Array, slices: Slices) -> "Bits":
        n_vectors, n_words = -(-len(block) // WIDTH), len(slices.bounds) - 1
        packed = allocate_vectors((n_vectors, 3, n_words), np.int64)
        flags, lanes = np.empty(columns.table.n_rows, np.uint32), np.arange(WIDTH)
        _pack_bits(*columns.get_codes(block), cuts[block], slices, lanes, flags, packed)
        words = np.ascontiguousarray(np.moveaxis(packed, -1, 1)).reshape(-1, 3, n_words)
        return cls._from_words(words[: len(block)], slices)

    @classmethod
    def _from_words(cls, words: Array, slices: Slices) -> "Bits":
        unsigned = words.view(np.uint64)
        counts = np.add.reduceat(np.bitwise_count(unsigned), slices.starts[:-1], axis=2, dtype="f")
        upper, outer, present = counts.sum(axis=2, dtype=float).T
        both = np.bitwise_count(unsigned[:, UPPER] & unsigned[:, OUTER]).sum(axis=1)
        masses = np.array([present - upper - outer + both, outer - both, upper - both, both])
        masses /= np.maximum(present, 1)
        contrasts = np.array([[0, 0, 1, 1], [0, 1, 0, 1]])[..., None]  # (contrast, level, column)
        first, second = contrasts = contrasts - (contrasts * masses).sum(axis=1, keepdims=True)
        slopes = (masses * first * second).sum(axis=0) / ((masses * first**2).sum(axis=0) + 1e-12)
        second -= slopes * first
        squares = masses * contrasts**2
        variances = squares.sum(axis=1).T
        skews = np.einsum("ilc,klc->cik", squares, contrasts) / (variances[:, None] + 1e-12)
        fields = counts.swapaxes(1, 2), slopes, variances, skews, len(slices.rows) - present
        return cls(words, *(np.ascontiguousarray(field, np.float32) for field in fields))

    def take(self, columns: slice) -> "Bits":
        return Bits(*(field[columns] for field in self))

    def interleave_lanes(self) -> "Bits":
        """Return each field as (vector, ..., lane), for SIMD loads. Unused lanes are 0."""
        fields = []
        for field in self:
            vectors = allocate_vectors((-(-len(field) // WIDTH), *field.shape[1:]), field.dtype)
            for lane in range(WIDTH):
                vectors[: len(field[lane::WIDTH]), ..., lane] = field[lane::WIDTH]
            fields.append(vectors)
        return Bits(*fields)


@kernel
def _pack_bits(
    codes: Array, source: Index, cuts: Array, slices: Slices, lanes: Index, flags: Array, out: Array
) -> None:
    """For WIDTH columns at a time, flag the rows in stored order and pack them in slice order."""
    shifts, one, rows, bounds = load(lanes, 0), broadcast(1), slices.rows, slices.bounds
    for vector in range(len(out)):
        _flag_rows(codes, source[vector * WIDTH :][:WIDTH], cuts[vector * WIDTH :], flags)
        for word in range(len(bounds) - 1):
            upper = outer = present = broadcast(0)
            for i in range(np.uint64(bounds[word]), np.uint64(bounds[word + 1])):
                planes = broadcast(np.int64(flags[rows[i]])) >> shifts
                upper = (upper << one) | (planes & one)
                outer = (outer << one) | ((planes >> broadcast(OUTER * WIDTH)) & one)
                present = (present << one) | ((planes >> broadcast(PRESENT * WIDTH)) & one)
            store(out[vector, UPPER], word, upper)
            store(out[vector, OUTER], word, outer)
            store(out[vector, PRESENT], word, present)


@step
def _flag_rows(codes: Array, source: Index, cuts: Array, flags: Array) -> None:
    """Set bit `plane * WIDTH + k` of each row that is in that plane of column k."""
    flags[:] = 0
    for k in range(len(source)):
        column, (low, middle, high), zero = codes[source[k]], cuts[k], np.uint32(0)
        upper, outer = np.uint32(1 << k), np.uint32(1 << OUTER * WIDTH + k)
        present = np.uint32(1 << PRESENT * WIDTH + k)
        for row in range(len(flags)):
            is_outer = (column[row] <= low) | (column[row] > high)
            planes = (upper if column[row] > middle else zero) | (outer if is_outer else zero)
            flags[row] |= np.uint32(planes | present) if column[row] != MISSING_BIN else zero
