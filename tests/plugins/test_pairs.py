"""The search and the tests of pairs, against brute force and planted interactions."""

from itertools import combinations
from math import comb

import numpy as np
import pandas as pd
import pytest
from scipy import stats

from fsframe import Context, Selector, Table, recipe
from fsframe_plugins.importance.score_tests.interactions import SearchScope
from fsframe_plugins.numerics.bits import Slices
from fsframe_plugins.numerics.columns import Columns
from fsframe_plugins.numerics.partners import choose_max_pairs, find_partners, pack_columns

pytestmark = pytest.mark.filterwarnings("ignore::fsframe.EmptySelectionWarning")


def search_table(X, slices, n_anchors, n_jobs=1):
    columns, order = Columns.from_table(Table.of(X)), np.arange(X.shape[1])
    cuts, context = columns.compute_shapes(order)[0].cuts, Context(n_jobs=n_jobs)
    bits = pack_columns(columns, order, cuts, slices, context)
    return find_partners(bits, n_anchors, slices, context)


def compute_pair_chi2(a, b, y, slopes):
    """Return the χ² of each product of the contrasts of two columns of the levels 0, 1 and 2."""
    contrasts = []
    for x in (a, b):
        levels = x[~np.isnan(x)]
        cut = min((0, 1), key=lambda cut: abs((levels > cut).mean() - 0.5))
        basis = np.column_stack([np.ones(len(x)), x > cut, x == 2 - 2 * cut])
        r = np.linalg.qr(basis[~np.isnan(x)]).R
        contrasts.append((basis @ np.linalg.inv(r) * np.diag(r))[:, 1:])
    both = ~np.isnan(a + b)
    u, v, y = contrasts[0][both], contrasts[1][both], y[both]
    df = np.bincount(y) - 1
    sums = np.array([np.cov(u[y == k].T, v[y == k].T)[:2, 2:] * df[k] for k in range(len(df))])
    if slopes is None:
        chi2 = (sums.T**2 @ (1 / df)).T - sums.sum(axis=0) ** 2 / df.sum()
    else:
        slopes = slopes - np.average(slopes, weights=df)
        chi2 = (sums.T @ slopes).T ** 2 / (df @ slopes**2)
    return chi2 / ((u[:, :, None] * v[:, None]).var(axis=0) + 1 / len(y))


def make_pure_interaction(rng, n_rows, n_columns):
    """Return genotypes, and a signal of the last two's heterozygosity without main effects."""
    X = rng.binomial(2, 0.5, (n_rows, n_columns)).astype(float)
    return X, np.where((X[:, -1] == 1) ^ (X[:, -2] == 1), 1.0, -1.0)


@pytest.mark.parametrize(("missing", "tolerance"), [(0, 0.02), (0.3, 0.1)])
@pytest.mark.parametrize("is_nominal", [True, False])
def test_popcount_search_matches_brute_force(is_nominal, missing, tolerance):
    rng = np.random.default_rng(0)
    X = rng.binomial(2, np.linspace(0.25, 0.75, 11), (3000, 11)).astype(float)
    X[:1500, 1:3] = X[:1500, :1]  # linkage
    X[:, 2:6][rng.random((3000, 4)) < missing] = np.nan
    y = rng.integers(0, 3, 3000)
    slices = Slices.from_classes(y) if is_nominal else Slices.from_response(y * 2 - 1.9)
    expected = np.zeros((2, 11, 11))
    for a, b in combinations(range(11), 2):
        chi2 = compute_pair_chi2(X[:, a], X[:, b], y, None if is_nominal else np.arange(3))
        expected[:, a, b] = expected[:, b, a] = chi2[0, 0], chi2.sum()
    assert search_table(X, slices, 11).score == pytest.approx(expected.max(axis=2), rel=tolerance)
    expected[:, 3:, 3:] = 0
    best = search_table(X, slices, 3)
    of_partner = np.take_along_axis(expected, best.partner[..., None], axis=2)[..., 0]
    assert best.score == pytest.approx(of_partner, rel=tolerance)
    assert best.score == pytest.approx(expected.max(axis=2), rel=tolerance)


def test_search_is_the_same_on_any_thread_count():
    rng = np.random.default_rng(0)
    X, slices = rng.integers(0, 3, (300, 900)), Slices.from_classes(rng.integers(0, 2, 300))
    serial, parallel = (search_table(X, slices, 900, n_jobs) for n_jobs in (1, 3))
    assert np.array_equal(serial, parallel)
    assert (np.take_along_axis(serial.score, serial.partner, axis=1) >= serial.score).all()


@pytest.mark.parametrize("max_pairs", [1, 20, 35, 36])
def test_bonferroni_counts_match_enumeration(max_pairs):
    scope = SearchScope.from_budget(max_pairs, 9)
    pairs = [pair for pair in combinations(range(9), 2) if pair[0] < scope.n_anchors]
    assert scope.count_screened(np.arange(9)).tolist() == np.bincount(np.ravel(pairs)).tolist()
    assert (len(pairs) == 36) == (max_pairs == 36)


@pytest.mark.parametrize(
    ("n_rows", "n_columns", "covers_all"),
    [(1600, 10_000, True), (50, 4000, True), (10**6, 1000, True), (200, 20_000, False),
     (1600, 100_000, False), (10**6, 4000, False)],
)  # fmt: skip
def test_default_budget_follows_the_shape(n_rows, n_columns, covers_all):
    assert (choose_max_pairs(n_rows, n_columns) >= comb(n_columns, 2)) == covers_all


@pytest.mark.parametrize(
    "case", ["classes", "number", "survival", "categories", "missing", "covariate", "subjects"]
)
def test_pure_three_level_interaction_is_selected(case):
    rng = np.random.default_rng(0)
    X, signal = make_pure_interaction(rng, 800, 30)
    X, y, design = pd.DataFrame(X).add_prefix("x"), 0.7 * signal + rng.normal(size=800), {}
    if case == "classes":
        y = np.array(list("abc"))[np.digitize(y, [-0.5, 0.5])]
    elif case == "survival":
        y = pd.DataFrame({"time": np.exp(y), "event": rng.random(800) < 0.8})
        design = {"task": "survival"}
    elif case == "categories":
        X = X.astype("category")
    elif case == "missing":
        X = X.mask(rng.random(X.shape) < 0.5)
    elif case == "covariate":
        X["age"], design = rng.normal(size=800), {"adjust_for": "age"}
        y += X["age"]
    elif case == "subjects":
        X["who"], design = np.arange(800) // 8, {"group_by": "who"}
    table = Selector(**design).fit(X, y).result_.to_frame().set_index("feature")
    assert table.partners[["x28", "x29"]].tolist() == [["x29"], ["x28"]]
    assert table.p_value[["x28", "x29"]].max() < 1e-4


def test_p_value_matches_the_four_df_test_of_a_two_way_anova():
    rng = np.random.default_rng(0)
    X, signal = make_pure_interaction(rng, 4000, 2)
    y = 0.1 * signal + rng.logistic(size=4000) / 2 > 0
    a, b = (np.eye(3)[column.astype(int)] for column in X.T)
    designs = np.c_[a, b], (a[:, :, None] * b[:, None]).reshape(-1, 9)
    additive, full = (np.square(y - d @ np.linalg.lstsq(d, y)[0]).sum() for d in designs)
    expected = stats.chi2.sf((additive - full) / y.var(), 4) / 0.02  # its share of alpha
    assert expected < 1e-3
    assert np.log(Selector().fit(X, y).pvalues_) == pytest.approx(np.log(expected), abs=1)


def test_ring_is_ranked_first_and_a_lone_curve_gives_partners_no_significance():
    rng = np.random.default_rng(0)
    X = rng.random((200, 200)) - 0.5
    ring = Selector().fit(X, np.abs(np.hypot(X[:, 0], X[:, 1]) - 0.35) < 0.115)
    assert sorted(ring.ranking_[:2]) == [1, 2]
    assert ring.scores_ == pytest.approx(-np.log(ring.pvalues_))
    y = 20 * X[:, 0] ** 2 + 3 * X[:, 1] + rng.normal(size=200) / 2
    curve = Selector().set_params(stop__fdr=0.01).fit(X, y)
    assert curve.get_support(indices=True).tolist() == [0, 1]


def test_missingness_that_follows_the_target_gives_a_linked_column_no_significance():
    rng = np.random.default_rng(0)
    y = rng.random(4000) < 0.2
    X = rng.normal(size=(4000, 2)) / 2 + rng.normal(size=(4000, 1))
    X[rng.random(4000) < np.where(y, 0.1, 0.7), 0] = np.nan
    assert Selector().fit(X, y).pvalues_[1] > 0.01


@pytest.mark.parametrize("dtype", [float, "category"])
def test_drivers_finds_a_pure_three_level_interaction(dtype):
    rng = np.random.default_rng(0)
    X, signal = make_pure_interaction(rng, 600, 40)
    y = signal + rng.logistic(size=600) > 0
    selector = recipe("drivers", random_state=0).fit(pd.DataFrame(X).astype(dtype), y)
    assert selector.get_support(indices=True).tolist() == [38, 39]


@pytest.mark.parametrize("correlation", [0.3, 0.8, 0.95])
def test_a_shift_in_one_column_gives_a_correlated_column_no_significance(correlation):
    rng = np.random.default_rng(0)
    y = np.arange(5000) % 2
    X = rng.multivariate_normal([0, 0], [[1, correlation], [correlation, 1]], 5000)
    X[:, 0] += 1.5 * y
    assert Selector().fit(X, y).pvalues_[1] > 0.01


@pytest.mark.parametrize("seed", [0, 8])
def test_drivers_gives_each_member_of_a_pair_a_set_with_its_proxies(seed):
    rng = np.random.default_rng(seed)
    X = pd.DataFrame(rng.binomial(2, 0.4, (1800, 10)), columns=[*"ABCDEFGHIJ"])
    for j, k in np.ndindex(2, 3):
        X[f"{'AB'[j]}{k}"] = X.iloc[:, j].mask(rng.random(1800) < 0.005, 1)
    y = 0.6 * (X.A - 0.8) * (X.B - 0.8) + rng.normal(size=1800)
    frame = recipe("drivers", random_state=0).fit(X, y).result_.to_frame()
    loci = frame.feature.str[0].groupby(frame.set).unique()
    assert sorted(map("".join, loci)) == ["A", "B"]


def test_top_k_and_min_features_follow_the_rank_and_show_the_score():
    X = np.random.default_rng(0).random((200, 200)) - 0.5
    y = np.abs(np.hypot(X[:, 0], X[:, 1]) - 0.35) < 0.115
    padded = Selector(min_features=8, random_state=0).fit(X, y)
    top_k = Selector(importance="screen", stop={"use": "top_k", "k": 8}, random_state=0).fit(X, y)
    assert top_k.get_support().tolist() == padded.get_support().tolist()
    assert top_k.scores_ == pytest.approx(-np.log(padded.pvalues_), rel=1e-4)  # float32 sums


def test_limits_say_why_a_small_study_is_not_searched():
    X = np.random.default_rng(0).normal(size=(32, 5))
    assert "too few rows" in " ".join(Selector().fit(X, X[:, 0] > 0).result_.limits)
