"""The report's tables of the folds, and of the contributions by period."""

from typing import Any

import numpy as np

from fsframe.selection.record import get_run_facts
from fsframe.selection.result import Result


def build_fold_table(result: Result) -> list[dict[str, str]]:
    """Return each fold's cells by title."""
    rows = []
    for number, fold in enumerate(get_run_facts(result).get("folds", ()), 1):
        row = {
            "Fold": str(number),
            "Training": _describe_rows(fold["train_rows"], fold.get("train_period")),
            "Test": _describe_rows(fold["test_rows"], fold.get("test_period")),
        }
        if "shared_subjects" in fold:
            row["Subjects in both"] = f"{fold['shared_subjects']:,}"
        rows.append(row)
    return rows


def build_period_table(result: Result) -> dict[str, Any] | None:
    """Return `titles`, and `rows` of (index, name, is_dropped, cells of text and signed shade)."""
    facts, table = result.facts.get("evidence", {}), result.columns
    records = facts.get("by_period", [])
    values = np.array([record["contribution"] for record in records], float)
    if not (scale := np.nan_to_num(abs(values)).max(initial=0)):
        return None
    decimals, rows = max(0, 2 - int(np.floor(np.log10(scale)))), []
    is_dropped = ~result.support[[record["column"] for record in records]]
    for i in np.lexsort((-np.nansum(values, axis=1), is_dropped)):
        texts = [
            f"{value:z.{decimals}f}".replace("-", "−").replace("nan", "") for value in values[i]
        ]
        shades, j = np.nan_to_num(values[i] / scale).round(2).tolist(), records[i]["column"]
        name = ("group" in table and table["group"][j]) or table["feature"][j]
        rows.append((j, name, is_dropped[i], [*zip(texts, shades, strict=True)]))
    titles = [str(first).replace(" ", "\n") for first, _ in facts["periods"]]
    return {"titles": titles, "rows": rows}


def _describe_rows(row_count: int, period: list[Any] | None) -> str:
    times = " to ".join(dict.fromkeys(map(str, period or ())))
    return f"{row_count:,} rows" + f"\n{times}" * bool(times)
