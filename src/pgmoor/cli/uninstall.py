"""`pgmoor uninstall` removes from a database what pgmoor made there, all of it or none."""

import asyncio

from psycopg.errors import DependentObjectsStillExist, InsufficientPrivilege, InvalidSchemaName

from pgmoor.catalog import pool
from pgmoor.catalog.install import ROLES, administering, install_on, is_installed, is_running
from pgmoor.catalog.pool import Connection, rows
from pgmoor.errors import SqlError, SqlState
from pgmoor.server.settings import Settings

_SCHEMAS = ["pgmoor", "pgmoor_hidden", "pgmoor_retired"]
# pgmoor's stand-ins for Drill's system tables. In a user's own schema of that name it made none.
_SYS_VIEWS = """
SELECT DISTINCT r.ev_class FROM pg_rewrite r JOIN pg_depend d ON d.classid = 'pg_rewrite'::regclass AND d.objid = r.oid
JOIN unnest(ARRAY['table_aliases', 'storage_aliases', 'options']) name
  ON r.ev_class = to_regclass('sys.' || name) AND d.refobjid = to_regclass('pgmoor.sys_' || name)
"""
# What lies in pgmoor's schemas, apart from what it makes as it runs.
_CONTENTS = """
SELECT pg_describe_object(classid, objid, 0)
FROM pg_depend d JOIN pg_namespace n ON refclassid = 'pg_namespace'::regclass AND n.oid = refobjid
LEFT JOIN pg_class c ON classid = 'pg_class'::regclass AND c.oid = objid
WHERE nspname = ANY (%s) AND deptype = 'n' AND objid IS DISTINCT FROM (
        SELECT oid FROM pg_extension WHERE extname = 'postgres_fdw')
  AND NOT EXISTS (SELECT FROM pg_depend e WHERE (e.classid, e.objid, e.deptype) = (d.classid, d.objid, 'e'))
  AND (nspname <> 'pgmoor' AND (c.relowner = 'pgmoor_owner'::regrole OR c.relname ~ '^storage_-?[0-9]+$')) IS NOT TRUE
"""
# Whatever would go with pgmoor's objects and is no part of them. A view stands for its rule.
_DEPENDENTS = f"""
WITH RECURSIVE ours (class, id) AS (
    SELECT classid, objid FROM pg_depend
    WHERE (refclassid = 'pg_namespace'::regclass AND refobjid IN (SELECT oid FROM pg_namespace WHERE nspname = ANY (%s))
           OR refclassid = 'pg_foreign_server'::regclass
              AND refobjid = (SELECT oid FROM pg_foreign_server WHERE srvname = 'pgmoor'))
      AND objid NOT IN (SELECT oid FROM pg_extension UNION ALL SELECT objid FROM pg_depend WHERE deptype = 'e')
    UNION SELECT 'pg_class'::regclass, ev_class FROM ({_SYS_VIEWS}) v
    UNION SELECT classid, objid FROM pg_depend JOIN ours ON (refclassid, refobjid) = (class, id)
          WHERE deptype IN ('a', 'i')),
doomed (class, id, part, named) AS (
    SELECT class, id, 0, false FROM ours
    UNION
    SELECT CASE WHEN r.oid IS NULL THEN classid ELSE 'pg_class'::regclass::oid END, coalesce(ev_class, objid),
           objsubid, deptype = 'n'
    FROM doomed JOIN pg_depend d ON (refclassid, refobjid) = (class, id) AND part IN (0, refobjsubid)
    LEFT JOIN pg_rewrite r ON classid = 'pg_rewrite'::regclass AND r.oid = objid AND rulename = '_RETURN')
SELECT pg_describe_object(class, id, part) FROM doomed WHERE named AND (class, id) NOT IN (TABLE ours)
UNION
SELECT format('the rows that table %%s has from %%s', inhparent::regclass, inhrelid::regclass) FROM pg_inherits
WHERE inhrelid IN (SELECT relation FROM pgmoor.links) AND inhparent NOT IN (SELECT relation FROM pgmoor.links)
"""
_GRANTED_SCHEMAS = """
SELECT DISTINCT oid::regnamespace::text FROM pg_namespace, aclexplode(nspacl) WHERE grantee = 'pgmoor_owner'::regrole
"""
_ROLE_USERS = """
SELECT DISTINCT coalesce('database ' || quote_ident(datname), pg_describe_object(classid, objid, 0))
FROM pg_shdepend LEFT JOIN pg_database d ON d.oid = dbid
WHERE refclassid = 'pg_authid'::regclass AND refobjid IN (SELECT oid FROM pg_roles WHERE rolname = ANY (%s))
  AND classid <> 'pg_auth_members'::regclass
ORDER BY 1
"""


def run(settings: Settings, cascade: bool) -> None:
    if settings.postgres is None:
        hint = f'Give its URL with --postgres. To remove a private PostgreSQL, delete "{settings.home}".'
        raise SqlError(SqlState.INVALID_PARAMETER_VALUE, "no database was named", hint)
    print("\n".join(asyncio.run(_uninstall(settings.postgres, cascade))))


async def _uninstall(url: str, cascade: bool) -> list[str]:
    async with administering(pool.conninfo(url)) as connection, connection.transaction():
        if not await is_installed(connection):
            return ["pgmoor is not installed in this database."]
        if await is_running(connection):
            raise SqlError(SqlState.OBJECT_IN_USE, "a pgmoor server is using this database", "Stop it first.")
        await connection.execute("SET LOCAL lock_timeout = '5s'")
        await install_on(connection)  # takes the installers' lock, and brings an old schema to the shape known here
        [(attached,)] = await rows(connection, "SELECT count(*) FROM pgmoor.links WHERE NOT retired AND NOT hidden")
        lost = set(await _names(connection, _DEPENDENTS, _SCHEMAS))
        contents = set(await _names(connection, _CONTENTS, _SCHEMAS))
        notes = await _drop_objects(connection)
        async with connection.transaction(force_rollback=True):  # a new installation shows which contents were ours
            await install_on(connection)
            lost |= contents.difference(await _names(connection, _CONTENTS, _SCHEMAS))
        if lost and not cascade:
            message = "cannot uninstall pgmoor, because other objects depend on it"
            hint = "Drop or change them first, or give --cascade to drop them too. Nothing has been removed."
            raise SqlError(SqlState.DEPENDENT_OBJECTS_STILL_EXIST, message, hint, "\n".join(sorted(lost)))
        notes += await _drop_roles(connection)
        done = f"Removed pgmoor and its attached tables ({attached}). Their files are untouched."
        return [done, *(f"Dropped {name}." for name in sorted(lost)), *notes]


async def _names(connection: Connection, query: str, *parameters: object) -> list[str]:
    return [name for (name,) in await rows(connection, query, *parameters)]


async def _drop_objects(connection: Connection) -> list[str]:
    notes = []
    made_sys = await rows(connection, _SYS_VIEWS)
    await connection.execute("DROP SERVER pgmoor CASCADE")
    # pgmoor made postgres_fdw if it lies in pgmoor's schema. Others may have begun to use it since.
    query = "SELECT quote_ident(extname) FROM pg_extension WHERE extnamespace = 'pgmoor'::regnamespace"
    for extension in await _names(connection, query):
        if extension != "postgres_fdw" or not await _attempt(connection, "DROP EXTENSION postgres_fdw"):
            if not await _attempt(connection, f"ALTER EXTENSION {extension} SET SCHEMA public"):
                message = f"the extension {extension} is in use, and could not be moved out of the schema pgmoor"
                hint = f"Have its owner run ALTER EXTENSION {extension} SET SCHEMA with another schema."
                raise SqlError(SqlState.DEPENDENT_OBJECTS_STILL_EXIST, message, hint)
            notes.append(f"Kept the extension {extension}, which others use. It is now in the schema public.")
    await connection.execute(f"DROP SCHEMA IF EXISTS {', '.join(_SCHEMAS)} CASCADE")
    if made_sys and not await _attempt(connection, "DROP SCHEMA sys"):
        notes.append("Kept the schema sys, which holds other objects.")
    return notes


async def _drop_roles(connection: Connection) -> list[str]:
    """The roles belong to the cluster, and go together or not at all."""
    for (schema,) in await rows(connection, _GRANTED_SCHEMAS):  # by ATTACH TABLE
        await _attempt(connection, f"REVOKE ALL ON SCHEMA {schema} FROM pgmoor_owner")
    [database] = await _names(connection, "SELECT quote_ident(current_database())")
    await _attempt(connection, f"REVOKE TEMPORARY ON DATABASE {database} FROM pgmoor_nobody")  # for cached local tables
    if users := await _names(connection, _ROLE_USERS, list(ROLES)):
        return [f"Kept pgmoor's roles, which have objects or privileges in {', '.join(users)}."]
    if await rows(connection, "SELECT 1 FROM pg_roles WHERE rolname = ANY (%s) AND rolcanlogin", list(ROLES)):
        return ["Kept pgmoor's roles, because one of them can log in."]
    statement = f"DROP ROLE {', '.join(ROLES)}"
    if not await _attempt(connection, statement):
        return [f"Kept pgmoor's roles, which this role may not drop. Their administrator can run: {statement}"]
    return ["Dropped pgmoor's roles."]


async def _attempt(connection: Connection, statement: str) -> bool:
    try:
        async with connection.transaction():
            await connection.execute(statement)
    except (DependentObjectsStillExist, InsufficientPrivilege, InvalidSchemaName):
        return False
    return True
