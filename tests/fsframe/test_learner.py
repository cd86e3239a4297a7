"""Estimators receive the original data, and their parameters are remapped to column subsets."""

import numpy as np
import pandas as pd
import pytest
import sklearn
from hypothesis import given
from hypothesis import strategies as st
from lightgbm import LGBMClassifier, LGBMRegressor
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.compose import make_column_transformer
from sklearn.ensemble import HistGradientBoostingRegressor
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.metrics import f1_score, make_scorer, recall_score
from sklearn.model_selection import KFold, PredefinedSplit, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, OneHotEncoder, OrdinalEncoder, StandardScaler
from sklearn.tree import DecisionTreeRegressor
from xgboost import XGBRegressor

from fsframe import Data, Learner, Model, RecipeError, Selector, Table, recipe
from fsframe.inputs.problem import read_problem
from fsframe.inputs.study import Study
from fsframe_plugins.importance import Estimator

RNG = np.random.default_rng(0)
X = pd.DataFrame(
    {
        "constant": 1.0,
        "a": RNG.normal(size=120),
        "kind": RNG.choice(["low", "mid", "top"], 120),
        "b": RNG.normal(size=120),
        "gaps": np.where(np.arange(120) == 77, np.nan, RNG.normal(size=120)),
    }
)
NUMERIC, Y = X.drop(columns="kind").fillna(0), X.a - X.b + (X.kind == "top")
ROWS, FIT_CALLS = np.arange(120), []


def make_learner(model, X=X, y=Y):
    return Learner.of(model, read_problem(X, y, Study.from_selector(Selector())).data)


class Spy(ClassifierMixin, BaseEstimator):
    def fit(self, X, y):
        FIT_CALLS.append((X, y))
        self.classes_ = np.unique(y)
        return self

    def predict(self, X):
        return np.full(len(X), self.classes_[0])


@pytest.mark.parametrize(
    ("name", "params"),
    [
        ("rf", {"importance": Estimator(estimator=Spy())}),
        ("compact", {"stop__estimator": Spy(), "importance": "su", "stop__n_folds": 2}),
        ("wrffs", {"stop__estimator": Spy(), "importance": "su", "stop__n_folds": 2}),
        ("sommb", {"stop__estimator": Spy(), "importance": "su", "stop__n_folds": 2}),
        ("prune", {"stop__estimator": Spy(), "stop__n_folds": 2}),
    ],
)
def test_every_recipe_gives_the_model_the_users_frame_and_classes(name, params):
    FIT_CALLS.clear()
    y = pd.Series(np.where(Y > 0, "yes", "no"))
    recipe(name, random_state=0, **params).fit(X, y)
    assert len(FIT_CALLS) > 2
    for frame, classes in FIT_CALLS:
        assert frame.equals(X.loc[frame.index, frame.columns])
        assert (classes == y[frame.index]).all()


def test_a_model_that_rejects_the_frame_gets_an_encoded_matrix_and_a_remark():
    scaled = make_learner(make_pipeline(StandardScaler(), Ridge()))
    assert scaled.features(ROWS).shape == (120, 6)
    assert not np.isnan(scaled.features(ROWS)).any()
    assert "cannot take the frame" in scaled.remark
    assert np.isnan(make_learner(DecisionTreeRegressor()).features(ROWS)).sum() == 1


def test_boosters_take_any_names_and_types():
    frame = X.set_axis(["[", "a:b", "{", 7, ""], axis=1).assign(day=pd.to_datetime(ROWS, unit="D"))
    for name in ("lightgbm", "xgboost"):
        model = make_learner(name, frame)
        assert model.fit(ROWS, 0).score(model.features(ROWS), Y) > 0.9
        assert model.features(ROWS).dtypes.iloc[1] == "category"


@pytest.mark.parametrize("encoder", [OneHotEncoder(), OrdinalEncoder()])
def test_encoders_accept_levels_unseen_in_training(encoder):
    model = make_learner(make_pipeline(make_column_transformer((encoder, ["kind"])), Ridge()))
    fitted = model.fit(np.flatnonzero(X.kind != "mid"), 0)
    assert np.isfinite(fitted.predict(model.features(ROWS))).all()
    assert encoder.handle_unknown == "error"


def test_xgboost_can_be_fitted_on_rows_that_lack_a_class():
    y = np.r_[["a"], np.where(Y > 0, "b", "c")[1:]]
    model = make_learner(Model("xgboost", n_estimators=5), y=y)
    predicted = model.fit(ROWS[1:], 0).predict(model.features(ROWS[1:]))
    assert np.mean(predicted == model.y[1:]) > 0.9


@pytest.mark.parametrize(
    "model",
    [
        LGBMRegressor(n_estimators=3, monotone_constraints=[0, -1, 0, 0], verbose=-1, n_jobs=1),
        LGBMRegressor(n_estimators=3, monotone_constraints="0,-1,0,0", verbose=-1, n_jobs=1),
        XGBRegressor(n_estimators=3, monotone_constraints={"a": -1}, n_jobs=1),
        XGBRegressor(n_estimators=3, monotone_constraints="(0,-1,0,0)", n_jobs=1),
        HistGradientBoostingRegressor(max_iter=3, monotonic_cst={"a": -1}),
        make_pipeline(StandardScaler(), DecisionTreeRegressor(monotonic_cst=[0, -1, 0, 0])),
    ],
)
def test_monotone_constraints_are_remapped_to_the_subset(model):
    original = repr(model)
    fitted = (subset := make_learner(model, NUMERIC).take(np.array([1, 0]))).fit(ROWS, 0)
    frame = subset.features(ROWS)
    assert (fitted.predict(frame.assign(a=2.0)) <= fitted.predict(frame.assign(a=-2.0))).all()
    assert (fitted.predict(frame.assign(b=2.0)) < fitted.predict(frame.assign(b=-2.0))).any()
    assert repr(model) == original


@given(st.lists(st.sampled_from(["a", "kind", "b"]), min_size=1, unique=True))
def test_a_remapped_column_transformer_equals_one_built_for_the_subset(names):
    def make_model(names):
        numeric = [name for name in ("b", "a") if name in names]
        encoder = OrdinalEncoder(categories=[["mid", "top", "low"]])
        steps = make_column_transformer(
            (StandardScaler(), numeric), (encoder, ["kind"] if "kind" in names else [])
        )
        return make_pipeline(steps, Ridge())

    subset = make_learner(make_model(X)).take(np.array([X.columns.get_loc(n) - 1 for n in names]))
    expected = make_model(names).fit(X[names], Y).predict(X[names])
    assert subset.fit(ROWS, 0).predict(subset.features(ROWS)) == pytest.approx(expected)


def test_a_column_transformer_routes_shadows_like_their_source_columns():
    steps = make_column_transformer((OneHotEncoder(), ["kind"]), ("passthrough", ["a", "b"]))
    model = make_pipeline(FunctionTransformer(), steps, Ridge())
    data = make_learner(model).data
    joined = Table.join([data.table, data.table.permute(ROWS[None, ::-1])])
    pool = Data(joined.take(np.roll(np.arange(8), 4)), data.y)
    shadowed = Learner.of(model, pool)
    assert [*shadowed.features(ROWS)][:2] == ["a (copy 1)", "kind (copy 1)"]
    assert len(shadowed.fit(ROWS, 0)[-1].coef_) == 2 * 5


@pytest.mark.parametrize(
    ("model", "message"),
    [
        (DecisionTreeRegressor(monotonic_cst=[1, 0]), "monotonic_cst: got 2 entries for 4"),
        (make_pipeline(make_column_transformer(("passthrough", ["A"])), Ridge()), "mean 'a'"),
        (LGBMRegressor(forcedsplits_filename="splits.json"), "forcedsplits_filename: a file"),
        (
            make_pipeline(FunctionTransformer(), DecisionTreeRegressor(monotonic_cst=[0] * 4)),
            "monotonic_cst: cannot be remapped",
        ),
        (make_pipeline(FunctionTransformer(lambda X: X[["gaps"]]), Ridge()), "KeyError.*`keep`"),
    ],
)
def test_unmappable_parameters_raise_an_error_that_names_them(model, message):
    with pytest.raises(RecipeError, match=message):
        recipe("compact", importance="su", stop__estimator=model).fit(NUMERIC, Y)


@pytest.mark.parametrize("first", ["no", "yes"])
def test_class_weights_and_scorers_use_original_labels_in_any_row_order(first):
    y = np.r_[[first], np.where(Y > 0.7, "yes", "no")[1:]]
    model, cv = LogisticRegression(class_weight={"yes": 9, "no": 1}), KFold(3)
    frame, recall = NUMERIC[["a"]], make_scorer(recall_score, pos_label="no")
    for scoring, scorer in (("f1", make_scorer(f1_score, pos_label="yes")), (recall, recall)):
        selector = recipe("wrffs", importance="su", stop__estimator=model, stop__scoring=scoring)
        [score] = selector.set_params(cv=cv).fit(frame, y).result_.facts["curve"]["score"]
        assert score == pytest.approx(
            cross_val_score(model, frame, y, cv=cv, scoring=scorer).mean()
        )


def test_weights_reach_a_pipeline_under_metadata_routing():
    y, weights = np.where(ROWS < 60, X.a, X.b), np.where(ROWS < 60, 1, 99)
    with sklearn.config_context(enable_metadata_routing=True):
        selector = recipe("rf", importance=Estimator(estimator="linear"), stop__k=1)
        assert selector.fit(NUMERIC, y, sample_weight=weights).result_.selected == ["b"]


@pytest.mark.parametrize("name", ["compact", "wrffs", "sommb"])
def test_custom_splits_are_subsampled_only_with_a_notice(name):
    cv = PredefinedSplit(np.where(ROWS < 80, -1, 0))
    selector = recipe(name, importance="su", stop__estimator=Spy(), stop__max_rows=100, cv=cv)
    assert not any("sampl" in n or "cut" in n for n in selector.fit(X, Y > 0).result_.notices)
    assert FIT_CALLS[-1][0].index.tolist() == [*range(80)]
    notices = selector.set_params(stop__max_rows=50).fit(X, Y > 0).result_.notices
    assert any("cut the longer sides of the splits in cv" in notice for notice in notices)
    assert FIT_CALLS[-1][0].index.max() < 80


def test_boosters_are_named_in_recipes_and_on_the_command_line(cli, tmp_path):
    for model in (LGBMClassifier(num_leaves=5, max_bin=15), XGBRegressor(max_depth=2)):
        text = recipe("prune", stop__estimator=model).to_recipe()
        assert f'use = "{type(model).__name__}"' in text
        assert recipe(text).to_recipe() == text
    for invalid in ("num_leafs", "machines", "output_model"):
        with pytest.raises(RecipeError, match=f"{invalid}: lightgbm has no such parameter"):
            recipe("prune", **{f"stop__estimator__{invalid}": 3})
    X.assign(y=Y).to_csv(file := tmp_path / "table.csv", index=False)
    settings = ["estimator=xgboost", "estimator.n_estimators=5", "k=2", "costs.kind=3", "n_folds=2"]
    flags = [word for setting in settings for word in ("--set", f"stop.{setting}")]
    status, names, _ = cli(
        "select", file, "--target", "y", "--recipe", "prune", *flags, "--format", "names"
    )
    assert (status, sorted(names.split())) == (0, ["a", "b"])
