"""Describe a validation from the folds that it used."""

from collections.abc import Sequence
from typing import Any

from fsframe.selection.text.formatting import format_count
from fsframe.validation import FoldFacts

_MAX_LISTED_FOLDS = 5  # of more, the paragraph gives the first and the last


def describe_folds(folds: Sequence[FoldFacts]) -> str:
    is_forward = all(fold.get("is_forward") for fold in folds)
    kind = "forward-chaining split" if is_forward else "split"
    sentence = f"Validation used {format_count(len(folds), kind)}"
    if all("shared_subjects" in fold for fold in folds):
        has_shared = any(fold["shared_subjects"] for fold in folds)
        sentence += f", with {'some subjects' if has_shared else 'no subject'} on both sides"
    if not is_forward:
        train = _describe_range(sorted(fold["train_rows"] for fold in folds), ",")
        test = _describe_range(sorted(fold["test_rows"] for fold in folds), ",")
        return f"{sentence}: training on {train} rows and testing on {test}."
    clauses = [
        f"training on {_describe_range(fold['train_period'])} ({fold['train_rows']:,} rows) and "
        f"testing on {_describe_range(fold['test_period'])} ({fold['test_rows']:,})"
        for fold in folds
    ]
    if len(clauses) > _MAX_LISTED_FOLDS:
        clauses = [f"first {clauses[0]}", f"last {clauses[-1]}"]
    return f"{sentence}: {'; '.join(clauses)}."


def _describe_range(ordered: Sequence[Any], format_spec: str = "") -> str:
    return " to ".join(dict.fromkeys(format(ordered[end], format_spec) for end in (0, -1)))
