"""Cancel requests, statement_timeout and pg_cancel_backend also reach a statement while it is outside PostgreSQL.

PostgreSQL gives each of the gateway's statements the whole of statement_timeout. So the gateway keeps the clock of the
client's statement itself, and sends a cancel request if the time runs out while PostgreSQL is at work.
"""

import asyncio
import weakref
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator
from contextlib import asynccontextmanager, closing, contextmanager, suppress
from dataclasses import dataclass
from functools import partial
from typing import cast

from pgmoor.backend.connect import Upstream
from pgmoor.backend.parking import ParkedWait, Parking, detach
from pgmoor.backend.relay import Backend
from pgmoor.errors import SqlError, SqlState
from pgmoor.storage import waiting
from pgmoor.wire.framing import Message
from pgmoor.wire.frontend import CANCEL_REQUEST

_RETRY_SECONDS = 0.1  # PostgreSQL ignores a cancel that comes between two statements
_CANCEL_SECONDS = 5
_SLACK_SECONDS = 0.05  # by so much a forwarded statement may overrun, which leaves most to PostgreSQL's own timeout


@dataclass
class Clock:
    """A query's clock goes on from the Bind that started it to its first Execute. Each later one starts afresh."""

    timeout: float | None = None
    began: float = 0  # the message that has used it last
    spent: float = 0


class Interrupts:
    def __init__(self) -> None:
        self._loop = asyncio.get_running_loop()
        self._began = 0.0
        self._cancelled = False
        self._waiting: asyncio.Timeout | None = None
        self._timing = 0  # how many `timing` contexts are open
        self._alarm: asyncio.TimerHandle | None = None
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
        if self.parking:
            self.parking.caller.backend.expect_own_cancel()
        if self._waiting and not self._waiting.expired():
            self._waiting.reschedule(0)

    @property
    def _deadline(self) -> float | None:
        return self._began + self.timeout if self.timeout else None

    def check(self) -> None:
        """Raise the error if the statement has been cancelled, or its time is up."""
        if self._cancelled or ((deadline := self._deadline) and deadline < self._loop.time()):
            raise self._error()

    def start(self, clock: Clock, timeout: float | None) -> None:
        """Learn the statement's timeout, which counts from its beginning."""
        self.timeout = clock.timeout = timeout
        clock.began = self._began
        self._set_alarm()

    def note(self, clock: Clock) -> None:
        """Record the time that the statement has taken so far."""
        clock.began, clock.spent = self._began, self._loop.time() - self._began

    def resume(self, clock: Clock) -> None:
        """Time the current message as part of the clock's query."""
        self.timeout = clock.timeout
        if clock.began != self._began:
            self._began -= clock.spent
            clock.began, clock.spent = self._began, 0

    @contextmanager
    def timing(self) -> Iterator[None]:
        """Enclose exchanges with PostgreSQL, which are cancelled once the statement's time is up."""
        self._timing += 1
        self._set_alarm()
        try:
            yield
        finally:
            self._timing -= 1
            if self._alarm and not self._timing:
                self._alarm.cancel()
                self._alarm = None

    def _set_alarm(self) -> None:
        if self._timing and not self._alarm and (deadline := self._deadline):
            self._alarm = self._loop.call_at(deadline, self._ring)

    def _ring(self) -> None:
        self._alarm = self._loop.call_later(_RETRY_SECONDS, self._ring)
        if self.parking and not self._waiting:
            _time_out(self.parking.caller.backend)

    def time_forwarded(self) -> None:
        """Leave the statement that is about to be forwarded only what remains of its time."""
        if not self.parking or not (deadline := self._deadline) or self._loop.time() < self._began + _SLACK_SECONDS:
            return
        backend = self.parking.caller.backend
        self._loop.call_at(deadline, _time_out_forwarded, weakref.ref(backend), _progress(backend))

    @asynccontextmanager
    async def watching(self) -> AsyncIterator[None]:
        """Make a wait interruptible. Never wrap an exchange: PostgreSQL gets the same request and must be heard out."""
        if self._waiting:
            yield
            return
        self.check()
        wait = ParkedWait(self.parking, self.shown, self.cancel) if self.parking else None
        limit = asyncio.timeout_at(self._deadline)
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


def _progress(backend: Backend) -> tuple[int, int]:
    """Return what changes when a relayed statement ends."""
    return backend.completions, backend.state.readies


def _time_out_forwarded(reference: "weakref.ref[Backend]", progress: tuple[int, int]) -> None:
    if (backend := reference()) and _progress(backend) == progress:
        _time_out(backend)


def _time_out(backend: Backend) -> None:
    async def request() -> None:
        try:
            with suppress(SqlError, OSError):
                async with asyncio.timeout(_CANCEL_SECONDS):
                    connection = _CancelConnection()
                    with closing(await _server_of(backend).connect(connection)) as transport:
                        transport.write(Message(b"", CANCEL_REQUEST + backend.key).encode())
                        await connection.closed.wait()
        finally:
            backend.end_timeout()

    if not (backend.is_timing_out or backend.state.failed or backend.transport.is_closing()):
        backend.begin_timeout()
        detach(request())


class _CancelConnection(asyncio.Protocol):
    """PostgreSQL closes it once it has signalled the backend."""

    def __init__(self) -> None:
        self.closed = asyncio.Event()

    def connection_lost(self, exc: Exception | None) -> None:
        self.closed.set()


def _server_of(backend: Backend) -> Upstream:
    """Return the very server that the backend runs on, whatever its host's name leads to by now."""
    peer = backend.transport.get_extra_info("peername")
    if isinstance(peer, str):
        folder, _, port = peer.rpartition("/.s.PGSQL.")
        return Upstream(folder, int(port), None)
    if tls := backend.transport.get_extra_info("ssl_object"):
        return Upstream(tls.server_hostname or peer[0], peer[1], tls.context, peer[0])
    return Upstream(peer[0], peer[1], None)


def abandon(key: bytes, connect: Callable[[asyncio.Protocol], Awaitable[asyncio.BaseTransport]]) -> None:
    """Cancel the statement of a client that has gone. PostgreSQL would notice only once it had rows to send."""

    async def request() -> None:
        with suppress(SqlError):
            transport = cast(asyncio.Transport, await connect(asyncio.Protocol()))  # PostgreSQL closes it
            transport.write(Message(b"", CANCEL_REQUEST + key).encode())

    detach(request())
