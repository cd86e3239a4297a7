"""Write columns of a sheet to a file, with their values unchanged."""

import io
import os
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import attrs
import pyarrow as pa
import pyarrow.compute as pc

from fsframe.errors import InputError
from fsframe.inputs.cells.patterns import match_regex
from fsframe.inputs.files import writers
from fsframe.inputs.files.formats import open_compressed
from fsframe.inputs.files.frames import build_frame
from fsframe.inputs.files.options import FileOptions
from fsframe.inputs.files.sheet import Sheet, as_text, is_text
from fsframe.runtime.atomic import write_atomically

TABLE_FORMATS = (".csv", ".tsv", ".txt", ".parquet", ".xlsx")
_COMPRESSIONS = (".gz", ".bz2", ".xz", ".zip")

_LOSSY_NUMBER = (
    r"^\s*(\+|-?0\d)|\d.*[^-+\d.,eE\s]|[^-+\d.,eE\s].*\d|[1-9][\d.,]{20}|[eE][-+]?[3-9]\d\d"
)
"""A leading zero or plus, a unit, or more digits or a larger exponent than a float holds."""
_LOSSY_DATE = r":\d\d\.\d{7}|:\d\d(\.\d+)? ?[-+]\d"
"""Nanoseconds, or a UTC offset, which a timestamp column cannot store per row."""


def check_writable(path: Path, inputs: Iterable[Path | None], formats: Sequence[str]) -> None:
    """Raise `InputError` if `path` is an input, is not writable, or is not one of `formats`."""
    if path.exists() and any(p and p.exists() and path.samefile(p) for p in inputs):
        raise InputError(f"{path} is an input; fsframe never writes over one")
    if get_format(path) not in formats:
        raise InputError(f"{path}: the name must end in {' or '.join(formats)}")
    directory = path.resolve().parent
    if path.is_dir() or not directory.is_dir():
        cause = "it is a directory" if path.is_dir() else "no such directory"
        raise InputError(f"{path} cannot be written: {cause}")
    if not all(os.access(entry, os.W_OK) for entry in (directory, path) if entry.exists()):
        raise InputError(f"{path} cannot be written: no permission")


def check_capacity(sheet: Sheet, names: Iterable[str], path: Path) -> None:
    """Raise `InputError` if the format of `path` cannot hold the columns `names`."""
    if get_format(path) == ".xlsx":
        matrix_names = set(sheet.matrix_names)
        table = sheet.select([name for name in names if name not in matrix_names])
        writers.check_workbook(table, sheet.n_rows)


def write_columns(sheet: Sheet, names: Sequence[str], path: Path, options: FileOptions) -> None:
    table, suffix = sheet.select(names), get_format(path)
    if suffix in (".parquet", ".xlsx"):
        columns = [
            convert_text(sheet, name, column, options)
            if (is_text(column) and not sheet.is_typed(name))
            or (suffix == ".parquet" and pa.types.is_union(column.type))
            else column
            for name, column in zip(names, table.columns, strict=True)
        ]
        table = pa.table(columns, names)
    with write_atomically(path) as temporary_path:
        if suffix == ".parquet":
            import pyarrow.parquet

            pyarrow.parquet.write_table(table, temporary_path)
        elif suffix == ".xlsx":
            writers.write_workbook(table, temporary_path)
        else:
            write_text([table], temporary_path, sheet.delimiter)


def write_text(tables: Iterable[pa.Table], path: Path, source_delimiter: str) -> None:
    """Write `tables` below one header, compressed according to the suffix of `path`."""
    delimiter = "\t" if get_format(path) == ".tsv" else ";" if source_delimiter == ";" else ","
    with open_compressed(path) as file, io.TextIOWrapper(file, "utf-8", newline="") as text:
        for index, table in enumerate(tables):
            writers.write_delimited(table, text, delimiter, header=not index, line_end=os.linesep)


def get_format(path: Path) -> str:
    inner_suffix = Path(path.stem).suffix.lower()
    is_compressed_text = path.suffix in _COMPRESSIONS and inner_suffix in TABLE_FORMATS[:3]
    return inner_suffix if is_compressed_text else path.suffix.lower()


def to_nullable_text(column: Any) -> pa.Array:
    text = as_text(column)
    return pc.if_else(pc.equal(text, ""), None, text)


def convert_text(sheet: Sheet, name: str, column: Any, options: FileOptions) -> Any:
    """Convert text to its inferred numbers or dates if that is lossless: 007 stays text."""
    text = to_nullable_text(column)
    if pa.types.is_union(column.type) and all(part.type == pa.string() for part in column.type):
        return text
    options = attrs.evolve(options, missing=())  # --missing tokens are written as values
    try:
        frame, value_format = build_frame(sheet, [name], options, lambda _: None)
    except InputError:
        return text
    values = frame[name]
    if values.dtype.kind == "M" and not match_regex(text, _LOSSY_DATE).any():
        has_clock = match_regex(text, ":").any() or values.dt.normalize().lt(values).any()
        return pa.array(values) if has_clock else pa.array(values).cast(pa.date32())
    if values.dtype.kind not in "iuf" or match_regex(text, _LOSSY_NUMBER).any():
        return text
    is_float_text = match_regex(text, rf"\d[{value_format.decimal}eE]|(?i)inf").any()
    if values.dtype.kind == "f" and not is_float_text and not (values % 1).any():
        return pa.array(values).cast(pa.int64())
    return pa.array(values)
