"""Open a directory, a glob, several files or one large file as a partitioned table."""

import glob
import os
import re
from collections.abc import Generator, Iterator, Mapping, Sequence
from contextlib import closing
from functools import partial
from pathlib import Path
from typing import Any
from urllib.parse import unquote

import attrs
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from fsframe.errors import InputError
from fsframe.inputs.cells.inference import Notify
from fsframe.inputs.cells.patterns import match_regex
from fsframe.inputs.files.formats import choose_reader, is_compressed, open_input
from fsframe.inputs.files.options import FileOptions
from fsframe.inputs.files.readers import decode_file, delimited, parquet
from fsframe.inputs.files.sheet import TEXT, Sheet
from fsframe.inputs.files.tables import assign_names, find_used_columns
from fsframe.inputs.streams.partitions import (
    PartitionedTable,
    append_keys,
    check_names,
    discard_notice,
    get_max_cells,
    merge_schemas,
)
from fsframe.inputs.streams.snapshot import FileSnapshot
from fsframe.inputs.streams.table_formats import (
    is_delta_table,
    open_delta_dataset,
    reject_logged_files,
)

_CHUNK_CHARS, _HEAD_CHARS = 2**24, 2**20
_HIVE_NULL = "__HIVE_DEFAULT_PARTITION__"
_IGNORED_NAMES = (
    r"(?i)\.[^.].*|_[^=]*|.*\.crc|.*_\$folder\$"  # hidden files, and markers such as _SUCCESS
    r"|(readme|licen[cs]e)(\.\w+)?|.*\.md"
    r"|(eh)?thumbs(_vista)?\.db|desktop\.ini|icon\r|.*[:\uf03a]zone\.identifier"  # file managers
    r"|\$recycle\.bin|system volume information|lost\+found|@eadir"  # file systems
    r"|~\$.*|[^=]*~"  # editors' lock files and backups
)
Keys = Mapping[str, Any]


def find_files(patterns: Sequence[str | os.PathLike[str]]) -> dict[Path, Path]:
    """Map each file to the root directory of its Hive partitioning.

    For a Delta table, its directory comes first, then the files that no output may overwrite.
    """
    files, roots = list[Path](), []
    paths = list(map(Path, patterns))  # a shell's * may have matched ignored names too
    if len(paths) == 1 and is_delta_table(paths[0]):
        return dict.fromkeys([paths[0], *_list_files(paths[0])], paths[0])
    for path in [path for path in paths if not _is_ignored(path)] or paths:
        if path.exists():
            matched, prefix = _list_files(path), path
        else:
            globbed = map(Path, glob.glob(str(path), recursive=True))  # noqa: PTH207
            matched = [file for hit in globbed if not _is_ignored(hit) for file in _list_files(hit)]
            prefix = Path(re.split(r"[*?[]", str(path))[0] + "*")
        if not matched:
            cause = "the folder holds no table" if path.is_dir() else "there is no such file"
            raise InputError(f"{path}: {cause}")
        files += sorted(matched, key=_make_sort_key)
        roots.append(os.path.abspath(prefix if prefix.is_dir() else prefix.parent))  # noqa: PTH100
    reject_logged_files(files, is_explicit={*files} <= {*paths})
    unique_files = {file.resolve(): file for file in files}.values()
    try:
        return dict.fromkeys(unique_files, Path(os.path.commonpath(roots)))
    except ValueError:  # paths on different Windows drives have no common ancestor
        return {file: Path(file.absolute().anchor) for file in unique_files}


def _list_files(path: Path) -> list[Path]:
    if not path.is_dir():
        return [path]
    children = (child for child in path.iterdir() if not _is_ignored(child))
    return [file for child in children for file in _list_files(child)]


def _is_ignored(path: Path) -> bool:
    return bool(re.fullmatch(_IGNORED_NAMES, path.name)) and path.exists()


def _make_sort_key(path: Path) -> list[Any]:
    """Return a natural sort key, so that part 10 follows part 9."""
    return [int(s) if k % 2 else s for k, s in enumerate(re.split(r"(\d+)", str(path)))]


def open_files(files: Mapping[Path, Path], options: FileOptions) -> Path | PartitionedTable:
    """Return the path of a single file that fits in memory, or else a partitioned table."""
    (file, root), *others = files.items()
    if others or is_delta_table(file) or _parse_hive_keys(files)[file]:
        return open_table(files, options)
    if options.transpose or options.labels or not file.is_file():
        return file
    may_be_large = file.stat().st_size > get_max_cells()  # text takes at least a byte per cell
    make_parser = None
    try:
        make_parser = _detect_format(file, options)
        if make_parser is parquet or may_be_large or is_compressed(file):
            parts = open_table({file: root}, options)
            return parts if parts.is_large() else file
    except InputError:  # another format, or an error that the in-memory reader handles
        if make_parser is delimited and may_be_large:
            raise
    return file


def get_streamable_table(source: Path | PartitionedTable) -> PartitionedTable | None:
    """Return `source` if it is large and needs no transpose or label join, else None."""
    if isinstance(source, Path) or (
        source.options and (source.options.transpose or source.options.labels)
    ):
        return None
    return source if source.is_large() else None


def load_source(source: Path | PartitionedTable, notify: Notify) -> Path | Sheet:
    """Load a partitioned table into a sheet; return a path unchanged."""
    return source if isinstance(source, Path) else source.to_sheet(source.read_table(notify))


def open_table(files: Mapping[Path, Path], options: FileOptions) -> PartitionedTable:
    from pyarrow.fs import LocalFileSystem

    if is_delta_table(directory := next(iter(files))):
        from fsframe.inputs.streams.datasets import split_delta_dataset

        return split_delta_dataset(open_delta_dataset(directory), options)
    snapshot = FileSnapshot.from_paths([str(file.absolute()) for file in files], LocalFileSystem())
    return attrs.evolve(_split_files(files, options), snapshots=[snapshot])


def _split_files(files: Mapping[Path, Path], options: FileOptions) -> PartitionedTable:
    keys, formats = _parse_hive_keys(files), {file: _detect_format(file, options) for file in files}
    text_keys = {file: keys[file] for file in files if formats[file] is delimited}
    parquet_keys = {file: keys[file] for file in files if formats[file] is parquet}
    if text_keys and parquet_keys:
        text_file, other = next(iter(text_keys)), next(iter(parquet_keys))
        raise InputError(f"{text_file} is no Parquet file, as {other} is; use a glob for either")
    if text_keys:
        return _open_text_files(text_keys, options)
    return _open_parquet_files(_cast_keys(parquet_keys), options)


def _detect_format(path: Path, options: FileOptions) -> Any:
    """Return the reader module for `path`, or None if the file is empty."""
    with open_input(path, options) as (name, _, start):
        if not start.strip(b'\xef\xbb\xbf"\r\n '):
            return None
        if start.startswith(b"PAR1") and name == path.name:
            return parquet
        if choose_reader(name, start) is not delimited.read_delimited:
            raise InputError("the parts of a table must be Parquet or delimited text")
    return delimited


def _parse_hive_keys(files: Mapping[Path, Path]) -> dict[Path, Keys]:
    """Return each file's partition values, as text, from its name=value directories."""
    keys: dict[Path, Keys] = {}
    for file, root in files.items():
        segments = Path(os.path.relpath(file.parent, root)).parts
        pairs = (map(unquote, segment.split("=", 1)) for segment in segments if "=" in segment[1:])
        keys[file] = {name: None if value == _HIVE_NULL else value for name, value in pairs}
    return keys


def _cast_keys(keys: Mapping[Path, Keys]) -> dict[Path, Keys]:
    """Cast partition values to numbers or booleans where that is lossless: 007 stays text."""
    patterns = {
        r"^-?(0|[1-9]\d{0,17})$": pa.int64(),
        r"^-?(0|[1-9]\d{0,14})(\.\d+)?(e[-+]?\d+)?$": pa.float64(),
        r"^([Tt]rue|[Ff]alse)$": pa.bool_(),
    }
    dtypes = {}
    for name in {name for row in keys.values() for name in row}:
        cells = pa.array([row.get(name) for row in keys.values()], TEXT).drop_null()
        dtypes[name] = next((t for p, t in patterns.items() if match_regex(cells, p).all()), TEXT)
    return {
        file: {name: pc.cast(pa.scalar(value, TEXT), dtypes[name]) for name, value in row.items()}
        for file, row in keys.items()
    }


def _open_parquet_files(keys: Mapping[Path, Keys], options: FileOptions) -> PartitionedTable:
    from pyarrow.fs import LocalFileSystem

    from fsframe.inputs.streams.datasets import split_parquet_file  # slow to import

    schemas, partitions, filesystem = {}, [], LocalFileSystem()
    for file, file_keys in keys.items():
        stored, file_partitions = split_parquet_file(str(file.absolute()), filesystem, file_keys)
        if file_partitions:
            key_fields = [pa.field(k, value.type) for k, value in file_partitions[0].keys.items()]
            schemas[str(file)] = pa.schema([*stored, *key_fields])
            partitions += file_partitions
    if not partitions:
        raise InputError("The files have no rows")
    return PartitionedTable(merge_schemas(schemas), partitions, options)


@attrs.frozen(eq=False)
class TextPartition:
    """A delimited file, with its column indices and its Hive partition values."""

    name: str
    options: FileOptions
    column_indices: Mapping[str, int]
    keys: Keys

    def read_tables(self, names: Sequence[str], n_rows: int, notify: Notify) -> Iterator[pa.Table]:
        stored = [name for name in names if name in self.column_indices]
        for table in _read_chunks(Path(self.name), self.options, notify, _CHUNK_CHARS):
            table = table.select([self.column_indices[name] for name in stored])
            yield append_keys(table.rename_columns(stored) if stored else table, self.keys, names)

    def count_rows(self, limit: int) -> int:
        n_lines = 0
        with open_input(Path(self.name), self.options) as (_, file, _):
            for chunk in iter(partial(file.read, _HEAD_CHARS), b""):
                if (n_lines := n_lines + (chunk.count(b"\n") or chunk.count(b"\r"))) > limit:
                    break
        return n_lines - (self.options.header is not False)


def _read_chunks(path: Path, options: FileOptions, notify: Notify, n: int) -> Generator[pa.Table]:
    with open_input(path, options) as (_, file, _), decode_file(file, options) as text:
        yield from delimited.read_chunks(text, options, notify, n)


def _read_header(path: Path, options: FileOptions) -> delimited.Header:
    with open_input(path, options) as (_, file, _), decode_file(file, options) as text:
        return delimited.read_header(text, options, discard_notice)


def _open_text_files(keys: Mapping[Path, Keys], options: FileOptions) -> PartitionedTable:
    """Detect the dialect and the header in the largest file, and apply them to all files."""
    largest, notices = max(keys, key=lambda file: file.stat().st_size), list[str]()
    header = _read_header(largest, options)
    delimiter = header.dialect.delimiter
    options = attrs.evolve(options, delimiter=delimiter, header=options.header is not False)
    with closing(_read_chunks(largest, options, discard_notice, _HEAD_CHARS)) as chunks:
        if (head := next(chunks, None)) is None:
            raise InputError(f"{largest}: there are no rows below the header")
    used = find_used_columns(head)
    names = assign_names(Sheet(head.select(used)), largest, options, notices.append).names
    column_indices = dict(zip(names, used[-len(names) :], strict=True))  # without row names
    added = [name for name in keys[largest] if name not in column_indices]
    partitions, expected_names = [], [*header.names, *keys[largest]]
    for file, file_keys in keys.items():
        file_names, indices = _read_header(file, options).names, column_indices
        check_names([*file_names, *file_keys], expected_names, str(file), str(largest))
        if file_names != header.names:
            new, old = (np.argsort(order, kind="stable") for order in (file_names, header.names))
            indices = {name: int(new[np.argsort(old)[j]]) for name, j in column_indices.items()}
        values = {name: pa.scalar(file_keys[name] or "", TEXT) for name in added}
        partitions.append(TextPartition(str(file.absolute()), options, indices, values))
    schema = pa.schema(dict.fromkeys([*names, *added], TEXT))
    return PartitionedTable(schema, partitions, options, delimiter, notices)
