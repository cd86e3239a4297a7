"""The error rate, power and fold changes of `counts`: python bench_counts.py STUDY [SEED [SCALE]]

STUDY is gut, airway or cells. Labels are random. A tenth of the columns change, by binomial
thinning of one class, and so does the depth. limma-voom gets the same tables if Rscript has it.
SCALE multiplies the number of runs.
"""

import functools
import itertools
import os
import shutil
import subprocess
import sys
import tempfile
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
from common import print_table, require_data
from scipy import sparse

from fsframe import recipe
from fsframe.selection.description import skip_description
from fsframe.stats import compute_q_values

FDR, MIN_TOTAL, DEPTH_RATIOS = 0.1, 30, (1, 2, 5, 10)
# (rows in class 0, rows in class 1, |log₂ fold change|, runs). Class 1 is the shallow one.
DESIGNS = {
    "gut": [
        (3, 3, 4, 50),
        (10, 10, 3, 40),
        (50, 50, 2, 30),
        (85, 15, 2, 20),
        (15, 85, 2, 20),
        (250, 250, 1, 12),
        (2500, 2500, 0.5, 8),
    ],
    "airway": [
        (3, 3, 2, 16),
        (9, 3, 1.5, 8),
        (10, 10, 1, 6),
        (150, 150, 0.25, 3),
        (2500, 2500, 0.1, 2),
    ],
}


@functools.cache
def load_counts(study):
    directory = Path(os.environ["FSFRAME_DATA"])
    if study == "gut":
        return pd.read_parquet(directory / "studies/gut_genera.parquet").to_numpy(int)
    counts = pd.read_csv(directory / "raw/airway_scaledcounts.csv", index_col=0).to_numpy(int).T
    return counts[:, counts.sum(axis=0) >= MIN_TOTAL]


def draw_samples(study, row_count, rng):
    """Draw real rows. Beyond airway's eight, simulate rows with its genes' log-normal moments."""
    counts = load_counts(study)
    if study == "airway":
        counts = counts[:, rng.choice(counts.shape[1], 1000 if row_count < 1000 else 300, False)]
    if row_count <= len(counts):
        return counts[rng.choice(len(counts), row_count, replace=False)]
    if study == "gut":  # thinned, since the recipe counts exact copies of a row once
        return rng.binomial(counts[rng.choice(len(counts), row_count)], 0.9)
    depths = load_counts(study).sum(axis=1) / load_counts(study).sum(axis=1).mean()
    normalized = counts / depths[:, None]
    means = normalized.mean(axis=0)
    dispersions = np.maximum((normalized.var(axis=0, ddof=1) - means) / means**2, 0.005)
    sigma = np.sqrt(np.log1p(dispersions))
    noise = rng.lognormal(-(sigma**2) / 2, sigma, (row_count, len(means)))
    return rng.poisson(np.outer(rng.choice(depths, row_count), means) * noise)


def make_table(study, class_sizes, log_change, depth_ratio, rng):
    """Return counts of the columns that have `MIN_TOTAL`, labels and true log₂ fold changes."""
    y = np.repeat([0, 1], class_sizes)
    counts = draw_samples(study, len(y), rng)
    changes = log_change * rng.choice([-1, 0, 1], counts.shape[1], p=[0.05, 0.9, 0.05])
    fractions = 2.0 ** (np.outer(y, changes) - np.maximum(changes, 0))
    counts = rng.binomial(counts, fractions / np.where(y, depth_ratio, 1)[:, None])
    is_kept = counts.sum(axis=0) >= MIN_TOTAL
    return counts[:, is_kept], y, changes[is_kept]


def run_voom(tables):
    """Return limma-voom's selection in each table, from one R process."""
    with tempfile.TemporaryDirectory() as directory:
        paths = Path(directory, "tables"), Path(directory, "p_values")
        parts = [part for X, y, _ in tables for part in (X.shape, y, X.ravel())]
        np.concatenate(parts, dtype=np.int32).tofile(paths[0])
        subprocess.run(["Rscript", Path(__file__).with_name("peer_voom.R"), *paths], check=True)
        p_values = np.fromfile(paths[1])
    ends = np.cumsum([X.shape[1] for X, _, _ in tables])
    return [compute_q_values(p) <= FDR for p in np.split(p_values, ends[:-1])]


def score_selection(is_selected, changes, prefix=""):
    return {
        f"{prefix}rate": (is_selected & (changes == 0)).sum() / max(1, is_selected.sum()),
        f"{prefix}power": is_selected[changes != 0].mean() if changes.any() else np.nan,
    }


def score_fit(X, y, changes, **options):
    """Return the false discovery proportion, power, and the true effects' ratio and coverage."""
    with skip_description():
        result = recipe("counts", n_jobs=1, **options).fit(X, y).result_
    names = ("effect", "effect_low", "effect_high")
    table = pd.DataFrame({name: result.columns[name] for name in names}, dtype=float)
    true = table[: len(changes)].assign(change=changes)[changes != 0].dropna()
    return score_selection(np.asarray(result.support)[: len(changes)], changes) | {
        "effect / truth": (true.effect / true.change).mean(),
        "coverage": true.change.between(true.effect_low, true.effect_high).mean(),
    }


def summarize_runs(runs, keys):
    grouped = pd.DataFrame(runs).groupby(keys, sort=False)
    summary = grouped.mean()
    summary.insert(1, "its error", grouped.rate.sem())
    return summary.reset_index().to_dict("records")


def bench_depth(study, seed, scale):
    runs, tables = [], []
    for (*sizes, change, run_count), ratio in itertools.product(DESIGNS[study], DEPTH_RATIOS):
        for run in range(max(2, round(scale * run_count))):
            rng = np.random.default_rng([seed, *sizes, ratio, run])
            tables.append(make_table(study, sizes, change, ratio, rng))
            labels = {"rows": "{} + {}".format(*sizes), "depth ratio": ratio}
            runs.append(labels | score_fit(*tables[-1]))
    if shutil.which("Rscript"):
        for run, table, is_selected in zip(runs, tables, run_voom(tables), strict=True):
            run |= score_selection(is_selected, table[2], "voom's ")
    print_table(study, summarize_runs(runs, ["rows", "depth ratio"]))


def simulate_cells(donor_count, is_paired, rng, gene_count=400):
    """Return cells with donor effects. Class 1 has a third of the cells, at half the depth."""
    donors = np.arange(2 * donor_count) // 2 if is_paired else np.arange(donor_count)
    labels = np.arange(len(donors)) % 2
    changes = rng.choice([-1, 0, 1], gene_count, p=[0.05, 0.9, 0.05])
    means = rng.lognormal(-1.5, 1.5, gene_count) * 2.0 ** np.outer(labels, changes)
    means *= rng.lognormal(0, 0.25, (donor_count, gene_count))[donors]
    means *= rng.lognormal(0, 0.1, means.shape)
    sizes = 1 + rng.poisson(rng.lognormal(0, 0.5, len(donors)) * np.where(labels, 30, 90))
    sample = np.repeat(np.arange(len(donors)), sizes)
    depths = rng.lognormal(0, 0.4, len(sample)) / (1 + labels[sample])
    counts = rng.poisson(
        depths[:, None] * means[sample] * rng.gamma(2, 0.5, (len(sample), gene_count))
    )
    return sparse.csr_array(np.c_[counts, donors[sample]]), labels[sample], changes


def bench_cells(seed, scale):
    runs = []
    for donor_count, is_paired in itertools.product((4, 8, 40), (False, True)):
        for run in range(max(2, round(scale * 20))):
            X, y, changes = simulate_cells(
                donor_count, is_paired, np.random.default_rng([seed, run])
            )
            labels = {"donors": donor_count, "paired": is_paired}
            runs.append(labels | score_fit(X, y, changes, group_by=len(changes)))
    print_table("Simulated single cells", summarize_runs(runs, ["donors", "paired"]))


def main(study, seed="2026", scale="1"):
    warnings.simplefilter("ignore")
    if study == "cells":
        return bench_cells(int(seed), float(scale))
    require_data()
    return bench_depth(study, int(seed), float(scale))


if __name__ == "__main__":
    main(*sys.argv[1:])
