"""Records what a local table was cached from, and finds the pages that a later reader cannot take on trust."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from numpy.typing import NDArray

from pgmoor.column_cache.visibility import VisibilityMap

_MAX_XID_AGE = 2**30  # well before age() wraps around

# Transaction ids and file numbers mean something only within one life of a database. A restore, a failover or a restart
# changes the server's start time, a crash resets its statistics, and a database made anew has a new catalog row.
# A virtual column changes with its expression alone. The xmax of that shows a change even to an older snapshot.
# So does an enum's text with its labels, and a partition's anything while it is detached.
SNAPSHOT_SQL = """
SELECT pg_catalog.pg_current_snapshot()::pg_catalog.text,
  (pg_catalog.pg_current_xact_id_if_assigned() IS NOT NULL)::pg_catalog.text,
  (SELECT pg_catalog.concat_ws(' ', d.oid, d.xmin, EXTRACT(epoch FROM pg_catalog.pg_postmaster_start_time()),
                               EXTRACT(epoch FROM pg_catalog.pg_stat_get_bgwriter_stat_reset_time()))
   FROM pg_catalog.pg_database d WHERE d.datname OPERATOR(pg_catalog.=) pg_catalog.current_database()),
  ARRAY(SELECT pg_catalog.concat_ws(' ', oid, xmax) FROM pg_catalog.pg_attrdef
        WHERE adrelid OPERATOR(pg_catalog.=) ANY (family)
        UNION ALL SELECT pg_catalog.concat_ws(' ', inhrelid, xmin, xmax) FROM pg_catalog.pg_inherits
        WHERE inhparent OPERATOR(pg_catalog.=) ANY (family)
        UNION ALL SELECT pg_catalog.concat_ws(' ', oid, xmin, xmax) FROM pg_catalog.pg_enum
        WHERE enumtypid OPERATOR(pg_catalog.=) ANY (ARRAY(
          SELECT atttypid FROM pg_catalog.pg_attribute WHERE attrelid OPERATOR(pg_catalog.=) t))
        ORDER BY 1)::pg_catalog.text,
  pg_catalog.array_to_string(ARRAY(
    SELECT pg_catalog.concat_ws(' ', h, pg_catalog.pg_relation_filenode(h), pg_catalog.pg_relation_size(h))
    FROM pg_catalog.unnest(family) h WHERE pg_catalog.pg_relation_filenode(h) IS NOT NULL), ','),
  pg_catalog.current_setting('block_size')
FROM (SELECT t, pg_catalog.array_append(ARRAY(SELECT relid::pg_catalog.oid FROM pg_catalog.pg_partition_tree(t)), t)
      FROM pg_catalog.unnest($1::pg_catalog.oid[]) t OFFSET 0) tables(t, family)
WHERE NOT pg_catalog.pg_is_in_recovery()"""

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
    definitions: str | None  # the versions of its columns' expressions and labels, and of its partitions
    filenodes: Mapping[int, int]  # of the table or its partitions, by OID
    sizes: Mapping[int, int]  # in pages
    is_blurred: bool = False  # it stands for several snapshots, which may have seen different rows

    @classmethod
    def of(cls, row: tuple[str | None, ...]) -> Self:
        text, has_written, life, definitions, heaps, block = row
        files = [tuple(map(int, heap.split())) for heap in (heaps or "").split(",") if heap]
        filenodes = {oid: filenode for oid, filenode, _ in files}
        sizes = {oid: size // int(block or 1) for oid, _, size in files}
        return cls(0, 0, frozenset(), has_written == "true", life, definitions, filenodes, sizes).at(text or "")

    def at(self, snapshot: str) -> Self:
        xmin, xmax, running = snapshot.split(":")
        xids = frozenset(map(int, filter(None, running.split(","))))
        return replace(self, xmin=int(xmin), xmax=int(xmax), running=xids)

    @property
    def pages(self) -> int:
        return max(self.sizes.values(), default=0)

    def follows(self, earlier: "TableSnapshot") -> bool:
        """Say whether it is of the same file, and sees every transaction that `earlier` saw."""
        unseen = {xid for xid in self.running if xid < earlier.xmax}
        return self.is_of(earlier) and self.xmax >= earlier.xmax and unseen <= earlier.running

    def until(self, later: "TableSnapshot", aborted: Aborted) -> "TableSnapshot":
        """Stand for pages of which each was read at this snapshot, at `later`, or at one between them.

        Whoever follows the result follows them all. A row that it sees, from before the first xmin, was seen by all
        of them, which is what the check of a page relies on. Any page that one of them may have read is counted.
        """
        sizes = {heap: max(size, self.sizes[heap]) for heap, size in later.sizes.items()}
        return replace(later, xmin=self.xmin, sizes=sizes, is_blurred=not later.equals(self, aborted))

    def is_of(self, earlier: "TableSnapshot") -> bool:
        same = (self.life, self.definitions, self.filenodes) == (earlier.life, earlier.definitions, earlier.filenodes)
        return same and self.xmax - earlier.xmin < _MAX_XID_AGE

    def equals(self, other: "TableSnapshot", aborted: Aborted) -> bool:
        """Say whether both see the same rows. If `aborted` counted, caching a table would cast doubt on all others."""
        first, last = sorted((self.xmax, other.xmax))
        if self.is_blurred or other.is_blurred:
            return False
        if self.has_written or last - first > len(aborted) + len(self.running | other.running):
            return False
        unseen_here = self.running.union(range(self.xmax, last))
        unseen_there = other.running.union(range(other.xmax, last))
        return all((self.life, xid) in aborted for xid in unseen_here ^ unseen_there)


@dataclass(eq=False)
class CacheValidity:
    snapshot: TableSnapshot  # at which the cache held exactly the table's rows, unless it is blurred
    visibility: Mapping[int, VisibilityMap]  # read before that snapshot was taken
    counts: NDArray[np.int64]  # of the cached rows, by page
    aborted: Aborted  # shared by all cached tables
    confirmed: TableSnapshot | None = None  # a later one, at which no page was suspect

    def holds_at(self, snapshot: TableSnapshot) -> bool:
        return any(known and snapshot.equals(known, self.aborted) for known in (self.confirmed, self.snapshot))

    def suspects(self, snapshot: TableSnapshot, maps: Mapping[int, VisibilityMap]) -> NDArray[np.int64]:
        """Find the pages that may have changed, given a later snapshot and maps that were read after it."""
        if self.holds_at(snapshot):
            return np.zeros(0, np.int64)
        doubtful = np.zeros(max(snapshot.pages, self.snapshot.pages), np.bool_)
        for heap, size in snapshot.sizes.items():
            count = max(size, self.snapshot.sizes[heap])
            before, after = (each.get(heap, VisibilityMap()) for each in (self.visibility, maps))
            doubtful[:count] |= ~before.unchanged_until(after, count)
        pages = np.flatnonzero(doubtful)
        if not len(pages) and not snapshot.has_written:
            self.confirmed = snapshot
        return pages

    def rows_on(self, pages: NDArray[np.int64]) -> NDArray[np.int64]:
        return np.append(self.counts, 0)[np.minimum(pages, len(self.counts))]
