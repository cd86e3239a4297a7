"""The score tests and effect sizes against classical tests and brute force."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import sparse, stats

from fsframe import Context, Data, Selector, Table
from fsframe_plugins.importance import Screen
from fsframe_plugins.importance.score_tests.moderation import moderate_variances
from fsframe_plugins.importance.score_tests.prewhitening import fit_ar_prewhitener
from fsframe_plugins.numerics.projection import Factor, Projection
from fsframe_plugins.numerics.spectrum import Spectrum

pytestmark = pytest.mark.filterwarnings("ignore::fsframe.EmptySelectionWarning")


def fit_frame(X, y, weights=None, max_pairs=0, **design):
    selector = Selector(**design).set_params(importance__max_pairs=max_pairs)
    return selector.fit(X, y, sample_weight=weights).result_.to_frame().set_index("feature")


def assert_ratio(p_values, expected, low, high):
    ratios = np.asarray(p_values, float) / expected
    assert ratios.min() > low, ratios
    assert ratios.max() < high, ratios


@pytest.mark.parametrize(
    ("n", "cases", "flags"),
    [(60, 30, 20), (500, 10, 5), (2000, 40, 100), (1000, 500, 14), (300, 6, 150)],
)
def test_binary_feature_has_hypergeometric_tail(n, cases, flags):
    y, overlap = np.arange(n) < cases, np.arange(1, min(cases, flags) + 1)
    rows, starts = np.arange(n), cases - overlap[:, None]
    X = (rows >= starts) & (rows < starts + flags)
    exact = 2 * stats.hypergeom.sf(overlap - 1, n, cases, flags)
    tail = (exact < 0.05) & (exact > 1e-9)
    assert_ratio(fit_frame(X.T, y).p_value[tail], exact[tail], 0.7, 6)


def test_p_values_match_normal_scores_test_and_pearson_chi2():
    rng = np.random.default_rng(0)
    y = rng.integers(0, 2, 600)
    X = rng.normal(size=(600, 5)) + np.outer(y, np.linspace(0.3, 0.5, 5))
    scores = stats.norm.ppf((stats.rankdata(X, axis=0) - 0.5) / 600)
    expected = stats.pearsonr(scores.T, y, axis=1).pvalue
    assert_ratio(fit_frame(np.exp(X), y).p_value, expected, 0.8, 1.7)
    levels = pd.DataFrame(np.digitize(X, [-0.7, 0, 0.7, 1.4]))
    pearson = [stats.chi2_contingency(pd.crosstab(levels[j], y)).pvalue for j in levels]
    assert_ratio(fit_frame(levels.astype("category"), y).p_value, pearson, 0.3, 4)


def test_small_samples_match_unpaired_and_paired_t_tests():
    rng = np.random.default_rng(0)
    y = np.arange(10) % 2
    X = rng.normal(size=(10, 6)) + 5 * y[:, None]
    assert_ratio(fit_frame(X, y).p_value, stats.ttest_ind(X[y == 1], X[y == 0]).pvalue, 0.99, 1.1)
    X += 10 * rng.normal(size=(5, 6)).repeat(2, axis=0)
    paired = fit_frame(np.c_[X, np.arange(10) // 2], y, group_by=6).p_value[:6]
    assert_ratio(paired, stats.ttest_rel(X[y == 1], X[y == 0]).pvalue, 0.99, 1.1)


def test_adjustment_matches_partial_correlation():
    rng = np.random.default_rng(0)
    site, y = rng.integers(0, 4, 400), rng.normal(size=400)
    X = rng.normal(size=(400, 4)) + 3 * site[:, None] + 0.2 * y[:, None]
    frame = pd.DataFrame(X).assign(site=np.array(list("abcd"))[site])
    residuals = pd.DataFrame(np.c_[X, y + site]).groupby(site).transform(lambda v: v - v.mean())
    r = residuals.corr()[4][:4].to_numpy()
    for design in ({"adjust_for": "site"}, {"stratify_by": "site"}):
        table = fit_frame(frame, y + site, **design)[:4]
        assert table.effect.tolist() == pytest.approx(r, abs=1e-4)
        assert_ratio(table.p_value, 2 * stats.t.sf(r * np.sqrt(395 / (1 - r * r)), 395), 0.5, 4)


@pytest.mark.parametrize(("n", "size"), [(12, 1.0), (300, 0.5), (300, 10.0), (30_000, 2.0)])
def test_effects_are_hedges_g_and_pearsons_r(n, size):
    rng = np.random.default_rng(n)
    y, z = np.arange(n) % 2, rng.normal(size=n)
    X = rng.normal(size=(n, 3)) + size * y[:, None]
    g = stats.ttest_ind(X[y == 1], X[y == 0]).statistic * 2 / np.sqrt(n) * (1 - 3 / (4 * n - 9))
    assert fit_frame(X, y).effect.tolist() == pytest.approx(g, rel=0.015)
    assert fit_frame(X, y, positive=0).effect.tolist() == pytest.approx(-g, rel=0.015)
    X = rng.normal(size=(n, 3)) + size * z[:, None]
    assert fit_frame(X, z).effect.tolist() == pytest.approx(np.corrcoef(z, X.T)[0, 1:], abs=0.004)


@pytest.mark.parametrize(
    "design", [{}, {"adjust_for": "age"}, {"group_by": "who"}, {"order_by": "t"}]
)
@pytest.mark.parametrize("n", [30, 200])
def test_confidence_interval_coverage_and_width(n, design):
    rng, rows = np.random.default_rng(n), np.arange(n)
    y, age = rng.integers(0, 2, n), rng.normal(size=n)
    X = rng.normal(size=(n, 2000)) + 0.6 * y[:, None] + ("adjust_for" in design) * age[:, None]
    extra = pd.DataFrame({"age": age, "who": rows % 15, "t": rows})[[*design.values()]]
    table = fit_frame(pd.DataFrame(X).assign(**extra), y, **design)[:2000]
    assert ((table.effect_low < 0.6) & (table.effect_high > 0.6)).mean() > 0.93
    classical = 2 * stats.t.ppf(0.975, n - 2) * np.sqrt(1 / (n * y.var()) + 0.18 / n)
    assert design or (table.effect_high - table.effect_low).mean() < 1.1 * classical


def test_patterns_report_partners_class_and_level():
    rng = np.random.default_rng(0)
    names = ["up", "down", "u", "gaps", "dose", "age", "noise"]
    X = pd.DataFrame(rng.normal(size=(4000, 7)), columns=names)
    X["colour"] = rng.choice(["red", "green", "blue"], 4000)
    X["gaps"] = X.gaps.mask(rng.random(4000) < 0.3)
    score = X.up - X.down + X.u**2 + 2 * X.gaps.isna() + 2 * X.dose * X.age
    score += 2 * (X.colour == "red")
    y = pd.Series(np.where(score > 2, "tumour", "normal"), name="tissue")
    table = fit_frame(X, y, max_pairs=1000)
    patterns = ["higher", "lower", "curved", "missingness", "interaction", "interaction", "levels"]
    assert table.pattern.drop("noise").tolist() == patterns
    assert table.partners.dropna().to_dict() == {"dose": ["age"], "age": ["dose"]}
    assert table.reason["up"] == "Higher in tumour"
    assert table.reason["dose"] == "Related to tissue only together with age"
    assert "'red' is commoner in tumour" in table.reason["colour"]
    assert fit_frame(X, y, positive="normal").reason["up"] == "Lower in normal"
    kinds = rng.choice(["ant", "bee", "wasp", "fly"], 4000)
    table = fit_frame(X.assign(up=X.up - (kinds == "bee")), kinds)
    assert table.loc["up", ["pattern", "class"]].tolist() == ["lower", "bee"]


@pytest.mark.parametrize("n_classes", [2, 3, 20])
def test_xor_pair_is_selected_for_any_class_count_and_fdr(n_classes):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(1000, 2000))
    y = np.where((X[:, 700] > 0) ^ (X[:, 1500] > 0), 0, rng.integers(1, n_classes, 1000))
    fits = [Selector().set_params(stop__fdr=fdr).fit(X, y) for fdr in (0.1, 0.001)]
    assert fits[1].get_support(indices=True).tolist() == [700, 1500]
    assert fits[0].pvalues_.tolist() == fits[1].pvalues_.tolist()
    assert "All pairs" in fits[0].result_.summary()


def test_result_reports_interaction_coverage(table):
    for max_pairs, expected in {9: "the 1 strongest", 0: "not searched"}.items():
        result = Selector(importance=Screen(max_pairs=max_pairs)).fit(*table).result_
        assert expected in result.summary()
        assert expected in result.methods()


@given(st.integers(0, 10**6))
def test_a_projection_gives_the_weighted_least_squares_residuals(seed):
    rng = np.random.default_rng(seed)
    a, b = rng.integers(0, 4, 60), rng.integers(0, 3, 60)
    roots = rng.uniform(0.5, 2, 60).astype("f")
    x, covariates = rng.normal(size=(60, 3)), rng.normal(size=(60, 2))
    projection = Projection(
        60,
        sqrt_weights=roots,
        unit_factors=(Factor.from_labels(a, roots), Factor.from_labels(b, roots)),
    )
    projection = projection.with_covariates(np.c_[covariates, a == 1])
    basis = np.c_[np.eye(4)[a], np.eye(3)[b], covariates] * roots[:, None]
    fit, _, rank, _ = np.linalg.lstsq(basis, x * roots[:, None])
    assert projection.residualize(x) == pytest.approx(x * roots[:, None] - basis @ fit, abs=1e-3)
    assert projection.df == 60 - rank


def test_prewhitener_recovers_seasonal_autoregression():
    series = np.random.default_rng(0).normal(size=5000)
    for t in range(53, 5000):
        series[t] += 0.5 * series[t - 1] + 0.6 * series[t - 52] - 0.3 * series[t - 53]
    ar_filter, _ = fit_ar_prewhitener(series[:, None].astype("f"), np.arange(5000), np.arange(5000))
    weights = np.bincount(ar_filter.lags, ar_filter.weights)
    assert weights[[0, 1, 52, 53]] == pytest.approx([1, -0.5, -0.6, 0.3], abs=0.05)


def test_moderation_recovers_prior_and_is_weak_for_mixed_scales():
    rng = np.random.default_rng(0)
    variances = (2 * 8 / rng.chisquare(8, 20_000) * rng.chisquare(4, 20_000) / 4)[:, None]
    df, usable = np.full((20_000, 1), 4), np.ones(20_000, bool)
    shrunk, total_df = moderate_variances(variances, df, np.zeros(20_000), usable)
    assert np.median(total_df) == pytest.approx(12, abs=0.7)
    assert np.median(shrunk / ((8 * 2 + 4 * variances) / 12)) == pytest.approx(1, abs=0.02)
    assert moderate_variances(variances, df, rng.normal(0, 6, 20_000), usable)[1].max() < 4.5


def test_spectrum_tail_matches_chi2_without_underflow():
    chi2 = np.array([3.0, 30, 3000])
    expected = [*stats.chi2.logsf(chi2[:2], 4), np.log(1501) - 1500]
    assert Spectrum(4, 4, 1).compute_log_p(chi2) == pytest.approx(expected, rel=1e-5)


@given(st.integers(0, 10**6), st.sampled_from([1, 5, 63, 64, 200, 3000]))
def test_normal_bins_keep_order_and_are_the_same_for_sparse_input(seed, n):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(n, 6)).round(rng.integers(0, 5))
    X *= rng.random((n, 6)) < rng.random(6) * 1.5
    X[rng.random(n) < 0.2, 0] = np.nan
    codes, _, medians = Table.of(X).normal_bins()
    sparse_codes, _, sparse_medians = Table.of(sparse.csc_array(X)).normal_bins()
    assert (sparse_codes.tolist(), sparse_medians.tolist()) == (codes.tolist(), medians.tolist())
    for column, bins, median in zip(X.T, codes, medians, strict=True):
        groups = pd.Series(column).groupby(bins).agg(["min", "max"]).drop(0, errors="ignore")
        assert ((bins == 0) == np.isnan(column)).all()
        assert bins.max() < 64
        assert (groups["max"].to_numpy()[:-1] < groups["min"].to_numpy()[1:]).all()
        assert (
            (groups["min"] <= median[groups.index]) & (median[groups.index] <= groups["max"])
        ).all()
        assert pd.Series(column).nunique() > 63 or (groups["min"] == groups["max"]).all()


def test_a_sample_of_rows_is_scored_as_a_table_of_those_rows(table):
    X, y = table[0].to_numpy().round().clip(-1, 1), table[1].to_numpy()
    rows = np.r_[0 : len(y) : 2, 0 : len(y) // 2]
    sample, expected = Data(Table.of(X), y, 2).take_rows(rows), Data(Table.of(X[rows]), y[rows], 2)
    assert (
        Screen().score(sample, Context()).tolist() == Screen().score(expected, Context()).tolist()
    )


def test_a_function_of_the_design_is_no_interaction():
    rng = np.random.default_rng(0)
    X = pd.DataFrame({"site": rng.integers(5, size=4000), "sex": rng.integers(2, size=4000)})
    X = X.assign(a=rng.normal(size=4000), sex2=X.sex, product=(X.site == 1) * X.sex, site2=X.site)
    y = X.site - 2 + 2 * X.sex + X.a + rng.logistic(size=4000) > 0
    assert Selector(stratify_by="site", adjust_for="sex").fit(X, y).result_.selected == ["sex", "a"]
