"""Confidence intervals and paired differences, from a comparison's tables."""

import math
from collections.abc import Hashable, Iterator, Mapping
from fractions import Fraction
from itertools import combinations
from typing import Any

import numpy as np
import pandas as pd

from fsframe.evaluation.storage import SPREAD_KEYS, as_table
from fsframe.kernels import Array
from fsframe.validation import Estimate, Jackknife, VarianceEstimate
from fsframe.validation.formulas import average_defined
from fsframe.validation.intervals import (
    compute_half_width,
    compute_score_interval,
    infer_metric_range,
    run_paired_test,
)

COST_METRICS = ("kept", "seconds")
DEFAULT_FOLDS = 5
Replicates = Mapping[tuple[str, str], Array]
"""One fold's jackknife replicates, by model and metric."""


def tabulate_variances(
    dataset: str, replicates: Mapping[str, list[Replicates]], jackknife: Jackknife
) -> pd.DataFrame:
    """Estimate the variance of every mean, and of every difference between complete selectors."""
    records: list[tuple[Any, ...]] = []

    def add_record(selector: str, other: Any, model: Any, metric: str, values: Array) -> bool:
        if is_defined := not np.isnan(values[:, 0]).all():
            variance = Estimate(jackknife, values, metric).compute_variance()
            records.append((dataset, selector, other, model, metric, *variance))
        return is_defined

    model_means: dict[str, dict[str, Array]] = {}
    for selector, folds in replicates.items():
        by_metric: dict[str, list[Array]] = {}
        for model, metric in folds[0]:
            values = np.array([fold[model, metric] for fold in folds])
            if add_record(selector, None, model, metric, values):
                by_metric.setdefault(metric, []).append(values)
        for metric, by_model in by_metric.items():
            add_record(selector, None, None, metric, values := average_defined(np.array(by_model)))
            if len(folds) == len(jackknife.splits):
                model_means.setdefault(metric, {})[selector] = values
    for metric, by_selector in model_means.items():
        for selector, other in combinations(by_selector, 2):
            add_record(selector, other, None, metric, by_selector[selector] - by_selector[other])
    return as_table("spreads", records)


def compute_intervals(table: pd.DataFrame, spreads: pd.DataFrame, by_model: bool) -> pd.DataFrame:
    keys = ["dataset", "selector", *["model"] * by_model, "metric"]
    stored, records = _index_variances(spreads), []
    for dataset, rows in _iter_datasets(table):
        simulated, size = is_simulated(rows), _infer_min_rows(rows)
        scores = {name: group.to_numpy() for name, group in rows.groupby("metric")["value"]}
        for key, group in rows.groupby(keys, sort=False):
            selector, model, metric = key[1], key[2] if by_model else None, str(key[-1])
            mean, fold_means = group["value"].mean(), group.groupby("fold")["value"].mean()
            variance = _estimate_run_variance(fold_means.to_numpy(), simulated, size)
            if simulated or metric in COST_METRICS:
                upper = {"kept": np.inf if simulated else scores[metric].max(), "seconds": np.inf}
                margins = np.array([-1, 1]) * compute_half_width(variance)
                low, high = (mean + margins).clip(0, upper.get(metric, 1))
            else:
                bounds = infer_metric_range(metric, scores[metric])
                variance = _apply_binomial_floor(variance, mean) if bounds == (0, 1) else variance
                variance = stored.get((dataset, selector, None, model, metric), variance)
                low, high = compute_score_interval(mean, variance, *bounds)
            records.append((*key, mean, low, high))
    return pd.DataFrame(records, columns=[*keys, "mean", "low", "high"]).set_index(keys)


def compute_differences(
    table: pd.DataFrame, spreads: pd.DataFrame, failures: pd.DataFrame, metrics: Mapping[str, str]
) -> pd.DataFrame:
    """Test each pair of selectors on each data set's metric, with Bonferroni's adjustment."""
    stored, pairs = _index_variances(spreads), []
    for dataset, rows in _iter_datasets(table):
        failed = failures["selector"][failures["dataset"] == dataset]
        scores = rows[(rows["metric"] == metrics.get(dataset)) & ~rows["selector"].isin(failed)]
        if scores.empty:
            continue
        metric, simulated = metrics[dataset], is_simulated(rows)
        folds = scores.pivot_table("value", "fold", "selector", sort=False)
        width = np.ptp(infer_metric_range(metric, scores["value"].to_numpy()))
        for selector, other in combinations(scores["selector"].unique(), 2):
            deltas = (folds[selector] - folds[other]).dropna().to_numpy()
            variance = stored.get((dataset, selector, other, None, metric))
            if variance is None:
                size = len(deltas) if simulated else _infer_min_rows(rows)
                variance = _estimate_run_variance(deltas, simulated, size)
            delta = float(average_defined(deltas))
            delta = (
                0.0 if abs(delta) < 1e-10 * scores["value"].abs().median() else delta
            )  # rounding
            pairs.append(((dataset, selector, other, metric, delta), (delta, variance, width)))
    records = [(*row, *run_paired_test(*arguments, len(pairs))) for row, arguments in pairs]
    keys = ["dataset", "selector", "other"]
    columns = [*keys, "metric", "difference", "low", "high", "p_value"]
    return pd.DataFrame(records, columns=columns).set_index(keys)


def is_simulated(table: pd.DataFrame) -> bool:
    """Return whether the runs are independent tables instead of folds."""
    return bool((table["metric"] == "false_discovery").any())


def _iter_datasets(table: pd.DataFrame) -> Iterator[tuple[str, pd.DataFrame]]:
    by_dataset: Any = table.dropna(subset=["fold", "value"]).groupby("dataset", sort=False)
    yield from by_dataset


def _index_variances(spreads: pd.DataFrame) -> dict[tuple[Hashable, ...], VarianceEstimate]:
    keys = spreads[SPREAD_KEYS].astype(object).where(spreads[SPREAD_KEYS].notna(), None).to_numpy()
    values = spreads[list(VarianceEstimate._fields)].to_numpy(float)
    return {tuple(key): VarianceEstimate(*row) for key, row in zip(keys, values, strict=True)}


def _estimate_run_variance(scores: Array, independent: bool, size: float) -> VarianceEstimate:
    """Use the runs' scores alone. Folds get Nadeau and Bengio's correction.

    Many folds may be repeats of a few, so each is assumed to hold out at least a fifth of the rows.
    """
    if (n := len(scores)) < 2:
        return VarianceEstimate(np.nan, np.nan, size)
    overlap = 0 if independent else 1 / (min(n, DEFAULT_FOLDS) - 1)
    return VarianceEstimate(scores.var(ddof=1) * (1 / n + overlap), n - 1, size)


def _apply_binomial_floor(variance: VarianceEstimate, p: float) -> VarianceEstimate:
    """Folds may agree by chance, so use at least the binomial variance, doubled for training."""
    floor = VarianceEstimate(2 * p * (1 - p) / variance.size, variance.size, variance.size)
    exceeds_floor = compute_half_width(variance) > compute_half_width(floor)
    return floor if floor.variance and not exceeds_floor else variance


def _infer_min_rows(table: pd.DataFrame) -> float:
    """For a file with fold scores only, infer the fewest rows that yield its accuracies."""
    folds = table[table["metric"] == "accuracy"].groupby("fold")["value"]
    sizes = [
        math.lcm(*(Fraction(value).limit_denominator(10_000).denominator for value in values))
        for _, values in folds
    ]
    return sum(sorted(sizes)[-DEFAULT_FOLDS:]) or np.inf
