"""Figures of what the filters measured: missing values and drift."""

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import PercentFormatter

from fsframe.reporting.figures import style
from fsframe.reporting.figures.evidence import get_numeric_column
from fsframe.selection.result import Result

_MAX_BARS = 20
_BAR_STYLES = {True: ("kept", style.BLUE, ""), False: ("dropped", style.GREY, "//")}


def list_largest(result: Result, name: str) -> list[int]:
    """Return the columns with the largest positive values of the detail `name`."""
    values = get_numeric_column(result, name)
    return [int(j) for j in np.argsort(-values, kind="stable")[:_MAX_BARS] if values[j] > 0]


def draw_missing_fractions(result: Result, ax: Axes) -> Axes:
    _draw_bars(result, "missing_fraction", ax)
    ax.xaxis.set_major_formatter(PercentFormatter(1))
    incomplete_count = np.count_nonzero(get_numeric_column(result, "missing_fraction") > 0)
    title = f"Incomplete columns: {incomplete_count:,}"
    return style.finalize_axes(ax, title, xlabel="Missing values")


def draw_drift(result: Result, ax: Axes) -> Axes:
    _draw_bars(result, "psi", ax)
    return style.finalize_axes(ax, "The largest drift", xlabel="Population stability index")


def _draw_bars(result: Result, name: str, ax: Axes) -> None:
    columns = np.array(list_largest(result, name))
    values = get_numeric_column(result, name)[columns]
    for is_kept, (label, color, hatch) in _BAR_STYLES.items():
        if len(rows := np.flatnonzero(result.support[columns] == is_kept)):
            ax.barh(rows, values[rows], color=color, hatch=hatch, label=label)
    names = [result.columns["feature"][j] for j in columns]
    style.link_labels(style.label_rows(ax, range(len(columns)), names), columns)
    style.add_legend(ax)
