"""PostgreSQL's visibility maps show without reading a table which of its pages cannot have changed.

Any write clears the page's all-visible bit. Only vacuuming sets one, or from PostgreSQL 19 the pruning that a scan
does, and either moves the LSN of the map's page. So a bit that is set in two readings with the same LSN was set all the
time between them.

Reading a map takes a superuser and the pageinspect library that PostgreSQL ships. Its function is declared in the
connection's temporary schema, so nothing is installed. Where that is refused, there are no maps.
"""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from weakref import WeakSet

import numpy as np
import psycopg
from numpy.typing import NDArray

from pgmoor.catalog.pool import Connection

log = logging.getLogger(__name__)

_MAJORS = range(15, 20)  # whose maps are known to behave as above
_HEADER_BYTES = 24
# The timeout keeps it from queueing behind an ALTER TABLE that is itself waiting for the caller.
_DECLARE_SQL = """
CREATE FUNCTION pg_temp.raw_page(text, text, int8) RETURNS bytea STRICT LANGUAGE c
  AS '$libdir/pageinspect', 'get_raw_page_fork_1_9';
CREATE FUNCTION pg_temp.maps(tables oid[]) RETURNS TABLE (heap oid, filenode oid, pages bytea[])
  LANGUAGE plpgsql SET lock_timeout = 20 AS $$ BEGIN RETURN QUERY
    SELECT t, pg_relation_filenode(t), ARRAY(
      SELECT pg_temp.raw_page(t::regclass::text, 'vm', n)
      FROM generate_series(0, pg_relation_size(t, 'vm') / current_setting('block_size')::int8 - 1) n)
    FROM unnest(tables) t;
  EXCEPTION WHEN lock_not_available THEN END $$"""


@dataclass(frozen=True)
class VisibilityMap:
    filenode: int = 0
    pages: Sequence[bytes] = ()

    def unchanged_until(self, later: "VisibilityMap", count: int) -> NDArray[np.bool_]:
        """Say for each of the first `count` pages whether it was all-visible from this reading to that one."""
        flags = [np.zeros(0, np.bool_)]
        for old, new in zip(self.pages, later.pages if later.filenode == self.filenode else (), strict=False):
            before = np.frombuffer(old, np.uint8, offset=_HEADER_BYTES)[: count // 4 + 1]
            after = np.frombuffer(new, np.uint8, offset=_HEADER_BYTES)[: count // 4 + 1]
            visible = np.unpackbits(before & after, bitorder="little")[::2]  # the other bits say all-frozen
            flags.append(visible.astype(np.bool_) & (old[:8] == new[:8]))
        known = np.concatenate(flags)[:count]
        return np.pad(known, (0, count - len(known)))


Maps = Mapping[int, VisibilityMap]  # by the OID of a table or a partition


class VisibilityMaps:
    def __init__(self) -> None:
        self._declared: WeakSet[Connection] = WeakSet()
        self.refused = False

    async def read(self, connection: Connection, tables: Sequence[int]) -> dict[int, VisibilityMap]:
        """A map that cannot be read is empty, which proves nothing. A connection's first call must be in autocommit."""
        maps = dict.fromkeys(tables, VisibilityMap())
        if connection not in self._declared and not self.refused:
            await self._declare(connection)
        if self.refused:
            return maps
        try:
            cursor = await connection.execute("SELECT * FROM pg_temp.maps(%s::oid[])", [list(tables)], binary=True)
        except psycopg.DatabaseError as error:  # dropped or truncated just now
            log.debug("read no visibility map: %s", error)
            return maps
        return maps | {oid: VisibilityMap(filenode, pages) for oid, filenode, pages in await cursor.fetchall()}

    async def _declare(self, connection: Connection) -> None:
        info = connection.info
        self.refused = info.server_version // 10_000 not in _MAJORS or info.parameter_status("is_superuser") != "on"
        if self.refused:
            return
        try:
            await connection.execute(_DECLARE_SQL)
            self._declared.add(connection)
        except psycopg.DatabaseError as error:
            self.refused = not connection.broken
            log.info("copies of local tables will be checked by scanning: %s", error)
