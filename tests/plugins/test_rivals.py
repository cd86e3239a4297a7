"""The baseline methods, each against a brute-force implementation of its definition."""

from itertools import combinations

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats
from sklearn.cluster import KMeans
from sklearn.feature_selection import f_classif
from sklearn.metrics import mutual_info_score
from sklearn.model_selection import KFold, cross_val_score
from sklearn.tree import DecisionTreeClassifier

from fsframe import Context, Data, LimitError, RecipeError, Table, recipe
from fsframe_plugins.importance import Clearness, Greedy, ReliefF
from fsframe_plugins.importance.relief import quantize_columns

seeds = given(st.integers(0, 10**6))
few_examples = settings(max_examples=6)
pytestmark = pytest.mark.filterwarnings("ignore::fsframe.EmptySelectionWarning")


def make_discrete(seed, n=150, p=7):
    """Draw correlated ternary columns, which discretization leaves unchanged."""
    rng = np.random.default_rng(seed)
    X = rng.integers(0, 3, (n, p))
    for j in range(3, p):
        X[:, j] = np.where(rng.random(n) < rng.random(), X[:, j - 3], X[:, j])
    return X, (X[:, :3].sum(axis=1) + rng.integers(0, 2, n)) // 3


def join_codes(*columns):
    return np.unique(np.column_stack(columns), axis=0, return_inverse=True)[1].ravel()


def compute_entropy(a):
    return stats.entropy(np.bincount(a))


def compute_mi(a, b):
    return compute_entropy(a) + compute_entropy(b) - compute_entropy(a * (b.max() + 1) + b)


def compute_su(a, b):
    return 2 * compute_mi(a, b) / (compute_entropy(a) + compute_entropy(b))


def build_merit(X, y):
    relevance = [compute_su(x, y) for x in X.T]
    su = np.array([[compute_su(a, b) for a in X.T] for b in X.T])
    return lambda S: (
        sum(relevance[j] for j in S) / np.sqrt(su[np.ix_([*S], [*S])].sum()) if S else 0
    )


def select_columns(name, X, y, **params):
    return set(recipe(name, random_state=0, **params).fit(X, y).get_support(True).tolist())


def compute_weight(f, s, y):
    interaction = compute_mi(join_codes(f, s), y) - compute_mi(f, y) - compute_mi(s, y)
    return 1 + interaction / (compute_entropy(f) + compute_entropy(s))


CRITERIA = {
    "mrmr": lambda f, S, y: compute_mi(f, y) - np.mean([compute_mi(f, s) for s in S] or [0]),
    "mrmr_quotient": lambda f, S, y: (
        compute_mi(f, y) / np.mean([compute_mi(f, s) for s in S] or [1])
    ),
    "mrmr_f": lambda f, S, y: (
        f_classif(f[:, None], y)[0][0] / np.mean([abs(np.corrcoef(f, s)[0, 1]) for s in S] or [1])
    ),
    "jmi": lambda f, S, y: sum([compute_mi(join_codes(f, s), y) for s in S] or [compute_mi(f, y)]),
    "cmim": lambda f, S, y: min(
        [compute_mi(join_codes(f, s), y) - compute_mi(s, y) for s in S] or [compute_mi(f, y)]
    ),
    "iwfs": lambda f, S, y: np.prod([compute_weight(f, s, y) for s in S]) * (1 + compute_su(f, y)),
}


@pytest.mark.parametrize("criterion", CRITERIA)
@few_examples
@seeds
def test_each_greedy_step_maximizes_its_criterion(criterion, seed):
    X, y = make_discrete(seed)
    order = np.argsort(-Greedy(criterion=criterion).score(Data(Table.of(X), y, 3), Context()))
    for k in range(6):
        merits = [CRITERIA[criterion](X[:, j], list(X.T[order[:k]]), y) for j in order[k:]]
        assert merits[0] == pytest.approx(max(merits))


@pytest.mark.parametrize("criterion", CRITERIA)
def test_result_reports_the_criterion_and_ranks_in_selection_order(criterion):
    X, y = make_discrete(3)
    fitted = recipe("mrmr", importance__criterion=criterion, stop__k=4, keep=[6]).fit(X, y)
    order = np.argsort(fitted.ranking_)
    assert set(fitted.get_support(True)) == set(order[:5])
    for k in range(1, 7):
        above = list(X.T[order[: min(k, 4)]])  # rejected columns keep the last step's merit
        merits = [CRITERIA[criterion](X[:, j], above, y) for j in order[k:]]
        assert fitted.scores_[order[k]] == pytest.approx(merits[0], rel=1e-4)
        assert merits[0] == pytest.approx(max(merits))
    assert not fitted.result_.facts


def test_blend_of_greedy_rankings_reports_blended_scores():
    blend = {"use": "blend", "backends": ["greedy", "su"]}
    fitted = recipe("mrmr", stop__k=3).set_params(importance=blend).fit(*make_discrete(3))
    assert (np.diff(fitted.scores_[np.argsort(fitted.ranking_)]) <= 0).all()
    assert fitted.scores_.sum() == pytest.approx(0, abs=1e-5)


@few_examples
@seeds
def test_iwfs_stops_at_the_first_prefix_above_the_information_threshold(seed):
    X, y = make_discrete(seed)
    fitted = recipe("iwfs", stop__share=0.8).fit(X, y)
    order, size = X.T[np.argsort(fitted.ranking_)], fitted.get_support().sum()
    before, after = (compute_mi(join_codes(*order[:k]), y) for k in (size - 1, size))
    assert before < 0.8 * mutual_info_score(join_codes(X), y) <= after


def run_fcbf(X, y):
    remaining, kept = sorted(range(X.shape[1]), key=lambda j: -compute_su(X[:, j], y)), set()
    while remaining:
        kept.add(leader := remaining.pop(0))
        remaining = [
            j for j in remaining if compute_su(X[:, leader], X[:, j]) < compute_su(X[:, j], y)
        ]
    return kept


@few_examples
@seeds
def test_fcbf_and_merit_searches_match_brute_force(seed):
    X, y = make_discrete(seed)
    merit, columns = build_merit(X, y), set(range(7))
    assert select_columns("fcbf", X, y) == run_fcbf(X, y)

    frontier, seen, best, n_stalled = [frozenset([j]) for j in columns], set(), frozenset(), 0
    while frontier and n_stalled < 5:
        seen.add(subset := max(frontier, key=merit))
        best, n_stalled = (subset, 0) if merit(subset) > merit(best) else (best, n_stalled + 1)
        frontier = [s for s in [*frontier, *(subset | {j} for j in columns)] if s not in seen]
    assert merit(select_columns("cfs", X, y)) == pytest.approx(merit(best))

    fitted = recipe("ffsg").fit(X, y)
    leaders = {j for j in columns if fitted.result_.columns["decision"][j] != "redundant"}
    chosen = set()
    while steps := [chosen | {j} for j in leaders - chosen]:
        if merit(step := max(steps, key=merit)) <= merit(chosen):
            break
        chosen = step
    assert set(fitted.get_support(True)) == chosen

    order = sorted(columns, key=lambda j: -compute_su(X[:, j], y))
    size = next((k for k in range(1, 7) if merit(order[: k + 1]) < merit(order[:k])), 7)
    assert select_columns("cfs", X, y, stop="merit_fall") == set(order[:size])

    optimum = max(merit(s) for k in range(1, 8) for s in combinations(columns, k))
    lower = max(merit(run_fcbf(X, y)), 0.97 * optimum)
    assert lower - 1e-9 <= merit(select_columns("pgvns", X, y)) <= optimum + 1e-9


@pytest.mark.parametrize("max_size", [None, 1, 100])
def test_best_prefix_maximizes_accuracy_up_to_max_size(table, max_size):
    X, y = table
    tree, folds = DecisionTreeClassifier(random_state=0), KFold(5)
    params = {"redundancy": None, "cv": folds, "stop__estimator": tree}
    fitted = recipe("sommb", random_state=0, **params).fit(X, y)
    order = X.columns[np.argsort(fitted.ranking_)]
    sizes = range(1, min(8, max_size or 2 * fitted.get_support().sum()) + 1)
    scores = [cross_val_score(tree, X[order[:k]], y, cv=folds).mean() for k in sizes]
    expected = 1 + np.argmax(np.round(scores, 9))
    params |= {"stop": "best_prefix", "stop__max_size": max_size}
    assert len(select_columns("sommb", X, y, **params)) == expected


@few_examples
@given(st.integers(0, 10**6), st.sampled_from([1, 10]), st.sampled_from([1, 2]))
def test_relieff(seed, k, power):
    rng = np.random.default_rng(seed)
    X = np.c_[rng.normal(size=(45, 9)), rng.integers(0, 4, 45)]
    y = rng.permutation(np.arange(45) % 7 // 3)
    differences = np.abs(X[:, None] - X) / np.ptp(X, axis=0)
    differences[:, :, 9] = differences[:, :, 9] > 0
    expected, priors = np.zeros(10), np.bincount(y) / 45
    for i in range(45):
        order = np.argsort((differences[i] ** power).sum(axis=1))
        for cls in range(3):
            others = [j for j in order if y[j] == cls and j != i]
            weight = -1 if cls == y[i] else priors[cls] / (1 - priors[y[i]])
            expected += weight * differences[i, others[:k]].mean(axis=0) / 45
    backend = ReliefF(n_neighbours=k, metric=["manhattan", "euclidean"][power - 1])
    data = Data(Table.of(X, categorical=np.arange(10) == 9), y, 3)
    assert backend.score(data, Context(n_jobs=2)) == pytest.approx(expected, abs=1e-6)


def test_fwdt_matches_k_means_and_keeps_scores_above_the_median(table):
    centers = np.random.default_rng(0).choice([0.05, 0.4, 0.9], (90, 1))
    column = centers + np.linspace(0, 0.1, 90)[:, None]
    means = KMeans(3, random_state=0).fit(column)
    assert quantize_columns(column, 3) == pytest.approx(means.cluster_centers_[means.labels_])
    frame = recipe("fwdt").fit(*table).result_.to_frame()
    assert ((frame.decision == "selected") == (frame.score >= frame.score.median())).all()
    with pytest.raises(RecipeError, match="two classes"):
        recipe("relief").fit(*make_discrete(0))


@few_examples
@seeds
def test_clearness(seed):
    X, y = make_discrete(seed)
    X = X + np.random.default_rng(seed).normal(size=X.shape)
    means = np.array([X[y == cls].mean(axis=0) for cls in range(3)])
    expected = (np.abs(X[:, None] - means).argmin(axis=1) == y[:, None]).mean(axis=0)
    assert Clearness().score(Data(Table.of(X), y, 3), Context()) == pytest.approx(expected)


@few_examples
@seeds
def test_abb_returns_a_smallest_consistent_set(seed):
    X, y = make_discrete(seed, n=25)

    def count_conflicts(subset):
        counts = stats.contingency.crosstab(join_codes(X[:, list(subset)]), y).count
        return 25 - counts.max(axis=1).sum()

    bound, actual = count_conflicts(range(7)), select_columns("abb", X, y)
    minima = (min(map(count_conflicts, combinations(range(7), k))) for k in range(1, 8))
    smallest = next(k for k, minimum in enumerate(minima, 1) if minimum == bound)
    assert (len(actual), count_conflicts(actual)) == (smallest, bound)


def test_abb_refuses_an_exponential_search():
    with pytest.raises(LimitError, match=r"2\^40 subsets"):
        recipe("abb").fit(*make_discrete(0, p=40))


@few_examples
@seeds
def test_ifn(seed):
    X, y = make_discrete(seed, n=600)

    def compute_gain(j, rows):
        counts = stats.contingency.crosstab(X[rows, j], y[rows]).count
        significant = stats.chi2_contingency(counts, False, "log-likelihood").pvalue < 0.001
        return significant * len(rows) * compute_mi(X[rows, j], y[rows])

    nodes, chosen = [np.arange(600)], set()
    while max(totals := [sum(compute_gain(j, rows) for rows in nodes) for j in range(7)]) > 0:
        chosen.add(best := int(np.argmax(totals)))
        split = [rows for rows in nodes if compute_gain(best, rows)]
        nodes = [rows[X[rows, best] == v] for rows in split for v in np.unique(X[rows, best])]
    assert select_columns("ifn", X, y) == chosen


def test_top_k_overrides_n_picks():
    X, y = make_discrete(0, p=12)
    expected = select_columns("mrmr", X, y, stop="top_share")
    assert select_columns("mrmr", X, y, stop__k=6, importance__n_picks=1) == expected
