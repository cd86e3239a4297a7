"""A file's table with its original values, as readers return it and writers take it."""

import json
from collections.abc import Sequence
from itertools import compress
from typing import Any

import attrs
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from scipy import sparse

from fsframe.data.arrays import Index
from fsframe.errors import InputError
from fsframe.runtime.limits import require_memory

TEXT = pa.large_string()


@attrs.frozen(eq=False)
class Sheet:
    """The columns of `matrix`, if there is one, and then those of `table`."""

    table: pa.Table
    typed: bool = True
    """False if the format has only text, so that 7 may be a number."""
    delimiter: str = ","
    matrix: Any = None
    """A dense or sparse numeric matrix, whose columns are `matrix_names`."""
    matrix_names: Sequence[str] = ()
    annotations: pa.Table | None = None
    """Row metadata, which becomes columns only on request."""
    id: str | None = None
    weight: str | None = None
    """`id` and `weight` name the columns of sample ids and of row weights."""
    typed_exceptions: frozenset[str] = frozenset()
    """The columns for which `typed` is inverted, such as those joined from another file."""

    @property
    def names(self) -> list[str]:
        return [*self.matrix_names, *self.table.column_names]

    @property
    def n_rows(self) -> int:
        return int(self.table.num_rows if self.matrix is None else self.matrix.shape[0])

    def rename_columns(self, names: Sequence[str]) -> "Sheet":
        split = len(self.matrix_names)
        table = self.table.rename_columns(names[split:])
        return attrs.evolve(self, table=table, matrix_names=names[:split])

    def with_column(self, name: str, column: Any, *, typed: bool = True) -> "Sheet":
        table = pa.table([*self.table.columns, column], [*self.table.column_names, name])
        exceptions = self.typed_exceptions | ({name} if typed != self.typed else set())
        return attrs.evolve(self, table=table, typed_exceptions=exceptions)

    def is_typed(self, name: str) -> bool:
        """Return whether the column's format has types, so that text in it is intentional."""
        return self.typed != (name in self.typed_exceptions)

    def take(self, rows: Index) -> "Sheet":
        table, annotations = (
            t.take(rows) if t is not None and t.num_columns else t
            for t in (self.table, self.annotations)
        )
        matrix = None if self.matrix is None else self.matrix[rows]
        return attrs.evolve(self, table=table, matrix=matrix, annotations=annotations)

    def select(self, names: Sequence[str]) -> pa.Table:
        """Return the columns `names`, in that order."""
        indices = {name: j for j, name in enumerate(self.matrix_names)}
        if not (matrix_names := [name for name in names if name in indices]):
            return self.table.select(names)
        require_memory(8 * len(matrix_names) * self.n_rows, "Writing these columns", "keep fewer")
        block = self.matrix[:, [indices[name] for name in matrix_names]]
        block = block.toarray() if sparse.issparse(block) else block
        dense = dict(zip(matrix_names, block.T, strict=True))
        return pa.table([dense[n] if n in indices else self.table[n] for n in names], names)

    def move_to_table(self, names: Sequence[str]) -> "Sheet":
        """Move the columns `names` from `matrix` to `table`, where they can have any type."""
        sheet, is_kept = self, ~np.isin(np.array(self.matrix_names, object), names)
        if is_kept.all():
            return self
        for name in compress(self.matrix_names, ~is_kept):
            sheet = sheet.with_column(name, self.select([name])[0])
        names = list(compress(self.matrix_names, is_kept))
        return attrs.evolve(sheet, matrix=self.matrix[:, is_kept], matrix_names=names)

    def transpose_table(self, id_name: str) -> "Sheet":
        """Transpose: the first column becomes the header, and the header the column `id_name`."""
        table, typed = self.table, self.typed
        if table.num_columns < 2:
            raise InputError("--transpose needs a column of names and a column for each sample")
        names = [(name or "").strip() for name in as_text(table[0]).to_pylist()]
        table = table.remove_column(0)
        try:
            tables = [pa.table([column], ["cells"]) for column in table.columns]
            cells = pa.concat_tables(tables, promote_options="permissive")[0]
        except (pa.ArrowInvalid, pa.ArrowTypeError):  # the columns have no common type
            cells = pa.chunked_array([as_text(column) for column in table.columns])
        if pa.types.is_union(cells.type) or is_text(cells):
            cells, typed = as_text(cells).fill_null(""), False
        sample_count = table.num_columns
        cells = cells.take(np.arange(len(cells)).reshape(sample_count, -1).T.ravel())
        columns = [cells.slice(j * sample_count, sample_count) for j in range(len(names))]
        table = pa.table([pa.array(table.column_names, TEXT), *columns], [id_name, *names])
        return attrs.evolve(self, table=table, typed=typed, id=id_name)


def is_text(column: Any) -> bool:
    return column.type in (TEXT, pa.string(), pa.string_view())


def as_text(column: Any) -> pa.Array:
    """Convert any column to text without loss; nulls stay null."""
    column = column.combine_chunks() if isinstance(column, pa.ChunkedArray) else column
    dtype = column.type
    if pa.types.is_dictionary(dtype):
        return as_text(column.dictionary).take(column.indices)
    if pa.types.is_timestamp(dtype) or pa.types.is_time(dtype):
        text = pc.replace_substring_regex(column.cast(TEXT), r"\.0+(\D|$)", r"\1")
        return pc.replace_substring_regex(text, r"([-+]\d\d)(\d\d)$", r"\1:\2")
    if pa.types.is_floating(dtype):
        return pc.if_else(pc.is_nan(column), None, column).cast(TEXT)
    if is_text(column) or pa.types.is_integer(dtype) or pa.types.is_date(dtype):
        return column.cast(TEXT)
    return pa.array([None if c is None else format_cell(c) for c in column.to_pylist()], TEXT)


def format_cell(cell: object) -> str:
    if isinstance(cell, list | dict):
        return json.dumps(cell, ensure_ascii=False, default=format_cell)
    if isinstance(cell, bytes):
        return f"0x{cell.hex()}"
    return repr(cell).removesuffix(".0") if isinstance(cell, float) else str(cell)
