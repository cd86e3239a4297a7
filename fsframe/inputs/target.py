"""Read the target and infer its task."""

from numbers import Real
from typing import Any

import attrs
import numpy as np
import pandas as pd
from scipy import sparse

from fsframe.data.target import (
    ClassificationTarget,
    MultiOutputTarget,
    OrdinalTarget,
    RegressionTarget,
    Survival,
    Target,
    Task,
)
from fsframe.errors import InputError, RecipeError, format_items, suggest_choice
from fsframe.inputs.columns import as_numbers, as_pandas, is_frame
from fsframe.inputs.vectors import read_vector
from fsframe.kernels import Array

# Empirical limits on the distinct values of an integer target.
FEW_CLASSES, _MAX_CLASSES = 10, 100  # always classes; classes if none is rare
MAX_CLASS_CODES = 256  # above this it is a quantity, with no alternative reading

_EVENT_FLAGS = {"0": False, "1": True, "false": False, "true": True}
_TAG_CONTAINERS = (list, set, frozenset, np.ndarray)
Vector = pd.Series


@attrs.frozen(eq=False)
class NamedTarget:
    """A target with the user's column names and labels."""

    target: Target
    names: list[str]  # empty if its columns are unnamed
    labels: list[Any] = attrs.Factory(list)  # of each class, ordinal level or output
    positive: int | None = None  # the class that a binary target's effects refer to
    output_levels: list[Any] = attrs.Factory(list)  # by output: the levels of 0 and 1, or none
    reference: int | None = None  # the class that the `compared` classes are tested against
    compared: tuple[int, ...] = ()


def read_target_columns(y: Any, index: "pd.Index[Any]") -> "list[Vector[Any]]":
    """Return the columns of `y`. A structured array's event field comes last."""
    y = y.toarray() if sparse.issparse(y) else y
    if isinstance(y, np.ndarray) and y.dtype.names:
        fields = sorted(y.dtype.names, key=lambda name: y.dtype[name].kind == "b")
        return [read_vector(y[name], "y", index).rename(name) for name in fields]
    if isinstance(y, list) and any(isinstance(value, _TAG_CONTAINERS) for value in y):
        sizes = {np.size(list(v) if isinstance(v, _TAG_CONTAINERS) else v) for v in y}
        ragged = len(sizes) > 1
        y = pd.Series(y).to_numpy() if ragged or np.asarray(y).dtype.kind in "OU" else np.asarray(y)
    shape = y.shape if hasattr(y, "shape") else np.asarray(y).shape
    if not is_frame(y) and (len(shape) != 2 or shape[1] < 2):
        return [read_vector(y, "y", index)]
    frame = y if isinstance(y, pd.DataFrame) else _as_indexed_frame(as_pandas(y), index)
    if not frame.shape[1]:
        raise InputError("y has no columns")
    labels = [f"y ({name!r})" if frame.shape[1] > 1 else "y" for name in frame.columns]
    return [read_vector(frame.iloc[:, j], name, index) for j, name in enumerate(labels)]


def read_target(
    vectors: "list[Vector[Any]]", task: str, positive: Any, reference: Any = None
) -> NamedTarget:
    if task not in ("auto", *Task):
        raise RecipeError(
            f"task: expected 'auto' or one of {format_items(map(str, Task))}, got {task!r}"
        )
    vectors = [_restore_integers(vector) for vector in vectors]
    names = [str(vector.name) for vector in vectors if vector.name is not None]
    if reference is not None:
        return _read_contrasts(vectors, names, task, positive, reference)
    if len(vectors) == 1 and task in ("auto", Task.SEVERAL) and has_tag_lists(vectors[0]):
        return attrs.evolve(_read_multi_output(_encode_tags(vectors[0]), positive), names=names)
    if task == Task.SURVIVAL:
        return NamedTarget(_read_survival(vectors, positive), names)
    if len(vectors) > 1:
        if task not in ("auto", Task.SEVERAL):
            raise InputError(f"y must be one column for {task}; it has {len(vectors)}")
        if task == "auto" and _can_be_survival(vectors):
            raise InputError(
                f"y could be a censored time or two targets ({format_items(names)}); set "
                "task='survival' (--event COL) or task='several' (--task several)"
            )
        return attrs.evolve(_read_multi_output(vectors, positive), names=names)
    if task == Task.SEVERAL:
        raise InputError("task='several' needs y with several columns, or lists of tags")
    target = _read_single_target(vectors[0], task)
    labels = list(vectors[0].unique()) if target.n_classes or target.other_reading() else []
    positive_index = _choose_positive(vectors[0], labels, positive)
    if isinstance(target, OrdinalTarget):
        labels = list(vectors[0].sort_values().unique())
    return NamedTarget(target, names, labels, positive_index)


def _read_contrasts(
    vectors: "list[Vector[Any]]", names: list[str], task: str, positive: Any, reference: Any
) -> NamedTarget:
    """Read classes, of which `positive`, or else each other one, is compared with `reference`."""
    vector = vectors[0]
    if len(vectors) > 1 or task not in ("auto", Task.CLASSIFICATION) or has_tag_lists(vector):
        cause = "y holds several targets" if task == "auto" else f"the task is {task}"
        raise InputError(f"reference: it names a class of one target, and {cause}")
    try:
        target, labels = _read_single_target(vector, Task.CLASSIFICATION), list(vector.unique())
    except InputError as error:
        raise InputError(f"reference: it names one of several classes, but {error}") from None
    index = _find_label(labels, reference, "reference")
    compared = [k for k in range(len(labels)) if k != index]
    if positive is not None and (compared := [_find_label(labels, positive)]) == [index]:
        raise InputError(f"reference and positive both name the class {reference!r}")
    positive_index = compared[0] if len(labels) == 2 else None
    return NamedTarget(target, names, labels, positive_index, [], index, tuple(compared))


def is_survival_array(y: Any) -> bool:
    """Return whether `y` has a boolean and a time field, as in scikit-survival."""
    if not isinstance(y, np.ndarray) or len(y.dtype.names or ()) != 2:
        return False
    return sorted(y.dtype[k].kind == "b" for k in range(2)) == [False, True]


def _restore_integers(vector: "Vector[Any]") -> "Vector[Any]":
    """Cast whole floats to int64: a text file, or a column that had NaN, stores class 1 as 1.0."""
    if isinstance(vector.dtype, pd.CategoricalDtype):
        categories = _restore_integers(vector.cat.categories.to_series())
        return vector.cat.rename_categories(pd.Index(categories))
    if vector.infer_objects().dtype.kind != "f":
        return vector
    values = vector.to_numpy(float)
    is_integer = (values == np.round(values)) & (np.abs(values) < 2**53)
    return vector.astype("int64") if is_integer.all() else vector


def _as_indexed_frame(table: Any, index: "pd.Index[Any]") -> pd.DataFrame:
    frame = table if isinstance(table, pd.DataFrame) else pd.DataFrame(table).add_prefix("y")
    return frame.infer_objects().set_axis(index) if len(frame) == len(index) else frame


def _read_single_target(vector: "Vector[Any]", task: str) -> Target:
    codes, levels = pd.factorize(vector)
    if len(levels) == 1:
        raise InputError(f"y has one class only: all {len(vector)} sample(s) are {vector.iloc[0]}")
    is_category = isinstance(vector.dtype, pd.CategoricalDtype)
    if task == "auto" and is_category and vector.cat.ordered and len(levels) > 2:
        task = Task.ORDINAL
    as_classes = task == Task.CLASSIFICATION or (is_category and task == "auto")
    numbers = None if is_category and as_classes else _as_finite_numbers(vector)
    if task == Task.ORDINAL:
        if numbers is None:
            raise InputError(
                f"y has no order for task='ordinal': it holds {vector.iloc[0]!r}; give numbers, or "
                "an ordered categorical"
            )
        return OrdinalTarget(np.unique(numbers, return_inverse=True)[1])
    counts, integer_values = np.bincount(codes), None
    if task == "auto" and numbers is not None and _can_be_codes(numbers, counts):
        integer_values = pd.unique(numbers)
    is_categorical = as_classes or numbers is None or _is_class_like(integer_values, counts)
    if task == Task.REGRESSION or not is_categorical:
        if numbers is None:
            raise InputError(f"y must be numeric for regression, but holds {vector.iloc[0]!r}")
        return RegressionTarget(_rescale_extremes(numbers), integer_values)
    if len(levels) > max(FEW_CLASSES, len(vector) / 2):
        raise InputError(
            f"y has {len(levels)} different values in {len(vector)} rows, too many to be classes; "
            "for regression it must be numeric"
        )
    return ClassificationTarget(codes, len(levels), integer_values)


def _as_finite_numbers(vector: "Vector[Any]") -> Array | None:
    numbers = as_numbers(vector)
    if numbers is not None and (n_infinite := np.isinf(numbers).sum()):
        raise InputError(f"y is infinite in {n_infinite} of {len(vector)} rows")
    return numbers


def _rescale_extremes(numbers: Array) -> Array:
    magnitude = np.abs(numbers).max()
    return numbers if 1e-30 < magnitude < 1e30 else numbers / magnitude


def _can_be_codes(numbers: Array, counts: Array) -> bool:
    is_integer = (numbers == np.round(numbers)).all() and np.abs(numbers).max() < 1e30
    return bool(is_integer and 2 < len(counts) <= min(MAX_CLASS_CODES, len(numbers) / 2))


def _is_class_like(codes: Array | None, counts: Array) -> bool:
    """Accept two values, few repeated integers, or more integers if none is rare."""
    if codes is None or len(counts) > _MAX_CLASSES:
        return len(counts) == 2
    return len(counts) <= FEW_CLASSES or bool(counts.min() >= max(5, counts.mean() / 5))


def _choose_positive(vector: "Vector[Any]", labels: list[Any], positive: Any) -> int | None:
    """Return the index of the class `positive`, by default the greater, as in scikit-learn."""
    if len(labels) != 2:
        if positive is not None:
            raise InputError(
                "positive: it names one of two classes, and y does not have two; to compare "
                "it with one class, also set reference, or with all others, pass y == positive"
            )
        return None
    if positive is not None:
        return _find_label(labels, positive)
    ordered = isinstance(vector.dtype, pd.CategoricalDtype) and vector.cat.ordered
    keys: list[Any] = [vector.cat.categories.get_loc(c) for c in labels] if ordered else labels
    comparable = all(isinstance(key, Real | np.bool_) for key in keys)
    return int(keys[1] > keys[0] if comparable else str(keys[1]) > str(keys[0]))


def _find_label(labels: list[Any], name: Any, parameter: str = "positive") -> int:
    for index, label in enumerate(labels):
        if _match_label(name, label):
            return index
    hint = suggest_choice(name, map(str, labels))
    raise InputError(f"{parameter}: no level is called {name!r}; {hint}")


def _match_label(name: Any, label: Any) -> bool:
    """The command line passes `name` as text, in which 1 and 1.0 are the same number."""
    if isinstance(label, Real):
        return bool(label == name) or str(name).removesuffix(".0") == str(label).removesuffix(".0")
    return bool(label == name) or str(name) in (str(label), str(label).removesuffix(".0"))


def _can_be_survival(vectors: "list[Vector[Any]]") -> bool:
    if len(vectors) != 2:
        return False
    flag, time = sorted(vectors, key=lambda vector: vector.nunique())
    numbers = as_numbers(time)
    return flag.nunique() <= 2 < time.nunique() and numbers is not None and numbers.min() >= 0


def _read_survival(vectors: "list[Vector[Any]]", positive: Any) -> Survival:
    if len(vectors) != 2:
        raise InputError(
            f"survival needs two columns in y, the time and the event; it has {len(vectors)}"
        )
    time, status = vectors
    if status.nunique() > 2 >= time.nunique():
        time, status = status, time
    if time.dtype.kind in "Mb" or (times := _as_finite_numbers(time)) is None:
        raise InputError(f"y: the time must be a number or a duration, but holds {time.iloc[0]!r}")
    if n_negative := np.count_nonzero(times < 0):
        raise InputError(f"y: the time is negative in {n_negative} of {len(time)} rows")
    levels = status.unique().tolist()
    flags = {level: _EVENT_FLAGS.get(str(level).lower().removesuffix(".0")) for level in levels}
    if positive is not None:
        event = status == levels[_find_label(levels, positive)]
    elif None not in flags.values() and "cens" not in str(status.name).lower():
        event = status.isin([level for level in levels if flags[level]])
    else:
        raise InputError(
            f"y: {status.name!r} holds {format_items(levels)}, which could be read either way; "
            "name the level that means the event with positive= (--positive)"
        )
    if not event.any():
        raise InputError(f"y has no events: all {len(time)} rows are censored")
    return Survival(np.column_stack([times, event.to_numpy(bool)]))


def has_tag_lists(vector: "Vector[Any]") -> bool:
    return vector.dtype == object and all(isinstance(value, _TAG_CONTAINERS) for value in vector)


def _encode_tags(vector: "Vector[Any]") -> "list[Vector[Any]]":
    """Return an indicator column for each tag that some rows have and others lack."""
    tags = pd.Series(vector.to_numpy()).map(list).explode().dropna().astype(str)
    rows, flags = np.arange(len(vector)), []
    for tag, occurrences in tags.groupby(tags):
        if not (flag := np.isin(rows, occurrences.index)).all():
            flags.append(pd.Series(flag, name=tag))
    if not flags:
        raise InputError("y has one class only: all rows have the same tags")
    return flags


def _read_multi_output(vectors: "list[Vector[Any]]", positive: Any) -> NamedTarget:
    columns, labels, output_levels = [], [], list[Any]()
    if positive is not None:
        _find_label([level for v in vectors if v.nunique() == 2 for level in v.unique()], positive)
    for vector in vectors:
        levels = list(vector.unique())
        if len(levels) == 1:
            raise InputError(f"y: the target {vector.name!r} is {levels[0]} in every row")
        if len(levels) == 2:
            label = positive if any(_match_label(positive, level) for level in levels) else None
            level = levels.pop(_choose_positive(vector, levels, label) or 0)
            output_levels.append([*levels, level])
            columns.append((vector == level).to_numpy(float))
            labels.append(str(vector.name) + ("" if level == 1 else f" = {level}"))
        elif (numbers := _as_finite_numbers(vector)) is None:
            raise InputError(
                f"y: each of several targets must be numeric or have two levels, but "
                f"{vector.name!r} has {len(levels)}"
            )
        else:
            output_levels.append([])
            columns.append(_rescale_extremes(numbers))
            labels.append(str(vector.name))
    if len(set(labels)) < len(labels):
        raise InputError(f"y: the targets' names must differ; they are {format_items(labels)}")
    binary = np.array([bool(levels) for levels in output_levels])
    target = MultiOutputTarget(np.column_stack(columns), binary)
    return NamedTarget(target, [], labels, output_levels=output_levels)
