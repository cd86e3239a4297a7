"""Every snippet of the README and the docs, and every example, runs."""

import os
import re
import runpy
import shlex
import subprocess
import sys
from pathlib import Path

import pytest
from matplotlib import pyplot

ROOT = Path(__file__).parents[1]
CODE_BLOCK = re.compile(r'^```(\w+)(?: title="(.+?)")?\n(.*?)^```', re.MULTILINE | re.DOTALL)
SIMPLE_COMMAND = re.compile(r"fsframe [^|&;$#<>]+( > \S+)?")
PAGES = [
    page
    for page in [ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md"))]
    if re.search("```(python|sh)\n", page.read_text("utf-8"))
]


def split_commands(script):
    return script.replace("\\\n", " ").splitlines()


@pytest.fixture(autouse=True)
def working_directory(tmp_path, monkeypatch):
    """Change to a directory with only the example table, and make pip install into it."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(ROOT / "examples")
    monkeypatch.setenv("PATH", str(Path(sys.executable).parent), prepend=os.pathsep)
    monkeypatch.setenv("PIP_NO_BUILD_ISOLATION", "0")  # which pip reads as "do not isolate"
    for name in ("PIP_TARGET", "PYTHONPATH"):
        monkeypatch.setenv(name, str(tmp_path / "site"))
    runpy.run_module("make_table")["make_patients"]().to_csv("patients.csv", index=False)
    yield
    pyplot.close("all")


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_snippets_run(page, cli):
    namespace = {"__name__": "__main__"}
    for language, title, text in CODE_BLOCK.findall(page.read_text("utf-8")):
        if title:
            Path(title).parent.mkdir(exist_ok=True)
            Path(title).write_text(text, "utf-8")
        elif language == "python":
            exec(text, namespace)
        elif language == "sh" and all(map(SIMPLE_COMMAND.fullmatch, lines := split_commands(text))):
            for line in lines:  # in this process, which saves its start-up and the worker pool's
                command, _, output_path = line.partition(" > ")
                status, stdout, stderr = cli(*shlex.split(command)[1:])
                assert (status, "failed" in stderr) == (0, False), stderr
                if output_path:
                    Path(output_path).write_text(stdout, "utf-8")
        elif language == "sh":
            process = subprocess.run(["sh", "-ec", text], capture_output=True, text=True)
            assert process.returncode == 0, process.stderr
            assert "failed" not in process.stderr


@pytest.mark.parametrize(
    "script", sorted(ROOT.glob("examples/*.py")), ids=lambda script: script.stem
)
def test_examples_run(script, monkeypatch, capsys):
    if script.stem == "reproduce_papers" and "FSFRAME_DATA" not in os.environ:
        pytest.skip("FSFRAME_DATA is not set")
    argument = "output.csv" if script.stem == "make_table" else "--quick"
    monkeypatch.setattr(sys, "argv", [str(script), argument])
    runpy.run_path(str(script), run_name="__main__")
    assert capsys.readouterr().out or Path("output.csv").exists()
