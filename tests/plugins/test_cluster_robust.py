"""Sparse and streamed tables give the results of dense tables in memory."""

from functools import reduce

import attrs
import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import sparse, special, stats

from fsframe import Binner, Context, Rows, Stream, Table, recipe
from fsframe.data import table as tables
from fsframe.inputs.problem import read_problem
from fsframe.inputs.study import Study
from fsframe_plugins.importance import Screen

pytestmark = pytest.mark.filterwarnings("ignore::fsframe.EmptySelectionWarning")


@pytest.fixture
def always_sparse(monkeypatch):
    monkeypatch.setattr(tables, "MAX_DENSE_ENTRIES", 0)


@attrs.frozen
class BlockSource:
    rows: Rows

    def take_rows(self, index):
        fields = (None if field is None else field[index] for field in self.rows[1:])
        return Rows(np.ascontiguousarray(self.rows.values[:, index]), *fields)

    def reduce(self, function, add, columns, keyed):
        blocks = map(self.take_rows, np.array_split(np.arange(len(self.rows.y)), 5))
        return reduce(add, (function(b._replace(values=b.values[columns])) for b in blocks))


def compute_evidence(X, y, weights=None, n_sampled=2000, in_memory=True, **roles):
    data = read_problem(X, y, Study(**roles, infer_design=False), sample_weight=weights).data
    design, n = data.table.design, len(y)
    hashes = (
        None if labels is None else pd.util.hash_array(labels)
        for labels in (design.groups, design.strata, np.arange(n))
    )
    source = BlockSource(Rows(data.table.values().T, data.y, data.weights, *hashes))
    rows = np.random.default_rng(0).permutation(n)[:n_sampled]
    stream = Stream(n, source.take_rows(rows), source, np.arange(data.table.n_columns))
    sample = attrs.evolve(data.take_rows(rows), stream=stream)
    assert Screen().streams(sample)
    return [Screen(max_pairs=0).evidence(d, Context()) for d in [data, sample][not in_memory :]]


def make_study(kind, seed=0, n=12_000, p=60, density=1.0, binary=False):
    """Columns 0 and 1 are related to the target. The next 20 share only the design with it."""
    rng = np.random.default_rng(seed)
    X, signal, options, extra = rng.normal(size=(n, p)), 0, {}, {}
    if kind == "covariates":
        age, sex = rng.lognormal(size=n), rng.integers(2, size=n)
        signal = np.sin(np.log(age)) + sex * (1 + np.log(age) / 2)
        X[:, 2:22] += signal[:, None]
        options, extra = {"adjust_for": ["age", "sex"]}, {"age": age, "sex": sex}
    if kind in ("few strata", "many strata"):
        level = rng.integers(6 if kind == "few strata" else n // 8, size=n)
        X[:, 2:22] += (signal := rng.normal(size=n)[level])[:, None]
        options, extra = {"stratify_by": "batch"}, {"batch": level}
    if kind in ("few subjects", "many subjects"):
        level = rng.integers(24 if kind == "few subjects" else n // 5, size=n)
        X[:, 2:] += rng.normal(size=(n // 5, p - 2))[level]
        signal, options, extra = (
            rng.normal(size=n)[level],
            {"group_by": "id"},
            {"id": level},
        )
    if kind == "few subjects":  # with a covariate that varies between them and within
        extra["age"], options["adjust_for"] = (
            rng.normal(size=n) + rng.normal(size=n)[level],
            ["age"],
        )
        X[:, 12:22] += extra["age"][:, None]
        signal = signal + 0.7 * extra["age"]
    if density < 1:
        X = np.where(np.quantile(X, 1 - density, axis=0) < X, np.ceil(X + 3), 0)
    y = signal + (noise := rng.normal(size=n)) + 0.15 * stats.zscore(X[:, :2]) @ [1, -1]
    if kind == "few subjects":  # random slopes
        X[:, 2:22] += (X[:, 2:22] != 0) * noise[:, None] * rng.normal(0, 0.2, (24, 20))[level]
    return (
        pd.DataFrame(X).add_prefix("c").assign(**extra),
        y > 0.5 if binary else y,
        options,
    )


DESIGNS = ["covariates", "few strata", "many strata", "few subjects", "many subjects"]


@pytest.mark.parametrize("binary", [False, True])
def test_stream_of_iid_rows_matches_in_memory(binary):
    X, y, _ = make_study("plain", binary=binary)
    X = X.assign(kind=np.where(y > 0, "a", "b").take(np.arange(len(X)) // 2 * 2), strong=y + X.c9)
    X["c5"] = X.c5.mask((y > 0) & (X.c6 > 1))
    in_memory, streamed = compute_evidence(X, y)
    z = [special.ndtri_exp(-evidence.scores - np.log(2)) for evidence in (in_memory, streamed)]
    assert z[1] == pytest.approx(z[0], rel=0.03, abs=0.5)
    assert streamed.effects == pytest.approx(in_memory.effects, abs=0.004)
    related = in_memory.p_values < 1e-6
    assert streamed.patterns[related].tolist() == in_memory.patterns[related].tolist()


@pytest.mark.parametrize("binary", [False, True])
@pytest.mark.parametrize("kind", DESIGNS)
def test_stream_under_design_has_power_and_valid_null(kind, binary):
    X, y, options = make_study(kind, binary=binary)
    [output] = compute_evidence(X, y, in_memory=False, **options)
    assert output.p_values[:2].max() < 1e-4
    assert sorted(output.patterns[:2]) == ["higher", "lower"]
    assert output.p_values[2:60].min() > 2e-4
    assert 0.3 < output.p_values[2:60].mean() < 0.75


def test_a_streams_effect_is_the_semipartial_correlation():
    X, y, options = make_study("few strata")
    [output] = compute_evidence(X, y, in_memory=False, **options)
    residuals = y - pd.Series(y).groupby(X.batch).transform("mean")
    assert output.effects[:2, 0] == pytest.approx(X[["c0", "c1"]].corrwith(residuals), abs=0.003)
    assert np.ptp(output.effects[0]) == pytest.approx(2 * 1.96 / len(y) ** 0.5, rel=0.15)


def test_stream_weights_correct_selection_bias():
    X, y, _ = make_study("plain")
    probability = 0.1 + 0.9 * special.expit(3 * (y + X.c2.to_numpy()))
    rows = np.random.default_rng(0).random(len(y)) < probability
    unweighted, weighted = (
        compute_evidence(X[rows], y[rows], w, in_memory=False)[0]
        for w in (None, 1 / probability[rows])
    )
    assert unweighted.p_values[2] < 1e-10 < 0.01 < weighted.p_values[2]


def fit_frame(X, y, name="relevant", **options):
    return recipe(name, random_state=0, **options).fit(X, y).result_.to_frame()


@pytest.mark.parametrize("binary", [False, True])
def test_sparse_bins_give_the_same_tests(always_sparse, binary):
    X, y, _ = make_study("plain", n=3000, density=0.1, binary=binary)
    X = X.to_numpy().copy()
    X[::7, 3], X[::2, 4] = np.nan, -1
    dense, compressed = fit_frame(X, y), fit_frame(sparse.csr_array(X), y)
    assert compressed.p_value.tolist() == pytest.approx(dense.p_value.tolist(), rel=1e-3)
    assert compressed.effect.tolist() == pytest.approx(dense.effect.tolist(), abs=1e-5)
    in_credible_set = fit_frame(sparse.csr_array(X), y, "drivers").set.notna()
    assert in_credible_set[:3].tolist() == [True, True, False]


@pytest.mark.parametrize("kind", DESIGNS)
def test_sparse_table_under_design_has_power_and_valid_null(always_sparse, kind):
    X, y, options = make_study(kind, density=0.1)
    for role, names in options.items():
        indices = X.columns.get_indexer(np.ravel(names)).tolist()
        options[role] = indices[0] if role == "group_by" else indices
    output = fit_frame(sparse.csc_array(X.to_numpy()), y, **options)
    assert output.p_value[:2].max() < 1e-4
    assert output.effect[:2].tolist() == pytest.approx([0.15, -0.15], abs=0.04)
    assert output.p_value[2:60].min() > 2e-4
    assert 0.3 < output.p_value[2:60].mean() < 0.8


@pytest.mark.parametrize("prevalence", [0.003, 0.01])
def test_rare_feature_without_rare_events_is_not_significant(always_sparse, prevalence):
    rng = np.random.default_rng(0)
    X = sparse.random_array((8000, 400), density=0.005, rng=rng) > 0
    X = sparse.hstack([X, rng.integers(3, size=(8000, 1))])
    assert fit_frame(X, rng.random(8000) < prevalence, stratify_by=400).p_value.min() > 1e-3


def test_sparse_counts_are_adjusted_for_depth(always_sparse):
    rng = np.random.default_rng(0)
    y = rng.integers(2, size=6000)
    means = np.outer(rng.lognormal(0.5 * y, 0.4), rng.gamma(1, 0.2, 150) + 0.05)
    means[y == 1, :5] *= 2
    result = recipe("counts").fit(sparse.csr_array(rng.poisson(means)), y).result_
    output = result.to_frame()
    assert (output.decision[:5] == "selected").all()
    assert (output.decision[5:] == "selected").sum() <= 2
    assert output.effect[:5].tolist() == pytest.approx([1] * 5, abs=0.3)


@pytest.mark.parametrize("form", ["sparse", "streamed"])
@pytest.mark.parametrize("n_strata", [10, 300])
def test_unbalanced_strata_keep_power_and_absorb_their_indicators(always_sparse, form, n_strata):
    rng = np.random.default_rng(0)
    site = rng.zipf(1.5, 100_000) % n_strata
    X = np.c_[rng.random(len(site)) < 0.3, site[:, None] == np.arange(1, 10), site % 2, site] * 1.0
    y = 0.1 * X[:, 0] + rng.normal(size=n_strata)[site] + rng.logistic(size=len(site)) > 1
    if form == "sparse":
        p_values = fit_frame(sparse.csc_array(X), y, stratify_by=11).p_value.to_numpy(float)
    else:
        p_values = compute_evidence(X, y, in_memory=False, stratify_by=11)[0].p_values
    assert p_values[0] < 1e-4
    assert p_values[1:11].min() > 0.5


@given(st.integers(0, 10**6), st.sampled_from([3, 40, 300]), st.sampled_from([0.05, 0.5, 1]))
def test_sparse_bins_are_the_dense_ones(seed, n, density):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(n, 5)).round(rng.integers(3)) * (rng.random((n, 5)) < density)
    X[rng.random(X.shape) < 0.05] = np.nan
    rows, columns = rng.integers(n, size=n), rng.permutation(5)[:3]
    dense, compressed = (
        Table.of(A).take(columns).take_rows(rows) for A in (X, sparse.csc_array(X))
    )
    assert dense.sparse_bins(Binner(7)) is None
    assert np.array_equal(compressed.sparse_bins(Binner(7)).dense(np.arange(3), n), dense.bins(7))
