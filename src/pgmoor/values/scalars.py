"""Booleans, integers, floats and bytea have the same values in Arrow as in PostgreSQL."""

import binascii
from typing import Final

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from pgmoor import pgtypes
from pgmoor.values.buffers import concat, contents, from_contents, is_text

ARROW_TYPES: Final = {
    pgtypes.BOOL: pa.bool_(),
    pgtypes.BYTEA: pa.binary(),
    pgtypes.INT2: pa.int16(),
    pgtypes.INT4: pa.int32(),
    pgtypes.INT8: pa.int64(),
    pgtypes.FLOAT4: pa.float32(),
    pgtypes.FLOAT8: pa.float64(),
}


def typed(array: pa.Array, oid: int) -> pa.Array:
    """Convert engine values or PostgreSQL's text to ARROW_TYPES[oid]."""
    if is_text(array) and oid == pgtypes.BOOL:
        return pc.equal(array, "t")
    if is_text(array) and oid == pgtypes.BYTEA:
        return from_hex(pc.binary_replace_slice(array, 0, 2, ""))
    return array.cast(ARROW_TYPES[oid])


def bytea_text(array: pa.Array) -> pa.Array:
    offsets, data = contents(array)
    digits = from_contents(offsets.astype(np.int64) * 2, binascii.hexlify(data.data), array)
    return concat("\\x", digits.view(pa.string()))


def uuid_text(array: pa.Array) -> pa.Array:
    """Print UUIDs from the 16 bytes that PostgreSQL sends."""
    digits = bytea_text(array.cast(pa.binary()))
    return pc.replace_substring_regex(digits, "^..(.{8})(.{4})(.{4})(.{4})", r"\1-\2-\3-\4-")


def from_hex(text: pa.Array) -> pa.Array:
    offsets, data = contents(text.fill_null(""))
    return from_contents(offsets // 2, binascii.unhexlify(data.data), text)
