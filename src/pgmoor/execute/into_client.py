"""Sends a query's rows to the client, through a portal that the gateway serves."""

import json
from array import array
from collections.abc import Sequence
from dataclasses import dataclass

from pgmoor import pgtypes
from pgmoor.backend.caller import Caller, Retreat
from pgmoor.backend.portals import Portal, RowSource, Send
from pgmoor.engine.backlog import ShelvingBacklog
from pgmoor.engine.jobs import ArrowChunks, ArrowForm, DataRows, OutputColumn
from pgmoor.execute.remainder import FromPostgres
from pgmoor.execute.requests import Request
from pgmoor.execute.results import FromEngine, InsuredRows, TakenOver, watching
from pgmoor.execute.runner import Delivery, QueryRunner
from pgmoor.plan.planner import PlannedQuery
from pgmoor.query import algebra as ir
from pgmoor.values.chunks import NO_ROWS, Rows
from pgmoor.values.formats import has_binary
from pgmoor.wire.backend import Field, data_row, formatted
from pgmoor.wire.frontend import spread

_ARROW_FORMS = {"arrow": ArrowForm.ENGINE, "narrow_arrow": ArrowForm.NARROW}
_ARROW_FIELD = Field(b"pgmoor.arrow", oid=pgtypes.BYTEA)


async def open_portal(runner: QueryRunner, request: Request, fields: Sequence[Field], extended: bool) -> Portal | None:
    """Start the query, which PostgreSQL has described with these fields. None means to forward it."""
    formats = spread(request.bind.result_formats, len(fields))
    if len(formats) != len(fields) or not set(formats) <= {0, 1}:
        return None
    client = _Client(runner.caller, request, formatted(fields, formats), extended)
    rows = await runner.run_counted(request.sql, request, client)
    if not rows:
        return None
    watched = rows.source
    if client.gets_arrow:
        rows.source = _AsBytea(watched)  # beneath the count, which is of the bytes that the client gets
    source = _WithShelf(rows, ShelvingBacklog(runner.engine.temp_dir))
    return _WatchedPortal([_ARROW_FIELD] if client.gets_arrow else client.fields, source=source, watched=watched)


@dataclass
class _Client:
    caller: Caller
    request: Request
    fields: Sequence[Field]
    extended: bool
    one_read: bool = False
    gets_arrow: bool = False  # by the latest delivery

    async def delivery(self, planned: PlannedQuery) -> Delivery:
        settings, fields = planned.query.settings, self.fields
        if [column.ty.oid for column in planned.plan.remainder.columns] != [field.oid for field in fields]:
            raise Retreat("a name means something else than when the statement was prepared")
        self.gets_arrow = False
        formats = tuple(field.format for field in fields)
        encodable = all(has_binary(field.oid) if field.format else settings.prints_plainly for field in fields)
        if not planned.plan.is_printable or not encodable:
            return FromPostgres(formats)
        columns = tuple(OutputColumn(field.oid, bool(field.format)) for field in fields)
        form = _ARROW_FORMS.get(settings.pgmoor.result_format)
        if not form or not self.extended or not fields or any(formats):
            return FromEngine(DataRows(), columns, self.request if _can_fall_back(planned) else None)
        self.gets_arrow = True
        zone = planned.query.environment.zone
        metadata = {
            "pgmoor.fields": json.dumps([(self.caller.decode(f.name), f.oid, f.typmod) for f in fields]),
            "pgmoor.zone": json.dumps([zone.transitions, zone.offsets]),
        }
        return FromEngine(ArrowChunks(form, metadata), columns)


def _can_fall_back(planned: PlannedQuery) -> bool:
    """Say whether PostgreSQL could go on in mid-result: in the same snapshot, and with no aggregate to compute."""
    plan, analysis = planned.plan, planned.query.analysis
    if analysis.lends or analysis.conceals:  # an error in mid-result could quote what a view hides
        return False
    if plan.reads_local and not planned.query.settings.keeps_snapshot:
        return False
    return not any(isinstance(node, ir.Aggregate) for node in analysis.query.walk())


@dataclass
class _AsBytea:
    """Sends each Arrow chunk as one row with one value. The command tag still counts the rows inside it."""

    chunks: RowSource

    async def read(self) -> Rows | None:
        if not (rows := await self.chunks.read()):
            return None
        message = data_row([rows.data])
        return Rows(message, rows.count, array("i", [len(message)]).tobytes() * rows.count)

    def close(self) -> None:
        self.chunks.close()


@dataclass
class _WithShelf:
    """The rest of a chunk waits on the shelf between two fetches, so that an idle portal holds no rows in memory."""

    chunks: RowSource
    shelf: ShelvingBacklog

    async def read(self) -> Rows | None:
        return self.shelf.pop() if self.shelf else await self.chunks.read()

    def close(self) -> None:
        self.shelf.clear()
        self.chunks.close()


@dataclass(kw_only=True)
class _WatchedPortal(Portal):
    source: _WithShelf
    watched: RowSource

    async def advance(self, most: int, write: Send | None) -> int:
        start = self.position
        try:
            async with watching(self.watched):
                await super().advance(most, write)
        except TakenOver:
            await super().advance(most - (self.position - start), write)
        if self._rest.count:
            self.source.shelf.push(self._rest)
            self._rest = NO_ROWS
        if self.at_end and isinstance(self.watched, InsuredRows):
            await self.watched.release()
        return self.position - start
