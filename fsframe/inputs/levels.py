"""Merge the level orders of an ordered categorical column whose chunks declare different ones.

Arrow concatenates dictionaries in order of first appearance, which can invert the declared order.
"""

from collections.abc import Collection, Iterable, Sequence
from graphlib import CycleError, TopologicalSorter
from itertools import pairwise
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from fsframe.errors import InputError

_REMEDY = (
    "Declare the same ordered categories in every part, or make the column unordered "
    "(for files, with --text)"
)


def is_ordered(dtype: pa.DataType) -> bool:
    return bool(pa.types.is_dictionary(dtype) and dtype.ordered)


def drop_order(schema: pa.Schema, names: Collection[str]) -> pa.Schema:
    """Return `schema` with the ordered columns among `names` as unordered ones."""
    for index, field in enumerate(schema if names else ()):
        if field.name in names and is_ordered(field.type):
            dtype = pa.dictionary(field.type.index_type, field.type.value_type)
            schema = schema.set(index, field.with_type(dtype))
    return schema


def deduplicate_orders(orders: Iterable[pa.Array]) -> list[pa.Array]:
    distinct_orders: list[pa.Array] = []
    for order in orders:
        if not any(map(order.equals, distinct_orders)):
            distinct_orders.append(order)
    return distinct_orders


def get_level_orders(column: pa.ChunkedArray) -> list[pa.Array]:
    """Return the distinct dictionaries of the chunks of `column`."""
    return deduplicate_orders(chunk.dictionary for chunk in column.chunks)


def merge_level_orders(name: str, orders: Sequence[pa.Array]) -> pa.Array:
    """Return the only total order that agrees with all `orders`, or raise `InputError`."""
    declared_levels = pa.concat_arrays(orders)
    codes, levels = pd.factorize(declared_levels.to_pandas(), use_na_sentinel=False)
    labels, graph = [*map(repr, levels.tolist())], TopologicalSorter[int]()
    for code in range(len(levels)):
        graph.add(code)
    for order in np.split(codes, np.cumsum([*map(len, orders)])[:-1]):
        for lower, higher in pairwise(order.tolist()):
            graph.add(higher, lower)
    try:
        graph.prepare()
    except CycleError as error:
        cycle = " < ".join(labels[code] for code in error.args[1])
        raise InputError(
            f"The parts of ordered column {name!r} declare contradictory orders: {cycle}. {_REMEDY}"
        ) from None
    sorted_codes: list[int] = []
    while lowest := graph.get_ready():
        if len(lowest) > 1:
            raise InputError(
                f"The parts of ordered column {name!r} declare different levels, and do not "
                f"determine the order of {labels[lowest[0]]} and {labels[lowest[1]]}. {_REMEDY}"
            )
        sorted_codes += lowest
        graph.done(*lowest)
    return declared_levels.take(np.unique(codes, return_index=True)[1][sorted_codes])


def recode_levels(column: pa.ChunkedArray, levels: pa.Array) -> pa.ChunkedArray:
    """Return the values of `column` with `levels` as the dictionary of every chunk."""
    chunks, level_index = [], pd.Index(levels.to_pandas())
    for chunk in column.chunks:
        codes = level_index.get_indexer(chunk.dictionary.to_pandas())
        if (codes < 0).any():
            raise InputError("the levels of an ordered column changed while it was read")
        indices = pa.array(codes, pa.int32()).take(chunk.indices)
        chunks.append(pa.DictionaryArray.from_arrays(indices, levels, ordered=True))
    return pa.chunked_array(chunks, pa.dictionary(pa.int32(), levels.type, ordered=True))


def unify_levels(table: Any) -> Any:
    """Return `table` with one dictionary for all chunks of each ordered column."""
    for index, dtype in enumerate(table.schema.types if isinstance(table, pa.Table) else ()):
        if is_ordered(dtype) and len(orders := get_level_orders(table[index])) > 1:
            name = table.field(index).name
            column = recode_levels(table[index], merge_level_orders(name, orders))
            table = table.set_column(index, name, column)
    return table
