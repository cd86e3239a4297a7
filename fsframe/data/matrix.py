"""Tables as dense float matrices: one-hot encoding and median imputation."""

import attrs
import numpy as np

from fsframe.data.arrays import Index, Mask, Scores
from fsframe.data.table import Table
from fsframe.kernels import Array

MAX_LEVELS = 32
"""Rarer levels share the last indicator. Empirical: trades resolution against matrix width."""

MAX_MAGNITUDE = 1e30
"""Columns of larger magnitude are rescaled, so that models can convert them to float32."""


@attrs.frozen(eq=False)
class MatrixEncoder:
    """By column index: the factor of each rescaled column, and the levels that get indicators."""

    scales: dict[int, float]
    levels: dict[int, Array]

    @classmethod
    def from_values(cls, values: Array, categorical: Mask) -> "MatrixEncoder":
        """NaN is a separate level, and two levels get one indicator."""
        magnitudes = np.fmax(np.fmax.reduce(values), -np.fmin.reduce(values))
        large = np.flatnonzero(magnitudes > MAX_MAGNITUDE).tolist()
        levels = {int(j): np.unique(_cap_codes(values[:, j])) for j in np.flatnonzero(categorical)}
        levels = {j: codes[len(codes) == 2 :] for j, codes in levels.items()}
        return cls({j: MAX_MAGNITUDE / magnitudes[j] for j in large}, levels)

    def transform(self, values: Array) -> Array:
        """Encode (rows, columns) floats, which are modified in place."""
        for j, scale in self.scales.items():
            values[:, j] *= scale
        if not self.levels:
            return values
        blocks = [
            _cap_codes(column) == self.levels[j] if j in self.levels else column
            for j, column in enumerate(values.T[:, :, None])
        ]
        return np.hstack(blocks, dtype=float)


@attrs.frozen(eq=False)
class Matrix:
    """A table as the dense float matrix that most models need.

    Attributes
    ----------
    values
        (rows, features) floats.
    owner
        For each feature, the index of the table column that it encodes.
    n_columns
        The table's column count.
    encoder
        Its `transform` encodes the values of other rows in the same way, without imputation.
    """

    values: Array
    owner: Index
    n_columns: int
    encoder: MatrixEncoder = attrs.Factory(lambda: MatrixEncoder({}, {}))

    @classmethod
    def of(cls, table: Table, *, keep_missing: bool = False) -> "Matrix":
        """One-hot encode categorical columns, and impute missing numeric values with the median.

        Neither step reads the target, so the matrix may be split into folds afterwards.

        Parameters
        ----------
        table
            The columns.
        keep_missing
            Leave missing numbers as NaN.

        Returns
        -------
        Matrix
            A copy of the values.
        """
        values, categorical = table.values(), table.categorical
        encoder = MatrixEncoder.from_values(values, categorical)
        widths = np.ones(table.n_columns, np.intp)
        widths[categorical] = [len(levels) for levels in encoder.levels.values()]
        encoded, owner = encoder.transform(values), np.repeat(np.arange(len(widths)), widths)
        return cls(encoded if keep_missing else filled(encoded), owner, table.n_columns, encoder)

    def by_column(self, by_feature: Array) -> Scores:
        """Sum per-feature values over each table column.

        Parameters
        ----------
        by_feature
            One value per feature.

        Returns
        -------
        ndarray of float
            One sum per column.
        """
        return np.asarray(np.bincount(self.owner, by_feature, self.n_columns), float)


def filled(values: Array) -> Array:
    """Impute missing values with their column's lower median, or 0 if it has no values.

    Parameters
    ----------
    values
        (rows, columns) floats.

    Returns
    -------
    ndarray
        A copy, or `values` itself if nothing is missing.
    """
    incomplete = np.flatnonzero(np.isnan(values).any(axis=0))
    values = values.copy() if len(incomplete) else values
    for j in incomplete:
        values[np.isnan(values[:, j]), j] = compute_median(values[:, j])
    return values


def compute_median(column: Array) -> float:
    """Return the lower median of the values that are not NaN, or 0 if there are none."""
    observed = column[~np.isnan(column)]
    return float(np.quantile(observed, 0.5, method="lower")) if len(observed) else 0.0


def _cap_codes(codes: Array) -> Array:
    return np.asarray(np.nan_to_num(np.minimum(codes, MAX_LEVELS - 1), nan=-1))
