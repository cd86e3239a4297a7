"""Measure `interact_with`: power on real studies, error rates, and cost.

Usage: FSFRAME_DATA=... python bench_modifiers.py [--runs N] [flu] [hillstrom] [nulls] [cost]

`flu` needs Rscript with limma.
"""

import argparse
import os
import subprocess
import tempfile
import time
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
from scipy import sparse, special

from fsframe import EmptySelectionWarning, recipe

ATTRIBUTES = ["recency", "history", "mens", "womens", "zip_code", "newbie", "channel"]
LIMMA = """
slopes <- read.csv(commandArgs(TRUE)[1], check.names = FALSE)
fit <- limma::eBayes(limma::lmFit(t(slopes[-1]), cbind(1, slopes[[1]])))
cat(names(slopes)[-1][p.adjust(fit$p.value[, 2], "BH") <= 0.1], sep = "\\n")
"""


def load_study(name):
    return pd.read_parquet(Path(os.environ["FSFRAME_DATA"]) / "studies" / f"{name}.parquet")


def select_features(X, y, name="relevant", interact_with="m", **options):
    table = recipe(name, interact_with=interact_with, n_jobs=1, **options).fit(X, y).result_
    table = table.to_frame()
    return set(table.feature[table.decision == "selected"])


def print_rate(label, selections):
    rate = np.mean([bool(selected) for selected in selections])
    print(f"{label}: a selection in {rate:.3f} of {len(selections)} runs", flush=True)


def run_flu(n_runs):
    X = load_study("flu")
    y, options = X.pop("symptomatic"), {"interact_with": "hours", "group_by": "subject"}
    genes = X.columns.drop(["subject", "hours"])
    by_subject = [rows for _, rows in X.groupby("subject", observed=True)]
    slopes = pd.DataFrame([np.polyfit(r.hours, r[genes], 1)[0] for r in by_subject], columns=genes)
    slopes.insert(0, "y", [int(y[rows.index[0]]) for rows in by_subject])
    with tempfile.TemporaryDirectory() as directory:
        slopes.to_csv(path := f"{directory}/slopes.csv", index=False)
        limma = set(subprocess.check_output(["Rscript", "-e", LIMMA, path], text=True).split())
    selected = select_features(X, y, **options)
    print(f"flu: {len(selected)} genes, with {len(selected & limma)} of limma's {len(limma)}")
    X, rng = X[y == 1], np.random.default_rng(0)
    subjects = np.asarray(X.subject.unique())
    labels = (X.subject.isin(rng.permutation(subjects)[:4]) for _ in range(n_runs))
    print_rate("flu, random splits", [select_features(X, split, **options) for split in labels])


def run_hillstrom(n_runs):
    frame = load_study("hillstrom")
    frame = frame[~frame.segment.str.startswith("Mens")]
    X = frame[ATTRIBUTES].astype({"zip_code": "category", "channel": "category"})
    print("hillstrom:", sorted(select_features(X.assign(m=frame.segment), frame.visit)))
    risk = 0.05 + 0.3 * (frame.recency / 6 - 1) ** 2 + 0.2 * np.tanh(frame.history / 300)
    for label in ("placebo", "constant effect"):
        selections = []
        for seed in range(n_runs):
            rng = np.random.default_rng(seed)
            m = rng.integers(2, size=len(X))
            y = frame.visit if label == "placebo" else rng.random(len(X)) < risk + 0.3 * m
            selections.append(select_features(X.assign(m=m), y))
        print_rate(f"hillstrom, {label}", selections)


def simulate_null(name, rng):
    """Return X, y and options of a study in which the effects add up."""
    n = {"few subjects": 48, "factorial": 14, "counts": 16, "rare outcome": 4000}.get(name, 1000)
    x, noise, options = rng.normal(size=(n, 10)), rng.normal(size=n), {}
    curves, m = x[:, 0] ** 2 + np.exp(x[:, 1]) + 2 * np.sin(2 * x[:, 2]), rng.random(n) < 0.15
    X = pd.DataFrame(x).add_prefix("x")
    if name == "unbalanced, heteroscedastic":
        y = curves + 3 * m + noise * (1 + 2 * m) * (1 + abs(x[:, 3]))
    elif name == "observational":
        m = rng.random(n) < special.expit(x[:, :3].sum(axis=1))
        y = curves + 3 * m + noise
    elif name == "numeric modifier":
        m = x[:, :3].sum(axis=1) / 2 + rng.normal(size=n)
        y = curves + m**2 + noise
    elif name == "rare outcome":
        X["level"] = pd.Categorical(rng.choice(6, n, p=[0.5, 0.3, 0.1, 0.06, 0.03, 0.01]))
        y = rng.random(n) < 0.005 + 0.02 * (x[:, 0] > 1) + 0.1 * (X.level == 5) + 0.01 * m
    elif name == "survival":
        m = rng.random(n) < 0.5
        times = rng.exponential(np.exp(-0.5 * x[:, 0] ** 2 - m))
        y, options = pd.DataFrame({"t": times.clip(max=1), "e": times < 1}), {"task": "survival"}
    elif name == "drifting effect":
        walks, m = x.cumsum(axis=0) / 10, rng.random(n) < 0.5
        X, y = pd.DataFrame(walks[:, 1:]).add_prefix("x"), m * walks[:, 0] + noise
        X, options = X.assign(t=np.arange(n)), {"order_by": "t"}
    elif name == "panel with common shocks":
        subject, t = np.divmod(np.arange(n), 25)
        m, y, X = t >= 12, noise + rng.normal(size=25)[t], X + rng.normal(size=(25, 10))[t]
        X, options = X.assign(t=t, subject=subject), {"order_by": "t", "group_by": "subject"}
    elif name == "features respond":
        y = rng.random(n) < 0.15 + 0.35 * (m := rng.integers(3, size=n)) / 2
        X += np.outer(y, rng.uniform(0, 4, 10)) + np.outer(m**2, rng.uniform(0, 2, 10))
    else:
        index, p = np.arange(n), 300
        m, y = (index % 6, index < 18) if name == "few subjects" else (index % 2, index < 6)
        means = np.outer(y, rng.normal(size=p)) + np.outer(np.sqrt(m), rng.normal(size=p))
        X = means + rng.normal(size=(n, p)) * rng.lognormal(0, 0.3, p)
        if name == "counts":
            means = np.exp(means + rng.normal(3, 2, p) + rng.normal(0, 0.4, (n, 1)))
            X, options = rng.poisson(means * rng.gamma(8, 1 / 8, (n, p))), {"name": "counts"}
        X = pd.DataFrame(X).add_prefix("x")
        if name == "few subjects":  # with random intercepts and slopes
            X += rng.normal(size=(8, p))[index // 6] * (1 + m[:, None] / 3)
            X, options = X.assign(subject=index // 6), {"group_by": "subject"}
    return X.assign(m=m), y, options


NULLS = ["unbalanced, heteroscedastic", "observational", "numeric modifier", "rare outcome"]
NULLS += ["survival", "features respond", "few subjects", "factorial", "counts"]
NULLS += ["drifting effect", "panel with common shocks"]


def run_nulls(n_runs):
    for name in NULLS:
        studies = (simulate_null(name, np.random.default_rng(seed)) for seed in range(n_runs))
        print_rate(name, [select_features(X, y, **options) for X, y, options in studies])


def run_cost(n_runs):
    rng = np.random.default_rng(0)

    def make_table(values):
        return pd.DataFrame(values).add_prefix("x").assign(m=rng.integers(2, size=len(values)))

    flu, mail = load_study("flu").rename(columns={"hours": "m"}), load_study("hillstrom")
    times = pd.DataFrame({"t": rng.exponential(size=1000), "e": rng.random(1000) < 0.6})
    counts = pd.DataFrame(rng.negative_binomial(5, 0.1, (24, 10_000))).add_prefix("x")
    matrix = sparse.random_array((20_000, 2000), density=0.01, rng=rng)
    matrix = sparse.hstack([rng.integers(2, size=(20_000, 1)), matrix], "csc")
    jobs = {
        "flu": (flu.drop(columns="symptomatic"), flu.symptomatic, {"group_by": "subject"}),
        "hillstrom": (mail[ATTRIBUTES].assign(m=mail.segment), mail.visit, {}),
        "50,000 x 100": (make_table(rng.normal(size=(50_000, 100))), rng.normal(size=50_000), {}),
        "200 x 5,000": (make_table(rng.normal(size=(200, 5000))), rng.random(200) < 0.5, {}),
        "survival": (make_table(rng.normal(size=(1000, 100))), times, {"task": "survival"}),
        "counts": (counts.assign(m=np.arange(24) % 2), np.arange(24) < 12, {"name": "counts"}),
        "sparse": (matrix, rng.random(20_000) < 0.3, {}),
    }
    for label, (X, y, options) in jobs.items():
        seconds, modifier = [], 0 if label == "sparse" else "m"
        for interact_with in (None, modifier) * 2:  # the first two include compilation
            start = time.process_time()
            select_features(X, y, interact_with=interact_with, **options)
            seconds.append(time.process_time() - start)
        without, with_modifier = seconds[2:]
        print(
            f"{label}: {with_modifier:.2f} CPU s, {with_modifier / without:.1f} times a plain fit"
        )


if __name__ == "__main__":
    parts = {"flu": run_flu, "hillstrom": run_hillstrom, "nulls": run_nulls, "cost": run_cost}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=list(parts))
    parser.add_argument("--runs", type=int, default=200)
    arguments = parser.parse_args()
    warnings.simplefilter("ignore", EmptySelectionWarning)
    for part in arguments.parts:
        parts[part](arguments.runs)
