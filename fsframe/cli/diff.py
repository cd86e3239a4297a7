"""fsframe diff"""

from pathlib import Path
from typing import Annotated, Literal

from typer import Argument, Option

from fsframe.cli.console import print_table
from fsframe.inputs.files.spreadsheet import format_safe_csv


def diff(
    old: Annotated[Path, Argument(help="A result saved from `select --format json`.")],
    new: Annotated[Path, Argument(help="A later one.")],
    *,
    output_format: Annotated[
        Literal["table", "json", "csv"], Option("--format", help="How to print it.")
    ] = "table",
) -> None:
    """List the features that NEW adds to the selection of OLD, drops from it, and keeps."""
    from fsframe.selection.result import Result

    changes = Result.load(new).diff(Result.load(old))
    if output_format == "json":
        print(changes.to_json(orient="records", indent=1, force_ascii=False))
    elif output_format == "csv":
        print(format_safe_csv(changes), end="")
    else:
        print_table([*changes], changes.astype(object).where(changes.notna(), "").to_numpy())
        counts = (f"{sum(changes['change'] == c)} {c}" for c in ("added", "dropped", "kept"))
        print(f"\n{', '.join(counts)}.")
