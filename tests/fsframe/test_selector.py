import multiprocessing
import pickle
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from sklearn.base import clone
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import Pipeline
from sklearn.utils.estimator_checks import parametrize_with_checks

from fsframe import EmptySelectionWarning, InputError, RecipeError, Result, Selector, recipe
from fsframe_plugins.importance import Forest

XFAIL_REASON = "shadows shuffle rows, so a weight of 2 is not the same as a repeated row"
EXPECTED_FAILURES = {
    f"check_sample_weight_equivalence_on_{kind}_data": XFAIL_REASON for kind in ("dense", "sparse")
}


@pytest.mark.filterwarnings("ignore::fsframe.EmptySelectionWarning")
@parametrize_with_checks(
    [Selector()], expected_failed_checks=lambda _: EXPECTED_FAILURES, xfail_strict=False
)
def test_scikit_learn_checks(estimator, check):
    check(estimator)


def test_frame_support_ranking_and_transform_agree(table):
    selector = Selector(random_state=0).fit(*table)
    frame = selector.result_.to_frame()
    assert list(frame.columns[:5]) == ["feature", "decision", "rank", "score", "reason"]
    assert frame.feature.tolist() == list(table[0])
    assert frame.feature[frame.decision == "selected"].tolist() == ["a", "b"]
    assert list(selector.get_feature_names_out()) == ["a", "b"]
    assert list(selector.transform(table[0])) == ["a", "b"]
    assert sorted(selector.ranking_) == list(range(1, 9))
    assert ((selector.ranking_ <= 2) == selector.get_support()).all()
    assert frame.reason.str.len().min() > 0


def test_grid_search_reaches_into_slots_given_by_name_or_left_out(table):
    selector = Selector(stop="top_k", random_state=0)
    pipeline = Pipeline([("select", selector), ("model", LogisticRegression())])
    grid = {"select__stop__k": np.array([1, 2]), "select__importance__n_trees": [20, 40]}
    search = GridSearchCV(pipeline, grid, cv=3).fit(*table)
    assert search.best_params_["select__stop__k"] == 2
    assert search.best_estimator_[:-1].get_feature_names_out().tolist() == ["a", "b"]
    assert pipeline["select"].stop == "top_k"


def test_set_params_does_not_mutate_the_component():
    forest = Forest()
    assert Selector(importance=forest).set_params(importance__n_trees=7).importance.n_trees == 7
    assert forest.n_trees == 500


def test_clone_and_pickle(table):
    fitted = Selector(importance=Forest(n_trees=50), random_state=1).fit(*table)
    assert pickle.loads(pickle.dumps(fitted)).result_ == fitted.result_
    assert clone(fitted).fit(*table).result_ == fitted.result_


def test_unseeded_run_records_its_seed_and_preserves_global_state(table):
    before = np.random.get_state()[1].copy()  # noqa: NPY002
    result = Selector(stop="top_k").fit(*table).result_
    assert (np.random.get_state()[1] == before).all()  # noqa: NPY002
    assert recipe(result.recipe).fit(*table).result_ == result


def test_nothing_relevant_warns_once_and_min_features_pads():
    X, y = np.ones((40, 3)), np.arange(40) % 2
    X[:, 1:] = np.random.default_rng(0).normal(size=(20, 2)).repeat(2, axis=0)
    with pytest.warns(EmptySelectionWarning) as caught:
        assert Selector(random_state=0).fit_transform(X, y).shape == (40, 0)
    assert len(caught) == 1
    with pytest.warns(EmptySelectionWarning):
        frame = Selector(random_state=0, min_features=1).fit(X, y).result_.to_frame()
    [reason] = frame.reason[frame.decision == "selected"]
    assert reason.startswith("Unsupported")


@pytest.mark.parametrize(
    "setting",
    [{"task": "ranking"}, {"n_jobs": 0}, {"min_features": -1}, {"cv": 1}, {"random_state": "x"}],
)
def test_error_names_the_invalid_setting(table, setting):
    with pytest.raises(RecipeError, match=f"^{next(iter(setting))}: "):
        Selector(**setting).fit(*table)


def test_results_survive_json(table, tmp_path):
    X, y = table
    result = Selector(random_state=0).fit(X.assign(**{"体重": 1}), y).result_
    result.save(tmp_path / "result.json")
    assert Result.load(tmp_path / "result.json") == result
    with pytest.raises(InputError, match="format 2"):
        Result.from_json('{"format": 2}')
    with pytest.raises(InputError, match="not a whole"):
        Result.from_json(result.to_json()[:-20])


@pytest.mark.skipif(sys.platform != "linux", reason="needs fork")
@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_forked_child_can_fit_after_its_parent(table):
    selector = Selector(stop="top_k", n_jobs=2, random_state=0).fit(*table)
    with multiprocessing.get_context("fork").Pool(1) as pool:
        assert pool.apply_async(clone(selector).fit, table).get(60).result_ == selector.result_


def test_heavy_libraries_load_only_when_used():
    code = (
        "import sys, fsframe, fsframe.cli; assert 'numpy' not in sys.modules;"
        "fsframe.Selector().to_recipe();"
        "assert not {'torch', 'lightgbm', 'xgboost', 'matplotlib'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", code], check=True)


def test_fits_on_several_threads_share_the_pool_and_keep_their_results():
    X = np.random.default_rng(0).normal(size=(30_000, 40))
    y = X[:, 0] + X[:, 1] > 0
    forest = {"use": "forest", "n_trees": 4, "max_rows": 300}
    rules = [{"use": "boruta", "max_rounds": 15}, {"use": "best_size", "max_rows": 300}] * 2
    selectors = [Selector(importance=forest, stop=rule, random_state=0, n_jobs=2) for rule in rules]
    expected = [clone(selector).fit(X, y).result_ for selector in selectors]
    with ThreadPoolExecutor(4) as threads:
        results = threads.map(lambda s: clone(s).fit(X, y).result_, selectors, timeout=120)
        assert list(results) == expected
