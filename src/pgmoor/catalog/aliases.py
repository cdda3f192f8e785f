"""A superset of the aliases' names, which every gateway learns before an alias is stored."""

import asyncio
import logging

import psycopg

from pgmoor.catalog.connections import SERVICE, Pool, configure, sql_errors
from pgmoor.errors import SqlError, SqlState

log = logging.getLogger(__name__)

_WAIT_SECONDS = 10
_LOCK = int.from_bytes(b"aliases")
# A listener's application_name tells the last name that it knows.
_LABEL = "pgmoor aliases "
_BEHIND = f"""
SELECT 1 FROM pg_stat_activity WHERE datname = current_database() AND usename = session_user
AND substring(application_name FROM '^{_LABEL}([0-9]+)$')::numeric < (SELECT id FROM pgmoor.alias_names WHERE name = %s)
"""


class AliasNames:
    def __init__(self, service: Pool) -> None:
        self.in_order: list[str] = []  # only grows
        self.deaf = True  # while nothing listens, any name may be an alias
        self._known: set[str] = set()
        self._last = 0
        self._service = service

    def __contains__(self, name: object) -> bool:
        return self.deaf or name in self._known

    async def announce(self, name: str) -> None:
        with sql_errors():
            async with self._service.connection() as connection, connection.transaction():
                await connection.execute(f"SELECT pg_advisory_xact_lock({_LOCK}); NOTIFY pgmoor_aliases")
                await connection.execute(
                    "INSERT INTO pgmoor.alias_names (name) VALUES (%s) ON CONFLICT DO NOTHING", [name]
                )
        deadline = asyncio.get_running_loop().time() + _WAIT_SECONDS
        while await self._service.fetch(_BEHIND, name):
            if asyncio.get_running_loop().time() > deadline:
                hint = "Resume or stop that gateway, and try again."
                raise SqlError(SqlState.OBJECT_IN_USE, "a gateway on this database does not respond", hint)
            await asyncio.sleep(0.002)

    async def listen(self, conninfo: str) -> None:
        while True:
            try:
                async with await psycopg.AsyncConnection.connect(conninfo, autocommit=True) as connection:
                    await configure(connection, SERVICE | {"application_name": f"{_LABEL}0"})
                    await connection.execute("LISTEN pgmoor_aliases")
                    while True:
                        news = "SELECT id, name FROM pgmoor.alias_names WHERE id > %s ORDER BY id"
                        for number, name in await (await connection.execute(news, [self._last])).fetchall():
                            self._last = number
                            self._known.add(name)
                            self.in_order.append(name)
                        self.deaf = False
                        await configure(connection, {"application_name": f"{_LABEL}{self._last}"})
                        async for _ in connection.notifies(timeout=5, stop_after=1):
                            pass
            except psycopg.Error as error:
                self.deaf = True
                log.warning("could not listen for new aliases: %s", error)
                await asyncio.sleep(1)
