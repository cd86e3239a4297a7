"""Array types of the plugin API, and their conversion to JSON."""

import math
from collections.abc import Collection, Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fsframe.errors import InputError

Index = NDArray[np.intp]
Mask = NDArray[np.bool_]
Scores = NDArray[np.float64]


def validate_indices(name: str, values: Collection[Any], size: int, min_count: int = 0) -> Index:
    """Return `values` as indices below `size`. A cast would turn a mask into 0s and 1s."""
    array = np.asarray(values if isinstance(values, np.ndarray) else list(values))
    if array.size < min_count:
        raise InputError(f"{name}: expected {min_count} or more indices, got {array.size}")
    if array.ndim != 1 or (array.size and array.dtype.kind not in "iu"):
        raise InputError(
            f"{name}: expected a 1-D array of integer indices, got a {array.ndim}-D array of "
            f"{array.dtype}"
        )
    if len(invalid := array[(array < 0) | (array >= size)]):
        raise InputError(f"{name}: expected indices from 0 to {size - 1}, got {invalid[0]}")
    return array.astype(np.intp, copy=False)


def to_json_value(value: Any) -> Any:
    """Convert `value` to JSON types: no NumPy objects, and None for non-finite floats."""
    if isinstance(value, np.ndarray | np.generic):
        return to_json_value(value.tolist())
    if isinstance(value, Mapping):
        return {str(key): to_json_value(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [to_json_value(item) for item in value]
    return None if isinstance(value, float) and not math.isfinite(value) else value


def get_float_dtype(dtype: np.dtype[Any]) -> type:
    """Return float32 if `dtype` casts to it safely, else float64."""
    return np.float32 if np.can_cast(dtype, np.float32) else np.float64
