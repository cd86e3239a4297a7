"""One reader per format: it takes an open file and `FileOptions`, and returns a `Sheet`."""

import io
from collections.abc import Iterator
from contextlib import contextmanager
from typing import IO

from fsframe.errors import FsframeError, InputError
from fsframe.inputs.files.options import FileOptions


def decode_file(file: IO[bytes], options: FileOptions) -> io.TextIOWrapper:
    """Return `file` as a text stream, without newline translation."""
    try:
        return io.TextIOWrapper(file, options.encoding or "utf-8-sig", newline="")
    except LookupError as error:
        raise InputError(str(error)) from error


@contextmanager
def wrap_parse_errors(format_name: str) -> Iterator[None]:
    """Convert any exception that a library raises on a corrupt file to `InputError`."""
    try:
        yield
    except FsframeError:
        raise
    except Exception as error:
        raise InputError(f"this cannot be read as {format_name}: {error}") from error
