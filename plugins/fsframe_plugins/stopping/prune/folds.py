"""Choose the validation folds: no more than the precision of a paired difference needs."""

import numpy as np

from fsframe import Data, Index, InputError, Task
from fsframe.validation import Split

SMALL_TABLE_ROWS = 1000  # below this, 5 folds are cheap and train on more rows than 3
_MIN_TEST_UNITS, _MIN_TEST_EVENTS = 600, 150  # they trade the precision of the size for time
_MIN_TIME_FOLDS = 2  # so that no single period decides


def make_splits(data: Data, n_folds: int | None, seed: int) -> list[Split]:
    """With no `n_folds` and no `cv`, use only the last folds if they test enough rows."""
    design = data.table.design
    splits = data.splits(seed, n_folds or (5 if len(data.y) < SMALL_TABLE_ROWS else 3))
    if not all(len(train) and len(test) for train, test in splits):
        raise InputError("cv: a split has no training rows, or no test rows")
    if n_folds is None and design.cv is None:
        for count in range(1 if design.order is None else _MIN_TIME_FOLDS, len(splits)):
            if _is_sufficient(data, np.concatenate([test for _, test in splits[-count:]])):
                return splits[-count:]
    return splits


def _is_sufficient(data: Data, rows: Index) -> bool:
    """Count the rows or subjects, and those in the rarest class or with an event."""
    subjects = data.table.design.groups
    units = rows if subjects is None else subjects[rows]
    masks = [data.y[rows] == label for label in range(data.n_classes)]
    if data.task == Task.SURVIVAL:
        masks = [data.target.values[rows, 1] > 0]
    has_events = all(len(np.unique(units[mask])) >= _MIN_TEST_EVENTS for mask in masks)
    return has_events and len(np.unique(units)) >= _MIN_TEST_UNITS
