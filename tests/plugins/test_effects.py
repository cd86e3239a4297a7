"""Effect sizes, their intervals, and what the default recipe reports beside them."""

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.dataset as ds
import pytest
from scipy import sparse, stats

from fsframe import Selector
from fsframe_plugins.importance.score_tests.missingness import residualize_observed
from fsframe_plugins.numerics.projection import Factor, Projection

pytestmark = pytest.mark.filterwarnings("ignore::fsframe.EmptySelectionWarning")


def fit_result(X, y, **design):
    return Selector(**design).fit(X, y).result_


def fit_frame(X, y, **design):
    return fit_result(X, y, **design).to_frame().set_index("feature")


def make_log_intensities(rng, row_count, column_count=500):
    """Return values whose variances have a scaled inverse χ² prior, and their deviations."""
    sd = 0.5 * np.sqrt(8 / rng.chisquare(8, column_count))
    return rng.normal(25, 2.5, column_count) + sd * rng.normal(size=(row_count, column_count)), sd


def has_shift_notice(result):
    return any("Whole rows shift" in notice for notice in result.notices)


@pytest.mark.parametrize("path", ["exchangeable", "adjusted", "weighted", "sparse", "streamed"])
def test_effects_use_the_observed_rows_on_every_path(path, monkeypatch):
    rng, row_count = np.random.default_rng(0), 6000
    y = np.arange(row_count) % 2
    X = pd.DataFrame(rng.normal(size=(row_count, 4)), columns=["partial", "sole", "full", "age"])
    X["partial"] = (X.partial + 0.3 * y).mask(rng.random(row_count) < np.where(y, 0.8, 0.2))
    X["sole"] = X.sole.where(y == 1)
    selector = Selector(adjust_for=None if path in ("exchangeable", "weighted") else "age")
    if path == "streamed":
        monkeypatch.setenv("FSFRAME_MAX_CELLS", "12000")
        selector.fit(ds.dataset(pa.Table.from_pandas(X.assign(y=y))), "y")
    elif path == "sparse":
        wide = sparse.hstack([X.to_numpy(), sparse.csc_array((row_count, 6000))], "csc")
        selector.set_params(adjust_for=3).fit(wide, y)
    else:
        weights = rng.uniform(0.8, 1.2, row_count) if path == "weighted" else None
        selector.fit(X, y, sample_weight=weights)
    table = selector.result_.to_frame()
    expected = np.diff(X.partial.groupby(y).mean())[0]
    assert table.n_observed[:3].tolist() == X.count()[:3].tolist()
    assert table.effect[0] == pytest.approx(expected, abs=0.03)  # one standard error
    assert table.loc[1, ["effect", "effect_low", "effect_high"]].isna().all()
    assert table.loc[1, ["decision", "pattern"]].tolist() == ["selected", "missingness"]
    assert table.reason[1].startswith(("Observed only in class = 1", "Observed only in y = 1"))


@pytest.mark.parametrize("class_size", [3, 5, 10])
def test_column_observed_in_one_class_is_tested_like_fishers_test(class_size):
    y = np.repeat(["normal", "tumour"], class_size)
    X = np.random.default_rng(0).normal(size=(len(y), 100))
    X[y == "normal", 0] = np.nan
    row = fit_frame(X, y).iloc[0]
    exact = stats.fisher_exact(class_size * np.eye(2, dtype=int)).pvalue
    assert exact <= row.p_value < 4 * exact
    assert row.reason.endswith("only in tumour" if class_size == 10 else "in one class only")
    assert np.isnan(row.effect)


def test_difference_without_residual_variance_is_nan():
    y = np.arange(12) % 2
    table = fit_frame(np.c_[y, np.random.default_rng(0).normal(size=12)], y)
    assert table.effect.isna().tolist() == [True, False]


def test_hazard_ratio_without_a_finite_estimate_is_nan():
    rng = np.random.default_rng(0)
    y = pd.DataFrame({"time": rng.exponential(size=200), "event": rng.random(200) < 0.6})
    X = np.c_[~y.event, rng.lognormal(0, 3, (200, 100))]
    assert fit_frame(X, y, task="survival").effect.isna().tolist() == [True] + [False] * 100


def test_residuals_on_observed_rows_match_least_squares():
    rng = np.random.default_rng(0)
    site, age, x = np.arange(40) % 3, rng.normal(size=(40, 1)), rng.normal(size=(40, 5))
    present = (rng.random(x.shape) > 0.4).astype("f")
    projection = Projection(40, unit_factors=(Factor.from_labels(site),)).with_covariates(age)
    residuals = residualize_observed(projection, projection.residualize(x), present)
    for values, actual, rows in zip(x.T, residuals.T, present.T > 0, strict=True):
        basis = np.c_[np.eye(3)[site], age][rows]
        expected = values[rows] - basis @ np.linalg.lstsq(basis, values[rows])[0]
        assert actual[rows] == pytest.approx(expected, abs=5e-3)


@pytest.mark.simulation
@pytest.mark.parametrize("missing_fraction", [0, 0.2])
@pytest.mark.parametrize("row_count", [6, 20, 200])
def test_intervals_cover_and_agree_with_the_test(row_count, missing_fraction):
    rng, y = np.random.default_rng(row_count), np.arange(row_count) % 2
    X, sd = make_log_intensities(rng, row_count, 2000)
    effects = rng.normal(size=2000) * 6 / np.sqrt(row_count)
    X += np.outer(y, effects * sd)
    X[rng.random(X.shape) < missing_fraction] = np.nan
    table = fit_frame(X, y).assign(expected=effects).dropna(subset="effect")
    assert table.expected.between(table.effect_low, table.effect_high).mean() > 0.935
    significant = table[(table.p_value < 0.002) & table.pattern.isin(["higher", "lower"])]
    assert len(significant) > 100
    assert (significant.effect_low * significant.effect_high > 0).all()


@pytest.mark.parametrize("is_paired", [False, True])
def test_skewed_values_give_the_result_of_their_logarithms(is_paired):
    rng, y = np.random.default_rng(0), np.arange(10) % 2
    logs = make_log_intensities(rng, 10)[0] + np.outer(y, np.arange(500) < 50)
    extra, design = ({"id": np.arange(10) // 2}, {"group_by": "id"}) if is_paired else ({}, {})
    results = [fit_result(pd.DataFrame(X).assign(**extra), y, **design) for X in (logs, 2**logs)]
    assert ["logarithms" in result.methods() for result in results] == [False, True]
    expected, actual = (r.to_frame()[["p_value", "effect"]][:500].to_numpy() for r in results)
    assert actual == pytest.approx(expected, rel=1e-2, abs=1e-3)


@pytest.mark.parametrize("row_count", [10, 200])
def test_row_shift_notice_separates_loading_from_true_changes(row_count):
    rng, y = np.random.default_rng(0), np.arange(row_count) % 2
    X = pd.DataFrame(make_log_intensities(rng, row_count)[0])
    error = 1 / np.sqrt(row_count)  # of a typical column's difference
    loading = 2 * error * (y + 0.3 * rng.normal(size=row_count))
    assert has_shift_notice(fit_result(X.add(loading, axis=0), y))
    assert not has_shift_notice(fit_result(X + 4 * error * np.outer(y, np.arange(500) < 200), y))
    assert not has_shift_notice(fit_result(X.add(2 * rng.permutation(loading), axis=0), y))
    adjusted = X.add(loading, axis=0).assign(loading=loading)
    assert not has_shift_notice(fit_result(adjusted, y, adjust_for="loading"))


def test_interaction_is_reported_beside_main_effects_but_not_for_a_logistic_link():
    rng = np.random.default_rng(0)
    X = pd.DataFrame(rng.normal(size=(5000, 4)), columns=["dose", "age", "weight", "noise"])
    additive = X.dose + X.age + X.weight + rng.logistic(size=5000)
    table = fit_frame(X, (additive + X.dose * X.age).rename("response"))
    assert table.reason["dose"] == "Rises with response; also interacts with age"
    assert table.partners.dropna().to_dict() == {"dose": ["age"], "age": ["dose"]}
    assert fit_frame(X, additive > 3).partners.isna().all()


def test_underflowing_p_values_and_q_values_are_positive():
    X = np.random.default_rng(0).normal(size=(20_000, 3))
    row = fit_frame(X, X[:, 0] + X[:, 1]).iloc[0]
    assert 0 < row.p_value <= row.q_value < 1e-300
