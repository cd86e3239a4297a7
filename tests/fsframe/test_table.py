import pickle

import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from numpy.testing import assert_array_equal
from scipy import sparse, stats

from fsframe import Binner, Design, Table

entries = st.one_of(st.floats(allow_infinity=False), st.integers(0, 3).map(float))


def bin_column(column):
    return Table.of(np.asarray(column, float)[:, None]).bins()[0]


@given(arrays(float, st.integers(1, 300), elements=entries, fill=st.nothing()))
def test_bins_are_monotonic_with_a_separate_missing_bin(column):
    bins, present = bin_column(column), ~np.isnan(column)
    assert_array_equal(bins == 0, ~present)
    assert bins.max() <= 63
    ranks = stats.rankdata(column[present], "dense")
    assert (np.diff(bins[present][np.argsort(ranks)].astype(int)) >= 0).all()
    assert len(set(zip(ranks, bins[present], strict=True))) == len(set(ranks))
    if len(set(ranks)) <= 63:
        assert_array_equal(bins[present], ranks)


@given(st.integers(0, 10**6), st.sampled_from([0, 0.5, 0.9, 1]), st.sampled_from([3, 63]))
def test_sparse_columns_get_the_same_bins(seed, zero_fraction, max_bins):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(200, 4)).round(rng.integers(1, 4))
    X *= rng.random(X.shape) >= zero_fraction
    X[:9, 0], X[:, 1] = np.nan, np.abs(X[:, 1])
    assert_array_equal(Table.of(sparse.csc_array(X)).bins(max_bins), Table.of(X).bins(max_bins))


@given(
    st.integers(0, 10**6),
    st.sampled_from([2, 20, 63, 64]),
    st.sampled_from([3, 63]),
    st.sampled_from([np.float32, float]),
)
def test_small_count_fast_path_matches_the_sorting_path(seed, limit, max_bins, dtype):
    rng = np.random.default_rng(seed)
    X = (rng.integers(limit, size=(1100, 5)) * (rng.random((1100, 5)) < 0.6)).astype(dtype)
    X[:9, 0], X[:, 1], X[:, 2], X[-1, 3] = np.nan, X[:, 1].clip(1), np.nan, 0.5
    reference = Table.of(X * 128)
    for table in (Table.of(X), Table.of(sparse.csc_array(X))):
        assert_array_equal(table.bins(max_bins), reference.bins(max_bins))
        assert_array_equal(table.normal_bins().codes, reference.normal_bins().codes)
        assert_array_equal(table.normal_bins().medians * 128, reference.normal_bins().medians)


def test_sparse_batches_match_dense_bins_and_medians(monkeypatch):
    monkeypatch.setattr("fsframe.data.binning.driver._TASK_ENTRIES", 300)
    X = np.random.default_rng(0).normal(size=(200, 9)).clip(0)
    X[:, ::3] = X[:, ::3].round()
    actual, expected = Table.of(sparse.csc_array(X)).normal_bins(), Table.of(X).normal_bins()
    assert_array_equal(actual.codes, expected.codes)
    assert_array_equal(actual.medians, expected.medians)


def test_explicit_zeros_and_duplicate_entries_follow_scipy_semantics():
    X = sparse.csc_array(([1, 0, 2, 1.5, 0.5], [3, 0, 3, 1, 2], [0, 3, 5]), (4, 2))
    assert_array_equal(Table.of(X).bins(), [[1, 1, 1, 2], [1, 3, 2, 1]])
    assert X.nnz == 5


def test_bins_have_equal_frequency_and_zeros_use_one_bin():
    rng = np.random.default_rng(0)
    assert set(np.bincount(bin_column(rng.normal(size=6300)))[1:]) == {100}
    assert set(np.bincount(bin_column(np.r_[np.zeros(9000), rng.random(620)]))[1:]) == {9000, 10}


@given(st.integers(0, 10**6), st.booleans())
def test_views_match_numpy_indexing(seed, is_sparse):
    rng = np.random.default_rng(seed)
    matrix, other = rng.integers(0, 5, (12, 5)).astype(float), rng.normal(size=(12, 2))
    table = Table.of(sparse.csc_array(matrix) if is_sparse else matrix)
    codes, other_codes = table.bins().T, Table.of(other).bins().T
    permutations = np.array([rng.permutation(12) for _ in range(3)])
    permutation, order, rows = rng.permutation(12), rng.permutation(10), rng.integers(0, 12, 7)

    def apply_with_numpy(first, second):
        shadows = np.take_along_axis(first[:, [4, 0, 4]], permutations.T, axis=0)
        return np.hstack([first, second, shadows])[permutation][rows][:, order]

    shadows = table.take(np.array([4, 0, 4])).permute(permutations)
    view = Table.join([table, Table.of(other), shadows]).permute(permutation[None])
    view = view.take_rows(rows).take(order)
    assert_array_equal(view.values(), apply_with_numpy(matrix, other))
    assert_array_equal(view.bins().T, apply_with_numpy(codes, other_codes))
    stored, source, row_maps, row_map = view.view(Binner())
    assert_array_equal(stored[source[:, None], row_maps[row_map]], view.bins())


def test_an_encoding_is_computed_once():
    calls = []

    def negate_block(block):
        calls.append(block.shape)
        return -block

    table = Table.of(np.arange(6.0).reshape(3, 2))
    table.encoded(negate_block)
    assert table.take(np.array([1])).take_rows(np.array([2])).encoded(negate_block) == -5
    assert calls == [(2, 3)]


def test_bins_are_independent_of_dtype_and_memory_layout():
    X = np.random.default_rng(0).integers(0, 120, (5000, 30))
    expected = Table.of(X.astype(float)).bins()
    for dtype in (np.int8, np.float16, np.float32, np.int64):
        for order in "CF":
            assert_array_equal(Table.of(X.astype(dtype, order=order)).bins(), expected)
    assert_array_equal(Table.of((X + 2**30).astype(np.int32)).bins(), expected)


@given(st.integers(0, 10**6), st.booleans())
def test_lazy_permutations_equal_eager_permutations(seed, is_sampled):
    rng = np.random.default_rng(seed)
    table = Table.of(rng.normal(size=(30, 4)), design=Design(30, strata=rng.integers(0, 3, 30)))
    table = table.take_rows(rng.permutation(30)[:25]) if is_sampled else table
    tasks, rows, subset = rng.integers(0, 9, 4), rng.integers(0, 25, 20), rng.integers(0, 20, 9)
    variants = table.shuffle(seed, tasks), table.permute(table.design.permutations(seed, tasks))
    lazy, eager = (Table.join([table, t]).take_rows(rows).take_rows(subset) for t in variants)
    assert_array_equal(lazy.values(), eager.values())
    assert_array_equal(pickle.loads(pickle.dumps(lazy.only(Binner()))).bins(), eager.bins())


def test_table_copies_the_callers_index_arrays():
    table, order, rows = Table.of(np.arange(5.0)[:, None]), np.uint32([[4, 3, 2, 1, 0]]), [1, 2, 3]
    permuted, shuffled = table.permute(order), table.shuffle(0, np.array([0]))
    sample = shuffled.take_rows(rows).take_rows(range(2))
    order[:], rows[:] = 0, [0, 0, 0]
    assert permuted.values().ravel().tolist() == [4, 3, 2, 1, 0]
    assert_array_equal(sample.values(), shuffled.values()[1:3])
