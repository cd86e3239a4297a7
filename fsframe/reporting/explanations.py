"""Explain a model of the selected columns with SHAP."""

import warnings
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import numpy as np
from sklearn.calibration import CalibratedClassifierCV

from fsframe.data.arrays import Index
from fsframe.data.data import Data
from fsframe.data.matrix import Matrix
from fsframe.data.target import Task
from fsframe.errors import InputError
from fsframe.estimators.models import fitted_model, make_model
from fsframe.inputs.problem import read_problem
from fsframe.inputs.study import Study
from fsframe.kernels import Array
from fsframe.runtime.extras import require
from fsframe.selection.selector import Selector

MAX_TRAINING_ROWS, BACKGROUND_ROWS, MAX_SUBSETS = 20_000, 50, 500  # precision against time


def explain(
    selector: Selector,
    X: Any,
    y: Any,
    *,
    model: Any = "forest",
    of_class: Any = None,
    max_rows: int = 200,
) -> Any:
    """Fit a model on a fitted selector's columns, and explain it with SHAP.

    Parameters
    ----------
    selector
        A fitted selector.
    X, y
        A table with the columns that it was fitted on, and the target.
    model
        An alias or a scikit-learn model. A classifier without probabilities, such as an SVM, gets
        them by Platt's scaling.
    of_class
        The class whose probability is explained; by default the one that sorts last.
    max_rows
        The number of random rows to explain.

    Returns
    -------
    shap.Explanation
        A row's values and its base value add up to the model's probability, or to its prediction
        of a quantity; `output_names` says which. A categorical column gets the sum over its levels.
        `plots.explanation` draws it.

    References
    ----------
    Lundberg and Lee (2017). A unified approach to interpreting model predictions. NeurIPS 30.

    Examples
    --------
    >>> from fsframe import explain, recipe, simulate
    >>> table = simulate("few", seed=0)
    >>> selector = recipe("mrmr", stop__k=3).fit(table.X, table.y)
    >>> explain(selector, table.X, table.y, model="tree", max_rows=20).shape
    (20, 3)
    """
    require("shap")
    import shap

    if (task := selector.result_.task) in (Task.SURVIVAL, Task.SEVERAL):
        raise InputError(f"explain takes classes, levels or a quantity, not the task {task!r}")
    problem = read_problem(X, y, Study(), task=task)
    if problem.names != selector.result_.columns["feature"]:
        raise InputError("X must have the columns that the selector was fitted on")
    if not len(columns := np.flatnonzero(selector.get_support()[problem.positions])):
        raise InputError("No column was selected, so there is nothing to explain")
    data, seed = problem.data.take(columns), selector.result_.seed
    class_code, output = None, "prediction"
    if data.n_classes:
        classes = problem.target.labels
        if (label := max(classes) if of_class is None else of_class) not in classes:
            raise InputError(f"of_class: {label!r} is not among {classes}")
        class_code, output = classes.index(label), f"probability of {label}"
    matrix, rows = Matrix.of(data.table), np.random.default_rng(seed).permutation(len(data.y))
    fitted = _fit_explained_model(model, matrix.values, data, rows[:MAX_TRAINING_ROWS], seed)
    explained, background = matrix.values[rows[:max_rows]], matrix.values[rows[:BACKGROUND_ROWS]]

    def predict_output(X: Array) -> Array:
        if class_code is None:
            return np.ravel(fitted.predict(X))
        return np.asarray(fitted.predict_proba(X) @ (fitted.classes_ == class_code))

    with warnings.catch_warnings(action="ignore"):
        expected = predict_output(explained)
        exact = _compute_tree_shap(fitted, class_code, expected, explained, background)
        values, base = exact or _compute_generic_shap(predict_output, explained, background, seed)
    return shap.Explanation(
        np.array([matrix.by_column(row) for row in values]),
        base,
        data.table.take_rows(rows[:max_rows]).values(),
        feature_names=[str(problem.names[j]) for j in problem.positions[columns]],
        output_names=output,
    )


def _fit_explained_model(model: Any, X: Array, data: Data, rows: Index, seed: int) -> Any:
    """Fit a regressor, or a classifier that has probabilities."""
    if data.n_classes and not hasattr(estimator := make_model(model, data, seed), "predict_proba"):
        min_count = np.unique(data.y[rows], return_counts=True)[1].min()
        indices = np.arange(len(rows))
        folds = min(5, int(min_count)) if min_count > 1 else [(indices, indices)]
        model = CalibratedClassifierCV(estimator, cv=folds, ensemble=False)
    return fitted_model(model, X, data, rows, seed)


def _compute_tree_shap(
    fitted: Any, class_code: int | None, expected: Array, X: Array, background: Array
) -> tuple[Array, Array] | None:
    """Return Tree SHAP values and base values if they sum to `expected`, else None.

    By default it explains a forest's probabilities but a booster's log-odds.
    """
    import shap

    for options in ({}, {"data": background, "model_output": "probability"}):
        with suppress(Exception):  # shap raises various types for an unsupported model
            shap_output = shap.TreeExplainer(fitted, **options)(X, check_additivity=False)
            values, base = shap_output.values, shap_output.base_values
            if values.ndim == 3:
                values, base = values[..., class_code], base[..., class_code]
            elif class_code == 0:  # of two classes, only the second is explained
                values, base = -values, 1 - base
            error = np.abs(values.sum(axis=1) + base - expected).max()
            if error <= 1e-4 * np.ptp(expected) + 1e-6 * np.abs(expected).max():
                return values, base
    return None


def _compute_generic_shap(
    predict_output: Callable[[Array], Array], X: Array, background: Array, seed: int
) -> tuple[Array, Array]:
    """Return exact SHAP values if there are few features, else permutation SHAP values."""
    import shap

    if 2 ** X.shape[1] <= MAX_SUBSETS:
        shap_output = shap.ExactExplainer(predict_output, background)(X, silent=True)
    else:
        explainer = shap.PermutationExplainer(predict_output, background, seed=seed)
        shap_output = explainer(X, max_evals=max(MAX_SUBSETS, 2 * X.shape[1] + 1), silent=True)
    return shap_output.values, shap_output.base_values
