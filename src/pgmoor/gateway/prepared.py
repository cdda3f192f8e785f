"""This module keeps the client's prepared statements true to their sources, and to what rewriters make of them."""

import asyncio
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, TypeVar

from pgmoor.backend.caller import SCRATCH, BackendError
from pgmoor.errors import SqlState
from pgmoor.execute.requests import Preparation
from pgmoor.gateway.actions import Action, ForwardAliased, PushQuery, ReadyAction, RewriteFirst, RunCommand
from pgmoor.gateway.dispatch import Dispatcher
from pgmoor.offloading import offload
from pgmoor.rewrite.rewriter import locating
from pgmoor.sql.statements import Statement
from pgmoor.wire import kinds
from pgmoor.wire.backend import Field, write_report
from pgmoor.wire.framing import Framer
from pgmoor.wire.frontend import Bind, Parse

# Drivers know this error by its routine, and prepare the statement again.
_RESULT_CHANGED = {
    b"S": b"ERROR",
    b"V": b"ERROR",
    b"C": SqlState.FEATURE_NOT_SUPPORTED.encode(),
    b"M": b"cached plan must not change result type",
    b"R": b"RevalidateCachedQuery",
}
_FEW_TOKENS = 256
IDLE_SECONDS = 2.0  # after which a statement that has more gives them up
_A = TypeVar("_A", bound=Action)


@dataclass
class Prepared:
    written: Action  # as the client sent it
    action: ReadyAction  # as PostgreSQL has it
    types: tuple[int, ...] = ()
    fields: Sequence[Field] = ()
    outlines: Mapping[int, object] = field(default_factory=dict)  # of the tables, when PostgreSQL got it
    preparation: Preparation | None = None  # for a named query
    standard_strings: bool = True  # as its tokens were read
    _shedding: asyncio.TimerHandle | None = None
    _is_shed: bool = False

    def rest(self) -> None:
        """Tokens take a hundred times the memory of their text, so a long statement keeps them only while in use."""
        if len(self.written.statement.tokens) > _FEW_TOKENS:
            self._shedding = asyncio.get_running_loop().call_later(IDLE_SECONDS, self._shed)

    def _shed(self) -> None:
        self._change(Statement.outline)
        self._is_shed = True

    async def wake(self) -> None:
        if self._shedding:
            self._shedding.cancel()
            self._shedding = None
        if self._is_shed:
            characters, standard = len(self.written.statement.script), self.standard_strings
            await offload(characters, lambda: self._change(lambda statement: statement.relexed(standard)))
            self._is_shed = False

    def _change(self, change: Callable[[Statement], Statement]) -> None:
        changed: dict[int, Statement] = {}  # the actions mostly share one

        def once(statement: Statement) -> Statement:
            if id(statement) not in changed:
                changed[id(statement)] = change(statement)
            return changed[id(statement)]

        self.written, self.action = _with_statements(self.written, once), _with_statements(self.action, once)


def _with_statements(action: _A, change: Callable[[Statement], Statement]) -> _A:
    changes: dict[str, Any] = {}
    for name, value in vars(action).items():
        if isinstance(value, Statement):
            changes[name] = change(value)
        elif isinstance(value, Action):
            changes[name] = _with_statements(value, change)
    return replace(action, **changes)


class PreparedStatements:
    def __init__(self, dispatcher: Dispatcher, upcoming: Framer) -> None:
        self._upcoming = upcoming
        self.dispatcher = dispatcher
        self.caller = dispatcher.caller
        self.by_name: dict[bytes, Prepared] = {}
        # Parse, Describe and Bind that arrive together, before one Sync, look at the sources only once.
        self._fresh: tuple[Prepared, tuple[int, int]] | None = None

    @property
    def _batch(self) -> tuple[int, int]:
        return self.caller.state.readies, self._upcoming.received

    def forget_named(self) -> None:
        self.by_name = {name: prepared for name, prepared in self.by_name.items() if not name}

    async def parse(self, parse: Parse, written: Action | None) -> None:
        caller = self.caller
        if written is None:
            await caller.exchange([parse.encode()], own=True)
            self.by_name.pop(parse.name, None)
            return
        if isinstance(written, RunCommand) and written.has_own_syntax:
            await caller.exchange([replace(parse, sql=b"").encode()], own=True)
            self.by_name[parse.name] = Prepared(written, written, standard_strings=caller.standard_strings)
            return
        batch = self._batch
        action = await self.dispatcher.ready(written)
        if action.is_rewritten:
            parse = replace(parse, sql=caller.encode(action.statement.padded))
        with locating(action.history.origin):
            types, fields = await caller.describe(parse.name, [parse.encode()], quiet=False)
        prepared = Prepared(written, action, types, fields, self.dispatcher.catalog.outlines(action.sources))
        prepared.standard_strings = caller.standard_strings
        if parse.name and isinstance(action, PushQuery):
            prepared.preparation = await self.dispatcher.runner.analyzer.preparation()
        self.by_name[parse.name] = prepared
        self._fresh = prepared, batch
        self._rest(prepared)

    def _rest(self, prepared: Prepared) -> None:
        """Under another setting the text might give other tokens."""
        if prepared.standard_strings == self.caller.standard_strings:
            prepared.rest()

    async def renew(self, name: bytes, bind: Bind | None, described: bool) -> ReadyAction:
        """Ready a statement for Bind, or for Describe without `bind`. Its columns may change only if `described`."""
        prepared = self.by_name[name]
        await prepared.wake()
        try:
            return await self._renewed(name, prepared, bind, described)
        finally:
            self._rest(prepared)

    async def _renewed(self, name: bytes, prepared: Prepared, bind: Bind | None, described: bool) -> ReadyAction:
        batch = self._batch
        fresh = self._fresh is not None and self._fresh[0] is prepared and self._fresh[1] == batch
        self._fresh = None if bind else (prepared, batch)
        if fresh and not (bind and bind.values and isinstance(prepared.written, RewriteFirst)):
            return prepared.action
        inputs = prepared.action.inputs if isinstance(prepared.action, ForwardAliased) else None
        if await self.dispatcher.alias_cache.holds(inputs):
            await self.dispatcher.transaction.begin_statement(prepared.action.statement)
            return prepared.action
        action = await self.dispatcher.ready(prepared.written, prepared.types, bind)
        outlines = self.dispatcher.catalog.outlines(action.sources)
        if action.statement.text != prepared.action.statement.text or (described and outlines != prepared.outlines):
            with locating(action.history.origin):
                await self._prepare_again(name, prepared, action.statement.padded, described)
            prepared.outlines = outlines
        prepared.action = action
        return action

    async def _prepare_again(self, name: bytes, prepared: Prepared, sql: str, described: bool) -> None:
        """It is tried under another name first, so that a failure leaves the client's statement in place."""
        caller = self.caller
        _, fields = await caller.describe(SCRATCH, caller.parse(SCRATCH, sql, prepared.types))
        if not described and _shape(fields) != _shape(prepared.fields):
            raise BackendError(write_report(kinds.ERROR, _RESULT_CHANGED)[5:], own=False)
        await caller.exchange(caller.parse(name, sql, prepared.types), quiet=True, own=True)
        prepared.fields = fields
        if prepared.preparation:
            prepared.preparation = await self.dispatcher.runner.analyzer.preparation()


def _shape(fields: Sequence[Field]) -> list[tuple[bytes, int, int]]:
    return [(each.name, each.oid, each.typmod) for each in fields]
