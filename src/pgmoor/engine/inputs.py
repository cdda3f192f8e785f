"""Writes the statement that packs local rows inside PostgreSQL. worker/unpack.py reads what it gives.

Each chunk becomes one row: the input's position (int4), the row count (int8), then a bytea per column. A row per
value would cost a protocol message each. A column's bytea has these sections, back to back:

    mask      one byte a row, "0" for NULL; left out if the column is not nullable
    sizes     an int4 for each value that is not NULL; only for bytea (its bytes) and arrays (their elements)
    values    binary send format; or UTF-8 joined by SEPARATOR; or, for arrays, the elements as one nullable column

No setting changes any of it.

An aggregate takes about five times the bytes that it packs, and keeps them until its statement ends. There are two ways
to pack, and the memory of neither depends on an estimate being right:

    grouped   cuts the rows into groups by their running size. Groups that do not fit in work_mem wait on disk.
    quick     is one plain aggregate, of up to so many rows of up to such a length. It says whether it has left any out.

The function pgmoor.pack tries the quick way, and packs what is left the grouped way. It runs each as a statement of its
own under the fetch's snapshot, so neither plans nor chunks add up, in whichever process they run.
"""

import math
import re
from collections.abc import Callable, Iterable, Sequence
from itertools import pairwise

from pgmoor import pgtypes
from pgmoor.engine.jobs import InputColumn, LocalInput
from pgmoor.sql.quoting import pg_literal

CHUNK_BYTES = 1536 << 10  # to aim for
_MOST_SHARED_BYTES = 6 << 20  # in a chunk that may be packed beside others
_MOST_BYTES = 16 << 20  # in one that is packed alone
_HEADROOM = 1.5  # a chunk that is expected to come closer to its limit would pass it too often
_GROUP_BYTES = 1 << 20
_FEW_ROWS = 1000  # are grouped in less time than it takes to plan them twice
_WORTH_WORKERS = 1 << 20  # bytes; fewer are packed before a worker has started
_LANES = 6  # for parallel workers to share out
_SHARED_CHARACTERS = 64 << 10  # of a select, whose constants every worker gets many times over

IN_RANGE = "ctid OPERATOR(pg_catalog.>=) $1 AND ctid OPERATOR(pg_catalog.<) $2"
# It has no quotes, since it also replaces IN_RANGE within any of the user's literals.
_NO_RANGE = "ctid OPERATOR(pg_catalog.=) ROW(0, 0)::pg_catalog.text::pg_catalog.tid"
# The lake's keys, which the planner would put into every lane.
_KEYS = re.compile(r"pgmoor\.planned_array\('[\w.]+', (NULL::[\w.\" ]+\[\])\)")
TID = 27  # a column of this type is loaded as the number of each row's page
SEPARATOR = 0x06  # a control character that, unlike 0x01 and 0x1f, no common format uses as a delimiter
IRREGULAR = -1  # the size given for an array that is not a plain list

_SENDERS = {  # each with the bytes that it gives
    pgtypes.BOOL: ("boolsend", 1),
    pgtypes.INT2: ("int2send", 2),
    pgtypes.INT4: ("int4send", 4),
    pgtypes.INT8: ("int8send", 8),
    pgtypes.FLOAT4: ("float4send", 4),
    pgtypes.FLOAT8: ("float8send", 8),
    pgtypes.DATE: ("date_send", 4),
    pgtypes.TIME: ("time_send", 8),
    pgtypes.TIMESTAMP: ("timestamp_send", 8),
    pgtypes.TIMESTAMPTZ: ("timestamptz_send", 8),
    pgtypes.INTERVAL: ("interval_send", 16),
    pgtypes.UUID: ("uuid_send", 16),
    TID: ("tidsend", 6),
}
_EMPTY = "''::pg_catalog.bytea"

# Given an expression and a delimiter, the aggregate that joins the expression's values.
_Gather = Callable[[str, str], str]


def fetch_sql(inputs: Sequence[LocalInput]) -> str:
    """Write one statement, for one snapshot. Run it with binary results and no row limit, to allow Parallel Append."""
    width = max(len(local.columns) for local in inputs)
    is_large = any(local.ranges for local in inputs) or sum(map(_chunk_bytes, inputs)) > _WORTH_WORKERS
    apart: list[str] = []
    shared: list[str] = []
    for position, local in enumerate(inputs):
        packing = _Packing(local, position, width)
        for select in local.selects:
            if not runs_apart(local):
                apart.append(packing.grouped(select))
            elif is_large and _most_bytes(local) == _MOST_SHARED_BYTES and len(select) <= _SHARED_CHARACTERS:
                shared += packing.lanes(select, min(local.most_lanes, _LANES))
            else:
                apart.append(_fenced(packing.lanes(select, 1)))
    return _union([*apart, _fenced(shared)] if shared else apart) or "SELECT WHERE false"


def runs_apart(local: LocalInput) -> bool:
    """Say whether pgmoor.pack runs its selects, which are then planned anew and cannot have parameters."""
    fits = _chunk_bytes(local) * _HEADROOM <= _MOST_BYTES
    return bool(local.ranges) or (bool(local.columns) and local.chunk_rows > _FEW_ROWS and fits)


def stand_in(select: str) -> str:
    """Write a query that locks and checks what the select does, and has the same right to run in parallel."""
    return _KEYS.sub(r"\1", select).replace(IN_RANGE, _NO_RANGE)


def _chunk_bytes(local: LocalInput) -> float:
    return local.chunk_rows * local.width


def _most_bytes(local: LocalInput) -> int:
    is_small = _chunk_bytes(local) * _HEADROOM <= _MOST_SHARED_BYTES
    return _MOST_SHARED_BYTES if is_small or local.ranges else _MOST_BYTES


def _union(branches: Iterable[str]) -> str:
    return "\nUNION ALL ".join(branches)


def _fenced(branches: Sequence[str]) -> str:
    """LIMIT keeps the branches from running beside any others, and lets them have parallel workers of their own."""
    return f"({_union(branches)} LIMIT {2**62})"


class _Packing:
    """Writes the ways to pack one input, in a statement whose rows have `width` packed columns."""

    def __init__(self, local: LocalInput, position: int, width: int) -> None:
        self._local = local
        self._position = position
        self._width = width
        names = [f"c{index}" for index in range(len(local.columns))]
        self._alias = f"s({', '.join(names)})" if names else "s"
        self._values = [(f"s.{name}", column) for name, column in zip(names, local.columns, strict=True)]
        self._fixed = max(sum(map(_fixed_size, local.columns)), 1)
        sizes = [size for value, column in self._values if (size := _varying_size(value, column))]
        self._varying = " OPERATOR(pg_catalog.+) ".join(sizes)

    def _fields(self, only: str = "") -> str:
        def gather(expression: str, delimiter: str) -> str:
            return _gather_rows(expression, delimiter) + only

        packed = [_pack(value, column.oid, column.nullable, gather) for value, column in self._values]
        padding = [_EMPTY] * (self._width - len(packed))
        return ", ".join([str(self._position), f"pg_catalog.count(*){only}", *packed, *padding])

    def grouped(self, select: str, more: str = "", where: str = "") -> str:
        if not self._values:
            return f"SELECT {self._fields()}{more} FROM ({select}\n) AS s"
        size = f"{self._varying} OPERATOR(pg_catalog.+) {self._fixed}" if self._varying else self._fixed
        # OFFSET has each value computed once, and only for the select's own rows.
        rows = f"(SELECT * FROM ({select}\n) s OFFSET 0) AS {self._alias}{where}"
        total = f"pg_catalog.sum({size}) OVER (ROWS UNBOUNDED PRECEDING)"
        chunks = f"SELECT s.*, {total} AS total, pg_catalog.int8div({total}, {_GROUP_BYTES}) AS chunk FROM {rows}"
        within, among = (" ORDER BY chunk, total", " ORDER BY s.chunk") if self._local.ordered else ("", "")
        return f"(SELECT {self._fields()}{more} FROM ({chunks}{within}) s GROUP BY s.chunk{among})"

    def _limits(self) -> tuple[int, int]:
        """Share a chunk's spare room between more rows and longer ones. Return the most rows, and their most bytes."""
        room, longest = _most_bytes(self._local), self._fixed
        if _chunk_bytes(self._local) > room:
            return -1, longest  # so that the quick way gives up at once
        if self._varying:
            width = max(self._local.width, self._fixed + 1)
            spare = room / (max(self._local.chunk_rows, 1) * width)
            longest = min(math.ceil(width * math.sqrt(max(spare, 1))), room)
        return room // longest, longest

    def _formats(self) -> tuple[str, str]:
        """Write both ways for pgmoor.pack, where $3 says that the quick way has packed the short rows."""
        rows, longest = self._limits()
        short = f"{self._varying} OPERATOR(pg_catalog.<=) {longest - self._fixed}" if self._varying else "true"
        complete = usable = f"pg_catalog.count(*) OPERATOR(pg_catalog.<=) {rows}"
        only, source = "", f"(SELECT * FROM (%s\n) s LIMIT {rows + 1}) AS {self._alias}"
        if self._varying:
            source = f"(SELECT s.*, {short} AS short FROM {source} OFFSET 0) s"
            only = " FILTER (WHERE s.short)"
            complete += f" AND pg_catalog.count(*) OPERATOR(pg_catalog.=) pg_catalog.count(*){only}"
        usable = usable if self._local.scans else complete
        quick = f"SELECT {self._fields(only)}, {usable} AS usable, {complete} AS complete FROM {source}"
        return quick, self.grouped("%s", ", true, true", f" WHERE NOT ($3 AND {short})")

    def lanes(self, select: str, most: int) -> list[str]:
        """Write branches that each call pgmoor.pack for a run of the ranges."""
        ranges = self._local.ranges or ((0, 0),)
        count = max(min(len(ranges), most), 1)
        texts = ", ".join(map(pg_literal, [select, *self._formats()]))
        fields = {"position": "int4", "count": "int8"} | {f"b{index}": "bytea" for index in range(self._width)}
        types = ", ".join(f"{name} pg_catalog.{kind}" for name, kind in fields.items())
        # The planner cannot see into the function, so it is shown the select in a query that never reads a row.
        unread = f"SELECT pg_catalog.count(s.*) FROM ({stand_in(select)}\n) s WHERE pg_catalog.now() IS NULL"
        unread += " HAVING pg_catalog.count(s.*) IS NOT NULL"  # or the planner would drop its columns
        lanes = []
        for start, end in pairwise(len(ranges) * lane // count for lane in range(count + 1)):
            bounds = ", ".join(f"pg_catalog.unnest({_tids(pages)})" for pages in zip(*ranges[start:end], strict=True))
            lanes.append(
                f"SELECT {', '.join(f'p.{name}' for name in fields)}"
                f" FROM ({unread}) unread, ROWS FROM ({bounds}) r(low, high),"
                f" pgmoor.pack({texts}, r.low, r.high) p({types}, usable pg_catalog.bool, complete pg_catalog.bool)"
            )
        return lanes


def _tids(pages: Iterable[int]) -> str:
    return "'{" + ",".join(f'"({page},0)"' for page in pages) + "}'::pg_catalog.tid[]"


def _fixed_size(column: InputColumn) -> int:
    """Count the most bytes that a value packs into, apart from its `_varying_size`. A character counts as one."""
    if column.oid in _SENDERS:
        return column.nullable + _SENDERS[column.oid][1]
    if column.oid == pgtypes.NUMERIC and (declared := pgtypes.numeric_size(column.typmod)):
        return column.nullable + max(declared) + 4
    if column.characters:
        return column.nullable + column.characters + 1
    return column.nullable + (4 if column.oid == pgtypes.BYTEA or column.oid in pgtypes.ELEMENTS else 1)


def _varying_size(value: str, column: InputColumn) -> str | None:
    """Write the value's full size. It may take far less where it is stored."""
    oid = column.oid
    if oid in _SENDERS or column.characters or (oid == pgtypes.NUMERIC and pgtypes.numeric_size(column.typmod)):
        return None
    if oid in pgtypes.ELEMENTS:  # array_cat unpacks the array, in which a NULL takes only a bit
        stored = f"pg_catalog.pg_column_size(pg_catalog.array_cat({value}, '{{}}'))"
        return f"COALESCE({stored} OPERATOR(pg_catalog.+) pg_catalog.cardinality({value}), 0)"
    text = value if oid in pgtypes.STRINGS or oid == pgtypes.BYTEA else f"{value}::pg_catalog.text"
    return f"COALESCE(pg_catalog.octet_length({text}), 0)"


def _gather_rows(expression: str, delimiter: str) -> str:
    return f"pg_catalog.string_agg({expression}, {delimiter})"


def _pack(value: str, oid: int, nullable: bool, gather: _Gather) -> str:
    def binary(expression: str) -> str:
        return f"COALESCE({gather(expression, 'NULL::pg_catalog.bytea')}, {_EMPTY})"

    def gather_elements(expression: str, delimiter: str) -> str:
        one_array = f"(SELECT {_gather_rows(expression, delimiter)} FROM pg_catalog.unnest({value}) AS u(e))"
        return gather(one_array, delimiter)

    sections = []
    if nullable:
        sections.append(binary(f"CASE WHEN {value} IS NULL THEN '0'::pg_catalog.bytea ELSE '1' END"))
    if oid in pgtypes.ELEMENTS:
        size = (
            f"CASE WHEN pg_catalog.array_ndims({value}) OPERATOR(pg_catalog.<>) 1"
            f" OR pg_catalog.array_lower({value}, 1) OPERATOR(pg_catalog.<>) 1"
            f" THEN {IRREGULAR} ELSE pg_catalog.cardinality({value}) END"
        )
        sections += [binary(f"pg_catalog.int4send({size})"), _pack("u.e", pgtypes.ELEMENTS[oid], True, gather_elements)]
    elif oid == pgtypes.BYTEA:
        sections += [binary(f"pg_catalog.int4send(pg_catalog.octet_length({value}))"), binary(value)]
    elif oid in _SENDERS:
        sections.append(binary(f"pg_catalog.{_SENDERS[oid][0]}({value})"))
    else:
        # A cast to text would drop the padding of char(n).
        padded = oid == pgtypes.BPCHAR
        text = f"pg_catalog.textin(pg_catalog.bpcharout({value}))" if padded else f"{value}::pg_catalog.text"
        joined = gather(text, f"pg_catalog.chr({SEPARATOR})")
        sections.append(f"COALESCE(pg_catalog.convert_to({joined}, 'UTF8'), {_EMPTY})")
    return " OPERATOR(pg_catalog.||) ".join(sections)
