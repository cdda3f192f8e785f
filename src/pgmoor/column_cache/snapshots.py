"""Records what a local table was cached from, and finds the pages that a later reader cannot take on trust."""

from collections.abc import Collection
from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import NDArray

from pgmoor.column_cache.visibility import VisibilityMap

_MAX_XID_AGE = 2**30  # well before age() wraps around

# Transaction ids and file numbers mean something only within one life of a database. A restore, a failover or a restart
# changes the server's start time, a crash resets its statistics, and a database made anew has a new catalog row.
# A virtual column changes with its expression alone. The xmax of that shows a change even to an older snapshot.
SNAPSHOT_SQL = """
SELECT pg_catalog.pg_current_snapshot()::pg_catalog.text,
  (pg_catalog.pg_current_xact_id_if_assigned() IS NOT NULL)::pg_catalog.text,
  (SELECT pg_catalog.concat_ws(' ', d.oid, d.xmin, EXTRACT(epoch FROM pg_catalog.pg_postmaster_start_time()),
                               EXTRACT(epoch FROM pg_catalog.pg_stat_get_bgwriter_stat_reset_time()))
   FROM pg_catalog.pg_database d WHERE d.datname OPERATOR(pg_catalog.=) pg_catalog.current_database()),
  ARRAY(SELECT pg_catalog.concat_ws(' ', e.oid, e.xmax) FROM pg_catalog.pg_attrdef e
        WHERE e.adrelid OPERATOR(pg_catalog.=) t ORDER BY e.adnum)::pg_catalog.text,
  pg_catalog.pg_relation_filenode(t)::pg_catalog.text,
  pg_catalog.pg_relation_size(t)::pg_catalog.text, pg_catalog.current_setting('block_size')
FROM pg_catalog.unnest($1::pg_catalog.oid[]) t WHERE NOT pg_catalog.pg_is_in_recovery()"""

# The transactions in which tables were read for the cache, each with its database's life. They never commit.
Aborted = Collection[tuple[str | None, int]]


@dataclass(frozen=True)
class TableSnapshot:
    """This is a table as one statement sees it: a row of SNAPSHOT_SQL."""

    xmin: int  # every transaction before this one has ended
    xmax: int
    running: frozenset[int]
    has_written: bool
    life: str | None  # of the database
    expressions: str | None  # of the table's columns
    filenode: int
    pages: int

    @classmethod
    def of(cls, row: tuple[str | None, ...]) -> Self:
        text, has_written, life, expressions, filenode, size, block = row
        xmin, xmax, running = (text or "").split(":")
        xids = frozenset(map(int, filter(None, running.split(","))))
        pages = int(size or 0) // int(block or 1)
        return cls(int(xmin), int(xmax), xids, has_written == "true", life, expressions, int(filenode or 0), pages)

    def follows(self, earlier: "TableSnapshot") -> bool:
        """Say whether it is of the same file, and sees every transaction that `earlier` saw."""
        unseen = {xid for xid in self.running if xid < earlier.xmax}
        return self.is_of(earlier) and self.xmax >= earlier.xmax and unseen <= earlier.running

    def is_of(self, earlier: "TableSnapshot") -> bool:
        same = (self.life, self.expressions, self.filenode) == (earlier.life, earlier.expressions, earlier.filenode)
        return same and self.xmax - earlier.xmin < _MAX_XID_AGE

    def equals(self, other: "TableSnapshot", aborted: Aborted) -> bool:
        """Say whether both see the same rows. If `aborted` counted, caching a table would cast doubt on all others."""
        first, last = sorted((self.xmax, other.xmax))
        if self.has_written or last - first > len(aborted) + len(self.running | other.running):
            return False
        unseen_here = self.running.union(range(self.xmax, last))
        unseen_there = other.running.union(range(other.xmax, last))
        return all((self.life, xid) in aborted for xid in unseen_here ^ unseen_there)


@dataclass(eq=False)
class CacheValidity:
    snapshot: TableSnapshot  # at which the cache held exactly the table's rows
    visibility: VisibilityMap  # read before that snapshot was taken
    counts: NDArray[np.int64]  # of the cached rows, by page
    aborted: Aborted  # shared by all cached tables
    confirmed: TableSnapshot | None = None  # a later one, at which no page was suspect

    def holds_at(self, snapshot: TableSnapshot) -> bool:
        return any(known and snapshot.equals(known, self.aborted) for known in (self.confirmed, self.snapshot))

    def suspects(self, snapshot: TableSnapshot, visibility: VisibilityMap) -> NDArray[np.int64]:
        """Find the pages that may have changed, given a later snapshot and a map that was read after it."""
        if self.holds_at(snapshot):
            return np.zeros(0, np.int64)
        pages = np.flatnonzero(~self.visibility.unchanged_until(visibility, max(snapshot.pages, len(self.counts))))
        if not len(pages) and not snapshot.has_written:
            self.confirmed = snapshot
        return pages

    def rows_on(self, pages: NDArray[np.int64]) -> NDArray[np.int64]:
        return np.append(self.counts, 0)[np.minimum(pages, len(self.counts))]
