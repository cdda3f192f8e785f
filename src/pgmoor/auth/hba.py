"""A client on another host is held to the pg_hba.conf line for its own address. PostgreSQL sees only the gateway's."""

import ipaddress
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from pgmoor.catalog.pool import Pool
from pgmoor.errors import SqlError, SqlState
from pgmoor.network.addresses import Address, address
from pgmoor.wire.frontend import is_replication

_READABLE = "SELECT has_function_privilege('pg_hba_file_rules()', 'EXECUTE'), quote_ident(current_user)"
_INVALID_LINES = "SELECT line_number FROM pg_hba_file_rules() WHERE type IS NULL"
_ALL_LINES = """
SELECT type, address, netmask, auth_method, coalesce(options, '{}'), host(inet_client_addr()),
       'all' = ANY (database) AND 'all' = ANY (user_name)
FROM pg_hba_file_rules() WITH ORDINALITY ORDER BY ordinality
"""
# The lines for this user and database, in order. Unlike pg_has_role, these count no superuser as a member.
_LINES = """
WITH RECURSIVE login AS (SELECT %s::name::text AS role, %s::name::text AS db, %s::boolean AS physical),
memberships AS (
    SELECT oid FROM pg_roles, login WHERE rolname = role
    UNION SELECT roleid FROM pg_auth_members JOIN memberships m ON member = m.oid),
groups AS (SELECT pg_get_userbyid(oid)::text AS name FROM memberships),
modern AS (SELECT current_setting('server_version_num')::int >= 160000 AS has_patterns)
SELECT type, address, netmask, auth_method, coalesce(options, '{}'), host(inet_client_addr())
FROM pg_hba_file_rules() WITH ORDINALITY, login, modern
WHERE EXISTS (SELECT FROM unnest(database) d WHERE CASE
        WHEN physical OR d = 'replication' THEN physical AND d = 'replication'
        WHEN d = 'sameuser' THEN db = role
        WHEN d IN ('samerole', 'samegroup') THEN db IN (TABLE groups)
        WHEN has_patterns AND starts_with(d, '/') THEN db ~ substr(d, 2) COLLATE "C"
        ELSE d IN ('all', db) END)
  AND EXISTS (SELECT FROM unnest(user_name) u WHERE CASE
        WHEN starts_with(u, '+') THEN substr(u, 2) IN (TABLE groups)
        WHEN has_patterns AND starts_with(u, '/') THEN role ~ substr(u, 2) COLLATE "C"
        ELSE u IN ('all', role) END)
ORDER BY ordinality
"""
_PASSWORDS = ("scram-sha-256", "md5", "password")
_CLEARTEXT = ("password", "ldap", "radius", "pam", "bsd")  # the client sends the password itself
_UNRELAYED = ("reject", "cert", "ident", "peer")


class Line(NamedTuple):
    type: str
    address: str | None
    netmask: str | None
    method: str
    options: Sequence[str]

    def covers(self, client: Address | None, tls: bool) -> bool | None:
        """Return None if only PostgreSQL can tell, as for samenet or a host's name. No address means a Unix socket."""
        if client is None:
            return self.type == "local"
        if self.type not in ("host", "hostnogssenc", "hostssl" if tls else "hostnossl"):
            return False
        if self.address is None or self.netmask is None:
            return True if self.address == "all" else None
        network = ipaddress.ip_address(self.address.partition("%")[0])
        mask = ipaddress.ip_address(self.netmask)
        return network.version == client.version and not (int(network) ^ int(client)) & int(mask)

    def is_met_by(self, other: "Line") -> bool:
        """Say whether whoever passes the other line, with no client certificate, would pass this one."""
        if self.method in _UNRELAYED or any(option.startswith("clientcert=") for option in self.options):
            return False
        if self.method == "trust" or (self.method in _PASSWORDS and other.method in _PASSWORDS):
            return True
        return (self.method, self.options) == (other.method, other.options)


def _candidates(lines: Sequence[Line], client: Address | None, tls: bool) -> Iterator[Line]:
    """Yield the lines that may be the first to match."""
    for line in lines:
        if (covers := line.covers(client, tls)) is not False:
            yield line
        if covers:
            return


class Obstacle(NamedTuple):
    """An `Obstacle` says why pg_hba.conf cannot be applied."""

    cause: str
    cure: str
    is_readable: bool


async def obstacle(service: Pool) -> Obstacle | None:
    [(readable, role)] = await service.fetch(_READABLE)
    if not readable:
        cure = f"Have a superuser run in pgmoor's database: GRANT EXECUTE ON FUNCTION pg_hba_file_rules() TO {role}"
        return Obstacle("pgmoor's role may not read pg_hba.conf", cure, is_readable=False)
    if await service.fetch(_INVALID_LINES):  # PostgreSQL then keeps its older rules, which nothing shows
        cure = "Mend the line that the view pg_hba_file_rules shows with an error"
        return Obstacle("pg_hba.conf has an invalid line", cure, is_readable=True)
    return None


async def cleartext_method(service: Pool, gateway_tls: bool) -> str | None:
    """Find a method by which PostgreSQL may ask some client of the gateway's for the password itself."""
    for *fields, gateway, is_for_everyone in await service.fetch(_ALL_LINES):
        line = Line(*fields)
        covers = line.covers(address(gateway) if gateway else None, gateway_tls)
        if covers is not False and line.method in _CLEARTEXT:
            return line.method
        if covers and is_for_everyone:
            break
    return None


async def check(service: Pool, client: Address, parameters: Mapping[str, str], gateway_tls: bool) -> None:
    """The client is on TLS. PostgreSQL will go on to apply the line for the gateway's address."""
    user = parameters.get("user", "")
    database = parameters.get("database") or user
    physical = is_replication(parameters) and parameters["replication"].lower() != "database"
    rows = await service.fetch(_LINES, user, database, physical)
    lines = [Line(*row[:5]) for row in rows]
    own = list(_candidates(lines, client, tls=True))
    if own and own[-1].covers(client, tls=True) and "\ufffd" not in user + database:  # a name that was not UTF-8
        gateway = rows[0][5]
        candidates = _candidates(lines, address(gateway) if gateway else None, gateway_tls)
        applied = [line for line in candidates if line.method != "trust"]
        if all(line.is_met_by(other) for line in own for other in applied or own):
            return
    message = f'pg_hba.conf does not admit host "{client}", user "{user}", database "{database}" through pgmoor'
    hint = "It needs a line for that address with the same method as the gateway's own, such as scram-sha-256."
    raise SqlError(SqlState.INVALID_AUTHORIZATION_SPECIFICATION, message, hint)
