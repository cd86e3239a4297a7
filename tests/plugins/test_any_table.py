"""On any table, every recipe returns a valid result or raises an error expected for that input.

Run with NUMBA_BOUNDSCHECK=1, and an empty NUMBA_CACHE_DIR, to check the kernels too.
"""

import re

import numpy as np
import pandas as pd
import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from fsframe import InputError, RecipeError, Result, recipe
from fsframe.config.registry import get_registry

FAST_PARAMS = {"n_trees": 6, "n_steps": 3, "max_rounds": 3, "n_folds": 3}

CLASSES_ONLY = {"abb", "cbfs", "fwdt", "igis", "relief", "relieff", "sommb", "wrffs"}
UNWEIGHTED = {
    "compact",
    "fcbf-mic",
    "fwdt",
    "ifn",
    "igis",
    "relief",
    "relieff",
    "sommb",
    "stable-ranks",
}
CROSS_VALIDATED = {"compact", "igis", "prune", "sommb", "wrffs"}

COLUMN_GENERATORS = [
    lambda rng, n: rng.normal(size=n),
    lambda rng, n: rng.normal(size=n) * 1e300,
    lambda rng, n: rng.normal(size=n) * 1e-300,
    lambda rng, n: np.full(n, 0.1),
    lambda rng, n: np.arange(n),
    lambda rng, n: rng.integers(0, 3, n),
    lambda rng, n: rng.random(n) < 0.1,
    lambda rng, n: rng.choice(["a", "b", "é"], n),
    lambda rng, n: pd.Categorical(rng.integers(0, 100, n)),
    lambda rng, n: pd.to_datetime(rng.integers(0, 9999, n), unit="D"),
]
TARGET_GENERATORS = [
    lambda rng, n: rng.integers(0, 2, n),
    lambda rng, n: rng.choice(list("abcde"), n),
    lambda rng, n: np.arange(n) == 1,
    lambda rng, n: rng.normal(size=n),
    lambda rng, n: rng.normal(size=n) * 1e300,
]


@st.composite
def draw_problem(draw):
    rng = np.random.default_rng(draw(st.integers(0, 10**6)))
    n = draw(st.sampled_from([2, 3, 7, 30, 150]))
    names = draw(st.lists(st.text(max_size=3) | st.integers(), min_size=1, max_size=9, unique=True))
    missing_rates = st.sampled_from([0, 0, 0.3, 0.95, 1])
    X = pd.DataFrame(
        {
            name: pd.Series(draw(st.sampled_from(COLUMN_GENERATORS))(rng, n)).mask(
                rng.random(n) < draw(missing_rates)
            )
            for name in names
        }
    )
    role = draw(st.sampled_from([None, None, "group_by", "stratify_by", "order_by"]))
    design = {role: "design"} if role else {}
    X["design"] = rng.integers(0, draw(st.sampled_from([2, 5, 60])), n)
    weights = rng.integers(0, 4, n) if draw(st.integers(0, 3)) == 0 else None
    y = draw(st.sampled_from(TARGET_GENERATORS))(rng, n)
    return X, y, weights, design | {"keep": names[: draw(st.integers(0, 1))]}


def is_count_table(X):
    numbers = X.select_dtypes("number").astype(float)
    dates = X.select_dtypes(["datetime", "datetimetz", "timedelta"])
    return dates.empty and not ((numbers < 0) | (numbers > 1e15)).any(axis=None)


def list_expected_errors(name, X, y, weights, params):
    """Return the patterns of the errors that the recipe may raise on this problem."""
    weights = np.ones(len(y)) if weights is None else weights
    rows = pd.DataFrame({"y": y, "design": X["design"], "weight": weights})[weights > 0]
    n_targets, n_designs, n_weights = rows.nunique()
    numeric = y.dtype == float and n_targets > 2
    has_design = "design" in params.values()
    conditions = {
        "^sample_weight is zero in every row": rows.empty,
        "^y has one class only": n_targets == 1,
        "^group_by: all rows belong to one group": "group_by" in params and n_designs == 1,
        "^order_by: all rows have the same value": "order_by" in params and n_designs == 1,
        "^stratify_by: the strata determine the": (
            "stratify_by" in params and (rows.groupby("design").y.nunique() == 1).all()
        ),
        "cannot be used for regression$": name in CLASSES_ONLY and numeric,
        "cannot use sample_weight$": name in UNWEIGHTED and n_weights > 1,
        "^importance: Relief: it takes two classes": name == "relief" and n_targets > 2,
        "knockoffs need independent rows": name == "knockoffs" and has_design,
        "cannot use (group|order)_by": name == "drivers"
        and params.keys() & {"group_by", "order_by"},
        "Counts takes counts": name == "counts" and not is_count_table(X.drop(columns="design")),
        "folds need as many rows": name in CROSS_VALIDATED and len(rows) < FAST_PARAMS["n_folds"],
    }
    return [message for message, applies in conditions.items() if applies]


def make_valid_problem():
    """Return a problem that every recipe must accept."""
    values = np.random.default_rng(0).normal(10, size=(30, 3))
    X = pd.DataFrame(values, columns=["a", "b", "design"])
    return X, X.a.to_numpy() > 0, None, {}


@pytest.mark.filterwarnings("ignore::fsframe.EmptySelectionWarning")
@pytest.mark.parametrize("name", sorted(get_registry().recipes))
@given(problem=draw_problem())
@example(problem=make_valid_problem())
def test_fit_returns_valid_result_or_raises_expected_error(name, problem):
    X, y, weights, params = problem
    selector = recipe(name, random_state=0, **params)
    for key in selector.get_params():
        if (parameter := key.split("__")[-1]) in FAST_PARAMS:
            selector.set_params(**{key: FAST_PARAMS[parameter]})
    try:
        result = selector.fit(X, y, sample_weight=weights).result_
    except (InputError, RecipeError) as error:
        patterns = list_expected_errors(name, *problem)
        if not any(re.search(pattern, str(error)) for pattern in patterns):
            raise
        return
    assert result.to_frame().feature.tolist() == list(X)
    assert list(selector.transform(X)) == result.selected
    assert Result.from_json(result.to_json()) == result
