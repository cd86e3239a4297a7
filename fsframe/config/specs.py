"""Turn recipe tables, `{"use": name, parameter: value}`, into components and back."""

from collections.abc import Iterator, Mapping, Sequence
from datetime import timedelta
from os import PathLike
from pathlib import PurePath
from typing import Any

import attrs
import numpy as np

from fsframe.config.recipe_files import RECIPE_FORMAT, open_recipe
from fsframe.config.registry import get_registry
from fsframe.contracts.cloning import clone_estimator
from fsframe.contracts.components import get_nested_slots
from fsframe.contracts.parameters import ParameterError
from fsframe.contracts.protocols import PROTOCOLS, Slot
from fsframe.errors import RecipeError, suggest_choice
from fsframe.estimators.models import Model, get_class_name, inspect_parameters

NONE = "None"
"""TOML has no null; this text stands for it."""

_SELECTOR = "selector"
"""The name under which a whole selector is registered, as a filter and as a backend."""


def build_component(slot: Slot | None, spec: Any, path: str) -> Any:
    """Build the component for a name, a table or an object; without a slot, build a model.

    `path` locates the spec in the recipe, and prefixes every error message.
    """
    if isinstance(spec, str):
        spec = {"use": spec}
    if slot is Slot.IMPORTANCE and _is_selector(spec):
        spec = _find_plugin_class(slot, _SELECTOR, path)(**spec.get_params(deep=False))
    if not isinstance(spec, Mapping):
        if slot and (isinstance(spec, type) or not isinstance(spec, PROTOCOLS[slot])):
            kind = PROTOCOLS[slot].__name__
            raise RecipeError(f"{path}: expected a plugin's name or {kind} object, got {spec!r}")
        children = {
            key: load_value(type(spec), key, getattr(spec, key), f"{path}.{key}")
            for key in get_nested_slots(type(spec))
        }
        return attrs.evolve(spec, **children) if children else spec
    params = dict(spec)
    if not isinstance(name := params.pop("use", None), str):
        raise RecipeError(f'{path}.use: expected a plugin name, as in use = "name"')
    cls = _find_plugin_class(slot, name, path) if slot else Model
    if slot and name == _SELECTOR and any(key == "recipe" or "__" in key for key in params):
        return _build_nested_recipe(slot, params, path)
    known = inspect_parameters(cls)
    for key in params.keys() - known if slot else ():
        raise RecipeError(
            f"{path}.{key}: {name} has no such parameter; {suggest_choice(key, known)}"
        )
    params = {key: load_value(cls, key, value, f"{path}.{key}") for key, value in params.items()}
    try:
        instance = cls(**params) if slot else Model(name, **params)
    except ParameterError as error:
        raise RecipeError(f"{path}.{error}") from None
    except (TypeError, ValueError) as error:
        raise RecipeError(f"{path}: {error}") from error
    return build_component(slot, instance, path)  # its defaults may name further components


def _build_nested_recipe(slot: Slot, params: dict[str, Any], path: str) -> Any:
    """Build the selector of `params["recipe"]`, if any, and apply the other keys as overrides."""
    source = params.pop("recipe", f"format = {RECIPE_FORMAT}\n")
    if not isinstance(source, str | PathLike):
        raise RecipeError(f"{path}.recipe: expected a recipe's name or path, got {source!r}")
    paths = {key: params.pop(key) for key in list(params) if "__" in key}
    overrides = build_component(slot, {"use": _SELECTOR, **params}, path)
    try:
        with open_recipe(source) as table:
            selector = build_component(slot, {**table, "use": _SELECTOR}, _SELECTOR)
        selector.set_params(**{key: getattr(overrides, key) for key in params}, **paths)
    except ValueError as error:
        raise RecipeError(f"{path}: {error}") from None
    # A path may have set a list of tables, which can name further recipes.
    return build_component(slot, {"use": _SELECTOR, **selector.get_params(deep=False)}, path)


def load_value(cls: type, key: str, value: Any, path: str) -> Any:
    """Convert one parameter of `cls` from its recipe form to its constructor's."""
    slot = get_nested_slots(cls).get(key, Slot(key) if key in tuple(Slot) else None)
    if isinstance(value, str) and value == NONE:
        return None
    if isinstance(value, list | tuple):
        return tuple(load_value(cls, key, item, f"{path}[{i}]") for i, item in enumerate(value))
    if (slot and value is not None) or _is_spec_table(value):
        return build_component(slot, value, path)
    return value


def override_parameter(owner: Any, keys: Sequence[str], value: Any, path: str) -> Any:
    """Return a copy of a component or model with the parameter at `keys` set to `value`."""
    key, *rest = keys
    if isinstance(owner, list | tuple) and key.isdigit() and int(key) < len(owner):
        items = list(owner)
        items[int(key)] = (
            override_parameter(items[int(key)], rest, value, f"{path}[{key}]") if rest else value
        )
        return tuple(items)
    if owner is None or (isinstance(owner, Mapping) and not _is_spec_table(owner)):
        return {**(owner or {}), "__".join(keys): value}
    if not attrs.has(cls := type(owner)):
        try:
            model = clone_estimator(build_component(None, owner, path))
            return model.set_params(**{"__".join(keys): value})
        except ParameterError as error:
            raise RecipeError(f"{path}.{error}") from None
        except (AttributeError, TypeError, ValueError) as error:
            raise RecipeError(f"{path}.{key}: cannot be set: {error}") from error
    if key not in (known := attrs.fields_dict(cls)):
        hint = suggest_parameter_path(keys[-1], {path: owner}) or suggest_choice(key, known)
        raise RecipeError(f"{path}.{key}: {cls.__name__} has no such parameter; {hint}")
    if rest:
        child = load_value(cls, key, getattr(owner, key), f"{path}.{key}")
        value = override_parameter(child, rest, value, f"{path}.{key}")
    elif isinstance(value, Mapping | str):
        value = load_value(cls, key, value, f"{path}.{key}")
    try:
        return attrs.evolve(owner, **{key: value})
    except ParameterError as error:
        raise RecipeError(f"{path}.{error}") from None


def suggest_parameter_path(name: str, components: Mapping[str, Any]) -> str | None:
    """Suggest the `set_params` path of each parameter `name` within `components`, keyed by path."""
    matches = [
        path.replace("]", "").replace("[", ".").replace(".", "__")
        for root, component in components.items()
        for path in _iter_parameter_paths(component, root)
        if path.endswith(f".{name}")
    ]
    return f"did you mean {' or '.join(map(repr, matches))}?" if matches else None


def _iter_parameter_paths(owner: Any, path: str) -> Iterator[str]:
    yield path
    if isinstance(owner, list | tuple):
        for index, item in enumerate(owner):
            yield from _iter_parameter_paths(item, f"{path}[{index}]")
    elif attrs.has(cls := type(owner)):
        for key in attrs.fields_dict(cls):
            yield from _iter_parameter_paths(getattr(owner, key), f"{path}.{key}")


def to_recipe_value(value: Any, path: str) -> Any:
    """Convert a component or a parameter to TOML values, including all defaults."""
    if value is None:
        return NONE
    if isinstance(value, np.generic | np.ndarray):
        return to_recipe_value(value.tolist(), path)
    if isinstance(value, bool | int | float | str):
        return value
    if isinstance(value, PurePath | timedelta):
        return str(value)
    if isinstance(value, list | tuple):
        return [to_recipe_value(item, f"{path}[{i}]") for i, item in enumerate(value)]
    if isinstance(value, Mapping) and all(isinstance(key, str) for key in value):
        return {key: to_recipe_value(item, f"{path}.{key}") for key, item in value.items()}
    if isinstance(value, Model):
        return to_recipe_value(value.get_params(), path)
    cls: type = type(value)
    if name := get_class_name(cls):
        return to_recipe_value(_create_model(name, value.get_params(deep=False), path), path)
    if plugin := get_registry().find_plugin(cls):
        params = {
            key: load_value(cls, key, getattr(value, key), path) for key in inspect_parameters(cls)
        }
        return to_recipe_value({"use": plugin.name, **params}, path)
    raise RecipeError(
        f"{path}: a recipe cannot name this {cls.__name__}; it holds plain values, "
        "tables with text keys, registered plugins, and single models of scikit-learn, LightGBM, "
        "XGBoost and CatBoost"
    )


def _is_spec_table(value: Any) -> bool:
    """Return whether `value` specifies a component or a model; a column may be named "use"."""
    return isinstance(value, Mapping) and isinstance(value.get("use"), str)


def _is_selector(value: Any) -> bool:
    plugin = get_registry().plugins.get((Slot.REDUNDANCY, _SELECTOR))
    return plugin is not None and isinstance(value, plugin.cls)


def _find_plugin_class(slot: Slot, name: str, path: str) -> type:
    try:
        return get_registry().find(slot, name)
    except RecipeError as error:
        raise RecipeError(f"{path}: {error}") from None


def _create_model(name: str, params: Mapping[str, Any], path: str) -> Model:
    """Validate the model now, so that every recipe that is written can be loaded."""
    try:
        return Model(name, **params)
    except ParameterError as error:
        raise RecipeError(f"{path}.{error}") from None
