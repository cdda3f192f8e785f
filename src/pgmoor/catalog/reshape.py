"""This module brings a foreign table in line with its source's columns, on a service connection."""

from contextlib import suppress

import psycopg

from pgmoor.catalog import foreign_tables, operations
from pgmoor.catalog.foreign_tables import Outline, Shape, TableName
from pgmoor.catalog.operations import Operation
from pgmoor.catalog.pool import Connection, rows
from pgmoor.sql.quoting import identifier

_LOCK_CLASS = int.from_bytes(b"moor")
_TABLE = """
SELECT relation, schema, name, EXISTS (SELECT FROM pg_locks k WHERE k.relation = l.relation AND k.pid = %s)
FROM pgmoor.links l WHERE source = %s AND NOT retired
"""
_COLUMNS = """
SELECT attname, option_value, atttypid FROM pg_attribute, pg_options_to_table(attfdwoptions)
WHERE attrelid = %s AND NOT attisdropped AND option_name = 'column_name' ORDER BY attnum
"""
_GRANTS = """
SELECT attname, privilege_type, CASE grantee WHEN 0 THEN 'PUBLIC' ELSE grantee::regrole::text END, is_grantable
FROM (SELECT NULL::name, relacl FROM pg_class WHERE oid = %(table)s
      UNION ALL
      SELECT attname, attacl FROM pg_attribute WHERE attrelid = %(table)s AND NOT attisdropped) AS acls (attname, acl),
     aclexplode(acl)
"""
_COMMENTS = """
SELECT attname, description FROM pg_description LEFT JOIN pg_attribute ON attrelid = objoid AND attnum = objsubid
WHERE classoid = 'pg_class'::regclass AND objoid = %s::regclass
"""
_UNUSED = """
SELECT schema, name FROM pgmoor.links
WHERE retired AND NOT EXISTS (
    SELECT FROM pg_depend WHERE refclassid = 'pg_class'::regclass AND refobjid = relation AND deptype = 'n')
"""
# A column's option ends with its collation's OID, which a restore may change.
_RENUMBERED = """
SELECT schema, name, attname, regexp_replace(option_value, '[0-9]+$', attcollation::text)
FROM pgmoor.links JOIN pg_attribute ON attrelid = relation, pg_options_to_table(attfdwoptions)
WHERE source = coalesce(%s, source) AND NOT attisdropped AND option_name = 'column_name'
  AND substring(option_value, ':([0-9]+)$') NOT IN ('0', '100', attcollation::text)
"""
# Whoever queues behind our DDL waits as long as we do.
IMPATIENT = "SET LOCAL lock_timeout = '500ms'"


async def reshape(connection: Connection, source: int, outline: Outline, backend_pid: int) -> bool:
    """Return whether the table is now in line. It is left alone if uncommitted, or in use by the waiting backend."""
    async with connection.transaction():
        await connection.execute(IMPATIENT)
        await connection.execute("SELECT pg_advisory_xact_lock(%s, %s::int)", [_LOCK_CLASS, source % 2**31])
        if not (found := await rows(connection, _TABLE, backend_pid, source)):
            return False
        relation, schema, name, in_use = found[0]
        if not in_use:
            await _renumber_collations(connection, source)
        old = foreign_tables.present_shape(await rows(connection, _COLUMNS, relation))
        # A column that cannot be read for now has no type to go by.
        unreadable = {column.id for column in outline.columns if column.problem}
        kept = {ref.id: ref for ref in old.values() if ref.id in unreadable}
        wanted = foreign_tables.shape_of(source, outline.columns, old)
        new = {column: kept.get(ref.id, ref) for column, ref in wanted.items()}
        table = TableName(schema, name)
        steps = foreign_tables.alter(table, old, new)
        ordered = foreign_tables.keeps_order(old, new)
        if steps or not ordered:
            if in_use:
                return False
            if not (ordered and await _alter(connection, steps)):
                await _replace(connection, relation, table, source, old, new)
        comments = await _comments(connection, table)
        await operations.apply(connection, foreign_tables.comment(table, comments, outline.comments))
        return True


async def _renumber_collations(connection: Connection, source: int | None) -> None:
    for schema, name, column, option in await rows(connection, _RENUMBERED, source):
        step = foreign_tables.change(TableName(schema, name), "set column option", name=column, option=option)
        await apply_impatiently(connection, step)


async def apply_impatiently(connection: Connection, step: Operation) -> None:
    async with connection.transaction():
        await connection.execute(IMPATIENT)
        await operations.apply(connection, [step])


async def _alter(connection: Connection, steps: list[Operation]) -> bool:
    """Return False if a view is in the way."""
    try:
        async with connection.transaction():
            await operations.apply(connection, steps)
    except (psycopg.errors.DependentObjectsStillExist, psycopg.errors.FeatureNotSupported):
        return False
    return True


async def _comments(connection: Connection, table: TableName) -> dict[str | None, str | None]:
    return {column: text async for column, text in await connection.execute(_COMMENTS, [table.sql])}


async def _replace(
    connection: Connection, relation: int, table: TableName, source: int, old: Shape, new: Shape
) -> None:
    """Views keep the old table, in pgmoor_retired. It still serves every column that the source still has."""
    retired = TableName(table.schema, f"link_{source}_{relation}")
    old_comments = await _comments(connection, table)
    swap = [
        foreign_tables.change(table, "rename", new_name=retired.name),
        foreign_tables.change(retired, "set schema", new_name="pgmoor_retired"),
        foreign_tables.create(table, source, new),
    ]
    await operations.apply(connection, swap)
    # The new table must not gain default privileges that were revoked from the old one.
    steps = [foreign_tables.revoke_defaults(table)]

    new_names = {ref.id: column for column, ref in new.items()}
    survivors = {column: new_names[ref.id] for column, ref in old.items() if ref.id in new_names}
    async for column, privilege, grantee, grantable in await connection.execute(_GRANTS, {"table": relation}):
        if column is None or column in survivors:
            scope = f"({identifier(survivors[column])})" if column else ""
            option = " WITH GRANT OPTION" if grantable else ""
            steps.append(f"GRANT {privilege} {scope} ON {table.sql} TO {grantee}{option}")
    comments = {new_name: old_comments.get(old_name) for old_name, new_name in [(None, None), *survivors.items()]}
    await connection.execute("; ".join(steps))
    await operations.apply(connection, foreign_tables.comment(table, {}, comments))


async def drop_unused(connection: Connection) -> None:
    """Drop the retired tables whose last view has gone, and mend those tables that follow no source."""
    with suppress(psycopg.errors.LockNotAvailable):
        await _renumber_collations(connection, None)
    for schema, name in await rows(connection, _UNUSED):
        with suppress(psycopg.errors.DependentObjectsStillExist, psycopg.errors.LockNotAvailable):
            await apply_impatiently(connection, foreign_tables.change(TableName(schema, name), "drop"))
