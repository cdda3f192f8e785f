"""This module tidies aliases, and keeps a superset of their names, which every gateway learns before one is stored.

A standby takes no LISTEN, so a gateway there polls, and learns a name a moment after the standby has.
"""

import asyncio
import logging

import psycopg

from pgmoor.catalog.pool import SERVICE, Connection, Pool, configure, rows
from pgmoor.errors import SqlError, SqlState

log = logging.getLogger(__name__)

_WAIT_SECONDS = 10
_POLL_SECONDS = 0.25
_LOCK = f"SELECT pg_advisory_xact_lock({int.from_bytes(b'aliases')})"
_ANNOUNCE = """
INSERT INTO pgmoor.alias_names (name) VALUES (%s) ON CONFLICT (name) DO UPDATE SET announced = DEFAULT RETURNING id
"""
_EXTENT = "SELECT count(*), max(id) FROM pgmoor.alias_names HAVING pg_is_in_recovery()"
# A listener's application_name tells the last name that it knows.
_LABEL = "pgmoor aliases "
_BEHIND = f"""
SELECT 1 FROM pg_stat_activity WHERE datname = current_database() AND usename = session_user
AND substring(application_name FROM '^{_LABEL}([0-9]+)$')::numeric < %s
"""
# Changes with any role, and every minute for the rows that were locked or not yet committed.
_ROLES = """
SELECT sum(hashtextextended(rolname, oid::bigint)), date_trunc('minute', now()) FROM pg_roles
HAVING NOT pg_is_in_recovery()
"""
_MEND_OWNERS = """
WITH owners AS MATERIALIZED (
    SELECT owner, rolname, pgmoor.role_stamp(owner) AS stamp
    FROM (SELECT DISTINCT owner::oid FROM {table}) o LEFT JOIN pg_roles r ON r.oid = owner
), changed AS (
    SELECT a.ctid AS row, rolname, o.stamp,
           o.owner = 0 OR (rolname IS NOT NULL AND (rolname = owner_name OR a.stamp = o.stamp)) AS lives
    FROM {table} a JOIN owners o ON o.owner = a.owner::oid
    WHERE a.stamp <> o.stamp OR (o.owner <> 0 AND rolname IS DISTINCT FROM owner_name)
    FOR UPDATE OF a SKIP LOCKED
), dropped AS (
    DELETE FROM {table} a USING changed WHERE a.ctid = row AND NOT lives
)
UPDATE {table} a SET owner_name = rolname, stamp = changed.stamp FROM changed WHERE a.ctid = row AND lives
"""
# A transaction from the future is that of another cluster, whose dump this is.
_FORGET = """
WITH stale AS (
    DELETE FROM pgmoor.alias_names USING pg_current_snapshot() AS now
    WHERE announced NOT BETWEEN pg_snapshot_xmin(now) AND pg_snapshot_xmax(now)
      AND NOT EXISTS (SELECT FROM pgmoor.table_aliases WHERE alias = name)
      AND NOT EXISTS (SELECT FROM pgmoor.storage_aliases WHERE alias = name)
    RETURNING 1)
SELECT pg_notify('pgmoor_aliases', 'reload') FROM stale LIMIT 1
"""


class AliasNames:
    def __init__(self, service: Pool) -> None:
        self.in_order: list[str] = []  # only grows, until another list takes its place
        self.deaf = True  # while nothing listens, any name may be an alias
        self._known: set[str] = set()
        self._last = 0
        self._roles: object = None
        self._service = service

    def __contains__(self, name: object) -> bool:
        return self.deaf or name in self._known

    async def announce(self, name: str) -> None:
        """The transaction that will store the alias must have its xid already. That keeps the name until it ends."""
        async with self._service.borrow() as connection, connection.transaction():
            await connection.execute(f"{_LOCK}; NOTIFY pgmoor_aliases")
            [(number,)] = await rows(connection, _ANNOUNCE, name)
        self._roles = None  # its owner may come and go between two looks at the roles
        deadline = asyncio.get_running_loop().time() + _WAIT_SECONDS
        while await self._service.fetch(_BEHIND, number):
            if asyncio.get_running_loop().time() > deadline:
                hint = "Resume or stop that gateway, and try again."
                raise SqlError(SqlState.OBJECT_IN_USE, "a gateway on this database does not respond", hint)
            await asyncio.sleep(0.002)

    async def tidy(self) -> None:
        """Drop the aliases of dropped roles and the names that no alias has. Lookups rely on this after a restore."""
        roles = await self._service.fetch(_ROLES)
        if not roles or roles == self._roles:
            return
        self._roles = roles
        for kind in ("table", "storage"):
            await self._service.fetch(_MEND_OWNERS.format(table=f"pgmoor.{kind}_aliases"))
        await self._service.fetch(f"{_LOCK}; {_FORGET}")

    async def listen(self, conninfo: str) -> None:
        while True:
            try:
                async with await psycopg.AsyncConnection.connect(conninfo, autocommit=True) as connection:
                    await configure(connection, SERVICE | {"application_name": f"{_LABEL}0"})
                    await self._poll_while_standby(connection)
                    await connection.execute("LISTEN pgmoor_aliases")
                    afresh = True
                    while True:
                        await self._learn(connection, afresh)
                        notes = [note.payload async for note in connection.notifies(timeout=5, stop_after=1)]
                        afresh = "reload" in notes
            except psycopg.Error as error:
                self.deaf = True
                log.warning("could not listen for new aliases: %s", error)
                await asyncio.sleep(1)

    async def _poll_while_standby(self, connection: Connection) -> None:
        known = None
        while extent := await rows(connection, _EXTENT):
            if extent != known:
                await self._learn(connection, afresh=True)
                known = extent
            await asyncio.sleep(_POLL_SECONDS)

    async def _learn(self, connection: Connection, afresh: bool) -> None:
        query = "SELECT id, name FROM pgmoor.alias_names WHERE id > %s ORDER BY id"
        news = await rows(connection, query, 0 if afresh else self._last)
        if afresh:
            self.in_order = []
            self._known = set()
            self._last = 0
        for number, name in news:
            self._last = number
            self._known.add(name)
            self.in_order.append(name)
        self.deaf = False
        await configure(connection, {"application_name": f"{_LABEL}{self._last}"})
