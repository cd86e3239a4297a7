"""Conditional permutation, against scikit-learn's leave-one-out ridge regression."""

import numpy as np
import pytest
from sklearn.linear_model import RidgeCV

from fsframe import Context, Design, Table
from fsframe_plugins.shadows import ConditionalPermutation
from fsframe_plugins.shadows.conditional import compute_loo_residuals


def draw_shadows(X, **table_params):
    sampler = ConditionalPermutation().prepare(Table.of(X, **table_params), Context())
    return sampler(np.arange(X.shape[1]), 0).values()


@pytest.mark.parametrize("shape", [(60, 5), (15, 40)])
def test_residuals_match_leave_one_out_ridge(shape):
    Z = np.random.default_rng(0).normal(size=shape).cumsum(axis=1)
    Z = (Z - Z.mean(axis=0)) / Z.std(axis=0)
    ridge = RidgeCV(len(Z) * 10.0 ** np.arange(-4, 6), store_cv_results=True)
    for j, residuals in enumerate(compute_loo_residuals(Z).T[:5]):
        squares = ridge.fit(np.delete(Z, j, axis=1), Z[:, j]).cv_results_
        assert residuals**2 == pytest.approx(squares[:, squares.sum(axis=0).argmin()], abs=1e-6)


def test_shadow_keeps_only_what_the_other_columns_explain():
    covariance = [[1, 0.8, 0], [0.8, 1, 0], [0, 0, 1]]
    X = np.random.default_rng(0).multivariate_normal(np.zeros(3), covariance, 5000)
    expected = [[0.64, 0.8, 0], [0.8, 0.64, 0], [0, 0, 0]]  # R² with its source
    assert np.corrcoef(draw_shadows(X).T, X.T)[:3, 3:] == pytest.approx(
        np.array(expected), abs=0.04
    )


def test_shadows_keep_values_and_strata():
    rng, strata = np.random.default_rng(0), np.arange(200) % 2
    X = np.c_[rng.normal(size=200) + 10 * strata, rng.integers(0, 3, 200), np.ones(200)]
    X[::9, 1] = np.nan
    shadows = draw_shadows(X, design=Design(200, strata=strata))
    np.testing.assert_array_equal(np.sort(shadows, axis=0), np.sort(X, axis=0))
    assert np.mean((shadows[:, 0] > 5) == strata) > 0.85  # 0.5 if permuted freely
