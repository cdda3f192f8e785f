"""The scan endpoint is the listener that postgres_fdw takes for a PostgreSQL server."""

import asyncio
import itertools
import logging
import re
import secrets
from collections.abc import Callable, Coroutine
from contextlib import suppress
from functools import partial

from pgmoor.catalog.catalog import Catalog
from pgmoor.engine.pool import Engine
from pgmoor.errors import SqlError, SqlState
from pgmoor.offloading import offload
from pgmoor.scan import remote
from pgmoor.scan.login import ScanLogin
from pgmoor.scan.peer import Peer
from pgmoor.scan.statements import Statements
from pgmoor.sql.statements import split
from pgmoor.wire import backend, frontend, kinds
from pgmoor.wire.framing import Body, Message
from pgmoor.wire.state import IDLE

log = logging.getLogger(__name__)

_PARAMETERS = {
    "server_version": "15.0 (pgmoor)",
    "server_encoding": "UTF8",
    "client_encoding": "UTF8",
    "standard_conforming_strings": "on",
    "integer_datetimes": "on",
}
RECLAIM = "reclaim"  # the database that a gateway logs in to, to get its port back
_BACKEND = re.compile(r"pgmoor ([0-9]{1,10})(?: ([0-9a-f]+)\.[0-9a-f]+)?")  # the pid, and the second of its start
_strangers = itertools.count(-1, -1)  # stand-in pids, for backends that are not known by their own


class ScanEndpoint:
    def __init__(self, catalog: Catalog, engine: Engine, login: ScanLogin | None = None) -> None:
        self.on_reclaim: Callable[[], None] | None = None  # with this, it gives its port up when asked
        self._catalog = catalog
        self._engine = engine
        self._login = login or ScanLogin(catalog.scan_password)
        self._server: asyncio.Server | None = None
        self._tasks: set[asyncio.Task[None]] = set()
        self._sessions: dict[bytes, _Session] = {}  # by cancel key

    async def start(self, host: str, port: int) -> int:
        try:
            self._server = await asyncio.start_server(self._accept, host, port)
        except OSError as error:
            message = f"the scan endpoint could not listen on {host}:{port}: {error.strerror}"
            raise SqlError(SqlState.SYSTEM_ERROR, message, "Choose another --scan-host or --scan-port.") from error
        return int(self._server.sockets[0].getsockname()[1])

    async def close(self) -> None:
        if self._server:
            self._server.close()
        for task in self._tasks:
            task.cancel()
        await asyncio.gather(*self._tasks, return_exceptions=True)

    def _accept(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        task = asyncio.create_task(self._serve(Peer(reader, writer)))
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)
        task.add_done_callback(lambda _: writer.close())

    async def _serve(self, peer: Peer) -> None:
        with suppress(OSError, EOFError):  # the peer left, or was too slow to log in
            try:
                packet = await self._login.greet(peer)
                if not packet.startswith(frontend.CANCEL_REQUEST):
                    await self._converse(peer, frontend.startup_parameters(packet))
                elif session := self._sessions.get(packet[4:]):
                    session.cancel()
            except SqlError as error:
                await peer.send(backend.report(error, "FATAL"))

    async def _converse(self, peer: Peer, parameters: dict[str, str]) -> None:
        if (encoding := parameters.get("client_encoding", "UTF8")) not in ("UTF8", "SQL_ASCII"):
            message = f"attached tables cannot be read in a database whose encoding is {encoding}"
            raise SqlError(SqlState.FEATURE_NOT_SUPPORTED, message, "Use a database with ENCODING 'UTF8'.")
        if parameters.get("database") == RECLAIM and self.on_reclaim and self._server:
            self._server.close()  # the connections that it has go on
            self.on_reclaim()
        pid = self._known_pid(parameters.get("application_name", "")) or next(_strangers)
        statements = Statements(self._catalog, self._engine, pid, peer.queue)
        # This is how libpq finds the gateway of its own session: see catalog.endpoints.
        reported = _PARAMETERS | {"in_hot_standby": "on" if pid in self._catalog.session_pids else "off"}
        key = secrets.token_bytes(8)
        self._sessions[key] = session = _Session(peer, statements)
        try:
            status = b"".join(backend.parameter_status(*item) for item in reported.items())
            await peer.send(status + Message(kinds.BACKEND_KEY_DATA, key).encode() + backend.ready(IDLE))
            await session.serve()
        finally:
            del self._sessions[key]
            statements.close()

    def _known_pid(self, application_name: str) -> int | None:
        """Return the backend's pid, unless its name has been overridden or a backend of another server may share it."""
        if not (named := _BACKEND.fullmatch(application_name)):
            return None
        pid, clients = int(named[1]), self._catalog.session_pids
        if not self._catalog.admits_standbys:
            return pid
        return pid if pid in clients and clients[pid] in (None, named[2] and int(named[2], 16)) else None


class _Session:
    """A session speaks the simple protocol, and as much of the extended one as libpq's PQsendQueryParams uses."""

    def __init__(self, peer: Peer, statements: Statements) -> None:
        self._peer = peer
        self._statements = statements
        self._running: asyncio.Timeout | None = None
        self._sql = ""
        self._values: list[str | None] = []

    def cancel(self) -> None:
        if self._running and not self._running.expired():
            self._running.reschedule(0)

    async def serve(self) -> None:
        """Read while answering, so that a backend's death stops the work done for it."""
        inbox: asyncio.Queue[Message] = asyncio.Queue(16)
        tasks = [asyncio.create_task(self._listen(inbox)), asyncio.create_task(self._answer(inbox))]
        try:
            await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
        finally:
            for task in tasks:
                task.cancel()
            outcomes = await asyncio.gather(*tasks, return_exceptions=True)
        for outcome in outcomes:
            if isinstance(outcome, Exception):
                raise outcome

    async def _listen(self, inbox: asyncio.Queue[Message]) -> None:
        while (message := await self._peer.message()).kind != kinds.TERMINATE:
            await inbox.put(message)

    async def _answer(self, inbox: asyncio.Queue[Message]) -> None:
        failed = False
        while True:
            message = await inbox.get()
            if not failed and message.kind != kinds.SYNC:
                failed = not await self._attempt(self._handle(message))
            if message.kind in (kinds.QUERY, kinds.SYNC):
                failed = False
                await self._peer.send(backend.ready(self._statements.status))

    async def _attempt(self, work: Coroutine[None, None, None]) -> bool:
        try:
            async with asyncio.timeout(None) as self._running:
                await work
            return True
        except TimeoutError:
            error = SqlError(SqlState.QUERY_CANCELED, "canceling statement due to user request")
        except SqlError as failure:
            error = failure
        except ConnectionError:
            raise
        except Exception as failure:
            log.exception("the scan endpoint failed")
            message = f"internal error in pgmoor's scan endpoint: {type(failure).__name__}"
            error = SqlError(SqlState.INTERNAL_ERROR, message, "pgmoor's log has the details.")
        finally:
            self._running = None
        await self._peer.send(backend.report(error))
        return False

    async def _handle(self, message: Message) -> None:
        match message.kind:
            case kinds.QUERY:
                for text in await offload(len(message.body), partial(_statements_in, message.body)):
                    await self._statements.run(text)
            case kinds.PARSE:
                self._sql = await offload(len(message.body), lambda: _decode(frontend.Parse.decode(message.body).sql))
                await self._peer.queue(backend.PARSE_COMPLETE)
            case kinds.BIND:
                self._values = await offload(len(message.body), partial(_values_in, message.body))
                await self._peer.queue(backend.BIND_COMPLETE)
            case kinds.DESCRIBE:
                await self._peer.queue(backend.NO_DATA)
            case kinds.EXECUTE if self._sql.startswith("DECLARE "):
                sql, values = self._sql, self._values
                self._sql, self._values = "", []  # an idle connection should not hold them
                await self._statements.run(sql, values)
            case _:
                raise remote.unsupported()


def _statements_in(query: bytes) -> list[str]:
    return [statement.text for statement in split(_decode(Body(query).string()))]


def _values_in(body: bytes) -> list[str | None]:
    bind = frontend.Bind.decode(body)
    if any(bind.formats + bind.result_formats):
        raise remote.unsupported()
    return [None if value is None else _decode(value) for value in bind.values]


def _decode(data: bytes) -> str:
    try:
        return data.decode()
    except UnicodeDecodeError:
        raise SqlError(SqlState.CHARACTER_NOT_IN_REPERTOIRE, 'invalid byte sequence for encoding "UTF8"') from None
