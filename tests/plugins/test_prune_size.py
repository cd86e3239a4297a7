"""The default size rule of `prune`, and the number of folds that it uses."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from fsframe import Data, Model, Table, recipe
from fsframe.validation import CurvePoint, Estimate, Jackknife
from fsframe_plugins.stopping.prune.size_rule import SizeRule

ROWS = np.arange(2000)
JACKKNIFE = Jackknife.from_data(Data(Table.of(ROWS[:, None]), ROWS / 1, 0), [(ROWS, ROWS)], 0)


def make_point(size, loss, error=0.0):
    """Return a point whose difference from a point without `error` has that standard error."""
    deviations = np.resize([1, -1], 100) * error / np.sqrt(99)
    return CurvePoint(size, Estimate(JACKKNIFE, [np.r_[0, deviations] - loss], "neg_loss"))


def run_rule(n_groups, compute_loss, max_loss=None):
    rule = SizeRule(np.arange(1.0, n_groups + 1), max_loss)
    curve, budget = {}, float(n_groups)
    while budget is not None:
        assert budget not in curve
        curve[budget] = make_point(budget, compute_loss(budget))
        budget = rule.propose_budget(curve)
    return rule.choose_budget(curve).budget


@settings(max_examples=15)
@given(st.integers(1, 300), st.integers(1, 300))
def test_search_finds_a_nearly_minimal_budget(n_groups, needed):
    needed = min(needed, n_groups)

    def compute_loss(size):
        return 1 + max(0, needed - size)

    assert needed <= run_rule(n_groups, compute_loss, max_loss=0.5) <= 1.06 * needed
    assert needed <= run_rule(n_groups, compute_loss) <= 1.45 * needed


@pytest.mark.parametrize("best_size", [3, 15, 60])
def test_size_is_judged_against_the_best_when_all_columns_overfit(best_size):
    chosen = run_rule(250, lambda size: 1 + abs(np.log(size / best_size)))
    assert best_size / 1.5 <= chosen <= 1.5 * best_size


@pytest.mark.parametrize(
    ("losses", "errors", "expected"),
    [
        ([1.2, 1.1, 1.0, 1.0], [0.9, 0.9, 0, 0], 4),  # noise does not excuse a loss of 10%
        ([2.0, 1.003, 1.002, 1.0], [0, 0, 0, 0], 2),  # significant but negligible gains
        ([2.0, 1.0, 0.99, 1.004], [0, 0, 0, 0], 2),  # smoothing removes an isolated maximum
        ([2.0, 1.01, 1.0, 1.0], [0, 0.03, 0, 0], 2),
        ([2.0, 1.01, 1.0, 1.0], [0, 0.003, 0, 0], 4),
    ],
)
def test_tolerance_follows_the_paired_error_within_limits(losses, errors, expected):
    curve = {row[0]: make_point(*row) for row in zip([1, 2, 4, 8], losses, errors, strict=True)}
    assert SizeRule(np.arange(1, 9), None).choose_budget(curve).budget == expected


def fit_prune(X, y, estimator="linear", **params):
    selector = recipe("prune", stop__estimator=estimator, random_state=0, n_jobs=1, **params)
    return selector.fit(X, y).result_


def test_small_wide_table_gets_a_short_panel():
    rng = np.random.default_rng(0)
    y = rng.normal(size=60)
    X = rng.normal(size=(60, 80)) + 0.3 * y[:, None]  # every column helps
    assert len(fit_prune(X, y).selected) <= 60 / np.log(60)
    assert len(fit_prune(X, y, stop__max_loss=0.02).selected) > 20


def test_one_subject_level_column_is_enough():
    rng, subjects = np.random.default_rng(0), np.repeat(np.arange(60), 5)
    X = pd.DataFrame(np.c_[rng.normal(size=(60, 7))[subjects], rng.normal(size=(300, 20))])
    model = Model("lightgbm", n_estimators=10, learning_rate=0.4)
    X = X.add_prefix("c").assign(subject=subjects)
    assert fit_prune(X, X.c3, model, group_by="subject").selected == ["c3"]


@pytest.mark.parametrize(
    ("params", "threshold", "fold_count"),
    [
        ({}, 0, 1),
        ({}, 2.5, 3),  # a rare class
        ({"order_by": "index"}, 0, 2),
        ({"group_by": "subject"}, 0, 3),
        ({"stop__n_folds": 3}, 0, 3),
        ({"cv": 4}, 0, 4),
    ],
)
def test_fold_count_follows_the_independent_test_rows(params, threshold, fold_count):
    rng = np.random.default_rng(0)
    X = pd.DataFrame(rng.normal(size=(3000, 2)), columns=["a", "b"])
    X = X.assign(index=X.index, subject=X.index // 10)[
        ["a", "b", *(params[key] for key in params if key.endswith("_by"))]
    ]
    result = fit_prune(X, X.a + rng.normal(size=3000) > threshold, **params)
    assert (result.selected, len(result.facts["folds"])) == (["a"], fold_count)
