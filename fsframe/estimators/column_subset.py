"""Resolve column references, by name or by index, to the features of a column subset."""

from collections import defaultdict
from collections.abc import Hashable, Mapping, Sequence
from numbers import Integral
from typing import Any

import attrs
import numpy as np

from fsframe.data.arrays import Index
from fsframe.errors import RecipeError, suggest_choice


@attrs.frozen(eq=False)
class ColumnSubset:
    """Parameters refer to the columns `names`; the model's feature i is `names[sources[i]]`.

    `labels` holds the features' names in the model's frame; None if it gets a matrix.
    `is_positional` is False behind a step that may add, drop or move columns.
    """

    names: Sequence[Hashable]
    sources: Index
    labels: Sequence[Hashable] | None = None
    is_positional: bool = True

    def find_indices(self, keys: Any) -> list[int]:
        """Return the indices in `names` of `keys`: names, indices, a boolean mask or a slice."""
        indices = range(len(self.names))
        if isinstance(keys, slice):
            start, stop = (
                self.find_indices([end])[0] + offset if isinstance(end, str) else end
                for end, offset in ((keys.start, 0), (keys.stop, 1))
            )
            return [*indices[start : stop : keys.step]]
        if np.asarray(keys := [*keys]).dtype == bool:
            return [j for j, selected in enumerate(self._check_length(keys)) if selected]
        count = len(index_of := {name: j for j, name in enumerate(self.names)})
        for key in keys:
            if not (-count <= int(key) < count if isinstance(key, Integral) else key in index_of):
                raise RecipeError(f"X has no column {key!r}; {suggest_choice(key, self.names)}")
        return [indices[key] if isinstance(key, Integral) else index_of[key] for key in keys]

    def find_features(self, keys: Any) -> list[int]:
        """Return the indices of the features derived from the columns `keys`, in that order."""
        by_column = defaultdict(list)
        for feature, j in enumerate(self.sources.tolist()):
            by_column[j].append(feature)
        return [feature for j in self.find_indices(keys) for feature in by_column[j]]

    def select_columns(self, keys: Any) -> "ColumnSubset":
        """Return the subset as seen by a transformer of the columns `keys`."""
        indices = self.find_indices(keys)
        index_of = {j: i for i, j in enumerate(indices)}
        features = self.find_features(indices)
        sources = np.array([index_of[j] for j in self.sources[features]], np.intp)
        labels = None if self.labels is None else [self.labels[i] for i in features]
        return ColumnSubset([self.names[j] for j in indices], sources, labels)

    def find_labels(self, key: Any) -> list[Any]:
        """Return what replaces the reference `key`: nothing if the subset lacks its column.

        An unknown name is kept, unless a step derived it from an absent column, as "date_month".
        """
        if not self.is_positional and key not in self.names:
            prefixes = [name for name in self.names if str(key).startswith(f"{name}_")]
            source = max(prefixes, key=lambda name: len(str(name)), default=None)
            return [key] if source is None or self.find_labels(source) else []
        features = self.find_features([self.names.index(key) if key in self.names else key])
        if self.labels is None:
            return features
        # An integer is a label in a frame with such labels, and otherwise an index.
        by_label = [isinstance(key, str) == isinstance(self.labels[i], str) for i in features]
        return [self.labels[i] if b else i for i, b in zip(features, by_label, strict=True)]

    def remap_values(self, values: Any, default: Any) -> list[Any]:
        """Return one value per feature, from a per-column sequence or a partial mapping."""
        if isinstance(values, Mapping):
            by_column = dict(zip(self.find_indices(values), values.values(), strict=True))
            return [by_column.get(j, default) for j in self.sources]
        values = self._check_length([*values])
        return [values[j] for j in self.sources]

    def _check_length(self, values: list[Any]) -> list[Any]:
        if len(values) != len(self.names):
            raise RecipeError(f"got {len(values)} entries for {len(self.names)} columns")
        return values
