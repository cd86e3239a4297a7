"""Estimators of other libraries are fitted as their own documentation prescribes."""

import pickle
from importlib import import_module

import attrs
import numpy as np
import pandas as pd
import pytest
from sklearn.base import clone
from sklearn.calibration import CalibratedClassifierCV
from sklearn.compose import TransformedTargetRegressor, make_column_transformer
from sklearn.ensemble import VotingRegressor
from sklearn.feature_extraction.text import CountVectorizer
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.metrics import make_scorer, ndcg_score, recall_score
from sklearn.model_selection import GridSearchCV
from sklearn.neighbors import KNeighborsRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from fsframe import Context, Learner, Model, RecipeError, compare, final_step, recipe
from fsframe.estimators.adapters import BOOSTERS
from fsframe.estimators.cox import PenalizedCox
from fsframe.inputs.problem import read_problem
from fsframe.inputs.study import Study
from fsframe.validation import CachedPredictor, CrossValidator, Metric

RNG, ROWS = np.random.default_rng(0), np.arange(240)
SPLIT = (ROWS[:160], ROWS[160:])
X = pd.DataFrame(
    {
        "a": RNG.normal(size=240),
        "region": RNG.choice(["P", "Q", "R"], 240),
        "b": RNG.normal(size=240),
        "channel": RNG.choice(["U", "V"], 240),
    }
)
NUMERIC, Y = X[["a", "b"]], 2 * X.a + (X.region == "P") + RNG.normal(0, 0.3, 240)
CLASSES, GRADES = np.where(Y > 0.8, "yes", "no"), np.digitize(Y, [0, 1.5, 3])
SURVIVAL = np.empty(240, [("event", bool), ("time", float)])
SURVIVAL["event"], SURVIVAL["time"] = RNG.random(240) < 0.7, RNG.exponential(np.exp(-Y)).round(2)


def read_data(X, y, sample_weight=None, groups=None, **study):
    return read_problem(X, y, Study(**study), sample_weight=sample_weight, groups=groups).data


def make_booster(name, **params):
    [library] = [key for key, b in BOOSTERS.items() if name in (key, *b.class_names)]
    pytest.importorskip(library)
    return Model(name, **{"n_estimators": 15, "learning_rate": 0.3, "max_depth": 3} | params)


def make_catboost(name="CatBoostClassifier", **params):
    return getattr(pytest.importorskip("catboost"), name)(10, 0.3, 3, thread_count=1, **params)


def make_step(path, **params):
    module, _, name = path.rpartition(".")
    pytest.importorskip(module.partition(".")[0])
    return getattr(import_module(module), name)(**params)


def score_model(model, data, scoring=None):
    validator = CrossValidator.from_data(model, scoring, data, Context())
    return validator.score_subsets(validator.fit_predict(SPLIT), SPLIT[1])[0]


def fit_subset(model, names, X=X, y=CLASSES):
    """Return the model that is fitted on the columns `names`, and its input."""
    learner = Learner.of(model, read_data(X, y))
    assert learner.remark is None
    learner = learner.take(X.columns.get_indexer(names))
    return learner.fit(ROWS, 0), learner.features(ROWS)


@pytest.mark.parametrize("declared", [["region", "channel"], [1, 3], ("channel",), None])
def test_catboost_equals_a_model_that_is_built_for_the_subset(
    declared, tmp_path, monkeypatch, capfd
):
    monkeypatch.chdir(tmp_path)
    model = make_catboost(cat_features=declared, class_weights={"no": 1, "yes": 3})
    fitted, features = fit_subset(model, ["region", "a"])
    assert not [*tmp_path.iterdir()]
    assert capfd.readouterr().out == ""
    expected = make_catboost(cat_features=[0], class_weights={"no": 1, "yes": 3})
    expected.fit(X[["region", "a"]], CLASSES)
    assert fitted.predict_proba(features) == pytest.approx(expected.predict_proba(features))
    assert clone(recipe("prune", stop__estimator=model)).stop.estimator.get_params() == (
        model.get_params()
    )


def test_catboost_takes_missing_levels_numeric_codes_and_text():
    frame = X.assign(region=X.region.where(ROWS > 9), code=np.where(ROWS > 9, GRADES, np.nan))
    frame["comment"] = [
        f"{label} {word} day" for label, word in zip(CLASSES, X.region, strict=True)
    ]
    model = make_catboost(cat_features=["code"], text_features=["comment"])
    fitted = Learner.of(model, read_data(frame, CLASSES)).fit_all(0)
    assert fitted.estimator.get_cat_feature_indices() == [1, 3, 4]
    assert fitted.estimator.get_text_feature_indices() == [5]
    new_rows = frame[10:].astype({"code": int})
    actual = pickle.loads(pickle.dumps(fitted)).predict_proba(new_rows)
    assert actual == pytest.approx(fitted.predict_proba(frame)[10:])
    array = np.column_stack([X.a, GRADES])
    assert score_model(make_catboost(cat_features=[1]), read_data(array, CLASSES)) > 0.8


@pytest.mark.parametrize("constraints", [[-1], {"a": -1}, "a:-1", "0:-1,2:0", "(-1,0,0,0)"])
def test_catboost_constraints_follow_the_subset(constraints):
    params = {
        "feature_weights": {"channel": 0.5},
        "per_float_feature_quantization": ["2:border_count=1"],
    }
    model = make_catboost("CatBoostRegressor", monotone_constraints=constraints, **params)
    fitted, frame = fit_subset(model, ["b", "a"], y=X.b - X.a**3 + 3 * X.a)
    predictions = [fitted.predict(frame.assign(a=a)) for a in (-3.0, -1.0, 1.0, 3.0)]
    assert (np.diff(predictions, axis=0) <= 0).all()
    assert len(fitted.get_borders()[0]) == 1


def test_catboost_predicts_the_prior_from_constant_columns():
    learner = Learner.of(make_catboost(), read_data(X.assign(flag=ROWS == 200), CLASSES))
    learner = learner.take(np.array([4]))
    actual = learner.fit(SPLIT[0], 0).predict_proba(learner.features(SPLIT[1]))[:, 1]
    assert actual == pytest.approx(np.mean(CLASSES[:160] == "yes"))


def test_catboost_works_inside_a_meta_estimator():
    model = make_catboost(cat_features=("region", "channel"), monotone_constraints="a:1")
    fitted, frame = fit_subset(CalibratedClassifierCV(model, cv=2), ["region", "a"])
    assert fitted.score(frame, CLASSES) > 0.8


@pytest.mark.parametrize("name", BOOSTERS)
@pytest.mark.parametrize("y", [CLASSES, Y > 0, 1 + GRADES], ids=["text", "bool", "multiclass"])
def test_a_scorer_sees_the_original_labels(name, y):
    model, label = make_booster(name), np.max(np.array(y, object))
    scorer = make_scorer(recall_score, labels=[label], pos_label=None, average="macro")
    learner = Learner.of(model, read_data(X, y))
    fitted = attrs.evolve(learner, data=learner.data.take_rows(SPLIT[0])).fit_all(0)
    expected = np.mean(fitted.predict(X[160:])[np.asarray(y)[160:] == label] == label)
    assert score_model(model, read_data(X, y), scorer) == pytest.approx(expected)
    assert expected > 0.3


@pytest.mark.parametrize("name", BOOSTERS)
@pytest.mark.parametrize("in_pipeline", [False, True])
@pytest.mark.parametrize("task", ["regression", "classification"])
def test_early_stopping_ends_the_training(name, in_pipeline, task):
    model = make_booster(name, n_estimators=300, early_stopping_rounds=3).build(task)
    model = make_pipeline(StandardScaler(), model) if in_pipeline else model
    y = Y if task == "regression" else np.where(Y > 0.8, 2, 1)
    fitted = Learner.of(model, read_data(NUMERIC, y, np.linspace(1, 2, 240))).fit(ROWS, 0)
    last = final_step(fitted)
    assert 1 < (last.best_iteration if name == "xgboost" else last.best_iteration_) < 100
    assert fitted.score(NUMERIC, y) > 0.8


@pytest.mark.parametrize("role", ["group_by", "order_by"])
def test_early_stopping_validates_on_other_subjects_or_later_rows(role):
    lightgbm, samples = pytest.importorskip("lightgbm"), []

    class RecordingRegressor(lightgbm.LGBMRegressor):
        def fit(self, X, y, eval_set, **_):
            samples.extend(keys[frame.index] for frame in (X, eval_set[0][0]))

    keys = RNG.permutation(ROWS // 8)
    data = read_data(NUMERIC.assign(key=keys), Y, **{role: "key"})
    Learner.of(RecordingRegressor(early_stopping_round=2), data).fit(ROWS[:200], 0)
    train, validation = samples
    assert len(train) + len(validation) == 200
    assert not {*train} & {*validation}
    assert role == "group_by" or train.max() < validation.min()


@pytest.mark.parametrize("name", [booster.class_names[2] for booster in BOOSTERS.values()])
@pytest.mark.parametrize("stops_early", [False, True])
def test_a_ranker_gets_its_queries_in_any_row_order(name, stops_early):
    queries = np.r_[ROWS[:160] % 16, 16 + ROWS[:80] % 8]
    model = make_booster(name, **({"early_stopping_rounds": 5} if stops_early else {}))
    data = read_data(X, GRADES, 1.0 + queries % 2 * stops_early, queries)
    assert score_model(model, data) > 0.9
    with pytest.raises(RecipeError, match="set group_by"):
        score_model(model, read_data(X, GRADES))


@pytest.mark.parametrize(("name", "cutoff"), [("ndcg", None), ("ndcg@3", 3)])
def test_ndcg_equals_scikit_learns(name, cutoff):
    queries, scores = ROWS % 24, X.b.round().to_numpy()
    relevance = np.where(queries == 5, 0, GRADES + 0.5)
    metric = Metric.from_scoring(name, read_data(X, relevance, groups=queries), np.arange(0))
    predictor, subsets = (
        CachedPredictor.from_predictions(X, scores),
        np.array([queries < 24, queries < 9]),
    )
    actual = metric.score_subsets(predictor, relevance, None, subsets, queries)
    by_query = [np.delete(values.reshape(10, 24).T, 5, axis=0) for values in (relevance, scores)]
    expected = [ndcg_score(by_query[0][:n], by_query[1][:n], k=cutoff) for n in (23, 8)]
    assert actual == pytest.approx(expected)


@pytest.mark.parametrize(
    "make_model",
    [
        lambda: "linear",
        lambda: make_booster("xgboost", objective="survival:cox", early_stopping_rounds=5),
        lambda: make_booster("xgboost", objective="survival:aft"),
        lambda: make_booster("xgboost", objective="survival:aft", early_stopping_rounds=5),
        lambda: make_booster("catboost", loss_function="Cox"),
        lambda: make_booster("catboost", loss_function="SurvivalAft:dist=Normal"),
        lambda: make_step(
            "sksurv.ensemble.RandomSurvivalForest", n_estimators=9, max_features=None
        ),
        lambda: make_step("sksurv.ensemble.GradientBoostingSurvivalAnalysis", loss="squared"),
    ],
)
def test_a_survival_model_is_scored_by_its_risk(make_model):
    model, y = make_model(), SURVIVAL.copy()
    y["time"] += 0 if isinstance(model, Model) else 0.01  # the boosters must accept a time of 0
    assert score_model(model, read_data(X, y), "concordance") > 0.75
    if not isinstance(model, str):
        with pytest.raises(RecipeError, match="needs a survival target"):
            Learner.of(model, read_data(X, Y))


@pytest.mark.parametrize("column_count", [3, 70])
def test_penalized_cox_equals_scikit_survivals(column_count):
    matrix, y = np.c_[X.a[:50], RNG.normal(size=(50, column_count))], SURVIVAL[:50]
    expected = make_step("sksurv.linear_model.CoxPHSurvivalAnalysis", alpha=2.0, ties="efron")
    actual = PenalizedCox(2.0).fit(matrix, y)
    assert actual.coef_ == pytest.approx(expected.fit(matrix, y).coef_, abs=1e-4)
    fitted = Learner.of(Model("linear", alpha=2.0), read_data(matrix, y)).fit_all(0)
    assert isinstance(fitted.estimator[-1], PenalizedCox)


@pytest.mark.parametrize("name", [*BOOSTERS, "tree"])
def test_a_target_offset_does_not_change_the_error(name):
    model = make_booster(name) if name in BOOSTERS else Model(name, max_depth=4)
    expected = score_model(model, read_data(X, Y))
    assert score_model(model, read_data(X, Y + 1.7e9)) == pytest.approx(expected, rel=0.1)


@pytest.mark.parametrize(
    "wrap",
    [
        lambda model: VotingRegressor([("only", model)]),
        lambda model: GridSearchCV(model, {}, cv=2),
        TransformedTargetRegressor,
        lambda model: TransformedTargetRegressor(make_pipeline("passthrough", model)),
    ],
)
def test_a_meta_estimator_passes_the_weights_on(wrap):
    data = read_data(NUMERIC, Y, np.exp(X.a))
    expected = Ridge().fit(NUMERIC, Y, data.weights).predict(NUMERIC)
    assert Learner.of(wrap(Ridge()), data).fit_all(0).predict(NUMERIC) == pytest.approx(expected)
    with pytest.raises(RecipeError, match="cannot use sample_weight"):
        Learner.of(wrap(KNeighborsRegressor()), data)


def make_feature_engine_steps(names):
    numeric, text = (
        [name for name in names if name in pair] for pair in ("ab", ["region", "channel"])
    )
    steps = [
        ("imputation.ArbitraryNumberImputer", "imputer_dict", dict.fromkeys(numeric, 0)),
        ("encoding.MeanEncoder", "variables", [name for name in text if name == "region"]),
        ("encoding.OneHotEncoder", "variables", "channel" if "channel" in text else []),
        ("selection.DropFeatures", "features_to_drop", ["channel_U"] * ("channel" in text)),
    ]
    return [make_step(f"feature_engine.{path}", **{key: v}) for path, key, v in steps if v]


def make_default_feature_engine_steps(names):
    has_text = {"region", "channel"} & {*names}
    return [make_step("feature_engine.encoding.MeanEncoder")] if has_text else []


def make_category_encoders_steps(names):
    mapping = [{"col": "region", "mapping": {"P": 3, "Q": 1, "R": 2}}]
    steps = {
        "region": make_step("category_encoders.OrdinalEncoder", mapping=mapping),
        "channel": make_step("category_encoders.OneHotEncoder", cols=["channel"]),
    }
    return [step for name, step in steps.items() if name in names]


@pytest.mark.filterwarnings("ignore::DeprecationWarning")  # within feature-engine
@pytest.mark.parametrize(
    "make_steps",
    [make_feature_engine_steps, make_default_feature_engine_steps, make_category_encoders_steps],
)
@pytest.mark.parametrize("names", [["b", "a"], ["region"], ["channel", "a"]], ids=str)
def test_column_lists_follow_the_subset(make_steps, names):
    fitted, frame = fit_subset(make_pipeline(*make_steps([*X]), Ridge()), names, y=Y)
    expected = make_pipeline(*make_steps(names), Ridge()).fit(X[names], Y).predict(X[names])
    assert fitted.predict(frame) == pytest.approx(expected)


@pytest.mark.parametrize("declared", [["region", "channel"], [1, 3]])
@pytest.mark.parametrize(
    ("names", "sampler"), [(["a"], "SMOTE"), (["region"], "SMOTEN"), (["region", "b"], "SMOTENC")]
)
def test_smotenc_oversamples_any_subset(declared, names, sampler):
    steps = [
        ("sample", make_step("imblearn.over_sampling.SMOTENC", categorical_features=declared)),
        ("encode", make_step("category_encoders.OneHotEncoder", cols=["region", "channel"])),
        ("model", LogisticRegression()),
    ]
    fitted, frame = fit_subset(make_step("imblearn.pipeline.Pipeline", steps=steps), names, y=Y > 2)
    assert type(fitted[0]).__name__ == sampler
    assert fitted.predict_proba(frame)[:, 1].mean() > np.mean(Y > 2) + 0.03


def test_a_binary_metric_names_its_multiclass_alternatives():
    with pytest.raises(RecipeError, match="'recall_macro', 'recall_weighted'"):
        score_model("linear", read_data(X, GRADES), "recall")


def test_prune_and_compare_score_a_ranker_by_ndcg():
    model, frame = make_booster("LGBMRanker", n_estimators=5), X.assign(query=ROWS // 10)
    selector = recipe("prune", stop__estimator=model, stop__n_folds=2, group_by="query", n_jobs=1)
    assert "a" in selector.set_params(random_state=0).fit(frame, GRADES).result_.selected
    kept = selector.evaluate(frame, GRADES).iloc[0]
    assert kept.scoring == "ndcg"
    assert 0.8 < kept.score_low < kept.score < kept.score_high <= 1
    recipes = [("mrmr", {"stop__k": 1})]
    comparison = compare(frame, GRADES, recipes, cv=2, models=[model], group_by="query", n_jobs=1)
    assert (comparison.summary().ndcg > 0.9).all()


@pytest.mark.parametrize("library", ["catboost", "sklearn"])
def test_free_text_that_differs_in_every_row_is_a_candidate(library):
    rng = np.random.default_rng(0)
    X = pd.DataFrame(rng.normal(size=(200, 2)), columns=["a", "b"])
    y = np.arange(200) % 2
    X["review"] = [f"a {['bad', 'good'][label]} film number {i}" for i, label in enumerate(y)]
    X["id"] = [f"row {i}" for i in range(200)]
    if library == "catboost":
        pytest.importorskip("catboost")
        model = {"use": "catboost", "iterations": 10, "depth": 2, "text_features": ["review"]}
    else:
        steps = (CountVectorizer(), "review"), ("passthrough", ["a", "b"])
        model = make_pipeline(make_column_transformer(*steps), LogisticRegression())
    selector = recipe("prune", stop__estimator=model, cv=2, random_state=0).fit(X, y)
    assert selector.result_.selected == ["review"]
    assert selector.predict({"review": "a good film number 999"}).tolist() == [1]
