"""Progress reporting on standard error, displayed after a delay."""

import multiprocessing
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from numba.core import event

from fsframe.runtime.events import log

DISPLAY_DELAY = 0.5
"""Seconds before the bar appears."""

LINE_INTERVAL = 2.0
"""Seconds between lines, if standard error is not a terminal."""


class Progress(event.Listener):
    """Displays the current stage of a fit, and reports numba compilation."""

    def __init__(self, enabled: bool = False) -> None:
        self._enabled = enabled
        self._next_draw_time = time.monotonic() + DISPLAY_DELAY
        self._stage = "Preparing"
        self._fraction: float | None = None
        self._bar: Any = None
        self._compile_notice_lock = threading.Lock()

    def set_stage(self, text: str, fraction: float | None = None) -> None:
        """Set the stage's description and, if known, the overall fraction completed."""
        self._stage, self._fraction = text, fraction
        self._draw_progress(fraction)

    def report_tasks(self, done: int, total: int, detail: str = "") -> None:
        """Report that `done` of the stage's `total` tasks are complete."""
        self._draw_progress(done / total if self._fraction is None else self._fraction, detail)

    def on_start(self, _: event.Event) -> None:
        if self._compile_notice_lock.acquire(blocking=False):  # report once
            log.info("compiling")
            if self._enabled:
                print("Compiling kernels; this happens once after installing.", file=sys.stderr)

    def on_end(self, _: event.Event) -> None:
        pass

    def close(self) -> None:
        if self._bar is not None:
            self._bar.stop()

    def _draw_progress(self, fraction: float | None, detail: str = "") -> None:
        if not self._enabled or time.monotonic() < self._next_draw_time:
            return
        text = self._stage + detail
        if not _is_terminal():
            print(text + (f" ({fraction:.0%})" if fraction else ""), file=sys.stderr)
            self._next_draw_time = time.monotonic() + LINE_INTERVAL
            return
        if self._bar is None:
            self._bar = _start_bar()
        self._bar.update(0, description=text, completed=fraction or 0)


@contextmanager
def show_progress(verbose: int) -> Iterator[Progress]:
    """Yield a `Progress`: enabled if `verbose > 0`, or if it is 0 and stderr is a terminal."""
    is_main = threading.current_thread() is threading.main_thread()
    is_interactive = is_main and multiprocessing.parent_process() is None and _is_terminal()
    progress = Progress(verbose > 0 or (verbose == 0 and is_interactive))
    try:
        with event.install_listener("numba:compile", progress):
            yield progress
    finally:
        progress.close()


def _is_terminal() -> bool:
    return sys.stderr is not None and sys.stderr.isatty()


def _start_bar() -> Any:
    from rich import console, progress

    bar = progress.Progress(
        progress.TextColumn("{task.description}", markup=False),
        progress.BarColumn(),
        progress.TaskProgressColumn(),
        progress.TimeElapsedColumn(),
        console=console.Console(stderr=True),
        transient=True,
        redirect_stdout=False,
    )
    bar.add_task("", total=1)
    bar.start()
    return bar
