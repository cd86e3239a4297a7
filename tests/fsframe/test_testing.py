"""Every bundled plugin passes the checks, and each check fails on a plugin that breaks it."""

from typing import ClassVar

import attrs
import numpy as np
import pytest

from fsframe import (
    Claim,
    Component,
    Guarantee,
    PValueBackend,
    Selector,
    Verdict,
    component,
    testing,
)
from fsframe.config.registry import get_registry
from fsframe.estimators.models import inspect_parameters
from fsframe_plugins.importance import Blend, Estimator, Lasso, MicWithLabel, Screen
from fsframe_plugins.redundancy import Chain, Fcbf
from fsframe_plugins.shadows import Shuffle
from fsframe_plugins.stopping import BestPrefix, BestSize, SampleOverlap

FAST_PARAMETERS = {"n_trees": 10, "n_steps": 5, "max_rounds": 12, "n_folds": 2, "n_pairs": 1}


@pytest.mark.parametrize(
    "plugin", get_registry().plugins.values(), ids=lambda plugin: f"{plugin.slot}-{plugin.name}"
)
def test_every_installed_plugin_passes(plugin):
    names = FAST_PARAMETERS.keys() & inspect_parameters(plugin.cls)
    testing.check_plugin(plugin.cls(**{name: FAST_PARAMETERS[name] for name in names}))


@component
class FaultyBackend(Component):
    fault: str = ""

    def score(self, data, context):
        if self.fault == "writes":
            data.y[:] = data.y[::-1]
        if self.fault == "stateful":
            self.was_called = True
        scores = np.ones(data.table.n_columns + (self.fault == "shape"))
        factors = {"random": np.random.default_rng().random(), "threads": context.n_jobs}
        return scores * factors.get(self.fault, 1)


class Unclonable(Component):
    def __init__(self, weights=(1,)):
        self.weights = list(weights)

    def score(self, data, context):
        return np.ones(data.table.n_columns)


class StatefulRule(Component):
    calls = 0

    def decide(self, round):
        self.calls += 1
        return Verdict(selected=round.survivors[: self.calls], done=round.number == 2)


class StatefulSampler(Component):
    def prepare(self, table, context):
        rng = context.rng()
        return lambda columns, draw: rng.permuted(table.values()[:, columns], axis=0)


class NoisyCopies(Component):
    guarantee: ClassVar = Guarantee.EXCHANGEABLE

    def prepare(self, table, context):
        return lambda columns, draw: np.where(
            np.arange(table.n_rows)[:, None] < 10, table.values(), table.values()[::-1]
        )


class FalseKnockoffs(Shuffle):
    guarantee: ClassVar = Guarantee.KNOCKOFF


class FalselyWeighted(MicWithLabel):
    takes_weights = True


class WeightedClassesOnly(Lasso):
    def score(self, data, context):
        return super().score(data if data.n_classes else attrs.evolve(data, weights=None), context)


class UnweightedFilter(Fcbf):
    def group(self, data, context):
        return super().group(attrs.evolve(data, weights=None), context)


class TargetReadingFilter(Fcbf):
    sees_target = False


class InvertedBackend(Lasso):
    def score(self, data, context):
        return -super().score(data, context)


class InvertedPValues(Screen):
    def evidence(self, data, context):
        evidence = super().evidence(data, context)
        return attrs.evolve(evidence, p_values=1 - evidence.p_values)


class AnticonservativePValues(Screen):
    def evidence(self, data, context):
        evidence = super().evidence(data, context)
        return attrs.evolve(evidence, p_values=evidence.p_values / 10)


class UncorrectedRule(Component):
    """Thresholds p-values at the FDR level, without a correction for multiple testing."""

    requires = (PValueBackend,)

    def decide(self, round):
        selected = round.survivors[round.evidence().p_values < 0.05]
        return Verdict(selected=selected, done=True, claim=Claim(0.05, "FDR 0.05."))


class UnweightedVeto(Component):
    """Passes the weights to its backend, but ignores them in its correlation test."""

    defaults: ClassVar = {"importance": "lasso"}
    takes_weights = True

    def decide(self, round):
        top_columns = round.ranking(n_wanted=4)
        correlations = np.corrcoef(round.data.y, round.data.table.values().T[top_columns])[0, 1:]
        return Verdict(selected=top_columns[np.abs(correlations) > 0.3], done=True)


@pytest.mark.parametrize(
    ("check", "broken", "message"),
    [
        (testing.check_shapes, FaultyBackend(fault="shape"), "shape"),
        (testing.check_determinism, FaultyBackend(fault="random"), "Two runs differ"),
        (testing.check_determinism, FaultyBackend(fault="threads"), "n_jobs"),
        (testing.check_input_unchanged, FaultyBackend(fault="writes"), "the data"),
        (testing.check_input_unchanged, FaultyBackend(fault="stateful"), "own attributes"),
        (testing.check_clone, Unclonable(), "cannot be cloned"),
        (testing.check_recipe_round_trip, Estimator(scoring=len), "cannot name"),
        (testing.check_weights, FalselyWeighted(), "ignores data.weights"),
        (testing.check_weights, WeightedClassesOnly(), "on regression"),
        (testing.check_weights, UnweightedFilter(), "ignores data.weights"),
        (testing.check_weights, UnweightedVeto(), "ignores data.weights"),
        (testing.check_target_use, TargetReadingFilter(), "reads the target"),
        (testing.check_score_direction, InvertedBackend(), "inverted"),
        (testing.check_score_direction, InvertedPValues(), "inverted"),
        (testing.check_null_p_values, AnticonservativePValues(), "below 0.05"),
        (testing.check_null_fdr, UncorrectedRule(), "states fdr=0.05"),
        (testing.check_resume, StatefulRule(), "memory"),
        (testing.check_addresses, StatefulSampler(), "One address"),
        (testing.check_guarantee, NoisyCopies(), "not those of noise"),
        (testing.check_guarantee, FalseKnockoffs(), "Swapping"),
    ],
)
def test_each_check_fails_on_a_plugin_that_breaks_it(check, broken, message):
    assert check in testing.checks_for(broken)
    with pytest.raises(AssertionError, match=message):
        check(broken)


class MaximinFoldRule(Component):
    """Reads the target only to build folds, and would never converge on random scores."""

    takes_weights = True

    def decide(self, round):
        folds = [train for train, _ in round.data.splits(0, 2)]
        scores = np.min([round.scores(rows=train) for train in folds], axis=0)
        return Verdict(
            selected=round.survivors[[scores.argmax()]],
            done=np.array_equal(scores, round.memory.get("scores")),
            memory={"scores": scores, "train": folds[0]},
        )


@pytest.mark.parametrize(
    "plugin",
    [
        MaximinFoldRule(),
        Blend(backends=["mic"]),
        Chain(filters=["fcbf"]),
        Selector(importance="su", stop={"use": "top_k", "k": 1}),
        BestSize(estimator="linear", n_folds=2),
        BestPrefix(estimator="linear", n_folds=2),
        SampleOverlap(estimator="linear", n_folds=2),
    ],
    ids=lambda plugin: type(plugin).__name__,
)
def test_weight_check_accepts_using_delegating_or_rejecting_weights(plugin):
    testing.check_weights(plugin)
