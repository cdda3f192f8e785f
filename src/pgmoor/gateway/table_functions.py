"""This module keeps the names of the table functions that may read the lake, and of the views over them.

PostgreSQL records no dependencies of a body in quotes, so its words stand in for them. A miss costs only speed.
"""

import asyncio
import logging
import re
import time
from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager

from pgmoor.catalog.pool import Pool, enter_background
from pgmoor.errors import SqlError
from pgmoor.sql.lexer import fold
from pgmoor.sql.reader import clip
from pgmoor.sql.statements import Statement

log = logging.getLogger(__name__)

_POLL_SECONDS = 3
_EXPECTED_SECONDS = 600
_NAME = re.compile(r'"((?:[^"]|"")+)"|([\w$]+)')
# Each name, with a text that has the names which it uses. Printing a BEGIN ATOMIC body would take locks.
_TEXTS_SQL = """
WITH RECURSIVE function AS (
    SELECT oid, proname, prosrc FROM pg_proc WHERE oid >= 16384 AND proretset AND prolang = 14 AND provolatile <> 'v'
), above (class, object, name, function) AS (
    SELECT 'pg_proc'::regclass, oid, proname, proname FROM function
    UNION
    SELECT 'pg_class'::regclass, c.oid, c.relname, function
    FROM above
    JOIN pg_depend d ON d.refclassid = class AND d.refobjid = object AND d.classid = 'pg_rewrite'::regclass
    JOIN pg_rewrite r ON r.oid = d.objid JOIN pg_class c ON c.oid = r.ev_class AND c.relkind = 'v'
)
SELECT proname, concat_ws(' ', left(prosrc, 32768), (
    SELECT string_agg(quote_ident(CASE refclassid
        WHEN 'pg_class'::regclass THEN (SELECT relname FROM pg_class WHERE oid = refobjid)
        WHEN 'pg_proc'::regclass THEN (SELECT proname FROM pg_proc WHERE oid = refobjid) END), ' ')
    FROM pg_depend WHERE classid = 'pg_proc'::regclass AND objid = function.oid))
FROM function
UNION ALL
SELECT name, quote_ident(function) FROM above WHERE class = 'pg_class'::regclass
"""


class TableFunctions:
    def __init__(self) -> None:
        self.version = 0
        self._stored: list[tuple[str, str]] = []
        self._expected: dict[str, tuple[float, str]] = {}
        self._uses: dict[str, set[str]] = {}

    def expect(self, statement: Statement) -> None:
        """Note a CREATE FUNCTION, which a poll would find only some time after the commit."""
        keys = statement.keys
        if keys[0] == "create" and "function" in keys[:4] and "(" in keys and {"setof", "table"} & set(keys):
            name = clip(statement.tokens[keys.index("(") - 1].value)
            self._expected[name] = time.monotonic() + _EXPECTED_SECONDS, statement.text
            self._index()

    def sources(self, tables: Mapping[str, frozenset[int]]) -> dict[str, frozenset[int]]:
        """Map each name that leads to one of these tables to the sources that it may read."""
        found = dict(tables)
        news = set(tables)
        while news:
            changed = {}
            for name, uses in self._uses.items():
                old = found.get(name, frozenset())
                if (sources := old.union(*(found[used] for used in uses & news))) != old:
                    changed[name] = sources
            found |= changed
            news = set(changed)
        return {name: found[name] for name in self._uses if name in found}

    @asynccontextmanager
    async def following(self, service: Pool) -> AsyncIterator[None]:
        await self._refresh(service)
        polling = asyncio.create_task(self._poll(service))
        try:
            yield
        finally:
            polling.cancel()
            await asyncio.wait([polling])

    async def _poll(self, service: Pool) -> None:
        enter_background()
        while True:
            await asyncio.sleep(_POLL_SECONDS)
            await self._refresh(service)

    async def _refresh(self, service: Pool) -> None:
        try:
            stored = [(name, text) for name, text in await service.fetch(_TEXTS_SQL)]
        except SqlError as error:
            log.debug("could not refresh the list of table functions: %s", error.message)
            return
        expected = {name: entry for name, entry in self._expected.items() if entry[0] > time.monotonic()}
        if (stored, expected) != (self._stored, self._expected):
            self._stored, self._expected = stored, expected
            self._index()

    def _index(self) -> None:
        uses: dict[str, set[str]] = {}
        for name, text in (*self._stored, *((name, text) for name, (_, text) in list(self._expected.items()))):
            words = (quoted.replace('""', '"') or fold(bare) for quoted, bare in _NAME.findall(text))
            uses.setdefault(name, set()).update(map(clip, words))
        self._uses = uses
        self.version += 1
