"""Says which local tables show the caller all their rows, so that it may read a copy that other roles read too.

PostgreSQL's planner is asked on every run. It applies the policies as they are now, for the roles that the caller has
now, whatever the transaction's snapshot shows of the catalog.
"""

import json
from collections.abc import Mapping

from pgmoor.column_cache.extents import Extent, Fetch, busy_tables
from pgmoor.pgtypes import FIRST_USER_OID
from pgmoor.query.objects import Table

_MAX_PARTITIONS = 256  # a page is checked in every one
# A scan of an index or of a range could have taken a policy's condition over.
_UNCONDITIONAL = ("Seq Scan", "Append", "Gather")


async def shows_every_row(table: Table, heaps: int, fetch: Fetch) -> bool:
    """A policy can show in the plan only as a partition that is missing, so each of the `heaps` must be there."""
    if table.plain:  # the check of the caller's rights has seen to that
        return True
    ((text,),) = await fetch(f"EXPLAIN (FORMAT JSON, COSTS OFF) SELECT ctid FROM {table.sql}")
    nodes = [json.loads(text or "")[0]["Plan"]]
    for node in nodes:
        nodes += node.get("Plans", ())
    scans = sum(node["Node Type"] == "Seq Scan" for node in nodes)
    return scans == heaps and all(node["Node Type"] in _UNCONDITIONAL and "Filter" not in node for node in nodes)


def may_be_copied(table: Table, extent: Extent) -> bool:
    if table.plain:
        return True
    is_usual = extent.permanent and not table.inherited and len(extent.heaps) <= _MAX_PARTITIONS
    return is_usual and extent.selectable and table.oid >= FIRST_USER_OID


async def copyable(extents: Mapping[Table, Extent], fetch: Fetch) -> frozenset[int]:
    """Return the OIDs of the tables whose copies the caller, who holds their locks, may read."""
    heaps = {table: len(extent.heaps) for table, extent in extents.items() if may_be_copied(table, extent)}
    busy = await busy_tables(heaps, fetch)
    heaps = {table: count for table, count in heaps.items() if table.oid not in busy}
    return frozenset([table.oid for table, count in heaps.items() if await shows_every_row(table, count, fetch)])
