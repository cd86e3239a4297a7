"""Detect files that are rewritten or removed between or during the passes over a table."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import attrs

from fsframe.errors import InputError


@attrs.frozen(eq=False)
class FileSnapshot:
    """The size and modification time of each file when the table was opened."""

    filesystem: Any
    file_infos: Sequence[Any]

    @classmethod
    def from_paths(cls, paths: Sequence[str], filesystem: Any) -> "FileSnapshot":
        return cls(filesystem, filesystem.get_file_info(list(paths)))

    def check_unchanged(self) -> None:
        paths = [info.path for info in self.file_infos]
        for old, new in zip(self.file_infos, self.filesystem.get_file_info(paths), strict=True):
            if (old.size, old.mtime_ns) != (new.size, new.mtime_ns):
                change = "modified" if new.is_file else "removed"
                raise InputError(f"{old.path}: the file was {change} while the table was read")


@contextmanager
def require_unchanged(snapshots: Sequence[FileSnapshot]) -> Iterator[None]:
    """Check before and after a pass, also one that fails: a changed file explains its error."""

    def check_snapshots() -> None:
        for snapshot in snapshots:
            snapshot.check_unchanged()

    check_snapshots()
    try:
        yield
    except Exception:
        check_snapshots()
        raise
    check_snapshots()
