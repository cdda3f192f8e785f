"""This module works out from the settings which certificate clients are shown, and who may come in."""

import logging
import resource
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from pgmoor.auth.admission import Admission
from pgmoor.auth.remote_clients import RemoteRules
from pgmoor.backend.connect import Upstream
from pgmoor.catalog import pool
from pgmoor.catalog.install import administering
from pgmoor.catalog.pool import Pool
from pgmoor.errors import SqlError, SqlState
from pgmoor.network.addresses import is_loopback
from pgmoor.network.tls import Identity
from pgmoor.server.settings import Settings

log = logging.getLogger(__name__)

_FILES_PER_CLIENT = 5  # both legs of a session and of a login, and a scan
_OTHER_FILES = 1024


def given_identity(settings: Settings) -> Identity | None:
    if settings.tls_cert:
        return Identity(settings.tls_cert, settings.tls_key or settings.tls_cert)
    if settings.tls_key:
        raise SqlError(SqlState.INVALID_PARAMETER_VALUE, "--tls-key has no certificate", "Give --tls-cert too.")
    return None


def identity(settings: Settings) -> Identity | None:
    given = given_identity(settings)
    if given or is_loopback(settings.host):
        return given
    folder = settings.home / "tls"
    made = Identity.kept_in(folder)
    log.info("clients on other hosts must use TLS, and can verify this server against %s", folder / "server.crt")
    return made


def has_remote_rules(settings: Settings) -> bool:
    # The private PostgreSQL has no TLS, takes only SCRAM and has lines only for loopback: the gateway is its way in.
    return settings.postgres is not None and not is_loopback(settings.host)


def _remote_rules(settings: Settings, service: Pool, upstream: Upstream) -> RemoteRules:
    unchecked = settings.unchecked_addresses == "allow"
    passwords = settings.self_signed_passwords == "allow"
    return RemoteRules(service, upstream, allows_unchecked_addresses=unchecked, allows_self_signed_passwords=passwords)


def rules_for(settings: Settings, service: Pool, upstream: Upstream) -> RemoteRules | None:
    return _remote_rules(settings, service, upstream) if has_remote_rules(settings) else None


def admission(settings: Settings, identity: Identity | None) -> Admission:
    """Its rules are set for each server that the gateway comes to serve."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    wanted = settings.max_connections * _FILES_PER_CLIENT + _OTHER_FILES
    resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, min(wanted, hard)), hard))
    return Admission(settings.max_connections, identity, None)


@asynccontextmanager
async def examining(settings: Settings) -> AsyncIterator[RemoteRules]:
    """Yield the rules for other hosts, on connections of their own, so that pgmoor need not be installed."""
    assert settings.postgres is not None
    conninfo = pool.conninfo(settings.postgres)
    async with administering(conninfo) as connection:
        upstream = await Upstream.of(connection, settings.postgres)
    async with Pool(conninfo, pool.SERVICE, size=1) as service:
        yield _remote_rules(settings, service, upstream)


async def require_safe_start(settings: Settings, identity: Identity | None) -> None:
    """Call this before anything is installed or upgraded, so that a refusal leaves the database as it was."""
    if not identity or not has_remote_rules(settings):
        return
    async with examining(settings) as rules:
        risks = [risk for risk in (await rules.address_risk(), await rules.password_risk(identity.certificate)) if risk]
    if refused := [risk for risk in risks if not risk.accepted]:
        message = f"pgmoor does not listen beyond loopback: {'; and '.join(risk.cause for risk in refused)}"
        raise SqlError(SqlState.OBJECT_NOT_IN_PREREQUISITE_STATE, message, "\n".join(risk.cures for risk in refused))
    for risk in risks:
        log.warning("allowed by a setting: %s", risk.cause)
