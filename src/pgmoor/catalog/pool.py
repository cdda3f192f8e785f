"""This module manages pgmoor's own connections to the database."""

from collections.abc import AsyncIterator, Iterator, Mapping
from contextlib import asynccontextmanager, contextmanager

import psycopg
from psycopg.conninfo import conninfo_to_dict, make_conninfo
from psycopg.rows import TupleRow
from psycopg_pool import AsyncConnectionPool

from pgmoor.errors import SqlError, SqlState

Connection = psycopg.AsyncConnection[TupleRow]

APPLICATION = "pgmoor service"
# A role's or a database's defaults must not change what pgmoor's statements mean.
SERVICE = {
    "search_path": "pg_catalog, pg_temp",
    "default_transaction_isolation": "read committed",
    "default_transaction_read_only": "off",
    "standard_conforming_strings": "on",
    "statement_timeout": "0",
    "jit": "off",
}
# What postgres_fdw sets on its far side, and so assumes in the filters that it sends.
UNPRIVILEGED = SERVICE | {
    "timezone": "UTC",
    "datestyle": "ISO",
    "intervalstyle": "postgres",
    "extra_float_digits": "3",
    "bytea_output": "hex",
    "default_transaction_read_only": "on",
    "lock_timeout": "10s",  # the holder may be waiting for this very scan, unseen as a deadlock
    "role": "pgmoor_nobody",
}


@contextmanager
def sql_errors() -> Iterator[None]:
    try:
        yield
    except psycopg.Error as error:
        if error.sqlstate:
            report = error.diag
            message = report.message_primary or str(error)
            raise SqlError(error.sqlstate, message, report.message_hint, report.message_detail) from error
        if not isinstance(error, psycopg.OperationalError):
            raise
        message = f"could not reach PostgreSQL: {' '.join(str(error).split())}"
        hint = "Check that it is running, and the host, port, database, user and password in its URL."
        raise SqlError(SqlState.SQLCLIENT_UNABLE_TO_ESTABLISH_SQLCONNECTION, message, hint) from error


def conninfo(url: str) -> str:
    try:
        given = conninfo_to_dict(url)
    except psycopg.ProgrammingError:  # libpq's own message quotes the URL, password and all
        hint = "Write postgresql://user:password@host:port/database, with special characters percent-encoded."
        raise SqlError(SqlState.INVALID_PARAMETER_VALUE, "the PostgreSQL URL is malformed", hint) from None
    defaults = {"connect_timeout": "10", "application_name": APPLICATION}
    return make_conninfo("", **(defaults | given | {"client_encoding": "UTF8"}))


def callback_options(host: str, port: int | str, tls: bool) -> dict[str, str]:
    """Return the options of a foreign server by which postgres_fdw reaches a scan endpoint."""
    mode = "require" if tls else "disable"
    return {"host": host, "port": str(port), "sslmode": mode, "channel_binding": mode}


async def rows(connection: Connection, query: str, *parameters: object) -> list[TupleRow]:
    cursor = await connection.execute(query, parameters or None)
    return await cursor.fetchall() if cursor.description else []


async def configure(connection: Connection, settings: Mapping[str, str]) -> None:
    await connection.execute(
        "SELECT pg_catalog.set_config(name, value, false)"
        " FROM ROWS FROM (pg_catalog.unnest(%s::pg_catalog.text[]), pg_catalog.unnest(%s::pg_catalog.text[]))"
        " AS setting (name, value)",
        [list(settings), list(settings.values())],
    )


class Pool:
    """A `Pool` lends autocommit connections with the same settings. It opens them on demand, and replaces dead ones."""

    def __init__(self, conninfo: str, settings: Mapping[str, str], size: int) -> None:
        self.losses = 0  # how often a connection was found dead, as all are after a restart or a restore
        self._pool: AsyncConnectionPool[Connection] = AsyncConnectionPool(
            conninfo,
            kwargs={"autocommit": True},
            min_size=0,
            max_size=size,
            open=False,
            configure=lambda connection: configure(connection, settings),
            check=self._check,
            reconnect_timeout=5,  # then the next borrower tries afresh, instead of waiting out a growing backoff
            num_workers=1,
        )

    async def _check(self, connection: Connection) -> None:
        try:
            await self._pool.check_connection(connection)
        except psycopg.Error:
            self.losses += 1
            await self._pool.check()  # after a restart all are dead, and the pool would wait longer before each
            raise

    async def __aenter__(self) -> "Pool":
        await self._pool.open()
        return self

    async def __aexit__(self, *_: object) -> None:
        await self._pool.close()

    @asynccontextmanager
    async def connection(self) -> AsyncIterator[Connection]:
        """Failing to get one is a SqlError. What the borrower's statements raise is left as psycopg's."""
        with sql_errors():
            connection = await self._pool.getconn()
        try:
            yield connection
        finally:
            await self._pool.putconn(connection)

    @asynccontextmanager
    async def borrow(self) -> AsyncIterator[Connection]:
        """Lend a connection, and turn what its statements raise into SqlErrors too."""
        with sql_errors():
            async with self.connection() as connection:
                yield connection

    async def store(self, table: str, row: Mapping[str, tuple[str, object]]) -> int:
        """Insert a row, given as column: (type, value), and return its id.

        The values travel as binary COPY data, which PostgreSQL does not log and does not quote in an error.
        """
        [(row_id,)] = await self.fetch("SELECT nextval(pg_get_serial_sequence(%s, 'id'))", table)
        statement = f"COPY {table} (id, {', '.join(row)}) FROM STDIN (FORMAT binary)"
        async with self.borrow() as connection, connection.cursor().copy(statement) as copy:
            copy.set_types(["int8", *(kind for kind, _ in row.values())])
            await copy.write_row([row_id, *(value for _, value in row.values())])
        return int(row_id)

    async def fetch(self, query: str, *parameters: object) -> list[TupleRow]:
        async with self.borrow() as connection:
            return await rows(connection, query, *parameters)
