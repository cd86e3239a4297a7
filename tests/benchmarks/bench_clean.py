"""`clean` beside feature-engine, its memory on a wide table, and `vif` beside statsmodels.

Usage: bench_clean.py [peer] [memory] [vif]; all by default. Every job runs on one thread.
"""

import os
import sys
import time
from pathlib import Path

import numpy as np
import pandas as pd
from common import print_table, read_peak_megabytes, require_data, run_isolated
from threadpoolctl import threadpool_limits

from fsframe import Selector, recipe

MAX_CORRELATION, MAX_VIF = 0.95, 10


def measure_job(job, *arguments):
    """Return the CPU seconds of `job(*arguments)`, and its output."""
    start, output = time.process_time(), job(*arguments)
    return time.process_time() - start, output


def load_tables():
    sys.path.insert(0, str(Path(os.environ["FSFRAME_DATA"]).parent))
    from datasets import load_study, make_churn_table

    return {
        "secom": load_study("secom").drop(columns=["time", "fail"]),
        "churn": make_churn_table().drop(columns=["household", "snapshot", "churn"]),
    }


def select_with_clean(X):
    return list(recipe("clean", n_jobs=1).fit(X).get_feature_names_out())


def select_with_feature_engine(X):
    from feature_engine import selection
    from sklearn.pipeline import make_pipeline

    filters = make_pipeline(
        selection.DropConstantFeatures(missing_values="ignore"),
        selection.DropDuplicateFeatures(),
        selection.DropCorrelatedFeatures(method="spearman", threshold=MAX_CORRELATION),
    )
    return list(filters.fit_transform(X))


def compare_with_feature_engine():
    rows = []
    for name, X in load_tables().items():
        select_with_clean(X.iloc[:200, :40])  # loads the kernels and the modules
        select_with_feature_engine(X.iloc[:200, :40])
        seconds, kept = measure_job(select_with_clean, X)
        peer_seconds, peer_kept = measure_job(select_with_feature_engine, X)
        row = {"table": name, "shape": "{} × {}".format(*X.shape), "clean (s)": seconds}
        row |= {"feature-engine (s)": peer_seconds, "ratio": peer_seconds / seconds}
        rows.append(row | {"kept": len(kept), "kept by feature-engine": len(peer_kept)})
    print_table("clean beside feature-engine", rows)


def fit_wide_table(missing_fraction):
    """Fit 1,000 × 20,000 columns, of which every tenth is a noisy copy of the one before."""
    rng = np.random.default_rng(0)
    X = rng.normal(size=(1000, 20_000))
    for row in X:
        row[1::10] = row[::10] + 0.1 * row[1::10]
        row[rng.random(len(row)) < missing_fraction] = np.nan
    with threadpool_limits(1):
        select_with_clean(X[:, :40])
        before = read_peak_megabytes()
        seconds, kept = measure_job(select_with_clean, X)
    added = read_peak_megabytes() - before
    return {"missing": missing_fraction, "seconds": seconds, "kept": len(kept), "added MB": added}


def measure_memory():
    rows = [run_isolated(fit_wide_table, fraction)["result"] for fraction in (0.0, 0.02)]
    print_table("clean on 1,000 × 20,000, with its peak memory beyond the table", rows)


def select_with_vif(X):
    selector = Selector(redundancy={"use": "vif", "max_vif": MAX_VIF}, stop="keep_all", n_jobs=1)
    return list(selector.fit(X).get_feature_names_out())


def select_with_statsmodels(X):
    from statsmodels.stats.outliers_influence import variance_inflation_factor

    while True:
        design = X.assign(intercept=1.0).to_numpy()
        vifs = pd.Series([variance_inflation_factor(design, j) for j in range(X.shape[1])], list(X))
        if vifs.max() <= MAX_VIF:
            return list(X)
        X = X.drop(columns=vifs.idxmax())


def compare_with_statsmodels():
    X = load_tables()["secom"].astype(float)
    X = X.fillna(X.median()).loc[:, X.nunique() > 10].iloc[:, :100]
    select_with_vif(X.iloc[:, :5])
    select_with_statsmodels(X.iloc[:, :5])
    seconds, kept = measure_job(select_with_vif, X)
    peer_seconds, peer_kept = measure_job(select_with_statsmodels, X)
    row = {"vif (s)": seconds, "statsmodels (s)": peer_seconds, "ratio": peer_seconds / seconds}
    row |= {"kept": len(kept), "same columns": kept == peer_kept}
    print_table("vif beside statsmodels, on 100 imputed columns of secom", [row])


if __name__ == "__main__":
    require_data()
    parts = {
        "peer": compare_with_feature_engine,
        "memory": measure_memory,
        "vif": compare_with_statsmodels,
    }
    with threadpool_limits(1):
        for part in sys.argv[1:] or parts:
            parts[part]()
