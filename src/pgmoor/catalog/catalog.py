"""A `Catalog` holds pgmoor's state in one database, for both the gateway and the scan endpoint."""

import asyncio
import logging
import time
from collections.abc import AsyncIterator, Iterable, Sequence
from contextlib import AbstractAsyncContextManager, asynccontextmanager, suppress

from pgmoor.catalog import hidden, pool, secrets
from pgmoor.catalog.aliases import AliasNames
from pgmoor.catalog.follower import DORMANT_SECONDS, Follower
from pgmoor.catalog.foreign_tables import Outline, Shape, shape_of
from pgmoor.catalog.install import Installation, install
from pgmoor.catalog.names import AttachedNames
from pgmoor.catalog.pins import Pins
from pgmoor.catalog.pool import Connection, Pool
from pgmoor.catalog.reshape import drop_unused
from pgmoor.catalog.sources import Source, Sources
from pgmoor.catalog.standby import is_standby
from pgmoor.catalog.statistics import StatementStatistics
from pgmoor.errors import SqlError
from pgmoor.lake.snapshot import Snapshot
from pgmoor.storage.waiting import in_thread

log = logging.getLogger(__name__)

REFRESH_SECONDS = 1.0
SWEEP_SECONDS = 60.0
_PROXY = "SELECT pg_backend_pid(), extnamespace::regnamespace::text FROM pg_extension WHERE extname = 'postgres_fdw'"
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
        self.aliases = AliasNames(service)
        self.statistics = StatementStatistics()
        # The backends of this gateway's clients, each with the second in which it started if that was asked.
        self.session_pids: dict[int, int | None] = {}
        self.admits_standbys = False  # backends of other servers, whose pids may be the same, call the scan endpoint
        self.proxied = False  # something between pgmoor and PostgreSQL makes up the pid in BackendKeyData
        self.fdw_schema = ""  # that of postgres_fdw's functions, quoted
        self.on_standby = False  # as of the last refresh
        self.scans_elsewhere = False  # the standby calls another gateway's scan endpoint, which has other pins
        self._features: Sequence[tuple[str, str, str | None]] = ()  # yet to be published
        self._unprivileged = unprivileged
        self._names = AttachedNames(service)
        self._pins: dict[int, Pins] = {}
        self._follower = Follower(service, self.sources)
        self._hiding = asyncio.Lock()

    @classmethod
    @asynccontextmanager
    async def open(cls, postgres_url: str) -> AsyncIterator["Catalog"]:
        conninfo = pool.conninfo(postgres_url)
        installation = await install(conninfo)
        async with (
            Pool(conninfo, pool.SERVICE, size=4) as service,
            Pool(conninfo, pool.UNPRIVILEGED, size=2, most=8) as unprivileged,
        ):
            catalog = cls(installation, service, unprivileged)
            async with service.borrow() as connection:
                [(pid, catalog.fdw_schema)] = await pool.rows(connection, _PROXY)
                catalog.proxied = pid != connection.info.backend_pid
            await catalog._follow_role()
            await catalog.refresh_names()
            await catalog.aliases.tidy()
            upkeep = asyncio.create_task(catalog._keep_fresh())
            listener = asyncio.create_task(catalog.aliases.listen(conninfo))
            try:
                yield catalog
            finally:
                upkeep.cancel()
                listener.cancel()
                await asyncio.wait([upkeep, listener])

    def unprivileged(self) -> AbstractAsyncContextManager[Connection]:
        """Lend a connection for immutable expressions that postgres_fdw ships. Its role is set, not logged in as."""
        return self._unprivileged.connection()

    @property
    def names(self) -> dict[str, frozenset[int]]:
        """Return the bare names of attached tables and of views over them, with the sources that each may read."""
        return self._names.current

    async def refresh_names(self) -> None:
        await self._names.refresh()

    async def register(self, name: str, source: Source, outline: Outline, xid: int) -> int:
        """Store a source that transaction `xid` is about to attach under this name."""
        source_id = await self.sources.add(source, outline.columns, xid)
        self.announce(name, source_id, xid)
        self._follower.start(source_id, outline)
        return source_id

    def announce(self, name: str, source_id: int, xid: int) -> None:
        """Note that transaction `xid` has given a foreign table this name."""
        self._names.announce(name, source_id, xid)

    async def hide(self, name: str, source: Source, guard: str, snapshot: Snapshot | None = None) -> None:
        """See that there is a hidden table of this name, which shows the source to whoever passes `guard`."""
        if (source_id := await hidden.find(self.service, name)) is None:
            table = self.sources.table(source.format, source.location)
            outline = Outline(source.columns(snapshot or await in_thread(table.snapshot, source.version)), {})

            async def register(xid: int) -> tuple[int, Shape]:
                registered = await self.register(name, source, outline, xid)
                return registered, shape_of(registered, outline.columns)

            async with self._hiding:  # each needs two of the pool's connections at once
                source_id = await hidden.create(self.service, name, guard, register)
        self._follower.touch(source_id)
        if source_id not in self.names.get(name, ()):
            await self.refresh_names()

    def outlines(self, source_ids: Iterable[int]) -> dict[int, Outline | None]:
        """Return what the sources' foreign tables look like, as far as is known."""
        return {source_id: self._follower.outline(source_id) for source_id in source_ids}

    def pins(self, backend_pid: int) -> Pins:
        if backend_pid not in self._pins:
            self._pins[backend_pid] = Pins(self.sources, self._follower.read, backend_pid)
        return self._pins[backend_pid]

    def has_pins(self, backend_pid: int) -> bool:
        return backend_pid in self._pins

    def use_pins(self, backend_pid: int, pins: Pins | None) -> None:
        """The backend reads by these from now on. With None, it pins afresh."""
        if pins:
            self._pins[backend_pid] = pins
        else:
            self._pins.pop(backend_pid, None)

    def release(self, backend_pid: int) -> None:
        """Forget the pins of a backend whose transaction has ended."""
        self.statistics.end_transaction(backend_pid)
        self.use_pins(backend_pid, None)

    async def sync(self, source_ids: Iterable[int], pins: Pins) -> None:
        """Pin these sources and give their foreign tables the same columns.

        A statement may name a table that it does not read, so a source's trouble is left for the scan to report.
        """

        async def sync_one(source_id: int) -> None:
            with suppress(SqlError):
                source, _ = await self.sources.get(source_id)
                snapshot = await pins.readable_snapshot(source_id)
                if source.is_followed:
                    await self._follower.align(source_id, Outline.of(source, snapshot), pins.backend_pid)

        self.statistics.settle(pins.backend_pid)
        await asyncio.gather(*map(sync_one, source_ids))

    async def publish_features(self, rows: Sequence[tuple[str, str, str | None]]) -> None:
        """Set what pgmoor.available_features() lists: (function, operator or type; its name; any restriction)."""
        if self.on_standby:
            self._features = rows
            return
        given = [[row[index] for row in rows] for index in range(3)]
        features = await self.service.fetch(_FEATURES, *given)
        if set(features) == set(await self.service.fetch("TABLE pgmoor.features")):
            return
        async with self.service.borrow() as connection, connection.transaction():
            await connection.execute("LOCK pgmoor.features IN EXCLUSIVE MODE; DELETE FROM pgmoor.features")
            await connection.execute(f"INSERT INTO pgmoor.features {_FEATURES}", given)

    @property
    def _live(self) -> frozenset[int]:
        return frozenset[int]().union(*self.names.values())

    async def collect(self) -> None:
        """Remove what dropped tables, connections and abandoned attachments have left, here and in the database."""
        self.sources.keep_only(self._live)
        self.sources.shed(DORMANT_SECONDS)
        if self.on_standby:
            return
        await secrets.collect(self.service)  # first: a storage's hidden tables go once its secret has
        await hidden.collect(self.service, self._follower.idle_seconds)
        await self.sources.collect()
        async with self.service.borrow() as connection:
            await drop_unused(connection)

    async def _follow_role(self) -> None:
        async with self.service.borrow() as connection:
            self.on_standby = await is_standby(connection)
        if not self.on_standby:
            self.scans_elsewhere = False
            if self._features:
                await self.publish_features(self._features)
                self._features = ()

    async def _reconnected(self) -> None:
        """The database may have been restored, and then the same numbers stand for other things."""
        self._follower.forget()
        for (server_oid,) in await self.service.fetch("SELECT oid FROM pg_foreign_server WHERE srvname = 'pgmoor'"):
            self.server_oid = server_oid

    async def _keep_fresh(self) -> None:
        """Follow the sources and what other gateways and direct connections do, and tidy up."""
        pool.enter_background()
        collected = None
        next_sweep = 0.0
        losses = self.service.losses
        async with asyncio.TaskGroup() as polls:
            while True:
                await asyncio.sleep(REFRESH_SECONDS)
                try:
                    await self._follow_role()
                    await self.refresh_names()
                    if losses != self.service.losses:
                        await self._reconnected()
                        losses = self.service.losses
                    self._follower.poll(self._live, polls)
                    names = self.names
                    if names is not collected or time.monotonic() > next_sweep:
                        await self.collect()
                        collected = names
                        next_sweep = time.monotonic() + SWEEP_SECONDS
                    await self.aliases.tidy()
                except SqlError as error:
                    log.warning("could not refresh the list of attached tables: %s", error.message)
