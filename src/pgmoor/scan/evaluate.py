"""PostgreSQL evaluates what DuckDB cannot, over columns passed as arrays of text.

It never names the foreign table: a query on it could wait behind DDL that waits for the scan, unseen as a deadlock.
"""

import asyncio
from collections.abc import Mapping, Sequence
from functools import partial

import numpy as np
import psycopg
import pyarrow as pa
from psycopg.adapt import Dumper
from psycopg.pq import Format

from pgmoor import pgtypes
from pgmoor.catalog.catalog import Catalog
from pgmoor.catalog.pool import Connection, sql_errors
from pgmoor.engine.backlog import Backlog
from pgmoor.offloading import offload
from pgmoor.query.remote import ColumnRef
from pgmoor.scan import remote
from pgmoor.scan.filters import column_type
from pgmoor.scan.remote import Select, Values
from pgmoor.scan.screen import screened
from pgmoor.sql.unfolding import unfolded
from pgmoor.values.chunks import Rows
from pgmoor.values.rows import array_parameter

_CHUNK_ROWS = 4096


class _ColumnDumper(Dumper):
    format = Format.BINARY
    oid = pgtypes.BUILTINS[pgtypes.TEXT].array

    def dump(self, obj: bytes) -> bytes:
        return obj


class _Query:
    """A `_Query` holds one statement and the columns that it takes as parameters."""

    def __init__(self, connection: Connection) -> None:
        self.cursor = psycopg.AsyncRawCursor(connection)
        self.cursor.adapters.register_dumper(bytes, _ColumnDumper)
        self.arrays: list[bytes] = []

    async def relation(self, table: pa.Table, columns: Mapping[str, ColumnRef]) -> str:
        """Return a subquery of these columns of the table, with their types, and each row's `position` from 0."""
        texts = [f"generate_series(0, {table.num_rows - 1}) AS position"]
        typed = ["position", "NULL::tid AS ctid"]
        for alias, column in columns.items():
            self.arrays.append(await asyncio.to_thread(array_parameter, table.column(table.column_names.index(alias))))
            texts.append(f"unnest(${len(self.arrays)}) AS {alias}")
            typed.append(f"{alias}::{await column_type(self.cursor, column)} AS {alias}")
        return f"(SELECT {', '.join(typed)} FROM (SELECT {', '.join(texts)}) AS texts)"


async def _with_values(terms: Sequence[str], values: Values) -> str:
    characters = sum(map(len, filter(None, (*terms, *values))))
    return await offload(characters, lambda: remote.with_values(unfolded(" AND ".join(terms)), values))


async def matching_rows(
    catalog: Catalog, table: pa.Table, columns: Mapping[str, ColumnRef], conditions: Sequence[str], values: Values
) -> pa.Table:
    """Return the rows that meet every condition, in their order."""
    with sql_errors():
        async with catalog.unprivileged() as connection:
            where = await screened(connection, await _with_values(conditions, values))
            named = await offload(len(where), partial(remote.words_in, [where]))
            query = _Query(connection)
            rows = await query.relation(table, {alias: ref for alias, ref in columns.items() if alias in named})
            sql = f"SELECT string_agg(int4send(position), '') FROM {rows} AS batch WHERE {where}"
            await query.cursor.execute(sql, query.arrays, prepare=False, binary=True)
            [(positions,)] = await query.cursor.fetchall()
    return table.take(np.frombuffer(positions or b"", ">i4").astype(np.int32))


async def answer(
    catalog: Catalog, select: Select, tables: Mapping[int, pa.Table], values: Values, out: Backlog
) -> None:
    """Run any statement. Its rows go to a backlog, so that an idle cursor holds no connection."""
    with sql_errors():
        async with catalog.unprivileged() as connection:
            query = _Query(connection)
            definitions = []
            for source, table in tables.items():
                columns = {alias: ref for alias, ref in select.columns.items() if ref.source == source}
                definitions.append(f"{remote.table_alias(source)} AS {await query.relation(table, columns)}")
            body = await screened(connection, await _with_values([select.sql], values))
            statement = f"WITH {', '.join(definitions)} {body}"
            stream = query.cursor.stream(_as_data_rows(statement, len(select.targets)), query.arrays, binary=True)
            try:
                async for data, sizes in stream:
                    ends = np.cumsum(np.frombuffer(sizes, ">i4"), dtype=np.int32)
                    out.push(Rows(data, len(ends), ends.tobytes()))
            finally:
                await stream.aclose()  # type: ignore[attr-defined]


def _as_data_rows(statement: str, width: int) -> str:
    """Have PostgreSQL pack the statement's rows, in order, as chunks of DataRow messages and of their sizes."""
    names = [f"o{index}" for index in range(width)]
    # format() prints as the type's output function does; a cast to text does not, for boolean and char(n).
    texts = [f"CASE WHEN num_nulls({name}) = 0 THEN convert_to(format('%s', {name}), 'UTF8') END" for name in names]
    return f"""
        SELECT string_agg('D'::bytea || int4send(length(body) + 4) || body, '' ORDER BY n),
               string_agg(int4send(length(body) + 5), '' ORDER BY n)
        FROM (SELECT row_number() OVER () AS n, int2send({width}::int2) || (
                  SELECT string_agg(COALESCE(int4send(length(cell)) || cell, int4send(-1)), '')
                  FROM unnest(ARRAY[{", ".join(texts)}]) AS cell) AS body
              FROM ({statement}) AS result ({", ".join(names)})) AS numbered
        GROUP BY n / {_CHUNK_ROWS} ORDER BY n / {_CHUNK_ROWS}"""
