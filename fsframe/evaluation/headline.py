"""A comparison's headline: the best selector, which wins only if it is significantly better."""

from typing import Any

import pandas as pd

from fsframe.evaluation.selectors import BASELINE, COVARIATES
from fsframe.validation.intervals import ALPHA


def orient_scores(values: Any, metric: str) -> Any:
    """Negate a loss or a cost, so that greater is better."""
    return -values if metric in ("rmse", "kept", "seconds", "false_discovery") else values


def format_number(value: float) -> str:
    return "" if pd.isna(value) else f"{value:.3g}" if abs(value) < 1000 else f"{value:.0f}"


def format_interval(row: Any) -> str:
    mean, low, high = (format_number(row[key]) for key in ("mean", "low", "high"))
    return f"{mean} ({low} to {high})" if low else mean


def find_leader(scores: "pd.Series[float]", pairs: pd.DataFrame) -> tuple[str, list[str]]:
    """Return the best selector, and those that are not significantly worse."""
    leader, *others = scores.sort_values(ascending=False, kind="stable").index
    return leader, [other for other in others if not _is_significant(pairs, leader, other)]


def write_headline(
    dataset: str, scores: "pd.Series[float]", intervals: Any, pairs: pd.DataFrame, metric: str
) -> str:
    """`scores` are the oriented means of the selectors that did not fail."""
    leader, ties = find_leader(scores, pairs)
    rows = intervals.loc[leader]
    kept = round(rows.loc["kept", "mean"])
    score = f"{metric} {format_interval(rows.loc[metric])} from {kept} column{'s' * (kept != 1)}"
    if "false_discovery" in rows.index:
        score += f", at a false-discovery rate of {rows.loc['false_discovery', 'mean']:.3f}"
    text = f"{leader} wins, with {score}: significantly better than every other selector"
    if len(scores) == 1:
        text = f"{leader} has {score}"
    elif ties:
        text = f"no selector is clearly ahead: {leader} has {score}"
        text += f", not significantly better than {', '.join(ties)}"
    sentences = [f"On {dataset}, {text}."]
    for baseline, subject in ((BASELINE, "All columns"), (COVARIATES, "The covariates alone")):
        if (baseline, metric) in intervals.index:
            row, verdict = intervals.loc[(baseline, metric), :], "not significantly different"
            if _is_significant(pairs, leader, baseline):
                is_better = orient_scores(row["mean"], metric) > scores[leader]
                verdict = f"significantly {'better' if is_better else 'worse'}"
            sentences.append(f"{subject} give {format_interval(row)}, {verdict}.")
    return " ".join(sentences)


def _is_significant(pairs: pd.DataFrame, first: str, second: str) -> bool:
    is_pair = pairs["selector"].isin([first, second]) & pairs["other"].isin([first, second])
    return bool((pairs["p_value"][is_pair] < ALPHA).any())
