"""Parse dates, times of day and durations. Ambiguous input raises `AmbiguityError`."""

from datetime import datetime
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from dateutil.parser import parse

from fsframe.data.arrays import Mask
from fsframe.errors import AmbiguityError, InputError
from fsframe.inputs.cells import patterns
from fsframe.inputs.cells.patterns import extract_groups, match_regex, parse_floats
from fsframe.kernels import Array

_FORMAT_HINT = "Give --date-format, such as %d/%m/%Y"
_NAT = np.datetime64("NaT", "us")


def parse_dates(cells: pa.Array) -> pd.DatetimeIndex:
    """Return NaT where a cell is not a date. If any cell has a time zone, convert all to UTC."""
    for pattern, replacement in patterns.DATE_REWRITES.items():
        cells = pc.replace_substring_regex(cells, pattern, replacement)
    if not _is_date_column(match_regex(cells, patterns.DATE)):
        return pd.DatetimeIndex(np.full(len(cells), "NaT", "M8[us]"))
    fields = extract_groups(cells, patterns.DATE)
    days = fields["day"].dictionary_encode()  # dateutil is slow, and days repeat
    dates = np.append(_parse_days(days.dictionary), _NAT)[days.indices.fill_null(-1)]
    clock = np.where(match_regex(fields["clock"], "."), _parse_clock(fields["clock"]), 0)
    sign = np.where(match_regex(fields["hours"], "-"), -1, 1)
    offset = 3600 * parse_floats(fields["hours"]) + 60 * sign * parse_floats(fields["minutes"])
    timestamps = dates + np.round(1e6 * (clock - offset)).astype("m8[us]")
    zone = "UTC" if match_regex(fields["zone"], ".").any() else None
    return pd.DatetimeIndex(timestamps, tz=zone)


def parse_formatted_dates(cells: Any, date_format: str) -> pd.DatetimeIndex:
    """Return NaT where a cell does not match `date_format`."""
    utc = "%z" in date_format.lower()
    try:
        text = pd.Index(cells.to_pylist(), dtype=object)
        return pd.DatetimeIndex(pd.to_datetime(text, format=date_format, errors="coerce", utc=utc))
    except Exception as error:  # pandas propagates re.error
        raise InputError(f"--date-format: {date_format!r} is invalid: {error}") from error


def parse_times(cells: pa.Array) -> Array:
    """Return times of day and durations in seconds; NaN where a cell is neither."""
    seconds, is_duration = _parse_clock(cells), match_regex(cells, patterns.DURATION)
    two_field_times = cells.filter(match_regex(cells, r"^\d+:\d\d(\.\d+)?$") & ~np.isnan(seconds))
    if len(two_field_times) and match_regex(cells, r"^\d+:\d\d:\d\d").any():
        raise AmbiguityError(
            f"is {two_field_times[0].as_py()!r} hours or minutes?", "Write all its cells as h:mm:ss"
        )
    durations = [text.replace("d", "D") for text in cells.filter(is_duration).to_pylist()]
    seconds[is_duration] = pd.to_timedelta(durations, errors="coerce").total_seconds()
    return seconds


def _parse_clock(cells: pa.Array) -> Array:
    fields = extract_groups(cells, patterns.CLOCK)
    days, hours, minutes, seconds, fraction = (
        parse_floats(fields[part]) for part in ("days", "hours", "minutes", "seconds", "fraction")
    )
    meridiem = fields["meridiem"]
    hours = np.where(
        match_regex(meridiem, "."), hours % 12 + 12 * match_regex(meridiem, "[pP]"), hours
    )
    clock = 3600 * hours + 60 * minutes + seconds + fraction
    clock = np.where(match_regex(cells, r"^-?\d+:\d\d\."), 60 * hours + minutes + fraction, clock)
    return np.asarray(86400 * days + np.where(match_regex(fields["minus"], "-"), -clock, clock))


def _parse_days(days: pa.Array) -> Array:
    """Parse dates with one field order and century per column; dateutil decides per cell."""
    fields = extract_groups(days, r"^(?P<first>\d\d?)[-/. ]+(?P<second>\d\d?)[-/. ]+(?P<year>\d+)$")
    first, second, year = (parse_floats(part) for part in fields.values())
    has_short_year = ~match_regex(days, r"\d{4}")
    expanded = pc.replace_substring_regex(days, r"(\D)(69|[7-9]\d)$", r"\119\2")
    expanded = pc.replace_substring_regex(expanded, r"(\D)(\d\d)$", r"\120\2")
    expanded = pc.if_else(has_short_year, expanded, days)
    day_first = bool((first > 12).any())
    pairs = zip(expanded.to_pylist(), first, strict=True)
    dates = np.array([_parse_day(day, day_first and n > 0) for day, n in pairs], "M8[us]")
    if not _is_date_column(~np.isnat(dates)):
        return np.full(len(days), _NAT)
    if day_first == (second > 12).any() and (is_ambiguous := np.abs(first - second) > 0).any():
        example = days.filter(is_ambiguous)[0].as_py()
        raise AmbiguityError(f"does {example!r} begin with the day or the month?", _FORMAT_HINT)
    if day_first and (year <= 31).all() and np.ptp(first) < np.ptp(year):
        example = days[0].as_py()
        raise AmbiguityError(f"does {example!r} begin with the day or the year?", _FORMAT_HINT)
    years = pd.DatetimeIndex(dates[has_short_year]).year
    if years.max() > max(datetime.now().year, years.min() + 50):
        raise AmbiguityError(
            f"is the year {int(years.max()) % 100} in this century or the last?",
            "Write its years in full, or give a --date-format with %y for 1969 to 2068",
        )
    return dates


def _is_date_column(is_date: Mask) -> bool:
    """Return whether nearly all cells are dates, unlike codes such as version numbers."""
    return bool(is_date.any() and np.sum(~is_date) <= max(3, len(is_date) / 5))


def _parse_day(text: str, day_first: bool) -> Any:
    try:
        return parse(text, default=datetime(2000, 1, 1), dayfirst=day_first)
    except (ValueError, OverflowError):
        return None
