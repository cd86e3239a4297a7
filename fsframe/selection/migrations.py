"""All handling of older result files. A field that is not derived here takes its default."""

import tomllib
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

from fsframe.contracts.protocols import Slot
from fsframe.errors import InputError
from fsframe.selection.text.formatting import join_items


def migrate_result(document: dict[str, Any]) -> dict[str, Any]:
    """Complete a parsed file. Before `n_padded`, some facts were stored only as text."""
    if "n_padded" in document:
        return document
    document = {"claim": None, "effects_by_target": []} | document
    reasons = [str(row["reason"]) for row in document["features"]]
    document["n_padded"] = sum(reason.startswith("Unsupported:") for reason in reasons)
    for profile in document.get("profiles", ()):
        if profile["kind"] == "grid":
            profile["is_fraction"] = profile["what"].startswith("Share")
    if document["history"] and not document.get("sentences"):
        document["sentences"] = _describe_recipe(document["recipe"] or "")
    return document


def check_names_are_unambiguous(features: Sequence[Any], frame_names: Sequence[Any]) -> None:
    """For a file without `named`: refuse a frame that the fit may have seen as an array."""
    default_names = [f"x{j}" for j in range(len(frame_names))]
    if list(features) == default_names and set(frame_names) != set(default_names):
        raise InputError(
            "This result calls its columns x0, x1, …, and does not say whether those were their "
            "names. Pass an array to take them by position, or only the selected columns by name"
        )


def _describe_recipe(recipe: str) -> list[str]:
    """Quote the stored recipe, since the current components of those names may differ."""
    tables, components = {}, []
    with suppress(tomllib.TOMLDecodeError):
        tables = tomllib.loads(recipe)
    for slot in Slot:
        if isinstance(table := tables.get(slot), dict):
            values = ", ".join(f"{k} = {v}" for k, v in table.items() if isinstance(v, int | float))
            components.append(f"{slot} “{table.get('use')}”" + f" ({values})" * bool(values))
    return [f"The recipe had the components {join_items(components)}."] if components else []
