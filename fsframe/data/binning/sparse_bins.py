"""Bin codes in CSC layout."""

from typing import NamedTuple

import numpy as np
from scipy import sparse

from fsframe.data.arrays import Index
from fsframe.kernels import Array, kernel


class SparseBins(NamedTuple):
    """Column j has the codes `codes[bounds[j]:bounds[j + 1]]` at the same slice of `rows`.

    Attributes
    ----------
    codes, rows
        The bin code and the row index of each stored entry.
    bounds
        Column offsets, as CSC's `indptr`.
    usual
        For each column, the bin code of its implicit zeros.
    """

    codes: Array
    rows: Array
    bounds: Index
    usual: Array

    def take(self, columns: Index, rows: Index | None, n_rows: int) -> "SparseBins":
        """Select a submatrix.

        Parameters
        ----------
        columns, rows
            Indices; None for all rows.
        n_rows
            The row count before selection.

        Returns
        -------
        SparseBins
            A copy, unless everything is selected.
        """
        takes_all_columns = np.array_equal(columns, np.arange(len(self.usual)))
        if rows is None and takes_all_columns:
            return self
        shape = (n_rows, len(self.usual))
        csc = sparse.csc_array((self.codes, self.rows, self.bounds.astype(self.rows.dtype)), shape)
        csc = csc if takes_all_columns else csc[:, columns]
        csc = csc if rows is None else csc[rows]
        return SparseBins(csc.data, csc.indices, csc.indptr.astype(np.intp), self.usual[columns])

    def dense(self, columns: Index, n_rows: int) -> Array:
        """Densify columns.

        Parameters
        ----------
        columns
            Column indices.
        n_rows
            The row count.

        Returns
        -------
        ndarray
            (columns, rows) uint8 codes.
        """
        out = np.empty((len(columns), n_rows), np.uint8)
        _expand_columns(self, np.ascontiguousarray(columns), out)
        return out


@kernel
def _expand_columns(bins: SparseBins, columns: Index, out: Array) -> None:
    for k, j in enumerate(columns):
        out[k] = bins.usual[j]
        for entry in range(bins.bounds[j], bins.bounds[j + 1]):
            out[k, bins.rows[entry]] = bins.codes[entry]
