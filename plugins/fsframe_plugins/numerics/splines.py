"""Spline bases of one variable."""

import numpy as np
from scipy import interpolate

from fsframe.kernels import Array
from fsframe.stats import compute_normal_scores
from fsframe_plugins.numerics.matrices import standardize_columns


def choose_spline_size(n_units: int) -> int:
    """Return n^0.3 terms: undersmoothing makes the residual confounding vanish beside 1 / √n."""
    return int(np.clip(n_units**0.3, 1, 20))


def build_spline_basis(values: Array, size: int) -> Array:
    """Build a polynomial or cubic B-spline basis of about `size` terms, with knots at quantiles."""
    values = standardize_columns(values)
    ordered = np.sort(values)
    distinct = ordered[np.r_[True, ordered[1:] > ordered[:-1]]]
    if len(distinct) <= max(size, 1) + 1:
        return np.asarray(values[:, None] == distinct[1:])
    skewed = abs(np.mean(values * values * values)) > 1  # its effect may be logarithmic
    scores = compute_normal_scores(values) if skewed else values
    if size <= 3:
        basis = np.vander(scores, max(size, 1) + 1, True)[:, 1:]
        return np.asarray(np.c_[basis, values] if skewed else basis)
    inner = np.unique(ordered[np.linspace(0, len(values) - 1, size - 1).astype(np.intp)])
    knots = np.r_[[inner[0]] * 3, inner, [inner[-1]] * 3]
    spline = interpolate.BSpline(knots, np.eye(len(knots) - 4)[:, 1:], 3)(values)
    return np.asarray(np.c_[spline, scores] if skewed else spline)
