"""Expand a block of columns into (rows, regressors) floats: one regressor for each shape."""

from typing import NamedTuple

import numpy as np

from fsframe import MISSING_BIN, N_BINS, Design, Index, Mask
from fsframe.kernels import Array, kernel
from fsframe_plugins.numerics.columns import TILE_ROWS, Columns
from fsframe_plugins.numerics.shapes import CURVE, LEVEL, MISSING, TREND, VALUE, Shapes


class Regressors(NamedTuple):
    """Regressor r is the `shape[r]` of `column[r]`; a LEVEL is that of bin `level[r]`."""

    column: Index
    shape: Index
    level: Index
    fraction: Array  # of the observed rows that have this level
    log_scale: Array  # log of the factor that restores the column's variance scale
    untied: Mask  # whether it is a VALUE with few ties, so that a t-test applies


class RowOrder(NamedTuple):
    """The rows sorted by subject and time, and the index at which each one's subject starts."""

    sequence: Index
    start: Index

    @classmethod
    def from_design(cls, design: Design) -> "RowOrder | None":
        if not (keys := [key for key in (design.order, design.groups) if key is not None]):
            return None
        sequence = np.lexsort(keys)
        subject = 0 * sequence if design.groups is None else design.groups[sequence]
        return cls(sequence, np.searchsorted(subject, subject))


def tabulate_regressors(block: Index, shapes: Shapes, counts: Array) -> tuple[Regressors, Array]:
    """Return the regressors, and the value of each in each bin."""
    numeric = np.array([VALUE, TREND, CURVE, MISSING])
    included = shapes.testable[:, numeric]
    included[:, 1] &= _needs_rank_test(shapes, counts)
    shape_index, column = np.nonzero(included.T)
    shape = numeric[shape_index]
    categorical, level = np.nonzero((counts[:, 1:] > 0) & shapes.testable[:, [LEVEL]])
    n_present = counts[:, 1:].sum(axis=1)
    fraction = counts[categorical, level + 1] / n_present[categorical]
    indicators = (np.arange(N_BINS) == level[:, None] + 1) - fraction[:, None]
    indicators[:, MISSING_BIN] = 0
    indicators /= np.sqrt(fraction * (1 - fraction))[:, None]
    tables = np.r_[shapes.contrasts[column, shape], indicators]

    zeros = np.zeros(len(column), np.intp)
    column, shape = np.r_[column, categorical], np.r_[shape, 0 * level + LEVEL]
    # No value holds over a third of the rows: an empirical limit.
    untied = 3 * counts[:, 1:].max(axis=1) <= n_present + 2
    regressors = Regressors(
        block[column],
        shape,
        np.r_[zeros, level + 1],
        np.r_[zeros, fraction],
        np.where(shape == VALUE, 2 * np.log(shapes.scale[column]), 0),
        (shape == VALUE) & (untied & (n_present >= 4))[column],
    )
    return regressors, tables


def build_regressors(
    columns: Columns, block: Index, shapes: Shapes, counts: Array, row_order: RowOrder | None
) -> tuple[Regressors, Array, Array | None]:
    """Return the regressors, their values, and the mask of observed ones (None if all are)."""
    regressors, tables = tabulate_regressors(block, shapes, counts)
    column, shape = regressors.column - block[0], regressors.shape
    x = np.empty((columns.table.n_rows, len(column)), np.float32)
    unbinned = column[(shape == VALUE) & (len(x) >= N_BINS)]  # else the bins are exact
    columns.write_values(block[unbinned], shapes.take(unbinned), x)
    _lookup_bins(*columns.get_codes(block[column]), tables.astype("f", order="C"), len(unbinned), x)
    if not counts[:, MISSING_BIN].any():
        return regressors, x, None
    is_present = (np.arange(N_BINS) > 0) | (shape == MISSING)[:, None]
    present = lookup_columns(columns, block[column], is_present)
    if row_order is not None:
        _impute_in_order(x, present, *row_order, np.empty(x.shape[1], np.float32))
    return regressors, x, present


def _needs_rank_test(shapes: Shapes, counts: Array) -> Mask:
    """Return where R² of values and normal scores is under 0.98; above it, one test suffices."""
    values, scores = shapes.contrasts[:, VALUE], shapes.contrasts[:, TREND]
    cross, squares = (np.einsum("cb,cb,cb->c", counts, values, other) for other in (scores, values))
    return np.asarray(cross**2 < 0.98 * squares * counts[0].sum())


def lookup_columns(columns: Columns, block: Index, tables: Array) -> Array:
    """Return (rows, tables): each table's entry for its column's bin."""
    return lookup_bins(*columns.get_codes(block), tables)


def lookup_bins(codes: Array, source: Index, tables: Array) -> Array:
    out = np.empty((codes.shape[1], len(source)), np.float32)
    _lookup_bins(codes, source, np.ascontiguousarray(tables, np.float32), 0, out)
    return out


@kernel
def _lookup_bins(codes: Array, source: Index, tables: Array, first: int, out: Array) -> None:
    for start in range(0, len(out), TILE_ROWS):
        for f in range(first, len(source)):
            bins, table = codes[source[f]], tables[f]
            for row in range(np.uint64(start), np.uint64(min(start + TILE_ROWS, len(out)))):
                out[row, f] = table[bins[row]]


@kernel
def _impute_in_order(
    x: Array, present: Array, sequence: Index, start: Index, carried: Array
) -> None:
    """Impute LOCF within each subject, else the next observation: the mean would add a jump."""
    for backwards in (True, False):
        for step in range(len(sequence)):
            index = len(sequence) - 1 - step if backwards else step
            if step == 0 or start[index] != start[index + 1 if backwards else index - 1]:
                carried[:] = np.nan
            row, observed = x[sequence[index]], present[sequence[index]]
            for f in range(len(row)):
                carried[f] = row[f] if observed[f] else carried[f]
                row[f] = row[f] if np.isnan(carried[f]) else carried[f]
