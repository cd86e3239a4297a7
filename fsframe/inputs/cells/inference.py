"""Infer the type of a text column, by one rule for every source."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cached_property
from typing import Any

import attrs
import numpy as np
import pandas as pd
import pyarrow as pa

from fsframe.errors import AmbiguityError
from fsframe.inputs.cells import numbers
from fsframe.inputs.cells.dates import parse_dates, parse_formatted_dates, parse_times
from fsframe.inputs.cells.patterns import (
    MISSING_TOKENS,
    NUMERIC_MISSING_TOKENS,
    VALUE_PATTERN,
    match_regex,
    match_tokens,
    normalize_text,
)
from fsframe.kernels import Array

Notify = Callable[[str], None]


_IS_SAMPLE = ContextVar("is_sample", default=False)


@contextmanager
def omit_row_numbers() -> Iterator[None]:
    """Leave row numbers out of messages: those of a sample do not refer to the user's table."""
    token = _IS_SAMPLE.set(True)
    try:
        yield
    finally:
        _IS_SAMPLE.reset(token)


class InvalidCellError(AmbiguityError):
    """A column of numbers or dates has a few cells of other text."""


@attrs.frozen
class ValueFormat:
    """A table's decimal mark, date format and missing-value tokens."""

    decimal: str = "."
    date_format: str | None = None
    missing: Sequence[str] = ()

    @cached_property
    def missing_numbers(self) -> Array:
        """The `missing` tokens that are numbers, so that -999 also matches -999.0."""
        tokens = (normalize_text(pa.array([token])) for token in self.missing)
        values = np.array([numbers.parse_numbers(token, self.decimal)[0] for token in tokens])
        return np.asarray(values[~np.isnan(values)])

    def is_missing(self, cells: pa.Array) -> Array:
        """Return the mask of the cells that match a `missing` token."""
        is_token = match_tokens(cells, map(str.strip, self.missing))
        if len(self.missing_numbers):
            values = numbers.parse_numbers(cells, self.decimal)
            return is_token | np.isin(values, self.missing_numbers)
        return is_token

    def has_date_format(self, cells: Any) -> bool:
        """Return whether any of the first cells matches `date_format`, which may be all digits."""
        pattern = self.date_format
        return bool(pattern and parse_formatted_dates(cells[:9], pattern).notna().any())


def parse_text(text: pa.Array, value_format: ValueFormat, notify: Notify, *, is_typed: bool) -> Any:
    """Parse `text` as numbers, dates or seconds, or return None if it is categorical.

    `is_typed` means that the source has types and chose text, so digit strings are identifiers.
    Raise `AmbiguityError` if the user must decide. The thresholds on invalid cells are empirical:
    they trade errors on categorical columns against numeric columns read as categories.
    """
    encoded = text.dictionary_encode()
    cells, codes = normalize_text(encoded.dictionary), np.asarray(encoded.indices.fill_null(-1))
    if not value_format.has_date_format(cells):
        if not all(match_regex(cells, pattern).any() for pattern in (r"\d", VALUE_PATTERN)):
            return None
        if is_typed and match_regex(cells, r"^\d*$").all():
            if len(cells) > numbers.MAX_CATEGORY_COUNT:
                notify("holds whole numbers that are stored as text")
            return None
    is_missing = value_format.is_missing(cells) | match_tokens(
        cells, MISSING_TOKENS + NUMERIC_MISSING_TOKENS
    )
    codes = np.append(np.where(is_missing, -1, np.cumsum(~is_missing) - 1), -1)[codes]
    cells, counts = cells.filter(~is_missing), np.bincount(codes[codes >= 0])
    type_name, values = _parse_best_type(cells, value_format)
    if not (is_invalid := np.asarray(pd.isna(values))).any():
        if type_name == "numbers" and np.abs(values).max(initial=0) >= 2**53:
            digits = numbers.normalize_digits(numbers.strip_units(cells), value_format.decimal)
            values = numbers.parse_exact_integers(digits) if _is_all_integers(digits) else values
        return None if values is None else pd.api.extensions.take(values, codes, allow_fill=True)

    invalid_fraction = counts[is_invalid].sum() / counts.sum()
    row = np.argmax(np.append(is_invalid, False)[codes])
    token = cells[codes[row]].as_py()
    location = "" if _IS_SAMPLE.get() else f" in data row {row + 1}"
    description = f"holds {type_name}, but also {token!r}{location}"
    # Mostly distinct amounts or dates are useless as categories. Integers may be identifiers.
    is_continuous = invalid_fraction < 0.7 and 2 * len(cells) >= counts.sum()
    is_continuous = is_continuous and not _is_all_integers(cells.filter(~is_invalid))
    has_many_values = np.count_nonzero(~is_invalid) > numbers.MAX_CATEGORY_COUNT
    is_rare = invalid_fraction <= 0.05 and (has_many_values or not is_typed)
    if is_rare or (has_many_values and (is_continuous or is_invalid.sum() <= 3)):
        remedy = f"Give --missing {token!r} if that means no value"
        raise InvalidCellError(f"it {description}.", remedy)
    if invalid_fraction < 0.8:
        notify(description)
    return None


def _parse_best_type(cells: pa.Array, value_format: ValueFormat) -> tuple[str, Any]:
    """Return the type's name and values: dates or times if they parse more cells than numbers."""
    if value_format.date_format:
        dates = parse_formatted_dates(cells, value_format.date_format)
        if np.isnat(dates.values).sum() <= (0 if _is_all_integers(cells) else len(cells) / 2):
            return "dates", dates.array
    floats = numbers.parse_numbers(cells, value_format.decimal)
    if np.isnan(floats).any():
        for type_name, parse in ("dates", lambda c: parse_dates(c).array), ("times", parse_times):
            values = parse(cells)
            if pd.isna(values).sum() < min(np.isnan(floats).sum(), 0.8 * len(cells)):
                return type_name, values
    return "numbers", floats


def _is_all_integers(cells: pa.Array) -> bool:
    return bool(match_regex(cells, r"^[-+]?\d+$").all())
