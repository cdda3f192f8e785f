"""This module makes the tables that a statement reads in place of what it names, such as a table's past version.

Each is a foreign table on which nobody has rights, under a view that checks the reader at every use. They are
committed on a service connection, so the reader's transaction may be read-only, and they never change.
"""

import hashlib
from collections.abc import Awaitable, Callable
from contextlib import suppress

import psycopg

from pgmoor.catalog import foreign_tables, operations, standby
from pgmoor.catalog.foreign_tables import Shape, TableName
from pgmoor.catalog.pool import Pool, rows, sql_errors
from pgmoor.catalog.reshape import apply_impatiently
from pgmoor.errors import SqlError, SqlState
from pgmoor.sql.quoting import identifier

SCHEMA = "pgmoor_hidden"
UNUSED_SECONDS = 3600.0
MAX_TABLES = 10_000  # any reader can have one made, and each adds to PostgreSQL's catalog

_SUFFIX = "_rows"  # after the view's name, for the foreign table
_FIND = "SELECT source FROM pgmoor.links WHERE relation = to_regclass(%s)"
_COUNT = "SELECT count(*) FROM pgmoor.links WHERE hidden"
_ALL = """
SELECT l.name, l.source, s.base IS NOT NULL AND pg_visible_in_snapshot(b.attach_xid::text::xid8, pg_current_snapshot())
       IS NOT FALSE AND s.base NOT IN (SELECT source FROM pgmoor.links)
       OR s.storage > 0 AND s.storage NOT IN (SELECT id FROM pgmoor.secrets)
       OR to_regclass('pgmoor_hidden.' || quote_ident(left(l.name, -5))) IS NULL  -- DROP TYPE took its view
FROM pgmoor.links l JOIN pgmoor.sources s ON s.id = l.source LEFT JOIN pgmoor.sources b ON b.id = s.base
WHERE l.hidden
"""
_DEPENDENTS = """
SELECT 1 FROM pg_depend d
WHERE refclassid = 'pg_class'::regclass AND refobjid = to_regclass(%s) AND deptype = 'n' AND NOT EXISTS (
    SELECT FROM pg_rewrite r WHERE d.classid = 'pg_rewrite'::regclass AND r.oid = d.objid AND r.ev_class = d.refobjid)
"""


def name_for(label: str, *key: object) -> str:
    """`label` is only for whoever reads a plan."""
    return f"{label.encode()[:24].decode(errors='ignore')}_{hashlib.sha256(repr(key).encode()).hexdigest()[:32]}"


async def find(service: Pool, name: str) -> int | None:
    found = await service.fetch(_FIND, identifier(SCHEMA, name + _SUFFIX))
    return found[0][0] if found else None


async def create(service: Pool, name: str, guard: str, register: Callable[[int], Awaitable[tuple[int, Shape]]]) -> int:
    """Return the source of a new table. `guard` is its view's condition, and `register` stores a source for an xid."""
    table = TableName(SCHEMA, name + _SUFFIX)
    view = identifier(SCHEMA, name)
    async with service.borrow() as connection, connection.transaction():
        if await standby.is_standby(connection):
            hint = "Attach it on the primary. Or read it there once, and the standby can read it too for an hour."
            raise standby.refusal("read a new path or past version", hint)
        await connection.execute("SELECT pg_advisory_xact_lock(hashtextextended(%s, 0))", [table.sql])
        if made := await rows(connection, _FIND, table.sql):  # by another gateway
            return int(made[0][0])
        [(count,)] = await rows(connection, _COUNT)
        if count >= MAX_TABLES:
            message = f"{MAX_TABLES:,} different paths and past versions are already in use"
            hint = "Read many files by one wildcard or ATTACH TABLE. Those unused for an hour stop counting."
            raise SqlError(SqlState.PROGRAM_LIMIT_EXCEEDED, message, hint)
        [(xid,)] = await rows(connection, "SELECT pg_current_xact_id()::text::bigint")
        source, shape = await register(xid)
        await operations.apply(connection, [foreign_tables.create(table, source, shape)])
        steps = [
            foreign_tables.revoke_defaults(table),
            f"CREATE VIEW {view} AS SELECT * FROM {table.sql} WHERE {guard}",
            f"ALTER VIEW {view} OWNER TO pgmoor_owner",
            f"GRANT SELECT ON {view} TO PUBLIC",
        ]
        await connection.execute("; ".join(steps))
        return source


async def collect(service: Pool, idle_seconds: Callable[[int], float]) -> None:
    """Drop the tables that nobody has read for long or can read again, unless a view or a transaction holds them."""
    for name, source, orphaned in await service.fetch(_ALL):
        if orphaned or idle_seconds(source) > UNUSED_SECONDS:
            with sql_errors(), suppress(psycopg.errors.LockNotAvailable):
                async with service.connection() as connection:
                    view = identifier(SCHEMA, name.removesuffix(_SUFFIX))
                    if not await rows(connection, _DEPENDENTS, view):
                        await apply_impatiently(connection, foreign_tables.change(TableName(SCHEMA, name), "drop"))
