"""This module packs a chunk of rows into one text, and writes the SQL with which PostgreSQL unpacks it.

postgres_fdw pays for each row and each value, so a chunk crosses as one row. A separator divides its text into parts:
the mark between values, the mark of a NULL, and then each column. The three are chosen anew for each chunk, from what
it does not hold, so nothing needs escaping. A column of numbers is an array's text instead, which is quicker to read.
"""

import secrets
from collections.abc import Sequence
from itertools import islice
from typing import TYPE_CHECKING, NamedTuple

from pgmoor import pgtypes as pg
from pgmoor.backend.caller import Retreat
from pgmoor.errors import SqlError, SqlState
from pgmoor.values.chunks import Rows

if TYPE_CHECKING:
    import pyarrow as pa

_NUMBERS = {*pg.INTEGERS, *pg.FLOATS, pg.NUMERIC, pg.BOOL}  # their texts need no quotes in an array
_CONTROLS = [bytes([code]) for code in (*range(1, 9), *range(14, 32))]


class ZeroByte(SqlError, Retreat):
    """A text holds what none of PostgreSQL's can. After the first row there is no retreat, and this is the error."""


class Packed(NamedTuple):
    separator: bytes
    chunk: bytes


def pack(chunks: Sequence[Rows], oids: Sequence[int]) -> Packed:
    """Pack Arrow chunks of texts, whose columns stand for these types. There must be at least one row."""
    import pyarrow as pa  # slow to import, and not needed until now
    import pyarrow.compute as pc

    from pgmoor.values.buffers import contents

    def joined(column: pa.Array, mark: bytes, null: bytes) -> bytes:
        values = column.view(pa.binary())
        whole = pa.ListArray.from_arrays([0, len(values)], values.fill_null(null) if values.null_count else values)
        return bytes(pc.binary_join(whole, mark)[0].as_py())

    columns = list(zip(_columns(chunks), oids or [pg.TEXT], strict=True))
    texts = [contents(column)[1].tobytes() for column, oid in columns if oid not in _NUMBERS]
    if any(b"\0" in text for text in texts):  # at which postgres_fdw would cut the chunk
        raise ZeroByte(SqlState.CHARACTER_NOT_IN_REPERTOIRE, 'invalid byte sequence for encoding "UTF8": 0x00')
    separator, mark, null = _marks(texts)
    parts = [mark, null]
    for column, oid in columns:
        parts.append(b"{%s}" % joined(column, b",", b"NULL") if oid in _NUMBERS else joined(column, mark, null))
    return Packed(separator, separator.join(parts))


def unpacking_sql(packed: str, oids: Sequence[int]) -> str:
    """Write the query of the rows in a FROM item, whose columns are those of `Packed`."""
    arrays = []
    for number, oid in enumerate(oids or [pg.TEXT], 3):
        if oid in _NUMBERS:  # whatever array_nulls says
            arrays.append(f"pgmoor.canonical_array(parts[{number}], CAST(NULL AS {pg.type_sql(oid)}[]))")
        else:  # string_to_array takes an empty text for no values
            values = f"pg_catalog.string_to_array(parts[{number}], parts[1], parts[2])"
            arrays.append(f"CASE WHEN parts[{number}] OPERATOR(pg_catalog.=) '' THEN ARRAY[''] ELSE {values} END")
    parts = f"SELECT pg_catalog.string_to_array(chunk, separator) AS parts FROM {packed} OFFSET 0"
    return f"{unnesting_sql(arrays)} FROM ({parts}) t"


def text_arrays(chunks: Sequence[Rows]) -> list[bytes]:
    """Make a text[] of each column instead, in binary format."""
    from pgmoor.values.rows import array_parameter  # slow to import, and not needed until now

    return [array_parameter(column) for column in _columns(chunks)]


def unnesting_sql(arrays: Sequence[str]) -> str:
    return "SELECT " + ", ".join(f"pg_catalog.unnest({array}) AS a{number}" for number, array in enumerate(arrays))


def _columns(chunks: Sequence[Rows]) -> list["pa.Array"]:
    """With no columns, one of NULLs still counts the rows."""
    import pyarrow as pa

    from pgmoor.values.buffers import plain

    table = pa.concat_tables(pa.ipc.open_stream(chunk.data).read_all() for chunk in chunks)
    return [plain(column) for column in table.columns] or [pa.nulls(sum(chunk.count for chunk in chunks), pa.string())]


def _marks(texts: Sequence[bytes]) -> list[bytes]:
    """Find three marks that are in none of the texts. Single bytes are the quickest to split at."""
    marks = list(islice((mark for mark in _CONTROLS if not any(mark in text for text in texts)), 3))
    return marks if len(marks) == 3 else [b"<%s>" % secrets.token_hex(16).encode() for _ in range(3)]
