"""This module brings a foreign table in line with its source's columns, on a service connection.

Whoever queues behind our DDL waits as long as we do. So it asks for a table's lock only when that is about to be free.
"""

from contextlib import suppress
from enum import Enum, auto

import psycopg

from pgmoor.catalog import foreign_tables, operations
from pgmoor.catalog.foreign_tables import Outline, Shape, TableName
from pgmoor.catalog.operations import Operation
from pgmoor.catalog.pool import Connection, quieten, rows
from pgmoor.sql.quoting import identifier

_LOCK_CLASS = int.from_bytes(b"moor")
_TABLE = "SELECT relation, schema, name, pg_is_in_recovery() FROM pgmoor.links WHERE source = %s AND NOT retired"
_IS_HELD = """
SELECT 1 FROM pg_locks
WHERE relation = to_regclass(%s) AND database = (SELECT oid FROM pg_database WHERE datname = current_database())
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
MOMENT_SECONDS = 0.02  # for a reader that came just after the table was seen to be free
_TURN_SECONDS = 0.5  # for another gateway that makes the same change


class Reshaped(Enum):
    DONE = auto()
    UNCOMMITTED = auto()
    NEEDS_LOCK = auto()
    NEEDS_PRIMARY = auto()


async def _limit(connection: Connection, lock_seconds: float) -> None:
    """The second limit frees the table if this process freezes."""
    await connection.execute(
        f"SET LOCAL lock_timeout = {lock_seconds * 1000:.0f}; SET LOCAL idle_in_transaction_session_timeout = '5s'"
    )


async def reshape(connection: Connection, source: int, outline: Outline, lock_seconds: float | None) -> Reshaped:
    """Wait so long for the table's lock. With None, make only the changes that shut no reader out."""
    async with connection.transaction():
        await quieten(connection, for_transaction=True)
        await _limit(connection, _TURN_SECONDS)
        await connection.execute("SELECT pg_advisory_xact_lock(%s, %s::int)", [_LOCK_CLASS, source % 2**31])
        if not (found := await rows(connection, _TABLE, source)):
            return Reshaped.UNCOMMITTED
        relation, schema, name, on_standby = found[0]
        await _limit(connection, lock_seconds or MOMENT_SECONDS)
        if steps := await _renumbering(connection, source):
            if on_standby:
                return Reshaped.NEEDS_PRIMARY
            if lock_seconds is None:
                return Reshaped.NEEDS_LOCK
            await operations.apply(connection, steps)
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
            if on_standby:
                return Reshaped.NEEDS_PRIMARY
            if lock_seconds is None:
                return Reshaped.NEEDS_LOCK
            if not (ordered and await _alter(connection, steps)):
                await _replace(connection, relation, table, source, old, new)
        if not on_standby:
            comments = await _comments(connection, table)
            await operations.apply(connection, foreign_tables.comment(table, comments, outline.comments))
        return Reshaped.DONE


async def _renumbering(connection: Connection, source: int | None) -> list[Operation]:
    return [
        foreign_tables.change(TableName(schema, name), "set column option", name=column, option=option)
        for schema, name, column, option in await rows(connection, _RENUMBERED, source)
    ]


async def apply_impatiently(connection: Connection, step: Operation) -> None:
    """Apply a step that can be left for another time, unless its table is in use."""
    if not await rows(connection, _IS_HELD, identifier(str(step["schema"]), str(step["table"]))):
        async with connection.transaction():
            await quieten(connection, for_transaction=True)
            await _limit(connection, MOMENT_SECONDS)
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
    for step in await _renumbering(connection, None):
        with suppress(psycopg.errors.LockNotAvailable):
            await apply_impatiently(connection, step)
    for schema, name in await rows(connection, _UNUSED):
        with suppress(psycopg.errors.DependentObjectsStillExist, psycopg.errors.LockNotAvailable):
            await apply_impatiently(connection, foreign_tables.change(TableName(schema, name), "drop"))
