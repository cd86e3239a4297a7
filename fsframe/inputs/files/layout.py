"""Separate the data rows of a text file or worksheet from titles, headers, totals and notes.

The thresholds are empirical: they trade dropping a data row against keeping a non-data row.
"""

from collections import Counter
from collections.abc import Iterable, Sequence
from itertools import chain, islice, takewhile

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from fsframe.data.arrays import Mask
from fsframe.errors import InputError, format_items
from fsframe.inputs.cells.inference import Notify
from fsframe.inputs.cells.numbers import parse_numbers
from fsframe.inputs.cells.patterns import (
    MISSING_TOKENS,
    NUMERIC_MISSING_TOKENS,
    VALUE_PATTERN,
    match_regex,
    normalize_text,
)
from fsframe.inputs.files.names import match_names
from fsframe.inputs.files.options import FileOptions
from fsframe.inputs.files.sheet import TEXT
from fsframe.kernels import Array

SAMPLE_ROWS, _SAMPLE_COLUMNS = 60, 200
_MAX_EXTRA_HEADER_ROWS = 4

_TOTAL = (
    r"((grand|sub)[- ]?)?(total[se]?|sum(a|me)?|gesamt|mean|average|overall|итого|[合总總][计計])"
)
_STATISTIC = r"(median|s\.?d|std?\.? ?(dev)?|sem?|min(imum)?|max(imum)?|count|n)"

Rows = Sequence[Sequence[str]]


def report_rows(notify: Notify, rows: Iterable[Iterable[str]], reason: str, flag: str) -> None:
    """Report the count and the first of the skipped rows, with the `flag` that controls them."""
    if texts := [" ".join(" ".join(islice(row, 20)).split())[:50] for row in rows]:
        notify(
            f"{len(texts)} row(s) are left out as {reason}: {format_items(texts, 3)}. See {flag}."
        )


def find_header(rows: Rows, options: FileOptions, notify: Notify) -> tuple[list[str], int]:
    """Return the column names (1, 2, 3… without a header) and the index of the next row."""
    if not (indices := [i for i, row in enumerate(rows) if any(map(str.strip, row))]):
        raise InputError("the file holds no table")
    nonblank_rows = [rows[i] for i in indices]
    comment_count = len([*takewhile(_is_comment, nonblank_rows)])
    remaining_rows = nonblank_rows[comment_count:]
    if len(remaining_rows) < comment_count and all(len(row) == 1 for row in remaining_rows):
        comment_count = 0  # at most a footer follows, so the first column's values start with #
    widths = Counter(map(len, nonblank_rows[comment_count:]))
    width = max(widths, key=lambda width: (widths[width], width))
    # numpy.savetxt writes "# a b" above rows of two cells.
    rows = [row[1:] if len(row) == width + 1 and row[0] == "#" else row for row in rows]

    first = indices[0]
    if options.skip_rows is None:
        first = _find_first_row(rows, indices, comment_count, width, options)
    report_rows(notify, nonblank_rows[: indices.index(first)], "titles", "--skip-rows")
    if options.header is False:
        if options.header_rows:
            raise InputError("give --header-rows or --no-header, not both")
        return [str(j + 1) for j in range(width)], first
    names = [cell.strip() for cell in rows[first]]
    body = [row for row in rows[first + 1 :] if len(row) == width and row != rows[first]]
    if len(names) == width - 1:  # rows end in a delimiter, or begin with R's row names
        names = [*names, ""] if not any(row[-1].strip() for row in body) else ["", *names]
    if len(names) < width or any(names[width:]):
        raise InputError(
            f"the header seems to be {' '.join(names)[:60]!r}, with {len(names)} cells, but "
            f"the rows have {width}; use --skip-rows, --delimiter or --quote"
        )
    is_numbered = [name for name in names if name][:3] in (["0", "1", "2"], ["1", "2", "3"])
    is_declared = options.header or options.header_rows or is_numbered
    if not is_declared and body and _classify_cells(names[:width], body, ()).keys() <= {"match"}:
        raise InputError(
            f"there seems to be no header: the first row is {', '.join(names[:6])}…. With "
            "--no-header the columns are called 1, 2, 3…; with --header that row names them"
        )
    header = [i for i in indices if i >= first][: options.header_rows or 1]
    if len(header) < (options.header_rows or 1):
        raise InputError(f"--header-rows: the first {len(rows)} lines have fewer rows")
    report_rows(notify, (rows[i] for i in header[1:]), "more header", "--header-rows")
    return names[:width], header[-1] + 1


def _is_comment(row: Sequence[str]) -> bool:
    return row[0].startswith("#")


def _find_first_row(
    rows: Rows, indices: list[int], comment_count: int, width: int, options: FileOptions
) -> int:
    """Return the index of the header, or of the first data row if there is no header.

    `indices` are those of the non-blank rows, of which the first `comment_count` start with #.
    """
    comments, table_rows = indices[:comment_count], indices[comment_count:]
    filled_counts = {i: sum(map(bool, map(str.strip, rows[i]))) for i in indices}
    max_filled_count = max(filled_counts[i] for i in table_rows)

    def classify_row(i: int) -> Counter[str]:
        cells = [""] * (width - len(rows[i])) + [cell.strip() for cell in rows[i][:width]]
        body = [rows[k] for k in table_rows if k > i and len(rows[k]) == width]
        return _classify_cells(cells, [row for row in body if row != rows[i]], options.missing)

    def is_title(i: int) -> bool:
        if _is_comment(rows[i]) and (len(rows[i]) < width or any(rows[i][width:])):
            return True
        if options.header is False:
            counts = classify_row(i) if i in comments else Counter()
            return counts["mismatch"] > counts["match"] or len(rows[i]) < width
        lacks_corner = filled_counts[i] == width - 1 and not rows[i][0]
        is_sparse = 2 * filled_counts[i] <= max_filled_count and not lacks_corner
        return is_sparse or (len(rows[i]) < width and i + 1 not in indices)

    def is_header(i: int) -> bool:
        """Return whether row `i` names every column and differs from the rows below it."""
        names = [""] * (width - len(rows[i])) + [cell.strip() for cell in rows[i]]
        if len(names) > width or not all(names[1:]):
            return False
        counts = classify_row(i)
        is_mismatch = counts["mismatch"] > 4 * counts["match"]
        return is_mismatch or (not counts["match"] and comment_count > 1)

    candidates = [i for i in indices if not is_title(i)] or indices
    if options.header is False or (options.header_rows or 1) > 1:
        return candidates[0]
    start = next((k for k, i in enumerate(candidates) if i not in comments), 0)
    if not (start and is_header(candidates[start])):  # as below "#OTU ID", where data follows
        start = 0
    if options.transpose:  # any row may be text, but sample ids are distinct
        return next((i for i in candidates[:start] if len({*rows[i]}) == width), candidates[start])
    if options.target and not (options.header_rows or options.labels):
        lower_rows = filter(is_header, candidates[start + 1 :][:_MAX_EXTRA_HEADER_ROWS])
        for i in chain([candidates[start]], candidates[:start], lower_rows):
            if match_names(options.target, rows[i]):
                return i
    return candidates[start]


def find_data_rows(
    table: pa.Table, options: FileOptions, notify: Notify, is_first: bool, is_last: bool
) -> Mask:
    """Return the mask of the data rows, and report the others, except blank ones at the ends.

    `is_first` and `is_last` tell whether `table` starts and ends the file.
    """
    is_data = ~_match_rows(table, [""] * table.num_columns)
    if empty_count := np.count_nonzero(~np.trim_zeros(is_data)):
        notify(f"{empty_count} row(s) are left out as empty.")
    sample = table.select(range(min(table.num_columns, _SAMPLE_COLUMNS)))

    def skip_rows(rows: Sequence[int], reason: str, flag: str) -> None:
        report_rows(notify, _get_row_cells(sample, rows), reason, flag)
        is_data[list(rows)] = False

    rows = np.flatnonzero(is_data)
    if options.header is not False and not options.header_rows and not options.transpose:
        names = table.column_names
        repeated = np.flatnonzero(_match_rows(table, names) & ~_match_values(names).all() & is_data)
        leading = _find_extra_headers(sample, rows, options) if is_first else ()
        skip_rows(sorted({*leading, *repeated}), "more header", "--header-rows")
    if is_last and options.skip_footer is None:
        skip_rows(_find_notes(sample, np.flatnonzero(is_data)), "notes", "--skip-footer")
        skip_rows(_find_totals(sample, np.flatnonzero(is_data)), "totals", "--skip-footer")
    return is_data


def _get_row_cells(table: pa.Table, rows: Sequence[int]) -> list[tuple[str, ...]]:
    if not len(rows):  # `take` would still concatenate each column's chunks
        return []
    subset = table.take(pa.array(rows, pa.int64()))
    return list(
        zip(*(normalize_text(column).to_pylist() for column in subset.columns), strict=True)
    )


def _match_rows(table: pa.Table, cells: Sequence[str]) -> Mask:
    """Return the mask of the rows that equal `cells`."""
    mask = np.ones(table.num_rows, bool)
    for column, cell in zip(table.itercolumns(), cells, strict=True):
        if not (mask := mask & np.asarray(pc.equal(pc.utf8_trim_whitespace(column), cell))).any():
            break
    return mask


def _match_values(cells: Sequence[str]) -> Mask:
    return match_regex(pa.array(cells, TEXT), VALUE_PATTERN)


def _classify_cells(row: Sequence[str], other_rows: Rows, missing: Sequence[str]) -> Counter[str]:
    """Count cells that "match" their column, "mismatch" it, or are "unseen" in free text."""
    is_value, missing_tokens = (
        _match_values(row),
        {*MISSING_TOKENS, *NUMERIC_MISSING_TOKENS, *missing},
    )
    counts = Counter({"match": int(is_value.sum())})
    for j in np.flatnonzero(~is_value)[:_SAMPLE_COLUMNS].tolist():
        cells = [cell for other in other_rows if (cell := other[j].strip()) not in missing_tokens]
        if row[j] not in missing_tokens and list(levels := Counter(cells)) != [row[j]]:
            is_categorical = 3 * len(levels) <= len(cells) and list(levels.values()).count(1) <= 2
            is_mismatch = cells and (is_categorical or _match_values(cells).mean() > 0.7)
            counts["match" if row[j] in levels else "mismatch" if is_mismatch else "unseen"] += 1
    return counts


def _find_extra_headers(table: pa.Table, rows: Array, options: FileOptions) -> list[int]:
    """Return the leading rows, such as units, whose cells do not match their columns."""
    sampled_rows = np.random.default_rng(0).choice(rows[4:], min(len(rows[4:]), 200), replace=False)
    sample = _get_row_cells(table, [*rows[:4], *sampled_rows])
    for i, row in enumerate(sample[:4]):
        counts = _classify_cells(row, sample[i + 1 :], options.missing)
        if counts["mismatch"] <= 4 * counts["match"] or counts["mismatch"] == 1 <= counts["unseen"]:
            return list(rows[:i])
    return []


def _find_notes(table: pa.Table, rows: Array) -> list[int]:
    """Return the trailing rows whose only content is unique text in the first cell."""
    tail: list[int] = rows[1:][-20:].tolist()

    def is_note(cells: Sequence[str]) -> bool:
        if len(cells) <= 1 or any(cells[1:]) or _match_values(cells[:1])[0]:
            return False
        return bool(pc.sum(pc.equal(pc.utf8_trim_whitespace(table[0]), cells[0])).as_py() < 2)

    return tail[len(tail) - len([*takewhile(is_note, _get_row_cells(table, tail)[::-1])]) :]


def _find_totals(table: pa.Table, rows: Array) -> list[int]:
    """Return the trailing rows labeled as a total or statistic, and rows that sum other rows."""
    if len(rows) < 4:
        return []
    is_numeric = _match_values(_get_row_cells(table, [rows[len(rows) // 2]])[0])
    label_columns = {0, *np.flatnonzero(~is_numeric)[:3].tolist()}
    has_keyword, is_label, is_statistic = (
        np.any([match_regex(table[j], f"(?i){pattern}") for j in label_columns], axis=0)[rows]
        for pattern in (rf"(^|\s){_TOTAL}(\W|$)", rf"^\s*{_TOTAL}\W*$", rf"^\s*{_STATISTIC}\W*$")
    )
    is_total = np.logical_and.accumulate((is_label | is_statistic)[::-1])[::-1]
    # A label that is frequent, or also occurs higher up, is a category level.
    is_total &= 0 < is_label[is_total].sum() == is_label.sum() < 5
    candidates = has_keyword | (np.arange(len(rows)) == len(rows) - is_total.sum() - 1)
    # A few columns vote: is the candidate a subtotal, a cumulative sum or the grand total?
    votes = np.zeros(candidates.sum(), int)
    for j in np.flatnonzero(is_numeric)[:4].tolist():
        numbers = np.nan_to_num(_parse_numbers(table[j])[rows], posinf=0, neginf=0) / len(rows)
        values, cumulative = numbers[candidates], np.cumsum(numbers * ~candidates)[candidates]
        grand_total = np.full_like(values, numbers[~has_keyword].sum())
        sums = [np.diff(cumulative, prepend=0), cumulative, grand_total]
        is_sum = np.isclose(values, sums, rtol=1e-4, atol=0).any(axis=0)
        is_common = np.isin(values, numbers[~candidates][:1000])  # ±1 can sum to 1 by chance
        votes += np.where(is_sum, ~is_common, -1) * (values != 0)
    is_total[candidates] |= votes >= np.where(has_keyword[candidates] | (len(rows) > 20), 1, 2)
    return [*rows[is_total]]


def _parse_numbers(column: pa.ChunkedArray) -> Array:
    try:
        return np.asarray(column.cast(pa.float64()))
    except pa.ArrowInvalid:
        encoded = column.combine_chunks().dictionary_encode()
        return parse_numbers(normalize_text(encoded.dictionary), ".").take(
            np.asarray(encoded.indices)
        )
