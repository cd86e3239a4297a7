"""Write a table of scores as LaTeX."""

from collections.abc import Iterable

import pandas as pd

_ESCAPES = str.maketrans(
    {character: f"\\{character}" for character in "&%$#_{}"}
    | {character: f"{{{character}}}" for character in "[]*"}  # else arguments of a preceding \\
    | {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}"}
    | {"<": r"\textless{}", ">": r"\textgreater{}", "|": r"\textbar{}"}
)


def format_latex_table(
    means: pd.DataFrame, deviations: pd.DataFrame, ranks: pd.DataFrame, digits: int, subject: str
) -> str:
    """Format a booktabs `tabular` from (data sets, selectors) frames. Omit NaN deviations."""

    def format_cell(dataset: str, selector: str) -> str:
        mean, deviation = means[selector][dataset], deviations[selector][dataset]
        if pd.isna(mean):
            return "--"
        text = f"{mean:z.{digits}f}"
        if ranks[selector][dataset] == ranks.min(axis=1)[dataset]:
            text = rf"\mathbf{{{text}}}"
        return f"${text}$" if pd.isna(deviation) else rf"${text} \pm {deviation:.{digits}f}$"

    lines = [
        rf"\begin{{tabular}}{{l{'r' * means.shape[1]}}}",
        r"\toprule",
        _format_row("Data set", map(_escape_text, means.columns)),
        r"\midrule",
        *(_format_row(name, [format_cell(name, s) for s in means.columns]) for name in means.index),
        r"\midrule",
        _format_row("Mean rank", [f"${rank:.2f}$" for rank in ranks.mean()]),
        r"\bottomrule",
        r"\end{tabular}",
        f"% Scores: {_escape_text(subject)}.",
    ]
    if missing_count := means.isna().to_numpy().sum():
        lines.append(f"% {missing_count} failed or undefined (--), and ranked last.")
    return "\n".join(lines) + "\n"


def _format_row(name: object, cells: Iterable[str]) -> str:
    return " & ".join([_escape_text(name), *cells]) + r" \\"


def _escape_text(name: object) -> str:
    return " ".join(str(name).split()).translate(_ESCAPES)
