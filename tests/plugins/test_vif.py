"""The filter `vif`, against a loop over statsmodels."""

import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from statsmodels.stats.outliers_influence import variance_inflation_factor

from fsframe import Context, Data, InputError, Selector, Table
from fsframe_plugins.redundancy import Vif


def make_frame(seed, row_count=80, column_count=10):
    rng = np.random.default_rng(seed)
    values = rng.normal(size=(row_count, 3)) @ rng.normal(size=(3, column_count))
    values += rng.normal(size=values.shape) * rng.choice([0.02, 0.3, 1], column_count)
    return pd.DataFrame(values + rng.normal(size=column_count)).add_prefix("x")


def eliminate_with_statsmodels(X, max_vif, forced=()):
    vifs = pd.Series(np.nan, X.columns)
    while True:
        design = X.assign(intercept=1.0).to_numpy()
        vifs[X.columns] = [variance_inflation_factor(design, j) for j in range(X.shape[1])]
        droppable = vifs[X.columns.difference(forced)]
        if droppable.max() <= max_vif:
            return vifs, list(X)
        X = X.drop(columns=droppable.idxmax())


def fit_vif(X, max_vif=10, forced=()):
    selector = Selector(redundancy={"use": "vif", "max_vif": max_vif}, stop="keep_all", keep=forced)
    frame = selector.fit(X).result_.to_frame().set_index("feature").loc[X.columns]
    return frame, list(selector.get_feature_names_out())


@pytest.mark.parametrize(("seed", "forced"), [(0, []), (1, []), (2, ["x0", "x3"]), (3, ["x1"])])
def test_equals_a_statsmodels_loop(seed, forced, monkeypatch):
    monkeypatch.setattr("fsframe_plugins.numerics.products.BLOCK_ROWS", 7)
    X = make_frame(seed)
    expected_vifs, expected_kept = eliminate_with_statsmodels(X, 5, forced)
    frame, kept = fit_vif(X, 5, forced)
    assert kept == expected_kept
    np.testing.assert_allclose(frame.vif, expected_vifs, rtol=1e-7)
    name = X.columns.difference(kept)[0]
    assert frame.reason[name] == f"VIF of {float(f'{frame.vif[name]:.3g}'):g} exceeds max_vif=5"


def test_missing_values_get_the_median_and_categories_stay():
    X = make_frame(4, row_count=81)
    X.iloc[:6, 2] = np.nan
    expected_vifs, expected_kept = eliminate_with_statsmodels(X.fillna(X.median()), 10)
    frame, kept = fit_vif(X.assign(site=pd.Categorical(np.where(X.x0 > 0, "a", "b"))))
    assert kept == [*expected_kept, "site"]
    np.testing.assert_allclose(frame.vif, [*expected_vifs, np.nan], rtol=1e-7)


def test_exact_collinearity_is_resolved_in_any_column_order():
    X = pd.DataFrame(np.random.default_rng(0).normal(size=(60, 4)), columns=list("abcd"))
    X = X.assign(copy=3 * X.a + 1, total=X.b + X.c, twin=X.d + 0.1 * X.b**2).astype("float32")
    for columns in (X.columns, X.columns[::-1]):
        frame, kept = fit_vif(X[columns])
        assert set(frame.index[frame.reason.str.contains("infinite VIF")]) == {"copy", "total"}
        assert set(kept) == set(fit_vif(X)[1])
        assert len(kept) == 4


def test_infinite_vif_reason_names_its_cause():
    X = pd.DataFrame(np.random.default_rng(0).normal(size=(60, 3)), columns=list("abc"))
    frame, _ = fit_vif(X.assign(total=X.a + X.c, zero=np.where(X.b > 1, np.nan, 0)))
    assert frame.reason["total"].startswith("A linear function of 'a', 'c': ")
    assert frame.reason["zero"].startswith("Constant after median imputation: ")


def test_result_does_not_depend_on_units_or_storage(monkeypatch):
    values = make_frame(5).to_numpy().clip(0)
    values[:, 0] = 0

    def compute_vifs(matrix):
        data = Data(Table.of(matrix), np.zeros(len(values)))
        return Vif(max_vif=3).explain_groups(data, Context()).details["vif"]

    expected = compute_vifs(values)
    assert expected[0] == np.inf
    np.testing.assert_allclose(compute_vifs(values * np.logspace(-300, 300, 10)), expected)
    np.testing.assert_allclose(compute_vifs(values + 1e6), expected, rtol=1e-6)
    monkeypatch.setattr("fsframe.data.table.MAX_DENSE_ENTRIES", 0)
    np.testing.assert_allclose(compute_vifs(sparse.csc_array(values)), expected)


def test_more_columns_than_rows_are_refused():
    with pytest.raises(InputError, match="20 rows and 30 columns"):
        fit_vif(make_frame(0, row_count=20, column_count=30))
