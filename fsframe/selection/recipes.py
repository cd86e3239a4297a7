"""Recipes: selectors written as TOML. A recipe is data; it names plugins and never runs code."""

from collections.abc import Iterable, Mapping
from os import PathLike
from typing import Any

from fsframe.config.recipe_files import open_recipe
from fsframe.config.specs import build_component, suggest_parameter_path
from fsframe.contracts.protocols import Slot
from fsframe.errors import RecipeError, suggest_choice
from fsframe.selection.selector import Selector


def recipe(source: str | PathLike[str], /, **overrides: Any) -> Selector:
    """Load a selector from a recipe.

    Parameters
    ----------
    source
        A recipe's name, a TOML file, or the text that `Selector.to_recipe` gives.
    **overrides
        Changes, as `set_params` paths.

    Returns
    -------
    Selector
        Not yet fitted.

    Examples
    --------
    >>> from fsframe import recipe
    >>> selector = recipe("boruta", importance__n_trees=200)
    >>> selector.importance.n_trees
    200
    """
    with open_recipe(source) as params:
        selector = _build_selector(params)
    _check_settings((key.split("__")[0] for key in overrides), selector.get_params(deep=False))
    return selector.set_params(**overrides)


def _build_selector(params: dict[str, Any]) -> Selector:
    _check_settings(params, {})
    for key, value in params.items():
        if key in tuple(Slot):
            params[key] = build_component(Slot(key), value, key)
        elif isinstance(value, list):
            params[key] = tuple(value)
    return Selector(**params)


def _check_settings(keys: Iterable[str], components: Mapping[str, Any]) -> None:
    settings = Selector().get_params()
    for key in keys:
        if key not in settings:
            hint = suggest_parameter_path(key, components) or suggest_choice(key, settings)
            raise RecipeError(f"{key}: a selector has no such setting; {hint}")
