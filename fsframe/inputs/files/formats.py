"""Decompress a file, and dispatch it to the reader of its format."""

import bz2
import csv
import gzip
import io
import lzma
import re
import zipfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path, PurePath
from typing import IO, Any

import pyarrow as pa

from fsframe.errors import InputError, SourceError, format_items, suggest_choice
from fsframe.inputs.cells.inference import Notify
from fsframe.inputs.files.options import FileOptions
from fsframe.inputs.files.readers import (
    arff,
    delimited,
    feather,
    geo,
    h5ad,
    json_lines,
    matrices,
    parquet,
    statistical,
    workbook,
)
from fsframe.inputs.files.sheet import Sheet

Reader = Callable[[IO[bytes], FileOptions, Notify], Sheet]

_READERS: dict[str, Reader] = {
    **dict.fromkeys([".xlsx", ".xlsm", ".xlsb", ".xls", ".ods"], workbook.read_workbook),
    **dict.fromkeys([".parquet", ".pq"], parquet.read_parquet),
    **dict.fromkeys([".npz", ".npy"], matrices.read_numpy),
    **dict.fromkeys([".libsvm", ".svm", ".svmlight"], matrices.read_libsvm),
    **{suffix: partial(statistical.read_file, suffix) for suffix in statistical.FORMATS},
    **dict.fromkeys([".feather", ".arrow", ".ipc"], feather.read_feather),
    **dict.fromkeys([".jsonl", ".ndjson"], json_lines.read_json_lines),
    ".mat": matrices.read_matlab,
    ".mtx": matrices.read_matrix_market,
    ".arff": arff.read_arff,
    ".h5ad": h5ad.read_h5ad,
}
_READERS_BY_SIGNATURE: dict[bytes, Reader] = {
    rb"(\xef\xbb\xbf)?![Ss]eries_": geo.read_series_matrix,
    rb"(#.*\n)*[-+]?[\d.]+( qid:\S+)?([ \t]+\d+:[-+\d.eE]+)+\s": matrices.read_libsvm,
    rb"(#.*\n)*\d+(,\d+)+( qid:\S+)?([ \t]+\d+:[-+\d.eE]+){2,}\s": matrices.read_libsvm,
    rb"%%MatrixMarket ": matrices.read_matrix_market,
}
"""Text formats recognized by their first bytes. Any other text is delimited."""

_UNSUPPORTED_SUFFIXES = {
    "JSON": ".json",
    "HDF5": ".h5 .hdf5 .hdf .loom .h5mu",
    "R": ".rds .rda .rdata",
    "pickle": ".pkl .pickle .joblib",
    "database": ".sqlite .sqlite3 .db .duckdb .mdb .accdb .dbf",
    **{name: f".{name.lower()}" for name in ["ORC", "Avro", "XML", "HTML", "PDF", "Numbers"]},
    **{name: f".{name}" for name in ["tar", "tgz", "7z", "rar", "zst", "doc", "docx", "nc"]},
}
_BINARY_SIGNATURES = {
    rb"PK\x03\x04": "a workbook or an archive, whose name does not end in .xlsx or .zip",
    rb"\xd0\xcf\x11\xe0": "an old Office file, whose name does not end in .xls",
    rb"PAR1": "a Parquet file, whose name does not end in .parquet",
    rb"ARROW1": "a Feather file, whose name does not end in .feather",
    rb"MATLAB \d": "a MATLAB file, whose name does not end in .mat",
    rb"\x1f\x8b": "a gzip file, whose name does not end in .gz",
    rb"\x89HDF": "an HDF5 file, whose name does not end in .h5ad",
    rb"(?!\xff\xfe|\xfe\xff).*[\x01-\x08]": "a binary file",  # UTF-16 starts with a BOM
}
"""Descriptions of binary content by its first bytes, for the message of a decoding error."""

_SUPPORTED = (
    "CSV, TSV, JSON Lines (.jsonl), Parquet, Feather, Excel, ARFF, npz, MATLAB, Matrix Market, "
    "libsvm, h5ad, GEO, SPSS, Stata and SAS files"
)

_OPENERS: dict[str, Any] = {".gz": gzip.open, ".bz2": bz2.open}
_OPENERS |= dict.fromkeys([".xz", ".lzma"], lzma.open)
_IGNORED_MEMBERS = r"(?i)(^|/)(\.|__MACOSX|readme|licen[cs]e)|(/|\.(md|pdf|names|docx?|html?))$"
_DECOMPRESSION_ERRORS = (EOFError, OSError, lzma.LZMAError, zipfile.BadZipFile, zlib.error)


def read_sheet(path: Path, options: FileOptions, notify: Notify) -> Sheet:
    with open_input(path, options) as (name, file, prefix):
        reader = _READERS.get(PurePath(name).suffix.lower())
        skips_rows = options.skip_rows or options.header_rows or options.skip_footer
        if skips_rows and not options.labels and reader not in (None, workbook.read_workbook):
            notify(f"{path.name} has no header or footer, so no rows are skipped.")
        if reader and name != path.name:  # these readers seek, which is slow in a compressed stream
            return reader(io.BytesIO(file.read()), options, notify)
        return choose_reader(name, prefix)(file, options, notify)


@contextmanager
def open_input(path: Path, options: FileOptions) -> Iterator[tuple[str, IO[bytes], bytes]]:
    """Yield the decompressed file's name, stream and first bytes. Prefix errors with `path`."""
    if not path.is_file():
        cause = "it is a directory" if path.is_dir() else "there is no such file"
        raise SourceError(f"{path}: {cause}")
    prefix = b""
    try:
        with _open_decompressed(path, options.member) as (name, file):
            prefix = file.read(1024)
            file.seek(0)
            yield name, file, prefix
    except UnicodeError as error:
        for pattern, label in _BINARY_SIGNATURES.items():
            if re.match(pattern, prefix, re.DOTALL):
                raise SourceError(f"{path}: this is {label}; fsframe reads {_SUPPORTED}") from error
        raise InputError(
            f"{path}: this is not {options.encoding or 'UTF-8'} text; name its encoding, as in "
            "--encoding cp1252 or --encoding utf-16"
        ) from error
    except (InputError, pa.ArrowException, csv.Error, *_DECOMPRESSION_ERRORS) as error:
        raise SourceError(f"{path}: {error}") from error


def choose_reader(name: str, prefix: bytes) -> Reader:
    if (suffix := PurePath(name).suffix.lower()) in _READERS:
        return _READERS[suffix]
    for format_name, suffixes in _UNSUPPORTED_SUFFIXES.items():
        if suffix in suffixes.split():
            raise InputError(f"fsframe does not read {format_name} files; it reads {_SUPPORTED}")
    readers = (read for pattern, read in _READERS_BY_SIGNATURE.items() if re.match(pattern, prefix))
    return next(readers, delimited.read_delimited)


def is_compressed(path: Path) -> bool:
    return path.suffix.lower() in (*_OPENERS, ".zip")


@contextmanager
def open_compressed(path: Path) -> Iterator[IO[bytes]]:
    """Open `path` for writing, with the compression that its suffix implies."""
    if path.suffix != ".zip":
        with _OPENERS.get(path.suffix, open)(path, "wb") as file:
            yield file
        return
    with (
        zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive,
        archive.open(path.stem, "w", force_zip64=True) as file,
    ):
        yield file


@contextmanager
def _open_decompressed(path: Path, member: str | None) -> Iterator[tuple[str, IO[bytes]]]:
    """Yield the name and the stream of the file, or of the archive's `member`."""
    if (suffix := path.suffix.lower()) != ".zip":
        with _OPENERS.get(suffix, open)(path, "rb") as file:
            yield path.stem if suffix in _OPENERS else path.name, file
        return
    with zipfile.ZipFile(path) as archive:
        tables = [name for name in archive.namelist() if not re.search(_IGNORED_MEMBERS, name)]
        if member is None and len(tables) > 1:
            raise InputError(
                f"there are several files ({format_items(tables)}); choose with --member"
            )
        if member is None and not tables:
            raise InputError("the archive holds no table")
        if (member := member or tables[0]) not in archive.namelist():
            hint = suggest_choice(member, tables)
            raise InputError(f"--member: no file is called {member!r}; {hint}")
        try:
            file = archive.open(member)
        except RuntimeError as error:  # encrypted, or an unsupported compression method
            raise InputError(str(error)) from error
        with file:
            yield member, file
