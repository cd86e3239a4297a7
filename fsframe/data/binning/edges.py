"""Map values to bin codes, given each bin's lower edge. Unused bins have an infinite edge."""

from typing import Any, NamedTuple

import numpy as np

from fsframe.kernels import Array, kernel, step

N_BINS = 64
MISSING_BIN = 0


class BinEdges(NamedTuple):
    """An encoder of (columns, rows) floats, with (columns, bins) lower `edges`."""

    edges: Array

    @classmethod
    def from_codes(cls, values: Array, codes: Array) -> "BinEdges":
        _find_bin_minima(values, codes, edges := np.full((len(values), N_BINS), np.inf))
        edges = np.minimum.accumulate(edges[:, ::-1], axis=1)[:, ::-1].copy()
        edges[:, 1] = -np.inf
        return cls(edges)

    def __call__(self, values: Array) -> Array:
        codes = np.empty(values.shape, np.uint8)
        _encode_columns(values, self.edges.astype(values.dtype), codes)
        return codes


@step
def find_bin(value: float, edges: Array) -> Any:
    """Return the bin code by branchless binary search. NaN never advances from `MISSING_BIN`."""
    code = np.uint64(MISSING_BIN)
    for stride in (32, 16, 8, 4, 2, 1):
        code += np.uint64(stride * (edges[code + np.uint64(stride)] <= value))
    return code


@step
def encode_values(values: Array, edges: Array, codes: Array) -> None:
    for i in range(len(values)):
        codes[i] = find_bin(values[i], edges)


@kernel
def _encode_columns(values: Array, edges: Array, codes: Array) -> None:
    for j in range(len(values)):
        encode_values(values[j], edges[j], codes[j])


@kernel
def _find_bin_minima(values: Array, codes: Array, minima: Array) -> None:
    for j in range(len(values)):
        for value, code in zip(values[j], codes[j]):  # noqa: B905
            if value < minima[j, code]:
                minima[j, code] = value
