from pathlib import Path

import numpy as np
import pytest
from matplotlib.figure import Figure
from scipy import stats

from fsframe import Comparison, InputError, plots
from fsframe.evaluation.rank_tests import compute_critical_difference
from fsframe.evaluation.storage import as_table


def make_comparison(scores, failures=()):
    """`scores` has each selector's accuracy by data set for "knn"; "svm" has the complement."""
    rows = [
        (f"d{index}", selector, fold, *figure)
        for selector, values in scores.items()
        for index, value in enumerate(values)
        for fold, offset in enumerate([-0.01, 0.01])
        for figure in [
            ("knn", "accuracy", value + offset),
            ("svm", "accuracy", 1 - value),
            (None, "kept", 100 * value),
        ]
    ]
    tables = as_table("table", rows), as_table("chosen", []), as_table("failures", failures)
    return Comparison(*tables, dict.fromkeys(scores, ""), 0)


@pytest.fixture(scope="module")
def ordered():
    """On each of eight data sets, knn ranks a, b, c."""
    steps = np.arange(1, 9) / 100
    return make_comparison({"a": 0.7 + steps, "b": 0.6 + 0 * steps, "c": 0.5 - steps})


def test_ranks_follow_the_metric_the_model_and_the_selectors(ordered):
    assert ordered.ranks(model="knn").to_dict() == {"a": 1, "b": 2, "c": 3}
    assert ordered.ranks(model="svm").to_dict() == {"c": 1, "b": 2, "a": 3}
    assert ordered.ranks("kept", selectors=["a", "b"]).to_dict() == {"b": 1, "a": 2}
    assert ordered.friedman() is None  # the models' mean is 0.5 everywhere
    assert ordered.friedman(model="knn") == pytest.approx(stats.chi2.sf(16, 2))


def test_posthoc_tests_match_a_worked_example(ordered):
    """A difference of mean ranks has the standard error sqrt(3 * 4 / (6 * 8)) = 0.5."""
    nemenyi = ordered.posthoc(model="knn")
    assert nemenyi["rank_difference"].to_dict() == {("a", "b"): -1, ("a", "c"): -2, ("b", "c"): -1}
    ranges = np.ptp(np.random.default_rng(0).normal(size=(3, 200_000)), axis=0)
    assert nemenyi["p_value"]["a", "b"] == pytest.approx(np.mean(ranges > 2 * 2**0.5), abs=0.003)
    holm = ordered.posthoc(model="knn", method="holm", control="c")["p_value"]["c"]
    assert holm.to_dict() == pytest.approx({"a": 2 * 6.334e-5, "b": 0.0455}, rel=1e-3)
    wilcoxon = ordered.posthoc(model="knn", method="wilcoxon")["p_value"]
    assert wilcoxon.tolist() == pytest.approx([3 * 2 / 2**8] * 3)
    assert ordered.posthoc(method="wilcoxon")["p_value"].tolist() == [1, 1, 1]


def test_critical_difference_uses_the_tabulated_studentized_range():
    expected = 3.633 / 2**0.5 * (4 * 5 / (6 * 14)) ** 0.5
    assert compute_critical_difference(14, 4, 0.05) == pytest.approx(expected, abs=1e-3)


def test_failure_counts_as_a_loss():
    scores = {"a": [0.9, 0.1 + 0.2, 0.9, 0.9], "b": [0.8, 0.3, 0.8, 0.7]}
    comparison = make_comparison(scores, failures=[("d0", "a", 1, "error")])
    assert comparison.win_tie_loss(model="knn").to_numpy().tolist() == [[2, 1, 1], [1, 1, 2]]
    p_value = comparison.posthoc(model="knn", method="wilcoxon")["p_value"].item()
    assert p_value == pytest.approx(stats.wilcoxon([-9, 0, 0.1, 0.2]).pvalue)
    assert r"d0 & -- & $\mathbf{0.800}$ \\" in comparison.to_latex(model="knn")
    assert comparison.to_latex(model="knn").splitlines()[-2:] == [
        "% Scores: accuracy of knn.",
        "% 1 failed or undefined (--), and ranked last.",
    ]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"metric": "f1"}, "metric 'f1', only for 'accuracy', 'kept'"),
        ({"metric": "kept", "model": "knn"}, "no kept for the model 'knn'"),
        ({"selectors": ["a", "z"]}, "no scores of 'z'"),
        ({"selectors": ["a"]}, "at least 2 selectors"),
        ({"method": "nemeny"}, "did you mean 'nemenyi'"),
        ({"control": "z"}, "control: no selector"),
    ],
)
def test_invalid_arguments_are_named(ordered, arguments, message):
    with pytest.raises(InputError, match=message):
        ordered.posthoc(**arguments)


def test_latex_escapes_names_and_marks_the_best():
    comparison = make_comparison({"a_b & 5%": [0.9, 0.2], r"[\x{~}]": [0.8, 0.7]})
    assert comparison.to_latex(model="knn", digits=2, with_std=True).splitlines()[2:8] == [
        r"Data set & a\_b \& 5\% & {[}\textbackslash{}x\{\textasciitilde{}\}{]} \\",
        r"\midrule",
        r"d0 & $\mathbf{0.90} \pm 0.01$ & $0.80 \pm 0.01$ \\",
        r"d1 & $0.20 \pm 0.01$ & $\mathbf{0.70} \pm 0.01$ \\",
        r"\midrule",
        r"Mean rank & $1.50$ & $1.50$ \\",
    ]


@pytest.mark.parametrize(
    ("options", "expected"),
    [({}, [[1, 2], [2, 3]]), ({"method": "wilcoxon"}, []), ({"alpha": 1e-6}, [[1, 3]])],
)
def test_diagram_joins_selectors_that_do_not_differ(ordered, options, expected):
    ax = plots.critical_difference(ordered, Figure().subplots(), model="knn", **options)
    assert [[*line.get_xdata()] for line in ax.lines if line.get_gid() == "clique"] == expected
    assert any("by accuracy of knn" in ax.get_title(loc) for loc in ("left", "center"))


def test_boxes_are_drawn_by_dataset():
    comparison = make_comparison({"a": [0.9, 0.2], "b": [0.8, 0.7]})
    ax = plots.boxes(comparison, Figure().subplots(), model="knn", by_dataset=True)
    boxes = [patch.get_path().get_extents() for patch in ax.patches[:4]]
    centers = sorted(box.get_points().mean(axis=0)[::-1].tolist() for box in boxes)
    np.testing.assert_allclose(centers, [[-0.2, 0.9], [0.2, 0.8], [0.8, 0.2], [1.2, 0.7]])
    ax = plots.boxes(comparison, Figure().subplots(), model="knn", dataset="d1")
    assert ax.dataLim.intervalx == pytest.approx([0.19, 0.71])


def test_released_file_supports_ranks_and_tables():
    comparison = Comparison.load(Path(__file__).parent / "formats" / "comparison-1.json")
    assert comparison.ranks("stability").to_dict() == {"mrmr stop__k=6": 1, "mrmr stop__k=3": 2}
    assert r"wine & $0.910$ & $0.983$ & $\mathbf{0.989}$" in comparison.to_latex()
    with pytest.raises(InputError, match="got 3 on 1"):
        comparison.posthoc()
