"""Runs a query at the highest level that works.

DuckDB's errors are never the last word: a query that fails there before its first row is tried more carefully, and then
left to PostgreSQL, which gives the right rows or its own error.
"""

import json
import logging
from array import array
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from contextlib import ExitStack, asynccontextmanager, closing
from dataclasses import dataclass, replace
from typing import TypeVar

from pgmoor import pgtypes
from pgmoor.catalog.catalog import Catalog
from pgmoor.catalog.statistics import Call
from pgmoor.cluster.link import Cluster
from pgmoor.commands.settings import read_settings
from pgmoor.engine.errors import ClusterError, EngineError
from pgmoor.engine.jobs import Encoding, Job, OutputColumn
from pgmoor.engine.pool import Engine, Stream
from pgmoor.errors import SqlError
from pgmoor.gateway import spreading
from pgmoor.gateway.analyzer import ROLE, Analyzer, Request, Run
from pgmoor.gateway.caller import Caller, Retreat
from pgmoor.gateway.counting import CountedRows
from pgmoor.gateway.fragments import Fragment, Fragments
from pgmoor.gateway.interrupts import Interrupts
from pgmoor.gateway.parking import Parking
from pgmoor.gateway.portals import Portal, RowSource
from pgmoor.gateway.remainder import MAX_FRAGMENT_BYTES, Frame, Remainder, gather
from pgmoor.hot.columns import HotColumns
from pgmoor.hot.lake import MIN_ROWS
from pgmoor.hot.local import MIN_PAGES, Outdated
from pgmoor.plan.split import Level, Plan
from pgmoor.query.blockers import Blocker
from pgmoor.query.printer import Printer
from pgmoor.scan.vanished import MAX_RETRIES, moved_on
from pgmoor.values.chunks import Rows
from pgmoor.values.formats import has_binary
from pgmoor.wire.backend import Field, data_row, formatted
from pgmoor.wire.frontend import spread

log = logging.getLogger(__name__)
T = TypeVar("T")

_SNAPSHOT_SQL = "SELECT CASE WHEN NOT pg_catalog.pg_is_in_recovery() THEN pg_catalog.pg_current_snapshot() END"
_WORTH_WEIGHING = 0.005  # seconds, about what an estimate takes
_ARROW_ENCODINGS = {"arrow": Encoding.ARROW, "narrow_arrow": Encoding.NARROW_ARROW}
_ARROW_FIELD = Field(b"pgmoor.arrow", oid=pgtypes.BYTEA)


class SnapshotMoved(Retreat):
    pass


@dataclass(frozen=True)
class Forward:
    """The statement is PostgreSQL's to run, with table-scan pushdown if it reads attached tables."""

    blockers: tuple[Blocker, ...] = ()
    attached: frozenset[str] = frozenset()


class EngineRows:
    def __init__(self, stream: Stream, interrupts: Interrupts, as_bytea: bool = False) -> None:
        self.stream = stream
        self.interrupts = interrupts
        self.as_bytea = as_bytea
        self._timeout = interrupts.timeout  # for each later Execute too

    @asynccontextmanager
    async def watching(self) -> AsyncIterator[None]:
        """Around many reads, it also covers a quick stream, none of whose waits is long."""
        self.interrupts.timeout = self._timeout
        try:
            async with self.interrupts.watching():
                yield
        except BaseException:
            self.close()
            raise

    async def read(self) -> Rows | None:
        async with self.watching():
            rows = await self.stream.read()
        if not rows or not self.as_bytea:
            return rows
        message = data_row([rows.data])  # one message, but the command tag counts the rows inside it
        return Rows(message, rows.count, array("i", [len(message)]).tobytes() * rows.count)

    def close(self) -> None:
        self.stream.close()


@dataclass(kw_only=True)
class _EnginePortal(Portal):
    rows: EngineRows

    async def execute(self, max_rows: int, write: Callable[[bytes], Awaitable[None]]) -> None:
        async with self.rows.watching():
            await super().execute(max_rows, write)


class Pushdown:
    def __init__(
        self,
        caller: Caller,
        catalog: Catalog,
        engine: Engine,
        hot: HotColumns,
        interrupts: Interrupts,
        cluster: Cluster | None,
    ) -> None:
        self.cluster = cluster
        self.hot = hot
        self.caller = caller
        self.catalog = catalog
        self.engine = engine
        self.interrupts = interrupts
        interrupts.parking = Parking(caller, catalog.service)
        self.analyzer = Analyzer(caller, catalog.server_oid)
        self.repeatable = False  # the last query's transaction keeps one snapshot throughout
        self._call: Call | None = None  # the query that is being opened, for the statistics

    async def attempt(
        self, request: Request, use: Callable[[Run, Plan], Awaitable[T]], one_read: bool = False
    ) -> T | Forward:
        """Gives `use` one plan after another, until one works."""
        careful, local_copies, cluster = False, True, self.cluster
        retries = 0
        while True:
            run, plan = None, Plan(Level.SCAN)
            try:
                async with self.caller.attempt():
                    run = await self.analyzer.start(request)
                    self.interrupts.timeout, self.interrupts.shown = run.timeout, request.sql
                    self.repeatable = not run.settings["transaction_isolation"].startswith("read")
                    run = await self._spread(run, cluster, careful, one_read) if cluster else run
                    run, plan = await self._choose(run, careful, one_read, local_copies)
                    if self._call:
                        self._call.plan(int(run.settings[ROLE]), plan.level.value, plan.blockers)
                    if plan.level is not Level.SCAN:
                        return await use(run, plan)
                    blockers = plan.blockers
            except SnapshotMoved:
                one_read = True
                continue
            except Outdated:
                local_copies = False
                continue
            except ClusterError as failure:
                log.warning("a query runs on this machine: %s", failure)
                cluster = None
                continue
            except (EngineError, Retreat) as failure:
                log.debug("pushdown gave way: %s", failure)
                bold = plan.gambles or (run and (run.copies or run.local))
                if isinstance(failure, EngineError) and bold and not careful:
                    careful = True
                    continue
                blockers = (*plan.blockers, Blocker("SQL syntax", f"at run time: {str(failure).splitlines()[0]}"))
            except SqlError as error:
                sources = [read.source for fragment in plan.fragments for read in fragment.lake]
                retries += 1
                if retries > MAX_RETRIES or not await moved_on(error, self.catalog.pins(self.caller.pid), sources):
                    raise
                continue
            except Exception:
                log.exception("pushdown failed, so PostgreSQL runs the statement")
                self.analyzer.forget()
                blockers = (Blocker("SQL syntax", "an internal error, which the server's log describes"),)
            return Forward(blockers, run.analysis.attached if run and run.analysis else frozenset())

    async def _spread(self, run: Run, cluster: Cluster, careful: bool, one_read: bool) -> Run:
        if (setting := read_settings(run.settings).distribute) == "never":
            return run
        plan, pins = await run.planned(careful, one_read), self.catalog.pins(self.caller.pid)
        spread = await spreading.choose(cluster, pins, plan, setting)
        return replace(run, environment=replace(run.environment, spread=spread))

    async def _choose(self, run: Run, careful: bool, one_read: bool, local_copies: bool) -> tuple[Run, Plan]:
        if run.environment.spread:  # the copies are on this machine
            return run, await run.planned(careful, one_read)
        run = run if careful else replace(run, copies={})
        allowed = local_copies and run.settings["transaction_isolation"] != "serializable"  # which must see the reads
        wanted = allowed and not careful and await self._gains_from_copies(run)
        return (wanted and await self._over_copies(run, one_read)) or (run, await run.planned(careful, one_read))

    async def _gains_from_copies(self, run: Run) -> bool:
        """Small tables are fetched quickly, but only a job that reads nothing but copies can keep its plan."""
        pages = run.analysis.local_pages if run.analysis else 0
        if not 0 < pages < MIN_PAGES:
            return pages > 0
        pins = self.catalog.pins(self.caller.pid)
        sources = [read.source for fragment in (await run.planned()).fragments for read in fragment.lake]
        return bool(sources) and min([(await pins.snapshot(source)).rows for source in sources]) >= MIN_ROWS

    async def _over_copies(self, run: Run, one_read: bool) -> tuple[Run, Plan] | None:
        """The plan that reads local tables from their copies, unless fetching is cheaper than checking those."""
        plan = await run.planned(one_read=one_read, copied=True)
        if plan.reads_twice and not self.repeatable:
            return None
        reads = [read for fragment in plan.fragments for read in fragment.copies]
        uses = await self.hot.local.find(reads, self.caller.fetch)
        if not uses or (plan.level is not Level.FULL and run.plan(one_read=one_read).level is Level.FULL):
            return None
        if uses.check_seconds > _WORTH_WEIGHING and (usual := run.plan(one_read=one_read)).level is plan.level:
            seconds = await self.fragments(run).fetch_seconds(usual)
            if seconds < uses.check_seconds:
                uses.decline(seconds)
                return None
        return replace(run, local=uses), plan

    def fragments(self, run: Run) -> Fragments:
        return Fragments(self.caller, self.engine, self.hot.lake, self.catalog.pins(self.caller.pid), run, self.start)

    async def start(self, job: Job, hold_back: bool) -> Stream:
        pid, cluster = self.caller.pid, self.cluster if job.details is not None else None
        with ExitStack() as on_failure:
            async with self.interrupts.watching():
                stream = await (cluster.run(job, pid) if cluster else self.engine.run(job, hold_back, pid))
                on_failure.callback(stream.close)
            on_failure.pop_all()
        if self._call:
            self._call.streams.append(stream)
        return stream

    async def open(self, request: Request, fields: Sequence[Field], extended: bool) -> Portal | Forward:
        formats = spread(request.bind.result_formats, len(fields))
        if len(formats) != len(fields) or not set(formats) <= {0, 1}:
            return Forward()
        described = formatted(fields, formats)

        async def use(run: Run, plan: Plan) -> Portal:
            encodable = all(has_binary(field.oid) if field.format else run.prints_plainly for field in described)
            if plan.level is not Level.FULL or not plan.fragments[0].printable or not encodable:
                return Portal(described, await self.finish(run, plan, formats))
            wanted = _ARROW_ENCODINGS.get(read_settings(run.settings).result_format)
            arrow = wanted if extended and fields and not any(formats) else None
            async with self.fragments(run).prepare(plan) as (fragment,):
                job = replace(fragment.job, outputs=tuple(OutputColumn(f.oid, bool(f.format)) for f in described))
                if arrow:
                    job = replace(job, encoding=arrow, metadata=self._arrow_metadata(run, fields))
                stream = await self.start(job, fragment.translation.context.risks)
            rows = EngineRows(stream, self.interrupts, bool(arrow))
            return _EnginePortal([_ARROW_FIELD] if arrow else described, rows, rows=rows)

        return await self.counted(request.sql, request, use)

    async def counted(
        self, sql: str, request: Request, use: Callable[[Run, Plan], Awaitable[Portal]], one_read: bool = False
    ) -> Portal | Forward:
        """An attempt that the statistics show as `sql`."""
        statistics = self.catalog.statistics
        call = self._call = statistics.begin(self.caller.pid, sql)
        try:
            result = await self.attempt(request, use, one_read)
        except BaseException:
            statistics.end(call)
            raise
        finally:
            self._call = None
        if isinstance(result, Portal):
            statistics.count(call)
            result.source = CountedRows(result.source, statistics, call)
        elif call.role and result.attached:
            call.plan(call.role, Level.SCAN.value, result.blockers)
            statistics.count(call)
            statistics.forward(call)
        else:
            statistics.end(call)
        return result

    def _arrow_metadata(self, run: Run, fields: Sequence[Field]) -> dict[str, str]:
        zone = run.environment.zone
        columns = [(self.caller.decode(field.name), field.oid, field.typmod) for field in fields]
        return {"pgmoor.fields": json.dumps(columns), "pgmoor.zone": json.dumps([zone.transitions, zone.offsets])}

    async def texts(self, fragment: Fragment) -> RowSource:
        job = replace(fragment.job, encoding=Encoding.ARROW_TEXT)
        return EngineRows(await self.start(job, fragment.translation.context.risks), self.interrupts)

    async def finish(
        self, run: Run, plan: Plan, formats: tuple[int, ...], frame: Frame | None = None, rows: bool = True
    ) -> Remainder:
        """Run the fragments, and start the remainder on their rows. Without `rows`, on none."""
        printer = Printer(plan.ctes, run.environment.values)
        watch = plan.reads_twice and not self.repeatable
        before = await self.caller.fetch(_SNAPSHOT_SQL, keep=True) if watch else None
        remainder = Remainder(self.caller, formats, frame or Frame(), printer, plan.remainder)
        with ExitStack() as on_failure:
            on_failure.callback(remainder.close)
            batches: list[list[Rows]] = []
            async with self.fragments(run).prepare(plan, rows) as fragments:
                if not rows:
                    fragments = [replace(f, job=replace(f.job, sql=f"FROM ({f.job.sql}) LIMIT 0")) for f in fragments]
                if plan.streams and not frame:
                    remainder.source = await self.texts(fragments[0])
                    batches = [list(filter(None, [await remainder.source.read()]))]
                for index in [] if batches else printer.fragments:
                    used = sum(len(chunk.data) for chunks in batches for chunk in chunks)
                    with closing(await self.texts(fragments[index])) as source:
                        batches.append(await gather(source, MAX_FRAGMENT_BYTES - used))
            await remainder.start(batches)
            if before and (before == [(None,)] or before != await self.caller.fetch(_SNAPSHOT_SQL, keep=True)):
                raise SnapshotMoved
            on_failure.pop_all()
        return remainder
