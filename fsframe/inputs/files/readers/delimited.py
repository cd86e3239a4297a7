"""Delimited text. CleverCSV scores the delimiters, and Arrow parses."""

import csv
import io
import re
from collections.abc import Iterable, Iterator
from functools import partial
from itertools import chain, islice
from typing import IO, Any

import attrs
import numpy as np
import pyarrow as pa
import pyarrow.csv

from fsframe.errors import InputError
from fsframe.inputs.cells.inference import Notify
from fsframe.inputs.cells.patterns import match_regex
from fsframe.inputs.files.layout import SAMPLE_ROWS, find_data_rows, find_header, report_rows
from fsframe.inputs.files.options import FileOptions
from fsframe.inputs.files.readers import decode_file
from fsframe.inputs.files.sheet import TEXT, Sheet

_DELIMITERS = "\t;|, "
"""In order of preference: a comma may also be a decimal mark, and a space part of any text."""

_MAX_COMMENT_LINES = 1000
"""Bounds the search for the header in a file whose rows all start with #."""

_MAX_CELL_BYTES = 2**20
"""How far a chunk is extended to close a quote, which may be unmatched."""


@attrs.frozen
class Dialect:
    delimiter: str
    quote: str | None

    def is_blank(self, line: str) -> bool:
        return not line.replace(self.delimiter, "").strip()

    def replace_tabs(self, line: str) -> str:
        """Replace each tab outside quotes with a space."""
        segments = line.split(self.quote) if self.quote else [line]
        segments[::2] = [segment.replace("\t", " ") for segment in segments[::2]]
        return (self.quote or "").join(segments)

    def make_reader(self, lines: Any, *, strict: bool = False) -> Any:
        csv.field_size_limit(2**31 - 1)
        if self.delimiter == " ":
            lines = (self.replace_tabs(line).strip(" \r\n") + "\n" for line in lines)
        options: dict[str, Any] = {"delimiter": self.delimiter, "quotechar": self.quote}
        return csv.reader(lines, skipinitialspace=True, strict=strict, **options)


@attrs.frozen
class Header:
    """The column names, the line count through the header, and the lines read beyond it."""

    names: list[str]
    dialect: Dialect
    line_count: int
    lookahead: list[str]


def read_delimited(file: IO[bytes], options: FileOptions, notify: Notify) -> Sheet:
    with decode_file(file, options) as text:
        return read_text(text, options, notify)


def read_text(text: IO[str], options: FileOptions, notify: Notify) -> Sheet:
    header = read_header(text, options, notify)
    body = bytearray()  # grown in place, so that a large file is held only once
    for part in chain(header.lookahead, iter(partial(text.read, 2**16), ""), "\n"):
        body += part.encode()
    table = _read_body(body, header, header.line_count, options, notify, is_last=True)
    if table is None:
        raise InputError("there are no rows below the header")
    return Sheet(table, typed=False, delimiter=header.dialect.delimiter)


def read_chunks(
    text: IO[str], options: FileOptions, notify: Notify, size: int
) -> Iterator[pa.Table]:
    """Yield the rows of `read_text` in chunks of about `size` characters."""
    header = read_header(text, options, notify)
    offset, lookahead, quote = header.line_count, "".join(header.lookahead), header.dialect.quote
    while lookahead:
        body = bytearray(lookahead + text.read(size) + text.readline(), "utf-8")
        in_quotes, max_size = quote and _count_byte(body, quote) % 2, len(body) + _MAX_CELL_BYTES
        while quote and in_quotes and len(body) < max_size and (line := text.readline()):
            body += line.encode()
            in_quotes = line.count(quote) % 2 == 0
        lines = list(islice(text, lookahead_count := SAMPLE_ROWS + (options.skip_footer or 0)))
        lookahead, line_count = "".join(lines), _count_byte(body, "\n") or _count_byte(body, "\r")
        if len(lines) < lookahead_count:  # keep the footer in one chunk
            body += f"{lookahead}\n".encode()
            lookahead = ""
        table = _read_body(body, header, offset, options, notify, is_last=not lookahead)
        if table is not None:
            yield table
        offset += line_count


def read_header(text: IO[str], options: FileOptions, notify: Notify) -> Header:
    skipped = options.skip_rows or 0
    lines = list(islice(text, skipped, skipped + SAMPLE_ROWS))
    comment_count = 0  # includes blank lines
    while comment_count < min(len(lines), _MAX_COMMENT_LINES):
        if lines[comment_count][0] not in "#\r\n":
            break
        comment_count += 1
        lines += islice(text, 1)
    is_whole_file = len(lines) < comment_count + SAMPLE_ROWS
    if "".join(lines[comment_count:]).count('"') % 2:  # may close a cell of a # header
        comment_count -= "".join(lines[:comment_count][-1:]).count('"') % 2
    comments, body = lines[:comment_count], lines[comment_count:]
    # The last # line may be the header; above a short footer, the last few are data rows.
    sample = [line for line in comments if line.strip() and line.count('"') % 2 == 0]
    dialect = _resolve_dialect(sample[min(-1, len(body) - 8) :] + body, options)
    rows = [next(dialect.make_reader([line])) for line in comments]  # a quote ends with its line
    reader, row_ends = dialect.make_reader(body), [*range(comment_count + 1)]
    for row in reader:
        rows.append(row)
        row_ends.append(comment_count + reader.line_num)
    if options.skip_footer and is_whole_file:
        rows = rows[: -options.skip_footer]
    names, first_row = find_header(rows, options, notify)
    if row_ends[first_row] > first_row:  # a cell of the header has several lines
        _check_lines(lines[: row_ends[first_row]], dialect, None, skipped, options)
    return Header(names, dialect, skipped + row_ends[first_row], lines[row_ends[first_row] :])


def _read_body(
    body: bytearray,
    header: Header,
    offset: int,
    options: FileOptions,
    notify: Notify,
    *,
    is_last: bool,
) -> pa.Table | None:
    """Return the data rows of `body`, or None if it is blank. `offset` lines precede it."""
    dialect, width = header.dialect, len(header.names)
    if is_last:
        _remove_footer(body, dialect, width, options.skip_footer, notify)
    if not body or body.isspace():
        return None
    table, spans_lines = _parse_table(body, dialect, width)
    if table is None or spans_lines:
        _check_lines(_iter_lines(body), dialect, width, offset, options)
    if table is None:
        raise InputError(f"not all rows have {width} cells; give --delimiter or --quote")
    table, is_first = table.rename_columns(header.names), offset == header.line_count
    is_data = find_data_rows(table, options, notify, is_first, is_last)
    rows = np.flatnonzero(is_data)
    is_contiguous = len(rows) and rows[-1] - rows[0] < len(rows)  # a slice needs no copy
    return table.slice(rows[0], len(rows)) if is_contiguous else table.filter(is_data)


def _resolve_dialect(lines: list[str], options: FileOptions) -> Dialect:
    quote = {None: '"', "none": None}.get(options.quote, options.quote)
    delimiter = (options.delimiter or _find_delimiter(lines, quote)).replace("\\t", "\t")
    for flag, character in ("--delimiter", delimiter), ("--quote", quote or "'"):
        is_valid = len(character) == 1 and character.isascii() and character not in "\r\n\0"
        if not is_valid or quote in (delimiter, " ", ""):
            raise InputError(f"{flag} takes one distinct ASCII character, not {character!r}")
    return Dialect(delimiter, quote)


def _find_delimiter(lines: list[str], quote: str | None) -> str:
    from clevercsv.detect_pattern import pattern_score
    from clevercsv.dialect import SimpleDialect

    max_length = max(map(len, lines), default=1)
    sample = "".join(lines[: max(8, 2**18 // max_length)])
    # A space that the first line lacks is part of the text, as in a file of one column.
    table_lines = [line for line in lines if line.strip() and line[0] != "#"] or lines
    marks = [m for m in _DELIMITERS if m in (table_lines[0] if lines and m == " " else sample)]
    scores = {mark: pattern_score(sample, SimpleDialect(mark, quote or "", "")) for mark in marks}
    delimiter = max(marks, key=scores.__getitem__, default=",")
    return " " if delimiter == "\t" and _is_space_aligned(table_lines, quote) else delimiter


def _is_space_aligned(lines: list[str], quote: str | None) -> bool:
    """Return whether runs of spaces separate numbers, and give rows of equal length."""
    aligned_count = sum(bool(re.search(r"\d {2,}[-+.]?\d", line)) for line in lines)
    if 2 * aligned_count <= len(lines) or "  " not in lines[0]:
        return False
    return len(set(map(len, Dialect(" ", quote).make_reader(lines)))) == 1


def _remove_footer(
    body: bytearray, dialect: Dialect, width: int, count: int | None, notify: Notify
) -> None:
    """Remove the last `count` lines; if None, the trailing blank and single-cell lines."""
    footer: list[list[str]] = []
    end = len(body)
    while end and len(footer) != count:
        start = body.rfind(b"\n", 0, end - 1) + 1
        start = body.rfind(b"\r", start, end - 1) + 1 or start
        line = body[start:end].decode().strip("\r\n")
        if not dialect.is_blank(line):
            cell_count = len(next(dialect.make_reader([line])))
            is_single = cell_count == 1 < width and line.count('"') % 2 == 0
            if count is None and not (is_single and len(footer) < 20):
                break
            footer.insert(0, [line])
        end = start
    del body[end:]
    report_rows(notify, footer, "the footer", "--skip-footer")


def _parse_table(body: bytearray, dialect: Dialect, width: int) -> tuple[pa.Table | None, bool]:
    """Return the table (None if a row's width differs) and whether a cell spans lines."""
    has_quotes = dialect.quote is not None and dialect.quote.encode() in body
    padding = f"{dialect.delimiter} {dialect.quote}".encode()
    if dialect.delimiter == " " or (has_quotes and padding in body):
        body = _strip_padding(body, dialect)
    block_size = 2**26 if has_quotes or width > 500 else 2**22  # must hold a row; smaller is faster
    keys = [str(j) for j in range(width)]
    try:
        table = pyarrow.csv.read_csv(
            pa.py_buffer(body),
            pyarrow.csv.ReadOptions(column_names=keys, block_size=block_size),
            pyarrow.csv.ParseOptions(
                delimiter=dialect.delimiter,
                quote_char=dialect.quote or False,
                newlines_in_values=has_quotes,
                invalid_row_handler=lambda row: "skip" if dialect.is_blank(row.text) else "error",
            ),
            pyarrow.csv.ConvertOptions(column_types=dict.fromkeys(keys, TEXT), check_utf8=False),
        )
    except pa.ArrowInvalid:
        return None, False
    may_span_lines = has_quotes and _count_byte(body, "\n") != table.num_rows
    return table, may_span_lines and any(match_regex(c, r"[\r\n]").any() for c in table.columns)


def _count_byte(body: bytearray, character: str) -> int:
    """Count with NumPy, which is several times as fast as `body.count`."""
    return int(np.count_nonzero(np.frombuffer(body, np.uint8) == ord(character)))


def _iter_lines(body: bytearray) -> Iterator[str]:
    return io.TextIOWrapper(io.BytesIO(body), "utf-8", newline="")


def _strip_padding(body: bytearray, dialect: Dialect) -> bytearray:
    """Rewrite `body` without runs of spaces or spaces before a quote, which Arrow rejects."""
    output = io.StringIO()
    writer = csv.writer(output, delimiter=dialect.delimiter, quotechar=dialect.quote)
    rows = dialect.make_reader(_iter_lines(body))
    writer.writerows(row for row in rows if len(row) > 1 or any(row))
    return bytearray(output.getvalue(), "utf-8")


def _check_lines(
    lines: Iterable[str], dialect: Dialect, width: int | None, offset: int, options: FileOptions
) -> None:
    """Raise `InputError` at a row of the wrong width, or at a quote that merges several rows.

    `offset` is the number of lines in the file before `lines`.
    """
    reader, line = dialect.make_reader(lines, strict=True), offset + 1
    hint = "Fix it, or give --quote none if quotes are part of the text"
    merged_lines, has_wrapped_text = [], False
    try:
        for row in reader:
            text = dialect.delimiter.join(row)
            if width and len(row) != width and not dialect.is_blank(text):
                raise InputError(
                    f"line {line} does not have {width} cells: {text[:60]!r} has {len(row)}. Fix "
                    "it, or give --delimiter, --quote, --skip-rows, --header-rows or --skip-footer"
                )
            if len(parts := [part for part in text.splitlines() if part]) > 1:
                are_rows = all(part.count(dialect.delimiter) == len(row) - 1 for part in parts)
                merged_lines += [line] * are_rows
                has_wrapped_text |= not are_rows
            line = offset + reader.line_num + 1
    except csv.Error:
        raise InputError(
            f"a quote in line {line} is not closed at its cell's end. {hint}"
        ) from None
    if merged_lines and not has_wrapped_text and options.quote is None:
        raise InputError(
            f"a quote in line {merged_lines[0]} makes one cell of lines that look like rows. "
            f"""{hint}, or --quote '"' if that is right"""
        )
