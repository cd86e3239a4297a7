"""One self-contained HTML page for a result or a comparison."""

import base64
import hashlib
from importlib import metadata, resources
from os import PathLike
from pathlib import Path
from platform import python_version

import jinja2

from fsframe.errors import InputError
from fsframe.evaluation.comparison import Comparison
from fsframe.reporting.comparison_page import build_comparison_page
from fsframe.reporting.result_page import build_result_page
from fsframe.reporting.svg import apply_report_style
from fsframe.runtime.atomic import write_atomically
from fsframe.runtime.version import __version__
from fsframe.selection.result import Result
from fsframe.selection.text.formatting import format_probability

_TEMPLATES = jinja2.Environment(
    loader=jinja2.PackageLoader("fsframe.reporting"),
    autoescape=True,
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)
_TEMPLATES.filters["percent"] = format_probability
_TEMPLATES.policies["json.dumps_kwargs"] = {"separators": (",", ":"), "ensure_ascii": False}


def write_report(outcome: Result | Comparison, path: str | PathLike[str]) -> None:
    """Write a page with the outcome, the study, figures, a searchable table, and the methods.

    Parameters
    ----------
    outcome
        A result or a comparison, also one that was loaded from a file.
    path
        The HTML file to write. It needs no other file, and no network.

    Examples
    --------
    >>> from fsframe import Selector, simulate, write_report
    >>> table = simulate("few", seed=0)
    >>> write_report(Selector(random_state=0).fit(table.X, table.y).result_, "report.html")
    """
    with apply_report_style():
        if isinstance(outcome, Result):
            template, variables = "result.html", build_result_page(outcome)
        elif isinstance(outcome, Comparison):
            template, variables = "comparison.html", build_comparison_page(outcome)
        else:
            raise InputError(
                "write_report takes a Result, such as a fitted selector's result_, or a "
                f"Comparison; got a {type(outcome).__name__}"
            )
    script = (resources.files(__package__) / "templates" / "report.js").read_text("utf-8")
    digest = base64.b64encode(hashlib.sha256(script.encode()).digest()).decode()
    page = _TEMPLATES.get_template(template).render(
        variables, script=script, script_digest=digest, versions=_list_versions()
    )
    with write_atomically(Path(path)) as temporary_path:
        temporary_path.write_text(page, encoding="utf-8", errors="replace", newline="\n")


def _list_versions() -> str:
    names = ("numpy", "scipy", "scikit-learn", "numba", "matplotlib")
    libraries = (f"{name} {metadata.version(name)}" for name in names)
    return ", ".join([f"fsframe {__version__}", f"Python {python_version()}", *libraries])
