"""Knows which tables are cached and which are wanted, and caches those in the background.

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

from pgmoor.engine.jobs import CacheFile, Job
from pgmoor.engine.pool import Engine
from pgmoor.errors import SqlError
from pgmoor.storage import cache

log = logging.getLogger(__name__)

USES_UNTIL_HOT = 2
_TICK_SECONDS = 0.2
_PATIENCE_SECONDS = 10  # how long caching waits for the engine to fall idle
_RETRY_SECONDS = 600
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

    @property
    def file(self) -> dict[str, str]:
        """Name the file as `Job.cached` does."""
        return {self.name: str(self.path)}


# Caches a table from the job that gives its rows, its columns' names and its validity.
Store = Callable[[Job, dict[Hashable, str], Any], Awaitable[CachedTable]]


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


class CachedTables:
    def __init__(self, engine: Engine) -> None:
        self._engine = engine
        self._entries: dict[Hashable, _Entry] = {}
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
        return entry.cached

    def miss(self, origin: Origin, columns: Columns, again: bool = False) -> None:
        """A query had to read the origin. `again` is for its further reads of the same table."""
        self._notice_clearing()
        if (old := self._entries.get(origin.key)) and old.origin.version != origin.version:
            self._forget(origin.key)
        entry = self._entries.setdefault(origin.key, _Entry(origin))
        entry.origin = origin
        entry.used = time.monotonic()
        entry.wanted |= columns
        if not again:
            entry.misses += 1

    def _notice_clearing(self) -> None:
        """Clearing the cache removes the folder. Nothing is hot after that."""
        if not self._folder.exists():
            self._entries.clear()
            with suppress(OSError):
                self._folder.mkdir(mode=0o700, parents=True)

    def _forget(self, key: Hashable) -> None:
        if (entry := self._entries.pop(key, None)) and entry.cached:
            entry.cached.path.unlink(missing_ok=True)

    async def _keep_up(self) -> None:
        waited = 0.0
        while True:
            await asyncio.sleep(_TICK_SECONDS)
            if not self._entries:
                continue
            self._notice_clearing()
            now = time.monotonic()
            for key in [key for key, entry in self._entries.items() if entry.used + _UNUSED_SECONDS < now]:
                self._forget(key)
            due = [e for e in self._entries.values() if e.misses >= USES_UNTIL_HOT and e.not_before <= now]
            waited = waited + _TICK_SECONDS if due else 0
            if waited < _PATIENCE_SECONDS and self._engine.idle_seconds < _TICK_SECONDS:
                continue
            for entry in due:
                try:
                    await self._refresh(entry)
                except Exception as error:
                    entry.not_before = time.monotonic() + _RETRY_SECONDS
                    log.info("made no copy of hot columns: %s", error, exc_info=not isinstance(error, SqlError))

    async def _refresh(self, entry: _Entry) -> None:
        origin, old, columns = entry.origin, entry.cached, dict(entry.wanted)
        entry.misses = 0
        if origin.estimated_bytes(columns) > cache.configuration()[1] / _SHARE:
            return
        fits = old and old.path.exists() and columns.keys() == old.columns.keys()
        began = time.monotonic()
        entry.cached = new = await origin.refresh(columns, old if fits else None, partial(self._store, origin.kind))
        if fits and new is not old:
            entry.not_before = time.monotonic() + (time.monotonic() - began) * _REST
        if old and old.path != new.path:
            asyncio.get_running_loop().call_later(_LINGER_SECONDS, partial(old.path.unlink, missing_ok=True))
        if self._entries.get(origin.key) is not entry:  # outdated while it was being made
            new.path.unlink(missing_ok=True)

    async def _store(self, kind: str, job: Job, names: dict[Hashable, str], validity: Any) -> CachedTable:
        name = f"{kind}_copy_{uuid.uuid4().hex[:12]}"
        draft, path = self._engine.temp_dir / f"{name}.draft", self._folder / name
        try:
            with closing(await self._engine.run(replace(job, output=CacheFile(name, str(draft))), hold_back=True)):
                self._notice_clearing()
                draft.rename(path)
        finally:
            for leftover in draft.parent.glob(f"{draft.name}*"):
                leftover.unlink()
        await asyncio.to_thread(cache.trim)
        return CachedTable(name, path, names, validity)
