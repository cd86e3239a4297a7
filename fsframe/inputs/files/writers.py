"""One writer per format. Values of a type that the format lacks are written as text."""

import csv
import io
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from pathlib import Path
from typing import IO, Any

import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from fsframe.errors import InputError
from fsframe.inputs.cells.patterns import match_regex
from fsframe.inputs.files.sheet import as_text, format_cell

MAX_WORKBOOK_ROWS, _MAX_COLUMNS, _MAX_CELL_LENGTH = 2**20 - 1, 2**14, 2**15 - 1
"""The limits of an Excel worksheet."""

_YEAR_AFTER_1900 = r"^(19\d[1-9]|19[1-9]0|[2-9]\d{3})-"
_NUMBER_FORMATS = {
    date: "yyyy-mm-dd",
    datetime: "yyyy-mm-dd hh:mm:ss",
    time: "hh:mm:ss",
    timedelta: "[h]:mm:ss",
}


def write_delimited(
    table: pa.Table, file: IO[str], delimiter: str, *, header: bool = True, line_end: str = "\n"
) -> None:
    texts = [as_text(column) for column in table.columns]
    for j, column in enumerate(table.columns):
        if (
            pa.types.is_floating(column.type)
            and match_regex(texts[j].drop_null(), r"^-?\d+$").all()
        ):
            texts[j] = pc.replace_substring_regex(texts[j], r"\d$", r"\0.0")  # keep the float type
    # Before Python 3.13, a lone carriage return is not quoted.
    has_returns = any(pc.any(pc.match_substring(text, "\r")).as_py() for text in texts)
    frame = pa.table(texts, table.column_names).to_pandas(types_mapper=pd.ArrowDtype)
    quoting: Any = csv.QUOTE_ALL if has_returns else csv.QUOTE_MINIMAL
    frame.to_csv(
        file, sep=delimiter, index=False, header=header, lineterminator=line_end, quoting=quoting
    )


def check_workbook(table: pa.Table, n_rows: int) -> None:
    """Raise `InputError` if `n_rows` or a cell's length exceeds the worksheet limits."""
    if n_rows > MAX_WORKBOOK_ROWS:
        raise InputError(
            f"A workbook holds {MAX_WORKBOOK_ROWS} rows, not {n_rows}; write CSV or Parquet"
        )
    for name, column in zip(table.column_names, table.columns, strict=True):
        is_text = not pa.types.is_primitive(column.type)
        if is_text and (pc.max(pc.utf8_length(as_text(column))).as_py() or 0) > _MAX_CELL_LENGTH:
            raise InputError(
                f"A workbook's cell holds {_MAX_CELL_LENGTH} characters, and {name!r} has more; "
                "drop it, or write CSV or Parquet"
            )


def write_workbook(table: pa.Table, path: Path) -> None:
    import xlsxwriter

    check_workbook(table, table.num_rows)
    if table.num_columns > _MAX_COLUMNS:
        raise InputError(f"A workbook holds {_MAX_COLUMNS} columns; write CSV or Parquet")
    content = io.BytesIO()  # a full disk then raises one OSError and leaves no temporary files
    with xlsxwriter.Workbook(content, {"in_memory": True}) as workbook:
        sheet = workbook.add_worksheet()
        styles = {t: workbook.add_format({"num_format": f}) for t, f in _NUMBER_FORMATS.items()}
        for j, (name, column) in enumerate(zip(table.column_names, table.columns, strict=True)):
            for i, cell in enumerate([name, *_convert_to_cells(column)]):
                if isinstance(cell, str) and cell.startswith("<r>"):  # else parsed as XML
                    sheet.write_rich_string(i, j, cell[0], cell[1], cell[2:])
                elif isinstance(cell, str) and cell:
                    sheet.write_string(i, j, cell)
                elif isinstance(cell, bool):
                    sheet.write_boolean(i, j, cell)
                elif isinstance(cell, int | float | Decimal):
                    sheet.write_number(i, j, _RoundTripFloat(cell))
                elif cell is not None and cell != "":
                    cell_type = next(k for k in type(cell).__mro__ if k in styles)
                    sheet.write_datetime(i, j, cell, styles[cell_type])
    path.write_bytes(content.getvalue())


class _RoundTripFloat(float):
    """XlsxWriter prints 16 digits, and a float may need 17."""

    def __format__(self, _: str) -> str:
        return format_cell(float(self))


def _convert_to_cells(column: Any) -> list[Any]:
    """Return the column's values if a workbook stores them all exactly, else their text."""
    dtype, text = column.type, as_text(column)
    if pa.types.is_dictionary(dtype):
        return _convert_to_cells(column.cast(dtype.value_type))
    if pa.types.is_floating(dtype):  # via text, so that the 0.1 of a float32 stays 0.1
        return [c and (c if "inf" in c else float(c)) for c in text.to_pylist()]
    if pa.types.is_integer(dtype) or pa.types.is_decimal(dtype):
        digits = pc.replace_substring_regex(text, r"^[-0.]+|\.0*$|\.|E.*", "")
        is_exact = not match_regex(digits, r"\d{16}").any()
    elif pa.types.is_temporal(dtype):
        # Excel times are valid from March 1900, in milliseconds, non-negative and without a zone.
        has_date = pa.types.is_date(dtype) or pa.types.is_timestamp(dtype)
        is_early = has_date and not match_regex(text.drop_null(), _YEAR_AFTER_1900).all()
        has_zone = getattr(dtype, "tz", None)
        is_exact = not (is_early or has_zone or match_regex(text, r"^-|\.\d{3}0*[1-9]").any())
    else:
        is_exact = pa.types.is_boolean(dtype) or pa.types.is_union(dtype)
    cells: list[Any] = (column if is_exact else text).to_pylist()
    return cells
