"""AR prewhitening: fit an autoregression to the target, to filter it and the features."""

import numpy as np
from scipy import fft, special

from fsframe import Index
from fsframe.kernels import Array
from fsframe_plugins.numerics.projection import ARFilter, Projection

_MAX_ORDER, _MAX_ROWS = 32, 2**13  # bound the cost of the fit
_MAX_LAG = 2000  # of a seasonal AR term; covers several years of days
_PROBE_COUNT, _MIN_RETAINED = 16, 0.2  # 1 − leverage has an error of about 0.1, hence the floor
_PENALTY = 3  # on each coefficient: between Akaike's 2 and Schwarz's log n
LAG_PRIOR = 0.05  # the fraction of alpha for lagged effects; small, to keep the power at lag 0


def fit_ar_prewhitener(
    responses: Array, sequence: Index, position: Index
) -> tuple[ARFilter, Array]:
    """Return the AR filter, and the responses' autocorrelations from lag 1.

    `sequence` lists the units by series and time, and `position` counts from 0 in each series.
    """
    max_order = int(min(_MAX_ORDER, np.median(position) // 2.5, len(position) // 10))
    lags = np.arange(1, max_order + 1)
    gram, n_used = _compute_gram(responses, sequence, position, lags)
    rss = np.cumsum(np.linalg.cholesky(gram)[-1, ::-1] ** 2)[::-1]  # by order
    order = int(np.argmin(n_used * np.log(rss) + _PENALTY * np.arange(max_order + 1)))
    ar_filter = _solve_filter(gram, lags[:order], sequence, position)
    if season := find_seasonal_lag(ar_filter(responses), max_order, int(np.median(position) // 2)):
        lags = np.r_[lags[:order], season + np.arange(min(order, 2) + 1)]
        seasonal_gram = _compute_gram(responses, sequence, position, lags)[0]
        ar_filter = _solve_filter(seasonal_gram, lags, sequence, position)
    return ar_filter, gram[:-1, -1] / gram[-1, -1]


def _compute_gram(
    responses: Array, sequence: Index, position: Index, lags: Index
) -> tuple[Array, int]:
    """Return the Gram matrix of `lags` and, last, lag 0; and the number of units summed."""
    usable = np.flatnonzero(position >= lags.max(initial=0))
    usable = usable[:: 1 + len(usable) * responses.shape[1] // _MAX_ROWS]
    lagged = responses[sequence[usable[:, None] - np.r_[lags, 0]]].astype(float)
    lagged = lagged.transpose(0, 2, 1).reshape(-1, len(lags) + 1)
    gram = lagged.T @ lagged
    return gram + (1e-11 * gram.max() + 1e-30) * np.eye(len(gram)), len(usable)


def _solve_filter(gram: Array, lags: Index, sequence: Index, position: Index) -> ARFilter:
    """Fit the filter by least squares on the leading lags of `gram`."""
    lagged, cross = gram[: len(lags), : len(lags)], gram[: len(lags), -1]
    weights = np.linalg.solve(lagged, cross)
    kept = np.flatnonzero(position >= lags.max(initial=0))
    innovation_ratio = max(1 - weights @ cross / gram[-1, -1], 0.1)
    return ARFilter(np.r_[1, -weights], np.r_[0, lags], sequence, kept, innovation_ratio)


def find_seasonal_lag(innovations: Array, min_lag: int, max_lag: int) -> int:
    """Return a long lag with significant autocorrelation (Bonferroni at 0.01), or 0."""
    innovations, max_lag = innovations[:_MAX_ROWS], min(max_lag, _MAX_LAG)
    if max_lag <= min_lag:
        return 0
    size = fft.next_fast_len(len(innovations) + max_lag, True)
    acov = fft.irfft(np.square(abs(fft.rfft(innovations.T, size))).sum(axis=0), size)
    z = acov[min_lag + 1 : max_lag + 1] / (acov[0] + 1e-30) * np.sqrt(len(innovations))
    return int(min_lag + 1 + z.argmax()) if z.max() > -special.ndtri(0.01 / max_lag) else 0


def estimate_residual_spectrum(innovations: Array, leverage: Array) -> Array:
    """Return (responses, frequencies) DCT periodograms, about 1 for white noise.

    They are not smoothed: a random walk has its variance in the few frequencies next to those that
    detrending removes. It also shrinks those, which the HC2 factor of `leverage` undoes.
    """
    power = np.square(fft.dct(innovations.T, norm="ortho"))
    power /= power.mean(axis=1, keepdims=True) + 1e-30
    retained = 1 - leverage
    return np.asarray(power / np.maximum(retained / retained.mean(), _MIN_RETAINED), np.float32)


def estimate_leverage(unfiltered: Projection, ar_filter: ARFilter) -> Array:
    """Return the leverage of each DCT frequency of the filtered units.

    A term couples nearby frequencies, so one probe serves every `_PROBE_COUNT`-th frequency.
    """
    units, frequency = ar_filter.sequence[ar_filter.kept], np.arange(len(ar_filter.kept))
    signs, probe = np.random.default_rng(0).choice([-1, 1], len(units)), frequency % _PROBE_COUNT
    coefficients = np.zeros((len(units), _PROBE_COUNT), np.float32)
    coefficients[frequency, probe] = signs
    probes = np.zeros((len(ar_filter.sequence), _PROBE_COUNT), np.float32)
    probes[units] = fft.idct(coefficients, axis=0, norm="ortho")
    residuals = unfiltered(probes[unfiltered.unit_index])[units]
    return np.asarray(1 - fft.dct(residuals, axis=0, norm="ortho")[frequency, probe] * signs)


def estimate_inflation(series: Array, spectra: Array) -> Array:
    """Return the variance inflation of the score of each of the (series, units).

    It is that under random signs of the response's DCT coefficients, which are nearly independent.
    """
    power = np.square(fft.dct(series, norm="ortho"))
    return np.asarray(np.einsum("sf,sf->s", power, spectra) / (power.sum(axis=1) + 1e-30))


def select_lags(autocorrelations: Array, n_units: int, max_lags: int) -> tuple[Index, Array]:
    """Return the lags to test, and their fractions of alpha.

    A column that follows the lagged target is related to the target, but not to its innovations. A
    lag qualifies if its autocorrelation exceeds 3 standard errors, and R² 0.002.
    """
    weights = np.where(autocorrelations**2 > max(9 / n_units, 0.002), autocorrelations**2, 0)
    lags = np.arange(1, len(weights) + 1)
    lags, weights = np.r_[lags, -lags[:3]], np.r_[weights / np.sqrt(lags), weights[:3] / 3]
    best = np.argsort(-weights, kind="stable")[: min(max_lags, np.count_nonzero(weights))]
    return lags[best], LAG_PRIOR * weights[best] / weights[best].sum()


def shift_series(values: Array, lag: int, series: Index) -> Array:
    """Lag `values` within each series, padding with 0."""
    source = np.arange(len(values)) - lag
    clipped = source.clip(0, len(values) - 1)
    is_valid = (source == clipped) & (series[clipped] == series)
    return np.asarray(values[clipped] * is_valid[:, None])
