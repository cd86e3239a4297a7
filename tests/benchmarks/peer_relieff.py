"""Print the scores of fast-select's ReliefF on saved tables, in the peer environment: TABLE.npz…"""

import json
import sys

import numpy as np
from fast_select import ReliefF

selector = ReliefF(n_features_to_select=2, n_neighbors=10, backend="cpu")
tables = map(np.load, sys.argv[1:])
print(json.dumps([selector.fit(t["X"], t["y"]).feature_importances_.tolist() for t in tables]))
