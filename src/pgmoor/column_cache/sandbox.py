"""Reads a user's table without lending pgmoor's rights to what users have defined on it.

To plan a scan, PostgreSQL evaluates the constant parts of the table's index predicates and of its index and statistics
expressions. Those may call any function, and our lock does not keep a new index out. So the scan is planned and run
inside a SECURITY DEFINER function of a role that has no rights, where PostgreSQL refuses every change of role. A view
lends that role the columns to be cached. Such a function can still leave settings, prepared statements, locks and
deferred triggers behind, so the scan is the last statement of a connection that never commits.
"""

import asyncio
from collections.abc import AsyncGenerator, AsyncIterator, Iterable, Sequence
from contextlib import aclosing, asynccontextmanager
from typing import NamedTuple, cast

from psycopg.rows import TupleRow

from pgmoor.catalog.pool import SERVICE, Connection, Pool, quieten, rows
from pgmoor.column_cache.watch import watched
from pgmoor.errors import SqlError, SqlState
from pgmoor.query.objects import Table
from pgmoor.sql.quoting import identifier, integer_array

VIEW = "pg_temp.lent"
SLICE_SECONDS = 1.0  # after which a sandbox begins no further query
LIMIT_SECONDS = 10.0  # after which PostgreSQL ends it
_SILENCE_SECONDS = 60.0  # after which PostgreSQL has gone
_SETTINGS = SERVICE | {
    "default_transaction_isolation": "repeatable read",
    "row_security": "off",
    "enable_tidscan": "on",
    "lock_timeout": "100",
    "max_parallel_workers_per_gather": "0",
    "work_mem": "16MB",  # enough that a query's chunks need no temporary file
    # In case somebody ends the watch.
    "statement_timeout": f"{2 * LIMIT_SECONDS}s",
    "idle_in_transaction_session_timeout": f"{2 * LIMIT_SECONDS}s",
}
_FUNCTION = """
CREATE FUNCTION pg_temp.run(query text, setup text) RETURNS SETOF bytea[] LANGUAGE plpgsql SECURITY DEFINER
AS $$ BEGIN EXECUTE setup; RETURN QUERY EXECUTE query; RETURN NEXT NULL; END $$;
GRANT EXECUTE ON FUNCTION pg_temp.run TO pgmoor_nobody;
ALTER FUNCTION pg_temp.run OWNER TO pgmoor_nobody"""
# It takes no lock. A partition's is needed as much as the table's.
_OBSTACLES = """
WITH RECURSIVE family(heap) AS (SELECT %s::oid UNION SELECT inhrelid FROM pg_inherits, family WHERE inhparent = heap)
SELECT has_table_privilege(c.oid, 'SELECT') AND has_schema_privilege(relnamespace, 'USAGE')
         AND NOT row_security_active(c.oid) AND has_database_privilege(d.oid, 'TEMP'),
       EXISTS (SELECT FROM pg_locks JOIN family ON heap = relation
               WHERE database = d.oid AND mode = 'AccessExclusiveLock')
FROM pg_class c, pg_database d WHERE c.oid = %s AND datname = current_database()"""
# No lock keeps a schema's name from passing to another schema.
_IS_VIEW_OF = f"""
SELECT 1 FROM pg_rewrite r JOIN pg_depend d ON d.classid = 'pg_rewrite'::regclass AND d.objid = r.oid
WHERE r.ev_class = '{VIEW}'::regclass AND d.refclassid = 'pg_class'::regclass AND d.refobjid = %s"""
# One call site: it keeps the role that it first ran as, whatever becomes of the function.
_RUN = """
SELECT position, pg_temp.run(query, setup)
FROM unnest(%s::text[], %s::text[]) WITH ORDINALITY AS queries (query, setup, position)
WHERE position = 1 OR clock_timestamp() < now() + make_interval(secs => %s)"""


class SandboxQuery(NamedTuple):
    sql: str  # each of its rows is one bytea[]
    setup: str = ""


class Sandbox:
    def __init__(self, connection: Connection, table: Table) -> None:
        self.connection = connection  # for reading the catalog, until `run`
        self._table = table

    async def lend(
        self, columns: Iterable[str], partitions: Sequence[int] | None = None, end: int | None = None
    ) -> int:
        """Make VIEW, with ctid, xmin and these columns, up to page `end`. Return the id that the transaction took."""
        names = ", ".join(["ctid", "xmin", *map(identifier, columns)])
        source = f"ONLY {self._table.sql} WHERE true"
        if partitions is not None:  # our lock does not keep another from being attached
            source = f"{self._table.sql} WHERE tableoid = ANY ('{integer_array(partitions)}')"
        if end is not None:
            source += f" AND ctid < '({end},0)'"
        await self.connection.execute(
            f"CREATE VIEW {VIEW} AS SELECT {names} FROM {source};GRANT SELECT ON {VIEW} TO pgmoor_nobody; {_FUNCTION}"
        )
        if not await rows(self.connection, _IS_VIEW_OF, self._table.oid):
            raise SqlError(SqlState.OBJECT_NOT_IN_PREREQUISITE_STATE, "the table has been renamed")
        [(xid,)] = await rows(self.connection, "SELECT pg_current_xact_id()::text")
        return int(xid)

    async def run(self, queries: Sequence[SandboxQuery]) -> AsyncGenerator[list[bytes] | None, None]:
        """Yield each query's rows and then None, for the first and as many as there is time for. Nothing can follow."""
        connection = self.connection
        is_superuser = connection.info.parameter_status("is_superuser") == "on"
        identity = "SESSION AUTHORIZATION" if is_superuser else "ROLE"
        await connection.execute(f"SET TRANSACTION READ ONLY; SET {identity} pgmoor_nobody")
        parameters = [query.sql for query in queries], [query.setup for query in queries], SLICE_SECONDS
        stream = connection.cursor().stream(_RUN, parameters, binary=True)
        async with aclosing(cast(AsyncGenerator[TupleRow, None], stream)) as found:
            expected = 1
            async for position, row in found:
                if position != expected:  # the clock was set back
                    return
                expected += row is None
                yield row


async def reserve(service: Pool) -> tuple[Pool, Pool]:
    """Open the connection of the next sandbox and that of its watch, unless that has been done."""
    return await service.annex(_SETTINGS), await service.annex(SERVICE)


async def _require_readable(connection: Connection, table: Table) -> None:
    """Ask rather than try, since PostgreSQL would log the failure."""
    if not (found := await rows(connection, _OBSTACLES, table.oid, table.oid)):
        raise SqlError(SqlState.OBJECT_NOT_IN_PREREQUISITE_STATE, "the table has been dropped")
    [(is_allowed, is_locked)] = found
    if not is_allowed:
        message = "pgmoor's role may not read all of the table, or make a temporary view of it"
        raise SqlError(SqlState.INSUFFICIENT_PRIVILEGE, message)
    if is_locked:
        raise SqlError(SqlState.OBJECT_IN_USE, "another session has the table's lock, or waits for it")


@asynccontextmanager
async def sandbox(service: Pool, table: Table) -> AsyncIterator[Sandbox]:
    """Its transaction has the table's lock, and has yet to take its one snapshot."""
    readers, watchers = await reserve(service)
    async with (
        asyncio.timeout(_SILENCE_SECONDS),
        watchers.connection() as watcher,
        readers.connection() as reader,
    ):
        await _require_readable(reader, table)
        await quieten(reader, for_transaction=False)
        async with watched(reader, watcher, LIMIT_SECONDS):
            await reader.execute(f"LOCK {table.sql} IN ACCESS SHARE MODE")
            yield Sandbox(reader, table)
