"""GEO series matrices: the columns are the probes, and the characteristics annotate the samples."""

import csv
import io
import re
from collections import Counter, defaultdict
from itertools import takewhile
from typing import IO

import attrs
import pyarrow as pa

from fsframe.errors import InputError, format_items
from fsframe.inputs.cells.inference import Notify
from fsframe.inputs.files.names import match_names
from fsframe.inputs.files.options import FileOptions
from fsframe.inputs.files.readers import decode_file, delimited
from fsframe.inputs.files.sheet import TEXT, Sheet

Annotations = dict[str, list[str]]

_CHARACTERISTIC = r"(?P<name>.+?(?=: )|[^\W\d][^:]*): ?(?P<value>.*)"
"""Without a space after the colon, the name must start with a letter: 1:100 is a value."""


def read_series_matrix(file: IO[bytes], options: FileOptions, notify: Notify) -> Sheet:
    with decode_file(file, options) as text:
        head = list(takewhile(lambda line: not line.startswith("!series_matrix_table_begin"), text))
        body, end, _ = text.read().partition("!series_matrix_table_end")
    if not end:
        raise InputError("this GEO series matrix is truncated: its table has no end marker")
    if "\n" not in body.strip():
        raise InputError("this GEO series matrix has no values; see its supplementary files")
    layout = FileOptions(delimiter="\t", skip_rows=0, header_rows=1, skip_footer=0)
    sheet = delimited.read_text(io.StringIO(body, newline=""), layout, notify)
    fields, characteristics = _parse_sample_lines(head, sheet.table.num_columns - 1, notify)
    annotations = _merge_channels(characteristics, notify)

    # A characteristic has priority over the id column and over a field of the same name.
    reserved_names = [*characteristics]
    id_name = options.id or ("ID_REF" if match_names("sample", reserved_names) else "sample")
    for name, values in fields.items():
        annotations[f"Sample_{name}" if match_names(name, reserved_names) else name] = values
    table = pa.table({name: pa.array(values, TEXT) for name, values in annotations.items()})
    return attrs.evolve(sheet.transpose_table(id_name), annotations=table)


def _parse_sample_lines(
    lines: list[str], sample_count: int, notify: Notify
) -> tuple[Annotations, dict[str, Annotations]]:
    """Return the !Sample_ fields by name, and the characteristics by name and channel."""
    fields: Annotations = defaultdict(lambda: [""] * sample_count)
    characteristics: dict[str, Annotations] = defaultdict(dict)
    occurrences = Counter[tuple[int, str, str]]()
    sample_lines = (line.removeprefix("!Sample_") for line in lines if line.startswith("!Sample_"))
    for key, *cells in csv.reader(sample_lines, delimiter="\t"):
        has_characteristics = key.startswith("characteristics")
        if len(cells) < sample_count or any(cells[sample_count:]):
            message = f"!Sample_{key} has {len(cells)} cells for {sample_count} samples"
            if has_characteristics:
                raise InputError(message)
            notify(f"{message} and is left out.")
            continue
        for index, cell in enumerate(cells):  # one line can hold different characteristics
            if not cell:
                continue
            pair = re.fullmatch(_CHARACTERISTIC, cell) if has_characteristics else None
            name = pair["name"].strip() if pair else key
            occurrences[index, key, name] += 1
            if (occurrence := occurrences[index, key, name]) > 1:
                name = f"{name} ({occurrence})"
            if pair:
                channel = key.rpartition("_")[2]
                values = characteristics[name].setdefault(channel, [""] * sample_count)
                values[index] = pair["value"]
            else:
                fields[name][index] = cell
    return fields, characteristics


def _merge_channels(characteristics: dict[str, Annotations], notify: Notify) -> Annotations:
    """Name a characteristic of several channels NAME_ch1, NAME_ch2, and NAME if unambiguous."""
    annotations, ambiguous_names = Annotations(), list[str]()
    for name, channels in characteristics.items():
        # A channel with one value for all samples is the common reference.
        variants = [values for values in channels.values() if len(set(values)) > 1]
        variants = variants or [*channels.values()][:1]
        qualified = {f"{name}_{channel}": values for channel, values in channels.items()}
        if all(values == variants[0] for values in variants):
            annotations[name] = variants[0]
        else:
            ambiguous_names += qualified
        if len(channels) > 1:
            annotations |= qualified
    if ambiguous_names:
        notify(f"Characteristics that differ by channel are named {format_items(ambiguous_names)}.")
    return annotations
