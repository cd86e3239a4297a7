"""Feather files, which are Arrow's IPC file format."""

from typing import IO

import pyarrow as pa

from fsframe.inputs.cells.inference import Notify
from fsframe.inputs.files.options import FileOptions
from fsframe.inputs.files.readers import wrap_parse_errors
from fsframe.inputs.files.readers.pandas_index import arrange_index_columns
from fsframe.inputs.files.sheet import Sheet


def read_feather(file: IO[bytes], options: FileOptions, notify: Notify) -> Sheet:
    with wrap_parse_errors("Feather (version 2)"):
        return Sheet(arrange_index_columns(pa.ipc.open_file(file).read_all(), options))
