"""The server's side of SCRAM-SHA-256 (RFC 5802), without channel binding.

Not scramp's: it rejects the empty user name that libpq sends.
"""

import hashlib
import hmac
import re
import secrets
from base64 import b64encode

from pgmoor.errors import SqlError, SqlState
from pgmoor.scan.peer import Peer
from pgmoor.wire import backend
from pgmoor.wire.framing import Body

_MECHANISM = b"SCRAM-SHA-256"
_ITERATIONS = 1  # stretching adds nothing to a random password, and every backend would pay for it
_CLIENT_FIRST = re.compile(rb"([ny],,)(n=[^,]*,r=([!-+\--~]+))")


def _sign(key: bytes, text: bytes) -> bytes:
    return hmac.digest(key, text, "sha256")


def _refusal() -> SqlError:
    hint = "The user mapping of server pgmoor must hold the password that pgmoor read at its start. Restart pgmoor."
    return SqlError(SqlState.INVALID_PASSWORD, "password authentication failed for pgmoor's scan endpoint", hint)


class Verifier:
    def __init__(self, password: str) -> None:
        self._salt = secrets.token_bytes(16)
        salted = hashlib.pbkdf2_hmac("sha256", password.encode(), self._salt, _ITERATIONS)
        self._client_key = _sign(salted, b"Client Key")
        self._server_key = _sign(salted, b"Server Key")

    async def authenticate(self, peer: Peer) -> None:
        await peer.send(backend.authentication(backend.SASL, _MECHANISM + b"\0\0"))
        body = Body((await peer.message()).body)
        if body.string() != _MECHANISM or not (first := _CLIENT_FIRST.fullmatch(body.take(body.number(4)))):
            raise _refusal()
        nonce = first[3] + b64encode(secrets.token_bytes(18))
        challenge = b"r=%s,s=%s,i=%d" % (nonce, b64encode(self._salt), _ITERATIONS)
        await peer.send(backend.authentication(backend.SASL_CONTINUE, challenge))

        # Knowing the password, the server can work out the one right answer.
        final = b"c=%s,r=%s" % (b64encode(first[1]), nonce)
        transcript = b",".join([first[2], challenge, final])
        signature = _sign(hashlib.sha256(self._client_key).digest(), transcript)
        proof = bytes(a ^ b for a, b in zip(self._client_key, signature, strict=True))
        if not hmac.compare_digest((await peer.message()).body, final + b",p=" + b64encode(proof)):
            raise _refusal()
        verdict = backend.authentication(backend.SASL_FINAL, b"v=" + b64encode(_sign(self._server_key, transcript)))
        await peer.send(verdict + backend.authentication(backend.AUTHENTICATED))
        peer.trust()
