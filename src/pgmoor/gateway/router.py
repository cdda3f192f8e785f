"""A `Router` decides, for each message of a client's, between relaying it and answering it.

PostgreSQL prepares every statement that it can parse, so descriptions and errors are its own. The gateway steps in at
Bind, which is when a query takes its snapshot.
"""

from contextlib import ExitStack

from pgmoor.backend.caller import SCRATCH, BackendError
from pgmoor.backend.forwarding import prepare_scans
from pgmoor.backend.portals import Portal, Send
from pgmoor.commands.base import Command
from pgmoor.errors import SqlError, SqlState
from pgmoor.gateway import fetch_move
from pgmoor.gateway.actions import ReadyAction, RunCommand
from pgmoor.gateway.batches import MAY_END_TRANSACTION, Batches
from pgmoor.gateway.dispatch import PLANNED, Dispatcher
from pgmoor.gateway.prepared import PreparedStatements
from pgmoor.gateway.script import Script
from pgmoor.rewrite.rewriter import EditHistory
from pgmoor.sql.edits import apply
from pgmoor.sql.statements import split
from pgmoor.wire import backend as replies
from pgmoor.wire import kinds, routine
from pgmoor.wire.framing import Body, Framer, Message, MessagePart, length_at
from pgmoor.wire.frontend import PORTAL, STATEMENT, Bind, Execute, Parse, close, describe
from pgmoor.wire.state import ABORTED

_LONGEST_MOVE = 8 << 10
_QUERY = ord(kinds.QUERY)  # the fast path compares numbers
_PARSE = ord(kinds.PARSE)
_ON_PORTALS = kinds.BIND + kinds.EXECUTE + kinds.DESCRIBE + kinds.CLOSE
# PostgreSQL holds this under the name of each portal that the gateway serves, and so decides how long the portal lives.
_STAND_IN = "SELECT pgmoor.fail('0A000', 'cannot FETCH or MOVE this way in a pushed-down portal; use DECLARE instead')"


class Router:
    def __init__(self, dispatcher: Dispatcher, write: Send, upcoming: Framer) -> None:
        self.dispatcher = dispatcher
        self.caller = dispatcher.caller
        self.backend = dispatcher.caller.backend
        self.state = dispatcher.caller.state
        self.write = write
        self.upcoming = upcoming  # the client's later messages
        self.prepared = PreparedStatements(dispatcher, upcoming)
        self.transaction = dispatcher.transaction
        self.batches = Batches(self.transaction)
        self.portals = self.transaction.portals
        self.commands: dict[bytes, tuple[Command, Bind]] = {}  # portals that run at Execute
        self.histories: dict[bytes, EditHistory] = {}  # of PostgreSQL's portals for rewritten statements

    def pass_on(self, data: bytes) -> bool:
        """Relay these bytes if they are one routine request, none of whose messages `wants` would pick."""
        if len(data) < 5 or self.transaction.is_followed:
            return False
        kind = data[0]
        end = 1 + length_at(data, 1)[0]
        if kind == _QUERY:
            if end != len(data) or self._wants_query(data[5:]):
                return False
        elif self.portals or self.commands or self.histories or self.prepared.by_name:
            return False
        elif kind == _PARSE:
            if not (5 < end < len(data) and routine.is_run(data, end)) or self.dispatcher.concern(data[5:end]):
                return False
            self.batches.note_parse(data[5:end])
        elif not routine.is_run(data):
            return False
        self.state.sent_request(0 if kind == _QUERY else 1)
        self.backend.write(data)
        return True

    def _wants_query(self, body: bytes) -> bool:
        # After an error in unsynced messages PostgreSQL skips even this, and sends no ReadyForQuery for it.
        return self.state.unsynced or bool(self.portals) or self.dispatcher.concern(body)

    def wants(self, message: Message) -> bool:
        if isinstance(message, MessagePart):
            return False
        if self.batches.stops_at(message):
            return True
        return (self.state.in_gateway_block and message.kind in MAY_END_TRANSACTION) or self.needs(message)

    def needs(self, message: Message) -> bool:
        """Say whether the message must be read whole, however long it is."""
        kind, body = message
        if kind == kinds.QUERY:
            return self._wants_query(body)
        if kind == kinds.PARSE:
            name, _, rest = body.partition(b"\0")
            return name in self.prepared.by_name or self.dispatcher.concern(rest[: rest.find(b"\0")])
        if kind not in _ON_PORTALS:
            return False
        if self.portals or self.commands or self.histories:
            return True
        if not self.prepared.by_name or kind == kinds.EXECUTE:
            return False
        if kind == kinds.BIND:
            return b"".join(body.split(b"\0", 2)[1:2]) in self.prepared.by_name
        return body[:1] == STATEMENT and body[1:-1] in self.prepared.by_name

    def end_transaction(self) -> None:
        self.transaction.close_portals()
        self.commands.clear()
        self.histories.clear()

    async def handle(self, message: Message) -> None:
        await self.backend.settle()
        if self.state.failed and message.kind != kinds.SYNC:  # PostgreSQL would skip it too, but might log it
            return
        if message.kind in MAY_END_TRANSACTION:
            await self._sync(message)
            return
        handlers = {
            kinds.QUERY: self._query,
            kinds.PARSE: self._parse,
            kinds.BIND: self._bind,
            kinds.EXECUTE: self._execute,
        }
        handler = handlers.get(message.kind)
        try:
            answered = await (handler(message.body) if handler else self._describe_or_close(message))
        except SqlError as error:
            await self.report(error)
            if message.kind == kinds.QUERY:
                await self._sync(Message(kinds.SYNC, b""))
        else:
            if not answered:
                await self.caller.step_aside()
                self.backend.relay(message)

    async def _sync(self, message: Message) -> None:
        """Relay a message that ends an implicit transaction, for which the gateway may have begun a block."""
        if self.state.in_gateway_block:
            try:
                await self.transaction.end_block()
            except SqlError as error:
                await self.report(error)
        self.backend.relay(message)

    async def report(self, error: SqlError) -> None:
        error = await self.caller.fail(error)
        if isinstance(error, BackendError):
            # Unless the error is in the client's own text, its position would point into a statement of the gateway's.
            fields = {code: value for code, value in error.fields.items() if error.own or code != b"P"}
            await self.write(replies.write_report(kinds.ERROR, fields))
        else:
            await self.write(replies.report(error, codec=self.caller.codec))

    def _close(self, name: bytes) -> None:
        self.commands.pop(name, None)
        self.histories.pop(name, None)
        self.transaction.close_portal(name)

    def _stand_in(self, name: bytes) -> list[bytes]:
        return [*self.caller.parse(SCRATCH, _STAND_IN), Bind(name, SCRATCH).encode()]

    async def _require_alive(self, name: bytes) -> None:
        """CLOSE, ROLLBACK TO and the like end a portal with no word to the gateway."""
        if name and (name in self.portals or name in self.commands):
            await self.caller.exchange([describe(PORTAL, name)])

    async def _query(self, body: bytes) -> bool:
        self._close(b"")
        sql = self.caller.decode(body[:-1])
        if self.state.in_gateway_block:
            return await self._query_in_block(body)
        if self.portals and await self._move(sql):
            return True
        if (edits := await self.dispatcher.alias_cache.recall(sql)) is not None:
            await self.transaction.begin_statement(None)
            await self.caller.forward(apply(sql, edits), b"", EditHistory((edits,)).origin)
            return True
        actions = await self.dispatcher.read(body[:-1])
        # Each statement of a script needs its own turn while there are pins.
        if all(action.is_plain for action in actions) and not (len(actions) > 1 and self.transaction.holds_pins):
            await self.transaction.begin_statement(actions[0].statement if actions else None)
            return False
        return await Script(self.dispatcher, self.write, self.report).run(actions)

    async def _query_in_block(self, body: bytes) -> bool:
        """A Query in place of the pipeline's Sync is the last part of its transaction."""
        if actions := await self.dispatcher.read(body[:-1]):
            await Script(self.dispatcher, self.write, self.report).run_all(actions)
        else:
            await self._sync(Message(kinds.QUERY, body))
        return True

    async def _move(self, sql: str) -> bool:
        """Answer a lone FETCH or MOVE on one of the gateway's portals."""
        statements = split(sql, self.caller.standard_strings) if len(sql) <= _LONGEST_MOVE else ()
        if len(statements) != 1 or self.state.status == ABORTED:
            return False
        if not (move := fetch_move.parse(statements[0])):
            return False
        name = self.caller.encode(move.portal)
        portal = self.portals.get(name)
        if portal is None or not move.suits(portal):
            return False
        await self._require_alive(name)
        self.transaction.resume(name)
        await move.run(portal, self.write)
        self.backend.relay(Message(kinds.SYNC, b""))
        return True

    async def _parse(self, body: bytes) -> bool:
        parse = Parse.decode(body)
        if not parse.name:
            self.prepared.by_name.pop(b"", None)
        actions = await self.dispatcher.read(parse.sql)
        if len(actions) > 1 and any(action.has_own_syntax for action in actions):
            raise SqlError(SqlState.SYNTAX_ERROR, "cannot insert multiple commands into a prepared statement")
        action = actions[0] if len(actions) == 1 else None
        if action and action.is_plain and not self.transaction.follows(action.statement):
            action = None
        await self.prepared.parse(parse, action)
        await self.write(replies.PARSE_COMPLETE)
        return True

    async def _bind(self, body: bytes) -> bool:
        bind = Bind.decode(body)
        if bind.portal and (bind.portal in self.portals or bind.portal in self.commands):
            await self.caller.exchange([*self._stand_in(bind.portal), close(PORTAL, bind.portal)])  # fails if it lives
        self._close(bind.portal)
        if bind.statement not in self.prepared.by_name:
            await self.transaction.begin_statement(None)
            self._before_forwarding(bind)
            return False
        described = self.upcoming.buffer.startswith(describe(PORTAL, bind.portal))
        action = await self.prepared.renew(bind.statement, bind, described)
        if action.sources or (self.transaction.holds_pins and action.statement.keys[0] in ("fetch", "move")):
            self.transaction.keep_pins(bind.portal)
        if isinstance(action, RunCommand):
            await self.caller.exchange([bind.encode()], own=True)
            self.commands[bind.portal] = action.command, bind
        else:
            if (portal := await self._open(action, bind)) is None:
                self._before_forwarding(bind)
                await prepare_scans(self.caller, self.dispatcher.catalog, action.sources)
                # A utility statement is analysed only when it runs. COPY may wait for the client, so is not awaited.
                if action.is_rewritten and action.statement.keys[0] not in ("copy", *PLANNED):
                    self.histories[bind.portal] = action.history
                return False
            with ExitStack() as undo:
                undo.callback(portal.source.close)
                if bind.portal:
                    await self.caller.exchange(self._stand_in(bind.portal))
                undo.pop_all()
            self.portals[bind.portal] = portal
        self.state.gateway_bound()
        await self.write(replies.BIND_COMPLETE)
        return True

    async def _open(self, action: ReadyAction, bind: Bind) -> Portal | None:
        """A procedure cannot commit in a block. Up to version 17 it can in a pipeline, which then must get none."""
        at_stake = action.sources and self.transaction.needs_block and self.backend.major < 18
        if at_stake and await self.batches.has_procedure_ahead(self.upcoming):
            return None
        return await self.dispatcher.open(action, bind, self.prepared.by_name[bind.statement].preparation)

    def _before_forwarding(self, bind: Bind) -> None:
        if self.batches.is_procedure(bind.statement):
            self.transaction.may_end_unseen()

    async def _execute(self, body: bytes) -> bool:
        execute = Execute.decode(body)
        self.transaction.resume(execute.portal)
        if history := self.histories.pop(execute.portal, None):
            await self.backend.relay_and_settle(Message(kinds.EXECUTE, body), b"", history.origin)
            return True
        await self._require_alive(execute.portal)
        if execute.portal in self.commands:
            result = await self.dispatcher.run(*self.commands.pop(execute.portal))
            if result:
                self.portals[execute.portal] = result
        if (portal := self.portals.get(execute.portal)) is None:
            return False
        if self.state.status == ABORTED:
            raise SqlError(SqlState.IN_FAILED_SQL_TRANSACTION, "current transaction is aborted")
        await portal.execute(execute.max_rows, self.write)
        return True

    async def _describe_or_close(self, message: Message) -> bool:
        body = Body(message.body)
        target = body.take(1)
        name = body.string()
        if message.kind == kinds.CLOSE:
            if target == PORTAL:
                self._close(name)
            else:
                self.prepared.by_name.pop(name, None)
            return False
        if target == PORTAL and name in self.portals:
            await self._require_alive(name)
            await self.write(self.portals[name].description())
            return True
        command, bind = self.commands.get(name, (None, None)) if target == PORTAL else (None, None)
        if target == STATEMENT and name in self.prepared.by_name:
            action = await self.prepared.renew(name, None, described=True)
            command = action.command if isinstance(action, RunCommand) else None
        if not command or not command.columns:
            return False
        fields = replies.formatted(self.dispatcher.fields(command), bind.result_formats if bind else ())
        parameters = b"" if bind else Message(kinds.PARAMETER_DESCRIPTION, b"\0\0").encode()
        await self.write(parameters + replies.row_description(fields))
        return True
