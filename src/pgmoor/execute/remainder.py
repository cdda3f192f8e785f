"""The remainder is PostgreSQL's part of a plan, which runs over the rows of DuckDB's fragments."""

import asyncio
from collections import deque
from collections.abc import Sequence
from contextlib import ExitStack, closing
from dataclasses import dataclass, field, replace
from itertools import count

from pgmoor.backend.caller import Caller, Retreat
from pgmoor.backend.portals import RowSource
from pgmoor.engine.jobs import ArrowChunks, ArrowForm
from pgmoor.execute.requests import Request
from pgmoor.execute.results import Executor, FragmentJob, FromEngine
from pgmoor.plan.planner import PlannedQuery
from pgmoor.query.algebra import Rel
from pgmoor.query.printer import Printer
from pgmoor.sql.quoting import pg_literal
from pgmoor.values.chunks import Rows
from pgmoor.values.encodings import UNCONVERTED
from pgmoor.wire import frontend
from pgmoor.wire.frontend import PORTAL, Bind, Execute, spread

MAX_FRAGMENT_BYTES = 128 << 20  # PostgreSQL holds the parameters in memory, several times over
_BATCH_ROWS = 10_000
_SNAPSHOT_SQL = "SELECT CASE WHEN NOT pg_catalog.pg_is_in_recovery() THEN pg_catalog.pg_current_snapshot() END"
_AS_TEXT = FromEngine(ArrowChunks(ArrowForm.TEXT))
# Without the clause it would take on "C", the collation of its second argument.
_FROM_UTF8 = """(pg_catalog.convert_from({}, 'UTF8') COLLATE pg_catalog."default")"""
_names = count()


async def _gather(source: RowSource, budget: int) -> list[Rows]:
    """Read all of a fragment's chunks. Past the budget, postgres_fdw's streaming is the better way."""
    chunks = []
    while chunk := await source.read():
        chunks.append(chunk)
        budget -= len(chunk.data)
        if budget < 0:
            raise Retreat("the fragments' rows are too many to pass to PostgreSQL at once")
    return chunks


@dataclass(frozen=True)
class Frame:
    """A frame is the statement around a remainder."""

    before: str = ""
    after: str = ""
    outputs: Sequence[str] | None = None
    request: Request = field(default_factory=lambda: Request(""))  # whose parameters come before the fragments'
    inline: bool = False  # the fragments' rows are literals instead


@dataclass(frozen=True)
class FromPostgres:
    """PostgreSQL runs the remainder, and encodes its rows in these formats."""

    formats: tuple[int, ...]
    frame: Frame | None = None
    rows: bool = True  # False to run it over no rows, for its plan


class SnapshotMoved(Retreat):
    """The fetch and the remainder may have seen different local rows."""


async def snapshot_to_keep(caller: Caller, planned: PlannedQuery) -> list[tuple[str | None, ...]] | None:
    """Read the current snapshot, if the plan is right only as long as that does not move."""
    if planned.plan.reads_twice and not planned.query.settings.keeps_snapshot:
        return await caller.fetch(_SNAPSHOT_SQL, keep=True)
    return None


async def require_snapshot(caller: Caller, snapshot: list[tuple[str | None, ...]] | None) -> None:
    if snapshot and (snapshot == [(None,)] or snapshot != await caller.fetch(_SNAPSHOT_SQL, keep=True)):
        raise SnapshotMoved


async def open_remainder(
    executor: Executor,
    planned: PlannedQuery,
    fragments: Sequence[FragmentJob],
    delivery: FromPostgres,
    snapshot: list[tuple[str | None, ...]] | None,
) -> "Remainder":
    """Run the fragments, and start the remainder on their rows."""
    plan, caller = planned.plan, executor.caller
    printer = Printer(plan.ctes, planned.query.environment.values)
    remainder = Remainder(caller, delivery.formats, delivery.frame or Frame(), printer, plan.remainder)
    if not delivery.rows:
        fragments = [replace(fragment, job=fragment.job.without_rows()) for fragment in fragments]
    with ExitStack() as on_failure:
        on_failure.callback(remainder.close)
        batches: list[list[Rows]] = []
        if plan.streams and not delivery.frame:
            remainder.source = await executor.rows(fragments[0], _AS_TEXT)
            first = await remainder.source.read()
            batches.append([first] if first else [])
        else:
            for index in printer.fragments:
                used = sum(len(chunk.data) for chunks in batches for chunk in chunks)
                with closing(await executor.rows(fragments[index], _AS_TEXT)) as source:
                    batches.append(await _gather(source, MAX_FRAGMENT_BYTES - used))
        await remainder.start(batches)
        await require_snapshot(caller, snapshot)
        on_failure.pop_all()
    return remainder


def _arrays(fragments: Sequence[Sequence[Rows]], as_text: bool) -> tuple[bytes, ...]:
    """Make a text[] for each column of each fragment, in binary format unless `as_text`."""
    import pyarrow as pa  # slow to import, and not needed until now

    from pgmoor.execute.semijoin_keys import array_text
    from pgmoor.values.rows import array_parameter

    arrays = []
    for chunks in fragments:
        table = pa.concat_tables(pa.ipc.open_stream(chunk.data).read_all() for chunk in chunks)
        for column in table.columns or [pa.chunked_array([pa.nulls(sum(c.count for c in chunks), pa.string())])]:
            arrays.append(array_text(column.combine_chunks()).encode() if as_text else array_parameter(column))
    return tuple(arrays)


class Remainder:
    """Reads from a portal of PostgreSQL's, bound to each batch of parameters in turn."""

    def __init__(self, caller: Caller, formats: tuple[int, ...], frame: Frame, printer: Printer, rel: Rel) -> None:
        self.caller = caller
        self.formats = formats
        self.frame = frame
        self.printer = printer
        self.rel = rel
        self.name = b"pgmoor remainder %d" % next(_names)
        self.source: RowSource | None = None  # of further batches
        self._open = False
        self._rows: deque[Rows] = deque()
        # PostgreSQL would take text to be in the client's encoding, which may not even have the lake's characters.
        self._as_bytes = caller.encoding not in UNCONVERTED
        if self._as_bytes:
            printer.array = lambda number: _FROM_UTF8.format(f"${number}")
        printer.parameters = len(frame.request.types)
        self._sql = self._print()

    def _print(self) -> str:
        return self.frame.before + self.printer.statement(self.rel, self.frame.outputs) + self.frame.after

    async def start(self, fragments: Sequence[Sequence[Rows]]) -> None:
        """Bind the first batch. The fragments come in the order of `printer.fragments`."""
        arrays = await asyncio.to_thread(_arrays, fragments, self.frame.inline or self._as_bytes)
        if self.frame.inline:
            literals = list(map(self._literal, arrays))
            arrays = ()
            self.printer.array = lambda number: literals[number - 1 - len(self.frame.request.types)]
            self._sql = self._print()
        await self._bind(arrays, self.caller.parse(self.name, self._sql, self.frame.request.types))

    def _literal(self, array: bytes) -> str:
        return _FROM_UTF8.format(pg_literal("\\x" + array.hex())) if self._as_bytes else pg_literal(array.decode())

    async def _bind(self, arrays: tuple[bytes, ...], first: list[bytes]) -> None:
        own = self.frame.request.bind
        formats = spread(own.formats, len(own.values)) + (1,) * len(arrays)
        bind = Bind(self.name, self.name, formats, own.values + arrays, self.formats)
        await self.caller.exchange([*first, frontend.close(PORTAL, self.name), bind.encode()])
        self._open = True

    async def read(self) -> Rows | None:
        while not self._rows:
            if not self._open:
                if not self.source or not (chunk := await self.source.read()):
                    return None
                await self._bind(await asyncio.to_thread(_arrays, [[chunk]], self._as_bytes), [])
            answer = await self.caller.exchange([Execute(self.name, _BATCH_ROWS).encode()])
            self._rows.extend(answer.rows)
            self._open = answer.body(b"s") is not None
        return self._rows.popleft()

    def close(self) -> None:
        if self.source:
            self.source.close()
        self.caller.discard(self.name)
