"""Atomic file writes."""

import os
import platform
import re
import shutil
import time
import zlib
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from tempfile import TemporaryDirectory

import psutil

_HOST = f"{zlib.crc32(platform.node().encode()):08x}"
_TEMPORARY_NAME = re.compile(r"\.fsframe-(?:(?P<host>\w{8})-(?P<process>\d{1,9})-)?\w{8}")
_MAX_IDLE_SECONDS = 86400


@contextmanager
def write_atomically(path: Path) -> Iterator[Path]:
    """Yield a temporary path with the same file name, which replaces `path` on success."""
    target = path.resolve()
    _remove_stale_directories(target.parent)
    with TemporaryDirectory(dir=target.parent, prefix=f".fsframe-{_HOST}-{os.getpid()}-") as name:
        yield (temporary := Path(name) / path.name)
        with temporary.open("rb+") as file:
            os.fsync(file.fileno())
        if target.exists():
            shutil.copymode(target, temporary)
        temporary.replace(target)


def _remove_stale_directories(parent: Path) -> None:
    """Remove the temporary directories of dead local processes, and any idle for over a day."""
    for directory in parent.glob(".fsframe-*"):
        if owner := _TEMPORARY_NAME.fullmatch(directory.name):
            with suppress(OSError):  # another process may be removing it too
                mtime = max(path.stat().st_mtime for path in [directory, *directory.iterdir()])
                is_dead = owner["host"] == _HOST and not psutil.pid_exists(int(owner["process"]))
                if is_dead or time.time() - mtime > _MAX_IDLE_SECONDS:
                    shutil.rmtree(directory)
