import numpy as np
import pytest
from fsframe_example import CircularShift, NearDuplicates, RankCorrelation, StableWins
from scipy import stats

from fsframe import Context, Data, Table, recipe
from fsframe.testing import check_plugin


@pytest.mark.parametrize("cls", [CircularShift, NearDuplicates, RankCorrelation, StableWins])
def test_component_passes_plugin_checks(cls):
    check_plugin(cls())


def test_score_equals_absolute_spearman_correlation():
    X = np.random.default_rng(0).normal(size=(50, 4)).cumsum(axis=1)
    expected = np.abs(stats.spearmanr(X).statistic[0])
    assert RankCorrelation().score(Data(Table.of(X), X[:, 0]), Context()) == pytest.approx(expected)


def test_recipe_selects_signal_and_drops_duplicate():
    X = np.random.default_rng(0).normal(size=(300, 8))
    X[:, 7] = np.exp(X[:, 2])
    result = recipe("stable-ranks", random_state=0).fit(X, X[:, 2] + X[:, 4]).result_
    assert result.selected == ["x2", "x4"]
    assert result.columns["covered_by"][7] == "x2"
