"""Columns whose names and types a user has fixed, whatever the source calls them."""

import json
from collections.abc import Sequence
from dataclasses import dataclass, replace

from pgmoor.catalog.connections import Pool
from pgmoor.lake.snapshot import Column


@dataclass(frozen=True)
class Declared(Column):
    collation: str | None = None  # quoted and qualified; None for the database's
    collation_oid: int = 0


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
