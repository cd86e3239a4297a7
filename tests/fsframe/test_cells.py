"""Type inference gives the same values for a text file, Parquet, a workbook and a frame."""

from datetime import date, datetime, time, timedelta
from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import sparse

from fsframe import InputError
from fsframe.inputs.cells.dates import parse_dates
from fsframe.inputs.cells.numbers import parse_numbers
from fsframe.inputs.columns import as_numbers, read_columns
from fsframe.inputs.files.dataset import read_dataset
from fsframe.inputs.files.options import FileOptions

STEPS = np.random.default_rng(0).permutation(40)
TIMESTAMPS = pd.Timestamp("2019-12-05") + pd.to_timedelta(STEPS * 1501, "min")
DAY_OFFSETS = (TIMESTAMPS.normalize() - TIMESTAMPS.normalize().min()).total_seconds()


@pytest.fixture
def read_cells(tmp_path):
    """Return a function that reads one column of cells from a source, as a selector does."""

    def read_from_source(cells, source="csv", **options):
        frame = pd.DataFrame({"a": cells, "y": np.arange(len(cells)) % 2})
        if source != "frame":
            writers = {"csv": frame.to_csv, "parquet": frame.to_parquet, "xlsx": frame.to_excel}
            writers[source](file := tmp_path / f"t.{source}", index=False)
            frame = read_dataset(file, ["y"], FileOptions(**options), print).X
        return read_columns(frame[["a"]])

    return read_from_source


def format_values(template, values):
    return [template.format(value) for value in values]


@pytest.mark.parametrize("source", ["csv", "parquet", "xlsx", "frame"])
@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        (format_values("₹{:,}", STEPS * 250.25), STEPS * 250.25),
        (format_values("{} kg", STEPS / 4), STEPS / 4),
        ([*format_values("{}", STEPS[1:]), "?"], [*STEPS[1:], np.nan]),
        (list(TIMESTAMPS.strftime("%d-%b-%y")), DAY_OFFSETS),
        (list(TIMESTAMPS.strftime("%m/%d/%Y %I:%M:%S %p")), STEPS * 1501 * 60),
        (list(TIMESTAMPS.strftime("%a %b %d %H:%M:%S %Y")), STEPS * 1501 * 60),
        ([f"{n}:30:00" for n in STEPS], STEPS * 3600 + 1800),
    ],
    ids=["rupees", "unit", "missing", "days", "timestamps", "ctime", "durations"],
)
def test_type_inference_is_the_same_for_every_source(read_cells, source, cells, expected):
    columns = read_cells(cells, source)
    assert not columns.categorical[0]
    np.testing.assert_array_equal(columns.matrix[:, 0], expected)


@pytest.mark.parametrize("source", ["csv", "parquet", "xlsx", "frame"])
@pytest.mark.parametrize(
    "cells", [format_values("{}", STEPS / 4), list(TIMESTAMPS.strftime("%Y-%m-%d"))]
)
def test_invalid_token_raises_unless_declared_missing(read_cells, source, cells):
    with pytest.raises(InputError, match=r"column 'a'.*'unknown' in data row 41"):
        read_cells([*cells, "unknown"], source)
    if source != "frame":
        assert np.isnan(read_cells([*cells, "unknown"], source, missing=["unknown"]).matrix[-1, 0])


@pytest.mark.parametrize(
    "cells",
    [
        ["5'11", "6'0"],
        ["500", "10³"],
        ["2-", "3"],
        ["1st", "2nd"],
        ["$5", "€6"],
        ["1 2", "3"],
        ["P001", "P002"],
        [f"1.2.{n}" for n in range(20)],
    ],
)
def test_number_like_labels_are_categorical(read_cells, cells):
    assert read_cells(cells * 10).categorical[0]


@pytest.mark.parametrize(
    ("cells", "message"),
    [
        (["01/02/2024", "03/04/2024"], "day or the month"),
        (["13/02/2024", "02/13/2024"], "day or the month"),
        (["24-01-31", "24-02-01"], "day or the year"),
        (["25/03/67", "21/11/90"], "century"),
        (["59:30", "1:02:03"], "hours or minutes"),
        ([*format_values("{} kg", STEPS), "500 g"], "500 g"),
        ([*format_values("{} kg", STEPS), *format_values("{} lb", STEPS[:20] + 1)], "lb"),
    ],
)
def test_ambiguous_cells_raise(read_cells, cells, message):
    with pytest.raises(InputError, match=message):
        read_cells(cells * 2)


def test_date_format_parses_digit_strings(read_cells):
    days = read_cells(["31012024", "01022024"] * 2, date_format="%d%m%Y").matrix[:2, 0]
    assert days.tolist() == [0, 86400]


def test_digit_strings_in_typed_sources_are_categorical(read_cells):
    codes = ["02134", "10001", "94110"] * 4
    assert [read_cells(codes, s).categorical[0] for s in ("csv", "parquet", "frame")] == [0, 1, 1]


@given(
    value=st.decimals(-(10**9), 10**9, places=2),
    marks=st.sampled_from([",.", ".,", " ,", "'.", "’."]),
    template=st.sampled_from(["{}", "${}", "{} €", "{}%", "CHF {}"]),
)
def test_formatted_numbers_round_trip(value, marks, template):
    text = template.format(f"{value:,}".translate(str.maketrans(",.", marks)))
    assert parse_numbers(pa.array([text]), ".").tolist() == [float(value)]


@given(
    timestamps=st.lists(st.datetimes(datetime(1000, 1, 1)), max_size=4),
    day=st.sampled_from(
        ["%Y-%m-%d", "%d.%m.%Y", "%m/%d/%Y", "%b %d, %Y", "%A, %d %B %Y", "%d%b%Y"]
    ),
    clock=st.sampled_from([" %H:%M:%S.%f", " %I:%M:%S.%f %p"]),
)
def test_formatted_dates_round_trip(timestamps, day, clock):
    timestamps.append(datetime(2024, 1, 31))  # disambiguates day and month
    parsed = parse_dates(pa.array([timestamp.strftime(day + clock) for timestamp in timestamps]))
    assert parsed.to_numpy().tolist() == timestamps


def test_time_zones_are_converted_to_utc():
    cells = ["2024-01-01T12:00:00Z", "2024-01-01 17:30:00+05:30", "2024-01-01 08:30 -0330"]
    assert set(parse_dates(pa.array(cells))) == {pd.Timestamp("2024-01-01 12:00", tz="UTC")}


@pytest.mark.parametrize(
    ("cells", "seconds"),
    [
        ([time(0, 1), None, time(13, 0, 1)], [60, np.nan, 46801]),
        (["12:01 am", "", "1:00:01 PM"], [60, np.nan, 46801]),
        (["1 day, 0:00:01", "-1 days +23:59:00", "1h 30min"], [86401, -60, 5400]),
        (["PT1H30M", "P1DT5S", "2 days"], [5400, 86405, 172800]),
        (
            pd.array([time(0, 1), None, time(0, 2)], pd.ArrowDtype(pa.time64("us"))),
            [60, np.nan, 120],
        ),
        ([date(1, 1, 1), None, date(9999, 12, 31)], [0, np.nan, 3652058 * 86400]),
        (np.array(["1700", "NaT", "2200"], "M8[ns]"), [0, np.nan, 182621 * 86400]),
        ([timedelta(1), None, timedelta(0, 5)], [86400, np.nan, 5]),
        ([Decimal("1.5"), None, Decimal(2)], [1.5, np.nan, 2]),
    ],
)
@pytest.mark.parametrize("source", ["parquet", "frame"])
def test_times_durations_and_extreme_dates_are_seconds(read_cells, source, cells, seconds):
    np.testing.assert_array_equal(read_cells(cells, source).matrix[:, 0], seconds)


@pytest.mark.parametrize("source", ["csv", "parquet", "xlsx"])
@pytest.mark.parametrize(
    ("cells", "token"),
    [
        ([1.5, -999.0], "-999"),
        ([1, -999], "-9.99e2"),
        (["yes", "-999.0"], "-999"),
        (np.float32([1.5, -99.9]), "-99.9"),
        (pd.Categorical(["yes", "refused"]), "refused"),
        ([date(2024, 1, 1), date(9999, 12, 31)], "9999-12-31"),
    ],
)
def test_missing_token_applies_to_every_format(read_cells, source, cells, token):
    if source == "xlsx" and getattr(cells, "dtype", None) == np.float32:
        cells = [1.5, -99.9]  # a workbook has no such type
    assert np.isnan(read_cells(cells, source, missing=[token]).matrix[:, 0]).tolist() == [
        False,
        True,
    ]


@pytest.mark.parametrize("source", ["csv", "parquet", "frame"])
@pytest.mark.parametrize("first", [10**18, -(10**18), 10**19])
def test_long_integers_stay_exact(read_cells, source, first):
    ids = pd.array([first, first + 1, None, first + 3], "UInt64" if first > 0 else "Int64")
    columns = read_cells(ids, source)
    assert columns.get_original(0).dropna().tolist() == [first, first + 1, first + 3]
    np.testing.assert_array_equal(columns.matrix[:, 0], [0, 1, np.nan, 3])


def test_large_integers_stay_distinct(read_cells):
    assert read_cells([10**25, 10**25 + 1] * 2).get_original(0).nunique() == 2
    assert (
        read_columns(pl.DataFrame({"a": [2**62, None, 2**62 + 1]})).get_original(0).nunique() == 2
    )
    assert as_numbers(pd.Series([0, 2**62 + 1, 2**62])).argsort().tolist() == [0, 2, 1]


@pytest.mark.parametrize("source", ["parquet", "frame"])
@pytest.mark.parametrize(
    ("cell", "reason"), [([1], "lists"), ({"k": 1}, "structs"), (b"\xff", "bytes")]
)
def test_unsupported_types_are_rejected_with_a_reason(read_cells, source, cell, reason):
    assert reason in read_cells([cell, None, cell], source).find_uninformative()[0]


def test_a_sparse_frame_stays_sparse_beside_other_columns():
    numbers = sparse.random_array((30, 3), density=0.3, rng=0)
    frame = pd.DataFrame.sparse.from_spmatrix(numbers).astype(pd.SparseDtype(float, 0))
    frame.insert(1, "site", ["a", "a", "b"] * 10)
    columns = read_columns(frame)
    expected = np.insert(numbers.toarray(), 1, [0, 0, 1] * 10, axis=1)
    np.testing.assert_array_equal(columns.matrix.toarray(), expected)
    assert columns.get_original(1)[2] == "b"
