"""The figure of a run with `interact_with`: effects at each arm or value of the modifier."""

import numpy as np
from matplotlib.axes import Axes

from fsframe.reporting.figures import style
from fsframe.selection.record import Decision
from fsframe.selection.result import Result

_MAX_INTERVALS = 24
_MIN_COLUMNS = 3  # shown even if they are not selected
_ROW_FRACTION = 0.6  # of a column's row, which its intervals take


def list_modified_columns(result: Result) -> list[int]:
    """Return the indices of the top-ranked columns to draw; none without a modifier."""
    if not (facts := result.facts.get("modifier")):
        return []
    table = result.columns
    ranked = [j for j in np.argsort(table["rank"]).tolist() if table["effect"][j] is not None]
    count = max(_MIN_COLUMNS, table["decision"].count(Decision.SELECTED))
    return ranked[: min(count, _MAX_INTERVALS // len(facts["values"]))]


def draw_modifier_effects(result: Result, ax: Axes) -> Axes:
    facts, table, top = result.facts["modifier"], result.columns, list_modified_columns(result)
    features, values = [table["feature"][j] for j in top], facts["values"]
    leading = dict(zip(table["feature"], table.get("contrast", ()), strict=False))
    records = {
        (record["feature"], record["at"]): record
        for record in result.effects_by_target
        if "contrast" not in record or record["contrast"] == leading.get(record["feature"])
    }
    rows, entries = np.arange(len(top)), []
    for k, value in enumerate(values):
        effect, low, high = (
            np.array([records[feature, value][f"effect{suffix}"] for feature in features], float)
            for suffix in ("", "_low", "_high")
        )
        y, color = rows + _ROW_FRACTION * ((k + 0.5) / len(values) - 0.5), style.get_color(k)
        ax.hlines(y, low, high, color, linewidth=1.3)
        [dots] = ax.plot(effect, y, style.get_marker(k), color=color, markersize=5)
        entries.append((dots, style.truncate_label(f"{facts['name']} = {value}", 30)))
    ax.axvline(0, color=style.CHARCOAL, linewidth=0.8)
    names = []
    for feature in features:
        record = records[feature, values[0]]
        parts = [
            feature,
            *(record[key] for key in ("level", "class", "contrast") if record.get(key)),
        ]
        names.append(" · ".join(map(str, parts)))
    labels = style.label_rows(ax, rows, names)
    for label, j in zip(labels, top, strict=True):
        if not result.support[j]:
            label.set_fontstyle("italic")
    style.link_labels(labels, top)
    ax.set_ylim(len(top) - 0.4, -0.6)
    style.add_legend(ax, entries)
    unit = facts["unit"][0].upper() + facts["unit"][1:]
    return style.finalize_axes(ax, f"Effects by {facts['name']}, with 95% intervals", unit)
