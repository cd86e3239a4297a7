"""Complementary halves, contests on given rows, subset scores, and the claim of a PFER."""

import json

import numpy as np
import pytest
from sklearn.linear_model import LinearRegression, LogisticRegression, Ridge
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import MinMaxScaler, StandardScaler

from fsframe import (
    Claim,
    Component,
    Context,
    Data,
    Design,
    InputError,
    PluginError,
    Result,
    Selector,
    Table,
    Verdict,
    component,
    testing,
)
from fsframe.reporting.header import write_subtitle
from fsframe.validation import CrossValidator, SubsetScorer, draw_halves, draw_subsample
from fsframe.validation.linear import LinearValidator


def test_halves_split_the_subjects_and_balance_the_classes():
    subjects = np.repeat(np.arange(20), 3)
    data = Data(Table.of(np.zeros((60, 1)), design=Design(60, subjects)), (subjects < 4) * 1, 2)
    first, second = draw_halves(data, np.random.default_rng(0))
    assert sorted([*first, *second]) == list(range(60))
    assert not set(subjects[first]) & set(subjects[second])
    assert (len(first), data.y[first].sum()) == (30, 6)
    with pytest.raises(InputError, match="too few rows, subjects or times"):
        draw_halves(data.take_rows(np.arange(3)), np.random.default_rng(0))


def test_contest_on_rows_reads_those_rows_of_the_same_shadows():
    class SumBackend:
        def score(self, data, context):
            return data.table.values().sum(axis=0)

    class ContestRule:
        def decide(self, round):
            halves = draw_halves(round.data, round.context.rng())
            for i, rows in enumerate(halves):
                real, shadows = round.child(i).contest(round.survivors, 0, rows=rows)
                assert real == pytest.approx(X[rows].sum(axis=0))
                assert shadows != pytest.approx(real)
                shadow_sums.append(shadows)
            return Verdict.final(round, round.survivors, "", "")

    X, shadow_sums = np.random.default_rng(0).normal(size=(40, 3)), []
    Selector(shadows="shuffle", importance=SumBackend(), stop=ContestRule()).fit(X, X.sum(axis=1))
    assert sum(shadow_sums) == pytest.approx(X.sum(axis=0))


@pytest.mark.parametrize("is_weighted", [False, True])
@pytest.mark.parametrize(
    ("model", "n_classes", "scoring"),
    [
        (LinearRegression(), 0, "r2"),
        (Ridge(alpha=30), 0, "neg_mean_absolute_error"),
        ("linear", 0, "r2"),
        ("linear", 2, "roc_auc"),
        (LogisticRegression(C=0.1), 2, "neg_log_loss"),
        (make_pipeline(StandardScaler(), LogisticRegression()), 3, "neg_log_loss"),
        ("linear", 3, "accuracy"),
    ],
)
def test_linear_solvers_agree_with_scikit_learn(model, n_classes, scoring, is_weighted):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(90, 5)) * [1, 3, 1, 0, 1] + 0.1
    X[:, 4] = X[:, 0]  # a duplicate, beside the constant column 3
    y = X[:, 0] + rng.normal(size=90)
    y = np.digitize(y, [0, 1][: n_classes - 1]) if n_classes else y
    labels = np.array(["z", "a", "m"])[:n_classes] if n_classes else None
    weights = rng.uniform(0, 2, 90) if is_weighted else None
    data = Data(Table.of(X), y, n_classes, weights, labels=labels)
    scorer = SubsetScorer.from_data(model, scoring, data, Context(), n_folds=2)
    reference = CrossValidator.from_data(model, scoring, data, Context())
    subsets = [[], [0, 1, 2], [0, 1, 3, 4]]
    expected = [
        reference.take_columns(np.array(s, int)).score_folds(scorer.jackknife.splits, Context())
        for s in subsets
    ]
    assert isinstance(scorer.validator, LinearValidator)
    assert scorer.compute_scores(subsets) == pytest.approx(np.mean(expected, axis=1), abs=1e-6)
    assert scorer.estimate_score(subsets[1]).score == pytest.approx(expected[1].mean(), abs=1e-6)


@pytest.mark.parametrize(
    "model",
    [
        Ridge(fit_intercept=False),
        LinearRegression(positive=True),
        make_pipeline(MinMaxScaler(), Ridge()),
        make_pipeline(StandardScaler(with_std=False), Ridge()),
    ],
)
def test_other_linear_models_are_fitted_by_scikit_learn(model):
    X = np.random.default_rng(0).normal(size=(20, 2))
    scorer = SubsetScorer.from_data(model, "r2", Data(Table.of(X), X[:, 0]), Context())
    assert type(scorer.validator) is CrossValidator


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda round, scorer: scorer.compute_scores([round.survivors > 1]), "subset: .* of bool"),
        (lambda round, scorer: scorer.estimate_score([1.7]), "subset: .* of float64"),
        (lambda round, scorer: scorer.estimate_score({-1}), "subset: .* got -1"),
        (lambda round, scorer: round.ranking(rows=round.data.y > 0), "rows: .* of bool"),
        (lambda round, scorer: round.contest(round.survivors, 0, rows=[]), "rows: expected 1 or"),
        (lambda round, scorer: round.contest(round.survivors > 1, 0), "columns: .* of bool"),
        (lambda round, scorer: round.contest(round.survivors, [0, 1]), "draws: .* got 2"),
        (lambda round, scorer: draw_subsample(round.data, 50, None), "fraction: .* got 50"),
    ],
)
def test_invalid_arguments_are_named(table, call, message):
    class CallingRule:
        def decide(self, round):
            call(round, SubsetScorer.from_data("linear", None, round.data, round.context))

    with pytest.raises(InputError, match=message):
        Selector(shadows="shuffle", importance="lasso", stop=CallingRule()).fit(*table)


def test_forced_column_in_a_subset_enters_the_model_once():
    X = np.random.default_rng(0).normal(size=(20, 2))
    data = Data(Table.of(X), X[:, 0], forced=np.array([True, False]))
    scorer = SubsetScorer.from_data(Ridge(alpha=30), "r2", data, Context())
    assert scorer.estimate_score([0, 1]).score == scorer.estimate_score([1]).score


@component
class FirstColumns(Component):
    pfer: float = 2.0
    violation: str = ""

    def decide(self, round):
        round.context.qualify_claim("Qualified.")
        if self.violation:
            round.context.withhold_claim(self.violation)
        claim = Claim(None, "Few are false.", pfer=self.pfer)
        return Verdict.final(round, round.survivors[:2], "First", "Later", claim=claim)


def test_pfer_is_shown_and_saved(table):
    result = Selector(stop=FirstColumns()).fit(*table).result_
    assert result.claim == Claim(None, "Few are false. Qualified.", pfer=2)
    assert result.claim.statement in result.summary()
    assert "false selections is at most 2." in write_subtitle(result)
    assert Result.from_json(result.to_json()).claim == result.claim


@pytest.mark.parametrize(
    "params",
    [{"min_features": 3}, {"redundancy": "fcbf"}, {"stop": FirstColumns(violation="it fails")}],
)
def test_pfer_is_withheld_like_an_fdr(table, params):
    result = Selector(**{"stop": FirstColumns()} | params).fit(*table).result_
    assert result.claim.is_withheld
    assert result.claim.statement in result.methods()
    assert json.loads(result.to_json())["claim"].keys() == {"fdr", "statement"}


def test_invalid_pfer_is_detected(table):
    with pytest.raises(PluginError, match="pfer=-1"):
        Selector(stop=FirstColumns(pfer=-1)).fit(*table)
    with pytest.raises(AssertionError, match="more columns of noise than the pfer"):
        testing.check_null_fdr(FirstColumns(pfer=1))
