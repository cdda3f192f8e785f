"""Statements that consume a pushed-down query: INSERT, CREATE TABLE AS, MERGE, DECLARE and COPY.

PostgreSQL runs the statement with the remainder in the query's place. Bulk copies stream in COPY's format.
"""

import asyncio
import re
from collections.abc import Awaitable, Callable, Sequence
from contextlib import ExitStack, closing, suppress
from dataclasses import dataclass, replace

from pgmoor import pgtypes as pg
from pgmoor.backend.caller import SCRATCH, BackendError, Caller, Retreat
from pgmoor.backend.portals import Portal
from pgmoor.engine.jobs import CopyFormat, Encoding, OutputColumn
from pgmoor.execute.analyzer import Run
from pgmoor.execute.counting import CountedRows
from pgmoor.execute.remainder import Frame, Remainder
from pgmoor.execute.requests import Request
from pgmoor.execute.results import EngineRows
from pgmoor.execute.runner import Forward, QueryRunner
from pgmoor.plan.split import Level, Plan, only_scans
from pgmoor.sql.embedding import Embedding
from pgmoor.sql.quoting import identifier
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
    """PostgreSQL's portal under another name."""

    movable = False
    remainder: Remainder

    async def execute(self, max_rows: int, write: Write) -> None:
        remainder = self.remainder
        execute = Message(b"E", Execute(remainder.name, max_rows).encode()[5:])
        await remainder.caller.backend.relay_and_settle(execute, b"", None)
        if isinstance(self.source, CountedRows):
            self.source.finish()


@dataclass(kw_only=True)
class _CopyOut(Portal):
    rows: EngineRows
    opening: bytes = b""
    binary: bool = False

    async def execute(self, max_rows: int, write: Write) -> None:
        await write(self.opening)
        count, signature = 0, _SIGNATURE * self.binary
        async with self.rows.watching():
            while rows := await self.source.read():
                if rows.count:
                    await write(_prefixed(signature, rows.data))
                    count, signature = count + rows.count, b""
        ending = _prefixed(signature, _BINARY_TRAILER) * self.binary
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
    sql: str
    binary: bool

    async def execute(self, max_rows: int, write: Write) -> None:
        caller, backend = self.caller, self.caller.backend
        start = [*caller.parse(SCRATCH, self.sql), Bind(SCRATCH, SCRATCH).encode(), Execute(SCRATCH).encode()]
        copying = asyncio.ensure_future(caller.exchange(start))
        try:
            await asyncio.sleep(0)  # the statement goes first
            backend.write(_BINARY_HEADER * self.binary)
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
        backend.write(_BINARY_TRAILER * self.binary + _COPY_DONE + FLUSH)
        tag = (await copying).body(b"C") or b""  # its count leaves out the rows that a trigger skipped
        caller.discard(SCRATCH)
        await write(Message(b"C", tag.replace(b"COPY", b"INSERT 0")).encode())


class Consumer:
    def __init__(self, pushdown: QueryRunner, embedding: Embedding, request: Request) -> None:
        self.pushdown = pushdown
        self.caller = pushdown.caller
        self.embedding = embedding
        self.request = request

    async def open(self, results: Sequence[Field]) -> Portal | None:
        """`results` are the statement's own: those of RETURNING."""

        async def use(run: Run, plan: Plan) -> Portal:
            fields = await self._fields()
            direct = plan.level is Level.FULL and plan.fragments[0].printable and bool(fields)
            if direct and (portal := await self._copy_in(run, plan, fields) or await self._copy_out(run, plan, fields)):
                return portal
            formats = self.request.bind.result_formats
            remainder = await self.pushdown.finish(run, plan, formats, await self.frame(run, plan, fields))
            return _Relayed(replies.formatted(results, formats) or None, remainder, remainder=remainder)

        whole = self.embedding.before, self.request.sql, self.embedding.after
        portal = await self.pushdown.counted(" ".join(whole), self.request, use, one_read=True)
        return None if isinstance(portal, Forward) else portal

    async def _fields(self) -> Sequence[Field]:
        caller = self.caller
        return (await caller.describe(SCRATCH, caller.parse(SCRATCH, self.request.sql, self.request.types)))[1]

    async def frame(self, run: Run, plan: Plan, fields: Sequence[Field] | None = None) -> Frame:
        """The statement around the remainder, whose columns get the names and declared sizes of the query's."""
        embedding = self.embedding
        assert run.analysis
        if embedding.rereads and not run.repeatable and plan.reads_local:
            raise Retreat("the statement and its query would read local tables under two snapshots")
        if only_scans(run.analysis.query.rel) and not embedding.target:
            raise Retreat("the query only scans, which postgres_fdw streams")
        inline = embedding.consumer == "copy"  # which takes no parameters
        if inline and run.settings["array_nulls"] != "on":
            raise Retreat("array_nulls is off, so an array literal cannot hold a NULL")
        fields = await self._fields() if fields is None else fields
        arrays = (f"{{{','.join(str(each[place]) for each in fields)}}}" for place in (3, 5))
        outputs = []
        for column, field, (name,) in zip(
            plan.remainder.columns, fields, await self.caller.fetch(_TYPE_NAMES_SQL, *arrays), strict=True
        ):
            sized = field.typmod >= 0 and field.oid == column.ty.type.oid
            value = f"CAST({column.name} AS {name})" if sized else column.name
            outputs.append(f"{value} AS {identifier(self.caller.decode(field.name))}")
        return Frame(embedding.before + " ", " " + embedding.after, outputs, self.request, inline)

    async def _stream(self, run: Run, plan: Plan, fields: Sequence[Field], format: CopyFormat) -> EngineRows:
        outputs = tuple(OutputColumn(field.oid, format.name == "binary") for field in fields)
        async with self.pushdown.fragments(run).prepare(plan) as (fragment,):
            job = replace(fragment.job, outputs=outputs, encoding=Encoding.COPY, copy=format)
            stream = await self.pushdown.start(job, fragment.translation.context.risks)
        return EngineRows(stream, self.pushdown.interrupts)

    async def _copy_in(self, run: Run, plan: Plan, fields: Sequence[Field]) -> Portal | None:
        embedding = self.embedding
        if not embedding.target:
            return None
        table = identifier(*embedding.target)
        types = {name or "": int(oid or 0) for name, oid in await self.caller.fetch(_TARGET_SQL, table, keep=True)}
        names = embedding.columns or list(types)[: len(fields)]
        pairs = [(field.oid, types.get(name)) for field, name in zip(fields, names, strict=False)]
        binary = all(old == new and has_binary(old) for old, new in pairs)
        if len(pairs) != len(fields) or not (binary or (run.prints_plainly and all(_reads_alike(*p) for p in pairs))):
            return None
        format = CopyFormat("binary" if binary else "text", blocks=binary)
        sql = f"COPY {table} ({', '.join(map(identifier, names))}) FROM STDIN (FORMAT {format.name})"
        return _CopyIn(None, await self._stream(run, plan, fields, format), caller=self.caller, sql=sql, binary=binary)

    async def _copy_out(self, run: Run, plan: Plan, fields: Sequence[Field]) -> Portal | None:
        options = self.embedding.options
        if options is None or not (format := _copy_format(options)):
            return None
        binary = format.name == "binary"
        if not (all(has_binary(field.oid) for field in fields) if binary else run.prints_plainly):
            return None
        opening = Message(b"H", bytes([binary]) + pack_numbers((int(binary),) * len(fields), 2)).encode()
        with ExitStack() as undo:
            source = undo.enter_context(closing(await self._stream(run, plan, fields, format)))
            if options.get("header") in ("true", "on"):
                opening += await asyncio.to_thread(_header, fields, format)
            undo.pop_all()
        return _CopyOut(None, source, rows=source, opening=opening, binary=binary)


def _reads_alike(old: int, new: int | None) -> bool:
    """Whether reading a value's text as the new type is the same as assigning it."""
    widens = old in pg.INTEGERS and (new in pg.INTEGERS or new == pg.NUMERIC)
    return old == new or widens or (old in (pg.TEXT, pg.VARCHAR) and new in pg.STRINGS)


def _copy_format(options: dict[str, str]) -> CopyFormat | None:
    """None for rare options, and for any that PostgreSQL might refuse."""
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
