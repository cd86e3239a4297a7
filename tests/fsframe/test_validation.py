"""`fsframe.validation`, against scikit-learn, closed forms and simulation."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats
from sklearn import metrics
from sklearn.feature_selection import SelectKBest
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.model_selection import KFold, cross_val_score

from fsframe import Context, Data, Design, RecipeError, Table, compare, recipe
from fsframe.stats import compute_concordance
from fsframe.validation import (
    CachedPredictor,
    CrossValidator,
    Estimate,
    Jackknife,
    Metric,
    VarianceEstimate,
    draw_subsample,
)
from fsframe.validation.intervals import compute_score_interval

SCORERS = {
    "auc": "roc_auc",
    "sensitivity": metrics.make_scorer(metrics.recall_score, pos_label="yes"),
    "specificity": metrics.make_scorer(metrics.recall_score, pos_label="no"),
    "f1": metrics.make_scorer(metrics.f1_score, pos_label="yes"),
    "rmse": metrics.make_scorer(metrics.root_mean_squared_error),
}
CLASS_METRICS = ["accuracy", "balanced_accuracy", "neg_log_loss", "roc_auc", *[*SCORERS][:-1]]


def make_data(y, n_classes=0, **design):
    return Data(Table.of(np.zeros((len(y), 1)), design=Design(len(y), **design)), y, n_classes)


def draw_half(y, seed, **design):
    return draw_subsample(make_data(y, 2, **design), 0.5, np.random.default_rng(seed))


@pytest.mark.parametrize("name", [*CLASS_METRICS, "r2", "rmse", "neg_mean_squared_error"])
def test_metrics_match_scikit_learn_on_weighted_subsets(table, name):
    X, codes, weights = table[0].to_numpy()[:, :3].round(), table[1].to_numpy(), np.arange(1, 201)
    classes, subsets = np.array(["yes", "no"]), np.arange(200) % 3 != np.c_[[-1, 0, 1]]
    data, model, y = make_data(codes), Ridge(), codes
    if name in CLASS_METRICS:
        data, model, y = (
            Data(data.table, codes, 2, positive=0),
            LogisticRegression(),
            classes[codes],
        )
    predictor, scorer = (
        CachedPredictor(model.fit(X, y), X),
        metrics.get_scorer(SCORERS.get(name, name)),
    )
    actual = Metric.from_scoring(name, data, classes).score_subsets(predictor, y, weights, subsets)
    expected = [scorer(model, X[rows], y[rows], sample_weight=weights[rows]) for rows in subsets]
    assert actual == pytest.approx(expected)


@given(st.integers(0, 10**6).map(np.random.default_rng))
def test_concordance_matches_a_count_of_all_pairs(rng):
    risk, time = rng.integers(0, 6, (2, 30))
    event, weights = np.arange(30) % 3 > 0, rng.random(30)
    later = (time > time[:, None]) | ((time == time[:, None]) & ~event)
    pairs = np.outer(weights * event, weights) * later
    expected = (pairs * (1 + np.sign(risk[:, None] - risk)) / 2).sum() / pairs.sum()
    assert compute_concordance(risk, time, event, weights) == pytest.approx(expected)


@pytest.mark.parametrize("name", ["auc", "roc_auc", "neg_brier", "specificity", "rmse"])
def test_prune_and_compare_agree_on_names_scores_and_intervals(table, name):
    """With 20 rows, both leave out one row at a time, so the intervals are equal."""
    X, y = table[0].iloc[:20, :3], np.arange(20) % 2
    task, model = ("regression", Ridge()) if name == "rmse" else ("auto", LogisticRegression())
    options = {"cv": KFold(2), "task": task, "n_jobs": 1}
    selector = recipe("prune", stop__estimator=model, stop__scoring=name, stop__k=3, **options)
    facts = selector.fit(X, y).result_.facts["held_out"]["all"]
    comparison = compare(X, y, SelectKBest(k=1), scoring=name, models=[model], **options)
    expected = comparison.intervals().loc["data", "all columns", name].to_numpy()
    expected = -expected[[0, 2, 1]] if name == "rmse" else expected
    assert [facts["score"], facts["low"], facts["high"]] == pytest.approx(expected)


def test_estimate_matches_cross_val_score_and_predicts_once_per_fold(table):
    X, y, calls = table[0].to_numpy(), table[1].to_numpy(), []

    class CountingModel(LogisticRegression):
        def predict(self, X):
            calls.append(len(X))
            return super().predict(X)

    data, splits = Data(Table.of(X), y, 2), [*KFold(4).split(X)]
    validator = CrossValidator.from_data(CountingModel(), "f1", data, Context())
    calls.clear()
    jackknife = Jackknife.from_data(data, splits, 0)
    estimate = validator.take_columns([0, 2]).estimate_score(jackknife, Context())
    expected = cross_val_score(LogisticRegression(), X[:, [0, 2]], y, cv=splits, scoring="f1")
    assert estimate.score == pytest.approx(expected.mean())
    assert calls == [50] * 4


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("acuracy", "did you mean 'accuracy'"),
        ("sensitivity", "two classes"),
        ("concordance", "surv"),
    ],
)
def test_unsuitable_metric_raises(name, message):
    with pytest.raises(RecipeError, match=message):
        Metric.from_scoring(name, make_data(np.arange(9) % 3, 3), np.arange(3))


@pytest.mark.parametrize("design", ["independent", "groups", "order"])
def test_conditional_variance_is_calibrated_and_the_interval_is_wider(design):
    """The model predicts 0, so its true squared error is 1. Dependent rows come in runs of 5."""
    rng, z, covered, runs = np.random.default_rng(0), [], [], np.arange(500) // 5
    rows = {"groups": {"groups": runs}, "order": {"order": np.arange(500)}}.get(design, {})
    for seed in range(100):
        data = make_data(y := rng.normal(size=500)[runs if rows else slice(None)], **rows)
        jackknife = Jackknife.from_data(data, splits := data.splits(seed, 2), seed, coarse=True)
        replicates = [
            jackknife.compute_replicates(fold, lambda m, y=y[test]: -(m @ y**2) / m.sum(axis=1))
            for fold, (_, test) in enumerate(splits)
        ]
        estimate = Estimate(jackknife, replicates, "neg_mean_squared_error")
        z.append((estimate.score + 1) / estimate.compute_variance(conditional=True).standard_error)
        low, high = estimate.compute_interval()
        covered.append(low < -1 < high)
    assert 0.87 < np.mean(np.abs(z) < stats.t.ppf(0.975, 19)) < 1
    assert np.mean(covered) > 0.95


@given(
    st.floats(0, 1),
    st.floats(0, 10),
    st.integers(1, 99),
    st.sampled_from([(0, 1), (-1, 1), (0, np.inf), (-np.inf, 1)]),
)
def test_interval_contains_its_mean_and_stays_in_range(mean, variance, size, bounds):
    low, high = compute_score_interval(mean, VarianceEstimate(variance, size, size), *bounds)
    assert bounds[0] <= low <= mean + 1e-9
    assert mean - 1e-9 <= high <= bounds[1]


@pytest.mark.parametrize("n_correct", [0, 37, 98, 100])
def test_binomial_rows_get_the_clopper_pearson_interval(n_correct):
    p, expected = n_correct / 100, stats.binomtest(n_correct, 100).proportion_ci()
    actual = compute_score_interval(p, VarianceEstimate(p * (1 - p) / 100, np.inf, 100), 0, 1)
    assert actual == pytest.approx((expected.low, expected.high))


@given(st.integers(0, 2**16), st.integers(12, 60))
def test_subsamples_take_whole_subjects_and_half_of_each_class_and_stratum(seed, n_subjects):
    rng = np.random.default_rng(seed)
    subject = rng.permutation(np.repeat(np.arange(n_subjects), rng.integers(1, 4, n_subjects)))
    y, site = rng.integers(2, size=(2, n_subjects))
    rows = draw_half(y[subject], seed, groups=subject, strata=site[subject])
    taken = np.isin(np.arange(n_subjects), subject[rows])
    assert rows.tolist() == np.flatnonzero(taken[subject]).tolist()
    for stratum in range(4):
        assert abs(taken[2 * y + site == stratum].sum() - (2 * y + site == stratum).sum() / 2) < 1


@given(st.integers(0, 2**16))
def test_a_series_gives_one_time_block_and_matched_pairs_stay_whole(seed):
    y, time = np.arange(40) % 2, np.random.default_rng(seed).permutation(40)
    assert np.diff(np.sort(time[draw_half(y, seed, order=time)])).tolist() == [1] * 19
    pair = np.arange(40) // 2
    assert pd.Series(pair[draw_half(y, seed, strata=pair)]).value_counts().tolist() == [2] * 10
