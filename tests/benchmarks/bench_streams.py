"""The default on Parquet parts that it streams, beside the same rows in memory and through Dask.

python tests/benchmarks/bench_streams.py DIRECTORY [--rows 10000000] [local] [dask]

The parts are written to DIRECTORY once: 100 float32 columns, the first five informative.
Each job runs in a fresh process, after a warm-up on a small table.
"""

import argparse
import os
import tempfile
import time
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.dataset as ds
import pyarrow.parquet as pq
from common import print_table, read_peak_megabytes, run_isolated

from fsframe import Selector

N_COLUMNS, N_TRUE, PART_ROWS = 100, 5, 250_000
PROJECTED_ROWS, N_WORKERS = 10**9, 100


def write_part(path, seed, n_rows):
    rng = np.random.default_rng(seed)
    X = rng.standard_normal((N_COLUMNS, n_rows), np.float32)
    y = 0.1 * X[:N_TRUE].sum(axis=0) + rng.logistic(size=n_rows) > 0
    table = pa.table({**{f"x{j}": column for j, column in enumerate(X)}, "target": y})
    pq.write_table(table, temporary_path := path.with_name("_draft"))
    temporary_path.rename(path)


def ensure_parts(directory, n_rows):
    directory.mkdir(parents=True, exist_ok=True)
    paths = [directory / f"{k:04}.parquet" for k in range(max(1, n_rows // PART_ROWS))]
    for seed, path in enumerate(paths):
        if not path.exists():
            write_part(path, seed, PART_ROWS)
    return paths


def fit_and_count(X, y):
    result = Selector(random_state=0).fit(X, y).result_
    n_true = sum(int(name[1:]) < N_TRUE for name in result.selected)
    return {"rows used": result.n_rows, "true": n_true, "false": len(result.selected) - n_true}


def time_call(job, *arguments):
    wall, cpu = time.perf_counter(), time.process_time()
    result = job(*arguments)
    wall, cpu = time.perf_counter() - wall, time.process_time() - cpu
    return {"seconds": wall, "processor seconds": cpu, **result}


def load_kernels(paths):
    """Stream a few rows, so that compilation is not timed."""
    os.environ["FSFRAME_MAX_CELLS"] = "1"
    head = next(pq.ParquetFile(paths[0], buffer_size=2**16, pre_buffer=False).iter_batches(5000))
    with tempfile.TemporaryDirectory() as directory:
        for k in range(4):
            pq.write_table(pa.table(head).slice(k * 1250, 1250), Path(directory) / f"{k}.parquet")
        fit_and_count(directory, "target")
    del os.environ["FSFRAME_MAX_CELLS"]


def time_scan(paths):
    return time_call(lambda: {"rows used": sum(map(len, ds.dataset(paths).to_batches()))})


def time_in_memory(paths):
    load_kernels(paths)
    values = np.empty((N_COLUMNS + 1, PART_ROWS * len(paths)), np.float32)  # held only once
    for path, part in zip(paths, np.hsplit(values, len(paths)), strict=True):
        part[:] = pq.read_table(path).columns
    return time_call(fit_and_count, values[:-1].T, values[-1] > 0)


def time_streamed(paths):
    load_kernels(paths)
    return time_call(fit_and_count, paths, "target")


def read_worker_counters(dask_worker):
    return np.array([time.process_time(), dask_worker.transfer_outgoing_bytes_total])


def time_on_dask(paths, as_frame):
    import dask.dataframe as dd
    import distributed
    import joblib
    import psutil

    # Under half of the table, or of 10,000,000 rows if it has fewer.
    limit = int(0.45 * 4 * N_COLUMNS * PART_ROWS * max(len(paths), 40))
    hosts = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
    with (
        distributed.LocalCluster(2, threads_per_worker=1, memory_limit=limit, **hosts) as cluster,
        distributed.Client(cluster) as client,
        joblib.parallel_config(backend="dask"),
    ):
        load_kernels(paths)
        X = dd.read_parquet(paths) if as_frame else paths
        pids, initial_counters = client.run(os.getpid), client.run(read_worker_counters)
        loopback_bytes = psutil.net_io_counters(pernic=True)["lo"].bytes_sent
        figures = time_call(fit_and_count, X, "target")
        loopback_bytes = psutil.net_io_counters(pernic=True)["lo"].bytes_sent - loopback_bytes
        assert client.run(os.getpid) == pids, "a worker ran out of memory"
        counters = client.run(read_worker_counters)
        worker_seconds, worker_bytes = sum(counters.values()) - sum(initial_counters.values())
        peaks = client.run(read_peak_megabytes)
    return figures | {
        "worker limit (MB)": limit // 10**6,
        "worker peak (MB)": max(peaks.values()),
        "sent by workers (MB)": worker_bytes / 1e6,
        "all loopback traffic (MB)": loopback_bytes / 1e6,
        "worker seconds a part": worker_seconds / len(paths),
    }


def measure_job(name, job, *arguments):
    run = run_isolated(job, *arguments)
    defaults = {"seconds": 0, "processor seconds": 0, "rows used": 0, "true": "", "false": ""}
    return {"work": name, **defaults, **run["result"], "peak (MB)": run["peak (MB)"]}


def bench_local(paths):
    rows = [
        measure_job("pyarrow's scan", time_scan, paths),
        measure_job("in memory", time_in_memory, paths),
        measure_job("streamed", time_streamed, paths),
        measure_job("streamed, a tenth", time_streamed, paths[: max(1, len(paths) // 10)]),
    ]
    print_table("On one machine", rows)
    for clock in "seconds", "processor seconds":
        scan_time, memory_time, stream_time, tenth_time = (row[clock] for row in rows)
        ratio = stream_time / (1.5 * memory_time + 2 * scan_time)
        print(
            f"\nIn {clock}: {ratio:.2f} of 1.5 fits in memory and two scans (target: 1), "
            f"and {stream_time / tenth_time:.1f} times a tenth (target: 11)."
        )


def bench_dask(paths):
    forms = ("files", "Dask frame")
    rows = [measure_job(form, time_on_dask, paths, form != "files") for form in forms]
    print_table("On two workers of one thread; the peak and CPU time are the client's", rows)
    for row in rows:
        seconds = row["worker seconds a part"] * PROJECTED_ROWS / PART_ROWS / N_WORKERS
        print(
            f"\nExtrapolated to {PROJECTED_ROWS:,} rows as {row['work']} on {N_WORKERS} workers: "
            f"{seconds + row['processor seconds']:.0f} s, if storage and scheduler keep up."
        )


if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("directory", type=Path)
    parser.add_argument("--rows", type=int, default=10_000_000)
    parser.add_argument("sections", nargs="*", default=["local", "dask"])
    options = parser.parse_intermixed_args()
    paths = ensure_parts(options.directory, options.rows)
    for section in options.sections:
        {"local": bench_local, "dask": bench_dask}[section](paths)
