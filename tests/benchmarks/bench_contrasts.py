"""Contrasts and minimum effects: python bench_contrasts.py [limma] [treat] [counts] [cost]

`limma` compares raw effects and intervals on flu, and needs FSFRAME_DATA. `treat` compares power
and error rates with limma's TREAT. Both need Rscript with limma. `cost` is in CPU seconds.
"""

import functools
import os
import subprocess
import sys
import tempfile
import time
import warnings
from pathlib import Path
from unittest import mock

import numpy as np
import pandas as pd
from common import print_table, require_data
from scipy import sparse

from fsframe import EmptySelectionWarning, recipe
from fsframe.selection.description import skip_description
from fsframe.stats import compute_q_values

FDR, THRESHOLD, RUN_COUNT, FEATURE_COUNT = 0.1, 1.0, 10, 1000


def fit_result(X, y, name="relevant", **options):
    with skip_description():
        return recipe(name, random_state=0, n_jobs=1, **options).fit(X, y).result_


def run_limma(X, group, block=0):
    with tempfile.TemporaryDirectory() as directory:
        source, output = Path(directory, "in.csv"), Path(directory, "out.csv")
        design = pd.DataFrame({"group": group, "block": block})
        pd.concat([design, pd.DataFrame(np.asarray(X))], axis=1).to_csv(source, index=False)
        script = Path(__file__).with_name("peer_treat.R")
        subprocess.run(["Rscript", script, source, output, str(THRESHOLD)], check=True)
        return pd.read_csv(output)


@functools.cache
def load_flu():
    require_data()
    return pd.read_parquet(Path(os.environ["FSFRAME_DATA"], "studies", "flu.parquet"))


def compare_with_limma():
    """Contrast two later phases with the first, in the symptomatic subjects."""
    flu = load_flu().query("symptomatic == 1").drop(columns="symptomatic")
    for name, hours, is_paired in [
        ("0, 36 and 69 h", [0, 36, 69], False),
        ("0, 36 and 69 h, by subject", [0, 36, 69], True),
        ("All hours in three phases, by subject", flu.hours.unique(), True),
    ]:
        table = flu[flu.hours.isin(hours)].reset_index(drop=True)
        phase, subject = np.digitize(table.pop("hours"), [20, 50]), table.pop("subject")
        peer = run_limma(table, phase, subject if is_paired else 0)
        options = {"group_by": "subject"} if is_paired else {}
        table = table.assign(subject=subject) if is_paired else table
        effects = fit_result(table, phase, reference=0, effect_scale="raw", **options).effects()
        effects = effects.sort_values("contrast", kind="stable").reset_index()
        widths = (effects.effect_high - effects.effect_low) / (peer.high - peer.low)
        yield {
            "rows": name,
            "largest difference": float(np.abs(effects.effect - peer.effect).max()),
            **{f"width ratio, {q:.0%}": float(widths.quantile(q)) for q in (0.05, 0.5, 0.95)},
        }


def draw_noise(rng, kind, group):
    """Return errors with a standard deviation near 0.4 that varies among the features."""
    shape = len(group), FEATURE_COUNT
    if kind == "flu":  # real values, with their correlations, in random groups
        values = load_flu().query("symptomatic == 0").iloc[:, :FEATURE_COUNT].to_numpy()
        return values[rng.permutation(len(values))[: len(group)]] - values.mean(axis=0)
    noise = rng.normal(size=shape)
    if "skewed" in kind:
        noise = (np.exp(0.75 * noise) - np.exp(0.75**2 / 2)) / 1.15
    if "unequal" in kind:  # the standard deviation of the second group, or of a fifth of it
        is_affected = np.arange(FEATURE_COUNT) < FEATURE_COUNT / (5 if "some" in kind else 1)
        noise *= np.where(np.outer(group, is_affected), 2, 1)
    return noise * 0.4 * np.sqrt(8 / rng.chisquare(8, FEATURE_COUNT))


def draw_effects(rng):
    """Three tenths of the effects are just under the threshold, and a tenth are above."""
    index = np.arange(FEATURE_COUNT) % 10
    sizes = np.where(index < 3, 0.98 * THRESHOLD, 0)
    sizes = np.where(index == 9, rng.uniform(1.2, 2.5, FEATURE_COUNT), sizes)
    return sizes * rng.choice([-1, 1], FEATURE_COUNT)


def summarize_runs(p_values, effects):
    """Return the power, the FDR, and the rate of p < 0.01 just under the threshold."""
    is_selected, is_true = compute_q_values(p_values) <= FDR, np.abs(effects) > THRESHOLD
    false_fractions = (is_selected & ~is_true).sum(axis=1) / is_selected.sum(axis=1).clip(1)
    rate = np.mean(p_values[~is_true & (effects != 0)] < 0.01)
    return float(is_selected[is_true].mean()), float(false_fractions.mean()), float(rate)


def compare_with_treat():
    for kind, sizes in [
        *(("normal", sizes) for sizes in [(3, 3), (5, 5), (12, 4), (30, 30)]),
        *(("flu", sizes) for sizes in [(5, 5), (12, 4)]),
        *((kind, sizes) for kind in ("skewed", "unequal") for sizes in [(5, 5), (20, 5)]),
        ("some unequal", (20, 5)),
        ("skewed, unequal", (20, 5)),
    ]:
        rng, group = np.random.default_rng(0), np.repeat([0, 1], sizes)
        effects = np.array([draw_effects(rng) for _ in range(RUN_COUNT)])
        tables = [draw_noise(rng, kind, group) + np.outer(group, row) for row in effects]
        options = {"effect_scale": "raw", "min_effect": THRESHOLD}
        ours = np.array([fit_result(X, group, **options).columns["p_value"] for X in tables])
        peer = run_limma(np.hstack(tables), group).p.to_numpy().reshape(RUN_COUNT, -1)
        ours, peer = summarize_runs(ours, effects), summarize_runs(peer, effects)
        row = {"errors": kind, "rows": f"{sizes[0]} + {sizes[1]}"}
        for name, value, peer_value in zip(["power", "FDR", "p < 0.01"], ours, peer, strict=True):
            row |= {name: value, f"TREAT's {name}": peer_value}
        yield row


def measure_counts():
    """Negative binomial counts with a dispersion of 0.1, and means from 1 to 1,000."""
    for sizes in [(3, 3), (10, 10), (30, 8), (200, 200)]:
        rng, group = np.random.default_rng(0), np.repeat([0, 1], sizes)
        effects, p_values = np.array([draw_effects(rng) for _ in range(RUN_COUNT)]), []
        for row in effects:
            means = np.outer(rng.uniform(0.5, 2, len(group)), 10 ** rng.uniform(0, 3, len(row)))
            means *= 2 ** np.outer(group, row) * rng.gamma(10, 0.1, means.shape)
            result = fit_result(rng.poisson(means), group, "counts", min_effect=THRESHOLD)
            p_values.append(result.columns["p_value"])
        summary = summarize_runs(np.array(p_values, float), effects)
        yield {"rows": f"{sizes[0]} + {sizes[1]}"} | dict(
            zip(["power", "FDR", "p < 0.01"], summary, strict=True)
        )


def time_fit(X, y, **options):
    seconds = []
    for _ in range(2):
        start = time.process_time()
        fit_result(X, y, **options)
        seconds.append(time.process_time() - start)
    return min(seconds)


def measure_cost():
    rng = np.random.default_rng(0)
    tall, wide = rng.normal(size=(100_000, 100)), rng.normal(size=(60, 20_000))
    counts = sparse.random_array((20_000, 2000), density=0.03, rng=rng, format="csc")
    counts.data = np.ceil(4 * counts.data)
    subjects = np.c_[np.arange(20_000) // 6, tall[:20_000]]
    with tempfile.TemporaryDirectory() as directory:
        path = Path(directory, "tall.parquet")
        pd.DataFrame(tall).add_prefix("x").assign(y=np.arange(len(tall)) % 3).to_parquet(path)
        for name, X, options in [
            ("100,000 × 100", tall, {}),
            ("100,000 × 100, 5% missing", np.where(tall > 1.645, np.nan, tall), {}),
            ("60 × 20,000", wide, {}),
            ("20,000 × 100 by subject", subjects, {"group_by": 0}),
            ("20,000 × 2,000 sparse", counts, {}),
            ("20,000 × 2,000 counts", counts, {"name": "counts"}),
            ("100,000 × 100 streamed", path, {}),
        ]:
            y = "y" if X is path else np.arange(X.shape[0]) % 3
            options |= {"task": "classification"}
            with mock.patch.dict(os.environ, {"FSFRAME_MAX_CELLS": "2000000"}):
                row = {"table": name, "seconds": (seconds := time_fit(X, y, **options))}
                for option in [{"reference": 0}, {"effect_scale": "raw"}, {"min_effect": 0.1}]:
                    row[next(iter(option))] = time_fit(X, y, **options, **option) / seconds
            yield row


if __name__ == "__main__":
    warnings.simplefilter("ignore", EmptySelectionWarning)
    parts = {
        "limma": ("Raw contrasts against limma's, on flu", compare_with_limma),
        "treat": ("min_effect against TREAT", compare_with_treat),
        "counts": ("min_effect in counts", measure_counts),
        "cost": ("Cost, over a fit without the option", measure_cost),
    }
    for part in sys.argv[1:] or parts:
        print_table(parts[part][0], list(parts[part][1]()))
