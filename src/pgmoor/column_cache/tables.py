"""Knows which tables are cached and which are wanted, and caches those in the background or for a query.

Cached tables are files in the cache's folder, so they share its budget, and can be evicted or cleared at any time.
"""

import asyncio
import logging
import os
import shutil
import time
import uuid
from collections.abc import AsyncIterator, Awaitable, Callable, Hashable, Mapping
from contextlib import asynccontextmanager, closing, suppress
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any, Protocol

import psutil
from psycopg.errors import LockNotAvailable

from pgmoor.catalog.follower import DORMANT_SECONDS
from pgmoor.catalog.pool import enter_background
from pgmoor.engine.jobs import CacheFile, Job, LocalInput
from pgmoor.engine.pool import Engine, ResultStream
from pgmoor.errors import SqlError, SqlState
from pgmoor.storage import cache

log = logging.getLogger(__name__)

USES_UNTIL_HOT = 2
_TICK_SECONDS = 0.2
_PATIENCE_SECONDS = 10  # how long caching waits for the engine to fall idle
_HEAD_START_SECONDS = 0.5
_RETRY_SECONDS = 600
_SOON_SECONDS = 5  # until the retry after a failure that will pass
_PASSING = (
    LockNotAvailable.sqlstate,
    SqlState.OBJECT_IN_USE,
    SqlState.OBJECT_NOT_IN_PREREQUISITE_STATE,  # it was altered meanwhile
    SqlState.TOO_MANY_CONNECTIONS,
    SqlState.SQLCLIENT_UNABLE_TO_ESTABLISH_SQLCONNECTION,
)
_UNUSED_SECONDS = 3600
_LINGER_SECONDS = 5  # of a replaced file, for the queries that are about to open it
_REST = 4  # times as long as a renewal took, before the next of the same table
_SHARE = 4  # one table may take a quarter of the cache

Columns = Mapping[Hashable, Any]  # whatever the origin needs to read each, by what makes it the same column


@dataclass
class CachedTable:
    name: str  # of its database, and of the one table in that
    path: Path
    columns: dict[Hashable, str]
    validity: Any = None  # what its origin tells its currency by
    lost_seconds: float = 0  # by queries, to its being out of date
    packed: LocalInput | None = None  # it is still a spool of these rows, and no database

    @property
    def relation(self) -> str:
        return self.name if self.packed else f"{self.name}.{self.name}"

    @property
    def file(self) -> dict[str, str]:
        """Name the file as `Job.cached` does."""
        return {self.name: str(self.path)}


# Caches a table from the job that gives its rows, its columns' names and its validity.
Store = Callable[[Job, dict[Hashable, str], Any], Awaitable[CachedTable]]
Run = Callable[[Job], Awaitable[ResultStream]]  # runs a job to its end


class Origin(Protocol):
    """An origin is a table that can be cached."""

    @property
    def kind(self) -> str: ...

    @property
    def key(self) -> Hashable: ...

    @property
    def version(self) -> object:
        """When this changes, what was cached is of no further use."""

    def estimated_bytes(self, columns: Columns) -> float: ...

    async def refresh(self, columns: Columns, old: CachedTable | None, store: Store) -> CachedTable:
        """Return the cached table to use from now on. `old` has the same columns."""


@dataclass
class _Entry:
    origin: Origin
    cached: CachedTable | None = None
    wanted: dict[Hashable, Any] = field(default_factory=dict)
    misses: int = 0
    used: float = 0
    not_before: float = 0
    backoff: float = 0  # it doubles with each failure in a row
    making: bool = False
    interrupted: bool = False  # a query was cancelled while it made the copy, perhaps by a timeout that it would meet

    def is_due(self, now: float) -> bool:
        return self.misses >= USES_UNTIL_HOT and self.not_before <= now < self.used + DORMANT_SECONDS


def _retire(cached: CachedTable) -> None:
    asyncio.get_running_loop().call_later(_LINGER_SECONDS, partial(cached.path.unlink, missing_ok=True))


def _give_up(entry: _Entry, error: Exception) -> None:
    will_pass = isinstance(error, SqlError) and error.sqlstate in _PASSING
    entry.backoff = min(max(2 * entry.backoff, _SOON_SECONDS if will_pass else _RETRY_SECONDS), _UNUSED_SECONDS)
    entry.not_before = time.monotonic() + entry.backoff
    if entry.cached and entry.cached.packed:  # queries would fail on it too
        _retire(entry.cached)
        entry.cached = None
    log.info("made no copy of hot columns: %s", error, exc_info=not isinstance(error, SqlError))


class CachedTables:
    def __init__(self, engine: Engine) -> None:
        self._engine = engine
        self._entries: dict[Hashable, _Entry] = {}
        self._untrimmed = False  # the cache has not counted a file yet
        self._root = Path(cache.configuration()[0], "objects")
        self._folder = self._root / f"copies-{os.getpid()}"

    @asynccontextmanager
    async def running(self) -> AsyncIterator[None]:
        for folder in self._root.glob("copies-*"):  # left by a server that was killed
            if folder == self._folder or not psutil.pid_exists(int(folder.name.partition("-")[2])):
                shutil.rmtree(folder, ignore_errors=True)
        task = asyncio.create_task(self._keep_up())
        try:
            yield
        finally:
            task.cancel()
            await asyncio.wait([task])
            shutil.rmtree(self._folder, ignore_errors=True)

    def find(self, origin: Origin, columns: Columns) -> CachedTable | None:
        entry = self._entries.get(origin.key)
        if not entry or not entry.cached or entry.origin.version != origin.version:
            return None
        if not columns.keys() <= entry.cached.columns.keys():
            return None
        try:
            os.utime(entry.cached.path)  # the cache evicts by this
        except OSError:
            del self._entries[origin.key]
            return None
        entry.used = time.monotonic()
        if entry.cached.packed and not entry.misses:  # it is worth decoding, but not before this query has started
            entry.misses, entry.not_before = USES_UNTIL_HOT, entry.used + _HEAD_START_SECONDS
        return entry.cached

    def origins(self) -> list[Origin]:
        """List the origins of what is cached, from the one that was used last."""
        entries = sorted(self._entries.values(), key=lambda entry: -entry.used)
        return [entry.origin for entry in entries if entry.cached]

    def idle_seconds(self, origin: Origin) -> float:
        return time.monotonic() - self._entries[origin.key].used

    def accepts(self, origin: Origin, columns: Columns) -> bool:
        """Say whether the table would fit, and has not failed to be cached lately."""
        self._notice_clearing()
        entry = self._entries.get(origin.key)
        return self._fits(origin, columns) and not (entry and not entry.cached and entry.not_before > time.monotonic())

    def _fits(self, origin: Origin, columns: Columns) -> bool:
        return origin.estimated_bytes(columns) <= cache.configuration()[1] / _SHARE

    def adopt(self, origin: Origin, columns: Columns, made: CachedTable) -> None:
        """Keep a table that a query has made in a temporary file."""
        self._notice_clearing()
        self.forget(origin.key)
        with suppress(OSError):
            if made.path.stat().st_size <= cache.configuration()[1] / _SHARE:
                os.link(made.path, path := self._folder / made.name)
                self._entries[origin.key] = _Entry(origin, replace(made, path=path), dict(columns), 0, time.monotonic())
                self._untrimmed = True

    def miss(self, origin: Origin, columns: Columns, again: bool = False) -> None:
        """A query had to read the origin. `again` is for its further reads of the same table."""
        self._notice_clearing()
        if (old := self._entries.get(origin.key)) and old.origin.version != origin.version:
            self.forget(origin.key)
        entry = self._entries.setdefault(origin.key, _Entry(origin))
        entry.origin = origin
        entry.used = time.monotonic()
        entry.wanted |= columns
        if not again:
            entry.misses += 1

    async def make(self, origin: Origin, columns: Columns, run: Run) -> None:
        """Cache the table now, as part of a query, unless that is under way or has gone badly."""
        self.miss(origin, columns, again=True)
        entry = self._entries[origin.key]
        if entry.interrupted or entry.not_before > time.monotonic():
            return
        try:
            await self._refresh(entry, run)
        except (SqlError, OSError) as error:
            if isinstance(error, SqlError) and error.sqlstate in (SqlState.QUERY_CANCELED, SqlState.ADMIN_SHUTDOWN):
                entry.interrupted = True
                raise
            _give_up(entry, error)  # the query may not read what the copy failed on

    def _notice_clearing(self) -> None:
        """Clearing the cache removes the folder. Nothing is hot after that."""
        if not self._folder.exists():
            self._entries.clear()
            with suppress(OSError):
                self._folder.mkdir(mode=0o700, parents=True)

    def forget(self, key: Hashable) -> None:
        if (entry := self._entries.pop(key, None)) and entry.cached:
            _retire(entry.cached)

    async def _keep_up(self) -> None:
        enter_background()
        waited = 0.0
        while True:
            await asyncio.sleep(_TICK_SECONDS)
            if not self._entries:
                continue
            self._notice_clearing()
            await self._trim()
            now = time.monotonic()
            for key in [key for key, entry in self._entries.items() if entry.used + _UNUSED_SECONDS < now]:
                self.forget(key)
            due = [entry for entry in self._entries.values() if entry.is_due(now)]
            waited = waited + _TICK_SECONDS if due else 0
            if waited < _PATIENCE_SECONDS and self._engine.idle_seconds < _TICK_SECONDS:
                continue
            for entry in (entry for entry in due if entry.is_due(time.monotonic())):
                try:
                    await self._refresh(entry, partial(self._engine.run, hold_back=True))
                    await self._trim()
                except Exception as error:
                    _give_up(entry, error)

    async def _trim(self) -> None:
        if self._untrimmed:
            self._untrimmed = False
            await asyncio.to_thread(cache.trim)

    async def _refresh(self, entry: _Entry, run: Run) -> None:
        if entry.making:
            return
        origin, old, columns = entry.origin, entry.cached, dict(entry.wanted)
        entry.misses = 0
        if not self._fits(origin, columns):
            return
        fits = old and old.path.exists() and columns.keys() == old.columns.keys()
        began = time.monotonic()
        store = partial(self._store, origin.kind, run)
        entry.making = True
        try:
            entry.cached = new = await origin.refresh(columns, old if fits else None, store)
        finally:
            entry.making = False
        entry.backoff = 0
        if fits and new is not old:
            entry.not_before = time.monotonic() + (time.monotonic() - began) * _REST
        if old and old.path != new.path:
            _retire(old)
        if self._entries.get(origin.key) is not entry:  # outdated while it was being made
            new.path.unlink(missing_ok=True)

    async def _store(self, kind: str, run: Run, job: Job, names: dict[Hashable, str], validity: Any) -> CachedTable:
        name = f"{kind}_copy_{uuid.uuid4().hex[:12]}"
        draft, path = self._engine.temp_dir / f"{name}.draft", self._folder / name
        try:
            with closing(await run(replace(job, output=CacheFile(name, str(draft))))):
                self._notice_clearing()
                draft.rename(path)
        finally:
            for leftover in draft.parent.glob(f"{draft.name}*"):
                leftover.unlink(missing_ok=True)
        self._untrimmed = True
        return CachedTable(name, path, names, validity)
