"""The figure of each feature's held-out contribution."""

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator

from fsframe.errors import InputError
from fsframe.reporting.figures import style
from fsframe.reporting.figures.evidence import get_numeric_column
from fsframe.reporting.figures.scores import describe_scoring
from fsframe.selection.result import Result

_MAX_ADDED_ROWS = 5
_SERIES = {
    "loss_if_dropped": ("kept: loss if dropped", style.BLUE, style.BLUE),
    "gain_if_added": ("left out: gain if added", style.GREY, "white"),
}


def contributions(result: Result, ax: Axes | None = None, *, most: int = 20) -> Axes:
    """Plot the largest losses if dropped and gains if added, with their 95% intervals.

    Parameters
    ----------
    result
        Of the recipe prune.
    ax
        Where to draw; by default in a new figure.
    most
        The maximum number of kept columns or feature groups to show.

    Returns
    -------
    Axes
        The axes that were drawn on.
    """
    if not (rows := list_contribution_rows(result, most)):
        raise InputError("This result has no loss_if_dropped or gain_if_added; prune gives them")
    ax, (keys, indices, names) = ax or style.create_axes(), zip(*rows, strict=True)
    for key, (label, color, face) in _SERIES.items():
        if len(ys := np.flatnonzero(np.array(keys) == key)):
            value, low, high = (
                get_numeric_column(result, key + suffix)[np.array(indices)[ys]]
                for suffix in ("", "_low", "_high")
            )
            ax.hlines(ys, low, high, color, linewidth=1.3)
            ax.plot(value, ys, "o", color=color, mfc=face, markersize=5, label=label)
    ax.axvline(0, color=style.CHARCOAL, linewidth=0.8)
    style.link_labels(style.label_rows(ax, range(len(rows)), names), indices)
    ax.set_ylim(len(rows) - 0.4, -0.6)
    ax.xaxis.set_major_locator(MaxNLocator(4))
    ax.xaxis.set_major_formatter(style.NUMBER_FORMATTER)
    style.add_legend(ax)
    scoring, _ = describe_scoring(result.facts["held_out"]["scoring"])
    suffix = ", estimated" * (result.facts["evidence"]["source"] == "surrogate")
    return style.finalize_axes(
        ax, f"Leading contributions{suffix}", f"Change in held-out {scoring}"
    )


def list_contribution_rows(result: Result, most: int = 20) -> list[tuple[str, int, object]]:
    """Return the (table column, row index, name) of each row to plot. A feature group has one."""
    if "evidence" not in result.facts:
        return []
    table, rows = result.columns, []
    groups = table.get("group") or [None] * len(table["feature"])
    for key, count in zip(_SERIES, (most, _MAX_ADDED_ROWS), strict=True):
        values = get_numeric_column(result, key)
        order = np.argsort(-values, kind="stable")[: np.isfinite(values).sum()].tolist()
        distinct = [*{groups[j] or j: j for j in order}.values()][:count]
        rows += [(key, j, groups[j] or table["feature"][j]) for j in distinct]
    return rows
