"""Lossless JSON encoding of feature names.

Strings, finite numbers, booleans and None are JSON values, and a tuple is an array. Any other
supported name is an object, `{"type": ..., "value": ...}`.
"""

import datetime
import math
from collections.abc import Callable
from decimal import Decimal
from fractions import Fraction
from typing import Any, NamedTuple
from uuid import UUID

import numpy as np
import pandas as pd


class _Codec(NamedTuple):
    """`encode` maps an instance of `python_type` to a simpler name; `decode` is its inverse."""

    python_type: type
    encode: Callable[[Any], Any]
    decode: Callable[[Any], Any]


def encode_name(name: Any) -> Any:
    """Return `name` as a JSON value. A name of an unsupported type becomes `str(name)`."""
    if isinstance(name, np.generic) and name.dtype.kind not in "mM":
        name = name.item()
    is_finite_float = isinstance(name, float) and math.isfinite(name)
    if name is None or isinstance(name, str | int) or is_finite_float:
        return name
    if isinstance(name, tuple | list):
        return [encode_name(item) for item in name]
    for type_name, codec in _CODECS.items():
        if isinstance(name, codec.python_type):
            return {"type": type_name, "value": encode_name(codec.encode(name))}
    return str(name)


def decode_name(encoded: Any) -> Any:
    """Invert `encode_name`."""
    if isinstance(encoded, dict):
        return _CODECS[encoded["type"]].decode(decode_name(encoded["value"]))
    return tuple(map(decode_name, encoded)) if isinstance(encoded, list) else encoded


def _encode_timestamp(name: datetime.datetime) -> tuple[str, str | int | None]:
    """Return the time in UTC, and the zone's IANA key or else its offset in seconds."""
    zone = getattr(name.tzinfo, "key", None) or getattr(name.tzinfo, "zone", None)
    if zone is None and (offset := name.utcoffset()) is not None:
        zone = int(offset.total_seconds())
    return str(pd.Timestamp(name).asm8), zone


def _decode_timestamp(value: tuple[str, Any]) -> pd.Timestamp:
    timestamp, zone = pd.Timestamp(np.datetime64(value[0])), value[1]
    return timestamp if zone is None else timestamp.tz_localize("UTC").tz_convert(zone)


# The keys are part of the file format. A subclass must precede its base class.
_CODECS = {
    "float": _Codec(float, str, float),
    "NA": _Codec(type(pd.NA), lambda _: None, lambda _: pd.NA),
    "NaT": _Codec(type(pd.NaT), lambda _: None, lambda _: pd.NaT),
    "timestamp": _Codec(datetime.datetime, _encode_timestamp, _decode_timestamp),
    "date": _Codec(datetime.date, str, datetime.date.fromisoformat),
    "time": _Codec(datetime.time, str, datetime.time.fromisoformat),
    "timedelta": _Codec(datetime.timedelta, lambda name: pd.Timedelta(name).asm8, pd.Timedelta),
    "period": _Codec(
        pd.Period,
        lambda name: (name.ordinal, name.freqstr),
        lambda value: pd.Period(ordinal=value[0], freq=value[1]),
    ),
    "interval": _Codec(
        pd.Interval,
        lambda name: (name.left, name.right, name.closed),
        lambda value: pd.Interval(*value),
    ),
    "datetime64": _Codec(np.datetime64, str, np.datetime64),
    "timedelta64": _Codec(
        np.timedelta64,
        lambda name: (name.astype(np.int64), name.dtype.name),
        lambda value: np.int64(value[0]).astype(value[1]),
    ),
    "bytes": _Codec(bytes, bytes.hex, bytes.fromhex),
    "complex": _Codec(complex, str, complex),
    "decimal": _Codec(Decimal, str, Decimal),
    "fraction": _Codec(Fraction, str, Fraction),
    "uuid": _Codec(UUID, str, UUID),
    "frozenset": _Codec(frozenset, lambda name: sorted(name, key=str), frozenset),
}
