"""Time minepy on one core, in the peer environment: python peer_minepy.py COLUMNS.npy"""

import json
import sys
import time

import numpy as np
from minepy import pstats

columns = np.load(sys.argv[1])
start = time.process_time()
values, _ = pstats(columns)
print(json.dumps({"seconds": time.process_time() - start, "values": values.tolist()}))
