"""This module finds PostgreSQL's way back to the scan endpoint: where to listen, what to dial, and whom to expect."""

import asyncio
import logging
import os
import socket
import time
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from ipaddress import ip_network

from pgmoor.catalog.pool import Connection, Pool, rows, sql_errors
from pgmoor.errors import SqlError, SqlState
from pgmoor.network.addresses import WILDCARDS, Address, address, is_loopback, own_addresses

log = logging.getLogger(__name__)

_LOOPBACK = "127.0.0.1"
_RECHECK_SECONDS = 1.0


@dataclass(frozen=True)
class SocketEnds:
    """`SocketEnds` holds a connection's addresses as both ends see them. They differ behind NAT or a published port."""

    ours: str  # the address of this machine that PostgreSQL most likely reaches
    theirs: frozenset[Address]

    @classmethod
    async def of(cls, connection: Connection) -> "SocketEnds":
        with sql_errors():
            [(client, server)] = await rows(connection, "SELECT host(inet_client_addr()), host(inet_server_addr())")
        ours = theirs = _LOOPBACK
        with socket.socket(fileno=os.dup(connection.fileno())) as duplicate:
            if duplicate.family != socket.AF_UNIX:
                ours, theirs = duplicate.getsockname()[0], duplicate.getpeername()[0]
        own = own_addresses()
        if client and not is_loopback(client) and address(client) in own:
            ours = client
        found = {address(theirs)}
        if server and not is_loopback(server):
            found.add(address(server))
        if all(each.is_loopback or each in own for each in found):
            return cls(_LOOPBACK, frozenset(own))
        return cls(ours, frozenset(found))


@dataclass(frozen=True)
class Route:
    host: str  # to listen on
    address: str  # for PostgreSQL to dial

    @classmethod
    def choose(cls, ends: SocketEnds, host: str | None, address: str | None) -> "Route":
        host = ends.ours if host is None else host
        if host == "::" and ends.ours == _LOOPBACK:  # such a listener takes no IPv4
            return cls(host, address or "::1")
        return cls(host, address or (ends.ours if host in WILDCARDS else host))

    @property
    def needs_tls(self) -> bool:
        return not (is_loopback(self.host) and is_loopback(self.address))


class Callers:
    """`Callers` admits PostgreSQL's addresses, and those that an administrator has added."""

    def __init__(self, route: Route, ends: SocketEnds, allowed: Sequence[str], service: Pool | None = None) -> None:
        try:
            self._allowed = [ip_network(text, strict=False) for text in allowed]
        except ValueError as error:
            hint = "Give --scan-allow an address or a network, such as 10.0.3.0/24."
            raise SqlError(SqlState.INVALID_PARAMETER_VALUE, str(error), hint) from None
        self._anyone = is_loopback(route.host)  # the kernel has already chosen
        self._ends = ends
        self._service = service
        self._lock = asyncio.Lock()
        self._checked = self._warned = 0.0
        self.last_refused: Address | None = None

    async def include(self, caller: Address) -> bool:
        if self._knows(caller):
            return True
        async with self._lock:  # PostgreSQL may have failed over to another host
            if self._service and time.monotonic() > self._checked + _RECHECK_SECONDS:
                with suppress(SqlError):
                    async with self._service.connection() as connection:
                        self._ends = await SocketEnds.of(connection)
                self._checked = time.monotonic()
        if self._knows(caller):
            return True
        self.last_refused = caller
        if self._service and self._warned < self._checked:
            self._warned = self._checked
            log.warning("the scan endpoint refused %s; if that is PostgreSQL, add it with --scan-allow", caller)
        return False

    def _knows(self, caller: Address) -> bool:
        return self._anyone or caller in self._ends.theirs or any(caller in network for network in self._allowed)
