"""This module runs FETCH and MOVE on a portal that the gateway serves. Like any that Bind makes, it cannot scroll."""

from contextlib import suppress
from dataclasses import dataclass

from pgmoor.backend.portals import Portal, Send
from pgmoor.errors import SqlError, SqlState
from pgmoor.sql.lexer import Kind
from pgmoor.sql.reader import TokenReader, clip
from pgmoor.sql.statements import Statement
from pgmoor.wire import backend as replies

_ALL = 2**63
_SHORTHANDS = {"next": ("forward", 1), "prior": ("forward", -1), "first": ("absolute", 1), "last": ("absolute", -1)}


@dataclass(frozen=True)
class Move:
    portal: str
    fetches: bool
    direction: str  # forward, backward, relative or absolute
    count: int  # negative for rows behind, whatever the direction

    def suits(self, portal: Portal) -> bool:
        """FETCH gives text, and the portal's rows are already encoded."""
        if portal.fields is None or not portal.movable:
            return False
        return not (self.fetches and any(field.format for field in portal.fields))

    async def run(self, portal: Portal, write: Send) -> None:
        on_row = portal.position > 0 and not portal.at_end
        skipped, wanted = self._distance(portal, on_row)
        if self.fetches:
            await write(portal.description())
        await portal.advance(skipped, None)
        count = await portal.advance(wanted, write if self.fetches else None)
        if self.direction != "absolute" and not self.count:
            count = 1 if on_row else 0
        await write(replies.command_complete(f"{'FETCH' if self.fetches else 'MOVE'} {count}"))

    def _distance(self, portal: Portal, on_row: bool) -> tuple[int, int]:
        """Return how many rows to pass over, and how many to give after those."""
        here = portal.position + 1 if portal.at_end else portal.position
        rewinds = (self.direction, self.count) == ("absolute", 0) or (self.count == -_ALL and not self.fetches)
        if rewinds and not here:
            return 0, 0
        ahead = self.count - here if self.direction == "absolute" else self.count
        if ahead > 0:
            return (ahead - 1, 1) if self.direction in ("relative", "absolute") else (0, ahead)
        if ahead < 0 or self.direction == "absolute" or (self.fetches and (on_row or self.direction == "backward")):
            hint = "Declare it with SCROLL option to enable backward scan."
            raise SqlError(SqlState.OBJECT_NOT_IN_PREREQUISITE_STATE, "cursor can only scan forward", hint)
        return 0, 0


def parse(statement: Statement) -> Move | None:
    """Return None for another statement, and for a malformed one, which is PostgreSQL's to complain about."""
    *clause, last = statement.tokens
    if not clause or clause[0].key not in ("fetch", "move") or last.kind not in (Kind.WORD, Kind.QUOTED):
        return None
    reader = TokenReader(Statement(statement.script, clause))
    reader.index = 1
    with suppress(SqlError):
        direction, count = _direction(reader)
        if not reader.accept("from"):
            reader.accept("in")
        reader.finish()
        return Move(clip(last.value), clause[0].key == "fetch", direction, count)
    return None


def _direction(reader: TokenReader) -> tuple[str, int]:
    for word, meaning in _SHORTHANDS.items():
        if reader.accept(word):
            return meaning
    for word in ("absolute", "relative"):
        if reader.accept(word):
            return word, _integer(reader)
    word, sign = ("forward", 1) if reader.accept("forward") or not reader.accept("backward") else ("backward", -1)
    if reader.accept("all"):
        return word, sign * _ALL
    counted = reader.peek() and not reader.at("from") and not reader.at("in")
    return word, sign * (_integer(reader) if counted else 1)


def _integer(reader: TokenReader) -> int:
    sign = 1 if reader.accept("+") or not reader.accept("-") else -1
    digits = reader.take("a count", Kind.NUMBER).value
    if not digits.isdecimal() or len(digits) > 10 or int(digits) >= 2**31:
        raise reader.error("a count")
    return sign * int(digits)
