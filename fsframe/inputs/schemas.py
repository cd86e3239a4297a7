"""Check tables with pandera, and report all failures together."""

from os import PathLike
from pathlib import Path
from typing import Any

import pandas as pd

from fsframe.errors import InputError, RecipeError

_MAX_FAILURES = 50


def load_schema(schema: Any) -> Any:
    """Return a pandera schema from a schema, a model class, or a YAML or JSON file."""
    import pandera.pandas as pa

    if isinstance(schema, str | PathLike):
        try:
            return pa.DataFrameSchema.from_yaml(Path(schema).read_text(encoding="utf-8-sig"))
        except Exception as error:  # pandera propagates its parsers' errors
            raise RecipeError(
                f"schema: {schema} is not a pandera schema in YAML or JSON: {error}"
            ) from error
    if isinstance(schema, type) and issubclass(schema, pa.DataFrameModel):
        return schema.to_schema()
    if not isinstance(schema, pa.DataFrameSchema):
        raise RecipeError(
            f"schema: expected a pandera DataFrameSchema, model or file, got {schema!r}"
        )
    return schema


def validate_frame(frame: pd.DataFrame, schema: Any, table_name: str) -> None:
    """Raise one error that lists the failures by column and row. The frame is not changed."""
    from pandera.errors import SchemaErrors

    try:
        schema.validate(frame.copy(deep=False), lazy=True, inplace=True)
    except SchemaErrors as errors:
        cases = errors.failure_cases
        cases = cases.sort_values("column", key=lambda names: names.astype(str), kind="stable")
        lines = [_format_failure(case) for case in cases.head(_MAX_FAILURES).to_dict("records")]
        overflow = [f"… and {len(cases) - len(lines)} more"] if len(cases) > len(lines) else []
        heading = f"{table_name} fails {len(cases)} check(s):"
        raise InputError("\n  ".join([heading, *lines, *overflow])) from None


def _format_failure(case: dict[str, Any]) -> str:
    column = "" if pd.isna(case["column"]) else f"column {case['column']!r}"
    row = "" if pd.isna(case["index"]) else f"row {case['index']}"
    location = ", ".join(filter(None, [column, row])) or "the table"
    return f"{location}: {case['failure_case']!r} fails {case['check']}"
