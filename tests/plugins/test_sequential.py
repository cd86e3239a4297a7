"""Sequential search, against scikit-learn's selector and a worked example of floating."""

import numpy as np
import pytest
from sklearn.datasets import load_diabetes
from sklearn.feature_selection import SequentialFeatureSelector
from sklearn.linear_model import LinearRegression
from sklearn.model_selection import KFold

from fsframe import Selector


def select_columns(X, y, cv=None, keep=None, **params):
    selector = Selector(stop={"use": "sequential", **params}, cv=cv, keep=keep, random_state=0)
    return selector.fit(X, y).get_support(indices=True).tolist()


@pytest.mark.parametrize("direction", ["forward", "backward"])
def test_subset_matches_scikit_learn(direction):
    X, y = load_diabetes(return_X_y=True)
    X, params = X[:, 3:8], {"direction": direction, "scoring": "r2", "cv": KFold(2)}
    reference = SequentialFeatureSelector(LinearRegression(), n_features_to_select=2, **params)
    expected = reference.fit(X, y).get_support(indices=True).tolist()
    assert select_columns(X, y, estimator=LinearRegression(), k=2, **params) == expected


def test_floating_removes_a_proxy_that_later_columns_make_redundant():
    """Column 0 is the best single predictor, and 1 to 3 determine most of the target."""
    rng = np.random.default_rng(0)
    X = rng.normal(size=(2000, 5))
    X[:, 0] += X[:, 1:4].sum(axis=1)
    y = X[:, 1:4].sum(axis=1) + 0.2 * X[:, 4] + 0.05 * rng.normal(size=2000)
    assert select_columns(X, y, k=4) == [0, 1, 2, 3]
    assert select_columns(X, y, k=4, floating=True) == [1, 2, 3, 4]


@pytest.mark.parametrize("floating", [False, True])
@pytest.mark.parametrize("direction", ["forward", "backward"])
def test_default_stop_keeps_the_relevant_columns(direction, floating):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(300, 6))
    y = X[:, [1, 2, 4]].sum(axis=1) + rng.normal(size=300)
    assert select_columns(X, y, direction=direction, floating=floating) == [1, 2, 4]


def test_forced_column_enters_every_model_and_k_is_capped():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(200, 3))
    X[:, 1] = X[:, 0] + 0.1 * X[:, 1]
    y = 3 * X[:, 0] + X[:, 2] + rng.normal(size=200)
    assert select_columns(X, y, keep=[0], k=1) == [0, 2]
    assert select_columns(X, y, k=9) == select_columns(X, y, k=9, direction="backward") == [0, 1, 2]
