"""Runs the query of a COPY to the lake, at the highest level that works, and feeds its rows to a writer."""

import tempfile
from collections import deque
from collections.abc import Sequence
from contextlib import closing
from dataclasses import dataclass

from pgmoor import pgtypes as pg
from pgmoor.backend.caller import SCRATCH, Caller
from pgmoor.backend.portals import RowSource
from pgmoor.engine.jobs import ArrowChunks, ArrowForm, OutputColumn
from pgmoor.errors import SqlError, SqlState
from pgmoor.execute.analyzer import Forward
from pgmoor.execute.overwriting import require_current
from pgmoor.execute.remainder import FromPostgres
from pgmoor.execute.requests import Request
from pgmoor.execute.results import FromEngine, watching
from pgmoor.execute.runner import Delivery, QueryRunner
from pgmoor.export.job import ExportColumn, ExportJob, ExportOptions, check_columns
from pgmoor.export.process import COMMIT, running_writer
from pgmoor.plan.planner import PlannedQuery
from pgmoor.plan.settings import SessionSettings
from pgmoor.rewrite.rewriter import EditHistory, locating
from pgmoor.sql.statements import Statement
from pgmoor.storage.locations import Location
from pgmoor.values.chunks import Rows
from pgmoor.wire import frontend
from pgmoor.wire.backend import Field
from pgmoor.wire.frontend import Bind, Execute

_PORTAL = b"pgmoor export"
_BATCH_BYTES = 4 << 20
_BATCH_ROWS = 32_768
_STYLED = (pg.DATE, pg.TIMESTAMP, pg.TIMESTAMPTZ, pg.BYTEA, *pg.FLOATS)


class _BackendRows:
    """Reads PostgreSQL's own portal. Nothing says how wide rows are until they come, so batches start small."""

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


@dataclass
class _Lake:
    fields: Sequence[Field]
    options: ExportOptions
    one_read: bool = False

    @property
    def formats(self) -> tuple[int, ...]:
        return tuple(int(self.options.is_binary(field.oid)) for field in self.fields)

    async def delivery(self, planned: PlannedQuery) -> Delivery:
        if not planned.plan.is_printable or not planned.query.settings.prints_plainly:
            return FromPostgres(self.formats)
        form = ArrowForm.TEXT if self.options.format == "csv" else ArrowForm.ENGINE
        return FromEngine(ArrowChunks(form), tuple(OutputColumn(field.oid) for field in self.fields))


class Exporter:
    def __init__(self, runner: QueryRunner, statement: Statement, edits: EditHistory, pushable: bool) -> None:
        """The statement has been rewritten, and its tables are pinned."""
        self.runner = runner
        self.caller = runner.caller
        self.statement = statement
        self.edits = edits
        self.pushable = pushable

    async def run(self, location: Location, options: ExportOptions) -> int:
        """Write the rows, and return their number."""
        caller, interrupts = self.caller, self.runner.interrupts
        fields = await self._describe(SCRATCH)
        columns = tuple(ExportColumn(caller.decode(field.name), field.oid, field.typmod) for field in fields)
        check_columns(columns, options)
        await self._check_session(columns, options)
        pins, folder = self.runner.transaction.pins, self.runner.engine.temp_dir
        count = 0
        with tempfile.TemporaryDirectory(".export", dir=folder, ignore_cleanup_errors=True) as spool:
            async with running_writer() as writer:
                async with interrupts.watching():
                    place = await writer.begin(ExportJob(location, options, columns, caller.codec, spool))
                    if options.overwrites:
                        await require_current(self.runner.catalog.sources, pins, location, place)
                with closing(await self._open(fields, options)) as source:
                    async with watching(source):
                        while rows := await source.read():
                            count += rows.count
                            async with interrupts.watching():
                                await writer.send(rows)
                async with interrupts.watching():
                    await writer.ask(None)
                await writer.ask(COMMIT)  # too late to cancel: the client must learn how it ended
        return count

    async def _describe(self, name: bytes) -> Sequence[Field]:
        with locating(self.edits.origin):
            return (await self.caller.describe(name, self.caller.parse(name, self.statement.padded)))[1]

    async def _check_session(self, columns: Sequence[ExportColumn], options: ExportOptions) -> None:
        settings = await SessionSettings.read(self.caller)
        self.runner.interrupts.timeout = settings.timeout
        if settings.prints_plainly or options.format == "csv":
            return
        for column in columns:
            if pg.ELEMENTS.get(column.oid) in _STYLED:  # arrays come as text
                message = f'cannot write the array column "{column.name}" in this session\'s output style'
                hint = "SET DateStyle = ISO, IntervalStyle = postgres, bytea_output = hex and extra_float_digits = 1."
                raise SqlError(SqlState.FEATURE_NOT_SUPPORTED, message, hint)

    async def _open(self, fields: Sequence[Field], options: ExportOptions) -> RowSource:
        lake = _Lake(fields, options)
        if self.pushable:
            source = await self.runner.run(Request(self.statement.text), lake)
            if not isinstance(source, Forward):
                return source
        if await self._describe(_PORTAL) != fields:  # a retreat lets go of the locks
            message = "the query's columns changed while COPY was starting"
            raise SqlError(SqlState.SERIALIZATION_FAILURE, message, "Run the statement again.")
        bind = Bind(_PORTAL, _PORTAL, (), (), lake.formats)
        await self.caller.exchange([frontend.close(frontend.PORTAL, _PORTAL), bind.encode()])
        return _BackendRows(self.caller)
