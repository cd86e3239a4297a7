"""`interact_with` selects the features whose relation to the target changes with a column."""

from itertools import product

import numpy as np
import pandas as pd
import pytest
from scipy import sparse, special, stats

from fsframe import InputError, Result, recipe, write_report
from fsframe.stats import Cox

pytestmark = pytest.mark.filterwarnings("ignore::fsframe.EmptySelectionWarning")


def fit_result(X, y, name="relevant", sample_weight=None, **options):
    selector = recipe(name, interact_with="m", n_jobs=1, **options)
    return selector.fit(X, y, sample_weight=sample_weight).result_


def get_table(result):
    return result.to_frame().set_index("feature").drop("m")


def get_effects(result, feature):
    return result.effects().set_index(["feature", "at"]).effect[feature]


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.fixture
def trial(rng):
    """The slope of x0 is 1 under control and 2 under treatment; x1 has a curved main effect."""
    X = pd.DataFrame(rng.normal(size=(2000, 4)) * [3, 1, 1, 1]).add_prefix("x")
    treated = rng.random(2000) < 0.3
    y = X.x0 * (1 + treated) + 2 * X.x1**2 + 5 * treated + rng.normal(size=2000)
    return X.assign(m=np.where(treated, "treated", "control")), y.rename("y")


def test_effects_within_arms_match_least_squares(trial, tmp_path):
    X, y = trial
    result = fit_result(X, y, effect_scale="raw")
    table, effects = get_table(result), get_effects(result, "x0")
    assert table.index[table.p_value < 0.001].tolist() == ["x0"]
    for arm, rows in X.groupby("m"):
        assert effects[arm] == pytest.approx(stats.linregress(rows.x0, y[rows.index])[0], abs=0.03)
    assert table.effect_low["x0"] < 1 < table.effect_high["x0"]
    assert table.reason["x0"] == "Its relation to y is more positive at m = treated than at control"
    odds = "constant odds ratio is a modified risk difference"
    assert odds not in result.claim.statement
    assert odds in fit_result(X, y > 3).claim.statement
    assert "randomized" in result.methods()
    result.save(tmp_path / "result.json")
    assert Result.load(tmp_path / "result.json").effects().equals(result.effects())
    write_report(result, tmp_path / "report.html")
    assert "Effects by m, with 95% intervals" in (tmp_path / "report.html").read_text("utf-8")


def test_min_effect_bounds_the_change(trial):
    below, above = (fit_result(*trial, effect_scale="raw", min_effect=size) for size in (0.5, 1.3))
    assert get_table(below).p_value["x0"] < 1e-6
    assert get_table(above).p_value.min() > 0.5


def test_sparse_and_streamed_tables_match_dense(rng, tmp_path, monkeypatch):
    X = pd.DataFrame(rng.poisson(0.4, (6000, 3)) * 1.0).add_prefix("x")
    X = X.assign(z=rng.normal(size=6000), m=rng.integers(2, size=6000))
    y = pd.Series(X.x0 * X.m + X.x1 + X.z + rng.normal(size=6000), name="y")
    options = {"effect_scale": "raw", "n_jobs": 1}
    expected = fit_result(X, y, effect_scale="raw", adjust_for="z").effects().effect
    selector = recipe("relevant", interact_with=4, adjust_for=3, **options)
    from_sparse = selector.fit(sparse.csc_array(X.to_numpy()), y).result_
    assert from_sparse.effects().effect.tolist() == pytest.approx(expected.tolist(), abs=1e-3)
    X.assign(y=y).to_parquet(tmp_path / "table.parquet")
    monkeypatch.setenv("FSFRAME_MAX_CELLS", "15000")
    streamed = fit_result(tmp_path / "table.parquet", "y", effect_scale="raw", adjust_for="z")
    assert streamed.study["rows_streamed"] == 6000
    assert streamed.effects().effect.tolist() == pytest.approx(expected.tolist(), abs=0.01)


@pytest.mark.parametrize("scale", ["target", "feature"])
def test_sparse_intervals_match_dense_with_weights_and_missing_values(rng, scale):
    X = rng.normal(2, size=(6000, 12)) * (rng.random((6000, 12)) < 0.03)
    X[:, 0], X[:50, 1], X[:, 2] = np.arange(6000) % 2, np.nan, rng.normal(size=6000)
    y = np.arange(6000) < 2000 if scale == "feature" else X[:, 0] * X[:, 3] + rng.normal(size=6000)
    weights = rng.uniform(0.5, 2, 6000)
    dense, from_sparse = (
        recipe("relevant", interact_with=0, n_jobs=1).fit(table, y, sample_weight=weights).result_
        for table in (X, sparse.csc_array(X))
    )
    assert from_sparse.facts["modifier"]["scale"] == scale
    pd.testing.assert_frame_equal(from_sparse.effects(), dense.effects(), atol=1e-3)
    expected = dense.to_frame().p_value.tolist()
    assert from_sparse.to_frame().p_value.tolist() == pytest.approx(expected, 0.02, nan_ok=True)


def test_curved_main_effects_of_confounders_are_no_discoveries(rng):
    X = pd.DataFrame(rng.normal(size=(4000, 3))).add_prefix("x")
    m = rng.random(4000) < special.expit(X.x0 + X.x1)
    y = X.x0**2 + np.exp(X.x1) + 3 * m + X.x2 * m + rng.normal(size=4000)
    p_values = get_table(fit_result(X.assign(m=m), y)).p_value
    assert p_values["x2"] < 0.001 < p_values[["x0", "x1"]].min()


def test_additive_features_in_unbalanced_cells_are_no_discoveries(rng):
    m = rng.integers(3, size=3000)
    y = rng.random(3000) < 0.1 + 0.2 * m
    X = pd.DataFrame(rng.normal(size=(3000, 3)) + np.outer(y, [1, 3, 9]) + (m**2)[:, None])
    assert get_table(fit_result(X.add_prefix("x").assign(m=m), y)).p_value.min() > 0.01


def test_time_course_matches_t_test_of_slopes(rng):
    subject, hours = np.divmod(np.arange(60), 5)
    y = pd.Series(np.where(subject < 6, "ill", "healthy"))
    x = 5 * rng.normal(size=12)[subject] + hours**2 + hours * (y == "ill") + rng.normal(size=60)
    X = pd.DataFrame({"x": x, "m": hours, "subject": subject})
    row = get_table(fit_result(X, y, group_by="subject", effect_scale="raw")).loc["x"]
    slopes = 4 * np.polyfit(np.arange(5), x.to_numpy().reshape(12, 5).T, 1)[0]  # over 4 hours
    expected = stats.ttest_ind(slopes[:6], slopes[6:]).confidence_interval()
    assert [row.effect_low, row.effect_high] == pytest.approx([*expected], abs=0.05)


def test_reference_chooses_the_classes_to_compare(rng, tmp_path):
    y, m = np.repeat(["base", "same", "other"], 40), np.arange(120) % 2
    X = pd.DataFrame({"x": 3 * m * (y == "other") + rng.normal(size=120), "m": m})
    each, one = (fit_result(X, y, reference="base", positive=c) for c in (None, "same"))
    assert get_table(each).contrast["x"] == "other vs base"
    assert get_table(each).p_value["x"] < 1e-6 < 0.01 < get_table(one).p_value["x"]
    raw = fit_result(X, y, reference="base", effect_scale="raw")
    effects, means = raw.effects().set_index(["contrast", "at"]).effect, X.x.groupby([y, m]).mean()
    assert len(effects) == 4
    for label, arm in product(("same", "other"), (0, 1)):
        expected = means[label, arm] - means["base", arm]
        assert effects[f"{label} vs base", str(arm)] == pytest.approx(expected, abs=0.03)
    write_report(raw, tmp_path / "report.html")
    assert "x · other vs base" in (tmp_path / "report.html").read_text("utf-8")


def test_u_shaped_treatment_effect_is_selected(trial):
    X, y = trial
    table = get_table(fit_result(X, y + (X.m == "treated") * 3 * X.x2**2))
    assert table.p_value["x2"] < 1e-6 < 0.01 < table.p_value[["x1", "x3"]].min()
    assert table.reason["x2"].endswith("changes with m, but not along a line")


def test_drifting_treatment_effect_is_not_attributed_to_random_walks(rng):
    walks, m = rng.normal(size=(1000, 21)).cumsum(axis=0) / 10, rng.integers(2, size=1000)
    X = pd.DataFrame(walks[:, 1:]).add_prefix("x")
    X = X.assign(real=rng.normal(size=1000), m=m, t=np.arange(1000))
    y = m * (walks[:, 0] + X.real) + rng.normal(size=1000)
    p_values = get_table(fit_result(X, y, order_by="t")).p_value
    assert p_values["real"] < 1e-6 < 0.001 < p_values.filter(like="x").min()


@pytest.mark.parametrize("time_count", [25, 100])
def test_common_shocks_of_a_panel_are_no_discoveries(rng, time_count):
    subject, t = np.divmod(np.arange(1000), time_count)
    values = rng.normal(size=(1000, 9)) + rng.normal(size=(time_count, 9))[t]
    X = pd.DataFrame(values[:, 1:]).add_prefix("x").assign(m=t >= 12, t=t, subject=subject)
    result = fit_result(X, values[:, 0], order_by="t", group_by="subject")
    if time_count == 25:
        assert get_table(result).p_value.min() > 0.005
    assert ("up to 64 times" in result.to_json()) == (time_count == 100)


def test_feature_that_determines_the_modifier_is_not_tested(rng):
    X = pd.DataFrame(rng.normal(size=(1000, 2))).add_prefix("x")
    y = np.sin(2 * X.x0) + 0.1 * rng.normal(size=1000)
    p_values = get_table(fit_result(X.assign(m=X.x0 > 0.3), y)).p_value
    assert p_values.isna().tolist() == [True, False]


@pytest.mark.parametrize(
    ("values", "message"),
    [
        ([f"{k}a" for k in range(20)], "'m' was read as a quantity, from 0a to 19a"),
        ([0, 1, 2], "'m' was read as a quantity, from 0 to 2"),
        (["Obs"] * 999 + ["obs"] + ["Lev"] * 1000, "the level 'obs' of 'm' has fewer than 3 rows"),
    ],
)
def test_doubtful_modifiers_have_a_notice(trial, values, message):
    X, y = trial
    assert message in " ".join(fit_result(X.assign(m=np.resize(values, len(X))), y).notices)


def test_ordered_categories_are_arms(trial):
    (X, y), arms = trial, ["placebo", "low", "high"]
    m = pd.Categorical(np.resize(arms, len(X)), arms, ordered=True)
    assert get_effects(fit_result(X.assign(m=m), y), "x0").index.tolist() == arms


@pytest.mark.parametrize("task", ["regression", "survival"])
def test_effect_is_the_difference_between_arms_for_a_skewed_feature(rng, task):
    X = pd.DataFrame({"x": rng.lognormal(size=500), "m": rng.integers(2, size=500)})
    y = rng.exponential(np.exp(np.tanh(X.x) - 0.2 * X.x * X.m))
    y = pd.DataFrame({"time": y, "event": y < 3}) if task == "survival" else y
    result = fit_result(X, y, task=task)
    expected = get_effects(result, "x").diff().iloc[1]
    assert get_table(result).effect["x"] == pytest.approx(expected, abs=1e-3)


def test_effects_of_a_time_course_with_dropout_are_within_subjects(rng):
    subject, m = np.divmod(np.arange(300), 5)
    y, baseline = subject < 30, rng.normal(size=60)[subject]
    X = pd.DataFrame({"x": 5 * baseline + m * y + rng.normal(size=300), "baseline": baseline})
    is_seen = ~y | (baseline < 0) | (m < 2)
    X = X.assign(m=m, subject=subject)[is_seen]
    result = fit_result(X, y[is_seen], group_by="subject", effect_scale="raw")
    assert get_effects(result, "x").diff().iloc[1] == pytest.approx(4, abs=0.8)
    assert np.isnan(get_table(result).p_value["baseline"])


def test_hazard_ratios_in_three_arms_match_separate_cox_models(rng):
    x, m = rng.integers(2, size=1200), rng.choice(list("abc"), 1200, p=[0.5, 0.3, 0.2])
    times = rng.exponential(np.exp(-1.0 * x * (m == "c")))
    X, y = pd.DataFrame({"x": x, "m": m}), pd.DataFrame({"time": times, "event": times < 2})
    result = fit_result(X, y, task="survival", effect_scale="raw")
    for arm, row in result.effects().set_index("at").iterrows():
        model = Cox.from_data(times[m == arm], times[m == arm] < 2)
        effect, error = model.log_hazard_ratios(1.0 * x[m == arm, None])[:, 0]
        expected = [effect, effect + 1.96 * error]
        assert [row.effect, row.effect_high] == pytest.approx(expected, abs=0.005)
    assert get_table(result).effect["x"] == pytest.approx(1, abs=0.4)


def test_streamed_subjects_match_those_in_memory(rng, tmp_path, monkeypatch):
    subject, m = np.divmod(np.arange(6000), 5)
    values = rng.normal(size=(6000, 4)) + rng.normal(size=(1200, 4))[subject] * m[:, None]
    X = pd.DataFrame(values).add_prefix("x").assign(m=m, subject=subject, y=subject % 3 == 0)
    X.to_parquet(tmp_path / "table.parquet")
    expected = get_table(fit_result(X.drop(columns="y"), X.y, group_by="subject"))
    monkeypatch.setenv("FSFRAME_MAX_CELLS", "15000")
    streamed = fit_result(tmp_path / "table.parquet", "y", group_by="subject")
    assert streamed.study["rows_streamed"] == 6000
    for name in ("effect_low", "effect_high"):
        actual = get_table(streamed)[name].tolist()
        assert actual == pytest.approx(expected[name].tolist(), abs=0.04, nan_ok=True)


def test_several_arms_levels_and_missing_values(rng):
    X = pd.DataFrame({"region": rng.choice(list("NESW"), 3000), "x": rng.normal(size=3000)})
    m = rng.choice(["a", "b", "c"], 3000)
    y = 2 * (X.region == "S") * (m == "c") + 3 * X.x + rng.normal(size=3000)
    X = X.assign(m=m, x=X.x.mask(rng.random(3000) < 0.2))
    result = fit_result(X, y, effect_scale="raw")
    assert get_effects(result, "region").tolist() == pytest.approx([0, 0, 2], abs=0.6)
    assert get_effects(result, "x").tolist() == pytest.approx([3, 3, 3], abs=0.15)
    assert "'S'" in get_table(result).reason["region"]
    assert get_table(result).n_observed["x"] == X.x.count()


def test_covariate_explains_the_modification_of_its_correlate(rng):
    z, m, site = rng.normal(size=2000), rng.integers(2, size=2000), rng.integers(80, size=2000)
    X = pd.DataFrame({"x": z + rng.normal(size=2000), "z": z, "m": m, "site": site})
    y = z * m + np.sin(site) + rng.normal(size=2000)
    assert get_table(fit_result(X, y, stratify_by="site")).p_value["x"] < 1e-6
    assert get_table(fit_result(X, y, stratify_by="site", adjust_for="z")).p_value["x"] > 0.01


def test_weights_give_weighted_slopes(trial, rng):
    (X, y), weights = trial, rng.uniform(0.1, 3, 2000)
    result = fit_result(X, y, sample_weight=weights, effect_scale="raw")
    rows = X.m == "treated"
    expected = np.polyfit(X.x0[rows], y[rows], 1, w=np.sqrt(weights[rows]))[0]
    assert get_effects(result, "x0")["treated"] == pytest.approx(expected, abs=0.03)


def test_survival_is_on_the_log_hazard(rng):
    X, m = pd.DataFrame(rng.normal(size=(1500, 2))).add_prefix("x"), rng.integers(2, size=1500)
    for log_hazard, expected in ((0.8 * X.x0 + m, [0.8, 0.8]), (0.8 * X.x0 * m, [0, 0.8])):
        times = rng.exponential(np.exp(-log_hazard))
        y = pd.DataFrame({"time": times.clip(max=2), "event": times < 2})
        result = fit_result(X.assign(m=m), y, task="survival")
        assert get_effects(result, "x0").tolist() == pytest.approx(expected, abs=0.15)
        assert (get_table(result).p_value["x0"] < 0.01) == (expected[0] == 0)
    assert "log hazard" in result.claim.statement


def test_counts_are_on_the_log_mean(rng):
    y, m = np.arange(80) < 40, np.arange(80) % 2
    means = np.full((80, 100), 30.0) * rng.lognormal(0, 0.3, (80, 1))
    means[:, :10] *= (4.0**y * 4.0**m / 60)[:, None]  # additive, from a mean count of 0.5
    means[:, 10] *= 4.0 ** (y * m)
    X = pd.DataFrame(rng.poisson(means * rng.gamma(10, 0.1, means.shape))).add_prefix("x")
    result = fit_result(X.assign(m=m), y, "counts")
    assert get_effects(result, "x10").tolist() == pytest.approx([0, 2], abs=0.45)
    assert get_table(result).p_value["x10"] < 1e-6 < 0.002 < get_table(result).p_value[:10].min()
    assert "log mean counts" in result.methods()


def test_several_targets_name_the_modified_one(trial, rng):
    X, y = trial
    result = fit_result(X, pd.DataFrame({"noise": rng.normal(size=len(y)), "y": y}))
    assert get_table(result).target["x0"] == "y"


@pytest.mark.parametrize(
    ("modifier", "is_binary", "message"),
    [
        (lambda y: y > 3, True, "the target determines 'm'"),
        (lambda y: y > 3, False, "the target determines 'm'"),
        (lambda y: "site" + (y.index % 20).astype(str), False, "20 levels"),
        (lambda y: 1, False, "'m'"),
    ],
)
def test_impossible_modifiers_are_refused(trial, modifier, is_binary, message):
    X, y = trial
    with pytest.raises(InputError, match=message):
        fit_result(X.assign(m=modifier(y)), y > 3 if is_binary else y)


def test_survival_needs_overlap_and_independent_times(rng):
    X = pd.DataFrame(rng.normal(size=(600, 2))).add_prefix("x")
    y = pd.DataFrame({"time": rng.exponential(np.exp(-np.abs(X.x0))), "event": True})
    X = X.assign(m=X.x0 > 0)
    result = fit_result(X, y, task="survival")
    assert get_table(result).p_value.isna().tolist() == [True, False]
    assert result.claim.fdr == 0.1
    assert fit_result(X.assign(t=range(600)), y, task="survival", order_by="t").claim.fdr is None
