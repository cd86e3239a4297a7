import tomllib

import pytest
from sklearn.ensemble import GradientBoostingClassifier
from sklearn.pipeline import make_pipeline
from sklearn.svm import SVC

from fsframe import Model, RecipeError, Selector, recipe
from fsframe.config.registry import get_registry
from fsframe_plugins.importance import Estimator


@pytest.mark.parametrize("name", sorted(get_registry().recipes))
def test_every_recipe_round_trips_with_all_parameters(name, tmp_path):
    selector = recipe(name, keep=["a"], random_state=3)
    (path := tmp_path / "recipe.toml").write_text(text := selector.to_recipe())
    assert recipe(path).to_recipe() == text
    assert tomllib.loads(text)["stop"].keys() - {"use"} == selector.stop.get_params(False).keys()


def test_the_default_selector_is_the_default_recipe():
    assert Selector().to_recipe() == recipe("relevant").to_recipe()


def test_models_are_named_by_alias_or_class():
    selector = Selector(importance=Estimator(estimator=GradientBoostingClassifier(max_depth=None)))
    model = recipe(selector.to_recipe()).importance.estimator.build("classification")
    assert model.get_params() == selector.importance.estimator.get_params()
    tuned = recipe("boruta", importance="estimator", importance__estimator="knn")
    tuned.set_params(importance__estimator__n_neighbors=3)
    assert tuned.importance.estimator.get_params() == Model("knn", n_neighbors=3).get_params()


def test_unserializable_estimator_is_refused_with_its_path():
    with pytest.raises(RecipeError, match=r"importance\.estimator: .* Pipeline"):
        Selector(importance=Estimator(estimator=make_pipeline(SVC()))).to_recipe()


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('[importance]\nuse = "forrest"', "importance: .* did you mean 'forest'"),
        ('[importance]\nuse = "forest"\nn_tree = 5', "importance.n_tree: .* 'n_trees'"),
        ('[importance]\nuse = "forest"\nn_trees = "many"', "importance.n_trees: expected a whole"),
        ('[importance]\nuse = "forest"\nn_trees = true', "importance.n_trees: expected a whole"),
        ('[stop]\nuse = "boruta"\nalpha = 2', "stop.alpha: must be at most"),
        ("[stop]\nk = 2", "stop.use"),
        ('[stopp]\nuse = "boruta"', "stopp: .* did you mean 'stop'"),
        (
            '[importance]\nuse = "estimator"\nestimator = {use = "os.system"}',
            "importance.estimator.use",
        ),
        (
            '[importance]\nuse = "estimator"\nestimator = {use = "knn", k = 1}',
            "importance.estimator.k",
        ),
        ("format = 2\n", "format: "),
        ("[stop\n", "line 1"),
    ],
)
def test_errors_give_the_path_and_the_nearest_name(text, message):
    with pytest.raises(RecipeError, match=message):
        recipe(text)


def test_unknown_names_and_overrides_are_refused():
    with pytest.raises(RecipeError, match="did you mean 'boruta'"):
        recipe("borutta")
    with pytest.raises(RecipeError, match=r"importance\.trees: .* 'n_trees'"):
        recipe("boruta", importance__trees=5)
