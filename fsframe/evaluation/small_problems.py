"""Small data sets, for any task, on which plugins are checked."""

import attrs
import numpy as np
from scipy import stats

from fsframe.data.data import Data
from fsframe.data.table import Table
from fsframe.data.target import (
    ClassificationTarget,
    MultiOutputTarget,
    OrdinalTarget,
    RegressionTarget,
    Survival,
    Task,
)
from fsframe.kernels import Array


def make_mixed_problem(task: Task) -> Data:
    """Make data with two relevant columns, one with missing values, and one categorical."""
    rng = np.random.default_rng(0)
    X = rng.normal(size=(80, 6))
    signal = X[:, 0] + X[:, 1] + 0.3 * rng.normal(size=80)
    X += 10  # for components that take no negative values
    X[::7, 4], X[:, 5] = np.nan, rng.integers(0, 3, 80)
    table = Table.of(X, categorical=np.arange(6) == 5)
    return _attach_target(table, signal, task)


def _attach_target(table: Table, signal: Array, task: Task) -> Data:
    """Attach a target for `task` that increases with `signal`."""
    ranks = stats.rankdata(signal) / len(signal)
    targets = {
        Task.CLASSIFICATION: ClassificationTarget((signal > 0).astype(np.intp), 2),
        Task.REGRESSION: RegressionTarget(signal),
        Task.ORDINAL: OrdinalTarget((3.999 * ranks).astype(np.intp)),
        Task.SURVIVAL: Survival(np.c_[2 - ranks, np.arange(len(ranks)) % 5 > 0]),
        Task.SEVERAL: MultiOutputTarget(np.c_[signal, signal > 0], np.array([False, True])),
    }
    return Data(table, signal).about(targets[task])


def make_target_pair(task: Task, seed: int) -> list[Data]:
    """Make one table whose target follows column 0, or 1. Columns 2 and 3 are near duplicates."""
    X = np.random.default_rng(seed).normal(size=(120, 6))
    X[:, 2:4] += 3 * X[:, :2]
    table, ranks = Table.of(X + 20), stats.rankdata(X.T[:2], axis=1) / len(X)
    return [_attach_target(table, y - 0.5, task) for y in ranks]


def make_weighting_pair(task: Task, seed: int) -> list[Data]:
    """Give each of the two targets to half of the rows, and either half 99% of the weight."""
    first, second = make_target_pair(task, seed)
    even = np.arange(len(first.y)) % 2 == 0
    values = np.where(even, first.target.values.T, second.target.values.T).T
    mixed = first.about(attrs.evolve(first.target, values=values))
    return [attrs.evolve(mixed, weights=np.where(half, 1.98, 0.02)) for half in (even, ~even)]
