"""A cached kernel is used exactly as long as all of its sources stay the same."""

import os
import subprocess
import sys

import pytest

from fsframe.data.binning.equal_frequency import _bin_columns

PROJECT = """
[build-system]
requires = ["hatchling"]
build-backend = "hatchling.build"
[project]
name = "tiny"
version = "{}"
"""
STEP = "from fsframe.kernels import step\n@step\ndef shift(x):\n    return x + {}\n"
KERNEL = "from fsframe.kernels import kernel\n{}\n@kernel\ndef run(x):\n    return {}\n"


def write_files(directory, files):
    for name, text in files.items():
        (directory / name).parent.mkdir(parents=True, exist_ok=True)
        (directory / name).write_text(text)


def run_python(site, *arguments):
    settings = {"PYTHONPATH": str(site), "PYTHONDONTWRITEBYTECODE": "1"}
    settings["NUMBA_CACHE_DIR"] = str(site.parent / "cache")  # which no upgrade removes
    process = subprocess.run(
        [sys.executable, *arguments], env=os.environ | settings, capture_output=True, text=True
    )
    assert process.returncode == 0, process.stderr
    return process.stdout.splitlines()


def run_kernels(site, modules, preamble="pass"):
    """Return, per module, the kernel's result and whether it was a cache hit."""
    statement = "from tiny.{} import run; print(run(0), bool(run.stats.cache_hits))"
    return run_python(site, "-c", "\n".join([preamble, *map(statement.format, modules)]))


def test_an_upgrade_that_changes_only_a_step_invalidates_the_cache(tmp_path):
    source, site = tmp_path / "source", tmp_path / "site"
    kernel = KERNEL.format("from tiny.steps import shift", "shift(x)")
    write_files(source, {"tiny/__init__.py": "", "tiny/main.py": kernel})
    for version in (1, 2):
        changes = {"pyproject.toml": PROJECT.format(version), "tiny/steps.py": STEP.format(version)}
        write_files(source, changes)
        offline = ["--no-index", "--no-deps", "--no-build-isolation"]
        run_python(site, "-m", "pip", "install", "--upgrade", *offline, "--target", site, source)
        os.utime(site / "tiny/main.py", (0, 0))  # older numba compares mtime, not content
        assert run_kernels(site, ["main"]) == [f"{version} False"]
    assert run_kernels(site, ["main"]) == ["2 True"]


def test_cache_key_covers_all_import_forms_but_not_unrelated_files_or_import_order(tmp_path):
    def make_sources(n):
        constants = f"import numpy\nN = {n}\nTABLE = numpy.array([{n}])"
        return {"tiny/steps.py": STEP.format(n), "tiny/constants.py": constants} | {
            "library/steps.py": STEP.format(n),
            "settings.py": f"N = {n}",
        }

    kernels = {
        "module": ("from . import steps", "steps.shift(x)"),
        "indirect": ("from tiny.module import run as inner", "inner(x)"),
        "number": ("from tiny.constants import N", "N"),
        "array": ("from tiny.constants import TABLE", "TABLE[0]"),
        "dotted": ("import library.steps, fsframe", "library.steps.shift(x)"),
        "sibling": ("import settings", "settings.N"),
    }
    site = tmp_path / "site"
    write_files(site, {f"tiny/{name}.py": KERNEL.format(*parts) for name, parts in kernels.items()})
    write_files(site, {"tiny/__init__.py": "", "library/__init__.py": "", **make_sources(1)})
    assert run_kernels(site, kernels) == ["1 False"] * len(kernels)
    write_files(site, {"tiny/unrelated.py": "N = 5"})
    preamble = "import tiny.unrelated; from fsframe import N_BINS"
    assert run_kernels(site, reversed(kernels), preamble) == ["1 True"] * len(kernels)
    write_files(site, make_sources(2))
    assert run_kernels(site, kernels) == ["2 False"] * len(kernels)


@pytest.mark.skipif(sys.platform != "linux", reason="requires RLIMIT_FSIZE")
def test_a_failed_or_truncated_cache_write_costs_only_a_compilation(tmp_path):
    site = tmp_path / "site"
    write_files(site, {"tiny/__init__.py": "", "tiny/main.py": KERNEL.format("", "x + 1")})
    fill_disk = "import resource; resource.setrlimit(resource.RLIMIT_FSIZE, (100, -1))"
    assert run_kernels(site, ["main"], fill_disk) == ["1 False"]
    assert run_kernels(site, ["main"]) == ["1 False"]
    for path in (tmp_path / "cache").rglob("*.nbc"):
        path.write_bytes(path.read_bytes()[:100])
    assert run_kernels(site, ["main"]) == ["1 False"]
    assert run_kernels(site, ["main"]) == ["1 True"]


def test_cache_keys_of_bundled_kernels_are_equal_in_every_process():
    code = (
        "import fsframe_plugins.hooks, fsframe.runtime.kernel_cache as cache\n"
        "print(sorted((name, entry[2]) for name, entry in cache._module_digests.items()))"
    )
    first, second = (subprocess.check_output([sys.executable, "-c", code]) for _ in range(2))
    assert b"fsframe.runtime.forking" in first
    assert first == second


@pytest.mark.parametrize("function", [_bin_columns, _bin_columns.py_func])
def test_a_kernel_keeps_its_name(function):
    assert function.__qualname__ == "_bin_columns"


def test_a_kernel_without_a_file_runs():
    exec(KERNEL.format("", "x + 1"), names := {"__name__": "__main__"})
    assert names["run"](1) == 2
