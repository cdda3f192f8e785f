"""This module defines Fuse's types, and how a block holds each."""

from typing import Any

from pgmoor import pgtypes as pg
from pgmoor.lake import types
from pgmoor.lake.fuse.files import choice, count, expect
from pgmoor.lake.types import Encoded, List, Map, PgType, Scalar, Stored, Struct, Unreadable, decimal, scalar_of

MAX_DEPTH = 16


def _signed(bits: int, shift: int) -> str:
    """Extract a two's-complement field of the 128 bits that Fuse stores as a decimal."""
    sign = 1 << bits - 1
    return f"CAST(xor((CAST({{value}} AS HUGEINT) >> {shift}) & {2 * sign - 1}, {sign}) - {sign} AS INT{bits // 8})"


BINARY = scalar_of(pg.BYTEA)
VARIANT = Encoded("pgmoor_fuse_variant({value})", Scalar(PgType(pg.JSONB), "VARCHAR"))
BITMAP = Encoded("pgmoor_fuse_bitmap({value})", List(types.INTEGERS[64, False]))
GEOMETRY = Encoded("{value}", BINARY)
GEOGRAPHY = Encoded("pgmoor_fuse_geography({value})", BINARY)
INTERVAL = Encoded(
    f"(to_months({_signed(32, 96)}) + to_days({_signed(32, 64)}) + to_microseconds({_signed(64, 0)}))",
    scalar_of(pg.INTERVAL),
)
TIMESTAMPTZ = Encoded(f"make_timestamptz({_signed(64, 0)})", scalar_of(pg.TIMESTAMPTZ))

_NUMBERS = {
    **{f"{'Int' if is_signed else 'UInt'}{bits}": scalar for (bits, is_signed), scalar in types.INTEGERS.items()},
    "Float32": scalar_of(pg.FLOAT4),
    "Float64": scalar_of(pg.FLOAT8),
}
_PLAIN: dict[str, Stored] = {
    "Boolean": scalar_of(pg.BOOL),
    "String": types.TEXT_SCALAR,
    "Binary": BINARY,
    "Date": scalar_of(pg.DATE),
    "Timestamp": scalar_of(pg.TIMESTAMP),
    "TimestampTz": TIMESTAMPTZ,
    "Interval": INTERVAL,
    "Variant": VARIANT,
    "Bitmap": BITMAP,
    "Geometry": GEOMETRY,
    "Geography": GEOGRAPHY,
}


def declared(data_type: Any, depth: int = 0) -> Stored:
    if depth > MAX_DEPTH:
        return Unreadable(f"its type is nested more than {MAX_DEPTH} deep")
    kind, content = choice(data_type)
    match kind:
        case "Nullable":
            return declared(content, depth)
        case "Number" | "Vector" if (number := choice(content)[0]) in _NUMBERS:
            return _NUMBERS[number] if kind == "Number" else List(_NUMBERS[number])
        case "Decimal":
            size = choice(content)[1]
            precision, scale = count(size["precision"]), count(size["scale"])
            if not max(scale, 1) <= precision <= 76:
                raise ValueError(f"decimal({precision},{scale}) is not a type")
            return decimal(precision, scale)
        case "Array":
            return List(declared(content, depth + 1))
        case "Tuple" if content["fields_type"]:
            pairs = zip(content["fields_name"], content["fields_type"], strict=True)
            return Struct(tuple((expect(name, str), declared(member, depth + 1)) for name, member in pairs))
        case "Map":
            key, value = content["Tuple"]["fields_type"]
            return Map(declared(key, depth + 1), declared(value, depth + 1))
    return _PLAIN.get(kind) or Unreadable(f"the Fuse type {kind[:60]!r} is not supported")


def as_written(meant: Stored, found: Stored) -> Stored:
    """Return the type to read a block's field as, given the schema's and the one in the block's footer."""
    match meant, found:
        case List(element), List(inner):
            return List(as_written(element, inner))
        case Struct(members), Struct(inner) if len(members) == len(inner):
            pairs = zip(members, inner, strict=True)
            return Struct(tuple((name, as_written(member, other)) for (name, member), (_, other) in pairs))
        case Map(), Map():
            return Map(as_written(meant.key, found.key), as_written(meant.value, found.value))
        case Encoded(), Scalar(_, "GEOMETRY") if meant == GEOMETRY:
            return found
        case Encoded(), Scalar() if found == (decimal(38, 0) if meant in (INTERVAL, TIMESTAMPTZ) else BINARY):
            return meant
        case Scalar(), Scalar() if (meant, found) == (BINARY, types.TEXT_SCALAR):
            return Encoded("encode({value})", BINARY)  # the only change that rewrites no block
        case Scalar(wanted), Scalar(shown) | Encoded(_, Scalar(shown)) if types.common_type(wanted, shown) == wanted:
            return found
    raise ValueError("a column's type is not the one in the table's schema")
