"""The remainder is PostgreSQL's part of a plan, which runs over the rows of DuckDB's fragments."""

from collections import deque
from collections.abc import Sequence
from contextlib import AbstractContextManager, ExitStack, closing
from dataclasses import dataclass, field, replace
from itertools import count

from pgmoor.backend.caller import Caller, Retreat
from pgmoor.backend.portals import RowSource
from pgmoor.engine.jobs import ArrowChunks, ArrowForm
from pgmoor.execute.requests import Request
from pgmoor.execute.results import Executor, FragmentJob, FromEngine
from pgmoor.plan.planner import PlannedQuery
from pgmoor.query.algebra import FragmentScan, Rel
from pgmoor.query.printer import Printer
from pgmoor.scan.handover import Handover
from pgmoor.values.chunks import Rows
from pgmoor.wire import frontend
from pgmoor.wire.frontend import PORTAL, Bind, Execute, spread

_BATCH_ROWS = 10_000
_SNAPSHOT_SQL = "SELECT CASE WHEN NOT pg_catalog.pg_is_in_recovery() THEN pg_catalog.pg_current_snapshot() END"
_AS_TEXT = FromEngine(ArrowChunks(ArrowForm.TEXT))
_names = count()


@dataclass(frozen=True)
class Frame:
    """A frame is the statement around a remainder."""

    before: str = ""
    after: str = ""
    outputs: Sequence[str] | None = None
    request: Request = field(default_factory=lambda: Request(""))  # whose parameters come before the fragments'
    takes_parameters: bool = True


@dataclass(frozen=True)
class FromPostgres:
    """PostgreSQL runs the remainder, and encodes its rows in these formats."""

    formats: tuple[int, ...]
    frame: Frame | None = None
    rows: bool = True  # False to run it over no rows, for its plan
    declares: bool = False  # a cursor, which may never ask for all rows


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
    plan = planned.plan
    remainder = Remainder(executor, planned, delivery.formats, delivery.frame or Frame())
    handover = remainder.handover
    if not delivery.rows:
        fragments = [replace(fragment, job=fragment.job.without_rows()) for fragment in fragments]
    rels = [node for root in (plan.remainder, *plan.ctes.values()) for node in root.walk() if isinstance(node, Rel)]
    scans = {rel.index: rel for rel in rels if isinstance(rel, FragmentScan)}
    with ExitStack() as on_failure:
        on_failure.callback(remainder.close)
        if plan.streams and not delivery.frame:
            async with handover.preparing():
                remainder.batches = await executor.rows(fragments[0], _AS_TEXT, plan.pushed[0].repeatable), scans[0]
            await remainder.bind_next_batch()
        else:
            queries = {}
            rescanned = any(rel.free for rel in rels)
            is_lazy = delivery.declares and plan.streams and len(scans) == 1 and not rescanned
            repeatable = is_lazy and plan.pushed[0].repeatable
            for index, scan in sorted(scans.items()):
                with ExitStack() as running:
                    async with handover.preparing():
                        source = running.enter_context(
                            closing(await executor.rows(fragments[index], _AS_TEXT, repeatable))
                        )
                    queries[index] = await handover.take(source, scan, rescanned, source.hand_over if is_lazy else None)
            await remainder.bind(queries)
        await require_snapshot(executor.caller, snapshot)
        on_failure.pop_all()
    return remainder


class Remainder:
    """Reads from a portal of PostgreSQL's, which is bound to whole fragments, or to each batch of one in turn."""

    def __init__(self, executor: Executor, planned: PlannedQuery, formats: tuple[int, ...], frame: Frame) -> None:
        self.caller = executor.caller
        self.name = b"pgmoor remainder %d" % next(_names)
        self.batches: tuple[RowSource, FragmentScan] | None = None
        own = len(frame.request.types) if frame.takes_parameters else None
        self.handover = Handover(self.caller, executor.engine, executor.interrupts, planned.query.settings, own)
        self._interrupts, self._clock = executor.interrupts, executor.clock
        self._formats = formats
        self._frame = frame
        self._printer = Printer(planned.plan.ctes, planned.query.environment.values)
        self._rel = planned.plan.remainder
        self._sql = ""  # as last parsed
        self._open = False
        self._rows: deque[Rows] = deque()

    async def bind(self, fragments: dict[int, str]) -> None:
        """Start the portal, given the handover's query for each fragment."""
        frame, handover, messages = self._frame, self.handover, []
        self._printer.fragments = fragments
        sql = frame.before + self._printer.statement(self._rel, frame.outputs) + frame.after
        if sql != self._sql:
            self._sql = sql
            messages = self.caller.parse(self.name, sql, (*frame.request.types, *handover.types))
        own = frame.request.bind
        formats = spread(own.formats, len(own.values)) + (1,) * len(handover.values)
        bind = Bind(self.name, self.name, formats, (*own.values, *handover.values), self._formats)
        await self.caller.exchange([frontend.close(PORTAL, self.name), *messages, bind.encode()])
        handover.values.clear()  # an idle portal should not hold them
        self._open = True

    async def bind_next_batch(self) -> bool:
        """Start the portal on the next chunk of the only fragment, if there is one. No row waits for the last."""
        if not self.batches:
            return False
        source, scan = self.batches
        if not (chunk := await source.read()):
            return False
        self.handover.clear()
        await self.bind({scan.index: await self.handover.take_chunk(chunk, scan)})
        return True

    def timing(self) -> AbstractContextManager[None]:
        """Enclose a run of the portal, which gets what the query has left of statement_timeout."""
        self._interrupts.resume(self._clock)
        self._interrupts.check()
        return self._interrupts.timing()

    async def read(self) -> Rows | None:
        while not self._rows:
            with self.timing():
                if not self._open and not await self.bind_next_batch():
                    return None
                answer = await self.caller.exchange([Execute(self.name, _BATCH_ROWS).encode()])
            self._rows.extend(answer.rows)
            self._open = answer.body(b"s") is not None
        return self._rows.popleft()

    def close(self) -> None:
        if self.batches:
            self.batches[0].close()
        self.handover.close()
        self.caller.discard(self.name)
