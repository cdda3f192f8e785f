"""Runs a query at the highest level that works.

DuckDB's errors are never the last word: a query that fails there before its first row is tried more carefully, and then
left to PostgreSQL, which gives the right rows or its own error.
"""

import json
import logging
from collections.abc import Awaitable, Callable, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass, replace
from typing import TypeVar

from pgmoor import pgtypes
from pgmoor.backend.caller import Caller, Retreat
from pgmoor.backend.cancellation import Interrupts
from pgmoor.backend.parking import Parking
from pgmoor.backend.portals import Portal, RowSource
from pgmoor.backend.transaction import Transaction
from pgmoor.catalog.catalog import Catalog
from pgmoor.catalog.statistics import Execution
from pgmoor.cluster.client import Cluster
from pgmoor.column_cache.cache import ColumnCache
from pgmoor.column_cache.local import Outdated
from pgmoor.commands.settings import read_settings
from pgmoor.engine.errors import ClusterError, EngineError
from pgmoor.engine.jobs import Encoding, Job, OutputColumn
from pgmoor.engine.pool import Engine, ResultStream
from pgmoor.errors import SqlError
from pgmoor.execute.analyzer import ROLE, Analyzer, Run
from pgmoor.execute.attempt import Chooser
from pgmoor.execute.counting import CountedRows
from pgmoor.execute.jobs import FragmentJob, FragmentJobs
from pgmoor.execute.remainder import MAX_FRAGMENT_BYTES, Frame, Remainder, gather
from pgmoor.execute.requests import Request
from pgmoor.execute.results import EnginePortal, EngineRows
from pgmoor.plan.split import Level, Plan
from pgmoor.query.blockers import Blocker
from pgmoor.query.printer import Printer
from pgmoor.scan.vanished import MAX_RETRIES, moved_on
from pgmoor.values.chunks import Rows
from pgmoor.values.formats import has_binary
from pgmoor.wire.backend import Field, formatted
from pgmoor.wire.frontend import spread

log = logging.getLogger(__name__)
T = TypeVar("T")

_SNAPSHOT_SQL = "SELECT CASE WHEN NOT pg_catalog.pg_is_in_recovery() THEN pg_catalog.pg_current_snapshot() END"
_ARROW_ENCODINGS = {"arrow": Encoding.ARROW, "narrow_arrow": Encoding.NARROW_ARROW}
_ARROW_FIELD = Field(b"pgmoor.arrow", oid=pgtypes.BYTEA)


class SnapshotMoved(Retreat):
    pass


@dataclass(frozen=True)
class Forward:
    """The statement is PostgreSQL's to run, with table-scan pushdown if it reads attached tables."""

    blockers: tuple[Blocker, ...] = ()
    attached: frozenset[str] = frozenset()


def _sources(plan: Plan) -> frozenset[int]:
    return frozenset(read.source for fragment in plan.fragments for read in fragment.lake)


class QueryRunner:
    def __init__(
        self,
        caller: Caller,
        catalog: Catalog,
        engine: Engine,
        hot: ColumnCache,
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
        self.analyzer = Analyzer(caller, catalog)
        self.transaction = Transaction(caller, catalog)
        self._call: Execution | None = None  # the query that is being opened, for the statistics

    async def attempt(
        self, request: Request, use: Callable[[Run, Plan], Awaitable[T]], one_read: bool = False
    ) -> T | Forward:
        """Gives `use` one plan after another, until one works."""
        chooser = Chooser(self.caller, self.catalog, self.hot.local, self.cluster, self.fragments, one_read)
        retries = 0
        while True:
            run, plan = None, Plan(Level.SCAN)
            try:
                async with self.caller.attempt():
                    run = await self.analyzer.start(request)
                    self.interrupts.timeout, self.interrupts.shown = run.timeout, request.sql
                    run, plan = await chooser.choose(run)
                    if self._call:
                        self._call.plan(int(run.settings[ROLE]), plan.level.value, plan.blockers)
                    if plan.level is not Level.SCAN:
                        with self._reading(plan):
                            return await use(run, plan)
                    blockers = plan.blockers
            except SnapshotMoved:
                chooser.one_read = True
                continue
            except Outdated:
                chooser.copies = None
                continue
            except ClusterError as failure:
                log.warning("a query runs on this machine: %s", failure)
                chooser.cluster = None
                continue
            except (EngineError, Retreat) as failure:
                log.debug("pushdown gave way: %s", failure)
                bold = plan.gambles or (run and (run.copies or run.local))
                if isinstance(failure, EngineError) and bold and not chooser.careful:
                    chooser.careful = True
                    continue
                blockers = (*plan.blockers, Blocker("SQL syntax", f"at run time: {str(failure).splitlines()[0]}"))
            except SqlError as error:
                retries += 1
                if retries > MAX_RETRIES or not await moved_on(error, self.transaction.pins, _sources(plan)):
                    raise
                continue
            except Exception:
                log.exception("pushdown failed, so PostgreSQL runs the statement")
                self.analyzer.forget()
                blockers = (Blocker("SQL syntax", "an internal error, which the server's log describes"),)
            return Forward(blockers, run.analysis.attached if run and run.analysis else frozenset())

    @contextmanager
    def _reading(self, plan: Plan) -> Iterator[None]:
        """The plan's pins must not move from now on, unless this attempt fails and nobody has seen its rows."""
        pins = self.transaction.pins
        before, pins.seen = pins.seen, pins.seen | _sources(plan)
        try:
            yield
        except BaseException:
            pins.seen = before
            raise

    def fragments(self, run: Run) -> FragmentJobs:
        return FragmentJobs(self.caller, self.engine, self.hot.lake, self.transaction.pins, run, self.start)

    async def start(self, job: Job, hold_back: bool) -> ResultStream:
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
            if [column.ty.oid for column in plan.remainder.columns] != [field.oid for field in fields]:
                raise Retreat("a name means something else than when the statement was prepared")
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
            return EnginePortal([_ARROW_FIELD] if arrow else described, rows, rows=rows)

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

    async def texts(self, fragment: FragmentJob) -> RowSource:
        job = replace(fragment.job, encoding=Encoding.ARROW_TEXT)
        return EngineRows(await self.start(job, fragment.translation.context.risks), self.interrupts)

    async def finish(
        self, run: Run, plan: Plan, formats: tuple[int, ...], frame: Frame | None = None, rows: bool = True
    ) -> Remainder:
        """Run the fragments, and start the remainder on their rows. Without `rows`, on none."""
        printer = Printer(plan.ctes, run.environment.values)
        watch = plan.reads_twice and not run.repeatable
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
