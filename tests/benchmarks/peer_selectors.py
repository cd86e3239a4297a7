"""Time a peer on a saved table, in the peer environment: python peer_selectors.py JOB TABLE.npz"""

import json
import sys
import warnings

import numpy as np
from common import time_job


def run_bankai(X, y):
    from bankai_boruta import BankaiBoruta

    return BankaiBoruta(random_state=0).fit(X, y).support_


def run_borutapy(X, y):
    from boruta import BorutaPy
    from sklearn.ensemble import RandomForestClassifier

    forest = RandomForestClassifier(max_depth=5, n_jobs=2)
    return BorutaPy(forest, n_estimators="auto", random_state=0).fit(X, y).support_


def run_hidimstat(X, y):
    from hidimstat import ModelXKnockoff

    model = ModelXKnockoff(random_state=0, n_jobs=2)
    model.fit_importance(X, y)
    return model.fdr_selection(0.1)


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    job, table = globals()[f"run_{sys.argv[1]}"], np.load(sys.argv[2])
    X, y = table["X"], table["y"]
    if job is not run_borutapy:  # warm up; BorutaPy is slow on any table and compiles nothing
        job(X[:60, :12], y[:60])
    print(json.dumps(time_job(lambda _: np.sum(job(X, y)), 1)))
