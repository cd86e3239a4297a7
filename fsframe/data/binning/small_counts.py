"""The fast path for columns of integers from 0 to 62: one bin per value, without sorting."""

from typing import Any

import numpy as np

from fsframe.data.arrays import Index
from fsframe.kernels import Array, kernel, step

_MISSING = 63  # the byte that represents NaN; counts are below it
_CHUNK_SIZE = 512  # entries between early-exit checks


def encode_counts(values: Array, bounds: Index, n_rows: int, max_bins: int, codes: Array) -> Array:
    """Fill `codes`, and return for each column a bit mask of the counts that occur.

    Column j is `values[bounds[j]:bounds[j + 1]]`, padded with zeros to `n_rows`. If it has other
    values, or over `max_bins` distinct ones, its mask is 0 and its codes are undefined.
    """
    masks = np.empty(len(bounds) - 1, np.uint64)
    _fill_codes(values, bounds, n_rows, max_bins, np.zeros(_MISSING + 1, np.uint8), codes, masks)
    return masks


@step
def decode_count_mask(mask: Any, bin_values: Array) -> None:
    bin_values[:], code = 0, 0
    for count in range(_MISSING):
        if mask >> np.uint64(count) & np.uint64(1):
            code += 1
            bin_values[code] = count


@kernel
def _fill_codes(
    values: Array, bounds: Index, n_rows: int, max_bins: int, lut: Array, codes: Array, masks: Array
) -> None:
    for j in range(len(masks)):
        out = codes[bounds[j] : bounds[j + 1]]
        mask = _cast_to_bytes(values[bounds[j] : bounds[j + 1]], out, np.uint64(len(out) < n_rows))
        count, n_distinct, bits = 0, 0, mask
        while bits:
            n_distinct += int(bits & np.uint64(1))
            lut[count], count, bits = n_distinct, count + 1, bits >> np.uint64(1)
        masks[j] = mask if n_distinct <= max_bins else np.uint64(0)
        if masks[j]:
            for i in range(len(out)):
                out[i] = lut[out[i]]


@step
def _cast_to_bytes(values: Array, out: Array, mask: Any) -> Any:
    """Fill `out`, and return `mask` with the counts' bits set; 0 if a value is no small count."""
    for start in range(0, len(values), _CHUNK_SIZE):
        has_non_count = False
        for i in range(np.uint64(start), np.uint64(min(start + _CHUNK_SIZE, len(values)))):
            value = values[i]
            count = np.int32(value if (value >= 0) & (value < _MISSING) else np.float32(0))
            has_non_count |= (np.float32(count) != value) & (value == value)
            out[i] = code = np.uint8(count if value == value else _MISSING)
            mask |= np.uint64(1) << np.uint64(code)
        if has_non_count:
            return np.uint64(0)
    return mask & ~(np.uint64(1) << np.uint64(_MISSING))
