"""The target, weight and design columns of a partitioned table, and its incomplete rows."""

from collections.abc import Hashable, Sequence
from functools import partial
from typing import Any

import attrs
import numpy as np
import pandas as pd
import pyarrow as pa

from fsframe.data.arrays import Mask
from fsframe.errors import InputError, format_items
from fsframe.inputs.cells.inference import ValueFormat
from fsframe.inputs.cells.numbers import parse_numbers
from fsframe.inputs.cells.patterns import (
    MISSING_TOKENS,
    NUMERIC_MISSING_TOKENS,
    VALUE_PATTERN,
    match_regex,
    match_tokens,
    normalize_text,
)
from fsframe.inputs.columns import Columns
from fsframe.inputs.files.options import FileOptions
from fsframe.inputs.files.sheet import as_text, is_text
from fsframe.inputs.incomplete_rows import ADJUSTED_ROLES
from fsframe.inputs.streams.partitions import Block, PartitionedTable
from fsframe.inputs.study import Study, as_column_list
from fsframe.kernels import Array

_N_PROBES = 200


@attrs.frozen(eq=False)
class ColumnRoles:
    """Column names as in the table's schema."""

    targets: list[str]
    weight: str | None
    subjects: list[str]
    strata: list[str]
    adjusted: list[str]  # the covariates and strata, if a row that lacks one is left out
    options: FileOptions | None
    is_typed: bool
    text_columns: Sequence[str] = ()  # the checked columns that do not parse as numbers or dates

    @classmethod
    def from_table(
        cls, parts: PartitionedTable, y: Any, weight: Any, study: Study
    ) -> "ColumnRoles":
        name_by_label = dict(zip(parts.labels, parts.names, strict=True))

        def find_name(label: Any, parameter: str, labels: list[Hashable]) -> str:
            position = Columns(labels, None, np.empty(0, bool)).find_index(label, parameter)
            return name_by_label[labels[position]]

        target_labels = as_column_list(y) if isinstance(y, Hashable | list) else []
        has_names = isinstance(y, Hashable | list) and isinstance(weight, Hashable)
        if not has_names or len(target_labels) >= len(name_by_label):
            raise InputError(
                "For a table that is not in memory, y and sample_weight are names of its columns, "
                "as in fit(table, 'label'), and at least one other column must remain"
            )
        targets = [find_name(label, "y", parts.labels) for label in target_labels]
        weight = None if weight is None else find_name(weight, "sample_weight", parts.labels)
        if len(set(required := [*targets, weight])) < len(required):
            listing = format_items(filter(None, required))
            raise InputError(f"y and sample_weight name a column twice: {listing}")
        other_labels = [label for label in name_by_label if name_by_label[label] not in required]
        find_feature = partial(find_name, labels=other_labels)
        subjects = [find_feature(c, role) for role, c in study.columns if role == "group_by"]
        strata = [find_feature(c, role) for role, c in study.columns if role == "stratify_by"]
        adjusted = [find_feature(c, role) for role, c in study.columns if role in ADJUSTED_ROLES]
        names = subjects, strata, [*dict.fromkeys(adjusted)]
        return cls(targets, weight, *names, parts.options, parts.delimiter is None)

    @property
    def required(self) -> list[str]:
        """The targets and the weight."""
        return self.targets if self.weight is None else [*self.targets, self.weight]

    @property
    def checked(self) -> list[str]:
        """The columns in which a missing value excludes the row."""
        return [*self.required, *self.adjusted]

    @property
    def sampling_unit(self) -> list[str]:
        """The columns that define the clusters which are sampled whole."""
        return self.subjects or self.strata

    def is_text(self, name: str) -> bool:
        """Return whether `--text` forbids parsing column `name`."""
        return self.options is not None and name in self.options.text

    def has_levels(self, name: str, column: Any) -> bool:
        """Return whether a target may be categorical regardless of its cardinality."""
        is_categorical = pa.types.is_dictionary(column.type) or (self.is_typed and is_text(column))
        return is_categorical or name in self.text_columns

    def mark_missing(self, table: pa.Table) -> Mask:
        """Return a (checked columns, rows) mask, in which a required column hides later ones."""
        masks = [self._is_missing(table[name], name) for name in self.checked]
        missing = np.array(masks, bool).reshape(len(masks), table.num_rows)
        for index in range(len(self.required)):
            missing[index + 1 :] &= ~missing[index]
        return missing

    def drop_incomplete_rows(self, block: Block) -> Block:
        incomplete = self.mark_missing(block.table).any(axis=0)
        return block.take_rows(np.flatnonzero(~incomplete)) if incomplete.any() else block

    def describe_excluded_rows(self, counts: Array, n_used: int) -> list[str]:
        """Return a notice for each required column's nonzero count. Raise if `n_used` is 0."""
        if not n_used and not counts.any():
            raise InputError("The table has no rows")
        if not n_used:
            name = self.required[counts.argmax()]
            cause = "missing or zero" if name == self.weight else "missing"
            raise InputError(f"{name!r} is {cause} in every row")
        return [
            f"{count} of {n_used + counts.sum()} rows have "
            f"{'a missing or zero' if name == self.weight else 'no'} {name} and are left out."
            for name, count in zip(self.required, counts, strict=True)
            if count
        ]

    def split_frame(self, frame: pd.DataFrame, names: list[str]) -> tuple[pd.DataFrame, Any, Any]:
        """Return X, y and the weights of `frame`, whose columns are `names` in the schema."""
        indices = [names.index(name) for name in self.required]
        weights = None if self.weight is None else frame.iloc[:, indices[-1]]
        X = frame.iloc[:, np.delete(np.arange(len(names)), indices)]
        return X, frame.iloc[:, indices[: len(self.targets)]], weights

    def _is_missing(self, column: Any, name: str) -> Mask:
        is_null, options = np.asarray(column.is_null(nan_is_null=True)), self.options
        if options is not None and (is_text(column) or options.missing):
            encoded = as_text(column).dictionary_encode()
            cells, decimal = normalize_text(encoded.dictionary), options.decimal or "."
            markers = [*MISSING_TOKENS, *NUMERIC_MISSING_TOKENS]
            if self.is_text(name) or name in self.text_columns or not is_text(column):
                markers = [""] if self.is_typed or self.is_text(name) else [*MISSING_TOKENS]
            spelling = ValueFormat(decimal, None, options.missing)
            is_marker = match_tokens(cells, markers) | spelling.is_missing(cells)
            if name == self.weight:
                is_marker |= parse_numbers(cells, decimal) == 0
            return np.asarray(is_null | np.append(is_marker, True)[encoded.indices.fill_null(-1)])
        return np.asarray(is_null | (np.asarray(column) == 0)) if name == self.weight else is_null


def has_nonnumeric_text(column: Any, force_text: bool) -> bool:
    """Return whether `column` is text that does not parse as numbers or dates."""
    if force_text or not is_text(column):
        return force_text
    return not match_regex(
        normalize_text(column[: 100 * _N_PROBES].unique()[:_N_PROBES]), VALUE_PATTERN
    ).all()
