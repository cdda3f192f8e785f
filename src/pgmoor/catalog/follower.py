"""A `Follower` keeps foreign tables in line with their sources, also for connections that bypass the gateway."""

import asyncio
import logging
import time
from collections import defaultdict
from collections.abc import Set
from contextlib import suppress
from dataclasses import dataclass, field

from pgmoor.catalog.foreign_tables import Outline
from pgmoor.catalog.pool import Pool
from pgmoor.catalog.reshape import reshape
from pgmoor.catalog.sources import Sources
from pgmoor.errors import SqlError
from pgmoor.lake.snapshot import Snapshot

log = logging.getLogger(__name__)

SHORTEST_PAUSE, LONGEST_PAUSE = 3.0, 30.0  # seconds between polls, for a table in use and for one long idle
_IDLE_PER_PAUSE = 20
_PAUSE_PER_READ = 20  # so that a table which is slow to list is being listed for a twentieth of the time at most
_MAX_POLLS = 2  # they share threads with queries


@dataclass
class _State:
    table: Outline | None = None  # what the foreign table is known to look like
    source: Outline | None = None  # what the source last looked like
    used: float = field(default_factory=time.monotonic)
    checked: float = field(default_factory=time.monotonic)
    least_pause: float = SHORTEST_PAUSE

    @property
    def due(self) -> float:
        return self.checked + max(self.least_pause, min((self.checked - self.used) / _IDLE_PER_PAUSE, LONGEST_PAUSE))


class Follower:
    def __init__(self, service: Pool, sources: Sources) -> None:
        self._service = service
        self._sources = sources
        self._states: defaultdict[int, _State] = defaultdict(_State)
        self._polling: set[int] = set()

    def start(self, source_id: int, outline: Outline) -> None:
        self._states[source_id] = _State(outline, outline)

    def forget(self) -> None:
        """Look at every foreign table again before relying on its columns."""
        for state in self._states.values():
            state.table = state.source = None

    def outline(self, source_id: int) -> Outline | None:
        return self._states[source_id].table

    def idle_seconds(self, source_id: int) -> float:
        return time.monotonic() - self._states[source_id].used

    def touch(self, source_id: int) -> None:
        self._states[source_id].used = time.monotonic()

    async def read(self, source_id: int) -> Snapshot:
        """Read the source as it is now, for a query. That saves a poll."""
        self.touch(source_id)
        return await self._read(source_id)

    async def _read(self, source_id: int) -> Snapshot:
        snapshot = await self._sources.read(source_id)
        source, _ = await self._sources.get(source_id)
        if source.is_followed:
            state = self._states[source_id]
            state.source = Outline.of(source, snapshot)
            state.checked = time.monotonic()
        return snapshot

    async def align(self, source_id: int, outline: Outline, backend_pid: int = 0) -> None:
        state = self._states[source_id]
        if state.table != outline:
            async with self._service.borrow() as connection:
                if await reshape(connection, source_id, outline, backend_pid):
                    state.table = outline

    def poll(self, live: Set[int], tasks: asyncio.TaskGroup) -> None:
        """Start on the sources that are due, and on those whose foreign tables a scan has found to be behind."""
        self._states = defaultdict(_State, {source_id: self._states[source_id] for source_id in live})
        now = time.monotonic()
        due = [key for key, state in self._states.items() if state.due <= now or state.table != state.source]
        queue = sorted(set(due) - self._polling, key=lambda key: self._states[key].due)[::-1]
        if queue:
            for _ in range(_MAX_POLLS - len(self._polling)):
                tasks.create_task(self._work_through(queue))

    async def _work_through(self, queue: list[int]) -> None:
        while queue:
            if (source_id := queue.pop()) in self._polling or source_id not in self._states:
                continue
            self._polling.add(source_id)
            try:
                await self._poll(source_id, self._states[source_id])
            except Exception:
                log.exception("could not follow source %d", source_id)
            finally:
                self._polling.discard(source_id)

    async def _poll(self, source_id: int, state: _State) -> None:
        with suppress(SqlError):  # the next query of the table reports it
            began = time.monotonic()
            if state.due <= began:
                state.checked = began
                state.least_pause = LONGEST_PAUSE  # which remains if the read fails
                source, _ = await self._sources.get(source_id)
                if not source.is_followed:
                    return
                await self._read(source_id)
                state.least_pause = max(SHORTEST_PAUSE, (time.monotonic() - began) * _PAUSE_PER_READ)
            if state.source:
                await self.align(source_id, state.source)
