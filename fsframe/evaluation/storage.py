"""A comparison's tables, and its file format."""

import json
from collections.abc import Mapping
from typing import Any

import pandas as pd

from fsframe.errors import InputError, format_items
from fsframe.selection.feature_names import decode_name, encode_name

FORMAT = 1
KEYS = ["dataset", "selector"]
SPREAD_KEYS = [*KEYS, "other", "model", "metric"]
"""`other` is that of a difference; no `model` stands for the mean over the models."""

_COLUMNS = {
    "table": [*KEYS, "fold", "model", "metric", "value"],
    "chosen": [*KEYS, "feature", "share", "rank"],
    "failures": [*KEYS, "fold", "error"],
    "spreads": [*SPREAD_KEYS, "variance", "df", "size"],
    "curves": [*KEYS, "model", "curve", "x", "y", "rows"],
}
_TYPES = {"fold": "Int64", "rows": "Int64"} | dict.fromkeys(
    ["value", "share", "rank", "variance", "df", "size", "x", "y"], "float64"
)
_OPTIONAL_FIELDS = ("scoring", "positive", "spreads", "curves", "studies")
"""The fields that the first files of this format lack."""


def as_table(name: str, records: Any) -> pd.DataFrame:
    """Build one of a comparison's tables from tuples or mappings."""
    frame = pd.DataFrame(records, columns=_COLUMNS[name])
    if "feature" in frame:  # type inference would convert the names 1 and None to 1.0 and NaN
        names = pd.DataFrame(records, columns=_COLUMNS[name], dtype=object)["feature"]
        frame["feature"] = names if len(set(map(type, names))) > 1 else frame["feature"]
    return frame.astype({column: _TYPES[column] for column in frame if column in _TYPES})


def filter_rows(rows: pd.DataFrame, subject: str, **filters: str | None) -> pd.DataFrame:
    """Return the rows that match `filters`, in which None means the column's first value."""
    if rows.empty:
        raise InputError(f"This comparison holds no {subject}")
    for key, value in filters.items():
        if value is not None and value not in (available := rows[key].dropna().unique().tolist()):
            problem = f"This comparison has no {subject} for the {key} {value!r}"
            raise InputError(
                f"{problem}, only for {format_items(available, 20)}" if available else problem
            )
        rows = rows[rows[key] == (rows[key].iloc[0] if value is None else value)]
    return rows


def write_document(parts: Mapping[str, Any]) -> str:
    def to_records(part: Any) -> Any:
        if not isinstance(part, pd.DataFrame):
            return part
        if "feature" in part:
            names = encode_name(part["feature"].tolist())
            part = part.assign(feature=pd.Series(names, part.index, object))
        return part.astype(object).where(part.notna(), None).to_dict("records")

    document = {"format": FORMAT} | {name: to_records(part) for name, part in parts.items()}
    return json.dumps(document, indent=1, ensure_ascii=False, default=str)


def read_fields(text: str | bytes) -> dict[str, Any]:
    """Parse the fields of a `Comparison`."""
    try:
        document = json.loads(text)
        if (version := document["format"]) == FORMAT:
            for record in document["chosen"]:
                record["feature"] = decode_name(record["feature"])
            names = ["table", "chosen", "failures", "recipes", "seed", "notices"]
            names += [name for name in _OPTIONAL_FIELDS if name in document]
            return {n: as_table(n, document[n]) if n in _COLUMNS else document[n] for n in names}
    except (LookupError, TypeError, ValueError) as error:
        raise InputError(f"This is not a whole fsframe comparison: {error!r}") from error
    raise InputError(
        f"This comparison has format {version!r}; upgrade fsframe, which reads {FORMAT}"
    )
