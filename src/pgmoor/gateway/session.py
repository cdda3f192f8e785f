"""One client's connection."""

import asyncio
import logging
from collections.abc import Coroutine
from dataclasses import dataclass, field
from typing import cast

from pgmoor.catalog.catalog import Catalog
from pgmoor.engine.pool import Engine
from pgmoor.errors import SqlError, SqlState
from pgmoor.gateway.actions import Actions
from pgmoor.gateway.backend import Backend
from pgmoor.gateway.caller import Caller
from pgmoor.gateway.interrupts import Interrupts
from pgmoor.gateway.login import Upstream, authenticate
from pgmoor.gateway.pushdown import Pushdown
from pgmoor.gateway.router import Router
from pgmoor.gateway.triggers import Triggers
from pgmoor.hot.columns import HotColumns
from pgmoor.wire import backend as replies
from pgmoor.wire import frontend
from pgmoor.wire.framing import MAX_MESSAGE_BYTES, Framer, Message

log = logging.getLogger(__name__)

LOGIN_SECONDS = 60
_LOGIN_BYTES = 65_535
_READ_AHEAD = 1 << 20


@dataclass
class Shared:
    """What all sessions of a gateway use."""

    catalog: Catalog
    engine: Engine
    hot: HotColumns
    upstream: Upstream
    triggers: Triggers
    sessions: set["Session"] = field(default_factory=set)


class Session(asyncio.Protocol):
    def __init__(self, shared: Shared) -> None:
        self.shared = shared
        self.framer = Framer(_LOGIN_BYTES)
        self.interrupts = Interrupts()
        self.backend: Backend | None = None
        self.router: Router | None = None  # none for another database, whose traffic is only relayed
        self.task: asyncio.Task[None] | None = None  # while the gateway is busy with a message
        self._arrived = asyncio.Event()
        self._writable = asyncio.Event()
        self._writable.set()

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self.transport = cast(asyncio.Transport, transport)
        self.shared.sessions.add(self)
        self._begin(self._log_in())

    def connection_lost(self, exc: Exception | None) -> None:
        self.shared.sessions.discard(self)
        if self.task:
            self.task.cancel()
        if self.backend:
            self.backend.transport.close()
            self._on_event("idle")

    @property
    def is_idle(self) -> bool:
        """Logged in, outside any transaction, and with no request under way."""
        return bool(self.backend and self.backend.is_idle and not self.task and not self.framer.buffer)

    def dismiss(self) -> None:
        """A session that is in mid-reply gets no error, which would pass for part of that."""
        message, hint = "terminating connection due to administrator command", "pgmoor is stopping. Connect again."
        self._close(SqlError(SqlState.ADMIN_SHUTDOWN, message, hint) if self.is_idle else None)

    def pause_writing(self) -> None:
        self._writable.clear()
        self._throttle(True)

    def resume_writing(self) -> None:
        self._writable.set()
        self._throttle(False)

    def _throttle(self, paused: bool) -> None:
        if self.backend:
            self.backend.client_paused = paused
            self.backend.throttle()

    def data_received(self, data: bytes) -> None:
        if self.router and not self.task and not self.framer.buffer and self.router.pass_on(data):
            return
        self.framer.feed(data)
        self._arrived.set()
        self._pump()

    def _pump(self) -> None:
        """Relay the client's messages, up to one that the gateway answers."""
        backend, router, framer = self.backend, self.router, self.framer
        relayed = []
        try:
            # A script's COPY FROM needs its data while the script runs.
            while backend and (not self.task or (backend.copying and framer.buffer[:1] in b"dcfHS")):
                if (message := framer.next()) is None:
                    break
                if router and router.wants(message):
                    self.interrupts.begin()
                    self._begin(router.handle(message))
                else:
                    backend.note(message.kind)
                    relayed.append(message.encode())
        except SqlError as error:
            self._close(error)
        if backend and relayed:
            backend.write(b"".join(relayed))
        if self.task and len(framer.buffer) > _READ_AHEAD and not (backend and backend.copying):
            self.transport.pause_reading()

    def _begin(self, work: Coroutine[None, None, None]) -> None:
        self.task = asyncio.create_task(work)
        self.task.add_done_callback(self._end)

    def _end(self, task: asyncio.Task[None]) -> None:
        self.task = None
        if task.cancelled() or self.transport.is_closing():
            return
        if isinstance(error := task.exception(), SqlError):
            self._close(error)
        elif error:
            log.error("a session failed", exc_info=error)
            self._close(SqlError(SqlState.INTERNAL_ERROR, "internal error in pgmoor", "The server's log has details."))
        else:
            self.transport.resume_reading()
            self._pump()

    def _close(self, error: SqlError | None = None) -> None:
        if error:
            self._send(replies.report(error, "FATAL"))
        self.transport.close()

    def _send(self, data: bytes) -> None:
        if not self.transport.is_closing():
            self.transport.write(data)

    async def _write(self, data: bytes) -> None:
        self._send(data)
        await self._writable.wait()

    async def _receive(self, startup: bool = False) -> Message:
        while (message := self.framer.next_startup() if startup else self.framer.next()) is None:
            self._arrived.clear()
            await self._arrived.wait()
        return message

    async def _log_in(self) -> None:
        try:
            async with asyncio.timeout(LOGIN_SECONDS):
                while (startup := await self._receive(True)).body in (frontend.SSL_REQUEST, frontend.GSS_REQUEST):
                    self._send(b"N")
                await (self._cancel if startup.body.startswith(frontend.CANCEL_REQUEST) else self._connect)(startup)
        except TimeoutError:
            self._close()

    async def _cancel(self, request: Message) -> None:
        for session in self.shared.sessions:
            if session.backend and session.backend.key and session.backend.key == request.body[4:]:
                session.interrupts.cancel()
        backend = Backend(self.transport, lambda event: None)  # closes this client once PostgreSQL has acted
        await self.shared.upstream.connect(backend)
        backend.write(request.encode())

    async def _connect(self, startup: Message) -> None:
        shared, backend = self.shared, Backend(self.transport, self._on_event)
        await shared.upstream.connect(backend)
        self.backend = backend
        if not await authenticate(backend, startup, self._receive):
            return self._close()
        self.framer.limit = MAX_MESSAGE_BYTES
        parameters = frontend.startup_parameters(startup.body)
        if (
            parameters.get("database") or parameters.get("user")
        ) == shared.catalog.database and "replication" not in parameters:
            caller = Caller(backend, self._send)
            pushdown = Pushdown(caller, shared.catalog, shared.engine, shared.hot, self.interrupts)
            self.router = Router(Actions(caller, shared.catalog, shared.triggers, pushdown), self._write, self.framer)

    def _on_event(self, event: str) -> None:
        if not self.router:
            return
        actions = self.router.actions
        if event == "forgot":
            self.router.prepared.forget_named()
            actions.caller.forget()
            actions.pushdown.analyzer.forget()
        elif event == "idle":
            self.router.end_transaction()
            actions.pushdown.repeatable = False
            self.shared.catalog.release(self.router.backend.pid)
