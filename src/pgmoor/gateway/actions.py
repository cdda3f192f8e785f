"""An `Action` says what the gateway does with one statement."""

from dataclasses import KW_ONLY, dataclass

from pgmoor.commands import dispatch
from pgmoor.commands.base import Command
from pgmoor.commands.readonly import Write
from pgmoor.execute.explain_format import Options
from pgmoor.gateway.alias_cache import RewriteInputs
from pgmoor.rewrite.rewriter import EditHistory
from pgmoor.sql.embedding import Embedding
from pgmoor.sql.statements import Statement

_UNEDITED = EditHistory()


@dataclass(frozen=True)
class _Action:
    statement: Statement
    _: KW_ONLY
    sources: frozenset[int] = frozenset()  # that it may read
    history: EditHistory = _UNEDITED

    @property
    def is_rewritten(self) -> bool:
        return bool(self.history.passes)

    @property
    def is_plain(self) -> bool:
        return isinstance(self, ForwardStatement) and not self.sources

    @property
    def has_own_syntax(self) -> bool:
        """If so, PostgreSQL cannot parse the statement, and must not see it, since it may hold a secret."""
        return isinstance(self, RunCommand) and dispatch.is_own(self.statement)


class ForwardStatement(_Action):
    """PostgreSQL runs the statement."""


@dataclass(frozen=True)
class ForwardAliased(_Action):
    """PostgreSQL runs the statement, which needs the same edits and nothing else for as long as `inputs` hold."""

    inputs: RewriteInputs


@dataclass(frozen=True)
class RunCommand(_Action):
    command: Command


@dataclass(frozen=True)
class PushQuery(_Action):
    query: str
    embedding: Embedding | None  # the statement around the query
    explain: Options | None


@dataclass(frozen=True)
class PushExecute(_Action):
    execute: Statement  # which names the query
    explain: Options | None


@dataclass(frozen=True)
class CheckWrite(_Action):
    """The statement is refused if what it writes to is attached."""

    write: Write
    otherwise: ForwardStatement | PushQuery | PushExecute


class RewriteFirst(_Action):
    """What to do is known only once the statement has been rewritten."""


# `Dispatcher.ready` turns any action into one of these.
ReadyAction = ForwardStatement | ForwardAliased | RunCommand | PushQuery | PushExecute
Action = ReadyAction | CheckWrite | RewriteFirst
