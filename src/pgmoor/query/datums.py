"""A constant in a query tree is its in-memory bytes. This module decodes them to canonical text.

Canonical text is what PostgreSQL prints with DateStyle ISO, IntervalStyle postgres and the time zone UTC, or anything
that it reads as the same value under every setting. Assumes a little-endian server.
"""

import struct
import uuid
from collections.abc import Callable
from datetime import datetime, timedelta
from decimal import Decimal

from pgmoor import pgtypes as pg

_EPOCH = datetime(2000, 1, 1)
_NAME_BYTES = 64


def decode(oid: int, data: bytes) -> str | None:
    """Return a datum's canonical text, or None if the type, or this value of it, is not one that we can read."""
    try:
        if oid in pg.ELEMENTS:
            return _array(pg.ELEMENTS[oid], data)
        if oid in _VARIABLE:
            return _VARIABLE[oid](_payload(data)[0])
        size, read = _FIXED[oid]
        return read(data[:size])
    except (KeyError, ValueError, OverflowError, struct.error):
        return None


def array_item(text: str) -> str:
    return '"' + text.replace("\\", "\\\\").replace('"', '\\"') + '"'


def _payload(data: bytes) -> tuple[bytes, int]:
    """Return a variable-length value's content, and its size with the header."""
    if data[0] & 1:
        return data[1 : data[0] >> 1], data[0] >> 1
    if data[0] & 2:
        raise ValueError("compressed")
    size = int.from_bytes(data[:4], "little") >> 2
    return data[4:size], size


def _integer(data: bytes) -> int:
    return int.from_bytes(data, "little", signed=True)


def _instant(data: bytes, show: Callable[[int], str]) -> str:
    value = _integer(data)
    limit = 1 << len(data) * 8 - 1
    return {limit - 1: "infinity", -limit: "-infinity"}.get(value) or show(value)


def _timestamp(data: bytes, suffix: str = "") -> str:
    return _instant(data, lambda micros: (_EPOCH + timedelta(microseconds=micros)).isoformat(" ") + suffix)


def _clock(micros: int) -> str:
    seconds, fraction = divmod(micros, 1_000_000)
    return f"{seconds // 3600:02}:{seconds // 60 % 60:02}:{seconds % 60:02}.{fraction:06}"


def _interval(data: bytes) -> str:
    micros, days, months = struct.unpack("<qii", data)
    if abs(months) >= 2**31 - 1:
        raise ValueError("infinite")
    return f"{months:+} mons {days:+} days {'-' if micros < 0 else '+'}{_clock(abs(micros))}"


def _float(code: str) -> Callable[[bytes], str]:
    return lambda data: repr(struct.unpack(code, data)[0]).replace("inf", "Infinity").replace("nan", "NaN")


def _numeric(data: bytes) -> str:
    header = int.from_bytes(data[:2], "little")
    if header & 0xC000 == 0xC000:
        return {0xC000: "NaN", 0xD000: "Infinity", 0xF000: "-Infinity"}[header]
    if header & 0x8000:  # the short format, whose header holds the weight too
        negative = header & 0x2000
        scale = header >> 7 & 0x3F
        weight = (header & 0x7F ^ 0x40) - 0x40
        groups = data[2:]
    else:
        negative = header & 0x4000
        scale = header & 0x3FFF
        weight = _integer(data[2:4])
        groups = data[4:]
    digits = "".join(f"{group:04}" for (group,) in struct.iter_unpack("<H", groups))
    value = Decimal(f"{'-' if negative else ''}0{digits}e{(weight + 1) * 4 - len(digits)}")
    return f"{value:.{scale}f}"


def _array(element: int, data: bytes) -> str:
    body = _payload(data)[0]
    dimensions, data_offset, _ = struct.unpack_from("<iii", body)
    if dimensions == 0:
        return "{}"
    count, lower = struct.unpack_from("<ii", body, 12)
    if dimensions != 1 or lower != 1:
        raise ValueError("not a plain list")
    offset = (data_offset or 24) - 4
    items = []
    for index in range(count):
        if data_offset and not body[20 + index // 8] >> index % 8 & 1:
            items.append("NULL")
            continue
        if element in _VARIABLE:
            content, size = _payload(body[offset : offset + 4 + (_integer(body[offset : offset + 4]) >> 2)])
            items.append(array_item(_VARIABLE[element](content)))
            offset += (size + 3) // 4 * 4
        else:
            size, read = _FIXED[element]
            items.append(array_item(read(body[offset : offset + size])))
            offset += size
    return "{" + ",".join(items) + "}"


_FIXED: dict[int, tuple[int, Callable[[bytes], str]]] = {
    pg.BOOL: (1, lambda data: "t" if data[0] else "f"),
    pg.INT2: (2, lambda data: str(_integer(data))),
    pg.INT4: (4, lambda data: str(_integer(data))),
    pg.INT8: (8, lambda data: str(_integer(data))),
    pg.FLOAT4: (4, _float("<f")),
    pg.FLOAT8: (8, _float("<d")),
    pg.DATE: (4, lambda data: _instant(data, lambda days: (_EPOCH + timedelta(days)).date().isoformat())),
    pg.TIME: (8, lambda data: _clock(_integer(data))),
    pg.TIMESTAMP: (8, _timestamp),
    pg.TIMESTAMPTZ: (8, lambda data: _timestamp(data, "+00")),
    pg.INTERVAL: (16, _interval),
    pg.UUID: (16, lambda data: str(uuid.UUID(bytes=data))),
    pg.NAME: (_NAME_BYTES, lambda data: data.partition(b"\0")[0].decode()),
    pg.UNKNOWN: (1 << 30, lambda data: data.partition(b"\0")[0].decode()),
}
_VARIABLE: dict[int, Callable[[bytes], str]] = {
    **dict.fromkeys((*pg.STRINGS, pg.JSON), bytes.decode),
    pg.BYTEA: lambda data: "\\x" + data.hex(),
    pg.NUMERIC: _numeric,
}
