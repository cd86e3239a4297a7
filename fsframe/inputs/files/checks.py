"""Validate a table from a file: finite values, and the user's schema if any."""

from typing import Any

import numpy as np
import pandas as pd

from fsframe.inputs.schemas import validate_frame

_BOOLEANS = ["true", "false", "0.0", "1.0"]


def list_text_columns(schema: Any) -> list[str]:
    """Return the columns that `schema` declares as text, so that 007 is not parsed as 7."""
    kinds = ("str", "object", "category")
    return [name for name, column in schema.columns.items() if str(column.dtype).startswith(kinds)]


def check_file(frame: pd.DataFrame, schema: Any) -> None:
    # Screen the whole frame at once: per-column checks take seconds on a wide table.
    floats = frame.select_dtypes(float)
    infinite_names = floats.columns[np.isinf(floats.to_numpy()).any(axis=0)]
    if schema:
        validate_frame(frame, _relax_schema_dtypes(schema, frame), "The table")
    if len(infinite_names):
        import pandera.pandas as pa

        finite = pa.Column(checks=pa.Check(np.isfinite, error="being finite"), nullable=True)
        finite_schema = pa.DataFrameSchema(dict.fromkeys(infinite_names, finite))
        validate_frame(frame[infinite_names], finite_schema, "The table")


def _relax_schema_dtypes(schema: Any, frame: pd.DataFrame) -> Any:
    """Check values instead of dtypes, since a text file stores no types."""
    import pandera.pandas as pa

    is_integer = pa.Check(lambda values: values % 1 == 0, error="being whole")
    is_boolean = pa.Check(
        lambda values: values.astype(str).str.lower().isin(_BOOLEANS), error="being true or false"
    )
    for name, column in schema.columns.items():
        if name not in frame or column.dtype is None:
            continue
        expected_dtype, actual_kind = str(column.dtype).lower(), frame[name].dtype.kind
        if "int" in expected_dtype and actual_kind == "f":
            schema = schema.update_column(name, dtype=float, checks=[*column.checks, is_integer])
        elif expected_dtype.startswith("bool") and actual_kind != "b":
            schema = schema.update_column(name, dtype=None, checks=[is_boolean])
        else:
            schema = schema.update_column(name, coerce=True)
    return schema
