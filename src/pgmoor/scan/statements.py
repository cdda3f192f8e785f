"""This module runs one postgres_fdw connection's statements: transactions, cursors, EXPLAIN and ANALYZE's queries."""

import re
from collections.abc import Awaitable, Callable
from functools import partial

from pgmoor.catalog.catalog import Catalog
from pgmoor.catalog.pins import MAX_RETRIES, moved_on
from pgmoor.engine.pool import Engine
from pgmoor.errors import SqlError, SqlState
from pgmoor.lake.snapshot import Snapshot
from pgmoor.offloading import offload
from pgmoor.pgtypes import ELEMENTS
from pgmoor.scan import remote
from pgmoor.scan.answers import answer
from pgmoor.scan.cursor import Cursor
from pgmoor.scan.explain import estimate
from pgmoor.scan.fragments import FragmentReader, estimate_fragment
from pgmoor.scan.query import ScanQuery
from pgmoor.scan.remote import Values
from pgmoor.values.null_elements import refusing
from pgmoor.wire import backend

_NAME = r"(\w+)"
_FRAGMENT = r"SELECT (?:separator, chunk|NULL) FROM pgmoor\.fragments WHERE (.*)"
_TABLE = r"""'"?pgmoor"?\."(\d+)"'::pg_catalog\.regclass"""


class Statements:
    """Each handler sends its rows and returns its command tag.

    Cursors and snapshots end with the transaction, and nothing else has state, so an error need not abort anything.
    """

    def __init__(self, catalog: Catalog, engine: Engine, pid: int, send: Callable[[bytes], Awaitable[None]]) -> None:
        self.catalog = catalog
        self.engine = engine
        self.pid = pid
        self.send = send
        self.status = b"I"
        self._cursors: dict[str, Cursor] = {}
        self._answers: dict[str, str] = {}  # by cursor, for pgmoor.answers
        self._fragments = FragmentReader(pid)
        self._savepoints: list[str] = []
        self._values: Values = ()

    async def run(self, sql: str, values: Values = ()) -> None:
        self._values = values
        handler, arguments = await offload(len(sql), partial(_handler, sql))
        await self.send(backend.command_complete(await handler(self, *arguments)))

    def close(self) -> None:
        """postgres_fdw may reconnect in the middle of a transaction, so the pins of a gateway's client are left."""
        self._reset()
        if self.pid not in self.catalog.session_pids:
            self.catalog.release(self.pid)

    def _reset(self) -> None:
        while self._cursors:
            self._cursors.popitem()[1].stop()
        self._answers.clear()
        self._fragments.end_transaction()
        self._savepoints.clear()
        self.status = b"I"

    async def _ignore(self, tag: str) -> str:
        return tag

    async def _begin(self) -> str:
        self.status = b"T"
        self.catalog.pins(self.pid).began_scanning = True
        return "START TRANSACTION"

    async def _end(self, verb: str) -> str:
        self._reset()
        self.catalog.release(self.pid)
        return "COMMIT" if verb.upper() == "COMMIT" else "ROLLBACK"

    async def _savepoint(self, name: str) -> str:
        self._savepoints.append(name)
        return "SAVEPOINT"

    async def _leave_savepoint(self, verb: str, name: str) -> str:
        if name not in self._savepoints:
            raise SqlError(SqlState.UNDEFINED_OBJECT, f'savepoint "{name}" does not exist')
        level = self._savepoints.index(name)
        rollback = verb.upper() != "RELEASE"
        kept = level + 1 if rollback else level
        del self._savepoints[kept:]
        for cursor in self._cursors.values():
            # Stopped but kept: postgres_fdw declares at the first fetch, so its own cursor may be older than this.
            if rollback and cursor.level > level:
                cursor.stop()
            cursor.level = min(cursor.level, len(self._savepoints))
        return "ROLLBACK" if rollback else "RELEASE"

    async def _declare(self, name: str, sql: str) -> str:
        if max(await offload(len(sql), partial(remote.parameters, sql)), default=0) > len(self._values):
            raise SqlError(SqlState.PROTOCOL_VIOLATION, "the statement has more parameters than values")
        select = await offload(len(sql), partial(remote.parse, sql))
        pins = self.catalog.pins(self.pid).of_scan(name, select.sources)
        snapshots = {source: await pins.scan_snapshot(source) for source in select.sources}
        if replaced := self._cursors.get(name):
            replaced.stop()
        query = ScanQuery(self.catalog, self.engine, select, self._values, snapshots, pins)
        self._cursors[name] = Cursor(query, len(self._savepoints))
        self.catalog.statistics.scanning(self.pid, True)
        return "DECLARE CURSOR"

    async def _ask(self, name: str, condition: str) -> str:
        self._answers[name] = await answer(self.catalog, self.engine, condition, self._values)
        return "DECLARE CURSOR"

    async def _declare_fragment(self, name: str, condition: str) -> str:
        self.catalog.pins(self.pid).note_scan(name)
        self._fragments.declare(name, condition, self._values)
        return "DECLARE CURSOR"

    async def _fetch_chunks(self, name: str, count: int) -> str:
        await self.send(_description(2))
        sent = 0
        while sent < count and (chunk := await self._fragments.fetch(name)) is not None:
            await self.send(backend.data_row(chunk))
            sent += 1
        return f"FETCH {sent}"

    def _cursor(self, name: str) -> Cursor:
        if name not in self._cursors:
            raise SqlError(SqlState.INVALID_CURSOR_NAME, f'cursor "{name}" does not exist')
        return self._cursors[name]

    async def _fetch(self, count: str, name: str) -> str:
        if name in self._answers:
            return await self._row(self._answers[name])
        if name in self._fragments:
            return await self._fetch_chunks(name, int(count))
        cursor = self._cursor(name)
        await self.send(_description(len(cursor.query.select.targets)))
        try:
            return f"FETCH {await self._rows(cursor, int(count))}"
        except BaseException:
            self._cursors.pop(name).stop()  # the rows that it did send are thrown away, so it cannot go on
            raise

    async def _rows(self, cursor: Cursor, count: int) -> int:
        """A source moves to a newer snapshot only while PostgreSQL has had nothing of the old one, by any cursor."""
        sources = cursor.query.select.sources
        pins = cursor.query.pins
        send = self.send
        if not pins.array_nulls:
            columns = map(cursor.query.select.columns.get, cursor.query.select.targets)
            send = refusing(send, [n for n, column in enumerate(columns) if column and column.oid in ELEMENTS])
        retries = 0
        while True:
            try:
                sent = await cursor.fetch(count, send)
            except SqlError as error:
                retries += 1
                if cursor.sent or retries > MAX_RETRIES or not await moved_on(error, pins, sources):
                    raise
                for each in self._cursors.values():
                    if each.query.pins is pins and not pins.seen.issuperset(each.query.snapshots):
                        each.query = await each.query.repinned()
            else:
                pins.seen = pins.seen.union(sources)
                return sent

    async def _rewind(self, name: str) -> str:
        if name in self._fragments:
            self._fragments.rewind(name)
            return "MOVE 0"
        return f"MOVE {self._cursor(name).rewind()}"

    async def _close(self, name: str) -> str:
        self._answers.pop(name, None)
        self._fragments.close(name)
        if cursor := self._cursors.pop(name, None):
            cursor.stop()
            self.catalog.statistics.scanning(self.pid, bool(self._cursors))
        return "CLOSE CURSOR"

    async def _explain(self, sql: str) -> str:
        select = await offload(len(sql), partial(remote.parse, sql))
        snapshots = {source: await self._snapshot(source) for source in select.sources}
        await self._row(await offload(len(sql), partial(estimate, select, snapshots)))
        return "EXPLAIN"

    async def _explain_fragment(self, condition: str) -> str:
        await self._row(estimate_fragment(condition))
        return "EXPLAIN"

    async def _pages(self, source: str, page_bytes: str) -> str:
        size = sum(file.size for file in (await self._snapshot(int(source))).files)
        return await self._row(str(size // int(page_bytes) + 1))

    async def _tuples(self, source: str) -> str:
        """Calling it a foreign table makes ANALYZE sample with random() rather than TABLESAMPLE."""
        return await self._row(str((await self._snapshot(int(source))).rows), "f")

    async def _class(self, source: str) -> str:
        """From version 19, ANALYZE asks this instead."""
        return await self._row("0", str((await self._snapshot(int(source))).rows), "f", "f")

    async def _snapshot(self, source: int) -> Snapshot:
        return await self.catalog.pins(self.pid).snapshot(source)

    async def _row(self, *cells: str) -> str:
        await self.send(_description(len(cells)) + backend.data_row([cell.encode() for cell in cells]))
        return "SELECT 1"


def _handler(sql: str) -> tuple[Callable[..., Awaitable[str]], tuple[str, ...]]:
    sql = remote.unquoted(sql)
    for pattern, handler in _HANDLERS:
        if match := pattern.fullmatch(sql):
            return handler, match.groups()
    raise remote.unsupported()


def _description(width: int) -> bytes:
    """postgres_fdw looks only at the number of fields."""
    return backend.row_description([backend.Field(b"?column?")] * width)


_FORMS: dict[str, Callable[..., Awaitable[str]]] = {
    rf"FETCH (\d+) FROM {_NAME}": Statements._fetch,
    rf"DECLARE {_NAME} CURSOR FOR\sSELECT answer FROM pgmoor\.answers WHERE (.*)": Statements._ask,
    rf"DECLARE {_NAME} CURSOR FOR\s{_FRAGMENT}": Statements._declare_fragment,
    rf"DECLARE {_NAME} CURSOR FOR\s(.*)": Statements._declare,
    rf"CLOSE {_NAME}": Statements._close,
    rf"MOVE BACKWARD ALL IN {_NAME}": Statements._rewind,
    rf"EXPLAIN {_FRAGMENT}": Statements._explain_fragment,
    r"EXPLAIN (.*)": Statements._explain,
    r"START TRANSACTION\b.*": Statements._begin,
    r"(COMMIT|ABORT)(?: TRANSACTION)?": Statements._end,
    rf"SAVEPOINT {_NAME}": Statements._savepoint,
    rf"(RELEASE|ROLLBACK TO) SAVEPOINT {_NAME}": Statements._leave_savepoint,
    r"(SET|DEALLOCATE) .*": Statements._ignore,  # it always asks for the settings that the endpoint assumes
    rf"SELECT pg_catalog\.pg_relation_size\({_TABLE}\) / ([1-9]\d*)": Statements._pages,
    rf"SELECT reltuples, relkind FROM pg_catalog\.pg_class WHERE oid = {_TABLE}": Statements._tuples,
    rf"SELECT relpages, reltuples, relkind, relhassubclass FROM pg_catalog\.pg_class WHERE oid = {_TABLE}": (
        Statements._class
    ),
}
_HANDLERS = [(re.compile(form, re.DOTALL | re.IGNORECASE), handler) for form, handler in _FORMS.items()]
