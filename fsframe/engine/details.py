"""The columns that a rule or a filter adds to the result table. NaN and "" stand for no value."""

import numpy as np

from fsframe.data.arrays import Index, Mask
from fsframe.errors import PluginError
from fsframe.kernels import Array

FIXED_COLUMNS = ("feature", "decision", "rank", "score", "reason", "covered_by")
"""The names that a detail cannot have."""


def validate_detail(name: object, values: object, n_survivors: int) -> Array:
    """Return numbers or strings, which a checkpoint stores without pickle, or raise ValueError."""
    if not isinstance(name, str) or name in FIXED_COLUMNS:
        raise ValueError(f"its name must be text other than {', '.join(FIXED_COLUMNS)}")
    array = np.asarray(values)
    if array.shape not in ((), (1,), (n_survivors,)):
        raise ValueError(f"it has shape {array.shape}, not one value for each survivor")
    array = np.broadcast_to(array, n_survivors)
    if array.dtype.kind in "OT":  # Python objects, or text of any length
        items = [None if _is_nan(item) else item for item in array.tolist()]
        blank = "" if any(isinstance(item, str) for item in items) else np.nan
        array = np.array([blank if item is None else item for item in items])
    if array.dtype.kind not in "biufU" or array.ndim != 1:
        raise ValueError("it holds neither numbers nor text")
    return array


def merge_detail(name: str, old: Array | None, values: Array, indices: Index, size: int) -> Array:
    """Return `old` with `values` at `indices`, in a dtype that holds both."""
    if old is None or not has_value(old).any():
        old = np.full(size, {"f": np.nan, "U": ""}.get(values.dtype.kind, 0), values.dtype)
    if _is_text(old) and not has_value(values).any():
        values = np.full(len(indices), "")
    if _is_text(old) != _is_text(values):
        raise PluginError(f"stop: the detail {name!r} is text in one round and numbers in another")
    column = old.astype(np.result_type(old, values))
    column[indices] = values
    return column


def has_value(values: Array) -> Mask:
    return np.asarray(values != "" if _is_text(values) else np.isfinite(values))


def _is_text(values: Array) -> bool:
    return values.dtype.kind == "U"


def _is_nan(item: object) -> bool:
    return isinstance(item, float) and item != item
