"""EXPLAIN of a query over attached tables: the plan that would run, its level, and what kept it from a higher one."""

import json
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass, replace
from typing import Any

from pgmoor.backend.caller import SCRATCH, Replies
from pgmoor.engine.jobs import Encoding
from pgmoor.execute.analyzer import Run
from pgmoor.execute.explain_format import Node, Options, Report, annotate_json, annotate_text, custom_scan
from pgmoor.execute.into_statement import Consumer
from pgmoor.execute.jobs import FragmentJob
from pgmoor.execute.remainder import Frame
from pgmoor.execute.requests import Request
from pgmoor.execute.runner import Forward, QueryRunner
from pgmoor.plan.split import Level, Plan
from pgmoor.scan import remote
from pgmoor.scan.explain import pushdown_sql
from pgmoor.sql.embedding import Embedding
from pgmoor.storage.reading import Traffic
from pgmoor.wire.frontend import Bind

_UNREADABLE_SQL = """
SELECT FROM pgmoor.links WHERE source OPERATOR(pg_catalog.=) ANY ($1::pg_catalog.int8[])
  AND NOT pg_catalog.has_table_privilege(relation, 'SELECT')"""


@dataclass(frozen=True)
class Explain:
    pushdown: QueryRunner
    options: Options
    request: Request
    embedding: Embedding | None = None

    async def lines(self) -> list[str] | None:
        """None if the query reads no attached table after all."""
        report = await self.pushdown.attempt(self.request, self._pushed, one_read=bool(self.embedding))
        if isinstance(report, Forward):
            if not report.attached:
                return None
            caller, bind = self.pushdown.caller, self.request.bind
            before, after = (self.embedding.before, self.embedding.after) if self.embedding else ("", "")
            sql = f"{self.options.prefix()}{before} {self.request.sql} {after}"
            messages = caller.parse(SCRATCH, sql, self.request.types)
            messages += caller.execute(Bind(SCRATCH, SCRATCH, bind.formats, bind.values))
            with self._counting_scans() as traffic:
                answer = await caller.exchange(messages)
            report = Report(Level.SCAN, report.blockers, await self._annotated(answer, report.attached), (), traffic)
        return report.render(self.options)

    @contextmanager
    def _counting_scans(self) -> Iterator[Traffic]:
        tallies, pid = self.pushdown.engine.tallies, self.pushdown.caller.pid
        tallies[pid] = Traffic()
        try:
            yield tallies[pid]
        finally:
            del tallies[pid]

    async def _pushed(self, run: Run, plan: Plan) -> Report:
        frame = (
            await Consumer(self.pushdown, self.embedding, self.request).frame(run, plan) if self.embedding else Frame()
        )
        frame = replace(frame, before=self.options.prefix() + frame.before)
        assert run.analysis
        began, veiled = time.perf_counter(), bool(run.analysis.veiled)
        async with self.pushdown.fragments(run).prepare(plan, fetch=self.options.analyze) as fragments:
            fetching = time.perf_counter() - began
            scans = [await self._custom_scan(fragment, began, veiled) for fragment in fragments]
        if plan.level is Level.FULL and not self.embedding:
            spans = {"Fetch Time": fetching} if plan.fragments[0].local else {}
            spans["Execution Time"] = time.perf_counter() - began
            timing = {label: round(seconds * 1000, 3) for label, seconds in spans.items() if self.options.timed}
            return Report(plan.level, plan.blockers, {"Plan": scans[0], **timing})
        answer = Replies()
        with (
            self._counting_scans() as traffic,
            closing(await self.pushdown.finish(run, plan, (), frame, self.options.analyze)) as rows,
        ):
            while chunk := await rows.read():
                answer.rows.append(chunk)
        body = await self._annotated(answer, run.analysis.attached)
        return Report(plan.level, plan.blockers, body, tuple(scans), traffic)

    async def _custom_scan(self, fragment: FragmentJob, began: float, veiled: bool) -> Node:
        job = replace(fragment.job, encoding=Encoding.PROFILE if self.options.analyze else Encoding.PLAN)
        with closing(await self.pushdown.start(job, hold_back=True)) as stream:
            summary = stream.summary
        assert summary.plan
        return custom_scan(summary.plan, summary.traffic, fragment, self.options, time.perf_counter() - began, veiled)

    async def _annotated(self, answer: Replies, attached: frozenset[str]) -> Any:
        """PostgreSQL's own plan, with what DuckDB does under each scan of an attached table."""
        caller = self.pushdown.caller
        lines = [row[0] or "" for row in caller.values(answer)]

        async def translate(remote_sql: str) -> str:
            sources = f"{{{','.join(map(str, remote.parse(remote_sql).sources))}}}"
            if await caller.fetch(_UNREADABLE_SQL, sources):  # DuckDB's SQL can hold partition values
                return remote_sql
            return await pushdown_sql(self.pushdown.catalog, caller.pid, remote_sql)

        if self.options.format == "text":
            return await annotate_text(lines, attached, translate)
        return await annotate_json(json.loads(lines[0])[0], attached, translate)
