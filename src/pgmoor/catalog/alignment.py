"""An `Alignment` finds the moment at which one foreign table can take on its source's columns.

It waits for the table's readers outside the lock's queue, and only while they look like single statements. Once one
turns out to be an open transaction, statements go on with the old columns, at the cost of one look at pg_locks.
"""

import asyncio
import math
import time
from collections.abc import Mapping
from typing import NamedTuple

import psycopg

from pgmoor.catalog.foreign_tables import Outline
from pgmoor.catalog.pool import Pool
from pgmoor.catalog.reshape import MOMENT_SECONDS, Reshaped, reshape

PATIENCE_SECONDS = 0.5  # for a running statement
# The backend of a pushed-down statement looks idle until it is parked, after 0.1 s.
IDLE_SECONDS = 0.15
_LOOK_SECONDS = 0.01
_REST = 20  # times as long as a wait in vain, before the next
_RECHECK_SECONDS = 1.0  # another gateway may have made the change

# A prepared transaction has no pid. Only a privileged role sees the state of other roles' sessions.
_HOLDERS = """
SELECT k.virtualtransaction, k.pid, a.state IS NOT NULL,
       k.pid IS NULL OR a.xact_start < now() - make_interval(secs => %s)
       OR starts_with(a.state, 'idle in') AND a.state_change < now() - make_interval(secs => %s)
FROM pg_locks k LEFT JOIN pg_stat_activity a USING (pid)
WHERE k.relation = (SELECT relation FROM pgmoor.links WHERE source = %s AND NOT retired)
  AND k.database = (SELECT oid FROM pg_database WHERE datname = current_database()) AND k.granted
"""


class _Holder(NamedTuple):
    pid: int | None
    lasts_at: float  # the time from which it is not worth waiting for


class Alignment:
    def __init__(self, service: Pool, source_id: int, table: Outline | None = None) -> None:
        self.table = table  # what the foreign table is known to look like
        self._service = service
        self._source_id = source_id
        self._turn = asyncio.Lock()  # so that any number of statements take one connection between them
        self._tried: Outline | None = None
        self._outcome: Reshaped | None = None
        self._tried_at = self._looked = self._rest_until = -math.inf
        self._holders: Mapping[str, _Holder] = {}  # by virtual transaction
        self._in_vain: set[str] = set()  # the holders that were last waited for in vain

    async def reach(self, outline: Outline, backend_pid: int = 0) -> None:
        """Give the table this outline, unless it is uncommitted or stays in use, as by the waiting backend itself."""
        began = asked = time.monotonic()
        awaited: set[str] | None = None
        while self.table != outline:
            async with self._turn:
                if self.table == outline or not await self._must_lock(outline, began):
                    return
                if self._looked < asked:
                    await self._look()
                now = time.monotonic()
                if self._holders and now < self._rest_until:
                    return
                if any(holder.pid == backend_pid for holder in self._holders.values()):
                    return
                if lasting := {key for key, holder in self._holders.items() if holder.lasts_at <= now}:
                    if awaited and not lasting & self._in_vain:
                        if self._in_vain:  # long transactions may follow each other for ever
                            self._rest(now - began)
                        self._in_vain = lasting
                    return
                awaited = set(self._holders) if awaited is None else awaited & self._holders.keys()
                if not awaited:
                    # Readers that have come since will take about as long as those that have gone.
                    patience = min(2 * (now - began), PATIENCE_SECONDS) if self._holders else 0
                    await self._alter(outline, MOMENT_SECONDS + patience)
                    return
            await asyncio.sleep(_LOOK_SECONDS)
            asked = time.monotonic() - _LOOK_SECONDS

    async def _must_lock(self, outline: Outline, asked: float) -> bool:
        """If the change needs no lock, make it."""
        since = asked - _RECHECK_SECONDS if self._outcome is Reshaped.NEEDS_LOCK else asked
        if self._tried != outline or self._tried_at < since:
            await self._alter(outline, None)
        return self._outcome is Reshaped.NEEDS_LOCK

    async def _alter(self, outline: Outline, lock_seconds: float | None) -> None:
        began = time.monotonic()
        async with self._service.borrow() as connection:
            try:
                outcome = await reshape(connection, self._source_id, outline, lock_seconds)
            except psycopg.errors.LockNotAvailable:
                self._rest(time.monotonic() - began)
                outcome = Reshaped.NEEDS_LOCK
        self._tried, self._tried_at, self._outcome = outline, began, outcome
        if outcome is Reshaped.DONE:
            self.table = outline
            self._rest_until, self._in_vain = -math.inf, set()

    def _rest(self, waited: float) -> None:
        self._rest_until = time.monotonic() + min(waited, PATIENCE_SECONDS) * _REST

    async def _look(self) -> None:
        began = time.monotonic()
        found = await self._service.fetch(_HOLDERS, PATIENCE_SECONDS, IDLE_SECONDS, self._source_id)
        holders = {}
        for transaction, pid, is_seen, lasts in found:
            # A hidden session is first taken for idle, and on a further try for running.
            lasts_at = began + (PATIENCE_SECONDS if is_seen or self._in_vain else IDLE_SECONDS)
            if known := self._holders.get(transaction):
                lasts_at = known.lasts_at
            holders[transaction] = _Holder(pid, began if lasts else lasts_at)
        self._holders, self._looked = holders, began
