"""Turns a plan's fragments into engine jobs: pins the lake, and spools the local rows."""

import json
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import dataclass, replace

from pgmoor.catalog.sources import Pins
from pgmoor.commands.settings import read_settings
from pgmoor.engine.jobs import Job, LocalInput, OutputColumn
from pgmoor.engine.pool import Engine
from pgmoor.gateway.analyzer import Run
from pgmoor.gateway.caller import Caller
from pgmoor.gateway.fetching import fetched
from pgmoor.hot.lake import LakeCopies
from pgmoor.lake.reads import plan_scan
from pgmoor.lake.scanner import Scan, Wanted
from pgmoor.plan.local import FEW_ROWS, chunked_scan, local_input
from pgmoor.plan.split import Plan
from pgmoor.query import algebra as ir
from pgmoor.query.printer import Printer
from pgmoor.storage.reading import Read
from pgmoor.translate.inputs import LocalRead
from pgmoor.translate.relations import Translation


@dataclass(frozen=True)
class Fragment:
    job: Job
    translation: Translation
    scans: tuple[Scan, ...]
    display_sql: str


class Fragments:
    def __init__(self, caller: Caller, engine: Engine, hot: LakeCopies, pins: Pins, run: Run) -> None:
        self.hot = hot
        self.caller = caller
        self.engine = engine
        self.pins = pins
        self.run = run

    @asynccontextmanager
    async def prepare(self, plan: Plan, fetch: bool = True) -> AsyncIterator[list[Fragment]]:
        """The spool lasts as long as the context, by when each job must have started."""
        fragments = [await self._fragment(translation) for translation in plan.fragments]
        given = [(each.job, each.translation.copies) for each in fragments]
        async with fetched(self.caller, self.engine.temp_dir, self.run, given, fetch) as jobs:
            yield [replace(fragment, job=job) for fragment, job in zip(fragments, jobs, strict=True)]

    async def _fragment(self, translation: Translation) -> Fragment:
        scans, tables = [], {}
        remote: list[Read] = []
        copies, noted = self.run.copies, set()
        for read in translation.lake:
            wanted = [Wanted(name, ref.id, ref.oid, ref.typmod) for name, ref in read.columns.items()]
            snapshot = await self.pins.snapshot(read.source)
            if copies is not None and (hit := self.hot.find(read.source, snapshot, wanted)):
                copy, found = hit
                copies[read.name], tables[copy.name] = (copy, found.sql), read.table.name
            else:
                found, reads = await plan_scan(snapshot, wanted, read.bounds, f"{read.name}_files")
                self.hot.note(read.source, snapshot, wanted, found, again=read.source in noted)
                noted.add(read.source)
                remote += reads
                tables[f"{read.name}_files"] = read.table.name
            scans.append(found)
        used = copies or {}
        for local in translation.local:
            names = (node.table.name for node in local.rel.walk() if isinstance(node, ir.Scan))
            tables[local.name] = ", ".join(dict.fromkeys(names)) or "(subquery)"

        def assemble(reads: list[str]) -> str:
            lake = [f"{r.name} AS NOT MATERIALIZED ({sql})" for r, sql in zip(translation.lake, reads, strict=True)]
            definitions = ", ".join([*lake, *translation.ctes])
            return f"WITH RECURSIVE {definitions} {translation.sql}" if definitions else translation.sql

        job = Job(
            assemble([found.sql for found in scans]),
            tuple(OutputColumn(column.ty.oid) for column in translation.columns),
            zone=self.run.environment.zone,
            inputs=tuple([await self._input(read) for read in translation.local]),
            tables=tables,
            copies={copy.name: str(copy.path) for copy, _ in used.values()},
            reads=tuple(remote),
            masks=tuple(mask for found in scans for mask in found.masks),
            memory_limit=read_settings(self.run.settings).memory,
            setup=tuple(translation.context.macros.values()),
        )
        return Fragment(job, translation, tuple(scans), assemble([found.display_sql for found in scans]))

    async def _input(self, read: LocalRead) -> LocalInput:
        assert self.run.analysis
        printer = Printer(self.run.analysis.query.ctes, self.run.environment.values)
        chunked = chunked_scan(read.rel) is not None
        if chunked and any(isinstance(node, ir.Filter) for node in read.rel.walk()):
            # Page ranges would keep PostgreSQL from finding a few rows by an index.
            ((explained,),) = await self.caller.fetch(f"EXPLAIN (FORMAT JSON) {printer.statement(read.rel)}")
            chunked = json.loads(explained or "")[0]["Plan"]["Plan Rows"] > FEW_ROWS
        return local_input(read, printer, chunked)
