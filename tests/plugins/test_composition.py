"""Assemblies that cover every bundled component: their selection, claim and description."""

from itertools import product

import numpy as np
import pandas as pd
import pytest

from fsframe import RecipeError, Selector, Slot, recipe
from fsframe.config.registry import get_registry
from fsframe.engine.run import Run
from fsframe.estimators.models import inspect_parameters
from fsframe_plugins.redundancy import Chain, MarkovBlanket
from fsframe_plugins.stopping import TopK

BUNDLED = {
    slot: {
        name: plugin.cls
        for (kind, name), plugin in get_registry().plugins.items()
        if kind is slot and plugin.package.startswith("fsframe ")
    }
    for slot in Slot
}
FAST_PARAMETERS = {"n_trees": 10, "n_steps": 5, "max_rounds": 12, "n_folds": 2, "n_repeats": 1}
PARAMETERS = {
    "chain": {"filters": ["fcbf"]},
    "selector": {"stop": {"use": "top_k", "k": 2}, "importance": "su"},
    "blend": {"backends": ["su", "vip"]},
    "halving": {"backend": "su"},
    "top_k": {"k": 1},
    "knockoff_plus": {"fdr": 1},
    "stability_selection": {"n_pairs": 3},
}
NESTED = {
    "chain": ["fcbf"],
    "vote": ["fcbf"],
    "blend": ["su", "vip"],
    "halving": ["su"],
    "group_search": ["fcbf"],
}
CLASSIFICATION_ONLY = {
    *("clearness", "relief", "relieff", "weighted_noise"),
    *("abb", "best_prefix", "igis", "sample_overlap"),
}
SHADOW_RULES = ["target_decoy", "boruta", "knockoff_plus", "best_shadow"]
RULES_WITHOUT_BACKEND = {
    "best_first",
    "group_search",
    "abb",
    "ifn",
    "igis",
    "keep_all",
    "prune",
    "sequential",
    "merit_forward",
}
BACKEND_OF_RULE = {"credible_sets": "spike_slab", "benjamini_hochberg": "screen"}
P_VALUE_BACKENDS = {"screen", "counts"}
UNSUPERVISED_FILTERS = {"quality", "drift", "correlation", "vif"}

# (redundancy, shadows, importance, stop)
ASSEMBLIES = [
    *product([None], ["permute_rows"], BUNDLED[Slot.IMPORTANCE], ["top_k", "tournament"]),
    *((None, "shuffle", BACKEND_OF_RULE.get(rule, "lasso"), rule) for rule in BUNDLED[Slot.STOP]),
    *product([None], BUNDLED[Slot.SHADOWS], ["forest"], SHADOW_RULES),
    *product(BUNDLED[Slot.REDUNDANCY], ["permute_rows"], ["screen"], ["tournament"]),
]


def build_spec(slot, name):
    if name is None:
        return None
    known = inspect_parameters(BUNDLED[slot][name])
    fast = {key: value for key, value in FAST_PARAMETERS.items() if key in known}
    model = {"estimator": "tree"} if "estimator" in known and name != "mic" else {}
    return {"use": name, **fast, **model, **PARAMETERS.get(name, {})}


def list_expected_calls(redundancy, shadows, importance, stop):
    draws_shadows = stop in [*SHADOW_RULES, "stability_selection"] or (
        stop == "tournament" and importance not in P_VALUE_BACKENDS
    )
    names = [
        redundancy,
        shadows if draws_shadows else None,
        None if stop in RULES_WITHOUT_BACKEND else importance,
        stop,
    ]
    return [called for name in filter(None, names) for called in [name, *NESTED.get(name, [])]]


def get_expected_fdr(redundancy, shadows, importance, stop):
    if redundancy and redundancy not in UNSUPERVISED_FILTERS:
        return None
    if stop in BACKEND_OF_RULE or (stop == "tournament" and importance in P_VALUE_BACKENDS):
        return 0.1
    if stop in ("tournament", "target_decoy"):
        return 0.1 if shadows in ("permute_rows", "shuffle") else None
    return 1 if (stop, shadows) == ("knockoff_plus", "knockoffs") else None


@pytest.mark.parametrize("task", ["classification", "regression"])
@pytest.mark.parametrize("names", ASSEMBLIES, ids=lambda names: "-".join(filter(None, names)))
def test_assembly_selects_the_signal_and_reports_what_ran(monkeypatch, names, task):
    rng = np.random.default_rng(0)
    X = pd.DataFrame(rng.normal(200, 10, (100, 5)), columns=["n0", "n1", "signal", "n2", "n3"])
    y = X.signal + rng.normal(size=100)
    y = y > 200 if task == "classification" else y
    for name, cls in [item for classes in BUNDLED.values() for item in classes.items()]:
        monkeypatch.setattr(cls, "methods_sentence", lambda *_, name=name: name)
    slots = {slot.value: build_spec(slot, name) for slot, name in zip(Slot, names, strict=True)}
    selector = Selector(**slots, random_state=0, n_jobs=1)
    if "drift" in names:
        X, selector = X.assign(is_test=X.index >= 50), selector.set_params(order_by="is_test")

    if task == "regression" and CLASSIFICATION_ONLY.intersection(names):
        monkeypatch.delattr(Run, "filter_columns")  # the first step of any work
        with pytest.raises(RecipeError, match=r"^\w+: \w+ cannot be used for regression$"):
            selector.fit(X, y)
        return
    result = selector.fit(X, y).result_
    assert "signal" in result.selected
    assert result.columns["rank"][2] == 1 or "keep_all" in names
    assert (result.claim and result.claim.fdr) == get_expected_fdr(*names)
    assert result.sentences == list_expected_calls(*names)


@pytest.mark.parametrize(
    ("slots", "message"),
    [
        ({"importance": "su", "stop": "credible_sets"}, "CredibleSets needs a posterior"),
        ({"importance": "su", "stop": "benjamini_hochberg"}, "BenjaminiHochberg needs p-values"),
        ({"importance": "su", "feature_groups": {"g": ["a", "b"]}}, "groups needs p-values"),
        *(({"importance": "counts", "stop": rule}, "beside shadows") for rule in SHADOW_RULES),
        (
            {"importance": {"use": "blend", "backends": ["su", "counts"]}},
            r"^importance.backends\[1\]: .* Counts are invalid beside shadows",
        ),
    ],
)
def test_unmet_requirement_is_refused_before_any_work(table, monkeypatch, slots, message):
    monkeypatch.delattr(Run, "filter_columns")
    with pytest.raises(RecipeError, match=message):
        Selector(**slots).fit(table[0] + 50, table[1])


def test_filters_chain_and_a_selector_serves_as_one(table):
    X, y = table
    X = X.assign(a_again=X.a * 2, b_again=X.b**3)
    screen = Selector(importance="mic", stop=TopK(k=4))
    selector = Selector(
        redundancy=Chain(filters=[screen, MarkovBlanket()]), stop="top_k", random_state=0
    )
    frame = selector.fit(X, y).result_.to_frame().set_index("feature")
    assert selector.result_.selected == ["a", "b"]
    assert frame.covered_by.dropna().to_dict() == {"a_again": "a", "b_again": "b"}
    assert set(frame.reason[[f"n{j}" for j in range(6)]]) == {"Dropped by the redundancy filter"}

    loaded = recipe(selector.to_recipe())
    assert loaded.fit(X, y).result_ == selector.result_
    assert np.sum(loaded.set_params(redundancy__filters__0__stop__k=1).fit(X, y).get_support()) == 1


def test_a_filter_inside_a_chain_is_checked_up_front(table):
    with pytest.raises(RecipeError, match="SampleOverlap cannot be used for regression"):
        Selector(redundancy=Chain(filters=[recipe("sommb")])).fit(table[0], table[0].a)
