"""SPSS, Stata and SAS files. User-defined missing values are read as missing."""

from functools import partial
from typing import IO, Any

import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from fsframe.inputs.cells.inference import Notify
from fsframe.inputs.files.options import FileOptions
from fsframe.inputs.files.readers import wrap_parse_errors
from fsframe.inputs.files.sheet import Sheet

FORMATS = {
    ".sav": ("SPSS", "read_sav"),
    ".zsav": ("SPSS", "read_sav"),
    ".por": ("SPSS", "read_por"),
    ".dta": ("Stata", "read_dta"),
    ".sas7bdat": ("SAS", "read_sas7bdat"),
    ".xpt": ("SAS", "read_xport"),
}
_MICROSECONDS_PER_TICK = {"SPSS": 1e6, "SAS": 1e6, "Stata": 1e3}
_PERIOD_FORMATS = [f"{name}{width}" for name in ("QYR", "MOYR", "WKYR") for width in range(4, 41)]
"""SPSS's date formats that pyreadstat leaves as seconds."""


def read_file(suffix: str, file: IO[bytes], options: FileOptions, notify: Notify) -> Sheet:
    import pyreadstat

    package, function_name = FORMATS[suffix]
    kwargs: dict[str, Any] = {"encoding": options.encoding} if options.encoding else {}
    kwargs["extra_date_formats"] = _PERIOD_FORMATS
    with wrap_parse_errors(f"a file of {package}"):
        read_frame = partial(getattr(pyreadstat, function_name), file, **kwargs)
        frame, metadata = read_frame()
        columns = _convert_columns(frame, metadata)
        # pyreadstat reduces every time format modulo 24 hours, so read the stored numbers again.
        time_names = [n for n in frame if pd.api.types.infer_dtype(frame[n].dropna()) == "time"]
        if time_names:
            file.seek(0)
            stored = read_frame(usecols=time_names, disable_datetime_conversion=True)
            for name, column in _convert_columns(*stored).items():
                columns[name] = _convert_times(column, _MICROSECONDS_PER_TICK[package])
        return Sheet(pa.table(columns))


def _convert_columns(frame: pd.DataFrame, metadata: Any) -> dict[Any, pa.Array]:
    labels, measures = metadata.variable_value_labels, metadata.variable_measure
    return {
        name: _apply_labels(column, labels.get(name) or {}, measures.get(name))
        for name, column in frame.items()
    }


def _convert_times(ticks: pa.Array, microseconds_per_tick: float) -> pa.Array:
    """Return times of day if all values are in [0, 24 hours), else durations. Labels stay."""
    if pa.types.is_dictionary(ticks.type):
        return ticks
    microseconds = pc.round(pc.multiply(ticks, microseconds_per_tick)).cast(pa.int64())
    is_time_of_day = 0 <= pc.min(microseconds).as_py() <= pc.max(microseconds).as_py() < 86_400e6
    return microseconds.cast(pa.time64("us") if is_time_of_day else pa.duration("us"))


def _apply_labels(column: "pd.Series[Any]", labels: dict[Any, str], measure: str | None) -> Any:
    """Return categories if every value has a distinct label; otherwise ignore the labels."""
    values = sorted(column.dropna().unique()) if labels else []
    used_labels = {labels[value] for value in values if value in labels}
    if used_labels and len(used_labels) == len(values) and measure != "scale":
        levels = pd.Categorical(column, values, ordered=measure == "ordinal")
        return pa.array(levels.rename_categories(labels))
    return pa.array(column, from_pandas=True)
