"""A `Dispatcher` decides what the gateway does with a statement, if anything, and does it."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import TypeVar, assert_never

from pgmoor.backend.caller import SCRATCH, Caller
from pgmoor.backend.portals import FixedRows, Portal
from pgmoor.caching import remembered
from pgmoor.catalog.catalog import Catalog
from pgmoor.commands import dispatch
from pgmoor.commands.base import Command, CommandContext
from pgmoor.commands.readonly import Write
from pgmoor.errors import SqlError
from pgmoor.execute.explain import Explain
from pgmoor.execute.explain_format import Options
from pgmoor.execute.into_client import open_portal
from pgmoor.execute.into_lake import Exporter
from pgmoor.execute.into_statement import Consumer
from pgmoor.execute.requests import Preparation, Request
from pgmoor.execute.runner import QueryRunner
from pgmoor.export.job import ExportOptions
from pgmoor.gateway.actions import (
    Action,
    CheckWrite,
    ForwardAliased,
    ForwardStatement,
    PushExecute,
    PushQuery,
    ReadyAction,
    RewriteFirst,
    RunCommand,
)
from pgmoor.gateway.alias_cache import AliasCache, RewriteInputs
from pgmoor.gateway.prefilter import SEARCHED_BYTES, Prefilter
from pgmoor.gateway.sql_execute import executed, is_prepared
from pgmoor.heap import Bulky
from pgmoor.offloading import offload
from pgmoor.rewrite.aliases import Aliases
from pgmoor.rewrite.aurora import AuroraFunctions
from pgmoor.rewrite.long_statements import require_relayable
from pgmoor.rewrite.paths import StoragePaths
from pgmoor.rewrite.rewriter import EditHistory, Rewriter, RewriteScope, has_parameters, locating, rewrite
from pgmoor.rewrite.samples import TableSamples
from pgmoor.rewrite.sql_prepare import SqlPrepared
from pgmoor.rewrite.stable_operands import StableOperands
from pgmoor.rewrite.time_travel import FuseSnapshot, TimeTravel
from pgmoor.sql import embedding
from pgmoor.sql.reader import TokenReader, clip
from pgmoor.sql.references import table_functions
from pgmoor.sql.statements import TOKEN_BYTES, Excessive, Statement, split
from pgmoor.storage.locations import Location
from pgmoor.wire.backend import Field, formatted
from pgmoor.wire.frontend import Bind, spread
from pgmoor.wire.state import ABORTED, IN_BLOCK

# In order. AT and TABLESAMPLE come last, since they evaluate expressions that the others may have to rewrite.
REWRITERS: tuple[Rewriter, ...] = (StoragePaths(), FuseSnapshot(), AuroraFunctions(), TimeTravel(), TableSamples())
# The first words of statements that are not utility statements.
PLANNED = ("select", "with", "table", "values", "(", "insert", "update", "delete", "merge")
_REMEMBERED_SQL = 8 << 10
_split_again = remembered(split, 128, lambda script, *_: len(script) * TOKEN_BYTES // 2)
_Cell = str | int | None
_T = TypeVar("_T")


async def _beside(statement: Statement, work: Callable[[Statement], _T]) -> _T:
    """Do work that goes through the statement's tokens, beside the event loop if they are many."""
    return await offload(statement.end - statement.start, partial(work, statement))


class Dispatcher:
    def __init__(self, caller: Caller, catalog: Catalog, prefilter: Prefilter, runner: QueryRunner) -> None:
        self.caller = caller
        self.catalog = catalog
        self.prefilter = prefilter
        self.runner = runner
        self.transaction = runner.transaction
        self.alias_cache = AliasCache(caller, prefilter)
        self._editors = (Aliases(catalog.aliases), *REWRITERS)
        self._named = SqlPrepared(self._editors[0], self._rewritten)
        self._rewriters = (self._named, *self._editors)
        self._executable: dict[str, frozenset[int]] = {}  # the sources of what PREPARE has named
        self._preparations: dict[str, Preparation] = {}

    def concern(self, sql: bytes) -> bool:
        """Say whether the text may concern pgmoor. What is too long to search on the event loop is left to `read`."""
        return len(sql) > SEARCHED_BYTES or self._mentions(sql)

    def _mentions(self, sql: bytes) -> bool:
        if not sql.isascii() and self.caller.codec != "utf-8":  # names are looked for in UTF-8
            sql = self.caller.decode(sql).encode(errors="replace")
        named = bool(self._executable or self._named.by_name)
        return self.prefilter.matches(sql) or (named and b"execute" in sql.lower())

    async def read(self, sql: bytes) -> list[Action]:
        """Return an action for each statement, or none if the text is only to be relayed."""
        wanted = self.transaction.is_followed or self.concern(sql)
        return await offload(len(sql), partial(self._read, sql, self.transaction.is_followed)) if wanted else []

    def _read(self, sql: bytes, is_followed: bool) -> list[Action]:
        if len(sql) > SEARCHED_BYTES and not self._mentions(sql):
            return []
        script = self.caller.decode(sql)
        splitter = _split_again if len(sql) <= _REMEMBERED_SQL else split
        standard = self.caller.standard_strings
        try:
            statements = splitter(script, standard, True)
        except Excessive as caught:
            excess = str(caught)
        else:
            actions = Bulky(map(self.classify, statements))
            return actions if is_followed or not all(action.is_plain for action in actions) else []
        require_relayable(script, standard, self.catalog.aliases, excess)
        return []

    def classify(self, statement: Statement) -> Action:
        names = self.prefilter.names
        command = dispatch.parse(statement, names)
        if not dispatch.is_own(statement) and any(rewriter.wants(statement, names) for rewriter in self._rewriters):
            return RewriteFirst(statement)
        return self._action(statement, command)

    def _classify_rewritten(self, statement: Statement) -> ReadyAction | CheckWrite:
        return self._action(statement, dispatch.parse(statement, self.prefilter.names))

    def _action(self, statement: Statement, command: Command | None) -> ReadyAction | CheckWrite:
        if isinstance(command, Write):  # its target may only share a name with an attached table
            reading = self._reading(statement)
            return CheckWrite(statement, command, reading, sources=reading.sources)
        return RunCommand(statement, command) if command else self._reading(statement)

    def _reading(self, statement: Statement) -> ForwardStatement | PushQuery | PushExecute:
        names = self.prefilter.names
        self.prefilter.functions.expect(statement)
        references = [
            *statement.tables,
            *(table_functions(statement.tokens) if self.prefilter.functions.version else ()),
        ]
        sources = frozenset[int]().union(*(names.get(clip(r.parts[-1].value), ()) for r in references))
        self._expect_new_name(statement, sources)
        if not sources and not self._executable:
            return ForwardStatement(statement)
        reader = TokenReader(statement)
        options = None
        if reader.accept("explain"):
            with suppress(SqlError):
                options = Options.read(reader)
        body = Statement(statement.script, statement.tokens[reader.index :])
        name = reader.peek() if reader.accept("execute") else None
        executed_sources = self._executable.get(name.value) if name else None
        sources = executed_sources or sources
        if not sources or not body.tokens or (options and options.on("generic_plan")):
            return ForwardStatement(statement, sources=sources)
        if executed_sources:
            return PushExecute(statement, body, options, sources=sources)
        if embedding.is_query(body.tokens):
            return PushQuery(statement, body.text, None, options, sources=sources)
        found = embedding.find(body)
        if found and found.query:
            return PushQuery(statement, found.query, found, options, sources=sources)
        return ForwardStatement(statement, sources=sources)

    def _expect_new_name(self, statement: Statement, sources: frozenset[int]) -> None:
        tokens = statement.tokens
        keys = statement.keys[:8]
        if keys[0] == "create" and "view" in keys and sources:
            reader = TokenReader(statement)
            reader.index = keys.index("view") + 1
            with suppress(SqlError):
                self.prefilter.expect(clip(reader.dotted_name()[-1]), sources)
        elif keys[0] == "prepare" and sources:
            self._executable[tokens[1].value] = sources
        elif keys[0] == "alter" and [token.key for token in tokens[-3:-1]] == ["rename", "to"] and len(tokens) > 4:
            self.prefilter.expect(clip(tokens[-1].value), self.prefilter.names.get(tokens[-4].value, ()))

    async def ready(
        self, action: Action, types: tuple[int, ...] = (), bind: Bind | None = None, simple: bool = False
    ) -> ReadyAction:
        """Decide what to do for one run of the statement, after rewriting it and pinning its tables.

        The statement of a `simple` Query goes through `for_table_scan` later, and only if it is forwarded.
        """
        await self.transaction.begin_statement(action.statement)
        if isinstance(action, RewriteFirst):
            action = await self._rewrite(action.statement, types, bind)
        if isinstance(action, CheckWrite):
            if self.caller.state.status != ABORTED:
                await action.write.run(CommandContext(self.caller, self.catalog))
            action = replace(action.otherwise, history=action.history)
        await self._pin(action)
        explains = isinstance(action, PushQuery) and action.explain is not None
        return action if simple and not explains else await self.for_table_scan(action)

    async def for_table_scan(self, action: ReadyAction) -> ReadyAction:
        """Edit the text that PostgreSQL gets. The query that is pushed down needs no such edit."""
        if (
            not isinstance(action, ForwardStatement | PushQuery)
            or not action.sources
            or self.caller.state.status == ABORTED
        ):
            return action
        scope = RewriteScope(self.caller, self.catalog, self.prefilter.names)
        with locating(action.history.origin):
            statement, history = await rewrite(action.statement, (StableOperands(),), scope)
        if not history.passes:
            return action
        history = EditHistory(action.history.passes + history.passes)
        if isinstance(action, PushQuery) and action.explain is not None:  # which shows that text's plan
            return replace(await _beside(statement, self._reading), history=history)
        return replace(action, statement=statement, history=history)

    async def _rewrite(self, written: Statement, types: tuple[int, ...], bind: Bind | None) -> ReadyAction | CheckWrite:
        version = self.prefilter.version
        scope = RewriteScope(self.caller, self.catalog, self.prefilter.names, types, bind)
        statement, history = await rewrite(written, self._rewriters, scope)
        action = await _beside(statement, self._classify_rewritten)
        only_aliases = len(history.passes) < 2 and not await _beside(
            written, lambda it: any(each.wants(it, scope.names) for each in REWRITERS)
        )
        if only_aliases and action.is_plain and written.keys[0] in PLANNED and version is not None:
            return ForwardAliased(statement, RewriteInputs(version, scope.lookups), history=history)
        return replace(action, history=history)

    async def _rewritten(self, written: Statement) -> Statement:
        scope = RewriteScope(self.caller, self.catalog, self.prefilter.names)
        statement, _ = await rewrite(written, self._editors, scope)
        await self._pin(await _beside(statement, self._classify_rewritten))
        return statement

    async def _pin(self, action: Action) -> None:
        """Fix the snapshots that the statement reads, and bring the tables' columns in line with them."""
        if action.sources and self.caller.state.status != ABORTED:
            self.runner.interrupts.next_statement()
            async with self.runner.interrupts.watching():
                await self.catalog.sync(action.sources, self.transaction.pins)
            await self.transaction.identify()
            await self._note_name(action.statement)

    async def _note_name(self, statement: Statement) -> None:
        """Keep what a later FETCH or EXECUTE needs to know of the statement that it names."""
        name = clip(statement.tokens[1].value)  # a statement with a table has more than one token
        if statement.begins("declare"):
            self.transaction.keep_pins(self.caller.encode(name))
        elif statement.begins("prepare") and not await is_prepared(self.caller, name):
            self._preparations[name] = await self.runner.analyzer.preparation()

    async def open(
        self, action: ReadyAction, bind: Bind | None, preparation: Preparation | None = None
    ) -> Portal | None:
        """Return a query's result or its EXPLAIN, or None to forward it. `bind` is None for a simple Query."""
        match action:
            case ForwardStatement() | ForwardAliased() | RunCommand():
                return None
            case PushQuery():
                around = action.embedding
            case PushExecute():
                around = None
            case _:
                assert_never(action)
        caller = self.caller
        if caller.state.status == ABORTED:
            return None
        if not bind and await _beside(action.statement, lambda it: has_parameters(it.tokens)):
            return None
        if around and around.consumer == "declare" and caller.state.status != IN_BLOCK:
            return None  # for PostgreSQL to refuse
        if not (await self.transaction.allow_retreat() if bind else caller.can_retreat):
            return None
        start = 0 if bind else action.statement.start
        with locating(lambda position: action.history.origin(position + start)):
            first = [] if bind else caller.parse(SCRATCH, action.statement.text)
            types, fields = await caller.describe(bind.statement if bind else SCRATCH, first)
        if isinstance(action, PushQuery):
            request = Request(action.query, types, bind or Bind(b"", b""), preparation)
        elif prepared := await executed(caller, action.execute, bind or Bind(b"", b"")):
            name = clip(action.execute.tokens[1].value)
            request = replace(prepared, prepared=self._preparations.get(name, Preparation({})))
        else:
            return None
        if action.explain is not None:
            lines = await Explain(self.runner, action.explain, request, around).lines()
            return None if lines is None else self._fixed(fields, request.bind, [(line,) for line in lines], "EXPLAIN")
        if around:
            return await Consumer(self.runner, around, request).open(fields)
        return await open_portal(self.runner, request, fields, extended=bind is not None)

    async def run(self, command: Command, bind: Bind) -> Portal | None:
        outcome = await command.run(CommandContext(self.caller, self.catalog, self._export))
        return self._fixed(self.fields(command), bind, outcome.rows, outcome.tag) if outcome else None

    async def _export(self, query: str, location: Location, layout: ExportOptions) -> int:
        written = await offload(len(query), lambda: self.classify(split(query, self.caller.standard_strings)[0]))
        action = await self.ready(written)
        pushable = isinstance(action, PushQuery) and not action.embedding and self.caller.can_retreat
        return await Exporter(self.runner, action.statement, action.history, pushable).run(location, layout)

    def fields(self, command: Command) -> list[Field]:
        return [Field(self.caller.encode(name), oid=oid) for name, oid in command.columns]

    def _fixed(self, fields: Sequence[Field], bind: Bind, rows: Sequence[Sequence[_Cell]], tag: str) -> Portal:
        formats = spread(bind.result_formats, len(fields))
        encoded = [list(map(self._encode, row, formats)) for row in rows]
        return Portal(formatted(fields, formats) or None, FixedRows(encoded), tag)

    def _encode(self, value: _Cell, binary: int) -> bytes | None:
        if isinstance(value, bool):
            text = b"t" if value else b"f"
            return bytes([value]) if binary else text
        if isinstance(value, int):  # a bigint
            return value.to_bytes(8, signed=True) if binary else b"%d" % value
        return None if value is None else value.encode(self.caller.codec, "replace")
