"""A component's annotations are its schema: they are checked whenever a parameter is set."""

import sys
from collections.abc import Sequence
from numbers import Integral, Real
from types import NoneType, UnionType
from typing import Any, Literal, Union, get_args, get_origin, get_type_hints

import attrs
import numpy as np

from fsframe.errors import RecipeError

_SCALARS: dict[type, tuple[Any, str]] = {
    bool: ((bool, np.bool_), "true or false"),
    int: (Integral, "a whole number"),
    float: (Real, "a number"),
    str: (str, "a string"),
    NoneType: (NoneType, "None"),
}


class ParameterError(RecipeError):
    """An invalid parameter. The message starts with its name, so a path can be prepended."""


def parameter(
    default: Any,
    *,
    above: float | None = None,
    least: float | None = None,
    most: float | None = None,
) -> Any:
    """Declare a numeric parameter with bounds.

    Parameters
    ----------
    default
        Its value if none is given.
    above, least, most
        The exclusive lower, inclusive lower and inclusive upper bound.

    Returns
    -------
    field
        To assign in the body of a `component`.
    """
    return attrs.field(default=default, metadata={"above": above, "least": least, "most": most})


def check_parameter(instance: object, field: "attrs.Attribute[Any]", value: object) -> None:
    """Raise `ParameterError` if `value` violates the field's annotation or range."""
    hint = get_type_hints(type(instance))[field.name] if isinstance(field.type, str) else field.type
    if not _matches_hint(value, hint):
        raise ParameterError(f"{field.name}: expected {_describe_hint(hint)}, got {value!r}")
    if isinstance(value, Real):
        if not abs(value) <= sys.float_info.max and value != field.default:  # type: ignore[operator]
            raise ParameterError(f"{field.name}: must be finite, got {value!r}")
        number, limit = float(value), field.metadata.get
        for word, bound, is_satisfied in (
            ("above", limit("above"), number.__gt__),
            ("at least", limit("least"), number.__ge__),
            ("at most", limit("most"), number.__le__),
        ):
            if bound is not None and not is_satisfied(bound):
                raise ParameterError(f"{field.name}: must be {word} {bound}, got {value!r}")


def _matches_hint(value: object, hint: Any) -> bool:
    origin, options = get_origin(hint), get_args(hint)
    if origin in (Union, UnionType):
        return any(_matches_hint(value, option) for option in options)
    if origin is Literal:
        return isinstance(value, str | Integral) and value in options
    if origin is Sequence:
        return isinstance(value, list | tuple) and all(
            _matches_hint(item, options[0]) for item in value
        )
    if hint in _SCALARS:
        return isinstance(value, _SCALARS[hint][0]) and (hint is bool or type(value) is not bool)
    return True


def _describe_hint(hint: Any) -> str:
    origin, options = get_origin(hint), get_args(hint)
    if origin in (Union, UnionType):
        return " or ".join(map(_describe_hint, options))
    if origin is Literal:
        return " or ".join(map(repr, options))
    return "a list" if origin is Sequence else _SCALARS.get(hint, (None, "an object"))[1]
