"""This is SCRAM-SHA-256 (RFC 5802) as PostgreSQL speaks it: the arithmetic, and the client's side.

scramp will not do: it rejects the empty user name that libpq sends, and the passwords that SASLprep forbids.
"""

import hashlib
import hmac
import re
import secrets
import stringprep
import unicodedata
from base64 import b64decode, b64encode
from typing import Final

from pgmoor.errors import SqlError, SqlState

PLAIN: Final = b"SCRAM-SHA-256"
BOUND: Final = b"SCRAM-SHA-256-PLUS"
BOUND_HEADER: Final = b"p=tls-server-end-point,,"

_CHALLENGE = re.compile(rb"r=([^,]+),s=((?:[A-Za-z0-9+/]{2}[A-Za-z0-9+/=]{2})+),i=([1-9][0-9]{0,6})")
_FORBIDDEN = (
    *(stringprep.in_table_a1, stringprep.in_table_c21_c22, stringprep.in_table_c3, stringprep.in_table_c4),
    *(stringprep.in_table_c6, stringprep.in_table_c7, stringprep.in_table_c8, stringprep.in_table_c9),
)


def nonce() -> bytes:
    return b64encode(secrets.token_bytes(18))


def _sign(key: bytes, text: bytes) -> bytes:
    return hmac.digest(key, text, "sha256")


class Keys:
    def __init__(self, password: bytes, salt: bytes, iterations: int) -> None:
        salted = hashlib.pbkdf2_hmac("sha256", _prepared(password), salt, iterations)
        self._client = _sign(salted, b"Client Key")
        self._server = _sign(salted, b"Server Key")

    def last_words(self, first: bytes, challenge: bytes, binding: bytes) -> tuple[bytes, bytes]:
        """Return the client's final message and the server's. `first` lacks its header, with which `binding` begins."""
        final = b"c=%s,%s" % (b64encode(binding), challenge.partition(b",")[0])
        transcript = b",".join([first, challenge, final])
        signature = _sign(hashlib.sha256(self._client).digest(), transcript)
        proof = bytes(a ^ b for a, b in zip(self._client, signature, strict=True))
        return final + b",p=" + b64encode(proof), b"v=" + b64encode(_sign(self._server, transcript))


class BoundClient:
    """A `BoundClient` makes one exchange, tied to the TLS connection whose certificate has this hash."""

    def __init__(self, password: bytes, certificate_hash: bytes) -> None:
        self._password = password
        self._binding = BOUND_HEADER + certificate_hash
        self._nonce = nonce()
        self._first = b"n=,r=" + self._nonce
        self._verdict = b""

    def first(self) -> bytes:
        return BOUND + b"\0" + len(BOUND_HEADER + self._first).to_bytes(4) + BOUND_HEADER + self._first

    def final(self, challenge: bytes) -> bytes:
        """Return the client's final message. Deriving its keys is slow on purpose."""
        if not (found := _CHALLENGE.fullmatch(challenge)) or not found[1].startswith(self._nonce):
            raise _impostor()
        keys = Keys(self._password, b64decode(found[2]), int(found[3]))
        final, self._verdict = keys.last_words(self._first, challenge, self._binding)
        return final

    def check(self, verdict: bytes) -> None:
        if not self._verdict or not hmac.compare_digest(verdict, self._verdict):
            raise _impostor()


def _impostor() -> SqlError:
    hint = "Check what stands between pgmoor and PostgreSQL."
    return SqlError(SqlState.PROTOCOL_VIOLATION, "PostgreSQL did not prove that it knows the password", hint)


def _prepared(password: bytes) -> bytes:
    """Apply SASLprep (RFC 4013). Like PostgreSQL, check before normalizing, and leave a forbidden password alone."""
    try:
        text = password.decode()
    except UnicodeDecodeError:
        return password
    text = "".join(" " if stringprep.in_table_c12(c) else c for c in text)
    text = "".join(c for c in text if not stringprep.in_table_b1(c))
    if not text or any(forbids(c) for c in text for forbids in _FORBIDDEN):
        return password
    leftward = [stringprep.in_table_d1(c) for c in text]
    if any(leftward) and (any(map(stringprep.in_table_d2, text)) or not (leftward[0] and leftward[-1])):
        return password
    return unicodedata.normalize("NFKC", text).encode()
