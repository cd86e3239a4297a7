"""Decide whether an integer target is a quantity, such as an age, or a set of class codes."""

import numpy as np

from fsframe.data.data import Data
from fsframe.data.matrix import filled
from fsframe.data.target import ClassificationTarget, RegressionTarget
from fsframe.inputs.target import FEW_CLASSES
from fsframe.kernels import Array

_MAX_ROWS, _MAX_COLUMNS = 4000, 500  # bound the cost
_DEGREE = 3  # fits a trend with a turning point or a plateau; empirical


def resolve_integer_target(data: Data) -> Data:
    """Treat many integer classes as a quantity if the column means vary smoothly with them.

    Consecutive integers from 0 or 1 are likely codes, and need 4 times the evidence (empirical).
    """
    target = data.target
    if (
        not isinstance(target, ClassificationTarget)
        or target.distinct_values is None
        or target.class_count <= FEW_CLASSES
    ):
        return data
    numbers = target.distinct_values
    smooth, residual = _decompose_chi2(data, (numbers - numbers.mean()) / numbers.std())
    is_consecutive = numbers.min() in (0, 1) and np.ptp(numbers) == len(numbers) - 1
    if smooth > max(0, 4 * residual) if is_consecutive else residual <= max(0, smooth):
        return data.about(RegressionTarget(numbers[target.values], numbers))
    return data


def _decompose_chi2(data: Data, scores: Array) -> tuple[float, float]:
    """Split the between-class χ² into a cubic in `scores` and the rest, less null mean + 3 SD."""
    columns = np.flatnonzero(~data.table.categorical)
    rows = np.random.default_rng(0).permutation(len(data.y))[:_MAX_ROWS]
    sample = data.take(columns[:: 1 + len(columns) // _MAX_COLUMNS]).take_rows(rows)
    x = filled(sample.table.values()).argsort(axis=0, kind="stable").argsort(axis=0)
    # Ties follow the order of the rows, which is random.
    x = (x - (len(x) - 1) / 2) / np.sqrt((len(x) ** 2 - 1) / 12)
    root_counts = np.sqrt(np.bincount(sample.y, minlength=len(scores)))
    z = (sample.y == np.arange(len(scores))[:, None]) @ x / np.maximum(root_counts, 1)[:, None]
    cubic = np.linalg.qr(np.vander(scores, _DEGREE + 1) * root_counts[:, None]).Q
    smooth = np.square(cubic.T @ z).sum()
    terms = [(smooth, _DEGREE), (np.square(z).sum() - smooth, len(scores) - 1 - _DEGREE)]
    excess = [chi2 - df * x.shape[1] - 3 * np.sqrt(2 * df * x.shape[1]) for chi2, df in terms]
    return excess[0], excess[1]
