"""This module manages pgmoor's own connections to the database.

They are opened at the start and kept, so that open sessions go on when PostgreSQL has no connection left.
"""

import asyncio
import time
from collections import deque
from collections.abc import AsyncIterator, Iterator, Mapping
from contextlib import AsyncExitStack, asynccontextmanager, contextmanager, suppress
from contextvars import ContextVar
from typing import NamedTuple, Self

import psycopg
from psycopg.conninfo import conninfo_to_dict, make_conninfo
from psycopg.pq import TransactionStatus
from psycopg.rows import TupleRow

from pgmoor.errors import SqlError, SqlState

Connection = psycopg.AsyncConnection[TupleRow]

APPLICATION = "pgmoor service"
# Four for the catalog, two for filters, two for copies, one that announces the scan endpoint and one that listens.
RESERVED = 10
# A role's or a database's defaults must not change what pgmoor's statements mean.
SERVICE = {
    "search_path": "pg_catalog, pg_temp",
    "default_transaction_isolation": "read committed",
    "default_transaction_read_only": "off",
    "standard_conforming_strings": "on",
    "statement_timeout": "0",
    "jit": "off",
    "idle_session_timeout": "0",
    # These free what a gateway holds if it freezes, or if its machine goes.
    "idle_in_transaction_session_timeout": "60s",
    "tcp_keepalives_idle": "60",
    "tcp_keepalives_interval": "10",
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

_TICK_SECONDS = 0.25
_LONGEST_RETRY_SECONDS = 5.0  # PostgreSQL logs each refusal
_SPARE_SECONDS = 5.0  # for which a spare connection may lie idle
_PATIENCE_SECONDS = 30.0
_SHORT_PATIENCE_SECONDS = 2.0  # while a lost connection cannot be replaced, as those in use may be waiting for it
# libpq gives no SQLSTATE for a refused login.
_FULL = ("too many clients", "too many connections", "remaining connection slots")
# PostgreSQL would let a superuser take the connections that it keeps for an administrator in an emergency.
_IS_OVER_SQL = """
SELECT 1 FROM pg_catalog.pg_stat_activity WHERE backend_type OPERATOR(pg_catalog.=) 'client backend'
HAVING pg_catalog.count(*) OPERATOR(pg_catalog.+) pg_catalog.current_setting('superuser_reserved_connections')::int
  OPERATOR(pg_catalog.>) pg_catalog.current_setting('max_connections')::int"""
_QUIET_SQL = """
SELECT set_config('log_min_messages', 'log', %s)
WHERE has_parameter_privilege('log_min_messages', 'SET')
  AND current_setting('log_min_messages') IN ('warning', 'error')"""

_in_background = ContextVar("in_background", default=False)


def enter_background() -> None:
    """Mark this task, and those that it starts, as background work. All of that gets one connection of a pool."""
    _in_background.set(True)


def _too_few_connections(cause: str) -> SqlError:
    hint = (
        f"pgmoor keeps up to {RESERVED} connections for itself, and each client takes one more."
        " Close some, or raise max_connections or the CONNECTION LIMIT of pgmoor's role or database."
    )
    return SqlError(SqlState.TOO_MANY_CONNECTIONS, f"PostgreSQL has too few free connections: {cause}", hint)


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
        cause = " ".join(str(error).split())
        if any(words in cause for words in _FULL):
            raise _too_few_connections(cause) from error
        message = f"could not reach PostgreSQL: {cause}"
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


async def quieten(connection: Connection, for_transaction: bool) -> None:
    """Keep errors such as lock timeouts out of the server's log if the role may. Statements still go there."""
    await connection.execute(_QUIET_SQL, [for_transaction])


class _Idle(NamedTuple):
    connection: Connection
    since: float


class _Borrower(NamedTuple):
    loan: asyncio.Future[Connection]
    since: float


class Pool:
    """A `Pool` lends autocommit connections with the same settings. It replaces those that are lost or closed.

    With `most`, it opens spare ones while borrowers have to wait and PostgreSQL has room, and soon closes them again.
    """

    def __init__(self, conninfo: str, settings: Mapping[str, str], size: int, most: int = 0) -> None:
        self.losses = 0  # how often a connection was found dead, as all are after a restart or a restore
        self._conninfo = conninfo
        self._settings = settings
        self._size = size
        self._most = max(size, most)
        self._open: set[Connection] = set()
        self._idle: deque[_Idle] = deque()
        self._borrowers: deque[_Borrower] = deque()
        self._background = asyncio.Lock()
        self._wanted = asyncio.Event()
        self._keeper: asyncio.Task[None] | None = None
        self._annexes: dict[frozenset[tuple[str, str]], Pool] = {}

    async def __aenter__(self) -> Self:
        try:
            await self._add(self._size, needs_room=True)
        except BaseException:
            await self.__aexit__()
            raise
        self._keeper = asyncio.create_task(self._keep())
        return self

    async def __aexit__(self, *_: object) -> None:
        if keeper := self._keeper:
            self._keeper = None
            keeper.cancel()
            await asyncio.wait([keeper])
        self._refuse(_closed(), time.monotonic())
        while self._annexes:
            await self._annexes.popitem()[1].__aexit__()
        while self._idle:
            await self._drop(self._idle.pop().connection)

    async def annex(self, settings: Mapping[str, str]) -> "Pool":
        """Return the pool of one more connection, with these settings. It is opened once, and closes with this one."""
        if (key := frozenset(settings.items())) not in self._annexes:
            self._annexes[key] = await Pool(self._conninfo, settings, size=1).__aenter__()
        return self._annexes[key]

    @asynccontextmanager
    async def connection(self) -> AsyncIterator[Connection]:
        """Failing to get one is a SqlError. What the borrower's statements raise is left as psycopg's."""
        async with AsyncExitStack() as loan:
            if _in_background.get():
                await loan.enter_async_context(self._background)
            connection = await self._take_live()
            loan.push_async_callback(self._take_back, connection)
            yield connection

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

    async def _take_live(self) -> Connection:
        while True:
            connection = self._idle.pop().connection if self._idle else await self._wait()
            try:
                await connection.execute("")
                return connection
            except BaseException as error:
                await self._take_back(connection)
                if not (isinstance(error, psycopg.Error) and connection.closed):
                    raise

    async def _wait(self) -> Connection:
        if not self._keeper:
            raise _closed()
        borrower = _Borrower(asyncio.get_running_loop().create_future(), time.monotonic())
        self._borrowers.append(borrower)
        if len(self._open) < self._size:
            self._wanted.set()
        try:
            await asyncio.wait([borrower.loan], timeout=_PATIENCE_SECONDS)
        except asyncio.CancelledError:
            if borrower.loan.done() and not borrower.loan.exception():
                self._lend(borrower.loan.result())
            raise
        finally:
            if not borrower.loan.done():
                self._borrowers.remove(borrower)
        if not borrower.loan.done():
            message = f"all of pgmoor's own connections to PostgreSQL were busy for {_PATIENCE_SECONDS:.0f} seconds"
            hint = f'See what "{APPLICATION}" is doing in pg_stat_activity, and run the statement again.'
            raise SqlError(SqlState.TOO_MANY_CONNECTIONS, message, hint)
        return borrower.loan.result()

    def _lend(self, connection: Connection) -> None:
        if self._borrowers:
            self._borrowers.popleft().loan.set_result(connection)
        else:
            self._idle.append(_Idle(connection, time.monotonic()))

    def _refuse(self, error: SqlError, before: float) -> None:
        while self._borrowers and self._borrowers[0].since <= before:
            self._borrowers.popleft().loan.set_exception(error)

    async def _take_back(self, connection: Connection) -> None:
        try:
            if connection.info.transaction_status in (TransactionStatus.INTRANS, TransactionStatus.INERROR):
                with suppress(psycopg.Error):
                    await connection.rollback()
        finally:
            if self._keeper and connection.info.transaction_status == TransactionStatus.IDLE:
                self._lend(connection)
            else:
                await self._drop(connection)

    async def _drop(self, connection: Connection) -> None:
        self.losses += connection.broken
        self._open.discard(connection)
        self._wanted.set()
        await connection.close()

    async def _add(self, count: int, needs_room: bool) -> None:
        async def add_one() -> None:
            connection = await psycopg.AsyncConnection.connect(self._conninfo, autocommit=True)
            try:
                is_superuser = connection.info.parameter_status("is_superuser") == "on"
                if needs_room and is_superuser and await rows(connection, _IS_OVER_SQL):
                    raise _too_few_connections("the remaining ones are reserved for superusers")
                await configure(connection, self._settings)
            except BaseException:
                await connection.close()
                raise
            self._open.add(connection)
            self._lend(connection)

        with sql_errors():
            for failure in await asyncio.gather(*(add_one() for _ in range(count)), return_exceptions=True):
                if failure:
                    raise failure

    async def _keep(self) -> None:
        pause = next_try = 0.0
        while True:
            with suppress(TimeoutError):
                async with asyncio.timeout(_TICK_SECONDS):
                    await self._wanted.wait()
            await self._weed()
            self._wanted.clear()
            now = time.monotonic()
            missing = self._size - len(self._open)
            is_crowded = self._borrowers and self._borrowers[0].since + _TICK_SECONDS <= now
            try:
                if missing > 0 and (self._borrowers or now >= next_try):
                    await self._add(missing, needs_room=False)
                    pause = next_try = 0.0
                elif is_crowded and len(self._open) < self._most and now >= next_try:
                    await self._add(1, needs_room=True)
                    pause = next_try = 0.0
            except SqlError as error:
                pause = min(2 * pause or _TICK_SECONDS, _LONGEST_RETRY_SECONDS)
                next_try = time.monotonic() + pause
                if missing > 0:
                    self._refuse(error, now - _SHORT_PATIENCE_SECONDS if self._open else now)

    async def _weed(self) -> None:
        """Close the idle connections that PostgreSQL has ended, which takes no round trip to see, and a spare one."""
        for idle in list(self._idle):
            try:
                idle.connection.pgconn.consume_input()
                idle.connection.pgconn.consume_input()  # the end of the stream comes after PostgreSQL's last words
            except psycopg.OperationalError:
                self._idle.remove(idle)
                await self._drop(idle.connection)
        if len(self._open) > self._size and self._idle and self._idle[0].since + _SPARE_SECONDS < time.monotonic():
            await self._drop(self._idle.popleft().connection)


def _closed() -> SqlError:
    return SqlError(SqlState.ADMIN_SHUTDOWN, "pgmoor is shutting down", "Connect again once it has restarted.")
