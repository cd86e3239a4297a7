"""Short, distinct labels for the selectors, models and generators that a user did not name."""

from collections import Counter
from collections.abc import Collection, Iterable, Mapping, Sequence
from os import PathLike
from pathlib import Path
from typing import Any

from sklearn.pipeline import Pipeline

from fsframe.estimators.models import Model

_MAX_LABEL_LENGTH = 60


def label_entries(entries: Sequence[Any], objects: Sequence[Any]) -> list[str]:
    """Label `entries`. Equal labels get a parameter in which their built `objects` differ."""
    labels = [_derive_label(entry) for entry in entries]
    for label in [label for label, count in Counter(labels).items() if count > 1]:
        indices = [index for index, other in enumerate(labels) if other == label]
        suffixes = _describe_difference([objects[index] for index in indices])
        for index, suffix in zip(indices, suffixes, strict=True):
            labels[index] += suffix
    return [
        label if len(label) <= _MAX_LABEL_LENGTH else f"{label[: _MAX_LABEL_LENGTH - 3]}..."
        for label in labels
    ]


def index_by_label(
    labels: Iterable[Any], objects: Iterable[Any], reserved: Collection[str] = ()
) -> dict[str, Any]:
    """Map labels to objects, and number a label that is repeated or `reserved`."""
    indexed: dict[str, Any] = {}
    for label, value in zip(labels, objects, strict=True):
        unique_label, count = str(label), 1
        while unique_label in indexed or unique_label in reserved:
            unique_label = f"{label} ({(count := count + 1)})"
        indexed[unique_label] = value
    return indexed


def _derive_label(entry: Any) -> str:
    match entry:
        case (source, {**overrides}):
            pairs = (f"{key}={_format_value(value)}" for key, value in overrides.items())
            return " ".join([_derive_label(source), *pairs])
        case str() if "\n" in entry:  # TOML text
            return "recipe"
        case str() | PathLike():
            return Path(entry).name.removesuffix(".toml")
    return str(getattr(entry, "__name__", type(entry).__name__))


def _format_value(value: Any) -> str:
    """Name a model, a component or a function, without its parameters."""
    match value:
        case Pipeline():
            return _format_value(value.steps[-1][1])
        case Model(use=use) | {"use": use}:
            return _format_value(use)
        case list() | tuple():
            return f"[{', '.join(map(_format_value, value))}]"
        case str() | int() | float() | None:
            return " ".join(str(value).split())
    return str(value) if getattr(value, "ndim", None) == 0 else _derive_label(value)


def _describe_difference(objects: Sequence[Any]) -> list[str]:
    """Return " name=value" of the shared parameter that tells most `objects` apart, or ""."""
    params: list[Mapping[str, Any]] = [getattr(o, "get_params", dict)() for o in objects]
    keys = [key for key in params[0] if all(key in other for other in params)]
    candidates = [
        [f" {key.rpartition('__')[2]}={_format_value(other[key])}" for other in params]
        for key in sorted(keys, key=lambda key: key.count("__"))
    ]
    return max([[""] * len(objects), *candidates], key=lambda suffixes: len(set(suffixes)))
