"""pgmoor's state in one database, shared by the gateway and the scan endpoint."""

import asyncio
import logging
from collections.abc import AsyncIterator, Iterable, Sequence
from contextlib import AbstractAsyncContextManager, asynccontextmanager, suppress

from pgmoor.catalog import connections
from pgmoor.catalog.connections import Connection, Pool, sql_errors
from pgmoor.catalog.install import Installation, install
from pgmoor.catalog.names import Names
from pgmoor.catalog.reshape import drop_unused, reshape
from pgmoor.catalog.sources import Pins, Source, Sources
from pgmoor.errors import SqlError
from pgmoor.lake.snapshot import Column
from pgmoor.sql.quoting import pg_literal

__all__ = ["Catalog", "Pins"]

log = logging.getLogger(__name__)

REFRESH_SECONDS = 1.0
_FEATURES = """
SELECT DISTINCT kind, oid, name, description
FROM unnest(%s::text[], %s::text[], %s::text[]) AS given (kind, name, description), pgmoor.feature_oid(kind, name) oid
WHERE oid IS NOT NULL
"""


class Catalog:
    def __init__(self, installation: Installation, service: Pool, unprivileged: Pool) -> None:
        self.installation = installation
        self.database = installation.database
        self.server_oid = installation.server_oid
        self.scan_password = installation.scan_password
        self.service = service
        self.sources = Sources(service)
        self._unprivileged = unprivileged
        self._names = Names(service)
        self._pins: dict[int, Pins] = {}
        self._in_line: dict[int, Sequence[Column]] = {}  # the columns that each source's link is known to have

    @classmethod
    @asynccontextmanager
    async def open(cls, postgres_url: str) -> AsyncIterator["Catalog"]:
        conninfo = connections.conninfo(postgres_url)
        installation = await install(conninfo)
        async with (
            Pool(conninfo, connections.SERVICE, size=4) as service,
            Pool(conninfo, connections.UNPRIVILEGED, size=8) as unprivileged,
        ):
            catalog = cls(installation, service, unprivileged)
            await catalog.refresh_names()
            upkeep = asyncio.create_task(catalog._keep_fresh())
            try:
                yield catalog
            finally:
                upkeep.cancel()
                await asyncio.wait([upkeep])

    async def point_at(self, host: str, port: int) -> None:
        """Tell PostgreSQL where the scan endpoint listens."""
        if not await self.service.fetch(
            "SELECT 1 FROM pg_foreign_server WHERE oid = %s AND srvoptions @> %s::text[]",
            self.server_oid,
            [f"host={host}", f"port={port}"],
        ):
            await self.service.fetch(f"ALTER SERVER pgmoor OPTIONS (SET host {pg_literal(host)}, SET port '{port:d}')")

    def unprivileged(self) -> AbstractAsyncContextManager[Connection]:
        """For evaluating the immutable expressions that postgres_fdw ships. Its role is set, not logged in as."""
        return self._unprivileged.connection()

    @property
    def names(self) -> dict[str, frozenset[int]]:
        """The bare names of attached tables and of views over them, with the sources that each may read."""
        return self._names.current

    async def refresh_names(self) -> None:
        await self._names.refresh()

    async def register(self, name: str, source: Source, columns: Sequence[Column], xid: int) -> int:
        """Store a source that transaction `xid` is about to link under this name, with these columns."""
        source_id = await self.sources.add(source, xid)
        self._in_line[source_id] = columns
        self._names.announce(name, source_id, xid)
        return source_id

    def pins(self, backend_pid: int) -> Pins:
        if backend_pid not in self._pins:
            self._pins[backend_pid] = Pins(self.sources, backend_pid)
        return self._pins[backend_pid]

    def release(self, backend_pid: int) -> None:
        if pins := self._pins.pop(backend_pid, None):
            pins.clear()

    async def sync(self, source_ids: Iterable[int], pins: Pins) -> None:
        """Pin these sources and give their links the same columns.

        A statement may name a table that it does not read, so a source's trouble is left for the scan to report.
        """
        for source_id in source_ids:
            with suppress(SqlError), sql_errors():
                source, _ = await self.sources.get(source_id)
                columns = source.columns(await pins.readable_snapshot(source_id))
                if self._in_line.get(source_id) != columns:
                    async with self.service.connection() as connection:
                        if await reshape(connection, source_id, columns, pins.backend_pid):
                            self._in_line[source_id] = columns

    async def publish_features(self, rows: Sequence[tuple[str, str, str | None]]) -> None:
        """Set what pgmoor.available_features() lists: (function, operator or type; its name; any restriction)."""
        given = [[row[index] for row in rows] for index in range(3)]
        features = await self.service.fetch(_FEATURES, *given)
        if set(features) == set(await self.service.fetch("TABLE pgmoor.features")):
            return
        with sql_errors():
            async with self.service.connection() as connection, connection.transaction():
                await connection.execute("LOCK pgmoor.features IN EXCLUSIVE MODE; DELETE FROM pgmoor.features")
                await connection.execute(f"INSERT INTO pgmoor.features {_FEATURES}", given)

    async def collect(self) -> None:
        """Remove what dropped links and abandoned attachments have left, here and in the database."""
        live = frozenset[int]().union(*self.names.values())
        self._in_line = {source: columns for source, columns in self._in_line.items() if source in live}
        await self.sources.collect(live)
        with sql_errors():
            async with self.service.connection() as connection:
                await drop_unused(connection)

    async def _keep_fresh(self) -> None:
        """Follows what other gateways and direct connections do, and tidies up after dropped links."""
        collected = None
        while True:
            await asyncio.sleep(REFRESH_SECONDS)
            try:
                await self.refresh_names()
                if (names := self.names) is not collected:
                    await self.collect()
                    collected = names
            except SqlError as error:
                log.warning("could not refresh the list of attached tables: %s", error.message)
