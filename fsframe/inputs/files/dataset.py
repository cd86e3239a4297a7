"""Read a file into the features, target and weights of a fit."""

from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import attrs
import numpy as np
import pandas as pd

from fsframe.data.arrays import Mask
from fsframe.errors import InputError, format_items
from fsframe.inputs.cells.inference import Notify
from fsframe.inputs.files.checks import check_file, list_text_columns
from fsframe.inputs.files.frames import build_frame, build_matrix_frame
from fsframe.inputs.files.names import find_column, match_names
from fsframe.inputs.files.options import FileOptions
from fsframe.inputs.files.sheet import Sheet, as_text
from fsframe.inputs.files.tables import read_labeled_sheet


@attrs.frozen
class Dataset:
    """The typed rows that have a target; `sheet` has all rows, with their original values."""

    X: pd.DataFrame
    y: pd.DataFrame
    weights: "pd.Series[Any] | None"
    sheet: Sheet
    options: FileOptions
    """The options with inferred values filled in, such as the decimal mark."""

    @property
    def id(self) -> str | None:
        return self.sheet.id


def read_dataset(
    source: Path | Sheet,
    targets: Sequence[str],
    options: FileOptions,
    notify: Notify,
    *,
    drop: Iterable[str] = (),
    requested_names: Iterable[str] = (),
    weight: str | None = None,
    schema: Any = None,
) -> Dataset:
    """Read `source`, joining `targets` and `requested_names` from labels or annotations."""
    requested = [*targets, *requested_names, *filter(None, [weight])]
    sheet = read_labeled_sheet(source, options, requested, notify)
    targets, weight, excluded, texts = find_roles(sheet, targets, options, drop, weight, schema)
    options = attrs.evolve(options, text=texts)
    role_names = [*targets, *filter(None, [weight])]
    sheet = sheet.move_to_table([*role_names, *texts])

    schema_only_names = excluded & set(schema.columns) if schema else set()
    used_names = [n for n in sheet.table.column_names if n not in excluded - schema_only_names]
    X, value_format = build_frame(sheet, used_names, options, notify)
    X.index += 1  # 1-based row numbers, for messages

    def prepend_matrix(frame: pd.DataFrame) -> pd.DataFrame:
        if sheet.matrix is None:
            return frame
        numbers = build_matrix_frame(sheet, frame.index.to_numpy() - 1, excluded, value_format)
        numbers.index = frame.index
        return pd.concat([numbers, frame], axis="columns") if frame.shape[1] else numbers

    check_file(prepend_matrix(X) if schema else X, schema)
    mask = np.ones(len(X), bool)
    for name in role_names:
        mask &= ~_find_unusable_rows(X[name], mask, name == weight, sheet, options, notify)
    X = X if mask.all() else X[mask]
    features = X.loc[:, ~X.columns.isin([*role_names, *schema_only_names])]  # `pop` fragments X
    options = attrs.evolve(options, decimal=value_format.decimal)
    weights = X[weight] if weight else None
    return Dataset(prepend_matrix(features), X[targets], weights, sheet, options)


def find_roles(
    sheet: Sheet,
    targets: Sequence[str],
    options: FileOptions,
    drop: Iterable[str],
    weight: str | None,
    schema: Any,
) -> tuple[list[str], str | None, set[str | None], list[str]]:
    """Return the sheet's names for the targets, the weight, and the excluded and text columns."""
    names = dict.fromkeys(sheet.names)
    for target in targets:
        if sheet.annotations is not None and not match_names(target, names):
            find_column(target, [*sheet.annotations.column_names, *names], "--target")
    targets = [find_column(target, names, "--target") for target in targets]
    if len(set(targets)) < len(targets):
        raise InputError(f"--target: a column is named twice among {format_items(targets)}")
    excluded = {sheet.id, *(find_column(name, names, "--drop") for name in drop)}
    if weight is not None:
        weight, excluded = find_column(weight, names, "--weight"), excluded | {sheet.weight}
        excluded -= {weight} - set(targets)
    elif sheet.weight not in excluded:
        weight = sheet.weight
    for target in filter((excluded | {weight}).__contains__, targets):
        raise InputError(f"The target {target!r} cannot also be dropped, the id or the weight")
    text_names = [find_column(name, names, "--text") for name in options.text]
    text_names += [name for name in list_text_columns(schema) if name in names] if schema else []
    return targets, weight, excluded, text_names


def _find_unusable_rows(
    column: "pd.Series[Any]",
    mask: Mask,
    is_weight: bool,
    sheet: Sheet,
    options: FileOptions,
    notify: Notify,
) -> Mask:
    """Return and report the rows in `mask` with a missing target, or a missing or zero weight."""
    name = str(column.name)
    is_missing = mask & column.isna().to_numpy(bool)
    is_zero = mask & (is_weight and column.eq(0).fillna(False).to_numpy(bool))
    if ((is_missing | is_zero) == mask).all():
        state = "0 or missing" if is_zero.any() else "missing"
        role = "weight" if is_weight else "target"
        raise InputError(f"The {role} {name!r} is {state} in every row")
    if is_missing.any():
        cells = as_text(sheet.table[name]).filter(is_missing).drop_null().unique().to_pylist()
        tokens = sorted({cell.strip() for cell in cells} - {"", *options.missing})
        is_class = tokens and not is_weight and column.dtype == "category"
        hint = f" If {format_items(tokens)} is a class, give --text {name!r}." if is_class else ""
        notify(f"{is_missing.sum()} of {len(mask)} rows have no {name} and are left out.{hint}")
    if is_zero.any():
        notify(f"{is_zero.sum()} of {len(mask)} rows have {name} = 0 and are left out.")
    return np.asarray(is_missing | is_zero)
