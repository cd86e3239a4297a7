"""The false selections of `stability_selection`, and `sequential` beside mlxtend.

python tests/benchmarks/bench_rules.py stability [RUNS [STUDY ...]]
python tests/benchmarks/bench_rules.py sequential
"""

import sys
import time
import warnings
from itertools import product

import numpy as np
from common import print_table, require_data
from sklearn.datasets import load_breast_cancer, load_diabetes
from sklearn.linear_model import LinearRegression, LogisticRegression
from sklearn.model_selection import KFold
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from studies import STUDIES

from fsframe import EmptySelectionWarning, Selector


def measure_stability(n_runs="20", *names):
    """A name that ends in +SHADOWS, such as tox+permute_rows, uses Stabl's threshold."""
    require_data()
    rows = []
    for name in names or ("tox", "prostate", "prostate_null", "tox+permute_rows"):
        study_name, _, shadows = name.partition("+")
        counts = []
        for seed in range(int(n_runs)):
            study = STUDIES[study_name](np.random.default_rng(seed))
            params = {"shadows": shadows or None, "random_state": seed, **study.options}
            selector = Selector(stop="stability_selection", n_jobs=1, **params)
            is_selected = selector.fit(study.X, study.y).get_support()[: len(study.related)]
            counts.append([is_selected[~study.related].sum(), is_selected[study.related].sum()])
        n_false, n_true = np.transpose(counts)
        error = n_false.std(ddof=1) / len(n_false) ** 0.5
        rows.append({"study": name, "false": n_false.mean(), "SE": error, "true": n_true.mean()})
    print_table(f"Mean selections over {n_runs} runs, with the lasso and pfer=1", rows)


def measure_sequential():
    from mlxtend.feature_selection import SequentialFeatureSelector

    logistic = make_pipeline(StandardScaler(), LogisticRegression())
    problems = [
        (load_diabetes, LinearRegression(), "r2"),
        (load_breast_cancer, logistic, "accuracy"),
    ]
    Selector(stop="sequential", n_jobs=1).fit(*load_diabetes(return_X_y=True))  # loads the kernels
    rows = []
    for (load, model, scoring), direction, floating in product(
        problems, ["forward", "backward"], [False, True]
    ):
        X, y = load(return_X_y=True)
        X, splits = X[:, :10], list(KFold(3, shuffle=True, random_state=0).split(X))
        params = {"floating": floating, "scoring": scoring}
        stop = {"use": "sequential", "estimator": model, "k": 5, "direction": direction, **params}
        ours = Selector(stop=stop, cv=splits, n_jobs=1, random_state=0)
        peer = SequentialFeatureSelector(model, 5, direction == "forward", cv=splits, **params)
        seconds, peer_seconds = (measure_fit_seconds(selector, X, y) for selector in (ours, peer))
        rows.append(
            {
                "table": load.__name__.removeprefix("load_"),
                "search": direction + ", floating" * floating,
                "same subset": tuple(ours.get_support(indices=True)) == peer.k_feature_idx_,
                "fsframe (s)": seconds,
                "mlxtend (s)": peer_seconds,
                "ratio": peer_seconds / seconds,
            }
        )
    print_table("CPU seconds to select 5 of 10 columns, on the same 3 folds", rows)


def measure_fit_seconds(selector, X, y):
    start = time.process_time()
    selector.fit(X, y)
    return time.process_time() - start


if __name__ == "__main__":
    warnings.simplefilter("ignore", EmptySelectionWarning)
    {"stability": measure_stability, "sequential": measure_sequential}[sys.argv[1]](*sys.argv[2:])
