"""Tail probabilities. Logarithms keep the order of p-values that would underflow."""

import numpy as np
from scipy import special

from fsframe.kernels import Array

_UNDERFLOW = 1e-290  # near the smallest float64; asymptotic forms take over below it
_MAX_DF = 1e100  # stands for infinite df, with which the closed form is NaN


def compute_normal_log_p(z: Array) -> Array:
    """Compute the two-sided log p-value of standard normal statistics.

    Parameters
    ----------
    z
        The statistics.

    Returns
    -------
    ndarray
        Natural logarithms.

    Examples
    --------
    >>> from fsframe.stats import compute_normal_log_p
    >>> compute_normal_log_p([1.96, -50]).round(1).tolist()
    [-3.0, -1254.1]
    """
    return np.asarray(np.log(2) + special.log_ndtr(-np.abs(z, dtype=float)))


def compute_chi2_log_p(chi2: Array, df: Array | float) -> Array:
    """Compute the upper-tail log p-value of χ² statistics.

    Below p = 1e-290 it is the leading term of the asymptotic series, which needs `chi2` ≫ `df`.

    Parameters
    ----------
    chi2
        The statistics.
    df
        Their degrees of freedom.

    Returns
    -------
    ndarray
        Natural logarithms.

    Examples
    --------
    >>> from fsframe.stats import compute_chi2_log_p
    >>> compute_chi2_log_p([6, 4000], df=2).round(1).tolist()
    [-3.0, -2000.0]
    """
    p = special.chdtrc(df, chi2 := np.clip(chi2, 1e-9, 1e300))
    leading_term = (df / 2 - 1) * np.log(chi2 / 2) - chi2 / 2 - special.gammaln(df / 2)
    return np.asarray(np.where(p > _UNDERFLOW, np.log(np.maximum(p, _UNDERFLOW)), leading_term))


def compute_f_test_p(r_squared: Array | float, n_terms: int, df: int) -> Array:
    """Compute the p-value of the F-test of terms added to a linear model.

    Parameters
    ----------
    r_squared
        The partial R²: the fraction of the residual sum of squares that the terms explain.
    n_terms
        The number of terms added.
    df
        The residual degrees of freedom before they are added.

    Returns
    -------
    ndarray
        The p-values.

    Examples
    --------
    >>> from fsframe.stats import compute_f_test_p
    >>> float(compute_f_test_p(0.2, n_terms=2, df=30).round(3))
    0.044
    """
    return np.asarray(special.betaincc(n_terms / 2, (df - n_terms) / 2, np.clip(r_squared, 0, 1)))


def compute_threshold_log_p(
    estimates: Array, errors: Array, df: Array | float, threshold: Array | float
) -> Array:
    """Compute the log p-value of the hypothesis that |effect| ≤ `threshold` (TREAT).

    Parameters
    ----------
    estimates, errors
        The estimated effects and their standard errors.
    df
        The degrees of freedom of the standard errors.
    threshold
        At 0, this is the two-sided t-test.

    Returns
    -------
    ndarray
        Natural logarithms.

    References
    ----------
    McCarthy and Smyth (2009). Testing significance relative to a fold-change threshold is a TREAT.
    Bioinformatics 25(6).

    Examples
    --------
    >>> import numpy as np
    >>> from fsframe.stats import compute_threshold_log_p
    >>> log_p = compute_threshold_log_p([1.0, -1.5], errors=0.25, df=10, threshold=1)
    >>> np.exp(log_p).round(3).tolist()
    [0.5, 0.037]
    """
    sizes = np.abs(estimates)
    near, far = (convert_t_to_z((edge - sizes) / errors, df) for edge in (threshold, -threshold))
    with np.errstate(invalid="ignore"):  # NaN stays NaN
        return np.asarray(np.logaddexp(special.log_ndtr(near), special.log_ndtr(far)).clip(max=0))


def convert_t_to_z(t: Array, df: Array | float) -> Array:
    """Convert t statistics to the normal deviates with the same tail probability.

    Parameters
    ----------
    t
        The statistics.
    df
        Their degrees of freedom.

    Returns
    -------
    ndarray
        Signed z-scores, from `estimate_abs_z` where the probability underflows.

    Examples
    --------
    >>> from fsframe.stats import convert_t_to_z
    >>> convert_t_to_z([2.228, -2.228], df=10).round(2).tolist()
    [1.96, -1.96]
    """
    p = special.stdtr(df, -np.abs(t))
    abs_z = np.where(p > _UNDERFLOW, -special.ndtri(p), estimate_abs_z(t, df))
    return np.asarray(np.sign(t) * abs_z)


def estimate_abs_z(t: Array, df: Array | float) -> Array:
    """Approximate `abs(convert_t_to_z(t, df))` by Wallace's (1959) closed form.

    Parameters
    ----------
    t
        The t statistics.
    df
        Their degrees of freedom.

    Returns
    -------
    ndarray
        Absolute z-scores.

    Examples
    --------
    >>> from fsframe.stats import estimate_abs_z
    >>> estimate_abs_z([-2.228], df=10).round(2).tolist()
    [1.96]
    """
    df = np.minimum(df, _MAX_DF)
    return np.asarray(np.sqrt(df * np.log1p(np.square(t) / df)) * (8 * df + 1) / (8 * df + 3))
