"""EXPLAIN shows the plan that would run, its level, and what kept it from a higher one."""

import json
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass, replace
from typing import Any

from pgmoor.backend.caller import SCRATCH, Replies
from pgmoor.engine.jobs import Explanation
from pgmoor.execute.analyzer import Forward
from pgmoor.execute.explain_format import Node, Options, Report, annotate_json, annotate_text, custom_scan
from pgmoor.execute.into_statement import Consumer
from pgmoor.execute.remainder import Frame, FromPostgres, open_remainder, snapshot_to_keep
from pgmoor.execute.requests import Request
from pgmoor.execute.results import Executor, FragmentJob, FromEngine
from pgmoor.execute.runner import QueryRunner
from pgmoor.plan.planner import PlannedQuery
from pgmoor.plan.split import Level
from pgmoor.scan import remote
from pgmoor.scan.explain import pushdown_sql
from pgmoor.sql.embedding import Embedding
from pgmoor.sql.quoting import integer_array
from pgmoor.storage.reading import Traffic
from pgmoor.wire.frontend import Bind

_UNREADABLE_SQL = """
SELECT FROM pgmoor.links WHERE source OPERATOR(pg_catalog.=) ANY ($1::pg_catalog.int8[])
  AND NOT pg_catalog.has_table_privilege(relation, 'SELECT')"""


@dataclass(frozen=True)
class Explain:
    runner: QueryRunner
    options: Options
    request: Request
    embedding: Embedding | None = None

    async def lines(self) -> list[str] | None:
        """Explain the query, or return None if it reads no attached table after all."""
        with self.runner.interrupts.timing():
            lines = await self._lines()
            self.runner.interrupts.check()
        return lines

    async def _lines(self) -> list[str] | None:
        attempts = self.runner.attempts(one_read=bool(self.embedding))
        while not attempts.forward:
            async with attempts.next():
                if planned := await self.runner.plan(self.request, attempts):
                    return (await self._pushed(planned, attempts.executor)).render(self.options)
        if not attempts.forward.attached:
            return None
        return (await self._forwarded(attempts.forward)).render(self.options)

    async def _forwarded(self, forward: Forward) -> Report:
        caller, bind = self.runner.caller, self.request.bind
        before, after = (self.embedding.before, self.embedding.after) if self.embedding else ("", "")
        sql = f"{self.options.prefix()}{before} {self.request.sql} {after}"
        messages = caller.parse(SCRATCH, sql, self.request.types)
        messages += caller.execute(Bind(SCRATCH, SCRATCH, bind.formats, bind.values))
        with self._counting_scans() as traffic:
            answer = await caller.exchange(messages)
        return Report(Level.SCAN, forward.blockers, await self._annotated(answer, forward.attached), (), traffic)

    @contextmanager
    def _counting_scans(self) -> Iterator[Traffic]:
        tallies, pid = self.runner.engine.tallies, self.runner.caller.pid
        tallies[pid] = Traffic()
        try:
            yield tallies[pid]
        finally:
            del tallies[pid]

    async def _pushed(self, planned: PlannedQuery, executor: Executor) -> Report:
        plan, analysis, analyze = planned.plan, planned.query.analysis, self.options.analyze
        frame = Frame()
        if self.embedding:
            frame = await Consumer(self.runner, self.embedding, self.request).frame(planned)
        began = time.perf_counter()
        async with self.runner.jobs(planned, executor, fetch=analyze) as jobs:
            fetching = time.perf_counter() - began
            scans = [await self._custom_scan(executor, job, began, bool(analysis.hidden)) for job in jobs]
        if plan.level is Level.FULL and not self.embedding:
            spans = {"Fetch Time": fetching} if plan.fragments[0].local else {}
            spans["Execution Time"] = time.perf_counter() - began
            timing = {label: round(seconds * 1000, 3) for label, seconds in spans.items() if self.options.timed}
            return Report(plan.level, plan.blockers, {"Plan": scans[0], **timing})
        delivery = FromPostgres((), replace(frame, before=self.options.prefix() + frame.before), rows=analyze)
        answer = Replies()
        with self._counting_scans() as traffic:
            snapshot = await snapshot_to_keep(executor.caller, planned)
            async with self.runner.jobs(planned, executor, fetch=analyze) as jobs:
                remainder = await open_remainder(executor, planned, jobs, delivery, snapshot)
            with closing(remainder):
                while chunk := await remainder.read():
                    answer.rows.append(chunk)
        body = await self._annotated(answer, analysis.attached)
        return Report(plan.level, plan.blockers, body, tuple(scans), traffic)

    async def _custom_scan(self, executor: Executor, fragment: FragmentJob, began: float, hidden: bool) -> Node:
        job = fragment.giving(FromEngine(Explanation(self.options.analyze)))
        with closing(await executor.start(job, hold_back=True)) as stream:
            summary = stream.summary
        assert summary.plan
        return custom_scan(summary.plan, summary.traffic, fragment, self.options, time.perf_counter() - began, hidden)

    async def _annotated(self, answer: Replies, attached: frozenset[str]) -> Any:
        """Add to PostgreSQL's own plan what DuckDB does under each scan of an attached table."""
        caller = self.runner.caller
        lines = [row[0] or "" for row in caller.values(answer)]

        async def translate(remote_sql: str) -> str:
            sources = integer_array(remote.parse(remote_sql).sources)
            if await caller.fetch(_UNREADABLE_SQL, sources):  # DuckDB's SQL can hold partition values
                return remote_sql
            return await pushdown_sql(self.runner.catalog, caller.pid, remote_sql)

        if self.options.format == "text":
            return await annotate_text(lines, attached, translate)
        return await annotate_json(json.loads(lines[0])[0], attached, translate)
