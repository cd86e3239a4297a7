"""The change in a feature's distribution between two samples."""

import numpy as np

from fsframe.errors import InputError
from fsframe.kernels import Array

_N_BINS = 10  # deciles, for which the conventional limits 0.1 and 0.25 hold
_PSEUDOCOUNT = 0.5  # keeps the logarithm of an empty bin finite


def compute_psi(reference: Array, current: Array, *, categorical: bool = False) -> float:
    """Compute the population stability index, Σ (q − p) ln(q / p) over bins.

    The bins are the deciles of `reference`, and one for missing values. A value that spans several
    deciles, such as the zero of a rare flag, has a bin of its own.

    Parameters
    ----------
    reference, current
        One-dimensional samples of a feature; NaN is missing.
    categorical
        Whether the values are level codes. The bins are then the nine most frequent levels of
        `reference`, and the rest.

    Returns
    -------
    float
        The index. Without any change, its mean is about (bins − 1)(1/n + 1/m) for samples of
        sizes n and m.

    Examples
    --------
    >>> from fsframe.stats import compute_psi
    >>> round(compute_psi([0] * 500 + [1] * 500, [0] * 800 + [1] * 200), 2)
    0.41
    """
    samples = [np.asarray(sample, float) for sample in (reference, current)]
    if any(sample.ndim != 1 or not sample.size for sample in samples):
        shapes = " and ".join(str(sample.shape) for sample in samples)
        raise InputError(f"reference and current must be non-empty vectors, got shapes {shapes}")
    counts = count_psi_bins(samples[0], samples, categorical=categorical) + _PSEUDOCOUNT
    p, q = counts / counts.sum(axis=1, keepdims=True)
    return float((q - p) @ np.log(q / p))


def count_psi_bins(reference: Array, samples: list[Array], *, categorical: bool = False) -> Array:
    """Count each sample's values in the bins that `compute_psi` derives from `reference`.

    Parameters
    ----------
    reference, samples
        One-dimensional float arrays; NaN is missing.
    categorical
        Whether the values are level codes.

    Returns
    -------
    ndarray of int
        (samples, bins), without the bins that are empty in all samples.

    Examples
    --------
    >>> import numpy as np
    >>> from fsframe.stats import count_psi_bins
    >>> early, late = np.array([0.0, 0, 1]), np.array([1.0, 1, np.nan])
    >>> count_psi_bins(early, [early, late], categorical=True).tolist()
    [[2, 1, 0], [0, 2, 1]]
    """
    observed = np.sort(reference[~np.isnan(reference)])
    if categorical:
        levels, level_counts = np.unique(observed, return_counts=True)
        levels = levels[np.argsort(-level_counts, kind="stable")[: _N_BINS - 1]]
        counts = np.array([[np.sum(sample == level) for level in levels] for sample in samples])
    else:
        edges = _choose_bin_edges(observed)
        cumulative = [np.sort(sample).searchsorted(edges, "right") for sample in samples]
        counts = np.diff(cumulative, prepend=0)
    missing = np.array([np.isnan(sample).sum() for sample in samples])
    counts = np.c_[counts, missing, [len(s) for s in samples] - missing - counts.sum(axis=1)]
    return np.asarray(counts[:, counts.any(axis=0)], np.intp)


def _choose_bin_edges(ordered: Array) -> Array:
    """Return the inclusive upper edges of the bins, for sorted values without NaN."""
    if not len(ordered):
        return ordered
    deciles = ordered[(np.arange(1, _N_BINS) * len(ordered) - 1) // _N_BINS]
    repeated = deciles[1:][deciles[1:] == deciles[:-1]]
    return np.union1d(deciles, np.nextafter(repeated, -np.inf))
