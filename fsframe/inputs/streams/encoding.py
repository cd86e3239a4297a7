"""Encode the values of any block with the same numbers as in the sample."""

from bisect import bisect_left
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import attrs
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from fsframe.errors import AmbiguityError, InputError
from fsframe.inputs.cells.inference import ValueFormat, parse_text
from fsframe.inputs.columns import as_numbers, as_ticks, convert_arrow_table, reject_infinite
from fsframe.inputs.files.frames import cast_columns, mask_missing, read_levels
from fsframe.inputs.files.sheet import as_text, is_text
from fsframe.inputs.streams.hashing import hash_values, mix_bits
from fsframe.inputs.streams.partitions import discard_notice
from fsframe.kernels import Array

N_EXAMPLES = 200

Transform = Callable[[Any], Any]


def is_numeric_type(dtype: pa.DataType) -> bool:
    return bool(pa.types.is_integer(dtype) or dtype in (pa.float32(), pa.float64(), pa.bool_()))


def as_floats(table: pa.Table) -> Array:
    """Return numeric columns as a (columns, rows) float32 or float64 array; null is NaN."""
    if not (table.num_columns and table.num_rows):
        return np.empty((table.num_columns, table.num_rows))
    dtypes = set(table.schema.types)
    if dtypes != {pa.float32()} and dtypes != {pa.float64()}:
        is_narrow = max(dtype.bit_width for dtype in dtypes - {pa.float32()}) < 32
        dtype = pa.float32() if is_narrow else pa.float64()
        table = table.cast(pa.schema((name, dtype) for name in table.column_names), safe=False)
    [batch] = table.combine_chunks().to_batches()
    return np.asarray(batch.to_tensor(null_to_nan=True, row_major=False).to_numpy().T)


@attrs.frozen(eq=False)
class ColumnEncoder:
    """Converts one column's stored values to floats. A step that is None is the identity."""

    parser: Transform | None = None  # from stored values to typed values, both in Arrow
    converter: Transform | None = None  # from typed values to floats
    is_numeric_text: bool = False  # whether Arrow's own cast can parse the text

    def parse_column(self, cells: Any) -> Any:
        return self.parser(cells) if self.parser else cells

    def encode_column(self, cells: Any) -> Array:
        return np.asarray((self.converter or _to_floats)(self.parse_column(cells)))


def encode_table(
    table: pa.Table, names: Sequence[str], encoders: Sequence[ColumnEncoder], spelling: ValueFormat
) -> Array:
    """Return the columns `names` as a (columns, rows) float array."""
    direct = np.array([e.parser is None and e.converter is None for e in encoders], bool)
    numbers = as_floats(table.select([name for name, d in zip(names, direct, strict=True) if d]))
    if len(names) and direct.all():
        return numbers
    values = np.empty((len(names), table.num_rows))
    values[direct] = numbers.reshape(-1, table.num_rows)
    texts = {n: table[n] for n, e in zip(names, encoders, strict=True) if e.is_numeric_text}
    cast_frame = cast_columns(texts, spelling, table.num_rows)
    indices = cast_frame.columns.get_indexer(pd.Index(names))
    values[indices >= 0] = cast_frame.to_numpy().T[indices[indices >= 0]]
    for j in np.flatnonzero(~direct & (indices < 0)).tolist():
        values[j] = encoders[j].encode_column(table[names[j]])
    reject_infinite(values, names)
    return values


def make_parser(
    name: str,
    cells: Any,
    spelling: ValueFormat,
    categorical: bool,
    is_typed: bool,
    force_text: bool,
) -> Transform | None:
    """Return a parser that types a column as the sample's `cells` were typed."""
    if categorical and (is_text(cells) or (force_text and not pa.types.is_dictionary(cells.type))):
        return partial(_parse_levels, spelling, is_typed, force_text)
    if is_text(cells):
        return TextParser.from_sample(name, cells, spelling, is_typed)
    return partial(_mask_missing, spelling) if spelling.missing else None


def _parse_levels(spelling: ValueFormat, is_typed: bool, force_text: bool, cells: Any) -> Any:
    text = pa.chunked_array([as_text(cells)])
    return as_text(pa.array(read_levels(text, spelling, is_typed=is_typed, verbatim=force_text)))


def _mask_missing(spelling: ValueFormat, cells: Any) -> Any:
    table = pa.table({"cells": cells})
    return pa.array(mask_missing(convert_arrow_table(table), table, spelling)["cells"]).cast(
        cells.type
    )


@attrs.frozen(eq=False)
class TextParser:
    """Parses text as numbers or dates, together with examples that must keep their values.

    A column determines its unit and its day-month order, which a single block may not.
    """

    name: str
    spelling: ValueFormat
    is_typed: bool
    examples: pa.Array
    expected: pa.Array

    @classmethod
    def from_sample(
        cls, name: str, cells: Any, spelling: ValueFormat, is_typed: bool
    ) -> "TextParser":
        distinct = as_text(cells).unique().drop_null()
        full = cls(name, spelling, is_typed, distinct, _parse_text(distinct, spelling, is_typed))
        reduced = cls(name, spelling, is_typed, distinct[:N_EXAMPLES], full.expected[:N_EXAMPLES])
        return full if reduced._try_parse(distinct[:0]) is None else reduced

    def __call__(self, cells: Any) -> pa.Array:
        encoded = as_text(cells).dictionary_encode()
        cells = encoded.dictionary
        if (values := self._try_parse(cells)) is not None:
            return values.take(encoded.indices)
        indices = range(len(cells))
        row = bisect_left(indices, True, key=lambda k: self._try_parse(cells[: k + 1]) is None)
        token = cells[row].as_py()
        example = self.examples.filter(self.expected.is_valid())[:1].to_pylist()
        raise InputError(
            f"In column {self.name!r}, {token!r} cannot be read as the other cells are"
            f"{f', such as {example[0]!r}' if example else ''}. Correct it, or for a file give "
            f"--missing {token!r} if it means no value, or --text {self.name!r} for categories"
        )

    def _try_parse(self, cells: pa.Array) -> pa.Array | None:
        try:
            text = pa.concat_arrays([self.examples, cells])
            values = _parse_text(text, self.spelling, self.is_typed)
        except AmbiguityError:
            return None
        if values.null_count == len(values) and not self._is_all_missing(cells):
            return None
        if pa.types.is_timestamp(values.type) != pa.types.is_timestamp(self.expected.type):
            return None
        examples, rest = values[: len(self.examples)], values[len(self.examples) :]
        if not examples.cast(self.expected.type, safe=False).equals(self.expected):
            return None
        is_float = pa.types.is_floating(rest.type)
        return rest if is_float else rest.cast(self.expected.type, safe=False)

    def _is_all_missing(self, cells: pa.Array) -> bool:
        return bool(_parse_levels(self.spelling, False, False, cells).null_count == len(cells))


def _parse_text(text: pa.Array, spelling: ValueFormat, is_typed: bool) -> pa.Array:
    """Return the numbers or dates in `text`, or all nulls if it holds neither."""
    values = parse_text(text, spelling, discard_notice, is_typed=is_typed) if len(text) else None
    return pa.nulls(len(text), pa.float64()) if values is None else pa.array(pd.Series(values))


@attrs.frozen(eq=False)
class CodeLookup:
    """Maps each value to its code in the sample."""

    values: pa.Array
    codes: Array
    default_code: float  # for a value that is not in the sample; NaN makes that an error

    @classmethod
    def from_sample(cls, values: Any, codes: Array, default_code: float) -> "CodeLookup":
        values = _normalize_values(values)
        known = ~np.asarray(values.is_null(nan_is_null=True)) & (codes != default_code)
        encoded = values.filter(known).dictionary_encode()
        first = np.unique(encoded.indices, return_index=True)[1]
        return cls(encoded.dictionary, codes[known][first], default_code)

    def __call__(self, values: Any) -> Array:
        values = _normalize_values(values)
        indices = pc.index_in(values, self.values).fill_null(-1)
        codes = np.append(self.codes, self.default_code)[indices]
        is_null = np.asarray(values.is_null(nan_is_null=True))
        if (unknown := np.isnan(codes) & ~is_null).any():
            level = values.filter(unknown)[0].as_py()
            raise InputError(f"the level {level!r} is not in the sample")
        return np.where(is_null, np.nan, codes)


def make_covariate_converter(values: Any, codes: Array) -> Transform:
    """Return a transform that gives every level of a categorical covariate a separate code.

    A level that the sample lacks, or pools with other singletons, gets a large code from its hash.
    """
    last_code = np.nanmax(codes, initial=0)
    is_pooled = len(_normalize_values(values).filter(codes == last_code).unique()) > 1
    return partial(
        _hash_unknown, CodeLookup.from_sample(values, codes, last_code + (not is_pooled))
    )


def _hash_unknown(lookup: CodeLookup, values: Any) -> Array:
    unknown = (codes := lookup(values)) == lookup.default_code
    hashes = mix_bits(hash_values(_normalize_values(values).filter(unknown)))
    codes[unknown] += hashes >> np.uint64(12)  # 52 bits, which a float holds exactly
    return codes


def _normalize_values(values: Any) -> pa.Array:
    values = values.combine_chunks() if isinstance(values, pa.ChunkedArray) else values
    values = as_text(values) if isinstance(values, pa.ExtensionArray) else values
    values = values.dictionary_decode() if pa.types.is_dictionary(values.type) else values
    return pc.add(values.cast(pa.float64()), 0.0) if pa.types.is_floating(values.type) else values


def make_converter(values: Any, numbers: Array, categorical: bool) -> Transform | None:
    """Return a transform that maps the sample's `values` to `numbers`; None if a cast suffices."""
    if categorical:  # an unseen level gets the code of the rarest one
        return CodeLookup.from_sample(values, numbers, np.nanmax(numbers, initial=0))
    if pa.types.is_dictionary(values.type):  # ordered levels
        levels = pa.array(_to_series(values).cat.categories).cast(values.type.value_type)
        return CodeLookup.from_sample(levels, np.arange(len(levels)), np.nan)
    if pa.types.is_floating(values.type) or pa.types.is_boolean(values.type):
        return None if is_numeric_type(values.type) else _to_floats
    if (parsed := _to_ticks(values)) is None:
        return _to_floats
    ticks, tick_rate, present = parsed
    if tick_rate == 1 and np.abs(ticks.astype(float)).max(initial=0) < 2**53:
        return None
    offset_converter = partial(_subtract_origin, ticks[present].min() if present.any() else 0)
    if np.array_equal(offset_converter(values), numbers, equal_nan=True):
        return offset_converter
    return partial(_to_ranks, np.unique(ticks[present]))


def _to_series(values: Any) -> "pd.Series[Any]":
    return convert_arrow_table(pa.table({"values": values}))["values"]


def _to_floats(values: Any) -> Array:
    if is_numeric_type(values.type):
        return np.asarray(values.cast(pa.float64(), safe=False))
    numbers = as_numbers(_to_series(values)) if not pa.types.is_nested(values.type) else None
    return np.full(len(values), np.nan) if numbers is None else numbers


def _to_ticks(values: Any) -> tuple[Array, int, Array] | None:
    """Return integers or timestamps as ticks, the ticks per unit, and the validity mask."""
    if pa.types.is_integer(values.type):
        return np.asarray(values.fill_null(0)), 1, np.asarray(values.is_valid())
    return None if pa.types.is_nested(values.type) else as_ticks(_to_series(values))


def _subtract_origin(origin: Any, values: Any) -> Array:
    """Return `values - origin`, also where the difference overflows int64."""
    if (parsed := _to_ticks(values)) is None:  # text with a fraction, among long integers
        return _to_floats(values) - float(origin)
    ticks, tick_rate, present = parsed
    later, earlier = (ticks - origin).view(np.uint64), (origin - ticks).view(np.uint64)
    return np.where(present, np.where(ticks >= origin, later, -1.0 * earlier) / tick_rate, np.nan)


def _to_ranks(distinct: Array, values: Any) -> Array:
    ranks = np.searchsorted(distinct, np.asarray(values.fill_null(0)))
    return np.where(values.is_valid(), ranks, np.nan)
