"""The default recipe on series, panels, rounded censored times and unequal subjects."""

import numpy as np
import pandas as pd
import pytest
from scipy import signal, sparse

from fsframe import Selector

pytestmark = pytest.mark.filterwarnings("ignore::fsframe.EmptySelectionWarning")


def fit_result(X, y, weights=None, **options):
    return Selector(n_jobs=1, **options).fit(X, y, weights).result_


def make_frame(values, **design_columns):
    return pd.DataFrame(values).add_prefix("x").assign(**design_columns)


def make_shocked_panel(rng, visit_count, time_count):
    """Every column follows one shock, with the same loadings. Only x0 is related to the target."""
    subject = np.repeat(np.arange(300), visit_count)
    time = rng.random((300, time_count)).argsort(axis=1)[:, :visit_count].ravel()
    shock, loadings = np.cos(2.5 * time), np.linspace(-1, 1, 300)[subject]
    values = rng.normal(size=(len(time), 20))
    y = 0.4 * values[:, 0] + (1 + loadings) * shock + rng.normal(size=len(time))
    return make_frame(values + 2 * (loadings * shock)[:, None], subject=subject, time=time), y


@pytest.mark.simulation
def test_twice_integrated_series_are_unrelated():
    discovery_count = 0
    for seed in range(8):
        values = np.random.default_rng(seed).normal(size=(1000, 21)).cumsum(0).cumsum(0)
        X = make_frame(values[:, 1:], time=np.arange(1000))
        discovery_count += bool(fit_result(X, values[:, 0], order_by="time").selected)
    assert discovery_count <= 2


def test_effect_of_a_lag_is_its_autocorrelation():
    y = pd.Series(signal.lfilter([1], [1, -0.7], np.random.default_rng(0).normal(size=4000)))
    X = pd.DataFrame({lag: y.shift(lag).fillna(0) for lag in (1, 3)}).add_prefix("lag")
    table = fit_result(X.assign(time=X.index), y, order_by="time").to_frame()
    assert table.effect[:2].tolist() == pytest.approx([y.autocorr(1), y.autocorr(3)], abs=0.04)


@pytest.mark.parametrize("is_weighted", [False, True])
@pytest.mark.parametrize(("visit_count", "time_count"), [(3, 3), (4, 10), (10, 30)])
def test_loadings_on_a_common_shock_are_adjusted_for(visit_count, time_count, is_weighted):
    rng = np.random.default_rng(0)
    X, y = make_shocked_panel(rng, visit_count, time_count)
    weights = rng.uniform(1, 3, len(y)) if is_weighted else None
    result = fit_result(X, y, weights, group_by="subject", order_by="time")
    assert result.claim.fdr == 0.1
    assert "x0" in result.selected
    assert len(result.selected) <= 3


def test_two_visits_state_an_fdr_only_without_a_common_shock():
    X, y = make_shocked_panel(np.random.default_rng(0), 2, 2)
    design = {"group_by": "subject", "order_by": "time"}
    claim = fit_result(X, y, **design).claim
    assert claim.fdr is None
    assert "too few rows" in claim.statement
    assert fit_result(X, np.random.default_rng(1).normal(size=600), **design).claim.fdr == 0.1


@pytest.mark.parametrize("is_sparse", [False, True])
@pytest.mark.parametrize("rounds_each_time", [False, True])
def test_tied_censoring_selects_no_driver_of_censoring(rounds_each_time, is_sparse, monkeypatch):
    """Column 0 drives the events, and the others the censoring. Ties hide which came first."""
    rng = np.random.default_rng(0)
    is_mobile = rng.random(4000) < 0.3
    X = rng.random((4000, 11)) < np.where(np.outer(is_mobile, np.arange(11)), 0.9, 0.1)
    times = rng.exponential([np.where(X[:, 0], 1, 2), np.where(is_mobile, 0.5, 8)])
    death, dropout = np.ceil(times) if rounds_each_time else times
    y = pd.DataFrame({"time": np.ceil(np.minimum(death, dropout)), "event": death <= dropout})
    monkeypatch.setattr("fsframe.data.table.MAX_DENSE_ENTRIES", 0)
    X = sparse.csc_array(X * 1.0) if is_sparse else X * 1.0
    assert np.flatnonzero(fit_result(X, y, task="survival").support).tolist() == [0]


def test_small_subjects_do_not_dominate_large_ones():
    """Nine tenths of the rows are in 40 of the 440 subjects; the expected z-score is about 5."""
    rng = np.random.default_rng(0)
    subject = np.repeat(np.arange(440), np.where(np.arange(440) < 40, 450, 5))
    values = rng.normal(size=(len(subject), 10))
    y = 0.04 * values.sum(axis=1) + rng.normal(size=440)[subject] + rng.normal(size=len(subject))
    p_values = (
        fit_result(make_frame(values, subject=subject), y, group_by="subject").to_frame().p_value
    )
    assert p_values[:10].median() < 5e-4
