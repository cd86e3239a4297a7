"""On a real Dask cluster of two worker processes, on loopback."""

import gc
import json
import logging
import os
import signal
import time

import dask.dataframe as dd
import distributed
import joblib
import numpy as np
import pandas as pd
import pyarrow.dataset as ds
import pytest

from fsframe import Selector, benchmark, recipe
from fsframe_plugins.measures import mic_matrix


@pytest.fixture(scope="module")
def client():
    options = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
    options |= {"scheduler_kwargs": {"dashboard": False}, "silence_logs": logging.CRITICAL}
    with (
        distributed.LocalCluster(n_workers=2, threads_per_worker=1, **options) as cluster,
        distributed.Client(cluster) as client,
    ):
        yield client


@pytest.fixture
def tall_data():
    X = np.random.default_rng(0).normal(size=(1500, 60))
    return X, X[:, 0] + X[:, 1] > 0


def test_remote_trees_mic_and_folds_match_local_results(client, table, tall_data):
    frame = pd.DataFrame(tall_data[0][:, :8]), tall_data[1]

    def iter_results():
        yield (
            recipe("boruta", importance__n_trees=20, stop__max_rounds=12, random_state=0)
            .fit(*table)
            .result_
        )
        yield recipe("fcbf-mic", redundancy__max_rows=300, random_state=0).fit(*tall_data).result_
        yield recipe("prune", stop__estimator="linear", random_state=0).fit(*frame).result_
        yield mic_matrix(table[0]).tolist()
        comparison = benchmark({"table": table}, "relevant", models=["knn"], n_jobs=1)
        yield comparison.table.query("metric != 'seconds'").to_csv()

    remote = iter_results()
    for local in iter_results():
        with joblib.parallel_config(backend="dask"), distributed.get_task_stream(client) as stream:
            assert next(remote) == local
        assert len(stream.data) >= 4


def test_table_is_scattered_once_per_fit(client, tall_data, monkeypatch):
    sent, scatter = [], client.scatter
    monkeypatch.setattr(
        client, "scatter", lambda data, **kw: sent.extend(data.values()) or scatter(data, **kw)
    )
    with joblib.parallel_config(backend="dask"):
        rounds = (
            recipe("boruta", importance__n_trees=20, stop__max_rounds=15)
            .fit(*tall_data)
            .result_.history
        )
        assert len(rounds) > 10
        assert [array.shape for array in sent if array.nbytes >= 60 * 1500] == [(60, 1500)]
        sent.clear()
        recipe("sommb", importance="su", stop="top_k", redundancy__max_rows=400).fit(*tall_data)
    assert len(sent) > 50
    assert [array.shape for array in sent if array.ndim > 1] == [(61, 399)] * 2


def test_killing_a_worker_mid_run_changes_nothing(client, tall_data, monkeypatch):
    selector = recipe("boruta", importance__n_trees=20, stop__max_rounds=20, random_state=0)
    local, submit, rounds = selector.fit(*tall_data).result_, client.map, []

    def submit_then_kill(*arguments, **options):
        futures = submit(*arguments, **options)
        rounds.append(1)
        if len(rounds) == 2:
            os.kill(next(iter(client.run(os.getpid).values())), signal.SIGKILL)
        return futures

    monkeypatch.setattr(client, "map", submit_then_kill)
    with joblib.parallel_config(backend="dask"):
        assert selector.fit(*tall_data).result_ == local
    assert len(rounds) > 2


def test_the_command_line_takes_a_scheduler(client, cli, table, tmp_path):
    table[0].assign(label=table[1]).to_csv(file := tmp_path / "table.csv", index=False)
    command = ["select", file, "--target", "label", "--recipe", "rf", "--format", "json"]
    with distributed.get_task_stream(client) as stream:
        remote = json.loads(cli(*command, "--scheduler", client.scheduler.address)[1])
    assert stream.data
    assert remote == json.loads(cli(*command)[1])


@pytest.fixture
def dataset_path(tmp_path, monkeypatch):
    """A Parquet data set of six partitions, forced onto the out-of-core path."""
    monkeypatch.setenv("FSFRAME_MAX_CELLS", "1")
    frame = pd.DataFrame(np.random.default_rng(0).normal(size=(12_000, 5)), columns=[*"abcde"])
    frame["y"] = frame.a + frame.pop("e")
    dd.from_pandas(frame, 6).to_parquet(tmp_path)
    return tmp_path


def test_remote_streaming_matches_local_results_if_a_worker_dies(client, dataset_path):
    selector, marker = Selector(random_state=0), dataset_path / "_marker"
    local = selector.fit(dataset_path, "y").result_
    assert (local.n_rows, local.selected) == (12_000, ["a"])
    with joblib.parallel_config(backend="dask"), distributed.get_task_stream(client) as stream:
        assert selector.fit(dataset_path, "y").result_ == local
        in_memory = ds.dataset(ds.dataset(dataset_path).to_table())  # not picklable
        assert selector.fit(in_memory, "y").result_.selected == ["a"]
    assert len(stream.data) >= 18

    def kill_worker_once(partition):
        if partition.index[0] == 8000 and not marker.exists():
            marker.touch()
            os.kill(os.getpid(), signal.SIGKILL)
        return partition

    frame = dd.read_parquet(dataset_path)
    assert selector.fit(frame.map_partitions(kill_worker_once, meta=frame), "y").result_ == local
    assert marker.exists()


def test_a_cluster_without_workers_starts_one(table):
    selector = recipe("boruta", importance__n_trees=20, stop__max_rounds=20, random_state=0)
    options = {"dashboard_address": None, "processes": False}
    with distributed.LocalCluster(n_workers=0, threads_per_worker=1, **options) as cluster:
        cluster.adapt(minimum=0, maximum=1, interval="50ms", wait_count=100)
        with distributed.Client(cluster) as adaptive_client, joblib.parallel_config(backend="dask"):
            remote = selector.fit(*table).result_
            assert adaptive_client.nthreads()
    assert remote == selector.fit(*table).result_


def test_workers_release_data_after_a_fit(client, tall_data):
    with joblib.parallel_config(backend="dask"):
        recipe("rf").fit(*tall_data)

    def count_cached_functions():
        from fsframe.runtime import cluster

        return len(cluster._function_cache)

    for _ in range(100):
        gc.collect()
        if not (leaked := any(client.run(count_cached_functions).values()) or client.who_has()):
            break
        time.sleep(0.1)
    assert not leaked
