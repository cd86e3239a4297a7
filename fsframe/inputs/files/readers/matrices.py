"""Matrices without names: NumPy, SciPy, MATLAB, Matrix Market and libsvm. The target is y."""

import io
import re
from collections.abc import Mapping
from contextlib import suppress
from typing import IO, Any

import attrs
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from scipy import sparse

from fsframe.errors import InputError, format_items
from fsframe.inputs.cells.inference import Notify
from fsframe.inputs.cells.patterns import match_regex
from fsframe.inputs.files.options import FileOptions
from fsframe.inputs.files.readers import wrap_parse_errors
from fsframe.inputs.files.sheet import Sheet
from fsframe.runtime.limits import require_memory

_ENTRY_PATTERNS = {
    "pattern": "",
    "integer": r"[-+]?\d+(\.0*)?",
    "real": r"[-+]?((\d+\.?\d*|\.\d+)(e[-+]?\d+)?|nan|inf(inity)?)",
}
"""The value of a Matrix Market entry, by the field in the file's banner."""


def read_numpy(file: IO[bytes], options: FileOptions, notify: Notify) -> Sheet:
    """Read arrays X and y, a sparse matrix, or one array, which is y if it is a vector."""
    with wrap_parse_errors("NumPy arrays without objects"):
        if isinstance(arrays := np.load(file), np.ndarray):
            arrays = {"y" if arrays.ndim == 1 else "X": arrays}
        if "format" in arrays and "X" not in arrays:
            file.seek(0)
            arrays = {"X": sparse.csr_array(sparse.load_npz(file))}
            arrays["X"].check_format()
        return _convert_arrays(arrays, options)


def read_matlab(file: IO[bytes], options: FileOptions, notify: Notify) -> Sheet:
    """Read variables X and Y, in either letter case. Y may be a cell array of strings."""
    from scipy.io import matlab

    with wrap_parse_errors("a MATLAB file"):
        if matlab.matfile_version(file)[0] == 2:
            raise InputError(
                "MATLAB's v7.3 format (HDF5) is not supported; save the file again with "
                "save('data.mat', 'X', 'Y', '-v7')"
            )
        variables = matlab.loadmat(file, spmatrix=False)
        arrays = {name: value for name, value in variables.items() if not name.startswith("__")}
        for name in "Xy":
            if name not in arrays and name.swapcase() in arrays:
                arrays[name] = arrays.pop(name.swapcase())
        if "X" not in arrays and (len(arrays) > 1 or "y" not in arrays):
            raise InputError(
                f"expected a matrix X and a vector Y, and found {format_items(arrays)}"
            )
        if "X" in arrays and arrays["X"].dtype.kind not in "biuf":
            raise InputError("X must be a matrix of real numbers")
        if sparse.issparse(arrays.get("y")):
            arrays["y"] = arrays["y"].toarray()
        elif "y" in arrays and (y := arrays["y"]).dtype == object:
            arrays["y"] = np.array([cell.item() if cell.size else None for cell in y.ravel()])
        return _convert_arrays(arrays, options)


def read_matrix_market(file: IO[bytes], options: FileOptions, notify: Notify) -> Sheet:
    """Read coordinate format as a sparse matrix, and array format as a dense one."""
    from scipy.io import mminfo, mmread

    content = file.read() + b"\n"
    with wrap_parse_errors("Matrix Market"):
        *_, layout, field, _ = mminfo(io.BytesIO(content))
        _check_entries(content, layout, field)
        return _build_sheet(mmread(io.BytesIO(content), spmatrix=False), pa.table({}), options)


def _check_entries(content: bytes, layout: str, field: str) -> None:
    """Reject malformed entries, which SciPy truncates to a valid prefix: 1,5 becomes 1."""
    if field not in _ENTRY_PATTERNS:
        raise InputError(f"the field must be one of {format_items(_ENTRY_PATTERNS)}, not {field!r}")
    indices = r"\d+\s+\d+(\s+|$)" if layout == "coordinate" else ""
    lines = pc.split_pattern(pa.array([content], pa.large_binary()), "\n").flatten()
    is_valid = match_regex(lines, rf"(?i)^\s*({indices}{_ENTRY_PATTERNS[field]})?\s*$")
    size_line_index = next(k for k, line in enumerate(lines) if re.match(rb"\s*\d", line.as_py()))
    for index in np.flatnonzero(~is_valid[size_line_index + 1 :])[:1] + size_line_index + 1:
        text = lines[index].as_py().decode(errors="replace").strip()[:60]
        raise InputError(f"line {index + 1} is not an entry of a {field!r} matrix: {text!r}")


def read_libsvm(file: IO[bytes], options: FileOptions, notify: Notify) -> Sheet:
    """Read index N as column xN, whether the file is zero-based or one-based."""
    from sklearn.datasets import load_svmlight_file

    with wrap_parse_errors("libsvm"):
        content = file.read()
        X, labels = load_svmlight_file(io.BytesIO(content), zero_based=True, multilabel=True)
        # scikit-learn's query_id=True takes quadratic time, and rejects text ids.
        query_ids = pa.array(re.findall(rb"(?m)^[^#:\n]*qid:([^#\s]*)", content), pa.string())
        with suppress(pa.ArrowInvalid):
            query_ids = query_ids.cast(pa.int64())
        if all(len(row_labels) == 1 for row_labels in labels):
            y = pa.array(np.ravel(labels))
        else:
            y = pa.array(labels, pa.list_(pa.float64())).cast(pa.list_(pa.int64()))
            notify("Some lines have several labels or none, so y is a list of tags (multilabel).")
    sheet = _build_sheet(sparse.csr_array(X), pa.table({"y": y}), options)
    if 0 < len(query_ids) < len(labels):
        notify(f"qid is ignored: only {len(query_ids)} of {len(labels)} lines have one.")
    elif len(query_ids):
        sheet = attrs.evolve(sheet, annotations=pa.table({"qid": query_ids}))
    if options.transpose or (X.indices == 0).any():
        return sheet
    return attrs.evolve(sheet, matrix=sheet.matrix[:, 1:], matrix_names=sheet.matrix_names[1:])


def _convert_arrays(arrays: Mapping[str, Any], options: FileOptions) -> Sheet:
    if "X" not in arrays and "y" not in arrays:
        raise InputError(f"expected a matrix X and a vector y, and found {format_items(arrays)}")
    if "y" in arrays and (y := arrays["y"]).size not in y.shape:
        raise InputError(f"y must be a vector; it has shape {y.shape}")
    table = pa.table({"y": arrays["y"].ravel()} if "y" in arrays else {})
    return _build_sheet(arrays["X"], table, options) if "X" in arrays else Sheet(table)


def _build_sheet(X: Any, table: pa.Table, options: FileOptions) -> Sheet:
    X = X.T if options.transpose else X
    if X.ndim != 2 or (table.num_columns and table.num_rows != X.shape[0]):
        raise InputError(f"X must be a matrix with a row for each y; it has shape {X.shape}")
    require_memory(2000 * X.shape[1], f"Reading {X.shape[1]} columns", "use fewer")
    names = [f"x{j}" for j in range(X.shape[1])]
    if X.dtype.kind not in "biuf":
        return Sheet(pa.table([*X.T, *table.columns], [*names, *table.column_names]))
    return Sheet(table, matrix=X.tocsr() if sparse.issparse(X) else X, matrix_names=names)
