"""Time fast-select on a saved table, in the peer environment: METHOD TABLE.npz"""

import json
import sys
import warnings

import fast_select
import numpy as np
from common import time_job

METHODS = {
    "relieff": lambda: fast_select.ReliefF(n_features_to_select=10, n_neighbors=10, backend="cpu"),
    "mrmr": lambda: fast_select.mRMR(n_features_to_select=10, backend="cpu"),
    "cfs": lambda: fast_select.CFS(backend="cpu"),
}

warnings.simplefilter("ignore")
make_selector, table = METHODS[sys.argv[1]], np.load(sys.argv[2])
X, y = table["X"], table["y"]
make_selector().fit(X[:, :30].copy(), y)  # warm up
print(json.dumps(time_job(lambda _: make_selector().fit(X, y).transform(X).shape[1], 3)))
