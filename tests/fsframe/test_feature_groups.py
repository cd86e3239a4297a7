import numpy as np
import pandas as pd
import pytest
from scipy import stats

from fsframe import InputError, RecipeError, Selector, recipe

EDUCATION = ["school", "college", "doctorate", "other"]
GROUPS = {"education": EDUCATION, "sensor": ["n0", "n1", "n2"]}


def make_survey(seed=0, n=400):
    """Only a doctorate and age matter, and nobody has another education."""
    rng = np.random.default_rng(seed)
    X = pd.DataFrame(rng.normal(size=(n, 8))).add_prefix("n").assign(age=rng.normal(size=n))
    X[EDUCATION] = np.eye(4)[rng.choice(3, n, p=[0.45, 0.45, 0.1])]
    return X, 1.5 * X.doctorate + X.age + rng.normal(size=n)


def fit_table(selector, X, y):
    return selector.fit(X, y).result_.to_frame().set_index("feature")


def test_a_group_has_one_test():
    X, y = make_survey()
    alone = fit_table(Selector(random_state=0), X, y)
    table = fit_table(Selector(feature_groups=GROUPS, random_state=0), X, y)
    assert set(table.index[table.decision == "selected"]) == {*EDUCATION, "age"}
    assert table.loc["other", "reason"] == "Kept with its group"
    assert table.loc["school", "group"] == "education"
    simes = stats.false_discovery_control(alone.loc[GROUPS["sensor"], "p_value"]).min()
    assert table.loc[GROUPS["sensor"], "p_value"].tolist() == pytest.approx([simes] * 3, rel=0.1)
    units = table.drop(index=[*EDUCATION[1:], "n1", "n2"])
    assert units.q_value.to_numpy() == pytest.approx(stats.false_discovery_control(units.p_value))


def test_keep_and_padding_take_whole_groups():
    X, y = make_survey()
    kept = fit_table(Selector(feature_groups=GROUPS, keep="n1", random_state=0), X, y)
    assert (kept.loc[GROUPS["sensor"], "decision"] == "forced").all()
    for least in range(6, 12):
        padded = Selector(feature_groups=GROUPS, min_features=least, random_state=0).fit(X, y)
        assert len({*padded.result_.selected} & {*GROUPS["sensor"]}) in (0, 3)
        assert padded.ranking_[padded.get_support()].max() == padded.get_support().sum() >= least


def test_name_comparisons_grow_linearly():
    class CountingName(str):
        comparison_count = 0
        __hash__ = str.__hash__

        def __eq__(self, other):
            CountingName.comparison_count += 1
            return str.__eq__(self, other)

    rng, column_count = np.random.default_rng(0), 600
    names = pd.Index([CountingName(f"x{j}") for j in range(column_count)], dtype=object)
    X = pd.DataFrame(rng.normal(size=(40, column_count)), columns=names)
    groups = {f"group {j}": [f"x{j}", j + 1] for j in range(0, column_count, 2)}
    result = Selector(feature_groups=groups).fit(X, X.iloc[:, 0].to_numpy()).result_
    assert result.columns["group"] == np.repeat(list(groups), 2).tolist()
    assert CountingName.comparison_count < 10 * column_count


def test_groups_are_in_the_recipe():
    selector = Selector(feature_groups=GROUPS)
    assert recipe(selector.to_recipe()).feature_groups == GROUPS


@pytest.mark.parametrize("settings", [{"stop": "boruta"}, {"importance": "forest"}])
def test_other_methods_refuse_groups(settings):
    with pytest.raises(RecipeError, match="feature_groups"):
        Selector(feature_groups=GROUPS, **settings).fit(*make_survey())


@pytest.mark.parametrize(
    ("groups", "message"),
    [
        ([["n0", "n1"]], "expected names with their columns"),
        ({"a": ["n0", "n9"]}, "no column is called 'n9'"),
        ({"a": []}, "has no column"),
        ({"a": ["n0"], "b": ["n0", "n1"]}, "'n0' is also in 'a'"),
        ({"a": ["n0", "age"]}, "'age' is given as adjust_for"),
    ],
)
def test_invalid_groups_are_reported(groups, message):
    with pytest.raises(InputError, match=message):
        Selector(feature_groups=groups, adjust_for="age").fit(*make_survey())
