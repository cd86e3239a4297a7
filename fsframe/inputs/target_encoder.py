"""Read the target of new rows as that of the training rows was read."""

from numbers import Real
from typing import Any

import attrs
import numpy as np
import pandas as pd

from fsframe.data.target import (
    ClassificationTarget,
    MultiOutputTarget,
    OrdinalTarget,
    RegressionTarget,
    Target,
    Task,
)
from fsframe.errors import InputError, format_items
from fsframe.inputs.columns import as_numbers
from fsframe.inputs.target import NamedTarget, has_tag_lists, read_target, read_target_columns
from fsframe.kernels import Array


@attrs.frozen(eq=False)
class TargetEncoder:
    """The fields of a `NamedTarget` without its rows, and the selector's `positive`."""

    task: Task
    labels: list[Any]
    output_levels: list[Any]
    positive: Any

    @classmethod
    def from_target(cls, target: NamedTarget, task: Task, positive: Any) -> "TargetEncoder":
        return cls(task, target.labels, target.output_levels, positive)

    def encode(self, y: Any, index: "pd.Index[Any]") -> Target:
        vectors = read_target_columns(y, index)
        if self.task == Task.SURVIVAL:
            return read_target(vectors, self.task, self.positive).target
        if self.task == Task.SEVERAL:
            return self._encode_outputs(vectors)
        if len(vectors) != 1:
            raise InputError(f"y must be one column for {self.task}; it has {len(vectors)}")
        if self.task == Task.REGRESSION:
            return RegressionTarget(_read_numbers(vectors[0]))
        codes = _find_codes(vectors[0], self.labels)
        is_ordinal = self.task == Task.ORDINAL
        return OrdinalTarget(codes) if is_ordinal else ClassificationTarget(codes, len(self.labels))

    def decode(self, predictions: Array) -> Array:
        """Convert the two-valued outputs of several targets from 0 and 1 to the user's values.

        A fraction is interpolated between two numbers, and stays a fraction for other levels.
        """
        if self.task != Task.SEVERAL:
            return predictions
        columns = [*predictions.reshape(len(predictions), -1).T]
        for j, levels in enumerate(self.output_levels):
            if levels and predictions.dtype.kind in "biu":
                columns[j] = pd.Series(levels).to_numpy()[columns[j].astype(np.intp)]
            elif levels and all(isinstance(level, Real) for level in levels):
                columns[j] = levels[0] + columns[j] * (float(levels[1]) - levels[0])
        return pd.DataFrame(dict(enumerate(columns))).to_numpy()

    def _encode_outputs(self, vectors: "list[pd.Series[Any]]") -> Target:
        if has_tag_lists(vectors[0]):
            columns = [[tag in map(str, tags) for tags in vectors[0]] for tag in self.labels]
        elif len(vectors) == len(self.labels):
            columns = [
                (_find_codes(vector, levels) if levels else _read_numbers(vector)).tolist()
                for vector, levels in zip(vectors, self.output_levels, strict=True)
            ]
        else:
            raise InputError(f"y has {len(vectors)} column(s), and the fit saw {len(self.labels)}")
        is_binary = np.array([bool(levels) for levels in self.output_levels])
        return MultiOutputTarget(np.array(columns, float).T, is_binary)


def _find_codes(vector: "pd.Series[Any]", labels: list[Any]) -> Array:
    codes = vector.astype(object).map({label: code for code, label in enumerate(labels)}.get)
    if len(unknown := vector[codes.isna()].unique()):
        raise InputError(f"y has levels that the training rows lack: {format_items(unknown)}")
    return codes.to_numpy(np.intp)


def _read_numbers(vector: "pd.Series[Any]") -> Array:
    """Dates are refused, since their numbers count from the earliest of each table."""
    numbers = None if vector.dtype.kind == "M" else as_numbers(vector)
    if numbers is None or not np.isfinite(numbers).all():
        raise InputError(f"y must hold finite numbers; its dtype is {vector.dtype}")
    return numbers
