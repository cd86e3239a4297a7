"""`prune` beside recursive elimination, on test rows that neither has seen.

    python bench_prune.py sizes     the test loss at a given number of columns
    python bench_prune.py budgets   the columns kept within 1% and 5% of the loss with all
    python bench_prune.py defaults  the size, test loss and time with default settings
    python bench_prune.py peers     the time of RFECV, probatus and CatBoost's select_features
    python bench_prune.py jobs      the jobs of jobs.py, which lies beside $FSFRAME_DATA
    python bench_prune.py large     the time on large tables, over one 5-fold cross-validation
    python bench_prune.py coverage  the intervals on simulated tables; --splits is their number

`--baseline CHECKOUT` repeats the part with that checkout's fsframe, and prints the ratios.

Seconds are CPU time; run it with OMP_NUM_THREADS=1. The loss is log loss or squared error.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
import warnings
from pathlib import Path

import joblib
import lightgbm
import numpy as np
import pandas as pd
from common import ensure_peer_python, run_peer
from sklearn.compose import make_column_selector, make_column_transformer
from sklearn.exceptions import ConvergenceWarning
from sklearn.feature_selection import RFECV
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.metrics import log_loss, mean_squared_error, roc_auc_score
from sklearn.model_selection import KFold, cross_val_score, train_test_split
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler

import fsframe

TABLES = ("spambase", "ames", "madelon", "pcmac", "musk1", "isolet", "optdigits", "adult")
MODELS, BUDGETS = ("lightgbm", "linear"), (0.01, 0.05)
DEFAULT_TABLES = {
    "peers": ("spambase", "ames", "musk1"),  # the peers take minutes on the others
    "jobs": ("churn", "churn_panel", "forecast", "labor"),
    "large": ("square", "wide", "tall"),
    "coverage": ("simulated",),
}


def load_table(name):
    """Load at most 8,000 rows and merge the classes into two, so that a run takes minutes."""
    directory = Path(os.environ["FSFRAME_DATA"]) / "tables"
    if name == "pcmac":
        arrays = np.load(directory / "pcmac.npz")
        X = pd.DataFrame(arrays["X"].astype("float32")).assign(target=arrays["y"].ravel())
    else:
        X = pd.read_parquet(directory / f"{name}.parquet")[:8000]
    y = X.pop("target")
    X = X.drop(columns=["Order", "PID"], errors="ignore")
    X = X.astype(dict.fromkeys(X.select_dtypes(exclude="number"), "category"))
    y = np.log(y) if name == "ames" else pd.Series(pd.factorize(y, sort=True)[0] % 2)
    return X.set_axis([f"f{j}" for j in range(X.shape[1])], axis=1), y


def is_numeric(y):
    return y.dtype.kind == "f"


def make_model(family, X, y):
    if family == "lightgbm":
        cls = lightgbm.LGBMRegressor if is_numeric(y) else lightgbm.LGBMClassifier
        return cls(learning_rate=0.07, num_leaves=15, importance_type="gain", n_jobs=1, verbose=-1)
    estimator = Ridge() if is_numeric(y) else LogisticRegression(max_iter=1000)
    if not len(X.select_dtypes("category").columns) and not X.isna().any(axis=None):
        return make_pipeline(StandardScaler(), estimator)
    numeric_steps = make_pipeline(SimpleImputer(strategy="median"), StandardScaler())
    one_hot = OneHotEncoder(handle_unknown="ignore", sparse_output=False)
    encoder = make_column_transformer(
        (numeric_steps, make_column_selector(dtype_include="number")),
        (one_hot, make_column_selector(dtype_include="category")),
    )
    return make_pipeline(encoder, estimator)


def get_importances(fitted, X):
    """Return the gain, or the magnitude of each column's standardised coefficients."""
    if not hasattr(fitted, "steps"):
        return fitted.feature_importances_
    coefficients = fitted[-1].coef_.ravel()
    if isinstance(fitted[0], StandardScaler):
        return np.abs(coefficients)
    names = [name.split("__")[1].split("_")[0] for name in fitted[0].get_feature_names_out()]
    squares = pd.Series(coefficients**2 * fitted[0].transform(X).var(axis=0)).groupby(names).sum()
    return squares.reindex(X.columns, fill_value=0).to_numpy()


def compute_loss(fitted, X, y):
    if is_numeric(y):
        return mean_squared_error(y, fitted.predict(X))
    return log_loss(y, fitted.predict_proba(X))


def score_columns(family, columns, split):
    X, X_test, y, y_test = split
    return compute_loss(make_model(family, X, y).fit(X[columns], y), X_test[columns], y_test)


def iter_rfe_steps(family, X, y, required_sizes=(1,)):
    """Yield each subset and its model. A step drops half of the columns; from 100, a tenth."""
    subset, model = list(X), make_model(family, X, y)
    while True:
        yield subset, (fitted := model.fit(X[subset], y))
        if (n := len(subset)) <= min(required_sizes):
            return
        size = max(n // 2 if n > 100 else int(0.9 * n), *(k for k in required_sizes if k < n))
        ranking = np.argsort(-get_importances(fitted, X[subset]), kind="stable")
        subset = [subset[j] for j in ranking[:size]]


def split_table(name, seed):
    return train_test_split(*load_table(name), test_size=0.3, random_state=seed)


def time_call(function, *arguments, **keywords):
    start = time.process_time()
    return function(*arguments, **keywords), time.process_time() - start


def compute_geometric_means(runs, columns):
    return np.exp(np.log(runs[columns]).mean()).round(3).to_string()


def cross_validate_rfe(family, name, seed):
    """Return the subset and five-fold loss of each size. RFE is repeated in every fold."""
    X, _, y, _ = split_table(name, seed)
    start, losses = time.process_time(), []
    for train, test in KFold(5, shuffle=True, random_state=0).split(X):
        steps = iter_rfe_steps(family, X.iloc[train], y.iloc[train])
        X_test, y_test = X.iloc[test], y.iloc[test]
        losses.append([compute_loss(fitted, X_test[subset], y_test) for subset, fitted in steps])
    sets = [subset for subset, _ in iter_rfe_steps(family, X, y)]
    return sets, np.mean(losses, axis=0), time.process_time() - start


def get_scoring(y):
    return "neg_mean_squared_error" if is_numeric(y) else "neg_log_loss"


def fit_prune(family, X, y, **params):
    start, params = time.process_time(), {f"stop__{key}": value for key, value in params.items()}
    selector = fsframe.recipe(
        "prune", stop__estimator=make_model(family, X, y), random_state=0, n_jobs=1, **params
    )
    return selector.fit(X, y).result_, time.process_time() - start


def bench_sizes(name, seed, options):
    X, _, y, _ = split = split_table(name, seed)
    sizes = (5, 10, 20) if X.shape[1] > 30 else (3, 6)
    sets = {len(subset): subset for subset, _ in iter_rfe_steps("lightgbm", X, y, sizes)}
    for k in sizes:
        result, seconds = fit_prune("lightgbm", X, y, k=k)
        loss = score_columns("lightgbm", result.selected, split)
        rfe_loss = score_columns("lightgbm", sets[k], split)
        yield {"k": k, "loss": loss, "their loss": rfe_loss, "seconds": seconds}


def show_sizes(runs):
    means = runs.groupby(["table", "k"], sort=False).mean()
    ratios = means["loss"] / means["their loss"]
    table = ratios.unstack(sort=False).assign(
        all=np.exp(np.log(ratios).groupby("table").mean()),
        seconds=means["seconds"].groupby("table").mean(),
    )
    print(table.round(3).to_string(na_rep=""))
    print(f"geometric mean: {np.exp(np.log(table['all']).mean()):.3f}")


def bench_budgets(name, seed, options):
    X, _, y, _ = split = split_table(name, seed)
    baseline = joblib.Memory(options.cache, verbose=0).cache(cross_validate_rfe)
    for family in options.models:
        sets, curve, rfe_seconds = baseline(family, name, seed)
        full_loss = score_columns(family, list(X), split)
        for budget in BUDGETS:
            rfe_subset = sets[np.flatnonzero(curve <= (1 + budget) * curve[0])[-1]]
            result, seconds = fit_prune(
                family, X, y, scoring=get_scoring(y), max_loss=budget * curve[0]
            )
            excess = score_columns(family, result.selected, split) - full_loss
            yield {
                "model": family,
                "budget": budget,
                "kept": len(result.selected),
                "their kept": len(rfe_subset),
                "excess": excess / curve[0],
                "reported": result.facts["held_out"]["loss"]["score"] / curve[0],
                "their excess": (score_columns(family, rfe_subset, split) - full_loss) / curve[0],
                "seconds": seconds,
                "their seconds": rfe_seconds,
            }


def show_budgets(runs):
    runs = runs.assign(columns=np.log(runs["kept"] / runs["their kept"]))
    runs = runs.assign(time=np.log(runs["seconds"] / runs["their seconds"])).drop(columns="seed")
    for keys in (["model", "budget", "table"], ["model", "budget"]):
        means = runs.groupby(keys).mean(numeric_only=True)
        means[["columns", "time"]] = np.exp(means[["columns", "time"]])
        print(means.round(3).to_string())
    print(runs.groupby(["model", "budget"])[["excess", "their excess", "columns"]].sem().round(3))


def bench_defaults(name, seed, options):
    """The elimination runs to prune's size, and on to 5 columns. It validates nothing."""
    X, _, y, _ = split = split_table(name, seed)
    for family in options.models:
        result, seconds = fit_prune(family, X, y)
        size = len(result.selected)
        start, times = time.process_time(), {}
        for subset, _ in iter_rfe_steps(family, X, y, {size, 5}):
            times[len(subset)] = time.process_time() - start  # the subset after it is now known
        rfe_seconds = max([t for n, t in times.items() if n > size], default=times[X.shape[1]])
        yield {
            "model": family,
            "kept": size,
            "loss": score_columns(family, result.selected, split)
            / score_columns(family, [*X], split),
            "seconds": seconds,
            "over RFE": seconds / rfe_seconds,
            "over RFE to 5": seconds / max(t for n, t in times.items() if n > 5),
        }


def show_defaults(runs):
    print(runs.drop(columns="seed").groupby(["model", "table"]).mean().round(3).to_string())
    for family, rows in runs.groupby("model"):
        means = compute_geometric_means(rows, ["loss", "over RFE", "over RFE to 5"])
        print(f"{family}, geometric means:\n{means}")


def bench_peers(name, seed, options):
    """Yield each peer's time over prune's. RFECV needs numbers, and steps by a tenth of all."""
    from catboost import CatBoostClassifier, CatBoostRegressor

    X, _, y, _ = split_table(name, seed)
    X = X.apply(lambda c: c.cat.codes if c.dtype == "category" else c.fillna(c.median()))
    model, (result, seconds) = make_model("lightgbm", X, y), fit_prune("lightgbm", X, y)
    _, rfecv = time_call(RFECV(model, step=0.1, scoring=get_scoring(y)).fit, X, y)
    python = options.probatus or ensure_peer_python("probatus", "probatus", "lightgbm")
    with tempfile.TemporaryDirectory() as directory:
        X.assign(target=y).to_parquet(path := Path(directory) / "table.parquet")
        probatus = run_peer(python, "peer_probatus.py", path, json.dumps(model.get_params()))
    cls = CatBoostRegressor if is_numeric(y) else CatBoostClassifier
    catboost = cls(iterations=100, depth=4, thread_count=1, verbose=0, allow_writing_files=False)
    _, selection = time_call(
        catboost.select_features,
        X,
        y,
        features_for_select=list(X),
        num_features_to_select=len(result.selected),
        steps=5,
        logging_level="Silent",
    )
    yield {
        "RFECV": rfecv / seconds,
        "probatus": probatus / seconds,
        "CatBoost": selection / seconds,
    }


def show_peers(runs):
    print(runs.round(2).to_string(index=False))
    print(compute_geometric_means(runs, ["RFECV", "probatus", "CatBoost"]))


def bench_jobs(name, seed, options):
    sys.path.insert(0, str(Path(os.environ["FSFRAME_DATA"]).parent))  # both have a studies.py
    import jobs

    yield jobs.run_job(joblib.Memory(options.cache, verbose=0).cache(load_job)(name), seed)


def load_job(name):
    import jobs

    return jobs.JOBS[name]()


def show_jobs(runs):
    runs = runs.assign(time=runs["seconds"] / runs["rfe_seconds"])
    summary = {"size": ["min", "max"], "loss": ["min", "mean", "max"], "time": "median"}
    print(runs.groupby("table").agg(summary).round(3).to_string())


def bench_large(name, seed, options):
    """With the default model. The five folds are of equal size, so one of them is timed."""
    shape = {"wide": (100, 50_000), "square": (5000, 1000), "tall": (1_000_000, 100)}[name]
    X = (rng := np.random.default_rng(7 + seed)).standard_normal(shape, np.float32)
    y = (X[:, :3].sum(axis=1) + rng.normal(size=len(X)) > 0) * 1
    X[:, 3:20] += np.outer(y, np.linspace(0.1, 1.5, 17))
    selector, seconds = time_call(fsframe.recipe("prune", random_state=0, n_jobs=1).fit, X, y)
    model = fsframe.make_model("lightgbm", fsframe.Data(fsframe.Table.of(X[:, :1]), y, 2))
    fold = [next(KFold(5).split(X))]
    _, fold_seconds = time_call(cross_val_score, model, X, y, cv=fold, scoring="roc_auc")
    yield {
        "kept": len(selector.result_.selected),
        "seconds": seconds,
        "over CV": seconds / (5 * fold_seconds),
    }


def show_large(runs):
    print(runs.drop(columns="seed").groupby("table").mean().round(2).to_string())


def bench_coverage(name, seed, options):
    """The truth is the score on 20,000 new rows, of models that are fitted on the whole table."""
    rng, n_rows = np.random.default_rng(seed), (200, 600, 1200, 3000, 6000)[seed % 5]
    family, is_binary = MODELS[seed // 5 % 2], seed // 10 % 2
    X = rng.normal(size=(n_rows + 20_000, 20)) + 0.5 * rng.normal(size=(n_rows + 20_000, 1))
    y = X[:, :8] @ 0.7 ** np.arange(8) + 0.5 * X[:, 0] * X[:, 1] + 1.5 * rng.normal(size=len(X))
    X, y = pd.DataFrame(X).add_prefix("f"), pd.Series(1 * (y > 0) if is_binary else y)
    model = make_model(family, X, y)
    if family == "lightgbm":
        model.set_params(n_estimators=30, learning_rate=0.15, num_leaves=8, max_bin=63)
    selector = fsframe.recipe("prune", stop__estimator=model, random_state=seed, n_jobs=1)
    result = selector.fit(X[:n_rows], y[:n_rows]).result_

    def score(columns):
        fitted, X_new = model.fit(X[columns][:n_rows], y[:n_rows]), X[columns][n_rows:]
        if is_binary:
            return roc_auc_score(y[n_rows:], fitted.predict_proba(X_new)[:, 1])
        return -mean_squared_error(y[n_rows:], fitted.predict(X_new))

    kept, row = score(result.selected), {"rows": n_rows, "kept": len(result.selected)}
    for key, truth in {"loss": score(list(X)) - kept, "kept": kept}.items():
        interval = result.facts["held_out"][key]
        row[f"{key} covered"] = interval["low"] <= truth <= interval["high"]
        row[f"{key} width"] = interval["high"] - interval["low"]
    yield row


def show_coverage(runs):
    columns = ["kept", "loss covered", "kept covered"]
    print(runs.groupby("rows")[columns].mean().round(2).to_string())
    print(runs[columns].mean().round(2).to_string())


def compare_with_baseline(runs, checkout):
    """Repeat this command on another checkout; print this run's figures over that one's."""
    environment = os.environ | {"PYTHONPATH": f"{checkout}{os.pathsep}{checkout / 'plugins'}"}
    with tempfile.TemporaryDirectory() as directory:
        path = Path(directory) / "runs.csv"
        command = [sys.executable, *sys.argv, "--baseline=", "--save", path]
        print(f"\nBaseline {checkout}:", flush=True)
        subprocess.run(command, check=True, env=environment)
        baseline = pd.read_csv(path)
    columns = [c for c in runs if c in ("seconds", "loss", "loss width", "kept width")]
    logs = np.log((runs[columns] / baseline[columns]).replace([0, np.inf], np.nan))
    keys = [runs[key] for key in ("model", "table", "rows") if key in runs]
    print(f"\nOver the baseline:\n{np.exp(logs.groupby(keys).mean()).round(3).to_string()}")
    print(np.exp(logs.mean()).round(3).to_string())


if __name__ == "__main__":
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("part", choices=["sizes", "budgets", "defaults", *DEFAULT_TABLES])
    parser.add_argument("--splits", type=int, default=5, help="the number of seeds")
    parser.add_argument("--first-seed", type=int, default=0)
    parser.add_argument("--tables", nargs="+")
    parser.add_argument("--models", nargs="+", default=MODELS, choices=MODELS)
    parser.add_argument("--cache", help="a directory for the jobs' tables and the elimination")
    parser.add_argument("--save", help="a CSV file for the single runs")
    parser.add_argument("--baseline", help="a checkout of another version")
    parser.add_argument("--probatus", help="the interpreter of an environment with probatus")
    options = parser.parse_args()
    warnings.simplefilter("ignore", ConvergenceWarning)
    for family in MODELS:  # load the libraries and the kernels
        fit_prune(family, pd.DataFrame(np.eye(40, 4)), pd.Series([0, 1] * 20), k=2)
    rows = []
    for name in options.tables or DEFAULT_TABLES.get(options.part, TABLES):
        for seed in range(options.first_seed, options.first_seed + options.splits):
            runs = globals()[f"bench_{options.part}"](name, seed, options)
            rows += [{"table": name, "seed": seed, **row} for row in runs]
            if options.save:
                pd.DataFrame(rows).to_csv(options.save, index=False)
    globals()[f"show_{options.part}"](pd.DataFrame(rows))
    if options.baseline:
        compare_with_baseline(pd.DataFrame(rows), Path(options.baseline))
