"""The scan endpoint cannot see a session's settings, so the gateway tells it the one that changes a scan's values."""

from collections.abc import Iterable

from pgmoor import pgtypes
from pgmoor.backend.caller import Caller
from pgmoor.catalog.catalog import Catalog
from pgmoor.wire.state import ABORTED


async def prepare_scans(caller: Caller, catalog: Catalog, sources: Iterable[int]) -> None:
    """Call this before PostgreSQL runs a statement that reads these sources."""
    outlines = catalog.outlines(sources).values()
    has_arrays = any(not each or any(column.oid in pgtypes.ELEMENTS for column in each.columns) for each in outlines)
    if has_arrays and caller.state.status != ABORTED:
        catalog.pins(caller.pid).array_nulls = await caller.fetch("SHOW array_nulls", keep=True) == [("on",)]
