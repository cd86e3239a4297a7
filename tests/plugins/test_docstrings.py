"""The plugin reference is generated from docstrings: they are complete and their examples run."""

import doctest
import inspect
import runpy
from pathlib import Path

import pytest
from griffe import Docstring

from fsframe import testing
from fsframe.config.registry import get_registry
from fsframe_plugins.measures import mic, mic_matrix

BUNDLED_CLASSES = [
    plugin.cls
    for plugin in get_registry().plugins.values()
    if plugin.cls.__module__.startswith("fsframe_plugins")
]
CHECKS = [
    function
    for name, function in vars(testing).items()
    if name.startswith("check") and function.__module__ == testing.__name__
]


@pytest.mark.parametrize("subject", [*BUNDLED_CLASSES, *CHECKS, mic, mic_matrix])
def test_documented_parameters_match_signature(subject):
    assert subject.__doc__
    documented = [
        entry.name
        for section in Docstring(subject.__doc__).parse("numpy", warnings=False)
        if section.kind == "parameters"
        for entry in section.value
        if entry.description
    ]
    assert sorted(documented) == sorted(inspect.signature(subject).parameters)


@pytest.mark.parametrize("function", [mic, mic_matrix, testing.check_plugin])
def test_example_runs(function):
    [examples] = doctest.DocTestFinder().find(function, globs={})
    failed, attempted = doctest.DocTestRunner(verbose=False).run(examples)
    assert attempted
    assert not failed


def test_reference_page_is_current():
    script = runpy.run_path(str(Path(__file__).parents[2] / "docs" / "reference.py"))
    assert script["PAGE"].read_text("utf-8") == script["render_page"](), "Run docs/reference.py"
