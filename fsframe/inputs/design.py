"""Read the study design: subjects, strata, time order and cross-validation splits."""

import re
from collections.abc import Iterable, Sequence
from datetime import timedelta
from numbers import Integral
from typing import Any

import attrs
import numpy as np
import pandas as pd
from sklearn.model_selection import PredefinedSplit

from fsframe.data.arrays import Index
from fsframe.data.data import Data
from fsframe.data.design import BlockPartition, Design
from fsframe.data.target import Target, Task
from fsframe.errors import InputError, RecipeError
from fsframe.inputs.columns import as_numbers, as_seconds
from fsframe.inputs.dependence import is_autocorrelated
from fsframe.inputs.duplicates import find_duplicate_rows
from fsframe.kernels import Array

_SPLIT_ORDER = {"train": 0, "val": 1, "valid": 1, "validation": 1, "test": 2}


def read_design(
    role_columns: Sequence[tuple[str, "pd.Series[Any]"]], target: Target, cv: Any, gap: Any = None
) -> Design:
    """`role_columns` pairs each column of group_by, stratify_by and order_by with its role."""
    groups, strata = (
        _factorize_columns([column for role, column in role_columns if role == name])
        for name in ("group_by", "stratify_by")
    )
    y, times = target.values, dict(role_columns).get("order_by")
    order, seconds = (None, None) if times is None else encode_times(times)
    if groups is not None and groups.max() == 0:
        raise InputError("group_by: all rows belong to one group, so none can be held out")
    if order is not None and order.min() == order.max():
        raise InputError("order_by: all rows have the same value, which gives no order")
    if strata is not None and target.task != Task.NONE and not _is_varying_within(strata, y):
        raise InputError(
            "stratify_by: the strata determine the target, so no column's effect can be told "
            "from theirs"
        )
    paired = groups is not None and _is_varying_within(groups, y)
    design = Design(len(y), groups, strata, order, paired, cv, seconds)
    return attrs.evolve(
        design,
        times=None if times is None else times.array,
        gap_ends=None if gap is None else _find_gap_ends(design, gap),
    )


def infer_design(data: Data, index: "pd.Index[Any]") -> tuple[Data, list[str]]:
    """Infer `order_by` from a date index, or groups from duplicate rows, with a notice."""
    design = data.table.design
    hint = "Set infer_design=False (--no-infer-design) if that is wrong."
    if design.groups is not None:
        return data, []
    has_dates = isinstance(index, pd.DatetimeIndex | pd.PeriodIndex) and design.order is None
    if has_dates and index.is_unique and not index.hasnans:
        order, seconds = encode_times(index.to_series())
        if is_autocorrelated(data, np.argsort(order)):
            notice = "The target is autocorrelated, so the date index is taken as order_by."
            design = attrs.evolve(
                design, order=order, seconds=seconds, inferred=True, times=index.array
            )
            return data.under(design), [f"{notice} {hint}"]
    if (row_ids := find_duplicate_rows(data.take(np.flatnonzero(~data.forced)))) is not None:
        notice = (
            f"{len(row_ids) - row_ids.max() - 1} of {len(row_ids)} rows are exact copies of "
            "others. Tests count each once, and folds keep them together."
        )
        design = attrs.evolve(design, groups=row_ids, inferred=True)
        return data.under(design), [f"{notice} {hint}"]
    return data, []


def read_cv(cv: Any, n_rows: int) -> Any:
    """Return a fold count, a splitter, or a list of splits; a generator is consumed."""
    if isinstance(cv, PredefinedSplit):  # tied to row positions, so it must support subsetting
        if len(cv.test_fold) != n_rows:
            raise InputError(f"cv: it has {len(cv.test_fold)} entries for {n_rows} rows")
        cv = cv.split()
    if cv is None or (hasattr(cv, "split") and not isinstance(cv, str)):
        return cv
    if isinstance(cv, Integral) and int(cv) >= 2:
        if int(cv) > n_rows:
            raise InputError(f"cv: {cv} folds need as many rows, and there are {n_rows}")
        return int(cv)
    if not isinstance(cv, Iterable) or isinstance(cv, str):
        raise RecipeError(f"cv: expected 2 or more folds, a splitter or splits, got {cv!r}")
    rows = np.arange(n_rows)
    try:
        splits = [(rows[np.asarray(train)], rows[np.asarray(test)]) for train, test in cv]
    except (IndexError, TypeError, ValueError) as error:
        raise InputError(f"cv: expected pairs of training and test rows: {error}") from error
    if not splits:
        raise InputError("cv: there are no splits; a generator can be read only once")
    return splits


def _find_gap_ends(design: Design, gap: Any) -> Index:
    """Return the last time within `gap` of each row: a count of distinct times, or a duration."""
    if design.order is None:
        raise RecipeError("gap: it separates earlier from later rows, so it needs order_by")
    if not isinstance(design.cv, int | None):
        raise RecipeError("gap: it cannot change the splits of cv; give cv as a number of folds")
    times, first_rows, ranks = np.unique(design.order, return_index=True, return_inverse=True)
    if str(gap).isdecimal():
        return np.asarray(times[np.minimum(ranks + min(int(gap), len(times)), len(times) - 1)])
    duration = _read_duration(gap)
    if design.seconds is None:
        raise RecipeError(f"gap: {gap!r} needs dates in order_by; give a number of distinct times")
    seconds = np.maximum.accumulate(design.seconds[first_rows])  # local time can step back
    return np.asarray(times[seconds.searchsorted(seconds + duration, "right") - 1][ranks])


def _read_duration(gap: Any) -> float:
    """Return seconds. pandas would read a number without a unit as nanoseconds."""
    has_unit = isinstance(gap, timedelta | np.timedelta64) or re.search("[A-Za-z:]", str(gap))
    duration = pd.to_timedelta(gap, errors="coerce") if has_unit and np.ndim(gap) == 0 else pd.NaT
    if not duration >= pd.Timedelta(0):
        raise RecipeError(
            f"gap: expected a number of distinct times or a duration such as '28D', got {gap!r}"
        )
    return float(duration.total_seconds())


def _factorize_columns(columns: Sequence["pd.Series[Any]"]) -> Index | None:
    """Return a code for each combination of the columns' values."""
    combined = None
    for column in columns:
        codes, levels = pd.factorize(column, use_na_sentinel=False)
        combined = codes if combined is None else pd.factorize(combined * len(levels) + codes)[0]
    return combined


def encode_times(column: "pd.Series[Any]") -> tuple[Index, Array | None]:
    """Return integers in time order, and for dates the local time in seconds.

    Numeric times keep their spacing, so that a missing week does not shift the seasonal phase.
    """
    if (numbers := as_numbers(column)) is None:
        if (splits := column.astype(str).str.lower().map(_SPLIT_ORDER)).notna().all():
            return np.asarray(splits, np.intp), None
        dates = pd.to_datetime(column.astype(str), format="ISO8601", errors="coerce", utc=True)
        if dates.isna().any():
            raise InputError(
                "order_by: expected numbers or dates such as 2024-01-31 (or 'train' and 'test'), "
                f"got {column[dates.isna()].iloc[0]!r}; convert other formats with pd.to_datetime"
            )
        local = column.astype(str).str.replace(r"(Z|[+-]\d\d:?\d\d)$", "", regex=True)
        local_dates = pd.to_datetime(local, format="ISO8601", utc=True)
        return encode_times(dates)[0], as_seconds(local_dates)
    ranks, halves = np.unique(numbers, return_inverse=True)[1], numbers / 2 - numbers.min() / 2
    if (seconds := as_seconds(column)) is not None or not 0 < halves.max() < np.inf:
        return ranks, seconds
    if halves.max() < 2**30 and not (numbers % 1).any():
        return (2 * halves).astype(np.intp), None
    return ranks + (halves / halves.max() * 2**40).astype(np.intp), None


def _is_varying_within(groups: Index, y: Array) -> bool:
    return len(BlockPartition.from_keys(groups, *y.reshape(len(y), -1).T).sizes) > len(
        np.unique(groups)
    )
