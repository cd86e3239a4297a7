"""The recipe rank against five rankings: python tests/benchmarks/bench_rank.py

Each ranking is made on training rows, cut at five budgets, and scored on test rows by a linear
model and by LightGBM, in three folds. A win is a lower error than the baseline's; a tie is half.
"""

import time
import warnings

import lightgbm
import numpy as np
import pandas as pd
from common import load_table, print_table, require_data
from sklearn import ensemble, feature_selection, linear_model
from sklearn.metrics import roc_auc_score
from sklearn.model_selection import StratifiedKFold
from sklearn.preprocessing import StandardScaler, scale

from fsframe import recipe

TABLES = (
    *("heart_statlog", "credit_g", "ionosphere", "sonar", "spambase", "adult", "optdigits"),
    *("musk1", "madelon", "isolet", "colon", "prostate_ge", "tox_171", "arcene"),
)


def load_binary_problem(name):
    """Return at most 4,000 × 6,000 imputed numbers, and the parity of the class code."""
    X, y = load_table(name)
    X = X.iloc[:, :6000].sample(min(len(X), 4000), random_state=0)
    X = X.apply(lambda c: c if c.dtype.kind in "fiub" else c.astype("category").cat.codes)
    values = X.fillna(X.median()).to_numpy(float)
    return values[:, values.std(axis=0) > 0], y[X.index].cat.codes.to_numpy() % 2


def list_budgets(column_count):
    fractions = np.arange(1, 6) / 6
    budgets = column_count * fractions if column_count <= 100 else column_count**fractions
    return np.ceil(budgets).astype(int).tolist()


def fit_lightgbm(X, y):
    params = {"min_child_samples": min(20, len(y) // 8), "importance_type": "gain"}
    return lightgbm.LGBMClassifier(n_jobs=1, verbose=-1, **params).fit(X, y)


def score_by_f_test(X, y):
    return np.nan_to_num(feature_selection.f_classif(X, y)[0])


def score_by_enet_path(X, y):
    path = linear_model.enet_path(scale(X), scale(y), alphas=25, eps=0.01, tol=1e-3, max_iter=200)
    return np.abs(path[1]).mean(axis=1) + 1e-9 * score_by_f_test(X, y)


def score_by_recipe(name, X, y):
    k = list_budgets(X.shape[1])[-1]
    return -recipe(name, stop__k=k, random_state=0, n_jobs=1).fit(X, y).ranking_


SCORERS = {
    "rank": lambda X, y: score_by_recipe("rank", X, y),
    "f_test": score_by_f_test,
    "forest": lambda X, y: (
        ensemble.RandomForestClassifier(random_state=0).fit(X, y).feature_importances_
    ),
    "gain": lambda X, y: fit_lightgbm(X, y).feature_importances_ + 1e-9 * score_by_f_test(X, y),
    "elastic_net": score_by_enet_path,
    "mrmr": lambda X, y: score_by_recipe("mrmr", X, y),
}


def compute_errors(X, y, train, test):
    Z = StandardScaler().fit(X[train]).transform(X).clip(-8, 8)
    linear = linear_model.LogisticRegression(max_iter=200).fit(Z[train], y[train])
    outputs = linear.predict_proba(Z[test]), fit_lightgbm(X[train], y[train]).predict_proba(X[test])
    return [1 - roc_auc_score(y[test], probabilities[:, 1]) for probabilities in outputs]


def bench_win_rates():
    errors, seconds = {name: [] for name in SCORERS}, {name: [] for name in SCORERS}
    for X, y in map(load_binary_problem, TABLES):
        for train, test in StratifiedKFold(3, shuffle=True, random_state=0).split(X, y):
            for name, scorer in SCORERS.items():
                start = time.process_time()
                order = np.argsort(-scorer(X[train], y[train]), kind="stable")
                seconds[name].append(time.process_time() - start)
                for budget in list_budgets(X.shape[1]):
                    errors[name] += compute_errors(X[:, np.sort(order[:budget])], y, train, test)
    errors = pd.DataFrame(errors)
    for name in SCORERS:
        win_rate = (1 + np.sign(errors[name] - errors["rank"]).mean()) / 2
        yield {"against": name, "win rate": win_rate, "mean seconds": np.mean(seconds[name])}


if __name__ == "__main__":
    require_data()
    warnings.simplefilter("ignore")
    print_table("win_rates", list(bench_win_rates()))
