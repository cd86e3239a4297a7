"""ReliefF, mRMR and CFS beside fast-select: python tests/benchmarks/bench_rivals.py

Both sides get the same array. For the information methods it is already discrete.
fast-select 0.3.0 has no FCBF.
"""

import tempfile
from pathlib import Path

import numpy as np
from bench_relevant import PYTHON_PEERS
from common import ensure_peer_python, load_table, print_table, require_data, run_peer, time_job

from fsframe import as_table, recipe

TABLES = ("sonar", "colon", "spambase", "madelon", "optdigits")


def compare_with_peer(method, table):
    X, y = load_table(table)
    X, y = X.to_numpy(float), y.cat.codes.to_numpy().astype(int)
    X = np.ascontiguousarray(X if method == "relieff" else as_table(X).bins(3).T.astype(int) - 1)
    selector = recipe(method, random_state=0, n_jobs=2).fit(X, y)
    timing = time_job(lambda _: selector.fit_transform(X, y).shape[1], 3)
    with tempfile.TemporaryDirectory() as directory:
        np.savez(path := Path(directory) / "table.npz", X=X, y=y)
        python = ensure_peer_python("python", *PYTHON_PEERS)
        peer = run_peer(python, "peer_fast_select.py", method, path)
    times = {"fast-select (s)": peer["seconds"], "fsframe (s)": timing["seconds"]}
    counts = f"{peer['result']:.0f} / {timing['result']:.0f}"
    return {"table": table, **times, "ratio": peer["seconds"] / timing["seconds"], "kept": counts}


if __name__ == "__main__":
    require_data()
    for method in ("relieff", "mrmr", "cfs"):
        print_table(method, [compare_with_peer(method, table) for table in TABLES])
