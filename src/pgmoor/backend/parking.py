"""Parking makes the caller's backend wait while the gateway does.

A backend that waits for its next message ignores pg_cancel_backend, and may count as idle in its transaction. So during
a long wait it asks for an advisory lock that a service connection holds, and gets it the moment the wait is over.
"""

import asyncio
import secrets
from collections.abc import AsyncIterator, Callable, Coroutine
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from weakref import WeakKeyDictionary

import psycopg

from pgmoor.backend.caller import BackendError, Caller
from pgmoor.catalog.pool import Connection, Pool, sql_errors
from pgmoor.errors import SqlError
from pgmoor.wire import kinds
from pgmoor.wire.backend import write_report
from pgmoor.wire.frontend import Bind
from pgmoor.wire.state import ABORTED

AFTER_SECONDS = 0.1
_SHOWN_CHARACTERS = 900  # pg_stat_activity keeps 1024 bytes
_NAME = b"pgmoor wait"
_WAIT_SQL = (
    "SELECT pg_catalog.set_config('lock_timeout', '0', true), pg_catalog.pg_advisory_lock_shared($1::pg_catalog.int8),"
    " pg_catalog.pg_advisory_unlock_shared($1), pg_catalog.set_config('lock_timeout', before, true)"
    " FROM pg_catalog.current_setting('lock_timeout') before"
)


class _Locks:
    """All sessions share one service connection, which is borrowed while any of them holds a lock."""

    def __init__(self) -> None:
        self._turn = asyncio.Lock()
        self._loan = AsyncExitStack()
        self._connection: Connection | None = None
        self._holders = 0

    @asynccontextmanager
    async def held(self, service: Pool) -> AsyncIterator[int]:
        key = secrets.randbits(63)
        self._holders += 1
        try:
            async with self._turn:
                if not self._connection or self._connection.closed:
                    await self._loan.aclose()
                    self._connection = await self._loan.enter_async_context(service.connection())
                connection = self._connection
            with sql_errors():
                await connection.execute("SELECT pg_advisory_lock(%s)", [key])
            try:
                yield key
            finally:
                try:
                    await connection.execute("SELECT pg_advisory_unlock(%s)", [key])
                except psycopg.Error:  # a backend would wait for ever. Others go on without their locks
                    await connection.close()
        finally:
            self._holders -= 1
            if not self._holders:
                self._connection = None
                await self._loan.pop_all().aclose()


_locks: WeakKeyDictionary[Pool, _Locks] = WeakKeyDictionary()
_tasks: set[asyncio.Task[None]] = set()


def detach(work: Coroutine[None, None, None]) -> None:
    """Run the work to its end, whatever becomes of the session."""
    task = asyncio.create_task(work)
    _tasks.add(task)
    task.add_done_callback(_tasks.discard)


class Parking:
    def __init__(self, caller: Caller, service: Pool) -> None:
        self.caller = caller
        self.service = service

    async def wait_for(self, key: int, shown: str) -> None:
        caller = self.caller
        shown = " ".join(shown[:_SHOWN_CHARACTERS].split())
        messages = caller.parse(_NAME, f"-- pgmoor: {shown}\n{_WAIT_SQL}")
        try:
            await caller.exchange([*messages, *caller.execute(Bind(_NAME, _NAME, (), (b"%d" % key,)))], quiet=True)
        except BackendError as error:
            if error.fields.get(b"V") == b"FATAL":  # at once, for the client's connection goes with the backend's
                caller.send(write_report(kinds.ERROR, error.fields))
                caller.backend.client.close()
            raise


class ParkedWait:
    """A `ParkedWait` parks the backend during one wait. A short wait costs only a timer."""

    def __init__(self, parking: Parking, shown: str, on_failure: Callable[[], None]) -> None:
        self._parking = parking
        self._shown = shown
        self._on_failure = on_failure
        self._timer = asyncio.get_running_loop().call_later(AFTER_SECONDS, self._begin)
        self._over = asyncio.Event()
        self._parked: asyncio.Task[None] | None = None

    def _begin(self) -> None:
        detach(self._hold())

    async def _hold(self) -> None:
        service = self._parking.service
        with suppress(SqlError):  # with no connection to spare, the statement runs on unparked
            async with _locks.setdefault(service, _Locks()).held(service) as key:
                if not self._over.is_set():
                    self._parked = asyncio.create_task(self._park(key))
                    self._parked.add_done_callback(self._woken)
                    await self._over.wait()

    async def _park(self, key: int) -> None:
        caller = self._parking.caller
        async with caller.aside:
            state = caller.state
            is_busy = caller.backend.capturing or state.copying_in or state.failed or state.status == ABORTED
            if not is_busy and not self._over.is_set():
                await self._parking.wait_for(key, self._shown)

    def _woken(self, parked: asyncio.Task[None]) -> None:
        if not parked.cancelled() and parked.exception() and not self._over.is_set():
            self._on_failure()

    async def end(self) -> None:
        """Return when the backend is free, or raise what PostgreSQL raised meanwhile."""
        self._timer.cancel()
        self._over.set()
        if self._parked and self._parking.caller.backend.client.is_closing():
            self._parked.cancel()
            raise asyncio.CancelledError  # as the session's task is about to be
        if self._parked:
            await self._parked
