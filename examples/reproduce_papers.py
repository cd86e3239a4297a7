"""Run the experiments of the RAE-PFS, SOMMB and WRFFS papers on the tables in $FSFRAME_DATA.

docs/papers.md gives the results beside the published claims.
"""

import argparse
import os
import sys
from itertools import islice, product
from pathlib import Path

import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from sklearn.datasets import load_breast_cancer
from sklearn.model_selection import StratifiedShuffleSplit

from fsframe import Comparison, Model, benchmark, plots, recipe

RAE_TABLES = ["pima_diabetes", "breast_cancer", "sonar", "ionosphere", "colon"]
SOMMB_TABLES = [
    *("colon", "lung_discrete", "warpar10p", "tox_171", "arcene", "isolet", "gli_85", "lung"),
]
WRFFS_TABLES = [
    *("wine", "glass", "heart_statlog", "pima_diabetes", "credit_g", "ionosphere", "sonar"),
]
CLASSIFIERS = ["forest", "knn", "naive_bayes", "tree", "svm"]
RANKERS = ["mrmr", "rf", "cbfs", "relieff"]
BASELINES = {"relevant": "relevant", "compact": "compact"}
HALF_SPLITS = StratifiedShuffleSplit(5, test_size=0.5, random_state=0)
QUICK_OVERRIDES = {
    "rae-pfs": {"shadows__n_steps": 2, "importance__n_trees": 10},
    "wrffs": {"importance__n_trees": 4, "stop__n_trees": 4, "stop__n_folds": 2},
    "sommb": {"stop__n_folds": 2},
    "mrmr": {"stop__n_folds": 2},
}


def read_table(name):
    if name == "breast_cancer":
        return load_breast_cancer(return_X_y=True, as_frame=True)
    directory = Path(os.environ["FSFRAME_DATA"]) / "tables"
    if (directory / f"{name}.npz").exists():
        with np.load(directory / f"{name}.npz") as arrays:
            return arrays["X"], arrays["y"].ravel()
    X = pd.read_parquet(directory / f"{name}.parquet")
    y = X.pop("target")
    return X.iloc[:, 1:] if name == "breast_cancer_wisconsin" else X, y  # column 0 is a sample ID


def load_table(name):
    """With --quick, keep 60 rows and 3 columns."""
    X, y = read_table(name)
    if not args.quick:
        return X, y
    X = pd.DataFrame(X).iloc[:, :3].sample(60, random_state=0)
    return X, np.asarray(y)[X.index]


def limit_items(items):
    """With --quick, keep the first item."""
    return [*islice(items, 1 if args.quick else None)]


def filter_tables(names):
    return limit_items(name for name in names if name in (args.tables or names))


def make_selector(name, overrides=()):
    return recipe(name, **dict(overrides), **QUICK_OVERRIDES.get(name, {}) if args.quick else {})


def run_benchmark(table_names, selectors, cv, models):
    """`selectors` maps labels to recipe names, or to (recipe name, overrides) pairs."""
    small_models = {"forest": Model("forest", n_estimators=5)} if args.quick else {}
    return benchmark(
        {name: load_table(name) for name in table_names},
        {
            label: make_selector(entry) if isinstance(entry, str) else make_selector(*entry)
            for label, entry in limit_items(selectors.items())
        },
        cv=2 if args.quick else cv,
        models={name: small_models.get(name, name) for name in limit_items(models)},
        checkpoint=args.checkpoint,
        n_jobs=1 if args.quick else args.n_jobs,
    )


def summarize_selectors(comparison):
    """Tabulate accuracy by table, and the mean count and percentage of features kept."""
    accuracy, sizes = 100 * comparison.by_dataset("accuracy"), comparison.by_dataset("kept")
    means = {
        "mean": accuracy.mean(skipna=False),
        "kept": sizes.mean(skipna=False),
        "kept %": 100 * sizes.div(sizes["all columns"], axis=0).mean(skipna=False),
    }
    return accuracy.T.assign(**means)


def print_frame(title, frame):
    print(f"\n{title}\n{frame.round(1).to_string()}")


def print_comparison(comparison):
    print_frame("Accuracy", summarize_selectors(comparison))
    print_frame("Features kept", comparison.by_dataset("kept").T)
    print(comparison.ranking_text())
    if len(comparison.failures):
        failures = comparison.failures.groupby("selector").dataset.unique()
        print("Refused or failed:", failures.map(list).to_dict())


def print_selection_frequency(table_name, name, overrides=()):
    """Print the percentage of ten seeds that select each feature, on the whole table."""
    X, y = load_table(table_name)
    selector = make_selector(name, overrides)
    fits = (selector.set_params(random_state=seed).fit(X, y) for seed in limit_items(range(10)))
    frequency = 100 * pd.Series(np.mean([fit.get_support() for fit in fits], axis=0), X.columns)
    print_frame(f"{name} {dict(overrides)} on {table_name}, % of seeds", frequency)


def save_figure(figure, name):
    if args.output_directory:
        args.output_directory.mkdir(parents=True, exist_ok=True)
        figure.savefig(args.output_directory / f"{name}.png")


def reproduce_rae(tables):
    """RAE-PFS and its rivals: ten folds, five classifiers."""
    names = ["rae-pfs", "boruta", "fwdt", "iwfs", "xgboost-boruta", "vip-boruta"]
    comparison = run_benchmark(tables, {name: name for name in names} | BASELINES, 10, CLASSIFIERS)
    print_comparison(comparison)
    published_selectors = [*limit_items(names[:5]), "all columns"]
    for metric in ["accuracy", "precision", "recall"]:
        scores = {m: comparison.by_dataset(metric, m).mean() for m in limit_items(CLASSIFIERS)}
        print_frame(f"Mean {metric} by classifier", 100 * pd.DataFrame(scores))
    for model in limit_items(CLASSIFIERS):
        print(
            f"Friedman's p, {model}:", comparison.friedman("accuracy", model, published_selectors)
        )
    print_frame("Forest accuracy", 100 * comparison.by_dataset("accuracy", "forest").T)
    folds = comparison.table.query("metric == 'accuracy' and model == 'forest'")
    quartiles = folds.groupby(["selector", "dataset"], sort=False)["value"].quantile
    print_frame("Its interquartile range", 100 * (quartiles(0.75) - quartiles(0.25)).unstack())
    save_figure(plots.boxes(comparison, model="forest", by_dataset=True).figure, "rae-boxes")


def reproduce_rae_surfaces(tables):
    """RAE-PFS over a grid of μ and λ: ten folds, a random forest."""
    grid = limit_items(product([0.01, 0.1, 1], [0.05, 0.2, 0.5]))
    selectors = {
        f"μ={mu}, λ={lam}": ("rae-pfs", {"shadows__mu": mu, "shadows__lam": lam})
        for mu, lam in grid
    }
    summary = summarize_selectors(run_benchmark(tables, selectors, 10, ["forest"]))
    summary = summary.loc[[*selectors]].set_axis(pd.MultiIndex.from_tuples(grid, names=["μ", "λ"]))
    figure = Figure(figsize=(9, 4), layout="constrained")
    panels = {"mean": "Accuracy, %", "kept %": "Features kept, %"}
    for ax, (column, title) in zip(figure.subplots(1, 2), panels.items(), strict=True):
        surface = summary[column].unstack()
        print_frame(title, surface)
        figure.colorbar(ax.pcolormesh(surface.columns.map(str), surface.index.map(str), surface))
        ax.set(title=title, xlabel="λ", ylabel="μ")
    save_figure(figure, "rae-surfaces")


def reproduce_rae_pima(tables):
    """The features selected on Pima, also by a network that is trained for one step."""
    for entry in limit_items([("rae-pfs",), ("rae-pfs", {"shadows__n_steps": 1}), ("boruta",)]):
        print_selection_frequency(*tables, *entry)


def reproduce_sommb(tables):
    """SOMMB and its rivals: five 50/50 splits, standardized 5-NN."""
    selectors = {name: name for name in ["sommb", "fcbf-mic", "ffsg", "cfs", "pgvns"]}
    selectors |= {name: (name, {"stop": "sample_overlap"}) for name in RANKERS}
    selectors |= {"sommb, filter only": ("sommb", {"stop": "keep_all"}), "igis": "igis"}
    print_comparison(run_benchmark(tables, selectors | BASELINES, HALF_SPLITS, ["knn"]))


def reproduce_sommb_stops(tables):
    """Four rankers with three stopping rules: five 50/50 splits, standardized 5-NN."""
    sommb = run_benchmark(tables, {"sommb": "sommb"}, HALF_SPLITS, ["knn"])
    comparisons = []
    for table, size in sommb.by_dataset("kept")["sommb"].items():
        stops = {"best_prefix": {"stop__max_size": round(2 * size)}}
        stops |= {"sample_overlap": {}, "merit_fall": {}}
        selectors = {
            f"{ranker}, {stop}": (ranker, {"stop": stop, **stops[stop]})
            for stop, ranker in product(stops, RANKERS)
        }
        comparisons.append(run_benchmark([table], selectors, HALF_SPLITS, ["knn"]))
    summary = summarize_selectors(Comparison.join(comparisons))
    print_frame("Accuracy", summary)
    by_stop = summary.groupby(lambda label: label.split(", ")[-1], sort=False).mean()
    print_frame("Mean over the rankers", by_stop)


def reproduce_sommb_wisconsin(tables):
    """SOMMB's case study: five 50/50 splits, standardized 5-NN."""
    print_comparison(run_benchmark(tables, {"sommb": "sommb"}, HALF_SPLITS, ["knn"]))
    print_selection_frequency(*tables, "sommb")


def reproduce_wrffs(tables):
    """WRFFS and its rivals: ten folds, a random forest. Relief refuses more than two classes."""
    selectors = {
        f"wrffs, {rows}, {noise}": (
            "wrffs",
            {"importance__tested_on": rows, "importance__noise": noise},
        )
        for rows, noise in product(["folds", "out_of_bag"], ["permutation", "gaussian"])
    }
    selectors |= {"ifn": "ifn", "abb": "abb"}
    selectors |= {name: (name, {"stop": "top_share"}) for name in ["relief", "relieff", "cbfs"]}
    print_comparison(run_benchmark(tables, selectors | BASELINES, 10, ["forest"]))


EXPERIMENTS = {
    "rae": (reproduce_rae, RAE_TABLES),
    "rae-surfaces": (reproduce_rae_surfaces, RAE_TABLES),
    "rae-pima": (reproduce_rae_pima, ["pima_diabetes"]),
    "sommb": (reproduce_sommb, SOMMB_TABLES),
    "sommb-stops": (reproduce_sommb_stops, SOMMB_TABLES),
    "wisconsin": (reproduce_sommb_wisconsin, ["breast_cancer_wisconsin"]),
    "wrffs": (reproduce_wrffs, WRFFS_TABLES),
}


def parse_arguments():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("experiments", nargs="*", help=f"default: {' '.join(EXPERIMENTS)}")
    parser.add_argument("--tables", nargs="+", help="run only on these tables")
    parser.add_argument("--checkpoint", type=Path, help="directory of finished folds, to resume")
    parser.add_argument("--output-directory", type=Path, help="directory for the figures")
    parser.add_argument("--n-jobs", type=int, default=-1, help="processes; default: all cores")
    parser.add_argument("--quick", action="store_true", help="one tiny run of each experiment")
    parsed = parser.parse_args()
    known_tables = {name for _, names in EXPERIMENTS.values() for name in names}
    for names, known in [(parsed.experiments, EXPERIMENTS), (parsed.tables or [], known_tables)]:
        if unknown := sorted(set(names) - set(known)):
            parser.error(f"unknown names {unknown}; expected some of {sorted(known)}")
    return parsed


if __name__ == "__main__":
    args = parse_arguments()
    if "FSFRAME_DATA" not in os.environ:
        print("Skipped: set FSFRAME_DATA to the directory of data sets.")
        sys.exit()
    for experiment in args.experiments or EXPERIMENTS:
        reproduce, table_names = EXPERIMENTS[experiment]
        if table_names := filter_tables(table_names):
            print(f"\n== {experiment}: {reproduce.__doc__}")
            reproduce(table_names)
