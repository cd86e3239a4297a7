"""Console output: results go to stdout, and notices, logs and errors to stderr."""

import io
import logging
import os
import sys
import textwrap
from collections.abc import Iterable, Sequence
from contextlib import suppress
from typing import TYPE_CHECKING, Any

from fsframe.inputs.files.spreadsheet import format_safe_csv

if TYPE_CHECKING:
    from fsframe.selection.result import Result

MAX_ROWS, MAX_UNSELECTED_ROWS = 200, 30
"""Limits of `--format table`; CSV and JSON are complete."""


def set_utf8_output() -> None:
    """Write UTF-8 to files and pipes in any locale. A terminal keeps its encoding, with escapes."""
    for stream in sys.stdout, sys.stderr:
        if isinstance(stream, io.TextIOWrapper):
            encoding = None if stream.isatty() else "utf-8"
            stream.reconfigure(encoding=encoding, errors="backslashreplace")


def silence_closed_pipes() -> None:
    """Redirect closed pipes to the null device, so that the flush at exit does not raise."""
    for stream in sys.stdout, sys.stderr:
        try:
            stream.flush()
        except BrokenPipeError:
            os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())


def print_notice(text: str) -> None:
    """Print to stderr, ignoring a closed pipe."""
    with suppress(BrokenPipeError):
        print(text, file=sys.stderr)


def enable_event_log() -> None:
    """Log the engine's events to stderr."""
    import structlog

    stamper = structlog.processors.TimeStamper("%H:%M:%S", utc=False)
    chain: list[Any] = [structlog.stdlib.ExtraAdder(), stamper]
    handler, renderer = logging.StreamHandler(), structlog.dev.ConsoleRenderer(colors=False)
    handler.setFormatter(structlog.stdlib.ProcessorFormatter(renderer, foreign_pre_chain=chain))
    logging.getLogger("fsframe").addHandler(handler)
    logging.getLogger("fsframe").setLevel(logging.INFO)


def print_result(result: "Result", output_format: str) -> None:
    if output_format == "json":
        print(result.to_json())
    elif output_format == "names":
        sys.stdout.writelines(f"{name}\n" for name in result.selected)
    elif output_format == "csv":
        print(format_safe_csv(result.to_frame()), end="")
    else:
        rows = sorted(result.rows(), key=lambda row: row["rank"])
        visible_rows = rows[: min(MAX_ROWS, len(result.selected) + MAX_UNSELECTED_ROWS)]
        names = ("contrast", "effect", "q_value", "frequency", "missing_fraction", "psi", "vif")
        optional = [name for name in names if name in result.columns]
        header = ["rank", "feature", "decision", "score", *optional, "reason"]
        if result.task == "none" and not any(result.columns["score"]):  # filters give no order
            header = [name for name in header if name not in ("rank", "score")]
        print_table(header, ([row[name] for name in header] for row in visible_rows))
        if hidden_count := len(rows) - len(visible_rows):
            print(f"… and {hidden_count} more columns; --format csv lists them all.")
        print("", *(textwrap.fill(line, 100) for line in result.summary().splitlines()), sep="\n")


def print_table(header: Sequence[str], rows: Iterable[Sequence[Any]]) -> None:
    """Print the cells as literal text, never as markup, wrapped instead of truncated."""
    from rich import box
    from rich.console import Console
    from rich.table import Column, Table
    from rich.text import Text

    columns = (Column(Text(name), overflow="fold") for name in header)
    table = Table(*columns, box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False)
    for row in rows:
        table.add_row(*(Text(_format_cell(cell)) for cell in row))
    Console(width=None if sys.stdout.isatty() else 240).print(table)


def _format_cell(cell: Any) -> str:
    if isinstance(cell, float):
        return "" if cell != cell else f"{cell:.0f}" if 999 < abs(cell) < 1e9 else f"{cell:.3g}"
    text = "" if cell is None else str(cell)
    return "".join(c if c.isprintable() or c == "\n" else ascii(c)[1:-1] for c in text)
