"""A `TokenReader` walks one statement's tokens, to parse the statements that pgmoor adds."""

from collections.abc import Callable
from typing import TypeVar

from pgmoor.errors import SqlError, SqlState
from pgmoor.sql.lexer import Kind, Token
from pgmoor.sql.statements import Statement

T = TypeVar("T")
MAX_NAME_BYTES = 63


def clip(name: str) -> str:
    """Cut a name to the length that PostgreSQL keeps."""
    return name.encode(errors="replace")[:MAX_NAME_BYTES].decode(errors="ignore")


class TokenReader:
    def __init__(self, statement: Statement, usage: str | None = None) -> None:
        self.statement = statement
        self.usage = usage  # the hint of every syntax error
        self.index = 0

    def peek(self, ahead: int = 0) -> Token | None:
        tokens = self.statement.tokens
        return tokens[self.index + ahead] if self.index + ahead < len(tokens) else None

    def at(self, *keys: str) -> bool:
        return self.statement.keys[self.index : self.index + len(keys)] == keys

    def accept(self, *keys: str) -> bool:
        """Consume these keywords or symbols if they all come next."""
        found = self.at(*keys)
        if found:
            self.index += len(keys)
        return found

    def expect(self, *keys: str) -> None:
        for key in keys:
            if not self.accept(key):
                raise self.error(key.upper())

    def take(self, expected: str, *kinds: Kind) -> Token:
        token = self.peek()
        if token is None or token.kind not in kinds:
            raise self.error(expected)
        self.index += 1
        return token

    def string(self, expected: str = "a quoted string") -> str:
        return self.take(expected, Kind.STRING).value

    def name(self, expected: str = "a name") -> str:
        return self.take(expected, Kind.WORD, Kind.QUOTED, Kind.BACKTICK).value

    def clipped_name(self, expected: str = "a name", allow_empty: bool = True) -> str:
        name = clip(self.name(expected))
        if not name and not allow_empty:
            self.index -= 1
            raise self.error("a name that is not empty")
        return name

    def dotted_name(self, expected: str = "a name") -> tuple[str, ...]:
        return self.separated(lambda reader: reader.name(expected), ".")

    def separated(self, read: Callable[["TokenReader"], T], separator: str = ",") -> tuple[T, ...]:
        """Read a list of one or more items."""
        items = [read(self)]
        while self.accept(separator):
            items.append(read(self))
        return tuple(items)

    def parenthesised(self, read: Callable[["TokenReader"], T]) -> tuple[T, ...]:
        self.expect("(")
        items = self.separated(read)
        self.expect(")")
        return items

    def column_names(self) -> tuple[str, ...]:
        """Read a list of names in parentheses, if one comes next. PostgreSQL is left to check its commas."""
        names = []
        if self.accept("("):
            while not self.accept(")"):
                names.append(self.name())
                self.accept(",")
        return tuple(names)

    def finish(self) -> None:
        if self.peek():
            raise self.error("the end of the statement")

    def error(self, expected: str) -> SqlError:
        """Return a syntax error that points at the next token without quoting it, since it may be a secret."""
        token = self.peek()
        offset = token.start if token else self.statement.tokens[-1].end
        return SqlError(SqlState.SYNTAX_ERROR, f"syntax error: expected {expected}", self.usage, position=offset + 1)
