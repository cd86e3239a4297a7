import numpy as np
import pytest
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import KFold, cross_val_score

from fsframe import Selector, recipe
from fsframe_plugins.importance import WeightedNoise
from fsframe_plugins.importance.weighted_noise import compute_confidences
from fsframe_plugins.stopping import BackwardAccuracy, TopK


def test_the_papers_worked_example():
    rows = ["1111001", "0001100", "1011010", "0100110", "1001110"]
    predictions = np.array([[int(digit) for digit in row] for row in rows]).T
    confidences = compute_confidences(predictions, np.array([1, 0, 1, 0, 0]), 2)
    assert confidences == pytest.approx([0.8, 0.32, 0.64, 0.64, 0.16, 0.48, 0.48])


@pytest.mark.parametrize("noise", ["permutation", "gaussian"])
@pytest.mark.parametrize("tested_on", ["out_of_bag", "folds"])
def test_every_variant_ranks_the_signal_first_and_noise_near_zero(table, noise, tested_on):
    importance = WeightedNoise(noise=noise, tested_on=tested_on)
    selector = Selector(importance=importance, stop=TopK(k=2), random_state=0)
    frame = selector.fit(*table).result_.to_frame()
    is_signal = frame.feature.isin(["a", "b"])
    assert frame.score[is_signal].min() > 4 * frame.score[~is_signal].abs().max()


def test_the_curve_equals_scikit_learn_and_its_peak_is_selected(table):
    X, y = table
    rule = BackwardAccuracy(estimator=LogisticRegression(), scoring="neg_log_loss")
    result = Selector(stop=rule, cv=KFold(5), random_state=0).fit(X, y).result_
    curve = result.facts["curve"]
    assert curve["size"] == [8, 7, 6, 5, 4, 3, 2, 1]
    for columns, score in [(list(X), curve["score"][0]), (result.selected, max(curve["score"]))]:
        expected = cross_val_score(
            LogisticRegression(), X[columns], y, cv=KFold(5), scoring="neg_log_loss"
        )
        assert score == pytest.approx(expected.mean())


def test_ties_select_the_smaller_subset_and_step_may_be_a_fraction(table):
    X, _ = table
    selector = recipe("wrffs", stop__step=0.5, random_state=0)
    result = selector.fit(X.assign(b=X.b > 0), X.b > 0).result_
    assert result.facts["curve"]["size"] == [8, 4, 2, 1]
    assert result.selected == ["b"]


@pytest.mark.parametrize("scoring", [None, "r2"])
def test_the_built_in_forest_scores_regression_in_target_units(table, scoring):
    X, _ = table
    y = 1000 + 50 * (X.a + X.b)
    selector = recipe("wrffs", importance="forest", stop__scoring=scoring, random_state=0)
    result = selector.fit(X, y).result_
    assert result.selected == ["a", "b"]
    best = max(result.facts["curve"]["score"])
    assert 0.9 < (best if scoring else 1 + best / y.var()) < 1
