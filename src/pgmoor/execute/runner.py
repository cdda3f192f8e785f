"""Runs a query at the highest level that works. `QueryRunner.run` is a query's whole path."""

from contextlib import AbstractAsyncContextManager, ExitStack
from typing import Protocol, assert_never

from pgmoor.backend.caller import Caller
from pgmoor.backend.cancellation import Interrupts
from pgmoor.backend.parking import Parking
from pgmoor.backend.transaction import Transaction
from pgmoor.catalog.catalog import Catalog
from pgmoor.catalog.statistics import Execution
from pgmoor.cluster.client import Cluster
from pgmoor.column_cache.cache import ColumnCache
from pgmoor.engine.pool import Engine
from pgmoor.execute.analyzer import Analyzer, Forward
from pgmoor.execute.attempts import Attempts
from pgmoor.execute.jobs import JobBuilder
from pgmoor.execute.remainder import FromPostgres, Remainder, open_remainder, require_snapshot, snapshot_to_keep
from pgmoor.execute.requests import Request
from pgmoor.execute.results import CountedRows, EngineRows, Executor, FragmentJob, FromEngine, InsuredRows
from pgmoor.plan.planner import Attempt, PlannedQuery, Planner
from pgmoor.plan.server_facts import ServerFacts
from pgmoor.plan.settings import SessionSettings
from pgmoor.plan.split import Level
from pgmoor.query.blockers import Blocker

Delivery = FromEngine | FromPostgres

# A transaction's table scans would otherwise see another snapshot of the lake than its other statements.
_OTHER_PINS = Blocker(
    "Setting",
    "a transaction that keeps its snapshot, on a standby that calls another gateway",
    "List this gateway in pgmoor.standby_endpoints on the primary. `pgmoor doctor` gives the statement.",
)


class Destination(Protocol):
    """A destination is where a query's rows go: the client, a statement around the query, or the lake."""

    one_read: bool  # it reads local tables itself, so the query may read them in one statement only

    async def delivery(self, planned: PlannedQuery) -> Delivery:
        """Say who encodes this plan's rows and how, or raise Retreat if the destination cannot take them."""


class QueryRunner:
    """Runs the queries of one client's session."""

    def __init__(
        self,
        caller: Caller,
        catalog: Catalog,
        engine: Engine,
        cache: ColumnCache,
        interrupts: Interrupts,
        cluster: Cluster | None,
    ) -> None:
        self.caller = caller
        self.catalog = catalog
        self.engine = engine
        self.interrupts = interrupts
        self.analyzer = Analyzer(caller, catalog)
        self.transaction = Transaction(caller, catalog)
        self._server = ServerFacts(caller)
        self._cache = cache
        self._cluster = cluster
        interrupts.parking = Parking(caller, catalog.service)

    async def run(
        self, request: Request, destination: Destination, execution: Execution | None = None
    ) -> EngineRows | Remainder | Forward:
        """Start the query, and return the source of its rows, or Forward if PostgreSQL must run it."""
        attempts = self.attempts(destination.one_read, execution)
        with ExitStack() as on_failure, self.interrupts.timing():
            result = await self._run(request, destination, attempts)
            if not isinstance(result, Forward):
                on_failure.callback(result.close)
            self.interrupts.check()
            on_failure.pop_all()
        self.interrupts.note(attempts.executor.clock)
        if isinstance(result, Forward):
            self.interrupts.time_forwarded()
        elif isinstance(result, InsuredRows):
            result.on_loss = attempts.lost_late
        return result

    async def _run(
        self, request: Request, destination: Destination, attempts: Attempts
    ) -> EngineRows | Remainder | Forward:
        while not attempts.forward:
            async with attempts.next():
                # Analyse and plan.
                planned = await self.plan(request, attempts)
                if not planned:
                    break
                delivery = await destination.delivery(planned)
                # Fetch the local rows, and make a job for each fragment.
                snapshot = await snapshot_to_keep(self.caller, planned)
                async with self.jobs(planned, attempts.executor, copies=True) as jobs:
                    # Run and encode: in DuckDB alone, or with PostgreSQL finishing over DuckDB's rows.
                    match delivery:
                        case FromEngine():
                            await require_snapshot(self.caller, snapshot)
                            return await attempts.executor.rows(jobs[0], delivery, planned.plan.pushed[0].repeatable)
                        case FromPostgres():
                            return await open_remainder(attempts.executor, planned, jobs, delivery, snapshot)
                        case _:
                            assert_never(delivery)
        assert attempts.forward
        return attempts.forward

    def attempts(self, one_read: bool, execution: Execution | None = None) -> Attempts:
        executor = Executor(self.caller, self.engine, self._cluster, self.interrupts, execution)
        return Attempts(self.caller, self.transaction.pins, self.analyzer, executor, Attempt(one_read))

    async def plan(self, request: Request, attempts: Attempts) -> PlannedQuery | None:
        """Analyse and plan the query for the current attempt. None means that `attempts` has a Forward."""
        settings = await SessionSettings.read(self.caller)
        self.interrupts.start(attempts.executor.clock, settings.timeout)
        query = await self.analyzer.analyse(request, settings)
        self.interrupts.shown = settings.shown_in_waits(request.sql)
        if execution := attempts.executor.execution:
            execution.role = int(settings["role_oid"])
        if isinstance(query, Forward):
            attempts.forward = query
            return None
        if settings.keeps_snapshot and self.catalog.scans_elsewhere:
            attempts.forward = Forward((_OTHER_PINS,), query.analysis.attached)
            return None
        attempts.analysed(request.sql, query)
        planner = Planner(self.caller, attempts.pins, self._cache.local, self._cluster, attempts.current)
        planned = await planner.plan(await self._server.added_to(query))
        attempts.planned(planned)
        if execution:
            execution.plan(execution.role, planned.plan.level.value, planned.plan.blockers)
        return None if attempts.forward else planned

    def jobs(
        self, planned: PlannedQuery, executor: Executor, fetch: bool = True, copies: bool = False
    ) -> AbstractAsyncContextManager[list[FragmentJob]]:
        return JobBuilder(executor, self._cache.lake, self.transaction.pins, planned, copies).prepare(fetch)

    async def run_counted(self, shown: str, request: Request, destination: Destination) -> CountedRows | None:
        """Run the query as one that pgmoor.stat_statements lists under `shown`. None means to forward it."""
        statistics = self.catalog.statistics
        execution = statistics.begin(self.caller.pid, shown)
        try:
            result = await self.run(request, destination, execution)
        except BaseException:
            statistics.end(execution)
            raise
        if not isinstance(result, Forward):
            statistics.count(execution)
            return CountedRows(result, statistics, execution)
        if execution.role and result.attached:
            execution.plan(execution.role, Level.SCAN.value, result.blockers)
            statistics.count(execution)
            statistics.forward(execution)
        else:
            statistics.end(execution)
        return None
