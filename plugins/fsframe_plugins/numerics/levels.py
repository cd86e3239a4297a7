"""Pool or separate the rare levels of high-cardinality categorical columns."""

import numpy as np
import pandas as pd

from fsframe import Mask, Table
from fsframe.kernels import Array

MIN_LEVEL_SIZE, BIN_BUDGET = 40, 10  # empirical: trades overfitting against resolution


def pool_rare_levels(bins: Array, categorical: Mask) -> Array:
    """Pool levels below MIN_LEVEL_SIZE, in place, into what others leave of BIN_BUDGET bins."""
    for j in np.flatnonzero(categorical):
        sizes = np.bincount(bins[j])
        small = 1 + np.flatnonzero((sizes[1:] < MIN_LEVEL_SIZE) & (sizes[1:] > 0))
        n_pools = max(1, BIN_BUDGET - int(np.count_nonzero(sizes[1:] >= MIN_LEVEL_SIZE)))
        pooled = np.arange(len(sizes), dtype=np.uint8)
        pooled[small] = small[np.arange(len(small)) % n_pools]
        bins[j] = pooled[bins[j]]
    return bins


def split_singletons(column: Table, codes: Array) -> Array:
    """Give a separate code to each of the levels that occur once, which share the last code."""
    rows, codes = np.flatnonzero(codes == np.fmax.reduce(codes)), codes.astype(float)
    if (origin := column.take_rows(rows).origin) is not None and origin.is_frame:
        codes[rows] += pd.factorize(origin.frame().iloc[:, 0].astype(str))[0]
    return codes
