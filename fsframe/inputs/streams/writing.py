"""Write columns of a partitioned table block by block, with their values unchanged."""

from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import pyarrow as pa

from fsframe.errors import InputError
from fsframe.inputs.cells.inference import Notify
from fsframe.inputs.files import writers
from fsframe.inputs.files.options import FileOptions
from fsframe.inputs.files.sheet import TEXT
from fsframe.inputs.files.writing import (
    convert_text,
    get_format,
    to_nullable_text,
    write_columns,
    write_text,
)
from fsframe.inputs.streams.partitions import PartitionedTable, discard_notice, promote_types
from fsframe.runtime.atomic import write_atomically

_HEAD_ROWS = 1000


def check_row_limit(parts: PartitionedTable, path: Path) -> None:
    """Raise `InputError` before the fit if the format of `path` cannot hold all rows."""
    if get_format(path) == ".xlsx" and parts.has_more_rows(writers.MAX_WORKBOOK_ROWS):
        raise InputError(
            f"A workbook holds {writers.MAX_WORKBOOK_ROWS} rows, too few; write CSV or Parquet"
        )


def write_partitioned_table(parts: PartitionedTable, path: Path, notify: Notify) -> None:
    options, suffix = parts.options or FileOptions(), get_format(path)
    if suffix == ".xlsx":
        check_row_limit(parts, path)
        write_columns(parts.to_sheet(parts.read_table(notify)), parts.names, path, options)
        return
    with write_atomically(path) as temporary_path:
        if suffix == ".parquet":
            _write_parquet(parts.merge_levels(), temporary_path, options, notify)
        else:
            write_text(parts.iter_tables(notify), temporary_path, parts.delimiter or ",")


def _write_parquet(
    parts: PartitionedTable, path: Path, options: FileOptions, notify: Notify
) -> None:
    import pyarrow.parquet

    schema, tables = parts.schema, parts.iter_tables(notify)
    if parts.delimiter is not None:
        schema = _infer_text_schema(parts, options)
        tables = (rest for _, rest in _parse_blocks(parts, tables, options, schema))
    with pyarrow.parquet.ParquetWriter(path, schema) as writer:
        for table in tables:
            writer.write_table(table.cast(schema))


def _infer_text_schema(parts: PartitionedTable, options: FileOptions) -> pa.Schema:
    """Infer types in a separate pass: the last value may be a 007 that keeps a column text."""
    types, heads = dict.fromkeys(parts.names, pa.null()), dict[str, Any]()
    for head, rest in _parse_blocks(parts, parts.iter_tables(discard_notice), options, None):
        for name in parts.names:
            columns = head[name], rest[name]
            if types[name] == TEXT or all(cells.null_count == len(cells) for cells in columns):
                continue
            try:
                dtype = promote_types(types[name], head[name].type)
                previous = heads.setdefault(name, head[name])
                is_consistent = previous.cast(dtype).equals(head[name].cast(dtype))
            except (pa.ArrowInvalid, pa.ArrowTypeError):
                is_consistent = False
            types[name] = dtype if is_consistent else TEXT
    return pa.schema({name: pa.int64() if t == pa.null() else t for name, t in types.items()})


def _parse_blocks(
    parts: PartitionedTable,
    tables: Iterable[pa.Table],
    options: FileOptions,
    schema: pa.Schema | None,
) -> Iterator[tuple[pa.Table, pa.Table]]:
    """Parse each block below the table's first rows, and yield both: those reveal the parse."""
    head = None
    for table in tables:
        head = table[:_HEAD_ROWS] if head is None else head
        sheet = parts.to_sheet(combined := pa.concat_tables([head, table]))
        columns = [
            to_nullable_text(combined[name])
            if schema is not None and schema.field(name).type == TEXT
            else convert_text(sheet, name, combined[name], options)
            for name in parts.names
        ]
        columns = [pa.nulls(len(c)) if c.null_count == len(c) else c for c in columns]
        typed = pa.table(columns, parts.names)
        yield typed[: len(head)], typed[len(head) :]
