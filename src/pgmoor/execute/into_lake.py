"""Runs the query of a COPY to the lake, at the highest level that works, and feeds its rows to a writer."""

import tempfile
from collections import deque
from collections.abc import Sequence
from contextlib import closing, nullcontext
from dataclasses import replace

from pgmoor import pgtypes as pg
from pgmoor.backend.caller import SCRATCH, Caller
from pgmoor.backend.portals import RowSource
from pgmoor.engine.jobs import Encoding, OutputColumn
from pgmoor.errors import SqlError, SqlState
from pgmoor.execute.analyzer import Run
from pgmoor.execute.overwriting import require_current
from pgmoor.execute.requests import Request
from pgmoor.execute.results import EngineRows
from pgmoor.execute.runner import Forward, QueryRunner
from pgmoor.export.job import ExportColumn, ExportJob, ExportOptions, check_columns
from pgmoor.export.process import COMMIT, running_writer
from pgmoor.plan.split import Level, Plan
from pgmoor.rewrite.rewriter import EditHistory, locating
from pgmoor.sql.statements import Statement
from pgmoor.storage.locations import Location
from pgmoor.translate.values import Environment
from pgmoor.values.chunks import Rows
from pgmoor.wire import frontend
from pgmoor.wire.backend import Field
from pgmoor.wire.frontend import Bind, Execute

_PORTAL = b"pgmoor export"
_BATCH_BYTES = 4 << 20
_BATCH_ROWS = 32_768
_SETTINGS = ("statement_timeout", "DateStyle", "IntervalStyle", "bytea_output", "extra_float_digits")
_SETTINGS_SQL = "SELECT " + ", ".join(f"pg_catalog.current_setting('{name}')" for name in _SETTINGS)
_STYLED = (pg.DATE, pg.TIMESTAMP, pg.TIMESTAMPTZ, pg.BYTEA, *pg.FLOATS)


class _BackendRows:
    """PostgreSQL's own portal. Nothing says how wide rows are until they come, so batches start small."""

    def __init__(self, caller: Caller) -> None:
        self.caller = caller
        self._count = 16
        self._runs: deque[Rows] = deque()

    async def read(self) -> Rows | None:
        if not self._runs and self._count:
            answer = await self.caller.exchange([Execute(_PORTAL, self._count).encode()])
            self._runs.extend(answer.rows)
            size = sum(len(rows.data) for rows in answer.rows)
            fitting = min(self._count * _BATCH_BYTES // (size + 1) + 1, self._count * 4, _BATCH_ROWS)
            self._count = 0 if answer.body(b"s") is None else fitting
        return self._runs.popleft() if self._runs else None

    def close(self) -> None:
        self.caller.discard(_PORTAL)


class Exporter:
    def __init__(self, pushdown: QueryRunner, statement: Statement, trail: EditHistory, pushable: bool) -> None:
        """The statement has been rewritten, and its tables are pinned."""
        self.pushdown = pushdown
        self.caller = pushdown.caller
        self.statement = statement
        self.trail = trail
        self.pushable = pushable

    async def run(self, location: Location, layout: ExportOptions) -> int:
        """Gives the number of rows."""
        caller, interrupts = self.caller, self.pushdown.interrupts
        fields = await self._describe(SCRATCH)
        columns = tuple(ExportColumn(caller.decode(field.name), field.oid, field.typmod) for field in fields)
        check_columns(columns, layout)
        await self._check_session(columns, layout)
        count, pins = 0, self.pushdown.transaction.pins
        with tempfile.TemporaryDirectory(
            ".export", dir=self.pushdown.engine.temp_dir, ignore_cleanup_errors=True
        ) as spool:
            async with running_writer() as writer:
                async with interrupts.watching():
                    place = await writer.begin(ExportJob(location, layout, columns, caller.codec, spool))
                    if layout.overwrites:
                        await require_current(self.pushdown.catalog.sources, pins, location, place)
                with closing(await self._open(fields, layout)) as source:
                    async with source.watching() if isinstance(source, EngineRows) else nullcontext():
                        while rows := await source.read():
                            count += rows.count
                            async with interrupts.watching():
                                await writer.send(rows)
                async with interrupts.watching():
                    await writer.ask(None)
                await writer.ask(COMMIT)  # too late to cancel: the client must learn how it ended
        return count

    async def _describe(self, name: bytes) -> Sequence[Field]:
        with locating(self.trail.origin):
            return (await self.caller.describe(name, self.caller.parse(name, self.statement.padded)))[1]

    async def _check_session(self, columns: Sequence[ExportColumn], layout: ExportOptions) -> None:
        (row,) = await self.caller.fetch(_SETTINGS_SQL, keep=True)
        settings = {name: value or "" for name, value in zip(_SETTINGS, row, strict=True)}
        session = Run(None, settings, Environment(iso="ISO" in settings["DateStyle"]))
        self.pushdown.interrupts.timeout = session.timeout
        for column in () if session.prints_plainly or layout.format == "csv" else columns:
            if pg.ELEMENTS.get(column.oid) in _STYLED:  # arrays come as text
                message = f'cannot write the array column "{column.name}" in this session\'s output style'
                hint = "SET DateStyle = ISO, IntervalStyle = postgres, bytea_output = hex and extra_float_digits = 1."
                raise SqlError(SqlState.FEATURE_NOT_SUPPORTED, message, hint)

    async def _open(self, fields: Sequence[Field], layout: ExportOptions) -> RowSource:
        pushdown = self.pushdown
        formats = tuple(int(layout.is_binary(field.oid)) for field in fields)

        async def use(run: Run, plan: Plan) -> RowSource:
            if plan.level is not Level.FULL or not plan.fragments[0].printable or not run.prints_plainly:
                return await pushdown.finish(run, plan, formats)
            encoding = Encoding.ARROW_TEXT if layout.format == "csv" else Encoding.ARROW
            async with pushdown.fragments(run).prepare(plan) as (fragment,):
                job = replace(fragment.job, outputs=tuple(OutputColumn(f.oid) for f in fields), encoding=encoding)
                stream = await pushdown.start(job, fragment.translation.context.risks)
            return EngineRows(stream, pushdown.interrupts)

        source = await pushdown.attempt(Request(self.statement.text), use) if self.pushable else Forward()
        if not isinstance(source, Forward):
            return source
        if await self._describe(_PORTAL) != fields:  # a retreat lets go of the locks
            message = "the query's columns changed while COPY was starting"
            raise SqlError(SqlState.SERIALIZATION_FAILURE, message, "Run the statement again.")
        bind = Bind(_PORTAL, _PORTAL, (), (), formats)
        await self.caller.exchange([frontend.close(frontend.PORTAL, _PORTAL), bind.encode()])
        return _BackendRows(self.caller)
