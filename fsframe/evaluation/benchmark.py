"""Compare selectors on many tables."""

from collections.abc import Mapping
from os import PathLike
from typing import Any

from fsframe.errors import FsframeError, InputError
from fsframe.evaluation.comparison import Comparison
from fsframe.evaluation.folds import compare
from fsframe.evaluation.labels import index_by_label
from fsframe.evaluation.selectors import make_selectors


def benchmark(
    tables: Mapping[str, tuple[Any, ...]],
    selectors: Any,
    *,
    checkpoint: str | PathLike[str] | None = None,
    **options: Any,
) -> Comparison:
    """Run `compare` on each table, and join the results.

    Parameters
    ----------
    tables
        By name, `(X, y)`; or `(X, y, overrides)`, with a mapping of that table's own `options`.
    selectors
        As `compare` takes its `recipes`.
    checkpoint
        A directory that keeps each finished fold of each selector on each table. A later call
        runs only what is new, changed or failed.
    **options
        For `compare`: `cv`, `scoring`, `models`, `random_state`, `n_jobs` and the others.

    Returns
    -------
    Comparison
        With one data set for each table.

    Examples
    --------
    >>> from sklearn.datasets import load_iris, load_wine
    >>> from sklearn.feature_selection import SelectKBest
    >>> from fsframe import benchmark
    >>> tables = {"iris": load_iris(return_X_y=True), "wine": load_wine(return_X_y=True)}
    >>> comparison = benchmark(tables, [SelectKBest(k=2)], cv=3, models=["knn"], n_jobs=1)
    >>> comparison.summary().loc["wine", "kept"].to_dict()
    {'SelectKBest': 2.0, 'all columns': 13.0}
    """
    if not isinstance(tables, Mapping) or not tables:
        raise InputError("tables: expected a non-empty mapping from names to (X, y)")
    arguments = index_by_label(tables, [_parse_table(*item) for item in tables.items()])
    shared = {"recipes": make_selectors(selectors), "checkpoint": checkpoint, **options}
    comparisons = []
    for name, table_arguments in arguments.items():
        try:
            comparisons.append(compare(name=name, **(shared | table_arguments)))
        except FsframeError as error:
            error.add_note(f"Raised for tables[{name!r}].")
            raise
    return Comparison.join(comparisons)


def _parse_table(name: str, entry: Any) -> dict[str, Any]:
    match entry:
        case [X, y]:
            return {"X": X, "y": y}
        case [X, y, {**overrides}]:
            return {"X": X, "y": y} | {str(key): value for key, value in overrides.items()}
    raise InputError(f"tables[{name!r}]: expected (X, y) or (X, y, overrides)")
