"""The default's FDR on dependent rows: python bench_series.py [RUNS] [PATTERN] [FIRST_SEED]

The first TRUE_COUNT features are related to the target. The "null rate" is the FDR of the others
alone: the fraction of runs in which Benjamini-Hochberg rejects any of their p-values. A result
that states no FDR counts as an empty selection. PATTERN is a regular expression of case names.
"""

import os
import re
import sys
import warnings
from functools import cache, partial
from itertools import product
from pathlib import Path

import numpy as np
import pandas as pd
from common import print_table, require_data
from scipy import ndimage, signal, stats

from fsframe import Selector

FEATURE_COUNT, TRUE_COUNT = 30, 4
HOURS_PER_WEEK = 168


@cache
def load_study(name):
    return pd.read_parquet(Path(os.environ["FSFRAME_DATA"]) / "studies" / f"{name}.parquet")


@cache
def load_series(name):
    """Return (times, series) values. secom keeps its continuous, nearly complete sensors."""
    if name == "sensors":
        table = load_study("secom").drop(columns=["time", "fail"])
        table = table.loc[:, (table.nunique() > 300) & (table.isna().mean() < 0.01)]
        return table.ffill().bfill().to_numpy(float)
    table = load_study("ett_h1").set_index("date")
    return (table if name == "hourly" else table.resample("D").mean()).to_numpy(float)


def draw_real(rng, row_count, column_count, name, period):
    """Draw circular windows at one phase of `period`. The first overlaps none of the others."""
    values = load_series(name)
    values = values[: len(values) // period * period]
    offsets = np.linspace(row_count + period, len(values) - row_count, column_count - 1)
    starts = rng.integers(len(values)) + np.r_[0, offsets // period * period].astype(int)
    rows = (starts + np.arange(row_count)[:, None]) % len(values)
    return values[rows, rng.integers(values.shape[1], size=column_count)]


def draw_ar1(rng, row_count, column_count, phi):
    return signal.lfilter([1], [1, -phi], rng.normal(size=(row_count, column_count)), axis=0)


def draw_local_level(rng, row_count, column_count):
    """Draw white noise plus a random walk of about the same variance."""
    walks = draw_ar1(rng, row_count, column_count, 1)
    return rng.normal(size=walks.shape) + 3 * walks / np.sqrt(row_count)


def draw_integrated_walks(rng, row_count, column_count):
    return draw_ar1(rng, row_count, column_count, 1).cumsum(axis=0)


def draw_volatile(rng, row_count, column_count, phi):
    """Draw AR(1) series whose innovations are five times as large in the same fifth of the rows."""
    scale = np.where(np.arange(row_count) * 5 // row_count == 3, 5, 1)[:, None]
    innovations = scale * rng.normal(size=(row_count, column_count))
    return signal.lfilter([1], [1, -phi], innovations, axis=0)


def draw_volatile_level(rng, row_count, column_count):
    """Draw noise plus a persistent series, whose variances increase in the same rows."""
    draw = partial(draw_volatile, rng, row_count, column_count)
    return draw(phi=0) + 0.15 * draw(phi=0.97)


def draw_seasonal(rng, row_count, column_count):
    """Draw AR(1) series plus periods of 7, 24 and 29.53 rows, with random amplitudes."""
    time = np.arange(row_count)
    lunar = np.exp(2j * np.pi * time / 29.53)
    terms = np.c_[np.eye(7)[time % 7], np.eye(24)[time % 24], lunar.real, lunar.imag]
    seasons = terms @ rng.normal(size=(terms.shape[1], column_count))
    return seasons + draw_ar1(rng, row_count, column_count, 0.5)


def draw_seasonal_walks(rng, row_count, column_count):
    """Draw series with seasonal unit roots at periods of 7 and 24 rows, plus white noise."""
    total = rng.normal(size=(row_count, column_count))
    for period in (7, 24):
        denominator = np.r_[1, np.zeros(period - 1), -1]
        total += signal.lfilter([0.3], denominator, rng.normal(size=total.shape), axis=0)
    return total


SERIES = {
    "hourly": partial(draw_real, name="hourly", period=HOURS_PER_WEEK),
    "daily": partial(draw_real, name="daily", period=7),
    "sensors": partial(draw_real, name="sensors", period=1),
    "white": partial(draw_ar1, phi=0),
    "ar": partial(draw_ar1, phi=0.8),
    "walks": partial(draw_ar1, phi=1),
    "level": draw_local_level,
    "integrated": draw_integrated_walks,
    "volatile": partial(draw_volatile, phi=0.5),
    "volatile_walks": partial(draw_volatile, phi=1),
    "volatile_level": draw_volatile_level,
    "seasonal": draw_seasonal,
    "seasonal_walks": draw_seasonal_walks,
}


def simulate_series(rng, target, features, row_count):
    """Add the true features to a simulated target; a real target is added to them instead."""
    if target == features:
        y, X = np.hsplit(SERIES[target](rng, row_count, FEATURE_COUNT + 1), [1])
    else:
        y, X = SERIES[target](rng, row_count, 1), SERIES[features](rng, row_count, FEATURE_COUNT)
    X, y = X / (np.diff(X, axis=0).std(axis=0) + 1e-9), y[:, 0] / (np.diff(y[:, 0]).std() + 1e-9)
    slope, time = 4.5 / np.sqrt(row_count), np.arange(row_count)
    if target in ("hourly", "daily", "sensors"):
        X[:, :TRUE_COUNT] += slope * y[:, None]
    else:
        y += slope * X[:, :TRUE_COUNT].sum(axis=1)
    if target in ("hourly", "daily"):
        time = pd.date_range("2020", periods=row_count, freq="h" if target == "hourly" else "D")
    return pd.DataFrame(X).assign(time=time), y, {"order_by": "time"}


def simulate_panel(rng, subject_count, visit_count, timing, shock_size=1.0, loading_spread=1.0):
    """Each column has its own common shock, on which a subject has one loading in all columns.

    The features also have the target's shock, with centered loadings: their means do not follow it.
    """
    subject, shape = np.repeat(np.arange(subject_count), visit_count), (subject_count, visit_count)
    grid_size = visit_count * {"regular": 1, "gaps": 4, "continuous": 1000}[timing]
    time = np.concatenate(
        [np.sort(rng.choice(grid_size, visit_count, False)) for _ in range(shape[0])]
    )
    shocks = rng.normal(size=(grid_size, FEATURE_COUNT + 1))
    if timing == "continuous":
        shocks = ndimage.gaussian_filter1d(shocks[:: grid_size // 1000], 40, axis=0, mode="wrap")
    shocks = stats.zscore(shocks)[time * len(shocks) // grid_size]
    noise = signal.lfilter([1], [1, -0.5], rng.normal(size=(*shape, FEATURE_COUNT + 1)), axis=1)
    y, X = np.hsplit((noise + rng.normal(size=noise[:, :1].shape)).reshape(len(time), -1), [1])
    y = y[:, 0] + 5 / np.sqrt(len(y)) * X[:, :TRUE_COUNT].sum(axis=1)
    loadings = 1 + loading_spread * np.linspace(-1, 1, subject_count)[subject, None]
    X = pd.DataFrame(X + loadings * shocks[:, 1:] + (loadings - 1) * shocks[:, :1])
    y += shock_size * loadings[:, 0] * shocks[:, 0]
    return X.assign(subject=subject, time=time), y, {"group_by": "subject", "order_by": "time"}


def simulate_households(rng, subject_count, visit_count):
    """Each column is the log spend of other real households in the same weeks."""
    spend = load_study("household_weeks").pivot(index="household_id", columns="week")["spend"]
    start = rng.integers(spend.shape[1] - visit_count)
    spend = np.log1p(spend.fillna(0).clip(0).to_numpy()[:, start : start + visit_count])
    draws = [rng.permutation(spend)[:subject_count].ravel() for _ in range(FEATURE_COUNT + 1)]
    y, X = draws[0], np.column_stack(draws[1:])
    y = y + 5 / np.sqrt(len(y)) * X[:, :TRUE_COUNT].sum(axis=1)
    subject, time = np.divmod(np.arange(len(y)), visit_count)
    X = pd.DataFrame(X).assign(subject=subject, time=time)
    return X, y, {"group_by": "subject", "order_by": "time"}


def simulate_censoring(rng, row_count, width, timing):
    """The last ten features drive only the censoring. Times are multiples of `width`.

    With "rounded" timing, the first of the event and the censoring is rounded up. With "visits",
    each is rounded up, and an event is observed at the visit after which its row drops out.
    """
    X, mobility = rng.normal(size=(row_count, FEATURE_COUNT)), rng.normal(size=row_count)
    X[:, -10:] += 2 * mobility[:, None]
    risk = 6 / np.sqrt(row_count) * X[:, :TRUE_COUNT].sum(axis=1)
    times = rng.exponential(np.exp([-risk, -mobility])) / width
    death, dropout = np.ceil(times) if timing == "visits" else times
    dropout = np.minimum(dropout, np.ceil(2 / width))
    y = pd.DataFrame({"time": np.ceil(np.minimum(death, dropout)), "event": death <= dropout})
    return pd.DataFrame(X), y, {"task": "survival"}


def simulate_subjects(rng, subject_count, size_spread, slope_spread):
    """Subjects have log-normal sizes, and random slopes with mean 0 in the unrelated features."""
    sizes = np.ceil(rng.lognormal(0, size_spread, subject_count) * 1200 / subject_count)
    subject = np.repeat(np.arange(subject_count), sizes.astype(int))
    y = 1.5 * rng.normal(size=subject_count)[subject] + rng.logistic(size=len(subject)) > 1
    slopes = slope_spread * rng.normal(size=(subject_count, FEATURE_COUNT))
    error = np.sqrt(12 / len(y) + slope_spread**2 / subject_count)
    slopes[:, :TRUE_COUNT] += 4.5 * error
    X = rng.normal(size=slopes.shape)[subject] + slopes[subject] * y[:, None]
    X = pd.DataFrame(X + rng.normal(size=X.shape)).assign(subject=subject)
    return X, y, {"group_by": "subject"}


def list_cases():
    """Return each case as a simulator and its arguments after `rng`."""
    series = [
        *product(["hourly"], ["walks", "hourly"], [100, 500, 3000]),
        ("hourly", "walks", 17_000),
        *product(["daily"], ["walks", "daily"], [100]),
        ("daily", "walks", 700),
        *product(["sensors"], ["walks", "sensors"], [500]),
        ("walks", "hourly", 500),
        *product(["white", "level", "walks"], ["walks"], [50, 1000]),
        *(
            (name, name, size)
            for name in list(SERIES)[4:]
            if name != "walks"
            for size in (100, 1000)
        ),
    ]
    panels = [
        *product([100], [2, 3, 5, 12], ["regular"]),
        *product([100], [5, 12], ["gaps", "continuous"]),
        (100, 5, "regular", 0.3),
        (100, 3, "regular", 1, 0),
        (100, 12, "gaps", 0, 0),
        (20, 30, "gaps"),
    ]
    families = {
        simulate_series: series,
        simulate_panel: panels,
        simulate_households: [(100, 4), (30, 30)],
        simulate_censoring: [
            *product([300, 3000], [0.5], ["rounded", "visits"]),
            *product([3000], [0.1, 0.01], ["rounded"]),
        ],
        simulate_subjects: list(product([12, 100], [1.5], [0, 0.5])),
    }
    return [(simulate, arguments) for simulate, cases in families.items() for arguments in cases]


def compute_rates(X, y, options):
    """Return the FDP of the null features alone, the FDP, the power, and whether FDR is None."""
    selector = Selector(random_state=0, n_jobs=1, infer_design=False, **options)
    result = selector.fit(X.rename(columns=str), y).result_
    if result.claim.fdr is None:
        return 0, 0, 0, 1
    table = result.to_frame()[:FEATURE_COUNT]
    mask, null_p = table.decision.eq("selected").to_numpy(), table.p_value[TRUE_COUNT:].fillna(1)
    fdp = mask[TRUE_COUNT:].sum() / max(1, mask.sum())
    return stats.false_discovery_control(null_p).min() <= 0.1, fdp, mask[:TRUE_COUNT].mean(), 0


def tabulate_rates(run_count=100, pattern="", first_seed=0):
    seeds, pooled = range(int(first_seed), int(first_seed) + int(run_count)), {}
    for simulate, arguments in list_cases():
        family = simulate.__name__.removeprefix("simulate_")
        if re.search(pattern, name := " ".join(map(str, [family, *arguments]))):
            studies = (simulate(np.random.default_rng(seed), *arguments) for seed in seeds)
            rates = [compute_rates(*study) for study in studies]
            pooled.setdefault(family, []).extend(rates)
            yield format_rates(name, rates)
    yield from (format_rates(f"{family}, pooled", rates) for family, rates in pooled.items())


def format_rates(name, rates):
    means, errors = np.mean(rates, axis=0), stats.sem(np.array(rates, float))
    return {
        "case": name,
        "null rate": f"{means[0]:.2f} ± {errors[0]:.2f}",
        "rate": f"{means[1]:.3f} ± {errors[1]:.3f}",
        "power": f"{means[2]:.2f}",
        "no FDR stated": f"{means[3]:.0%}",
    }


if __name__ == "__main__":
    require_data()
    warnings.simplefilter("ignore")
    print_table("The rate at 0.1, and the power", list(tabulate_rates(*sys.argv[1:])))
