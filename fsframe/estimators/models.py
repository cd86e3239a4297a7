"""Build and fit scikit-learn estimators, given as objects or by a name that a recipe can store."""

import inspect
import sys
from collections.abc import Collection, Mapping
from functools import cache
from importlib import import_module
from typing import Any

import numpy as np
import sklearn
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin, is_classifier, is_regressor
from sklearn.dummy import DummyClassifier
from sklearn.pipeline import Pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils import all_estimators

from fsframe.contracts.cloning import clone_estimator, is_estimator
from fsframe.contracts.parameters import ParameterError
from fsframe.data.arrays import Index
from fsframe.data.data import Data
from fsframe.data.target import RegressionTarget, Task
from fsframe.errors import InputError, RecipeError, suggest_choice
from fsframe.estimators.adapters import BOOSTERS, Sample, get_adapter
from fsframe.estimators.adapters.base import find_weight_parameter
from fsframe.estimators.cox import PenalizedCox
from fsframe.estimators.fitting import fit_samples
from fsframe.kernels import Array
from fsframe.runtime.extras import require

_BOOSTER_CLASSES = {name: key for key, booster in BOOSTERS.items() for name in booster.class_names}

# alias: (module, classifier, regressor, whether columns are standardised first)
ALIASES = {
    "forest": ("ensemble", "RandomForestClassifier", "RandomForestRegressor", False),
    "tree": ("tree", "DecisionTreeClassifier", "DecisionTreeRegressor", False),
    "knn": ("neighbors", "KNeighborsClassifier", "KNeighborsRegressor", True),
    "linear": ("linear_model", "LogisticRegression", "Ridge", True),
    "svm": ("svm", "SVC", "SVR", True),
    "naive_bayes": ("naive_bayes", "GaussianNB", None, False),
}
_LEAF_ALIASES = {
    *("min_child_samples", "min_samples_leaf"),
    *("min_data", "min_data_in_leaf", "min_data_per_leaf"),
}
"""LightGBM's aliases of the minimum leaf size, whose default of 20 blocks splits on few rows."""


class Model(BaseEstimator):
    """A model by alias, such as `Model("knn", n_neighbors=3)`, or by the name of its class.

    An alias becomes a classifier or a regressor once the task is known.

    Parameters
    ----------
    use
        "lightgbm", "xgboost", "catboost", "forest", "tree", "knn", "linear", "svm", "naive_bayes",
        or the name of a class of scikit-learn, LightGBM, XGBoost or CatBoost.
    **params
        For the model's constructor.
    """

    def __init__(self, use: str, **params: Any) -> None:
        self.use, self.params = use, params
        valid = {name for cls in _resolve_classes(use).values() for name in _list_parameters(cls)}
        for name in params.keys() - valid:
            raise ParameterError(
                f"{name}: {use} has no such parameter; {suggest_choice(name, valid)}"
            )

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        """Return the model's name and parameters.

        Parameters
        ----------
        deep
            Ignored.

        Returns
        -------
        dict
            `use`, and the parameters that were given.
        """
        return {"use": self.use, **self.params}

    def set_params(self, **params: Any) -> "Model":
        """Check and set parameters.

        Parameters
        ----------
        **params
            `use`, or parameters of the estimator.

        Returns
        -------
        Model
            `self`.
        """
        checked = Model(**{**self.get_params(), **params})
        self.use, self.params = checked.use, checked.params
        return self

    def __repr__(self) -> str:
        return f"Model({self.use!r}{''.join(f', {k}={v!r}' for k, v in self.params.items())})"

    def build(self, task: Task) -> Any:
        """Construct the scikit-learn estimator.

        Parameters
        ----------
        task
            Chooses between an alias's classifier and regressor. For survival, "linear" is a
            penalized Cox model.

        Returns
        -------
        estimator
            Unfitted; in a pipeline with a scaler if the alias needs one.
        """
        if (cls := _resolve_classes(self.use).get(task)) is None:
            raise RecipeError(f"the model {self.use!r} cannot be used for {task}")
        for name in self.params.keys() - _list_parameters(cls):
            raise RecipeError(f"{cls.__name__} has no parameter {name!r}")
        library = _BOOSTER_CLASSES.get(cls.__name__)
        defaults = BOOSTERS[library].defaults if library else {}
        model = clone_estimator(cls(**{**defaults, **self.params}))
        needs_scaler = self.use in ALIASES and ALIASES[self.use][3]
        return Pipeline([("scale", StandardScaler()), ("model", model)]) if needs_scaler else model


def make_model(estimator: Any, data: Data, seed: int | None = 0) -> Any:
    """Return a new unfitted model for `data`, with every unset `random_state` seeded.

    Parameters
    ----------
    estimator
        An alias, a `Model` or a scikit-learn model.
    data
        Its task and weights must suit the model, or `RecipeError` is raised.
    seed
        For each `random_state` that is None; None leaves them unset.

    Returns
    -------
    estimator
        A clone, never `estimator` itself.
    """
    spec = Model(estimator) if isinstance(estimator, str) else estimator
    if not isinstance(spec, Model) and (isinstance(spec, type) or not hasattr(spec, "fit")):
        raise RecipeError(f"expected a scikit-learn model or the name of one, got {estimator!r}")
    task = Task.CLASSIFICATION if data.n_classes else Task.REGRESSION
    model = spec.build(task) if isinstance(spec, Model) else clone_estimator(spec)
    if isinstance(spec, Model) and spec.use == "lightgbm" and not _LEAF_ALIASES & {*spec.params}:
        model.set_params(min_child_samples=int(np.clip(len(data.y) // 10, 1, 20)))
    name, adapter = type(final_step(model)).__name__, get_adapter(final_step(model))
    if not adapter.is_ranker and (is_regressor(model) if data.n_classes else is_classifier(model)):
        raise RecipeError(f"{name} cannot be used for {data.task}; if that is wrong, set `task`")
    if adapter.needs_survival and data.task != Task.SURVIVAL:
        raise RecipeError(f"{name} needs a survival target, which only prune and compare pass on")
    if data.weights is not None and not find_weight_parameter(model):
        raise RecipeError(f"{name} cannot use sample_weight")
    for part in filter(is_estimator, [model, *model.get_params().values()]):
        get_adapter(part).prepare()
    return seed_model(model, seed)


def is_ranker(estimator: Any) -> bool:
    """Return whether an alias, a `Model` or a model learns to rank the rows of each query."""
    name = estimator.use if isinstance(estimator, Model) else estimator
    if isinstance(name, str):
        return any(name == booster.class_names[2] for booster in BOOSTERS.values())
    return get_adapter(final_step(estimator)).is_ranker


def is_cox_alias(estimator: Any, data: Data) -> bool:
    """Return whether `estimator` is "linear" and the target is survival; others fit residuals."""
    name = estimator.use if isinstance(estimator, Model) else estimator
    return isinstance(name, str) and name == "linear" and data.task == Task.SURVIVAL


def predicts_time(model: Any) -> bool:
    """Return whether a survival model's prediction rises with the time, not with the risk."""
    return get_adapter(final_step(getattr(model, "best_estimator_", model))).predicts_time


def as_relevance(data: Data) -> Data:
    """Return the data for a ranker: grades that were read as classes become numbers."""
    if data.table.design.groups is None or data.table.design.copies:
        raise RecipeError("a ranker needs queries; set group_by to the column that identifies them")
    if not data.n_classes:
        return data
    if data.labels is None or data.labels.dtype.kind not in "biuf":
        raise RecipeError("a ranker needs relevance grades: numbers, or an ordered categorical")
    return data.about(RegressionTarget(data.labels[data.y].astype(float)))


def seed_model(model: Any, seed: int | None) -> Any:
    """Set every `random_state` of `model` that is None to `seed`."""
    params = model.get_params()
    unseeded = [key for key in params if key.endswith("random_state") and params[key] is None]
    return model.set_params(**dict.fromkeys(unseeded, seed))


def fitted_model(estimator: Any, X: Array, data: Data, rows: Index, seed: int) -> Any:
    """Fit a new model on `rows`, tolerating few rows and a single class.

    Parameters
    ----------
    estimator
        An alias, a `Model` or a scikit-learn model.
    X
        (rows, features) floats, for all rows of the data.
    data
        Supplies the target and the weights.
    rows
        The rows to fit on.
    seed
        For each `random_state` that is None.

    Returns
    -------
    estimator
        Fitted. On rows of one class, it predicts that class.
    """
    y, weights = data.y[rows], None if data.weights is None else data.weights[rows]
    if data.n_classes and len(np.unique(y)) == 1:
        return DummyClassifier().fit(X[rows], y)
    return fit_small_sample(
        make_model(estimator, data, seed), Sample(X[rows], y, weights, n_classes=data.n_classes)
    )


def fit_small_sample(model: Any, train: Sample, validation: Sample | None = None) -> Any:
    """Call `fit_samples` with `n_neighbors` capped, converting errors whose cause is known."""
    if getattr(predictor := final_step(model), "n_neighbors", 0) > len(y := train.y):
        predictor.n_neighbors = len(y)
    try:
        return fit_samples(model, train, validation)
    except ValueError as error:
        name = type(predictor).__name__
        if type(error).__name__ == "InvalidParameterError":  # scikit-learn does not export it
            raise RecipeError(str(error)) from error
        if len(y) <= max(1, train.n_classes):  # too few for a variance, within classes or at all
            raise InputError(f"{name} cannot be fitted on {len(y)} row(s): {error}") from error
        raise


def fit_model(model: Any, X: Array, y: Array, weights: Array | None) -> Any:
    """Fit a model or a pipeline, passing `weights` to the final step.

    Parameters
    ----------
    model
        As returned by `make_model`.
    X, y
        The features and the target.
    weights
        One per row, or None.

    Returns
    -------
    estimator
        The same model, fitted.
    """
    return fit_samples(model, Sample(X, y, weights))


def final_step(model: Any) -> Any:
    """Return the last step of a pipeline, or `model` itself if it is not one.

    Parameters
    ----------
    model
        A model or a pipeline.

    Returns
    -------
    estimator
        The step that predicts.
    """
    return final_step(model[-1]) if isinstance(model, Pipeline) else model


@cache
def list_sklearn_classes() -> dict[str, type]:
    return dict(all_estimators(["classifier", "regressor"]))


def _find_sklearn_class(name: str) -> type | None:
    """Try the loaded subpackages first, since listing all classes imports the rest for seconds."""
    for package in (sys.modules.get(f"sklearn.{package}") for package in sklearn.__all__):
        cls = vars(package).get(name) if name in getattr(package, "__all__", ()) else None
        is_model = isinstance(cls, type) and issubclass(cls, ClassifierMixin | RegressorMixin)
        if is_model and not inspect.isabstract(cls):
            return cls
    return list_sklearn_classes().get(name)


def get_class_name(cls: type) -> str | None:
    """Return the name under which a recipe can store `cls`, or None if it has none."""
    name, package = cls.__name__, cls.__module__.partition(".")[0]
    is_sklearn = package == "sklearn" and _find_sklearn_class(name) is cls
    return name if is_sklearn or _BOOSTER_CLASSES.get(name) == package else None


@cache
def _list_parameters(cls: type) -> Collection[str]:
    """LightGBM's and XGBoost's constructors silently accept any keyword."""
    library = _BOOSTER_CLASSES.get(cls.__name__)
    return BOOSTERS[library].list_parameters(cls) if library else inspect_parameters(cls)


def _import_booster(name: str) -> type:
    require(library := _BOOSTER_CLASSES[name])
    cls: type = getattr(import_module(library), name)
    return cls


def _resolve_classes(use: str) -> dict[Task, type]:
    if use in BOOSTERS:
        return dict(zip(Task, map(_import_booster, BOOSTERS[use].class_names[:2]), strict=False))
    if use in _BOOSTER_CLASSES:
        return dict.fromkeys(Task, _import_booster(use))
    if use in ALIASES:
        module, *names, _ = ALIASES[use]
        package = import_module(f"sklearn.{module}")
        by_task = zip(Task, names, strict=False)
        classes = {task: getattr(package, name) for task, name in by_task if name}
        return classes | ({Task.SURVIVAL: PenalizedCox} if use == "linear" else {})
    if (cls := _find_sklearn_class(use)) is None:
        hint = suggest_choice(
            use, [*BOOSTERS, *ALIASES, *_BOOSTER_CLASSES, *list_sklearn_classes()]
        )
        raise ParameterError(f"use: no model is called {use!r}; {hint}")
    return dict.fromkeys(Task, cls)


@cache
def inspect_parameters(cls: type) -> Mapping[str, inspect.Parameter]:
    return inspect.signature(cls).parameters
