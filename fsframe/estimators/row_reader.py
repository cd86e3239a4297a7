"""Read new rows into the values and dtypes that the training table had."""

from collections.abc import Callable, Hashable, Sequence
from functools import partial
from typing import Any

import attrs
import numpy as np
import pandas as pd
from scipy import sparse

from fsframe.data.matrix import compute_median
from fsframe.data.table import Table
from fsframe.errors import InputError
from fsframe.estimators.forms import cast_to_categories, find_numeric_columns
from fsframe.inputs.columns import as_pandas, read_columns
from fsframe.kernels import Array

_N_REFERENCES = 16  # enough training values to settle a text format, such as day-first dates

_ColumnReader = Callable[["pd.Series[Any]"], Array]


@attrs.frozen(eq=False)
class RowReader:
    """The names, dtypes, levels and medians of a table's columns.

    `dtypes` is None unless the table was read from a frame. `readers` has an entry for each column
    whose values are not its own numbers, and `levels` for each categorical one. `medians` is None
    unless missing numbers are imputed.
    """

    names: Sequence[Hashable]
    dtypes: "pd.Series[Any] | None"
    readers: dict[int, _ColumnReader]
    medians: Array | None
    levels: "dict[int, pd.Index[Any]]" = attrs.Factory(dict)

    @classmethod
    def from_table(cls, table: Table, imputes: bool) -> "RowReader":
        origin, categorical, medians = table.origin, table.categorical, None
        if imputes:
            by_column = [compute_median(x) for block in table.blocks() for x in block.values().T]
            medians = np.where(categorical, np.nan, by_column)
        if not (origin and origin.is_frame):
            return cls(origin.names if origin else range(table.n_columns), None, {}, medians)
        frame, readers = origin.frame(), dict[int, _ColumnReader]()
        is_plain, levels = find_numeric_columns(frame), {}
        first_row = table.take_rows(np.array([0])).values()[0, is_plain]
        # Integers above 2⁵³ are stored as offsets.
        is_plain[is_plain] = ~(abs(frame.iloc[:1, is_plain].to_numpy(float)[0] - first_row) > 0)
        for j in np.flatnonzero(~is_plain).tolist():
            values = table.take(np.array([j])).values()[:, 0]
            make_reader = _make_level_reader if categorical[j] else _make_number_reader
            readers[j] = make_reader(frame.iloc[~np.isnan(values), j], values[~np.isnan(values)])
            if categorical[j]:
                column = frame.iloc[:, j].dropna()
                levels[j] = pd.Index(column[column.duplicated()].astype(object).unique())
        return cls(origin.names, frame.dtypes, readers, medians, levels)

    def read(self, X: Any) -> Table:
        """Read a frame, an array or a sparse matrix that has these columns, in this order."""
        X = as_pandas(X)
        if len(shape := np.shape(X)) != 2 or shape[1] != len(self.names):
            raise InputError(f"Expected rows of {len(self.names)} columns, got the shape {shape}")
        if sparse.issparse(X) and self.dtypes is None and self.medians is None:
            return Table.of(sparse.csc_array(X))
        frame = pd.DataFrame(X.toarray() if sparse.issparse(X) else X).copy()
        dtypes = np.full(shape[1], np.dtype(float)) if self.dtypes is None else self.dtypes.values
        has_reader = np.isin(np.arange(shape[1]), [*self.readers])
        values = np.empty(shape)
        for j in np.flatnonzero(has_reader | ~find_numeric_columns(frame)).tolist():
            try:
                column = frame.iloc[:, j]
                column = _match_levels(column, self.levels[j]) if j in self.levels else column
                frame.isetitem(j, _cast_column(column, dtypes[j]))
                values[:, j] = self.readers[j](frame.iloc[:, j]) if has_reader[j] else np.nan
            except (TypeError, ValueError) as error:
                raise InputError(
                    f"Column {self.names[j]!r} cannot be read as in training: {error}"
                ) from error
        values[:, ~has_reader] = frame.iloc[:, ~has_reader].to_numpy(float)
        if self.medians is not None:
            values = np.where(np.isnan(values), self.medians, values)
        if self.dtypes is None:
            return Table.of(values)
        return Table.of(values, frame=frame.set_axis(self.dtypes.index, axis="columns"))


def _match_levels(column: "pd.Series[Any]", levels: "pd.Index[Any]") -> "pd.Series[Any]":
    """Replace a value by the level that is the same number in another type, as 1.0 by "01"."""
    values = column.astype(object)
    numbers = pd.to_numeric(pd.Series(levels, dtype=object).astype(str), errors="coerce")
    by_number = pd.Series(levels, numbers, object)[numbers.notna().to_numpy()]
    by_number = by_number[~by_number.index.duplicated(keep=False)]
    is_text = pd.api.types.infer_dtype(column) == "string"
    if is_text and levels.inferred_type == "string":  # "1" and "01" are different levels
        return column
    matches = pd.to_numeric(values.astype(str), errors="coerce").map(by_number)
    is_replaced = matches.notna() & ~values.isin(levels)
    return values.mask(is_replaced, matches) if is_replaced.any() else column


def _cast_column(column: "pd.Series[Any]", dtype: Any) -> Any:
    """Restore the training dtype, which a row from a dict or a text file may lack."""
    if isinstance(dtype, pd.CategoricalDtype):
        return cast_to_categories(column, dtype)
    if column.dtype == dtype:
        return column
    if dtype.kind == "M":  # training on dates gives no format that would settle 02/12/2011
        return pd.to_datetime(column, format="ISO8601")
    if isinstance(dtype, np.dtype) and dtype.kind in "biuf":  # NaN and fractions must survive
        return pd.to_numeric(column.astype(object).where(column.notna(), np.nan))
    return column.astype(dtype).where(column.notna())


def _make_level_reader(column: "pd.Series[Any]", codes: Array) -> _ColumnReader:
    """An unseen level gets the last code if the singletons share it, and otherwise a new one."""
    rare_code = codes.max() + (not column[codes == codes.max()].is_unique)
    is_first = ~column.duplicated().to_numpy() & (codes != rare_code)
    return partial(
        _read_levels, pd.Index(column[is_first].astype(object)), codes[is_first], rare_code
    )


def _read_levels(levels: Any, codes: Array, rare_code: float, column: "pd.Series[Any]") -> Array:
    indices = levels.get_indexer(column.astype(object))
    return np.where(column.isna(), np.nan, np.append(codes, rare_code)[indices])


def _make_number_reader(column: "pd.Series[Any]", values: Array) -> _ColumnReader:
    """Keep a few quantiles in their original form, and the value of the lowest."""
    rows = np.unique(values, return_index=True)[1]
    rows = rows[:: 1 + len(rows) // _N_REFERENCES]
    return partial(_read_numbers, column.iloc[rows].reset_index(drop=True), values[rows[:1]])


def _read_numbers(references: "pd.Series[Any]", lowest: Array, column: "pd.Series[Any]") -> Array:
    """Read `column` beside the references, which fix the text format and the origin of dates."""
    values, is_present = np.full(len(column), np.nan), column.notna().to_numpy()
    if len(references) and is_present.any():
        parsed = read_columns(pd.DataFrame({0: pd.concat([references, column[is_present]])}))
        if parsed.categorical[0]:
            raise ValueError("it held numbers or dates, and now holds other text")
        numbers = Table.of(parsed.matrix).values()[:, 0]
        values[is_present] = numbers[len(references) :] + (lowest - numbers[0])
    return values
