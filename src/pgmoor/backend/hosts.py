"""A URL may lead to several servers: by its list of hosts, or by a name whose addresses are several or change.

libpq chooses for each connection. pgmoor chooses for all at once, since pids, locks and snapshots mean something on one
server only. It chooses as libpq does, and keeps one connection open there to learn when it must choose again.
"""

import asyncio
import os
import socket
import time
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime
from ipaddress import ip_address

import psycopg
from psycopg import pq
from psycopg.conninfo import conninfo_to_dict, make_conninfo

from pgmoor.catalog import pool
from pgmoor.catalog.pool import Connection, rows, sql_errors
from pgmoor.errors import SqlError, SqlState

_BEAT_SECONDS = 1.0
_LOOK_SECONDS = 2.0  # between looks for a better server
_PATIENCE_SECONDS = 10  # unless the URL has a connect_timeout
_STATE_SQL = """
SELECT pg_catalog.pg_is_in_recovery(), pg_catalog.current_setting('transaction_read_only')::pg_catalog.bool,
       pg_catalog.pg_postmaster_start_time()"""


@dataclass(frozen=True)
class _State:
    standby: bool
    read_only: bool
    started: datetime  # which tells one server by two addresses from two servers

    def has(self, attributes: str) -> bool:
        wanted = {"primary": not self.standby, "standby": self.standby}
        wanted |= {"read-write": not self.read_only, "read-only": self.read_only}
        return wanted.get(attributes, True)


class _Chosen:
    """A `_Chosen` is one server, with the connection that watches it."""

    def __init__(self, connection: Connection, conninfo: str, patience: float) -> None:
        info = connection.info
        self.connection = connection
        self.host, self.address, self.port = info.host, info.hostaddr, str(info.port)
        # Sessions that are open need pgmoor's connections, even once the server no longer has the attributes.
        self.url = make_conninfo(conninfo, host=self.host, hostaddr=self.address, port=self.port)
        self.url = make_conninfo(self.url, target_session_attrs="any")
        self._patience = patience

    async def state(self) -> _State:
        timer = asyncio.get_running_loop().call_later(self._patience, self.sever)
        try:
            [row] = await rows(self.connection, _STATE_SQL)
        finally:
            timer.cancel()
        return _State(*row)

    def sever(self) -> None:
        """End any wait on the connection. Cancelling that would wait for the server again."""
        with suppress(psycopg.Error, OSError), socket.socket(fileno=os.dup(self.connection.fileno())) as duplicate:
            duplicate.shutdown(socket.SHUT_RDWR)

    async def is_still_named(self) -> bool:
        if not _is_name(self.host):
            return True
        try:
            found = await asyncio.get_running_loop().getaddrinfo(self.host, self.port, type=socket.SOCK_STREAM)
        except OSError:
            return True
        return any(address[0] == self.address for *_, address in found)


def _is_name(host: str) -> bool:
    try:
        ip_address(host)
    except ValueError:
        return bool(host) and not host.startswith(("/", "@"))
    return False


def _is_up(refusal: psycopg.OperationalError) -> bool:
    """A server that is starting or stopping says so before it asks for a password."""
    if refusal.pgconn and refusal.pgconn.used_password:
        return True
    try:
        with sql_errors():
            raise refusal
    except SqlError as error:
        return error.sqlstate == SqlState.TOO_MANY_CONNECTIONS


class Hosts:
    def __init__(self, url: str) -> None:
        self._conninfo = pool.conninfo(url)
        defaults = {each.keyword.decode(): os.fsdecode(each.val) for each in pq.Conninfo.get_defaults() if each.val}
        options = defaults | {name: str(value) for name, value in conninfo_to_dict(self._conninfo).items()}
        host, address, port = (options.get(name, "") for name in ("host", "hostaddr", "port"))
        self._attributes = options.get("target_session_attrs", "any")
        self._first = (host or address).partition(",")[0], port.partition(",")[0] or "5432"
        self._is_ordered = "," in host + address and options.get("load_balance_hosts") != "random"
        self._looks_up = not address
        timeout = options["connect_timeout"]
        self._patience = max(int(timeout), 2) if timeout.isdecimal() and int(timeout) else _PATIENCE_SECONDS
        self._chosen: _Chosen | None = None
        is_single = "," not in host + address and not (self._looks_up and _is_name(host))
        self.is_fixed = is_single and self._attributes == "any" and "service" not in options

    async def choose(self) -> str:
        """Return a connection string that leads to one server only: the last one, as long as that will do."""
        if self.is_fixed:
            return self._conninfo
        if not self._chosen or self._chosen.connection.closed:
            with sql_errors():
                self._chosen = await self._again() or await self._connect(self._conninfo)
        return self._chosen.url

    async def hold(self) -> None:
        """Return when it is time to choose again."""
        chosen = self._chosen
        assert chosen
        if chosen.connection.closed:
            await asyncio.sleep(_LOOK_SECONDS)
        looked = time.monotonic()
        with suppress(psycopg.Error):
            while (state := await chosen.state()).has(self._attributes):
                if looked + _LOOK_SECONDS < time.monotonic():
                    if better := await self._better(chosen, state):
                        self._chosen = better
                        break
                    looked = time.monotonic()
                async for _ in chosen.connection.notifies(timeout=_BEAT_SECONDS):  # this ends with the connection
                    pass
        await chosen.connection.close()

    def doubt(self) -> None:
        """The server has refused a connection, as one does that is shutting down but lets its sessions finish."""
        if self._chosen:
            self._chosen.sever()

    async def close(self) -> None:
        if self._chosen:
            await self._chosen.connection.close()

    async def _connect(self, conninfo: str) -> _Chosen:
        connection = await psycopg.AsyncConnection.connect(conninfo, autocommit=True, prepare_threshold=None)
        return _Chosen(connection, self._conninfo, self._patience)

    async def _again(self) -> _Chosen | None:
        """As in libpq, a server that is up is not passed over for refusing a login. It then goes unwatched a while."""
        if not self._chosen:
            return None
        try:
            again = await self._connect(self._chosen.url)
        except psycopg.OperationalError as error:
            return self._chosen if _is_up(error) else None
        with suppress(psycopg.Error):
            if (await again.state()).has(self._attributes):
                return again
        await again.connection.close()
        return None

    async def _better(self, chosen: _Chosen, state: _State) -> _Chosen | None:
        """Return the server that libpq would now choose, if that is worth ending every session for.

        It is if it is the standby that was preferred, or a primary that a name now leads to or that is listed before a
        standby. A former primary that comes back as one does not displace its successor.
        """
        wants_standby = self._attributes == "prefer-standby"
        if wants_standby:
            is_second_best = not state.standby
        else:
            is_further_down = self._is_ordered and (chosen.host, chosen.port) != self._first
            is_second_best = self._attributes == "any" and state.standby and is_further_down
            is_second_best = is_second_best or (self._looks_up and not await chosen.is_still_named())
        if not is_second_best:
            return None
        with suppress(psycopg.Error):
            other = await self._connect(self._conninfo)
            with suppress(psycopg.Error):
                theirs = await other.state()
                if theirs.standby == wants_standby and theirs.started != state.started:
                    return other
            await other.connection.close()
        return None
