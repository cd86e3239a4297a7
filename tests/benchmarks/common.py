"""Data loading, timing and output, shared by the benchmarks and the peer scripts.

Peers import this file from separate environments, so it needs only numpy and pandas.
"""

import json
import multiprocessing
import os
import statistics
import subprocess
import sys
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np
import pandas as pd

REGRESSION_TABLES = {"ames"}


def load_table(name):
    """Return X and y of a table in $FSFRAME_DATA, in a form that every peer accepts."""
    directory = Path(os.environ["FSFRAME_DATA"]) / "tables"
    if (directory / f"{name}.npz").exists():
        arrays = np.load(directory / f"{name}.npz")
        X, y = pd.DataFrame(arrays["X"]).add_prefix("x"), pd.Series(arrays["y"].ravel())
    else:
        X = pd.read_parquet(directory / f"{name}.parquet")
        y = X.pop("target")
    if name == "ames":  # pyfru refuses its missing values and panics on its categories
        X = X.drop(columns=["Order", "PID"]).dropna(axis="columns")
        X = X.apply(lambda c: c if c.dtype.kind in "if" else c.factorize(sort=True)[0])
        X = X.astype(float)
    y = y.astype(float) if name in REGRESSION_TABLES else y.astype(str).astype("category")
    return X.copy(), y


def time_job(job, n_seeds):
    """Run `job(seed)` for each seed; return the median seconds and the median result."""
    seconds, results = [], []
    for seed in range(n_seeds):
        start = time.perf_counter()
        results.append(job(seed))
        seconds.append(time.perf_counter() - start)
    return {"seconds": statistics.median(seconds), "result": float(statistics.median(results))}


def run_isolated(job, *arguments):
    """Run a job in a fresh process; return its result, its time and the process's peak memory."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(_measure_job, job, *arguments).result()


def _measure_job(job, *arguments):
    start, result = time.perf_counter(), job(*arguments)
    seconds = time.perf_counter() - start
    return {"seconds": seconds, "result": result, "peak (MB)": read_peak_megabytes()}


def read_peak_megabytes():
    """Return the peak resident memory of this process. Linux only."""
    status = Path("/proc/self/status").read_text()
    return int(status.split("VmHWM:")[1].split()[0]) // 1000


def ensure_peer_python(name, *packages):
    """Return the interpreter of .peers/`name`, created on first use from $PEER_PYTHON."""
    venv = Path(__file__).parents[2] / ".peers" / name
    if not (venv / "ready").exists():
        subprocess.check_call([os.environ.get("PEER_PYTHON", "python3.12"), "-m", "venv", venv])
        subprocess.check_call([venv / "bin/pip", "install", "-q", "pandas", "pyarrow", *packages])
        (venv / "ready").touch()
    return venv / "bin/python"


def run_peer(python, script, *arguments):
    """Run a script of this directory in a peer's environment, and parse the JSON that it prints."""
    command = [python, Path(__file__).with_name(script), *map(str, arguments)]
    return json.loads(subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout)


def print_table(title, rows):
    """Print rows as a Markdown table, with the geometric mean of any ratios."""
    print(f"\n{title}\n\n| {' | '.join(rows[0])} |\n|{'---|' * len(rows[0])}")
    for row in rows:
        fields = (f"{v:.3g}" if isinstance(v, float) else str(v) for v in row.values())
        print(f"| {' | '.join(fields)} |", flush=True)
    if "ratio" in rows[0]:
        print(f"\nGeometric mean: {statistics.geometric_mean(row['ratio'] for row in rows):.3g}")


def require_data():
    if "FSFRAME_DATA" not in os.environ:
        print("Skipped: set FSFRAME_DATA to the directory of data sets.")
        sys.exit()
