"""In-memory input types, and their validation errors."""

import tracemalloc

import numpy as np
import pandas as pd
import pandera.pandas as pa
import polars as pl
import pyarrow
import pytest
import sklearn
from scipy import sparse
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GroupKFold, KFold, cross_validate
from sklearn.pipeline import make_pipeline

from fsframe import InputError, LimitError, Selector, recipe
from fsframe.evaluation.scenarios import simulate
from fsframe.inputs.diagnostics import FindingKind, inspect_columns
from fsframe.inputs.problem import read_problem
from fsframe.inputs.study import Study


def fit_result(X, y, name="relevant", **params):
    return recipe(name, random_state=0, **params).fit(X, y).result_


def get_row(result, feature):
    return result.to_frame().set_index("feature").loc[feature]


CONTAINERS = {
    "numpy": lambda X: X.to_numpy(),
    "fortran float32": lambda X: np.asfortranarray(X, np.float32),
    "lists": lambda X: X.to_numpy().tolist(),
    "objects": lambda X: X.astype(object),
    "nullable": lambda X: X.convert_dtypes(),
    "arrow": lambda X: X.convert_dtypes(dtype_backend="pyarrow"),
    "polars": pl.from_pandas,
    "sparse": lambda X: sparse.csr_array(X.to_numpy()),
    "huge": lambda X: X * 1e300,
    "epoch milliseconds": lambda X: X + 1.7e12,
}


def drop_reasons(result):
    """Reasons quote the names of classes and levels."""
    return {name: values for name, values in result.columns.items() if name != "reason"}


@pytest.mark.parametrize("container", CONTAINERS)
@pytest.mark.parametrize("name", ["relevant", "boruta"])
def test_scores_are_invariant_to_the_container(table, container, name):
    X, y = table
    X = (X * 4).round().mask(X > 2)
    expected = fit_result(X, y, name).columns["score"]
    assert fit_result(CONTAINERS[container](X), y, name).columns["score"] == expected


def test_integers_above_float_precision_keep_their_order(table):
    X, y = (table[0] * 20).astype("int64"), table[1]
    assert fit_result(X + 17 * 10**17, y).columns == fit_result(X, y).columns


def test_transform_keeps_values_and_types_and_refuses_other_columns(table):
    X, y = table
    X = X.assign(a=pd.Categorical(np.where(X.a > 0, "high", "low")))
    X["b"] = (X.b * 100).round().astype("Int64")
    selector = recipe("rf", stop__k=2, random_state=0).fit(X, y)
    pd.testing.assert_frame_equal(selector.transform(X), X[["a", "b"]])
    assert selector.transform(pl.from_pandas(X)).columns == ["a", "b"]
    with pytest.raises(InputError, match="lacks 1 selected"):
        selector.transform(X.drop(columns="a"))
    from_arrays = Selector(random_state=0).set_output(transform="pandas")
    assert list(from_arrays.fit_transform(table[0].to_numpy(), y)) == ["x2", "x7"]


def test_sparse_input_is_never_dense_floats():
    X = sparse.random_array((4000, 3000), density=0.002, rng=0, format="csr")
    y = X[:, :40].sum(axis=1) > 0
    selector = Selector(random_state=0).fit(X[:300, :50], y[:300])
    tracemalloc.start()
    reduced = selector.set_params(importance__max_pairs=0).fit_transform(X, y)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert sparse.issparse(reduced)
    assert selector.get_support()[:40].mean() > 0.8
    assert peak < 4 * 4000 * 3000


@pytest.mark.parametrize("name", ["relevant", "boruta"])
def test_missingness_text_booleans_and_dates_are_selected_but_not_high_cardinality_noise(name):
    rng = np.random.default_rng(0)
    signals = rng.random((4, 800)) < 0.5
    X = pd.DataFrame({"levels": rng.integers(0, 200, 800).astype(str)}).assign(
        gaps=np.where(signals[0], np.nan, rng.normal(size=800)),
        text=np.where(signals[1], rng.choice(["a", "c"], 800), rng.choice(["b", "d"], 800)),
        flag=signals[2],
        date=pd.to_datetime(signals[3] * 400 + rng.integers(0, 400, 800), unit="D", utc=True),
    )
    y = signals.sum(axis=0) + rng.normal(size=800) / 2 > 2
    result = fit_result(X, y, name)
    assert result.selected == ["gaps", "text", "flag", "date"]
    renamed = X.assign(text=X.text.map({"a": "z", "b": "y", "c": "x", "d": "w"}).astype("category"))
    relabelled = fit_result(renamed, np.where(y, "yes", "no"), name)
    assert drop_reasons(relabelled) == drop_reasons(result)


def test_singleton_levels_do_not_leak_a_sorted_target():
    ids = pd.DataFrame({"id": [f"P{i % 399}" for i in range(400)], "x": np.arange(400) // 200})
    assert fit_result(ids, np.arange(400) // 200, "boruta").selected == ["x"]


@pytest.mark.parametrize("importance", ["screen", "forest", "lightgbm", "xgboost"])
@pytest.mark.parametrize(
    "names",
    [
        ["a:b", "x[0]", '"q"', "体重", "shadow_1", "", " ", "=1"],
        [7, 6, 5, 4, 3, 2, 1, 0],
        [*"abcd", 1, 2, 3, 4],
    ],
)
def test_feature_names_are_preserved(table, importance, names):
    X = table[0].set_axis(names, axis="columns")
    selector = Selector(importance=importance, stop="top_k").set_params(stop__k=2).fit(X, table[1])
    expected = [names[2], names[7]]
    assert selector.get_feature_names_out().tolist() == list(selector.transform(X)) == expected


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda X, y: (X.rename(columns={"n1": "a"}), y), "repeated: 'a'"),
        (lambda X, y: (X.assign(b=np.inf), y), "Infinite .* 'b'"),
        (lambda X, y: (X, y * 0), "one class"),
        (lambda X, y: (X, y[:150]), "200 rows but y has 150"),
        (lambda X, y: (X, y.mask(y.index < 3)), "missing .* in 3 of"),
        (lambda X, y: (X, y[::-1]), "another order"),
        (lambda X, y: (X.add_prefix("r", axis=0), y.add_prefix("s")), "'r0' and 's0'"),
        (lambda X, y: (X, X.a.astype(str)), "too many to be classes"),
    ],
)
def test_invalid_input_is_reported(table, change, message):
    with pytest.raises(InputError, match=message):
        fit_result(*change(*table))


def test_uninformative_columns_identifiers_and_leaks_are_reported(table):
    X, y = table[0].sort_values("a").reset_index(drop=True), np.arange(200) > 120
    X = X.assign(flat=0.1, empty=np.nan, name=X.index.map("P{}".format), count=X.index, leak=y * 7)
    result = fit_result(X, y)
    reasons = dict(zip(result.columns["feature"], result.columns["reason"], strict=True))
    keywords = ["Constant", "missing", "identifier", "identifier", "leak"]
    for name, word in zip(X.columns[-5:], keywords, strict=True):
        assert word in reasons[name]
    assert {"count", "leak"} <= set(result.selected)
    [notice] = result.notices  # a sorted table gives no dependence warning
    assert "'leak'" in notice
    assert not any("looks like" in reason for reason in fit_result(*table).columns["reason"])


@pytest.mark.parametrize(("is_binary", "expected"), [(False, 1 - 6 / 39999), (True, 1 - 1 / 100)])
def test_leakage_finding_has_the_explained_fraction(table, is_binary, expected):
    """Adjacent ranks differ by 1, with variance (n² - 1) / 12. Classes change once, not n / 2."""
    X = table[0][["a", "b"]].assign(count=np.arange(200))
    data = read_problem(X, X.a > X.a.median() if is_binary else X.a, Study()).data
    findings = inspect_columns(data, np.arange(3))
    assert findings.keys() == {0, 2}
    assert findings[0] == (FindingKind.LEAKAGE, pytest.approx(expected))
    assert findings[2].kind is FindingKind.IDENTIFIER


def test_any_form_of_label_gives_one_result(table):
    X, y = table
    forms = [y > 0, y.map({0: "a", 1: "z"}), y.astype("category"), y.to_frame(), list(y)]
    forms += [y.set_axis(y.index + 9), pl.Series(y)]
    expected = drop_reasons(fit_result(X, y))
    assert all(drop_reasons(fit_result(X, form)) == expected for form in forms)


@pytest.mark.parametrize("name", ["isolet", "glass", "ozone", "ames"])
def test_task_of_an_integer_target_is_inferred(dataset, name):
    task = "classification" if name in ("isolet", "glass") else "regression"
    X, y = dataset(name)
    X, y = X[y.notna()].iloc[:, 3:9], y.dropna()
    assert fit_result(X, y).task == task
    assert fit_result(X, pd.factorize(y)[0], task="regression").task == "regression"


@pytest.mark.parametrize("name", ["relevant", "boruta", "wrffs", "compact"])
def test_imbalanced_classes(name):
    rng = np.random.default_rng(0)
    y, X = np.arange(1000) % 50 == 0, rng.normal(size=(1000, 8))
    X[:, 6:] += 2 * y[:, None]
    assert {"x6", "x7"} <= set(fit_result(X, y, name).selected)


def test_all_features_can_be_selected():
    X, y = sklearn.datasets.load_iris(return_X_y=True)
    assert fit_result(X, y).support.all()
    assert fit_result(X[:, :1], y).support.all()


def test_cv_generators_and_unseeded_splitters_are_deterministic(table):
    X, y = table
    expected = fit_result(X, y, "wrffs", cv=KFold(3)).columns
    assert fit_result(X, y, "wrffs", cv=KFold(3).split(X)).columns == expected
    cv = KFold(3, shuffle=True)
    assert fit_result(X, y, "wrffs", cv=cv) == fit_result(X, y, "wrffs", cv=cv)
    with pytest.raises(InputError, match=r"500 folds .* 200"):
        fit_result(X, y, "wrffs", cv=500)
    with pytest.raises(InputError, match=r"10 folds .* 7"):
        fit_result(X[:7], y[:7], "wrffs")


def test_zero_weight_rows_are_dropped(table):
    X, y = table
    weighted = Selector(random_state=0).fit(X, y, sample_weight=np.arange(200) < 120).result_
    assert weighted.columns == fit_result(X[:120], y[:120]).columns


def test_groups_by_column_argument_or_metadata_routing():
    table = simulate("equal_groups", 0)
    X, groups = table.X.drop(columns="design"), table.X.design
    by_column = fit_result(table.X, table.y, group_by="design")
    assert "group_by" in get_row(by_column, "design").reason
    by_argument = Selector(random_state=0).fit(X, table.y, groups=groups).result_
    assert by_argument.selected == by_column.selected
    with sklearn.config_context(enable_metadata_routing=True):
        selector = Selector(random_state=0).set_fit_request(groups=True)
        pipeline = make_pipeline(selector, LogisticRegression())
        runs = cross_validate(
            pipeline, X, table.y, cv=GroupKFold(4), params={"groups": groups}, return_estimator=True
        )
    assert max(fitted[0].get_support().sum() for fitted in runs["estimator"]) < 16


def test_strata_that_determine_the_label_are_an_error(table):
    with pytest.raises(InputError, match="strata determine the target"):
        fit_result(table[0].assign(site=table[1]), table[1], stratify_by="site")


def test_a_schema_reports_all_failures_by_column_and_row(table):
    X, y = table
    schema = pa.DataFrameSchema(
        {"a": pa.Column(float, pa.Check.lt(9)), "b": pa.Column(float), "label": pa.Column(int)}
    )
    assert fit_result(X, y, schema=schema).selected == ["a", "b"]
    X.loc[5, "a"], X.loc[7, "b"] = 10, np.nan
    message = r"(?s)2 check.*column 'a', row 5: 10.0.*column 'b', row 7"
    with pytest.raises(InputError, match=message):
        fit_result(X, y, schema=schema)


def test_memory_limit_error_gives_an_estimate():
    X = sparse.eye_array(2_000_000, format="csc")
    with pytest.raises(LimitError, match=r"about \d+.* GB"):
        fit_result(X, np.arange(2_000_000) % 2, "rf")


@pytest.mark.parametrize("name", ["boruta", "cfs"])
@pytest.mark.simulation
def test_a_noise_category_of_200_levels_is_selected_no_more_than_other_noise(name):
    def is_noise_selected(seed):
        rng = np.random.default_rng(seed)
        signal = rng.random(500) < 0.5
        X = pd.DataFrame(rng.normal(size=(500, 5)))
        X = X.assign(s=signal, z=rng.integers(200, size=500).astype(str))
        selected = fit_result(X, signal ^ (rng.random(500) < 0.2), name).selected
        assert "s" in selected
        return "z" in selected

    assert sum(map(is_noise_selected, range(5))) <= 1


@pytest.mark.parametrize(
    "convert", [pl.from_pandas, pyarrow.table, pyarrow.RecordBatch.from_pandas]
)
def test_frames_of_other_libraries_keep_their_names_and_their_kind(table, convert):
    frame = convert(table[0].assign(ill=table[1]))
    X, y = convert(table[0]), frame["ill"]
    selector = recipe("mrmr", stop__k=2).fit(X, y)
    assert (selector.result_.selected, selector.result_.target) == (["a", "b"], "ill")
    reduced = selector.transform(X)
    assert type(reduced) is type(X)
    assert reduced.to_pandas().equals(table[0][["a", "b"]])


def test_arrow_categories_are_classes_and_arrow_names_must_differ(table):
    y = pyarrow.chunked_array([np.arange(200) % 4 / 3]).dictionary_encode()
    assert fit_result(table[0], y, "mrmr").task == "classification"
    with pytest.raises(InputError, match="names must differ"):
        fit_result(pyarrow.table([table[0].a, table[0].b], ["a", "a"]), table[1])


@pytest.mark.filterwarnings("ignore::fsframe.EmptySelectionWarning")
def test_an_empty_selection_keeps_the_rows_of_an_arrow_table(table):
    X = pyarrow.table({"constant": np.ones(200)})
    assert Selector().fit_transform(X, table[1]).shape == (200, 0)


@pytest.mark.parametrize("convert", [pyarrow.Table.from_pandas, pyarrow.RecordBatch.from_pandas])
def test_a_former_index_is_a_column_of_an_arrow_table(table, convert):
    X, y = table
    arrow = convert(X.set_axis(pd.Index(np.arange(200) ** 2, name="id"))).select(["id", *X])
    selector = recipe("mrmr", stop__k=2).fit(arrow, y)
    assert selector.result_.columns["feature"] == ["id", *X]
    assert selector.transform(arrow).column_names == ["a", "b"]
