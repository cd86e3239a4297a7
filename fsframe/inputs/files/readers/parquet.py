"""Parquet files."""

from typing import IO

import pyarrow as pa

from fsframe.inputs.cells.inference import Notify
from fsframe.inputs.files.names import match_names
from fsframe.inputs.files.options import FileOptions
from fsframe.inputs.files.readers import wrap_parse_errors
from fsframe.inputs.files.readers.pandas_index import arrange_index_columns
from fsframe.inputs.files.sheet import Sheet
from fsframe.inputs.levels import drop_order, unify_levels

INT96_UNIT = "us"
"""The precision of Spark's timestamps. Arrow's default, ns, overflows outside 1677 to 2262."""


def read_parquet(file: IO[bytes], options: FileOptions, notify: Notify) -> Sheet:
    import pyarrow.parquet

    with wrap_parse_errors("Parquet"):
        table = pyarrow.parquet.ParquetFile(file, coerce_int96_timestamp_unit=INT96_UNIT).read()
        table = arrange_index_columns(table, options)
    return Sheet(unify_table_levels(table, options))


def apply_text_option(schema: pa.Schema, options: FileOptions | None) -> pa.Schema:
    """Return `schema` with the columns of `options.text` and `options.drop` unordered."""
    text_names = [*options.text, *options.drop] if options else ()
    return drop_order(schema, {s for name in text_names for s in match_names(name, schema.names)})


def unify_table_levels(table: pa.Table, options: FileOptions | None) -> pa.Table:
    """Merge the level orders of the row groups or parts, after `apply_text_option`."""
    schema = apply_text_option(table.schema, options)
    return unify_levels(table if schema.equals(table.schema) else table.cast(schema))
