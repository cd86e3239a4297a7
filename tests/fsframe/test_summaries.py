"""A result's summaries match the data, and never cover fewer than five rows."""

import json
import re

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import sparse, stats
from sklearn.metrics import roc_curve

from fsframe import Comparison, Result, Selector, compare, recipe
from fsframe.selection import description
from fsframe.selection.summaries.groups import group_by_quantile

pytestmark = pytest.mark.filterwarnings("ignore::fsframe.EmptySelectionWarning")


def get_profile(result, name):
    return next(p for p in result.profiles if result.columns["feature"][p["column"]] == name)


def test_boxes_match_class_quantiles(table):
    X, y = table
    result = Selector().fit(X, y).result_
    profile = get_profile(result, "a")
    assert [(g["label"], g["n"]) for g in profile["groups"]] == [("0", sum(y == 0)), ("1", sum(y))]
    fractions = [profile["whiskers"], 0.25, 0.5, 0.75, 1 - profile["whiskers"]]
    for level, group in enumerate(profile["groups"]):
        assert group["quantiles"] == pytest.approx(X.a[y == level].quantile(fractions), abs=0.006)
    assert Result.from_json(result.to_json()) == result
    sparse_result = Selector().fit(sparse.csr_array(X), y).result_
    assert get_profile(sparse_result, "x2") == profile | {"x": "x2"}


def test_class_fractions_match_crosstab_and_suppress_rare_levels():
    level = np.repeat(["north", "south", "Ann", "Bob", "Cy", None], [60, 60, 4, 3, 1, 12])
    y = pd.Series(np.random.default_rng(0).random(140) < np.where(level == "north", 0.8, 0.2))
    result = Selector().fit(pd.DataFrame({"place": level}), y).result_
    groups = get_profile(result, "place")["groups"]
    assert [g["label"] for g in groups] == ["north", "south", "(others)", "(missing)"]
    assert [g["n"] for g in groups] == [60, 60, 8, 12]
    expected = [part.mean() for part in np.split(y.to_numpy(), [60, 120, 128])]
    assert [g["shares"][1] for g in groups] == pytest.approx(expected, abs=1e-4)
    assert not re.search("Ann|Bob|Cy", result.to_json())


@pytest.mark.parametrize("has_groups", [False, True])
def test_subject_ids_are_suppressed(has_groups):
    subject = np.repeat(np.arange(6 if has_groups else 30), 8)
    X = pd.DataFrame({"id": [f"P{k}Z" for k in subject], "x": np.sin(np.arange(len(subject)))})
    result = Selector().fit(X, X.x + subject % 2, groups=subject if has_groups else None).result_
    assert result.profiles
    assert not re.search(r"P\d+Z", json.dumps(result.profiles))


def test_rare_class_label_is_suppressed():
    y = np.repeat(["well", "ill", "Ann's syndrome"], [50, 50, 4])
    X = np.random.default_rng(0).normal(size=(104, 3)) + 9 * (np.arange(104) >= 100)[:, None]
    result = Selector().fit(X, y).result_
    assert "a rare class" in result.columns["reason"][0]
    assert "Ann" not in result.to_json() + result.methods()


def test_binned_means_and_grids_are_those_of_their_cells():
    rng = np.random.default_rng(0)
    X = pd.DataFrame({"x": rng.permutation(np.arange(400) % 10) * 1.5})
    X = X.assign(p=rng.integers(2, size=400), q=rng.integers(2, size=400))
    y = X.x / 5 + 3 * (X.p != X.q) + rng.normal(size=400)
    result = Selector().fit(X, y).result_
    points = pd.DataFrame(get_profile(result, "x")["groups"]).set_index("at")
    for median, values in y.groupby(X.x):
        ends = stats.ttest_1samp(values, 0).confidence_interval()
        stored = list(points.loc[median, ["mean", "low", "high"]])
        assert stored == pytest.approx([values.mean(), *ends], abs=0.051)
    grid = get_profile(result, "p")
    assert grid["n"] == pd.crosstab(X.q, X.p).to_numpy().tolist()
    expected = y.groupby([X.q, X.p]).mean().unstack()
    assert np.array(grid["value"]) == pytest.approx(expected, abs=0.06)


def test_survival_curves_match_kaplan_meier():
    rng = np.random.default_rng(0)
    arm = np.arange(300) % 2
    time, event = rng.exponential(20 / (1 + arm)).round(1), rng.random(300) < 0.7
    y = pd.DataFrame({"time": time, "event": event})
    result = Selector(task="survival").fit(pd.DataFrame({"arm": arm}), y).result_
    assert result.study["events"] == event.sum()
    for k, curve in enumerate(get_profile(result, "arm")["groups"]):
        values = stats.CensoredData.right_censored(time[arm == k], ~event[arm == k])
        expected, times = stats.ecdf(values).sf, np.array(curve["time"][1:])
        with pytest.warns(RuntimeWarning):  # of its own last point
            low, high = expected.confidence_interval(method="log-log")
        for name, truth in {"share": expected, "low": low, "high": high}.items():
            assert curve[name][1:] == pytest.approx(truth.evaluate(times), abs=1e-3)
        assert curve["at_risk"][1:] == [(time[arm == k] > t).sum() for t in times]


def test_sample_keeps_a_rare_class_and_its_fractions():
    rng = np.random.default_rng(0)
    flag = np.arange(60_000) % 2
    y = rng.random(60_000) < np.where(flag, 0.004, 0.001)
    result = Selector().fit(pd.DataFrame({"flag": flag, "x": rng.normal(y)}), y).result_
    assert [group["n"] for group in result.study["classes"]] == [sum(~y), sum(y)]
    assert get_profile(result, "x")["groups"][1]["n"] == y.sum()
    fractions = [group["shares"][1] for group in get_profile(result, "flag")["groups"]]
    assert fractions == pytest.approx([y[flag == 0].mean(), y[flag == 1].mean()], rel=0.1)


def test_counts_are_normalized_and_small_studies_get_group_means():
    rng = np.random.default_rng(0)
    treated = np.arange(6) % 2
    means = np.outer(1 + 3 * treated, np.full(200, 1000.0))
    means[:, 0] /= 1 + treated  # twice as many raw counts, at four times the depth
    profile = get_profile(recipe("counts").fit(rng.poisson(means), treated).result_, "x0")
    control, other = profile["groups"]
    assert (profile["kind"], control["n"], other["n"]) == ("spreads", 3, 3)
    assert other["mean"] / control["mean"] == pytest.approx(0.5, rel=0.1)


def test_a_sets_correlations_are_spearmans(table):
    X, y = table
    X = X.assign(again=-np.exp(X.a))
    result = recipe("drivers", random_state=0).fit(X, y).result_
    [record] = result.correlations
    assert sorted(X.columns[record["columns"]]) == ["a", "again"]
    assert record["matrix"][0][1] == pytest.approx(stats.spearmanr(X.a, X.again)[0], abs=1e-3)


def test_the_study_is_counted(table):
    X, y = table
    X = X.assign(patient=np.arange(200) // 2, site=np.arange(200) // 50)
    selector = Selector(group_by="patient", stratify_by="site", adjust_for="n0")
    study = selector.fit(X, y, sample_weight=np.arange(200) >= 10).result_.study
    counts = {"rows": 190, "left_out": 10, "subjects": 95, "strata": 4, "candidates": 7}
    assert study.items() >= (counts | {"group_by": ["patient"], "paired": True}).items()


@given(st.lists(st.floats(-1e300, 1e300) | st.integers(0, 3), min_size=5), st.integers(2, 10))
def test_bins_are_ordered_ranges_of_five_rows_or_more(values, max_bins):
    groups = group_by_quantile(values := np.array(values, float), max_bins, None)
    assert 1 <= len(groups) <= max_bins
    assert np.bincount(groups.codes).min() >= 5
    assert (np.diff(groups.codes[np.argsort(values)]) >= 0).all()


@given(
    st.integers(0, 2**16),
    st.integers(41, 160),
    st.sampled_from(["classification", "regression", "ordinal", "survival", "several"]),
)
def test_nothing_stored_describes_fewer_than_five_rows(seed, n, task):
    rng = np.random.default_rng(seed)
    a, b = rng.normal(size=(2, n))
    levels = pd.Series(rng.geometric(0.3, n)).map("level {}.".format)
    X = pd.DataFrame(
        {
            "a": a,
            "gaps": np.where(rng.random(n) < rng.random(), np.nan, b),
            "mostly zero": rng.exponential(size=n) * (rng.random(n) < rng.random() / 3),
            "income": rng.integers(10**6, 10**8, n) * 10 + 7,
            "level": levels,
            "day": pd.Timestamp("2020-01-01") + pd.to_timedelta(rng.integers(900, size=n), "D"),
        }
    )
    z, classes = 3 * a * b + rng.normal(size=n), rng.geometric(0.5, n)
    y = {
        "classification": pd.Series(classes).map("class {}.".format),
        "regression": z,
        "ordinal": classes,
        "survival": pd.DataFrame({"time": np.exp(z / 3), "event": rng.random(n) < 0.7}),
        "several": pd.DataFrame({"z": z, "flag": classes == classes.max()}),
    }[task]
    result = Selector(task=task).fit(X, y).result_
    assert result.profiles
    for profile in [*result.profiles, {"groups": result.study.get("classes", [])}]:
        sizes = [group["n"] for group in profile.get("groups", ())]
        sizes += [size for row in profile.get("n", ()) for size in row if size is not None]
        for curve in profile["groups"] if profile.get("kind") == "survival" else ():
            sizes += [*-np.diff(curve["at_risk"]), curve["at_risk"][-1]]
        sizes += [profile["whiskers"] * min(sizes)] if profile.get("whiskers") else []
        assert min(sizes, default=5) >= 5
    text = result.to_json()
    labels = pd.concat([levels, y]) if task == "classification" else levels
    assert not [word for word, count in labels.value_counts().items() if count < 5 and word in text]
    cells, text = [*a, *b, *z, *X.income], json.dumps([result.profiles, result.study])
    assert not [cell for cell in cells if str(cell) in text.replace(",", "")]


def test_a_comparisons_curves_are_of_its_predictions_in_bins(table, monkeypatch):
    monkeypatch.setattr(description, "compute_profiles", None)  # refits must not call it
    comparison = compare(*table, "relevant", models=["naive_bayes"], repeats=2, n_jobs=1)
    assert comparison.failures.empty
    held_out = comparison.predictions.query("selector == 'relevant' and repeat == 0")
    held_out = held_out.sort_values("probability_1")
    roc, calibration = (
        comparison.curves.query(f"selector == 'relevant' and curve == '{name}'")
        for name in ("roc", "calibration")
    )
    exact = np.c_[roc_curve(held_out.observed, held_out.probability_1, drop_intermediate=False)[:2]]
    assert len(roc) > 20
    assert all(np.abs(exact - point).max(axis=1).min() < 1e-3 for point in roc[["x", "y"]].values)
    part = np.repeat(np.arange(len(calibration)), calibration["rows"].to_numpy(int))
    means = held_out[["probability_1", "observed"]].groupby(part).mean()
    assert calibration[["x", "y"]].to_numpy() == pytest.approx(means.to_numpy(), abs=0.006)
    assert min(roc["rows"].iloc[1:].min(), calibration["rows"].min()) >= 5
    loaded = Comparison.from_json(comparison.to_json())
    pd.testing.assert_frame_equal(loaded.curves, comparison.curves)
