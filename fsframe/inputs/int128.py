"""Convert polars' 128-bit integers, which neither Arrow nor NumPy has."""

from typing import Any


def find_int128_ranges(frame: Any) -> dict[str, tuple[int, int]]:
    """Return the minimum and maximum of each 128-bit integer column of an eager or lazy frame."""
    import polars as pl

    schema = frame.collect_schema()
    columns = {name: pl.nth(j) for j, name in enumerate(schema) if _is_int128(schema[name])}
    if not columns:
        return {}
    queries = [
        frame.lazy().select(getattr(column, extreme)().fill_null(0) for column in columns.values())
        for extreme in ("min", "max")
    ]
    minima, maxima = (row.row(0) for row in pl.collect_all(queries, engine="streaming"))
    return dict(zip(columns, zip(minima, maxima, strict=True), strict=True))


def fits_64_bits(minimum: int, maximum: int) -> bool:
    return minimum >= -(2**63) and maximum < (2**63 if minimum < 0 else 2**64)


def narrow_int128(frame: Any, ranges: dict[str, tuple[int, int]]) -> Any:
    """Return `frame` with 64-bit types in place of 128-bit integers.

    A column whose values exceed 64 bits becomes its offset from the minimum, which keeps the order
    exactly, or Float64 if that offset exceeds 64 bits too.
    """
    import polars as pl

    columns = []
    for index, (name, dtype) in enumerate(frame.collect_schema().items()):
        if name in ranges:
            column, (minimum, maximum) = pl.nth(index), ranges[name]
            if fits_64_bits(minimum, maximum):
                columns.append(column.cast(pl.Int64 if maximum < 2**63 else pl.UInt64))
            elif fits_64_bits(0, maximum - minimum):
                columns.append((column - pl.lit(str(minimum)).cast(dtype)).cast(pl.UInt64))
            else:
                columns.append(column.cast(pl.Float64))
        elif dtype.is_nested() and (narrow_dtype := _narrow_nested(dtype)) != dtype:
            columns.append(pl.nth(index).cast(narrow_dtype))
    return frame.with_columns(columns) if columns else frame


def _is_int128(dtype: Any) -> bool:
    return dtype.base_type().__name__ in ("Int128", "UInt128")  # older versions lack these types


def _narrow_nested(dtype: Any) -> Any:
    """Lists and structs are rejected as features, so their precision does not matter."""
    import polars as pl

    if isinstance(dtype, pl.Struct):
        return pl.Struct({field.name: _narrow_nested(field.dtype) for field in dtype.fields})
    if isinstance(dtype, pl.Array):
        return pl.Array(_narrow_nested(dtype.inner), dtype.size)
    if isinstance(dtype, pl.List):
        return pl.List(_narrow_nested(dtype.inner))
    return pl.Float64 if _is_int128(dtype) else dtype
