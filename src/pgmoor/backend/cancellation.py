"""Cancel requests, statement_timeout and pg_cancel_backend also reach a statement while it is outside PostgreSQL."""

import asyncio
import weakref
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager, suppress
from functools import partial
from typing import cast

from pgmoor.backend.parking import ParkedWait, Parking, detach
from pgmoor.errors import SqlError, SqlState
from pgmoor.storage import waiting
from pgmoor.wire.framing import Message
from pgmoor.wire.frontend import CANCEL_REQUEST


class Interrupts:
    def __init__(self) -> None:
        self._loop = asyncio.get_running_loop()
        self._began = 0.0
        self._cancelled = False
        self._waiting: asyncio.Timeout | None = None
        self.timeout: float | None = None
        self.parking: Parking | None = None
        self.shown = ""  # for pg_stat_activity: a query that PostgreSQL has seen already, so it holds no secret

    def begin(self) -> None:
        """Call this before starting the task for a client's message. An earlier cancel was for something else."""
        self._cancelled = False
        self.next_statement()
        # Weakly: this is the transport's context, and uvloop never frees a cycle that runs through it.
        waiting.watcher.set(partial(Interrupts.watching, weakref.proxy(self)))

    def next_statement(self) -> None:
        """Restart the clock, since statement_timeout applies to each statement of a script."""
        self._began = self._loop.time()
        self.timeout = None
        self.shown = ""

    def cancel(self) -> None:
        self._cancelled = True
        if self._waiting and not self._waiting.expired():
            self._waiting.reschedule(0)

    @asynccontextmanager
    async def watching(self) -> AsyncIterator[None]:
        """Make a wait interruptible. Never wrap an exchange: PostgreSQL gets the same request and must be heard out."""
        if self._waiting:
            yield
            return
        deadline = self._began + self.timeout if self.timeout else None
        if self._cancelled or (deadline and deadline < self._loop.time()):
            raise self._error()
        wait = ParkedWait(self.parking, self.shown, self.cancel) if self.parking else None
        limit = asyncio.timeout_at(deadline)
        try:
            async with limit as self._waiting:
                yield
        except TimeoutError:
            if not limit.expired():
                raise
            raise self._error() from None
        finally:
            self._waiting = None
            if wait:
                await wait.end()

    def _error(self) -> SqlError:
        cause = "user request" if self._cancelled else "statement timeout"
        return SqlError(SqlState.QUERY_CANCELED, f"canceling statement due to {cause}")


def abandon(key: bytes, connect: Callable[[asyncio.Protocol], Awaitable[asyncio.BaseTransport]]) -> None:
    """Cancel the statement of a client that has gone. PostgreSQL would notice only once it had rows to send."""

    async def request() -> None:
        with suppress(SqlError):
            transport = cast(asyncio.Transport, await connect(asyncio.Protocol()))  # PostgreSQL closes it
            transport.write(Message(b"", CANCEL_REQUEST + key).encode())

    detach(request())
