"""Read a table with samples as rows and unique column names, and join its labels."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import attrs
import numpy as np
import pandas as pd

from fsframe.errors import InputError, format_items
from fsframe.inputs.cells.inference import Notify
from fsframe.inputs.cells.patterns import match_regex
from fsframe.inputs.files.annotations import add_annotations
from fsframe.inputs.files.formats import read_sheet
from fsframe.inputs.files.names import deduplicate_names, find_column, match_names
from fsframe.inputs.files.options import FileOptions
from fsframe.inputs.files.sheet import Sheet, as_text


def read_labeled_sheet(
    source: Path | Sheet, options: FileOptions, requested: Sequence[str], notify: Notify
) -> Sheet:
    """Read `source`, and add the `requested` columns (target first) of labels or annotations."""
    sheet = _read_table(source, options, notify)
    column_count = len(sheet.names)
    if options.labels:
        sheet = _join_labels(sheet, options, requested, notify)
    sheet = add_annotations(sheet, requested, label_names=sheet.names[column_count:])
    if options.id and not options.labels:
        sheet = attrs.evolve(sheet, id=sheet.id or find_column(options.id, sheet.names, "--id"))
    return sheet


def _read_table(source: Path | Sheet, options: FileOptions, notify: Notify) -> Sheet:
    """Read a path, or take the sheet of concatenated partitions; transpose and name columns."""
    sheet = source if isinstance(source, Sheet) else read_sheet(source, options, notify)
    path = "The table" if isinstance(source, Sheet) else source
    if not sheet.n_rows:
        raise InputError(f"{path}: there are no rows below the header")
    sheet = attrs.evolve(sheet, table=sheet.table.select(find_used_columns(sheet.table)))
    if options.transpose and sheet.matrix is None and sheet.id is None:
        sheet = sheet.transpose_table(options.id or "sample")
    return assign_names(sheet, path, options, notify)


def find_used_columns(table: Any) -> list[int]:
    """Return the indices of the columns that have a name or a value."""
    names = table.column_names
    return [
        j for j, name in enumerate(names) if name or match_regex(as_text(table[j]), r"\S").any()
    ]


def assign_names(sheet: Sheet, path: Path | str, options: FileOptions, notify: Notify) -> Sheet:
    """Make the column names unique and non-empty, and drop a first column of row names."""
    table, names = sheet.table, sheet.table.column_names
    id_name = options.id or "sample"
    if names[:1] == [""] and (options.id or options.labels) and not match_names(id_name, names):
        names[0] = id_name
    for j in reversed([j for j, name in enumerate(names) if not name]):
        names[j] = f"column {j + 1}"
        if j == 0 and len(names) > 1 and len(as_text(table[j]).unique()) == table.num_rows:
            notify(f"The unnamed {names.pop(j)} is taken for row names and left out.")
            table = table.remove_column(j)
    try:
        names = deduplicate_names([*sheet.matrix_names, *names], options.rename_duplicates)
    except InputError as error:
        raise InputError(f"{path}: {error}") from None
    return attrs.evolve(sheet, table=table).rename_columns(names)


def _join_labels(
    sheet: Sheet, options: FileOptions, requested: Sequence[str], notify: Notify
) -> Sheet:
    """Join by sample id, or by position if the table is a matrix without ids."""
    path = options.labels
    assert path
    # Layout flags describe the table, unless it is a matrix: then they describe the labels.
    base = options
    if sheet.matrix is None:
        base = FileOptions(encoding=options.encoding, missing=options.missing)
    base = attrs.evolve(base, labels=None, transpose=False, member=None)
    label_options = attrs.evolve(base, id=options.id or "sample", target=requested[0])
    labels = _read_table(path, label_options, lambda notice: notify(f"{path}: {notice}"))
    find_column(requested[0], labels.table.column_names, "--target")
    label_key = None
    if sheet.matrix is not None and sheet.id is None:
        if labels.n_rows != sheet.n_rows:
            raise InputError(
                f"The matrix has no ids, so its {sheet.n_rows} rows need as many labels, in order; "
                f"there are {labels.n_rows}. See --transpose if samples are columns"
            )
        if options.id:
            raise InputError(
                "--id: the matrix has no ids to join on. Sort the labels in the order of its rows "
                "(for 10x data, that of barcodes.tsv), and omit --id"
            )
    else:
        key, label_key = (
            s.id or (find_column(options.id, s.names, "--id") if options.id else s.names[0])
            for s in (sheet, labels)
        )
        ids, label_ids = _read_ids(sheet, key), _read_ids(labels, label_key)
        if ((rows := label_ids.get_indexer(ids)) < 0).all():
            raise InputError(
                f"No sample id matches: the table has {format_items(ids, 3)} and the labels have "
                f"{format_items(label_ids, 3)}. Give --id, or --transpose if samples are columns"
            )
        for orphans, side in ((ids[rows < 0], "table"), (label_ids.difference(ids), "labels")):
            if len(orphans):
                names = format_items(orphans)
                notify(f"{len(orphans)} id(s) are only in the {side} and are left out: {names}.")
        sheet = sheet if (rows >= 0).all() else sheet.take(np.flatnonzero(rows >= 0))
        sheet, labels = attrs.evolve(sheet, id=key), labels.take(rows[rows >= 0])
    label_names = [name for name in labels.table.column_names if name != label_key]
    for name in dict.fromkeys(n for query in requested for n in match_names(query, label_names)):
        if name in sheet.names:
            raise InputError(f"Both the table and the labels have a column {name!r}")
        sheet = sheet.with_column(name, labels.table[name], typed=labels.is_typed(name))
    return sheet


def _read_ids(sheet: Sheet, name: str) -> "pd.Index[Any]":
    ids = pd.Index([(cell or "").strip() for cell in as_text(sheet.select([name])[0]).to_pylist()])
    if not ids.is_unique:
        duplicates = format_items(ids[ids.duplicated()])
        raise InputError(f"Sample ids must be unique; {name!r} repeats {duplicates}")
    return ids
