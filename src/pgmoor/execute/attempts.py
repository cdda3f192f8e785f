"""Decides what follows a failed attempt at a query.

DuckDB's errors are never the last word: a query that fails there before its first row is tried more carefully, and then
left to PostgreSQL, which gives the right rows or its own error.
"""

import logging
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import dataclass, replace

from pgmoor.backend.caller import Caller, Retreat
from pgmoor.catalog.pins import MAX_RETRIES, Pins, moved_on
from pgmoor.column_cache.local import Outdated
from pgmoor.engine.errors import ClusterError, EngineError
from pgmoor.errors import SqlError
from pgmoor.execute.analyzer import Analyzer, Forward
from pgmoor.execute.remainder import SnapshotMoved
from pgmoor.execute.results import Executor
from pgmoor.plan.planner import Attempt, PlannedQuery
from pgmoor.plan.split import Level
from pgmoor.query.blockers import Blocker

log = logging.getLogger(__name__)

INTERNAL_ERROR = Blocker("SQL syntax", "an internal error, which the server's log describes")


def next_attempt(attempt: Attempt, failure: Exception, gambled: bool, repinned: bool) -> Attempt | Blocker | None:
    """Return the attempt to make next, or why the statement is left to PostgreSQL, or None if the failure stands.

    `gambled` says that the attempt used a gamble or a cached table, and `repinned` that it failed on a vanished file
    whose table now has a newer snapshot.
    """
    match failure:
        case SnapshotMoved():
            return replace(attempt, one_read=True)
        case Outdated():
            return replace(attempt, local_cache=False)
        case ClusterError():
            return replace(attempt, cluster=False)
        case EngineError() if gambled and not attempt.careful:
            return replace(attempt, careful=True)
        case EngineError() | Retreat():
            return Blocker("SQL syntax", f"at run time: {str(failure).splitlines()[0]}")
        case SqlError():
            return replace(attempt, repins=attempt.repins + 1) if repinned else None
    return INTERNAL_ERROR


@dataclass
class Attempts:
    """Carries one query through its attempts. It has a `forward` once they are over and none has worked."""

    caller: Caller
    pins: Pins
    analyzer: Analyzer
    executor: Executor
    current: Attempt
    forward: Forward | None = None
    attached: frozenset[str] = frozenset()  # the names of the query's attached tables, once it has been analysed
    _planned: PlannedQuery | None = None
    _seen: frozenset[int] = frozenset()  # the pins' before this attempt

    def planned(self, planned: PlannedQuery) -> None:
        """From now on the plan's pins must not move, unless this attempt fails and nobody has seen its rows."""
        self._planned = planned
        self._seen = self.pins.seen
        self.pins.seen |= planned.plan.sources
        if planned.plan.level is Level.SCAN:
            self.forward = Forward(planned.plan.blockers, self.attached)

    @asynccontextmanager
    async def next(self) -> AsyncIterator[None]:
        """Make one attempt. If it fails, undo it and swallow the failure, unless that is final."""
        self.attached = frozenset()
        self._planned = None
        self.executor.has_read_cache = False
        try:
            async with self.caller.attempt():
                yield
        except BaseException as failure:
            if self._planned:
                self.pins.seen = self._seen
            if not isinstance(failure, Exception) or not await self._recover(failure):
                raise

    async def _recover(self, failure: Exception) -> bool:
        planned = self._planned
        gambled = repinned = False
        if planned:
            gambled = planned.plan.gambles or bool(planned.local_cache) or self.executor.has_read_cache
        if isinstance(failure, SqlError) and self.current.repins < MAX_RETRIES:
            repinned = await moved_on(failure, self.pins, planned.plan.sources if planned else frozenset())
        following = next_attempt(self.current, failure, gambled, repinned)
        if following is INTERNAL_ERROR:
            log.exception("pushdown failed, so PostgreSQL runs the statement")
            self.analyzer.forget()
            self.forward = Forward((INTERNAL_ERROR,), self.attached)
        elif isinstance(following, Blocker):
            log.debug("pushdown gave way: %s", failure)
            self.forward = Forward((*(planned.plan.blockers if planned else ()), following), self.attached)
        elif following:
            if isinstance(failure, ClusterError):
                log.warning("a query runs on this machine: %s", failure)
            self.current = following
        return following is not None
