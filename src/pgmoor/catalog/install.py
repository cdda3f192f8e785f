"""This module puts pgmoor's roles and schema into a database: all of it or none, and only once."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import dataclass, field
from importlib.resources import files
from pathlib import Path

import psycopg

from pgmoor.catalog.pool import APPLICATION, SERVICE, Connection, configure, rows, sql_errors
from pgmoor.errors import SqlError, SqlState

OLDEST_POSTGRES = 15
MIGRATIONS = Path(__file__).with_name("migrations")  # folder N has the scripts that lead to version N
ROLES = ("pgmoor_owner", "pgmoor_admin", "pgmoor_attacher", "pgmoor_writer", "pgmoor_nobody")
_LOCK = int.from_bytes(b"pgmoor")

# Roles belong to the cluster, so an installation in another database may be making them right now.
_ROLES = f"""
DO $$
DECLARE
    role name;
BEGIN
    FOREACH role IN ARRAY ARRAY{list(ROLES)} LOOP
        IF to_regrole(role) IS NULL THEN
            BEGIN
                EXECUTE format('CREATE ROLE %I NOLOGIN', role);
            EXCEPTION WHEN duplicate_object OR unique_violation THEN
            END;
        END IF;
        -- From 16, whoever makes a role may grant it, but need not have its rights or be able to become it.
        IF NOT pg_has_role(role, 'USAGE') OR NOT pg_has_role(
            role, CASE WHEN current_setting('server_version_num')::int < 160000 THEN 'MEMBER' ELSE 'SET' END)
        THEN
            EXECUTE format('GRANT %I TO CURRENT_USER', role);
        END IF;
    END LOOP;
END $$
"""
_FACTS = """
SELECT i.version, current_database(), m.srvid, current_setting('is_superuser')::boolean,
       (SELECT option_value FROM pg_options_to_table(m.umoptions) WHERE option_name = 'password'),
       has_parameter_privilege('log_min_messages', 'SET')
FROM pgmoor.installation i, pg_user_mappings m
WHERE m.srvname = 'pgmoor' AND m.umuser = 0
"""
_PRIVILEGES = (
    "Connect as a superuser, or as a role with CREATEROLE, CREATE on the database and USAGE on the foreign-data"
    " wrapper postgres_fdw. Once installed, keep using that role. `pgmoor doctor` says what is missing."
)


@dataclass(frozen=True)
class Installation:
    database: str
    server_oid: int
    superuser: bool
    scan_password: str = field(repr=False)
    silences_log: bool  # at the start. A later grant has effect all the same


@asynccontextmanager
async def administering(conninfo: str) -> AsyncIterator[Connection]:
    with sql_errors():
        async with await psycopg.AsyncConnection.connect(conninfo, autocommit=True) as connection:
            check_version(connection.info.server_version)
            await configure(connection, SERVICE)
            yield connection


async def install(conninfo: str) -> Installation:
    async with administering(conninfo) as connection:
        return await install_on(connection)


async def install_on(connection: Connection) -> Installation:
    try:
        async with connection.transaction():
            return await _install(connection)
    except psycopg.errors.InsufficientPrivilege as error:
        message = f"could not install pgmoor: {error.diag.message_primary}"
        raise SqlError(SqlState.INSUFFICIENT_PRIVILEGE, message, _PRIVILEGES) from error


async def is_installed(connection: Connection) -> bool:
    """Only a privileged role can make the server, whereas anyone's schema might be called pgmoor."""
    return bool(await rows(connection, "SELECT 1 FROM pg_foreign_server WHERE srvname = 'pgmoor'"))


async def is_running(connection: Connection) -> bool:
    """Return whether a server has its own connections to this database open."""
    query = "SELECT 1 FROM pg_stat_activity WHERE datname = current_database() AND application_name = %s AND pid <> %s"
    return bool(await rows(connection, query, APPLICATION, connection.info.backend_pid))


def check_version(server_version: int) -> None:
    if (major := server_version // 10000) < OLDEST_POSTGRES:
        message = f"pgmoor needs PostgreSQL {OLDEST_POSTGRES} or later, and this is {major}"
        raise SqlError(SqlState.FEATURE_NOT_SUPPORTED, message, "Upgrade it, or let pgmoor run a private one.")


async def _install(connection: Connection) -> Installation:
    await connection.execute("SELECT pg_advisory_xact_lock(%s)", [_LOCK])
    await connection.execute(_ROLES)
    if not await is_installed(connection):
        try:
            await connection.execute("CREATE SCHEMA pgmoor")
        except psycopg.errors.DuplicateSchema as error:
            message = 'the database has a schema "pgmoor" that is not a whole pgmoor installation'
            raise SqlError(SqlState.DUPLICATE_OBJECT, message, "Rename or drop that schema.") from error
        scripts = "schema.sql", "reports.sql", "storages.sql", "aliases.sql", "aurora.sql", "operations.sql"
        await _run(connection, *scripts, "silence.sql")
        await connection.execute("INSERT INTO pgmoor.installation VALUES (%s)", [_newest()])
    facts = await (await connection.execute(_FACTS)).fetchone()
    if facts is None or facts[4] is None:
        raise SqlError(SqlState.INSUFFICIENT_PRIVILEGE, "pgmoor was installed here by another role", _PRIVILEGES)
    version, *installation = facts
    if version > _newest():
        message = f"the schema pgmoor has version {version}, and this pgmoor knows versions up to {_newest()}"
        raise SqlError(SqlState.OBJECT_NOT_IN_PREREQUISITE_STATE, message, "Upgrade pgmoor.")
    if version < _newest():
        await _run(connection, "privileges.sql")  # a migration must fire no user's trigger either
        for step in range(version + 1, _newest() + 1):
            for script in sorted((MIGRATIONS / str(step)).glob("*.sql")):
                await connection.execute(script.read_bytes())
        await _run(connection, "operations.sql", "silence.sql")
        await connection.execute("UPDATE pgmoor.installation SET version = %s", [_newest()])
    await _run(connection, "privileges.sql")
    return Installation(*installation)


def _newest() -> int:
    return max(int(folder.name) for folder in MIGRATIONS.glob("[0-9]*"))


async def _run(connection: Connection, *scripts: str) -> None:
    for script in scripts:
        await connection.execute(files(__package__).joinpath(script).read_bytes())
