"""Forward-chaining splits: train on the past, and test on the times that follow."""

import numpy as np

from fsframe.data.arrays import Index
from fsframe.errors import InputError
from fsframe.kernels import Array


def split_by_time(order: Index, gap_ends: Index, n_folds: int) -> list[tuple[Index, Index]]:
    """Test on up to `n_folds` consecutive blocks of times, each of about the same length.

    A row trains the folds that start after its entry of `gap_ends`.
    """
    times = np.unique(order)
    times = times[times.searchsorted(gap_ends.min(), "right") - 1 :]  # all but one can be tested
    if len(times) < 2:
        cause = "all rows have the same time"
        if (gap_ends > order).any():
            cause = "gap covers all times after the first"
        raise InputError(f"order_by: no split into earlier and later rows exists, since {cause}")
    return [
        (np.flatnonzero(gap_ends < block[0]), np.flatnonzero(np.isin(order, block)))
        for block in np.array_split(times, min(n_folds + 1, len(times)))[1:]
    ]


def is_subject_level(y: Array, groups: Index) -> bool:
    """Return whether `y` is constant in most subjects that have several rows.

    Subjects that never leave the commonest value do not count: of a rare event, most do not.
    """
    codes = np.unique(y, return_inverse=True)[1]
    subjects = np.unique(groups, return_inverse=True)[1]
    reference = np.empty(subjects.max() + 1, np.intp)
    reference[subjects] = codes
    varies = np.bincount(subjects, codes != reference[subjects]) > 0
    is_counted = varies | ((np.bincount(subjects) > 1) & (reference != np.bincount(codes).argmax()))
    return bool(2 * varies.sum() <= is_counted.sum())


def separate_subjects(train: Index, test: Index, groups: Index, seed: int) -> tuple[Index, Index]:
    """Assign each subject that is on both sides to one of them, at random and in equal numbers."""
    shared = np.random.default_rng(seed).permutation(np.intersect1d(groups[train], groups[test]))
    return train[~np.isin(groups[train], shared[::2])], test[~np.isin(groups[test], shared[1::2])]
