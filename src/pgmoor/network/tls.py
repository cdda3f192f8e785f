"""This module keeps certificates, and takes the server's side of TLS."""

import asyncio
import datetime
import hashlib
import logging
import os
import socket
import ssl
import tempfile
from contextlib import suppress
from pathlib import Path
from typing import Final, cast

from cryptography import x509
from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.hazmat.primitives.serialization import Encoding, NoEncryption, PrivateFormat

from pgmoor.errors import SqlError, SqlState
from pgmoor.network.addresses import own_addresses

log = logging.getLogger(__name__)

ALPN: Final = "postgresql"
HANDSHAKE: Final = b"\x16"  # begins a TLS connection, and no start-up packet
_VALID_DAYS = 3650
_SHUTDOWN_SECONDS = 5


class Identity:
    """An `Identity` holds a certificate and its key, and reads them again when the files are renewed."""

    def __init__(self, certificate: Path, key: Path) -> None:
        self._paths = certificate, key
        try:
            self._load()
        except (OSError, ValueError) as error:
            message = f'could not use the certificate "{certificate}" with the key "{key}": {error}'
            hint = "Give --tls-cert and --tls-key a matching pair of PEM files, the key without a passphrase."
            raise SqlError(SqlState.INVALID_PARAMETER_VALUE, message, hint) from None

    @classmethod
    def kept_in(cls, folder: Path) -> "Identity":
        """Load a self-signed identity, made the first time. Clients can verify it against the folder's server.crt."""
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        if not (both := folder / "server.key").exists():
            with tempfile.NamedTemporaryFile(dir=folder, buffering=0) as draft, suppress(FileExistsError):
                draft.write(_self_signed())
                os.fsync(draft.fileno())
                os.link(draft.name, both)  # of two servers that start together, one wins
        identity = cls(both, both)
        (folder / "server.crt").write_text(ssl.DER_cert_to_PEM_cert(identity.certificate))
        return identity

    @classmethod
    def throwaway(cls) -> "Identity":
        with tempfile.TemporaryDirectory() as folder:
            return cls.kept_in(Path(folder))

    def renew(self) -> None:
        """While the files are missing or do not match, as halfway through a renewal, the old pair stays."""
        with suppress(OSError):
            if self._modified_times() != self._read_at:
                try:
                    self._load()
                except (OSError, ValueError) as error:
                    log.warning("kept the old TLS certificate: %s", error)

    def _modified_times(self) -> list[int]:
        return [path.stat().st_mtime_ns for path in self._paths]

    def _load(self) -> None:
        self._read_at = self._modified_times()
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)  # TLS 1.2 or later
        context.options |= ssl.OP_NO_RENEGOTIATION | ssl.OP_NO_TICKET
        context.num_tickets = 0  # as in PostgreSQL, whose clients resume no sessions
        context.set_alpn_protocols([ALPN])
        context.load_cert_chain(*self._paths, password="")  # or OpenSSL would prompt for one
        self.certificate = x509.load_pem_x509_certificate(self._paths[0].read_bytes()).public_bytes(Encoding.DER)
        self.context = context


def binding_hash(certificate: bytes) -> bytes:
    """Compute RFC 5929's tls-server-end-point."""
    algorithm = x509.load_der_x509_certificate(certificate).signature_hash_algorithm
    name = algorithm.name if algorithm and algorithm.name not in ("md5", "sha1") else "sha256"
    return hashlib.new(name, certificate).digest()


def is_self_signed(certificate: bytes) -> bool:
    parsed = x509.load_der_x509_certificate(certificate)
    return parsed.issuer == parsed.subject


def refuse_plaintext(unread: bytes | bytearray) -> None:
    """What came after an SSLRequest and before its answer would pass for encrypted, whoever put it there."""
    if unread:
        hint = "The client is faulty, or something is tampering with the connection."
        raise SqlError(SqlState.PROTOCOL_VIOLATION, "received unencrypted data after SSL request", hint)


async def accept(transport: asyncio.Transport, context: ssl.SSLContext, begun: bytes) -> asyncio.Transport:
    """Move the transport's protocol onto TLS. `begun` is what has already been read of the handshake."""
    loop = asyncio.get_running_loop()
    protocol = transport.get_protocol()

    def replay() -> None:
        if not transport.is_closing():
            layer = cast(asyncio.BufferedProtocol, transport.get_protocol())
            memoryview(layer.get_buffer(len(begun)))[: len(begun)] = begun
            layer.buffer_updated(len(begun))

    if begun:
        loop.call_soon(replay)  # runs once start_tls has put its layer in place, and before that reads
    secured = await loop.start_tls(
        transport, protocol, context, server_side=True, ssl_shutdown_timeout=_SHUTDOWN_SECONDS
    )
    if secured is None or secured.is_closing():
        raise ConnectionResetError
    return secured


def _self_signed() -> bytes:
    key = ec.generate_private_key(ec.SECP256R1())
    now = datetime.datetime.now(datetime.UTC)
    name = x509.Name([x509.NameAttribute(x509.NameOID.COMMON_NAME, "pgmoor")])
    hosts = [x509.DNSName(host) for host in {"localhost", socket.gethostname()} if host.isascii()]
    names = x509.SubjectAlternativeName([*hosts, *map(x509.IPAddress, own_addresses())])
    day = datetime.timedelta(days=1)
    certificate = (
        x509.CertificateBuilder(name, name, key.public_key(), x509.random_serial_number())
        .not_valid_before(now - day)
        .not_valid_after(now + _VALID_DAYS * day)
        .add_extension(names, critical=False)
        .sign(key, hashes.SHA256())
    )
    return certificate.public_bytes(Encoding.PEM) + key.private_bytes(Encoding.PEM, PrivateFormat.PKCS8, NoEncryption())
