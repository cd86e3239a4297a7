"""Headers, comments and annotations of text files; Feather, JSON Lines and matrix formats."""

import gzip
import io
import json

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
import scipy.io
from scipy import sparse

from fsframe import InputError, recipe
from fsframe.inputs.files.dataset import read_dataset
from fsframe.inputs.files.options import FileOptions
from fsframe.inputs.target import read_target

COUNTS = np.random.default_rng(0).poisson(1, (60, 4))
LABELS = (COUNTS[:, 2] > 0).astype(int)
TABLE = pd.DataFrame(COUNTS).add_prefix("x").assign(y=LABELS)
ROWS = "".join(f"P-{index},{index / 4},{index % 2}\n" for index in range(80))
MATRIX_MARKET = "%%MatrixMarket matrix coordinate real general\n% comment\n2 2 2\n1 1 1.5\n2 2 3\n"


@pytest.fixture
def notices():
    return []


@pytest.fixture
def read_file(tmp_path, notices):
    def read_content(content, name="table.txt", target="y", requested=(), **options):
        if content is not None:
            (tmp_path / name).write_text(content, "utf-8", newline="")
        options = FileOptions(target=target, **options)
        return read_dataset(
            tmp_path / name, [target], options, notices.append, requested_names=requested
        )

    return read_content


@pytest.fixture
def run_select(cli):
    def run_command(path, *options):
        status, stdout, stderr = cli("select", path, *options, "--format", "json")
        assert status == 0, stderr
        return json.loads(stdout)

    return run_command


def format_geo(*lines):
    header = "".join("!Sample_" + line.replace("|", "\t") + "\n" for line in lines)
    return (
        f"!Series_title\tx\n{header}!series_matrix_table_begin\n"
        "ID_REF\tGSM1\tGSM2\tGSM3\np1\t1\t2\t3\np2\t4\t5\t7\n!series_matrix_table_end\n"
    )


@pytest.mark.parametrize("name", ["status", "type", "Status", "sample"])
@pytest.mark.parametrize(("channel", "separator"), [(1, ": "), (2, ": "), (1, ":")])
def test_geo_characteristic_has_priority_over_a_field(read_file, name, channel, separator):
    cells = "|".join(f"{name}{separator}{value}" for value in ["ill", "well", ""])
    content = format_geo("status|a|b|c", "type|RNA|RNA|SRA", f"characteristics_ch{channel}|{cells}")
    assert read_file(content, target=name.lower()).y[name].tolist() == ["ill", "well"]


def test_geo_field_and_repeated_characteristic_stay_available(read_file):
    content = format_geo(
        "status|a|b|c",
        "characteristics_ch1|status: d|status: e|status: f",
        "characteristics_ch1|status: g|status: h|status: i",
    )
    dataset = read_file(content, target="status", requested=["Sample_status", "status (2)"])
    assert "".join([*dataset.X["Sample_status"], *dataset.y.status, *dataset.X["status (2)"]]) == (
        "abcdefghi"
    )


def test_geo_characteristic_named_like_a_probe_must_be_qualified(read_file, tmp_path):
    content = format_geo("status|a|b|c", "characteristics_ch1|p1: mutant|p1: wild|p1: wild")
    with pytest.raises(InputError, match="'obs:p1' or 'var:p1'"):
        read_file(content, target="p1")
    assert read_file(content, target="obs:p1").y["obs:p1"].tolist() == ["mutant", "wild", "wild"]
    (labels := tmp_path / "labels.csv").write_text("sample,status\nGSM1,d\nGSM2,e\nGSM3,f\n")
    assert read_file(content, target="status", labels=labels).y.status.tolist() == list("def")


def test_geo_channels_are_not_mixed(read_file, notices):
    second_channel = "characteristics_ch2|state: ill|state: well|state: ill"
    content = format_geo("characteristics_ch1" + "|state: pool" * 3, second_channel)
    assert read_file(content, target="state").y.state.tolist() == ["ill", "well", "ill"]
    content = format_geo("characteristics_ch1|state: a|state: b|", second_channel)
    assert read_file(content, target="state_ch1").y.state_ch1.tolist() == ["a", "b"]
    with pytest.raises(InputError, match="did you mean 'state_ch"):
        read_file(content, target="state")
    assert "'state_ch1', 'state_ch2'" in notices[-1]


def test_geo_characteristics_of_the_wrong_length_are_an_error(read_file):
    with pytest.raises(InputError, match="2 cells for 3 samples"):
        read_file(format_geo("status|a|b|c", "characteristics_ch1|status: a|status: b"))


@pytest.mark.parametrize(
    "comments",
    [
        "#Patient,Dose,Outcome\n#STRING,NUMBER,NUMBER\n#1,1,1\n",
        "#Patient,Dose,Outcome\n",
        "#1,1,1\n\n",
        "# by A, B, C, D and E\n",
        "# key = value\n" * 100,
        "Title\n# by A, B\n",
    ],
    ids=["cbioportal", "one line", "numbers", "more cells", "beyond the sample", "below a title"],
)
def test_comment_lines_above_the_header_are_left_out(read_file, notices, comments):
    dataset = read_file(comments + "id,dose,y\n" + ROWS)
    assert list(dataset.X) == ["id", "dose"]
    assert dataset.X.dose.tolist() == [index / 4 for index in range(80)]
    assert [int(notice.split()[0]) for notice in notices] == [comments.strip().count("\n") + 1]


@pytest.mark.parametrize(
    ("content", "first_name"),
    [
        ("# Constructed from biom file\n#OTU ID,dose,y\n" + ROWS, "#OTU ID"),
        ("#,dose,y\n" + ROWS, "#"),
        ("#,dose,y\n" + ROWS.replace("P-", "#"), "#"),
        ("#id,dose,y\n#q2:types,numeric,categorical\n" + ROWS, "#id"),
        ("#id,dose,y\ntext,mg,flag\n" + ROWS, "#id"),
    ],
    ids=["biom", "number sign", "in every row", "qiime", "units"],
)
def test_header_may_start_with_a_number_sign(read_file, content, first_name):
    assert read_file(content).X.shape == (80, 2)
    assert read_file(content).X.columns[0] == first_name


@pytest.mark.parametrize("delimiter", " ,\t")
@pytest.mark.parametrize(
    "comments",
    ["# a study\n#\n", "# a study\n#-----\n", '# note,"unclosed\n', "# k, v, w\n\n" * 50],
    ids=["bare", "separator", "quote", "blank lines"],
)
def test_comments_do_not_affect_the_dialect(read_file, comments, delimiter):
    content = comments + TABLE.to_csv(sep=delimiter, index=False)
    np.testing.assert_array_equal(read_file(content).X, COUNTS)


@pytest.mark.parametrize("count", [1, 15])
def test_data_rows_may_start_with_a_number_sign_without_a_header(read_file, count):
    content = "#id,dose,y\n" + ROWS.replace("P-", "#", count)
    assert read_file(content, target="3", header=False).X["2"].tolist() == [*np.arange(80) / 4]


@pytest.mark.parametrize("footer", ["Source: the registry of births\n", "\nExported 2020\nEND\n"])
def test_number_sign_in_every_row_above_a_footer(read_file, footer):
    assert read_file("#id,dose,y\n" + ROWS.replace("P-", "#") + footer).X.shape == (80, 2)


def test_target_is_searched_in_every_number_sign_row(read_file):
    rows = "".join(f"x{k},{['red,yes', 'blue,no'][k % 2]}\n" for k in range(4, 44))
    content = "#id,colour,y\n#1,red,yes\n#2,red,no\nx3,green,maybe\n" + rows
    assert read_file(content).X.colour.tolist()[:4] == ["red", "red", "green", "red"]


def test_number_sign_header_may_have_a_multiline_cell(read_file):
    assert list(read_file('#,"dose\n(mg)",y\n' + ROWS).X) == ["#", "dose\n(mg)"]


@pytest.mark.parametrize("cells", ["tumor,normal,tumor,normal", "mouse a,mouse b,rat a,rat b"])
def test_transposed_number_sign_header_above_a_text_row(read_file, cells):
    genes = "".join(f"g{k},{k},2,3,5\n" for k in range(30))
    dataset = read_file(f"#gene,S0,S1,S2,S3\ny,{cells}\n{genes}", transpose=True)
    assert dataset.y.y.tolist() == cells.split(",")
    assert dataset.sheet.table["sample"].to_pylist() == ["S0", "S1", "S2", "S3"]


def test_spaces_inside_tab_separated_cells_are_text(read_file):
    content = "a b\tc\ty\n" + "".join(f"{k}  {k + 1}\t{2 * k}\t{k % 2}\n" for k in range(30))
    assert read_file(content).sheet.names == ["a b", "c", "y"]


@pytest.mark.parametrize("delimiter", " ,")
def test_savetxt_header_is_read_or_skipped(read_file, delimiter):
    np.savetxt(text := io.StringIO(), TABLE, delimiter=delimiter, header=delimiter.join(TABLE))
    np.testing.assert_array_equal(read_file(text.getvalue()).X, COUNTS)
    np.testing.assert_array_equal(read_file(text.getvalue(), target="5", header=False).X, COUNTS)


def test_target_chooses_between_two_header_rows(cli, run_select, read_file, tmp_path):
    content = "A,B,C,D,Outcome\n" + TABLE.to_csv(index=False)
    assert list(read_file(content, target="Outcome").X) == list("ABCD")
    result = run_select(path := tmp_path / "table.txt", "--target", "y")
    assert (result["n_rows"], result["selected"]) == (60, ["x2"])
    (result_path := tmp_path / "result.json").write_text(json.dumps(result))
    assert cli("apply", result_path, path)[1] == TABLE[["x2", "y"]].to_csv(index=False)
    with pytest.raises(InputError, match="no column is called 'yes'"):
        read_file("dose,y\n" + "1,yes\n2,no\n" * 9, target="yes")


def test_tab_among_aligning_spaces_is_whitespace(read_file):
    content = "".join(f'{index:<5}  {index / 2:6}\t"a\tb {index}"\n' for index in range(20))
    dataset = read_file(content, target="1", header=False)
    assert dataset.sheet.table.slice(3, 1).to_pylist() == [{"1": "3", "2": "1.5", "3": "a\tb 3"}]
    content = "start time\ty\n" + "".join(f"2024-01-31 10:{k}\t{k}\n" for k in range(10, 30))
    assert list(read_file(content).X) == ["start time"]


@pytest.mark.parametrize(
    ("names", "expected"),
    [
        (["__no_feature", "__alignment_not_unique"], []),
        (["no_feature", "ambiguous", "not_aligned"], []),
        (["N_unmapped", "N_multimapping", "N_noFeature", "N_ambiguous"], []),
        (["ambiguous", "N_ambiguous", "__gene"], ["ambiguous", "N_ambiguous", "__gene"]),
    ],
)
def test_summary_counters_are_not_features(names, expected):
    X = TABLE.drop(columns="y").assign(**dict.fromkeys(names, LABELS + COUNTS[:, 2]))
    result = recipe("relevant").fit(X, LABELS).result_
    assert sorted(result.selected) == sorted(["x2", *expected])
    assert sum("summary counter" in r for r in result.columns["reason"]) == len(names) - len(
        expected
    )
    assert names[0] in recipe("relevant", keep=names[0]).fit(X, LABELS).result_.selected


def test_summary_counters_do_not_enter_the_depth():
    X = pd.DataFrame(np.random.default_rng(0).poisson(30, (60, 20))).add_prefix("g")
    X["g0"] *= 1 + LABELS
    expected, actual = (
        recipe("counts", random_state=0).fit(frame, LABELS).result_.columns["score"][:20]
        for frame in (X, X.assign(__no_feature=1000 + 9000 * LABELS))
    )
    np.testing.assert_array_equal(actual, expected)


def test_saved_recipe_with_multiindex_names_refits(tmp_path):
    X = pd.DataFrame(COUNTS, columns=pd.MultiIndex.from_product([["p", "q"], [1, 2]]))
    result = recipe("relevant", adjust_for=[("q", 2)], keep=[("p", 1)]).fit(X, LABELS).result_
    (path := tmp_path / "recipe.toml").write_text(result.recipe)
    assert recipe(str(path)).fit(X, LABELS).result_.selected == result.selected


@pytest.mark.parametrize(("index", "expected"), [([7, 3], []), (["a", "b"], ["column 1"])])
def test_unnamed_index_is_a_column_only_if_it_is_text(read_file, tmp_path, index, expected):
    frame = TABLE.set_axis(index * 30)
    frame.to_parquet(tmp_path / "t.parquet")
    with pa.ipc.new_file(tmp_path / "t.feather", pa.table(frame).schema) as writer:
        writer.write(pa.table(frame))
    for name in "t.parquet", "t.feather":
        assert read_file(None, name).sheet.names == [*expected, *TABLE]


def test_libsvm_qid_is_a_column_only_on_request(read_file):
    content = "1 qid:7 1:0.5\n0 qid:7 2:1\n1 qid:9 1:2\n"
    assert list(read_file(content).X) == ["x1", "x2"]
    assert read_file(content, requested=["qid"]).X.qid.tolist() == [7, 7, 9]
    content = "# qid:0\n" + content.replace("qid:", "qid:q").replace("0.5", "0.5 # qid:1")
    assert read_file(content, requested=["qid"]).X.qid.tolist() == ["q7", "q7", "q9"]


def test_libsvm_multilabel_lines_are_tags(run_select, tmp_path):
    tags = [[tag for tag in (1, 2) if row[tag]] for row in COUNTS]
    lines = [
        ",".join(map(str, row_tags)) + "".join(f" {j}:{count}" for j, count in enumerate(row))
        for row_tags, row in zip(tags, COUNTS, strict=True)
    ]
    (path := tmp_path / "table.svm").write_text("\n".join(lines))
    result = run_select(path, "--target", "y", "--output", tmp_path / "output.parquet")
    assert (result["task"], sorted(result["selected"])) == ("several", ["x1", "x2"])
    assert pd.read_parquet(tmp_path / "output.parquet").y.map(list).tolist() == tags


@pytest.mark.parametrize("name", ["t.feather", "t.jsonl", "t.mat", "t.mtx.gz"])
def test_format_works_in_select_apply_and_compare(cli, run_select, tmp_path, name):
    path, options = tmp_path / name, []
    if name == "t.feather":
        table = pa.table(TABLE.set_axis([*range(59), 99]))  # its index is stored as a column
        with pa.ipc.new_file(path, table.schema) as writer:
            writer.write(table)
    elif name == "t.jsonl":
        TABLE.to_json(path, orient="records", lines=True)
    elif name == "t.mat":
        scipy.io.savemat(path, {"X": COUNTS.astype("int16"), "Y": LABELS[:, None].astype("uint8")})
    else:
        scipy.io.mmwrite(content := io.BytesIO(), sparse.coo_array(COUNTS.T))
        path.write_bytes(gzip.compress(content.getvalue()))
        TABLE.y.to_csv(tmp_path / "labels.csv", index=False)
        options = ["--transpose", "--labels", tmp_path / "labels.csv"]
    result = run_select(path, *options, "--target", "y", "--output", tmp_path / "output.csv")
    assert len(result["features"]) == 4
    expected = TABLE[["x2", "y"]].to_csv(index=False)
    assert (tmp_path / "output.csv").read_text() == expected
    (result_path := tmp_path / "result.json").write_text(json.dumps(result))
    assert cli("apply", result_path, path, *options)[1] == expected
    flags = ["--target", "y", "--recipe", "relevant", "--folds", 2, "--repeats", 1]
    status, stdout, stderr = cli("compare", path, *options, *flags, "--format", "csv")
    assert (status, "relevant" in stdout) == (0, True), stderr


def test_feather_from_polars_keeps_text_and_categories(run_select, tmp_path):
    pl = pytest.importorskip("polars")
    words = np.array(["no", "yes"])[LABELS].tolist()
    frame = pl.DataFrame({"text": words, "y": pl.Series(words, dtype=pl.Categorical)})
    frame.write_ipc(path := tmp_path / "t.arrow")
    run_select(path, "--target", "y", "--output", tmp_path / "output.csv")
    assert pd.read_csv(tmp_path / "output.csv").to_dict("list") == {"text": words, "y": words}


def test_json_lines_that_quote_all_numbers_hold_numbers(read_file):
    content = TABLE.astype(str).to_json(orient="records", lines=True)
    np.testing.assert_array_equal(read_file(content, "t.ndjson").X, COUNTS)


def test_json_lines_keep_their_values(read_file):
    dataset = read_file(
        '\ufeff{"y": 1, "dose": 1.5, "id": 12345678901234567891, "zip": "007", "n": NaN}\r\n\n'
        '{"dose": "NA", "y": 0, "id": 1, "zip": "010", "n": 2, "at": "2024-01-31T10:00+02:00"}',
        "t.jsonl",
    )
    np.testing.assert_array_equal(dataset.X[["dose", "n"]], [[1.5, np.nan], [np.nan, 2]])
    assert dataset.X.zip.tolist() == ["007", "010"]
    assert dataset.sheet.select(["id", "at"]).to_pydict() == {
        "id": ["12345678901234567891", "1"],
        "at": [None, "2024-01-31T10:00+02:00"],
    }


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("t.jsonl", '{"y": 1}\n{"y": 2', "line 2 must be one JSON object"),
        ("t.jsonl", '[{"y": 1}]', "line 1 must be one JSON object"),
        ("t.jsonl", '{"y": 1, "y": 2}', "repeated key 'y'"),
        ("t.jsonl", "", "no table"),
        ("t.mtx", MATRIX_MARKET.replace("1.5", "1,5"), "line 4 .*'1 1 1,5'"),
        ("t.mtx", MATRIX_MARKET.replace("1.5", "1.5D3"), "line 4 "),
        ("t.mtx", MATRIX_MARKET.replace("1.5", "1 500"), "line 4 "),
        ("t.mtx", MATRIX_MARKET.replace("real", "integer"), "line 4 "),
        ("t.mtx", MATRIX_MARKET.replace("real", "complex"), "not 'complex'"),
        ("t.mtx", MATRIX_MARKET.removesuffix("2 2 3\n"), "cannot be read as Matrix Market"),
        ("t.mat", "MATLAB 7.3 MAT-file".ljust(124) + "\0\2IM", r"v7\.3.*'-v7'"),
        ("t.mat", "x,y\n" * 50, "cannot be read as a MATLAB file"),
        ("t.feather", "x,y\n" * 50, "cannot be read as Feather"),
    ],
    ids=lambda value: value[-20:],
)
def test_invalid_content_is_an_error_that_names_the_cause(read_file, name, content, message):
    with pytest.raises(InputError, match=message):
        read_file(content, name)


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        (MATRIX_MARKET, [[1.5, 0], [0, 3]]),
        ("%%MatrixMarket matrix coordinate pattern symmetric\n2 2 1\n2 1", [[0, 1], [1, 0]]),
        ("%%MatrixMarket matrix array real general\n2 2\n1\n2\n3\n-4E1\n", [[1, 3], [2, -40]]),
    ],
    ids=["coordinate", "pattern", "array"],
)
def test_matrix_market_layouts(read_file, tmp_path, content, expected):
    (labels := tmp_path / "labels.csv").write_text("y\na\nb\n")
    X = read_file(content, "t.mtx", labels=labels).X
    assert X.to_numpy().tolist() == expected
    assert isinstance(X.x0.dtype, pd.SparseDtype) == ("coordinate" in content)
    with pytest.raises(InputError, match="no ids to join on"):
        read_file(content, "t.mtx", labels=labels, id="barcode")


def test_matlab_sparse_matrix_with_a_cell_array_of_labels(read_file, tmp_path):
    labels = np.array(["no", "yes"], object)[LABELS]
    scipy.io.savemat(tmp_path / "t.mat", {"X": sparse.csc_array(COUNTS * 1.0), "Y": labels})
    dataset = read_file(None, "t.mat", target="Y")
    np.testing.assert_array_equal(dataset.X.sparse.to_dense(), COUNTS)
    assert dataset.y.y.tolist() == labels.tolist()
    scipy.io.savemat(tmp_path / "t.mat", {"fea": COUNTS, "gnd": LABELS})
    with pytest.raises(InputError, match="found 'fea', 'gnd'"):
        read_file(None, "t.mat")


@pytest.mark.parametrize("dtype", ["float64", "float32", "Float64", "category", "object"])
@pytest.mark.parametrize("positive", [0, 0.0, "0", "0.0"])
def test_whole_float_labels_are_integers(dtype, positive):
    y = pd.Series([1.0, 0.0, 1.0], name="y").astype(dtype)
    target = read_target([y], "auto", positive)
    assert (list(map(str, target.labels)), target.positive) == (["1", "0"], 1)
    assert read_target([y, y.rename("z")], "several", positive).labels == ["y = 0", "z = 0"]


def test_reason_names_whole_and_fractional_labels():
    for y, expected in [(TABLE.y * 1.0, "y = 1"), (TABLE.y / 2, "y = 0.5")]:
        result = recipe("relevant", random_state=0).fit(TABLE[["x2"]], y).result_
        assert result.columns["reason"][0].replace(";", " ").split()[2:5] == expected.split()


def test_zero_and_missing_weights_are_counted_separately(tmp_path, notices):
    (path := tmp_path / "t.csv").write_text("x,w,y\n1,0,a\n2,0,b\n3,,a\n4,2,b\n5,1,a\n")
    dataset = read_dataset(path, ["y"], FileOptions(), notices.append, weight="w")
    assert dataset.X.x.tolist() == [4, 5]
    assert notices == [
        "1 of 5 rows have no w and are left out.",
        "2 of 5 rows have w = 0 and are left out.",
    ]
