"""This module puts the parts together: catalog, engine, scan endpoint and gateway."""

import asyncio
import logging
from collections.abc import AsyncIterator, Iterator
from contextlib import AsyncExitStack, asynccontextmanager, contextmanager, suppress
from dataclasses import dataclass

from pgmoor.backend.connect import Upstream
from pgmoor.catalog.catalog import Catalog
from pgmoor.catalog.endpoints import Endpoint, announced
from pgmoor.catalog.pool import conninfo
from pgmoor.cluster.client import Cluster
from pgmoor.column_cache.cache import ColumnCache
from pgmoor.engine.calls import isolating
from pgmoor.engine.pool import Engine
from pgmoor.errors import SqlError, SqlState
from pgmoor.gateway.prefilter import Prefilter
from pgmoor.gateway.session import Session, Shared
from pgmoor.scan.login import ScanLogin
from pgmoor.scan.route import Callers, Route, SocketEnds
from pgmoor.scan.server import ScanEndpoint
from pgmoor.server import access
from pgmoor.server.preloading import preloading
from pgmoor.server.settings import Settings
from pgmoor.storage import addresses, cache
from pgmoor.translate.rules import features

log = logging.getLogger(__name__)

_DRAIN_POLL_SECONDS = 0.02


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
        with suppress(TimeoutError):
            async with asyncio.timeout(seconds):
                while self.sessions:
                    for session in [session for session in self.sessions if session.is_idle]:
                        session.dismiss()
                    await asyncio.sleep(_DRAIN_POLL_SECONDS)


@contextmanager
def _listening(host: str, port: int, flag: str) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        message = f"could not listen on {host}:{port}: {error.strerror or error}"
        hint = f"Stop what uses that port, or choose another with {flag}."
        raise SqlError(SqlState.OBJECT_IN_USE, message, hint) from None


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
        addresses.configure(settings.allow_endpoint)
        cache.configure(settings.home / "cache", settings.cache_size)
        await asyncio.to_thread(cache.trim)
        engine = await stack.enter_async_context(Engine(settings.home / "tmp", settings.memory_limit))
        stack.enter_context(isolating(engine))
        catalog = await stack.enter_async_context(Catalog.open(postgres_url))
        column_cache = ColumnCache(engine, catalog.service, caches_local=settings.local_copies == "on")
        await stack.enter_async_context(column_cache.tables.running())
        cluster = None
        if settings.ray:
            joining = Cluster.joined(settings.ray, engine.temp_dir, settings.ray_disk == "shared")
            cluster = await stack.enter_async_context(joining)
        prefilter = Prefilter(catalog)
        await stack.enter_async_context(prefilter.functions.following(catalog.service))
        async with catalog.service.connection() as connection:
            upstream = await Upstream.of(connection, postgres_url)
            admission = access.admission(settings, identity, catalog.service, upstream)
            shared = Shared(catalog, engine, column_cache, upstream, prefilter, admission, cluster)
            ends = await SocketEnds.of(connection)
        route = Route.choose(ends, settings.scan_host, settings.scan_address)
        callers = Callers(route, ends, settings.scan_allow, catalog.service)
        endpoint = ScanEndpoint(catalog, engine, ScanLogin(catalog.scan_password, callers, route.needs_tls))
        scan_port = await endpoint.start(route.host, settings.scan_port)
        stack.push_async_callback(endpoint.close)
        own = Endpoint(route.address, str(scan_port), route.needs_tls)
        await stack.enter_async_context(announced(conninfo(postgres_url), own))
        await catalog.publish_features(list(features()))
        with _listening(settings.host, settings.port, "--port"):
            await server.start_serving()
        stack.enter_context(preloading(catalog, engine))
        gateway = Gateway(server, server.sockets[0].getsockname()[1], shared.sessions)
        if settings.metrics_port is not None:
            from pgmoor.server.monitoring import Monitor

            monitor = Monitor(shared, lambda: gateway.draining)
            host = settings.metrics_host
            with _listening(host, settings.metrics_port, "--metrics-port"):
                gateway.metrics_port = stack.enter_context(monitor.serving(host, settings.metrics_port))
            log.info("metrics and health on port %d", gateway.metrics_port)
        try:
            yield gateway
        finally:
            server.close()
            for session in list(shared.sessions):
                session.dismiss()
                session.transport.abort()
