"""Time a Rust peer, in the peer environment: python peer_rust.py JOB TABLE SEEDS."""

import json
import sys

import numpy as np
from common import REGRESSION_TABLES, load_table, time_job

N_THREADS = 2


def run_forest(X, y, table, seed):
    import pyfru

    is_regression = table in REGRESSION_TABLES
    cls = pyfru.RandomForestRegressor if is_regression else pyfru.RandomForestClassifier
    model = cls(500, save_forest=False, calculate_importance=True, seed=seed, threads=N_THREADS)
    model.fit(X, y)
    return len(model.importance())


def run_boruta(X, y, table, seed):
    from boruta_fru import Boruta

    model = Boruta(seed=seed, threads=N_THREADS)
    model.fit(X, y)
    return int((np.asarray(model.final_decision()) == "Confirmed").sum())


def run_extra_trees(X, y, table, seed):
    from bankai_boruta import BankaiBoruta

    return int(BankaiBoruta(random_state=seed).fit(X, y).support_.sum())


if __name__ == "__main__":
    job, table, n_seeds = globals()[f"run_{sys.argv[1]}"], sys.argv[2], int(sys.argv[3])
    X, y = load_table(table)
    job(X.iloc[::10, :10], y.iloc[::10], table, 0)  # warm up
    print(json.dumps(time_job(lambda seed: job(X, y, table, seed), n_seeds)))
