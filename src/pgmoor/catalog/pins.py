"""`Pins` holds the lake snapshots that a statement reads, or a transaction that keeps one snapshot throughout."""

import time
from collections.abc import Awaitable, Callable, Iterable, Sequence

from pgmoor.catalog.sources import Sources
from pgmoor.errors import SqlError, SqlState
from pgmoor.lake.snapshot import Snapshot

MAX_RETRIES = 3  # of a statement whose files keep vanishing
_JUST_SECONDS = 1.0


class Pins:
    """The gateway and the scan endpoint share these, and so read the same files.

    A pin moves to a newer snapshot only if its files are gone, and never once rows have been read from it.

    A cursor's scan may first reach the endpoint under a later statement. But postgres_fdw numbers a transaction's scans
    as their statements start, and names its own cursors c1, c2, ... after that, so the number tells whose scan it is.
    """

    def __init__(self, sources: Sources, read: Callable[[int], Awaitable[Snapshot]], backend_pid: int) -> None:
        self.backend_pid = backend_pid
        self.transaction: str | None = None  # the identity of the one that they serve, once a gateway knows it
        self.used = False  # some snapshot has been asked for
        self.seen: frozenset[int] = frozenset()  # the sources whose rows have been read
        self.array_nulls = True  # the session's setting, as far as is known
        self.began_scanning = False  # postgres_fdw began its transaction at the endpoint while these were current
        self.newest_scan = 0  # the number of the last scan of pgmoor.fragments under them
        self.last_scan: int | None = None  # no scan that their statement started has a higher number
        self.earlier: Sequence[Pins] = ()  # those of open cursors, each with its `last_scan`
        self.finishing: Sequence[Pins] = ()  # those of the cursors that COMMIT is running to their ends
        self._sources = sources
        self._read = read
        self._snapshots: dict[int, Snapshot] = {}
        self._checked: dict[int, float] = {}  # when each was read or found readable, until a scan relies on that
        self._overwritten: set[int] = set()

    def note_scan(self, cursor: str) -> None:
        self.newest_scan = _number(cursor)

    def of_scan(self, cursor: str, sources: Sequence[int]) -> "Pins":
        """Return the pins of the statement that started the scan for which postgres_fdw declares this cursor."""
        if later := [pins for pins in self.earlier if 0 < _number(cursor) <= (pins.last_scan or 0)]:
            return min(later, key=lambda pins: pins.last_scan or 0)
        # A function has started it, and nothing shows which cursor has called that.
        callers = [pins for pins in self.finishing if not pins._snapshots.keys().isdisjoint(sources)]
        for source in sources:
            if len({pins._snapshots[source].version for pins in callers if source in pins._snapshots}) > 1:
                message = "a function reads an attached table for cursors WITH HOLD that began on different snapshots"
                hint = "Declare each in a transaction of its own, or use REPEATABLE READ."
                raise SqlError(SqlState.SERIALIZATION_FAILURE, message, hint)
        return callers[0] if callers else self

    async def snapshot(self, source_id: int) -> Snapshot:
        self.used = True
        if source_id in self._overwritten:
            message = "files of an attached table were overwritten or removed after this transaction read them"
            raise SqlError(SqlState.SERIALIZATION_FAILURE, message, "Run the transaction again.")
        if source_id not in self._snapshots:
            self._snapshots.setdefault(source_id, await self._read(source_id))
            self._checked[source_id] = time.monotonic()
        return self._snapshots[source_id]

    def held(self) -> dict[int, Snapshot | None]:
        """Return the snapshots by source, with None for one whose files went after they had been read."""
        return {**self._snapshots, **dict.fromkeys(self._overwritten)}

    async def readable_snapshot(self, source_id: int) -> Snapshot:
        """Check the pin at the start of a statement, since a pinned file's statistics lie once it is overwritten."""
        if old := self._snapshots.get(source_id):
            if not await self._sources.outlives(source_id, old):
                return await self.renew(source_id)
            self._checked[source_id] = time.monotonic()
        return await self.snapshot(source_id)

    async def renew(self, source_id: int) -> Snapshot:
        """Pin the source afresh, because a file of the pinned snapshot has turned out to be gone."""
        if source_id in self.seen:
            self._overwritten.add(source_id)
        self._snapshots.pop(source_id, None)
        return await self.snapshot(source_id)

    async def scan_snapshot(self, source_id: int) -> Snapshot:
        """Act as readable_snapshot, but spare the request if the gateway or the planner has just made it."""
        just_checked = time.monotonic() < self._checked.get(source_id, -_JUST_SECONDS) + _JUST_SECONDS
        snapshot = await (self.snapshot if just_checked else self.readable_snapshot)(source_id)
        self._checked.pop(source_id, None)
        return snapshot


def _number(cursor: str) -> int:
    return int(cursor[1:]) if cursor[1:].isdecimal() else 0


async def moved_on(error: BaseException, pins: Pins, sources: Iterable[int]) -> bool:
    """Return whether a file was missing and a newer snapshot is now pinned. Call this only before any row is sent."""
    if not (isinstance(error, SqlError) and error.sqlstate == SqlState.UNDEFINED_FILE):
        return False
    before = {source: (await pins.snapshot(source)).version for source in sources if source not in pins.seen}
    return before != {source: (await pins.renew(source)).version for source in before}
