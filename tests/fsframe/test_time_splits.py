"""Validation under `order_by` trains on the past, and the result says how."""

from datetime import timedelta

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.model_selection import KFold

from fsframe import Design, InputError, RecipeError, Result, compare, recipe
from fsframe.inputs.problem import read_problem
from fsframe.inputs.study import Study

DAYS = pd.date_range("2024-01-01", periods=12, freq="28D")


@pytest.fixture
def panel():
    rng = np.random.default_rng(0)
    customer, month = np.divmod(rng.permutation(360), 12)
    X = pd.DataFrame({"x": rng.normal(size=360), "noise": rng.normal(size=360)})
    return X.assign(customer=customer, month=month, day=DAYS[month]), X.x + rng.normal(size=360)


def make_splits(X, y, **study):
    return read_problem(X, y, Study(**study)).data.splits(0, 3)


@pytest.mark.parametrize(
    ("order_by", "gap", "n_skipped"),
    [
        *[("month", gap, int(gap or 0)) for gap in (None, 0, 2, "2")],
        *[("day", gap, 1) for gap in (1, "28D", "55D", timedelta(weeks=4))],
        ("day", "27D", 0),
    ],
)
def test_a_panel_is_split_by_the_time_of_each_row(panel, order_by, gap, n_skipped):
    X, y = panel
    splits = make_splits(X, y, group_by="customer", order_by=order_by, gap=gap)
    assert len(splits) == 3
    for train, test in splits:
        start, end = X.month[test].min(), X.month[test].max()
        assert set(train) == set(np.flatnonzero(X.month < start - n_skipped))
        assert set(test) == set(np.flatnonzero(X.month.between(start, end)))
    assert end == 11


def test_the_gap_holds_in_a_subset_of_the_rows(panel):
    X, y = panel
    rows = np.flatnonzero(X.month % 3 > 0)
    data = read_problem(X, y, Study(order_by="month", gap=2)).data.take_rows(rows)
    for train, test in data.splits(0, 3):
        assert X.month[rows[test]].min() - X.month[rows[train]].max() > 2


@given(st.integers(0, 10_000))
def test_a_subject_with_a_constant_target_is_on_one_side(seed):
    rng = np.random.default_rng(seed)
    groups, order = rng.integers(0, 20, 80), rng.integers(0, 9, 80)
    for train, test in Design(80, groups=groups, order=order).splits(seed, 3, groups % 2, True):
        assert order[train].max() < order[test].min()
        assert not set(groups[train]) & set(groups[test])


@pytest.mark.parametrize(
    ("study", "error", "message"),
    [
        ({"gap": 1}, RecipeError, "needs order_by"),
        ({"order_by": "month", "gap": "28D"}, RecipeError, "needs dates"),
        ({"order_by": "month", "gap": 1, "cv": KFold(2)}, RecipeError, "splits of cv"),
        ({"order_by": "month", "gap": 11}, InputError, "gap covers all times"),
        *[
            ({"order_by": "day", "gap": gap}, RecipeError, "expected a number")
            for gap in (-1, 1.5, "-2D", "soon", True, ["1D"])
        ],
    ],
)
def test_an_impossible_gap_is_refused(panel, study, error, message):
    with pytest.raises(error, match=message):
        make_splits(*panel, **study)


def test_the_methods_paragraph_is_written_from_the_folds(panel):
    X, y = panel
    design = {"group_by": "customer", "order_by": "day", "gap": timedelta(28), "cv": 2}
    selector = recipe("compact", importance="lasso", stop__estimator="linear", **design)
    result = Result.from_json(selector.fit(X, y).result_.to_json())
    days = DAYS.strftime("%Y-%m-%d")
    assert result.facts["folds"][0] == {
        "train_rows": 120,
        "test_rows": 120,
        "train_period": [days[0], days[3]],
        "test_period": [days[5], days[8]],
        "is_forward": True,
        "shared_subjects": 30,
    }
    assert f"(120 rows) and testing on {days[5]} to {days[8]}" in result.methods()
    assert recipe(result.recipe).fit(X, y).result_.facts["folds"] == result.facts["folds"]


def test_compare_takes_the_gap_of_a_selector(panel):
    selector = recipe("relevant", order_by="month", gap=1)
    comparison = compare(panel[0][["x", "month"]], panel[1], [selector], cv=2, models=["linear"])
    first = comparison.studies["data"]["splits"][0]
    assert (first["train_period"], first["test_period"]) == ([0, 3], [5, 8])


def test_one_wrong_label_does_not_share_subjects_but_a_rare_event_does():
    groups, order = np.divmod(np.arange(1000), 10)
    design = Design(1000, groups=groups, order=order, paired=True)
    mislabelled, rare = (groups % 2) ^ (np.arange(1000) == 5), 1 * (np.arange(1000) % 97 == 0)
    for y, expected in (mislabelled, 0), (rare, 100):
        train, test = design.splits(0, 3, y, stratified=True)[-1]
        assert len(set(groups[train]) & set(groups[test])) == expected
