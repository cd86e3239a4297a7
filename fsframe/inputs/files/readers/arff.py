"""Weka's ARFF. SciPy reads no strings or sparse rows, and liac-arff no dates or weights."""

import re
from collections.abc import Iterator
from typing import IO, Any

import attrs
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from fsframe.errors import InputError
from fsframe.inputs.cells.dates import parse_formatted_dates
from fsframe.inputs.cells.inference import Notify
from fsframe.inputs.files.options import FileOptions
from fsframe.inputs.files.readers import decode_file
from fsframe.inputs.files.sheet import TEXT, Sheet
from fsframe.runtime.limits import require_memory

_WEIGHT_NAME = "instance weight"

_TOKEN = re.compile(r"""'(?:\\.|[^'\\])*'|"(?:\\.|[^"\\])*"|%.*|[{}'"]|[^\s,{}%]+""")
_UNQUOTED_VALUE = re.compile(r"[^\s,{}%]+(?: +[^\s,{}%]+)*")
"""Weka requires quotes around a value with spaces, but many files omit them."""
_ESCAPES = {"n": "\n", "r": "\r", "t": "\t"}
_DIRECTIVES = {"yyyy": "Y", "yy": "y", "y": "Y", "MMMM": "B", "MMM": "b", "M": "m", "d": "d"}
_DIRECTIVES |= {"D": "j", "EEEE": "A", "E": "a", "H": "H", "h": "I", "m": "M", "s": "S", "S": "f"}
_DIRECTIVES |= {"a": "p", "z": "z", "Z": "z", "X": "z"}


@attrs.frozen
class Attribute:
    name: str
    kind: str
    """"numeric", "string", "date" or "nominal"."""
    details: list[str]
    """The levels, or the date's format."""

    @property
    def default_value(self) -> str:
        """The value of an attribute that a sparse row omits."""
        return {"numeric": "0", "nominal": next(iter(self.details), "")}.get(self.kind, "")


def read_arff(file: IO[bytes], options: FileOptions, notify: Notify) -> Sheet:
    with decode_file(file, options) as text:
        lines = _iter_tokenized_lines(text)
        attributes = _parse_header(lines)
        defaults, rows, weights = [a.default_value for a in attributes], [], []
        for line_number, line, tokens in lines:
            has_weight = len(tokens) > 3 and (tokens[-3], tokens[-1]) == ("{", "}")
            weights.append(tokens[-2] if has_weight else "1")
            tokens = tokens[:-3] if has_weight else tokens
            if len(tokens) > len(defaults) and not {*line} & {*"{%'\""}:
                tokens = _UNQUOTED_VALUE.findall(line)
            rows.append(_parse_row(tokens, defaults, line_number))
            if not len(rows) % 1000:
                require_memory(16 * len(rows) * len(defaults), "Reading these rows", "use libsvm")
    if not rows:
        raise InputError("there are no rows below @data")
    cells = zip(attributes, zip(*rows, strict=True), strict=True)
    sheet = Sheet(pa.table([_build_column(*pair) for pair in cells], [a.name for a in attributes]))
    if len(set(weights)) == 1:
        return sheet
    weight = _build_column(Attribute(_WEIGHT_NAME, "numeric", []), weights)
    return attrs.evolve(sheet.with_column(_WEIGHT_NAME, weight), weight=_WEIGHT_NAME)


def _iter_tokenized_lines(text: IO[str]) -> Iterator[tuple[int, str, list[str]]]:
    """Yield the number, text and still-quoted tokens of each line that has tokens."""
    for line_number, line in enumerate(text, 1):
        tokens = _TOKEN.findall(line)
        if tokens and tokens[-1].startswith("%"):
            tokens.pop()
        if "'" in tokens or '"' in tokens:
            raise InputError(f"a quote in line {line_number} is not closed")
        if tokens:
            yield line_number, line, tokens


def _unquote_token(token: str) -> str:
    if token[0] not in "'\"":
        return token
    return re.sub(r"\\(.)", lambda escape: _ESCAPES.get(escape[1], escape[1]), token[1:-1])


def _parse_header(lines: Iterator[tuple[int, str, list[str]]]) -> list[Attribute]:
    attributes: list[Attribute] = []
    for number, line, (keyword, *arguments) in lines:
        match keyword.lower(), arguments:
            case "@data", [] if attributes:
                return attributes
            case "@relation", _:
                continue
            case "@attribute", [name, "{", *levels] if "}" in levels:
                kind, details = "nominal", levels[: levels.index("}")]
                if "'" not in line:
                    details += _UNQUOTED_VALUE.findall(line.partition("{")[2])
            case "@attribute", [name, kind, *details]:
                kind = re.sub("^(real|integer|numeric).*", "numeric", kind.lower())
                if kind not in ("numeric", "string", "date"):
                    raise InputError(f"line {number}: attribute type {kind!r} is not supported")
            case _:
                raise InputError(f"line {number}: expected @attribute NAME TYPE, or else @data")
        attributes.append(Attribute(_unquote_token(name), kind, [*map(_unquote_token, details)]))
    raise InputError("this is not an ARFF file: it has no @data")


def _parse_row(tokens: list[str], defaults: list[str], number: int) -> list[str | None]:
    values = [None if token == "?" else _unquote_token(token) for token in tokens]
    width = len(defaults)
    if tokens[0] != "{":
        if len(values) != width or "{" in tokens or "}" in tokens:
            raise InputError(f"line {number} does not have one value per attribute ({width})")
        return values
    indices = [int(token) if re.fullmatch("[0-9]{1,9}", token) else -1 for token in tokens[1:-1:2]]
    is_complete = tokens[-1] == "}" and len(tokens) == 2 * len(set(indices)) + 2
    if not is_complete or not all(0 <= j < width for j in indices):
        raise InputError(f"line {number} is not a valid sparse row, such as {{0 1.5, 3 yes}}")
    row: list[str | None] = list(defaults)
    for j, value in zip(indices, values[2::2], strict=True):
        row[j] = value
    return row


def _build_column(attribute: Attribute, cells: Any) -> pa.Array:
    text = pa.array(cells, TEXT)
    if attribute.kind == "string":
        return text
    if attribute.kind == "numeric":
        for dtype in pa.int64(), pa.float64():
            try:
                return text.cast(dtype)
            except pa.ArrowInvalid as error:
                cause = error
        raise InputError(f"attribute {attribute.name!r} is numeric: {cause}")
    if attribute.kind == "nominal":
        levels = pa.array(list(dict.fromkeys(attribute.details)), TEXT)
        levels = levels.filter(pc.is_in(levels, text))
        column = pa.DictionaryArray.from_arrays(pc.index_in(text, levels), levels)
    else:
        text = pc.if_else(pc.equal(text, ""), None, text)
        pattern = re.sub(r"'[^']*'|([a-zA-Z])\1*", _convert_date_field, " ".join(attribute.details))
        dates = pc.replace_substring_regex(text, "(UTC|GMT)$", "+0000") if "%z" in pattern else text
        column = pa.array(parse_formatted_dates(dates, pattern or "ISO8601"))
    if len(invalid := text.filter(np.asarray(column.is_null())).drop_null()):
        value = invalid[0].as_py()
        raise InputError(f"attribute {attribute.name!r} is not declared to hold {value!r}")
    return column


def _convert_date_field(field: "re.Match[str]") -> str:
    """Convert a field of Java's SimpleDateFormat to a strptime directive."""
    if not field[1]:
        return field[0][1:-1] or "'"
    return "%" + _DIRECTIVES.get(field[0], _DIRECTIVES.get(field[1], field[1]))
