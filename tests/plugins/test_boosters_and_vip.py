import numpy as np
import pytest
from scipy import stats
from sklearn.cross_decomposition import PLSRegression

from fsframe import Context, Data, Selector, Table, recipe
from fsframe_plugins.importance import LightGBM, Shap, Vip, XGBoost, boosters


@pytest.mark.parametrize("n_classes", [0, 3])
def test_vip_equals_the_formula_on_scikit_learns_pls(table, n_classes):
    X = table[0].to_numpy()
    y = np.digitize(X[:, 2], [-0.5, 0.5]) if n_classes else X[:, 2] + X[:, 7] ** 3
    pls = PLSRegression(3, tol=1e-14).fit(stats.zscore(X), np.eye(3)[y] if n_classes else y)
    squares = np.square(pls.y_loadings_).sum(axis=0) * np.square(pls.x_scores_).sum(axis=0)
    expected = np.sqrt(8 * np.square(pls.x_weights_) @ squares / squares.sum())
    scores = Vip(n_components=3).score(Data(Table.of(X), y, n_classes), Context())
    assert scores == pytest.approx(expected, abs=1e-5)


@pytest.mark.parametrize("name", ["lightgbm-boruta", "xgboost-boruta", "vip-boruta"])
@pytest.mark.parametrize("target", ["two", "three", "number"])
def test_the_recipes_select_the_informative_features(table, name, target):
    X, _ = table
    signal = X.a + X.b
    y = {"two": signal > 0, "three": np.digitize(signal, [-0.7, 0.7]), "number": signal}[target]
    result = recipe(name, stop__max_rounds=12, random_state=0).fit(X, y).result_
    assert {"a", "b"} <= set(result.selected)


@pytest.mark.parametrize("backend", ["lightgbm", "xgboost"])
def test_a_perfect_predictor_ranks_first_on_31_rows(table, backend):
    X = table[0].head(31)
    selector = Selector(importance=backend, stop="top_k", random_state=0)
    scores = selector.fit(X, X.b > 0).result_.columns["score"]
    assert scores[7] > 2 * max(scores[:7])


@pytest.mark.parametrize("n_classes", [0, 2, 3])
def test_shap_values_are_those_of_the_shap_package(table, n_classes):
    shap, X = pytest.importorskip("shap"), table[0].to_numpy()
    y = np.digitize(X[:, 2], [-0.5, 0.5][: n_classes - 1]) if n_classes else X[:, 2] * X[:, 7]
    data, backend = Data(Table.of(X), y, n_classes), Shap(n_trees=10)
    explainer = shap.TreeExplainer(backend.train_model(data, Context(), 8))
    values = explainer(boosters.get_float_bins(data.table)).values.reshape(200, 8, -1)
    assert backend.score(data, Context()) == pytest.approx(np.abs(values).sum(axis=2).mean(axis=0))


@pytest.mark.parametrize("backend", [LightGBM, XGBoost, Shap])
def test_screening_keeps_an_interaction_and_forced_columns(monkeypatch, backend):
    monkeypatch.setattr(boosters, "MAX_COLUMNS", 60)
    X = np.random.default_rng(0).normal(size=(400, 100))
    y = 2 * np.sign(X[:, 70]) * (1 + X[:, 40])  # column 40 has no marginal effect
    X[:, 0] = 1
    data = Data(Table.of(X), y, forced=np.arange(100) == 0)
    scores = backend(n_trees=20).score(data, Context())
    assert set(np.argsort(-scores)[:2]) == {40, 70}
    assert np.count_nonzero(scores) <= 60
    assert 0 in backend(n_trees=20)._screen_columns(data, Context())
