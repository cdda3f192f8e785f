"""This module gives a plain error for writes to an attached table.

PostgreSQL refuses them anyway, for want of a privilege or because the server is not updatable, but its errors
suggest that a GRANT would help.
"""

from collections.abc import Container, Iterator
from contextlib import suppress
from dataclasses import dataclass

from pgmoor.commands.base import Command, CommandContext
from pgmoor.commands.session import Name, find_foreign_table, read_name
from pgmoor.errors import SqlError, SqlState
from pgmoor.sql.quoting import identifier
from pgmoor.sql.reader import TokenReader
from pgmoor.sql.statements import Statement

_WRITES = (("insert", "into"), ("update",), ("delete", "from"), ("merge", "into"))


@dataclass(frozen=True)
class Write(Command):
    targets: tuple[Name, ...]

    async def run(self, context: CommandContext) -> None:
        for target in self.targets:
            if attached := await find_foreign_table(context.caller, target):
                message = f'attached table "{attached.name}" is read-only'
                hint = f"To change its rows, copy them: CREATE TABLE ... AS SELECT * FROM {identifier(*target)}."
                raise SqlError(SqlState.READ_ONLY_SQL_TRANSACTION, message, hint)


def parse(statement: Statement, known: Container[str]) -> Write | None:
    targets = []
    with suppress(SqlError):  # a malformed statement is for PostgreSQL to complain about
        for target in _targets(TokenReader(statement)):
            if target[-1] in known:
                targets.append(target)
    return Write(tuple(targets)) if targets else None


def _targets(reader: TokenReader) -> Iterator[Name]:
    if reader.accept("truncate"):
        reader.accept("table")
        yield _relation(reader)
        while reader.accept(","):
            yield _relation(reader)
    elif reader.accept("copy"):
        reader.accept("binary")
        name = read_name(reader)
        reader.column_names()
        if reader.at("from"):
            yield name
    else:
        # After WITH, a write begins inside a parenthesis or follows one.
        tokens = reader.statement.tokens if reader.at("with") else []
        starts = [index for index, token in enumerate(tokens, 1) if token.key in ("(", ")")]
        for start in [0, *starts]:
            reader.index = start
            if any(reader.accept(*keywords) for keywords in _WRITES):
                yield _relation(reader)


def _relation(reader: TokenReader) -> Name:
    parenthesised = reader.accept("only") and reader.accept("(")
    name = read_name(reader)
    reader.accept(")" if parenthesised else "*")
    return name
