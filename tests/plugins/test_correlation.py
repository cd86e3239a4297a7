"""The filter `correlation`, against pandas and regressions on indicators."""

import numpy as np
import pandas as pd
import pytest
from scipy import sparse

from fsframe import Context, Data, FsframeError, Selector, Table, recipe
from fsframe_plugins.redundancy import Correlation, correlation
from fsframe_plugins.redundancy.pairwise import compute_correlations
from fsframe_plugins.redundancy.ranks import Ranks


def make_values(seed, row_count=120, column_count=30):
    """Return clusters of columns with ties, zeros, copies and several kinds of missingness."""
    rng = np.random.default_rng(seed)
    values = rng.normal(size=(row_count, 4))[:, rng.integers(4, size=column_count)]
    values += rng.normal(size=values.shape) * rng.choice([0, 0.1, 0.3, 1], column_count)
    for column in values.T:
        column[:] = [column, -column, column.round(), column.clip(1) - 1][rng.integers(4)]
        key = [rng.random(row_count), column, -np.abs(column)][rng.integers(3)]
        column[np.argsort(key)[: int(row_count * rng.choice([0, 0, 0.03, 0.3, 0.7]))]] = np.nan
    return values


def compute_spearman(values):
    return pd.DataFrame(values).corr("spearman", min_periods=20).fillna(0).to_numpy()


def group_columns(values, n_jobs=1, **parameters):
    data = Data(Table.of(values), np.zeros(values.shape[0]))
    return Correlation(**parameters).explain_groups(data, Context(n_jobs=n_jobs))


def fit_frame(X, y=None, forced=(), **parameters):
    selector = Selector(redundancy=Correlation(**parameters), stop="keep_all", keep=forced)
    return selector.fit(X, y).result_.to_frame().set_index("feature")


@pytest.fixture
def small_tiles(monkeypatch):
    monkeypatch.setattr(correlation, "_TILE_COLUMNS", 7)
    monkeypatch.setattr(correlation, "_TASK_ENTRIES", 500)


@pytest.mark.parametrize("seed", range(12))
def test_invariants_hold_against_pandas_in_any_column_order(seed, small_tiles):
    values, threshold = make_values(seed), [0.55, 0.81, 0.95][seed % 3]
    expected = abs(signed := compute_spearman(values))
    grouping = group_columns(values, max_correlation=threshold)
    is_kept = grouping.cover == np.arange(30)
    dropped = np.flatnonzero(~is_kept)
    assert np.triu(expected[np.ix_(is_kept, is_kept)], 1).max() <= threshold
    assert is_kept[grouping.cover].all()
    assert expected[dropped, grouping.cover[dropped]].min() > threshold
    np.testing.assert_allclose(
        grouping.details["correlation"][dropped], signed[dropped, grouping.cover[dropped]]
    )
    order = np.random.default_rng(seed).permutation(30)
    permuted = group_columns(values[:, order], n_jobs=2, max_correlation=threshold)
    np.testing.assert_array_equal(
        values[:, order[permuted.cover]], values[:, grouping.cover[order]]
    )


@pytest.mark.parametrize("seed", range(6))
def test_candidates_include_every_pair_above_the_threshold(seed):
    values, columns = make_values(seed), np.arange(30)
    ranks, expected = Ranks.from_table(Table.of(values), Context()), compute_spearman(values)
    for threshold in (0.3, 0.7, 0.9, 0.99):
        candidates = ranks.find_candidates(columns, columns, threshold, 20)
        assert candidates[abs(expected) > threshold].all()
    assert not candidates.all()


def test_sparse_table_gives_the_dense_result_without_densifying(monkeypatch, small_tiles):
    values = make_values(0)
    expected = group_columns(values, max_correlation=0.8)
    monkeypatch.setattr("fsframe.data.table.MAX_DENSE_ENTRIES", 0)
    monkeypatch.delattr(Table, "values")
    grouping = group_columns(sparse.csc_array(values), max_correlation=0.8)
    np.testing.assert_array_equal(grouping.cover, expected.cover)
    assert grouping.reasons == expected.reasons


def test_pair_with_few_shared_rows_is_not_compared():
    values = np.tile(np.arange(100.0)[:, None], 2)
    values[55:, 0] = values[:45, 1] = np.nan
    assert group_columns(values).cover.tolist() == [0, 1]
    assert len(set(group_columns(values, min_shared_rows=10).cover)) == 1


def compute_adjusted_r_squared(response, predictor):
    response = response - response.mean()
    residuals = response - response.groupby(predictor).transform("mean")
    ratio = (residuals**2).to_numpy().sum() / (response**2).to_numpy().sum()
    return 1 - ratio * (len(response) - 1) / (len(response) - predictor.nunique())


@pytest.mark.parametrize("categorical", [(True, True), (True, False), (False, True)])
def test_association_equals_the_smaller_adjusted_r_squared(categorical):
    rng = np.random.default_rng(0)
    levels = rng.integers(8, size=300)
    values = np.column_stack([levels, (levels + rng.integers(2, size=300)) // 2]).astype(float)
    values[rng.random(values.shape) < 0.1] = np.nan
    shared = pd.DataFrame(values).dropna()
    responses = [pd.get_dummies(shared[j]) if categorical[j] else shared[j].rank() for j in (0, 1)]
    expected = min(compute_adjusted_r_squared(responses[j], shared[1 - j]) for j in (0, 1)) ** 0.5
    ranks = Ranks.from_table(Table.of(values, categorical=np.array(categorical)), Context())
    for j in (0, 1):
        assert compute_correlations(ranks, j, np.array([1 - j]), 20)[0] == pytest.approx(expected)


def test_many_levels_are_no_association_and_a_relabelled_copy_is():
    rng = np.random.default_rng(0)
    city, size = rng.integers(150, size=400), rng.normal(size=400)
    levels = {"city": city, "city_code": 7 * city % 151, "shop": rng.integers(200, size=400)}
    levels |= {"country": city // 50, "size_class": pd.qcut(size, 10, labels=False)}
    X = pd.DataFrame(levels).astype("category").assign(size=size, is_capital=city < 20)
    frame = fit_frame(X, max_correlation=0.6)
    assert frame.covered_by.dropna().to_dict() == {"city_code": "city", "size_class": "size"}
    assert frame.reason["city_code"] == "Association of 1 with 'city' exceeds max_correlation=0.6"


@pytest.fixture
def cluster():
    rng = np.random.default_rng(0)
    signal, *noise = rng.normal(size=(5, 400))
    X = pd.DataFrame({"a": signal + 0.2 * noise[0], "b": -signal, "c": signal + 0.2 * noise[1]})
    return X.assign(other=noise[2]), signal + 0.2 * noise[3]


def test_reason_quotes_the_signed_correlation(cluster):
    X, _ = cluster
    expected = X.corr("spearman").a.b
    assert fit_frame(X).reason["b"] == (
        f"Spearman correlation of {expected:.3g} with 'a' exceeds max_correlation=0.95"
    )


def test_forced_columns_stay_and_cover_others(cluster):
    frame = fit_frame(cluster[0], forced=["b", "c"])
    assert frame.covered_by.dropna().to_dict() == {"a": "b"}


def test_keeping_the_most_relevant_needs_a_target_and_voids_the_error_rate(cluster):
    X, y = cluster
    assert fit_frame(X, y, keep="relevant").covered_by.dropna().to_dict() == {"a": "b", "c": "b"}
    with pytest.raises(FsframeError, match="Correlation"):
        fit_frame(X, keep="relevant")
    for keep, has_rate in (("complete", True), ("relevant", False)):
        result = recipe("relevant", redundancy=Correlation(keep=keep)).fit(X, y).result_
        assert (result.claim.fdr is not None) == has_rate
