"""An estimator's exception is converted to an `FsframeError` only if its cause is known."""

import numpy as np
import pytest
from sklearn.tree import DecisionTreeClassifier

from fsframe import Data, FsframeError, InputError, Model, RecipeError, Table, fitted_model

X = np.random.default_rng(0).normal(size=(20, 2))
DATA = Data(Table.of(X), np.arange(20) % 2, 2)


def test_too_few_rows_are_an_input_error():
    with pytest.raises(InputError, match="cannot be fitted on 2 row"):
        fitted_model("LinearDiscriminantAnalysis", X, DATA, np.arange(2), 0)


def test_an_invalid_parameter_is_a_recipe_error():
    with pytest.raises(RecipeError, match="max_depth"):
        fitted_model(Model("tree", max_depth=-1), X, DATA, np.arange(20), 0)


def test_an_estimator_bug_propagates_unconverted():
    class Faulty(DecisionTreeClassifier):
        def fit(self, X, y):
            return X @ y

    with pytest.raises(ValueError, match="matmul") as raised:
        fitted_model(Faulty(), X, DATA, np.arange(20), 0)
    assert not isinstance(raised.value, FsframeError)
