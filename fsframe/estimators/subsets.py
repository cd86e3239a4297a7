"""Remap an estimator's column-indexed parameters to a subset of the columns."""

import re
from collections.abc import Mapping
from typing import Any

import attrs
import numpy as np
import pandas as pd
from sklearn.base import OneToOneFeatureMixin
from sklearn.compose import ColumnTransformer
from sklearn.impute import KNNImputer, SimpleImputer
from sklearn.pipeline import Pipeline

from fsframe.contracts.cloning import is_estimator
from fsframe.data.arrays import Mask
from fsframe.data.origin import COPY_MARKER
from fsframe.errors import RecipeError
from fsframe.estimators.adapters import get_adapter
from fsframe.estimators.column_subset import ColumnSubset

# A predictor's parameters, which are remapped to feature indices.
_PER_COLUMN = {
    *("monotonic_cst", "monotone_constraints", "monotone_constraint", "mc"),
    *("feature_contri", "feature_contrib", "feature_penalty", "fc", "fp", "max_bin_by_feature"),
    *("cegb_penalty_feature_lazy", "cegb_penalty_feature_coupled"),
    *("feature_types", "feature_weights", "categories", "drop", "n_bins"),
    *("first_feature_use_penalties", "per_object_feature_penalties"),
    *("per_float_feature_quantization", "per_feature_ctr"),
}
_COLUMN_LISTS = {
    *("categorical_features", "categorical_feature", "categorical_column"),
    *("cat_features", "cat_feature", "cat_column"),
    *("text_features", "embedding_features", "ignored_features"),
}
_COLUMN_GROUPS = {"interaction_cst", "interaction_constraints"}
_FILE_PATHS = {
    *("forcedsplits_filename", "forced_splits_filename", "forced_splits_file", "forced_splits"),
    *("fs", "forcedbins_filename", "input_borders"),
}
_COLUMN_PARAMS = _PER_COLUMN | _COLUMN_LISTS | _COLUMN_GROUPS | _FILE_PATHS
# The conventional names of any step's column lists, which are remapped to column labels.
_STEP_COLUMNS = re.compile(
    r"(^|_)(variables|cols|columns|reference|mapping|dict)$|^features(_to_drop|_to_combine)?$"
)
_COLLECTIONS = (list, tuple, dict, np.ndarray, pd.Index)
_UNKNOWN_COLUMNS = "cannot be remapped, because an earlier step or shadows change the columns"


@attrs.frozen
class _NameSelector:
    """Column selector for those of `names` that a frame contains, and their shadows."""

    names: list[str]

    def __call__(self, X: Any) -> list[str]:
        if not hasattr(X, "columns"):
            raise RecipeError("a ColumnTransformer names columns, but is not given a frame")
        return [
            column
            for name in self.names
            for column in X
            if str(column).split(COPY_MARKER)[0] == name
        ]


def remap_parameters(model: Any, subset: ColumnSubset | None) -> Any:
    """Remap `model` and its nested estimators in place. `subset=None`: the columns are unknown.

    Return what replaces `model` as a pipeline step: None if none of its columns is in the subset.
    """
    if isinstance(model, Pipeline):
        model.steps = [*model.steps]
        for i, (name, step) in enumerate(model.steps):
            replacement = remap_parameters(step, subset)
            model.steps[i] = (name, "passthrough" if replacement is None else replacement)
            if _has_components(step):  # later steps index the components
                break
            if subset and not _is_one_to_one(step):
                subset = attrs.evolve(subset, is_positional=False)
    elif isinstance(model, ColumnTransformer):
        known = subset if subset and subset.is_positional else None
        groups = (_remap_entry(name, step, keys, known) for name, step, keys in model.transformers)
        model.transformers = [entry for group in groups for entry in group]
        remap_parameters(model.remainder, None)
    elif isinstance(model, list | tuple):
        for part in model:
            remap_parameters(part, subset)
    elif is_estimator(model):
        return _remap_estimator(model, subset)
    return model


def _remap_estimator(model: Any, subset: ColumnSubset | None) -> Any:
    adapter, is_idle = get_adapter(model), False
    for name, value in adapter.params.items():
        try:
            if name in _FILE_PATHS and value:
                raise RecipeError("a file cannot be remapped to a column subset")
            if name in _COLUMN_PARAMS:
                if (parsed := adapter.parse_parameter(name, value)) is not None:
                    remapped = adapter.format_parameter(name, _remap_value(name, parsed, subset))
                    model.set_params(**{name: remapped})
            elif subset and _STEP_COLUMNS.search(name) and _refers_to_columns(value, subset):
                model.set_params(**{name: (remapped := _remap_labels(value, subset))})
                is_idle |= isinstance(remapped, list | tuple | dict) and not remapped
            else:
                remap_parameters(value, subset)
        except RecipeError as error:
            raise RecipeError(f"{type(model).__name__}'s {name}: {error}") from None
    return None if is_idle else adapter.adapt_to_features(len(subset.sources) if subset else None)


def _list_keys(value: Any) -> list[Any]:
    """List the references in one name, a list or a mapping. An entry may be {"col": name, ...}."""
    entries = value if isinstance(value, _COLLECTIONS) else [value]
    return [entry.get("col") if isinstance(entry, Mapping) else entry for entry in entries]


def _refers_to_columns(value: Any, subset: ColumnSubset) -> bool:
    """Names do if one is a column's, or could be derived. A list of integers holds indices."""
    if not (keys := _list_keys(value)):
        return False
    if all(isinstance(key, str) for key in keys):
        return not subset.is_positional or any(key in subset.names for key in keys)
    is_list = isinstance(value, _COLLECTIONS) and not isinstance(value, dict)
    return is_list and subset.is_positional and pd.api.types.infer_dtype(keys) == "integer"


def _remap_labels(value: Any, subset: ColumnSubset) -> Any:
    """Remap what `_list_keys` reads, and keep its form."""
    labels = [subset.find_labels(key) for key in _list_keys(value)]
    if isinstance(value, str):
        return labels[0][0] if len(labels[0]) == 1 else labels[0]
    pairs = [(entry, new) for entry, group in zip(value, labels, strict=True) for new in group]
    if isinstance(value, Mapping):
        return {new: value[key] for key, new in pairs}
    entries = [{**entry, "col": new} if isinstance(entry, Mapping) else new for entry, new in pairs]
    return tuple(entries) if isinstance(value, tuple) else entries


def _has_components(step: Any) -> bool:
    return bool(getattr(step, "n_components", None)) and not hasattr(step, "cols")


def _is_one_to_one(step: Any) -> bool:
    """Return whether a pipeline step maps input to output columns one-to-one, in order."""
    if isinstance(step, SimpleImputer | KNNImputer):
        return not step.add_indicator
    is_sampler = hasattr(step, "fit_resample")
    return step is None or is_sampler or isinstance(step, str | OneToOneFeatureMixin)


def list_text_columns(owner: Any) -> list[Any]:
    """List the columns that the models in `owner` read as free text, by name or by index.

    These are CatBoost's `text_features`, and those that a `ColumnTransformer` passes on as 1-D.
    """
    params = owner.get_params() if is_estimator(owner) else {}
    keys = [k for name in params if name.endswith("text_features") for k in params[name] or ()]
    entries = (entry for name in params if name.endswith("transformers") for entry in params[name])
    return keys + [key for _, step, key in entries if np.isscalar(key) and step != "drop"]


def find_used_features(model: Any, X: Any) -> Mask:
    """Return a mask of the features that a leading, remapped `ColumnTransformer` does not drop."""
    while isinstance(model, Pipeline):
        model = model.steps[0][1]
    mask = np.ones(X.shape[1], bool)
    if isinstance(model, ColumnTransformer):
        subset = ColumnSubset([*getattr(X, "columns", range(len(mask)))], np.arange(len(mask)))
        listed, used = set[int](), set[int]()
        for _, transformer, keys in model.transformers:
            keys = keys(X) if callable(keys) else keys
            indices = subset.find_indices([keys] if np.isscalar(keys) else keys)
            listed.update(indices)
            used.update(() if transformer == "drop" else indices)
        mask[:] = model.remainder != "drop"
        mask[[*listed]], mask[[*used]] = False, True
    return mask


def _remap_entry(name: str, transformer: Any, keys: Any, subset: ColumnSubset | None) -> list[Any]:
    """Return the `ColumnTransformer` entries that replace one entry for `subset`."""
    if callable(keys):
        remap_parameters(transformer, None)
        return [(name, transformer, keys)]
    try:
        if subset is None:
            if not np.iterable(keys) or np.isscalar(keys) or {*map(type, keys)} - {str}:
                raise RecipeError(_UNKNOWN_COLUMNS)
            return _remap_entry(name, transformer, _NameSelector([*keys]), None)
        if np.isscalar(keys):  # the transformer takes one column as a 1-D array
            entries: list[Any] = [
                (f"{name} {n}" if n else name, transformer, feature)
                for n, feature in enumerate(subset.find_features([keys]))
            ]
            return entries or [(name, transformer, [])]
        replacement = remap_parameters(transformer, subset.select_columns(keys))
        transformer = "passthrough" if replacement is None else replacement
        return [(name, transformer, subset.find_features(keys))]
    except RecipeError as error:
        raise RecipeError(f"ColumnTransformer's {name!r}: {error}") from None


def _remap_value(name: str, value: Any, subset: ColumnSubset | None) -> Any:
    """Return feature indices, or one value per feature. Names stay names if indices are unknown."""
    if name in _COLUMN_GROUPS:
        groups = (_remap_value("categorical_features", keys, subset) for keys in value)
        return [group for group in groups if group]
    if subset and subset.is_positional:
        if name in _COLUMN_LISTS:
            return subset.find_features(value)
        return subset.remap_values(value, 1 if name == "feature_weights" else 0)
    has_keys = name in _COLUMN_LISTS or isinstance(value, Mapping)
    if not (subset and has_keys and all(isinstance(key, str) for key in value)):
        raise RecipeError(_UNKNOWN_COLUMNS)
    return _remap_labels(value if isinstance(value, Mapping) else [*value], subset)
