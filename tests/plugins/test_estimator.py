import numpy as np
import pytest
from sklearn.decomposition import PCA
from sklearn.linear_model import LinearRegression, LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.tree import DecisionTreeClassifier

from fsframe import Context, Data, RecipeError, Selector, Table
from fsframe_plugins.importance import Estimator
from fsframe_plugins.stopping import TopK


def select_top_two(X, y, **params):
    selector = Selector(importance=Estimator(**params), stop=TopK(k=2), random_state=0)
    return selector.fit(X, y).result_.selected


@pytest.mark.parametrize(
    "estimator",
    [
        "tree",
        "linear",
        "knn",
        "svm",
        LogisticRegression(),
        make_pipeline(PCA(), LogisticRegression()),
    ],
)
def test_any_model_finds_the_signal_despite_missing_values_categories_and_units(table, estimator):
    X, y = table
    X = X.assign(
        a=X.a.mask(X.n0 > 1.5), b=np.where(X.b > 0, "high", np.where(X.n1 > 0, "low", "nil"))
    )
    assert select_top_two(X, y, estimator=estimator) == ["a", "b"]


def test_importances_and_coefficients_match_the_model(table):
    X, y = table[0].to_numpy(), table[1].to_numpy()
    tree = DecisionTreeClassifier(random_state=0)
    actual = Estimator(estimator=tree).score(Data(Table.of(X), y, 2), Context())
    assert not hasattr(tree, "tree_")
    assert actual == pytest.approx(tree.fit(X, y).feature_importances_)
    X = X * 10.0 ** np.arange(8)
    actual = Estimator(estimator=LinearRegression()).score(
        Data(Table.of(X), X[:, 0] - X[:, 3]), Context()
    )
    assert actual == pytest.approx(X.std(axis=0) * [1, 0, 0, 1, 0, 0, 0, 0], abs=1e-6)


def test_unsupported_model_raises(table):
    X, y = table
    with pytest.raises(RecipeError, match="KNeighborsClassifier has no coefficients"):
        select_top_two(X, y, estimator="knn", measure="coefficients")
    with pytest.raises(RecipeError, match="LogisticRegression cannot be used for regression"):
        select_top_two(X, X.a, estimator=LogisticRegression())
    with pytest.raises(RecipeError, match=r"importance: .* cannot use sample_weight"):
        Selector(importance=Estimator(estimator="knn")).fit(X, y, sample_weight=y + 1)
