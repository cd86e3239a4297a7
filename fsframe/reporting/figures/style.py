"""Colours, axes, legends and label handling that all figures share."""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.text import Text
from matplotlib.ticker import FuncFormatter, LogLocator, MaxNLocator, NullLocator
from matplotlib.transforms import offset_copy

from fsframe.selection.text.formatting import format_number

# The Okabe-Ito palette, which is safe under the common forms of colour blindness.
BLUE = "#0072B2"
ORANGE = "#E69F00"
GREEN = "#009E73"
RED = "#D55E00"
PURPLE = "#CC79A7"
SKY = "#56B4E9"
GREY = "#999999"
CHARCOAL, LIGHT_GREY = "#333333", "#eeeeee"
_EXTRA_COLORS = ("#6A3D9A", "#8C6D31", CHARCOAL, "#F0E442", "#B2DF8A")  # for over six series
_COLORS = (BLUE, ORANGE, GREEN, PURPLE, SKY, RED, *_EXTRA_COLORS)
_MARKERS = "osD^vP<X>*"

LINK_ID_PREFIX = "column-"
"""Followed by a column's index, the `gid` of a label that is clickable in the report."""

NUMBER_FORMATTER = FuncFormatter(lambda value, _: format_number(round(value, 12)))


def create_axes() -> Axes:
    from matplotlib import pyplot

    return pyplot.subplots(layout="constrained")[1]


def get_color(index: int) -> str:
    return _COLORS[index % len(_COLORS)]


def get_marker(index: int) -> str:
    return _MARKERS[index % len(_MARKERS)]


def truncate_label(name: object, limit: int = 28) -> str:
    """Return `name` on one line of at most `limit` characters, eliding its middle."""
    text = "".join(c if c.isprintable() else "�" for c in " ".join(str(name).split()))
    return text if len(text) <= limit else f"{text[: limit // 2]}…{text[1 - limit // 2 :]}"


def label_rows(ax: Axes, positions: Iterable[float], names: Iterable[object]) -> list[Text]:
    """Label the rows from the top down."""
    labels = [truncate_label(name) for name in names]
    ax.set_yticks(list(positions), labels, fontsize="small", parse_math=False)
    ax.grid(axis="y", color=LIGHT_GREY)
    ax.set_axisbelow(True)
    ax.yaxis.set_inverted(True)
    return ax.get_yticklabels()


def link_labels(labels: Iterable[Text], columns: Iterable[int]) -> None:
    for label, column in zip(labels, columns, strict=True):
        label.set_gid(f"{LINK_ID_PREFIX}{column}")


def add_legend(ax: Axes, entries: Sequence[tuple[Any, str]] = (), **options: Any) -> None:
    """Add a legend below the x-axis, of (artist, label) pairs or else the labelled artists."""
    if not (entries := entries or [*zip(*ax.get_legend_handles_labels(), strict=True)]):
        return
    transform = offset_copy(ax.transAxes, ax.get_figure(root=True), y=-30, units="points")
    options |= {"loc": "upper center", "bbox_to_anchor": (0.5, 0), "bbox_transform": transform}
    options |= {"fontsize": "small", "frameon": False, "handletextpad": 0.4, "columnspacing": 1}
    artists, labels = zip(*entries, strict=True)
    legend = ax.legend(artists, labels, ncols=count_legend_columns(labels), **options)
    for text in legend.get_texts():
        text.set_parse_math(False)


def count_legend_columns(labels: Sequence[str]) -> int:
    return int(np.clip(66 // (max(map(len, labels)) + 5), 1, 5))


def set_count_axis(ax: Axes, counts: Iterable[float]) -> None:
    """Scale the x-axis for feature counts: logarithmic if they span over a factor of 30."""
    low, high = min(counts := list(counts)), max(counts)
    if high <= 30 * max(1, low):
        ax.xaxis.set_major_locator(MaxNLocator(7, steps=[1, 2, 5, 10], integer=True, min_n_ticks=1))
        margin = max(0.3, 0.05 * (high - low))
        ax.set_xlim(max(-0.3, low - margin), high + margin)
        return
    if low > 0:
        ax.set_xscale("log")
        ax.xaxis.set_major_locator(LogLocator(subs=(1, 2, 5) if high < 300 * low else (1,)))
    else:
        ax.set_xscale("symlog", linthresh=1, linscale=0.4)
        ax.set_xlim(-0.3, 1.5 * high)
    ax.xaxis.set_minor_locator(NullLocator())
    ax.xaxis.set_major_formatter(NUMBER_FORMATTER)


def finalize_axes(ax: Axes, title: str, xlabel: str = "", ylabel: str = "") -> Axes:
    # With y given, matplotlib does not measure the axes to place the title, which is slow.
    ax.set_title(truncate_label(title, 50), loc="left", y=1, pad=9, parse_math=False)
    ax.set_xlabel(truncate_label(xlabel, 58), parse_math=False)
    ax.set_ylabel(truncate_label(ylabel, 46), parse_math=False)
    ax.spines[["top", "right"]].set_visible(False)
    return ax
