"""IGIS+ against a brute-force implementation of its definition."""

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import mutual_info_score
from sklearn.model_selection import KFold, cross_validate
from sklearn.neighbors import KNeighborsClassifier

from fsframe import recipe


def select_by_definition(X, y, splits, forced=()):
    Z = (X - X.mean(axis=0)) / X.std(axis=0)
    codes = np.digitize(Z, [-1, 1]).T

    def compute_accuracies(columns):
        model = KNeighborsClassifier(3)
        scores = cross_validate(model, Z[:, columns], y, cv=splits, return_train_score=True)
        return np.array([scores["train_score"], scores["test_score"]])

    def compute_interaction(f, s):
        conditional_mi = sum(
            np.mean(y == c) * mutual_info_score(codes[f, y == c], codes[s, y == c]) for c in {*y}
        )
        return conditional_mi - mutual_info_score(codes[f], codes[s])

    def compute_criterion(f):
        interactions = [compute_interaction(f, s) for s in selected]
        return mutual_info_score(codes[f], y) + np.mean(interactions)

    untried = [j for j in range(X.shape[1]) if j not in forced]
    first = max(untried, key=lambda j: compute_accuracies([*forced, j])[0].mean().round(12))
    selected = [*forced, first]
    untried.remove(first)
    before = compute_accuracies(selected)
    while untried:
        untried.remove(column := max(untried, key=compute_criterion))
        after = compute_accuracies([*selected, column])
        pooled_sd = np.sqrt((before.var(axis=1, ddof=1) + after.var(axis=1, ddof=1)) / 2)
        if np.all((after - before).mean(axis=1) / pooled_sd >= [0.4, 0.15]):
            selected, before = [*selected, column], after
    return sorted(selected)


@pytest.mark.parametrize(("seed", "forced"), [(0, []), (1, []), (2, []), (3, [5])])
def test_selection_equals_the_definition(seed, forced):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(120, 7))
    y = (X[:, 0] + X[:, 1] + X[:, 2] * X[:, 3] + rng.normal(0, 0.3, 120) > 0) * 1
    splits = list(KFold(4).split(X))
    expected = select_by_definition(X, y, splits, forced)
    assert 1 < len(expected) < 7
    assert recipe("igis", cv=splits, keep=forced).fit(X, y).get_support(True).tolist() == expected


def test_search_stops_at_full_accuracy_with_a_categorical_column():
    rng = np.random.default_rng(0)
    X = pd.DataFrame({"noise": rng.normal(size=80), "level": rng.choice(list("abcd"), 80)})
    y = X.level.isin(["a", "c"])
    assert recipe("igis", random_state=0).fit(X, y).result_.selected == ["level"]
