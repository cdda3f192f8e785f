"""These functions decode the values that Fuse stores as opaque bytes. Each distinct value is decoded once."""

import struct
from collections.abc import Callable
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray
from pyroaring import BitMap64

from pgmoor.lake.fuse.variant import to_json

MAX_BITMAP_MEMBERS = 1 << 24  # a few bytes of runs can stand for billions

_HAS_SRID = 0x20000000
_WGS84 = 4326


def variants(values: pa.ChunkedArray) -> pa.Array:
    return _distinct(values, "variant", to_json, pa.large_string())


def bitmaps(values: pa.ChunkedArray) -> pa.Array:
    return _distinct(values, "bitmap", _members, pa.large_list(pa.uint64()))


def geographies(values: pa.ChunkedArray) -> pa.Array:
    return _distinct(values, "geography", _with_srid, pa.large_binary())


def _distinct(values: pa.ChunkedArray, name: str, decode: Callable[[bytes], Any], kind: pa.DataType) -> pa.Array:
    encoded = values.combine_chunks().dictionary_encode()
    try:
        results = [decode(value) for value in encoded.dictionary.to_pylist()]
    except (LookupError, ValueError, ArithmeticError, RecursionError, struct.error) as error:
        raise ValueError(f"a {name} value is corrupt ({error})") from None
    return pa.array(results, kind).take(encoded.indices)


def _members(data: bytes) -> NDArray[np.uint64]:
    if not data:
        return np.empty(0, np.uint64)
    if data.startswith(b"HB\1\0"):
        return np.sort(np.frombuffer(data, "<u8", data[4], 5))
    bitmap = BitMap64.deserialize(data.removeprefix(b"HB\1\1"))
    if len(bitmap) > MAX_BITMAP_MEMBERS:
        raise MemoryError(f"a bitmap has more than {MAX_BITMAP_MEMBERS:,} members")
    return np.array(bitmap.to_array(), np.uint64)


def _with_srid(wkb: bytes) -> bytes:
    order = "<" if wkb[0] else ">"
    (kind,) = struct.unpack_from(f"{order}I", wkb, 1)
    return wkb if kind & _HAS_SRID else wkb[:1] + struct.pack(f"{order}II", kind | _HAS_SRID, _WGS84) + wkb[5:]
