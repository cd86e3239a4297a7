"""Target leakage: noisy copies of the target, and columns that are constant within subjects."""

import numpy as np
import pandas as pd
import pytest
from sklearn.datasets import load_breast_cancer, load_wine

from fsframe.inputs.diagnostics import FindingKind, detect_target_leakage, inspect_columns
from fsframe.inputs.problem import read_problem
from fsframe.inputs.study import Study


def list_leaks(X, y, **design):
    data = read_problem(X, y, Study(**design)).data
    findings = inspect_columns(data, np.arange(data.table.n_columns))
    return [X.columns[j] for j, finding in findings.items() if finding.kind is FindingKind.LEAKAGE]


@pytest.mark.parametrize("prevalence", [0.1, 0.5])
def test_noisy_copy_is_a_leak_and_a_strong_predictor_is_not(prevalence):
    rng = np.random.default_rng(0)
    y = rng.random(3000) < prevalence
    X = pd.DataFrame(
        {
            "refunded": rng.random(3000) < np.where(y, 0.92, 0.01),
            "complained": rng.random(3000) < np.where(y, 0.7, 0.1),
            "usage": rng.normal(size=3000) + 3 * y,
        }
    )
    assert list_leaks(X, y) == ["refunded"]


@pytest.mark.parametrize("load_table", [load_breast_cancer, load_wine])
def test_measurements_that_separate_classes_well_are_not_leaks(load_table):
    assert not list_leaks(*load_table(return_X_y=True, as_frame=True))


@pytest.mark.parametrize("is_binary", [False, True])
def test_column_that_is_constant_within_subjects_is_not_a_leak(is_binary):
    rng = np.random.default_rng(0)
    subject = np.repeat(np.arange(30), 60)
    y = (subject % 2 if is_binary else rng.normal(size=30)[subject]).astype(float)
    X = pd.DataFrame({"height": rng.normal(size=30)[subject], "copy": 2 * y})
    X = X.assign(noise=rng.normal(size=len(y)), subject=subject)
    assert list_leaks(X, y, group_by="subject") == ["copy"]


def test_a_trending_column_is_no_leak_of_a_smooth_series():
    time = np.arange(400)
    y = np.sin(time / 30)
    X = pd.DataFrame({"trend": np.exp(time / 100), "copy": y + 1e-3 * np.cos(time), "time": time})
    data = read_problem(X, y, Study(order_by="time")).data
    assert np.isfinite(detect_target_leakage(data.table.values().T, data)).tolist() == [False, True]
