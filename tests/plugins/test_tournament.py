"""The tournament's two algorithms: target-decoy competition and Benjamini-Hochberg."""

import numpy as np
import pytest

from fsframe import Binner, Evidence, Selector
from fsframe_plugins.importance import Forest, SuWithLabel
from fsframe_plugins.stopping import Tournament

pytestmark = pytest.mark.filterwarnings("ignore::fsframe.EmptySelectionWarning")


class FirstRowStub:
    """A shadow generator with fixed values, and a backend that scores by the first row."""

    guarantee = "exchangeable"

    def __init__(self, shadows, gains_from_rounds):
        self.shadows, self.gains_from_rounds = shadows, gains_from_rounds

    def prepare(self, table, context):
        return lambda columns, draw: np.tile(self.shadows[draw, columns], (table.n_rows, 1))

    def score(self, data, context):
        return data.table.values()[0]


@pytest.mark.parametrize("in_rounds", [False, True])
@pytest.mark.parametrize("seed", range(10))
def test_selection_and_q_values_equal_brute_force(seed, in_rounds):
    rng = np.random.default_rng(seed)
    real, shadows = rng.normal(np.r_[np.full(6, 2.0), np.zeros(14)]), rng.normal(size=(5, 20))
    stub, X = FirstRowStub(shadows, in_rounds), real + np.arange(10)[:, None]
    selector = Selector(shadows=stub, importance=stub, stop=Tournament(fdr=0.2, margin=1))
    frame = selector.fit(X, np.arange(10) % 2).result_.to_frame()

    thresholds = np.r_[real, shadows[shadows <= real.max()]]
    estimates = {t: (1 + (shadows >= t).sum()) / (5 * (real >= t).sum()) for t in thresholds}
    q_values = [min(e for t, e in estimates.items() if t <= score) for score in real]
    q_values = np.clip(q_values, 0.2, 1)
    assert frame.q_value.tolist() == pytest.approx(q_values)
    assert (frame.decision == "selected").tolist() == (q_values <= 0.2 + 1e-12).tolist()


def estimate_null_selection_rate(importance, n_runs):
    def has_selection(seed):
        rng = np.random.default_rng(seed)
        X = rng.normal(size=(60, 4)).repeat(2, axis=1) + rng.normal(size=(60, 8))
        X[:, :2], X[:20, 2] = X[:, :2] > 0, np.nan
        selector = Selector(
            importance=importance, stop=Tournament(fdr=0.25, margin=1), random_state=seed, n_jobs=1
        )
        return selector.fit(X, rng.integers(0, 2, 60)).get_support().any()

    return np.mean([has_selection(seed) for seed in range(n_runs)])


@pytest.mark.parametrize(
    "importance", [SuWithLabel(), Forest(n_trees=10, measure="impurity")], ids=repr
)
@pytest.mark.simulation
def test_null_fdr_is_near_nominal_level(importance):
    assert 0.17 < estimate_null_selection_rate(importance, 300) < 0.32


@pytest.mark.simulation
def test_null_simulation_detects_bias_against_shadows():
    class BiasedBackend(SuWithLabel):
        def score(self, data, context):
            return super().score(data, context) + 0.02 * (data.table.view(Binner()).row_map == 0)

    assert estimate_null_selection_rate(BiasedBackend(), 100) > 0.4


class FixedPValues:
    def __init__(self, p_values):
        self.p_values = p_values

    def score(self, data, context):
        raise AssertionError("p-values need no shadows")

    def evidence(self, data, context):
        return Evidence(scores=-np.log(self.p_values), p_values=self.p_values)


@pytest.mark.parametrize("margin", [None, 1.3])
def test_p_values_follow_benjamini_hochberg(margin):
    rng = np.random.default_rng(0)
    p = rng.random(40) ** 4
    selector = Selector(importance=FixedPValues(p), stop=Tournament(margin=margin))
    frame = selector.fit(rng.normal(size=(30, 40)), np.arange(30) % 2).result_.to_frame()
    q = [min(1, *((margin or 1) * t * 40 / (p <= t).sum() for t in p if t >= p_j)) for p_j in p]
    assert frame.q_value.tolist() == pytest.approx(q)
    assert selector.get_support().tolist() == [value <= 0.1 for value in q]
    assert selector.pvalues_.tolist() == p.tolist()
