"""A cursor over one statement's tokens, for parsing the statements that pgmoor adds."""

from pgmoor.errors import SqlError, SqlState
from pgmoor.sql.lexer import Kind, Token
from pgmoor.sql.statements import Statement

MAX_NAME_BYTES = 63


def clip(name: str) -> str:
    """A name cut to the length that PostgreSQL keeps."""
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
        self.index += len(keys) * found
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

    def dotted_name(self, expected: str = "a name") -> tuple[str, ...]:
        parts = [self.name(expected)]
        while self.accept("."):
            parts.append(self.name(expected))
        return tuple(parts)

    def finish(self) -> None:
        if self.peek():
            raise self.error("the end of the statement")

    def error(self, expected: str) -> SqlError:
        """Points at the token without quoting it, since it may be a secret."""
        token = self.peek()
        offset = token.start if token else self.statement.tokens[-1].end
        return SqlError(SqlState.SYNTAX_ERROR, f"syntax error: expected {expected}", self.usage, position=offset + 1)
