"""A `Script` runs a simple Query message, some of whose statements concern pgmoor."""

from collections.abc import Awaitable, Callable
from contextlib import closing, suppress
from functools import partial

from pgmoor.backend.caller import SCRATCH, BackendError, Retreat
from pgmoor.backend.forwarding import prepare_scans
from pgmoor.backend.portals import Send
from pgmoor.backend.transaction import ENDS, control_needing_block
from pgmoor.errors import SqlError
from pgmoor.gateway.actions import Action, ForwardAliased, ReadyAction, RewriteFirst, RunCommand
from pgmoor.gateway.dispatch import Dispatcher
from pgmoor.offloading import offload
from pgmoor.rewrite.rewriter import locating
from pgmoor.sql.statements import Statement
from pgmoor.wire import backend as replies
from pgmoor.wire import kinds
from pgmoor.wire.framing import Message
from pgmoor.wire.frontend import Bind
from pgmoor.wire.state import IDLE, IN_BLOCK, UNKNOWN

_SYNC = Message(kinds.SYNC, b"")
_HIDDEN = kinds.READY + kinds.PARAMETER_STATUS  # the client gets these once, at the script's end
_BEGINS = ("begin", "start")


class Script:
    def __init__(self, dispatcher: Dispatcher, write: Send, report: Callable[[SqlError], Awaitable[None]]) -> None:
        self.dispatcher = dispatcher
        self.caller = dispatcher.caller
        self.backend = dispatcher.caller.backend
        self.write = write
        self.report = report
        self._completion: list[bytes] | None = None  # holds the last statement's CommandComplete until the commit

    async def run(self, actions: list[Action]) -> bool:
        """Return False if the message should be relayed as it is."""
        if len(actions) > 1:
            await self._check_syntax(actions)
            await self.run_all(actions)
            return True
        action = await self.dispatcher.ready(actions[0], simple=True)
        if await self._answer(action):
            self.backend.relay(_SYNC)
            return True
        action = await self.dispatcher.for_table_scan(action)
        if action.is_rewritten:
            await self._forward(action, hiding=b"")
        if isinstance(action, ForwardAliased):  # only now, so that the client does not wait for it
            edits = [edit for each in action.history.passes for edit in each]
            self.dispatcher.alias_cache.remember(actions[0].statement.script, action.inputs, edits)
        return action.is_rewritten

    async def _answer(self, action: ReadyAction) -> bool:
        if isinstance(action, RunCommand):
            with locating(action.history.origin):
                portal = await self.dispatcher.run(action.command, Bind(b"", b""))
        else:
            portal = await self.dispatcher.open(action, None)
        if portal is None:
            await prepare_scans(self.caller, self.dispatcher.catalog, action.sources)
            return False
        with closing(portal.source):
            await self.write(b"" if portal.fields is None else portal.description())
            await portal.execute(0, self._write_result)
        return True

    async def _check_syntax(self, actions: list[Action]) -> None:
        """PostgreSQL runs no part of a malformed script. What it cannot parse as written is left out of the check.

        Parse checks syntax before it refuses a second statement, but that refusal goes to PostgreSQL's log.
        """
        if not self.caller.can_retreat:
            return
        text = await offload(actions[-1].statement.end, partial(_parsable, actions))
        # A function takes a snapshot, and some statements must come before their transaction's first.
        early = self.backend.state.status == IN_BLOCK and actions[0].statement.keys[0] in ("set", "lock", *_BEGINS)
        if not text or (not early and await self._is_well_formed(text)):
            return
        mistake = None
        with suppress(Retreat):
            async with self.caller.attempt():
                try:
                    # The additions make sure that nothing is analyzed, since it may use what the script creates.
                    await self.caller.exchange(self.caller.parse(SCRATCH, text + "END;END"), quiet=True, own=True)
                except BackendError as error:
                    if error.fields.get(b"R") != b"exec_parse_message":
                        mistake = error
                    raise
        if mistake:
            raise mistake

    async def _is_well_formed(self, text: str) -> bool:
        verdict = await self.caller.fetch("SELECT pgmoor.is_well_formed($1)", text, keep=True)
        await self.caller.sync()
        return verdict == [("t",)]

    async def run_all(self, actions: list[Action]) -> None:
        """PostgreSQL runs a script in one transaction, unless it has its own BEGIN or COMMIT. So does this."""
        backend = self.backend
        implicit = backend.state.in_gateway_block
        backend.state.gateway_left_block()
        failed = False
        before = dict(backend.parameters)
        for action in actions:
            statement = action.statement
            first = statement.tokens[0].key
            controls = first in _BEGINS + ENDS or statement.begins("prepare", "transaction")
            if backend.state.status in (IDLE, UNKNOWN) and not controls:
                await self._control("BEGIN")
                implicit = True
            adopts = implicit and first in _BEGINS
            if implicit and _needs_block(statement):
                await self._control("ROLLBACK")  # so that PostgreSQL refuses it in its own words
                implicit = False
            elif implicit and first in ENDS:
                await self.write(replies.NO_TRANSACTION_WARNING)
            implicit = implicit and not controls
            if implicit and action is actions[-1]:  # which is complete only once the commit has succeeded
                self._completion = []
                backend.withhold_completions(self._completion)
            try:
                ready = await self.dispatcher.ready(action, simple=True)
                if not await self._answer(ready):
                    ready = await self.dispatcher.for_table_scan(ready)
                    failed = await self._forward(ready, _HIDDEN + kinds.NOTICE if adopts else _HIDDEN)
                elif backend.state.failed:  # an error that was relayed from a portal of PostgreSQL's
                    failed = True
                    await self.caller.sync()
            except SqlError as error:
                await self.report(error)
                await self.caller.sync()
                failed = True
            finally:
                backend.withhold_completions(None)
            if failed:
                implicit |= adopts  # a BEGIN that fails opens no block
                break
        if implicit and not await self._control("ROLLBACK" if failed else "COMMIT") and not failed:
            await self.write(b"".join(self._completion or ()))
        for name, value in backend.parameters.items():  # as PostgreSQL does, report only the changes that last
            if value != before.get(name):
                await self.write(replies.parameter_status(name, value))
        backend.relay(_SYNC)

    async def _write_result(self, data: bytes) -> None:
        if self._completion is not None and data.startswith(kinds.COMMAND_COMPLETE):
            self._completion.append(data)
        else:
            await self.write(data)

    async def _control(self, sql: str) -> bool:
        """Run a transaction command unseen by the client, and return whether it failed."""
        return await self.caller.forward(sql, _HIDDEN + kinds.COMMAND_COMPLETE, None)

    async def _forward(self, action: Action, hiding: bytes) -> bool:
        statement = action.statement
        return await self.caller.forward(statement.text, hiding, lambda at: action.history.origin(at + statement.start))


def _parsable(actions: list[Action]) -> str:
    """Return the statements that PostgreSQL can parse as written, each in its place."""
    pieces = []
    length = 0
    for action in actions:
        if not action.has_own_syntax and not isinstance(action, RewriteFirst):
            pieces += [" " * (action.statement.start - length), action.statement.text, ";"]
            length = action.statement.end + 1
    return "".join(pieces)


def _needs_block(statement: Statement) -> bool:
    """Say whether it is an error in a script's own transaction, which has no savepoints and cannot be chained."""
    return bool(control_needing_block(statement)) or (statement.keys[0] in ENDS and "to" in statement.keys)
