"""Options for reading a file. Messages cite each by its command-line flag."""

from collections.abc import Sequence
from pathlib import Path

import attrs


@attrs.frozen(kw_only=True)
class FileOptions:
    """None lets the reader infer the value."""

    delimiter: str | None = None
    quote: str | None = None
    encoding: str | None = None
    skip_rows: int | None = None
    header: bool | None = None
    header_rows: int | None = None
    skip_footer: int | None = None
    sheet: str | None = None
    member: str | None = None
    layer: str | None = None
    decimal: str | None = None
    date_format: str | None = None
    missing: Sequence[str] = ()
    text: Sequence[str] = ()
    rename_duplicates: bool = False
    transpose: bool = False
    labels: Path | None = None
    id: str | None = None
    target: str | None = None
    """The first --target. Of several possible header rows, the one that contains it is used."""
    drop: Sequence[str] = ()
    """The columns of --drop, whose level orders need not be merged."""
