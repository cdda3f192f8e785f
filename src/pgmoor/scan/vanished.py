"""This module handles a file that is vacuumed or overwritten between a snapshot and its scan."""

from collections.abc import Iterable

from pgmoor.catalog.pins import Pins
from pgmoor.errors import SqlError, SqlState

MAX_RETRIES = 3


async def moved_on(error: BaseException, pins: Pins, sources: Iterable[int]) -> bool:
    """Return whether a file was missing and a newer snapshot is now pinned. Call this only before any row is sent."""
    if not (isinstance(error, SqlError) and error.sqlstate == SqlState.UNDEFINED_FILE):
        return False
    before = {source: (await pins.snapshot(source)).version for source in sources if source not in pins.seen}
    return before != {source: (await pins.renew(source)).version for source in before}
