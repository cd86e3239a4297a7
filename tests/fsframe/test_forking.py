"""A forked child can run what its parent has run."""

import multiprocessing
import sys

import numpy as np
import pytest
from sklearn.neighbors import KNeighborsClassifier
from threadpoolctl import threadpool_limits

from fsframe import compare

pytestmark = [
    pytest.mark.skipif(sys.platform != "linux", reason="requires fork"),
    pytest.mark.filterwarnings("ignore:.*multi-threaded, use of fork:DeprecationWarning"),
]


def run_in_forked_child(function):
    """Return the child's exit code, or None if it has not exited within the timeout."""
    child = multiprocessing.get_context("fork").Process(target=function)
    child.start()
    child.join(timeout=120)
    exit_code = child.exitcode
    child.kill()
    return exit_code


def test_child_runs_openmp_after_its_parent(monkeypatch):
    X = np.random.default_rng(0).normal(size=(600, 20))
    model = KNeighborsClassifier(algorithm="brute").fit(X, X[:, 0] > 0)
    monkeypatch.setenv("OMP_NUM_THREADS", "2")
    with threadpool_limits(2, "openmp"):
        expected = model.predict(X)
        assert run_in_forked_child(lambda: np.testing.assert_equal(model.predict(X), expected)) == 0
        assert (model.predict(X) == expected).all()


def test_child_compares_after_its_parent_started_worker_processes(table):
    def run_comparison():
        comparison = compare(*table, ["relevant"], cv=2, models=["naive_bayes"], n_jobs=2)
        assert comparison.failures.empty

    run_comparison()
    assert run_in_forked_child(run_comparison) == 0
