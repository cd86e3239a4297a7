"""A selection is applied by name, by the selector and by its saved result alike."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import sparse
from sklearn.compose import ColumnTransformer
from sklearn.model_selection import KFold
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from fsframe import InputError, RecipeError, Result, recipe

VALUES = np.random.default_rng(0).normal(size=(120, 5))
Y = VALUES[:, 1] + VALUES[:, 3]
NAMES = {
    "text": list("abcde"),
    "range": range(5),
    "integers": [4, 3, 2, 1, 0],
    "mixed": ["1", 1, 2.5, "d", None],
    "dates": pd.date_range("2020-01-01", periods=5),
    "levels": pd.MultiIndex.from_product([["a"], range(5)]),
}


def make_selector():
    return recipe("mrmr", stop__k=2, importance__criterion="mrmr_f", random_state=0)


def fit_transformers(X):
    selector = make_selector().fit(X, Y)
    return selector, Result.from_json(selector.result_.to_json())


@pytest.mark.parametrize("names", NAMES)
def test_transform_ignores_column_order_and_unselected_columns(names):
    X = pd.DataFrame(VALUES, columns=NAMES[names])
    transformers = fit_transformers(X)

    @settings(max_examples=15)
    @given(st.permutations(range(5)), st.sets(st.sampled_from([0, 2, 4])))
    def check_order(order, dropped):
        for transformer in transformers:
            reduced = transformer.transform(X.iloc[:, [j for j in order if j not in dropped]])
            assert np.array_equal(reduced, VALUES[:, [1, 3]])

    check_order()
    for transformer in transformers:
        with pytest.raises(InputError, match="lacks 1 selected"):
            transformer.transform(X.iloc[:, [0, 2, 3, 4]])
        with pytest.raises(InputError, match="repeated"):
            transformer.transform(X.iloc[:, [1, 1, 3]])


@pytest.mark.parametrize("convert", [pl.from_pandas, pa.table, pa.record_batch])
@pytest.mark.parametrize("names", ["text", "integers"])
def test_transform_preserves_the_frame_type(names, convert):
    X = pd.DataFrame(VALUES, columns=NAMES[names])
    other = convert(X.iloc[:, :0:-1].rename(columns=str))
    for transformer in fit_transformers(X):
        assert type(reduced := transformer.transform(other)) is type(other)
        assert np.array_equal(reduced.to_pandas(), VALUES[:, [1, 3]])


def test_positional_transform_needs_all_columns():
    _, result = fit_transformers(VALUES)
    from_one = pd.DataFrame(VALUES, columns=["x1", "x2", "x3", "x4", "x5"])
    assert list(result.transform(from_one)) == ["x2", "x4"]
    assert np.array_equal(result.transform(sparse.coo_array(VALUES)).toarray(), VALUES[:, [1, 3]])
    for narrow in (VALUES[:, :4], from_one.iloc[:, :4]):
        with pytest.raises(InputError, match="all 5 are needed, not 4"):
            result.transform(narrow)

    older = json.loads(result.to_json())
    del older["named"]
    with pytest.raises(InputError, match="does not say whether"):
        Result.from_json(json.dumps(older)).transform(from_one)


def test_old_result_transforms_by_name():
    result = Result.load(Path(__file__).with_name("formats") / "result-1.json")
    X = pd.DataFrame({"stage": ["II"], "id": ["007"], "smoker": [True], "marker": [1], "age": [50]})
    assert result.transform(X).equals(X[["age", "marker", "smoker", "stage"]])


@pytest.mark.parametrize("names", ["text", "range", "integers"])
@pytest.mark.parametrize("output", ["default", "pandas", "polars"])
def test_inside_pipelines_and_column_transformers(names, output):
    X = pd.DataFrame(VALUES, columns=NAMES[names])
    pipeline = make_pipeline(make_selector(), StandardScaler(with_mean=False, with_std=False))
    pipeline.set_output(transform=output).fit(X, Y)
    assert np.array_equal(pipeline.transform(X.iloc[:, :0:-1]), VALUES[:, [1, 3]])
    columns = ColumnTransformer([("s", make_selector(), [3, 2, 1])]).set_output(transform=output)
    assert np.array_equal(columns.fit_transform(X, Y), VALUES[:, [3, 1]])
    assert np.array_equal(columns.transform(X), VALUES[:, [3, 1]])
    assert len(columns.get_feature_names_out()) == 2


@pytest.mark.parametrize("output", ["pandas", "polars"])
@pytest.mark.parametrize("convert", [pd.DataFrame, pl.from_pandas, pa.table])
def test_set_output_keeps_values_and_types_across_libraries(convert, output):
    X = pd.DataFrame(VALUES, columns=NAMES["text"]).assign(n=np.arange(120), word=["u", "v"] * 60)
    selector = make_selector().set_params(keep=["n", "word"]).set_output(transform=output).fit(X, Y)
    reduced = selector.transform(convert(X.iloc[:, ::-1]))
    assert type(reduced).__module__.startswith(output)
    reduced = reduced if output == "pandas" else reduced.to_pandas()
    pd.testing.assert_frame_equal(reduced, X[["b", "d", "n", "word"]])


def test_missing_recipe_has_a_notice():
    selector = make_selector().set_params(cv=KFold(3))
    with pytest.raises(RecipeError) as refusal:
        selector.to_recipe()
    result = selector.fit(VALUES, Y).result_
    assert result.recipe is None
    assert result.notices == [f"This result holds no recipe: {refusal.value}."]
