"""A rewriter turns syntax that PostgreSQL lacks into its own, by edits to the statement's text.

Rewriters run one after another, each on the result of the last, and again at every run of a prepared statement.
"""

from collections.abc import Callable, Container, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import partial, reduce
from typing import Protocol

from pgmoor.backend.caller import SCRATCH, BackendError, Caller
from pgmoor.catalog.catalog import Catalog
from pgmoor.errors import SqlError
from pgmoor.heap import Bulky
from pgmoor.offloading import offload
from pgmoor.sql.edits import Edit, apply, origin
from pgmoor.sql.lexer import Kind, Token, tokenize
from pgmoor.sql.statements import Statement
from pgmoor.wire.frontend import Bind

_LONGEST_PADDING = 4096  # more, for each statement of a long script, would take quadratic time

Lookup = tuple[str, str, list[tuple[str | None, ...]]]  # a query, its parameter and its rows


@dataclass(frozen=True)
class EditHistory:
    """An `EditHistory` holds the edits that made a statement from the client's text, in a list for each rewriter."""

    passes: tuple[Sequence[Edit], ...] = ()

    def origin(self, position: int) -> int:
        return reduce(origin, reversed(self.passes), position)


@contextmanager
def locating(relocate: Callable[[int], int]) -> Iterator[None]:
    """Move the position of an error that is raised inside."""
    try:
        yield
    except SqlError as error:
        if isinstance(error, BackendError) and b"P" in error.fields:
            error.fields[b"P"] = b"%d" % relocate(int(error.fields[b"P"]))
        elif error.position:
            error.position = relocate(error.position)
        raise


@dataclass(frozen=True)
class RewriteScope:
    """A `RewriteScope` holds what a rewriter may consult."""

    caller: Caller
    catalog: Catalog
    names: Container[str]
    types: tuple[int, ...] = ()  # of the parameters
    bind: Bind | None = None  # their values, once there are any
    lookups: list[Lookup] = field(default_factory=list)

    async def look_up(self, sql: str, name: str) -> list[tuple[str | None, ...]]:
        rows = await self.caller.look_up(sql, name)
        self.lookups.append((sql, name, rows))
        return rows

    async def evaluate(self, statement: Statement, expression: Sequence[Token], template: str) -> str | None:
        """Have PostgreSQL compute `template`, with a part of the statement in place of its `{}`."""
        before, after = f"SELECT {template}".split("{}")
        edits = [Edit(0, expression[0].start, before), Edit(expression[-1].end, len(statement.script), after)]
        bind = self.bind if has_parameters(expression) else None
        caller = self.caller
        messages = caller.parse(SCRATCH, apply(statement.script, edits), self.types if bind else ())
        run = Bind(SCRATCH, SCRATCH, bind.formats, bind.values) if bind else Bind(SCRATCH, SCRATCH)
        messages += caller.execute(run)
        with locating(EditHistory((edits,)).origin):
            rows = caller.values(await caller.exchange(messages, own=True))
        return rows[0][0] if len(rows) == 1 else None


class Rewriter(Protocol):
    def wants(self, statement: Statement, names: Container[str]) -> bool:
        """Say whether it may have edits. Only statements that the prefilter lets through are asked about."""

    async def edits(self, statement: Statement, scope: RewriteScope) -> Iterable[Edit]:
        """Offsets are those of the statement's tokens. So are the positions of its errors, plus one."""


async def rewrite(
    statement: Statement, rewriters: Sequence[Rewriter], scope: RewriteScope
) -> tuple[Statement, EditHistory]:
    history = EditHistory()
    length = statement.end - statement.start
    for rewriter in rewriters:
        if not await offload(length, partial(rewriter.wants, statement, scope.names)):
            continue
        with locating(history.origin):
            edits = sorted(await rewriter.edits(statement, scope))
        if edits:
            if statement.start > _LONGEST_PADDING:
                edits.insert(0, Edit(0, statement.start, ""))
            statement = await offload(length, partial(_edited, statement, edits, scope.caller.standard_strings))
            history = EditHistory((*history.passes, edits))
    return statement, history


def _edited(statement: Statement, edits: Sequence[Edit], standard_strings: bool) -> Statement:
    """Apply edits and drop the rest of the script. Spaces stand for what came before, unless an edit removes that."""
    padding = [Edit(0, statement.start, " " * statement.start)] if statement.start <= _LONGEST_PADDING else []
    script = apply(statement.script, [*padding, *edits, Edit(statement.end, len(statement.script), "")])
    return Statement(script, Bulky(tokenize(script, standard_strings)))


def has_parameters(tokens: Iterable[Token]) -> bool:
    return any(token.kind is Kind.PARAMETER for token in tokens)
