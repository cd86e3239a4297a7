"""AnnData objects and .h5ad files, in Python and on the command line."""

import json

import numpy as np
import pandas as pd
import pytest
from scipy import sparse

from fsframe import InputError, Selector, compare, stability
from fsframe.config.assembly import assemble_plan
from fsframe.runtime.progress import Progress
from fsframe.selection.fit_arguments import read_fit_arguments

anndata = pytest.importorskip("anndata")
pytestmark = pytest.mark.filterwarnings("ignore:::anndata")

GENES = ["MDM2", "ACTB", "TP53", "GAPDH"]
Y = np.arange(120) % 2
COUNTS = np.random.default_rng(0).poisson(0.7 + np.outer(Y, [4, 0, 0, 0])).astype("float32")


def make_anndata(matrix=COUNTS, **obs_columns):
    """With object indexes, since older anndata cannot write the string dtype of pandas 3."""
    obs_names = pd.Index([f"cell{index}" for index in range(120)], dtype=object)
    obs = pd.DataFrame({"y": Y, **obs_columns}, index=obs_names)
    return anndata.AnnData(matrix.copy(), obs, pd.DataFrame(index=pd.Index(GENES, dtype=object)))


def make_selector(**parameters):
    return Selector(random_state=0, n_jobs=1, **parameters)


def convert_to_dense(matrix):
    return matrix.toarray() if sparse.issparse(matrix) else matrix


@pytest.mark.parametrize("matrix", [COUNTS, sparse.csr_matrix(COUNTS)], ids=["dense", "sparse"])
@pytest.mark.parametrize("form", ["object", "view", "backed", "backed view", "path", "str"])
def test_every_form_gives_the_result_of_a_frame(tmp_path, matrix, form):
    (adata := make_anndata(matrix, leak=Y)).write_h5ad(path := tmp_path / "cells.h5ad")
    adata = anndata.read_h5ad(path, backed="r") if "backed" in form else adata
    rows = slice(10 if "view" in form else 0, None)
    adata = adata[rows] if "view" in form else adata
    if not hasattr(adata, "X"):
        pytest.skip("This anndata cannot index a backed sparse matrix with this SciPy")
    source = {"path": path, "str": str(path)}.get(form, adata)
    selector = make_selector().fit(source, "y")
    expected = make_selector().fit(pd.DataFrame(COUNTS[rows], columns=GENES), Y[rows])
    np.testing.assert_allclose(selector.pvalues_, expected.pvalues_, rtol=1e-4)

    subset = selector.transform(adata)
    assert (list(subset.var_names), list(subset.obs)) == (["MDM2"], ["y", "leak"])
    assert sparse.issparse(subset.X) == sparse.issparse(matrix)
    np.testing.assert_array_equal(convert_to_dense(subset.X), COUNTS[rows, :1])
    assert adata.X.shape == COUNTS[rows].shape  # a backed file is still readable


def test_sparse_matrix_stays_sparse_beside_design_columns():
    adata = make_anndata(sparse.csr_matrix(COUNTS), batch=pd.Categorical(list("aabb") * 30))
    selector = make_selector(stratify_by="batch")
    plan = assemble_plan(selector.get_params(deep=False))
    problem = read_fit_arguments(selector, plan, adata, "y", None, None, 1, Progress())
    assert sparse.issparse(problem.columns.matrix)


@pytest.mark.parametrize("y", ["y", ["y"], Y, ["control", "case"] * 60])
def test_design_names_obs_columns(y):
    age = np.random.default_rng(1).normal(50, 10, 120)
    design = {"sample": np.arange(120) // 4, "batch": np.arange(120) // 60, "age": age}
    adata = make_anndata(**design, unused=[1, "a", object()] * 40)
    parameters = {"group_by": "sample", "stratify_by": "batch", "adjust_for": "age"}
    selector = make_selector(**parameters).fit(adata, y)
    expected = make_selector(**parameters).fit(adata.to_df().assign(**design), Y)
    np.testing.assert_allclose(selector.pvalues_, expected.pvalues_, rtol=1e-4)
    assert list(selector.transform(adata[:, ::-1]).var_names) == ["MDM2"]


def test_rows_without_a_target_are_excluded_unless_arrays_would_misalign():
    adata = make_anndata(y=np.where(np.arange(120) < 7, np.nan, Y), weight=1.0 + Y)
    result = make_selector().fit(adata, "y", sample_weight="weight").result_
    assert (result.n_rows, result.study["left_out"]) == (113, 7)
    with pytest.raises(InputError, match=r"7 of 120 rows.*'groups'"):
        make_selector().fit(adata, "y", groups=np.arange(120) // 4)


def test_series_in_another_order_is_refused():
    adata = make_anndata()
    with pytest.raises(InputError, match="another order"):
        make_selector().fit(adata, adata.obs.y[::-1])


@pytest.mark.parametrize(
    ("y", "parameters"), [("TP53", {}), ("tp53", {}), ("y", {"adjust_for": "TP53"})]
)
def test_name_in_both_obs_and_var_is_refused(y, parameters):
    with pytest.raises(InputError, match="'obs:TP53' or 'var:TP53'"):
        make_selector(**parameters).fit(make_anndata(TP53=Y), y)


def test_prefix_chooses_between_obs_and_var():
    adata = make_anndata(TP53=Y)
    selector = make_selector(keep="var:TP53").fit(adata, "obs:TP53")
    assert selector.result_.task == "classification"
    np.testing.assert_array_equal(selector.transform(adata).X, COUNTS[:, [0, 2]])


def test_obs_column_named_sample_is_the_group_on_the_command_line(cli, tmp_path):
    make_anndata(sample=np.arange(120) // 4).write_h5ad(path := tmp_path / "cells.h5ad")
    flags = ["--group-by", "sample", "--format", "json", "--output", tmp_path / "output.csv"]
    assert json.loads(cli("select", path, "--target", "y", *flags)[1])["selected"] == ["MDM2"]
    assert list(pd.read_csv(tmp_path / "output.csv")) == ["obs_names", "MDM2", "y"]


def test_transform_refuses_anndata_without_a_selected_gene():
    adata = make_anndata()
    with pytest.raises(InputError, match=r"lacks 1 selected.*MDM2"):
        make_selector().fit(adata, "y").transform(adata[:, 1:])


def test_stability_accepts_anndata_and_compare_refuses_it():
    assert stability(make_selector(), make_anndata(), "y", 2).columns["frequency"][0] == 1
    with pytest.raises(InputError, match=r"X=adata\.X"):
        compare(make_anndata(), Y, ["relevant"])
