"""The parameters `incumbent`, `time_limit` and `surrogate` of `prune`."""

import time

import numpy as np
import pandas as pd
import pytest
from sklearn.base import clone
from sklearn.linear_model import LinearRegression, LogisticRegression
from sklearn.tree import DecisionTreeRegressor

from fsframe import RecipeError, recipe


@pytest.fixture
def data():
    """The target depends on c0 and c1; "twin" nearly equals c1."""
    rng = np.random.default_rng(0)
    X = pd.DataFrame(rng.normal(size=(300, 9))).add_prefix("c")
    return X.assign(twin=X.c1 + 0.02 * rng.normal(size=300)), 2 * X.c0 + X.c1 + rng.normal(size=300)


def make_selector(estimator="linear", **params):
    params = {f"stop__{key}": value for key, value in params.items()}
    return recipe("prune", stop__estimator=estimator, random_state=0, n_jobs=1, **params)


@pytest.mark.parametrize(
    ("names", "params", "is_retained"),
    [
        (["c0", "c5", "twin"], {}, True),
        (["c0", "c5"], {}, False),
        (["c0", "c5", "twin"], {"k": 2}, False),
        (["c0"], {"max_loss": 0.1}, False),
    ],
)
def test_incumbent_changes_only_for_a_gain_or_a_limit(data, names, params, is_retained):
    result = make_selector(incumbent=names, **params).fit(*data).result_
    expected = names if is_retained else make_selector(**params).fit(*data).result_.selected
    assert (result.selected, result.facts["incumbent"]["retained"]) == (expected, is_retained)
    assert f"incumbent was {'retained' if is_retained else 'replaced'}" in result.summary()
    assert result.facts["held_out"]["kept"]["size"] == len(expected)


def test_incumbent_is_scored_without_its_missing_names(data):
    result = make_selector(incumbent=["c0", "gone", "twin"]).fit(*data).result_
    assert (result.selected, result.facts["incumbent"]["missing"]) == (["c0", "twin"], ["gone"])
    assert any("'gone'" in notice for notice in result.notices)


def test_incumbent_result_or_path_is_stored_as_names(data, tmp_path, cli):
    previous = make_selector(k=3, refine=False).fit(*data).result_
    previous.save(path := tmp_path / "previous.json")
    for incumbent in (previous, path):
        text = clone(make_selector(incumbent=incumbent)).to_recipe()
        assert text == make_selector(incumbent=previous.selected).to_recipe()
    (recipe_path := tmp_path / "recipe.toml").write_text(text)
    assert recipe(recipe_path).fit(*data).result_.selected == previous.selected
    data[0].assign(y=data[1]).to_csv(table := tmp_path / "table.csv", index=False)
    flags = ["--set", "stop.estimator=linear", "--set", f"stop.incumbent={path}"]
    _, names, _ = cli("select", table, "--target=y", "--recipe=prune", *flags, "--format=names")
    assert names.split() == previous.selected


def test_time_limit_returns_a_validated_set_after_fewer_fits(data, monkeypatch):
    widths = []

    class RecordingRegression(LinearRegression):
        def fit(self, X, y, sample_weight=None):
            widths.append(X.shape[1])
            return super().fit(X, y, sample_weight)

    monkeypatch.setattr(time, "monotonic", lambda: float(len(widths)))  # a second for each fit
    complete = make_selector(RecordingRegression(), time_limit=1000).fit(*data).result_
    fit_count = len(widths)
    limited = make_selector(RecordingRegression(), time_limit=15).fit(*data).result_
    assert len(widths) - fit_count < fit_count
    assert ("timed_out" in complete.facts, limited.facts["timed_out"]) == (False, True)
    assert any("time_limit=15" in notice for notice in limited.notices)
    assert limited.facts["curve"]["size"] == [len(limited.selected), 10]
    assert "c0" in limited.selected
    assert len(make_selector(k=4, time_limit=1e-9).fit(*data).result_.selected) == 4


class LowVarianceSurrogate:
    """Prefers the column with the smallest variance, whatever the target."""

    def fit(self, X, y, sample_weight):
        self.feature_importances_ = -X.var(axis=0)

    def predict(self, X):
        return np.zeros(len(X))


def test_custom_surrogate_decides_the_ranking(data):
    X, y = data
    selector = make_selector(k=1, surrogate=LowVarianceSurrogate())
    assert selector.fit(X.assign(c7=X.c7 / 9), y).result_.selected == ["c7"]


@pytest.mark.parametrize("surrogate", [DecisionTreeRegressor(max_depth=3), "DecisionTreeRegressor"])
def test_scikit_learn_regressor_is_a_surrogate_for_classes(data, surrogate):
    selector = make_selector(k=1, surrogate=surrogate)
    assert selector.fit(data[0], data[1] > 0).result_.selected == ["c0"]


@pytest.mark.parametrize(
    ("params", "message"),
    [
        ({"incumbent": ["gone"]}, "none of its 1 names"),
        ({"incumbent": "absent.json"}, "list of names or a saved result's path"),
        ({"incumbent": 3}, "incumbent: expected a list"),
        ({"time_limit": 0}, "must be above 0"),
        ({"surrogate": LogisticRegression()}, "expected a regressor"),
        ({"surrogate": LinearRegression()}, "feature_importances_ must hold"),
    ],
)
def test_invalid_parameters_raise(data, params, message):
    with pytest.raises(RecipeError, match=message):
        make_selector(**params).fit(*data)
