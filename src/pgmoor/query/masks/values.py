"""This module gives blanks their values, in the form in which a tree has them: see `query/datums.py`.

Integers and plain text are known from the query. PostgreSQL reads the other values, and sends them in binary format.
"""

import struct
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence

from pgmoor import pgtypes as pg
from pgmoor.query.masks.mask import Blank
from pgmoor.query.objects import Objects

_TEXTS = frozenset({*pg.STRINGS, pg.JSON, pg.UNKNOWN})
_WORDS = frozenset({*pg.INTEGERS, *pg.FLOATS, pg.BOOL, pg.DATE, pg.TIME, pg.TIMESTAMP, pg.TIMESTAMPTZ})
_DECODED = _TEXTS | _WORDS | {pg.INTERVAL, pg.UUID, pg.NAME, pg.BYTEA, pg.NUMERIC}
_NAME_BYTES = 64
_NO_LABEL = 0


class Filling:
    """Fills the blanks that it can. The rows of `queries`, in their order, fill the rest."""

    def __init__(self, blanks: Iterable[Blank], objects: Objects, source: str) -> None:
        self._objects = objects
        asked: dict[tuple[int, int], list[Blank]] = defaultdict(list)
        undecoded = []
        for blank in blanks:
            node, item = blank.node, blank.item
            oid = node.number("consttype")
            is_text = oid in _TEXTS or bool(objects.types[oid].labels)
            node.update(constisnull=False, location="-1")
            if is_text and item.value is not None:
                node["constvalue"] = self._datum(oid, item.value.encode(errors="surrogateescape"), bytes)
            elif oid in pg.INTEGERS and item.value is not None and item.sql[-1] not in "'$":
                node["constvalue"] = int(item.value).to_bytes(8, "little", signed=True)
            else:
                undecoded.append(blank)
                if is_text or pg.element(oid) in _DECODED:
                    asked[pg.TEXT if is_text else oid, node.number("consttypmod")].append(blank)
        _locate(undecoded, source)
        self._asked = [blank for group in asked.values() for blank in group]
        self.queries = [_query(oid, typmod, group) for (oid, typmod), group in asked.items()]

    def take(self, values: Sequence[bytes], to_utf8: Callable[[bytes], bytes]) -> None:
        for blank, value in zip(self._asked, values, strict=True):
            if datum := self._datum(blank.node.number("consttype"), value, to_utf8):
                blank.node["constvalue"] = datum

    def _datum(self, oid: int, value: bytes, to_utf8: Callable[[bytes], bytes]) -> bytes | None:
        if oid in pg.ELEMENTS:
            return _array(pg.ELEMENTS[oid], value, to_utf8)
        if labels := self._objects.types[oid].labels:
            label = to_utf8(value).decode(errors="surrogateescape")
            return next((int(key) for key, each in labels.items() if each == label), _NO_LABEL).to_bytes(4, "little")
        return _scalar(oid, value, to_utf8)


def _locate(blanks: Iterable[Blank], source: str) -> None:
    """Point each constant at its text, from which it is read if its bytes cannot be."""
    done = offset = 0
    for blank in sorted(blanks, key=lambda blank: blank.item.start):
        offset += len(source[done : blank.item.start].encode(errors="surrogateescape"))
        done = blank.item.start
        blank.node.update(location=str(offset), constvalue=bytes(len(blank.item.sql)))


def _query(oid: int, typmod: int, blanks: Sequence[Blank]) -> str:
    before, after = "CAST(", f" AS {'pg_catalog.name' if oid == pg.NAME else pg.type_sql(oid)})"
    if oid == pg.INTERVAL:  # the only type whose modifier takes part in reading a literal
        before, after = "pg_catalog.interval_in(", f", 0::pg_catalog.oid, {typmod})"
    return "VALUES " + ", ".join(f"({before}{blank.item.sql}{after})" for blank in blanks)


def _varlena(data: bytes) -> bytes:
    return ((len(data) + 4) << 2).to_bytes(4, "little") + data


def _scalar(oid: int, value: bytes, to_utf8: Callable[[bytes], bytes]) -> bytes:
    if oid in _WORDS:
        return value[::-1]
    if oid == pg.INTERVAL:
        return struct.pack("<qii", *struct.unpack(">qii", value))
    if oid == pg.NUMERIC:
        count, weight, sign, scale = struct.unpack_from(">HhHH", value)
        header = sign if sign & 0x8000 else sign | scale
        return _varlena(struct.pack(f"<Hh{count}H", header, weight, *struct.unpack_from(f">{count}H", value, 8)))
    if oid in (pg.NAME, pg.UNKNOWN):
        return (to_utf8(value) + b"\0").ljust(_NAME_BYTES, b"\0")
    if oid == pg.UUID:
        return value
    return _varlena(value if oid == pg.BYTEA else to_utf8(value))


def _array(element: int, value: bytes, to_utf8: Callable[[bytes], bytes]) -> bytes | None:
    dimensions = int.from_bytes(value[:4])
    if dimensions != 1:
        return None if dimensions else _varlena(bytes(12))
    count, lower = struct.unpack_from(">ii", value, 12)
    present = bytearray((count + 7) // 8)
    items = []
    at = 20
    for index in range(count):
        size = int.from_bytes(value[at : at + 4], signed=True)
        at += 4
        if size >= 0:
            present[index // 8] |= 1 << index % 8
            item = _scalar(element, value[at : at + size], to_utf8)
            items.append(item if element in _WORDS else item + bytes(-len(item) % 4))
            at += size
    header = struct.pack("<iiiii", 1, 24 + len(present), element, count, lower)
    return _varlena(header + present + b"".join(items))
