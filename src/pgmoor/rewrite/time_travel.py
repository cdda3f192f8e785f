"""These rewriters give access to a table's history, by `table AT (...)` and FUSE_SNAPSHOT."""

from collections.abc import Container, Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise

from pgmoor.catalog import hidden
from pgmoor.commands.session import ForeignTable, find_foreign_table
from pgmoor.errors import SqlError, SqlState
from pgmoor.lake.snapshot import Branching, Version, find_in_history
from pgmoor.rewrite.rewriter import RewriteScope, has_parameters
from pgmoor.sql.brackets import closing
from pgmoor.sql.edits import Edit
from pgmoor.sql.lexer import Token
from pgmoor.sql.quoting import identifier
from pgmoor.sql.reader import TokenReader, clip
from pgmoor.sql.references import Reference, has_alias, table_functions, table_references
from pgmoor.sql.statements import Statement
from pgmoor.storage.waiting import in_thread

KEYWORDS = frozenset({"fuse_snapshot"})

_USAGE = (
    "Write AT (SNAPSHOT => 'id'), AT (VERSION => n), AT (TIMESTAMP => '2026-01-31 12:00'), AT (OFFSET => -seconds),"
    " AT (BRANCH => 'name') or AT (TAG => 'name')."
)
_POINTS = {  # each gives a snapshot's id, a name, or seconds since 1970
    **dict.fromkeys(("snapshot", "version", "branch", "tag"), "CAST(({}) AS pg_catalog.text)"),
    "timestamp": "EXTRACT(epoch FROM CAST(({}) AS pg_catalog.timestamptz))",
    "offset": "EXTRACT(epoch FROM pg_catalog.now()) OPERATOR(pg_catalog.+) CAST(({}) AS pg_catalog.numeric)",
}


class FuseSnapshot:
    """The function is in pgmoor's schema, which is on nobody's search_path."""

    def wants(self, statement: Statement, names: Container[str]) -> bool:
        return not KEYWORDS.isdisjoint(statement.keys)

    async def edits(self, statement: Statement, scope: RewriteScope) -> list[Edit]:
        names = (call.parts[0] for call in table_functions(statement.tokens) if len(call.parts) == 1)
        return [Edit(name.start, name.end, "pgmoor.fuse_snapshot") for name in names if name.key in KEYWORDS]


@dataclass(frozen=True)
class _Clause:
    table: Reference
    kind: str
    expression: Sequence[Token]
    last: int  # the index of its closing parenthesis


class TimeTravel:
    """This rewriter puts a hidden table in place of `table AT (...)`."""

    def wants(self, statement: Statement, names: Container[str]) -> bool:
        return "at" in statement.keys and any(_clauses(statement))

    async def edits(self, statement: Statement, scope: RewriteScope) -> list[Edit]:
        clauses = list(_clauses(statement))
        for outer, inner in pairwise(clauses):
            if inner.last < outer.last:
                position = inner.table.parts[0].start + 1
                raise SqlError(SqlState.FEATURE_NOT_SUPPORTED, "AT cannot be used inside AT", position=position)
        return [edit for clause in clauses for edit in await self._replace(statement, clause, scope)]

    async def _replace(self, statement: Statement, clause: _Clause, scope: RewriteScope) -> list[Edit]:
        tokens = statement.tokens
        expression = clause.expression
        start = clause.table.parts[0].start
        end = tokens[clause.last].end
        foreign = await _readable(scope, clause.table)
        parameters = has_parameters(expression)
        if parameters and scope.bind is None:  # the present table stands in until there are values
            table = identifier(foreign.schema, foreign.name)
        else:
            table = await _past_table(scope, foreign, await _version(statement, clause, scope, foreign))
        bare = clause.table.clause == "table" or has_alias(tokens, clause.last)
        alias = "" if bare else f" AS {identifier(clause.table.parts[-1].value)}"
        if not parameters:
            return [Edit(start, end, table + alias)]
        # The expression stays in the statement, to give its parameters their types.
        head, tail = _POINTS[clause.kind].split("{}")
        before = f"(SELECT * FROM {table} WHERE true OR ({head}"
        return [Edit(start, expression[0].start, before), Edit(expression[-1].end, end, f"{tail}) IS NULL){alias}")]


def _clauses(statement: Statement) -> Iterator[_Clause]:
    reader = TokenReader(statement, _USAGE)
    for table in table_references(statement.tokens):
        reader.index = table.last + 1
        # Without the arrow, `at (a, b)` is an alias with its columns.
        if reader.accept("at", "(") and (arrow := reader.peek(1)) and arrow.key == "=>":
            if not (kind := next((kind for kind in _POINTS if reader.accept(kind, "=>")), None)):
                raise reader.error("SNAPSHOT, VERSION, TIMESTAMP, OFFSET, BRANCH or TAG")
            last = closing(statement.tokens, table.last + 2)
            expression = statement.tokens[reader.index : last]
            if not expression or last == len(statement.tokens):
                raise reader.error("an expression and a closing parenthesis")
            yield _Clause(table, "snapshot" if kind == "version" else kind, expression, last)


async def _readable(scope: RewriteScope, table: Reference) -> ForeignTable:
    name = tuple(clip(part.value) for part in table.parts)
    position = table.parts[0].start + 1
    if not (foreign := await find_foreign_table(scope.caller, name)):
        await scope.caller.fetch("SELECT $1::pg_catalog.text::pg_catalog.regclass", identifier(*name))
        message = f'"{name[-1]}" is not an attached table'
        raise SqlError(SqlState.WRONG_OBJECT_TYPE, message, "Only attached tables have a history.", position=position)
    await scope.caller.fetch("SELECT pgmoor.require_reader($1)", str(foreign.source))
    return foreign


async def _version(statement: Statement, clause: _Clause, scope: RewriteScope, foreign: ForeignTable) -> Version:
    point = await scope.evaluate(statement, clause.expression, _POINTS[clause.kind])
    position = clause.expression[0].start + 1
    if not point:
        message = f"AT ({clause.kind.upper()} => ...) needs one value, which is neither null nor empty"
        raise SqlError(SqlState.INVALID_PARAMETER_VALUE, message, _USAGE, position=position)
    _, table = await scope.catalog.sources.get(foreign.source)
    if isinstance(table, Branching):
        return await in_thread(table.find, clause.kind, point)
    if clause.kind in ("branch", "tag"):
        message = f'table "{foreign.name}" has no branches or tags'
        raise SqlError(SqlState.WRONG_OBJECT_TYPE, message, "Only Iceberg tables have them.", position=position)
    if not (history := await in_thread(table.history)):
        message = f'table "{foreign.name}" has no history'
        raise SqlError(SqlState.OBJECT_NOT_IN_PREREQUISITE_STATE, message, "Leave out AT.", position=position)
    if version := find_in_history(history, clause.kind, point):
        return version
    oldest = history[-1]
    message = f'no historical data found for table "{foreign.name}" at the given point'
    hint = "pgmoor.snapshots(table) lists the snapshots that remain."
    detail = f"The oldest is {oldest.id}" + (f", of {oldest.timestamp}." if oldest.timestamp else ".")
    raise SqlError(SqlState.INVALID_PARAMETER_VALUE, message, hint, detail, position)


async def _past_table(scope: RewriteScope, foreign: ForeignTable, version: Version) -> str:
    past, snapshot = await scope.catalog.sources.past(foreign.source, version.id)
    # A table that is created again may use a version's number again.
    shape = [(column.id, column.name, column.oid, column.typmod) for column in past.columns(snapshot)]
    name = hidden.name_for(foreign.name, foreign.source, version.id, snapshot.table_id, shape)
    # As a subquery, the check is a local input of the plan, and does not stand in the way of pushdown.
    await scope.catalog.hide(name, past, f"(SELECT pgmoor.require_reader({foreign.source}))", snapshot)
    return identifier(hidden.SCHEMA, name)
