"""What the gateway does with a statement, if anything, and the doing of it."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import lru_cache, partial

from pgmoor.backend.caller import SCRATCH, Caller
from pgmoor.backend.portals import FixedRows, Portal
from pgmoor.catalog.catalog import Catalog
from pgmoor.commands import dispatch
from pgmoor.commands.base import Command, CommandContext
from pgmoor.commands.readonly import Write
from pgmoor.errors import SqlError
from pgmoor.execute.explain import Explain
from pgmoor.execute.explain_format import Options
from pgmoor.execute.into_lake import Exporter
from pgmoor.execute.into_statement import Consumer
from pgmoor.execute.requests import Preparation, Request
from pgmoor.execute.runner import QueryRunner
from pgmoor.export.job import ExportOptions
from pgmoor.gateway.alias_cache import AliasCache, RewriteInputs
from pgmoor.gateway.prefilter import SEARCHED_BYTES, Prefilter
from pgmoor.gateway.sql_execute import executed, is_prepared
from pgmoor.rewrite.aliases import Aliases
from pgmoor.rewrite.aurora import AuroraFunctions
from pgmoor.rewrite.long_statements import aside, require_relayable
from pgmoor.rewrite.paths import StoragePaths
from pgmoor.rewrite.rewriter import EditHistory, Rewriter, RewriteScope, has_parameters, locating, rewrite
from pgmoor.rewrite.sql_prepare import SqlPrepared
from pgmoor.rewrite.time_travel import FuseSnapshot, TimeTravel
from pgmoor.sql import embedding
from pgmoor.sql.embedding import Embedding
from pgmoor.sql.reader import TokenReader, clip
from pgmoor.sql.statements import Excessive, Statement, split
from pgmoor.storage.locations import Location
from pgmoor.wire.backend import Field, formatted
from pgmoor.wire.frontend import Bind, spread

# In order. AT comes last, since it evaluates expressions that the others may have to rewrite.
REWRITERS: tuple[Rewriter, ...] = (StoragePaths(), FuseSnapshot(), AuroraFunctions(), TimeTravel())
# The first words of statements that are not utility statements.
PLANNED = ("select", "with", "table", "values", "(", "insert", "update", "delete", "merge")
_REMEMBERED_SQL = 8 << 10
_split_again = lru_cache(maxsize=128)(split)


@dataclass(frozen=True)
class Action:
    statement: Statement
    sources: frozenset[int] = frozenset()  # that it may read
    command: Command | None = None
    query: str | None = None  # to push down
    embedding: Embedding | None = None  # the statement around the query
    execute: Statement | None = None  # which names the query instead
    explain: Options | None = None
    write: Write | None = None  # refuses it, if what it writes to is attached
    rewritable: bool = False  # if so, what to do is known only after Actions.ready
    trail: EditHistory = field(default_factory=EditHistory)
    proof: RewriteInputs | None = None  # while it holds, the statement needs these edits and nothing else

    @property
    def is_rewritten(self) -> bool:
        return bool(self.trail.passes)

    @property
    def is_plain(self) -> bool:
        return not (self.sources or self.command or self.write or self.rewritable)

    @property
    def is_foreign(self) -> bool:
        """PostgreSQL cannot parse it, and must not see it, since it may hold a secret."""
        return self.command is not None and dispatch.is_own(self.statement)


class Dispatcher:
    def __init__(self, caller: Caller, catalog: Catalog, triggers: Prefilter, pushdown: QueryRunner) -> None:
        self.caller = caller
        self.catalog = catalog
        self.triggers = triggers
        self.pushdown = pushdown
        self.transaction = pushdown.transaction
        self.shortcuts = AliasCache(caller, triggers)
        self._editors = (Aliases(catalog.aliases), *REWRITERS)
        self._named = SqlPrepared(self._editors[0], self._rewritten)
        self._rewriters = (self._named, *self._editors)
        self._executable: dict[str, frozenset[int]] = {}  # the sources of what PREPARE has named
        self._preparations: dict[str, Preparation] = {}

    def concern(self, sql: bytes) -> bool:
        """Whether it may. What is too long to search on the event loop is left to `read`."""
        return len(sql) > SEARCHED_BYTES or self._mentions(sql)

    def _mentions(self, sql: bytes) -> bool:
        if not sql.isascii() and self.caller.codec != "utf-8":  # names are looked for in UTF-8
            sql = self.caller.decode(sql).encode(errors="replace")
        named = bool(self._executable or self._named.by_name)
        return self.triggers.matches(sql) or (named and b"execute" in sql.lower())

    async def read(self, sql: bytes) -> list[Action]:
        """One for each statement, or none if the text is only to be relayed."""
        wanted = self.transaction.is_followed or self.concern(sql)
        return await aside(len(sql), partial(self._read, sql)) if wanted else []

    def _read(self, sql: bytes) -> list[Action]:
        if len(sql) > SEARCHED_BYTES and not self._mentions(sql):
            return []
        script, standard = self.caller.decode(sql), self.caller.standard_strings
        try:
            statements = (_split_again if len(sql) <= _REMEMBERED_SQL else split)(script, standard, True)
        except Excessive as caught:
            excess = str(caught)
        else:
            return list(map(self.classify, statements))
        require_relayable(script, standard, self.catalog.aliases, excess)
        return []

    def classify(self, statement: Statement, rewriters: Sequence[Rewriter] | None = None) -> Action:
        rewriters = self._rewriters if rewriters is None else rewriters
        names = self.triggers.names
        command = dispatch.parse(statement, names)
        if not dispatch.is_own(statement) and any(rewriter.wants(statement, names) for rewriter in rewriters):
            return Action(statement, rewritable=True)
        if isinstance(command, Write):  # its target may only share a name with an attached table
            return replace(self._reading(statement), write=command)
        return Action(statement, command=command) if command else self._reading(statement)

    def _reading(self, statement: Statement) -> Action:
        names, tokens = self.triggers.names, statement.tokens
        sources = frozenset[int]().union(*(names.get(clip(r.parts[-1].value), ()) for r in statement.tables))
        self._expect_new_name(statement, sources)
        if not sources and not self._executable:
            return Action(statement)
        reader, options = TokenReader(statement), None
        if reader.accept("explain"):
            with suppress(SqlError):
                options = Options.read(reader)
        body = Statement(statement.script, tokens[reader.index :])
        executes = reader.accept("execute") and (name := reader.peek()) and self._executable.get(name.value)
        sources = executes or sources
        if not sources or not body.tokens or (options and options.on("generic_plan")):
            return Action(statement, sources)
        if executes:
            return Action(statement, sources, execute=body, explain=options)
        if embedding.is_query(body.tokens):
            return Action(statement, sources, query=body.text, explain=options)
        found = embedding.find(body)
        return Action(statement, sources, query=found.query if found else None, embedding=found, explain=options)

    def _expect_new_name(self, statement: Statement, sources: frozenset[int]) -> None:
        tokens = statement.tokens
        keys = statement.keys[:8]
        if keys[0] == "create" and "view" in keys and sources:
            reader = TokenReader(statement)
            reader.index = keys.index("view") + 1
            with suppress(SqlError):
                self.triggers.expect(clip(reader.dotted_name()[-1]), sources)
        elif keys[0] == "prepare" and sources:
            self._executable[tokens[1].value] = sources
        elif keys[0] == "alter" and [token.key for token in tokens[-3:-1]] == ["rename", "to"] and len(tokens) > 4:
            self.triggers.expect(clip(tokens[-1].value), self.triggers.names.get(tokens[-4].value, ()))

    async def ready(self, action: Action, types: tuple[int, ...] = (), bind: Bind | None = None) -> Action:
        """What to do for one run of the statement: it is rewritten, and its tables are pinned."""
        await self.transaction.begin_statement(action.statement)
        if action.rewritable:
            written, version = action.statement, self.triggers.version
            scope = RewriteScope(self.caller, self.catalog, self.triggers.names, types, bind)
            statement, trail = await rewrite(written, self._rewriters, scope)
            length = statement.end - statement.start
            action = await aside(length, partial(self.classify, statement, ()))
            only_aliases = len(trail.passes) < 2 and not await aside(
                length, lambda: any(each.wants(written, scope.names) for each in REWRITERS)
            )
            if only_aliases and action.is_plain and written.keys[0] in PLANNED and version is not None:
                return Action(statement, trail=trail, proof=RewriteInputs(version, scope.lookups))
            action = replace(action, trail=trail)
        if action.write and self.caller.backend.status != b"E":
            await action.write.run(CommandContext(self.caller, self.catalog))
        await self._pin(action)
        return action

    async def _rewritten(self, written: Statement) -> Statement:
        statement, _ = await rewrite(
            written, self._editors, RewriteScope(self.caller, self.catalog, self.triggers.names)
        )
        await self._pin(self.classify(statement, ()))
        return statement

    async def _pin(self, action: Action) -> None:
        """Fix the snapshots that the statement reads, and bring the tables' columns in line with them."""
        if action.sources and self.caller.backend.status != b"E":
            self.pushdown.interrupts.next_statement()
            async with self.pushdown.interrupts.watching():
                await self.catalog.sync(action.sources, self.transaction.pins)
            await self.transaction.identify()
            await self._note_name(action.statement)

    async def _note_name(self, statement: Statement) -> None:
        """Keep what a later FETCH or EXECUTE needs to know of the statement that it names."""
        name = clip(statement.tokens[1].value)  # a statement with a table has more than one token
        if statement.begins("declare"):
            self.transaction.keep_pins(self.caller.encode(name))
        elif statement.begins("prepare") and not await is_prepared(self.caller, name):
            self._preparations[name] = await self.pushdown.analyzer.preparation()

    async def open(self, action: Action, bind: Bind | None, preparation: Preparation | None = None) -> Portal | None:
        """The result of a query or its EXPLAIN; None to forward it. `bind` is None for a simple Query."""
        caller = self.caller
        if not (action.query or action.execute) or caller.backend.status == b"E":
            return None
        if not bind and has_parameters(action.statement.tokens):
            return None
        if action.embedding and action.embedding.consumer == "declare" and caller.backend.status != b"T":
            return None  # for PostgreSQL to refuse
        if not (await self.transaction.allow_retreat() if bind else caller.can_retreat):
            return None
        start = 0 if bind else action.statement.start
        with locating(lambda position: action.trail.origin(position + start)):
            first = [] if bind else caller.parse(SCRATCH, action.statement.text)
            types, fields = await caller.describe(bind.statement if bind else SCRATCH, first)
        request = Request(action.query or "", types, bind or Bind(b"", b""), preparation)
        if action.execute:
            if not (prepared := await executed(caller, action.execute, request.bind)):
                return None
            name = clip(action.execute.tokens[1].value)
            request = replace(prepared, prepared=self._preparations.get(name, Preparation({})))
        if action.embedding and action.explain is None:
            return await Consumer(self.pushdown, action.embedding, request).open(fields)
        if action.explain is None:
            portal = await self.pushdown.open(request, fields, extended=bind is not None)
            return portal if isinstance(portal, Portal) else None
        lines = await Explain(self.pushdown, action.explain, request, action.embedding).lines()
        return None if lines is None else self._fixed(fields, request.bind, [(line,) for line in lines], "EXPLAIN")

    async def run(self, command: Command, bind: Bind) -> Portal | None:
        outcome = await command.run(CommandContext(self.caller, self.catalog, self._export))
        return self._fixed(self.fields(command), bind, outcome.rows, outcome.tag) if outcome else None

    async def _export(self, query: str, location: Location, layout: ExportOptions) -> int:
        action = await self.ready(self.classify(split(query, self.caller.standard_strings)[0]))
        pushable = bool(action.query) and not action.embedding and self.caller.can_retreat
        return await Exporter(self.pushdown, action.statement, action.trail, pushable).run(location, layout)

    def fields(self, command: Command) -> list[Field]:
        return [Field(self.caller.encode(name), oid=oid) for name, oid in command.columns]

    def _fixed(
        self, fields: Sequence[Field], bind: Bind, rows: Sequence[Sequence[str | int | None]], tag: str
    ) -> Portal:
        formats = spread(bind.result_formats, len(fields))

        def encode(value: str | int | None, binary: int) -> bytes | None:
            if isinstance(value, bool):
                return bytes([value]) if binary else b"ft"[value : value + 1]
            if isinstance(value, int):  # a bigint
                return value.to_bytes(8, signed=True) if binary else b"%d" % value
            return None if value is None else value.encode(self.caller.codec, "replace")

        return Portal(
            formatted(fields, formats) or None, FixedRows([list(map(encode, row, formats)) for row in rows]), tag
        )
