"""Every call to a component is validated and logged, also inside a third party's wrapper."""

import pickle
from typing import Any

import attrs
import numpy as np
import pytest
from sklearn.base import clone

from fsframe import (
    Claim,
    Component,
    PluginError,
    RecipeError,
    Selector,
    Slot,
    Verdict,
    component,
    nested,
    recipe,
)
from fsframe.engine.dispatcher import Dispatcher
from fsframe_plugins.importance import Forest, Screen
from fsframe_plugins.shadows import Shuffle


@component
class Wrapper(Component):
    """Call the first backend directly, and never the second."""

    backend: Any = nested(Slot.IMPORTANCE, default="su")
    spare: Any = nested(Slot.IMPORTANCE, default="forest")

    def score(self, data, context):
        return np.nan_to_num(self.backend.score(data, context))


class NanBackend(Component):
    def score(self, data, context):
        return np.full(data.table.n_columns, np.nan)


class InvalidShadows(Shuffle):
    def voids_guarantee(self, data):
        return "these shadows are invalid"


@component
class UndeclaredRule(Component):
    """Claim an FDR without declaring `defaults` or `requires`."""

    draws_shadows: bool = True

    def decide(self, round):
        if self.draws_shadows:
            round.contest(round.survivors, 0)
        return Verdict.final(round, round.survivors[:1], "Yes", "No", claim=Claim(0.1, "FDR 0.1."))


def test_nested_output_is_validated_before_its_wrapper_sees_it(table):
    with pytest.raises(PluginError, match=r"^importance.backend: NanBackend returned .* NaN"):
        Selector(importance=Wrapper(backend=NanBackend()), stop="top_k").fit(*table)


def test_only_called_components_are_described_also_after_resuming(table, tmp_path):
    selector = Selector(importance=Wrapper(), stop="top_k", checkpoint=tmp_path, random_state=0)
    result = selector.fit(*table).result_
    assert "symmetric" in result.methods().lower()
    assert "forest" not in result.methods()
    assert selector.fit(*table).result_ == result


@pytest.mark.parametrize(("draws_shadows", "expected_fdr"), [(True, None), (False, 0.1)])
def test_shadows_void_a_claim_only_if_they_were_drawn(table, draws_shadows, expected_fdr):
    rule = UndeclaredRule(draws_shadows=draws_shadows)
    result = Selector(shadows=InvalidShadows(), importance="su", stop=rule).fit(*table).result_
    assert result.claim.fdr == expected_fdr


@component
class PrefilteredBackend(Screen):
    prefilter: Any = nested(Slot.REDUNDANCY, default="fcbf")

    def evidence(self, data, context):
        kept = np.flatnonzero(self.prefilter.group(data, context) == np.arange(len(data.forced)))
        return super().evidence(data.take(kept), context).spread_over(len(data.forced), kept)


def test_supervised_filter_inside_a_backend_voids_the_claim(table):
    result = Selector(importance=PrefilteredBackend()).fit(*table).result_
    assert (result.selected, result.claim.fdr) == (["a", "b"], None)


def test_undeclared_shadows_are_refused_beside_counts(table):
    selector = Selector(shadows="shuffle", importance="counts", stop=UndeclaredRule())
    with pytest.raises(RecipeError, match="Counts are invalid beside shadows"):
        selector.fit(table[0] + 50, table[1])


def test_unused_slot_gets_a_notice_unless_it_holds_the_default(table):
    [notice] = Selector(shadows="shuffle").fit(*table).result_.notices
    assert notice == "shadows: Shuffle has no effect, since Tournament never called it."
    assert recipe(Selector().to_recipe()).fit(*table).result_.notices == []


def test_wrapped_backend_does_not_replace_its_wrappers_scores(table):
    selector = Selector(importance=Wrapper(backend="greedy"), stop="top_k").fit(*table)
    assert sorted(selector.scores_) == list(range(1, 9))


@component
class CopyingWrapper(Component):
    """Return the scores of a copy of the backend."""

    backend: Any = nested(Slot.IMPORTANCE, default="greedy")
    copy_function: Any = None

    def score(self, data, context):
        return self.copy_function(self.backend).score(data, context=context)


@pytest.mark.parametrize(
    "copy_function", [lambda c: c, clone, attrs.evolve, lambda c: pickle.loads(pickle.dumps(c))]
)
def test_copied_backend_is_described_and_its_values_are_shown(table, copy_function):
    expected = Selector(importance="greedy", stop="top_k", random_state=0).fit(*table)
    wrapper = CopyingWrapper(copy_function=copy_function)
    actual = Selector(importance=wrapper, stop="top_k", random_state=0).fit(*table)
    assert actual.result_.sentences[1:] == expected.result_.sentences
    assert actual.scores_.tolist() == expected.scores_.tolist()


def test_filter_may_use_a_backend_that_is_invalid_beside_shadows(table):
    screen = Selector(importance="counts", stop="top_k")
    selector = Selector(redundancy=screen, importance="su", stop="boruta", random_state=0)
    assert selector.fit(table[0] + 50, table[1]).result_.selected == ["a", "b"]


def test_proxy_has_the_type_and_parameters_of_its_component():
    proxy = pickle.loads(pickle.dumps(Dispatcher(Forest(n_trees=7), "importance", [])))
    assert isinstance(proxy, Forest)
    assert (proxy.n_trees, repr(proxy)) == (7, "Forest(n_trees=7)")
    assert not hasattr(proxy, "evidence")
