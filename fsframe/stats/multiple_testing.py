"""Multiple testing: Benjamini-Hochberg q-values and Simes combinations."""

import numpy as np

from fsframe.errors import InputError
from fsframe.kernels import Array

_BLOCK_ROWS = 2**13  # keeps the working copies in the CPU cache


def compute_q_values(p_values: Array) -> Array:
    """Compute Benjamini-Hochberg q-values along the last axis.

    Rejecting where q ≤ α controls the FDR at α for independent or positively dependent tests.

    Parameters
    ----------
    p_values
        In [0, 1]. NaN marks a test that was not run, which does not count.

    Returns
    -------
    ndarray
        The q-values, with NaN where `p_values` has it.

    References
    ----------
    Benjamini and Hochberg (1995). Controlling the false discovery rate. Journal of the Royal
    Statistical Society B 57(1).

    Examples
    --------
    >>> from fsframe.stats import compute_q_values
    >>> compute_q_values([0.01, 0.5, float("nan"), 0.04]).round(2).tolist()
    [0.03, 0.5, nan, 0.06]
    """
    p_values = _validate_p_values(p_values)
    order, n_tests = np.argsort(p_values), (~np.isnan(p_values)).sum(axis=-1, keepdims=True)
    scaled = np.take_along_axis(p_values, order, -1) * (n_tests / np.arange(1, order.shape[-1] + 1))
    q_values = np.empty(scaled.shape)
    np.put_along_axis(q_values, order[..., ::-1], np.fmin.accumulate(scaled[..., ::-1], -1), -1)
    return np.asarray(q_values)


def compute_simes_p(p_values: Array, groups: Array) -> Array:
    """Combine the p-values of each group by Simes's rule: the minimum of m·p / rank.

    Parameters
    ----------
    p_values
        One-dimensional, in [0, 1]. NaN marks a test that was not run, which does not count.
    groups
        The group of each test, as integers from 0.

    Returns
    -------
    ndarray
        One p-value for each group; NaN for a group without tests.

    References
    ----------
    Simes (1986). An improved Bonferroni procedure for multiple tests of significance. Biometrika
    73(3).

    Examples
    --------
    >>> from fsframe.stats import compute_simes_p
    >>> compute_simes_p([0.01, 0.5, 0.3], groups=[0, 0, 1]).tolist()
    [0.02, 0.3]
    """
    p_values, groups = _validate_p_values(p_values), np.asarray(groups)
    if groups.shape != p_values.shape:
        raise InputError(f"groups has shape {groups.shape}, but p_values has {p_values.shape}")
    tested = np.flatnonzero(~np.isnan(p_values))
    tested = tested[np.lexsort((p_values[tested], groups[tested]))]
    group = groups[tested]
    rank = np.arange(1, len(group) + 1) - np.searchsorted(group, group)
    combined = np.full(groups.max(initial=-1) + 1, np.nan)
    np.fmin.at(combined, group, p_values[tested] * np.bincount(group)[group] / rank)
    return combined


def compute_simes_log_p(log_p: Array, weights: Array) -> tuple[Array, Array]:
    """Combine the log p-values of each row by the weighted Simes rule.

    It is valid for independent or positively dependent tests, and duplicate tests cost no power.

    Parameters
    ----------
    log_p
        (rows, tests) natural logarithms.
    weights
        Non-negative, broadcast to `log_p` and normalized by row. A test of weight 0 is ignored.

    Returns
    -------
    log_p : ndarray
        The combined log p-value of each row.
    leading_test : ndarray
        The index of the test with the smallest p / weight.

    References
    ----------
    Benjamini and Hochberg (1997). Multiple hypotheses testing with weights. Scandinavian Journal
    of Statistics 24(3).

    Examples
    --------
    >>> import numpy as np
    >>> from fsframe.stats import compute_simes_log_p
    >>> log_p, leading_test = compute_simes_log_p(np.log([[0.5, 0.01]]), weights=[3, 1])
    >>> np.exp(log_p).round(2).tolist(), leading_test.tolist()
    ([0.04], [1])
    """
    weights = np.broadcast_to(weights, np.shape(log_p))
    if len(log_p) > _BLOCK_ROWS:
        halves = map(compute_simes_log_p, np.array_split(log_p, 2), np.array_split(weights, 2))
        combined, leading_test = map(np.concatenate, zip(*halves, strict=True))
        return combined, leading_test
    log_p = np.where(weights > 0, log_p, 0)
    weights = np.maximum(weights / np.maximum(weights.sum(axis=1, keepdims=True), 1e-300), 1e-300)
    order = np.argsort(log_p, axis=1)
    cumulative = np.take_along_axis(weights, order, axis=1).cumsum(axis=1)
    combined = (np.take_along_axis(log_p, order, axis=1) - np.log(cumulative)).min(axis=1)
    return np.minimum(combined, 0), (log_p - np.log(weights)).argmin(axis=1)


def _validate_p_values(p_values: Array) -> Array:
    p_values = np.asarray(p_values, float)
    if (invalid := p_values[(p_values < 0) | (p_values > 1)]).size:
        raise InputError(f"p_values must be in [0, 1] or NaN, got {invalid[0]:g}")
    return p_values
