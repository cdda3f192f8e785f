"""Opens a client's connection to PostgreSQL. PostgreSQL authenticates the client itself; the gateway only relays."""

import asyncio
import ipaddress
import os
import socket
import ssl
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from pathlib import Path

import psycopg

from pgmoor.errors import SqlError, SqlState
from pgmoor.gateway.backend import Backend
from pgmoor.wire import backend as replies
from pgmoor.wire.framing import Message
from pgmoor.wire.frontend import SSL_REQUEST


@dataclass(frozen=True)
class Upstream:
    """Where PostgreSQL is, and how pgmoor's own connection reached it."""

    host: str
    port: int
    tls: ssl.SSLContext | None

    @classmethod
    def of(cls, connection: psycopg.AsyncConnection[tuple[object, ...]]) -> "Upstream":
        info, context = connection.info, None
        if connection.pgconn.ssl_in_use:
            options = info.get_parameters()
            mode, roots = options.get("sslmode", ""), options.get("sslrootcert", "~/.postgresql/root.crt")
            verified = mode.startswith("verify") or roots == "system"
            context = ssl.create_default_context(
                cafile=Path(roots).expanduser() if verified and roots != "system" else None
            )
            context.check_hostname = mode == "verify-full" or roots == "system"
            context.verify_mode = ssl.CERT_REQUIRED if verified else ssl.CERT_NONE
        return cls(info.host, info.port, context)

    async def connect(self, protocol: asyncio.Protocol) -> asyncio.BaseTransport:
        loop = asyncio.get_running_loop()
        try:
            if self.host.startswith("/"):
                return (await loop.create_unix_connection(lambda: protocol, f"{self.host}/.s.PGSQL.{self.port}"))[0]
            if not self.tls:
                return (await loop.create_connection(lambda: protocol, self.host, self.port))[0]
            raw = await asyncio.to_thread(self._request_tls)
            return (await loop.create_connection(lambda: protocol, sock=raw, ssl=self.tls, server_hostname=self.host))[
                0
            ]
        except OSError as error:
            message = f"pgmoor could not reach PostgreSQL: {error}"
            raise SqlError(SqlState.CONNECTION_FAILURE, message, "Check that PostgreSQL is running.") from error

    def _request_tls(self) -> socket.socket:
        raw = socket.create_connection((self.host, self.port), timeout=10)
        raw.sendall(Message(b"", SSL_REQUEST).encode())
        if raw.recv(1) != b"S":
            raw.close()
            raise OSError("it no longer accepts TLS")
        return raw


async def authenticate(backend: Backend, startup: Message, from_client: Callable[[], Awaitable[Message]]) -> bool:
    """Relays the exchange up to AuthenticationOk. False if PostgreSQL refused."""
    challenged = False
    backend.capturing = True
    backend.write(startup.encode())
    while True:
        message = await backend.receive()
        assert isinstance(message, Message)
        code = int.from_bytes(message.body[:4]) if message.kind == b"R" else None
        if code == replies.AUTHENTICATED and not challenged and not _needs_no_password(backend):
            raise SqlError(
                SqlState.INVALID_AUTHORIZATION_SPECIFICATION,
                "PostgreSQL asked for no password, because it trusts the gateway rather than you",
                "Make pg_hba.conf require scram-sha-256 of connections from the gateway's address.",
            )
        if code == replies.SASL:  # channel binding cannot span two connections
            message = Message(b"R", message.body.replace(b"SCRAM-SHA-256-PLUS\0", b""))
        backend.client.write(message.encode())
        if message.kind in b"EZ":
            backend.capturing = False
            return message.kind == b"Z"
        if code not in (None, replies.AUTHENTICATED, replies.SASL_FINAL):
            challenged = True
            backend.write((await from_client()).encode())


def _needs_no_password(backend: Backend) -> bool:
    """Whether the client could have got in the same way without the gateway."""
    client, server = backend.client.get_extra_info("peername"), backend.transport.get_extra_info("peername")
    if not ipaddress.ip_address(client[0]).is_loopback:
        return False
    if isinstance(server, tuple):
        return ipaddress.ip_address(server[0]).is_loopback
    # Over a Unix socket PostgreSQL goes by the gateway's user, so the client must be that user too.
    ports = (f":{client[1]:04X}", f":{backend.client.get_extra_info('sockname')[1]:04X}")
    lines = (line.split() for table in Path("/proc/net").glob("tcp*") for line in table.read_text().splitlines())
    return any((row[1][-5:], row[2][-5:], row[3], row[7]) == (*ports, "01", str(os.geteuid())) for row in lines)
