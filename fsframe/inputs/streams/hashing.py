"""Hashes of values and rows that are stable across processes and across type widths."""

from collections.abc import Sequence
from typing import Any

import attrs
import numpy as np
import pandas as pd
import pyarrow as pa

from fsframe.inputs.files.sheet import as_text
from fsframe.inputs.streams.partitions import Block
from fsframe.kernels import Array, kernel

_N_BUCKETS = 2**14  # the dispersion index then has a relative error of sqrt(2 / 2**14), about 1%
_GOLDEN_GAMMA = np.uint64(0x9E3779B97F4A7C15)  # SplitMix64's increment; also the hash of null


@attrs.frozen
class RowHasher:
    """Hashes each row's values in columns `names`, or its row id if `names` is empty."""

    names: Sequence[str]

    def __call__(self, block: Block) -> Array:
        if not self.names:
            return mix_bits(block.row_ids)
        return hash_rows([block.table[name] for name in self.names])


def mix_bits(numbers: Array) -> Array:
    return np.asarray(pd.util.hash_array(numbers + _GOLDEN_GAMMA))


def hash_rows(columns: Sequence[Any]) -> Array:
    hashes = np.zeros(len(columns[0]), np.uint64)
    for column in columns:
        hashes = mix_bits(hashes + hash_values(column))
    return hashes


def hash_values(column: Any) -> Array:
    """Return 64 bits for each value: equal for equal values, and rarely otherwise."""
    column = column.combine_chunks() if isinstance(column, pa.ChunkedArray) else column
    if pa.types.is_floating(dtype := column.type):
        numbers = np.add(column.to_numpy(zero_copy_only=False), 0.0, dtype=float)  # no −0
        return np.where(np.isnan(numbers), _GOLDEN_GAMMA, numbers.view(np.uint64))
    if pa.types.is_null(dtype) or pa.types.is_nested(dtype):  # they are never candidates
        return np.zeros(len(column), np.uint64)
    if pa.types.is_dictionary(dtype):
        codes = np.asarray(column.indices.fill_null(-1))
        return np.append(hash_values(column.dictionary), _GOLDEN_GAMMA).take(codes)
    if pa.types.is_temporal(dtype) and dtype.bit_width <= 64:
        column = column.view(pa.int64() if dtype.bit_width == 64 else pa.int32())
    if pa.types.is_integer(column.type) or pa.types.is_boolean(dtype):
        bits = np.asarray(column.cast(pa.uint64(), safe=False).fill_null(0))
    else:
        text = column.cast(pa.large_string()) if pa.types.is_decimal(dtype) else as_text(column)
        _, offsets, data = text.buffers()
        offsets = np.frombuffer(offsets, np.int64)[text.offset :][: len(text) + 1]
        bits = np.empty(len(text), np.uint64)
        _hash_texts(np.array(offsets), np.array(np.frombuffer(data or b"", np.uint8)), bits)
    return np.where(column.is_null(), _GOLDEN_GAMMA, bits) if column.null_count else bits


@kernel
def _hash_texts(offsets: Array, data: Array, out: Array) -> None:
    """Write the FNV-1a hash of each string to `out`."""
    for i in range(len(out)):
        state = np.uint64(0xCBF29CE484222325)
        for k in range(offsets[i], offsets[i + 1]):
            state = (state ^ np.uint64(data[k])) * np.uint64(0x100000001B3)
        out[i] = state


def count_buckets(hashes: Array) -> Array:
    """Return a histogram of `hashes`, which is additive over blocks."""
    return np.bincount((hashes % np.uint64(_N_BUCKETS)).astype(np.intp), minlength=_N_BUCKETS)


def estimate_multiplicity(counts: Array) -> float:
    """Estimate the mean number of rows that have a row's hash, itself included.

    Distinct hashes give Poisson bucket counts, and m copies of each multiply the variance by m.
    """
    return float(counts.var() / counts.mean())
