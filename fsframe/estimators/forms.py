"""Input formats for an estimator, and the candidate formats for a given estimator and table."""

import re
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy import sparse
from sklearn.ensemble import HistGradientBoostingClassifier, HistGradientBoostingRegressor
from sklearn.pipeline import Pipeline
from sklearn.utils import get_tags

from fsframe.data.arrays import Index, Mask
from fsframe.data.matrix import MAX_MAGNITUDE, Matrix, MatrixEncoder
from fsframe.data.table import Table

_INVALID_NAME = re.compile(r'[\[\]{}<":,]|[^\S ]|^$')  # rejected by LightGBM or XGBoost


class ModelInput(NamedTuple):
    """An estimator's input `X`, and the table column index of each of its features.

    `encode` converts other rows of the same columns as `X` was converted, but imputes nothing. It
    is picklable, and holds no rows.
    """

    X: Any
    owner: Index
    encode: Callable[[Table], Any]


InputFormat = Callable[[Table], ModelInput]
_Converter = Callable[[Table], Any]  # of a table with one column


def as_original_frame(table: Table) -> ModelInput:
    return ModelInput(_get_frame(table), np.arange(table.n_columns), _get_frame)


def as_typed_frame(table: Table) -> ModelInput:
    """Return a frame for boosters: text as categoricals, dates as numbers, and sanitized names."""
    frame, categorical = _get_frame(table), table.categorical
    converters: dict[int, _Converter] = {}
    for j in np.flatnonzero(~find_numeric_columns(frame)).tolist():
        column = frame.iloc[:, j]
        is_category = column.dtype == "category" and column.cat.categories.dtype.kind in "iOU"
        if not categorical[j]:
            converters[j] = _get_values
        elif pd.api.types.infer_dtype(column) == "string":
            converters[j] = partial(_encode_levels, column.astype("category").dtype)
        elif not is_category:
            codes = _get_codes(table.take(np.array([j])))
            converters[j] = partial(_encode_codes, pd.Categorical(codes).dtype)
    encode = partial(_convert_frame, converters, _sanitize_names(frame))
    return ModelInput(encode(table, frame), np.arange(table.n_columns), encode)


def as_string_frame(categorical: list[int], text: list[int], table: Table) -> ModelInput:
    """Return a frame whose categories and text are strings, with "nan" for a missing value.

    `categorical` and `text` index the input table. They override a column's inferred type.
    """
    assert table.origin
    frame, positions = _get_frame(table), table.origin.positions
    is_text = np.isin(positions, text)
    is_category = (table.categorical | np.isin(positions, categorical)) & ~is_text
    converters: dict[int, _Converter] = {}
    for j in np.flatnonzero(~find_numeric_columns(frame) | is_text | is_category).tolist():
        as_strings = partial(_encode_strings, object if is_text[j] else "category")
        converters[j] = as_strings if is_text[j] or is_category[j] else _get_values
    encode = partial(_convert_frame, converters, _sanitize_names(frame))
    return ModelInput(encode(table, frame), np.arange(table.n_columns), encode)


def as_sparse(table: Table) -> ModelInput:
    return ModelInput(_encode_sparse(table), np.arange(table.n_columns), _encode_sparse)


def as_matrix_with_nan(table: Table) -> ModelInput:
    matrix = Matrix.of(table, keep_missing=True)
    return ModelInput(matrix.values, matrix.owner, partial(_encode_matrix, matrix.encoder))


def as_imputed_matrix(table: Table) -> ModelInput:
    matrix = Matrix.of(table)
    return ModelInput(matrix.values, matrix.owner, partial(_encode_matrix, matrix.encoder))


def take_rows(X: Any, rows: Index) -> Any:
    return X.take(rows) if hasattr(X, "iloc") else X[rows]


def cast_to_categories(values: Any, dtype: Any) -> Any:
    """Return `values` as a categorical of `dtype`, in which any other level is missing."""
    return pd.Categorical.from_codes(dtype.categories.get_indexer(values), dtype=dtype)


def list_formats(model: Any, table: Table, is_named: bool, keep_sparse: bool) -> list[InputFormat]:
    """Return the formats to try, closest to the input first. `is_named`: the model is an alias."""
    origin = table.origin
    allows_nan = not isinstance(model, Pipeline) and _supports_nan(model)
    numeric: InputFormat = as_matrix_with_nan if allows_nan else as_imputed_matrix
    if origin and origin.is_sparse and keep_sparse:
        return [as_sparse, numeric]
    is_basic = type(model).__module__.startswith("sklearn.") and not _is_meta_estimator(model)
    if not (origin and origin.is_frame):
        needs_trial = not (is_named or is_basic) and len(find_incomplete_rows(table))
        return [as_matrix_with_nan, as_imputed_matrix] if needs_trial else [numeric]
    if isinstance(model, HistGradientBoostingClassifier | HistGradientBoostingRegressor):
        max_code = np.nanmax(table.take(np.flatnonzero(table.categorical)).values(), initial=0)
        if max_code >= model.max_bins - 1:
            return [numeric]
        infers_categories = isinstance(model.categorical_features, str)
        return [as_typed_frame] if infers_categories else [as_typed_frame, numeric]
    if is_named:
        return [numeric]
    if is_basic:
        return [as_original_frame if _needs_no_encoding(table, allows_nan) else numeric]
    return [as_original_frame, as_typed_frame, as_matrix_with_nan, as_imputed_matrix]


def find_incomplete_rows(table: Table) -> Index:
    """Return one row with a missing value per incomplete column (one in all, if sparse)."""
    if table.origin and table.origin.is_sparse:
        matrix = table.origin.sparse()
        return np.asarray(matrix.indices[np.isnan(matrix.data)][:1], np.intp)
    masks = (np.isnan(block.values()) for block in table.blocks())
    return np.unique(np.concatenate([mask.argmax(axis=0)[mask.any(axis=0)] for mask in masks]))


def _get_frame(table: Table) -> pd.DataFrame:
    origin = table.origin
    return origin.frame() if origin and origin.is_frame else pd.DataFrame(table.values())


def _convert_frame(
    converters: dict[int, _Converter], names: Any, table: Table, frame: pd.DataFrame | None = None
) -> pd.DataFrame:
    frame = _get_frame(table) if frame is None else frame
    for j, convert in converters.items():
        frame.isetitem(j, convert(table.take(np.array([j]))))
    return frame.set_axis(names, axis="columns")


def _get_values(column: Table) -> Any:
    return column.values()[:, 0]


def _get_codes(column: Table) -> Any:
    return np.nan_to_num(_get_values(column), nan=-1).astype(int)


def _encode_levels(dtype: Any, column: Table) -> Any:
    return cast_to_categories(_get_frame(column).iloc[:, 0], dtype)


def _encode_codes(dtype: Any, column: Table) -> Any:
    return cast_to_categories(_get_codes(column), dtype)


def _encode_strings(dtype: Any, column: Table) -> Any:
    """A whole float is written as an integer, since one missing value makes integers floats."""
    codes, levels = pd.factorize(_get_frame(column).iloc[:, 0])
    strings = [str(x).removesuffix(".0") if isinstance(x, float) else str(x) for x in levels]
    return pd.array(np.array([*strings, "nan"], object)[codes], dtype)


def _encode_sparse(table: Table) -> Any:
    origin = table.origin
    # LightGBM rejects sparse arrays.
    matrix = sparse.csr_matrix(origin.sparse() if origin and origin.is_sparse else table.values())
    if matrix.nnz < 2**31:  # trees and SVMs reject 64-bit indices
        matrix.indices, matrix.indptr = matrix.indices.astype("i4"), matrix.indptr.astype("i4")
    return matrix if matrix.dtype == np.float32 else matrix.astype(float, copy=False)


def _encode_matrix(encoder: MatrixEncoder, table: Table) -> Any:
    return encoder.transform(table.values())


def _sanitize_names(frame: pd.DataFrame) -> Any:
    names = [str(name).replace(" ", "_") for name in frame.columns]
    if any(map(_INVALID_NAME.search, names)) or len(set(names)) < len(names):
        return [f"x{j}" for j in range(len(names))]
    return [*map(str, frame.columns)] if _has_mixed_names(frame) else frame.columns


def _needs_no_encoding(table: Table, allows_nan: bool) -> bool:
    frame = _get_frame(table)
    if not find_numeric_columns(frame).all() or _has_mixed_names(frame):
        return False
    magnitudes = np.abs(frame.to_numpy(float))
    return not (magnitudes > MAX_MAGNITUDE).any() and (allows_nan or not np.isnan(magnitudes).any())


def _has_mixed_names(frame: pd.DataFrame) -> bool:
    """Return whether the column names mix str with other types, which scikit-learn rejects."""
    return len({type(name) is str for name in frame.columns}) > 1


def find_numeric_columns(frame: pd.DataFrame) -> Mask:
    return np.array([isinstance(t, np.dtype) and t.kind in "biuf" for t in frame.dtypes], bool)


def _supports_nan(model: Any) -> bool:
    return hasattr(model, "__sklearn_tags__") and bool(get_tags(model).input_tags.allow_nan)


def _is_meta_estimator(model: Any) -> bool:
    return any(hasattr(value, "fit") for value in model.get_params().values())
