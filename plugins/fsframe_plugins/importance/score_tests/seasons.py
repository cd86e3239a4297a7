"""Nuisance terms of time: trend, level shifts, calendar effects and seasonality."""

import numpy as np
from scipy import fft, ndimage

from fsframe import Index
from fsframe.kernels import Array
from fsframe_plugins.importance.score_tests import calendar
from fsframe_plugins.numerics.matrices import standardize_columns
from fsframe_plugins.numerics.projection import compute_level_means
from fsframe_plugins.numerics.splines import build_spline_basis

_SEASON_ALPHA = 0.02  # for the target, and again for all other series; a false season only costs df
_MAX_PERIOD, _MAX_TIMES = 400, 2**14  # covers a year of days; bounds the FFT's cost
_MAX_SEASONS, _MAX_SHIFTS = 6, 2  # empirical: residual confounding against df
_SHIFT_CHI2 = 8  # about the maximum over all change points under the null
_MAX_RESOLUTION = 8  # grid points per observation, for irregular times
_PADDING = 4  # zero-padding factor of the FFT
_WINDOW = 31  # Fourier frequencies whose median is the background; it has about as many df


def build_time_terms(times: Array, dated: bool, series: Array) -> tuple[list[Array], list[Index]]:
    """Return blocks of (times, terms) values, and factors, for distinct ascending `times`.

    `series` holds the target and then a few columns. A season is included if any of them has it:
    one too weak to detect in the target would still bias the tests of all columns that share it.
    """
    n = len(times)
    terms = [build_spline_basis(times, int(np.clip(n // 20, 1, 6)))]
    if n < 24:  # too short to detect a season
        return terms + ([calendar.flag_weekends(times)] if dated and n >= 10 else []), []
    trend = np.linalg.qr(np.c_[np.ones(n), terms[0]]).Q
    detrended = standardize_columns(series - trend @ (trend.T @ series))
    terms.append(_detect_level_shifts(detrended[:, 0], trend))
    lag1 = np.mean(detrended[1:] * detrended[:-1], axis=0)
    innovations = standardize_columns(
        np.r_[0 * detrended[:1], detrended[1:] - lag1 * detrended[:-1]]
    )
    n_series = series.shape[1]
    log_alphas = np.log(np.r_[_SEASON_ALPHA, np.full(n_series - 1, _SEASON_ALPHA / n_series)])

    factors = []
    if dated:
        times = calendar.adjust_for_dst(times, detrended[:, 0])
        both = np.c_[detrended, innovations]
        factors = calendar.select_fields(times, both, np.tile(log_alphas, 2))
        terms.append(calendar.detect_holidays(times, both))
        if np.ptp(times) > 0.8 * calendar.YEAR:
            harmonics = range(1, min(3, n // 20) + 1)
            terms += [_build_sinusoid(times * k / calendar.YEAR) for k in harmonics]
    grid_index = _map_to_grid(times)
    head = slice(_MAX_TIMES)
    periods, frequencies = _detect_seasons(grid_index[head], innovations[head], log_alphas)
    for frequency in frequencies if n <= _MAX_TIMES else ():
        wave = _build_sinusoid(grid_index * frequency)  # times t corrects a frequency error
        terms += [wave, wave * standardize_columns(times)[:, None]]
    factors += [grid_index % period for period in periods]
    for factor in factors:  # the amplitude may have a trend
        pattern = compute_level_means(factor, detrended[:, 0])
        terms.append((pattern[factor] * standardize_columns(times))[:, None])
    return terms, factors


def _detect_level_shifts(detrended: Array, trend: Array) -> Array:
    """Return (times, shifts) step indicators at the change points of the detrended target.

    A step also fits slow drift, so it is kept only if it reduces the AR(2) forecast error.
    """
    n, shifts = len(detrended), []
    for _ in range(_MAX_SHIFTS):
        squares = np.arange(1, n + 1) - np.square(trend.cumsum(axis=0)).sum(axis=1)
        step = np.arange(n) <= np.argmax(detrended.cumsum() ** 2 / np.maximum(squares, 0.5))
        direction = step - trend @ (trend.T @ step)
        direction /= np.linalg.norm(direction) + 1e-9
        residuals = detrended - direction * (direction @ detrended)
        if n * np.log(_compute_ar2_rss(detrended) / _compute_ar2_rss(residuals)) < _SHIFT_CHI2:
            break
        detrended, trend = residuals, np.c_[trend, direction]
        shifts.append(step)
    return np.reshape(shifts, (-1, n)).T


def _compute_ar2_rss(series: Array) -> float:
    lagged = np.c_[series[1:-1], series[:-2]]
    error = series[2:] - lagged @ np.linalg.lstsq(lagged.T @ lagged, lagged.T @ series[2:])[0]
    return float(error @ error) + 1e-12


def _build_sinusoid(cycles: Array) -> Array:
    return np.asarray(np.c_[np.cos(2 * np.pi * cycles), np.sin(2 * np.pi * cycles)])


def _map_to_grid(times: Array) -> Index:
    """Index the times on a regular grid, so that gaps do not shift the seasonal phase."""
    gaps = np.diff(times)
    strides = np.maximum(np.round(gaps / np.median(gaps)), 1)
    if np.mean(np.abs(gaps / np.median(gaps) - 1) < 0.15) < 0.6:  # irregular: a finer grid
        min_spacing = np.ptp(times) / len(times) / _MAX_RESOLUTION
        spacing = max(np.quantile(gaps, 0.05, method="lower"), min_spacing)
        return np.asarray(np.round((times - times.min()) / spacing), np.intp)
    if strides.mean() >= 3:
        return np.arange(len(times))
    return np.append(0, np.cumsum(strides.astype(np.intp)))


def _detect_seasons(
    grid_index: Index, innovations: Array, log_alphas: Array
) -> tuple[list[int], list[float]]:
    """Return the significant integer periods, of any waveform, and other single frequencies."""
    span = grid_index.max() + 1
    size, grid = fft.next_fast_len(_PADDING * span, True), np.zeros((innovations.shape[1], span))
    grid[:, grid_index] = innovations.T
    power = _normalize_periodogram(np.abs(fft.rfft(grid, size)) ** 2)
    periods = np.arange(2, min(_MAX_PERIOD, span // 3) + 1)
    starts = np.r_[0, np.cumsum(periods // 2)]
    order = np.arange(starts[-1]) - np.repeat(starts[:-1], periods // 2) + 1
    harmonics = (order * size / np.repeat(periods, periods // 2)).round().astype(np.intp)
    harmonics, df = np.minimum(harmonics, size // 2), 2 * (periods // 2)
    power[:, : 3 * _PADDING] = 0  # fewer than three cycles are a trend

    detected, frequencies = [], []
    for _ in range(_MAX_SEASONS):
        # Chernoff's bound on each −log p, with a Bonferroni penalty that favors short periods.
        ratio = np.maximum(2 * np.add.reduceat(power[:, harmonics], starts[:-1], axis=1) / df, 1)
        by_period = df * (ratio - 1 - np.log(ratio)) / 2 - np.log(periods) + log_alphas[:, None]
        by_frequency = (power - np.log(span) + log_alphas[:, None]).max(axis=0)
        best, peak = by_period.max(axis=0).argmax(), by_frequency.argmax()
        if max(by_period.max(), by_frequency[peak]) <= 0:
            break
        if by_period.max() >= 0.9 * by_frequency[peak] - 2:
            detected.append(int(periods[best]))
            peaks = harmonics[starts[best] : starts[best + 1]]
        else:
            frequencies.append(peak / size)
            peaks = np.array([peak])
        neighbors = peaks[:, None] + np.arange(-2 * _PADDING, 2 * _PADDING + 1)
        power[:, neighbors.clip(0, size // 2)] = 0
    return detected, frequencies


def _normalize_periodogram(power: Array) -> Array:
    """Convert a periodogram to −log p by its ratio to the running median: about F(2, window)."""
    half = _WINDOW // 2  # some SciPy releases write out of bounds if the window is the longer
    padded = np.pad(power[:, ::_PADDING], [(0, 0), (half, half)], "reflect")
    medians = [ndimage.median_filter(row, _WINDOW)[half:-half] for row in padded]
    background = np.repeat(medians, _PADDING, axis=1)[:, : power.shape[1]] / np.log(2) + 1e-9
    return np.asarray(_WINDOW / 2 * np.log1p(2 * power / background / _WINDOW))
