"""This module builds the operations that create and alter the foreign table of a source."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

from pgmoor import pgtypes
from pgmoor.catalog.declared import Declared
from pgmoor.catalog.operations import Operation, operation
from pgmoor.catalog.sources import Source
from pgmoor.lake.plain.formats import is_plain
from pgmoor.lake.snapshot import Column, Snapshot
from pgmoor.query.remote import ColumnRef
from pgmoor.sql.quoting import identifier, pg_literal

Shape = Mapping[str, ColumnRef]  # by column name, in order
Comments = Mapping[str | None, str | None]  # by column name, the table's under None


class TableName(NamedTuple):
    schema: str
    name: str

    @property
    def sql(self) -> str:
        return identifier(self.schema, self.name)


@dataclass(frozen=True)
class Outline:
    """An `Outline` holds all that a foreign table takes from its source."""

    columns: tuple[Column, ...]
    comments: Comments  # empty to leave them alone

    @classmethod
    def of(cls, source: Source, snapshot: Snapshot) -> "Outline":
        columns = source.columns(snapshot)
        if is_plain(source.format):  # it has no comments, so the table's are a superuser's
            return cls(columns, {})
        comments = [(None, snapshot.comment), *((column.name, column.comment) for column in columns)]
        return cls(columns, {name: (text or "").replace("\0", "") or None for name, text in comments})


def shape_of(source: int, columns: Sequence[Column], present: Shape | None = None) -> Shape:
    """Only the `present` shape knows its enums' types. Such a column stays away once DROP TYPE has taken it."""
    enums = {ref.id: ref.enum for ref in (present or {}).values()}
    shape = {}
    for column in columns:
        is_text = pgtypes.ELEMENTS.get(column.oid, column.oid) in pgtypes.STRINGS
        collation = pgtypes.DEFAULT_COLLATION if is_text else 0
        enum = 0
        if isinstance(column, Declared):
            collation = column.collation_oid or collation
            enum = column.enum if present is None else enums.get(column.id, 0)
        if enum or column.oid != pgtypes.ANYENUM:
            shape[column.name] = ColumnRef(source, column.id, column.oid, column.typmod, collation, enum)
    return shape


def present_shape(attributes: Iterable[Sequence[Any]]) -> Shape:
    """Build a shape from each column's name, column_name option and type."""
    return {
        name: replace(ref, enum=int(type_oid)) if ref.oid == pgtypes.ANYENUM else ref
        for name, option, type_oid in attributes
        if (ref := ColumnRef.parse(option))
    }


def change(table: TableName, verb: str, **arguments: object) -> Operation:
    """operations.sql has the verbs, in pgmoor.change_link."""
    return operation("link", verb, schema=table.schema, table=table.name, **arguments)


def create(table: TableName, source: int, shape: Shape) -> Operation:
    return change(table, "create", source=source, columns=[_described(name, column) for name, column in shape.items()])


def revoke_defaults(table: TableName) -> str:
    """Return SQL that takes back what default privileges gave on a new table."""
    return f"CALL pgmoor.revoke_all({pg_literal(table.sql)})"


def comment(table: TableName, old: Comments, new: Comments) -> list[Operation]:
    return [
        change(table, "comment on column" if column else "comment", name=column, comment=text)
        for column, text in new.items()
        if old.get(column) != text
    ]


def keeps_order(old: Shape, new: Shape) -> bool:
    """Return whether ALTER can give the new order of columns. It adds them only at the end."""
    wanted = [column.id for column in new.values()]
    kept = [column.id for column in old.values() if column.id in wanted]
    return wanted[: len(kept)] == kept


def alter(table: TableName, old: Shape, new: Shape) -> list[Operation]:
    """Columns are matched by id, so a renamed one keeps its grants and the views over it."""
    old_names = {column.id: name for name, column in old.items()}
    new_names = {column.id: name for name, column in new.items()}
    steps = [change(table, "drop column", name=name) for name, column in old.items() if column.id not in new_names]
    # By way of spare names, since two columns may have swapped theirs.
    moves = []
    for number, (name, column) in enumerate(old.items()):
        if new_names.get(column.id, name) != name:
            moves.append((name, f"pgmoor renaming {number}", new_names[column.id]))
    steps += [change(table, "rename column", name=before, new_name=spare) for before, spare, _ in moves]
    steps += [change(table, "rename column", name=spare, new_name=after) for _, spare, after in moves]
    for name, column in new.items():
        if column.id not in old_names:
            steps.append(change(table, "add column", **_described(name, column)))
        elif column != (before := old[old_names[column.id]]):
            if column != replace(before, source=column.source):  # a view forbids even a change to the same type
                steps.append(change(table, "set column type", **_described(name, column)))
            steps.append(change(table, "set column option", name=name, option=column.option()))
    return steps


def _described(name: str, column: ColumnRef) -> dict[str, object]:
    data_type = {"type": column.enum or column.oid, "typmod": column.typmod, "collation": column.collation}
    return {"name": name, **data_type, "option": column.option()}
