"""Partitioned tables through `Selector` and the commands."""

import datetime

import dask.dataframe as dd
import numpy as np
import pandas as pd
import polars as pl
import pyarrow.dataset as ds
import pyarrow.parquet as pq
import pytest

from fsframe import InputError, Result, Selector, recipe
from fsframe.inputs.files.options import FileOptions
from fsframe.inputs.streams import file_tables

N = 9000


def test_small_table_matches_the_in_memory_result(frame, tmp_path, write):
    frame = frame[:600].assign(label=lambda f: f.c.mask(f.row < 300))
    complete = frame.dropna()
    expected = Selector(random_state=0).fit(complete.drop(columns="label"), complete.label).result_
    path = write(frame, tmp_path)
    for source in (
        path,
        ds.dataset(path),
        pl.scan_parquet(path),
        dd.read_parquet(path),
    ):
        result = Selector(random_state=0).fit(source, "label").result_
        assert result.notices.pop(0).startswith(f"{600 - len(complete)} of 600 rows have no label")
        assert result.study.pop("left_out") == 600 - len(complete)
        assert result == expected


@pytest.mark.parametrize("design", [{}, {"adjust_for": "b", "stratify_by": "site"}])
def test_default_recipe_streams_all_rows_in_any_order(frame, tmp_path, write, design):
    frame = frame.assign(site=frame.row % 3, c=frame.c + 0.12 * frame.label)
    selector = Selector(random_state=0, **design)
    expected = selector.fit(frame.drop(columns="label"), frame.label).result_.to_frame()
    result = selector.fit(write(frame, tmp_path / "parts"), "label").result_
    assert (result.n_rows, result.selected) == (N, ["a", "b", "c"])
    np.testing.assert_allclose(result.to_frame().effect[2:], expected.effect[2:], atol=0.005)
    frame.to_parquet(tmp_path / "hive", partition_cols=["label"])
    by_label = selector.fit(tmp_path / "hive", "label")
    np.testing.assert_allclose(by_label.scores_, result.columns["score"], rtol=1e-4)


def test_each_pass_reports_progress(frame, tmp_path, write, monkeypatch, capsys):
    monkeypatch.setattr("fsframe.runtime.progress.DISPLAY_DELAY", 0)
    monkeypatch.setattr("fsframe.runtime.progress.LINE_INTERVAL", 0)
    Selector(verbose=1).fit(write(frame, tmp_path), "label")
    lines = capsys.readouterr().err.splitlines()
    assert "Reading 9 of 9 columns: 5,500 rows (33%)" in lines
    assert sum("9,000 rows" in line for line in lines) >= 3


def test_hive_keys_are_columns_and_files_sort_naturally(tmp_path, cli):
    for k in range(11):
        directory = tmp_path / "t" / f"license_no={k:03}" / f"_at={k}" / "place=a%2Fb"
        directory.mkdir(parents=True)
        pd.DataFrame({"a": [k, k], "y": [0, 1]}).to_parquet(directory / f"{k}.parquet")
    (tmp_path / "t" / "README.md").write_text("Eleven parts")
    files = file_tables.find_files([tmp_path / "t"])
    table = file_tables.open_table(files, FileOptions()).read_table(print)
    expected = {"a": 10, "y": 1, "license_no": "010", "_at": 10, "place": "a/b"}
    assert table.to_pylist()[-1] == expected
    assert len(table) == 22
    (tmp_path / "t" / "more.csv").write_text("a,y\n1,2\n")
    assert "more.csv is no Parquet file" in cli("select", tmp_path / "t", "--target", "y")[2]


def test_non_streaming_recipe_reports_its_sample(frame, tmp_path, write, monkeypatch):
    monkeypatch.setenv("FSFRAME_MAX_CELLS", str(4000 * 9))
    result = recipe("mrmr", stop__k=2).fit(write(frame, tmp_path), "label").result_
    assert result.selected == ["a", "b"]
    assert result.n_rows == pytest.approx(4000, abs=200)
    assert f"a sample of {result.n_rows} of the {N} rows" in result.notices[0]


def test_transform_stays_lazy(frame, tmp_path, write):
    directory = write(frame, tmp_path)
    selector = recipe("mrmr", stop__k=2).fit(directory, "label")
    result, dataset = Result.from_json(selector.result_.to_json()), ds.dataset(directory)
    for source, collect in [
        (dataset, lambda lazy: lazy.to_table().to_pandas()),
        (pl.scan_parquet(directory), lambda lazy: lazy.collect().to_pandas()),
        (dd.read_parquet(directory), lambda lazy: lazy.compute().reset_index(drop=True)),
    ]:
        for reduced in selector.transform(source), result.transform(source):
            assert type(reduced) is type(source)
            pd.testing.assert_frame_equal(collect(reduced), frame[["a", "b"]])
    assert selector.transform(dataset.filter(ds.field("row") < 5)).to_table().shape == (5, 2)
    with pytest.raises(InputError, match="lacks 1 selected"):
        selector.transform(pl.scan_parquet(directory).drop("a"))


@pytest.mark.parametrize(
    ("arguments", "settings", "message"),
    [
        ([np.zeros(N)], {}, "y and sample_weight are names of its columns"),
        (["lable"], {}, "did you mean 'label'"),
        (["label", None, np.zeros(N)], {}, "name the subjects with group_by"),
        (["label"], {"cv": [([0], [1])]}, "splits name rows"),
    ],
)
def test_row_aligned_arguments_are_rejected(frame, tmp_path, write, arguments, settings, message):
    with pytest.raises(InputError, match=message):
        Selector(**settings).fit(ds.dataset(write(frame, tmp_path)), *arguments)


@pytest.mark.parametrize("suffix", ["csv", "parquet"])
def test_commands_write_values_unchanged(frame, tmp_path, write, cli, suffix):
    frame = frame.assign(
        code=np.where(frame.index == N - 1, "007", "7"),
        late=np.where(frame.index == N - 1, "2.5", "2"),
        day=datetime.date(2024, 1, 31),
    )
    directory, result_path = write(frame, tmp_path / "parts", suffix=suffix), tmp_path / "r.json"
    fit = [
        "--target",
        "LABEL",
        "--recipe",
        "mrmr",
        "--set",
        "stop.k=2",
        "--drop",
        "c",
        "--format=json",
    ]
    status, out, _ = cli("select", directory, *fit, "--output", tmp_path / "o.csv.gz")
    result_path.write_text(out)
    assert (status, Result.load(result_path).selected) == (0, ["a", "b"])
    written = pd.read_csv(tmp_path / "o.csv.gz", dtype={"a": "f4", "b": "f4"})
    pd.testing.assert_frame_equal(written, frame[["a", "b", "label"]])

    keep = ["--keep", "code", "--keep", "late", "--keep", "day"]
    files = sorted(directory.iterdir())
    assert cli("apply", result_path, *files, *keep, "--output", tmp_path / "o.parquet")[0] == 0
    printed = cli("apply", result_path, directory / f"*.{suffix}", *keep)[1]
    single_file = write(frame, tmp_path / "one", 1, suffix) / f"0.{suffix}"
    with pytest.MonkeyPatch.context() as patch:
        patch.delenv("FSFRAME_MAX_CELLS")
        for source in single_file, directory:
            assert cli("apply", result_path, source, *keep)[1] == printed
        cli("apply", result_path, single_file, *keep, "--output", tmp_path / "whole.parquet")
    assert pq.read_table(tmp_path / "o.parquet") == pq.read_table(tmp_path / "whole.parquet")
    assert "is an input" in cli("apply", result_path, directory, "--output", files[1])[2]


def test_error_in_last_partition_leaves_output_unchanged(frame, tmp_path, write, cli):
    directory, output = write(frame, tmp_path / "parts", suffix="csv"), tmp_path / "out.csv"
    selector = recipe("mrmr", stop__k=2).fit(frame[:99][["a", "b"]], frame.label[:99])
    selector.result_.save(tmp_path / "r.json")
    with (directory / "2.csv").open("a") as file:
        file.write("1,2\n" * 2)
    output.write_text("old")
    status, _, error = cli("apply", tmp_path / "r.json", directory, "--output", output)
    assert (status, output.read_text()) == (2, "old")
    assert "2.csv: line 3002" in error
