"""Validate a selector's scalar settings, and write the recipe that repeats its run."""

import copy
import secrets
from numbers import Integral
from typing import Any

import numpy as np

from fsframe.config.assembly import write_recipe
from fsframe.contracts.context import Context
from fsframe.engine.plan import Plan
from fsframe.errors import RecipeError
from fsframe.selection.text.notices import NO_RECIPE

_RUNTIME_SETTINGS = ("schema", "checkpoint", "n_jobs", "verbose")
"""Settings that change no result, and that the result's recipe leaves out."""


def validate_integer(name: str, value: object, minimum: int | None = None) -> int:
    if not isinstance(value, Integral) or (minimum is not None and int(value) < minimum):
        bound = "" if minimum is None else f" of at least {minimum}"
        raise RecipeError(f"{name}: expected a whole number{bound}, got {value!r}")
    return int(value)


def read_seed(random_state: object) -> int:
    if random_state is None:
        return secrets.randbits(31)
    if isinstance(random_state, np.random.RandomState | np.random.Generator):
        return int.from_bytes(copy.deepcopy(random_state).bytes(4))
    return validate_integer("random_state", random_state, minimum=0)


def write_run_recipe(params: dict[str, Any], plan: Plan, context: Context) -> str | None:
    """Return the selector as TOML with the run's seed, or add a notice and return None."""
    settings = params | dict.fromkeys(_RUNTIME_SETTINGS) | {"random_state": context.entropy}
    try:
        return write_recipe(settings, plan)
    except RecipeError as error:
        context.notice(NO_RECIPE.format(cause=str(error).rstrip(".")))
        return None
