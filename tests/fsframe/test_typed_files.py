"""Durations in the files of statistical packages, and error cells in ODS."""

import io
import zipfile
from datetime import date, datetime, time, timedelta

import numpy as np
import pandas as pd
import pyarrow.parquet as pq
import pyreadstat
import pytest

from fsframe.inputs.columns import read_columns
from fsframe.inputs.files.dataset import read_dataset
from fsframe.inputs.files.formats import read_sheet
from fsframe.inputs.files.options import FileOptions
from fsframe.inputs.files.readers.opendocument import clear_error_cells
from fsframe.inputs.files.writing import write_columns

SECONDS = [3600.5, 90_000, -5400, np.nan, 86_400 * 400]


def read_values(path):
    return read_sheet(path, FileOptions(), [].append).table.to_pydict()


@pytest.mark.parametrize(
    ("suffix", "writer", "time_format", "ticks_per_second"),
    [
        ("sav", "sav", "TIME11.2", 1),
        ("sav", "sav", "DTIME14.2", 1),
        ("por", "por", "TIME11.2", 1),
        ("xpt", "xport", "TIME8.", 1),
        ("dta", "dta", "%tcHH:MM:SS", 1000),
    ],
)
def test_durations_do_not_wrap(tmp_path, suffix, writer, time_format, ticks_per_second):
    unchanged_columns = {
        "DAY": [date(1950, 2, 28 - index) for index in range(5)],
        "MOMENT": [datetime(2024, 2, 29, 23, 59, index) for index in range(5)],
        "CLOCK": [time(index * 5, 30) for index in range(5)],
    }
    frame = pd.DataFrame({"STAY": np.multiply(SECONDS, ticks_per_second), **unchanged_columns})
    path = tmp_path / f"table.{suffix}"
    getattr(pyreadstat, f"write_{writer}")(frame, str(path), variable_format={"STAY": time_format})
    durations = [None if np.isnan(value) else timedelta(seconds=value) for value in SECONDS]
    assert read_values(path) == {"STAY": durations, **unchanged_columns}


@pytest.mark.parametrize("row_indices", [[0, 1, 2, 3, 4], [0, 1, 3, 4]])
@pytest.mark.parametrize("suffix", ["csv", "xlsx", "parquet"])
def test_durations_are_written_unchanged(tmp_path, suffix, row_indices):
    seconds = np.take(SECONDS, row_indices)
    frame = pd.DataFrame({"stay": seconds, "y": np.arange(len(seconds))})
    pyreadstat.write_sav(frame, path := tmp_path / "table.sav", variable_format={"stay": "TIME8"})
    sheet = read_sheet(path, FileOptions(), [].append)
    write_columns(sheet, sheet.names, output_path := tmp_path / f"output.{suffix}", FileOptions())
    dataset = read_dataset(output_path, ["y"], FileOptions(), [].append)
    np.testing.assert_array_equal(read_columns(dataset.X).matrix[:, 0], seconds)
    assert suffix != "parquet" or str(pq.read_schema(output_path).types[0]) == "duration[us]"


def test_value_labels_of_durations_a_day_apart_stay_distinct(tmp_path):
    pyreadstat.write_sav(
        pd.DataFrame({"delay": [0.0, 86_400]}),
        path := tmp_path / "table.sav",
        variable_format={"delay": "TIME8"},
        variable_value_labels={"delay": {0: "same day", 86_400: "next day"}},
    )
    assert read_values(path) == {"delay": ["same day", "next day"]}


def format_cell(text, attributes='office:value-type="string"', comment=""):
    return f"<table:table-cell {attributes}>{comment}<text:p>{text}</text:p></table:table-cell>"


def write_ods(path, rows):
    content = "".join(f"<table:table-row>{''.join(row)}</table:table-row>" for row in rows)
    with zipfile.ZipFile(path, "w") as archive:
        archive.writestr("mimetype", "application/vnd.oasis.opendocument.spreadsheet")
        archive.writestr("META-INF/manifest.xml", "<manifest:manifest/>")
        archive.writestr(
            "content.xml",
            '<office:document-content><office:body><office:spreadsheet><table:table table:name="a">'
            f"{content}</table:table></office:spreadsheet></office:body></office:document-content>",
        )


ZERO = 'office:value-type="float" office:value="0"'
LIBREOFFICE_ERROR = 'office:value-type="string" office:string-value="" calcext:value-type="error"'


@pytest.mark.parametrize(
    ("text", "attributes", "comment"),
    [
        *((text, ZERO, "") for text in ["#N/A", "#NAME?", "#ЗНАЧ!", "#¡DIV/0!", "Err:502"]),
        ("#DIV/0!", ZERO + ' table:formula="of:=IF(1>0;1/0)"', ""),
        ("#REF!", ZERO, "<office:annotation><text:p>Check</text:p></office:annotation>"),
        ("#NV", LIBREOFFICE_ERROR, ""),
    ],
)
def test_ods_error_cells_are_missing(tmp_path, text, attributes, comment):
    two_errors = format_cell(text, attributes + ' table:number-columns-repeated="2"', comment)
    rows = [
        map(format_cell, ["a", "b", "tag"]),
        [format_cell("0", ZERO), format_cell("#0", ZERO), format_cell("#NEW")],
        [two_errors, format_cell("#OLD")],
        ["<table:table-cell/>", format_cell("-", ZERO), format_cell("#NEW")],
    ]
    write_ods(path := tmp_path / "table.ods", rows)
    expected = {"a": [0, None, None], "b": [0, None, 0], "tag": ["#NEW", "#OLD", "#NEW"]}
    assert read_values(path) == expected


def test_zip_embedded_in_an_xls_file_is_not_the_workbook(tmp_path):
    write_ods(path := tmp_path / "embedded.ods", [[format_cell("#N/A", ZERO)]])
    content = b"\xd0\xcf\x11\xe0" + path.read_bytes()
    assert clear_error_cells(io.BytesIO(content)).read() == content


def test_spss_quarter_is_a_date(tmp_path):
    frame = pd.DataFrame({"quarter": [date(2014, 10, 1), date(2015, 1, 1)]})
    pyreadstat.write_sav(frame, path := tmp_path / "t.sav", variable_format={"quarter": "QYR8"})
    assert read_values(path) == frame.to_dict("list")
