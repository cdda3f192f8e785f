"""PostgreSQL decides a client's login. The gateway relays, and refuses whoever PostgreSQL takes for the gateway."""

import asyncio
from collections.abc import Awaitable, Callable
from dataclasses import dataclass

from pgmoor.auth.admission import Admission
from pgmoor.auth.local_peer import needs_no_password
from pgmoor.backend.relay import Backend
from pgmoor.errors import SqlError, SqlState
from pgmoor.network import scram
from pgmoor.network.addresses import address
from pgmoor.network.tls import binding_hash
from pgmoor.wire import backend as replies
from pgmoor.wire import kinds
from pgmoor.wire.framing import Body, Message

_CLEARTEXT_PASSWORD = 3
_GSS_CONTINUE = 8


@dataclass(frozen=True)
class Login:
    _backend: Backend
    _from_client: Callable[[], Awaitable[Message]]
    _shown: bytes | None  # the certificate that the client saw, if it is on TLS
    _admission: Admission

    async def run(self, startup: Message, admit: Callable[[], None]) -> bool:
        """Relay up to ReadyForQuery, and return False if PostgreSQL refused. If it agrees, `admit` may raise."""
        backend = self._backend
        challenged = False
        backend.capture(True)
        backend.write(startup.encode())
        message = await self._from_server()
        while True:
            if _code(message) == replies.SASL and scram.BOUND in message.body[4:].split(b"\0"):
                theirs = backend.transport.get_extra_info("ssl_object").getpeercert(binary_form=True)
                if self._shown is None:  # there is no channel to bind to
                    message = Message(kinds.AUTHENTICATION, message.body.replace(scram.BOUND + b"\0", b""))
                elif self._shown != theirs:
                    message = await self._stand_in(theirs)
                    challenged = True
            if (code := _code(message)) == replies.AUTHENTICATED:
                if not challenged and not await needs_no_password(backend.client, backend.transport):
                    problem = "PostgreSQL asked for no password, because it trusts the gateway rather than you"
                    hint = "Make pg_hba.conf require scram-sha-256 of connections from the gateway's address."
                    raise SqlError(SqlState.INVALID_AUTHORIZATION_SPECIFICATION, problem, hint)
                admit()
            elif code == _CLEARTEXT_PASSWORD:
                self._check_password_request()
            self._backend.to_client(message.encode())
            if message.kind in (kinds.ERROR, kinds.READY):
                backend.capture(False)
                return message.kind == kinds.READY
            if code == _GSS_CONTINUE:
                message = await self._after_gss_token()
                continue
            if code not in (None, replies.AUTHENTICATED, replies.SASL_FINAL):
                challenged = True
                await self._relay_answer()
            message = await self._from_server()

    async def _after_gss_token(self) -> Message:
        """Return PostgreSQL's next message. The last token gets no answer, and only the two ends know which it is."""
        answer = asyncio.create_task(self._relay_answer())
        reply = asyncio.create_task(self._from_server())
        try:
            await asyncio.wait([answer, reply], return_when=asyncio.FIRST_COMPLETED)
            if answer.done():
                answer.result()
            return await reply
        finally:
            answer.cancel()
            reply.cancel()

    def _check_password_request(self) -> None:
        if not (peer := self._backend.client.get_extra_info("peername")):
            raise ConnectionResetError
        self._admission.check_password_request(address(peer[0]), self._shown)

    async def _stand_in(self, certificate: bytes) -> Message:
        """Ask for the password and do SCRAM in the client's place. Return what PostgreSQL says next.

        The client's own SCRAM cannot cross two TLS connections with different certificates. Offered channel binding,
        it binds to the wrong one. Not offered it, it says so under its signature, and PostgreSQL sees a downgrade.
        """
        self._check_password_request()
        self._backend.to_client(replies.authentication(_CLEARTEXT_PASSWORD))
        client = scram.BoundClient(Body((await self._answer()).body).string(), binding_hash(certificate))
        self._backend.write(Message(kinds.PASSWORD, client.first()).encode())
        if (message := await self._from_server()).kind == kinds.ERROR:
            return message
        self._backend.write(Message(kinds.PASSWORD, await asyncio.to_thread(client.final, message.body[4:])).encode())
        if (message := await self._from_server()).kind == kinds.ERROR:
            return message
        client.check(message.body[4:])
        return await self._from_server()

    async def _relay_answer(self) -> None:
        self._backend.write((await self._answer()).encode())

    async def _answer(self) -> Message:
        if (message := await self._from_client()).kind != kinds.PASSWORD:
            raise SqlError(SqlState.PROTOCOL_VIOLATION, "expected a password response", "Give a password.")
        return message

    async def _from_server(self) -> Message:
        message = await self._backend.receive()
        assert isinstance(message, Message)
        return message


def _code(message: Message) -> int | None:
    return int.from_bytes(message.body[:4]) if message.kind == kinds.AUTHENTICATION else None
