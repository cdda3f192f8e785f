"""Decides what follows a failed attempt at a query.

DuckDB's errors are never the last word: a query that fails there before its first row is tried more carefully, and then
left to PostgreSQL, which gives the right rows or its own error.
"""

import logging
from collections.abc import AsyncIterator, Hashable
from contextlib import asynccontextmanager
from dataclasses import dataclass, replace

from cachetools import TTLCache

from pgmoor.backend.caller import BackendError, Caller, Retreat
from pgmoor.catalog.pins import MAX_RETRIES, Pins, moved_on
from pgmoor.column_cache.local import Outdated
from pgmoor.engine.errors import ClusterError, EngineError
from pgmoor.errors import SqlError, SqlState
from pgmoor.execute.analyzer import Analyzer, Forward
from pgmoor.execute.lookups import GambleLost
from pgmoor.execute.remainder import SnapshotMoved
from pgmoor.execute.results import Executor
from pgmoor.plan.planner import AnalysedQuery, Attempt, PlannedQuery
from pgmoor.plan.split import Level
from pgmoor.query.blockers import Blocker
from pgmoor.translate.steps.limits import FIRST_ROWS
from pgmoor.translate.values import SHORT_NUMERICS, loss_message

log = logging.getLogger(__name__)

INTERNAL_ERROR = Blocker("SQL syntax", "an internal error, which the server's log describes")
# The data may be mended, so a lost gamble is tried again after a while.
_losses: TTLCache[Hashable, Attempt] = TTLCache(maxsize=4096, ttl=900)


def next_attempt(attempt: Attempt, failure: Exception, gambled: bool, repinned: bool) -> Attempt | Blocker | None:
    """Return the attempt to make next, or why the statement is left to PostgreSQL, or None if the failure stands.

    `gambled` says that the attempt used a gamble or a cached table, and `repinned` that it failed on a vanished file
    whose table now has a newer snapshot.
    """
    match failure:
        case SnapshotMoved():
            return replace(attempt, one_read=True)
        case GambleLost() if failure.gamble not in attempt.lost:
            return replace(attempt, lost=attempt.lost | {failure.gamble})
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


def _as_loss(failure: Exception, gambles: set[str]) -> Exception:
    if not isinstance(failure, EngineError):
        return failure
    if named := next((gamble for gamble in gambles if loss_message(gamble) in failure.message), None):
        return GambleLost(named)
    # What is computed from a short numeric is narrow too, and overflows without saying so.
    overflows = failure.sqlstate == SqlState.NUMERIC_VALUE_OUT_OF_RANGE
    return GambleLost(SHORT_NUMERICS) if overflows and SHORT_NUMERICS in gambles else failure


def _without_values(failure: Exception) -> Exception:
    """The engine's message may quote a value that a view hides, so PostgreSQL gets to word the error."""
    if not isinstance(failure, SqlError) or isinstance(failure, BackendError):
        return failure
    if isinstance(failure, EngineError) or failure.sqlstate == SqlState.DATA_CORRUPTED:
        return EngineError(failure.sqlstate, "an error that is not shown, since it may quote what a view hides")
    return failure


@dataclass
class Attempts:
    """Carries one query through its attempts. It has a `forward` once they are over and none has worked."""

    caller: Caller
    pins: Pins
    analyzer: Analyzer
    executor: Executor
    current: Attempt
    forward: Forward | None = None
    _attached: frozenset[str] = frozenset()  # the names of the query's attached tables, once it has been analysed
    _statement: Hashable = None
    _lost_blindly: bool = False  # an error that names no gamble has made the attempts careful
    _planned: PlannedQuery | None = None
    _seen: frozenset[int] = frozenset()  # the pins' before this attempt

    def analysed(self, sql: str, query: AnalysedQuery) -> None:
        """Begin without the gambles that this statement has lost lately, in any session of the role."""
        self._attached = query.analysis.attached
        self._statement = hash(sql), query.settings["role_oid"], query.analysis.table_oids
        if known := _losses.get(self._statement):
            self.current = replace(self.current, careful=self.current.careful or known.careful)
            self.current = replace(self.current, lost=self.current.lost | known.lost)

    def planned(self, planned: PlannedQuery) -> None:
        """From now on the plan's pins must not move, unless this attempt fails and nobody has seen its rows."""
        self._planned = planned
        self._seen = self.pins.seen
        self.pins.seen |= planned.plan.sources
        if planned.plan.level is Level.SCAN:
            self.forward = Forward(planned.plan.blockers, self._attached)

    def lost_late(self) -> None:
        """Have the statement's next runs gamble on nothing, since one that was lost in mid-result is not named."""
        _losses[self._statement] = replace(self.current, careful=True)

    @asynccontextmanager
    async def next(self) -> AsyncIterator[None]:
        """Make one attempt. If it fails, undo it and swallow the failure, unless that is final."""
        self._attached = frozenset()
        self._planned = None
        self.executor.has_read_cache = False
        try:
            async with self.caller.attempt():
                yield
            if self._lost_blindly and not self.forward:  # so the failure was not the statement's own
                _losses[self._statement] = self.current
        except BaseException as failure:
            if self._planned:
                self.pins.seen = self._seen
            if not isinstance(failure, Exception) or not await self._recover(failure):
                raise

    async def _recover(self, failure: Exception) -> bool:
        planned = self._planned
        gambled = repinned = False
        if planned:
            failure = _as_loss(failure, planned.plan.assumed | {*FIRST_ROWS.values()})
            failure = _without_values(failure) if planned.query.analysis.lends else failure
            gambled = planned.plan.gambles or bool(planned.local_cache) or self.executor.has_read_cache
        if isinstance(failure, SqlError) and self.current.repins < MAX_RETRIES:
            repinned = await moved_on(failure, self.pins, planned.plan.sources if planned else frozenset())
        following = next_attempt(self.current, failure, gambled, repinned)
        if following is INTERNAL_ERROR:
            log.exception("pushdown failed, so PostgreSQL runs the statement")
            self.analyzer.forget()
            self.forward = Forward((INTERNAL_ERROR,), self._attached)
        elif isinstance(following, Blocker):
            log.debug("pushdown gave way: %s", failure)
            self.forward = Forward((*(planned.plan.blockers if planned else ()), following), self._attached)
        elif following:
            if isinstance(failure, ClusterError):
                log.warning("a query runs on this machine: %s", failure)
            if isinstance(failure, GambleLost):
                _losses[self._statement] = replace(following, careful=False)
            elif isinstance(failure, EngineError) and failure.sqlstate != SqlState.DATA_CORRUPTED:
                self._lost_blindly = True
            self.current = following
        return following is not None
