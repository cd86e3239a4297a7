"""Parse numbers with thousands separators, decimal commas, a currency or a unit."""

from collections import Counter
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from fsframe.inputs.cells import patterns
from fsframe.inputs.cells.patterns import NUMBER, extract_groups, match_regex, match_tokens
from fsframe.kernels import Array

MAX_CATEGORY_COUNT = 10
"""A column with at most this many distinct values loses little as categories (empirical)."""


def strip_units(cells: pa.Array) -> pa.Array:
    """Strip the most frequent currency and unit; return null for a cell with a different one."""
    if match_regex(cells, r"^[-+]?[\d.,]+$").all():
        return cells
    cells = pc.replace_substring_regex(cells, patterns.NEGATIVE, r"-\1\2\3")
    fields = extract_groups(cells, patterns.AMOUNT)
    currency = _concatenate_text(fields["before"], fields["after"])
    unit = pc.replace_substring_regex(fields["unit"], r"(\w{3})s$", r"\1")
    # A unit on few distinct values is part of a label, such as 4G.
    units = [u for u, n in _count_values(unit) if n > MAX_CATEGORY_COUNT or u in ("", "%")]
    currencies = ["", *[sign for sign, _ in _count_values(currency) if sign][:1]]
    is_consistent = match_tokens(unit, units[:1]) & match_tokens(currency, currencies)
    is_consistent |= match_tokens(fields["digits"], "0")
    return pc.if_else(is_consistent, _concatenate_text(fields["sign"], fields["digits"]), None)


def _concatenate_text(first: pa.Array, second: pa.Array) -> pa.Array:
    return pc.binary_join_element_wise(first, second, pa.scalar("", first.type))


def _count_values(cells: pa.Array) -> list[tuple[str, int]]:
    return Counter(cells.drop_null().to_pylist()).most_common()


def infer_decimal_mark(cells: pa.Array) -> str | None:
    """Return the decimal mark that parses more cells, or None for a tie, as with 1,234."""
    point_count, comma_count = (match_regex(cells, NUMBER[mark]).sum() for mark in ".,")
    return None if point_count == comma_count else "." if point_count > comma_count else ","


def normalize_digits(cells: pa.Array, decimal: str) -> pa.Array:
    """Return float literals, or null. A cell that needs the other decimal mark is read with it."""
    digits = pa.nulls(len(cells), cells.type)
    for mark in sorted(NUMBER, key=(infer_decimal_mark(cells) or decimal).__ne__):
        if (is_match := match_regex(cells, NUMBER[mark]) & np.asarray(digits.is_null())).any():
            stripped = pc.replace_substring_regex(cells, rf"^\+|[^-+\deE{mark}]", "")
            digits = pc.if_else(is_match, pc.replace_substring(stripped, ",", "."), digits)
    return digits


def parse_numbers(cells: pa.Array, decimal: str) -> Array:
    """Parse the cells as floats; NaN where a cell is not a number."""
    return np.asarray(normalize_digits(strip_units(cells), decimal).cast(pa.float64()), float)


def parse_exact_integers(digits: pa.Array) -> Any:
    """Return a nullable Int64 or UInt64 array, or None if the integers overflow both."""
    for arrow_type, dtype in (pa.int64(), pd.Int64Dtype()), (pa.uint64(), pd.UInt64Dtype()):
        try:
            return dtype.__from_arrow__(digits.cast(arrow_type))  # type: ignore[union-attr]
        except pa.ArrowInvalid:
            continue
    return None
