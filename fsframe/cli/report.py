"""fsframe report"""

import json
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from fsframe.errors import InputError


def report(
    saved: Annotated[Path, Argument(help="Saved from `select` or `compare` with `--format json`.")],
    *,
    output: Annotated[
        Path | None, Option(metavar="FILE.html", help="Default: SAVED with suffix .html.")
    ] = None,
) -> None:
    """Write the HTML report of a saved result or comparison."""
    from fsframe.evaluation.comparison import Comparison
    from fsframe.inputs.files.writing import check_writable
    from fsframe.reporting.report import write_report
    from fsframe.selection.result import Result

    try:
        is_comparison = "recipes" in json.loads(saved.read_bytes())
    except (TypeError, ValueError) as error:
        raise InputError(f"{saved} is not the JSON of a result or a comparison: {error}") from None
    check_writable(output := output or saved.with_suffix(".html"), [saved], [".html"])
    write_report((Comparison if is_comparison else Result).load(saved), output)
