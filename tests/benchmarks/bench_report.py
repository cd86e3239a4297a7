"""Time and size of a wide table's report, and what its summaries add to a fit.

python tests/benchmarks/bench_report.py
"""

import tempfile
import time
import warnings
from pathlib import Path

import numpy as np
import pandas as pd

import fsframe
from fsframe.selection import selector as selector_module

SHAPES = [(200, 20), (200, 20_000), (200, 50_000), (100_000, 100), (1_000_000, 30)]


def add_timer(function, seconds):
    """Wrap `function` so that each call appends its CPU time to `seconds`."""

    def call_timed(*arguments):
        start = time.process_time()
        result = function(*arguments)
        seconds.append(time.process_time() - start)
        return result

    return call_timed


def simulate_study(n_rows, n_columns):
    """Simulate two classes that differ in a tenth of the columns, and in at least 20."""
    rng = np.random.default_rng(0)
    X, y = rng.standard_normal((n_rows, n_columns), np.float32), np.arange(n_rows) % 2
    n_related = max(min(20, n_columns), n_columns // 10)
    X[:, :n_related] += np.outer(y, rng.normal(0, 0.8, n_related))
    return pd.DataFrame(X, columns=[f"ENSG{j:011}" for j in range(n_columns)]), y


def main():
    summary_times, fit_times, report_times = [], [], []
    selector_module.describe_result = add_timer(selector_module.describe_result, summary_times)
    print("| Rows | Columns | Fit, s | Of it summaries, ms | Report, s | Report, MB |")
    print("|---|---|---|---|---|---|")
    fsframe.Selector(n_jobs=1).fit(*simulate_study(200, 20))  # loads the kernels
    for shape in SHAPES:
        X, y = simulate_study(*shape)
        result = add_timer(fsframe.Selector(n_jobs=1).fit, fit_times)(X, y).result_
        with tempfile.TemporaryDirectory() as directory:
            path = Path(directory) / "report.html"
            add_timer(fsframe.write_report, report_times)(result, path)
            size = path.stat().st_size / 1e6
        times = f"{fit_times[-1]:.2f} | {1000 * summary_times[-1]:.0f} | {report_times[-1]:.1f}"
        print(f"| {shape[0]:,} | {shape[1]:,} | {times} | {size:.1f} |", flush=True)


if __name__ == "__main__":
    warnings.simplefilter("ignore", fsframe.EmptySelectionWarning)
    main()
