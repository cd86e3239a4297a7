"""Each variant of a file gives the expected table, or an error that names the flag to use."""

import csv
import gzip
import json
import zipfile

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from fsframe import InputError
from fsframe.inputs.files.dataset import read_dataset
from fsframe.inputs.files.options import FileOptions

EXPECTED = pd.DataFrame(
    {
        "dose": [1.5, 1234.25, np.nan, -0.5] * 8,
        "name": ["Roe, J.", "Öz", "Li", np.nan] * 8,
        "seen": pd.to_datetime(["2024-01-31", "2024-02-01", "2023-12-25", "2024-03-04"] * 8),
        "y": ["yes", "no"] * 16,
    }
)
HEADER = "dose,name,seen,y\n"
ROWS = (
    '1.5,"Roe, J.",2024-01-31,yes\n1234.25,Öz,2024-02-01,no\n'
    ",Li,2023-12-25,yes\n-0.5,,2024-03-04,no\n" * 8
)
TEXT = HEADER + ROWS
GERMAN = (
    "dose;name;seen;y\n" + "1,5;Roe, J.;31.01.2024;yes\n1.234,25;Öz;01.02.2024;no\n"
    ";Li;25.12.2023;yes\n-0,5;;04.03.2024;no\n" * 8
)

VARIANTS = {
    "clean": TEXT,
    "byte-order mark and CRLF": "\ufeff" + TEXT.replace("\n", "\r\n"),
    "title": "Trial 7, site B\n\n" + TEXT,
    "padded title and empty rows": "Trial 7,,,\n,,,\n" + HEADER + "\n" + ROWS + ",,,\n  \n",
    "spaces": TEXT.replace(",", ", ").replace(",  J", ", J"),
    "markers": TEXT.replace("\n,", "\n?,").replace(",,", ",NA,"),
    "german": GERMAN,
    "tabs": GERMAN.replace(";", "\t"),
    "trailing minus": TEXT.replace("-0.5", "0.50-"),
    "money": TEXT.replace("1234.25", '"$1,234.25"').replace("-0.5", "($0.50)"),
    "letter case": TEXT.replace(",y\n", ",Y \n"),
    "trailing delimiter": HEADER + ROWS.replace("\n", ",\n"),
    "comments": "# a, b, c\n# made by hand\n" + TEXT,
    "units": HEADER + "mg,,date,\n" + ROWS,
    "questions": HEADER + '1. How much?,Who?,"When, exactly?",Well?\n{a},{b},{c},{d}\n' + ROWS,
    "two files joined": HEADER + ROWS[: len(ROWS) // 2] + HEADER + ROWS[: len(ROWS) // 2],
    "total": TEXT + "9882,Grand Total,,\n",
    "mean and total": TEXT + "411.75,Mean,,\n594,SD,,\n9882,TOTAL:,,\n",
    "total without a name": TEXT + "9882,,,\n",
    "total in another language": GERMAN + "9.882,00;Yhteensä;;\n",
    "subtotals": HEADER + (ROWS[: len(ROWS) // 2] + "4941,Subtotal,,\n") * 2 + "9882,Total,,\n",
    "total on top": HEADER + "9882,Total,,\n" + ROWS,
    "end marker": TEXT + "\n(32 rows)\nEND\n\x1a",
    "padded note": TEXT + ",,,\nSource: our trial,,,\n",
    "carriage returns": (TEXT + "END\n").replace("\n", "\r"),
    "row names": HEADER + "".join(f"{i},{line}\n" for i, line in enumerate(ROWS.splitlines())),
}


@pytest.fixture
def read_file(tmp_path):
    def read_file(content, name="table.csv", target="y", **options):
        if content is not None:
            (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        read_file.notices = []
        dataset = read_dataset(
            tmp_path / name, target, FileOptions(**options), read_file.notices.append
        )
        return dataset.X.assign(y=dataset.y).reset_index(drop=True)

    return read_file


def assert_expected(frame):
    pd.testing.assert_frame_equal(frame, EXPECTED, check_dtype=False, check_categorical=False)


@pytest.mark.parametrize("variant", VARIANTS)
def test_text_variants(read_file, variant):
    assert_expected(read_file(VARIANTS[variant]))


def test_other_formats(read_file, tmp_path):
    assert_expected(read_file(gzip.compress(TEXT.encode()), "table.csv.gz"))
    EXPECTED.iloc[::-1].iloc[::-1].set_axis([*range(31), 99]).to_parquet(tmp_path / "t.parquet")
    assert_expected(read_file(None, "t.parquet"))
    EXPECTED.to_excel(tmp_path / "t.xlsx", startrow=2, startcol=1, index=False)
    assert_expected(read_file(None, "t.xlsx"))
    np.savez(tmp_path / "t.npz", X=np.eye(2), y=[[3], [4]])
    assert read_file(None, "t.npz").to_dict("list") == {"x0": [1, 0], "x1": [0, 1], "y": [3, 4]}
    arff = "@relation r\n@attribute a numeric\n@attribute y {'p q',r}\n@data\n?,'p q'\n2,r\n3,?\n"
    assert read_file(arff, "t.arff").fillna({"a": 0}).to_dict("list") == {
        "a": [0, 2],
        "y": ["p q", "r"],
    }
    assert read_file.notices == ["1 of 3 rows have no y and are left out."]


@pytest.mark.parametrize(
    ("content", "flag", "options"),
    [
        (TEXT.encode("cp1252"), "--encoding", {"encoding": "cp1252"}),
        (TEXT.encode("utf-16"), "--encoding", {"encoding": "utf-16"}),
        (TEXT.replace("\n,Li", "\nlost,Li", 1), "--missing 'lost'", {"missing": ["lost"]}),
    ],
)
def test_error_names_the_flag_that_resolves_it(read_file, content, flag, options):
    with pytest.raises(InputError, match=flag):
        read_file(content)
    assert_expected(read_file(content, **options))


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("1,2,a\n3,4,b\n5,6,a\n", "--no-header"),
        ("x;y\n1,234;a\n987;b\n", "--decimal"),
        ("d,y\n01/02/2024,a\n03/04/2024,b\n", "--date-format"),
        ("x,x,y\n1,2,a\n3,4,b\n", "--rename-duplicates"),
        (TEXT + "1.5,cut sho", "line 34 does not have 4 cells.*--skip-footer"),
        ("x,z,y\n1,inf,a\n-inf,2,b\n", "(?s)column 'x', row 2.*column 'z', row 1"),
        ('"' + TEXT.replace('"', ""), "quote in line 1 "),
        (HEADER, "no rows"),
        ("", "no table"),
    ],
)
def test_ambiguous_or_malformed_content_raises(read_file, content, message):
    with pytest.raises(InputError, match=message):
        read_file(content)


def test_multiple_sheets_require_the_sheet_option(read_file, tmp_path):
    with pd.ExcelWriter(tmp_path / "t.xlsx") as book:
        for sheet in ("one", "two"):
            pd.DataFrame({sheet: [1, 2], "y": [3, 4]}).to_excel(book, sheet_name=sheet, index=False)
    with pytest.raises(InputError, match="--sheet"):
        read_file(None, "t.xlsx")
    assert list(read_file(None, "t.xlsx", sheet="two")) == ["two", "y"]


@pytest.mark.parametrize("corner", ["gene\t", "\t", ""])
def test_genes_as_rows_with_labels_in_a_second_file(read_file, tmp_path, corner):
    (labels := tmp_path / "labels.csv").write_text("age,sample,y\n50,S3,c\n60,S1,a\n70,S9,z\n")
    genes = f"{corner}S1\tS2\tS3\nTP53\t1\t2\t3\nMYC\t4\t5\t6\nMYC\t7\t8\t9\n"
    frame = read_file(genes, transpose=True, labels=labels, id="sample", rename_duplicates=True)
    expected = {"TP53": [1, 3], "MYC": [4, 6], "MYC (2)": [7, 9], "y": ["a", "c"]}
    assert frame.to_dict("list") == expected
    assert ["'S2'" in read_file.notices[0], "'S9'" in read_file.notices[1]] == [True, True]


def test_pandas_index_is_row_names_or_dropped(read_file, tmp_path):
    (labels := tmp_path / "labels.csv").write_text(",sample,y\n0,S2,b\n1,S1,a\n")
    genes = pd.DataFrame({"S1": [1, 2], "S2": [3.5, 4]}, pd.Index(["TP53", "MYC"], name="gene"))
    expected = {"TP53": [1, 3.5], "MYC": [2, 4], "y": ["a", "b"]}
    genes.to_parquet(tmp_path / "t.parquet")
    assert read_file(None, "t.parquet", transpose=True, labels=labels).to_dict("list") == expected
    genes.T.reset_index().set_axis([7, 3]).to_parquet(tmp_path / "t.parquet", index=True)
    assert read_file(None, "t.parquet", labels=labels).to_dict("list") == expected


def test_schema_reports_every_failure_and_executes_no_code(cli, tmp_path):
    (tmp_path / "t.csv").write_text("age,zip,y\n30,007,a\n-1,008,b\n2.5,009,a\n")
    (schema := tmp_path / "schema.yaml").write_text(
        "columns:\n  age: {dtype: int64, checks: {greater_than: 0}}\n"
        "  zip: {dtype: str, checks: {isin: ['007', '008']}}\n"
    )
    status, _, err = cli("select", tmp_path / "t.csv", "--target", "y", "--schema", schema)
    assert status == 2
    assert all(text in err for text in ["3 check", "'age', row 2", "'age', row 3", "'zip', row 3"])
    schema.write_text(f"!!python/object/apply:os.mkdir [{tmp_path / 'ran'}]")
    assert cli("select", tmp_path / "t.csv", "--target", "y", "--schema", schema)[0] == 2
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize(
    ("command", "n_columns", "selected"),
    [
        ("titanic.csv --target Survived", 11, {"Sex", "Pclass", "Fare"}),
        ("winequality-red.csv --target quality", 11, {"alcohol", "sulphates", "volatile acidity"}),
        ("bank-additional.csv --target y", 20, {"duration"}),
        ("breast-cancer-wisconsin.data --no-header --target 11", 10, {"7"}),
        ("credit.g.arff --target class", 20, {"checking_status", "duration"}),
        ("ENB2012_data.xlsx --target Y1 --drop Y2", 8, {"X1", "X7"}),
    ],
)
def test_published_files(cli, data_folder, command, n_columns, selected):
    name, *flags = command.split()
    document = json.loads(cli("select", data_folder / "raw" / name, *flags, "--format", "json")[1])
    assert len(document["features"]) == n_columns
    assert selected <= set(document["selected"]) - {"Name"}
    assert (document["task"] == "regression") == name.startswith("ENB")


def test_near_duplicate_levels_are_reported(read_file):
    assert read_file("x,y\n1,Köln\n2,Ko\u0308ln\n3,köln.\n−4,no\n").x.tolist() == [1, 2, 3, -4]
    assert read_file.notices == ["In column 'y', 'Köln', 'köln.' are read as different values."]


def test_a_very_wide_file(read_file):
    frame = pd.DataFrame(np.random.default_rng(0).random((3, 12_000))).add_prefix("gene ")
    assert read_file(frame.assign(y=[0, 1, 0]).to_csv(index=False)).iloc[:, :-1].equals(frame)


def test_numbers_may_be_the_names_of_columns(read_file):
    spectra = pd.DataFrame(np.random.default_rng(0).random((5, 300)), columns=range(400, 700))
    assert read_file(spectra.assign(y=1).to_csv(index=False)).shape == (5, 301)
    assert len(read_file("0,1,2\n" + "0,1,2\n2,1,0\n" * 3, target="2")) == 6


def test_na_may_be_a_class(read_file):
    assert len(read_file("x,y\n1,NA\n2,EU\n3,AS\n")) == 2
    assert "--text 'y'" in read_file.notices[0]
    assert read_file("x,y\n1,NA\n2,EU\n3,\n", text=["y"]).y.tolist() == ["NA", "EU"]


@pytest.mark.parametrize("suffix", ["gz", "bz2", "xz", "zip", "GZ"])
def test_compressed_text_is_read_and_truncation_raises(tmp_path, suffix):
    EXPECTED.to_csv(file := tmp_path / f"table.csv.{suffix}", index=False)
    assert read_dataset(file, ["y"], FileOptions(), print).y["y"].tolist() == EXPECTED.y.tolist()
    file.write_bytes(file.read_bytes()[:40])
    with pytest.raises(InputError, match=file.name):
        read_dataset(file, "y", FileOptions(), print)


@pytest.mark.parametrize(
    ("variant", "counts"),
    [("title", [1]), ("questions", [2]), ("subtotals", [3]), ("padded note", [1, 1])],
)
def test_skipped_rows_are_counted_in_text_and_workbook(read_file, tmp_path, variant, counts):
    read_file(VARIANTS[variant])
    assert [int(notice.split()[0]) for notice in read_file.notices] == counts
    rows = [dict(enumerate(row)) for row in csv.reader(VARIANTS[variant].splitlines())]
    pd.DataFrame(rows).to_excel(tmp_path / "t.xlsx", header=False, index=False)
    assert_expected(read_file(None, "t.xlsx"))
    assert int(read_file.notices[-1].split()[0]) == counts[-1]


def test_header_and_footer_options_override_detection(read_file):
    text = "shop,sold,y\n" + "".join(f"s{i},{i},{i}\n" for i in range(30)) + "Total,435,435\n"
    assert len(read_file(text)) == 30
    assert "Total" in read_file.notices[0]
    assert [len(read_file(text, skip_footer=n)) for n in (0, 1, 3)] == [31, 30, 28]
    survey = "a,y\nResponse,Response\n" + "yes,no\nno,yes\n" * 15
    assert len(read_file(survey)) == 30
    assert [len(read_file(survey, header_rows=n)) for n in (1, 2, 4)] == [31, 30, 28]
    assert_expected(read_file(HEADER + "# batch 1\n" + ROWS, header_rows=2))
    assert_expected(read_file("a,b,c,d\n" + TEXT + "1.5,cut sho", skip_rows=1, skip_footer=1))
    assert read_file("y,,,\n" + "1,2,3,4\n2,3,4,5\n" * 3, skip_rows=0).columns[0] == "column 2"


def test_rows_that_only_resemble_totals_or_headers_are_data(read_file):
    operations = "kind,y\n" + "partial,1\nTotal,0\n" * 20
    assert len(read_file(operations)) == 40
    assert len(read_file("film,y\n" + "Up,1\nJaws,-1\n" * 20 + "Heat,1\nTotal Recall,1\n")) == 42
    assert len(read_file("name,kind,y\nAl,rare,1\n" + "Bo,a,0\nCy,b,1\n" * 20)) == 41
    assert len(read_file("1,,,,0\n2,,,,1\n" + "1,2,3,4,0\n" * 20, header=False, target="5")) == 22
    assert read_file.notices == []


@pytest.mark.parametrize("delimiter", ",\t")
@pytest.mark.parametrize(
    "notes",
    [
        {70: '"big'},
        {3: '"big'},
        {70: '"big', 90: '"small'},
        {70: '"big', 90: '5"'},
        {97: '"', 98: '"'},
    ],
)
def test_unmatched_quote_does_not_merge_rows(read_file, delimiter, notes):
    text = "x,y,note\n" + "".join(f"{i},{i % 2},{notes.get(i, 'ok')}\n" for i in range(100)).strip()
    with pytest.raises(InputError, match=f"quote in line {min(notes) + 2} .*--quote none"):
        read_file(text.replace(",", delimiter))
    assert read_file(text.replace(",", delimiter), quote="none").x.tolist() == list(range(100))


@given(
    notes=st.lists(st.text("ab ,;|\t\"'\n", max_size=8).map("a{}b".format), min_size=5, max_size=9),
    delimiter=st.sampled_from(",;|\t"),
)
def test_any_text_between_any_delimiters(tmp_path_factory, notes, delimiter):
    frame = pd.DataFrame({"x": range(len(notes)), "note": notes, "y": 0.5})
    frame.to_csv(file := tmp_path_factory.getbasetemp() / "any.csv", sep=delimiter, index=False)
    dataset = read_dataset(file, ["y"], FileOptions(quote='"'), print)
    assert dataset.sheet.table["note"].to_pylist() == notes


def test_workbook_rows_and_columns_count_from_a1(read_file, tmp_path):
    EXPECTED.to_excel(tmp_path / "t.xlsx", startrow=2, startcol=1, index=False)
    frame = read_file(None, "t.xlsx", target="5", skip_rows=3, header=False)
    assert frame["2"].equals(EXPECTED.dose)


def test_zip_with_multiple_tables_requires_member(read_file, tmp_path):
    def write_archive(*names):
        with zipfile.ZipFile(tmp_path / "t.zip", "w") as archive:
            for name in names:
                archive.writestr(name, TEXT if name.endswith("/a.csv") else "")

    write_archive("README.txt", "data/", "data/a.csv", "__MACOSX/data/._a.csv")
    assert_expected(read_file(None, "t.zip"))
    write_archive("b.csv", "data/a.csv")
    with pytest.raises(InputError, match=r"'b\.csv', 'data/a\.csv'.*--member"):
        read_file(None, "t.zip")
    assert_expected(read_file(None, "t.zip", member="data/a.csv"))
    write_archive()
    with pytest.raises(InputError, match="no table"):
        read_file(None, "t.zip")


def test_numbered_names_avoid_those_in_use(read_file):
    frame = read_file("a,a,a (2),y\n1,2,3,4\n5,6,7,8\n", rename_duplicates=True)
    assert frame.iloc[0].to_dict() == {"a": 1, "a (3)": 2, "a (2)": 3, "y": 4}


def test_one_column_cannot_be_transposed(read_file):
    with pytest.raises(InputError, match="--transpose needs"):
        read_file("gene\nTP53\nMYC\n", transpose=True)
