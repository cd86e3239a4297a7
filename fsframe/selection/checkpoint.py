"""Hash everything that a run's result depends on, and open its checkpoint."""

import hashlib
import pickle
from collections.abc import Iterator
from os import PathLike
from pathlib import Path
from tempfile import TemporaryFile
from typing import Any

import attrs
import joblib
import numpy as np
import pandas as pd

from fsframe.config.assembly import assemble_plan
from fsframe.config.registry import get_registry
from fsframe.contracts.protocols import PROTOCOLS
from fsframe.contracts.stash import Checkpoint
from fsframe.data.data import Data
from fsframe.data.stream import Rows
from fsframe.data.table import Table
from fsframe.engine.plan import Plan
from fsframe.errors import InputError, RecipeError
from fsframe.kernels import Array
from fsframe.selection.code_digest import hash_code
from fsframe.selection.nesting import NestingMixin

_EXECUTION_PARAMETERS = ("n_jobs", "verbose", "checkpoint")  # they do not affect the selection


def open_checkpoint(
    directory: str | PathLike[str], plan: Plan, data: Data, seed: int | None
) -> Checkpoint:
    """Return this run's checkpoint, with a notice if the files in `directory` do not match it."""
    components = attrs.astuple(plan, recurse=False)
    parameters = [*flatten_parameters(components), *flatten_parameters(data.table.design.cv)]
    plugins = [get_registry().find_plugin(value) for value in parameters if isinstance(value, type)]
    packages = [plugin.package for plugin in plugins if plugin]
    run_hash = _hash_run(components, data, seed)
    code_hash = hash_code([*parameters, packages], source_classes=map(type, components))
    checkpoint = Checkpoint(make_writable_directory(directory), run_hash, code_hash)
    checkpoint.check_existing_files()
    return checkpoint


def make_writable_directory(directory: str | PathLike[str]) -> Path:
    """Create `directory`, and fail before any work if it is not writable."""
    try:
        Path(directory).mkdir(parents=True, exist_ok=True)
        with TemporaryFile(dir=directory, buffering=0) as probe:
            probe.write(bytes(4096))
    except (OSError, TypeError) as error:
        raise InputError(f"checkpoint: cannot write to {directory}: {error}") from error
    return Path(directory)


def _hash_run(components: tuple[Any, ...], data: Data, seed: int | None) -> str:
    """Hash the values, target, weights, design, parameters and seed."""
    digest = hashlib.sha256()
    for array in _iter_table_arrays(data.table):
        digest.update(np.ascontiguousarray(array).data)
    if data.stream:
        digest.update(data.stream.reduce(_hash_rows, _merge_hashes, keyed=True))
    inputs = [data.table.categorical, data.y, data.n_classes, data.weights, data.forced]
    inputs += [data.covariates, data.kind, data.feature_groups, data.labels, data.positive, seed]
    inputs += attrs.astuple(data.hypothesis)
    design = attrs.astuple(data.table.design, recurse=False)
    parameters = flatten_parameters(components)
    settings = [p.__qualname__ if isinstance(p, type) else p for p in parameters]
    try:
        for value in (*inputs, *design, *settings):
            digest.update(joblib.hash(value).encode())
    except (AttributeError, TypeError, pickle.PicklingError) as error:
        raise RecipeError(f"checkpoint: a parameter cannot be hashed: {error}") from error
    return digest.hexdigest()[:32]


def _hash_rows(rows: Rows) -> bytes:
    digest = hashlib.sha256()
    for array in rows:
        digest.update(b"none" if array is None else np.ascontiguousarray(array).data)
    return digest.digest()


def _merge_hashes(first: bytes, second: bytes) -> bytes:
    return hashlib.sha256(first + second).digest()


def _iter_table_arrays(table: Table) -> Iterator[Array]:
    """Yield the values, and the names, dtypes and text that a user's model sees of a frame."""
    origin = table.origin
    assert origin
    yield np.frombuffer(repr(origin.all_names).encode(), np.uint8)
    if origin.is_sparse:
        matrix = origin.sparse()
        yield from (origin.positions, matrix.indptr, matrix.indices, matrix.data)
        return
    yield origin.positions
    yield from (block.values().T for block in table.blocks())
    if origin.is_frame:
        frame = origin.frame()
        yield np.frombuffer(str([*map(str, frame.dtypes)]).encode(), np.uint8)
        for _, column in frame.select_dtypes(exclude=["number", "bool"]).items():
            yield pd.util.hash_pandas_object(column.astype(str), index=False).to_numpy()


def flatten_parameters(value: Any) -> Iterator[Any]:
    """Yield the class and the parameters of each component and model, without fitted state."""
    if isinstance(value, list | tuple):
        yield len(value)
        for item in value:
            yield from flatten_parameters(item)
    elif isinstance(value, type):
        yield value
    elif isinstance(value, NestingMixin):  # a selector may give its components by name only
        params = value.get_params(deep=False)
        params |= attrs.asdict(assemble_plan(params), recurse=False)
        items = [item for item in params.items() if item[0] not in _EXECUTION_PARAMETERS]
        yield from flatten_parameters([type(value), *items])
    elif hasattr(value, "get_params"):
        yield from flatten_parameters([type(value), *sorted(value.get_params(deep=False).items())])
    elif isinstance(value, tuple(PROTOCOLS.values())):
        yield from flatten_parameters([type(value), *sorted(vars(value).items())])
    else:
        yield value
