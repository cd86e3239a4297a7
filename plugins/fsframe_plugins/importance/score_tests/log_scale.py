"""Choose between values and their logarithms for the t-tests of a small sample.

Larger samples are also tested by ranks, which no monotone transform changes. The choice is made
once for the table, since a few values say little about their own skewness, and without the target.
"""

import attrs
import numpy as np

from fsframe import Data, Index, Table, Task
from fsframe.kernels import Array
from fsframe_plugins.importance.score_tests.contrasts.design import tests_contrasts
from fsframe_plugins.importance.score_tests.moderation import MIN_COLUMNS, is_small_sample

_MAX_ROWS = 256  # that the choice is based on
_MIN_DISTINCT = 4  # fewer values are codes, or too few for a t-test
_MIN_GAIN, _MIN_GAIN_PER_COLUMN = 2, 0.1  # in log likelihood; a near tie keeps the values


def find_log_columns(data: Data) -> Index:
    """Return the non-negative numeric columns if their logarithms fit better, and else none."""
    table, columns = data.table, np.flatnonzero(~data.table.categorical & ~data.covariates)
    keeps_units = data.task == Task.SURVIVAL  # a hazard ratio is per unit of the column
    keeps_units |= data.hypothesis.is_raw or tests_contrasts(data)  # the user chose the scale
    # A column that is additive in a numeric covariate is not so after the transform.
    keeps_units |= bool((data.covariates & ~table.categorical).any())
    if keeps_units or data.stream or table.stays_sparse or not is_small_sample(table.design):
        return columns[:0]
    sample = table.take(columns).take_rows(
        np.arange(0, table.n_rows, 1 + table.n_rows // _MAX_ROWS)
    )
    x = np.sort(sample.values(), axis=0)
    is_eligible = (x[0] >= 0) & ((np.diff(x, axis=0) > 0).sum(axis=0) + 1 >= _MIN_DISTINCT)
    threshold = _MIN_GAIN + _MIN_GAIN_PER_COLUMN * is_eligible.sum()
    return columns.compress(is_eligible & (_compute_likelihood_gain(x[:, is_eligible]) > threshold))


def take_logarithms(data: Data, columns: Index) -> Data:
    """Replace `columns` by their logarithms."""
    if not len(columns):
        return data
    blocks = [_compute_logs(block.values()) for block in data.table.take(columns).blocks()]
    joined = Table.join([data.table, Table.of(np.hstack(blocks))])
    source = np.arange(data.table.n_columns)
    source[columns] = len(source) + np.arange(len(columns))
    return attrs.evolve(data, table=joined.take(source))


def _compute_logs(x: Array) -> Array:
    """A column that is not positive is first shifted to start at its least positive value."""
    lowest, least_positive = np.nanmin(x, axis=0), np.where(x > 0, x, np.inf).min(axis=0)
    return np.asarray(np.log(x / 2 + np.where(lowest > 0, 0, least_positive / 2 - lowest / 2)))


def _compute_likelihood_gain(x: Array) -> float:
    """Compare normal models of logarithms and values (Box and Cox 1964), and of their variances.

    The second term is the gain of moderation, which needs variances that are alike.
    """
    if not x.size:
        return 0
    logs, largest = _compute_logs(x), np.nanmax(x, axis=0)
    raw = np.log(np.nanvar(x / largest, axis=0)) + 2 * np.log(largest / 2)
    logged = np.log(np.nanvar(logs, axis=0) + 1e-300)
    gain = np.isfinite(x).sum(axis=0) @ ((raw - logged) / 2 - np.nanmean(logs, axis=0))
    if len(raw) >= MIN_COLUMNS:
        gain += len(raw) / 2 * np.log((raw.var() + 1e-9) / (logged.var() + 1e-9))
    return float(gain)
