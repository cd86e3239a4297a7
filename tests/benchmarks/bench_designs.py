"""The default's FDR on random designs: python bench_designs.py [COUNT] [FIRST_SEED]

Random functions of adult's or ames's covariates confound the target and most features. Without
FSFRAME_DATA, the covariates are generated. Each design is fitted in memory, and as a stream if it
has enough rows and its target streams. Every fourth is fitted again with its columns shuffled.
"""

import os
import sys
import warnings
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple
from unittest import mock

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.dataset as ds
from common import print_table
from scipy import special, stats

from fsframe import Selector

N_TRUE, N_CONFOUNDED, N_FEATURES = 6, 24, 40
ROW_COUNTS = (200, 800, 2900, 8000)
MIN_STREAMED_ROWS = 2500  # a stream's sample has at least 2,000 rows
TARGETS = ("normal", "skewed", "counts", "binary", "classes", "ordinal", "survival", "several")
LAYOUTS = ("rows", "few strata", "many strata", "between subjects", "within subjects")


class Design(NamedTuple):
    X: pd.DataFrame
    y: pd.DataFrame
    weights: Any
    options: dict
    families: dict


@cache
def load_covariates(name):
    """Return the complete columns that have at most 200 levels and no level in 95% of the rows."""
    if name == "generated":
        rng = np.random.default_rng(0)
        z = rng.normal(size=(20_000, 8)) + 0.6 * rng.normal(size=(20_000, 1))
        numeric = [z[:, 0], np.exp(z[:, 1]), (10 * z[:, 2]).round(), z[:, 3].clip(0.5)]
        levels = [np.digitize(z[:, 4 + j], rng.normal(size=k)) for j, k in enumerate([1, 4, 9, 30])]
        return pd.DataFrame(dict(enumerate(numeric + [x.astype(str) for x in levels]))).add_prefix(
            "z"
        )
    table = pd.read_parquet(Path(os.environ["FSFRAME_DATA"]) / "tables" / f"{name}.parquet")
    table = table.drop(columns=["target", "Order", "PID"], errors="ignore").dropna(axis="columns")
    return table.loc[:, table.apply(lambda x: x.value_counts(normalize=True).max() < 0.95)]


def standardize_values(values):
    return (values - values.mean()) / (values.std() or 1)


def draw_score(rng, column):
    """Return a numeric column's values or normal scores, or a random effect of each level."""
    if column.dtype.kind not in "if":
        codes = pd.factorize(column)[0]
        return standardize_values(rng.normal(size=codes.max() + 1)[codes])
    scores = special.ndtri(stats.rankdata(column) / (len(column) + 1))
    return standardize_values(scores if rng.random() < 0.5 else column.to_numpy(float)).clip(-4, 4)


def draw_step(rng, score):
    cuts = np.unique(score)[:-1]
    return score > min(np.quantile(score, rng.uniform(0.15, 0.85)), cuts.max(initial=-9))


def draw_tree(rng, scores, depth):
    if not depth:
        return rng.normal()
    left, right = (draw_tree(rng, scores, depth - 1) for _ in range(2))
    return np.where(draw_step(rng, scores[rng.integers(len(scores))]), left, right)


def draw_level_effects(rng, *columns):
    """Return a random effect of each joint level. A numeric column is cut into quintiles."""
    keys = [x if x.dtype.kind not in "if" else x.rank(pct=True) // 0.2001 for x in columns]
    codes = pd.MultiIndex.from_arrays(keys).factorize()[0]
    return rng.normal(size=codes.max() + 1)[codes]


CONFOUNDERS = {  # of the generator, the covariates' scores, and the covariates
    "additive": lambda rng, z, _: sum(np.sin(rng.uniform(0.5, 2.5) * x + rng.normal()) for x in z),
    "threshold": lambda rng, z, _: sum(rng.normal() * draw_step(rng, x) for x in z),
    "corner": lambda rng, z, _: 1.0 * (draw_step(rng, z[0]) & draw_step(rng, z[1])),
    "product": lambda rng, z, _: np.prod(z[: rng.integers(2, 4)], axis=0),
    "cells": lambda rng, z, columns: draw_level_effects(rng, *columns[:2]),
    "slopes": lambda rng, z, columns: draw_level_effects(rng, columns[0]) * z[1],
    "tree": lambda rng, z, _: draw_tree(rng, z, 3),
    "network": lambda rng, z, _: rng.normal(size=4) @ np.tanh(rng.normal(size=(4, len(z))) @ z),
}


def draw_target(rng, kind, latent):
    """Return a target that depends on `latent` and on further noise."""
    n_rows, noisy = len(latent), latent + 0.5 * rng.normal(size=len(latent))
    if kind == "survival":
        event, censoring = rng.exponential([np.exp(-latent), np.full(n_rows, 2.0)])
        return pd.DataFrame({"time": np.minimum(event, censoring), "event": event < censoring})
    if kind == "several":
        return pd.DataFrame({"y": noisy, "y2": np.abs(latent) + rng.normal(size=n_rows)})
    levels = np.digitize(noisy, np.quantile(noisy, [0.3, 0.6, 0.85]))
    targets = {
        "normal": noisy,
        "skewed": np.exp(noisy),
        "counts": rng.poisson(np.exp(1 + latent.clip(-5, 5) / 2)),
        "binary": noisy > np.quantile(noisy, rng.uniform(0.5, 0.9)),
        "classes": np.array(list("cadb"))[levels],
        "ordinal": levels,
    }
    return pd.DataFrame({"y": targets[kind]})


def draw_design(seed, row_counts=ROW_COUNTS):
    """Features f0 to f5 are related to the target. The others are not, given the design."""
    rng = np.random.default_rng(seed)
    n_rows, target, layout, confounder = (
        options[rng.integers(len(options))]
        for options in (row_counts, TARGETS, LAYOUTS, [*CONFOUNDERS])
    )
    source = "ames" if rng.random() < 0.6 and n_rows < 2930 else "adult"
    table = load_covariates(source if "FSFRAME_DATA" in os.environ else "generated")
    table = table.sample(n_rows, random_state=rng).sample(
        rng.integers(2, 6), axis=1, random_state=rng
    )
    table, options = table.reset_index(drop=True), {"adjust_for": [*table]}
    noise = rng.normal(size=(n_rows, N_FEATURES + 1))  # the last column is the target's
    shared, columns = 0, [table[name] for name in table]
    if layout.endswith("strata"):
        stratum = rng.integers(8, size=n_rows) if layout == "few strata" else rng.zipf(1.6, n_rows)
        table["stratum"], options["stratify_by"] = stratum.astype(str), "stratum"
        shared = draw_level_effects(rng, table.stratum)
        columns += [table.stratum] * (layout == "few strata")
    if layout.endswith("subjects"):
        subject = rng.integers(n_rows // rng.choice([2, 4]), size=n_rows)
        noise = (noise + rng.normal(size=noise.shape)[subject]) / np.sqrt(2)
        if layout == "between subjects":  # with the covariates of one row for each subject
            table = table.iloc[subject].reset_index(drop=True)
            columns, noise[:, -1] = [table[name] for name in table], noise[subject, -1]
        table["subject"], options["group_by"] = subject, "subject"

    def draw_confounder():
        order = [columns[j] for j in rng.permutation(len(columns))]
        scores = np.array([draw_score(rng, column) for column in order])
        return standardize_values(CONFOUNDERS[confounder](rng, scores, order)).clip(-5, 5) + shared

    functions = np.column_stack([draw_confounder() for _ in range(rng.integers(1, 3))])
    loadings = rng.normal(size=(functions.shape[1], N_FEATURES)) * rng.uniform(0.5, 1.2)
    loadings[:, N_TRUE + N_CONFOUNDED :] = 0
    X = noise[:, :-1] + functions @ loadings
    X[:, :N_TRUE] += noise[:, -1:] * rng.uniform(4, 8, N_TRUE) / np.sqrt(n_rows)
    X[:, 1::5], X[:, 2::10] = np.exp(X[:, 1::5] / 2), X[:, 2::10] > 0.5
    y = draw_target(rng, target, functions.mean(axis=1) * rng.uniform(0.5, 1.5) + noise[:, -1])
    if layout == "between subjects":
        y = y.groupby(subject).transform("first")
    options["task"] = {"survival": "survival", "ordinal": "ordinal"}.get(target, "auto")
    weights = rng.lognormal(0.2 * functions[:, 0], 0.4) if rng.random() < 0.25 else None
    families = {"confounder": confounder, "target": target, "layout": layout, "rows": n_rows}
    families["weights"] = weights is not None
    return Design(pd.DataFrame(X).add_prefix("f").join(table), y, weights, options, families)


def fit_design(design, is_streamed=False):
    """Return the selected features' indices, and whether the result states an FDR."""
    X, y, weights, options, _ = design
    environment = {}
    if is_streamed:
        table = X.join(y) if weights is None else X.join(y).assign(weight=weights)
        environment["FSFRAME_MAX_CELLS"] = str(table.size * 4 // 5)
        X, y = ds.dataset(pa.Table.from_pandas(table)), "y"
        weights = None if weights is None else "weight"
    elif y.shape[1] == 1:
        y = y["y"]
    with mock.patch.dict(os.environ, environment), warnings.catch_warnings(action="ignore"):
        result = Selector(random_state=0, n_jobs=1, **options).fit(X, y, weights).result_
    selected = result.to_frame().query("decision == 'selected'").feature
    return {int(name[1:]) for name in selected}, result.claim.fdr is not None


def iter_fits(seed, row_counts=ROW_COUNTS):
    """Yield a record of the design's fit in memory, and of its fit as a stream."""
    design = draw_design(seed, row_counts)
    fits = {"in memory": fit_design(design)}
    if len(design.y) >= MIN_STREAMED_ROWS and design.y.shape[1] == 1:
        fits["streamed"] = fit_design(design, is_streamed=True)
    reordered = design._replace(X=design.X.sample(frac=1, axis="columns", random_state=seed))
    depends_on_order = seed % 4 == 0 and fit_design(reordered) != fits["in memory"]
    for form, (selected, has_claim) in fits.items():
        n_true = sum(index < N_TRUE for index in selected)
        yield design.families | {
            "seed": seed,
            "form": form,
            "fdp": (len(selected) - n_true) / max(1, len(selected)) if has_claim else np.nan,
            "power": n_true / N_TRUE,
            "withheld": not has_claim,
            "depends_on_order": depends_on_order and form == "in memory",
        }


def summarize_fits(name, fits):
    """The FDR is that of the fits that state one. Its standard error is clustered by design."""
    errors = (fits.fdp - fits.fdp.mean()).groupby(fits.seed).sum()
    return {
        "family": name,
        "fits": len(fits),
        "FDR": fits.fdp.mean(),
        "standard error": np.linalg.norm(errors) / fits.fdp.count(),
        "power": fits.power.mean(),
        "withheld": fits.withheld.mean(),
        "changed by column order": fits.depends_on_order.sum(),
    }


def tabulate_families(fits):
    families = [
        summarize_fits(f"{key}: {value}", group)
        for key in ("form", "confounder", "target", "layout", "weights", "rows")
        for value, group in fits.groupby(key)
    ]
    return [summarize_fits("all", fits), *families]


if __name__ == "__main__":
    count, first_seed = [*map(int, sys.argv[1:]), *(320, 10_000)[len(sys.argv) - 1 :]]
    seeds = range(first_seed, first_seed + count)
    fits = pd.DataFrame([fit for seed in seeds for fit in iter_fits(seed)])
    print_table("The rate at 0.1 on random designs", tabulate_families(fits))
