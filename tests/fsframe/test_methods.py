"""The methods paragraph describes what the run did, and nothing else."""

import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from fsframe import Component, Result, Selector, __version__, component, recipe


@component
class Spread(Component):
    """Each column's range,
    raised to a `power`.

    This paragraph is not for a paper.

    References
    ----------
    Tukey (1977), "Exploratory data analysis".
    """

    power: float = 2.0
    directory: str = "/home/me"

    def score(self, data, context):
        return np.ptp(data.table.values(), axis=0) ** self.power


class Bare:
    def score(self, data, context):
        return np.ptp(data.table.values(), axis=0)


@component
class SelfDescribing(Spread):
    def methods_sentence(self, data, result):
        return f"We ranged over {data.table.n_columns} and kept {len(result.selected)}."


@component
class Raising(Spread):
    def methods_sentence(self, data, result):
        raise KeyError("word")


def test_the_default_names_its_test_level_groups_and_version(table):
    X, y = table
    result = recipe("relevant", stop__fdr=0.05).fit(X, y).result_
    paragraph = result.methods()
    for phrase in [
        "8 candidate variables (columns) in relation to label in 200 observations",
        f"class 1: n = {y.sum()}",
        f"fsframe {__version__}",
        "score tests",
        "false-discovery rate of 5%",
        f"selected {len(result.selected)} columns",
    ]:
        assert phrase in paragraph
    assert not re.search("(?i)shadow|covariate|subject|strat|Smyth|Cox|levels", paragraph)
    assert [work.split()[0] for work in result.references] == ["Benjamini", "Simes"]


def test_paragraph_describes_design_and_target(table):
    X, y = table
    X = X.assign(patient=np.arange(200) // 2, site=np.arange(200) // 50)
    outcome = pd.DataFrame({"time": np.exp(-X.a), "event": y})
    selector = Selector(task="survival", group_by="patient", stratify_by="site", adjust_for="n0")
    paragraph = selector.fit(X, outcome).result_.methods()
    for phrase in [f"{y.sum()} events", "100 subjects (patient)", "4 strata (site)", "Cox"]:
        assert phrase in paragraph
    assert "adjusted for n0" in paragraph
    assert "permutation" not in paragraph


def test_paragraph_describes_shadows_filters_and_padding(table):
    selector = Selector(importance="su", redundancy="fcbf", min_features=7)
    paragraph = selector.fit(*table).result_.methods()
    assert re.search("filtered by Fcbf.*copies of the whole table.*13 fixed shadows", paragraph)
    assert re.search("without support were added.*No error rate is stated", paragraph)
    assert "Benjamini" not in paragraph


@pytest.mark.parametrize(
    ("name", "overrides"),
    [
        ("drivers", {}),
        ("knockoffs", {"stop__fdr": 0.5}),
        ("mrmr", {"stop__k": 2}),
        ("boruta", {"importance__n_trees": 20, "stop__max_rounds": 12}),
    ],
)
def test_references_match_citations(table, name, overrides):
    result = recipe(name, random_state=0, **overrides).fit(*table).result_
    cited = set(re.findall(r"[a-zè.] ((?:19|20)\d\d)[);]", " ".join(result.sentences)))
    assert cited
    assert cited == {re.search(r"\((\d{4})\)", work)[1] for work in result.references}
    assert not [notice for notice in result.notices if "describe" in notice]


@pytest.mark.parametrize(
    ("settings", "phrase"),
    [
        ({"stop": "prune", "stop__max_loss": 0.02}, "within 0.02 .* roc_auc.* 5 splits"),
        ({"stop": "prune", "stop__k": 1, "cv": 3}, "a size of 1.* 3 splits"),
        ({"stop": "best_size", "importance": "su", "cv": 2}, "neg_brier of the model .* 2 splits"),
    ],
)
def test_held_out_rules_name_their_model_score_and_folds(table, settings, phrase):
    selector = Selector().set_params(stop__estimator="linear", **settings)
    paragraph = selector.fit(*table).result_.methods()
    assert re.search(phrase, paragraph)
    assert "“linear”" in paragraph


@pytest.mark.parametrize(
    ("backend", "sentence"),
    [
        (
            Spread(),
            "Columns were scored by Spread (power = 2.0; Tukey 1977): “Each column's range, raised "
            "to a power”.",
        ),
        (Bare(), "Columns were scored by Bare."),
        (SelfDescribing(), "We ranged over 8 and kept 2."),
        (Raising(), "Columns were scored by Raising (power = 2.0)."),
    ],
)
def test_third_party_component_gets_a_sentence(table, backend, sentence):
    result = Selector(importance=backend, stop="top_k").set_params(stop__k=2).fit(*table).result_
    assert result.sentences[0] == sentence
    reference = 'Tukey (1977), "Exploratory data analysis".'
    assert result.references == [reference] * ("Tukey" in sentence)
    assert any("KeyError" in text for text in result.notices) == isinstance(backend, Raising)


def test_old_result_is_described_from_its_stored_recipe():
    paragraph = Result.load(Path(__file__).with_name("formats") / "result-1.json").methods()
    assert "“tournament” (fdr = 0.1, margin = 1.3)" in paragraph
    assert "Benjamini" not in paragraph
