"""Interactions of three to five columns."""

from functools import reduce
from itertools import combinations

import numpy as np
import pandas as pd
import pytest
from scipy import sparse

from fsframe import Result, Table, recipe, write_report
from fsframe_plugins.importance.score_tests.higher_orders import OrderScope, describe_scopes
from fsframe_plugins.numerics.bits import UPPER, Bits, Slices
from fsframe_plugins.numerics.columns import Columns
from fsframe_plugins.numerics.hierarchy import compute_top_terms
from fsframe_plugins.numerics.parities import BitSets, find_best_parities


@pytest.mark.parametrize("scope", [(3, 7, 7, 1), (3, 9, 2, 1), (4, 9, 5, 1), (5, 8, 7, 1)])
def test_bonferroni_counts_match_enumeration(scope):
    order, p, n_strongest, _ = scope
    searched = [members for members in combinations(range(p), order) if members[-2] < n_strongest]
    expected = [sum(j in members for members in searched) for j in range(p)]
    assert OrderScope(*scope).count_screened(np.arange(p)).tolist() == expected


@pytest.mark.parametrize("n_forms", [1, 2])
def test_form_weights_sum_to_one(n_forms):
    forms = np.array([*np.ndindex(*[n_forms] * 4)])
    penalty = OrderScope(4, 9, 9, n_forms).compute_form_penalty(forms)
    assert np.exp(-penalty).sum() == pytest.approx(1)


def test_scope_is_the_largest_within_the_budget():
    scopes = [OrderScope.from_budget(order, 20, 30_400) for order in (3, 4, 5)]
    assert describe_scopes(scopes) == [
        "Products of 3 columns were searched in full.",  # 8 · C(20, 2) · 20 = 30,400
        "Products of 4 columns were searched in full, but without U-shaped members.",
        "Products of 5 columns were searched only with 4 of the 15 strongest columns, and without "
        "U-shaped members.",  # C(15, 4) · 20 = 27,300 and C(16, 4) · 20 = 36,400
    ]


def test_parity_search_matches_brute_force():
    rng = np.random.default_rng(0)
    X, y = rng.random((700, 8)) < np.linspace(0.3, 0.6, 8), rng.integers(0, 3, 700)
    columns, slices, block = Columns.from_table(Table.of(X)), Slices.from_classes(y), np.arange(8)
    planes = Bits.from_columns(columns, block, columns.compute_shapes(block)[0].cuts, slices).words
    bits = BitSets.from_words(planes[:, UPPER, :, None].copy(), block[None], np.zeros(8), slices)
    anchors = np.array([*combinations(block, 3)])
    parities = bits.compute_parities(anchors.T, slices)
    scores, indices = find_best_parities(parities, bits.widen_lanes(slices), slices)
    expected, sizes = np.zeros((len(anchors), 8)), np.bincount(y)
    for a, j in np.ndindex(expected.shape):
        pair = np.c_[X[:, anchors[a]].sum(axis=1) % 2, X[:, j]]
        sums = np.array([np.cov(pair[y == k].T, ddof=0)[0, 1] for k in range(3)]) * sizes
        variance = (pair - pair.mean(axis=0)).prod(axis=1).var() + 1 / 700
        chi2 = ((sums**2 / (sizes - 1)).sum() - sums.sum() ** 2 / 697) / variance
        expected[a, j] = chi2 * (j not in anchors[a])
    assert indices.tolist() == expected.argmax(axis=0).tolist()
    assert scores == pytest.approx(expected.max(axis=0), rel=1e-3)


def test_top_term_is_the_weighted_least_squares_residual():
    rng = np.random.default_rng(0)
    factors, weights = rng.normal(size=(4, 200)) + rng.normal(size=200), rng.uniform(0.5, 2, 200)
    factors /= np.sqrt(np.mean(factors**2, axis=1, keepdims=True))
    subsets = [subset for size in range(5) for subset in combinations(factors, size)]
    terms = np.array([reduce(np.multiply, subset, np.ones(200)) for subset in subsets]).T
    scaled = terms * np.sqrt(weights)[:, None]
    expected = terms[:, -1] - terms[:, :-1] @ np.linalg.lstsq(scaled[:, :-1], scaled[:, -1])[0]
    assert compute_top_terms(factors[:, None], weights)[:, 0] == pytest.approx(expected, abs=0.01)


def test_top_term_of_exclusive_indicators_is_zero():
    indicators = np.eye(4)[np.arange(200) % 4].T[:3] - 0.25
    assert not compute_top_terms(indicators[:, None], 1.0).any()


def fit_orders(X, y, max_order, weights=None, **design):
    selector = recipe("relevant", importance__max_order=max_order, random_state=0, **design)
    return selector.fit(X, y, sample_weight=weights)


@pytest.mark.filterwarnings("ignore::fsframe.EmptySelectionWarning")
@pytest.mark.parametrize("order", [2, 3, 4, 5])
def test_parity_is_selected_from_its_order_up(order):
    """Members are numbers, and genotypes whose heterozygotes count."""
    rng = np.random.default_rng(order)
    X = np.c_[rng.normal(size=(600, 4)), rng.binomial(2, 0.5, (600, 4))][
        :, [0, 4, 5, 1, 6, 2, 3, 7]
    ]
    flags = np.where(np.isin(np.arange(8), [0, 3, 5, 6]), X > 0, X == 1)
    y = flags[:, :order].sum(axis=1) % 2
    for max_order in (order - 1, order, 5):
        is_significant = fit_orders(X, y, max_order).pvalues_ < 1e-6
        assert is_significant.tolist() == [j < order <= max_order for j in range(8)]


@pytest.mark.parametrize(
    "study",
    ["number", "classes", "survival", "outputs", "weights", "adjust_for", "group_by", "order_by"],
)
def test_four_way_product_is_selected_for_each_target_and_design(study):
    rng = np.random.default_rng(0)
    X = pd.DataFrame(rng.uniform(-1, 1, (800, 7)), columns=[*"abcdefg"]).assign(h=np.arange(800))
    y = X[[*"abcd"]].prod(axis=1) + 0.05 * rng.normal(size=800)
    targets = {
        "classes": pd.qcut(y, 3, labels=[*"xyz"]),
        "survival": np.rec.fromarrays([rng.random(800) < 0.8, np.exp(y)], names="event,time"),
        "outputs": np.c_[rng.normal(size=800), y],
    }
    designs = {
        "weights": rng.uniform(0.5, 2, 800),
        "adjust_for": "h",
        "group_by": "h",
        "order_by": "h",
    }
    X["h"] //= 8 if study == "group_by" else 1
    design = {name: value for name, value in designs.items() if name == study}
    frame = fit_orders(X, targets.get(study, y), 4, **design).result_.to_frame()
    assert sorted(frame.feature[frame.p_value < 1e-4]) == [*"abcd"]


def test_correlated_null_columns_do_not_inherit_a_pair():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(3000, 6))
    X[:, 2:] += 2 * rng.normal(size=(3000, 1))
    p_values = fit_orders(X, X[:, 0] * X[:, 1] > 0, 5).pvalues_
    assert p_values[:2].max() < 1e-20
    assert p_values[2:].min() > 0.01


def test_triple_is_tested_on_its_complete_rows():
    """Columns 3 to 5 are correlated, and only the missingness of column 3 depends on the target."""
    rng = np.random.default_rng(0)
    X = rng.normal(size=(3000, 6))
    X[:, 3:] = np.exp(X[:, 3:] + 2 * rng.normal(size=(3000, 1))) > 4
    y = X[:, :3].prod(axis=1) > 0
    X[rng.random(X.shape) < np.outer(0.1 + 0.3 * y, [0, 0, 0, 1, 0, 0]) + 0.1] = np.nan
    assert (fit_orders(X, y, 5).pvalues_ < 0.01).tolist() == [True] * 4 + [False] * 2


def test_saved_result_names_four_partners_and_the_scope(tmp_path):
    X = pd.DataFrame(np.random.default_rng(0).normal(size=(500, 7)), columns=[*"abcdefg"])
    fit_orders(X, X[[*"abcde"]].prod(axis=1) > 0, 5).result_.save(tmp_path / "result.json")
    result = Result.load(tmp_path / "result.json")
    row = result.to_frame().set_index("feature").loc["c"]
    assert row.partners == [*"abde"]
    assert row.reason.endswith("only together with a, b, d and e")
    assert "Products of 3 to 5 columns were searched in full." in result.summary()
    write_report(result, tmp_path / "report.html")
    assert "only together with a, b, d and e" in (tmp_path / "report.html").read_text()


@pytest.mark.parametrize("source", ["sparse", "stream"])
def test_four_way_parity_is_selected_without_a_dense_table(source, tmp_path, monkeypatch):
    X = 1.0 * (np.random.default_rng(0).random((3000, 8)) < 0.5)
    y = X[:, 4:].sum(axis=1) % 2 > 0
    if source == "sparse":
        monkeypatch.setattr("fsframe.data.table.MAX_DENSE_ENTRIES", 0)
        selector = fit_orders(sparse.csr_array(X), y, 4)
    else:
        monkeypatch.setenv("FSFRAME_MAX_CELLS", "9000")
        pd.DataFrame(X).add_prefix("x").assign(y=y).to_parquet(tmp_path / "table.parquet")
        selector = fit_orders(tmp_path / "table.parquet", "y", 4)
    assert np.flatnonzero(selector.pvalues_ < 1e-6).tolist() == [4, 5, 6, 7]
    assert ("sample of" in " ".join(selector.result_.limits)) == (source == "stream")
