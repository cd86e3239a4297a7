"""Every public name documents its parameters and return value, and its examples run."""

import doctest
import inspect
import re
from enum import Enum
from typing import is_typeddict

import attrs
import pytest

import fsframe
from fsframe import kernels, plots, stats, validation

ENTRY_POINTS = [
    *("Selector", "recipe", "Result", "compare", "compare_simulated"),
    *("write_report", "explain", "simulate", "component"),
]


def iter_public_objects():
    for module in (fsframe, plots, kernels, stats, validation):
        for name in dir(module) if module is kernels else module.__all__:
            value = getattr(module, name)
            prefix = kernels.__name__ if module is kernels else "fsframe."
            is_code = inspect.isfunction(value) or inspect.isclass(value)
            if is_typeddict(value):
                continue
            if name.startswith("_") or not is_code or not value.__module__.startswith(prefix):
                continue
            yield name, value
            for key in vars(value) if inspect.isclass(value) else ():
                method = getattr(value, key, None)
                if inspect.isroutine(method) and not key.startswith(("_", "set_fit_request")):
                    yield f"{name}.{key}", method


PUBLIC_OBJECTS = dict(iter_public_objects())
DOCTEST_NAMES = [name for name, value in PUBLIC_OBJECTS.items() if ">>>" in str(value.__doc__)]


def parse_entries(value, *titles):
    """Return the names that the numpydoc sections `titles` list and describe."""
    _, *parts = re.split(r"^(\w+)\n-+$", inspect.getdoc(value), flags=re.MULTILINE)
    sections = dict(zip(parts[::2], parts[1::2], strict=True))
    text = "".join(sections.get(title, "") for title in titles)
    headers = re.findall(r"^(\S.*?)(?: : .*)?\n    \S", text, flags=re.MULTILINE)
    return {name.lstrip("*") for header in headers for name in header.split(", ")}


def list_parameters(value):
    if not inspect.isclass(value):
        names = inspect.signature(value).parameters
    elif issubclass(value, Enum):
        names = value.__members__
    elif attrs.has(value):
        names = attrs.fields_dict(value)
    elif issubclass(value, Exception) or getattr(value, "_is_protocol", False):
        names = ()
    else:
        names = [*inspect.signature(value).parameters, *inspect.get_annotations(value)]
    return {name for name in names if name != "self" and not name.startswith("_")}


@pytest.mark.parametrize("name", PUBLIC_OBJECTS)
def test_parameters_and_return_values_are_documented(name):
    value = PUBLIC_OBJECTS[name]
    assert value.__doc__
    documented = parse_entries(value, "Parameters", "Attributes")
    assert list_parameters(value) == {entry for entry in documented if not entry.endswith("_")}
    if documented and not inspect.isclass(value):
        assert inspect.signature(value).return_annotation is None or parse_entries(value, "Returns")


@pytest.mark.parametrize("name", sorted({*ENTRY_POINTS, *DOCTEST_NAMES}))
def test_examples_run(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    text, namespace = inspect.getdoc(PUBLIC_OBJECTS[name]), {"__name__": "__main__"}
    examples = doctest.DocTestParser().get_doctest(text, namespace, name, None, 0)
    failed, attempted = doctest.DocTestRunner(verbose=False).run(examples)
    assert attempted
    assert not failed
