"""Pairs with a categorical column of four or more levels."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats

from fsframe import Selector, recipe

pytestmark = pytest.mark.filterwarnings("ignore::fsframe.EmptySelectionWarning")


def make_checkerboard(rng, n_rows, n_columns):
    """Return columns of 8 levels, and a signal of the first two that pooling by frequency hides."""
    frequencies = np.linspace(1.5, 0.5, 8) / 8
    codes = rng.choice(8, (n_rows, n_columns), p=frequencies)
    signs = np.array([1, -1, -1, 1, 1, -1, -1, 1])[codes]
    return pd.DataFrame(codes).add_prefix("x").astype("category"), signs[:, 0] * signs[:, 1]


@pytest.mark.parametrize("case", ["number", "classes", "slope", "missing", "covariate", "subjects"])
def test_interaction_of_eight_levels_is_selected(case):
    rng = np.random.default_rng(0)
    (X, signal), design = make_checkerboard(rng, 1500, 6), {}
    if case == "slope":
        X["x1"] = rng.normal(size=1500)
        signal = X["x1"] * np.where(X["x0"].isin([0, 3, 4, 7]), 1, -1)
    y = 0.7 * signal + rng.normal(size=1500)
    if case == "classes":
        y = np.array([*"abc"])[np.digitize(y, [-0.5, 0.5])]
    elif case == "missing":
        X = X.mask(rng.random(X.shape) < 0.2)
    elif case == "covariate":
        X["age"], design = rng.normal(size=1500), {"adjust_for": "age"}
        y += X["age"]
    elif case == "subjects":
        X["subject"], design = np.arange(1500) // 6, {"group_by": "subject"}
    table = Selector(**design).fit(X, y).result_.to_frame().set_index("feature")
    assert table.partners[["x0", "x1"]].tolist() == [["x1"], ["x0"]]
    assert table.index[table.p_value < 1e-4].tolist() == ["x0", "x1"]


def test_p_value_is_near_that_of_a_two_way_anova_for_any_level_names():
    rng = np.random.default_rng(0)
    X, signal = make_checkerboard(rng, 20_000, 2)
    y = 0.08 * signal + rng.logistic(size=20_000) / 2 > 0
    a, b = (np.eye(8)[X[name].astype(int)] for name in X)
    designs = np.c_[a, b], (a[:, :, None] * b[:, None]).reshape(-1, 64)
    additive, full = (np.square(y - d @ np.linalg.lstsq(d, y)[0]).sum() for d in designs)
    expected = stats.chi2.sf((additive - full) / y.var(), 49) / 0.01  # its share of alpha
    p_values = Selector().fit(X, y).pvalues_
    assert expected < 1e-3
    assert np.log(p_values) == pytest.approx(np.log(expected), abs=2)
    renamed = X.astype(int).map("dhbfagce".__getitem__)
    assert Selector().fit(renamed, y).pvalues_.tolist() == p_values.tolist()


def test_limits_count_the_columns_beyond_the_budget():
    X, y = make_checkerboard(np.random.default_rng(0), 1000, 6)
    assert "pooled" not in Selector().fit(X, y).result_.summary()
    # An anchor costs 1,000 rows × 7 × 42 contrasts, and this budget is 2³² · 1,500 / 10⁷.
    summary = recipe("relevant", importance__max_pairs=1500).fit(X, y).result_.summary()
    assert "4 of the 6 columns of over three categories had them pooled" in " ".join(
        summary.split()
    )
