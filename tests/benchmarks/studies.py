"""Simulated study designs with known ground truth, each with a reference test.

The reference is the standard test for that design; its power under Benjamini-Hochberg is the
baseline. Most tables are real expression data with added effects, so their correlations and tails
are realistic.
"""

import os
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cache, partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from scipy import optimize, signal, special, stats

TABLE_DIRECTORY = Path(os.environ.get("FSFRAME_DATA", "")) / "tables"
Rng = np.random.Generator


@dataclass
class Study:
    X: pd.DataFrame  # candidates f0, f1, ..., then the columns that `options` names
    y: Any
    related: np.ndarray  # one flag for each candidate
    reference_p_values: np.ndarray
    options: dict[str, Any] = field(default_factory=dict)  # arguments of fsframe.recipe


def build_study(X, y, related, reference_p_values, design=None, **options) -> Study:
    frame = pd.DataFrame(X).add_prefix("f").assign(**(design or {}))
    return Study(frame, y, np.isin(np.arange(X.shape[1]), related), reference_p_values, options)


def residualize_columns(values, controls=None):
    basis = np.column_stack([np.ones(len(values))] + ([] if controls is None else [controls]))
    coefficients, _, rank, _ = np.linalg.lstsq(basis, values, rcond=None)
    return values - basis @ coefficients, len(values) - rank


def run_t_test(X, y, controls=None, moderated=False):
    """Return t-test p-values of y in each column's regression; moderated as in Smyth (2004)."""
    (X, df), (y, _) = residualize_columns(X, controls), residualize_columns(y * 1.0, controls)
    effect, df = y @ X / np.linalg.norm(y), df - 1
    variance = np.maximum(((X**2).sum(0) - effect**2) / df, 1e-12)
    if moderated:
        logs = np.log(variance) - special.digamma(df / 2) + np.log(df / 2)
        excess = max(logs.var() - special.polygamma(1, df / 2), 1e-3)
        half_df = optimize.brentq(lambda h: special.polygamma(1, h) - excess, 1e-3, 1e5)
        prior = np.exp(logs.mean() + special.digamma(half_df) - np.log(half_df))
        variance, df = (2 * half_df * prior + df * variance) / (2 * half_df + df), df + 2 * half_df
    return 2 * stats.t.sf(np.abs(effect) / np.sqrt(variance), df)


def run_cox_test(X, duration, event):
    order = np.argsort(-duration)
    X, event, at_risk = X[order], event[order], np.arange(1, len(X) + 1)[:, None]
    mean = X.cumsum(0) / at_risk
    variance = (X**2).cumsum(0) / at_risk - mean**2
    return stats.chi2.sf((X - mean)[event].sum(0) ** 2 / variance[event].sum(0), 1)


def run_prewhitened_test(X, y, lags, controls=None):
    """Test after AR prewhitening of X and y with the target's filter (Box and Jenkins)."""
    if controls is not None:
        X, y = residualize_columns(X, controls)[0], residualize_columns(y, controls)[0]
    lagged_y = np.column_stack([y[lags - k : -k] for k in range(1, lags + 1)])
    ar_filter = np.r_[1, -np.linalg.lstsq(lagged_y - lagged_y.mean(0), y[lags:], rcond=None)[0]]
    return run_t_test(*(signal.lfilter(ar_filter, 1, v, axis=0)[lags:] for v in (X, y)))


def run_bartlett_test(X, y, lags=30):
    """Test correlations with Bartlett's effective sample size for autocorrelated series."""
    X, y, n = stats.zscore(X), stats.zscore(y), len(y)
    overlap = sum(y[k:] @ y[:-k] * (X[k:] * X[:-k]).sum(0) / n**2 for k in range(1, lags + 1))
    return 2 * stats.norm.sf(np.abs(y @ X) / np.sqrt(n * (1 + 2 * overlap)))


def average_by_subject(values, subject):
    return pd.DataFrame(values).groupby(subject).mean().to_numpy().squeeze()


def select_by_bh(p, level=0.1):
    return stats.false_discovery_control(np.nan_to_num(p, nan=1)) <= level


@cache
def load_matrix(name: str) -> np.ndarray:
    if (TABLE_DIRECTORY / f"{name}.npz").exists():
        X = np.load(TABLE_DIRECTORY / f"{name}.npz")["X"].astype(float)
    else:
        X = pd.read_parquet(TABLE_DIRECTORY / f"{name}.parquet").iloc[:, :-1].to_numpy(float)
    X = np.log2(X + 1) if name in ("tox_171", "chowdary") else X
    return X[:, X.std(0) > 0]


def sample_matrix(rng: Rng, table, rows: int | None, columns: int):
    """Return random rows and columns of a real table, and each column's standard deviation."""
    X = load_matrix(table) if isinstance(table, str) else table
    X = X[:, rng.permutation(X.shape[1])[:columns]]
    X = X + 0.2 * X.std(0) * rng.normal(size=X.shape)  # break ties, which would reveal a shift
    return X[rng.permutation(len(X))[:rows]], X.std(0)


def draw_effects(rng: Rng, k: int, size: float):
    return size * np.linspace(0.5, 1.5, k) * rng.choice([-1, 1], k)


def draw_ar1(rng: Rng, n: int, p: int, phi: float):
    return signal.lfilter([1], [1, -phi], rng.normal(size=(n + 100, p)), axis=0)[100:]


def simulate_two_groups(rng: Rng, table, rows=None, k=100, size=0.7, case_period=2) -> Study:
    """Shift k genes in one of two random groups of real samples."""
    X, scales = sample_matrix(rng, table, rows, 2000)
    y = (np.arange(len(X)) % case_period == 0) * 1
    X[:, :k] += np.outer(y, draw_effects(rng, k, size) * scales[:k])
    return build_study(X, y, range(k), run_t_test(X, y, moderated=True))


def simulate_pathway(rng: Rng, table, k=300, size=0.5) -> Study:
    """Shift the k genes that are most correlated with the first one."""
    X, scales = sample_matrix(rng, table, None, 2000)
    covariances = stats.zscore(X).T @ stats.zscore(X[:, 0])
    members, y = np.argsort(-np.abs(covariances))[:k], np.arange(len(X)) % 2
    shift = np.abs(draw_effects(rng, k, size))[::-1] * np.sign(covariances[members])
    X[:, members] += np.outer(y, shift * scales[members])
    return build_study(X, y, members, run_t_test(X, y, moderated=True))


def simulate_confounding(rng: Rng, table="tox_171", k=50) -> Study:
    """Confound the target and half of the genes by site and a quadratic effect of age."""
    X, scales = sample_matrix(rng, table, None, 1000)
    age, site = rng.uniform(20, 80, len(X)), rng.integers(0, 3, len(X))
    frailty = ((age - 40) / 25) ** 2
    y = (1.5 * frailty + site - 2 + rng.logistic(size=len(X)) > 0) * 1
    X[:, ::2] += np.column_stack([frailty, site]) @ rng.normal(size=(2, 500)) * scales[::2]
    X[:, :k] += np.outer(y, draw_effects(rng, k, 0.7) * scales[:k])
    controls = np.column_stack([age, age**2, site == 1, site == 2])
    design = {"age": age, "site": np.array(list("ABC"))[site]}
    p = run_t_test(X, y, controls, moderated=True)
    return build_study(X, y, range(k), p, design, adjust_for=["age", "site"])


def simulate_survival(rng: Rng, table="tox_171", k=40) -> Study:
    """Relate k genes to a latent risk, and 40 others to the censoring time only."""
    X, scales = sample_matrix(rng, table, None, 1000)
    risk, dropout_risk = rng.normal(size=(2, len(X)))
    death, dropout = rng.exponential(np.exp(-risk)), rng.exponential(1.5 * np.exp(-dropout_risk))
    X[:, :k] += np.outer(risk, draw_effects(rng, k, 0.6) * scales[:k])
    X[:, -40:] += np.outer(dropout_risk, scales[-40:])
    y = pd.DataFrame({"time": np.minimum(death, dropout), "event": death < dropout})
    p = run_cox_test(X, y["time"].to_numpy(), y["event"].to_numpy())
    return build_study(X, y, range(k), p, task="survival")


def simulate_multi_output(rng: Rng, table="tox_171", k=40) -> Study:
    """Simulate four correlated targets; each related gene depends on one of them."""
    X, scales = sample_matrix(rng, table, None, 1000)
    Y = rng.normal(size=(len(X), 4)) + 0.5 * rng.normal(size=(len(X), 1))
    X[:, :k] += Y[:, np.arange(k) % 4] * draw_effects(rng, k, 0.3) * scales[:k]
    p = np.minimum(1, 4 * np.min([run_t_test(X, y) for y in Y.T], axis=0))
    return build_study(X, pd.DataFrame(Y).add_prefix("y"), range(k), p)


def simulate_ordinal(rng: Rng, table="tox_171", k=40) -> Study:
    """Simulate five unbalanced ordinal grades of a latent severity, on which k genes depend."""
    X, scales = sample_matrix(rng, table, None, 1000)
    severity = rng.normal(size=len(X))
    X[:, :k] += np.outer(severity, draw_effects(rng, k, 0.35) * scales[:k])
    grade = np.digitize(severity + 0.5 * rng.normal(size=len(X)), [-0.5, 0.3, 1, 1.7])
    y = pd.Series(pd.Categorical.from_codes(grade, list("edcba"), ordered=True))
    return build_study(X, y, range(k), run_t_test(X, stats.rankdata(grade), moderated=True))


def simulate_counts(rng: Rng, k=100) -> Study:
    """Simulate sequencing counts, 8 against 8; one group has twice the sequencing depth."""
    y = np.arange(16) % 2
    mean = np.outer(rng.lognormal(0, 0.3, 16) * (1 + y), rng.lognormal(4, 1.5, 2000))
    mean[:, :k] *= 2 ** np.outer(y, draw_effects(rng, k, 1.2))
    X = rng.poisson(mean * rng.gamma(8, 1 / 8, mean.shape))
    logs = np.log(X + 0.5)
    logs -= np.median(logs - logs.mean(0), axis=1, keepdims=True)
    return build_study(X, y, range(k), run_t_test(logs, y, moderated=True), recipe="counts")


def simulate_oversampling(rng: Rng, k=10) -> Study:
    """Balance a rare class by duplicating its rows, without declaring it."""
    X, y = rng.normal(size=(330, 300)), (np.arange(330) < 30) * 1
    X[:, :k] += np.outer(y, draw_effects(rng, k, 0.9))
    rows = rng.permutation(np.r_[np.tile(np.arange(30), 9), np.arange(330)])
    return build_study(X[rows], y[rows], range(k), run_t_test(X, y))


def simulate_visits(rng: Rng, k=10) -> Study:
    """Simulate repeated measures: the target varies by visit, the related features by patient."""
    subject = np.repeat(np.arange(120), rng.integers(1, 8, 120))
    state, traits = rng.normal(size=120), rng.normal(size=(120, 200))
    traits[:, :k] += np.outer(state, draw_effects(rng, k, 0.6))
    X, y = traits[subject], (2 * state[subject] + rng.logistic(size=len(subject)) > 0) * 1
    X[:, 1::2] += 0.5 * rng.normal(size=X[:, 1::2].shape)
    p = run_t_test(average_by_subject(X, subject), average_by_subject(y, subject))
    return build_study(X, y, range(k), p, {"subject": subject}, group_by="subject")


def simulate_donors(rng: Rng, k=20) -> Study:
    """Simulate treated and untreated cells of 12 donors, with a random slope for each donor."""
    donor, y = np.repeat(np.arange(12), 100), np.arange(1200) % 2
    slopes = rng.normal(0, 0.4, (12, 300))
    slopes[:, :k] += draw_effects(rng, k, 0.6)
    X = rng.normal(size=(12, 300))[donor] + slopes[donor] * y[:, None]
    X += rng.normal(size=X.shape)
    differences = average_by_subject(X[y == 1], donor[y == 1]) - average_by_subject(
        X[y == 0], donor[y == 0]
    )
    p = stats.ttest_1samp(differences, 0).pvalue
    return build_study(X, y, range(k), p, {"donor": donor}, group_by="donor")


def simulate_pairs(rng: Rng, table="prostate_ge", k=50) -> Study:
    """Simulate 20 before/after pairs, with patient effects larger than the treatment effect."""
    X, scales = sample_matrix(rng, table, 60, 1000)
    patient, y = np.tile(np.arange(20), 2), np.repeat([0, 1], 20)
    X = 2 * X[40 + patient] + X[:40]
    X[:, :k] += np.outer(y, draw_effects(rng, k, 1.1) * scales[:k])
    p = run_t_test(X, y, np.eye(20)[patient], moderated=True)
    return build_study(X, y, range(k), p, {"patient": patient}, group_by="patient")


def simulate_series(rng: Rng, phi: float, k=4, binary=False) -> Study:
    """Simulate independent AR(1) series; the target depends on the first k."""
    X = draw_ar1(rng, 1000, 100, phi)
    y = 0.25 * X[:, :k].sum(1) + draw_ar1(rng, 1000, 1, phi)[:, 0]
    y = (y > np.median(y)) * 1 if binary else y
    p = run_prewhitened_test(X, y * 1.0, 5)
    return build_study(X, y, range(k), p, {"t": np.arange(1000)}, order_by="t")


def simulate_lags(rng: Rng) -> Study:
    """Simulate lags and rolling means of the target and of unrelated series."""
    history = pd.DataFrame(draw_ar1(rng, 1000, 25, 0.8))
    features = [
        history.shift(1),
        history.shift(2),
        *(history.shift(1).rolling(w).mean() for w in (3, 7)),
    ]
    X, y = np.stack(features, axis=2).reshape(1000, -1)[7:], history[0].to_numpy()[7:]
    return build_study(X, y, range(4), run_bartlett_test(X, y), {"t": np.arange(993)}, order_by="t")


def simulate_seasonality(rng: Rng, k=4) -> Study:
    """Simulate daily data; half of the columns share weekly seasonality and a trend with y."""
    day = np.arange(730)
    calendar = np.column_stack([np.eye(7)[day % 7], day / 365])
    X = draw_ar1(rng, 730, 100, 0.5)
    y = 0.25 * X[:, :k].sum(1) + draw_ar1(rng, 730, 1, 0.5)[:, 0] + calendar @ rng.normal(size=8)
    X[:, ::2] += calendar @ rng.normal(size=(8, 50))
    dates = pd.date_range("2022-01-01", periods=730)
    p = run_prewhitened_test(X, y, 5, calendar)
    return build_study(X, y, range(k), p, {"date": dates}, order_by="date")


def simulate_panel(rng: Rng, k=4) -> Study:
    """Simulate 30 shops over 60 weeks, with shop intercepts and AR(1) errors."""
    shop, week = np.repeat(np.arange(30), 60), np.tile(np.arange(60), 30)
    values = np.vstack([draw_ar1(rng, 60, 101, 0.8) + 2 * rng.normal(size=101) for _ in range(30)])
    X = values[:, :100]
    y = 0.12 * X[:, :k].sum(1) + values[:, 100]
    has_lag = week[1:] > 0
    whitened = [(v[1:] - 0.8 * v[:-1])[has_lag] for v in (X, y)]
    p = run_t_test(*whitened, np.eye(30)[shop[1:][has_lag]])
    design = {"shop": shop, "week": week}
    return build_study(X, y, range(k), p, design, group_by="shop", order_by="week")


STUDIES: dict[str, Callable[[Rng], Study]] = {
    "prostate": partial(simulate_two_groups, table="prostate_ge"),
    "tox": partial(simulate_two_groups, table="tox_171", size=0.5),
    "chowdary": partial(simulate_two_groups, table="chowdary"),
    "arcene": partial(simulate_two_groups, table="arcene", size=0.5),
    "tox_rare": partial(simulate_two_groups, table="tox_171", size=0.9, case_period=7),
    "tox_pathway": partial(simulate_pathway, table="tox_171"),
    "prostate_pathway": partial(simulate_pathway, table="prostate_ge", size=0.7),
    "prostate_null": partial(simulate_two_groups, table="prostate_ge", k=0),
    "arcene_null": partial(simulate_two_groups, table="arcene", k=0),
    "ten_each": partial(simulate_two_groups, table="tox_171", rows=20, size=1.5),
    "five_each": partial(simulate_two_groups, table="tox_171", rows=10, size=2.5),
    "three_each": partial(simulate_two_groups, table="tox_171", rows=6, size=3.5),
    "confounded": simulate_confounding,
    "confounded_null": partial(simulate_confounding, k=0),
    "survival": simulate_survival,
    "survival_null": partial(simulate_survival, k=0),
    "several_labels": simulate_multi_output,
    "graded": simulate_ordinal,
    "counts": simulate_counts,
    "oversampled": simulate_oversampling,
    "visits": simulate_visits,
    "cells": simulate_donors,
    "cells_null": partial(simulate_donors, k=0),
    "paired": simulate_pairs,
    "series": partial(simulate_series, phi=0.8),
    "series_null": partial(simulate_series, phi=0.95, k=0),
    "series_binary": partial(simulate_series, phi=0.8, binary=True),
    "walks_null": partial(simulate_series, phi=1.0, k=0),
    "lagged": simulate_lags,
    "seasonal": simulate_seasonality,
    "panel": simulate_panel,
}
