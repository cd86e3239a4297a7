"""Checkpoint files."""

import json
import time
import zipfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import attrs
import numpy as np

from fsframe.data.arrays import to_json_value
from fsframe.errors import InputError
from fsframe.runtime.atomic import write_atomically

FORMAT = 3

WRITE_INTERVAL = 1.0
"""Seconds between writes, which bounds the work that a killed process loses."""

_READ_ERRORS = (
    *(EOFError, LookupError, OSError, RuntimeError, TypeError, ValueError),
    zipfile.BadZipFile,
)


@attrs.frozen(eq=False)
class Checkpoint:
    """The files of one run in a directory. `run` and `code` are digests."""

    directory: Path
    run: str
    code: str
    notices: list[str] = attrs.Factory(list)
    """Reasons for a restart. They concern this attempt only, so they are not saved."""

    def get_path(self, purpose: str) -> Path:
        return self.directory / f"{self.run}-{self.code}-{purpose}.npz"

    def get_identity(self, purpose: str) -> dict[str, Any]:
        """Return the fields that a file's header must have, whatever the file's name."""
        return {"format": FORMAT, "run": self.run, "code": self.code, "purpose": purpose}

    def check_existing_files(self) -> None:
        """Add a notice if the directory holds checkpoints, but none of this run and this code."""
        if any(self.directory.glob(self.get_path("*").name)):
            return
        if any(self.directory.glob(f"{self.run}-*.npz")):
            self.report_restart(
                f"The code has changed since this run was saved in {self.directory}"
            )
        elif any(map(_is_checkpoint, self.directory.glob("*.npz"))):
            self.report_restart(
                f"The checkpoints in {self.directory} are of other runs or releases"
            )

    def report_restart(self, reason: str) -> None:
        if (notice := f"{reason}, so the work starts again.") not in self.notices:
            self.notices.append(notice)


@attrs.define(eq=False)
class Stash:
    """Named arrays and JSON values in one checkpoint file; `Context.stash` gives one.

    Without a checkpoint, nothing is stored. The run's notices, facts and call log are saved too,
    since the work that produced them is not repeated.
    """

    _checkpoint: Checkpoint | None
    _purpose: str
    _notices: list[str]
    _facts: dict[str, Any]
    _call_log: list[str]
    _last_write_time: float = attrs.field(factory=time.monotonic, init=False)

    def load(self) -> dict[str, Any]:
        """Return what was last saved, or {}. A damaged or foreign file gets a notice."""
        checkpoint = self._checkpoint
        if checkpoint is None or not (path := checkpoint.get_path(self._purpose)).exists():
            return {}
        try:
            with path.open("rb") as file, np.load(file, allow_pickle=False) as archive:
                header = json.loads(archive["header"].tobytes())
                if not checkpoint.get_identity(self._purpose).items() <= dict(header).items():
                    checkpoint.report_restart(f"The checkpoint {path} belongs to other work")
                    return {}
                arrays = {name: archive[f"array {name}"] for name in header["arrays"]}
        except _READ_ERRORS:
            checkpoint.report_restart(f"The checkpoint {path} is damaged")
            return {}
        self._notices.extend(text for text in header["notices"] if text not in self._notices)
        self._call_log.extend(path for path in header["call_log"] if path not in self._call_log)
        self._facts.update(header["facts"])
        return {**header["values"], **arrays}

    def save(self, values: Mapping[str, Any], *, now: bool = False) -> None:
        """Replace the file atomically, at most about once a second however often it is called.

        Parameters
        ----------
        values
            Arrays without Python objects, and JSON values.
        now
            Write regardless of the time of the last write.
        """
        checkpoint = self._checkpoint
        is_due = now or time.monotonic() > self._last_write_time + WRITE_INTERVAL
        if checkpoint is None or not is_due:
            return
        arrays = {name: value for name, value in values.items() if isinstance(value, np.ndarray)}
        others = {name: value for name, value in values.items() if name not in arrays}
        header = {
            **checkpoint.get_identity(self._purpose),
            "arrays": [*arrays],
            "values": others,
            "notices": self._notices,
            "facts": self._facts,
            "call_log": self._call_log,
        }
        members: dict[str, Any] = {f"array {name}": array for name, array in arrays.items()}
        members["header"] = np.frombuffer(json.dumps(to_json_value(header)).encode(), np.uint8)
        try:
            with write_atomically(checkpoint.get_path(self._purpose)) as temporary_path:
                np.savez(temporary_path, allow_pickle=False, **members)
        except OSError as error:
            raise InputError(
                f"checkpoint: cannot write to {checkpoint.directory}: {error}"
            ) from error
        self._last_write_time = time.monotonic()


def _is_checkpoint(path: Path) -> bool:
    """Recognize a checkpoint of any format among the user's other .npz files."""
    try:
        with zipfile.ZipFile(path) as archive:
            return "header.npy" in archive.namelist()
    except _READ_ERRORS:
        return False
