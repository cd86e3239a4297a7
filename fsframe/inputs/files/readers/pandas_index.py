"""The index that pandas stores among the columns of an Arrow table."""

import pyarrow as pa
from pyarrow.types import is_integer

from fsframe.inputs.columns import is_unnamed_index
from fsframe.inputs.files.options import FileOptions


def arrange_index_columns(table: pa.Table, options: FileOptions) -> pa.Table:
    """Move row names from last to first, and drop any other unnamed index column."""
    metadata = table.schema.pandas_metadata if options.transpose else None
    index_keys = metadata["index_columns"] if metadata else []
    names = table.column_names
    unnamed = [j for j, name in enumerate(names) if is_unnamed_index(name)]
    row_names = [j for j in unnamed[:1] if options.transpose or not is_integer(table[j].type)]
    named = sorted({*range(len(names))} - {*unnamed}, key=lambda j: (names[j] not in index_keys, j))
    names = [""] * len(row_names) + [names[j] for j in named]
    return table.select(row_names + named).rename_columns(names).replace_schema_metadata()
