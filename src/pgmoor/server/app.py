"""This module puts the parts together: catalog, engine, scan endpoint and gateway."""

import asyncio
import logging
from collections.abc import AsyncIterator, Callable, Collection, Iterator
from contextlib import AsyncExitStack, asynccontextmanager, contextmanager, suppress
from dataclasses import dataclass
from functools import partial

from pgmoor.auth.admission import Admission
from pgmoor.backend.connect import Upstream
from pgmoor.catalog.catalog import Catalog
from pgmoor.catalog.endpoints import Endpoint, announced
from pgmoor.cluster.client import Cluster
from pgmoor.column_cache import sandbox
from pgmoor.column_cache.cache import ColumnCache
from pgmoor.engine.calls import isolating
from pgmoor.engine.pool import Engine
from pgmoor.errors import SqlError, SqlState
from pgmoor.gateway.prefilter import Prefilter
from pgmoor.gateway.session import Served, Session, Shared
from pgmoor.scan.login import ScanLogin
from pgmoor.scan.route import Callers, Route, SocketEnds
from pgmoor.scan.server import ScanEndpoint
from pgmoor.scan.standby import ListedPorts, start_on_own_port
from pgmoor.server import access
from pgmoor.server.failover import Failover
from pgmoor.server.preloading import preloading
from pgmoor.server.settings import Settings
from pgmoor.storage import addresses, cache
from pgmoor.translate.rules import features

log = logging.getLogger(__name__)

_DRAIN_POLL_SECONDS = 0.02
_MOVE_SECONDS = 5  # for transactions on the last server to end, while new clients wait for the next
_STOPPING = "pgmoor is stopping"


@dataclass
class Gateway:
    server: asyncio.Server
    port: int
    sessions: set[Session]
    metrics_port: int | None = None
    draining: bool = False

    @property
    def connections(self) -> int:
        return len(self.sessions)

    async def drain(self, seconds: float) -> None:
        """Take no new clients, and end each session once it is outside a transaction."""
        self.draining = True
        self.server.close()
        log.info("draining %d connections", self.connections, extra={"event": "draining", "count": self.connections})
        await _drain(lambda: self.sessions, seconds, _STOPPING)


async def _drain(remaining: Callable[[], Collection[Session]], seconds: float, reason: str) -> None:
    with suppress(TimeoutError):
        async with asyncio.timeout(seconds):
            while sessions := remaining():
                for session in [session for session in sessions if session.is_idle]:
                    session.dismiss(reason)
                await asyncio.sleep(_DRAIN_POLL_SECONDS)


def _end(sessions: Collection[Session], reason: str) -> None:
    for session in list(sessions):
        session.dismiss(reason)
        session.transport.abort()


@contextmanager
def _listening(host: str, port: int, flag: str) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        message = f"could not listen on {host}:{port}: {error.strerror or error}"
        hint = f"Stop what uses that port, or choose another with {flag}."
        raise SqlError(SqlState.OBJECT_IN_USE, message, hint) from None


async def _move_on(sessions: set[Session], old: Served, seconds: float) -> None:
    """End the sessions of a server that new clients no longer go to."""
    reason = "pgmoor has moved to another PostgreSQL server"
    await _drain(lambda: [session for session in sessions if session.served is old], seconds, reason)
    _end([session for session in sessions if session.served is old], reason)


@asynccontextmanager
async def _serving(settings: Settings, engine: Engine, admission: Admission, url: str) -> AsyncIterator[Served]:
    """Run the parts that belong to one PostgreSQL server."""
    async with AsyncExitStack() as stack:
        catalog = await stack.enter_async_context(Catalog.open(url))
        column_cache = ColumnCache(engine, catalog, caches_local=settings.local_copies == "on")
        if column_cache.local:
            await sandbox.reserve(catalog.service)
        await stack.enter_async_context(column_cache.tables.running())
        prefilter = Prefilter(catalog)
        await stack.enter_async_context(prefilter.functions.following(catalog.service))
        async with catalog.service.borrow() as connection:
            upstream = await Upstream.of(connection, url)
            ends = await SocketEnds.of(connection)
        await stack.enter_async_context(_answering_scans(settings, catalog, engine, ends, url))
        await catalog.publish_features(list(features()))
        stack.enter_context(preloading(catalog, engine))
        admission.rules = access.rules_for(settings, catalog.service, upstream)
        yield Served(catalog, column_cache, upstream, prefilter, url)


@asynccontextmanager
async def _answering_scans(
    settings: Settings, catalog: Catalog, engine: Engine, ends: SocketEnds, url: str
) -> AsyncIterator[None]:
    """Run the scan endpoint, and see that PostgreSQL calls it."""
    route = Route.choose(ends, settings.scan_host, settings.scan_address)
    callers = Callers(route, ends, settings.scan_allow, catalog.service)
    catalog.admits_standbys = bool(settings.scan_allow)
    login = ScanLogin(catalog.scan_password, callers, route.needs_tls)
    async with AsyncExitStack() as stack:
        endpoint = ScanEndpoint(catalog, engine, login)
        port = await start_on_own_port(endpoint, catalog, route, settings.scan_port)
        own = Endpoint(route.address, str(port), route.needs_tls)
        stack.push_async_callback(endpoint.close)
        ports = ListedPorts(catalog, partial(ScanEndpoint, catalog, engine, login), route.host, own, settings.scan_port)
        stack.push_async_callback(ports.close)
        await stack.enter_async_context(announced(url, own, ports.follow))
        yield


@asynccontextmanager
async def running(settings: Settings, postgres_url: str) -> AsyncIterator[Gateway]:
    loop = asyncio.get_running_loop()
    shared: Shared
    async with AsyncExitStack() as stack:
        # The port comes first: if it is taken, the database has not been touched.
        with _listening(settings.host, settings.port, "--port"):
            server = await loop.create_server(
                lambda: Session(shared), settings.host, settings.port, backlog=1024, start_serving=False
            )
        stack.callback(server.close)
        identity = access.identity(settings)
        await access.require_safe_start(settings, identity)
        admission = access.admission(settings, identity)
        addresses.configure(settings.allow_endpoint)
        cache.configure(settings.home / "cache", settings.cache_size)
        await asyncio.to_thread(cache.trim)
        engine = await stack.enter_async_context(Engine(settings.home / "tmp", settings.memory_limit))
        stack.enter_context(isolating(engine))
        sessions: set[Session] = set()
        move_on = partial(_move_on, sessions, seconds=min(settings.drain_seconds, _MOVE_SECONDS))
        failover = Failover(postgres_url, partial(_serving, settings, engine, admission), move_on)
        await stack.enter_async_context(failover.running())
        cluster = None
        if settings.ray:
            joining = Cluster.joined(settings.ray, engine.temp_dir, settings.ray_disk == "shared")
            cluster = await stack.enter_async_context(joining)
        shared = Shared(failover, engine, admission, cluster, sessions)
        with _listening(settings.host, settings.port, "--port"):
            await server.start_serving()
        gateway = Gateway(server, server.sockets[0].getsockname()[1], sessions)
        if settings.metrics_port is not None:
            from pgmoor.server.monitoring import Monitor

            monitor = Monitor(shared, failover, lambda: gateway.draining)
            host = settings.metrics_host
            with _listening(host, settings.metrics_port, "--metrics-port"):
                gateway.metrics_port = stack.enter_context(monitor.serving(host, settings.metrics_port))
            log.info("metrics and health on port %d", gateway.metrics_port)
        try:
            yield gateway
        finally:
            server.close()
            _end(sessions, _STOPPING)
