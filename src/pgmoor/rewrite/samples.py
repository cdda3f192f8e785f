"""PostgreSQL refuses TABLESAMPLE on a foreign table, so this rewriter puts a subquery in the place of an attached one.

Both methods choose row by row. With REPEATABLE the choice is a hash of the seed and the row's values, since a lake's
rows have no position that every plan could agree on.
"""

from collections.abc import Container, Iterator, Sequence
from dataclasses import dataclass

from pgmoor import pgtypes as pg
from pgmoor.commands.session import find_foreign_table
from pgmoor.query.ranges.samples import SAMPLED
from pgmoor.rewrite.rewriter import RewriteScope, has_parameters
from pgmoor.sql.brackets import closing
from pgmoor.sql.edits import Edit
from pgmoor.sql.lexer import Token
from pgmoor.sql.quoting import identifier
from pgmoor.sql.reader import clip
from pgmoor.sql.references import Reference, has_alias, table_references
from pgmoor.sql.statements import Statement

_METHODS = ("bernoulli", "system")
_COLUMNS_SQL = """
SELECT attname, atttypid FROM pg_catalog.pg_attribute
WHERE attrelid OPERATOR(pg_catalog.=) $1::pg_catalog.oid AND attnum OPERATOR(pg_catalog.>) 0 AND NOT attisdropped
ORDER BY attnum"""
_LESS, _TIMES = "OPERATOR(pg_catalog.<)", "OPERATOR(pg_catalog.*)"
# How a value enters the hash: as a text that no setting changes, and that DuckDB can print too.
_HASHED = {
    **dict.fromkeys((*pg.INTEGERS, *pg.STRINGS, pg.BOOL, pg.NUMERIC, pg.UUID, pg.TIME), "{0}"),
    **dict.fromkeys((pg.DATE, pg.TIMESTAMP, pg.TIMESTAMPTZ), "EXTRACT(epoch FROM {0})"),
    **dict.fromkeys(
        pg.FLOATS,
        f"CASE WHEN pg_catalog.abs({{0}}::pg_catalog.float8) {_LESS} 1e12 "
        f"THEN ({{0}}::pg_catalog.float8 {_TIMES} 1e6)::pg_catalog.int8 END",
    ),
}
_MOST_HASHED = 90  # a function takes 100 arguments


@dataclass(frozen=True)
class _Clause:
    table: Reference
    tokens: Sequence[Token]  # from TABLESAMPLE on
    percent: Sequence[Token]
    seed: Sequence[Token]


class TableSamples:
    def wants(self, statement: Statement, names: Container[str]) -> bool:
        return "tablesample" in statement.keys

    async def edits(self, statement: Statement, scope: RewriteScope) -> list[Edit]:
        return [edit for clause in _clauses(statement.tokens) for edit in await _edits(statement, clause, scope)]


def _clauses(tokens: Sequence[Token]) -> Iterator[_Clause]:
    keys = [*(token.key for token in tokens), *[""] * 8]
    for table in table_references(tokens):
        at = table.last + 1
        if has_alias(tokens, table.last):
            at += 2 if keys[at] == "as" else 1
            at = closing(tokens, at) + 1 if keys[at] == "(" else at
        if keys[at] != "tablesample" or keys[at + 1] not in _METHODS or keys[at + 2] != "(":
            continue
        end = last = closing(tokens, at + 2)
        if keys[end + 1 : end + 3] == ["repeatable", "("]:
            last = closing(tokens, end + 2)
        if last < len(tokens) and end > at + 3:
            yield _Clause(table, tokens[at : last + 1], tokens[at + 3 : end], tokens[end + 3 : last])


async def _edits(statement: Statement, clause: _Clause, scope: RewriteScope) -> list[Edit]:
    tokens, table = statement.tokens, clause.table
    if not (foreign := await find_foreign_table(scope.caller, tuple(clip(part.value) for part in table.parts))):
        return []
    if scope.bind or not has_parameters(clause.tokens):  # PostgreSQL checks the arguments, on a small table of its own
        await scope.evaluate(statement, clause.tokens, "pg_catalog.count(*) FROM pg_catalog.pg_am {}")

    def text(part: Sequence[Token]) -> str:
        return statement.script[part[0].start : part[-1].end]

    percent = f"({text(clause.percent)})::pg_catalog.float4::pg_catalog.float8"
    if clause.seed:
        columns = await scope.look_up(_COLUMNS_SQL, foreign.relation)
        condition = _by_hash(percent, text(clause.seed), {name or "": int(oid or 0) for name, oid in columns})
    else:
        condition = f"pg_catalog.random() {_LESS} ({percent} OPERATOR(pg_catalog./) 100)"
    rows = f"(SELECT * FROM {text(table.parts)} AS {SAMPLED} WHERE {condition})"
    alias = "" if has_alias(tokens, table.last) else f" AS {identifier(table.parts[-1].value)}"
    first = tokens[table.first - 1] if tokens[table.first - 1].key == "only" else table.parts[0]
    return [
        Edit(first.start, table.parts[-1].end, rows + alias),
        Edit(clause.tokens[0].start, clause.tokens[-1].end, " "),
    ]


def _by_hash(percent: str, seed: str, columns: dict[str, int]) -> str:
    """Compare the hash's first 32 bits with a limit, both in nine hexadecimal digits so that 100 percent fits."""
    values = [_HASHED[oid].format(identifier(name)) for name, oid in columns.items() if oid in _HASHED]
    values = (values or [*map(identifier, columns)])[:_MOST_HASHED]
    salt = f"pg_catalog.hashfloat8(({seed})::pg_catalog.float8)"
    digest = f"pg_catalog.md5(pg_catalog.concat_ws('|', {', '.join([salt, *values])}))"
    limit = f"pg_catalog.lpad(pg_catalog.to_hex(({percent} {_TIMES} 42949672.96)::pg_catalog.int8), 9, '0')"
    return f"""('0' OPERATOR(pg_catalog.||) {digest}) COLLATE pg_catalog."C" {_LESS} {limit}"""
