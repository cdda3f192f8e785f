"""`Admission` decides who may connect to the gateway, and how many at once."""

from collections.abc import Callable, Hashable, Mapping
from dataclasses import dataclass, field

from pgmoor.auth.remote_clients import RemoteRules
from pgmoor.errors import SqlError, SqlState
from pgmoor.network.addresses import Address
from pgmoor.network.tls import Identity

MIN_STRANGERS = 100  # room for cancel requests, however low max_connections is


@dataclass
class Admission:
    max_connections: int
    identity: Identity | None  # None offers no TLS
    rules: RemoteRules | None  # None on loopback, and for the private PostgreSQL
    _members: set[Hashable] = field(default_factory=set)
    _strangers: dict[Hashable, Callable[[SqlError], None]] = field(default_factory=dict)  # oldest first

    def arrive(self, session: Hashable, dismiss: Callable[[SqlError], None]) -> None:
        """The oldest makes room, so that idle sockets cannot shut out a client that logs in promptly."""
        if len(self._strangers) >= max(self.max_connections, MIN_STRANGERS):
            error = SqlError(SqlState.TOO_MANY_CONNECTIONS, "too many connections are logging in", "Connect again.")
            self._strangers.pop(next(iter(self._strangers)))(error)
        self._strangers[session] = dismiss

    async def check(self, client: Address, on_tls: bool, parameters: Mapping[str, str]) -> None:
        """Refuse a client that may not connect, before PostgreSQL hears of it."""
        self._require_room()
        if client.is_loopback:
            return
        if not on_tls:
            message = "pgmoor requires TLS of clients on other hosts"
            raise SqlError(SqlState.INVALID_AUTHORIZATION_SPECIFICATION, message, "Connect with sslmode=require.")
        if self.rules:
            await self.rules.check_address(client, parameters)

    def check_password_request(self, client: Address, shown: bytes | None) -> None:
        """Call this before a client that saw the certificate `shown` is asked for the password itself."""
        if self.rules and shown and not client.is_loopback:
            self.rules.check_password_request(shown)

    def admit(self, session: Hashable) -> None:
        self._require_room()
        self._strangers.pop(session, None)
        self._members.add(session)

    def leave(self, session: Hashable) -> None:
        self._strangers.pop(session, None)
        self._members.discard(session)

    @property
    def is_full(self) -> bool:
        return len(self._members) >= self.max_connections

    def _require_room(self) -> None:
        if self.is_full:
            hint = f"pgmoor serves {self.max_connections} at once. Close some, or raise its --max-connections."
            raise SqlError(SqlState.TOO_MANY_CONNECTIONS, "sorry, too many clients already", hint)
