"""The interaction search: python tests/benchmarks/bench_interactions.py [JOB...]

$N_RUNS sets the runs of each of the 28 scenarios in the jobs rates and order_rates.
The epistasis settings are the ReBATE benchmark's (Urbanowicz et al. 2018). The ring follows
Passemiers et al. (2024), at the 208 training rows of their smallest setting.
"""

import os
import subprocess
import sys
import tempfile
import warnings
from functools import cache
from pathlib import Path

import numpy as np
import pandas as pd
from common import ensure_peer_python, load_table, print_table, require_data, run_peer, time_job
from scipy import special, stats
from sklearn.ensemble import RandomForestClassifier

from fsframe import recipe

EPISTASIS = ["h05_n1600", "h05_n400", "h05_n400_easy", "h10_n1600", "h10_n400", "h20_n200",
             "heterogeneous", "missing_half", "three_way", "xor_4", "xor_5"]  # fmt: skip
SETTINGS = [*EPISTASIS, "ring_32", "ring_128", "ring_512"]
N_RUNS, N_THREADS = int(os.environ.get("N_RUNS", "100")), 2


def iter_replicates(setting):
    """Yield X, y and the mask of the true features."""
    if setting in EPISTASIS:
        for path in sorted(Path(os.environ["FSFRAME_DATA"], "epistasis", setting).glob("*.tsv.gz")):
            X = pd.read_csv(path, sep="\t")
            y = X.pop("Class").to_numpy()
            yield X, y, np.asarray(X.columns.str.startswith("M"))
        return
    n_columns = int(setting.removeprefix("ring_"))
    for seed in range(20):
        X = np.random.default_rng(seed).random((208, n_columns))
        y = np.abs(np.hypot(X[:, -1] - 0.5, X[:, -2] - 0.5) - 0.35) < 0.1151
        yield pd.DataFrame(X).add_prefix("x"), y, np.arange(n_columns) >= n_columns - 2


def compute_ranked_first(ranks, is_true):
    return (ranks[is_true] <= is_true.sum()).mean()


def compute_error_rates(support, is_true):
    """Return the power and the false discovery proportion."""
    power = support[is_true].mean() if is_true.any() else np.nan
    return power, support[~is_true].sum() / max(1, support.sum())


def format_mean(values):
    return f"{np.mean(values):.3f} ± {stats.sem(values):.3f}"


def tabulate_ranking(settings, **parameters):
    selector, pooled = recipe("relevant", random_state=0, **parameters), []
    for setting in settings:
        runs = []
        for X, y, is_true in iter_replicates(setting):
            rates = compute_error_rates(selector.fit(X, y).get_support(), is_true)
            runs.append((compute_ranked_first(selector.ranking_, is_true), *rates))
        first, power, fdp = np.transpose(runs)
        pooled += [*fdp]
        means = {"ranked first": first.mean(), "power": power.mean()}
        yield {"setting": setting, **means, "FDR": format_mean(fdp)}
    yield {"setting": "all, pooled", "ranked first": "", "power": "", "FDR": format_mean(pooled)}


def bench_ranking():
    return tabulate_ranking(SETTINGS)


def bench_orders():
    return tabulate_ranking(["three_way", "xor_4", "xor_5"], importance__max_order=5)


def bench_peers():
    """Yield the fraction ranked first. For both peers, a missing genotype is a fourth level."""
    tables = [
        (name, X.fillna(-1), *rest) for name in SETTINGS for X, *rest in iter_replicates(name)
    ]
    with tempfile.TemporaryDirectory() as directory:
        paths = [Path(directory) / f"{i}.npz" for i in range(len(tables))]
        for path, (_, X, y, _) in zip(paths, tables, strict=True):
            np.savez(path, X=X.to_numpy(float), y=y.astype(int))
        python = ensure_peer_python("relieff", "fast-select==0.3.0")
        relieff_scores = run_peer(python, "peer_relieff.py", *paths)
    forest, runs = RandomForestClassifier(random_state=0), []
    for (setting, X, y, is_true), relieff in zip(tables, relieff_scores, strict=True):
        ranks = stats.rankdata(-np.array([relieff, forest.fit(X, y).feature_importances_]), axis=1)
        runs.append((setting, *(compute_ranked_first(row, is_true) for row in ranks)))
    frame = pd.DataFrame(runs, columns=["setting", "ReliefF", "forest"])
    return frame.groupby("setting", sort=False, as_index=False).mean().to_dict("records")


def write_plink_files(prefix, X, y):
    """Write genotypes 0, 1 and 2 as a variant-major binary fileset. Rows are a multiple of 4."""
    codes = np.array([0, 2, 3], np.uint8)[X.T].reshape(-1, 4)
    packed = codes @ np.array([1, 4, 16, 64], np.uint8)
    prefix.with_suffix(".bed").write_bytes(b"\x6c\x1b\x01" + packed.tobytes())
    variants = (f"1 x{j} 0 {j + 1} A C\n" for j in range(X.shape[1]))
    prefix.with_suffix(".bim").write_text("".join(variants))
    samples = (f"{i} {i} 0 0 1 {label + 1}\n" for i, label in enumerate(y, 1))
    prefix.with_suffix(".fam").write_text("".join(samples))


def bench_plink():
    """Time all pairs of genotypes. The last two interact, and have no main effects."""
    rng = np.random.default_rng(0)
    X = rng.binomial(2, np.r_[rng.uniform(0.1, 0.5, 9998), 0.5, 0.5], (1600, 10_000)).astype("i1")
    y = rng.binomial(1, 0.35 + 0.3 * (X[:, -2:].sum(axis=1) % 2))
    selector = recipe("relevant", random_state=0, n_jobs=N_THREADS).fit(X[:, -300:], y)
    timing = time_job(lambda _: selector.fit(X, y).get_support()[-2:].all(), 3)
    with tempfile.TemporaryDirectory() as directory:
        write_plink_files(prefix := Path(directory) / "genotypes", X, y)
        command = ["plink1.9", "--bfile", prefix, "--out", prefix, "--fast-epistasis", "boost"]
        command += ["--threads", str(N_THREADS), "--memory", "2000", "--silent"]
        peer = time_job(lambda _: subprocess.check_call(command), 1)
        best = pd.read_csv(f"{prefix}.epi.cc", sep=r"\s+").nlargest(1, "STAT").iloc[0]
    yield {
        "PLINK (s)": peer["seconds"],
        "fsframe (s)": timing["seconds"],
        "ratio": peer["seconds"] / timing["seconds"],
        "pair found": f"{(best.SNP1, best.SNP2) == ('x9998', 'x9999')} / {timing['result'] > 0}",
        "searched": selector.result_.limits,
    }


@cache
def load_columns(name):
    return load_table(name)[0].to_numpy(float)


def sample_columns(source, rng, n_rows, n_columns):
    """Draw dependent columns: simulated, or rows and columns of a real table."""
    if source in ("spambase", "ames", "musk1", "optdigits"):
        X = rng.permutation(load_columns(source))[:n_rows]
        return rng.permutation(X, axis=1)[:, :n_columns]
    X = rng.normal(size=(n_rows, n_columns))
    if source == "heavy tails":  # multivariate t: the columns share their outliers
        return X / np.sqrt(rng.chisquare(2, (n_rows, 1)))
    if source == "rare levels":  # genotypes in linkage disequilibrium
        X += rng.normal(size=(n_rows, n_columns // 4)).repeat(4, axis=1)
        quantiles, frequency = special.ndtr(X / 2**0.5), rng.uniform(0.005, 0.1, n_columns)
        return 1.0 * (quantiles < 1 - (1 - frequency) ** 2) + (quantiles < frequency**2)
    return X + 2 * rng.normal(size=(n_rows, n_columns // 4)).repeat(4, axis=1)


def simulate_study(source, signal, seed, n_null):
    """Return X, y and the mask of related columns: the first four, or none under the global null.

    The n_null others depend on each other, and are independent of the target. Seeds cycle
    through a balanced class, a rare class, a skewed number and three classes.
    """
    rng = np.random.default_rng(seed)
    X = sample_columns(source, rng, (300, 450, 1500)[seed % 3], n_null)
    causes, noise = rng.normal(size=(len(X), 4)), rng.logistic(size=len(X))
    a, b, c, d = causes.T
    signals = {"main effects": 2 * causes.sum(axis=1), "pairs": 2 * (a * b + c * d)}
    score = signals.get(signal, 0) + noise
    ranks = stats.rankdata(score) / (len(X) + 1)
    y = (ranks > 0.5, ranks > 0.9, -np.log(ranks), np.digitize(ranks, [0.5, 0.8]))[seed % 4]
    if signal == "missingness":  # of copies of null columns, so that their partners are correlated
        is_missing = rng.random(causes.shape) < np.where(ranks > 0.8, 0.6, 0.1)[:, None]
        causes = np.where(is_missing, np.nan, X[:, :16:4])
    return np.c_[causes, X], y, np.arange(4 + X.shape[1]) < 4 * (signal != "none")


def bench_rates(n_null=36, **parameters):
    """Yield the FDR at the default level of 0.1, by source of the null columns and by signal."""
    sources = ["heavy tails", "correlated", "rare levels", "spambase", "ames", "musk1", "optdigits"]
    signals = ["none", "main effects", "pairs", "missingness"]
    selector, runs = recipe("relevant", random_state=0, **parameters), []
    for k, (source, signal) in enumerate((a, b) for a in sources for b in signals):
        for seed in range(k * N_RUNS, (k + 1) * N_RUNS):
            X, y, is_true = simulate_study(source, signal, seed, n_null)
            rates = compute_error_rates(selector.fit(X, y).get_support(), is_true)
            runs.append((source, signal, *rates))
    frame = pd.DataFrame(runs, columns=["source", "signal", "power", "fdp"])
    groups = [*frame.groupby("source", sort=False), *frame.groupby("signal", sort=False)]
    for name, group in [*groups, ("all, pooled", frame)]:
        yield {"tables": name, "FDR": format_mean(group.fdp), "power": group.power.mean()}


def bench_order_rates():
    return bench_rates(16, importance__max_order=5)


if __name__ == "__main__":
    require_data()
    warnings.simplefilter("ignore")
    for job in sys.argv[1:] or ["ranking", "orders", "peers", "plink", "rates", "order_rates"]:
        print_table(job, list(globals()[f"bench_{job}"]()))
