"""This module prints Databend's binary JSON as JSON text.

A container is a header (kind and count), an entry for each child (type and length), then the children's bytes. An
object's keys come before its values. All numbers are big-endian.
"""

import json
import math
import struct
from datetime import date, datetime, timedelta, timezone
from decimal import Decimal

_SCALAR, _OBJECT, _ARRAY = 1, 2, 4
_WORDS = {0: "null", 3: "false", 4: "true"}
_SPECIAL_NUMBERS = {0x00: "0", 0x10: '"NaN"', 0x20: '"Infinity"', 0x30: '"-Infinity"'}
_EPOCH = datetime(1970, 1, 1)
_quote = json.JSONEncoder(ensure_ascii=False).encode


def to_json(data: bytes) -> str:
    if not data:
        return "null"
    header = int.from_bytes(data[:4])
    kind, size = header >> 29, header & 0x1FFFFFFF
    entries = {_SCALAR: 1, _OBJECT: 2 * size, _ARRAY: size}[kind]
    start = 4 + 4 * entries
    items = []
    for entry in struct.unpack_from(f">{entries}I", data, 4):
        end = start + (entry & 0x0FFFFFFF)
        items.append(_item(entry >> 28 & 7, data[start:end]))
        start = end
    if start > len(data):
        raise ValueError("it is truncated")
    if kind == _OBJECT:
        return "{" + ",".join(map("{}:{}".format, items[:size], items[size:])) + "}"
    return items[0] if kind == _SCALAR else f"[{','.join(items)}]"


def _item(kind: int, data: bytes) -> str:
    match kind:
        case 1:
            return _quote(data.decode())
        case 2:
            return _number(data[0], data[1:])
        case 5:
            return to_json(data)
        case 6:
            return f'"{_extension(data[0], data[1:])}"'
    return _WORDS[kind]


def _number(tag: int, data: bytes) -> str:
    match tag:
        case 0x40 | 0x50:
            return str(int.from_bytes(data, signed=tag == 0x40))
        case 0x60:
            (number,) = struct.unpack(">d", data)
            return repr(number) if math.isfinite(number) else f'"{json.dumps(number)}"'
        case 0x70:  # older writers put the precision between the digits and the scale
            digits = int.from_bytes(data[: len(data) // 8 * 8], signed=True)
            return f"{Decimal(f'{digits}e-{data[-1]}'):f}"
    return _SPECIAL_NUMBERS[tag]


def _extension(tag: int, data: bytes) -> str:
    """Print the types that JSON lacks, as Databend prints them."""
    match tag:
        case 0x00:
            return data.hex().upper()
        case 0x10:
            return str(date(1970, 1, 1) + timedelta(*struct.unpack(">i", data)))
        case 0x20:
            return _timestamp(*struct.unpack(">q", data))
        case 0x30:
            micros, offset = struct.unpack(">qi" if len(data) == 12 else ">qb", data)
            seconds = offset if len(data) == 12 else offset * 3600
            zone = _EPOCH.replace(tzinfo=timezone(timedelta(seconds=seconds)))
            return f"{_timestamp(micros + seconds * 1_000_000)} {zone:%z}"
        case 0x40:
            return _interval(*struct.unpack(">iiq", data))
    raise KeyError(tag)


def _timestamp(micros: int) -> str:
    return (_EPOCH + timedelta(microseconds=micros)).isoformat(" ", "microseconds")


def _interval(months: int, days: int, micros: int) -> str:
    years = int(months / 12)
    amounts = {"year": years, "month": months - 12 * years, "day": days}
    parts = [f"{amount} {unit}{'' if abs(amount) == 1 else 's'}" for unit, amount in amounts.items() if amount]
    if micros or not parts:
        seconds, fraction = divmod(abs(micros), 1_000_000)
        clock = f"{'-' if micros < 0 else ''}{seconds // 3600:02}:{seconds // 60 % 60:02}:{seconds % 60:02}"
        parts.append(f"{clock}.{fraction:06}" if fraction else clock)
    return " ".join(parts)
