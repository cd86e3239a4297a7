"""The recipe `drivers`: python bench_drivers.py JOB [ARGUMENT...]

rates [RUNS] [FIRST_SEED] [CASE...]   false sets and power
knockoffs [RUNS]                      the same for that recipe, whose sets are single columns
susie [RUNS]                          speed beside susieR, on one thread; $RSCRIPT must have it
scale                                 time and memory beside the default, on large tables
seeds [RUNS]                          how often real tables give the same sets
"""

import os
import sys
import tempfile
import time
import warnings
from collections import Counter

import numpy as np
import pandas as pd
from common import print_table, require_data, run_isolated, run_peer
from drivers import BASIC_CASES, CASES, HARD_CASES, add_noise, simulate_signal
from studies import TABLE_DIRECTORY
from threadpoolctl import threadpool_limits

import fsframe


def fit_credible_sets(X, y, seed, options, name="drivers"):
    options = dict(options)
    weights = options.pop("sample_weight", None)
    selector = fsframe.recipe(name, random_state=seed, n_jobs=1, **options)
    result = selector.fit(X, y, sample_weight=weights).result_
    if name != "drivers":
        return [[j] for j in np.flatnonzero(result.support)], result
    return list(result.to_frame().groupby("set").indices.values()), result


def score_sets(sets, drivers):
    true_sets = [members for members in sets if np.isin(members, drivers).any()]
    power = sum(1 / len(members) for members in true_sets) / (len(drivers) or np.nan)
    return {"rate": 1 - len(true_sets) / len(sets) if sets else 0, "power": power}


def bench_rates(runs=100, first_seed=0, *names, recipe="drivers"):
    tables = {}
    for name in names or CASES:
        rows = []
        for seed in range(int(first_seed), int(first_seed) + int(runs)):
            X, y, drivers, options = CASES[name](np.random.default_rng(seed))
            start = time.process_time()
            sets, result = fit_credible_sets(X, y, seed, options, recipe)
            costs = {"sets": len(sets), "seconds": time.process_time() - start}
            has_claim, is_spread = result.claim.fdr is not None, "spread" in result.summary()
            flags = {"claimed": has_claim, "spread": is_spread}
            rows.append(score_sets(sets, drivers) | costs | flags)
        tables[name] = pd.DataFrame(rows).astype(float)
    for group, cases in {"plain": BASIC_CASES, "awkward": HARD_CASES}.items():
        if group_tables := [table for name, table in tables.items() if name in cases]:
            tables[f"all {group}"] = pd.concat(group_tables)
    rows = [{"case": k, **t.mean(), "rate's error": t.rate.sem()} for k, t in tables.items()]
    print_table(recipe, rows)


def bench_knockoffs(runs=20, *names):
    bench_rates(runs, 0, *(names or BASIC_CASES), recipe="knockoffs")


def bench_susie(runs=10):
    rows = []
    fit_credible_sets(*BASIC_CASES["mail_curved"](np.random.default_rng(0))[:2], 0, {})
    os.environ.update(OMP_NUM_THREADS="1", OPENBLAS_NUM_THREADS="1")
    for name, case in BASIC_CASES.items():
        records = []
        for seed in range(int(runs)):
            X, y, drivers, _ = case(np.random.default_rng(seed))
            with tempfile.NamedTemporaryFile() as file:
                np.c_[y, X].T.astype(float).tofile(file.name)
                rscript = os.environ.get("RSCRIPT", "Rscript")
                peer = run_peer(rscript, "peer_susie.R", file.name, len(y))
            start = time.process_time()
            sets, _ = fit_credible_sets(X, y, seed, {})
            figures = {"seconds": time.process_time() - start, **score_sets(sets, drivers)}
            peer_figures = {"seconds": peer["seconds"], **score_sets(peer["sets"], drivers)}
            records.append(figures | {f"susieR {k}": value for k, value in peer_figures.items()})
        means = pd.DataFrame(records).mean()
        rows.append({"case": name, **means, "ratio": means["susieR seconds"] / means["seconds"]})
    print_table("drivers and susieR", rows)


def time_large_fit(name, n_rows, n_columns):
    """Time a recipe on AR(1)-correlated columns, ten of which have nonlinear effects."""
    rng = np.random.default_rng(0)
    X = rng.standard_normal((n_rows, n_columns), np.float32)
    for j in range(1, n_columns):
        X[:, j] = 0.8 * X[:, j - 1] + 0.6 * X[:, j]
    signal, drivers = simulate_signal(rng, X[:, :500], 10, "curved")
    y = add_noise(rng, signal)
    fsframe.recipe(name).fit(X[:300, :200], y[:300])
    start = time.perf_counter()
    result = fsframe.recipe(name, random_state=0).fit(X, y).result_
    seconds = time.perf_counter() - start
    return {"seconds": seconds, "of 10 found": np.asarray(result.support)[drivers].sum()}


def bench_scale():
    rows = []
    for shape in [(100_000, 500), (500, 50_000)]:
        for name in ("relevant", "drivers"):
            run = run_isolated(time_large_fit, name, *shape)
            row = {"table": "{} × {}".format(*shape), "recipe": name}
            rows.append(row | run["result"] | {"peak (MB)": run["peak (MB)"]})
    print_table("drivers on large tables", rows)


def load_real_table(name):
    if name == "prostate_ge":
        arrays = np.load(TABLE_DIRECTORY / f"{name}.npz")
        return pd.DataFrame(arrays["X"]).add_prefix("x"), arrays["y"].ravel()
    X = pd.read_parquet(TABLE_DIRECTORY / f"{name}.parquet")
    return X.drop(columns=["target", "Order", "PID"], errors="ignore"), X["target"]


def bench_seeds(runs=10, *names):
    rows = []
    for name in names or ("prostate_ge", "ames", "adult"):
        X, y = load_real_table(name)
        print(fit_credible_sets(X, y, 0, {})[1].summary())
        for shuffled in (False, True):
            selections = []
            for seed in range(int(runs)):
                X_run = X.sample(frac=1, axis=1, random_state=seed) if shuffled else X
                sets = fit_credible_sets(X_run, y, seed, {})[0]
                selections.append(frozenset(frozenset(X_run.columns[members]) for members in sets))
            counts = Counter(members for selection in selections for members in selection)
            rows.append(
                {
                    "table": name + ", columns shuffled" * shuffled,
                    "runs with the commonest answer": Counter(selections).most_common(1)[0][1],
                    "sets in every run": sum(count == len(selections) for count in counts.values()),
                    "sets in any": len(counts),
                }
            )
    print_table("The same sets", rows)


if __name__ == "__main__":
    require_data()
    warnings.simplefilter("ignore")
    with threadpool_limits(1 if sys.argv[1] != "scale" else None):
        globals()[f"bench_{sys.argv[1]}"](*sys.argv[2:])
