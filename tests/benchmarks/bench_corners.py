"""Extreme table shapes: python tests/benchmarks/bench_corners.py TABLE:RECIPE[,RECIPE] ...

The tables are those of bench_sweep.py, and "classes" and "words". A job may end in `:SEED`.
Each fit runs in a fresh process on one thread. Seconds are CPU time; memory excludes the input.
"""

import sys
import time
import warnings
from pathlib import Path

import numpy as np
from bench_sweep import make_problem
from common import print_table, read_peak_megabytes, run_isolated
from scipy import sparse

from fsframe import LimitError, recipe


def make_corner_case(table, seed):
    """Return X, y and the number of informative columns, which come first."""
    rng = np.random.default_rng(seed)
    if table == "classes":
        X, y = rng.standard_normal((100_000, 20), np.float32), rng.integers(1000, size=100_000)
        X[:, :10] += rng.normal(size=(1000, 10))[y]
        return X, np.char.add("c", y.astype(str)), 10
    if table == "words":
        X = sparse.random_array((200_000, 2**18), density=1e-4, rng=rng, format="csc")
        informative = sparse.random_array((200_000, 10), density=0.05, rng=rng, format="csc")
        X = sparse.hstack([informative, X[:, 10:]], "csr")
        X.data = np.ceil(3 * X.data)
        return X, (informative.sum(axis=1) > 0) ^ (rng.random(200_000) < 0.1), 10
    return *make_problem(table), 20


def measure_fit(table, name, seed):
    warnings.simplefilter("ignore")
    selector = recipe(name, random_state=seed, n_jobs=1, verbose=-1)
    selector.fit(*make_problem("tiny"))  # loads the libraries
    X, y, n_true = make_corner_case(table, seed)
    Path("/proc/self/clear_refs").write_text("5")
    initial_peak, start = read_peak_megabytes(), time.process_time()
    try:
        support = selector.fit(X, y).get_support()
        outcome = f"{support[:n_true].sum()} true, {support[n_true:].sum()} false"
    except LimitError:
        outcome = "refused"
    seconds, megabytes = time.process_time() - start, read_peak_megabytes() - initial_peak
    return {"recipe": name, "seconds": seconds, "MB": megabytes, "kept": outcome}


if __name__ == "__main__":
    for job in sys.argv[1:]:
        table, names, seed = [*job.split(":"), 0][:3]
        runs = [run_isolated(measure_fit, table, name, int(seed)) for name in names.split(",")]
        print_table(table, [run["result"] for run in runs])
