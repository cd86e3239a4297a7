"""The bin codes of a sparse table, with joint entropies in O(nnz) time."""

import attrs
import numpy as np

from fsframe import N_BINS, Index, Scores, SparseBins
from fsframe.kernels import Array, kernel, step, stream

WEIGHT_TOTAL = 2.0**62  # fixed-point weights sum to this


@attrs.frozen(eq=False)
class SparseCodes:
    """A (columns, rows) array of codes that densifies one column at a time."""

    bins: SparseBins
    n_rows: int

    def __len__(self) -> int:
        return len(self.bins.usual)

    def __getitem__(self, column: int) -> Array:
        return np.asarray(self.bins.dense(np.array([column], np.intp), self.n_rows)[0])

    def take_rows(self, rows: Index) -> "SparseCodes":
        return SparseCodes(self.bins.take(np.arange(len(self)), rows, self.n_rows), len(rows))

    def count_levels(self) -> Index:
        nnz, one = np.diff(self.bins.bounds), np.uint64(1)
        masks = (one << self.bins.usual) * (nnz < self.n_rows)
        starts = self.bins.bounds[:-1][nnz > 0]
        masks[nnz > 0] |= np.bitwise_or.reduceat(one << self.bins.codes, starts)
        return np.bitwise_count(masks).astype(np.intp)

    def hash_rows(self, columns: Index) -> Array:
        keys = np.zeros(self.n_rows, "u8")
        _accumulate_hashes(self.bins, np.ascontiguousarray(columns), keys)
        return keys

    def compute_joint_entropy(
        self, columns: Index, variable: Array, n_values: int, weights: Array
    ) -> Scores:
        out, sums = np.empty(len(columns)), np.zeros((N_BINS + 2, n_values), np.int64)
        terms = np.empty(n_values)
        _compute_joint_entropies(self.bins, columns, variable, weights, sums, terms, out)
        return out


@step
def compute_entropy_term(weight: int) -> float:
    probability = weight * (1 / WEIGHT_TOTAL)
    return -probability * np.log(probability) if weight else 0.0


@kernel
def _accumulate_hashes(bins: SparseBins, columns: Index, keys: Array) -> None:
    for j in columns:
        for i in range(bins.bounds[j], bins.bounds[j + 1]):
            if bins.codes[i] != bins.usual[j]:
                keys[bins.rows[i]] += stream(j, bins.codes[i])


@kernel
def _compute_joint_entropies(
    bins: SparseBins,
    columns: Array,
    variable: Array,
    weights: Array,
    sums: Array,
    terms: Array,
    out: Array,
) -> None:
    """Start from H(variable), the value for an empty column, and correct for stored entries."""
    totals, moved, baseline = sums[N_BINS], sums[N_BINS + 1], 0.0
    for row in range(len(variable)):
        totals[variable[row]] += weights[row]
    for value in range(len(totals)):
        terms[value] = compute_entropy_term(totals[value])
        baseline += terms[value]
    for k, column in enumerate(columns):
        first, last, change = bins.bounds[column], bins.bounds[column + 1], 0.0
        codes, rows = bins.codes[first:last], bins.rows[first:last]
        for i, row in enumerate(rows):
            weight = weights[row] * (codes[i] != bins.usual[column])
            sums[codes[i], variable[row]] += weight
            moved[variable[row]] += weight
        for i, row in enumerate(rows):
            code, value = codes[i], variable[row]
            change += compute_entropy_term(sums[code, value])
            if moved[value]:
                change += compute_entropy_term(totals[value] - moved[value]) - terms[value]
            sums[code, value] = moved[value] = 0
        out[k] = baseline + change
