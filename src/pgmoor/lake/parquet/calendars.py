"""Some dates and timestamps were written in Java's old calendar, which is Julian before 15 October 1582.

They are rebased as Spark does it: a value keeps the year, month and day that its writer meant.
"""

import re
from collections.abc import Iterator, Mapping, Sequence

from pgmoor import pgtypes as pg
from pgmoor.lake.parquet.chunks import Leaf
from pgmoor.lake.types import DAY_MICROS, List, Map, Scalar, Stored, Struct, Unreadable

_FIRST_GREGORIAN_DAY = -141_427
_JULIAN_MARCH_OF_YEAR_0 = -719_470
_FIRST_DAY_OF_1900 = -25_567  # before it, Java's two libraries also disagree on each time zone's offset
_UTC = re.compile(rb"Z|(Etc/)?(UTC|UCT|GMT|Universal|Zulu)?([+-]?0[0:]*)?")
_REFUSAL = (
    "error('a timestamp before 1900 was written in Spark''s legacy calendar and a time zone other than UTC;"
    " rewrite its file with Spark''s rebase modes set to CORRECTED')"
)


class Calendar:
    def __init__(self, properties: Mapping[bytes, bytes]) -> None:
        spark = re.match(rb"(\d{1,9})\.(\d{1,9})", properties.get(b"org.apache.spark.version", b""))
        version = (int(spark[1]), int(spark[2])) if spark else None
        self._instants = version is not None and (version < (3, 0) or b"org.apache.spark.legacyDateTime" in properties)
        self._int96 = version is not None and (version < (3, 1) or b"org.apache.spark.legacyINT96" in properties)
        self._dates = self._instants or properties.get(b"writer.date.proleptic") == b"false"  # Hive's
        # Where the file names no zone, Spark takes the reader's.
        self._in_utc = bool(_UTC.fullmatch(properties.get(b"org.apache.spark.timeZone", b"UTC")))

    def rebased(self, stored: Stored, leaves: Sequence[Leaf]) -> str | None:
        """Return a DuckDB expression of a field's {value}, or None if none of its leaves needs rebasing."""
        if not (self._dates or self._int96) or isinstance(stored, Unreadable):
            return None
        expression = self._rebased("{value}", stored, iter(leaves), 0)
        return None if expression == "{value}" else expression

    def _rebased(self, value: str, stored: Stored, leaves: Iterator[Leaf], depth: int) -> str:
        item = f"old{depth}"
        match stored:
            case List(element):
                inner = self._rebased(item, element, leaves, depth + 1)
                return value if inner == item else f"list_transform({value}, lambda {item}: {inner})"
            case Map(key, content):
                entries = f"map_entries({value})"
                inner = self._rebased(entries, List(Struct((("key", key), ("value", content)))), leaves, depth)
                return value if inner == entries else f"map_from_entries({inner})"
            case Struct(members):
                old = [f"struct_extract_at({value}, {position})" for position in range(1, len(members) + 1)]
                pairs = zip(old, members, strict=True)
                new = [self._rebased(each, member, leaves, depth) for each, (_, member) in pairs]
                packed = ", ".join(f"m{position} := {each}" for position, each in enumerate(new))
                return value if new == old else f"(CASE WHEN {value} IS NOT NULL THEN struct_pack({packed}) END)"
        leaf = next(leaves)
        if isinstance(stored, Scalar) and stored.shown.oid == pg.DATE:
            return self._date(value, leaf)
        if isinstance(stored, Scalar) and stored.engine in ("TIMESTAMP", "TIMESTAMPTZ"):
            return self._timestamp(value, stored.engine, leaf)
        return value

    def _date(self, value: str, leaf: Leaf) -> str:
        if not self._dates or _starts_from(leaf, _FIRST_GREGORIAN_DAY):
            return value
        days = f"({value} - DATE '1970-01-01')"
        is_old = f"isfinite({value}) AND {value} < DATE '1582-10-15'"
        return f"(CASE WHEN {is_old} THEN {value} + {_shift(days)} ELSE {value} END)"

    def _timestamp(self, value: str, engine: str, leaf: Leaf) -> str:
        # Spark never rebases a timestamp without a zone.
        is_legacy = self._int96 if leaf.physical == "INT96" else self._instants and leaf.annotation["isAdjustedToUTC"]
        first = (_FIRST_GREGORIAN_DAY if self._in_utc else _FIRST_DAY_OF_1900) * DAY_MICROS
        if not is_legacy or _starts_from(leaf, first):
            return value
        micros = f"epoch_us({value})"
        rebased = f"make_{engine.lower()}({micros} + {_shift(f'{micros} / {DAY_MICROS}')} * {DAY_MICROS})"
        return f"(CASE WHEN {micros} < {first} THEN {rebased if self._in_utc else _REFUSAL} ELSE {value} END)"


def _starts_from(leaf: Leaf, first: int) -> bool:
    """Return whether no value is earlier. If so, it is left bare, and filters on it still skip row groups."""
    low = leaf.statistics().low
    return isinstance(low, int) and low >= first


def _shift(days: str) -> str:
    """Return the days to add. The Julian calendar gains one at the end of February in three centuries out of four."""
    century = f"floor(({days} + {-_JULIAN_MARCH_OF_YEAR_0}) / 36525)"
    return f"CAST(2 - {century} + floor({century} / 4) AS INTEGER)"
