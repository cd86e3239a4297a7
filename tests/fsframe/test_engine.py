"""The engine's side of the contracts, tested with stub components."""

import logging

import numpy as np
import pytest

from fsframe import (
    Component,
    Guarantee,
    PluginError,
    RecipeError,
    Result,
    Selector,
    Task,
    Verdict,
    component,
)
from fsframe_plugins.stopping import TopK


class StubBackend:
    def __init__(self, function):
        self.function = function

    def score(self, data, context):
        return self.function(data)


class StubFilter:
    def __init__(self, covered_by):
        self.covered_by = covered_by

    def group(self, data, context):
        return self.covered_by


class StubRule:
    def __init__(self, function):
        self.function = function

    def decide(self, round):
        return self.function(round)


MEAN = StubBackend(lambda data: data.table.values().mean(axis=0))
X = np.arange(5) + np.linspace(-0.1, 0.1, 10)[:, None]  # column j has mean j
y = np.arange(10) % 2


def test_scores_map_back_from_shuffled_column_order():
    outputs = []
    spy = StubBackend(lambda data: outputs.append(MEAN.function(data)) or outputs[-1])
    frame = Selector(importance=spy, stop=TopK(k=2), random_state=0).fit(X, y).result_.to_frame()
    assert frame.score.tolist() == pytest.approx(range(5))
    assert frame["rank"].tolist() == [5, 4, 3, 2, 1]
    assert outputs[0].tolist() != sorted(outputs[0])


def test_shadows_match_column_and_draw_and_memory_persists():
    class Offset:
        def prepare(self, table, context):
            return lambda columns, draw: table.values()[:, columns] + 10 * draw

    def decide(round):
        real, shadows = round.contest(np.array([3, 1, 3]), np.array([2, 1, 1]))
        assert real == pytest.approx(round.survivors)
        assert shadows == pytest.approx([23, 11, 13])
        assert round.memory.get("count", 0) == round.number
        active = round.survivors[1:]
        memory = {"count": round.number + 1}
        return Verdict(survivors=active, selected=active, done=len(active) == 2, memory=memory)

    fitted = Selector(shadows=Offset(), importance=MEAN, stop=StubRule(decide)).fit(X, y)
    assert fitted.result_.selected == ["x3", "x4"]
    assert [row["columns"] for row in fitted.result_.history] == [5, 4, 3]


def test_forced_columns_are_fitted_and_cover_but_are_not_candidates():
    column_counts = []
    spy = StubBackend(
        lambda data: column_counts.append(data.table.n_columns) or MEAN.function(data)
    )
    redundancy = StubFilter([0, 4, 2, -1, 4])
    selector = Selector(redundancy=redundancy, importance=spy, stop=TopK(k=1), keep=[4])
    frame = selector.fit(X, y).result_.to_frame()
    assert frame.decision.tolist() == ["rejected", "redundant", "selected", "rejected", "forced"]
    assert frame.covered_by[1] == "x4"
    assert column_counts == [3]


@pytest.mark.parametrize(
    ("redundancy", "expected"),
    [(None, Guarantee.EXCHANGEABLE), (StubFilter(range(5)), Guarantee.NONE)],
)
def test_a_filter_voids_the_shadows_guarantee(redundancy, expected):
    rule = StubRule(
        lambda r: Verdict(selected=r.survivors, done=True, metrics={"has": r.guarantee})
    )
    fitted = Selector(shadows="shuffle", redundancy=redundancy, stop=rule).fit(X, y)
    assert fitted.result_.history[0]["has"] == expected


@pytest.mark.parametrize(
    ("slot", "stub", "message"),
    [
        ("importance", StubBackend(lambda data: np.ones(2)), ".* shape"),
        ("importance", StubBackend(lambda data: np.full(5, np.nan)), ".* NaN"),
        ("redundancy", StubFilter([0, 1]), ""),
        ("redundancy", StubFilter([1, 2, 2, 3, 4]), ""),
        ("stop", StubRule(lambda round: None), ".* not Verdict"),
        ("stop", StubRule(lambda round: Verdict(selected=[9], done=True)), ".* positions"),
    ],
)
def test_contract_violation_names_the_component(slot, stub, message):
    with pytest.raises(PluginError, match=f"{slot}: {type(stub).__name__}{message}"):
        Selector(**{"stop": "top_k", slot: stub}).fit(X, y)


def test_invalid_configuration_is_rejected_before_fitting():
    @component
    class OnlyRegression(Component):
        tasks = (Task.REGRESSION,)

        def score(self, data, context):
            raise AssertionError

    with pytest.raises(RecipeError, match=r"importance: OnlyRegression .* classification"):
        Selector(importance=OnlyRegression()).fit(X, y)
    with pytest.raises(RecipeError, match="importance: StubBackend cannot use sample_weight"):
        Selector(importance=MEAN).fit(X, y, sample_weight=y + 1)
    with pytest.raises(RecipeError, match=r"shadows: expected .* ShadowGenerator"):
        Selector(shadows=MEAN).fit(None, None)
    with pytest.raises(RecipeError, match=r"stop: no stop plugin .* did you mean 'boruta'"):
        Selector(stop="borota").fit(None, None)


def test_events_are_silent_until_logging_is_configured(capsys, caplog):
    selector = Selector(importance=MEAN, stop=TopK(k=2)).fit(X, y)
    assert capsys.readouterr() == ("", "")
    with caplog.at_level(logging.INFO, "fsframe"):
        selector.fit(X, y)
    assert caplog.messages == ["started", "filtered", "round", "finished"]
    assert caplog.records[2].selected == 2


def test_verbose_progress_appears_only_after_display_delay(capsys, monkeypatch):
    Selector(importance=MEAN, stop="top_k").fit(X, y)  # so that nothing is left to compile
    selector = Selector(importance=MEAN, stop="top_k", verbose=1)
    monkeypatch.setattr("fsframe.runtime.progress.DISPLAY_DELAY", 1000)
    selector.fit(X, y)
    assert capsys.readouterr() == ("", "")
    monkeypatch.setattr("fsframe.runtime.progress.DISPLAY_DELAY", 0)
    selector.fit(X, y)
    assert capsys.readouterr() == ("", "Round 1: 5 columns\n")


@pytest.mark.parametrize(
    "setting",
    [
        *({name: 0} for name in ("group_by", "stratify_by", "order_by", "keep")),
        {"keep": np.array([0, 1])},
        {"cv": 3},
        {"min_features": 1},
        {"task": "regression"},
    ],
    ids=str,
)
def test_nested_selector_rejects_settings_it_would_ignore(setting):
    with pytest.raises(RecipeError, match=f"set {next(iter(setting))} on the outer selector"):
        Selector(redundancy=Selector(**setting)).fit(X, y)


def make_detail_selector(*rounds):
    """Return a selector whose rule emits `rounds` as details and drops a survivor per round."""

    class DetailRule:
        def decide(self, round):
            active, details = round.survivors[1:], rounds[round.number]
            done = round.number == len(rounds) - 1
            return Verdict(survivors=active, selected=active, done=done, details=details)

    return Selector(stop=DetailRule(), random_state=0)


@pytest.mark.parametrize(
    ("first", "second", "expected"),
    [
        (np.array(list("abcde")), np.array(["longer"] * 4), ["a", *["longer"] * 4]),
        (list("abcde"), np.array(["é", None, np.nan, ""], object), ["a", "é", None, None, None]),
        ([None] * 5, list("bcde"), [None, *"bcde"]),
        (list("abcde"), [None] * 4, ["a", *[None] * 4]),
        (np.arange(5), np.full(4, 0.5), [0, *[0.5] * 4]),
    ],
)
def test_details_of_any_dtype_are_preserved_in_result(tmp_path, first, second, expected):
    selector = make_detail_selector({"note": first}, {"note": second})
    result = selector.set_params(checkpoint=tmp_path).fit(X, y).result_
    assert result.columns["note"] == expected
    assert len(result.to_frame()) == 5
    assert Result.from_json(result.to_json()) == result
    assert selector.fit(X, y).result_ == result  # from the checkpoint


@pytest.mark.parametrize(
    ("rounds", "message"),
    [
        *(
            ([{name: np.arange(5)}], f"stop: DetailRule .* detail '{name}'")
            for name in ("feature", "decision", "rank", "score", "reason", "covered_by")
        ),
        ([{"note": np.arange(4)}], "one value for each survivor"),
        ([{"note": [{}] * 5}], "neither numbers nor text"),
        ([{"note": np.arange(5)}, {"note": list("abcd")}], "text in one round"),
    ],
)
def test_invalid_details_are_rejected(rounds, message):
    with pytest.raises(PluginError, match=message):
        make_detail_selector(*rounds).fit(X, y)
