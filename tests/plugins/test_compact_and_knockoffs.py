import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import special
from sklearn import linear_model
from sklearn.covariance import ledoit_wolf
from sklearn.neighbors import KNeighborsClassifier, KNeighborsRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from fsframe import Context, Data, EmptySelectionWarning, Matrix, RecipeError, Table, recipe
from fsframe.evaluation.scenarios import simulate
from fsframe_plugins.importance import Halving, Lasso, Neighbours, lasso
from fsframe_plugins.numerics.matrices import (
    encode_target,
    standardize_columns,
    standardize_weighted,
)
from fsframe_plugins.shadows import GaussianKnockoffs
from fsframe_plugins.shadows.knockoffs import estimate_shrunk_covariance
from fsframe_plugins.stopping.knockoff import compute_knockoff_q_values


@pytest.mark.parametrize("task", ["classification", "regression"])
def test_compact_selects_only_informative_columns(table, task):
    X, y = table
    y = y if task == "classification" else X.a + X.b
    assert recipe("compact", random_state=0).fit(X, y).result_.selected == ["a", "b"]


def test_subset_sizes_are_scored_on_held_out_rows():
    X = np.random.default_rng(0).normal(size=(80, 1000))
    result = recipe("compact", random_state=0).fit(X, np.arange(80) % 2).result_
    assert np.mean(result.facts["curve"]["score"]) < -0.5  # the chance level of 5-NN is −0.6


def test_compact_drops_duplicates_and_selects_perfect_predictor_alone(table):
    X, y = table[0].iloc[:, [0, 2, 7]], table[1]
    selector = recipe("compact", importance="forest", random_state=0)
    result = selector.fit(X.assign(again=X.a), y).result_
    assert (result.selected, result.columns["reason"][-1]) == (["a", "b"], "An exact copy of a")
    assert selector.fit(table[0].assign(perfect=y), y).result_.selected == ["perfect"]


def test_compact_reports_binding_max_size_and_records_scores(table):
    X = table[0]
    selector = recipe("compact", importance="su", stop__estimator="linear", stop__max_size=4)
    result = selector.set_params(random_state=0).fit(X, X.sum(axis=1)).result_
    assert "still rising at max_size=4" in result.notices[0]
    facts = result.facts["held_out"]
    assert (facts["all"]["size"], facts["kept"]["size"]) == (8, 4)
    loss = facts["all"]["score"] - facts["kept"]["score"]
    assert facts["loss"]["low"] < loss < facts["loss"]["high"]
    assert not selector.fit(X, X.a + 0.5 * X.n0**2).result_.notices


@pytest.mark.parametrize("n_classes", [0, 4])
def test_default_knn_curve_equals_pipeline_curve_with_ties(n_classes):
    rng = np.random.default_rng(0)
    X = rng.integers(4, size=(60, 4)) / 10
    y = X[:, 0] + rng.normal(size=60)
    if n_classes:  # one class is missing from a fold's training rows
        y = np.r_[n_classes - 1, np.digitize(y[1:], [-0.5, 0.5])]
    pipeline = make_pipeline(
        StandardScaler(), KNeighborsClassifier() if n_classes else KNeighborsRegressor()
    )
    selector = recipe("compact", importance="su", random_state=0)
    actual = selector.fit(X, y).result_.facts["curve"]["score"]
    expected = selector.set_params(stop__estimator=pipeline).fit(X, y).result_.facts["curve"]
    assert actual == pytest.approx(expected["score"])


def test_halving_preserves_ranking_of_deterministic_backend():
    class Mean:
        def score(self, data, context):
            return data.table.values().mean(axis=0)

    means = np.random.default_rng(0).permutation(300)
    scores = Halving(backend=Mean()).score(Data(Table.of(means[None]), np.zeros(1)), Context())
    assert (scores == means).all()


def test_neighbours_is_the_gradient_of_the_soft_votes_likelihood(table):
    X, y = standardize_columns(table[0].to_numpy()[:50]), table[1].to_numpy()[:50]
    squares = np.square(X[:, None] - X) + np.diag(np.full(50, 1e3))[:, :, None]
    distances = np.sort(squares.sum(axis=2))
    bandwidth = (distances[:, [10]] - distances[:, [0]]) / 2

    def compute_log_likelihood(weights):
        votes = special.softmax(-squares @ weights / bandwidth, axis=1)
        return bandwidth[:, 0] @ np.log((votes * (y[:, None] == y)).sum(axis=1))

    baseline = compute_log_likelihood(np.ones(8))
    expected = [(compute_log_likelihood(1 + 1e-6 * step) - baseline) / 1e-6 for step in np.eye(8)]
    scores = Neighbours().score(Data(Table.of(X), y, 2), Context())
    assert scores == pytest.approx(expected, abs=0.05)


@given(st.lists(st.integers(-4, 8), min_size=1, max_size=30))
def test_knockoff_q_values_equal_brute_force(statistics):
    w = np.array(statistics, float)
    estimates = {t: (1 + (w <= -t).sum()) / (w >= t).sum() for t in w[w > 0]}
    expected = [min([1, *(e for t, e in estimates.items() if t <= w_j)]) for w_j in w]
    assert compute_knockoff_q_values(w) == pytest.approx(expected)


def test_knockoffs_preserve_correlation_structure():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(20_000, 4)).cumsum(axis=1)
    knockoffs = GaussianKnockoffs().prepare(Table.of(X), Context())(np.arange(4), 0).values()
    correlations = np.corrcoef(np.c_[X, knockoffs].T)
    off_diagonal = ~np.eye(4, dtype=bool)
    assert correlations[4:, 4:] == pytest.approx(correlations[:4, :4], abs=0.02)
    expected = correlations[:4, :4][off_diagonal]
    assert correlations[:4, 4:][off_diagonal] == pytest.approx(expected, abs=0.02)
    assert np.diag(correlations[:4, 4:]).max() < 0.95


@pytest.mark.parametrize("shape", [(9000, 5), (20, 40), (30, 1)])
def test_shrunk_covariance_equals_ledoit_wolf(shape):
    Z = standardize_columns(np.random.default_rng(0).normal(size=shape).cumsum(axis=1))
    assert estimate_shrunk_covariance(Z) == pytest.approx(ledoit_wolf(Z, assume_centered=True)[0])


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_knockoffs_preserve_marginals_and_are_deterministic_per_draw(dtype):
    X = np.random.default_rng(0).normal(size=(300, 3)).astype(dtype)
    X[:20, 0] = np.nan
    sample = GaussianKnockoffs().prepare(Table.of(X), Context())
    first, second, repeated = (sample(np.arange(3), draw).values() for draw in (0, 1, 0))
    np.testing.assert_array_equal(np.sort(first, axis=0), np.sort(X, axis=0))
    np.testing.assert_array_equal(first, repeated)
    assert (first != second).mean() > 0.9


@pytest.mark.parametrize(("n_classes", "max_entries"), [(2, 0), (10, 10**9)])
def test_lasso_on_tall_table_matches_scikit_learn(monkeypatch, n_classes, max_entries):
    monkeypatch.setattr(lasso, "_MAX_LOADED_ENTRIES", max_entries)
    rng = np.random.default_rng(0)
    X = np.c_[rng.normal(size=(9001, 4)), rng.integers(4, size=9001), np.ones(9001)]
    signal = X[:, 0] + 0.2 * X[:, 1] + (X[:, 4] == 2) + rng.normal(size=9001)
    X[::7, 1] = np.nan
    y, weights = np.digitize(signal, np.linspace(-1, 2, n_classes - 1)), rng.uniform(0.5, 1.5, 9001)
    data = Data(Table.of(X, categorical=np.arange(6) == 4), y, n_classes, weights)
    matrix, squares = Matrix.of(data.table), 0
    features = standardize_weighted(matrix.values, data)
    for target in standardize_weighted(encode_target(data), data).T[n_classes == 2 :]:
        noise = 1
        for _ in range(2):
            model = linear_model.Lasso(1.5 * noise / 9001**0.5, fit_intercept=False, tol=1e-8)
            noise = np.std(target - model.fit(features, target).predict(features))
        squares += model.coef_**2
    expected = matrix.by_column(squares) ** 0.5
    assert Lasso().score(data, Context()) == pytest.approx(expected, abs=2e-3)


def test_knockoffs_reject_correlated_null_columns():
    tables = [simulate("correlated", 1000 + seed) for seed in range(10)]
    selector = recipe("knockoffs", random_state=0)
    supports = np.array([selector.fit(table.X, table.y).get_support() for table in tables])
    assert supports[:, :20].mean() > 0.8
    assert np.mean(supports[:, 20:].sum(1) / supports.sum(1)) < 0.17


def test_knockoffs_explain_empty_selection_and_reject_groups(table):
    X, y = table
    with pytest.warns(EmptySelectionWarning):
        assert "at least 10 columns" in recipe("knockoffs").fit(X, y).result_.notices[0]
    with pytest.raises(RecipeError, match="independent rows"):
        recipe("knockoffs").fit(X, y, groups=np.arange(200) // 2)
    result = recipe("knockoffs", shadows="shuffle", stop__fdr=0.5).fit(X, y).result_
    assert "q_value" not in result.columns
