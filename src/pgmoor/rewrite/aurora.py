"""This rewriter lets Aurora's functions be called without their schema, pgmoor, which is on nobody's search_path."""

from collections.abc import Container, Iterator

from pgmoor.commands.aurora import FEATURES
from pgmoor.rewrite.rewriter import RewriteScope
from pgmoor.sql.edits import Edit
from pgmoor.sql.lexer import Token
from pgmoor.sql.statements import Statement


class AuroraFunctions:
    def wants(self, statement: Statement, names: Container[str]) -> bool:
        return any(_calls(statement.tokens))

    async def edits(self, statement: Statement, scope: RewriteScope) -> list[Edit]:
        return [Edit(name.start, name.end, f"pgmoor.{FEATURES}") for name in _calls(statement.tokens)]


def _calls(tokens: list[Token]) -> Iterator[Token]:
    for before, name, after in zip(tokens, tokens[1:], tokens[2:], strict=False):
        if name.value == FEATURES and name.is_name and after.key == "(" and before.key not in (".", "function"):
            yield name
