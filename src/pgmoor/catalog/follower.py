"""A `Follower` keeps foreign tables in line with their sources, also for connections that bypass the gateway.

It polls a source only for a while after this gateway has read it. Any later read finds the source as it is then.
"""

import asyncio
import logging
import math
import time
from collections.abc import Set
from dataclasses import dataclass, field

from pgmoor.catalog.alignment import Alignment
from pgmoor.catalog.foreign_tables import Outline
from pgmoor.catalog.pool import Pool
from pgmoor.catalog.sources import Sources
from pgmoor.errors import SqlError
from pgmoor.lake.snapshot import Snapshot

log = logging.getLogger(__name__)

SHORTEST_PAUSE = 3.0  # seconds between polls, for a table in use
DORMANT_SECONDS = 300.0  # after its last use, from when a source is left alone
_LONGEST_BACKOFF = 300.0
_IDLE_PER_PAUSE = 20
_PAUSE_PER_READ = 20  # so that a table which is slow to list is being listed for a twentieth of the time at most
_MAX_POLLS = 2  # they share threads with queries


@dataclass
class _State:
    alignment: Alignment
    source: Outline | None = None  # what the source last looked like
    known: float = field(default_factory=time.monotonic)
    used: float = -math.inf
    checked: float = field(default_factory=time.monotonic)
    read_seconds: float = 0  # that the last poll took
    read_backoff: float = 0
    align_backoff: float = 0
    align_after: float = 0

    @property
    def due(self) -> float:
        idle_pause = (self.checked - self.used) / _IDLE_PER_PAUSE
        return self.checked + max(SHORTEST_PAUSE, idle_pause, self.read_seconds * _PAUSE_PER_READ, self.read_backoff)

    def is_due(self, now: float) -> bool:
        return self.due <= now < self.used + DORMANT_SECONDS

    def is_behind(self, now: float) -> bool:
        return self.source is not None and self.align_after <= now and self.source != self.alignment.table


def _doubled(backoff: float) -> float:
    return min(2 * (backoff or SHORTEST_PAUSE), _LONGEST_BACKOFF)


class Follower:
    def __init__(self, service: Pool, sources: Sources) -> None:
        self._service = service
        self._sources = sources
        self._states: dict[int, _State] = {}
        self._polling: set[int] = set()
        self._aligning: asyncio.Task[None] | None = None

    def _state(self, source_id: int) -> _State:
        if source_id not in self._states:
            self._states[source_id] = _State(Alignment(self._service, source_id))
        return self._states[source_id]

    def start(self, source_id: int, outline: Outline) -> None:
        self._states[source_id] = _State(Alignment(self._service, source_id, outline), outline)
        self.touch(source_id)

    def forget(self) -> None:
        """Look at every foreign table again before relying on its columns."""
        for source_id, state in self._states.items():
            state.alignment, state.source = Alignment(self._service, source_id), None

    def outline(self, source_id: int) -> Outline | None:
        return self._state(source_id).alignment.table

    def idle_seconds(self, source_id: int) -> float:
        state = self._state(source_id)
        return time.monotonic() - max(state.used, state.known)

    def touch(self, source_id: int) -> None:
        self._state(source_id).used = time.monotonic()

    async def read(self, source_id: int) -> Snapshot:
        """Read the source as it is now, for a query. That saves a poll."""
        self.touch(source_id)
        return await self._read(source_id)

    async def _read(self, source_id: int) -> Snapshot:
        snapshot = await self._sources.read(source_id)
        source, _ = await self._sources.get(source_id)
        if source.is_followed:
            state = self._state(source_id)
            state.source = Outline.of(source, snapshot)
            state.checked, state.read_backoff = time.monotonic(), 0
        return snapshot

    async def align(self, source_id: int, outline: Outline, backend_pid: int = 0) -> None:
        await self._state(source_id).alignment.reach(outline, backend_pid)

    def poll(self, live: Set[int], tasks: asyncio.TaskGroup) -> None:
        """Start on the sources that are due, and on those whose foreign tables a read has found to be behind."""
        self._states = {source_id: self._state(source_id) for source_id in live}
        now = time.monotonic()
        due = [key for key, state in self._states.items() if state.is_due(now) and key not in self._polling]
        if queue := sorted(due, key=lambda key: -self._states[key].due):
            for _ in range(_MAX_POLLS - len(self._polling)):
                tasks.create_task(self._work_through(queue))
        # This has a task of its own, so that it never waits for a slow store.
        behind = [key for key, state in self._states.items() if state.is_behind(now)]
        if behind and (not self._aligning or self._aligning.done()):
            self._aligning = tasks.create_task(self._catch_up(*behind))

    async def _work_through(self, queue: list[int]) -> None:
        while queue:
            state = self._states.get(source_id := queue.pop())
            if state and source_id not in self._polling and state.is_due(time.monotonic()):
                self._polling.add(source_id)
                try:
                    await self._poll(source_id, state)
                    await self._catch_up(source_id)
                finally:
                    self._polling.discard(source_id)

    async def _poll(self, source_id: int, state: _State) -> None:
        state.checked = began = time.monotonic()
        try:
            source, _ = await self._sources.get(source_id)
            if source.is_followed:
                await self._read(source_id)
        except Exception as error:
            state.read_backoff = _doubled(state.read_backoff)
            _report(source_id, error)
        state.read_seconds = time.monotonic() - began

    async def _catch_up(self, *source_ids: int) -> None:
        for source_id in source_ids:
            state = self._states.get(source_id)
            if state and state.source and state.is_behind(time.monotonic()):
                try:
                    await self.align(source_id, state.source)
                    state.align_backoff = 0
                except Exception as error:
                    state.align_backoff = _doubled(state.align_backoff)
                    state.align_after = time.monotonic() + state.align_backoff
                    _report(source_id, error)


def _report(source_id: int, error: Exception) -> None:
    if not isinstance(error, SqlError):  # the next query of the table reports that
        log.error("could not follow source %d", source_id, exc_info=error)
