"""An AnnData object or an .h5ad path in Python, read by the same code as on the command line."""

import sys
from collections.abc import Iterable
from os import PathLike
from pathlib import Path
from typing import Any

import attrs
import numpy as np
import pandas as pd
from scipy import sparse
from sklearn.model_selection import PredefinedSplit

from fsframe.data.arrays import Index
from fsframe.errors import InputError, format_items
from fsframe.inputs.cells.inference import Notify
from fsframe.inputs.files.dataset import read_dataset
from fsframe.inputs.files.formats import read_sheet
from fsframe.inputs.files.options import FileOptions
from fsframe.inputs.files.readers import wrap_parse_errors
from fsframe.inputs.files.readers.h5ad import build_sheet
from fsframe.inputs.files.sheet import Sheet
from fsframe.inputs.schemas import load_schema
from fsframe.inputs.study import Study, as_column_list


@attrs.frozen(eq=False)
class FitArguments:
    """`X` holds the genes, then the columns of `obs` that the design or `keep` names."""

    X: pd.DataFrame
    y: Any
    sample_weight: Any
    row_count: int  # including the excluded rows


def is_anndata(X: Any) -> bool:
    """Return whether `X` is an AnnData object or the path of a (compressed) .h5ad file."""
    if isinstance(X, str | PathLike):
        return ".h5ad" in map(str.lower, Path(X).suffixes[-2:])
    module = sys.modules.get("anndata")
    return module is not None and isinstance(X, module.AnnData)


def read_anndata(
    source: Any,
    y: Any,
    study: Study,
    notify: Notify,
    *,
    sample_weight: Any,
    groups: Any,
    keep: Any,
    schema: Any,
) -> FitArguments:
    """`y` and `sample_weight` are column names or arrays. `schema` is checked here."""
    sheet = _load_sheet(source, notify)
    target_names = _get_target_names(y, sheet.n_rows)
    weight_name = sample_weight if isinstance(sample_weight, str) else None
    column_names = [*as_column_list(keep), *(name for _, name in study.columns)]
    dataset = read_dataset(
        sheet,
        target_names,
        FileOptions(),
        notify,
        requested_names=[name for name in column_names if isinstance(name, str)],
        weight=weight_name,
        schema=schema and load_schema(schema),
    )
    is_positional = {
        "y": y is not None and not target_names,
        "sample_weight": sample_weight is not None and weight_name is None,
        "groups": groups is not None,
        "cv": isinstance(study.cv, PredefinedSplit | Iterable),
    }
    positional_parameters = [name for name in is_positional if is_positional[name]]
    if (excluded_count := sheet.n_rows - len(dataset.X)) and positional_parameters:
        raise InputError(
            f"{excluded_count} of {sheet.n_rows} rows have no target or no weight, and excluding "
            f"them would misalign {format_items(positional_parameters)}; subset the AnnData first"
        )
    obs_names = pd.Index(sheet.table[sheet.id].to_pylist())[dataset.X.index - 1]
    return FitArguments(
        dataset.X.set_axis(obs_names),
        dataset.y.set_axis(obs_names) if target_names else y,
        sample_weight if dataset.weights is None else dataset.weights.set_axis(obs_names),
        sheet.n_rows,
    )


def take_genes(adata: Any, positions: Index) -> Any:
    """Return an in-memory copy of `adata` with only the variables at `positions`."""
    subset = (adata.to_memory() if adata.isbacked else adata)[:, positions].copy()
    if adata.isbacked and subset.X is None:  # to_memory drops an X that it fails to read
        subset.X = _load_matrix(adata)[:, positions]
    return subset


def _load_matrix(adata: Any) -> Any:
    with wrap_parse_errors("AnnData"):
        if (matrix := adata.X) is None:
            raise InputError("The AnnData has X=None; assign one of its layers to X")
        matrix = matrix.to_memory() if hasattr(matrix, "to_memory") else matrix  # backed, sparse
        matrix = matrix.compute() if hasattr(matrix, "compute") else matrix  # Dask
        return matrix if sparse.issparse(matrix) else np.asarray(matrix)


def _load_sheet(source: Any, notify: Notify) -> Sheet:
    if isinstance(source, str | PathLike):
        sheet = read_sheet(Path(source), FileOptions(layer="X"), notify)
    else:
        sheet = build_sheet(_load_matrix(source), source.obs, source.var_names)
    if not (gene_names := pd.Index(sheet.matrix_names)).is_unique:
        raise InputError(
            f"var_names must be unique: {format_items(gene_names[gene_names.duplicated()])}. "
            "Call var_names_make_unique() on the AnnData"
        )
    return sheet


def _get_target_names(y: Any, row_count: int) -> list[str]:
    """Empty if `y` holds values: a list of strings with one for each row holds class labels."""
    if isinstance(y, list | tuple) and len(y) != row_count:
        return list(y) if all(isinstance(name, str) for name in y) else []
    return [y] if isinstance(y, str) else []
