"""Feature names of any type are equal after saving and loading."""

import datetime
import json
from decimal import Decimal
from fractions import Fraction
from uuid import UUID

import numpy as np
import pandas as pd
import pytest

from fsframe import Comparison, Result, compare, recipe, write_report


def make_object_index(*names):
    return pd.Index(names, dtype=object, tupleize_cols=False)


DATES = pd.date_range("2020-01-01", periods=4)
NAMES = {
    "multiindex": pd.MultiIndex.from_product([["a", "b"], DATES[:2]]),
    "timestamps": DATES.as_unit("ns") + pd.Timedelta(1, "ns"),
    "daylight saving": pd.date_range("2021-10-31 01:00", periods=4, freq="h", tz="Europe/Paris"),
    "fixed offset": DATES.tz_localize("-03:30"),
    "periods": pd.period_range("2020Q1", periods=4, freq="Q-MAR"),
    "timedeltas": pd.to_timedelta([-1, 1, 10**9, 10**15]),
    "intervals": pd.IntervalIndex.from_breaks([-np.inf, 0, 0.5, 1, np.inf], closed="left"),
    "date intervals": pd.interval_range(DATES[0], periods=4),
    "floats": pd.Index([np.nan, np.inf, 0.1, 2.0]),
    "none": make_object_index(1, None, 2**60 + 1, 2.5),
    "missing": make_object_index(pd.NaT, pd.NA, "NaT", "<NA>"),
    "numpy": make_object_index(
        np.int64(7), np.float32(0.1), np.datetime64("2020-01-01"), np.timedelta64(3, "h")
    ),
    "datetime": make_object_index(
        datetime.date(2020, 1, 1),
        datetime.time(9, 30),
        datetime.datetime(1, 1, 2),
        datetime.timedelta(2),
    ),
    "numbers": make_object_index(Decimal("0.1"), Fraction(1, 3), 1 + 2j, True),
    "objects": make_object_index(b"\xff", UUID(int=1), frozenset({1, "a"}), ("a", (1, None))),
    "same text": make_object_index(DATES[0], str(DATES[0]), 7, "7"),
}


def make_data(names):
    """Columns 0 and 1 interact, and column 3 is a near copy of column 2."""
    rng = np.random.default_rng(0)
    values = rng.normal(size=(300, 4))
    values[:, 3] = values[:, 2] + rng.normal(0, 1e-3, 300)
    y = 2 * values[:, 0] * values[:, 1] + values[:, 2] + rng.normal(0, 0.3, 300)
    return pd.DataFrame(values, columns=names), y


def assert_names_equal(actual, expected):
    """pandas takes a missing name as equal to itself, which `==` does not."""
    assert make_object_index(*actual).equals(make_object_index(*expected))


@pytest.mark.parametrize("key", NAMES)
def test_result_round_trips(key, tmp_path):
    X, y = make_data(NAMES[key])
    result = recipe("relevant", random_state=0).fit(X, np.c_[y, y + X.iloc[:, 2]]).result_
    result.save(tmp_path / "result.json")
    loaded = Result.load(tmp_path / "result.json")
    assert loaded == result
    assert_names_equal(loaded.selected, X.columns)
    assert_names_equal([record["feature"] for record in loaded.effects_by_target[::2]], X.columns)
    assert_names_equal(loaded.columns["partners"][0], X.columns[1:2])
    assert np.array_equal(loaded.transform(X.iloc[:, ::-1]), X)


@pytest.mark.parametrize("key", ["multiindex", "periods"])
def test_covered_by_round_trips(key):
    X, y = make_data(NAMES[key])
    result = recipe("drivers", random_state=0).fit(X, y).result_
    covered_by = Result.from_json(result.to_json()).columns["covered_by"]
    assert covered_by[2:] in ([None, X.columns[2]], [X.columns[3], None])


@pytest.mark.parametrize("key", NAMES)
def test_comparison_round_trips(key):
    X, y = make_data(NAMES[key])
    comparison = compare(X, y, "relevant", cv=2, models=["tree"], n_jobs=1)
    loaded = Comparison.from_json(comparison.to_json())
    assert_names_equal(loaded.chosen["feature"], X.columns)
    pd.testing.assert_frame_equal(loaded.chosen, comparison.chosen)


def test_strings_integers_and_tuples_are_plain_json():
    X, y = make_data(make_object_index("a", 7, ("b", 1), "8"))
    document = json.loads(recipe("relevant", random_state=0).fit(X, y).result_.to_json())
    assert document["selected"] == ["a", 7, ["b", 1], "8"]
    assert [record["feature"] for record in document["features"]] == document["selected"]


def test_unsupported_type_is_stored_as_text_and_still_found():
    X, y = make_data(make_object_index(*(range(stop) for stop in (1, 2, 3, 4))))
    loaded = Result.from_json(recipe("relevant", random_state=0).fit(X, y).result_.to_json())
    assert loaded.selected[0] == "range(0, 1)"
    assert np.array_equal(loaded.transform(X.iloc[:, ::-1]), X)


@pytest.mark.parametrize("key", ["multiindex", "missing"])
def test_report_of_a_loaded_result_is_unchanged(key, tmp_path):
    result = recipe("relevant", random_state=0).fit(*make_data(NAMES[key])).result_
    write_report(result, tmp_path / "fitted.html")
    write_report(Result.from_json(result.to_json()), tmp_path / "loaded.html")
    assert (tmp_path / "loaded.html").read_bytes() == (tmp_path / "fitted.html").read_bytes()
