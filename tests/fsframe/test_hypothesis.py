"""The options that say what to test: validation, and their way to the components."""

import numpy as np
import pandas as pd
import pytest
from typer.testing import CliRunner

from fsframe import Hypothesis, InputError, RecipeError, Result, Selector, recipe, write_report
from fsframe.cli import app
from fsframe.inputs.problem import read_problem
from fsframe.inputs.study import Study

OPTIONS = {"reference": "b", "interact_with": "arm", "effect_scale": "raw", "min_effect": 0.5}


@pytest.fixture
def table():
    rng = np.random.default_rng(0)
    X = pd.DataFrame(rng.normal(size=(60, 3)), columns=["x0", "x1", "x2"])
    X.insert(0, "constant", 1)
    return X.assign(arm=np.arange(60) % 2), pd.Series(list("abc") * 20, name="group")


def test_options_reach_data_as_indices(table):
    options = {name: OPTIONS[name] for name in ("reference", "effect_scale", "min_effect")}
    data = read_problem(*table, Study(interact_with="arm"), **options).data
    assert data.hypothesis == Hypothesis(
        reference=1, compared=(0, 2), modifier=3, is_raw=True, min_effect=0.5
    )
    assert np.flatnonzero(data.covariates).tolist() == [3]
    assert data.take(np.array([3, 0])).hypothesis.modifier == 0
    assert data.take(np.array([0])).hypothesis.modifier is None
    single = read_problem(*table, Study(), reference="b", positive="c").data
    assert single.hypothesis.compared == (2,)


def test_flags_reach_the_result(table, tmp_path):
    X, y = table
    X.assign(x0=X.x0 + 5 * (y == "c"), group=y).to_csv(tmp_path / "table.csv", index=False)
    flags = "--target group --reference a --effect-scale raw --min-effect 2 --format json"
    outcome = CliRunner().invoke(app, ["select", str(tmp_path / "table.csv"), *flags.split()])
    result = Result.from_json(outcome.stdout)
    assert (result.selected, result.reference) == (["x0"], "a")
    assert "above 2" in result.claim.statement
    write_report(result, tmp_path / "report.html")
    assert "own units, against a" in (tmp_path / "report.html").read_text(encoding="utf-8")


def test_recipe_round_trip():
    parameters = recipe(Selector(**OPTIONS).to_recipe()).get_params()
    assert {name: parameters[name] for name in OPTIONS} == OPTIONS


@pytest.mark.parametrize("option", OPTIONS)
@pytest.mark.parametrize("name", ["drivers", "prune", "boruta", "mrmr"])
def test_other_recipes_refuse_each_option_by_name(table, name, option):
    with pytest.raises(RecipeError, match=f"cannot use {option}; 'relevant' and 'counts' can"):
        recipe(name, **{option: OPTIONS[option]}).fit(*table)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"reference": "d"}, "reference: no level is called 'd'"),
        ({"reference": "a", "positive": "a"}, "both name the class 'a'"),
        ({"reference": "a", "task": "regression"}, "reference: .* the task is regression"),
        ({"positive": "a"}, "also set reference"),
        ({"effect_scale": "log"}, "effect_scale: expected"),
        ({"min_effect": -1}, "min_effect: expected"),
        ({"min_effect": np.nan}, "min_effect: expected"),
        ({"interact_with": "dose"}, "interact_with: .*'dose'"),
    ],
)
def test_impossible_requests_name_their_cause(table, options, message):
    with pytest.raises((InputError, RecipeError), match=message):
        Selector(**options).fit(*table)
