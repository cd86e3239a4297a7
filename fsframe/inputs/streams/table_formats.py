"""Table formats in which a transaction log, not the directory listing, names the data files."""

import glob
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from fsframe.errors import InputError
from fsframe.inputs.files.readers import wrap_parse_errors
from fsframe.inputs.streams.partitions import prefix_errors
from fsframe.runtime.extras import require

_DELTA_LOG, _STREAMING_LOG = "_delta_log", "_spark_metadata"
_EXPORT = "fsframe does not read that format; export the table to Parquet"
_FORMATS_BY_LOG = {
    _DELTA_LOG: ("Delta", "Give that directory as the only path"),
    "metadata/[v0-9]*.metadata.json*": ("Iceberg", _EXPORT),
    ".hoodie": ("Hudi", _EXPORT),
    "snapshot/snapshot-[0-9]*": ("Paimon", _EXPORT),
    _STREAMING_LOG: (
        "Spark Structured Streaming",
        "Name the files to read explicitly, as a list or with an unquoted shell glob",
    ),
}


def is_delta_table(path: Path) -> bool:
    return (path / _DELTA_LOG).is_dir()


def reject_logged_files(files: Sequence[Path], *, is_explicit: bool) -> None:
    """Raise `InputError` for Parquet files of such a table, since they may hold deleted rows.

    If the user listed the files (`is_explicit`), a single one or streaming output is accepted.
    """
    if is_explicit and len(files) == 1:
        return
    parents = {file.parent for file in files if file.suffix == ".parquet"}
    directories = {path for parent in parents for path in (parent / "_").resolve().parents}
    for directory in sorted(directories):
        for pattern, (name, remedy) in _FORMATS_BY_LOG.items():
            is_accepted = is_explicit and pattern == _STREAMING_LOG
            if not is_accepted and glob.glob(pattern, root_dir=directory):  # noqa: PTH207
                raise InputError(
                    f"{directory} is a table in {name} format, whose files on disk can include "
                    f"deleted and outdated rows. {remedy}"
                )


def open_delta_dataset(directory: Path) -> Any:
    """Return the current version as a pyarrow dataset."""
    require("deltalake")
    from deltalake import DeltaTable
    from deltalake.exceptions import DeltaProtocolError
    from pyarrow.fs import LocalFileSystem, SubTreeFileSystem

    root = directory.resolve()
    with prefix_errors(str(directory)), wrap_parse_errors("a Delta table"):
        filesystem = SubTreeFileSystem(root.as_posix(), LocalFileSystem())
        try:
            return DeltaTable(root).to_pyarrow_dataset(filesystem=filesystem)
        except DeltaProtocolError as error:
            raise InputError(
                "this Delta table needs a reader feature, such as deletion vectors or column "
                "mapping, that Arrow lacks; export the table to Parquet"
            ) from error
        except BaseException as error:  # Rust's PanicException is no Exception, and not importable
            if not str(error).startswith("Forked process"):
                raise
        raise InputError(  # outside the handler: the panic as its context could not be pickled
            "deltalake cannot run in a process that was forked after its parent used it; "
            "use the multiprocessing start method 'spawn'"
        )
