"""Calendar effects in a time series. Times are seconds since the Unix epoch."""

import numpy as np
import pandas as pd

from fsframe import Index
from fsframe.kernels import Array
from fsframe_plugins.numerics.matrices import compute_between_ss
from fsframe_plugins.numerics.spectrum import Spectrum

DAY, YEAR = 86400, 365.2425 * 86400

_MAX_HOLIDAYS, _HOLIDAY_Z = 12, 3.7  # about 0.1 false holidays among 365 dates
_DST_ZONES = ("Europe/Paris", "America/New_York", "Australia/Sydney")
_DST_CHI2 = 20  # empirical: the improvement in fit that justifies shifting the times


def adjust_for_dst(times: Array, target: Array) -> Array:
    """Add daylight saving time to UTC times if that fits the target's daily cycle better."""
    if np.median(np.diff(times)) > 3600 or np.ptp(times) < 14 * DAY:
        return times
    dates, candidates = _to_datetime(times), [times]
    for zone in _DST_ZONES:
        local = dates.tz_localize("UTC").tz_convert(zone).tz_localize(None)
        offsets = (local - dates).total_seconds()
        candidates.append(times + np.asarray(offsets) - offsets.min())
    chi2 = [compute_between_ss((t // 3600 % 24).astype(np.intp), target) for t in candidates]
    return candidates[np.argmax(chi2)] if max(chi2) > chi2[0] + _DST_CHI2 else times


def flag_weekends(times: Array) -> Array:
    return np.asarray(_to_datetime(times).day_of_week > 4)[:, None]


def select_fields(times: Array, series: Array, log_alphas: Array) -> list[Index]:
    """Return the calendar fields that cycle twice and are significant in a standardized series."""
    dates, days, fields = _to_datetime(times), times // DAY, []
    last_of_month = np.isin(days, days[np.flatnonzero(np.diff(dates.month))])
    for values in (dates.hour, dates.day_of_week, dates.day, dates.month, last_of_month):
        df = len(np.unique(field := np.asarray(values, np.intp))) - 1
        if df and np.count_nonzero(np.diff(field)) > 2 * df:
            chi2 = np.array([compute_between_ss(field, column) for column in series.T])
            if (Spectrum(df, df).compute_log_p(chi2) < log_alphas).any():
                fields.append(field)
    return fields


def detect_holidays(times: Array, series: Array) -> Array:
    """Return indicators of the days or weeks of the year that are outliers in any series."""
    if np.ptp(times) < 1.5 * YEAR:
        return np.empty((len(times), 0))
    dates, daily = _to_datetime(times), np.median(np.diff(times)) < 4 * DAY
    date = np.asarray(32 * dates.month + dates.day if daily else (dates.day_of_year + 4) // 7)
    totals = np.abs([np.bincount(date, column) for column in series.T]).max(axis=0)
    z = totals / np.sqrt(np.maximum(np.bincount(date), 1))
    holidays = np.argsort(-z, kind="stable")[: min(_MAX_HOLIDAYS, np.count_nonzero(z > _HOLIDAY_Z))]
    return np.asarray(date[:, None] == holidays)


def _to_datetime(times: Array) -> pd.DatetimeIndex:
    return pd.DatetimeIndex(times.astype("datetime64[s]"))
