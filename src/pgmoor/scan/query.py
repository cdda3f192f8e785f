"""Gives the rows of one remote SELECT, as DataRow messages."""

from collections.abc import AsyncGenerator, Mapping
from contextlib import aclosing, closing
from dataclasses import dataclass, replace

import pyarrow as pa

from pgmoor.catalog.catalog import Catalog
from pgmoor.catalog.pins import Pins
from pgmoor.engine.backlog import Backlog
from pgmoor.engine.jobs import ArrowChunks, ArrowForm, DataRows, Output
from pgmoor.engine.pool import Engine
from pgmoor.errors import SqlError, SqlState
from pgmoor.lake.snapshot import Snapshot
from pgmoor.scan import barriers, evaluate
from pgmoor.scan.pushdown import Filters, PushedScan, pushdown, split_filters, whole_columns
from pgmoor.scan.remote import Select, TableScan, Values
from pgmoor.storage.reading import Traffic
from pgmoor.values.chunks import Rows
from pgmoor.values.rows import data_rows

MAX_WHOLE_BYTES = 128 << 20  # of the columns, as text, under a join, aggregate or sort that postgres_fdw shipped


@dataclass(frozen=True)
class ScanQuery:
    catalog: Catalog
    engine: Engine
    select: Select
    values: Values
    snapshots: Mapping[int, Snapshot]
    pins: Pins  # where those came from

    def rows(self, push: bool) -> AsyncGenerator[Rows]:
        """Without `push`, PostgreSQL evaluates every condition."""
        return self._scan(self.select, push) if isinstance(self.select, TableScan) else self._whole()

    async def repinned(self) -> "ScanQuery":
        return replace(self, snapshots={source: await self.pins.snapshot(source) for source in self.snapshots})

    async def _run(self, plan: PushedScan, output: Output, repeatable: bool = False) -> AsyncGenerator[Rows]:
        pid = self.pins.backend_pid
        tally = self.engine.tallies.get(pid) or Traffic()
        tally.add(plan.files)
        job = replace(plan.job, output=output)
        async with barriers.discreet(self.catalog.service, self.snapshots):
            with closing(await self.engine.run(job, backend_pid=pid, repeatable=repeatable)) as stream:
                while rows := await stream.read():
                    yield rows
                tally.add(stream.summary.traffic)
                if call := self.catalog.statistics.forwarded(pid):
                    call.read(stream.summary.traffic)

    async def _plan(self, select: TableScan, filters: Filters, limit: str | None, offset: str) -> PushedScan:
        async with barriers.discreet(self.catalog.service, select.sources):
            return await pushdown(select, self.snapshots[select.sources[0]], filters, limit, offset)

    async def _scan(self, select: TableScan, push: bool) -> AsyncGenerator[Rows]:
        filters = Filters((), (), select.conditions)
        if push:
            filters = await split_filters(self.catalog, select, select.conditions, self.values)
        limit, offset = select.window(self.values)
        plan = await self._plan(select, filters, None if limit is None else str(limit), str(offset))
        residual = filters.residual
        output = ArrowChunks(ArrowForm.TEXT) if residual else DataRows()
        async with aclosing(self._run(plan, output, repeatable=limit is None and not offset)) as chunks:
            while limit != 0 and (rows := await anext(chunks, None)):
                if residual:
                    table = _table(rows, plan.names)
                    table = await evaluate.matching_rows(self.catalog, table, select.columns, residual, self.values)
                    skipped = min(offset, table.num_rows)
                    table = table.slice(skipped, limit)
                    offset -= skipped
                    if limit:
                        limit -= table.num_rows
                    if not table.num_rows:
                        continue
                    rows = data_rows(table.columns[: len(select.targets)], table.num_rows)
                yield rows

    async def _whole(self) -> AsyncGenerator[Rows]:
        tables = {}
        size = 0
        for source in self.snapshots:
            plan = await self._plan(whole_columns(self.select, source), Filters((), (), ()), None, "0")
            parts = []
            async with aclosing(self._run(plan, ArrowChunks(ArrowForm.TEXT))) as chunks:
                async for rows in chunks:
                    size += len(rows.data)
                    if size > MAX_WHOLE_BYTES:
                        raise _too_large()
                    parts.append(_table(rows, plan.names))
            tables[source] = pa.concat_tables(parts)
        backlog = Backlog(self.engine.temp_dir)
        try:
            await evaluate.answer(self.catalog, self.select, tables, self.values, backlog)
            del tables, parts
            while backlog:
                yield backlog.pop()
        finally:
            backlog.clear()


def _table(rows: Rows, names: tuple[str, ...]) -> pa.Table:
    return pa.ipc.open_stream(rows.data).read_all().rename_columns(names)


def _too_large() -> SqlError:
    message = f"a join, aggregate or sort that postgres_fdw sent to pgmoor reads more than {MAX_WHOLE_BYTES >> 20} MB"
    hint = "Turn the planner's enable_sort and enable_* join settings back on, or connect through pgmoor's gateway."
    return SqlError(SqlState.PROGRAM_LIMIT_EXCEEDED, message, hint)
