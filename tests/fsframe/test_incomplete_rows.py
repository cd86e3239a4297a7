"""Rows that lack a covariate or a stratum are left out of the tests."""

import numpy as np
import pandas as pd
import pytest

from fsframe import InputError, recipe

DESIGN = {"adjust_for": ["age", "sex"], "stratify_by": "site", "random_state": 0}


@pytest.fixture
def table():
    rng, index = np.random.default_rng(0), pd.RangeIndex(6000)
    table = pd.DataFrame(rng.normal(size=(6000, 3)), columns=["x", "noise", "age"])
    table["y"] = table.x + table.age + rng.normal(size=6000)
    table["sex"] = pd.Series(rng.choice(["f", "m"], 6000)).mask(index % 20 == 0)
    table["site"] = pd.Series(rng.choice(["a", "b", "c"], 6000)).mask(index % 100 == 1)
    return table.assign(age=table.age.mask(index % 10 == 0))


@pytest.mark.parametrize("suffix", [None, "csv", "parquet"])
def test_the_result_is_that_of_the_complete_rows(table, suffix, tmp_path, monkeypatch):
    def fit(table):
        if suffix is None:
            return recipe("relevant", **DESIGN).fit(table.drop(columns="y"), table.y).result_
        getattr(table, f"to_{suffix}")(path := tmp_path / f"{len(table)}.{suffix}", index=False)
        return recipe("relevant", **DESIGN).fit(path, "y").result_

    monkeypatch.setenv("FSFRAME_MAX_CELLS", "12000")
    result, expected = fit(table), fit(table.dropna())
    assert ("rows_streamed" in result.study) == bool(suffix)
    assert (result.n_rows, result.study["left_out"]) == (5340, 660)
    assert result.to_frame().score.tolist() == pytest.approx(expected.columns["score"], rel=1e-3)
    counts = "'age' is missing in 600, 'sex' is missing in 300, 'site' is missing in 60"
    assert any("660 of 6000" in notice and counts in notice for notice in result.notices)


def test_losing_over_half_of_the_rows_is_an_error(table):
    table.loc[:3000, "sex"] = None
    with pytest.raises(InputError, match="over half: 'sex' is missing in 3150"):
        recipe("relevant", **DESIGN).fit(table.drop(columns="y"), table.y)


def test_prune_gives_the_model_all_rows(table):
    selector = recipe("prune", stop__estimator="linear", **DESIGN)
    assert selector.fit(table.drop(columns="y"), table.y).result_.n_rows == 6000
