from collections import Counter

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from scipy import stats
from sklearn.model_selection import LeaveOneGroupOut

from fsframe import Design

TASKS = np.arange(50)


def test_permutations_are_uniform_and_determined_by_seed_and_task():
    counts = Counter(map(bytes, Design(4).permutations(1, np.arange(4800))))
    assert len(counts) == 24
    assert stats.chisquare(list(counts.values())).pvalue > 0.001
    assert_array_equal(Design(9).permutations(3, [7])[0], Design(9).permutations(3, TASKS)[7])


@pytest.mark.parametrize("role", ["strata", "groups"])
def test_rows_stay_within_strata_and_paired_subjects(role):
    blocks = np.random.default_rng(0).integers(0, 5, 40)
    permuted = Design(40, **{role: blocks}, paired=role == "groups").permutations(0, TASKS)
    assert (blocks[permuted] == blocks).all()
    assert (np.sort(permuted) == np.arange(40)).all()
    assert (permuted != np.arange(40)).mean() > 0.5


def test_whole_subjects_are_permuted_among_similar_sizes():
    sizes = np.r_[[2] * 10, [5] * 10, 6, 7]
    groups = np.random.default_rng(0).permutation(np.repeat(np.arange(22), sizes))
    donors = groups[Design(len(groups), groups=groups).permutations(0, TASKS)]
    for subject in range(22):
        subject_donors = donors[:, groups == subject]
        assert (subject_donors == subject_donors[:, :1]).all()
        assert ((subject_donors < 10) == (subject < 10)).all()
    assert (donors != groups).mean() > 0.8


def test_rows_are_permuted_within_time_blocks():
    order = np.random.default_rng(0).permutation(100)
    distance = np.abs(order[Design(100, order=order).permutations(0, TASKS)] - order)
    assert 0 < distance.max() < 12


def test_bootstrap_draws_whole_subjects():
    assert set(Design(30).bootstrap(0, TASKS).sum(axis=1)) == {30}
    assert (Design(1000).bootstrap(0, TASKS) == 0).mean() == pytest.approx(1 / np.e, abs=0.01)
    counts = Design(30, groups=np.arange(30) // 3).bootstrap(0, TASKS).reshape(50, 10, 3)
    assert (counts == counts[:, :, :1]).all()


def test_splits_cover_the_rows_and_stratify_rare_classes():
    y = np.r_[np.zeros(97, int), 1, 1, 1]
    test_sets = [test for _, test in Design(100).splits(0, 5, y, stratified=True)]
    assert_array_equal(np.sort(np.concatenate(test_sets)), np.arange(100))
    assert sorted(y[test].sum() for test in test_sets) == [0, 0, 1, 1, 1]


def test_splits_keep_subjects_together_and_test_on_the_future():
    groups, order, y = np.arange(60) % 12, np.arange(60)[::-1] // 2, np.arange(60) % 2
    for cv, n_splits in [(None, 4), (3, 3), (LeaveOneGroupOut(), 12)]:
        splits = Design(60, groups=groups, cv=cv).splits(0, 4, y, stratified=True)
        assert len(splits) == n_splits
        assert not any(set(groups[train]) & set(groups[test]) for train, test in splits)
    for train, test in Design(60, order=order).splits(0, 4, y, stratified=True):
        assert order[train].max() < order[test].min()


def test_explicit_splits_are_restricted_to_a_row_subset():
    design = Design(6, cv=[(np.array([0, 1, 2]), np.array([3, 4, 5]))]).take(np.array([5, 0, 2]))
    [(train, test)] = design.splits(0, 5, np.zeros(3), stratified=False)
    assert (train.tolist(), test.tolist()) == ([1, 2], [0])
