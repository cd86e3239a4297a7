"""Each format as its own library or specification writes it."""

import gzip
import json
import random
from datetime import datetime

import numpy as np
import pandas as pd
import pyreadstat
import pytest
import xlsxwriter
from hypothesis import given
from hypothesis import strategies as st
from scipy import sparse
from sklearn.datasets import dump_svmlight_file

from fsframe import FsframeError, InputError
from fsframe.inputs.columns import read_columns
from fsframe.inputs.files.dataset import read_dataset
from fsframe.inputs.files.options import FileOptions
from fsframe.inputs.files.writing import write_columns

COUNTS = np.random.default_rng(0).poisson(0.5, (60, 5)).astype(float)
Y = (COUNTS[:, 2] > 0) * 1

ARFF = r"""% A comment
@RELATION 'a b'
@attribute 'x 1' REAL % another
@attribute note string
@Attribute seen date "dd/MM/yyyy 'at' HH:mm"
@attribute y{ no , 'o, \'ui\'' ,"Köln"}
@data
1.5, 'it\'s 5%', "01/02/2024 at 10:30", 'o, \'ui\'' % note
?	'?'	?	Köln, {2.5}

{1 word, 2 '03/02/2024 at 00:00'}
{0 -2, 1 "a\tb", 3 Köln}, {4}
"""
GEO = """!Series_title\t"Made up"

!Sample_title\t"one"\t"two"\t"three"
!Sample_characteristics_ch1\t"state: ill"\t"state: well"\t"age: 7"
!Sample_characteristics_ch1\t"age: 5"\t"age: 6"\t"state: ill"
!series_matrix_table_begin
"ID_REF"\t"GSM1"\t"GSM2"\t"GSM3"
"1007_s_at"\t1.5\tnull\t3
"total"\t4\t5\t6
!series_matrix_table_end
"""
CSV = (
    'Title\n\nid;cost;seen;note;y\n;EUR;date;;\n1;1.234,5;31.01.24 10:00;"a;b";yes\n'
    + '2;2,5 €;01.02.24 11:30;"two\nlines";no\n1234567890123456789;NA;;ok;yes\n' * 3
    + "Total;1242;;;\nEND\n"
)


def read_file(file, target="y", requested=(), **options):
    return read_dataset(
        file, [target], FileOptions(**options), [].append, requested_names=requested
    )


def to_dense(dataset):
    matrix = read_columns(dataset.X).matrix
    assert sparse.issparse(matrix)
    return matrix.toarray()


def test_arff_as_weka_specifies_it(tmp_path):
    (file := tmp_path / "t.arff.gz").write_bytes(gzip.compress(ARFF.encode()))
    dataset = read_file(file)
    assert dataset.sheet.table.to_pydict() == {
        "x 1": [1.5, None, 0, -2],
        "note": ["it's 5%", "?", "word", "a\tb"],
        "seen": [datetime(2024, 2, 1, 10, 30), None, datetime(2024, 2, 3), None],
        "y": ["o, 'ui'", "Köln", "no", "Köln"],
        "instance weight": [1, 2.5, 1, 4],
    }
    assert (list(dataset.X), list(dataset.weights)) == (["x 1", "note", "seen"], [1, 2.5, 1, 4])


@pytest.mark.parametrize(
    ("original", "replacement", "message"),
    [
        ("3 Köln", "3 Bonn", "'y' is not declared to hold 'Bonn'"),
        ("3 Köln", "4 Köln", "line 12 is not a valid sparse row"),
        ("1.5, ", "", "line 8 does not have one value"),
        ("1.5", "big", "'x 1' is numeric.*'big'"),
        ("3 Köln", "3 'Köln", "quote in line 12"),
        ("note string", "note relational", "relational"),
    ],
)
def test_malformed_arff_raises(tmp_path, original, replacement, message):
    (file := tmp_path / "t.arff").write_text(ARFF.replace(original, replacement), "utf-8")
    with pytest.raises(InputError, match=message):
        read_file(file)


def test_arff_values_with_spaces_and_no_quotes(tmp_path):
    head = "@relation r\n@attribute x integer [0,9]\n@attribute y {low risk, high risk}\n@data\n"
    (file := tmp_path / "t.arff").write_text(head + "1, low risk\n2,high risk\n")
    assert read_file(file).y.y.tolist() == ["low risk", "high risk"]


def test_arff_dates_with_zones(tmp_path):
    head = "@relation r\n@attribute t date 'yy-MM-dd HH z'\n@attribute y real\n@data\n"
    (file := tmp_path / "t.arff").write_text(head + "'99-01-31 10 UTC',0\n'99-01-31 12 +0200',1\n")
    assert set(read_file(file).X.t) == {pd.Timestamp("1999-01-31 10:00", tz="UTC")}


def test_geo_characteristics_provide_the_target(tmp_path):
    (file := tmp_path / "GSE1_series_matrix.txt").write_text(GEO)
    for transpose in False, True:
        dataset = read_file(file, "state", ["age"], transpose=transpose)
        assert dataset.y.state.tolist() == ["ill", "well", "ill"]
        expected = {"1007_s_at": [1.5, 0, 3], "total": [4, 5, 6], "age": [5, 6, 7]}
        assert dataset.X.fillna(0).to_dict("list") == expected
    with pytest.raises(InputError, match="did you mean 'state'"):
        read_file(file, "stat")


@pytest.mark.parametrize(("name", "zero_based"), [("t.svm", True), ("t", False)])
def test_libsvm_names_its_columns_by_their_indices(tmp_path, name, zero_based):
    dump_svmlight_file(COUNTS, Y, str(tmp_path / name), zero_based=zero_based)
    dataset = read_file(tmp_path / name)
    assert list(dataset.X) == [f"x{j + (not zero_based)}" for j in range(5)]
    np.testing.assert_array_equal(to_dense(dataset), COUNTS)
    assert dataset.y.y.tolist() == Y.tolist()


def test_a_sparse_matrix_takes_its_labels_in_order(tmp_path):
    sparse.save_npz(file := tmp_path / "t.npz", sparse.coo_array(COUNTS.T))
    (labels := tmp_path / "y.csv").write_text("y\nNA\n" + "".join(f"class {v}\n" for v in Y[1:]))
    dataset = read_file(file, labels=labels, transpose=True)
    np.testing.assert_array_equal(to_dense(dataset), COUNTS[1:])
    assert dataset.y.y.tolist() == [f"class {v}" for v in Y[1:]]
    with pytest.raises(InputError, match="5 rows need as many labels"):
        read_file(file, labels=labels)


@pytest.mark.filterwarnings("ignore")
def test_anndata_from_the_file_to_the_reduced_table(cli, tmp_path):
    anndata = pytest.importorskip("anndata")
    genes, cells = (pd.Index(names, dtype=object) for names in (list("abcde"), map(str, range(60))))
    with pd.option_context("future.infer_string", False):
        obs = pd.DataFrame({"y": Y, "batch": pd.Categorical(["p", "q"] * 30), "leak": Y}, cells)
        layers = {"counts": sparse.csr_matrix(COUNTS)}
        data = anndata.AnnData(-COUNTS, obs, pd.DataFrame(index=genes), layers=layers)
        data.write_h5ad(file := tmp_path / "t.h5ad")
    np.testing.assert_array_equal(read_file(file).X, -COUNTS)
    np.testing.assert_array_equal(to_dense(read_file(file, layer="counts")), COUNTS)
    flags = ["--layer", "counts", "--stratify-by", "batch", "--output", tmp_path / "o.csv"]
    result = json.loads(cli("select", file, "--target", "y", *flags, "--format", "json")[1])
    assert result["selected"] == ["c"]
    written = pd.read_csv(tmp_path / "o.csv").to_dict("list")
    assert written == {"sample": list(range(60)), "c": list(COUNTS[:, 2]), "y": list(Y)}
    with pytest.raises(InputError, match="did you mean 'counts'"):
        read_file(file, layer="count")


@pytest.mark.parametrize(
    ("name", "writer"), [("t.sav", "sav"), ("t.dta", "dta"), ("t.xpt", "xport")]
)
def test_spss_stata_and_sas(tmp_path, name, writer):
    frame = pd.DataFrame({"age": [30.5, np.nan, 99], "town": ["Köln", "", "Bonn"], "y": [1, 2, 1]})
    labels = {"variable_value_labels": {"y": {1: "no", 2: "yes"}, "age": {99: "oldest"}}}
    getattr(pyreadstat, f"write_{writer}")(
        frame, str(tmp_path / name), **({} if writer == "xport" else labels)
    )
    dataset = read_file(tmp_path / name)
    np.testing.assert_array_equal(dataset.X.age, frame.age)
    assert dataset.X.town.dropna().tolist() == ["Köln", "Bonn"]
    assert dataset.y.y.tolist() == ([1, 2, 1] if writer == "xport" else ["no", "yes", "no"])


def test_a_stray_space_in_the_last_cell_of_a_worksheet_takes_no_memory(tmp_path):
    with xlsxwriter.Workbook(file := tmp_path / "t.xlsx") as book:
        sheet = book.add_worksheet()
        for i, row in enumerate([["x", "y"], [1.5, "a"], [2, "b"]]):
            sheet.write_row(i, 0, row)
        sheet.write(2**20 - 1, 2**14 - 1, " ")  # all its cells would take 500 GB
    assert read_file(file).sheet.table.to_pydict() == {"x": [1.5, 2], "y": ["a", "b"]}


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("t.json", b'[{"y": 1}]', "does not read JSON"),
        ("t.rds.gz", gzip.compress(b"X\n\xff", mtime=0), "does not read R"),
        ("t.csv", gzip.compress(b"x,y", mtime=0), "gzip"),
        ("t.bin", b"\x80\x04\x95\x00", "binary"),
        *((f"t.{s}", b"\x80\xff" * 99, "cannot be read as") for s in ["xlsx", "pq", "sav", "npz"]),
    ],
)
def test_unsupported_format_is_named_in_the_error(tmp_path, name, content, message):
    (tmp_path / name).write_bytes(content)
    with pytest.raises(InputError, match=message) as error:
        read_file(tmp_path / name)
    assert "encoding" not in str(error.value).removeprefix(str(tmp_path))


FRAGMENTS = [
    *"\"',;\t|{}%?\\\n\r -+.:/e09é³\0",
    "",
    "1e999",
    "9" * 30,
    "Total",
    "@data",
    "31/12/99",
]
OPTIONS = [
    *[{}] * 9,
    {"header": False},
    {"skip_rows": 2, "header_rows": 2, "skip_footer": 2},
    {"transpose": True, "rename_duplicates": True},
    {"missing": ["1", "yes"], "decimal": ","},
    {"quote": "none", "date_format": "%d.%m.%y %H:%M"},
]


def read_mutated_file(directory, seed):
    """Mutate a sample file, read it and write it. Return the dataset, or an error's message."""
    rng = random.Random(seed)
    name, text, target = rng.choice(
        [("t.arff", ARFF, "y"), ("t.txt", GEO, "state"), *[("t.csv", CSV, "y")] * 2]
    )
    for _ in range(rng.choice([1, 1, 2, 5])):
        index = rng.randrange(len(text) + 1)
        text = text[:index] + rng.choice(FRAGMENTS) + text[index + rng.choice([0, 1, 1, 5, 40]) :]
    (directory / name).write_text(text, "utf-8", newline="")
    try:
        dataset = read_file(directory / name, target, **rng.choice(OPTIONS))
        read_columns(dataset.X)
    except FsframeError as error:
        return str(error)
    output_path = directory / rng.choice(["o.csv", "o.parquet", "o.xlsx"])
    write_columns(dataset.sheet, dataset.sheet.names, output_path, dataset.options)
    return dataset


@given(seed=st.integers(0, 2**32))
def test_mutated_file_gives_a_table_or_an_fsframe_error(tmp_path_factory, seed):
    outcome = read_mutated_file(tmp_path_factory.getbasetemp(), seed)
    assert outcome if isinstance(outcome, str) else len(outcome.X) == len(outcome.y) > 0
