"""Reduce a new table to the columns that a fit has kept."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from os import PathLike
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse
from sklearn.utils import check_array

from fsframe.data.arrays import Index, Mask
from fsframe.errors import InputError, format_items
from fsframe.inputs.anndata import is_anndata, take_genes
from fsframe.inputs.columns import get_column_names, is_frame, take_columns
from fsframe.inputs.files.annotations import OBS_PREFIX, VAR_PREFIX
from fsframe.inputs.streams.lazy import get_lazy_names, is_lazy, take_lazy_columns
from fsframe.selection.migrations import check_names_are_unambiguous

PRESERVE_VALUES = {"accept_sparse": ["csr", "csc"], "dtype": None, "ensure_all_finite": False}
"""Options under which scikit-learn's array validation changes no value or dtype."""


def take_selected_columns(
    X: Any, features: Sequence[Any], support: Mask, named: bool | None, role: str = "selected"
) -> Any:
    """Return the kept columns in the fit's order: by name if both have names, else by index.

    `features` are all the fit's columns. `named` is None if a stored result does not tell. `role`
    describes the kept columns in the error for an absent one.
    """
    kept = np.flatnonzero(support)
    take_function: Callable[[Any, Index], Any]
    if is_anndata(X):
        return take_genes(X, _find_genes(X, features, kept, named))
    if is_row(X):
        names, take_function = [*X.keys()], _take_entries
    elif is_lazy(X):
        names, take_function = get_lazy_names(X), take_lazy_columns
    elif is_frame(X):
        names, take_function = get_column_names(X).tolist(), take_columns
    else:
        try:
            X = check_array(X, **PRESERVE_VALUES)
        except ValueError as error:
            raise InputError(str(error)) from error
        _check_width(X.shape[1], len(features), "An array has no names")
        return X[:, kept]
    if named is False:
        _check_width(len(names), len(features), "The fit saw an array without names")
        return take_function(X, kept)
    indices = find_columns([features[j] for j in kept.tolist()], names, features, role)
    if named is None and (indices != kept).any():
        check_names_are_unambiguous(features, names)
    return take_function(X, indices)


def is_row(X: Any) -> bool:
    """Return whether X is one row by name. SciPy's dok format is a dict too."""
    return isinstance(X, Mapping | pd.Series) and not sparse.issparse(X)


def convert_row_to_frame(row: Any) -> pd.DataFrame:
    return pd.DataFrame([dict(row)])


def _take_entries(row: Any, indices: Index) -> Any:
    if isinstance(row, pd.Series):
        return row.iloc[indices]
    return dict(map([*row.items()].__getitem__, indices))


def _find_genes(adata: Any, features: Sequence[Any], kept: Index, named: bool | None) -> Index:
    """Return the positions in `var` of the kept features, except those that are in `obs`."""
    if isinstance(adata, str | PathLike):
        raise InputError("transform takes no path; pass anndata.read_h5ad(path)")
    if named is False:
        _check_width(adata.n_vars, len(features), "The fit saw an array without names")
        return kept
    gene_names = adata.var_names.tolist()
    obs_columns = {*adata.obs, *(f"{OBS_PREFIX}{name}" for name in adata.obs)} - set(gene_names)
    aliases = {f"{VAR_PREFIX}{name}": name for name in gene_names}
    kept_names = [features[j] for j in kept.tolist()]
    kept_genes = [aliases.get(name, name) for name in kept_names if name not in obs_columns]
    return find_columns(kept_genes, gene_names, features)


def find_columns(
    requested: Sequence[Any],
    names: Sequence[Any],
    features: Sequence[Any] = (),
    role: str = "selected",
) -> Index:
    """Return the index in `names` of each requested column, which must occur exactly once.

    Files and JSON turn names into text, so 7 also finds "7", unless `features` has both.
    """
    exact = _index_names(names)
    matches = [exact.get(name, []) for name in requested]
    if not all(matches):
        feature_set, by_text = set(features), _index_names(map(_format_name, names))
        matches = [
            hits or [j for j in by_text.get(_format_name(name), []) if names[j] not in feature_set]
            for name, hits in zip(requested, matches, strict=True)
        ]
    if absent := [name for name, hits in zip(requested, matches, strict=True) if not hits]:
        raise InputError(
            f"The table lacks {len(absent)} {role} column(s): {format_items(absent, 50)}"
        )
    if repeated := [name for name, hits in zip(requested, matches, strict=True) if len(hits) > 1]:
        raise InputError(f"Column names must differ; repeated: {format_items(repeated)}")
    return np.array([hits[0] for hits in matches], np.intp)


def _index_names(names: Iterable[Hashable]) -> dict[Hashable, list[int]]:
    indices = defaultdict(list)
    for j, name in enumerate(names):
        indices[name].append(j)
    return indices


def _format_name(name: Any) -> str:
    """Format a pandas column name as Arrow and polars do."""
    return str(tuple(map(_format_name, name)) if isinstance(name, tuple) else name)


def _check_width(width: int, expected: int, cause: str) -> None:
    if width != expected:
        raise InputError(
            f"{cause}, so columns are taken by position: all {expected} are needed, not {width}"
        )
