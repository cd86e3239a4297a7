"""Clear the error cells of an ODS file, which calamine reads as their placeholder value, 0."""

import io
import re
import zipfile
from typing import IO

_CONTENT = "content.xml"
_ERROR_TEXT = rb"<text:p>(?:#[A-Z\x80-\xff][^<\d]*+(?:0!)?|[^<\d:]++:5\d\d)</text:p>"
"""ODS has no error type, only localized display text: #N/A, #DIV/0!, #WERT! or Err:502."""
_ERROR_CELL = re.compile(
    rb'<table:table-cell(?P<attributes>(?:"[^"]*+"|[^"/>]++)*+)>\s*+'
    rb"(?><office:annotation\b.*?</office:annotation>\s*)?"
    + _ERROR_TEXT
    + rb"\s*</table:table-cell>",
    re.DOTALL,
)


def has_zip_signature(file: IO[bytes]) -> bool:
    """Check offset 0: `zipfile.is_zipfile` also accepts an .xls file that embeds a ZIP."""
    file.seek(0)
    return file.read(4) == b"PK\3\4"


def clear_error_cells(file: IO[bytes]) -> IO[bytes]:
    """Return a copy with empty cells for errors, or `file` if it is not ODS or has none."""
    workbook = file
    if has_zip_signature(file):
        with zipfile.ZipFile(file) as source:
            content = source.read(_CONTENT) if _CONTENT in source.namelist() else b""
            if re.search(_ERROR_TEXT, content):
                content = _ERROR_CELL.sub(_clear_cell, content)
                with zipfile.ZipFile(workbook := io.BytesIO(), "w") as copy:
                    for name in source.namelist():
                        copy.writestr(name, content if name == _CONTENT else source.read(name))
    workbook.seek(0)
    return workbook


def _clear_cell(cell: re.Match[bytes]) -> bytes:
    """Keep the repeat count. A string such as #TAG is an error only if LibreOffice marks it."""
    attributes = cell["attributes"]
    if b'value-type="string"' in attributes and b'value-type="error"' not in attributes:
        return cell[0]
    repeat = re.search(rb'table:number-columns-repeated="\d+"', attributes)
    return b"<table:table-cell %s/>" % (repeat[0] if repeat else b"")
