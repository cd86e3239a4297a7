"""`prune` ends in a model, which predicts, is scored on new rows, and is compared with the last."""

import json
import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import is_classifier, is_regressor
from sklearn.exceptions import NotFittedError
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.metrics import get_scorer, mean_squared_error, ndcg_score, roc_auc_score

from fsframe import InputError, recipe


def make_table(row_count, seed):
    rng = np.random.default_rng(seed)
    X = pd.DataFrame(rng.normal(size=(row_count, 5)), columns=["age", "n0", "a", "n1", "b"])
    return X, X.age + X.a + X.b + rng.normal(size=row_count)


def fit_prune(estimator, X, y, **parameters):
    parameters = {"stop__estimator": estimator, "stop__k": 2, "adjust_for": "age", **parameters}
    return recipe("prune", random_state=0, n_jobs=1, **parameters).fit(X, y)


@pytest.fixture(scope="module")
def classified():
    (X, y), (X_new, y_new) = make_table(300, 0), make_table(200, 1)
    y, y_new = (np.where(values > 0, "churn", "stay") for values in (y, y_new))
    return fit_prune(LogisticRegression(), X, y), X, y, X_new, y_new


def test_predictions_equal_those_of_a_model_fitted_by_hand(classified):
    selector, X, y, X_new, y_new = classified
    kept = ["age", "a", "b"]
    expected = LogisticRegression().fit(X[kept], y)
    selector = pickle.loads(pickle.dumps(selector))
    assert_allclose(selector.estimator_.coef_, expected.coef_, rtol=1e-6)
    assert_array_equal(selector.classes_, expected.classes_)
    assert_array_equal(selector.predict(X_new[kept[::-1]]), expected.predict(X_new[kept]))
    assert_allclose(selector.predict_proba(X_new), expected.predict_proba(X_new[kept]), rtol=1e-6)
    assert selector.score(X_new, y_new) == expected.score(X_new[kept], y_new)
    auc = get_scorer("roc_auc")
    assert auc(selector, X_new, y_new) == pytest.approx(auc(expected, X_new[kept], y_new))


@pytest.mark.parametrize("convert", [dict, pd.Series])
def test_one_row_is_transformed_and_predicted(classified, convert):
    selector, _, _, X_new, _ = classified
    row = convert(X_new.iloc[3, ::-1])
    reduced = selector.transform(row)
    assert type(reduced) is type(row)
    assert [*reduced.items()] == [*X_new.loc[3, ["age", "a", "b"]].items()]
    assert_allclose(selector.predict_proba(row), selector.predict_proba(X_new)[[3]])
    with pytest.raises(InputError, match="lacks 1 selected column"):
        selector.transform(convert(X_new.iloc[3, :4]))


def test_evaluate_scores_each_subset_as_scikit_learn_does(classified):
    selector, X, y, X_new, y_new = classified
    scores = selector.evaluate(X_new, y_new)
    subsets = {"kept": ["age", "a", "b"], "all": [*X], "covariates alone": ["age"]}
    for name, columns in subsets.items():
        margins = LogisticRegression().fit(X[columns], y).decision_function(X_new[columns])
        assert scores.score[name] == pytest.approx(roc_auc_score(y_new, margins))
    assert scores.gain["all"] == pytest.approx(scores.score["kept"] - scores.score["all"])
    assert scores.gain_low["all"] < 0 < scores.gain_high["all"]
    assert scores.gain_low["covariates alone"] > 0
    with pytest.raises(InputError, match="training rows lack: 'left'"):
        selector.evaluate(X_new, np.where(y_new == "churn", "left", y_new))


def test_the_interval_counts_subjects_and_not_rows():
    (X, y), (X_new, y_new) = make_table(200, 0), make_table(80, 1)
    selector = fit_prune(Ridge(), X.assign(id=X.index // 2), y, group_by="id")
    errors = (selector.predict(X_new) - y_new) ** 2
    repeated = X_new.assign(id=X_new.index).loc[rows := X_new.index.repeat(10)]
    kept = selector.evaluate(repeated, y_new[rows]).loc["kept"]
    assert kept.score == pytest.approx(-mean_squared_error(y_new, selector.predict(X_new)))
    assert kept.score_high - kept.score_low == pytest.approx(2 * 1.99 * errors.sem(), rel=0.05)


@pytest.mark.parametrize("task", ["ordinal", "survival", "several"])
def test_the_new_target_is_encoded_as_the_training_target(task):
    def make_target(y):
        if task == "ordinal":
            return y.clip(-2, 2).round() * 10
        if task == "survival":
            return pd.DataFrame({"time": np.exp(-y), "event": y.index % 4 > 0})
        return pd.DataFrame({"size": y, "is_large": np.where(y > 0, "yes", "no")})

    (X, y), (X_new, y_new) = make_table(200, 0), make_table(200, 1)
    selector = fit_prune("linear", X, make_target(y), task=task)
    held_out = selector.result_.facts["held_out"]["kept"]
    score = selector.evaluate(X_new, make_target(y_new)).score["kept"]
    assert held_out["low"] < score < held_out["high"]


def test_a_fitted_selector_holds_no_rows():
    sizes = [len(pickle.dumps(fit_prune(Ridge(), *make_table(n, 0)))) for n in (500, 10_000)]
    assert sizes[1] - sizes[0] < 9500


def test_only_a_rule_with_a_model_predicts(table):
    assert not hasattr(recipe("relevant"), "predict")
    assert not hasattr(recipe("relevant").fit(*table), "estimator_")
    assert not hasattr(fit_prune(Ridge(), *make_table(100, 0)), "predict_proba")
    with pytest.raises(NotFittedError):
        recipe("prune").predict(table[0])


def test_holdout_and_diff_on_the_command_line(cli, tmp_path):
    (X, y), (X_new, y_new) = make_table(300, 0), make_table(200, 1)
    X.assign(y=y).to_csv(old := tmp_path / "old.csv", index=False)
    X_new.assign(y=y_new).to_csv(new := tmp_path / "new.csv", index=False)
    options = ["--target", "y", "--recipe", "prune", "--set", "stop.estimator=linear"]
    status, output, _ = cli("select", old, *options, "--holdout", new, "--format", "json")
    expected = recipe("prune", stop__estimator="linear", random_state=0).fit(X, y)
    scores = [row["score"] for row in json.loads(output)["facts"]["holdout"]["scores"]]
    assert (status, scores) == (0, pytest.approx(expected.evaluate(X_new, y_new).score.tolist()))
    assert "On 200 holdout rows" in cli("select", old, *options, "--holdout", new)[1]
    assert "needs --recipe prune" in cli("select", old, "--target", "y", "--holdout", new)[2]

    (tmp_path / "old.json").write_text(output)
    changed = X_new.assign(a2=X_new.a, a=X_new.a + X_new.n0 / 2).drop(columns=["b", "n0"])
    expected.fit(changed, y_new).result_.save(tmp_path / "new.json")
    output = cli("diff", tmp_path / "old.json", tmp_path / "new.json", "--format", "json")[1]
    changes = {row["feature"]: (row["change"], row["replaced_by"]) for row in json.loads(output)}
    assert changes == {
        "a2": ("added", None),
        "a": ("dropped", "a2"),
        "b": ("dropped", None),
        "age": ("kept", None),
    }
    assert (
        "1 added, 2 dropped, 1 kept" in cli("diff", tmp_path / "old.json", tmp_path / "new.json")[1]
    )


def test_a_ranker_is_scored_by_its_queries():
    (X, y), (X_new, y_new) = make_table(300, 0), make_table(200, 1)
    grades, new_grades = (np.digitize(values, [0, 1, 2]) for values in (y, y_new))
    ranker = {"use": "LGBMRanker", "n_estimators": 10}
    selector = fit_prune(ranker, X.assign(query=X.index // 10), grades, group_by="query")
    expected = ndcg_score(new_grades.reshape(-1, 10), selector.predict(X_new).reshape(-1, 10))
    actual = selector.score(X_new.assign(query=X_new.index // 10), new_grades)
    assert actual == pytest.approx(expected)


def test_text_for_a_column_of_dates_must_be_unambiguous():
    X = pd.DataFrame({"day": pd.date_range("2011-01-01", periods=365), "noise": np.arange(365) % 7})
    selector = fit_prune("linear", X, np.arange(365.0), adjust_for=None, stop__k=1)
    rows = [{"day": "2011-12-02"}, {"day": pd.Timestamp("2011-01-31")}]
    assert selector.predict(rows) == pytest.approx([335, 30], abs=1)
    with pytest.raises(InputError, match="'day' cannot be read"):
        selector.predict({"day": "02/12/2011"})


@pytest.mark.parametrize("estimator", ["linear", "lightgbm"])
@pytest.mark.parametrize(
    ("levels", "new_values"),
    [(["01", "02", "XX"], [1, 2]), (["1", "2", "x"], [1.0, 2.0]), ([1, 2, 3], ["1", "2"])],
)
def test_a_level_is_recognized_in_another_dtype(estimator, levels, new_values):
    codes = np.arange(150) % 3
    X = pd.DataFrame(
        {"code": pd.Categorical.from_codes(codes, levels), "noise": np.arange(150) % 7}
    )
    selector = fit_prune(
        estimator, X, 10.0 * codes + 0.5, adjust_for=None, stop__k=1, task="regression"
    )
    assert selector.predict(pd.DataFrame({"code": new_values})) == pytest.approx(
        [0.5, 10.5], abs=0.3
    )


def test_several_targets_are_predicted_in_their_own_values():
    X, y = make_table(200, 0)
    Y = pd.DataFrame({"size": y, "dose": np.where(y > 0, 20.0, 10.0)})
    expected = Ridge().fit(X[kept := ["age", "a", "b"]], Y).predict(X[kept])
    assert_allclose(fit_prune(Ridge(), X, Y, task="several").predict(X), expected, rtol=1e-6)


def test_the_selector_has_the_type_of_its_model():
    assert is_classifier(recipe("prune", stop__estimator=LogisticRegression()))
    assert is_regressor(recipe("prune", stop__estimator=Ridge()))
    assert not is_classifier(recipe("prune"))
