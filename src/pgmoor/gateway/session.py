"""A `Session` serves one client's connection."""

import asyncio
import hmac
import logging
import tempfile
from collections.abc import Coroutine
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from typing import Protocol, cast

from pgmoor.auth.admission import Admission
from pgmoor.auth.login import Login
from pgmoor.backend.caller import BackendError, Caller
from pgmoor.backend.cancellation import Interrupts, abandon
from pgmoor.backend.connect import Upstream
from pgmoor.backend.relay import Backend, BackendEvent
from pgmoor.catalog.catalog import Catalog
from pgmoor.cluster.client import Cluster
from pgmoor.column_cache.cache import ColumnCache
from pgmoor.engine.pool import Engine
from pgmoor.errors import SqlError, SqlState
from pgmoor.execute.runner import QueryRunner
from pgmoor.gateway.dispatch import Dispatcher
from pgmoor.gateway.intake import Intake
from pgmoor.gateway.passthrough import Passthrough
from pgmoor.gateway.prefilter import Prefilter
from pgmoor.gateway.router import Router
from pgmoor.network import tls
from pgmoor.network.addresses import address
from pgmoor.wire import backend as replies
from pgmoor.wire import frontend, kinds
from pgmoor.wire.framing import MAX_MESSAGE_BYTES, Framer, Message, MessagePart, SpooledMessage

log = logging.getLogger(__name__)

LOGIN_SECONDS = 60
_LOGIN_BYTES = 65_535
_READ_AHEAD_OF_LOGIN = 2 * _LOGIN_BYTES
_BACKEND_SQL = """
SELECT pid, pg_catalog.floor(EXTRACT(epoch FROM backend_start))
FROM pg_catalog.pg_stat_get_activity(pg_catalog.pg_backend_pid())"""
_READ_AHEAD = 1 << 20
_MESSAGES_IN_A_TURN = 256  # the loop would read megabytes of a pipeline before it looked at another socket
_DURING_COPY = kinds.COPY_DATA + kinds.COPY_DONE + kinds.COPY_FAIL + kinds.FLUSH + kinds.SYNC


@dataclass(frozen=True)
class Served:
    """These parts belong to one PostgreSQL server."""

    catalog: Catalog
    column_cache: ColumnCache
    upstream: Upstream
    prefilter: Prefilter
    conninfo: str = field(repr=False)  # of pgmoor's own connections


class Servers(Protocol):
    async def current(self) -> Served:
        """Return the server that a new client goes to, or raise why there is none."""

    def doubt(self) -> None:
        """Report that it could not be reached."""


@dataclass
class Shared:
    """All sessions of a gateway use these parts."""

    servers: Servers
    engine: Engine
    admission: Admission
    cluster: Cluster | None
    sessions: set["Session"] = field(default_factory=set)
    intake: Intake = field(default_factory=Intake)


class Session(asyncio.Protocol):
    def __init__(self, shared: Shared) -> None:
        self.shared = shared
        self.framer = Framer(_LOGIN_BYTES)
        self.interrupts = Interrupts()
        self.served: Served | None = None  # from the start of the login
        self.backend: Backend | None = None  # only once the client has logged in
        self._certificate: bytes | None = None  # that the client was shown
        self.router: Router | None = None
        self._passthrough: Passthrough | None = None  # in place of a router, if the traffic is only relayed
        self.task: asyncio.Task[None] | None = None  # while the gateway is busy with a message
        self._arrived = asyncio.Event()
        self._writable = asyncio.Event()
        self._writable.set()

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self.transport = cast(asyncio.Transport, transport)
        self.shared.sessions.add(self)
        self.shared.admission.arrive(self, self._turn_away)
        self._begin(self._log_in())

    def connection_lost(self, exc: Exception | None) -> None:
        self.shared.sessions.discard(self)
        self.framer.close()
        self.shared.admission.leave(self)
        if self.task:
            self.task.cancel()
        if self.backend:
            if self.router and self.served:
                if self.router.transaction.pins.used:
                    abandon(self.backend.key, self.served.upstream.connect)
                self.router.end_transaction()
                self.router.transaction.release_pins()
                self.served.catalog.session_pids.pop(self.backend.pid, None)
            self.backend.transport.close()

    @property
    def is_idle(self) -> bool:
        """Say whether the client is logged in, outside any transaction, and has no request under way."""
        return bool(self.backend and self.backend.state.is_idle and not self.task and not self.framer.buffer)

    def dismiss(self, reason: str) -> None:
        """A session that is in mid-reply gets no error, which would pass for part of that."""
        message = "terminating connection due to administrator command"
        error = SqlError(SqlState.ADMIN_SHUTDOWN, message, f"{reason}. Connect again.")
        self._close(error if self.is_idle else None)

    def pause_writing(self) -> None:
        self._writable.clear()
        if self.backend:
            self.backend.throttle(client_paused=True)

    def resume_writing(self) -> None:
        self._writable.set()
        if self.backend:
            self.backend.throttle(client_paused=False)

    def data_received(self, data: bytes) -> None:
        if self.router and not self.task and not self.framer.buffer and self.router.pass_on(data):
            return
        if not self.backend and len(self.framer.buffer) + len(data) > _READ_AHEAD_OF_LOGIN:
            hint = "Wait for the login to end."
            self._turn_away(SqlError(SqlState.PROTOCOL_VIOLATION, "too much was sent before the login", hint))
            return
        self.framer.feed(data)
        self._arrived.set()
        self._pump()

    def _pump(self) -> None:
        """Relay the client's messages, up to one that the gateway answers."""
        backend = self.backend
        framer = self.framer
        relayed = []
        try:
            # A script's COPY FROM needs its data while the script runs.
            while backend and (not self.task or (backend.state.copying_in and framer.buffer[:1] in _DURING_COPY)):
                if (message := framer.next()) is None:
                    break
                if self.router and (self.router.wants(message) or isinstance(message, SpooledMessage)):
                    backend.report_idle(True)
                    self.interrupts.begin()
                    self._begin(self.shared.intake.handle(message, self.router.handle))
                elif self._passthrough and not isinstance(message, MessagePart) and self._passthrough.wants(message):
                    self._begin(self.shared.intake.handle(message, self._passthrough.handle))
                else:
                    backend.state.sent(message.kind)
                    relayed.append(message.encode())
                    if len(relayed) == _MESSAGES_IN_A_TURN:
                        self._give_way()
                        break
        except SqlError as error:
            self._close(error)
        if backend and relayed:
            backend.write(b"".join(relayed))
        is_ahead = self.task and len(framer.buffer) > _READ_AHEAD and not (backend and backend.state.copying_in)
        if is_ahead and not self.transport.is_closing():
            self.transport.pause_reading()

    def _give_way(self) -> None:
        """Go on with the client's messages after the other connections have had their turn."""

        def go_on() -> None:
            if self.backend and not self.transport.is_closing():
                if not self.backend.is_congested:
                    self.transport.resume_reading()
                self._pump()

        if not self.transport.is_closing():
            self.transport.pause_reading()
            asyncio.get_running_loop().call_soon(go_on)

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

    def _turn_away(self, error: SqlError | None = None) -> None:
        """End a login. In mid-handshake the transport would not report its end."""
        self._close(error)
        self.connection_lost(None)

    def _send(self, data: bytes) -> None:
        if not self.transport.is_closing():
            self.transport.write(data)

    async def _write(self, data: bytes) -> None:
        self._send(data)
        await self._writable.wait()

    async def _receive(self, startup: bool = False) -> Message:
        cut = self.framer.next_startup if startup else self.framer.next
        while (message := cut()) is None:
            self._arrived.clear()
            await self._arrived.wait()
        return message

    async def _log_in(self) -> None:
        try:
            async with asyncio.timeout(LOGIN_SECONDS):
                startup = await self._negotiate()
                if startup.body.startswith(frontend.CANCEL_REQUEST):
                    await self._cancel(startup)
                else:
                    await self._connect(startup)
        except OSError as error:  # it was too slow, or its handshake failed
            log.debug("a client did not log in: %r", error)
            self._turn_away()

    async def _negotiate(self) -> Message:
        """Return the start-up packet or cancel request, after starting TLS if the client wants it."""
        identity = self.shared.admission.identity
        hint = "Connect with a PostgreSQL client."
        await self._arrived.wait()
        if identity and self.framer.buffer.startswith(tls.HANDSHAKE):  # sslnegotiation=direct
            await self._start_tls(identity)
            if self.transport.get_extra_info("ssl_object").selected_alpn_protocol() != tls.ALPN:
                message = f'a direct TLS connection must ask for the ALPN protocol "{tls.ALPN}"'
                raise SqlError(SqlState.PROTOCOL_VIOLATION, message, hint)

        async def read() -> bytes:
            return (await self._receive(startup=True)).body

        accept_tls = partial(self._accept_tls, identity) if identity else None
        packet = await frontend.negotiate(read, self._write, accept_tls, lambda: self._certificate is not None)
        if packet in frontend.ENCRYPTION_REQUESTS:
            raise SqlError(SqlState.PROTOCOL_VIOLATION, "encryption was already negotiated", hint)
        return Message(b"", packet)

    async def _accept_tls(self, identity: tls.Identity) -> None:
        tls.refuse_plaintext(self.framer.buffer)
        self._send(b"S")
        await self._start_tls(identity)

    async def _start_tls(self, identity: tls.Identity) -> None:
        identity.renew()
        self._certificate = identity.certificate
        begun = bytes(self.framer.buffer)
        self.framer.buffer.clear()
        self.transport = await tls.accept(self.transport, identity.context, begun)

    async def _cancel(self, request: Message) -> None:
        served = None
        for session in self.shared.sessions:
            if session.backend and hmac.compare_digest(session.backend.key, request.body[4:]):
                session.interrupts.cancel()
                served = session.served
        # Also if the key is unknown: behind a load balancer, it may be that of another gateway's client.
        served = served or await self.shared.servers.current()
        backend = Backend(self.transport, lambda event: None)  # closes this client once PostgreSQL has acted
        await served.upstream.connect(backend)
        backend.write(request.encode())

    async def _connect(self, startup: Message) -> None:
        shared = self.shared
        backend = Backend(self.transport, self._on_event)
        parameters = frontend.startup_parameters(startup.body)
        served = await self._dial(backend, parameters)
        catalog = served.catalog
        try:
            login = Login(backend, self._receive, self._certificate, shared.admission)
            if not await login.run(startup, lambda: shared.admission.admit(self)):
                self._close()
                return
            self.backend = backend
        finally:
            if not self.backend:
                backend.transport.close()
        self.framer.limit = MAX_MESSAGE_BYTES
        self.framer.new_spool = lambda: tempfile.TemporaryFile(dir=shared.engine.temp_dir)  # noqa: SIM115
        database = parameters.get("database") or parameters.get("user")
        if database != catalog.database or frontend.is_replication(parameters):
            self._passthrough = Passthrough(backend, catalog.database)
            self.framer.needs_whole = self._passthrough.wants
            return
        caller = Caller(backend, self._send)
        started = await self._find_backend(caller, catalog) if catalog.proxied or catalog.admits_standbys else None
        catalog.session_pids[backend.pid] = started
        runner = QueryRunner(caller, catalog, shared.engine, served.column_cache, self.interrupts, shared.cluster)
        self.router = Router(Dispatcher(caller, catalog, served.prefilter, runner), self._write, self.framer)
        self.framer.needs_whole = self.router.needs

    async def _dial(self, backend: Backend, parameters: dict[str, str]) -> Served:
        """Open a connection to the current server. If that has just gone, go on to the one that replaces it."""
        servers = self.shared.servers
        if not (peer := self.transport.get_extra_info("peername")):
            raise ConnectionResetError
        served = await servers.current()
        while True:
            self.served = served
            await self.shared.admission.check(address(peer[0]), self._certificate is not None, parameters)
            try:
                await served.upstream.connect(backend)
                return served
            except SqlError:
                self.served = None
                servers.doubt()
                failed, served = served, await servers.current()
                if served is failed:
                    raise

    async def _find_backend(self, caller: Caller, catalog: Catalog) -> int | None:
        """The scan endpoint knows a backend by its real pid, and by the second of its start, which this returns.

        One from a pool may still be connected to another gateway's.
        """
        started = None
        with suppress(BackendError):
            ((pid, started),) = await caller.fetch(_BACKEND_SQL, keep=True)
            caller.backend.found_real_pid(int(pid or 0))
            await caller.fetch(f"SELECT {catalog.fdw_schema}.postgres_fdw_disconnect('pgmoor')")
        await caller.sync()
        return int(started) if started else None

    def _on_event(self, event: BackendEvent) -> None:
        if not self.router or not self.served:
            return
        backend = self.router.backend
        if event == "forgot":
            self.router.prepared.forget_named()
            self.router.caller.forget()
            self.router.dispatcher.runner.analyzer.forget()
        elif event == "idle":
            self.router.end_transaction()
            if backend.state.is_idle:  # otherwise the pins may be those of a later request, which is running already
                self.router.transaction.release_pins()
                # A forwarded statement's figures are settled by a later end.
                backend.report_idle(bool(self.task or self.served.catalog.statistics.forwarded(backend.pid)))
