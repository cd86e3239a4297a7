import csv
import io
import json

import pandas as pd
import pytest

from fsframe import recipe


@pytest.fixture
def file(table, tmp_path):
    X, y = table
    X.assign(label=y).to_csv(tmp_path / "table.csv", index=False)
    return tmp_path / "table.csv"


def test_formats_agree_with_python_and_the_seed_is_0(cli, file, table):
    expected = recipe("boruta", random_state=0).fit(*table).result_
    command = ("select", file, "--target", "label", "--recipe", "boruta")
    document = json.loads(cli(*command, "--format", "json")[1])
    assert document["selected"] == ["a", "b"]
    assert [row["score"] for row in document["features"]] == expected.columns["score"]
    assert cli(*command, "--format", "names") == (0, "a\nb\n", "")
    printed = pd.read_csv(io.StringIO(cli(*command, "--format", "csv")[1]))
    assert printed.decision.tolist() == expected.columns["decision"]
    assert expected.summary() in cli(*command)[1]


def test_set_drop_and_keep(cli, file):
    overrides = ("--set", "stop=top_k", "--set", "stop.k=1", "--set", "importance__splits=random")
    flags = ("--drop", "a", "--keep", "N0", "--format", "names")
    assert cli("select", file, "--target", "label", *overrides, *flags)[1] == "n0\nb\n"


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--target", "lable"], "did you mean 'label'"),
        (["--target", "label", "--recipe", "nope.toml"], "nope.toml"),
        (["--target", "label", "--set", "importance.n_trees=-1"], "importance.n_trees"),
        (["--target", "label", "--set", "oops"], "PATH=VALUE"),
        (["--target", "label", "--keep", "label"], "--keep"),
        (["--target", "label", "--output", "no/such/path.csv"], "no such directory"),
        (["--target", "label", "--set", "stop.margin=inf"], "stop.margin: must be finite"),
        (["--target", "label", "--group-by", "a", "--group-by", "b"], "--group-by is given 2"),
        (["--target", "label", "--header", "--no-header"], "--no-header is given 2"),
        (["--target", "label", "--set", "stop.fdr=0.1", "--set", "stop__fdr=0.2"], "stop.fdr"),
        (["--target", "label", "--weight", "label"], "the weight"),
        (["--target", "label", "--weight", "a"], "negative"),
        (["--target", "label", "--feature-group", "a,b"], "NAME=COL,COL"),
        (["--target", "label", "--feature-group", "g=a,lable"], "--feature-group"),
    ],
)
def test_user_error_prints_one_line_and_exits_with_2(cli, file, flags, message):
    status, out, err = cli("select", file, *flags)
    assert (status, out, err.count("\n")) == (2, "", 1)
    assert message in err


def test_weights_and_feature_groups_agree_with_python(cli, table, tmp_path):
    X, y = table
    weights = pd.Series(range(200)) % 4
    X.assign(label=y, w=weights).to_csv(file := tmp_path / "t.csv", index=False)
    flags = ["--weight", "W", "--feature-group", "g=A, n0", "--feature-group", "g=n1"]
    _, out, err = cli("select", file, "--target", "label", *flags, "--format", "json")
    selector = recipe("relevant", random_state=0, feature_groups={"g": ["a", "n0", "n1"]})
    expected = selector.fit(X, y, sample_weight=weights).result_
    assert [row["score"] for row in json.loads(out)["features"]] == expected.columns["score"]
    assert {"a", "n0", "n1"} <= set(json.loads(out)["selected"])
    assert "50 of 200 rows have w = 0" in err


def test_names_are_not_interpreted_as_markup_or_formulas(cli, table, tmp_path):
    X, y = table
    X.rename(columns={"a": "=1+1", "b": "[bold]x[/]"}).assign(label=y).to_parquet(
        tmp_path / "t.parquet"
    )
    command = ("select", tmp_path / "t.parquet", "--target", "label")
    assert "[bold]x[/]" in cli(*command)[1]
    rows = csv.reader(io.StringIO(cli(*command, "--format", "csv")[1]))
    assert "'=1+1" in [row[0] for row in rows]


def test_recipes_are_listed_and_printed(cli):
    assert "boruta" in cli("recipes")[1]
    assert cli("recipes", "boruta")[1] == recipe("boruta").to_recipe()


@pytest.mark.parametrize("name", ["out.csv", "out.tsv.gz", "out.parquet", "out.xlsx"])
def test_output_preserves_values(cli, table, tmp_path, name):
    X, y = table
    X.assign(code="007", label=y).to_csv(source := tmp_path / "in.csv", index=False)
    path = tmp_path / name
    assert cli("select", source, "--target", "label", "--keep", "code", "--output", path)[0] == 0
    if path.suffix == ".parquet":
        written = pd.read_parquet(path)
    elif path.suffix == ".xlsx":
        written = pd.read_excel(path, dtype={"code": str}, engine="calamine")
    else:
        written = pd.read_csv(path, sep=None, engine="python", dtype={"code": str})
    pd.testing.assert_frame_equal(written, X[["a", "b"]].assign(code="007", label=y))


def test_output_never_replaces_the_input(cli, file, tmp_path):
    before = file.read_bytes()
    (link := tmp_path / "link.csv").symlink_to(file)
    assert cli("select", file, "--target", "label", "--output", link)[0] == 2
    assert file.read_bytes() == before


def test_apply_subsets_new_data_and_reports_missing_columns(cli, file, tmp_path):
    saved = tmp_path / "r.json"
    saved.write_text(cli("select", file, "--target", "label", "--format", "json")[1])
    (new := tmp_path / "new.csv").write_text("b,other,a\n007,x,1.50\n")
    assert cli("apply", saved, new) == (0, "a,b\n1.50,007\n", "")
    new.write_text("a,b\n2E400,1.5\n1E5,2\n")
    assert cli("apply", saved, new, "--output", tmp_path / "o.parquet")[0] == 0
    expected = {"a": ["2E400", "1E5"], "b": [1.5, 2]}
    assert pd.read_parquet(tmp_path / "o.parquet").to_dict("list") == expected
    new.write_text("B,a,Label\n1,2,3\n")
    assert cli("apply", saved, new)[1] == "a,B,Label\n2,1,3\n"
    new.write_text("gene,S1,S2\na,1,2\nb,3,4\n")
    (labels := tmp_path / "labels.csv").write_text("id,label\nS2,yes\n")
    joined = cli("apply", saved, new, "--transpose", "--labels", labels, "--id", "id")
    assert joined[1] == "id,a,b,label\nS2,2,4,yes\n"
    new.write_text("b,other\n1,x\n")
    status, _, err = cli("apply", saved, new)
    assert status == 2
    assert "lacks 1 selected column(s): 'a'" in err


def test_dropped_column_may_have_an_undetermined_level_order(cli, table, tmp_path):
    X, y = table
    for level in "bc":
        column = pd.Categorical([level] * len(X), ["a", level], ordered=True)
        X.assign(o=column, y=y).to_parquet(tmp_path / f"{level}.parquet")
    assert "do not determine" in cli("select", tmp_path, "--target", "y")[2]
    assert cli("select", tmp_path, "--target", "y", "--drop", "o")[0] == 0
