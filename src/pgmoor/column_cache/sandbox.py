"""Reads a user's table without lending pgmoor's rights to what users have defined on it.

To plan a scan, PostgreSQL evaluates the constant parts of the table's index predicates and of its index and statistics
expressions. Those may call any function, and our lock does not keep a new index out. So the scan is planned and run
inside a SECURITY DEFINER function of a role that has no rights, where PostgreSQL refuses every change of role. A view
lends that role the columns to be cached. Such a function can still leave settings, prepared statements, locks and
deferred triggers behind, so the scan is the last statement of a connection that never commits.
"""

import asyncio
from collections.abc import AsyncIterator, Iterable, Sequence
from contextlib import asynccontextmanager

import psycopg
from psycopg.rows import TupleRow

from pgmoor.catalog.pool import SERVICE, Connection, configure, rows
from pgmoor.errors import SqlError, SqlState
from pgmoor.query.objects import Table
from pgmoor.sql.quoting import identifier, integer_array

VIEW = "pg_temp.lent"
PATIENCE_SECONDS = 120  # for one select's row
_SETTINGS = SERVICE | {
    "default_transaction_isolation": "repeatable read",
    "row_security": "off",
    "enable_tidscan": "on",
    "lock_timeout": "100",
}
_FUNCTION = """
CREATE FUNCTION pg_temp.run(query text) RETURNS record LANGUAGE plpgsql SECURITY DEFINER
AS $$ DECLARE result record; BEGIN EXECUTE query INTO STRICT result; RETURN result; END $$;
GRANT EXECUTE ON FUNCTION pg_temp.run TO pgmoor_nobody;
ALTER FUNCTION pg_temp.run OWNER TO pgmoor_nobody"""
# No lock keeps a schema's name from passing to another schema.
_IS_VIEW_OF = f"""
SELECT 1 FROM pg_rewrite r JOIN pg_depend d ON d.classid = 'pg_rewrite'::regclass AND d.objid = r.oid
WHERE r.ev_class = '{VIEW}'::regclass AND d.refclassid = 'pg_class'::regclass AND d.refobjid = %s"""
# One call site: it keeps the role that it first ran as, whatever becomes of the function.
_RUN = "SELECT pg_temp.run(query) FROM unnest(%s::text[]) query"


class Sandbox:
    def __init__(self, connection: Connection, table: Table, service: Connection) -> None:
        self.connection = connection  # for reading the catalog, until `run`
        self._table = table
        self._service = service

    async def lend(self, columns: Iterable[str], partitions: Sequence[int] | None = None) -> int:
        """Make VIEW, with ctid, xmin and these columns. Return the id that the transaction has taken for that."""
        names = ", ".join(["ctid", "xmin", *map(identifier, columns)])
        source = f"ONLY {self._table.sql}"
        if partitions is not None:  # our lock does not keep another from being attached
            source = f"{self._table.sql} WHERE tableoid = ANY ('{integer_array(partitions)}')"
        await self.connection.execute(
            f"CREATE VIEW {VIEW} AS SELECT {names} FROM {source};GRANT SELECT ON {VIEW} TO pgmoor_nobody; {_FUNCTION}"
        )
        if not await rows(self.connection, _IS_VIEW_OF, self._table.oid):
            raise SqlError(SqlState.OBJECT_NOT_IN_PREREQUISITE_STATE, "the table has been renamed")
        [(xid,)] = await rows(self.connection, "SELECT pg_current_xact_id()::text")
        return int(xid)

    async def run(self, selects: Sequence[str]) -> AsyncIterator[TupleRow]:
        """Yield the one row of each select. Nothing can be done in the sandbox after this."""
        connection = self.connection
        is_superuser = connection.info.parameter_status("is_superuser") == "on"
        identity = "SESSION AUTHORIZATION" if is_superuser else "ROLE"
        await connection.execute(f"SET TRANSACTION READ ONLY; SET {identity} pgmoor_nobody")
        stream = connection.cursor().stream(_RUN, [list(selects)], binary=True)
        pid = connection.info.backend_pid
        for _ in selects:
            reading = asyncio.ensure_future(anext(stream))
            try:
                await asyncio.wait([reading], timeout=PATIENCE_SECONDS)
            finally:
                if not reading.done():  # a function can catch a cancel
                    await self._service.execute("SELECT pg_terminate_backend(%s)", [pid])
                    await asyncio.gather(reading, return_exceptions=True)
            yield reading.result()[0]
        await anext(stream, None)


@asynccontextmanager
async def sandbox(service: Connection, table: Table) -> AsyncIterator[Sandbox]:
    """Log in as `service` did. Its transaction has the table's lock, and has yet to take its one snapshot."""
    connection = await psycopg.AsyncConnection.connect(
        service.info.dsn, password=service.info.password, autocommit=True, prepare_threshold=None
    )
    try:
        await configure(connection, _SETTINGS)
        await connection.execute(f"BEGIN; LOCK {table.sql} IN ACCESS SHARE MODE")
        yield Sandbox(connection, table, service)
    finally:
        await connection.close()
