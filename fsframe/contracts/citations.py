"""Derive a default methods sentence and references from a component's docstring."""

import inspect
import re
from numbers import Real

from sklearn.base import BaseEstimator

from fsframe.contracts.protocols import Slot, find_slots

_OPENINGS = {
    Slot.STOP: "The stopping rule was",
    Slot.IMPORTANCE: "Columns were scored by",
    Slot.REDUNDANCY: "Columns were first filtered by",
    Slot.SHADOWS: "Shadow columns were made by",
}
_REFERENCES = re.compile(r"^References\n-+\n(.*?)(?=^\S.*?\n-+$|\Z)", re.MULTILINE | re.DOTALL)
_AUTHORS_AND_YEAR = re.compile(r"(.+?) \((\d{4})\)")


def describe_component(component: object) -> str:
    """Return a sentence with its role, name, scalar parameters, authors and docstring summary."""
    slots = find_slots(component)
    opening = next((text for slot, text in _OPENINGS.items() if slot in slots), "We used")
    summary = " ".join(_get_docstring(component).split("\n\n")[0].replace("`", "").split())
    name = cite_component(component)
    return f"{opening} {name}: “{summary.rstrip('.')}”." if summary else f"{opening} {name}."


def cite_component(component: object) -> str:
    """Return its name, with its scalar parameters and authors in parentheses."""
    params = component.get_params(deep=False) if isinstance(component, BaseEstimator) else {}
    settings = ", ".join(f"{k} = {v}" for k, v in params.items() if _is_publishable(v))
    matches = filter(None, map(_AUTHORS_AND_YEAR.match, list_references(component)))
    notes = "; ".join(filter(None, [settings, *(f"{match[1]} {match[2]}" for match in matches)]))
    return type(component).__name__ + (f" ({notes})" if notes else "")


def list_references(component: object) -> list[str]:
    """Return the entries of its docstring's References section."""
    section = _REFERENCES.search(_get_docstring(component))
    entries = re.split(r"\n\n|^\.\. \[\w+\]", section[1], flags=re.MULTILINE) if section else []
    return [" ".join(entry.split()) for entry in entries if entry.strip()]


def list_cited_references(component: object, sentence: str) -> list[str]:
    """Return its references, except those whose first author and year `sentence` omits."""

    def is_cited(reference: str) -> bool:
        match = _AUTHORS_AND_YEAR.match(reference)
        return not match or (re.split("[ ,]", match[1])[0] in sentence and match[2] in sentence)

    return list(filter(is_cited, list_references(component)))


def _get_docstring(component: object) -> str:
    return inspect.cleandoc(type(component).__doc__ or "")  # `getdoc` would inherit the base's


def _is_publishable(value: object) -> bool:
    """Accept a number or an identifier; another string may be a path or a secret."""
    return isinstance(value, Real) or (isinstance(value, str) and value.isidentifier())
