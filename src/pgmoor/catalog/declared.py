"""This module handles columns whose names and types a user has fixed, whatever the source calls them."""

import json
from collections.abc import Sequence
from dataclasses import dataclass, replace

from pgmoor import pgtypes
from pgmoor.catalog.pool import Pool
from pgmoor.lake.declared.given import Given
from pgmoor.lake.snapshot import Column, Snapshot
from pgmoor.query.remote import ColumnRef

_ENUMS = """
SELECT option_value, atttypid FROM pgmoor.links JOIN pg_attribute ON attrelid = relation,
       pg_options_to_table(attfdwoptions)
WHERE source = %s AND NOT retired AND NOT attisdropped AND option_name = 'column_name'
"""


@dataclass(frozen=True)
class Declared(Given):
    collation: str | None = None  # quoted and qualified; None for the database's
    collation_oid: int = 0
    enum: int = 0  # for ANYENUM, the type. It is not stored: the table's column follows a rename and a restore.


def listed(ids: Sequence[str], declared: Sequence[Declared], snapshot: Snapshot) -> tuple[Column, ...]:
    """Return the columns of a column list. Those without a declaration follow the source."""
    fixed = {column.id: column for column in declared}
    columns: list[Column] = []
    for id in ids:
        found = snapshot.by_id.get(id)
        if id in fixed:
            columns.append(replace(fixed[id], comment=found.comment if found else None))
        elif found and all(found.name != column.name for column in declared):
            columns.append(found)
    return tuple(columns)


async def with_enums(service: Pool, source_id: int, columns: Sequence[Declared]) -> tuple[Declared, ...]:
    """Return the columns with the enum types that the source's foreign table has now."""
    if all(column.oid != pgtypes.ANYENUM for column in columns):
        return tuple(columns)
    types = {ref.id: oid for option, oid in await service.fetch(_ENUMS, source_id) if (ref := ColumnRef.parse(option))}
    return tuple(replace(c, enum=types.get(c.id, 0)) if c.oid == pgtypes.ANYENUM else c for c in columns)


def pack(columns: Sequence[Declared] | None) -> str | None:
    """A collation is kept by name, since a restore may give it another OID."""
    return json.dumps([(c.id, c.name, c.oid, c.typmod, c.collation) for c in columns]) if columns else None


async def unpack(service: Pool, text: str | None) -> tuple[Declared, ...] | None:
    columns = []
    for id, name, oid, typmod, collation in json.loads(text or "[]"):
        column = Declared(id, name, oid, typmod, collation=collation)
        if collation:
            [(found,)] = await service.fetch("SELECT to_regcollation(%s)::oid", collation)
            column = replace(column, collation_oid=found or 0)
        columns.append(column)
    return tuple(columns) or None
