"""The surrogates of `prune`, each against an independent implementation."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import sparse, stats
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.tree import DecisionTreeRegressor

from fsframe import Context, Data, Table
from fsframe_plugins.numerics.bins import BinnedTable
from fsframe_plugins.numerics.booster import GAIN, MARGIN, BoosterParams, fit_booster
from fsframe_plugins.stopping.prune.groups import FeatureGroups
from fsframe_plugins.stopping.prune.linear import RIDGE, LinearSurrogate
from fsframe_plugins.stopping.prune.surrogate import SearchData

rngs = st.integers(0, 10**6).map(np.random.default_rng)


@given(rngs, st.booleans())
def test_booster_tree_matches_scikit_learn(rng, is_sparse):
    X = rng.integers(-3, 4, (300, 4)) * (rng.random((300, 4)) < [1, 1, 0.3, 0.3])
    y, weights = X[:, 0] * X[:, 2] + rng.normal(size=300), rng.uniform(0.5, 2, 300)
    table = Table.of(sparse.csc_array(X) if is_sparse else X)
    bins = BinnedTable.from_table(table, 31).take_columns(np.arange(4))
    raw, rows = np.zeros(300), np.arange(300)
    params = BoosterParams(1, 4, 1.0, 1e-9, 1e-3, False)
    gains = fit_booster(bins, y, weights, (rows, rows[:0]), raw, params, np.ones(4))
    tree = DecisionTreeRegressor(max_leaf_nodes=4).fit(X, y, weights)
    assert raw == pytest.approx(tree.predict(X), abs=1e-4)
    before = weights @ np.square(y - np.average(y, weights=weights))
    assert gains[GAIN].sum() == pytest.approx(before - weights @ np.square(y - raw), rel=1e-4)


def test_duplicate_has_no_margin_and_test_rows_are_not_fitted():
    x = np.arange(100.0) % 10
    bins = BinnedTable.from_table(Table.of(np.c_[x, x]), 31).take_columns(np.arange(2))
    y, raw, rows = np.r_[x[:80] > 4, np.full(20, 9.0)], np.zeros(100), np.arange(100)
    params = BoosterParams(1, 2, 1.0, 1e-9, 1e-3, False)
    gains = fit_booster(bins, y, np.ones(100), (rows[:80], rows[80:]), raw, params, np.ones(2))
    assert raw == pytest.approx(1.0 * (x > 4), abs=1e-5)
    assert (gains[GAIN].sum(), gains[MARGIN].sum()) == pytest.approx((20, 0), abs=1e-3)


def test_linear_surrogate_loss_matches_aic(table):
    X, y = stats.zscore(table[0].to_numpy()), (table[1] ^ (np.arange(200) % 5 == 0)).to_numpy(int)
    data, subset = Data(Table.of(X), y, 2), np.array([0, 2, 7])
    groups = FeatureGroups.from_data(data, np.arange(8), None)
    surrogate = LinearSurrogate(SearchData(data, groups, Context()))
    p = LogisticRegression(C=1 / RIDGE).fit(X[:, subset], y).predict_proba(X[:, subset])
    expected = -np.log(p[np.arange(200), y]).sum() + 4
    assert surrogate.compute_loss(subset) == pytest.approx(expected, abs=0.3)


def test_linear_surrogate_predicts_subsets_as_ridge_does(table):
    X = stats.zscore(table[0].to_numpy())
    y, rows = stats.zscore(X[:, 0] + X[:, 1] * X[:, 2]), np.arange(200)
    data, subsets = Data(Table.of(X), y, 0), [np.array([0, 1, 2]), np.array([1, 5])]
    groups = FeatureGroups.from_data(data, np.arange(8), None)
    surrogate = LinearSurrogate(SearchData(data, groups, Context()))
    predictions = surrogate.predict_subsets(subsets, (rows[:150], rows[150:]))
    for subset, [raw] in zip(subsets, predictions, strict=True):
        expected = Ridge(RIDGE).fit(X[:150, subset], y[:150]).predict(X[150:, subset])
        assert raw == pytest.approx(expected, abs=1e-5)
