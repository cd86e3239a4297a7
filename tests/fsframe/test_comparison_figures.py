"""A comparison's scores, intervals and winners. `bench_intervals.py` measures their error rates."""

import json
from pathlib import Path

import attrs
import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats
from sklearn import metrics
from sklearn.compose import make_column_transformer
from sklearn.feature_selection import SelectKBest, f_classif, f_regression
from sklearn.linear_model import LinearRegression, LogisticRegression, RidgeClassifier
from sklearn.model_selection import KFold, LeaveOneOut, cross_val_predict, cross_validate
from sklearn.naive_bayes import GaussianNB
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder

from fsframe import Comparison, Data, InputError, RecipeError, Table, compare, recipe, write_report
from fsframe.evaluation.metrics import make_scorers
from fsframe.evaluation.predictions import Predictions

QUICK = {"models": ["naive_bayes"], "n_jobs": 1}


def score_inverted(X, y):
    return -f_classif(X, y)[0]


@pytest.fixture(scope="module")
def study():
    X = pd.DataFrame(np.random.default_rng(0).normal(size=(150, 6))).add_prefix("c")
    return X, np.where(X.c1 + 2 * X.c4 + X.c0.to_numpy()[::-1] / 2 > 0.5, "ill", "well")


@pytest.fixture(scope="module")
def comparison(study):
    selectors = {"good": SelectKBest(k=2), "poor": SelectKBest(score_inverted, k=2)}
    return compare(*study, selectors, cv=KFold(5), positive="ill", **QUICK)


@settings(max_examples=10)
@given(st.integers(0, 99))
def test_default_metrics_match_scikit_learn_on_subsets(seed):
    rng = np.random.default_rng(seed)
    y, predicted = np.arange(30) % 3, rng.integers(0, 3, 30)
    scores, subsets = rng.integers(0, 4, (30, 3)), np.c_[np.ones((2, 3)), rng.random((2, 27)) < 0.6]
    table, actual = Table.of(np.zeros((30, 1))), {}
    for n_classes, predictions in (
        (3, Predictions(predicted, scores)),
        (0, Predictions(predicted)),
    ):
        for name, scorer in make_scorers(None, Data(table, y, n_classes), None)[1].items():
            actual[name] = scorer.score_subsets(predictions, y, y, subsets > 0)
    for i, rows in enumerate(subsets > 0):
        pair, macro = (y[rows], predicted[rows]), {"average": "macro", "zero_division": 0}
        aucs = [metrics.roc_auc_score(y[rows] == k, scores[rows, k]) for k in range(3)]
        assert {name: values[i] for name, values in actual.items()} == pytest.approx(
            {
                "accuracy": metrics.accuracy_score(*pair),
                "precision": metrics.precision_score(*pair, **macro),
                "recall": metrics.recall_score(*pair, **macro),
                "auc": np.mean(aucs),
                "r2": metrics.r2_score(*pair),
                "rmse": metrics.root_mean_squared_error(*pair),
            }
        )


def test_subjects_and_not_their_rows_set_the_width(study):
    def compute_width(X, y, **options):
        row = compare(X, y, SelectKBest(k=1), **QUICK, **options).intervals()
        return (row.high - row.low)["data", "SelectKBest", "accuracy"]

    rows = np.arange(150).repeat(8)
    X, y = study[0].iloc[rows] + np.arange(1200)[:, None] * 1e-6, study[1][rows]
    baseline_width = compute_width(*study)
    assert compute_width(X, y, groups=rows) == pytest.approx(baseline_width, rel=0.25)
    assert compute_width(*study, repeats=3) > 0.75 * baseline_width
    assert compute_width(X, y, infer_design=False) < 0.5 * baseline_width


def test_a_perfect_score_on_few_rows_is_not_certain():
    y = np.arange(12) % 2
    X = np.c_[y + np.arange(12) / 100, np.arange(12) // 2]
    perfect = compare(X, y, SelectKBest(k=1), cv=LeaveOneOut(), **QUICK)
    lows = perfect.intervals().low["data", "SelectKBest"]
    assert lows["accuracy"] == pytest.approx(stats.binomtest(12, 12).proportion_ci().low)
    assert lows["sensitivity"] == pytest.approx(stats.binomtest(6, 6).proportion_ci().low)


def test_a_winner_is_named_only_if_significant(study, comparison, tmp_path):
    assert comparison.winners() == {"data": "good"}
    assert comparison.headlines()[0].startswith("On data, good wins")
    close = compare(*study, [SelectKBest(k=2), SelectKBest(k=3)], name="close", **QUICK)
    assert close.winners() == {"close": None}
    write_report(close, page := tmp_path / "page.html")
    assert "no selector is clearly ahead" in page.read_text()
    gap, means = comparison.differences().iloc[0], comparison.summary().accuracy
    assert gap.difference == pytest.approx(means.iloc[0] - means.iloc[1])
    twice_as_many = Comparison.join([comparison, close]).differences().iloc[0]
    assert twice_as_many.p_value == pytest.approx(2 * gap.p_value)
    assert 0 < twice_as_many.low < gap.low


def test_a_rounding_error_is_no_win(comparison):
    good = comparison.table.query("selector == 'good'")
    table = pd.concat([good, good.assign(selector="poor", value=good.value + 1e-15)])
    assert attrs.evolve(comparison, table=table, spreads=comparison.spreads[:0]).winners() == {
        "data": None
    }


def test_predictions_are_scikit_learns_and_are_not_saved(study, comparison):
    X, y = study
    pipeline = make_pipeline(SelectKBest(k=2), GaussianNB())
    expected = cross_val_predict(pipeline, X, y, cv=KFold(5), method="predict_proba")
    rows = comparison.predictions.query("selector == 'good'").sort_values("row")
    assert rows[["probability_ill", "probability_well"]].to_numpy() == pytest.approx(expected)
    assert (rows.observed == y).all()
    recalls = rows.assign(right=rows.predicted == y).groupby(["observed", "fold"]).right.mean()
    assert comparison.by_fold().sensitivity["data", "good"].tolist() == pytest.approx(
        recalls["ill"].values
    )
    assert comparison.by_fold().specificity["data", "good"].tolist() == pytest.approx(
        recalls["well"].values
    )
    assert "probability" not in comparison.to_json()
    loaded = Comparison.from_json(comparison.to_json())
    assert loaded.predictions is None
    assert loaded.to_json() == comparison.to_json()


@pytest.mark.parametrize("model", [LogisticRegression(), RidgeClassifier()])
def test_scorers_agree_with_scikit_learn(study, model):
    X, y = study[0][:24], study[1][:24]
    scoring = {
        "ap": "average_precision",
        "own": metrics.make_scorer(metrics.f1_score, pos_label="ill"),
    }
    options = {"cv": KFold(2), "models": [model], "positive": "ill", "n_jobs": 1}
    actual = compare(X, y, SelectKBest(k=1), scoring=scoring, **options)
    assert actual.scoring == {"data": "ap"}
    pipeline, same = make_pipeline(SelectKBest(k=1), model), scoring | {"own": "f1"}
    expected = cross_validate(pipeline, X, y == "ill", cv=KFold(2), scoring=same)
    for name in scoring:
        assert actual.by_fold()[name].tolist()[:2] == pytest.approx(expected[f"test_{name}"])


def test_a_pipeline_gets_the_frame_and_the_users_classes(study):
    X, y = study
    X = X[["c1"]].assign(grade=pd.cut(X.c4, 3, labels=list("pqr")).astype(str))
    encode = (OneHotEncoder(), ["grade"])
    model = make_pipeline(
        make_column_transformer(encode, remainder="passthrough"),
        LogisticRegression(class_weight={"ill": 4}),
    )
    actual = compare(X, y, SelectKBest(k=1), cv=KFold(2), models=[model], n_jobs=1)
    assert actual.failures.empty
    first = actual.predictions.query("selector == 'all columns' and fold == 0").probability_ill
    assert first.values == pytest.approx(model.fit(X[75:], y[75:]).predict_proba(X[:75])[:, 0])


def test_a_lower_error_ranks_higher(study):
    X = study[0][:60]
    selectors = {k: SelectKBest(f_regression, k=k) for k in (1, 2)}
    options = {"cv": 4, "models": [LinearRegression()], "scoring": ["rmse", "neg_max_error"]}
    actual = compare(X, X.c0 + X.c1 + X.c2[::-1].values / 9, selectors, n_jobs=1, **options)
    assert actual.winners() == {"data": "2"}
    assert actual.ranks().index[-1] == "1"
    assert (actual.intervals().high.xs("neg_max_error", level="metric") < 0).all()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"scoring": "acuracy"}, "did you mean 'accuracy'"),
        ({"scoring": "roc_auc", "task": "regression"}, "cannot be used for regression"),
        ({"scoring": {"kept": "f1"}}, "keep their names"),
        ({"repeats": 0}, "repeats: expected a whole number"),
        ({"repeats": 2, "order_by": "c0"}, "the same every time"),
    ],
)
def test_wrong_options_are_named(study, options, message):
    with pytest.raises(RecipeError, match=message):
        compare(study[0], (study[1] == "ill") * 1, "mrmr", **options)


def test_the_command_has_scoring_repeats_covariates_and_predictions(cli, study, tmp_path):
    X, y = study
    X.assign(y=[None, *y[1:]], who=X.index + 500)[:41].to_csv(
        file := tmp_path / "t.csv", index=False
    )
    flags = "--target y --id who --recipe relevant --model naive_bayes --adjust-for c4 --folds 2"
    more = ["--repeats", 2, "--scoring", "auc", "--predictions", tmp_path / "p.csv"]
    assert "The covariates alone give" in cli("compare", file, *flags.split(), *more)[1]
    rows = pd.read_csv(tmp_path / "p.csv").query("selector == 'covariates alone'")
    assert sorted(rows.row) == sorted([*range(2, 42)] * 2)
    assert (rows.id == rows.row + 499).all()
    test = rows.query("fold == 3").row - 1
    train = np.setdiff1d(np.arange(1, 41), test)
    expected = GaussianNB().fit(X.c4.values[train, None], y[train])
    assert rows.query("fold == 3").probability_ill.values == pytest.approx(
        expected.predict_proba(X.c4.values[test, None])[:, 0]
    )


def test_a_stored_comparison_opens_whole_with_intervals_that_allow_for_its_rows(tmp_path):
    file = Path(__file__).parent / "formats/comparison-1.json"
    stored, loaded = json.loads(file.read_text()), Comparison.load(file)
    again = json.loads(loaded.to_json())
    assert [row | {"rank": None} for row in stored.pop("chosen")] == again["chosen"]
    assert stored == {key: again[key] for key in stored}
    write_report(loaded, tmp_path / "page.html")
    agreeing = loaded.table.replace({"value": dict.fromkeys(loaded.table.value, 57 / 59)})
    accuracy = attrs.evolve(loaded, table=agreeing).intervals().xs("accuracy", level="metric")
    assert (accuracy.high <= 1).all()
    assert (accuracy.low < stats.binomtest(171, 177).proportion_ci().low).all()
    with pytest.raises(InputError, match="not a whole"):
        Comparison.from_json('{"format": 1}')


def test_columns_chosen_equally_often_go_by_rank(study, comparison, tmp_path):
    assert comparison.chosen.query("selector == 'good'")["rank"].tolist() == [2, 1]
    actual = compare(*study, recipe("mrmr", stop__k=2), cv=2, **QUICK)
    write_report(actual, page := tmp_path / "page.html")
    assert page.read_text().index('"name">c4 ') < page.read_text().index('"name">c1 ')


def test_a_report_says_why_a_single_event_gives_no_score(study, tmp_path):
    y = pd.DataFrame({"time": np.arange(1.0, 31), "event": np.arange(30) == 29})
    actual = compare(study[0][:30], y, "relevant", task="survival", models=["knn"], n_jobs=1)
    write_report(actual, page := tmp_path / "page.html")
    assert "no selector has a score" in page.read_text()
    assert "the table has 1 event" in page.read_text()
