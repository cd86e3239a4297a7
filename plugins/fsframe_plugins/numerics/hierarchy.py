"""The highest-order term of a factorial model, residualized on all of its lower-order terms."""

import numpy as np

from fsframe.kernels import Array

_RANK_TOLERANCE = 1e-5  # relative eigenvalue of a collinear term; float32 sums leave 1e-7
_MIN_RETAINED = 1e-4  # a residual with a smaller fraction of the sum of squares is rounding error


def compute_top_terms(factors: Array, weights: Array | float) -> Array:
    """From (member, term, row) `factors`, return the (row, term) residuals of their products.

    If a and b are correlated, then a·b·c correlates with c, and a·b·c·d with c·d. Weighted least
    squares on the product of every proper subset keeps such effects from a and b. Factors are
    scaled to a mean square of 1. `weights` broadcasts to (term, row); a weight of 0 gives 0.
    """
    n_members, n_terms, n_rows = factors.shape
    design = np.empty((n_terms, 2**n_members, n_rows), np.float32)
    design[:, 0] = np.sqrt(weights)
    scales = np.sqrt(np.einsum("mtr,mtr->mt", factors, factors) / n_rows + 1e-30)
    for k, factor in enumerate(factors / scales[..., None]):
        np.multiply(design[:, : 2**k], factor[:, None], out=design[:, 2**k : 2 ** (k + 1)])
    gram = np.asarray(design @ design.swapaxes(1, 2), float)
    inverse = np.linalg.pinv(gram[:, :-1, :-1], _RANK_TOLERANCE, hermitian=True)
    coefficients = np.asarray(gram[:, -1:, :-1] @ inverse, np.float32)
    residuals = design[:, -1] - (coefficients @ design[:, :-1])[:, 0]
    is_retained = np.einsum("tr,tr->t", residuals, residuals) > _MIN_RETAINED * gram[:, -1, -1]
    residuals *= is_retained[:, None] / np.where(design[:, 0] > 0, design[:, 0], np.inf)
    return np.ascontiguousarray(residuals.T)
