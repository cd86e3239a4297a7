"""rae-pfs with its autoencoder on the CPU and on CUDA: python bench_gpu.py [TABLE...]

The tables are the simulated ones of bench_sweep.py, in which the first 20 columns are informative.
"""

import sys
import time

import numpy as np
from bench_sweep import make_problem
from common import print_table, run_isolated

from fsframe import Context, Table, recipe
from fsframe_plugins.shadows import Rae


def time_call(job):
    start = time.perf_counter()
    return job(), time.perf_counter() - start


def time_fits(table, device):
    """Time two fits and the shadows. In a fresh process, the first fit initializes the device."""
    import torch  # noqa: F401

    X, y = make_problem(table)
    selector = recipe("rae-pfs", shadows__device=device, random_state=0, verbose=-1)
    (_, first), (_, second) = (time_call(lambda: selector.fit(X, y)) for _ in range(2))
    rae, context = Rae(device=device), Context(n_jobs=-1)
    _, shadows = time_call(lambda: rae.prepare(Table.of(X), context)(np.arange(1), 0))
    support = selector.get_support()
    times = {"first fit (s)": first, "second (s)": second, "its shadows (s)": shadows}
    return {**times, "true": support[:20].sum(), "false": support[20:].sum()}


if __name__ == "__main__":
    run_isolated(time_fits, "tiny", "cpu")  # compiles the forest
    rows = [
        {"table": table, "device": device, **run_isolated(time_fits, table, device)["result"]}
        for table in sys.argv[1:] or ["tiny", "square", "wide", "tall"]
        for device in ("cpu", "cuda")
    ]
    print_table("rae-pfs", rows)
