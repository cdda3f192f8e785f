"""These rules must hold before clients on other hosts are served. They are checked at the start and at each login."""

from collections.abc import Mapping
from dataclasses import dataclass

from pgmoor.auth import hba
from pgmoor.backend.connect import Upstream
from pgmoor.catalog.pool import Pool
from pgmoor.errors import SqlError, SqlState
from pgmoor.network.addresses import Address
from pgmoor.network.tls import is_self_signed


@dataclass(frozen=True)
class Risk:
    cause: str
    cures: str
    accepted: bool  # by the administrator's setting

    def require_accepted(self) -> None:
        if not self.accepted:
            message = f"pgmoor refuses this login: {self.cause}"
            raise SqlError(SqlState.INVALID_AUTHORIZATION_SPECIFICATION, message, self.cures)


@dataclass(frozen=True)
class RemoteRules:
    service: Pool
    upstream: Upstream
    allows_unchecked_addresses: bool
    allows_self_signed_passwords: bool

    async def address_risk(self) -> Risk | None:
        obstacle = await hba.obstacle(self.service)
        return self._unchecked(obstacle) if obstacle else None

    async def password_risk(self, shown: bytes) -> Risk | None:
        """`shown` is the certificate that clients see."""
        if not is_self_signed(shown):
            return None
        if await self.upstream.certificate() not in (None, shown):
            return self._self_signed("SCRAM cannot cross two TLS connections with different certificates")
        obstacle = await hba.obstacle(self.service)
        if obstacle and not obstacle.is_readable:
            return None
        method = await hba.cleartext_method(self.service, self.upstream.tls is not None)
        return self._self_signed(f'pg_hba.conf has the method "{method}"') if method else None

    async def check_address(self, client: Address, parameters: Mapping[str, str]) -> None:
        obstacle = await hba.obstacle(self.service)
        if obstacle:
            self._unchecked(obstacle).require_accepted()
        if not obstacle or obstacle.is_readable:
            await hba.check(self.service, client, parameters, self.upstream.tls is not None)

    def check_password_request(self, shown: bytes) -> None:
        if is_self_signed(shown):
            self._self_signed("PostgreSQL's method cannot be relayed without the password").require_accepted()

    def _unchecked(self, obstacle: hba.Obstacle) -> Risk:
        cause = f"{obstacle.cause}, so clients' addresses cannot be checked against it"
        cures = f"{obstacle.cure}. Or limit who can reach pgmoor's port, and start it with --unchecked-addresses allow."
        return Risk(cause, cures, self.allows_unchecked_addresses)

    def _self_signed(self, reason: str) -> Risk:
        return Risk(
            f"{reason}, so clients would send their passwords under a self-signed certificate",
            "Give --tls-cert and --tls-key a certificate from an authority, or PostgreSQL's own with scram-sha-256. "
            "Or have clients verify this one with sslmode=verify-full, and start pgmoor with "
            "--self-signed-passwords allow.",
            self.allows_self_signed_passwords,
        )
