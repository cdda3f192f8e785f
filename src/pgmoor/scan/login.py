"""The scan endpoint admits only PostgreSQL's address, on TLS beyond loopback, with the password by SCRAM.

PostgreSQL has no certificate to check ours against. Channel binding does that: only who knows the password can sign it.
"""

import asyncio
import hmac
import re
import secrets
from base64 import b64encode
from functools import cached_property

from pgmoor.errors import SqlError, SqlState
from pgmoor.network import scram
from pgmoor.network.tls import Identity, binding_hash
from pgmoor.scan.peer import Peer
from pgmoor.scan.route import Callers
from pgmoor.wire import backend, frontend
from pgmoor.wire.framing import Body

LOGIN_SECONDS = 30
MAX_STRANGERS = 1000
_ITERATIONS = 1  # stretching adds nothing to a random password, and every backend would pay for it
_CLIENT_FIRST = re.compile(rb"([ny],,|%s)(n=[^,]*,r=([!-+\--~]+))" % scram.BOUND_HEADER)


def _refusal() -> SqlError:
    hint = "The user mapping of server pgmoor must hold the password that pgmoor read at its start. Restart pgmoor."
    return SqlError(SqlState.INVALID_PASSWORD, "password authentication failed for pgmoor's scan endpoint", hint)


class ScanLogin:
    def __init__(self, password: str, callers: Callers | None = None, tls: bool = False) -> None:
        self._salt = secrets.token_bytes(16)
        self._keys = scram.Keys(password.encode(), self._salt, _ITERATIONS)
        self._callers = callers
        self._needs_tls = tls
        self._strangers = 0

    @cached_property
    def _identity(self) -> Identity:
        """An endpoint that needs no TLS still offers it, since it may be listed with one that does."""
        return Identity.throwaway()

    async def greet(self, peer: Peer) -> bytes:
        """Return a cancel request, or the start-up packet of a peer that has logged in."""
        if self._strangers >= MAX_STRANGERS:
            message = "too many connections are logging in to pgmoor's scan endpoint"
            raise SqlError(SqlState.TOO_MANY_CONNECTIONS, message, "Run the statement again.")
        self._strangers += 1
        try:
            async with asyncio.timeout(LOGIN_SECONDS):
                return await self._greet(peer)
        finally:
            self._strangers -= 1

    async def _greet(self, peer: Peer) -> bytes:
        is_admitted = not self._callers or await self._callers.include(peer.address)
        on_tls = False

        async def accept_tls() -> None:
            nonlocal on_tls
            await peer.start_tls(self._identity.context)
            on_tls = True

        packet = await frontend.negotiate(peer.startup, peer.send, accept_tls)
        if not is_admitted:
            # A primary and its standbys share one list of endpoints. libpq goes on to the next only if its start-up
            # packet is answered with this code.
            message = f"pgmoor's scan endpoint serves only its PostgreSQL, and not {peer.address}"
            raise SqlError(SqlState.CANNOT_CONNECT_NOW, message, "Add it with --scan-allow.")
        if packet.startswith(frontend.CANCEL_REQUEST):  # before 17, PostgreSQL sends it in the clear
            return packet
        if self._needs_tls and not on_tls:
            hint = "Restart pgmoor, which sets sslmode on the server pgmoor."
            raise SqlError(SqlState.INVALID_AUTHORIZATION_SPECIFICATION, "pgmoor's scan endpoint requires TLS", hint)
        await self._authenticate(peer, binding_hash(self._identity.certificate) if on_tls else b"")
        return packet

    async def _authenticate(self, peer: Peer, binding: bytes) -> None:
        mechanism = scram.BOUND if binding else scram.PLAIN
        await peer.send(backend.authentication(backend.SASL, mechanism + b"\0\0"))
        body = Body((await peer.message()).body)
        if body.string() != mechanism or not (first := _CLIENT_FIRST.fullmatch(body.take(body.number(4)))):
            raise _refusal()
        challenge = b"r=%s,s=%s,i=%d" % (first[3] + scram.nonce(), b64encode(self._salt), _ITERATIONS)
        await peer.send(backend.authentication(backend.SASL_CONTINUE, challenge))
        # Knowing the password, the server can work out the one right answer.
        final, verdict = self._keys.last_words(first[2], challenge, first[1] + binding)
        if not hmac.compare_digest((await peer.message()).body, final):
            raise _refusal()
        signed = backend.authentication(backend.SASL_FINAL, verdict)
        await peer.send(signed + backend.authentication(backend.AUTHENTICATED))
        peer.trust()
