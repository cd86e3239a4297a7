"""A table's columns in their input form, for the user's model."""

from collections.abc import Hashable, Sequence
from typing import Any

import attrs
import numpy as np
import pandas as pd
from scipy import sparse

from fsframe.data.arrays import Index
from fsframe.data.row_maps import RowMaps
from fsframe.data.store import Store

COPY_MARKER = " (copy "
"""Marks the name of a repeated column in a frame, such as a shadow."""


@attrs.frozen(eq=False)
class Origin:
    """The input columns behind a table; returned by `Table.origin`.

    Attributes
    ----------
    positions
        Each column's index in the input table.
    """

    positions: Index
    _store: Store
    _row_maps: RowMaps
    _row_map: Index

    @property
    def all_names(self) -> Sequence[Hashable]:
        """The names of all columns of the input table."""
        return self._store.names or [f"x{j}" for j in range(len(self._store.categorical))]

    @property
    def names(self) -> list[Hashable]:
        """The names of the columns at `positions`."""
        all_names = self.all_names
        return [all_names[j] for j in self.positions]

    @property
    def is_frame(self) -> bool:
        return self._store.frame is not None

    @property
    def is_sparse(self) -> bool:
        """Whether `sparse` is available."""
        return sparse.issparse(self._store.matrix) and self._row_maps.shape[0] == 1

    def sparse(self) -> Any:
        """Return the columns as a new CSC array. Requires `is_sparse`."""
        columns = sparse.csc_array(self._store.matrix[:, self.positions])[self._row_maps.array[0]]
        columns.sum_duplicates()
        return columns

    def frame(self) -> pd.DataFrame:
        """Return a new frame with the input's names, dtypes and values. Requires `is_frame`."""
        source, maps = self._store.frame, self._row_maps.array
        used_maps = np.unique(self._row_map) if len(self.positions) else [0]
        order = np.argsort(self._row_map, kind="stable")
        # `copy` consolidates the columns by dtype, which makes taking rows much faster.
        parts = [
            source.take(self.positions[self._row_map == m], axis=1).copy().take(maps[m])
            for m in used_maps
        ]
        if len(parts) == 1 and parts[0].columns.is_unique:
            return pd.DataFrame(parts[0])
        frame = pd.concat([part.set_axis(parts[0].index) for part in parts], axis="columns")
        copy_numbers = pd.Series(self.positions[order]).groupby(self.positions[order]).cumcount()
        names = [
            f"{name}{COPY_MARKER}{n})" if n else str(name)
            for name, n in zip(frame.columns, copy_numbers, strict=True)
        ]
        return pd.DataFrame(frame.set_axis(names, axis="columns").iloc[:, np.argsort(order)])
