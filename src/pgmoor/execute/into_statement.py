"""Sends a query's rows into the statement around it: INSERT, CREATE TABLE AS, MERGE, DECLARE and COPY.

PostgreSQL runs the statement with the remainder in the query's place. Bulk copies stream in COPY's format.
"""

import asyncio
import re
from collections.abc import Awaitable, Callable, Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass

from pgmoor import pgtypes as pg
from pgmoor.backend.caller import SCRATCH, BackendError, Caller, Retreat
from pgmoor.backend.cancellation import Interrupts
from pgmoor.backend.portals import Portal
from pgmoor.engine.jobs import CopyFormat, OutputColumn
from pgmoor.execute.remainder import Frame, FromPostgres, Remainder
from pgmoor.execute.requests import Request
from pgmoor.execute.results import CountedRows, FromEngine, watching
from pgmoor.execute.runner import Delivery, QueryRunner
from pgmoor.plan.planner import PlannedQuery
from pgmoor.plan.split import only_scans
from pgmoor.sql.embedding import Embedding
from pgmoor.sql.quoting import identifier, integer_array
from pgmoor.values.formats import has_binary
from pgmoor.wire import backend as replies
from pgmoor.wire.backend import Field
from pgmoor.wire.framing import Message, length_at, pack_numbers
from pgmoor.wire.frontend import FLUSH, Bind, Execute

Write = Callable[[bytes], Awaitable[None]]

_SIGNATURE = b"PGCOPY\n\xff\r\n\0" + bytes(8)
_BINARY_HEADER = Message(b"d", _SIGNATURE).encode()
_BINARY_TRAILER = Message(b"d", b"\xff\xff").encode()
_COPY_DONE = Message(b"c", b"").encode()
_TYPE_NAMES_SQL = (
    "SELECT pg_catalog.format_type(t, m) FROM ROWS FROM "
    "(pg_catalog.unnest($1::pg_catalog.oid[]), pg_catalog.unnest($2::pg_catalog.int4[])) c(t, m)"
)
# COPY ignores rules and refuses row security. Triggers, defaults and constraints work as for INSERT.
_TARGET_SQL = """
SELECT attname, atttypid FROM pg_catalog.pg_class c JOIN pg_catalog.pg_attribute ON attrelid = c.oid
WHERE c.oid = pg_catalog.to_regclass($1) AND relkind IN ('r', 'p') AND NOT relhasrules AND NOT relrowsecurity
  AND attnum > 0 AND NOT attisdropped ORDER BY attnum"""


@dataclass(kw_only=True)
class _Relayed(Portal):
    """Stands for PostgreSQL's portal of the remainder, under the client's name."""

    movable = False
    source: CountedRows
    declares: bool  # a cursor, which reads the fragments later

    async def execute(self, max_rows: int, write: Write) -> None:
        remainder = self.source.source
        assert isinstance(remainder, Remainder)
        execute = Message(b"E", Execute(remainder.name, max_rows).encode()[5:])
        with remainder.timing():
            failed = await remainder.caller.backend.relay_and_settle(execute, b"", None)
        if self.declares and not failed:
            remainder.handover.detach()
        self.source.finish()


@dataclass(kw_only=True)
class _CopyOut(Portal):
    source: CountedRows
    opening: bytes
    binary: bool

    async def execute(self, max_rows: int, write: Write) -> None:
        await write(self.opening)
        count = 0
        signature = _SIGNATURE if self.binary else b""
        async with watching(self.source.source):
            while rows := await self.source.read():
                if rows.count:
                    await write(_prefixed(signature, rows.data))
                    count += rows.count
                    signature = b""
        ending = _prefixed(signature, _BINARY_TRAILER) if self.binary else b""
        await write(ending + _COPY_DONE + replies.command_complete(f"COPY {count}"))


def _prefixed(signature: bytes, messages: bytes) -> bytes:
    """PostgreSQL sends the signature in the first row's message, and ADBC relies on that."""
    if not signature:
        return messages
    end = 1 + length_at(messages, 1)[0]
    return Message(b"d", signature + messages[5:end]).encode() + messages[end:]


@dataclass(kw_only=True)
class _CopyIn(Portal):
    caller: Caller
    interrupts: Interrupts
    sql: str
    binary: bool

    async def execute(self, max_rows: int, write: Write) -> None:
        caller, backend = self.caller, self.caller.backend
        start = [*caller.parse(SCRATCH, self.sql), Bind(SCRATCH, SCRATCH).encode(), Execute(SCRATCH).encode()]
        copying = asyncio.ensure_future(caller.exchange(start))
        try:
            await asyncio.sleep(0)  # the statement goes first
            backend.write(_BINARY_HEADER if self.binary else b"")
            while not copying.done() and (rows := await self.source.read()):
                backend.write(rows.data)
                await backend.drain()
        except Exception:
            backend.write(Message(b"f", b"its query failed\0").encode() + FLUSH)
            with suppress(BackendError):
                await copying
            raise
        except asyncio.CancelledError:
            copying.cancel()
            raise
        backend.write((_BINARY_TRAILER if self.binary else b"") + _COPY_DONE + FLUSH)
        with self.interrupts.timing():
            tag = (await copying).body(b"C") or b""  # its count leaves out the rows that a trigger skipped
        caller.discard(SCRATCH)
        await write(Message(b"C", tag.replace(b"COPY", b"INSERT 0")).encode())


class Consumer:
    """A consumer is the destination of a query that stands inside another statement."""

    one_read = True

    def __init__(self, runner: QueryRunner, embedding: Embedding, request: Request) -> None:
        self._runner = runner
        self._caller = runner.caller
        self._embedding = embedding
        self._request = request
        # The latest delivery sets these.
        self._fields: Sequence[Field] = ()
        self._format = CopyFormat()
        self._copy_in_sql = ""

    async def open(self, results: Sequence[Field]) -> Portal | None:
        """Start the statement, whose own `results` are those of RETURNING. None means to forward it."""
        shown = " ".join([self._embedding.before, self._request.sql, self._embedding.after])
        rows = await self._runner.run_counted(shown, self._request, self)
        if not rows:
            return None
        if isinstance(rows.source, Remainder):
            fields = replies.formatted(results, self._request.bind.result_formats) or None
            return _Relayed(fields, source=rows, declares=self._embedding.consumer == "declare")
        binary = self._format.name == "binary"
        if self._embedding.target:
            interrupts = self._runner.interrupts
            return _CopyIn(None, rows, caller=self._caller, interrupts=interrupts, sql=self._copy_in_sql, binary=binary)
        opening = Message(b"H", bytes([binary]) + pack_numbers((int(binary),) * len(self._fields), 2)).encode()
        if (self._embedding.options or {}).get("header") in ("true", "on"):
            with ExitStack() as on_failure:
                on_failure.callback(rows.close)
                opening += await asyncio.to_thread(_header, self._fields, self._format)
                on_failure.pop_all()
        return _CopyOut(None, source=rows, opening=opening, binary=binary)

    async def delivery(self, planned: PlannedQuery) -> Delivery:
        self._fields = await self._describe()
        if planned.plan.is_printable and self._fields:
            plainly = planned.query.settings.prints_plainly
            format = await self._copy_in_format(plainly) if self._embedding.target else self._copy_out_format(plainly)
            if format:
                self._format = format
                return FromEngine(format, tuple(OutputColumn(f.oid, format.name == "binary") for f in self._fields))
        frame = await self.frame(planned, self._fields)
        return FromPostgres(self._request.bind.result_formats, frame, declares=self._embedding.consumer == "declare")

    async def _describe(self) -> Sequence[Field]:
        caller = self._caller
        return (await caller.describe(SCRATCH, caller.parse(SCRATCH, self._request.sql, self._request.types)))[1]

    async def frame(self, planned: PlannedQuery, fields: Sequence[Field] | None = None) -> Frame:
        """Write the statement around the remainder, whose columns get the names and declared sizes of the query's."""
        embedding, settings = self._embedding, planned.query.settings
        if embedding.rereads and not settings.keeps_snapshot and planned.plan.reads_local:
            raise Retreat("the statement and its query would read local tables under two snapshots")
        if only_scans(planned.query.analysis.query.rel) and not embedding.target:
            raise Retreat("the query only scans, which postgres_fdw streams")
        if fields is None:
            fields = await self._describe()
        oids = integer_array(field.oid for field in fields)
        type_names = await self._caller.fetch(_TYPE_NAMES_SQL, oids, integer_array(field.typmod for field in fields))
        outputs = []
        for column, field, (name,) in zip(planned.plan.remainder.columns, fields, type_names, strict=True):
            sized = field.typmod >= 0 and field.oid == column.ty.type.oid
            value = f"CAST({column.name} AS {name})" if sized else column.name
            outputs.append(f"{value} AS {identifier(self._caller.decode(field.name))}")
        takes_parameters = embedding.consumer != "copy"
        return Frame(embedding.before + " ", " " + embedding.after, outputs, self._request, takes_parameters)

    async def _copy_in_format(self, prints_plainly: bool) -> CopyFormat | None:
        """Choose the format in which COPY FROM does what the INSERT would, if there is one."""
        assert self._embedding.target
        table = identifier(*self._embedding.target)
        types = {name or "": int(oid or 0) for name, oid in await self._caller.fetch(_TARGET_SQL, table, keep=True)}
        names = self._embedding.columns or list(types)[: len(self._fields)]
        pairs = [(field.oid, types.get(name)) for field, name in zip(self._fields, names, strict=False)]
        binary = all(old == new and has_binary(old) for old, new in pairs)
        textual = prints_plainly and all(_reads_alike(old, new) for old, new in pairs)
        if len(pairs) != len(self._fields) or not (binary or textual):
            return None
        format = CopyFormat("binary" if binary else "text", blocks=binary)
        self._copy_in_sql = f"COPY {table} ({', '.join(map(identifier, names))}) FROM STDIN (FORMAT {format.name})"
        return format

    def _copy_out_format(self, prints_plainly: bool) -> CopyFormat | None:
        options = self._embedding.options
        format = None if options is None else _copy_format(options)
        if format and format.name == "binary":
            return format if all(has_binary(field.oid) for field in self._fields) else None
        return format if prints_plainly else None


def _reads_alike(old: int, new: int | None) -> bool:
    """Say whether reading a value's text as the new type is the same as assigning it."""
    widens = old in pg.INTEGERS and (new in pg.INTEGERS or new == pg.NUMERIC)
    return old == new or widens or (old in (pg.TEXT, pg.VARCHAR) and new in pg.STRINGS)


def _copy_format(options: dict[str, str]) -> CopyFormat | None:
    """Read COPY's options. Return None for rare ones, and for any that PostgreSQL might refuse."""
    name, delimiter, null = options.get("format", "text"), options.get("delimiter"), options.get("null")
    known = options.keys() <= ({"format"} if name == "binary" else {"format", "delimiter", "null", "header"})
    plain = delimiter in (None, ",", ";", "|", "\t") and re.fullmatch(r"\w*|\\N", null or "", re.ASCII)
    header = options.get("header", "off") in ("true", "on", "false", "off")
    if (name == "text" or name == "csv" or name == "binary") and known and plain and header:
        return CopyFormat(name, delimiter, null)  # type: ignore[arg-type]
    return None


def _header(fields: Sequence[Field], format: CopyFormat) -> bytes:
    import pyarrow as pa  # slow to import, and not needed until now

    from pgmoor.values.rows import copy_rows

    return copy_rows([pa.array([field.name]) for field in fields], 1, format.name, format.delimiter, format.null).data
