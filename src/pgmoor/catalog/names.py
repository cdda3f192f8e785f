"""This module keeps the names that tell the gateway, with no round trip, that a statement may read the lake."""

import asyncio

from pgmoor.catalog.pool import Pool

# One statement, so one snapshot: a transaction is reported as over together with the names that it committed.
_NAMES = """
WITH RECURSIVE reach (relation, source) AS (
    SELECT relation, source FROM pgmoor.links
    UNION
    SELECT r.ev_class, reach.source
    FROM reach
    JOIN pg_depend d
      ON d.refclassid = 'pg_class'::regclass AND d.refobjid = reach.relation AND d.classid = 'pg_rewrite'::regclass
    JOIN pg_rewrite r ON r.oid = d.objid AND r.ev_type = '1'
    WHERE (SELECT relkind FROM pg_class WHERE oid = r.ev_class) = 'v'
)
SELECT (SELECT relname FROM pg_class WHERE oid = relation), source FROM reach
UNION ALL
SELECT NULL, xid::bigint FROM unnest(%s::text[]) xid WHERE pg_visible_in_snapshot(xid::xid8, pg_current_snapshot())
"""


class AttachedNames:
    def __init__(self, service: Pool) -> None:
        self.current: dict[str, frozenset[int]] = {}  # replaced on change, never altered
        self._service = service
        self._committed: list[tuple[str, int]] = []
        self._pending: list[tuple[str, int, int]] = []  # with the transaction of each
        self._refreshing = asyncio.Lock()

    def announce(self, name: str, source: int, xid: int) -> None:
        """Add a name that only transaction `xid` can see so far."""
        self._pending.append((name, source, xid))
        self._publish()

    async def refresh(self) -> None:
        async with self._refreshing:
            rows = await self._service.fetch(_NAMES, [str(xid) for _, _, xid in self._pending])
            over = {xid for name, xid in rows if name is None}
            self._committed = [(name, source) for name, source in rows if name is not None]
            self._pending = [(name, source, xid) for name, source, xid in self._pending if xid not in over]
            self._publish()

    def _publish(self) -> None:
        found: dict[str, set[int]] = {}
        for name, source in self._committed + [pending[:2] for pending in self._pending]:
            found.setdefault(name, set()).add(source)
        if found != self.current:
            self.current = {name: frozenset(sources) for name, sources in found.items()}
