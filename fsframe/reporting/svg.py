"""Render a figure for the report, as SVG with text elements."""

import io
import math
import re
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import attrs
import matplotlib.style
from markupsafe import Markup
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from fsframe.reporting.figures.style import CHARCOAL, LINK_ID_PREFIX, count_legend_columns

WIDTH = 5.2
"""In inches: narrow enough that the text stays legible when scaled to a phone."""

_STYLE = {
    "svg.fonttype": "none",  # so the browser finds fonts for any script
    "svg.hashsalt": "fsframe",
    "font.size": 10.5,
    "axes.titlesize": 11.5,
    "axes.titleweight": "bold",
    "axes.labelsize": 10,
    "axes.edgecolor": CHARCOAL,
    "axes.linewidth": 0.7,
    "xtick.labelsize": "small",
    "ytick.labelsize": "small",
}
_CHARACTER_WIDTH, _LINE_HEIGHT = 0.072, 0.18  # inches, of small text


@attrs.frozen
class SvgFigure:
    svg: Markup
    caption: str
    ax: Axes


@contextmanager
def apply_report_style() -> Iterator[None]:
    """Apply the report's matplotlib style, whatever the user's rcParams."""
    with matplotlib.style.context(["default", _STYLE]), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")
        yield


def render_svg(
    plot: Callable[..., Axes], caption: str, height: float = 3, **arguments: Any
) -> SvgFigure:
    """Render `plot(**arguments)` on axes that are `height` inches high."""
    figure, buffer = Figure((WIDTH, height + 1)), io.StringIO()
    ax = figure.add_axes((0.17, 0.5 / (height + 1), 0.78, height / (height + 1)))
    plot(ax=ax, **arguments)
    _set_margins(ax, figure, height)
    figure.savefig(buffer, format="svg", dpi=200)
    svg = buffer.getvalue()
    svg = svg[svg.index("<svg") :]
    svg = re.sub(r"<metadata>.*?</metadata>|<style.*?</style>", "", svg, flags=re.S)
    svg = re.sub(rf'<g id="{LINK_ID_PREFIX}(\d+)"', r'<g data-column="\1"', svg)
    svg = re.sub(r'<g id="\w+"', "<g", re.sub(r"\n *", " ", svg))
    svg = re.sub(r"(<text [^>]*?); font-family: [^;\"]*", r"\1", svg)
    return SvgFigure(Markup(svg), caption, ax)


def compute_axes_height(n_rows: float) -> float:
    """Return the height in inches of axes with `n_rows` labelled rows."""
    return max(1.3, 0.17 * n_rows)


def _set_margins(ax: Axes, figure: Figure, height: float) -> None:
    """Set margins from label lengths, since measuring the text would double the render time."""
    ticks = ax.yaxis.get_major_formatter().format_ticks(list(ax.yaxis.get_majorticklocs()))
    longest = max((_estimate_width(line) for tick in ticks for line in tick.split("\n")), default=0)
    left = 0.2 + _CHARACTER_WIDTH * longest + 0.3 * bool(ax.get_ylabel())
    bottom, top = 0.66, 0.36
    if legend := ax.get_legend():
        labels = [text.get_text() for text in legend.get_texts()]
        bottom += _LINE_HEIGHT * math.ceil(len(labels) / count_legend_columns(labels))
        legend.set_bbox_to_anchor((0.5, 0.01), figure.transFigure)
        legend.set_loc("lower center")
    figure.set_figheight(total := bottom + height + top)
    ax.set_position((left / WIDTH, bottom / total, 1 - (left + 0.2) / WIDTH, height / total))
    ax.xaxis.label.set_x(0.5 if left < 1.2 else 0.5 - 0.3 * left / (WIDTH - left))
    title_x = (0.1 - left) / (WIDTH - left - 0.2)
    ax.set_title(ax.get_title("left"), loc="left", x=title_x, y=1, pad=9, parse_math=False)


def _estimate_width(text: str) -> float:
    """Estimate a width in characters; capitals and East Asian characters are wider."""
    return sum(1.7 if c >= "\u2e80" else 1.2 if c.isupper() else 1 for c in text)
