"""JSON Lines: each line is an object, and each key a column.

Arrow's reader rejects NaN and a word among numbers, rounds long integers and drops UTC offsets.
"""

import json
from collections import Counter
from contextlib import suppress
from itertools import chain
from typing import IO, Any

import pyarrow as pa

from fsframe.errors import InputError, format_items
from fsframe.inputs.cells.inference import Notify
from fsframe.inputs.files.options import FileOptions
from fsframe.inputs.files.readers import decode_file
from fsframe.inputs.files.sheet import TEXT, Sheet, format_cell


def read_json_lines(file: IO[bytes], options: FileOptions, notify: Notify) -> Sheet:
    with decode_file(file, options) as text:
        records = [_parse_line(line, number) for number, line in enumerate(text, 1) if line.strip()]
    if not any(records):
        raise InputError("the file holds no table")
    columns, untyped_names = {}, set()
    for name in dict.fromkeys(chain.from_iterable(records)):
        values = [record.get(name) for record in records]
        if (column := _build_typed_array(values)) is None:  # typed later, as in a CSV file
            column = pa.array([None if v is None else format_cell(v) for v in values], TEXT)
            untyped_names.add(name)
        columns[name] = column
    table = pa.table(columns)
    if not {pa.int64(), pa.float64()} & set(table.schema.types):  # its writer may quote all numbers
        return Sheet(table, typed=False)
    return Sheet(table, typed_exceptions=frozenset(untyped_names))


def _build_object(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    if len(record := dict(pairs)) < len(pairs):
        key_counts = Counter(key for key, _ in pairs)
        raise ValueError(
            f"repeated key {format_items(key for key in record if key_counts[key] > 1)}"
        )
    return record


_DECODER = json.JSONDecoder(
    object_pairs_hook=_build_object,
    parse_constant=lambda constant: None if constant == "NaN" else float(constant),
)


def _parse_line(line: str, line_number: int) -> dict[str, Any]:
    message = f"line {line_number} must be one JSON object"
    try:
        record = _DECODER.decode(line)
    except ValueError as error:
        raise InputError(f"{message}: {getattr(error, 'msg', error)}") from error
    if not isinstance(record, dict):
        raise InputError(f"{message}, not {line.strip()[:60]!r}")
    return record


def _build_typed_array(values: list[Any]) -> pa.Array | None:
    """Return None if no single Arrow type holds all `values` exactly."""
    types = set(map(type, values)) - {type(None)}
    if len(types) == 1 or types == {int, float}:
        with suppress(pa.ArrowException, OverflowError):
            return pa.array(values)
    return None
