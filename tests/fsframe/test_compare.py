import io
import json

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from sklearn.feature_selection import SelectKBest
from sklearn.metrics import make_scorer, precision_score
from sklearn.model_selection import KFold, cross_validate
from sklearn.naive_bayes import GaussianNB
from sklearn.pipeline import make_pipeline

from fsframe import Comparison, Selector, compare, compare_simulated, recipe
from fsframe.config.registry import get_registry
from fsframe.evaluation.metrics import compute_stability_index


def test_scores_match_scikit_learns_nested_cross_validation(table):
    X, y = table
    scoring = {
        "accuracy": "accuracy",
        "precision": make_scorer(precision_score, average="macro"),
        "recall": "recall_macro",
        "auc": "roc_auc",
    }
    expected = cross_validate(
        make_pipeline(SelectKBest(k=3), GaussianNB()), X, y, cv=KFold(4), scoring=scoring
    )
    comparison = compare(X, y, [SelectKBest(k=3)], cv=KFold(4), models=["naive_bayes"], n_jobs=1)
    for metric in scoring:
        assert comparison.by_fold().loc["data", "SelectKBest"][metric].tolist() == pytest.approx(
            expected[f"test_{metric}"]
        )
    assert comparison.summary().kept.tolist() == [3, 8]
    assert comparison.chosen.query("share == 1").feature.tolist() == ["a", "b"]


@pytest.mark.simulation
def test_on_pure_noise_every_recipe_scores_at_chance():
    rng = np.random.default_rng(0)
    X, y = rng.normal(50, size=(120, 400)), rng.permutation(np.arange(120) % 2)
    quick = {"n_trees": 20, "n_steps": 10, "max_rounds": 10, "n_folds": 2, "step": 0.5}
    selectors = {name: recipe(name) for name in get_registry().recipes if name != "abb"}
    for selector in selectors.values():
        names = {key: key.split("__")[-1] for key in selector.get_params()}
        selector.set_params(**{key: quick[name] for key, name in names.items() if name in quick})
    comparison = compare(X, y, selectors, cv=3, models=["naive_bayes"], n_jobs=1)
    assert comparison.failures.empty
    assert comparison.summary().accuracy.max() < 0.64
    assert comparison.summary().accuracy.mean() == pytest.approx(0.5, abs=0.06)
    X_leaked = SelectKBest(k=10).fit_transform(X, y)
    comparison = compare(X_leaked, y, "rf", cv=3, models=["naive_bayes"], n_jobs=1)
    assert comparison.summary().accuracy.min() > 0.68


def test_design_applies_to_folds_and_selectors():
    rng = np.random.default_rng(0)
    X = pd.DataFrame(rng.normal(size=(60, 9)).repeat(6, axis=0)).add_prefix("x")
    y, subject = rng.integers(0, 2, 60).repeat(6), np.arange(360) // 6
    options = {"models": ["knn"], "n_jobs": 1}
    assert compare(X, y, "rf", infer_design=False, **options).summary().accuracy.min() > 0.9
    assert compare(X, y, "rf", **options).summary().accuracy.max() < 0.7  # the rows are copies
    assert compare(X, y, "rf", groups=subject, **options).summary().accuracy.max() < 0.7
    comparison = compare(
        X.assign(who=subject), y, [recipe("rf", group_by="who"), SelectKBest(k="all")], **options
    )
    assert comparison.summary().accuracy.max() < 0.7
    assert "who" not in set(comparison.chosen.feature)


def test_failing_selector_is_isolated_in_parallel(table):
    X, _ = table
    selectors = ["sommb", ("mrmr", {"stop__k": 2}), Selector()]
    comparison = compare(
        X.assign(text=["p", "q", None, "r"] * 50), X.a + X.b, selectors, cv=2, n_jobs=2
    )
    assert set(comparison.failures.selector) == {"sommb"}
    assert "regression" in comparison.failures.error[0]
    assert comparison.summary().r2["data", "mrmr stop__k=2"] > 0.9
    models = comparison.summary(by_model=True).index.unique("model")
    assert set(models) == {"forest", "knn", "tree", "svm"}
    assert comparison.ranks().index[-1] == "sommb"


def test_nogueiras_index():
    assert compute_stability_index(np.array([[1, 1, 0, 0]] * 3)) == 1
    selections = np.array([[1, 1, 0, 0], [1, 0, 1, 0], [1, 1, 0, 0]])
    assert compute_stability_index(selections) == pytest.approx(1 / 3)


def test_ranks_and_friedman_over_several_data_sets(table):
    X, y = table
    selectors = {f"best {k}": SelectKBest(k=k) for k in (1, 2)}
    comparison = Comparison.join(
        compare(X[i::3], y[i::3], selectors, models=["knn"], name=f"part {i}", n_jobs=1)
        for i in range(3)
    )
    accuracy = comparison.summary().accuracy.unstack()
    assert comparison.ranks().to_dict() == pytest.approx(
        accuracy.rank(axis=1, ascending=False).mean().to_dict()
    )
    assert comparison.friedman() == pytest.approx(
        stats.friedmanchisquare(*accuracy.to_numpy().T).pvalue
    )


def test_simulations_count_false_and_true_discoveries():
    comparison = compare_simulated(
        {"five": SelectKBest(k=5), "default": "relevant"}, ["few"], runs=10, n_jobs=1
    )
    assert comparison.summary().loc["few", "five"][
        ["false_discovery", "power"]
    ].tolist() == pytest.approx([0.4, 1])
    runs = comparison.by_fold().loc["few", "default"].false_discovery
    expected = stats.ttest_1samp(runs, 0).confidence_interval()
    assert comparison.intervals().loc["few", "default", "false_discovery"][
        ["low", "high"]
    ].tolist() == pytest.approx(np.clip(expected, 0, 1))


def test_the_command_line(cli, table, tmp_path):
    X, y = table
    files = [tmp_path / "=one.csv", tmp_path / "two.csv"]
    for i, file in enumerate(files):
        X.assign(label=y)[i::2].to_csv(file, index=False)
    flags = ["--target", "label", "--model", "knn", "--recipe", "relevant"]
    command = ["compare", *files, *flags, "--recipe", "mrmr stop.k=2"]
    assert "Friedman" in cli(*command, "--report", tmp_path / "page.html")[1]
    assert "mrmr stop.k=2" in (tmp_path / "page.html").read_text()
    assert json.loads(cli(*command, "--format", "json")[1])["summary"][1]["kept"] == 2
    rows = pd.read_csv(io.StringIO(cli(*command, "--format", "csv")[1]))
    assert set(rows.dataset) == {"'=one", "two"}
    output = cli("compare", "--simulate", "few", "--recipe", "relevant", "--runs", 3)[1]
    assert "1.000 ± 0.000" in output
    assert cli("compare", *files)[0] == 2


@pytest.mark.parametrize(
    ("keep", "forced"),
    [(None, []), (0, ["n0"]), ("n1", ["n1"]), (np.array([0, 1]), ["n0", "n1"])],
)
def test_keep_takes_what_a_selector_takes(table, keep, forced):
    selectors = [("mrmr", {"stop__k": 2}), SelectKBest(k=2)]
    comparison = compare(*table, selectors, keep=keep, cv=2, models=["naive_bayes"], n_jobs=1)
    assert comparison.failures.empty
    for _, chosen in comparison.chosen.groupby("selector"):
        assert set(chosen.feature) == {"a", "b", *forced}
