"""A checkpoint is resumed by the same code, and not after an edit to anything that it reaches."""

import importlib
import os
import subprocess
import sys

import numpy as np
import pytest

from fsframe import Selector
from fsframe.selection import code_digest

X = np.random.default_rng(0).normal(size=(10, 4))
y = np.arange(10) % 2

RULE = """
from fsframe import Component, Verdict, component
class Base(Component): pass
{}
@component
class Rule(Base):
    def decide(self, round):
        return Verdict(selected=[{}], done=True)
"""
HELPER = "def pick(): return EDIT"

# The source that precedes the rule, and the expression that gives its column.
SAME_MODULE = {
    "helper": (HELPER, "pick()"),
    "constant": ("N = EDIT", "N"),
    "dict": ("N = {'a': EDIT}", "N['a']"),
    "array": ("import numpy; N = numpy.array([EDIT])", "N[0]"),
    "nested code": ("", "(lambda: [EDIT for _ in 'a'])()[0]"),
    "helper of nested code": (HELPER, "(lambda: pick())()"),
    "default": ("def pick(n=EDIT): return n", "pick()"),
    "closure": ("pick = (lambda n: lambda: n[0])([EDIT])", "pick()"),
    "base class": ("class Base(Component):\n @property\n def n(self): return EDIT", "self.n"),
    "class attribute": ("class Base(Component): n = EDIT", "self.n"),
    "static method": (f"class Tools:\n @staticmethod\n {HELPER}", "Tools.pick()"),
    "cached helper": (f"from functools import cache\n@cache\n{HELPER}", "pick()"),
    "jitted helper": (f"import numba\n@numba.njit\n{HELPER}", "pick()"),
    "helper in a table": (f"{HELPER}\nTOOLS = dict(a=pick)", "TOOLS['a']()"),
    "beside a lock": ("import threading; L, N = threading.Lock(), EDIT", "L and N"),
}
OTHER_MODULE = {
    "sibling": ("from sibling import pick", "pick()"),
    "sibling's attribute": ("import os, sibling", "sibling.pick()"),
    "sibling's dict": ("from sibling import TABLE", "TABLE['a']"),
    "late import": ("def late():\n import sibling\n return sibling.pick()", "late()"),
    "late import of a package": (
        "def late():\n from mine.tools import pick\n return pick()",
        "late()",
    ),
}


def unload_modules():
    for name in ("mine", "mine.rule", "mine.tools", "sibling"):
        sys.modules.pop(name, None)
    importlib.invalidate_caches()


@pytest.fixture
def define(tmp_path, monkeypatch):
    """Write the sources with a number for EDIT, and load the rule as a new process would."""
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    (tmp_path / "mine").mkdir()

    def load_rule(parts, edit, in_notebook=False):
        sibling = f"{HELPER}\nTABLE = dict(a=EDIT)" if parts in OTHER_MODULE.values() else ""
        files = {
            "mine/__init__.py": "",
            "mine/rule.py": RULE.format(*parts),
            "mine/tools.py": "from sibling import pick",
            "sibling.py": sibling,
        }
        for name, text in files.items():
            (tmp_path / name).write_text(text.replace("EDIT", str(edit)))
        unload_modules()
        if not in_notebook:
            return importlib.import_module("mine.rule").Rule()
        exec(RULE.format(*parts).replace("EDIT", str(edit)), names := {"__name__": "__main__"})
        return names["Rule"]()

    yield load_rule
    unload_modules()


@pytest.fixture
def fit(tmp_path):
    """The selected column, and whether the work started again."""

    def fit_rule(rule):
        selector = Selector(stop=rule, checkpoint=tmp_path / "work").fit(X, y)
        notices = "".join(selector.result_.notices)
        return selector.get_support(True).item(), "code has changed" in notices

    return fit_rule


@pytest.mark.parametrize("in_notebook", [False, True], ids=["file", "notebook"])
@pytest.mark.parametrize("case", [*SAME_MODULE, *OTHER_MODULE])
def test_edit_invalidates_the_checkpoint(define, fit, case, in_notebook):
    parts = (SAME_MODULE | OTHER_MODULE)[case]
    assert fit(rule := define(parts, 1, in_notebook)) == (1, False)
    assert fit(rule) == (1, False)
    assert fit(define(parts, 2, in_notebook)) == (2, True)
    assert fit(define(parts, 1, in_notebook)) == (1, False)


def test_module_level_cache_does_not_change_the_hash(define, fit):
    rule = define(("CALLS = []", "CALLS.append(0) or 1"), 1)
    assert fit(rule) == fit(rule) == (1, False)
    assert sys.modules["mine.rule"].CALLS == [0]


def test_loaded_code_hashes_differently_from_its_edited_file(define, fit):
    old = define(OTHER_MODULE["sibling"], 1)
    new = define(OTHER_MODULE["sibling"], 2)
    assert (fit(old), fit(new)) == ((1, False), (2, True))


def test_bundled_sources_are_hashed(define, fit, monkeypatch):
    assert code_digest.BUNDLED == ("fsframe", "fsframe_plugins")
    monkeypatch.setattr(code_digest, "BUNDLED", (*code_digest.BUNDLED, "mine"))
    for edit in (1, 2):
        define(SAME_MODULE["constant"], edit)
        assert fit({"use": "top_k", "k": 1})[1] == (edit == 2)


def test_libraries_are_hashed_by_version():
    assert code_digest._get_library_versions("numpy") == [f"numpy {np.__version__}"]


def test_another_process_finds_the_same_digest():
    code = RULE.format("WORDS = {'a', 'b', 'c', 'd'}", "WORDS and 'a' in {'a', 'b', 'c', 'd'}")
    code += "from fsframe.selection.code_digest import hash_code; print(hash_code([Rule], [Rule]))"
    envs = [os.environ | {"PYTHONHASHSEED": seed} for seed in "12"]
    first, second = (subprocess.check_output([sys.executable, "-c", code], env=env) for env in envs)
    assert first == second
