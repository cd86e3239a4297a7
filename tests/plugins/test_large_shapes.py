"""Sparse tables and many classes."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import sparse, stats
from sklearn.metrics import mutual_info_score

from fsframe import Context, Data, LimitError, Table, recipe
from fsframe_plugins.importance import Clearness, Vip
from fsframe_plugins.measures import information
from fsframe_plugins.measures.information import DiscreteData
from fsframe_plugins.measures.sparse_codes import SparseCodes
from fsframe_plugins.numerics import products


@pytest.fixture(scope="module")
def word_counts():
    """Signed counts with missing values, an empty column, a dense one, and two informative ones."""
    rng = np.random.default_rng(0)
    X = rng.integers(-2, 3, (400, 40)) * (rng.random((400, 40)) < 0.06) * 1.0
    X[:, :2], X[:, 2], X[:, 3] = rng.random((400, 2)) < 0.3, 0, rng.integers(1, 4, 400)
    X[:9, 4] = np.nan
    return X, (X[:, :2].any(axis=1) ^ (rng.random(400) < 0.05)) * 1


@given(st.integers(0, 10**6))
def test_sparse_information_equals_scikit_learn(word_counts, seed):
    rng = np.random.default_rng(seed)
    rows, columns, other = rng.choice(400, 300), rng.permutation(40), rng.integers(7, size=300)
    table = Table.of(sparse.csc_array(word_counts[0])).take(columns).take_rows(rows)
    counts = rng.integers(1, 4, 300)
    actual = DiscreteData.from_data(Data(table, other, 7, counts / counts.mean()), n_bins=10)
    X = np.nan_to_num(word_counts[0][rows][:, columns[:4]], nan=9)
    X = X.repeat(counts, axis=0).astype(int) + 2
    assert isinstance(actual.codes, SparseCodes)
    assert actual.entropies[:4] == pytest.approx([stats.entropy(np.bincount(c)) for c in X.T])
    expected = [mutual_info_score(c, other.repeat(counts)) for c in X.T]
    assert actual.relevance[:4] == pytest.approx(expected, abs=1e-9)


@pytest.mark.parametrize("name", ["mrmr", "jmi", "cmim", "fcbf", "cfs", "ffsg", "iwfs", "ifn"])
def test_a_sparse_table_gives_the_result_of_a_dense_one(word_counts, name):
    X, y = word_counts
    dense, actual = (recipe(name, random_state=0).fit(t, y) for t in (X, sparse.csr_array(X)))
    assert actual.get_support()[:2].all()
    assert (actual.ranking_ == dense.ranking_).all()


def test_only_dense_work_is_size_limited_on_a_sparse_table(word_counts, monkeypatch):
    monkeypatch.setattr(information, "MAX_ENTRIES", 1000)
    X, y = sparse.csr_array(word_counts[0]), word_counts[1]
    for name in ("cmim", "iwfs", "ifn"):
        assert recipe(name).fit(X, y).get_support()[:2].all()
    with pytest.raises(LimitError, match="information measure takes up to 1,000 cells"):
        recipe("ffsg").fit(X, y)


@pytest.fixture(scope="module")
def classes():
    rng = np.random.default_rng(0)
    y, weights = np.arange(600) % 30, rng.uniform(0.5, 1.5, 600)
    X = rng.normal(size=(600, 4)) + rng.normal(size=(30, 4))[y] * [0, 1, 10, 100]
    return Data(Table.of(np.c_[X, y // 2]), y, 30, weights)


def test_clearness_among_many_classes_equals_brute_force(classes):
    X, y, data = classes.table.values(), classes.y, Data(classes.table, classes.y, 30)
    distances = np.abs(X[:, None] - [X[y == cls].mean(axis=0) for cls in range(30)])
    clear = (distances <= distances[np.arange(600), y][:, None]).sum(axis=1) == 1
    assert Clearness().score(data, Context()) == pytest.approx(clear.mean(axis=0))


def test_vip_among_many_classes_equals_that_on_their_indicators(classes, monkeypatch):
    actual = Vip().score(classes, Context())
    monkeypatch.setattr(products, "_MAX_DENSE_CLASSES", 30)
    assert actual == pytest.approx(Vip().score(classes, Context()))


@pytest.mark.parametrize("name", ["rf", "wrffs", "lightgbm-boruta"])
def test_trees_refuse_many_rows_of_many_classes(name):
    X, y = np.random.default_rng(0).normal(size=(21_000, 2)), np.arange(21_000) % 1000
    with pytest.raises(LimitError, match=r"rows of 1,000 classes, not .*Lower max_rows"):
        recipe(name, task="classification").fit(X, y)
