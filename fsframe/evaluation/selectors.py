"""One interface for the selectors of a comparison: recipes, scikit-learn's, and baselines."""

import time
import warnings
from collections.abc import Iterable, Mapping
from os import PathLike
from typing import Any

import attrs
import numpy as np
from scipy.stats import rankdata
from sklearn.base import clone

from fsframe.data.arrays import Mask, Scores
from fsframe.data.matrix import Matrix
from fsframe.errors import RecipeError
from fsframe.estimators.models import seed_model
from fsframe.evaluation.labels import index_by_label, label_entries
from fsframe.inputs.problem import read_problem
from fsframe.inputs.study import Study
from fsframe.selection.deployment import skip_deployment
from fsframe.selection.description import skip_description
from fsframe.selection.recipes import recipe
from fsframe.selection.selector import Selector

BASELINE, COVARIATES = "all columns", "covariates alone"


@attrs.frozen(eq=False)
class Selection:
    """The support mask; each column's rank from 1, or NaN; and the run time."""

    kept: Mask
    ranks: Scores
    seconds: float


@attrs.frozen
class FixedSelector:
    """A baseline selector that keeps these column indices, or all usable columns."""

    columns: tuple[int, ...] | None = None


@attrs.frozen
class SharedSettings:
    """The settings that override those of every selector in a comparison."""

    study: Study
    task: str = "auto"
    keep: tuple[Any, ...] = ()
    positive: Any = None

    @property
    def params(self) -> dict[str, Any]:
        task = {} if self.task == "auto" else {"task": self.task}
        keep = {"keep": self.keep} if self.keep else {}
        return self.study.specified_fields | task | {"positive": self.positive} | keep


def make_selectors(recipes: Any) -> dict[str, Any]:
    """Build uniquely named selectors from names, paths, (recipe, overrides) pairs and objects."""
    if isinstance(recipes, str | PathLike) or not isinstance(recipes, Iterable):
        recipes = [recipes]
    entries = [*(recipes.values() if isinstance(recipes, Mapping) else recipes)]
    selectors = [*map(_make_selector, entries)]
    if not selectors:
        raise RecipeError("recipes: name at least one selector to compare")
    labels = recipes if isinstance(recipes, Mapping) else label_entries(entries, selectors)
    return index_by_label(labels, selectors, reserved=(BASELINE, COVARIATES))


def run_selector(
    selector: Any, X: Any, y: Any, settings: SharedSettings, seed: int, **fit_params: Any
) -> Selection:
    """Fit a selector. `fit_params` holds `groups` and `sample_weight`, for a `Selector` only."""
    start = time.perf_counter()
    with warnings.catch_warnings(action="ignore"), skip_description(), skip_deployment():
        if isinstance(selector, Selector):
            seed = seed if selector.random_state is None else selector.random_state
            fitted = clone(selector).set_params(**settings.params, random_state=seed, verbose=-1)
            if selector.reference is not None:  # then `positive` names the selector's contrast
                fitted.set_params(positive=selector.positive)
            fitted.fit(X, y, **fit_params)
            return Selection(fitted.get_support(), fitted.ranking_, time.perf_counter() - start)
        problem = read_problem(
            X, y, settings.study, task=settings.task, keep=settings.keep, **fit_params
        )
        kept, data = np.zeros(len(problem.names), bool), problem.data
        ranks = np.full(len(kept), np.nan)
        if isinstance(selector, FixedSelector):
            kept[problem.positions if selector.columns is None else list(selector.columns)] = True
        else:  # scikit-learn's selectors need numbers without missing values
            matrix = Matrix.of(data.table)
            fits = [
                seed_model(clone(selector), seed).fit(matrix.values, d.y)
                for d in data.regressions()
            ]
            support = np.any([fitted.get_support() for fitted in fits], axis=0)
            kept[problem.positions] = (matrix.by_column(support) > 0) | data.forced
            ranks[problem.positions] = _rank_columns(fits, matrix)
        return Selection(kept, ranks, time.perf_counter() - start)


def _rank_columns(fits: list[Any], matrix: Matrix) -> Scores:
    """Rank each column by its best encoded feature; NaN if a selector exposes no importances."""
    best = np.full(matrix.n_columns, -np.inf)
    for fitted in fits:
        if hasattr(fitted, "ranking_"):
            importances = -np.asarray(fitted.ranking_)
        else:
            model = getattr(fitted, "estimator_", None)
            importances = getattr(fitted, "scores_", getattr(model, "feature_importances_", ()))
            if hasattr(model, "coef_"):
                importances = np.abs(np.atleast_2d(fitted.estimator_.coef_)).sum(axis=0)
        if np.shape(importances) != matrix.owner.shape:
            return np.full(matrix.n_columns, np.nan)
        np.fmax.at(best, matrix.owner, importances)
    return np.asarray(rankdata(-best), float)


def _make_selector(entry: Any) -> Any:
    if isinstance(entry, tuple) and len(entry) == 2:
        return recipe(entry[0], **entry[1])
    if isinstance(entry, str | PathLike):
        return recipe(entry)
    if not hasattr(entry, "get_support"):
        raise RecipeError(f"recipes: expected a recipe or a selector, got {entry!r}")
    return entry
