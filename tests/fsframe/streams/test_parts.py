"""Table formats, Parquet types, and files that change or do not belong to the table."""

import datetime
import json
import multiprocessing
import ntpath
import os

import dask.dataframe as dd
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.dataset as ds
import pyarrow.parquet as pq
import pytest
from deltalake import DeltaTable, write_deltalake

from fsframe import InputError, Selector
from fsframe.cli import main
from fsframe.inputs.columns import as_pandas, read_columns
from fsframe.inputs.files.formats import read_sheet
from fsframe.inputs.files.options import FileOptions
from fsframe.inputs.streams.file_tables import find_files, open_table
from fsframe.inputs.streams.lazy import as_partitioned_table
from fsframe.inputs.streams.partitions import discard_notice
from fsframe.inputs.streams.writing import write_partitioned_table

LEVELS = ["low", "mid", "high", "top"]
TIMESTAMPS = [datetime.datetime(9999, 12, 31), datetime.datetime(1, 1, 1, 0, 0, 0, 123456)]


@pytest.fixture(params=["streamed", "in memory"])
def _both_modes(request, monkeypatch):
    if request.param == "in memory":
        monkeypatch.delenv("FSFRAME_MAX_CELLS")


def fit_result(X, y="label"):
    return Selector(random_state=0, n_jobs=1).fit(X, y).result_


def read_table(source):
    return as_partitioned_table(source).read_table(discard_notice)


def run_select(capsys, path, *options):
    """Return the exit status, and stdout and stderr as one line."""
    status = 0
    try:
        main(["select", str(path), "--target", "label", *map(str, options)])
    except SystemExit as error:
        status = error.code or 0
    return status, " ".join("".join(capsys.readouterr()).split())


@pytest.mark.usefixtures("_both_modes")
@pytest.mark.parametrize("partition_by", [None, ["site", "day"]])
def test_delta_table_gives_its_current_rows(frame, tmp_path, capsys, partition_by):
    frame["site"] = np.array(["007", "a b/%20c", None])[frame.row % 3]
    frame["day"] = [datetime.date(2024, 1, 1 + row % 2) for row in frame.row]
    path, output_path = tmp_path / "my table", tmp_path / "output.parquet"
    for _ in range(2):
        write_deltalake(path, frame, mode="overwrite", partition_by=partition_by)
    DeltaTable(path).delete("row >= 5000")
    assert fit_result(path).n_rows == 5000

    options = ["--keep", "row", "--keep", "site", "--keep", "day", "--output", output_path]
    status, message = run_select(capsys, path, *options)
    assert status == 0, message
    output = pq.read_table(output_path).sort_by("row")
    expected = pa.table(frame[frame.row < 5000].sort_values("row")).select(output.column_names)
    assert output.to_pydict() == expected.to_pydict()


def test_delta_column_added_later_is_null_in_older_files(tmp_path):
    write_deltalake(tmp_path, pa.table({"a": [1]}))
    write_deltalake(tmp_path, pa.table({"a": [2], "b": ["x"]}), mode="append", schema_mode="merge")
    assert read_table(tmp_path).sort_by("a").to_pydict() == {"a": [1, 2], "b": [None, "x"]}


@pytest.mark.parametrize(
    ("configuration", "feature"),
    [
        ({"delta.enableDeletionVectors": "true"}, "deletion vectors"),
        ({"delta.columnMapping.mode": "name"}, "column mapping"),
    ],
)
def test_unsupported_delta_feature_is_an_error(tmp_path, configuration, feature):
    write_deltalake(tmp_path, pa.table({"a": [1]}), configuration=configuration)
    with pytest.raises(InputError, match=feature):
        read_table(tmp_path)


def test_output_never_overwrites_a_delta_file(frame, tmp_path, capsys):
    write_deltalake(tmp_path, frame)
    status, message = run_select(capsys, tmp_path, "--output", *tmp_path.glob("*.parquet"))
    assert status
    assert "is an input" in message


@pytest.mark.parametrize("path", [".", "table/k=1", "table/*/*.parquet"])
def test_path_above_or_inside_a_delta_table_is_an_error(tmp_path, path):
    write_deltalake(tmp_path / "table", pa.table({"a": [1], "k": [1]}), partition_by="k")
    with pytest.raises(InputError, match="table is a table in Delta format"):
        read_table(tmp_path / path)
    assert read_table(next(tmp_path.glob("table/*/*.parquet"))).num_rows == 1


@pytest.mark.parametrize(
    ("name", "log_path"),
    [
        ("Iceberg", "metadata/00001-ab.metadata.json"),
        ("Hudi", ".hoodie/hoodie.properties"),
        ("Paimon", "snapshot/snapshot-1"),
        ("Spark", "_spark_metadata/0"),
    ],
)
def test_other_table_format_is_an_error(frame, write, tmp_path, name, log_path):
    write(frame[:9], tmp_path / "data")
    (tmp_path / log_path).parent.mkdir()
    (tmp_path / log_path).write_text(json.dumps({}))
    for path in (tmp_path, tmp_path / "data"):
        with pytest.raises(InputError, match=name):
            read_table(path)


def test_dataset_that_lists_a_delta_directory_is_an_error(tmp_path):
    for value in (1, 2):
        write_deltalake(tmp_path, pa.table({"a": [value]}), mode="overwrite")
    with pytest.raises(InputError, match="Delta format"):
        read_table(ds.dataset(tmp_path))
    assert read_table(DeltaTable(tmp_path).to_pyarrow_dataset()).to_pydict() == {"a": [2]}


@pytest.mark.skipif(not hasattr(os, "fork"), reason="requires fork")
@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_delta_table_in_a_forked_child_names_spawn(tmp_path):
    write_deltalake(tmp_path, pa.table({"a": [1]}))
    with multiprocessing.get_context("fork").Pool(1) as pool:
        outcome = pool.apply_async(as_partitioned_table, [tmp_path])
        with pytest.raises(InputError, match="'spawn'"):
            outcome.get(timeout=60)


def test_streaming_output_is_read_if_its_files_are_listed(tmp_path):
    (tmp_path / "_spark_metadata").mkdir()
    for value in (1, 2):
        pq.write_table(pa.table({"a": [value]}), tmp_path / f"{value}.parquet")
    with pytest.raises(InputError, match="as a list"):
        read_table(tmp_path)
    assert read_table(sorted(tmp_path.iterdir())).to_pydict() == {"a": [1, 2]}


@pytest.fixture
def spark_directory(tmp_path):
    table = pa.table({"time": pa.array(TIMESTAMPS, pa.timestamp("us")), "a": [0, 1]})
    (tmp_path / "k=1").mkdir()
    path = tmp_path / "k=1" / "0.parquet"
    pq.write_table(table, path, use_deprecated_int96_timestamps=True, store_schema=False)
    return tmp_path


def test_int96_timestamps_do_not_overflow(spark_directory):
    dataset = ds.dataset(spark_directory, partitioning="hive")
    declared_schema = pa.schema({"time": pa.timestamp("us"), "a": pa.int64()})
    sources = [spark_directory, dataset, ds.dataset([dataset])]
    for source in [*sources, ds.dataset(spark_directory, schema=declared_schema)]:
        assert read_table(source)["time"].to_pylist() == TIMESTAMPS
    sheet = read_sheet(spark_directory / "k=1" / "0.parquet", FileOptions(), discard_notice)
    assert sheet.table["time"].to_pylist() == TIMESTAMPS
    filtered = dataset.filter(ds.field("time") > datetime.datetime(2000, 1, 1))
    assert read_table(filtered).to_pylist() == [{"time": TIMESTAMPS[0], "a": 0, "k": 1}]


@pytest.mark.parametrize(("unit", "microsecond"), [("s", 0), ("ms", 123000), ("us", 123456)])
def test_dataset_keeps_its_explicit_int96_unit(spark_directory, unit, microsecond):
    file_format = ds.ParquetFileFormat(coerce_int96_timestamp_unit=unit)
    dataset = ds.dataset(spark_directory, format=file_format)
    expected = [TIMESTAMPS[0], TIMESTAMPS[1].replace(microsecond=microsecond)]
    for source in (dataset, dataset.filter(ds.field("a") >= 0)):
        assert read_table(source)["time"].to_pylist() == expected


@pytest.mark.parametrize("index", [[5, 3, 4], [1, 1, 2], [[1, 1, 2], [3, 4, 3]]])
def test_unnamed_index_is_not_a_column(tmp_path, index):
    pd.DataFrame({"a": [1, 2, 3]}, index).to_parquet(path := tmp_path / "0.parquet", index=True)
    assert read_sheet(path, FileOptions(), discard_notice).names == ["a"]
    assert (
        as_partitioned_table(tmp_path).names
        == as_partitioned_table(pl.scan_parquet(path)).names
        == ["a"]
    )


def test_dask_index_is_not_a_feature(frame, tmp_path):
    dd.from_pandas(frame[["a"]], npartitions=1).to_parquet(tmp_path)
    [path] = tmp_path.iterdir()
    assert read_sheet(path, FileOptions(), discard_notice).names == ["a"]
    assert read_columns(pq.read_table(path)).find_uninformative() == {1: "A stored row index"}


def make_ordered_parts(frame, orders):
    """Return a part for each order. Column "grade" increases with column "a"."""
    grades = np.array(LEVELS)[np.digitize(frame.a + frame.c, [-1, 0, 1])]
    frame = frame[["a", "d", "label"]].assign(grade=grades)
    parts = [frame[index :: len(orders)] for index in range(len(orders))]
    return [
        part[part.grade.isin(order)].astype({"grade": pd.CategoricalDtype(order, ordered=True)})
        for part, order in zip(parts, orders, strict=True)
    ]


def write_ordered_parts(frame, orders, directory):
    directory.mkdir()
    for index, part in enumerate(make_ordered_parts(frame, orders)):
        part.to_parquet(directory / f"{index}.parquet", index=False)
    return directory


@pytest.mark.usefixtures("_both_modes")
@pytest.mark.parametrize("source_type", ["directory", "dataset", "table", "dask"])
def test_level_orders_are_merged(frame, tmp_path, source_type):
    orders = [LEVELS[1:], LEVELS[:2]]
    directory = write_ordered_parts(frame, orders, tmp_path / "parts")
    source = {
        "directory": lambda: directory,
        "dataset": lambda: ds.dataset(directory),
        "table": lambda: ds.dataset(ds.dataset(directory).to_table()),
        "dask": lambda: dd.from_map(pd.read_parquet, sorted(directory.iterdir())),
    }[source_type]()
    expected_frame = pd.concat(make_ordered_parts(frame, orders), ignore_index=True)
    expected_frame["grade"] = pd.Categorical(expected_frame.grade, LEVELS, ordered=True)
    for target, feature in [("grade", "a"), ("label", "grade")]:
        expected = fit_result(expected_frame.drop(columns=target), expected_frame[target])
        expected_effect, effect = (
            result.to_frame().set_index("feature").effect[feature]
            for result in (expected, fit_result(source, target))
        )
        assert effect == pytest.approx(expected_effect, rel=0.1)


def test_level_orders_are_merged_in_chunks_row_groups_and_output(frame, tmp_path):
    directory = write_ordered_parts(frame, [LEVELS[1:], LEVELS[:2]], tmp_path / "parts")
    table = ds.dataset(directory).to_table()
    with pq.ParquetWriter(path := tmp_path / "groups.parquet", table.schema) as writer:
        for batch in table.to_batches():
            writer.write_batch(batch)
    write_partitioned_table(
        as_partitioned_table(directory), tmp_path / "output.parquet", discard_notice
    )
    for column in (
        as_pandas(table).grade,
        as_pandas(table["grade"]),
        read_sheet(path, FileOptions(), discard_notice).table["grade"].to_pandas(),
        pd.read_parquet(tmp_path / "output.parquet").grade,
    ):
        assert column.cat.categories.tolist() == LEVELS
        assert column.tolist() == table["grade"].to_pylist()


@pytest.mark.usefixtures("_both_modes")
@pytest.mark.parametrize(
    ("orders", "message"),
    [
        ([LEVELS, LEVELS[::-1]], "contradictory orders"),
        ([["low", "high", "top"], ["low", "mid", "top"]], "order of 'high' and 'mid'"),
    ],
)
def test_undetermined_level_order_is_an_error(frame, tmp_path, capsys, orders, message):
    directory = write_ordered_parts(frame, orders, tmp_path / "parts")
    with pytest.raises(InputError, match=f"'grade'.*{message}"):
        fit_result(directory)
    assert run_select(capsys, directory, "--text", "grade")[0] == 0


@pytest.mark.parametrize("change", ["modified", "removed"])
@pytest.mark.parametrize("source_type", ["csv", "parquet", "dataset", "filtered"])
def test_changed_part_is_an_error(frame, write, tmp_path, source_type, change):
    suffix = "csv" if source_type == "csv" else "parquet"
    source = write(frame, tmp_path, suffix=suffix)
    if source_type != suffix:
        source = ds.dataset(source)
    parts = as_partitioned_table(
        source.filter(ds.field("a") > 0) if source_type == "filtered" else source
    )
    path = tmp_path / f"2.{suffix}"

    def rewrite_part(block):
        if change == "removed":
            path.unlink(missing_ok=True)
        else:
            os.utime(path, (0, 0))
        return 1

    message = f"2.{suffix}: the file was {change}"
    with pytest.raises(InputError, match=message):
        parts.reduce(rewrite_part, max, ["a"], 1)
    with pytest.raises(InputError, match=message):
        parts.read_table(discard_notice)


def test_system_files_are_not_parts(frame, write, tmp_path):
    write(frame[:9], tmp_path, suffix="csv")
    for name in ("Thumbs.db", "desktop.ini", ".DS_Store", "~$0.csv", "0.csv~"):
        (tmp_path / name).write_text("a\n1\n")
    for source in (tmp_path, tmp_path / "*", list(tmp_path.iterdir())):
        assert read_table(source).num_rows == 9


def test_parts_on_two_drives_keep_their_partition_values(frame, write, tmp_path, monkeypatch):
    directories = [write(frame[:2], tmp_path / f"k={key}", 1) for key in (1, 2)]
    with monkeypatch.context() as patch:
        patch.setattr(os.path, "commonpath", lambda _: ntpath.commonpath(["C:/a", "D:/b"]))
        files = find_files(directories)
    assert open_table(files, FileOptions()).read_table(discard_notice)["k"].to_pylist() == [
        1,
        1,
        2,
        2,
    ]


@pytest.mark.parametrize("lazy", [False, True])
@pytest.mark.parametrize(
    ("dtype", "offset", "scale"),
    [(pl.Int128, -5000, 1), (pl.Int128, -(2**100), 1), (pl.UInt128, 2**127, 2**100)],
)
def test_128_bit_integers_are_read(frame, dtype, offset, scale, lazy):
    values = [None] + [offset + scale * int(rank) for rank in frame.a.rank()[1:]]
    X = pl.DataFrame(
        {
            "wide": pl.Series(values, dtype=dtype),
            "noise": frame.d.to_numpy(),
            "lists": pl.Series([[1]] * len(frame), dtype=pl.List(dtype)),
        }
    )
    y = pl.Series("label", frame.label.to_numpy()).cast(dtype)
    result = fit_result(X.with_columns(y).lazy()) if lazy else fit_result(X, y)
    assert result.selected == ["wide"]
    assert result.to_frame().effect[0] > 0
    assert as_pandas(X["wide"]).tolist()[1:] == values[1:]
