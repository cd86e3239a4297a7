"""The coverage of `compare`'s confidence intervals, and its rate of false winners.

    python tests/benchmarks/bench_intervals.py [RUNS [FIRST_SEED [STUDY...]]]

A run compares three selectors on a small sample of a large population. Each reads a separate noisy
copy of the columns, so any winner is false. The truth is the mean score of the same scikit-learn
pipeline on the rest of the population, over training sets of the folds' sizes.
"""

import sys
import warnings
from functools import cache

import attrs
import numpy as np
import pandas as pd
from common import load_table, print_table, require_data
from scipy import signal, stats
from sklearn import metrics
from sklearn.base import BaseEstimator
from sklearn.feature_selection import SelectorMixin
from sklearn.linear_model import Ridge, RidgeClassifier
from sklearn.naive_bayes import GaussianNB
from sklearn.tree import DecisionTreeClassifier

from fsframe import compare

N_COPIES, NOISE, N_SELECTED, N_TRUTH_RUNS, N_TEST_ROWS = 3, 0.3, 5, 200, 1500


class TopCorrelated(SelectorMixin, BaseEstimator):
    """The columns of one copy that are most correlated with the target."""

    def __init__(self, copy=0):
        self.copy = copy

    def fit(self, X, y):
        is_in_copy = np.arange(X.shape[1]) % N_COPIES == self.copy
        correlations = is_in_copy * np.abs((y - y.mean()) @ X) / X.std(axis=0)
        self.mask_ = correlations >= np.sort(correlations)[-N_SELECTED]
        return self

    def _get_support_mask(self):
        return self.mask_


@cache
def load_population(name, classes=None):
    X, y = load_table(name)
    X = X.apply(lambda c: c if c.dtype.kind in "if" else c.factorize()[0]).astype(float)
    X = X.loc[:, X.std() > 0].iloc[:, :100]
    X = np.nan_to_num(((X - X.mean()) / X.std()).to_numpy())
    if name == "ames":
        return X, y.to_numpy()
    rows = y.isin(classes or y.unique()).to_numpy()
    return X[rows], (y[rows] == y[rows].value_counts().index[1]).to_numpy(int)


def make_sampler(name, classes=None, shuffled=False):
    def draw(rng, n):
        X, y = load_population(name, classes)
        rows = rng.permutation(len(y))[:n]
        return X[rows], rng.permutation(y[rows]) if shuffled else y[rows], {}

    return draw


def draw_subjects(rng, n, visits=8):
    """Draw repeated measures: each subject has one class and strongly correlated rows."""
    subject = np.arange(n) // visits
    y = rng.integers(0, 2, subject[-1] + 1)[subject]
    X = rng.normal(size=(subject[-1] + 1, 20))[subject] + 0.5 * rng.normal(size=(n, 20))
    return X + y[:, None] * (np.arange(20) < 3), y, {"groups": subject}


def draw_series(rng, n):
    """Draw AR(1) columns and errors."""
    X = signal.lfilter([0.6], [1, -0.8], rng.normal(size=(n + 50, 21)), axis=0)[50:]
    return X[:, 1:], (X[:, :4].sum(axis=1) > 0).astype(int), {"order": np.arange(n)}


def draw_survival(rng, n):
    X = rng.normal(size=(n, 20))
    time = rng.exponential(np.exp(-0.6 * X[:, :3].sum(axis=1)))
    censoring_time = rng.exponential(0.6, n)
    return X, np.c_[np.minimum(time, censoring_time), time <= censoring_time], {}


bayes, tree, ridge = GaussianNB(), DecisionTreeClassifier(), RidgeClassifier()
STUDIES = {  # the population, the rows, the model, and compare's options
    "spambase": (make_sampler("spambase"), 100, ridge, {"scoring": ["accuracy", "f1"]}),
    "adult, tree": (make_sampler("adult"), 100, tree, {}),
    "adult, 1000 rows": (make_sampler("adult"), 1000, bayes, {}),
    "no signal": (make_sampler("madelon", shuffled=True), 100, bayes, {}),
    "no signal, 4 repeats": (make_sampler("madelon", shuffled=True), 100, bayes, {"repeats": 4}),
    "spambase, tree, 4 repeats": (make_sampler("spambase"), 100, tree, {"repeats": 4}),
    "ozone, rare class": (make_sampler("ozone"), 150, bayes, {"scoring": "auc"}),
    "optdigits, near perfect": (make_sampler("optdigits", ("0", "1")), 100, ridge, {}),
    "ames, regression": (make_sampler("ames"), 100, Ridge(), {}),
    "25 subjects": (draw_subjects, 200, ridge, {}),
    "time order": (draw_series, 240, ridge, {}),
    "survival": (draw_survival, 100, Ridge(), {"task": "survival"}),
}


def draw_sample(draw, rng, n, noise=NOISE):
    X, y, design = draw(rng, n)
    X = X.repeat(N_COPIES, axis=1)
    return X + np.resize(noise, X.shape[1]) * rng.normal(size=X.shape), y, design


def compute_scores(model, X, y, X_new, y_new):
    """Score the selector and `model`, fitted by scikit-learn alone, on the new rows."""
    if y.ndim == 2:  # martingale residuals, by Nelson and Aalen's hazard
        at_risk = (y[:, 0] >= y[:, :1]).sum(axis=1)
        y = y[:, 1] - (y[:, 0] <= y[:, :1]) @ (y[:, 1] / at_risk)
    support = TopCorrelated().fit(X, y).mask_
    predicted = model.fit(X[:, support], y).predict(X_new := X_new[:, support])
    if y_new.ndim == 2:
        is_comparable = (y_new[:, :1] < y_new[:, 0]) & (y_new[:, 1:] > 0)
        return {"concordance": (predicted[:, None] > predicted)[is_comparable].mean()}
    if y.dtype.kind == "f":
        rmse = metrics.root_mean_squared_error(y_new, predicted)
        return {"r2": metrics.r2_score(y_new, predicted), "rmse": rmse}
    has_probabilities = hasattr(model, "predict_proba")
    risk = model.predict_proba(X_new)[:, 1] if has_probabilities else model.decision_function(X_new)
    precision, recall, f1, _ = metrics.precision_recall_fscore_support(y_new, predicted)
    return {
        "accuracy": np.mean(predicted == y_new),
        "auc": metrics.roc_auc_score(y_new, risk),
        "sensitivity": recall[1],
        "specificity": recall[0],
        "recall": recall.mean(),
        "precision": precision.mean(),
        "f1": f1[1],
    }


def estimate_truth(draw, n, model, rng):
    results = []
    while len(results) < N_TRUTH_RUNS:
        X, y, design = draw_sample(draw, rng, n + N_TEST_ROWS)
        size = n * (1 + len(results) % 5) // 6 if "order" in design else n * 4 // 5
        if np.ptp(y[:size]):
            results.append(compute_scores(model, X[:size], y[:size], X[n:], y[n:]))
    return pd.DataFrame(results).mean()


def run_comparison(draw, n, model, options, seed, noise=NOISE):
    X, y, design = draw_sample(draw, np.random.default_rng(seed), n, noise)
    if "order" in design:
        X, design = np.c_[X, design["order"]], {"order_by": X.shape[1]}
    selectors = {str(copy): TopCorrelated(copy) for copy in range(N_COPIES)}
    settings = {"models": [model], "random_state": seed, "n_jobs": 1, "verbose": -1}
    return compare(X, y, selectors, **settings, **design, **options)


def measure_coverage(name, runs, first_seed):
    draw, n, model, options = STUDIES[name]
    true_scores = estimate_truth(draw, n, model, np.random.default_rng([first_seed, 1]))
    intervals, legacy_coverage, naive_coverage, winners, rejections = [], [], [], [], []
    for seed in range(first_seed, first_seed + runs):
        comparison = run_comparison(draw, n, model, options, seed)
        assert comparison.failures.empty
        metric, names = comparison.scoring["data"], list(comparison.recipes)
        intervals.append(comparison.intervals().loc["data"].loc[names].droplevel("selector"))
        folds = comparison.by_fold().loc["data"].loc[names, metric].groupby("selector")
        half_width = folds.sem() * stats.t.ppf(0.975, folds.count() - 1)
        naive_coverage += list((folds.mean() - true_scores[metric]).abs() <= half_width)
        rows = comparison.table.query("selector in @names and metric in [@metric, 'accuracy']")
        legacy = attrs.evolve(comparison, table=rows, spreads=comparison.spreads[:0]).intervals()
        condition = f"low <= {true_scores[metric]} <= high"
        legacy_coverage += list(legacy.xs(metric, level="metric").eval(condition))
        pairs = comparison.differences()
        rejections += list(pairs.query("other in @names").p_value < min(1, 0.05 * len(pairs)))
        winners.append(comparison.winners()["data"] is not None)
    results = pd.concat(intervals).join(true_scores.rename("truth"), how="inner")
    coverage = results.eval("low <= truth <= high").groupby("metric").mean()
    return {
        "study": name,
        "metric": metric,
        "truth": true_scores[metric],
        "coverage": coverage[metric],
        "width": (results.high - results.low)[metric].median(),
        "lowest coverage": f"{coverage.min():.3f} ({coverage.idxmin()})",
        "from fold figures alone": np.mean(legacy_coverage),
        "folds as independent": np.mean(naive_coverage),
        "a pair differs, unadjusted": np.mean(rejections),
        "false winners": f"{sum(winners)} of {runs}",
    }


def measure_power(n, runs, first_seed):
    """Measure power on spambase, with more noise in the other two selectors' copies."""
    seeds, noise = range(first_seed, first_seed + runs), [NOISE, 2, 2]
    draw = make_sampler("spambase")
    results = [run_comparison(draw, n, ridge, {}, seed, noise) for seed in seeds]
    gap = np.mean([result.differences().difference["data", "0", "1"] for result in results])
    winners = [result.winners()["data"] for result in results]
    power, n_wrong = winners.count("0") / runs, runs - winners.count("0") - winners.count(None)
    return {"rows": n, "lead in accuracy": gap, "named": power, "wrong": n_wrong}


if __name__ == "__main__":
    require_data()
    warnings.simplefilter("ignore")
    runs, seed = (int(text) for text in [*sys.argv[1:3], *["200", "1000"][len(sys.argv) - 1 :]])
    names = sys.argv[3:] or STUDIES
    print_table("95% intervals", [measure_coverage(name, runs, seed) for name in names])
    print_table("A real winner", [measure_power(n, runs // 4, seed) for n in (100, 400, 1600)])
