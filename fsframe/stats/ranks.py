"""Rank transforms."""

import numpy as np
from scipy import special

from fsframe.errors import InputError
from fsframe.kernels import Array


def compute_normal_scores(values: Array) -> Array:
    """Compute the rank-based inverse normal transform, Φ⁻¹((midrank − ½) / n).

    Parameters
    ----------
    values
        One-dimensional. NaN ranks lowest.

    Returns
    -------
    ndarray
        The normal score of each value.

    Examples
    --------
    >>> from fsframe.stats import compute_normal_scores
    >>> compute_normal_scores([10, 1000, 20]).round(2).tolist()
    [-0.97, 0.97, 0.0]
    """
    if np.ndim(values) != 1:
        raise InputError(f"values must be one-dimensional, got shape {np.shape(values)}")
    _, level, counts = np.unique(np.fmax(values, -np.inf), return_inverse=True, return_counts=True)
    return np.asarray(special.ndtri((np.cumsum(counts) - counts / 2) / len(values))[level])
