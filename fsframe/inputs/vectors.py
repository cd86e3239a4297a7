"""Read arguments that have one value per row, such as the target and the weights."""

from typing import Any

import numpy as np
import pandas as pd

from fsframe.errors import InputError
from fsframe.inputs.columns import as_numbers, as_pandas
from fsframe.kernels import Array

NO_INDEX = object()  # the name of the placeholder index of a table that has no index


def get_row_index(X: Any, n_rows: int) -> "pd.Index[Any]":
    return X.index if isinstance(X, pd.DataFrame) else pd.RangeIndex(n_rows, name=NO_INDEX)


def read_vector(values: Any, name: str, index: "pd.Index[Any]") -> "pd.Series[Any]":
    """Return one non-missing value for each row of `index`, matched by position."""
    has_index, values = isinstance(values, pd.Series | pd.DataFrame), as_pandas(values)
    if isinstance(values, pd.DataFrame) and values.shape[1] == 1:
        values = values.iloc[:, 0]
    if isinstance(values, pd.Series):
        if has_index:
            _check_alignment(index, values.index, name)
    else:
        array = np.asarray(values, dtype=object if isinstance(values, list) else None)
        if array.ndim == 0 or array.size != len(array):
            raise InputError(f"{name} must be one column; it has shape {array.shape}")
        values = pd.Series(array.ravel()).infer_objects()
    if len(values) != len(index):
        raise InputError(f"X has {len(index)} rows but {name} has {len(values)}")
    if n_missing := values.isna().sum():
        raise InputError(f"{name} is missing (NaN) in {n_missing} of {len(values)} rows")
    series: pd.Series[Any] = values
    return series


def read_weights(weights: Any, index: "pd.Index[Any]") -> Array:
    numbers = as_numbers(read_vector(weights, "sample_weight", index))
    if numbers is None or not (np.isfinite(numbers) & (numbers >= 0)).all():
        raise InputError("sample_weight must hold finite numbers, none of them negative")
    if not numbers.any():
        raise InputError("sample_weight is zero in every row")
    _, exponent = np.frexp(numbers.max())  # scaling by a power of 2 is exact, and bounds the sum
    return np.asarray(np.ldexp(numbers, -exponent))


def _check_alignment(index: "pd.Index[Any]", other: "pd.Index[Any]", name: str) -> None:
    if len(index) != len(other) or index.equals(other) or index.name is NO_INDEX:
        return
    if index.isin(other).all() and other.isin(index).all():
        raise InputError(
            f"X and {name} have the same index labels in another order, so their rows are most "
            f"likely misaligned; use {name}.loc[X.index], or {name}.to_numpy() to go by position"
        )
    if index.inferred_type == other.inferred_type == "string":
        row = int(np.argmax(index != other))
        raise InputError(
            f"X and {name} have different index labels ({index[row]!r} and {other[row]!r} in row "
            f"{row}); align them, or use {name}.to_numpy() to go by position"
        )
