"""Writes the statement that packs local rows inside PostgreSQL. worker/unpack.py reads what it gives.

Each select becomes one row: the input's position (int4), the row count (int8), then a bytea per column. A row per
value would cost a protocol message each. A column's bytea has these sections, back to back:

    mask      one byte a row, "0" for NULL; left out if the column is not nullable
    sizes     an int4 for each value that is not NULL; only for bytea (its bytes) and arrays (their elements)
    values    binary send format; or UTF-8 joined by SEPARATOR; or, for arrays, the elements as one nullable column

No setting changes any of it.

PostgreSQL keeps what an aggregate has built, four or five times the packed bytes, until the statement ends. So a large
fetch runs in waves, each of which gives its memory back.
"""

from collections.abc import Callable, Iterable, Sequence

from pgmoor import pgtypes
from pgmoor.engine.jobs import LocalInput

CHUNK_BYTES = 4 << 20
WAVE_BYTES = 4 * CHUNK_BYTES
MAX_SELECT_BYTES = 24 << 20  # a select that may give more must be `unbounded`
_GROUP_BYTES = 1 << 20
TID = 27  # a column of this type is loaded as the number of each row's page
SEPARATOR = 0x06  # a control character that, unlike 0x01 and 0x1f, no common format uses as a delimiter
IRREGULAR = -1  # the size given for an array that is not a plain list

_SENDERS = {
    pgtypes.BOOL: "boolsend",
    pgtypes.INT2: "int2send",
    pgtypes.INT4: "int4send",
    pgtypes.INT8: "int8send",
    pgtypes.FLOAT4: "float4send",
    pgtypes.FLOAT8: "float8send",
    pgtypes.DATE: "date_send",
    pgtypes.TIME: "time_send",
    pgtypes.TIMESTAMP: "timestamp_send",
    pgtypes.TIMESTAMPTZ: "timestamptz_send",
    pgtypes.INTERVAL: "interval_send",
    pgtypes.UUID: "uuid_send",
    TID: "tidsend",
}
_EMPTY = "''::pg_catalog.bytea"

# Given an expression and a delimiter, the aggregate that joins the expression's values.
_Gather = Callable[[str, str], str]


def fetch_sql(inputs: Sequence[LocalInput]) -> str:
    """Write one statement, for one snapshot. Run it with binary results and no row limit, to allow Parallel Append."""
    width = max(len(local.columns) for local in inputs)
    apart: list[str] = []
    waves: list[list[str]] = []
    room = -1
    for position, local in enumerate(inputs):
        for branch in _branches(local, position, width):
            if not local.select_bytes:
                apart.append(branch)
                continue
            if local.select_bytes > room:
                waves.append([])
                room = WAVE_BYTES
            waves[-1].append(branch)
            room -= local.select_bytes
    if len(waves) == 1 and not apart:
        return _union(waves[0])
    return _union([*apart, *map(_wave, waves)]) or "SELECT WHERE false"


def _union(branches: Iterable[str]) -> str:
    return "\nUNION ALL ".join(branches)


def _wave(branches: Sequence[str]) -> str:
    """Make the branches give back their memory once they have run.

    LIMIT gives them parallel workers of their own, which exit. Without workers it is the second turn of the loop that
    frees the memory: it starts the branches over, and reads nothing.
    """
    rows = f"SELECT * FROM ({_union(branches)} LIMIT {2**62}) w WHERE turn.reads OFFSET 0"
    return f"SELECT w.* FROM (VALUES (true), (false)) turn(reads), LATERAL ({rows}) w"


def _branches(local: LocalInput, position: int, width: int) -> list[str]:
    names = [f"c{index}" for index in range(len(local.columns))]
    named = [(f"s.{name}", column) for name, column in zip(names, local.columns, strict=True)]
    packed = [_pack(name, column.oid, column.nullable, _gather_rows) for name, column in named]
    fields = ", ".join([str(position), "pg_catalog.count(*)", *packed, *[_EMPTY] * (width - len(packed))])
    alias = f"s({', '.join(names)})" if names else "s"
    sources = [f"({select}\n) AS {alias}" for select in local.selects]
    if local.unbounded and names:
        # Groups are slower to pack, but those that do not fit in work_mem wait on disk.
        size = " OPERATOR(pg_catalog.+) ".join(_size(name, column.oid) for name, column in named)
        chunk = f"pg_catalog.int8div(pg_catalog.sum({size}) OVER (ROWS UNBOUNDED PRECEDING), {_GROUP_BYTES})"
        sources = [f"(SELECT s.*, {chunk} AS chunk FROM {source}) s GROUP BY s.chunk" for source in sources]
    return [f"SELECT {fields} FROM {source}" for source in sources]


def _size(value: str, oid: int) -> str:
    if oid in pgtypes.STRINGS or oid == pgtypes.BYTEA:
        return f"COALESCE(pg_catalog.octet_length({value}), 1)"
    return "8" if oid in _SENDERS else f"COALESCE(pg_catalog.pg_column_size({value}), 1)"


def _gather_rows(expression: str, delimiter: str) -> str:
    return f"pg_catalog.string_agg({expression}, {delimiter})"


def _pack(value: str, oid: int, nullable: bool, gather: _Gather) -> str:
    def binary(expression: str) -> str:
        return f"COALESCE({gather(expression, _EMPTY)}, {_EMPTY})"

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
        sections.append(binary(f"pg_catalog.{_SENDERS[oid]}({value})"))
    else:
        # A cast to text would drop the padding of char(n).
        padded = oid == pgtypes.BPCHAR
        text = f"pg_catalog.textin(pg_catalog.bpcharout({value}))" if padded else f"{value}::pg_catalog.text"
        joined = gather(text, f"pg_catalog.chr({SEPARATOR})")
        sections.append(f"COALESCE(pg_catalog.convert_to({joined}, 'UTF8'), {_EMPTY})")
    return " OPERATOR(pg_catalog.||) ".join(sections)
