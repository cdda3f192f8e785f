"""Puts the parts together: catalog, engine, scan endpoint and gateway."""

import asyncio
from collections.abc import AsyncIterator, Iterator
from contextlib import AsyncExitStack, asynccontextmanager, contextmanager
from dataclasses import dataclass

from pgmoor.catalog.catalog import Catalog
from pgmoor.engine.pool import Engine
from pgmoor.errors import SqlError, SqlState
from pgmoor.gateway.login import Upstream
from pgmoor.gateway.session import Session, Shared
from pgmoor.gateway.triggers import Triggers
from pgmoor.hot.columns import HotColumns
from pgmoor.scan.server import ScanEndpoint
from pgmoor.server.settings import Settings
from pgmoor.storage import cache
from pgmoor.translate.rules import features


@dataclass(frozen=True)
class Gateway:
    port: int
    sessions: set[Session]

    @property
    def connections(self) -> int:
        return len(self.sessions)


@contextmanager
def _listening(host: str, port: int, flag: str) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        message = f"could not listen on {host}:{port}: {error.strerror or error}"
        raise SqlError(
            SqlState.OBJECT_IN_USE, message, f"Stop what uses that port, or choose another with {flag}."
        ) from None


@asynccontextmanager
async def running(settings: Settings, postgres_url: str) -> AsyncIterator[Gateway]:
    loop = asyncio.get_running_loop()
    shared: Shared
    async with AsyncExitStack() as stack:
        # The port comes first: if it is taken, the database has not been touched.
        with _listening(settings.host, settings.port, "--port"):
            server = await loop.create_server(
                lambda: Session(shared), settings.host, settings.port, start_serving=False
            )
        stack.callback(server.close)
        cache.configure(settings.home / "cache", settings.cache_size)
        await asyncio.to_thread(cache.trim)
        engine = await stack.enter_async_context(Engine(settings.home / "tmp", settings.memory_limit))
        catalog = await stack.enter_async_context(Catalog.open(postgres_url))
        hot = HotColumns(engine, catalog.service)
        await stack.enter_async_context(hot.copies.running())
        async with catalog.service.connection() as connection:
            shared = Shared(catalog, engine, hot, Upstream.of(connection), Triggers(catalog))
        endpoint = ScanEndpoint(catalog, engine)
        with _listening(settings.scan_host, settings.scan_port, "--scan-port"):
            scan_port = await endpoint.start(settings.scan_host, settings.scan_port)
        stack.push_async_callback(endpoint.close)
        await catalog.point_at(settings.scan_host, scan_port)
        await catalog.publish_features(list(features()))
        with _listening(settings.host, settings.port, "--port"):
            await server.start_serving()
        try:
            yield Gateway(server.sockets[0].getsockname()[1], shared.sessions)
        finally:
            server.close()
            for session in list(shared.sessions):
                session.transport.abort()
