"""What the settings mean for clients: which certificate they are shown, and who may come in."""

import logging
import resource

from pgmoor.catalog.connections import Pool
from pgmoor.errors import SqlError, SqlState
from pgmoor.gateway import hba
from pgmoor.gateway.entrance import Entrance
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
    if (given := given_identity(settings)) or is_loopback(settings.host):
        return given
    made = Identity.kept_in(folder := settings.home / "tls")
    log.info("clients on other hosts must use TLS, and can verify this server against %s", folder / "server.crt")
    return made


async def entrance(settings: Settings, identity: Identity | None, service: Pool) -> Entrance:
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    wanted = settings.max_connections * _FILES_PER_CLIENT + _OTHER_FILES
    resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, min(wanted, hard)), hard))
    # The private PostgreSQL has lines only for loopback, and the gateway is its way in.
    applies = settings.postgres is not None and not is_loopback(settings.host)
    if applies and not (applies := (await service.fetch(hba.READABLE))[0][0]):
        log.warning("pgmoor may not read pg_hba.conf, so every client is judged by the line for this host's address")
    return Entrance(settings.max_connections, identity, service if applies else None)
