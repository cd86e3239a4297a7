"""Find and parse a recipe's TOML."""

import tomllib
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from os import PathLike
from pathlib import Path
from typing import Any

from fsframe.config.migrations import migrate_recipe
from fsframe.config.registry import get_registry
from fsframe.contracts.protocols import Slot
from fsframe.errors import RecipeError, suggest_choice

RECIPE_FORMAT = 1

_OPEN_RECIPES = ContextVar[tuple[str | Path, ...]]("open recipes", default=())
"""The names and resolved paths of the recipes that are being built, outermost first."""


@contextmanager
def open_recipe(source: str | PathLike[str]) -> Iterator[dict[str, Any]]:
    """Yield the selector parameters of a recipe's name, path or text.

    Within the block, errors are prefixed with `source`, paths of nested recipes are relative to
    its directory, and opening it again is refused as a cycle.
    """
    stack = _OPEN_RECIPES.get()
    is_text = isinstance(source, str) and "\n" in source
    location: str | Path
    if isinstance(source, str) and (is_text or source in get_registry().recipes):
        location, text = source, read_recipe_text(source)
    else:
        path = stack[-1].parent / source if stack and isinstance(stack[-1], Path) else source
        location, text = Path(path).resolve(), read_recipe_text(path)
    if location in stack:
        raise RecipeError(f"the recipe {str(source)!r} contains itself")
    token = _OPEN_RECIPES.set((*stack, location))
    try:
        table = migrate_recipe(tomllib.loads(text))
        if (file_format := table.pop("format", RECIPE_FORMAT)) != RECIPE_FORMAT:
            raise RecipeError(
                f"format: this fsframe reads format {RECIPE_FORMAT}, not {file_format!r}"
            )
        table.pop("description", None)
        yield table
    except (RecipeError, tomllib.TOMLDecodeError) as error:
        raise RecipeError(f"{error}" if is_text else f"{source}: {error}") from None
    finally:
        _OPEN_RECIPES.reset(token)


def read_recipe_text(source: str | PathLike[str]) -> str:
    """Return the TOML of a recipe's name, path or text."""
    recipes = get_registry().recipes
    if isinstance(source, str) and "\n" in source:
        return source
    if isinstance(source, str) and source in recipes:
        return recipes[source].read_text(encoding="utf-8")
    if not Path(source).is_file():
        hint = suggest_choice(source, sorted(recipes))
        if (Slot.STOP, source) in get_registry().plugins:
            hint = f"it is a stopping rule, so write Selector(stop={source!r})"
        raise RecipeError(f"No recipe or file is called {str(source)!r}; {hint}")
    try:
        return Path(source).read_text(encoding="utf-8-sig")
    except UnicodeDecodeError as error:
        raise RecipeError(f"{source}: a recipe must be saved as UTF-8: {error}") from None
