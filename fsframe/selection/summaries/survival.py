"""Kaplan-Meier curves, evaluated at times between which a reportable set of rows exits."""

from typing import Any

import numpy as np

from fsframe.data.arrays import Index
from fsframe.kernels import Array
from fsframe.selection.disclosure import MIN_SAMPLING_UNITS, is_reportable
from fsframe.selection.summaries.groups import make_rounder

_N_TIMES = 40
_Z = 1.959964  # the normal quantile of a two-sided 95% interval


def build_time_grid(time: Array) -> Array:
    """Return rounded times: half evenly spaced, and half at quantiles of `time`."""
    sorted_times = np.sort(time)
    last_time = sorted_times[max(0, len(sorted_times) - MIN_SAMPLING_UNITS)]
    fractions = np.linspace(0, 1, _N_TIMES // 2 + 1)[1:]
    quantile_times = sorted_times[(fractions * (len(sorted_times) - 1)).astype(int)]
    times = np.r_[last_time * fractions, quantile_times]
    return np.unique([*map(make_rounder(sorted_times), times)])


def estimate_kaplan_meier(
    time: Array, event: Array, weights: Array, grid: Array, subjects: Index | None
) -> dict[str, Any]:
    """Estimate the curve, with Greenwood's 95% log-log band. `at_risk` counts later rows."""
    times, time_index, exit_counts = np.unique(time, return_inverse=True, return_counts=True)
    at_risk = np.cumsum(np.bincount(time_index, weights)[::-1])[::-1]
    events = np.bincount(time_index, weights * event)
    squares = np.bincount(time_index, weights**2 * event)
    remaining_counts = len(time) - np.r_[0, np.cumsum(exit_counts)]
    steps, kept_times = [0], [0.0]
    for grid_time, step in zip(grid.tolist(), np.searchsorted(times, grid, "right"), strict=True):
        leaving_rows = np.flatnonzero((time_index >= steps[-1]) & (time_index < step))
        remaining_rows = np.flatnonzero(time_index >= step)
        if is_reportable(leaving_rows, subjects) and is_reportable(remaining_rows, subjects):
            steps.append(step)
            kept_times.append(grid_time)
    with np.errstate(divide="ignore", invalid="ignore"):
        survival = np.r_[1, np.cumprod(1 - events / at_risk)][steps]
        variance = np.r_[0, np.cumsum(squares / (at_risk * (at_risk - events)))][steps]
        power = np.exp(_Z * np.sqrt(variance) / np.log(survival))
    return {
        "n": len(time),
        "events": int(event.sum()),
        "time": kept_times,
        "at_risk": remaining_counts[steps],
        "share": survival.round(3),
        "low": (survival ** (1 / power)).round(3),
        "high": (survival**power).round(3),
    }
