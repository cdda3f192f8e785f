"""A client's connection to PostgreSQL is opened the way that pgmoor's own was, but never with pgmoor's certificate."""

import asyncio
import os
import ssl
from collections.abc import Mapping
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path
from typing import cast

from psycopg.conninfo import conninfo_to_dict

from pgmoor.catalog.pool import Connection, rows
from pgmoor.errors import SqlError, SqlState
from pgmoor.wire.framing import Message
from pgmoor.wire.frontend import SSL_REQUEST

_CONNECT_SECONDS = 10
_ENCRYPTION = "SELECT encrypted, current_setting('ssl')::bool FROM pg_stat_gssapi WHERE pid = pg_backend_pid()"


@dataclass(frozen=True)
class Upstream:
    host: str
    port: int
    tls: ssl.SSLContext | None
    address: str = ""  # to dial in place of the host, which is otherwise looked up each time, as failover needs

    @classmethod
    async def of(cls, connection: Connection, url: str) -> "Upstream":
        info = connection.info
        options = {option.keyword.decode(): os.fsdecode(option.val) for option in connection.pgconn.info if option.val}
        pinned = conninfo_to_dict(url).get("hostaddr") or os.environ.get("PGHOSTADDR")
        tls = _verifying(options) if await _needs_tls(connection, options.get("sslmode")) else None
        return cls(info.host, info.port, tls, info.hostaddr if pinned else "")

    async def connect(self, protocol: asyncio.Protocol) -> asyncio.Transport:
        loop = asyncio.get_running_loop()
        try:
            async with asyncio.timeout(_CONNECT_SECONDS):
                if self.host.startswith("/") and not self.address:
                    path = f"{self.host}/.s.PGSQL.{self.port}"
                    return (await loop.create_unix_connection(lambda: protocol, path))[0]
                if not self.tls:
                    return (await loop.create_connection(lambda: protocol, self.address or self.host, self.port))[0]
                transport = await self._secured(self.tls)
                transport.set_protocol(protocol)
                protocol.connection_made(transport)
                return transport
        except OSError as error:
            message = f"pgmoor could not reach PostgreSQL: {str(error) or 'it did not answer'}"
            hint = "Check that PostgreSQL is running, then run `pgmoor doctor`."
            raise SqlError(SqlState.CONNECTION_FAILURE, message, hint) from error

    async def certificate(self) -> bytes | None:
        """Return the certificate that PostgreSQL shows now, if clients' connections use TLS."""
        if not self.tls:
            return None
        with closing(await self.connect(asyncio.Protocol())) as transport:
            return bytes(transport.get_extra_info("ssl_object").getpeercert(binary_form=True))

    async def _secured(self, context: ssl.SSLContext) -> asyncio.Transport:
        loop = asyncio.get_running_loop()
        transport, request = await loop.create_connection(_TlsRequest, self.address or self.host, self.port)
        try:
            await request.answered.wait()
            if request.answer != b"S":  # more than that is plaintext which anyone may have put there
                raise OSError("it did not agree to TLS")
            if (secured := await loop.start_tls(transport, request, context, server_hostname=self.host)) is None:
                raise ConnectionResetError
        except BaseException:
            transport.abort()
            raise
        return secured


class _TlsRequest(asyncio.Protocol):
    def __init__(self) -> None:
        self.answer = b""
        self.answered = asyncio.Event()

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        cast(asyncio.Transport, transport).write(Message(b"", SSL_REQUEST).encode())

    def data_received(self, data: bytes) -> None:
        self.answer += data
        self.answered.set()

    def connection_lost(self, exc: Exception | None) -> None:
        self.answered.set()


async def _needs_tls(connection: Connection, sslmode: str | None) -> bool:
    """libpq lets GSSAPI encryption stand in for TLS, whatever sslmode says. Clients' connections cannot have that."""
    if connection.pgconn.ssl_in_use:
        return True
    [(gssapi_encrypts, tls_is_offered)] = await rows(connection, _ENCRYPTION)
    if not gssapi_encrypts or sslmode == "disable":
        return False
    return bool(tls_is_offered) or sslmode in ("require", "verify-ca", "verify-full")


def _verifying(options: Mapping[str, str]) -> ssl.SSLContext:
    """As in libpq, the context checks the certificate in every mode if there are roots to check it against."""
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    defaults = Path("~/.postgresql").expanduser()
    context.check_hostname = options.get("sslmode") == "verify-full"
    if options.get("ssl_min_protocol_version", "").lower() == "tlsv1.3":
        context.minimum_version = ssl.TLSVersion.TLSv1_3
    if (roots := options.get("sslrootcert", defaults / "root.crt")) == "system":
        context.load_default_certs()
    elif Path(roots).exists() or options.get("sslmode", "").startswith("verify"):
        context.load_verify_locations(roots)
        revoked = Path(options.get("sslcrl", defaults / "root.crl"))
        folder = options.get("sslcrldir")
        if revoked.exists() or folder:
            context.load_verify_locations(revoked if revoked.exists() else None, folder)
            context.verify_flags |= ssl.VERIFY_CRL_CHECK_CHAIN
    else:
        context.verify_mode = ssl.CERT_NONE
    return context
