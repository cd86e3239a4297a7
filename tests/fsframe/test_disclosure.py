"""Canary values that identify one subject must appear in no output of a fit."""

import re

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.dataset as ds
import pytest
from scipy import sparse
from sklearn.linear_model import Ridge
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from fsframe import compare, recipe, write_report

pytestmark = pytest.mark.filterwarnings("ignore::fsframe.EmptySelectionWarning")

SUBJECT_COUNT, VISIT_COUNT = 48, 12
SUBJECT = np.repeat(np.arange(SUBJECT_COUNT), VISIT_COUNT)
SALARIES = 1_234_567 + 104_729 * np.random.default_rng(0).permutation(SUBJECT_COUNT)


def make_data():
    """Subject 0 is an outlier; subjects 0 and 1 share a clinic, which has 24 rows."""
    rng = np.random.default_rng(0)
    X = pd.DataFrame(
        {
            "subject": SUBJECT,
            "name": [f"CANARY-{index}" for index in SUBJECT],
            "clinic": np.where(SUBJECT < 2, "CANARY-clinic", np.where(SUBJECT % 2, "east", "west")),
            "salary": SALARIES[SUBJECT],
            "bonus": np.where(SUBJECT == 0, SALARIES[0], 0),
            "marker": rng.normal(size=len(SUBJECT)),
        }
    )
    y = X.marker + 4 * (SUBJECT < 2) + 3 * (SUBJECT == 0) + SUBJECT % 2 + X.salary / 2e6
    return X, (y + rng.normal(0, 0.5, len(y))).rename("y")


def make_target(y, task):
    classes = np.where(SUBJECT == 0, "CANARY-class", np.where(y > y.median(), "ill", "well"))
    order = ["well", "ill", "CANARY-class"]
    return {
        "regression": y,
        "classification": pd.Series(classes),
        "ordinal": pd.Series(pd.Categorical(classes, order, ordered=True)),
        "survival": pd.DataFrame({"time": np.exp(-y / 3), "event": np.arange(len(y)) % 4 > 0}),
        "several": pd.Series([[label] for label in classes]),
    }[task]


def get_outputs(result):
    texts = [result.to_json(), result.summary(), result.methods(), result._repr_html_()]
    return "\n".join([*texts, result.effects().to_csv() if "effect" in result.columns else ""])


def find_canaries(text):
    numbers = set(re.findall(r"(?<![\d.])\d{7}(?!\d)", re.sub(r"(?<=\d),(?=\d{3})", "", text)))
    return re.findall(r"CANARY-\w+", text) + sorted(numbers & set(map(str, SALARIES)))


def fit_result(X, y, recipe_name="relevant", groups=None, **parameters):
    selector = recipe(recipe_name, random_state=0, n_jobs=1, **parameters)
    return selector.fit(X, y, groups=groups).result_


@pytest.mark.parametrize(
    ("recipe_name", "task"),
    [
        *[("relevant", task) for task in ("classification", "ordinal", "survival", "several")],
        *[(name, "regression") for name in ("relevant", "boruta", "mrmr", "prune")],
    ],
)
def test_no_output_identifies_a_subject(recipe_name, task):
    X, y = make_data()
    result = fit_result(X, make_target(y, task), recipe_name, task=task, group_by="subject")
    assert result.profiles
    assert find_canaries(text := get_outputs(result)) == []
    assert task not in ("classification", "ordinal", "several") or '"well"' in text


@pytest.mark.parametrize("recipe_name", ["relevant", "drivers"])
def test_identifier_has_no_name_without_a_design(recipe_name, tmp_path):
    X, y = make_data()
    result = fit_result(X[["name", "marker"]], y, recipe_name)
    assert result.columns["reason"][0].startswith("Its levels differ in y")
    write_report(result, tmp_path / "report.html")
    assert find_canaries(get_outputs(result) + (tmp_path / "report.html").read_text("utf-8")) == []


def test_levels_that_occur_once_count_towards_an_identifier():
    names = [f"CANARY-{index}" for index in np.r_[np.arange(100) // 10, 10:310]]
    y = np.random.default_rng(0).normal(size=400) + 5 * (np.arange(400) < 10)
    result = fit_result(pd.DataFrame({"name": names}), y)
    assert result.selected == ["name"]
    assert find_canaries(get_outputs(result)) == []


@pytest.mark.parametrize(("subject_count", "is_named"), [(4, False), (5, True)])
def test_level_is_named_from_five_subjects(subject_count, is_named):
    rng = np.random.default_rng(0)
    X = pd.DataFrame({"site": np.where(subject_count > SUBJECT, "north", SUBJECT % 2)})
    X["site"] = X.site.replace({"0": "east", "1": "west"})
    y = 8 * (X.site == "north") + rng.normal(size=len(X))
    result = fit_result(X, y, groups=SUBJECT)
    assert result.selected == ["site"]
    assert ("'north'" in result.columns["reason"][0]) == is_named
    labels = {group["label"] for group in result.profiles[0]["groups"]}
    assert labels == {"east", "west"} | ({"north"} if is_named else set())


def test_sparse_input_is_guarded():
    X, y = make_data()
    result = fit_result(sparse.csr_array(X[["bonus", "salary", "marker"]]), y, groups=SUBJECT)
    assert result.profiles
    assert find_canaries(get_outputs(result)) == []


@pytest.mark.parametrize("group_by", ["subject", None])
def test_streamed_input_is_guarded(group_by, monkeypatch):
    monkeypatch.setenv("FSFRAME_MAX_CELLS", "15000")
    X, y = make_data()
    table = pd.concat([X.assign(y=y)] * 16, ignore_index=True)
    table[["marker", "y"]] += np.random.default_rng(1).normal(size=(len(table), 2))
    table = table if group_by else table[["name", "marker", "y"]]
    result = fit_result(ds.dataset(pa.Table.from_pandas(table)), "y", group_by=group_by)
    assert result.study["rows"] < result.study["rows_streamed"]
    assert find_canaries(get_outputs(result)) == []


def test_comparison_is_guarded(tmp_path):
    X, y = make_data()
    target = make_target(y, "classification")
    comparison = compare(X, target, "relevant", group_by="subject", cv=2, models=["tree"], n_jobs=1)
    write_report(comparison, tmp_path / "report.html")
    assert find_canaries(comparison.to_json() + (tmp_path / "report.html").read_text("utf-8")) == []
    assert [entry["label"] for entry in comparison.studies["data"]["classes"]] == ["ill", "well"]


@pytest.mark.parametrize("task", ["regression", "classification", "survival"])
def test_every_summary_covers_five_subjects(task):
    """All values are constant within a subject, so five subjects are 5 * VISIT_COUNT rows."""
    rng = np.random.default_rng(0)
    X = pd.DataFrame(rng.normal(size=(SUBJECT_COUNT, 3))[SUBJECT], columns=["a", "b", "c"])
    X["a"] = X.a.mask(SUBJECT < 3)
    y = {
        "regression": X.b * X.c * 3,
        "classification": X.b > 0,
        "survival": pd.DataFrame({"time": np.exp(X.b), "event": SUBJECT % 5 > 0}),
    }[task]
    result = fit_result(X, y, groups=SUBJECT, task=task)
    assert len(result.profiles) == 3
    for profile in result.profiles:
        row_counts = [group["n"] for group in profile.get("groups", ())]
        row_counts += [count for row in profile.get("n", ()) for count in row if count]
        for curve in profile["groups"] if profile["kind"] == "survival" else ():
            row_counts += [*-np.diff(curve["at_risk"]), curve["at_risk"][-1]]
        row_counts += [profile["whiskers"] * min(row_counts)] if profile.get("whiskers") else []
        assert min(row_counts) >= 5 * VISIT_COUNT


@pytest.mark.parametrize("is_binary", [False, True])
def test_comparison_curves_cover_five_subjects(is_binary):
    X = pd.DataFrame({"x": np.random.default_rng(0).normal(size=SUBJECT_COUNT)[SUBJECT]})
    y = X.x > 0 if is_binary else 2 * X.x
    curves = compare(X, y, "relevant", groups=SUBJECT, cv=2, models=["knn"], n_jobs=1).curves
    assert curves["rows"][curves["rows"] > 0].min() >= 5 * VISIT_COUNT


def test_notice_omits_the_value_that_a_model_rejects():
    X, y = make_data()
    X.loc[0, "marker"] = np.nan  # only the fully encoded table then suits the model
    model = make_pipeline(StandardScaler(), Ridge())
    result = fit_result(X[["name", "marker"]], y, "prune", stop__estimator=model)
    assert "cannot take the frame" in " ".join(result.notices)
    assert find_canaries(get_outputs(result)) == []


def test_outlier_notice_quotes_no_other_value():
    y = np.repeat(SALARIES[:12], 10).astype(float)
    y[0] = 9e9
    X = np.random.default_rng(0).normal(size=(120, 2))
    result = fit_result(X, y, groups=np.arange(120) // 10)
    [notice] = result.notices
    assert re.findall(r"[\d.]+e\+\d+|\d{3,}", notice) == ["9e+09"]
    assert "quartiles" not in result.study


def test_bin_means_do_not_reveal_an_outlying_subject():
    X, y = make_data()
    X, y = X[["subject", "salary"]], (y + X.salary / 1e5).mask(SUBJECT == 7, 1e6)
    result = fit_result(X, y, "relevant", group_by="subject", min_features=1)
    means = [point["mean"] for profile in result.profiles for point in profile["groups"]]
    assert 0 < max(means) < 100
