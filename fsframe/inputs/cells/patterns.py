"""Regular expressions for numbers, dates and times, in the RE2 syntax that Arrow uses."""

from collections.abc import Iterable
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from fsframe.data.arrays import Mask
from fsframe.kernels import Array

MISSING_TOKENS = ("", "?", "NA", "N/A", "n/a", "#N/A", "NaN", "nan", "NULL", "null", "<NA>")
NUMERIC_MISSING_TOKENS = (
    *"-–—.",
    "--",
    "na",
    "None",
    "none",
    "NaT",
    "#DIV/0!",
    "#VALUE!",
    "#NUM!",
    "#REF!",
)
"""Tokens that mean missing only in a column of numbers or dates."""

NUMBER = {
    mark: rf"^[-+]?((\d+|[1-9]\d{{0,2}}{thousands})([{mark}]\d*)?|[{mark}]\d+)([eE][-+]?\d+)?$"
    for mark, thousands in [(".", r"(,\d\d)*([, '’]\d{3})+"), (",", r"([. '’]\d{3})+")]
}
"""The pattern of a number, by decimal mark."""

NEGATIVE = r"^(?:−(.*)|\((.*)\)|(.*\d[.,]\d+)-)$"
"""Unicode minus, parentheses, or a trailing minus after decimals (2- may be a grade)."""

_CURRENCY = r"[A-Z]{0,2}\p{Sc}|(?:Rs|Rp|kr)\.?|USD|AUD|CAD|EUR|GBP|CHF|INR|JPY|CNY"
_UNIT = r"[A-Za-z°À-ӿ一-鿿]+\.?[23²³]?"  # \pL takes a millisecond to compile
AMOUNT = (
    rf"^(?P<sign>[-+]?)(?P<before>{_CURRENCY})? ?(?P<digits>-?[\d.,'’ ]*\d\.?(?:[eE][-+]?\d+)?) ?"
    rf"(?:(?P<after>{_CURRENCY})|(?P<unit>%|{_UNIT}(?:/\d*{_UNIT})*))?$"
)

_MONTH = r"(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*\.?"
_DD, _MM, _YEAR = r"\d\d?(?:st|nd|rd|th|\.)?", r"(?:0[1-9]|1[0-2])", r"\d\d(?:\d\d)?"
_CALENDAR_DATE = (
    rf"\d{{4}}[-/. ](?:\d\d?|{_MONTH})[-/. ]\d\d?|\d{{4}}[-/]{_MM}|{_MM}/20\d\d"
    rf"|\d\d?[-/.] ?\d\d?[-/.] ?{_YEAR}|{_DD}[-/ ]?{_MONTH}[-/, ]*{_YEAR}"
    rf"|{_MONTH}(?:[-/ ]{_DD}[-/, ]+{_YEAR}|[-/, ]*\d{{4}}|-\d\d)"
)
DATE = (
    rf"(?i)^(?:(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*,? )?(?P<day>{_CALENDAR_DATE})(?:[T :,]+"
    r"(?P<clock>\d\d?:.*?) ?"
    r"(?:(?P<zone>Z|UTC|GMT|(?P<hours>[-+]\d\d):?(?P<minutes>\d\d)?)|[A-Z]{1,3}T)?)?$"
)
DATE_REWRITES = {
    r"^(\d{4})(\d\d)(\d\d)T(\d\d)(\d\d)(\d\d)": r"\1-\2-\3 \4:\5:\6",
    r"^(\d{4})[年년] ?(\d+)[月월] ?(\d+)[日일]": r"\1-\2-\3",
    r"^(\w+ \w+) +(\d+) (\d\d:.*) (\d{4})$": r"\1 \2 \4 \3",  # ctime format
    r"(:\d\d),(\d+)$": r"\1.\2",
}
"""Substitutions that convert other date formats to one that `DATE` matches."""

CLOCK = (
    r"(?i)^(?:(?P<days>-?\d+) days?,? \+?)?(?P<minus>-?)(?P<hours>\d{1,4}):(?P<minutes>[0-5]\d)"
    r"(?::(?P<seconds>[0-5]\d))?(?P<fraction>\.\d+)? ?(?:(?P<meridiem>[ap])\.?m\.?)?$"
)
DURATION = r"^(P(\d+D)?T[\d.HM]+[HMS]|(\d+(\.\d+)? ?(days?|d|hours?|h|min|m|sec|s) ?)+)$"
VALUE_PATTERN = "|".join(
    f"(?:{p})" for p in (AMOUNT, NEGATIVE, DATE, CLOCK, DURATION, *DATE_REWRITES)
)


def match_regex(cells: Any, pattern: str) -> Mask:
    """Return the mask of the cells that contain `pattern`; False for null."""
    return np.asarray(pc.match_substring_regex(cells, pattern).fill_null(False), bool)


def match_tokens(cells: Any, tokens: Iterable[str]) -> Mask:
    return np.asarray(pc.is_in(cells, pa.array(list(tokens), pa.large_string())), bool)


def extract_groups(cells: pa.Array, pattern: str) -> dict[str, pa.Array]:
    """Return each named group's text: null if the cell does not match, empty if unused."""
    captures = pc.extract_regex(cells, pattern)
    return dict(zip(captures.type.names, captures.flatten(), strict=True))


def parse_floats(digits: pa.Array) -> Array:
    """Convert a captured group to floats: NaN where it is null, and 0 where it is empty."""
    return np.asarray(pc.if_else(pc.equal(digits, ""), "0", digits).cast(pa.float64()), float)


def normalize_text(cells: Any) -> Any:
    """Trim and normalize to NFKC, or to NFC where that would turn 10³ or 1½ into 103 or 11/2."""
    cells = pc.utf8_trim_whitespace(cells)
    if pc.all(pc.string_is_ascii(cells)).as_py():
        return cells
    cells = pc.replace_substring_regex(cells, r"\p{Cf}", "")  # invisible format characters
    forms = (pc.utf8_normalize(cells, form) for form in ("NFC", "NFKC"))
    return pc.if_else(pc.match_substring_regex(cells, r"\p{No}"), *forms)
