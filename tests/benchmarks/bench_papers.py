"""The three papers' methods: python tests/benchmarks/bench_papers.py [JOB...]

The MIC jobs need $MINEPY_PYTHON, an interpreter that has minepy 1.2.6, such as conda-forge's.
"""

import os
import sys
import tempfile
import time
from functools import partial
from pathlib import Path
from unittest import mock

import numpy as np
from common import load_table, print_table, require_data, run_isolated, run_peer, time_job
from sklearn.datasets import load_breast_cancer
from sklearn.ensemble import RandomForestClassifier
from sklearn.model_selection import StratifiedKFold, StratifiedShuffleSplit, cross_validate
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from fsframe import recipe
from fsframe_plugins.measures import mic_matrix


def run_minepy(table, n_columns):
    """Return random columns of `table`, minepy's seconds per pair, and its MIC values."""
    X = load_table(table)[0].sample(n_columns, axis="columns", random_state=0).to_numpy(float)
    with tempfile.TemporaryDirectory() as directory:
        np.save(path := Path(directory) / "columns.npy", np.ascontiguousarray(X.T))
        peer = run_peer(os.environ["MINEPY_PYTHON"], "peer_minepy.py", path)
    return X, peer["seconds"] / len(peer["values"]), np.array(peer["values"])


def bench_mic():
    for table, n_columns in [("tox_171", 100), ("sonar", 60), ("isolet", 16)]:
        X, peer_seconds, values = run_minepy(table, n_columns)
        error = np.abs(mic_matrix(X)[np.triu_indices(n_columns, 1)] - values).max()
        serial, parallel = (
            time_job(lambda _, X=X, n=n: len(mic_matrix(X, n_jobs=n)), 3)["seconds"] / len(values)
            for n in (1, 2)
        )
        times = {"minepy (µs a pair)": peer_seconds * 1e6, "fsframe, one core": serial * 1e6}
        ratios = {"ratio": peer_seconds / serial, "two cores over one": serial / parallel}
        yield {"table": table, **times, **ratios, "largest difference": error}


def time_mic(X):
    mic_matrix(X[:20, :2])
    start = time.process_time()
    values = mic_matrix(X, n_jobs=1)[np.triu_indices(X.shape[1], 1)]
    return (time.process_time() - start) / len(values), values


def bench_mic_avx2():
    """Measure CPU time on one core, with the kernel compiled natively and for AVX2 only."""
    features = "+avx,+avx2,+bmi,+bmi2,+f16c,+fma,+lzcnt,+movbe,+popcnt,+sse4.2"
    haswell = {"NUMBA_CPU_NAME": "haswell", "NUMBA_CPU_FEATURES": features}
    with tempfile.TemporaryDirectory() as cache:
        for table, n_columns in [("tox_171", 50), ("sonar", 40), ("isolet", 10)]:
            X, peer_seconds, expected = run_minepy(table, n_columns)
            native_time, _ = run_isolated(time_mic, X)["result"]
            with mock.patch.dict(os.environ, haswell, NUMBA_CACHE_DIR=cache):
                avx2_time, values = run_isolated(time_mic, X)["result"]
            times = {"minepy (µs a pair)": peer_seconds, "native": native_time, "AVX2": avx2_time}
            yield {
                "table": table,
                **{name: f"{1e6 * seconds:,.0f}" for name, seconds in times.items()},
                "ratio": peer_seconds / avx2_time,
                "largest difference": np.abs(values - expected).max(),
            }


def count_selected(name, X, y, seed=0):
    return recipe(name, random_state=seed).fit(X, y).get_support().sum()


def fit_chowdary(name):
    return count_selected(name, *load_table("chowdary"))


def bench_chowdary():
    all_pairs = run_minepy("chowdary", 100)[1] * 22_283 * 22_282 / 2
    for name in ("sommb", "rae-pfs"):
        run = run_isolated(fit_chowdary, name)
        yield {"recipe": name, **run, "minepy's all pairs over it": all_pairs / run["seconds"]}


def evaluate_nested(selector, X, y, model, cv):
    """Return the nested cross-validation accuracy, its standard error and the mean size."""
    runs = cross_validate(make_pipeline(selector, *model), X, y, cv=cv, return_estimator=True)
    mean_size = np.mean([pipeline[0].get_support().sum() for pipeline in runs["estimator"]])
    scores = 100 * runs["test_score"]
    return scores.mean(), scores.std(ddof=1) / len(scores) ** 0.5, mean_size


def evaluate_half_splits(selector, table, n_splits):
    """Evaluate by SOMMB's protocol: 50/50 splits and standardised 5-NN."""
    cv = StratifiedShuffleSplit(n_splits, test_size=0.5, random_state=0)
    model = [StandardScaler(), KNeighborsClassifier()]
    return evaluate_nested(selector, *load_table(table), model, cv)


def bench_sampled_means():
    for table in ("colon", "lung_discrete", "musk1"):
        row = {"table": table}
        for name, exact in [("exact", True), ("sampled", False)]:
            selector = recipe(
                "sommb", redundancy__exact=exact, redundancy__max_pairs=0, random_state=0
            )
            row[name] = "{:.1f} ± {:.1f}".format(*evaluate_half_splits(selector, table, 20))
        yield row


def bench_rae():
    tables = ["pima_diabetes", "breast_cancer", "sonar", "ionosphere", "spambase", "prostate_ge"]
    for table in tables:
        X, y = (
            load_breast_cancer(return_X_y=True) if table == "breast_cancer" else load_table(table)
        )
        sizes = [count_selected("rae-pfs", X, y, seed) for seed in range(10)]
        row = {"table": table, "kept, ten seeds": f"{min(sizes)}–{max(sizes)}"}
        for name in ("rae-pfs", "boruta"):
            model = [RandomForestClassifier(random_state=0)]
            cv = StratifiedKFold(10, shuffle=True, random_state=0)
            accuracy, _, mean_size = evaluate_nested(recipe(name, random_state=0), X, y, model, cv)
            row |= {f"{name}: kept": mean_size, f"{name}: accuracy": accuracy}
        yield row


def run_backward_search(X, y):
    """Run WRFFS's search as a scikit-learn loop, with the cheaper impurity ranking."""
    columns, scores = list(range(X.shape[1])), {}
    while columns:
        forest, cv = RandomForestClassifier(100), StratifiedKFold(10, shuffle=True)
        runs = cross_validate(forest, X[:, columns], y, cv=cv, return_estimator=True, n_jobs=2)
        scores[len(columns)] = runs["test_score"].mean()
        del columns[runs["estimator"][runs["test_score"].argmax()].feature_importances_.argmin()]
    return max(sorted(scores), key=scores.get)


def bench_wrffs():
    for table in ("sonar", "ionosphere"):
        X, y = (part.to_numpy() for part in load_table(table))
        seconds = time_job(partial(count_selected, "wrffs", X, y), 3)["seconds"]
        baseline = time_job(lambda _, X=X, y=y: run_backward_search(X, y), 1)["seconds"]
        times = {"scikit-learn (s)": baseline, "fsframe (s)": seconds}
        yield {"table": table, **times, "ratio": baseline / seconds}


if __name__ == "__main__":
    require_data()
    for job in sys.argv[1:] or ["mic", "mic_avx2", "chowdary", "sampled_means", "rae", "wrffs"]:
        print_table(job, list(globals()[f"bench_{job}"]()))
