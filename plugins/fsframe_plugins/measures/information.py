"""Entropies and mutual information (MI) of discretized columns, in nats."""

from functools import cached_property
from typing import Any, Self

import attrs
import numpy as np

from fsframe import Binner, Context, Data, Index, Scores, Table
from fsframe.kernels import Array, kernel
from fsframe.validation import check_table_size
from fsframe_plugins.measures.sparse_codes import WEIGHT_TOTAL, SparseCodes, compute_entropy_term
from fsframe_plugins.numerics.levels import pool_rare_levels

MAX_ENTRIES = 500_000_000
_ENTRIES_PER_TASK = 2**20
_MAX_SPARSE_DENSITY = 0.1  # above it, the dense kernel is faster


@attrs.frozen(eq=False)
class DiscreteData:
    """The columns and the target as integer codes. Missing is a separate code."""

    codes: Any  # a (columns, rows) array, or `SparseCodes`
    target: Array
    weights: Array
    context: Context

    @classmethod
    def from_data(
        cls, data: Data, n_bins: int | None = None, context: Context | None = None
    ) -> Self:
        """Use quantile bins: by default ∛rows, within 3 to 10 so that joint bins stay populated."""
        table = data.table
        n_bins = n_bins or int(np.clip(round(table.n_rows ** (1 / 3)), 3, 10))
        codes = _discretize_table(table, n_bins)
        target = data.y if data.n_classes else Table.of(data.y[:, None]).bins(n_bins)[0]
        weights = np.ones(table.n_rows) if data.weights is None else data.weights
        context = (context or Context()).quiet()
        return cls(codes, target.astype(np.intp), weights / weights.sum(), context)

    @cached_property
    def columns(self) -> Index:
        return np.arange(len(self.codes))

    @cached_property
    def entropies(self) -> Scores:
        return self.compute_joint_entropy(self.columns, np.zeros_like(self.target))

    @cached_property
    def relevance(self) -> Scores:
        """I(column; target) for each column."""
        return self.compute_mi(self.columns, self.target)

    @cached_property
    def _integer_weights(self) -> Array:
        """Fixed-point weights, whose sums are fast and independent of order."""
        return np.asarray(self.weights * WEIGHT_TOTAL, np.int64)

    def take_rows(self, rows: Index) -> "DiscreteData":
        sparse, weights = isinstance(self.codes, SparseCodes), self.weights[rows]
        codes = self.codes.take_rows(rows) if sparse else self.codes.take(rows, axis=1)
        return DiscreteData(codes, self.target[rows], weights / weights.sum(), self.context)

    def count_levels(self) -> Index:
        if isinstance(self.codes, SparseCodes):
            return self.codes.count_levels()
        return np.asarray(sum((self.codes == v).any(axis=1) for v in range(self.codes.max() + 1)))

    def encode_columns(self, columns: Index) -> Index:
        """Return one code per distinct combination of `columns`."""
        if isinstance(self.codes, SparseCodes):
            return np.unique(self.codes.hash_rows(columns), return_inverse=True)[1]
        keys = np.zeros(len(self.target), np.uint64)
        for column in columns:  # a 64-bit hash of the row
            keys = (keys + self.codes[column]) * np.uint64(0x9E3779B97F4A7C15)
            keys ^= keys >> np.uint64(29)
        return np.unique(keys, return_inverse=True)[1]

    def compute_target_mi(self, variable: Array) -> float:
        """Compute I(variable; target)."""
        joint = self.compute_entropy(encode_pairs(variable, self.target))
        return self.compute_entropy(variable) + self.compute_entropy(self.target) - joint

    def compute_entropy(self, variable: Array) -> float:
        probabilities = np.bincount(variable, self.weights)
        return float(-probabilities[probabilities > 0] @ np.log(probabilities[probabilities > 0]))

    def compute_joint_entropy(self, columns: Index, variable: Array) -> Scores:
        """Compute H(column, variable) for each column."""
        n_values, variable = int(variable.max()) + 1, variable.astype(np.uint32)

        def compute_chunk(chunk: Index) -> Scores:
            chunk, weights = np.ascontiguousarray(chunk), self._integer_weights
            if isinstance(self.codes, SparseCodes):
                return self.codes.compute_joint_entropy(chunk, variable, n_values, weights)
            out, counts = np.empty(len(chunk)), np.zeros((4, 64 * n_values), np.int64)
            _compute_joint_entropies(self.codes, chunk, variable, n_values, weights, counts, out)
            return out

        if len(columns) * len(variable) < _ENTRIES_PER_TASK:
            return compute_chunk(columns)
        chunks = np.array_split(columns, 2 * self.context.n_jobs)
        return np.concatenate(self.context.map(compute_chunk, chunks))

    def compute_mi(self, columns: Index, variable: Array) -> Scores:
        """Compute I(column; variable) for each column."""
        total = self.entropies[columns] + self.compute_entropy(variable)
        mi = total - self.compute_joint_entropy(columns, variable)
        return np.maximum(mi, 0).round(12)  # so that equal contingency tables tie exactly

    def compute_su(self, columns: Index, variable: Array) -> Scores:
        """Compute the symmetric uncertainty, 2·I / (H + H), for each column."""
        total = self.entropies[columns] + self.compute_entropy(variable)
        return (2 * self.compute_mi(columns, variable) / np.maximum(total, 1e-9)).round(10)


def encode_pairs(first: Array, second: Array) -> Index:
    """Return one code per distinct pair."""
    pairs = first.astype(np.intp) * (int(second.max()) + 1) + second
    if pairs.max() > 4 * len(pairs):
        return np.unique(pairs, return_inverse=True)[1]
    return np.asarray(np.cumsum(np.bincount(pairs) > 0)[pairs] - 1)  # the same, without a sort


def _discretize_table(table: Table, n_bins: int) -> Array | SparseCodes:
    n_entries = table.n_rows * table.n_columns
    bins = None if table.categorical.any() else table.sparse_bins(Binner(n_bins))
    max_nnz = np.inf if n_entries > MAX_ENTRIES else _MAX_SPARSE_DENSITY * n_entries
    if bins is not None and len(bins.codes) < max_nnz:
        return SparseCodes(bins, table.n_rows)
    check_dense_size(table.n_rows, table.n_columns)
    codes = table.bins(n_bins)
    if len(unordered := np.flatnonzero(table.categorical)):
        codes[unordered] = table.take(unordered).bins()
    return pool_rare_levels(codes, table.categorical)


def check_dense_size(n_rows: int, n_columns: int) -> None:
    """Limit work that is proportional to rows × columns, even on a sparse table."""
    check_table_size(n_rows, n_columns, MAX_ENTRIES, "An information measure", None)


@kernel
def _compute_joint_entropies(
    codes: Array,
    columns: Array,
    variable: Array,
    n_values: int,
    weights: Array,
    counts: Array,
    out: Array,
) -> None:
    """Process four columns per pass, to hide the latency of repeated updates to one count."""
    last, stride = len(columns) - 1, np.uint64(n_values)
    for k in range(0, len(columns), 4):
        a, b = codes[columns[k]], codes[columns[min(k + 1, last)]]
        c, d = codes[columns[min(k + 2, last)]], codes[columns[min(k + 3, last)]]
        max_code = np.uint8(0)
        for row in range(len(variable)):
            max_code = max(max_code, max(max(a[row], b[row]), max(c[row], d[row])))
        for row in range(len(variable)):
            value, weight = variable[row], weights[row]
            counts[0, a[row] * stride + value] += weight
            counts[1, b[row] * stride + value] += weight
            counts[2, c[row] * stride + value] += weight
            counts[3, d[row] * stride + value] += weight
        for lane in range(4):
            entropy = 0.0
            for entry in range((max_code + 1) * n_values):
                if counts[lane, entry]:
                    entropy += compute_entropy_term(counts[lane, entry])
                    counts[lane, entry] = 0
            out[min(k + lane, last)] = entropy
