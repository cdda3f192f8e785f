"""`pgmoor doctor` rehearses a start in a transaction that is rolled back, and says what stands in the way."""

import asyncio
import secrets
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress

import psycopg

from pgmoor.auth.remote_clients import Risk
from pgmoor.catalog import pool
from pgmoor.catalog.endpoints import listed
from pgmoor.catalog.install import ROLES, administering, install_on, is_installed, is_running
from pgmoor.catalog.pool import Connection, rows, sql_errors
from pgmoor.errors import SqlError, SqlState
from pgmoor.network.addresses import is_loopback
from pgmoor.network.tls import Identity
from pgmoor.plan.settings import takes_trees
from pgmoor.scan.login import ScanLogin
from pgmoor.scan.peer import Peer
from pgmoor.scan.route import Callers, Route, SocketEnds
from pgmoor.server import access
from pgmoor.server.settings import Settings
from pgmoor.sql.quoting import pg_literal

_PATIENCE_SECONDS = 5
_FACTS = """
SELECT quote_ident(current_user), quote_ident(current_database()), rolsuper, rolcreaterole, rolinherit,
       has_database_privilege(current_database(), 'CREATE'), pg_has_role('pg_read_all_data', 'USAGE'),
       pg_is_in_recovery(), current_setting('server_encoding')
FROM pg_roles WHERE rolname = current_user
"""
# Those that it must make, and those that it lacks and cannot grant itself. Before 16, CREATEROLE can grant any.
_ROLES = """
SELECT array_agg(name) FILTER (WHERE r.oid IS NULL),
       array_agg(name) FILTER (WHERE NOT pg_has_role(r.oid, 'MEMBER') AND NOT (
           %s AND current_setting('server_version_num')::int < 160000))
FROM unnest(%s::text[]) name LEFT JOIN pg_roles r ON rolname = name
"""
_WRAPPER = """
SELECT EXISTS (SELECT FROM pg_available_extensions WHERE name = 'postgres_fdw'),
       (SELECT has_foreign_data_wrapper_privilege(oid, 'USAGE') FROM pg_foreign_data_wrapper
        WHERE fdwname = 'postgres_fdw')
"""
# A superuser's sandbox needs no grant.
_LACKING_TEMPORARY = """
SELECT quote_ident(current_database()), string_agg(quote_ident(role), ', ')
FROM unnest(ARRAY[current_user, 'pgmoor_nobody']::name[]) role
WHERE NOT has_database_privilege(role, current_database(), 'TEMPORARY') AND NOT current_setting('is_superuser')::bool
"""
# pgmoor.set_log_level has its owner's rights. Before the installation, this role is the owner to be.
_LOG = """
SELECT current_setting('log_min_messages'), owner::regrole::text,
       has_parameter_privilege(owner, 'log_min_messages', 'SET') AND has_parameter_privilege('log_min_messages', 'SET')
FROM coalesce((SELECT proowner FROM pg_proc WHERE oid = to_regprocedure('pgmoor.set_log_level(text, text)')),
              (SELECT oid FROM pg_roles WHERE rolname = current_user)) owner
"""
_OPTIONS = "SELECT srvoptions FROM pg_foreign_server WHERE srvname = 'pgmoor'"


class _Report:
    problems = 0

    def line(self, verdict: str, text: str, advice: str | None = None) -> None:
        print(f"{verdict:<6}{text}" + (f"\n      {advice}" if advice else ""), flush=True)

    def problem(self, text: str, advice: str | None) -> None:
        self.problems += 1
        self.line("FAIL", text, advice)

    def risk(self, risk: Risk | None, otherwise: str) -> None:
        if not risk:
            self.line("ok", otherwise)
        elif risk.accepted:
            self.line("note", f"allowed by a setting: {risk.cause}")
        else:
            self.problem(risk.cause, risk.cures)

    @asynccontextmanager
    async def trying(self) -> AsyncIterator[None]:
        try:
            with sql_errors():
                yield
        except SqlError as error:
            self.problem(error.message, error.hint)


def run(settings: Settings) -> None:
    report = _Report()
    asyncio.run(_examine(settings, report))
    if report.problems:
        message = f"{report.problems} of the checks failed"
        raise SqlError(SqlState.OBJECT_NOT_IN_PREREQUISITE_STATE, message, "Follow the advice, and run this again.")


async def _examine(settings: Settings, report: _Report) -> None:
    identity = None
    async with report.trying():
        identity = access.given_identity(settings) or Identity.throwaway()  # like the one that a start would make
        if settings.tls_cert:
            report.line("ok", f'the certificate "{settings.tls_cert}" matches its key')
    if settings.postgres is None:
        report.line("note", "a private PostgreSQL needs no setting up", "To check your own, give --postgres.")
        return
    async with report.trying(), administering(pool.conninfo(settings.postgres)) as connection:
        info = connection.info
        ends = await SocketEnds.of(connection)
        report.line("ok", f"logged in to PostgreSQL {info.server_version // 10_000} at {info.host}:{info.port}")
        _check_encryption(connection, report)
        await _check_other_hosts(settings, identity, report)
        async with connection.transaction(force_rollback=True):
            await connection.execute(f"SET LOCAL lock_timeout = '{_PATIENCE_SECONDS}s'")
            await connection.execute(f"SET LOCAL statement_timeout = '{_PATIENCE_SECONDS * 6}s'")
            installed = await is_installed(connection)
            await _check_log(connection, report)
            if await _check_privileges(connection, installed, report):
                await install_on(connection)
                report.line("ok", "pgmoor is installed" if installed else "pgmoor can install itself")
                if settings.local_copies == "on":
                    await _check_temporary(connection, report)
                if not (installed and await _is_served(connection, report)):
                    await _check_path(connection, settings, ends, report)


def _check_encryption(connection: Connection, report: _Report) -> None:
    host = connection.info.hostaddr
    if host and not is_loopback(host):
        if not connection.pgconn.ssl_in_use:
            report.line("note", "the link to PostgreSQL is not encrypted", "Turn on its ssl, and use sslmode=require.")
        elif connection.info.get_parameters().get("sslmode") != "verify-full":
            advice = "Put sslmode=verify-full and sslrootcert in the URL."
            report.line("note", "the name in PostgreSQL's certificate is not verified", advice)


async def _check_other_hosts(settings: Settings, identity: Identity | None, report: _Report) -> None:
    if not access.has_remote_rules(settings):
        report.line("note", "the gateway listens only on loopback", "To check it for other hosts, give --host.")
        return
    async with report.trying(), access.examining(settings) as rules:
        report.risk(await rules.address_risk(), "clients' addresses are checked against pg_hba.conf")
        if identity:
            risk = await rules.password_risk(identity.certificate)
            report.risk(risk, "no password is taken under a self-signed certificate")


async def _check_privileges(connection: Connection, installed: bool, report: _Report) -> bool:
    """Find all that is missing, where an installation would stop at the first."""
    before = report.problems
    [facts] = await rows(connection, _FACTS)
    role, database, superuser, makes_roles, inherits, creates, reads, standby, encoding = facts
    if standby:
        report.problem("this PostgreSQL is a standby", "Give pgmoor the primary's URL.")
    if encoding not in ("UTF8", "SQL_ASCII"):
        report.problem(f"the database's encoding is {encoding}", "Use a database with ENCODING 'UTF8'.")
    if not superuser:
        [(absent, withheld)] = await rows(connection, _ROLES, makes_roles, list(ROLES))
        if absent and not makes_roles:
            report.problem(f"{role} may not create pgmoor's roles", f"Run: ALTER ROLE {role} CREATEROLE")
        if withheld:
            report.problem(f"{role} lacks pgmoor's roles", f"Run: GRANT {', '.join(withheld)} TO {role}")
        if not inherits:
            report.problem(f"{role} does not inherit its roles' rights", f"Run: ALTER ROLE {role} INHERIT")
        if not creates and not installed:
            report.problem(f"{role} may not create schemas", f"Run: GRANT CREATE ON DATABASE {database} TO {role}")
        if not reads:
            advice = f"For faster joins, grant it SELECT on large tables, or run: GRANT pg_read_all_data TO {role}"
            report.line("note", f"hot local tables are copied only if {role} may read them", advice)
    if report.problems == before:
        report.line("ok", f"{role} has the privileges that pgmoor needs")
    if not installed and not standby:
        await _check_wrapper(connection, role, report)
    return report.problems == before


async def _check_log(connection: Connection, report: _Report) -> None:
    [(level, role, may_silence)] = await rows(connection, _LOG)
    if may_silence:
        report.line("ok", "pgmoor keeps its analysis of queries out of PostgreSQL's log")
    elif not takes_trees(level):
        report.line("ok", f"with log_min_messages = {level}, PostgreSQL does not log pgmoor's analysis of queries")
    else:
        text = "PostgreSQL logs the shape of each query, without its literals, once for each connection"
        advice = f"To keep that out, have a superuser run: GRANT SET ON PARAMETER log_min_messages TO {role}"
        report.line("note", text, advice)


async def _check_wrapper(connection: Connection, role: str, report: _Report) -> None:
    grant = f"GRANT USAGE ON FOREIGN DATA WRAPPER postgres_fdw TO {role}"
    [(available, usable)] = await rows(connection, _WRAPPER)
    if usable is None and not available:
        report.problem("PostgreSQL has no postgres_fdw", "Install its contrib package, or allow the extension.")
        return
    if usable is None:
        try:
            async with connection.transaction(force_rollback=True):
                await connection.execute("CREATE EXTENSION postgres_fdw SCHEMA pg_catalog")
                [(_, usable)] = await rows(connection, _WRAPPER)
        except psycopg.Error:
            usable = False
        grant = f"CREATE EXTENSION postgres_fdw; {grant}"
    if usable:
        report.line("ok", "postgres_fdw is usable")
    else:
        report.problem(f"{role} may not use postgres_fdw", f"Run in this database: {grant}")


async def _check_temporary(connection: Connection, report: _Report) -> None:
    [(database, roles)] = await rows(connection, _LACKING_TEMPORARY)
    if roles:
        advice = f"Once pgmoor has started and made its roles, run: GRANT TEMPORARY ON DATABASE {database} TO {roles}"
        report.line("note", "hot local tables are not copied without the privilege TEMPORARY", advice)


async def _is_served(connection: Connection, report: _Report) -> bool:
    [(options,)] = await rows(connection, _OPTIONS)
    address = " or ".join(f"{each.host}:{each.port}" for each in listed(options))
    try:
        async with connection.transaction():
            await connection.execute("SELECT pgmoor.cache_size()")
    except psycopg.Error as error:
        if await is_running(connection):
            advice = f"{_reason(error)} Restart pgmoor with settings that pass the next check."
            report.problem(f"pgmoor is running, but PostgreSQL cannot read from it at {address}", advice)
        else:
            report.line("note", "no pgmoor is serving this database")
        return False
    report.line("ok", f"PostgreSQL reads from the running pgmoor at {address}")
    return True


async def _check_path(connection: Connection, settings: Settings, ends: SocketEnds, report: _Report) -> None:
    """Have PostgreSQL log in to a listener that stands in for the scan endpoint, with a password made for this."""
    route = Route.choose(ends, settings.scan_host, settings.scan_address)
    password = secrets.token_hex(16)
    callers = Callers(route, ends, settings.scan_allow)
    login = ScanLogin(password, callers, route.needs_tls)
    entered = asyncio.Event()

    async def answer(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        with suppress(OSError, EOFError, SqlError):
            await login.greet(Peer(reader, writer))
            entered.set()
        writer.close()

    try:
        server = await asyncio.start_server(answer, route.host, settings.scan_port)
    except OSError as error:
        text = f"could not listen on {route.host}:{settings.scan_port}: {error.strerror}"
        report.problem(text, "Stop what uses that port, or choose another --scan-host or --scan-port.")
        return
    port = server.sockets[0].getsockname()[1]
    reason = ""
    options = pool.callback_options(route.address, port, route.needs_tls)
    options |= {"gssencmode": "disable", "connect_timeout": str(_PATIENCE_SECONDS)}
    async with server:
        await connection.execute(
            "CREATE SERVER pgmoor_doctor FOREIGN DATA WRAPPER postgres_fdw"
            f" OPTIONS ({', '.join(f'{name} {pg_literal(value)}' for name, value in options.items())});"
            f"CREATE USER MAPPING FOR PUBLIC SERVER pgmoor_doctor OPTIONS (user 'pgmoor', password '{password}');"
            "CREATE FOREIGN TABLE pgmoor.doctor () SERVER pgmoor_doctor"
        )
        try:
            await connection.execute("TABLE pgmoor.doctor")
        except psycopg.Error as error:  # the listener hangs up even after a login
            reason = _reason(error)
    where = f"{route.address}:{port}"
    if entered.is_set():
        report.line("ok", f"PostgreSQL reaches the scan endpoint at {where}{' over TLS' if route.needs_tls else ''}")
    elif caller := callers.last_refused:
        report.problem(f"PostgreSQL calls back from another address, {caller}", f"Add --scan-allow {caller}")
    else:
        advice = "Fix the port with --scan-port and open it to PostgreSQL's host. Behind NAT, give --scan-address too."
        report.problem(f"PostgreSQL cannot reach the scan endpoint at {where}. {reason}", advice)


def _reason(error: psycopg.Error) -> str:
    said = error.diag.message_detail or error.diag.message_primary or str(error)
    return f"It says: {said.splitlines()[0].rstrip('.')}."
