"""fsframe apply"""

import sys
from pathlib import Path
from typing import Annotated

import attrs
from typer import Argument, Option

from fsframe.cli.console import print_notice
from fsframe.cli.options import add_file_options
from fsframe.errors import InputError
from fsframe.inputs.files.options import FileOptions


@add_file_options
def apply(
    result: Annotated[Path, Argument(help="A result saved from `select --format json`.")],
    file: Annotated[list[Path], Argument(help="The new table, or its parts.")],
    *,
    keep: Annotated[list[str] | None, Option(metavar="COL", help="Also keep this column.")] = None,
    output: Annotated[Path | None, Option(metavar="FILE", help="Default: print CSV.")] = None,
    options: FileOptions,
) -> None:
    """Reduce FILE to the columns of a saved selection, and its target if it has one."""
    from fsframe.inputs.files.names import find_column, match_names
    from fsframe.inputs.files.tables import read_labeled_sheet
    from fsframe.inputs.files.writers import write_delimited
    from fsframe.inputs.files.writing import TABLE_FORMATS, check_writable, write_columns
    from fsframe.inputs.streams.file_tables import (
        find_files,
        get_streamable_table,
        load_source,
        open_files,
    )
    from fsframe.inputs.streams.writing import write_partitioned_table
    from fsframe.selection.result import Result
    from fsframe.selection.serving import find_columns

    files = find_files(file)
    if output:
        check_writable(output, [*files, result, options.labels], TABLE_FORMATS)
    saved = Result.load(result)
    targets = saved.target_columns or [*filter(None, [saved.target])]
    if options.labels and not targets:
        raise InputError("--labels: this result does not name its target")
    options = attrs.evolve(options, target=targets[0] if targets else None)
    parts, requested = (
        get_streamable_table(source := open_files(files, options)),
        [*targets, *(keep or ())],
    )
    if parts:
        sheet = parts.to_empty_sheet()
    else:
        sheet = read_labeled_sheet(
            load_source(source, print_notice), options, requested, print_notice
        )
    names = dict.fromkeys(sheet.names)
    extra_names = [find_column(n, names, "--keep") for n in filter(None, [sheet.id, *(keep or ())])]
    target_names = [match for name in targets for match in match_names(name, names)]
    text_names = [find_column(name, names, "--text") for name in options.text]

    # Map the file's column names to the result's, which may differ in case or spacing.
    features = set(map(str, saved.columns["feature"]))
    saved_names = {
        matches[0]: name
        for name in map(str, saved.selected)
        if len(matches := match_names(name, names)) == 1 and matches[0] not in features
    }
    available = [saved_names.get(name, name) for name in names]
    indices = find_columns(saved.selected, available, saved.columns["feature"])
    selected = map(sheet.names.__getitem__, indices)
    columns = list(dict.fromkeys([*extra_names, *selected, *target_names]))
    if parts and output:
        write_partitioned_table(
            parts.select_columns(columns).with_options(text=text_names), output, print_notice
        )
    elif output:
        write_columns(sheet, columns, output, attrs.evolve(options, text=text_names))
    else:
        tables = (
            parts.select_columns(columns).iter_tables(print_notice)
            if parts
            else [sheet.select(columns)]
        )
        for table_index, table in enumerate(tables):
            write_delimited(table, sys.stdout, ",", header=not table_index)
