"""The foreign server lists the scan endpoints of all running gateways, the newest first. libpq tries each in turn.

A gateway's client must reach that gateway's endpoint, which has its pins. So libpq is told to prefer a standby, and an
endpoint calls itself one only to the backends of its own clients.

A gateway shows that it is running by the name of a connection that it keeps, and takes the others off once they do not.
Those of standbys come from a table and stay. A gateway on a standby only reads the list.
"""

import asyncio
import hashlib
import logging
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager, suppress
from typing import NamedTuple

import psycopg

from pgmoor.catalog.pool import SERVICE, Connection, callback_options, configure, rows, sql_errors
from pgmoor.catalog.standby import is_standby
from pgmoor.sql.quoting import pg_literal

log = logging.getLogger(__name__)

_BEAT_SECONDS = 3
_STANDBY_BEAT_SECONDS = 0.25  # for so long, table scans fail after the list has changed
_RETRY_SECONDS = 0.5
_SILENCE = "20s"  # after which PostgreSQL ends the connection of a gateway whose machine has gone
LOCK = int.from_bytes(b"pgmoor\1")
_STATE_SQL = """
SELECT srvoptions, ARRAY(SELECT application_name FROM pg_stat_activity
                         WHERE datname = current_database() AND usename = session_user)
FROM pg_foreign_server WHERE srvname = 'pgmoor'"""
_LISTED_SQL = """
SELECT srvoptions, ARRAY(SELECT port::text FROM pgmoor.standby_endpoints)
FROM pg_foreign_server WHERE srvname = 'pgmoor'"""
_STANDBYS_SQL = "SELECT host, port::text FROM pgmoor.standby_endpoints ORDER BY 1, 2"


class Endpoint(NamedTuple):
    host: str
    port: str
    tls: bool

    @property
    def label(self) -> str:
        return f"pgmoor endpoint {hashlib.sha256(ascii(self).encode()).hexdigest()[:16]}"


def _options(held: list[str]) -> dict[str, str]:
    return dict(option.split("=", 1) for option in held)


def listed(held: list[str]) -> list[Endpoint]:
    """Return the endpoints that pg_foreign_server.srvoptions lists."""
    options = _options(held)
    pairs = zip(options.get("host", "").split(","), options.get("port", "").split(","), strict=False)
    return [Endpoint(host, port, options.get("sslmode") == "require") for host, port in pairs]


async def _of_standbys(connection: Connection) -> list[Endpoint]:
    """Nobody may be listening there. With TLS and channel binding, whoever takes such a port learns no password."""
    return [Endpoint(host, port, True) for host, port in await rows(connection, _STANDBYS_SQL)]


async def listed_for_standby(connection: Connection) -> list[Endpoint]:
    """Return the listed endpoints, and first those whose ports are meant for standbys."""
    found = await rows(connection, _LISTED_SQL)
    held, meant = found[0] if found else ([], [])
    return sorted(listed(held), key=lambda each: each.port not in meant)


async def update(connection: Connection, own: Endpoint, first: bool = False, leaving: bool = False) -> None:
    """One option sets TLS for all, so it is on if any endpoint needs it. The last endpoint stays listed."""
    async with connection.transaction():
        await connection.execute("SELECT pg_advisory_xact_lock(%s)", [LOCK])
        for held, labels in await rows(connection, _STATE_SQL):
            old = _options(held)
            possible = [each._replace(tls=tls) for each in listed(held) for tls in (False, True)]
            alive = [each for each in possible if each.label in labels]
            others = [each for each in alive if (each.host, each.port) != (own.host, own.port)]
            standbys = await _of_standbys(connection)
            if leaving:
                wanted = [*others, *standbys] if others else [*standbys, own]
            elif first:
                wanted = [own, *others, *standbys]
            else:
                wanted = [*alive, *standbys] if own in alive else [*others, own, *standbys]
            hosts, ports = zip(*dict.fromkeys((each.host, each.port) for each in wanted), strict=True)
            options = callback_options(",".join(hosts), ",".join(ports), any(each.tls for each in wanted))
            options["target_session_attrs"] = "prefer-standby" if len(hosts) > 1 else "any"
            changed = [name for name, value in options.items() if old.get(name) != value]
            changes = [f"{'SET' if name in old else 'ADD'} {name} {pg_literal(options[name])}" for name in changed]
            if changes:
                await connection.execute(f"ALTER SERVER pgmoor OPTIONS ({', '.join(changes)})")


@asynccontextmanager
async def announced(
    conninfo: str, own: Endpoint, on_standby: Callable[[Connection], Awaitable[None]] | None = None
) -> AsyncIterator[None]:
    """Keep `own` in the list. While PostgreSQL is a standby, keep calling `on_standby` instead."""

    async def connect() -> Connection:
        connection = await psycopg.AsyncConnection.connect(conninfo, autocommit=True)
        limits = dict.fromkeys(("idle_session_timeout", "idle_in_transaction_session_timeout"), _SILENCE)
        await configure(connection, SERVICE | limits | {"application_name": own.label})
        return connection

    async def beat(first: bool) -> bool:
        """Return whether PostgreSQL is a standby."""
        if not await is_standby(connection):
            await update(connection, own, first)
            return False
        if on_standby:
            await on_standby(connection)
        return True

    with sql_errors():
        connection = await connect()
        standby = await beat(first=True)

    async def keep_listed() -> None:
        nonlocal connection, standby
        while True:
            try:
                if connection.closed:
                    connection = await connect()
                else:
                    # Unlike a sleep, this ends with the connection. A restored database lists other endpoints.
                    async for _ in connection.notifies(timeout=_STANDBY_BEAT_SECONDS if standby else _BEAT_SECONDS):
                        pass
                standby = await beat(first=standby)
            except psycopg.Error as error:
                log.debug("could not update the list of scan endpoints: %s", error)
                await asyncio.sleep(_RETRY_SECONDS)

    keeper = asyncio.create_task(keep_listed())
    try:
        yield
    finally:
        keeper.cancel()
        await asyncio.wait([keeper])
        try:
            if not standby:
                with suppress(psycopg.Error, TimeoutError):
                    await asyncio.wait_for(update(connection, own, leaving=True), _BEAT_SECONDS)
        finally:
            await connection.close()
