"""The default's FDR on sufficient statistics: python bench_sums.py [RUNS] [CASE...]

Each target is made from a real table's design columns, which correlate with the others, and
five shuffled columns that are added. Only those five are related to it, given the design.
"""

import os
import sys
import warnings
from concurrent.futures import ProcessPoolExecutor
from functools import cache
from unittest import mock

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.dataset as ds
from common import load_table, print_table, require_data
from scipy import stats
from sklearn.cluster import KMeans

from fsframe import Selector

N_TRUE = 5
FORMS = ("in memory", "streamed", "sparse")


@cache
def load_numeric(name):
    """Load a table with its categories one-hot encoded."""
    return pd.get_dummies(load_table(name)[0], dtype=float).astype(float)


@cache
def cluster_rows(name, n_subjects):
    """Assign rows to subjects of unequal sizes by k-means, so that their rows correlate."""
    ranks = stats.rankdata(load_numeric(name), axis=0)
    return KMeans(n_subjects, random_state=0).fit_predict(ranks)


def encode_groups(*names):
    return load_table("adult")[0].groupby(list(names), dropna=False).ngroup().to_numpy()


def make_rare_class_case(rng):
    return load_numeric("spambase"), -4, "classes", {}


def make_covariates_case(rng):
    X = load_numeric("adult").drop(columns="sex_Female")
    predictor = 1 - np.square((X.age - 45) / 15).clip(0, 3) + X.sex_Male * (X.age > 30)
    return X, predictor, "classes", {"adjust_for": ["age", "sex_Male"]}


def make_skewed_covariates_case(rng):
    names = list((X := load_numeric("spambase")).columns[-3:])
    return X, np.log(X[names]) @ [1, 0.5, 0.3] - 3, "classes", {"adjust_for": names}


def make_unequal_noise_case(rng):
    log_area = stats.zscore(np.log((X := load_numeric("ames"))["Gr Liv Area"]))
    predictor = 3 * log_area + rng.standard_t(4, len(X)) * np.exp(log_area / 2)
    return X, predictor, "quantity", {"adjust_for": ["Gr Liv Area"]}


def make_strata_case(rng):
    site = encode_groups("occupation")
    X = load_numeric("adult").assign(site=site)
    return X, rng.normal(size=99)[site] - 1, "classes", {"stratify_by": "site"}


def make_many_strata_case(rng):
    site = encode_groups("native-country", "education")
    X = load_numeric("adult").assign(site=site)
    return X, rng.normal(size=999)[site] - 1, "classes", {"stratify_by": "site"}


def make_weights_case(rng):
    X = load_numeric("adult").rename(columns={"fnlwgt": "weight"})
    return X.assign(weight=X.weight**2), -2, "classes", {}


def make_subjects_case(rng, n_subjects=60):
    subject = cluster_rows("optdigits", n_subjects)
    X = load_numeric("optdigits").assign(subject=subject)
    return X, rng.normal(size=n_subjects)[subject], "quantity", {"group_by": "subject"}


def make_few_subjects_case(rng):
    return make_subjects_case(rng, 12)


def make_all_at_once_case(rng):
    subject = cluster_rows("adult", 200)
    X, site = load_numeric("adult").assign(subject=subject), encode_groups("race")
    predictor = rng.normal(size=200)[subject] + rng.normal(size=9)[site] + np.sin(X.age / 10) - 1
    design = {"group_by": "subject", "stratify_by": "site", "adjust_for": ["age"]}
    return X.assign(site=site), predictor, "classes", design


def make_donors_case(rng):
    """Make a target that is constant within a subject and unrelated to every column."""
    subject = cluster_rows("spambase", 30)
    X = load_numeric("spambase").assign(subject=subject)
    return X, 99 * rng.permutation([-1, 1] * 15)[subject], "classes", {"group_by": "subject"}


CASES = {
    name.removeprefix("make_").removesuffix("_case"): function
    for name, function in globals().items()
    if name.endswith("_case")
}
EFFECTS = {"rare_class": 25, "weights": 20, "donors": 0}  # times sqrt(n_rows)


def simulate_study(name, seed):
    rng = np.random.default_rng(seed)
    X, predictor, kind, options = CASES[name](rng)
    continuous = X.loc[:, X.nunique() > 10].to_numpy()
    shuffled = rng.permuted(continuous[:, rng.choice(continuous.shape[1], N_TRUE)], axis=0)
    effect = EFFECTS.get(name, 9) / np.sqrt(len(X))
    predictor = predictor + effect * stats.zscore(stats.rankdata(shuffled, axis=0)).sum(axis=1)
    y = np.asarray(predictor + rng.logistic(size=len(X)))
    X = pd.concat([pd.DataFrame(shuffled).add_prefix("true" if effect else "shuffled"), X], axis=1)
    return X, y > 0 if kind == "classes" else y, options


def flag_true_selections(X, y, options, form):
    weight = X.get("weight")
    if form == "streamed":
        table = ds.dataset(pa.table(X.assign(target=y)))
        with mock.patch.dict(os.environ, FSFRAME_MAX_CELLS="1"):
            result = fit_selector(table, "target", None if weight is None else "weight", options)
        assert result.n_rows == len(y), result.notices
    else:
        X = X.drop(columns="weight", errors="ignore")
        if form == "sparse":
            X = X.astype(pd.SparseDtype(float, 0))
        with mock.patch("fsframe.data.table.MAX_DENSE_ENTRIES", 0):
            result = fit_selector(X, y, weight, options)
    frame = result.to_frame()
    return frame.feature[frame.decision == "selected"].str.startswith("true").to_numpy()


def fit_selector(X, y, weight, options):
    warnings.simplefilter("ignore")
    selector = Selector(random_state=0, n_jobs=1, infer_design=False, **options)
    return selector.fit(X, y, weight).result_


def compute_error_rates(name, seed):
    """Return the false discovery proportion and the power for each of FORMS."""
    masks = (flag_true_selections(*simulate_study(name, seed), form) for form in FORMS)
    return [((~mask).sum() / max(1, len(mask)), mask.sum() / N_TRUE) for mask in masks]


def tabulate_rates(runs, names):
    with ProcessPoolExecutor() as pool:
        for name in names:
            figures = np.array(list(pool.map(compute_error_rates, [name] * runs, range(runs))))
            summaries = zip(FORMS, figures.mean(axis=0), stats.sem(figures[..., 0]), strict=True)
            row = {f: f"{fdr:.3f} ± {sem:.3f}, {power:.2f}" for f, (fdr, power), sem in summaries}
            print(name, row, file=sys.stderr, flush=True)
            yield {"case": name, **row}


if __name__ == "__main__":
    require_data()
    runs, *names = sys.argv[1:] or [100]
    print_table("The rate at 0.1, and the power", list(tabulate_rates(int(runs), names or CASES)))
