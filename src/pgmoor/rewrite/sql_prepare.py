"""What SQL's PREPARE has named is kept true to its aliases, by preparing it again before an EXECUTE."""

from collections.abc import Awaitable, Callable, Container

from pgmoor.commands.targets import EQ
from pgmoor.rewrite.rewriter import Rewriter, RewriteScope, locating
from pgmoor.sql.edits import Edit
from pgmoor.sql.quoting import identifier
from pgmoor.sql.reader import clip
from pgmoor.sql.statements import Statement

_TEXT = f"SELECT statement FROM pg_catalog.pg_prepared_statements WHERE name {EQ} $1::pg_catalog.text"
_TRIAL = identifier("pgmoor trial")
_BEFORE_EXECUTE = ("explain", "analyze", "analyse", "verbose", ")", "as")


class SqlPrepared:
    """This rewriter makes no edits. It comes first, to see PREPARE as it was written."""

    def __init__(self, aliases: Rewriter, rewritten: Callable[[Statement], Awaitable[Statement]]) -> None:
        self.by_name: dict[str, tuple[Statement, str]] = {}  # as written, and as PostgreSQL has it
        self._aliases = aliases
        self._rewritten = rewritten

    def wants(self, statement: Statement, names: Container[str]) -> bool:
        if statement.begins("prepare"):
            return self._aliases.wants(statement, names)
        return bool(self.by_name) and _executed(statement) in self.by_name

    async def edits(self, statement: Statement, scope: RewriteScope) -> list[Edit]:
        preparing = statement.begins("prepare")
        name = clip(statement.tokens[1].value) if preparing else _executed(statement)
        held = [(text or "").strip() for (text,) in await scope.caller.fetch(_TEXT, name, keep=True)]
        if preparing:
            if not held:  # otherwise it is about to fail
                self.by_name[name] = statement, (await self._rewritten(statement)).text
        elif held == [self.by_name[name][1]]:
            await self._renew(name, scope)
        else:  # deallocated, or never prepared after all
            del self.by_name[name]
        return []

    async def _renew(self, name: str, scope: RewriteScope) -> None:
        """It is tried under another name first, so that a failure leaves the client's statement in place."""
        written, text = self.by_name[name]
        with locating(lambda position: 1):
            fresh = await self._rewritten(written)
        if fresh.text != text:
            trial = f"PREPARE {_TRIAL} {fresh.script[fresh.tokens[1].end : fresh.tokens[-1].end]}"
            steps = (trial, f"DEALLOCATE {_TRIAL}", f"DEALLOCATE {identifier(name)}", fresh.text)
            await scope.caller.exchange([message for step in steps for message in scope.caller.call(step)])
            self.by_name[name] = written, fresh.text


def _executed(statement: Statement) -> str:
    """Return the name after EXECUTE, which may follow EXPLAIN or CREATE TABLE ... AS, or "" if there is none."""
    tokens = statement.tokens
    if tokens[0].key in ("execute", "explain", "create"):
        for index, token in enumerate(tokens[:-1]):
            if token.key == "execute" and (index == 0 or tokens[index - 1].key in _BEFORE_EXECUTE):
                return clip(tokens[index + 1].value)
    return ""
