"""The DDL of a link: the foreign table that stands for a source."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from pgmoor import pgtypes
from pgmoor.catalog.declared import Declared
from pgmoor.catalog.sources import Source
from pgmoor.lake.snapshot import Column, Snapshot
from pgmoor.query.remote import ColumnRef
from pgmoor.sql.quoting import identifier, pg_literal

Shape = Mapping[str, ColumnRef]  # by column name, in order


@dataclass(frozen=True)
class Outline:
    """All that a link takes from its source."""

    columns: tuple[Column, ...]
    comments: Mapping[str | None, str | None]  # by column name, the table's under None; empty to leave them alone

    @classmethod
    def of(cls, source: Source, snapshot: Snapshot) -> "Outline":
        columns = source.columns(snapshot)
        comments = [(None, snapshot.comment), *((column.name, column.comment) for column in columns)]
        storable = {name: (text or "").replace("\0", "") or None for name, text in comments}
        return cls(columns, storable if source.has_comments else {})


def shape_of(source: int, columns: Sequence[Column]) -> Shape:
    def collation(column: Column) -> int:
        if isinstance(column, Declared) and column.collation_oid:
            return column.collation_oid
        return pgtypes.DEFAULT_COLLATION if pgtypes.ELEMENTS.get(column.oid, column.oid) in pgtypes.STRINGS else 0

    return {each.name: ColumnRef(source, each.id, each.oid, each.typmod, collation(each)) for each in columns}


def create(table: str, source: int, shape: Shape) -> list[str]:
    """`table` is quoted and qualified. Its owner could point it at any source, so no user may own it."""
    columns = ", ".join(_definition(name, column) for name, column in shape.items())
    return [
        f"CREATE FOREIGN TABLE {table} ({columns}) SERVER pgmoor OPTIONS (schema_name 'pgmoor', table_name '{source}')",
        *_collate(table, shape),
        f"ALTER FOREIGN TABLE {table} OWNER TO pgmoor_owner",
    ]


def _collate(table: str, shape: Shape) -> list[str]:
    """By way of a procedure, since a shape knows a collation only by its OID."""
    return [
        f"CALL pgmoor.retype({pg_literal(table)}, {pg_literal(name)},"
        f" {pg_literal(pgtypes.type_sql(column.oid, column.typmod))}, {column.collation})"
        for name, column in shape.items()
        if column.collation not in (0, pgtypes.DEFAULT_COLLATION)
    ]


def revoke_defaults(table: str) -> str:
    """Takes back what default privileges gave on a new table."""
    return f"CALL pgmoor.revoke_all({pg_literal(table)})"


def comment(table: str, old: Mapping[str | None, str | None], new: Mapping[str | None, str | None]) -> list[str]:
    return [
        (f"COMMENT ON COLUMN {table}.{identifier(column)}" if column else f"COMMENT ON FOREIGN TABLE {table}")
        + f" IS {pg_literal(text or '')}"
        for column, text in new.items()
        if old.get(column) != text
    ]


def keeps_order(old: Shape, new: Shape) -> bool:
    """Whether ALTER can give the new order of columns. It adds them only at the end."""
    wanted = [column.id for column in new.values()]
    kept = [column.id for column in old.values() if column.id in wanted]
    return wanted[: len(kept)] == kept


def alter(table: str, old: Shape, new: Shape) -> list[str]:
    """Columns are matched by id, so a renamed one keeps its grants and the views over it."""
    old_names = {column.id: name for name, column in old.items()}
    new_names = {column.id: name for name, column in new.items()}
    steps = [f"DROP COLUMN {identifier(name)}" for name, column in old.items() if column.id not in new_names]
    # By way of spare names, since two columns may have swapped theirs.
    moves = [
        (identifier(name), identifier(f"pgmoor renaming {number}"), identifier(new_names[column.id]))
        for number, (name, column) in enumerate(old.items())
        if new_names.get(column.id, name) != name
    ]
    steps += [f"RENAME COLUMN {before} TO {spare}" for before, spare, _ in moves]
    steps += [f"RENAME COLUMN {spare} TO {after}" for _, spare, after in moves]
    typed = {}
    for name, column in new.items():
        if column.id not in old_names:
            typed[name] = column
            steps.append(f"ADD COLUMN {_definition(name, column)}")
        elif column != (before := old[old_names[column.id]]):
            if column != replace(before, source=column.source):  # a view forbids even a change to the same type
                typed[name] = column
                steps.append(f"ALTER COLUMN {identifier(name)} TYPE {pgtypes.type_sql(column.oid, column.typmod)}")
            steps.append(_set_option(name, column.option()))
    return [f"ALTER FOREIGN TABLE {table} {step}" for step in steps] + _collate(table, typed)


def set_option(table: str, column: str, option: str) -> str:
    return f"ALTER FOREIGN TABLE {table} {_set_option(column, option)}"


def _set_option(column: str, option: str) -> str:
    return f"ALTER COLUMN {identifier(column)} OPTIONS (SET column_name {pg_literal(option)})"


def _definition(name: str, column: ColumnRef) -> str:
    type_sql = pgtypes.type_sql(column.oid, column.typmod)
    return f"{identifier(name)} {type_sql} OPTIONS (column_name {pg_literal(column.option())})"
