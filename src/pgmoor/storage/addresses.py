"""This module decides where a location may make the server send requests. An administrator's location may name any."""

import ipaddress
import os
import re
import socket
from collections.abc import Iterable, Sequence
from contextlib import suppress
from urllib.parse import urlsplit
from urllib.request import getproxies

from pgmoor.errors import SqlError, SqlState
from pgmoor.storage.locations import Location

# The list is kept in the environment, where the workers and the writer inherit it.
_VARIABLE = "PGMOOR_ALLOW_ENDPOINT"
_RULE = re.compile(r"(?:(https?)://)?(\*|(?:\*\.)?[\w.-]+|\[[0-9a-f:.]+\])(?::(\d{1,5}))?/?", re.ASCII)
_PORTS = {"http": 80, "https": 443}
# Not all of amazonaws.com: its names for machines and load balancers lead into private networks.
_CLOUDS = re.compile(
    r"(?:(?:[\w.-]+\.)?s3(?:\.dualstack)?|glue|s3tables)\.[a-z]{2}(?:-[a-z]+)+-\d\.amazonaws\.com(?:\.cn)?"
    r"|(?:[\w.-]+\.)?storage\.googleapis\.com|[a-z0-9]+\.blob\.core\.windows\.net|login\.microsoftonline\.com",
    re.ASCII,
)
# Where clouds hand a machine its identity.
_METADATA_NETWORKS = ("169.254.0.0/16", "100.100.100.200/32", "fe80::/10", "fd00:ec2::/32", "fd20:ce::254/128")
_NOWHERE = "http://127.0.0.1:0"  # nothing can listen on port 0


def configure(allowed: Iterable[str]) -> None:
    """Set the allowed addresses. Call it before any worker starts."""
    rules = [rule.strip().lower() for rule in allowed]
    for number, rule in enumerate(rules, 1):
        if not _RULE.fullmatch(rule):  # it is not quoted, since it may hold a login
            message = f"entry {number} of allow_endpoint is not valid"
            hint = "Write [https://]host[:port], with no path. The host may be *.example.com, or * for any."
            raise SqlError(SqlState.INVALID_PARAMETER_VALUE, message, hint)
    os.environ[_VARIABLE] = ",".join(rules)


def configuration() -> tuple[str, ...]:
    return tuple(filter(None, os.environ.get(_VARIABLE, "").split(",")))


def check_address(endpoint: str, location: Location) -> str:
    """Give the endpoint back, if this location may use it."""
    if location.ambient:
        return endpoint
    parts = urlsplit(endpoint)
    origin = f"{parts.scheme}://{parts.netloc}"
    host = parts.hostname or ""
    try:
        port = _PORTS[parts.scheme] if parts.port is None else parts.port
    except ValueError:
        raise SqlError(SqlState.INVALID_PARAMETER_VALUE, f'"{origin}" has no valid port', "Correct it.") from None
    if not _is_allowed(parts.scheme, host, port):
        hint = f"An administrator can start pgmoor with --allow-endpoint {origin}, or attach the table and grant it."
        raise SqlError(SqlState.INSUFFICIENT_PRIVILEGE, f'permission denied for the address "{origin}"', hint)
    if _serves_identity(host):
        message = f'only an administrator may read from "{origin}"'
        raise SqlError(SqlState.INSUFFICIENT_PRIVILEGE, message, "That address serves the server's identity.")
    return endpoint


def confinement(endpoints: Sequence[str], location: Location) -> dict[str, str]:
    """Return client options that keep redirects on the endpoints' hosts.

    obstore always follows them, so every other host is given a proxy that does not exist. Where the server has a real
    proxy, that must stay, and decides.
    """
    parts = [urlsplit(endpoint) for endpoint in endpoints]
    if location.ambient or not {"all", *(each.scheme for each in parts)}.isdisjoint(getproxies()):
        return {}
    return {"proxy_url": _NOWHERE, "proxy_excludes": ",".join(each.hostname or "" for each in parts)}


def _is_allowed(scheme: str, host: str, port: int) -> bool:
    rules = filter(None, map(_RULE.fullmatch, configuration()))
    for rule_scheme, pattern, rule_port in (rule.groups() for rule in rules):
        named = host.endswith(pattern[1:]) if pattern.startswith("*") else host == pattern.strip("[]")
        if named and rule_scheme in (None, scheme) and port == int(rule_port or _PORTS.get(rule_scheme, port)):
            return True
    return (scheme, port) == ("https", 443) and bool(_CLOUDS.fullmatch(host))


def _serves_identity(host: str) -> bool:
    """Even a wildcard in the list does not allow these."""
    with suppress(socket.gaierror, UnicodeError):  # the request will say so
        for *_, target in socket.getaddrinfo(host, None):
            address = ipaddress.ip_address(target[0])
            address = getattr(address, "ipv4_mapped", None) or address
            if any(address in ipaddress.ip_network(network) for network in _METADATA_NETWORKS):
                return True
    return False
