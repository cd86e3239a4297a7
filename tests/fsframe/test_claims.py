"""A result claims only what holds, and reports its inferences and limits."""

import json

import numpy as np
import pandas as pd
import pytest
from scipy import signal, sparse

from fsframe import (
    Claim,
    EmptySelectionWarning,
    Evidence,
    InputError,
    PluginError,
    RecipeError,
    Result,
    Selector,
    Verdict,
    recipe,
)
from fsframe.data.store import Store
from fsframe_plugins.importance import Screen
from fsframe_plugins.redundancy import Chain

pytestmark = pytest.mark.filterwarnings("ignore::fsframe.EmptySelectionWarning")


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def fit_result(X, y, name="relevant", **params):
    return recipe(name, random_state=0, **params).fit(X, y).result_


class FirstFour:
    sees_target = False

    def group(self, data, context):
        columns = np.arange(data.table.n_columns)
        return np.where(columns < 4, columns, -1)


def test_default_fdr_claim_survives_json(table):
    result = fit_result(*table, stop__fdr=0.025)
    assert result.claim.fdr == 0.025
    assert "at most 2.5%" in result.summary()
    assert Result.from_json(result.to_json()) == result


@pytest.mark.parametrize(
    ("params", "cause"),
    [
        ({"redundancy": "fcbf"}, "seen the target"),
        ({"redundancy": Chain(filters=[FirstFour(), "fcbf"])}, "seen the target"),
        ({"min_features": 5}, "min_features"),
        ({"importance": "su", "order_by": "n0"}, "autocorrelation"),
        ({"importance": "su", "group_by": "who"}, "subject-specific slopes"),
        ({"importance": "su", "group_by": "four"}, "too few ways"),
    ],
)
def test_invalid_fdr_claim_is_withheld_with_its_cause(table, params, cause):
    X, y = table
    X = X.assign(who=X.index // 5, four=2 * y + (X.n0 > 0))
    result = fit_result(X.drop(columns=[*{"who", "four"} - {params.get("group_by")}]), y, **params)
    assert result.claim.fdr is None
    assert cause in result.summary()
    assert "10%" not in result.summary()
    assert "q_value" not in result.columns or "min_features" in params


def test_unsupervised_filter_and_unused_padding_keep_the_claim(table):
    assert fit_result(*table, redundancy=Chain(filters=[FirstFour()])).claim.fdr == 0.1
    assert fit_result(*table, min_features=2).claim.fdr == 0.1


def test_nested_selectors_claim_does_not_propagate(table):
    class SummaryRule:
        def decide(self, round):
            round.context.record(summary="At most 10% are false.")
            return Verdict(selected=round.survivors[:3], done=True)

    assert "10%" in Selector(stop=SummaryRule()).fit(*table).result_.summary()
    for inner in (Selector(), Selector(stop=SummaryRule())):
        result = Selector(redundancy=inner, stop="top_k").fit(*table).result_
        assert result.claim is None
        assert "10%" not in result.summary()


def test_invalid_evidence_and_claims_raise_plugin_error(table):
    class Backend:
        def score(self, data, context):
            return np.ones(8)

        def evidence(self, data, context):
            return Evidence(scores=np.ones(8), p_values=np.full(8, 2.0))

    class Rule:
        def decide(self, round):
            return Verdict(selected=round.survivors, done=True, claim="all true")

    with pytest.raises(PluginError, match="between 0 and 1"):
        Selector(importance=Backend()).fit(*table)
    with pytest.raises(PluginError, match=Claim.__name__):
        Selector(stop=Rule()).fit(*table)


def test_covariates_adjust_and_are_kept_while_keep_does_not_adjust(rng):
    X = pd.DataFrame(rng.normal(size=(500, 3)), columns=["age", "follows", "marker"])
    X["sex"] = rng.choice(["f", "m", None], 500)
    X["follows"] += X.age**2 + (X.sex == "m")
    y = X.age**2 + (X.sex == "m") + X.marker + rng.normal(size=500)
    selector = Selector(adjust_for=["age", "sex"]).fit(X, y)
    assert selector.result_.columns["decision"] == ["forced", "rejected", "selected", "forced"]
    assert list(selector.transform(X)) == ["age", "marker", "sex"]
    assert "adjusted for age, sex" in selector.result_.summary()
    assert recipe(selector.result_.recipe).fit(X, y).result_ == selector.result_
    assert "follows" in fit_result(X, y, keep=["age", "sex"]).selected


@pytest.mark.parametrize(("name", "component"), [("boruta", "Forest"), ("cfs", "BestFirst")])
def test_a_recipe_that_cannot_adjust_refuses_by_name(table, name, component):
    with pytest.raises(RecipeError, match=f"{component} cannot use adjust_for"):
        fit_result(*table, name, adjust_for="n0")


def test_strata_and_covariates_repeat_on_the_command_line(rng, cli, tmp_path):
    X = pd.DataFrame(rng.integers(0, 2, (600, 2)), columns=["site", "year"])
    X = X.assign(age=rng.normal(size=600), bmi=rng.normal(size=600), gene=rng.normal(size=600))
    batch = X.site ^ X.year
    X = X.assign(tracks=batch + rng.normal(size=600), follows=X.bmi + rng.normal(size=600))
    ill = 2 * batch + X.bmi + X.gene + rng.normal(size=600) > 1
    X.assign(y=np.where(ill, "case", "control")).to_csv(file := tmp_path / "t.csv", index=False)
    flags = "--stratify-by site --stratify-by year --adjust-for age --adjust-for bmi"
    flags += " --positive case --set stop.fdr=0.01"
    result = json.loads(cli("select", file, "--target", "y", "--format", "json", *flags.split())[1])
    assert result["selected"] == ["age", "bmi", "gene"]
    assert result["features"][4]["reason"] == "Higher in case"
    with pytest.raises(InputError, match="did you mean 'case'"):
        fit_result(X, np.where(ill, "case", "control"), positive="cases")


def test_duplicate_rows_count_once_unless_replicated_or_discrete(rng):
    X, y = rng.normal(size=(100, 6)), rng.integers(0, 2, 100)
    rows = np.r_[0:100, np.tile(np.arange(20), 5)]
    result = fit_result(X[rows], y[rows])
    assert "100 of 200 rows are exact copies" in result.notices[0]
    assert result.columns["score"] == pytest.approx(fit_result(X, y).columns["score"], abs=0.3)
    assert not fit_result(X[rows], y[rows], infer_design=False).notices
    replicated, discrete = X[:40].repeat(5, axis=0), rng.integers(0, 3, (200, 3))
    for table, target in [(replicated, rng.integers(0, 2, 200)), (discrete, discrete[:, 0] > 0)]:
        assert "copies" not in " ".join(fit_result(table, target).notices)


def test_copies_are_found_in_a_sparse_table_without_expanding_it(rng, monkeypatch):
    X, y = rng.random((100, 3000)) * (rng.random((100, 3000)) < 0.7), rng.integers(0, 2, 100)
    X[1], X[1, -1], y[1] = X[0], 9, y[0]  # no copy, though only its last cell says so
    rows, widths, block = np.r_[0:100, np.tile(np.arange(20), 5)], [], Store.read_block

    def record_width(*arguments):
        widths.append(len(values := block(*arguments)))
        return values

    monkeypatch.setattr(Store, "read_block", record_width)
    result = fit_result(sparse.csr_array(X[rows]), y[rows])
    assert "100 of 200 rows are exact copies" in result.notices[0]
    assert sum(widths) < 1000


def make_ar_series(rng, index=None):
    values = signal.lfilter([1], [1, -0.95], rng.normal(size=(400, 21)), axis=0)
    X = pd.DataFrame(values, index).add_prefix("c")
    return X, X.pop("c0")


def test_an_index_of_dates_is_the_order_unless_the_target_is_merely_sorted(rng):
    X, y = make_ar_series(rng, pd.date_range("2020", periods=400))
    expected = fit_result(X.assign(day=X.index), y, order_by="day").columns["p_value"][:-1]
    shuffled = X.sample(frac=1, random_state=0)
    result = fit_result(shuffled, y[shuffled.index])
    assert "taken as order_by" in result.notices[0]
    assert result.columns["p_value"] == pytest.approx(expected, rel=0.01)
    assert "independent rows" in fit_result(X, y, infer_design=False).claim.statement
    cases = np.arange(400) < 150
    result = fit_result(pd.DataFrame(rng.normal(size=(400, 5)) + cases[:, None], X.index), cases)
    assert (len(result.selected), result.notices) == (5, [])


def test_serial_dependence_qualifies_the_claim_and_names_the_column(rng):
    X, y = make_ar_series(rng)
    assert "'week'" in fit_result(X.assign(week=np.arange(400)), y).claim.statement
    subject = np.arange(400) // 5
    X = pd.DataFrame(rng.normal(size=(80, 9))[subject] + rng.normal(size=(400, 9)))
    for y in (rng.integers(0, 2, 80)[subject], subject < 40):
        summary = fit_result(X.assign(who=subject), y).summary()
        assert "group_by or stratify_by that column, which may be 'who'" in summary


@pytest.mark.parametrize("key", ["y", 0])
def test_sorted_table_causes_no_notice(rng, key):
    X = pd.DataFrame(rng.normal(size=(500, 1)) + 0.5 * rng.normal(size=(500, 8)))
    X = X.assign(y=X[0] + X[1] + rng.normal(size=500)).sort_values(key)
    assert not fit_result(X, X.pop("y")).notices


def test_target_leakage_is_reported_except_in_small_samples(rng):
    y = rng.random(3000) < 0.4
    X = pd.DataFrame({"paid": y ^ (rng.random(3000) < 0.01), "other": rng.normal(size=3000) + y})
    assert "Possible target leakage: 'paid'." in fit_result(X, y).notices[0]
    y = np.arange(40) < 20
    assert not fit_result(rng.normal(size=(40, 30)) + 7 * y[:, None], y).notices


def test_small_sample_size_is_reported(rng):
    with pytest.warns(EmptySelectionWarning, match="too few rows"):
        assert "too few rows (4)" in fit_result(rng.normal(size=(4, 50)), [0, 1, 0, 1]).summary()
    subject = np.arange(200) // 100
    X = np.c_[rng.normal(size=(200, 5)), subject]
    assert "too few subjects" in fit_result(X, subject, group_by=5).summary()


def test_claims_under_oversampling(rng):
    X, y = rng.normal(size=(330, 30)), np.arange(330) < 30
    X[:, :12] += 1.5 * y[:, None]
    rows = np.r_[0:330, np.tile(np.arange(30), 9)]
    by_shadows = fit_result(X[rows], y[rows], importance="su")
    assert (by_shadows.support[:12].all(), by_shadows.claim.fdr) == (True, 0.1)
    assert by_shadows.support[12:].sum() < 5
    assert "independent rows" in fit_result(X[rows], y[rows], "knockoffs").claim.statement


def test_interaction_partners_name_each_other(rng):
    X = pd.DataFrame(rng.normal(size=(600, 6)), columns=list("abcdef"))
    table = Selector().fit(X, X.a * X.b + 0.5 * rng.normal(size=600)).result_.to_frame()
    assert table.reason[0] == "Related to the target only together with b"
    assert table.reason[1] == "Related to the target only together with a"


def test_a_reason_says_whether_it_holds_within_or_between_subjects(rng):
    subject, within = np.arange(600) // 10, rng.normal(size=600)
    level = rng.normal(size=60)[subject]
    X = pd.DataFrame({"within": rng.normal(size=600) - within, "between": level, "id": subject})
    table = Selector(group_by="id").fit(X, level + within).result_.to_frame()
    assert table.reason[0] == "Falls with the target within subjects"
    assert table.reason[1] == "Rises with the target between subjects"


@pytest.mark.parametrize("options", [{}, {"order_by": "time"}])
def test_copies_are_found_beside_a_row_counter_and_under_an_order(rng, options):
    rows = np.r_[np.arange(200), np.tile(np.arange(0, 200, 10), 5)]
    X = pd.DataFrame(rng.normal(size=(200, 9))[rows]).assign(id=np.arange(300), time=rows)
    notices = Selector(**options).fit(X, rows % 10 == 0).result_.notices
    assert notices[0].startswith("100 of 300 rows are exact copies")


def test_target_leakage_with_missing_values_is_reported(rng):
    y = rng.normal(size=300)
    X = pd.DataFrame({"leak": np.where(rng.random(300) < 0.1, np.nan, y), "b": rng.random(300)})
    assert "looks like a leak" in Selector().fit(X, y).result_.to_frame().reason[0]


def test_strata_suppress_the_dependence_notice_only_if_they_explain_it(rng):
    def has_dependence_notice(values, strata):
        X = pd.DataFrame(values[:, 1:]).assign(s=strata)
        notices = Selector(stratify_by="s").fit(X, values[:, 0]).result_.notices
        return "assumes independent rows" in " ".join(notices)

    noise, batch = rng.normal(size=(600, 20)), np.arange(600) // 100
    ar_series = signal.lfilter([1], [1, -0.9], noise, axis=0)
    assert has_dependence_notice(ar_series, rng.integers(0, 2, 600))
    assert not has_dependence_notice(noise + 2 * rng.normal(size=(6, 20))[batch], batch)


@pytest.mark.parametrize("is_violated", [False, True])
def test_a_backend_withholds_or_qualifies_the_claim(is_violated):
    class Doubtful(Screen):
        def evidence(self, data, context):
            context.qualify_claim("Depth counts as a relation.")
            if is_violated:
                context.withhold_claim("the panel is too short")
            return super().evidence(data, context)

    X = np.random.default_rng(0).normal(size=(100, 4))
    result = recipe("relevant", importance=Doubtful()).fit(X, X[:, 0] > 0).result_
    assert ("q_value" in result.to_frame()) != is_violated
    assert ("the panel is too short" in result.summary()) == is_violated
    assert ("Depth counts as a relation." in result.summary()) != is_violated
