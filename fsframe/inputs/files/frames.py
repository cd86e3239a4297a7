"""Convert a sheet's raw values to a typed DataFrame."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from functools import partial
from itertools import compress, islice
from typing import Any, cast

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from scipy import sparse

from fsframe.data.arrays import Index
from fsframe.errors import AmbiguityError, InputError, format_items
from fsframe.inputs.cells.inference import InvalidCellError, Notify, ValueFormat, parse_text
from fsframe.inputs.cells.numbers import infer_decimal_mark, strip_units
from fsframe.inputs.cells.patterns import (
    MISSING_TOKENS,
    NUMBER,
    match_regex,
    match_tokens,
    normalize_text,
)
from fsframe.inputs.columns import convert_arrow_table
from fsframe.inputs.files.options import FileOptions
from fsframe.inputs.files.sheet import TEXT, Sheet, as_text, is_text
from fsframe.kernels import Array
from fsframe.runtime.threads import run_tasks, thread_count

_BATCH_CELLS = 2**18


def build_frame(
    sheet: Sheet, names: Sequence[str], options: FileOptions, notify: Notify
) -> tuple[pd.DataFrame, ValueFormat]:
    """Return the typed columns `names` of `sheet.table`, and the inferred value format."""
    table, is_category = sheet.table.select(names), set(options.text).__contains__
    columns = dict(zip(names, table.columns, strict=True))
    texts = {n: c for n, c in columns.items() if _needs_parsing(c, is_category(n))}
    typed_names = {n for n, c in texts.items() if sheet.is_typed(n) and is_text(c)}
    texts = {n: c if c.type == TEXT else pa.chunked_array([as_text(c)]) for n, c in texts.items()}
    inferred = {n: c for n, c in texts.items() if not is_category(n)}
    decimal = options.decimal or _infer_table_decimal_mark(inferred, sheet.delimiter)
    value_format = ValueFormat(decimal, options.date_format, options.missing)

    untyped = {n: c for n, c in inferred.items() if n not in typed_names}
    candidates = {n: c for n, c in untyped.items() if not value_format.has_date_format(c)}
    numbers = cast_columns(candidates, value_format, table.num_rows)
    native = convert_arrow_table(table.select([name for name in names if name not in texts]))
    native = mask_missing(native, table, value_format)
    parsed = {
        name: read_levels(texts[name], value_format, is_typed=True, verbatim=True)
        if is_category(name)
        else _parse_column(name, texts[name], value_format, notify, is_typed=name in typed_names)
        for name in pd.Index(texts).difference(numbers.columns, sort=False)
    }
    parts = [part for part in (numbers, native, pd.DataFrame(parsed)) if part.shape[1]] or [numbers]
    return parts[0] if len(parts) == 1 else pd.concat(parts, axis="columns")[names], value_format


def _needs_parsing(column: Any, as_category: bool) -> bool:
    """Return True for text, for mixed-type worksheet cells, and for new categorical columns."""
    if as_category:
        return not pa.types.is_dictionary(column.type)
    return bool(is_text(column) or pa.types.is_union(column.type))


def build_matrix_frame(
    sheet: Sheet, rows: Index, excluded: Iterable[Any], value_format: ValueFormat
) -> pd.DataFrame:
    """Return `sheet.matrix` as a frame, which is sparse if the matrix is."""
    names, matrix = pd.Index(sheet.matrix_names), sheet.matrix
    if not (is_used := ~names.isin(excluded)).all():
        names, matrix = names[is_used], matrix[:, is_used]
    matrix = matrix if len(rows) == sheet.n_rows else matrix[rows]
    sentinels = value_format.missing_numbers
    if not sparse.issparse(matrix):
        return pd.DataFrame(_mask_sentinels(matrix, sentinels), columns=names, copy=False)
    if 0 in sentinels:
        raise InputError("--missing 0 would fill a sparse matrix with missing values")
    matrix = sparse.csc_array(matrix, copy=True)
    matrix.sum_duplicates()
    matrix.data = _mask_sentinels(matrix.data, sentinels)
    frame: pd.DataFrame = cast(Any, pd.DataFrame.sparse).from_spmatrix(matrix, columns=names)
    if len(names) and frame.dtypes.iloc[0].fill_value != 0:  # pandas 3.0 fills with NaN, not 0
        to_sparse_array = cast(Any, pd.arrays.SparseArray).from_spmatrix
        return pd.DataFrame({name: to_sparse_array(matrix[:, [j]]) for j, name in enumerate(names)})
    return frame


def _mask_sentinels(numbers: Array, sentinels: Array) -> Array:
    sentinels = sentinels.astype(numbers.dtype) if numbers.dtype.kind == "f" else sentinels
    return np.where(np.isin(numbers, sentinels), np.nan, numbers) if len(sentinels) else numbers


def mask_missing(frame: pd.DataFrame, table: pa.Table, value_format: ValueFormat) -> pd.DataFrame:
    """Apply --missing to columns that are already typed."""
    if not value_format.missing:
        return frame
    sentinels, columns = value_format.missing_numbers, {}
    for name, column in frame.items():
        if column.dtype.kind == "f":
            columns[name] = pd.Series(_mask_sentinels(column.to_numpy(), sentinels))
            continue
        encoded = as_text(table[name]).dictionary_encode()
        dates = pc.replace_substring_regex(
            cells := normalize_text(encoded.dictionary), " 00:00:00Z?$", ""
        )
        is_token = value_format.is_missing(dates) | value_format.is_missing(cells)
        mask = np.append(is_token, False)[encoded.indices.fill_null(-1)]
        nullable = column.convert_dtypes() if column.dtype.kind in "iu" and mask.any() else column
        columns[name] = nullable.mask(mask)
    return pd.DataFrame(columns)


def _parse_column(
    name: str, text: Any, value_format: ValueFormat, notify: Notify, *, is_typed: bool
) -> Any:
    def report_categorical(description: str) -> None:
        notify(f"The column {name!r} {description}; it is read as categories.")

    try:
        values = parse_text(
            text.combine_chunks(), value_format, report_categorical, is_typed=is_typed
        )
    except AmbiguityError as error:
        question, remedy = error.args
        hint = ". If that row is not data, see --header-rows and --skip-footer"
        raise InputError(
            f"In column {name!r}, {question} {remedy}; or --text {name!r} to read the column as "
            f"categories, or --drop {name!r}{hint if isinstance(error, InvalidCellError) else ''}"
        ) from None
    if values is not None:
        return values
    levels = read_levels(text, value_format, is_typed=is_typed, verbatim=False)
    variants = defaultdict(list)
    for level in levels.categories.tolist() if len(levels.categories) <= 1000 else ():
        variants[level.casefold().rstrip(".")].append(level)
    if similar := next((group for group in variants.values() if len(group) > 1), None):
        notify(f"In column {name!r}, {format_items(similar)} are read as different values.")
    return levels


def read_levels(
    text: Any, value_format: ValueFormat, *, is_typed: bool, verbatim: bool
) -> pd.Categorical:
    """Return a categorical. NA is a level if `is_typed`, or if the text is kept `verbatim`."""
    encoded = text.combine_chunks().dictionary_encode()
    cells = (pc.utf8_trim_whitespace if verbatim else normalize_text)(encoded.dictionary)
    tokens = [""] if is_typed or verbatim else MISSING_TOKENS
    is_missing = value_format.is_missing(cells) | match_tokens(cells, tokens)
    levels = pc.if_else(is_missing, None, cells).dictionary_encode()
    codes = np.asarray(levels.indices.take(encoded.indices).fill_null(-1))
    return pd.Categorical.from_codes(codes, pd.Index(levels.dictionary.to_pylist()))


def cast_columns(texts: dict[str, Any], value_format: ValueFormat, n_rows: int) -> pd.DataFrame:
    """Fast path: return the columns of `texts` that Arrow can cast to float.

    They share one block, since one block per column slows every later step on a wide table.
    """
    names, columns = list(texts), list(texts.values())
    batch_size = max(1, _BATCH_CELLS // n_rows)
    block = np.empty((len(names), n_rows))  # pages that are never written stay unallocated
    convert = partial(_cast_batch, columns, value_format, block)
    batches = [range(len(names))[j : j + batch_size] for j in range(0, len(names), batch_size)]
    indices = [j for batch in run_tasks(convert, batches, thread_count(-1)) for j in batch]
    for row, j in enumerate(indices):  # row ≤ j, so compacting in place is safe
        if row < j:
            block[row] = block[j]
    return pd.DataFrame(block[: len(indices)].T, columns=pd.Index(names)[indices], copy=False)


def _cast_batch(
    columns: list[Any], value_format: ValueFormat, block: Array, batch: range
) -> list[int]:
    """Cast `batch` into `block`, bisecting on failure; return the indices that cast exactly.

    Not a closure: a recursive one is a reference cycle that keeps `block` alive until GC runs.
    """
    cells = pa.chunked_array([chunk for j in batch for chunk in columns[j].chunks], TEXT)
    try:
        numbers = _cast_floats(cells if len(batch) == 1 else cells.combine_chunks(), value_format)
    except pa.ArrowInvalid:
        halves = (batch[: len(batch) // 2], batch[len(batch) // 2 :]) if len(batch) > 1 else ()
        return [j for half in halves for j in _cast_batch(columns, value_format, block, half)]
    block[batch] = numbers = numbers.reshape(len(batch), -1)
    magnitudes = np.fmax(np.fmax.reduce(numbers, axis=1), -np.fmin.reduce(numbers, axis=1))
    return [j for j, m in zip(batch, magnitudes, strict=True) if not 2**53 <= m < np.inf]


def _cast_floats(cells: Any, value_format: ValueFormat) -> Array:
    if value_format.decimal == "." and not value_format.missing:
        with suppress(pa.ArrowInvalid):  # most columns need no cleaning
            cells[:1000].cast(pa.float64())  # fail fast on the others
            return np.asarray(cells.cast(pa.float64()))
    cells = pc.ascii_trim_whitespace(cells)
    is_missing = pc.is_in(cells, pa.array([*MISSING_TOKENS, *value_format.missing], TEXT))
    cells = pc.if_else(is_missing, None, cells)
    if value_format.decimal == ",":  # make any point fail the cast
        cells = pc.replace_substring(pc.replace_substring(cells, ".", "x"), ",", ".")
    return _mask_sentinels(np.asarray(cells.cast(pa.float64())), value_format.missing_numbers)


def _infer_table_decimal_mark(texts: dict[str, Any], delimiter: str) -> str:
    """Return the decimal mark that the unambiguous columns agree on, for the ambiguous ones."""
    marks, ambiguous = set(), []
    for name, cells in islice(_iter_punctuated_samples(texts), 30):
        digits = strip_units(normalize_text(cells))
        if 2 * match_regex(digits, "|".join(NUMBER.values())).sum() > len(digits):
            if mark := infer_decimal_mark(digits):
                marks.add(mark)
            else:
                examples = digits.filter(match_regex(digits, "[.,]"))[:1].to_pylist()
                ambiguous += [(name, cell) for cell in examples]
    if len(marks) == 1:
        return marks.pop()
    for name, cell in ambiguous:
        if marks or delimiter == ";" or (delimiter != "," and "," in cell):
            raise InputError(
                f"In column {name!r}, is {cell!r} a decimal or in thousands? "
                "Give --decimal , or --decimal ."
            )
    return "."


def _iter_punctuated_samples(texts: dict[str, Any]) -> Iterator[tuple[str, pa.Array]]:
    """Yield the first distinct cells of each column with a point or comma between digits."""
    if texts:
        n_rows = np.clip(2 * _BATCH_CELLS // len(texts), 20, 5000)
        heads = pa.concat_arrays([c for text in texts.values() for c in text[:n_rows].chunks])
        for name in compress(texts, match_regex(heads, r"\d[.,]\d").reshape(len(texts), -1).sum(1)):
            yield name, texts[name][:n_rows].unique().drop_null()
