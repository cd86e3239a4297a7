"""Written files round-trip, and a failure to write does not lose the result."""

import json
import os
import subprocess
import sys
from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal
from pathlib import Path

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from python_calamine import CalamineWorkbook

from fsframe import InputError
from fsframe.inputs.files.dataset import read_dataset
from fsframe.inputs.files.options import FileOptions
from fsframe.inputs.files.sheet import Sheet
from fsframe.inputs.files.writing import check_capacity, write_columns
from fsframe.runtime.atomic import write_atomically

FORMATS = ["csv", "tsv", "parquet", "xlsx"]
STRATEGIES = {
    "integer": st.integers(-(2**63), 2**63 - 1),
    "float": st.floats(-1e15, 1e15),
    "text": st.text("ab =,;\t\"'\n\r<>é_\x01", max_size=6).map("={}x".format),
    "day": st.dates(),
    "timestamp": st.datetimes(),
    "zoned": st.datetimes(timezones=st.just(UTC)),
}
COLUMNS = {name: st.tuples(cell, st.none() | cell, cell) for name, cell in STRATEGIES.items()}


def convert_file(source, target, **options):
    dataset = read_dataset(source, ["y"], FileOptions(**options), print)
    write_columns(dataset.sheet, dataset.sheet.names, target, dataset.options)
    return target


def read_first_column(file):
    """Read the first column with an independent library."""
    if file.suffix == ".parquet":
        return pq.read_table(file)[0].to_pylist()
    sheet = CalamineWorkbook.from_path(file).get_sheet_by_index(0, load_merged_cells=False)
    return [row[0] for row in sheet.to_python(empty_as_none=True)[1:]]


@settings(max_examples=max(1, settings().max_examples // 10))
@given(columns=st.fixed_dictionaries(COLUMNS))
@pytest.mark.parametrize("first", FORMATS)
def test_every_pair_of_formats_keeps_values_and_types(tmp_path_factory, first, columns):
    directory, table = tmp_path_factory.getbasetemp(), pa.table({**columns, "y": [0, 1, 0]})
    source = directory / f"in.{first}"
    write_columns(Sheet(table), table.column_names, source, FileOptions())
    for second in FORMATS:
        output_path = convert_file(source, directory / f"out.{second}")
        X = read_dataset(output_path, ["y"], FileOptions(), print).X
        for name, cells in columns.items():
            assert pa.array(X[name]).cast(table[name].type).to_pylist() == list(cells)


@pytest.mark.parametrize("suffix", ["parquet", "xlsx"])
@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        (["1,5", "1.234", "NA"], [1.5, 1234, None]),
        (["0.30000000000000004", "-999", "1e+7"], [0.1 + 0.2, -999, 1e7]),
        (["31.01.2024", "01.02.2024", ""], [date(2024, 1, 31), date(2024, 2, 1), None]),
        (["007", "8", "9"], None),
        (["+4930123", "+4930124", "+4930125"], None),
        (["$5", "$6", "$7"], None),
        (["1" * 25, "2", "3"], None),
        (["0.12345678901234567890123", "2", "3"], None),
        (["=1+1", "<r>a</r>", "{=A1}"], None),
    ],
)
def test_text_is_converted_only_if_lossless(tmp_path, suffix, cells, expected):
    (source := tmp_path / "t.csv").write_text("a;y\n" + "".join(f"{c};1\n" for c in cells))
    output_path = convert_file(source, tmp_path / f"o.{suffix}", missing=["-999"])
    assert read_first_column(output_path) == (expected or cells)


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        ([True, False], None),
        ([time(10, 30), time(0, 0, 1)], None),
        ([timedelta(2, 5), timedelta(0, 60)], None),
        ([datetime(2024, 1, 31, 10, 30), datetime(1950, 1, 1, 0, 0, 1)], None),
        (["12", "1E5"], None),
        ([Decimal("1.5"), Decimal("2.25")], [1.5, 2.25]),
        ([10**18 + 1, 2], ["1000000000000000001", "2"]),
        ([date(1850, 1, 1), date(2024, 1, 1)], ["1850-01-01", "2024-01-01"]),
        ([[1, 2], []], ["[1, 2]", "[]"]),
        ([b"\xff", b"a"], ["0xff", "0x61"]),
    ],
)
def test_workbook_falls_back_to_text_for_unsupported_values(tmp_path, cells, expected):
    pq.write_table(pa.table({"a": cells, "y": [0, 1]}), source := tmp_path / "t.parquet")
    assert read_first_column(convert_file(source, tmp_path / "o.parquet")) == cells
    book = convert_file(source, tmp_path / "o.xlsx")
    assert read_first_column(book) == (expected or cells)
    assert read_first_column(convert_file(book, tmp_path / "again.xlsx")) == (expected or cells)


def test_a_workbooks_mixed_column_keeps_each_cells_type(tmp_path):
    cells = [1.5, "007", date(2024, 1, 31), True]
    pd.DataFrame({"a": cells, "y": 1}).to_excel(source := tmp_path / "t.xlsx", index=False)
    assert read_first_column(convert_file(source, tmp_path / "o.xlsx", text=["a"])) == cells


@pytest.mark.parametrize(("cells", "message"), [(range(2**20), "rows"), (["x" * 2**15], "'a'")])
def test_worksheet_limits_are_checked_early(cells, message):
    with pytest.raises(InputError, match=message):
        check_capacity(Sheet(pa.table({"a": pa.array(cells)})), ["a"], Path("o.xlsx"))


def test_a_full_disk_is_one_message_and_loses_no_result(cli, table, tmp_path, monkeypatch):
    def raise_disk_full(*_):
        raise OSError(28, "No space left on device")

    table[0].assign(y=table[1]).to_csv(file := tmp_path / "t.csv", index=False)
    monkeypatch.setattr(Path, "write_bytes", raise_disk_full)
    flags = ["--format", "names", "--output", tmp_path / "o.xlsx"]
    status, out, err = cli("select", file, "--target", "y", *flags)
    assert (status, out, "No space left" in err) == (2, "a\nb\n", True)
    assert list(tmp_path.iterdir()) == [file]


def test_output_is_utf8_and_closed_pipes_lose_no_file(table, tmp_path):
    X = table[0].rename(columns={"a": "IL-1β"}).assign(y=table[1].mask(table[1].index == 0))
    X.to_csv(file := tmp_path / "t.csv", index=False)
    command = [sys.executable, "-m", "fsframe", "select", file, "--target", "y", "--format", "json"]
    with subprocess.Popen(
        [*command, "--output", tmp_path / "o.csv"],
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        env=os.environ | {"PYTHONIOENCODING": "cp1252"},
    ) as run:
        run.stderr.close()  # before the notice about the row without a target
        first = run.stdout.read(1)
        assert (tmp_path / "o.csv").exists()
        assert "IL-1β" in json.loads(first + run.stdout.read())["selected"]
    assert run.returncode == 0


def test_next_write_removes_only_stale_temporary_files(tmp_path):
    script = (
        "import os, pathlib, sys; from fsframe.runtime.atomic import write_atomically\n"
        "with write_atomically(pathlib.Path(sys.argv[1])) as path: path.touch(); os._exit(9)"
    )
    subprocess.run([sys.executable, "-c", script, tmp_path / "killed"], check=False)
    assert len(list(tmp_path.iterdir())) == 1
    with write_atomically(tmp_path / "slow") as slow:
        slow.touch()
        with write_atomically(tmp_path / "quick") as quick:
            quick.touch()
    assert sorted(path.name for path in tmp_path.iterdir()) == ["quick", "slow"]
