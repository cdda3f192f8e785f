"""This module keeps each source's lineage in PostgreSQL, as a table may be created again while no gateway runs."""

from collections.abc import Awaitable, Callable, Sequence

from pgmoor.catalog.pool import Pool
from pgmoor.lake.lineage import Lineage
from pgmoor.query.remote import ColumnRef

_STORED = "SELECT lineage, column_ids FROM pgmoor.sources WHERE id = %s"
_UPDATE = "UPDATE pgmoor.sources SET lineage = %s WHERE id = %s AND lineage IS NOT DISTINCT FROM %s RETURNING id"
_COLUMNS = """
SELECT retired, attname, option_value
FROM pgmoor.links JOIN pg_attribute ON attrelid = relation, pg_options_to_table(attfdwoptions)
WHERE source = %s AND NOT attisdropped AND option_name = 'column_name' ORDER BY relation, attnum
"""


async def advance(service: Pool, source_id: int, step: Callable[[Lineage], Awaitable[Lineage]]) -> Lineage:
    """Take one step from the stored lineage, and store the result. Another gateway may have got there first."""
    while True:
        rows = await service.fetch(_STORED, source_id)
        stored, listed = rows[0] if rows else (None, None)
        old = Lineage.unpack(stored) if stored else await _from_foreign_tables(service, source_id, listed or ())
        new = await step(old)
        if not rows or new.pack() == stored or await service.fetch(_UPDATE, new.pack(), source_id, stored):
            return new


async def _from_foreign_tables(service: Pool, source_id: int, listed: Sequence[str]) -> Lineage:
    """Work out the lineage of a source from schema version 2. Its column list may hold ids whose names are lost."""
    present: dict[str, str] = {}
    former = dict.fromkeys(listed, "")
    for retired, name, option in await service.fetch(_COLUMNS, source_id):
        if column := ColumnRef.parse(option):
            (former if retired else present)[column.id] = name
    return Lineage.of(present, former)
