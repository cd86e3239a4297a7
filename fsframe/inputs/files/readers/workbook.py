"""Excel and OpenDocument workbooks, in which each cell has its own type."""

import re
import warnings
import zipfile
from collections.abc import Iterable, Sequence
from datetime import date, datetime, time
from functools import partial, reduce
from itertools import compress, islice, zip_longest
from typing import IO, Any

import pyarrow as pa

from fsframe.errors import InputError, format_items, suggest_choice
from fsframe.inputs.cells.inference import Notify
from fsframe.inputs.files.layout import SAMPLE_ROWS, find_data_rows, find_header, report_rows
from fsframe.inputs.files.options import FileOptions
from fsframe.inputs.files.readers import wrap_parse_errors
from fsframe.inputs.files.readers.opendocument import clear_error_cells, has_zip_signature
from fsframe.inputs.files.sheet import TEXT, Sheet, format_cell

Cells = Sequence[Any]
_DIMENSION = rb'<(?:\w+:)?dimension ref="\w+:([A-Z]+)(\d+)"'


def read_workbook(file: IO[bytes], options: FileOptions, notify: Notify) -> Sheet:
    with wrap_parse_errors("a workbook"), warnings.catch_warnings(action="ignore"):
        sheets = _stream_sheets(file) if _is_mostly_empty(file) else _load_sheets(file)
        name = _choose_sheet(sheets, options.sheet)
        rows = [row for row in islice(sheets[name](), options.skip_rows, None) if _has_values(row)]
    columns = [
        cells for cells in zip_longest(*rows) if options.header is False or _has_values(cells)
    ]
    texts = [["" if cell is None else format_cell(cell) for cell in column] for column in columns]
    end = max(0, len(rows) - (options.skip_footer or 0))
    footer = zip(*(text[end:] for text in texts), strict=True)
    report_rows(notify, footer, "the footer", "--skip-footer")
    sample = list(zip(*(text[: min(end, SAMPLE_ROWS)] for text in texts), strict=True))
    names, first = find_header(sample, options, notify)
    body = pa.table([pa.array(text[first:end], TEXT) for text in texts], names)
    is_data = find_data_rows(body, options, notify, is_first=True, is_last=True)
    arrays = [_build_column(list(compress(column[first:end], is_data))) for column in columns]
    return Sheet(pa.table(arrays, names))


def _choose_sheet(sheets: dict[str, Any], name: str | None) -> str:
    if name is not None:
        if name not in sheets:
            raise InputError(f"no sheet is called {name!r}; {suggest_choice(name, sheets)}")
        return name
    names = [name for name in sheets if len(sheets) == 1 or any(map(_has_values, sheets[name]()))]
    if len(names) > 1:
        raise InputError(
            f"there are several sheets ({format_items(names)}); choose one with --sheet"
        )
    if not names:
        raise InputError("the file holds no table")
    return names[0]


def _has_values(cells: Cells) -> bool:
    return cells.count(None) < len(cells) and any(c is not None and str(c).strip() for c in cells)


def _load_sheets(file: IO[bytes]) -> dict[str, Any]:
    """Return, by sheet name, a function that iterates over the rows from cell A1."""
    from python_calamine import CalamineWorkbook

    workbook = CalamineWorkbook.from_filelike(clear_error_cells(file))

    def iter_rows(name: str) -> Iterable[Cells]:
        sheet = workbook.get_sheet_by_name(name, load_merged_cells=False)
        if not sheet.start:
            return []
        margin = [None] * sheet.start[1]  # calamine omits leading empty columns
        return ([*margin, *row] for row in sheet.iter_rows(empty_as_none=True))

    return {name: partial(iter_rows, name) for name in workbook.sheet_names}


def _stream_sheets(file: IO[bytes]) -> dict[str, Any]:
    """Return the same from openpyxl, which is slower but allocates nothing for empty cells."""
    from openpyxl import load_workbook

    sheets = load_workbook(file, read_only=True, data_only=True).worksheets
    for sheet in sheets:
        sheet.reset_dimensions()
    return {sheet.title: partial(sheet.iter_rows, values_only=True) for sheet in sheets}


def _is_mostly_empty(file: IO[bytes]) -> bool:
    """Return whether a sheet's declared range has far more cells than its XML has bytes."""
    excess = 0
    if has_zip_signature(file):
        with zipfile.ZipFile(file) as archive:
            for member in archive.infolist():
                with archive.open(member) as content:
                    if match := re.search(_DIMENSION, content.read(2048)):
                        width = reduce(lambda n, letter: 26 * n + letter - 64, match[1], 0)
                        excess = max(excess, width * int(match[2]) - member.file_size)
    file.seek(0)
    return excess > 2**20


def _build_column(cells: list[Any]) -> pa.Array:
    """Return an array of the cells' one type, or a union array for text or mixed types."""
    types = {type(cell) for cell in cells if cell is not None}
    if types <= {int, float}:
        is_integer = all(cell % 1 == 0 and abs(cell) < 2**53 for cell in cells if cell is not None)
        numbers = pa.array([None if cell is None else float(cell) for cell in cells], pa.float64())
        return numbers.cast(pa.int64()) if is_integer else numbers
    if types == {date, datetime}:
        return pa.array([datetime.combine(c, time()) if type(c) is date else c for c in cells])
    if len(types) == 1 and str not in types:
        return pa.array(cells)
    type_codes = {dtype: k for k, dtype in enumerate(sorted(types, key=str))}
    children = [pa.array([c if type(c) is dtype else None for c in cells]) for dtype in type_codes]
    codes = pa.array([type_codes.get(type(cell), 0) for cell in cells], pa.int8())
    return pa.UnionArray.from_sparse(codes, children)
