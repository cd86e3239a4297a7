"""AnnData: the columns are the variables of one layer, and `obs` annotates the rows."""

import warnings
from collections.abc import Iterable
from typing import IO, Any

import pandas as pd
import pyarrow as pa
from scipy import sparse

from fsframe.errors import InputError, format_items, suggest_choice
from fsframe.inputs.cells.inference import Notify
from fsframe.inputs.files.names import match_names
from fsframe.inputs.files.options import FileOptions
from fsframe.inputs.files.readers import wrap_parse_errors
from fsframe.inputs.files.sheet import TEXT, Sheet
from fsframe.runtime.extras import require


def read_h5ad(file: IO[bytes], options: FileOptions, notify: Notify) -> Sheet:
    require("anndata")
    if options.transpose:
        raise InputError("--transpose: the rows of an AnnData file are always its samples")
    with wrap_parse_errors("AnnData"), warnings.catch_warnings(action="ignore"):
        import h5py
        from anndata.io import read_elem

        with h5py.File(file, "r") as store:
            paths = {"X": "X", "raw": "raw/X"}
            paths |= {name: f"layers/{name}" for name in store.get("layers", ())}
            paths = {name: path for name, path in paths.items() if path in store}
            if (layer := options.layer or "X") not in paths:
                raise InputError(f"--layer: there is no {layer!r}; {suggest_choice(layer, paths)}")
            if options.layer is None and len(paths) > 1:
                notify(f"X is read; --layer chooses among {format_items(paths)}.")
            X, obs = read_elem(store[paths[layer]]), read_elem(store["obs"])
            var_names = read_elem(store["raw/var" if paths[layer] == "raw/X" else "var"]).index
        return build_sheet(X, obs, var_names)


def build_sheet(matrix: Any, obs: pd.DataFrame, var_names: Iterable[Any]) -> Sheet:
    """Store `obs_names` in the id column, named to clash with no gene or `obs` column."""
    gene_names, obs_names = list(map(str, var_names)), pa.array(map(str, obs.index), TEXT)
    annotations = {str(name): _convert_annotation(column) for name, column in obs.items()}
    id_name = str(obs.index.name or "sample")
    # anndata requires a column that has the name of the index to have its values too.
    if id_name in gene_names or (not obs.index.name and match_names(id_name, annotations)):
        id_name = "obs_names"
    return Sheet(
        pa.table({id_name: obs_names}),
        matrix=sparse.csr_array(matrix) if sparse.issparse(matrix) else matrix,
        matrix_names=gene_names,
        annotations=pa.table(annotations),
        id=id_name,
    )


def _convert_annotation(column: "pd.Series[Any]") -> pa.Array:
    try:
        return pa.array(column, from_pandas=True)
    except (pa.ArrowException, TypeError):  # in memory, a column may hold any Python objects
        return pa.array(column.astype("string"), from_pandas=True)
