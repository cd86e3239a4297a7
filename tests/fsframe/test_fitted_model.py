"""A model that is fitted on all rows converts new rows as it converted those."""

import pickle

import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from sklearn.compose import make_column_transformer
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.metrics import f1_score, roc_auc_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder

from fsframe import Context, InputError, Learner, Model, Selector
from fsframe.inputs.problem import read_problem
from fsframe.inputs.study import Study
from fsframe.validation import CrossValidator


def make_frame(row_count=150):
    rng = np.random.default_rng(0)
    days = pd.Timestamp("2020-01-01") + pd.to_timedelta(rng.integers(0, 900, row_count), unit="D")
    grades = ["low", "mid", "top"]
    return pd.DataFrame(
        {
            "number": np.where(rng.random(row_count) < 0.1, np.nan, rng.normal(size=row_count)),
            "complete": rng.normal(5, 1, row_count),
            "text": [*rng.choice(["a", "b", "c", None], row_count - 2), "once", "single"],
            "category": pd.Categorical(rng.choice([0.5, 1.5, 2.5], row_count)),
            "grade": pd.Categorical(rng.choice(grades, row_count), grades[::-1], ordered=True),
            "date": days,
            "day_first": days.strftime("%d/%m/%Y"),
            "nullable": pd.array(rng.choice([1, 2, None], row_count), "Int64"),
            "large": 2**60 + rng.integers(0, 99, row_count),
            "flag": rng.random(row_count) < 0.5,
        }
    )


X = make_frame()
Y = X.complete + (X.text == "a") + X.date.dt.year - 2020
ONE_HOT = make_column_transformer((OneHotEncoder(), ["grade"]), ("passthrough", ["complete"]))
MODELS = ["linear", "tree", Model("lightgbm", n_estimators=9), Model("xgboost", n_estimators=9)]


def read_data(X, y):
    return read_problem(X, y, Study.from_selector(Selector())).data


@pytest.mark.parametrize("model", [*MODELS, make_pipeline(ONE_HOT, Ridge())], ids=str)
def test_new_rows_are_converted_like_the_training_rows(model):
    learner, rows = Learner.of(model, read_data(X, Y)), np.arange(len(X))
    expected = learner.fit(rows, 0).predict(learner.features(rows))
    fitted = pickle.loads(pickle.dumps(learner.fit_all(0)))
    assert fitted.predict(X) == pytest.approx(expected)
    assert fitted.predict(X[140:].to_numpy()) == pytest.approx(expected[140:])
    for row in [*range(6), X.number.isna().argmax(), X.text.isna().argmax(), 149]:
        [record] = X.iloc[[row]].to_dict("records")
        assert fitted.predict(pd.DataFrame([record])) == pytest.approx(expected[[row]])
    assert np.isfinite(fitted.predict(X.assign(text="unseen", category=9.0, grade="other"))).all()


def test_a_value_that_was_never_missing_is_imputed_with_the_training_median():
    fitted = Learner.of("linear", read_data(X, Y)).fit_all(0)
    expected = fitted.predict(X[:3].assign(complete=X.complete.quantile(0.5, "lower")))
    assert fitted.predict(X[:3].assign(complete=None)) == pytest.approx(expected)


def test_the_pickle_does_not_grow_with_the_rows():
    small, large = (
        len(pickle.dumps(Learner.of("linear", read_data(frame, frame.complete)).fit_all(0)))
        for frame in (make_frame(300), make_frame(6000))
    )
    assert large < 1.1 * small


def test_sparse_and_dense_rows_are_interchangeable():
    matrix = sparse.random(80, 5, 0.4, "csr", random_state=0)
    y = matrix @ np.arange(5.0)
    for keep_sparse in (True, False):
        fitted = Learner.of(Ridge(), read_data(matrix, y), keep_sparse=keep_sparse).fit_all(0)
        expected = Ridge().fit(matrix, y).predict(matrix)
        assert fitted.predict(matrix) == pytest.approx(expected, abs=1e-3)
        assert fitted.predict(matrix.toarray()) == pytest.approx(expected, abs=1e-3)


@pytest.mark.parametrize("model", [*MODELS, LogisticRegression()], ids=str)
@pytest.mark.parametrize("scoring", ["roc_auc", "f1"])
def test_predictions_and_scores_use_the_original_labels(model, scoring):
    frame = X[["complete", "flag"]]
    y = np.r_[["yes"], np.where(Y.median() < Y, "yes", "no")[1:]]
    validator = CrossValidator.from_data(model, scoring, read_data(frame[:99], y[:99]), Context())
    fitted, frame, y = validator.fit_all(), frame[99:], y[99:]
    assert [*fitted.classes_] == ["no", "yes"]
    expected = {
        "roc_auc": roc_auc_score(y[9:], fitted.predict_proba(frame[9:])[:, 1]),
        "f1": f1_score(y[9:], fitted.predict(frame[9:]), pos_label="yes"),
    }[scoring]
    subsets = np.arange(len(y))[None] >= 9
    assert validator.metric.bind(fitted, frame, y)(subsets) == pytest.approx([expected])
    assert expected > 0.5


def test_unreadable_rows_raise_an_error_that_names_the_cause():
    fitted = Learner.of("linear", read_data(X, Y.median() < Y)).fit_all(0)
    with pytest.raises(InputError, match="10 columns"):
        fitted.predict(X.iloc[:, 1:])
    for name in ("complete", "date", "day_first"):
        with pytest.raises(InputError, match=f"Column '{name}'"):
            fitted.predict(X.assign(**{name: "high"}))
    with pytest.raises(InputError, match="training rows lack"):
        fitted.encode_target([1, 2])
