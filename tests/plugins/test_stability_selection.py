"""Stability selection: its frequencies, its two thresholds and its claim."""

import numpy as np
import pandas as pd
import pytest

from fsframe import Component, RecipeError, Selector, component
from fsframe_plugins.stopping import StabilitySelection
from fsframe_plugins.stopping.stability import find_stabl_threshold

pytestmark = pytest.mark.filterwarnings("ignore::fsframe.errors.EmptySelectionWarning")


@component
class RecordingBackend(Component):
    """Score by covariance, and record the rows by their distinct targets."""

    targets = []  # noqa: RUF012

    def score(self, data, context):
        self.targets.append(data.y)
        return np.abs((data.y - data.y.mean()) @ data.table.values())


def make_problem(seed=0, n_columns=40):
    rng = np.random.default_rng(seed)
    X = pd.DataFrame(rng.normal(size=(120, n_columns))).add_prefix("x")
    return X, X.x0 + X.x1 + 0.4 * X.x2 + rng.normal(size=120)


def fit_result(X, y, rule=None, **params):
    stop = StabilitySelection(**{"n_pairs": 5} | (rule or {}))
    return Selector(stop=stop, random_state=0, n_jobs=1, **params).fit(X, y).result_


def test_frequencies_and_threshold_match_a_direct_computation(monkeypatch):
    monkeypatch.setattr(RecordingBackend, "targets", [])
    X, y = make_problem()
    result = fit_result(X, y, importance=RecordingBackend())
    halves = np.array([np.isin(y, targets) for targets in RecordingBackend.targets])
    assert (halves[::2] ^ halves[1::2]).all()
    ranks = [X[h].apply(y[h].cov).abs().rank(ascending=False) for h in halves]
    frequencies = (pd.DataFrame(ranks) <= 4).mean()  # k = ⌊√(40 / 2)⌋
    assert result.columns["score"] == pytest.approx(frequencies.tolist())
    assert result.selected == X.columns[frequencies >= 0.7].tolist()  # 4² / ((2π − 1) 40) = 1
    assert (result.claim.pfer, result.claim.fdr) == (1, None)
    assert "top 4 in at least 70%" in result.methods()


@pytest.mark.parametrize("is_random", [False, True])
def test_uninformative_backend_selects_nothing(is_random):
    """Ties broken by position, or one seed for all halves, would give frequencies of 1."""

    class UninformativeBackend:
        def score(self, data, context):
            return context.rng().random(data.table.n_columns) * is_random

    assert not fit_result(*make_problem(), importance=UninformativeBackend()).selected


def test_stabl_threshold_on_a_worked_example():
    columns, shadows = np.array([0.9, 0.9, 0.8, 0.6, 0.6, 0.3, 0]), np.array([0.7, 0.3, 0.3, 0.1])
    # At 0.3, 0.6, 0.8 and 0.9, the estimates are 4/6, 2/5, 1/3 and 1/2.
    assert find_stabl_threshold(columns, shadows) == (0.8, 1 / 3)
    assert find_stabl_threshold(np.array([0.2, 0]), shadows)[0] == np.inf


def test_shadows_set_the_threshold_and_no_rate_is_stated():
    result = fit_result(*make_problem(), shadows="permute_rows")
    assert {"x0", "x1", "x2"} <= set(result.selected)
    assert result.claim.is_withheld
    assert "Hédou et al. 2024" in result.methods()


@pytest.mark.parametrize(
    ("role", "reason"), [("order_by", "time series"), ("stratify_by", "strata")]
)
def test_claim_is_withheld_under_a_design_that_breaks_it(role, reason):
    X, y = make_problem()
    result = fit_result(X.assign(t=np.arange(120) // 10), y, {"n_pairs": 1}, **{role: "t"})
    assert result.claim.is_withheld
    assert reason in result.claim.statement


def test_facts_do_not_collide_with_those_of_subsampling():
    """The report reads the key "stability" as the settings of a result's subsampling."""
    assert "stability" not in fit_result(*make_problem(), {"n_pairs": 1}).facts


def test_unattainable_bound_is_refused():
    with pytest.raises(RecipeError, match="k=7, pfer=1 and p=40"):
        fit_result(*make_problem(), {"k": 7})


@pytest.mark.simulation
def test_bound_holds_on_noise():
    problems = (make_problem(seed, 100) for seed in range(20))
    results = [fit_result(X.iloc[:, 3:], y, importance="vip") for X, y in problems]
    assert np.mean([len(result.selected) for result in results]) <= 1
