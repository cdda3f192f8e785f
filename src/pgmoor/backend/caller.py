"""A `Caller` runs the gateway's own statements on the client's connection, in its transaction and with its rights.

They use the extended protocol without Sync, so that an implicit transaction goes on, and named statements and portals,
so that the client's unnamed ones survive.
"""

import asyncio
from collections.abc import AsyncIterator, Callable, Iterator, Mapping, Sequence
from contextlib import asynccontextmanager, contextmanager, suppress
from dataclasses import dataclass, field

from pgmoor.backend.relay import Backend
from pgmoor.caching import remembered
from pgmoor.errors import SqlError, SqlState
from pgmoor.sql.quoting import pg_literal
from pgmoor.values import encodings
from pgmoor.values.chunks import Rows
from pgmoor.wire import backend as replies
from pgmoor.wire import frontend, kinds
from pgmoor.wire.backend import Field
from pgmoor.wire.framing import Body, Message
from pgmoor.wire.frontend import PORTAL, STATEMENT, Bind, Execute, Parse
from pgmoor.wire.state import IN_BLOCK

Sink = Callable[[Rows], object]

SCRATCH = b"pgmoor"
# One of these ends the reply to each message.
_ANSWERS = kinds.PARSE_COMPLETE + kinds.BIND_COMPLETE + kinds.CLOSE_COMPLETE + kinds.ROW_DESCRIPTION + kinds.NO_DATA
_ANSWERS += kinds.COMMAND_COMPLETE + kinds.EMPTY_QUERY + kinds.PORTAL_SUSPENDED
# Trying again would only hide these, or wait as long again: a cancel, a timeout, a deadlock, a serialization failure.
_FINAL = ("57", "40", "55P03", "08")


class BackendError(SqlError):
    """PostgreSQL raised this error. It has aborted the transaction, and skips messages until the next Sync."""

    def __init__(self, body: bytes, own: bool) -> None:
        self.own = own  # raised by the client's own text, so its position means something to the client
        self.fields = replies.read_report(body)
        text = {code: value.decode(errors="replace") for code, value in self.fields.items()}
        super().__init__(text.get(b"C", ""), text.get(b"M", ""), text.get(b"H"), text.get(b"D"))


class Retreat(Exception):
    """A way of running the statement has failed and left no trace, so another may be tried."""


class Untranslatable(SqlError, Retreat):
    """A statement of the gateway's needs a character that the client's encoding lacks."""


@dataclass
class Replies:
    messages: list[Message] = field(default_factory=list)
    rows: list[Rows] = field(default_factory=list)

    def body(self, kind: bytes) -> bytes | None:
        return next((message.body for message in self.messages if message.kind == kind), None)


def _run_alone(statement: bytes, value: bytes) -> bytes:
    return Bind(SCRATCH, statement, (), (value,)).encode() + Execute(SCRATCH).encode() + frontend.SYNC


_alone = remembered(_run_alone, 1024, lambda _, value: 2 * len(value) + 512)


class Caller:
    def __init__(self, backend: Backend, send: Callable[[bytes], None]) -> None:
        self.backend = backend
        self.state = backend.state
        self.send = send
        self.aside = asyncio.Lock()  # for tasks that use the connection while the session's own task waits
        self._prepared: dict[str, bytes] = {}
        self._closing: list[bytes] = []
        self._unsynced = False  # it may have executed something since the last Sync

    @property
    def pid(self) -> int:
        return self.backend.pid

    @property
    def encoding(self) -> str:
        return self.backend.parameters.get("client_encoding", "UTF8")

    @property
    def codec(self) -> str:
        return encodings.codec(self.encoding)

    @property
    def standard_strings(self) -> bool:
        return self.backend.standard_strings

    def encode(self, text: str) -> bytes:
        try:
            return text.encode(self.codec, "surrogateescape")
        except UnicodeEncodeError as error:
            self.forget()  # the messages made so far, which may prepare a statement, will not be sent
            message = f'character U+{ord(text[error.start]):04X} has no equivalent in encoding "{self.encoding}"'
            raise Untranslatable("22P05", message, "SET client_encoding = UTF8.") from None

    def decode(self, data: bytes) -> str:
        return data.decode(self.codec, "surrogateescape")

    def notice(self, message: str) -> None:
        self.send(replies.report(SqlError(SqlState.SUCCESSFUL_COMPLETION, message), "NOTICE", self.codec))

    def forget(self) -> None:
        self._prepared.clear()

    def discard(self, name: bytes) -> None:
        """Close the statement and the portal of this name, along with the next exchange."""
        self._closing += [frontend.close(PORTAL, name), frontend.close(STATEMENT, name)]

    @contextmanager
    def _capturing(self) -> Iterator[None]:
        self.backend.capture(True)
        try:
            yield
        finally:
            self.backend.capture(False)

    async def exchange(
        self, messages: Sequence[bytes], sink: Sink | None = None, quiet: bool = False, own: bool = False
    ) -> Replies:
        """Send messages and await the replies. Notices go to the client unless `quiet`, and rows to `sink` if given."""
        messages = [*self._closing, *messages]
        self._closing = []
        answer = Replies()
        sink = sink or answer.rows.append
        pending = len(messages)
        self._unsynced |= any(message.startswith(kinds.EXECUTE) for message in messages)
        with self._capturing():
            self.backend.write(b"".join([*messages, frontend.FLUSH]))
            while pending:
                reply = await self.backend.receive()
                if isinstance(reply, Rows):
                    sink(reply)
                elif reply.kind == kinds.ERROR:
                    self.forget()  # some of this batch's statements may not have been prepared
                    raise BackendError(reply.body, own)
                elif reply.kind == kinds.NOTICE and not quiet:
                    self.send(reply.encode())
                else:
                    answer.messages.append(reply)
                    if reply.kind in _ANSWERS:
                        pending -= 1
        return answer

    def parse(self, name: bytes, sql: str, types: tuple[int, ...] = ()) -> list[bytes]:
        return [frontend.close(STATEMENT, name), Parse(name, self.encode(sql), types).encode()]

    def execute(self, bind: Bind) -> list[bytes]:
        return [bind.encode(), Execute(bind.portal).encode(), frontend.close(PORTAL, bind.portal)]

    def call(self, sql: str, *params: str | None, keep: bool = False) -> list[bytes]:
        """Return the messages that run a statement. With `keep` it is prepared once for the session."""
        name = self._prepared.get(sql)
        messages = []
        if name is None:
            name = self._prepared.setdefault(sql, b"pgmoor %d" % len(self._prepared)) if keep else SCRATCH
            messages = self.parse(name, sql)
        values = tuple(None if param is None else self.encode(param) for param in params)
        return [*messages, frontend.close(PORTAL, SCRATCH), *self.execute(Bind(SCRATCH, name, (), values))]

    def setting(self, settings: Mapping[str, str]) -> list[bytes]:
        """Return the messages that apply settings until the transaction ends. They yield one row of no columns."""
        pairs = settings.items()
        calls = ", ".join(f"pg_catalog.set_config('{name}', {pg_literal(value)}, true)" for name, value in pairs)
        return self.call(f"SELECT WHERE pg_catalog.num_nulls({calls}) OPERATOR(pg_catalog.=) 1", keep=True)

    def values(self, answer: Replies) -> list[tuple[str | None, ...]]:
        table = []
        for rows in answer.rows:
            body = Body(rows.data)
            for _ in range(rows.count):
                body.take(5)
                table.append(tuple(None if value is None else self.decode(value) for value in body.values()))
        return table

    async def fetch(self, sql: str, *params: str | None, keep: bool = False) -> list[tuple[str | None, ...]]:
        return self.values(await self.exchange(self.call(sql, *params, keep=keep)))

    async def look_up(self, sql: str, param: str) -> list[tuple[str | None, ...]]:
        """Fetch with a kept statement. Outside a transaction it brings its own Sync, which spares `step_aside`."""
        name = self._prepared.get(sql)
        if name is None or not self.state.is_outside_transaction or self.state.failed or self._unsynced:
            return await self.fetch(sql, param, keep=True)
        answer = Replies()
        failure = None
        with self._capturing():
            self.backend.write(_alone(name, self.encode(param)))
            while True:
                reply = await self.backend.receive()
                if isinstance(reply, Rows):
                    answer.rows.append(reply)
                elif reply.kind == kinds.ERROR:
                    failure = BackendError(reply.body, own=False)
                elif reply.kind == kinds.READY:
                    break
        if failure:
            self.forget()
            raise failure
        return self.values(answer)

    async def describe(
        self, name: bytes, first: Sequence[bytes] = (), quiet: bool = True
    ) -> tuple[tuple[int, ...], tuple[Field, ...]]:
        """Return a prepared statement's parameter types and result columns."""
        answer = await self.exchange([*first, frontend.describe(STATEMENT, name)], quiet=quiet, own=True)
        fields = replies.read_row_description(answer.body(kinds.ROW_DESCRIPTION) or b"\0\0")
        return Body(answer.body(kinds.PARAMETER_DESCRIPTION) or b"\0\0").numbers(4), fields

    async def sync(self) -> None:
        """End an implicit transaction, or the skipping after an error, without telling the client."""
        self._unsynced = False
        self.state.gateway_synced()
        with self._capturing():
            self.backend.write(frontend.SYNC)
            reply = await self.backend.receive()
            while isinstance(reply, Rows) or reply.kind != kinds.READY:
                reply = await self.backend.receive()

    async def step_aside(self) -> None:
        """End the implicit transaction before relaying, if only the gateway's own statements are in it.

        PostgreSQL would take the client's statement for part of a pipeline, where VACUUM is refused and, from version
        18, a simple Query does not commit. In a block, a discarded portal would keep its tables from being altered.
        """
        if self._unsynced and self.state.is_outside_transaction:
            await self.sync()
        elif self._closing and self.state.status == IN_BLOCK and not self.state.failed:
            await self.exchange([])

    async def forward(self, sql: str, hiding: bytes, relocate: Callable[[int], int] | None) -> bool:
        """Relay this text as the client's own Query, and wait for the answer. Return whether it failed."""
        await self.step_aside()
        return await self.backend.relay_and_settle(Message(kinds.QUERY, self.encode(sql) + b"\0"), hiding, relocate)

    async def fail(self, error: SqlError) -> SqlError:
        """Abort the transaction as the error would have if it were PostgreSQL's. Return the error to report."""
        if not self.state.failed:
            try:
                await self.fetch("SELECT pgmoor.fail($1, $2)", error.sqlstate, error.message.replace("\0", ""))
            except BackendError as raised:
                return raised if raised.sqlstate == SqlState.IN_FAILED_SQL_TRANSACTION else error
        return error

    @property
    def can_retreat(self) -> bool:
        """A failure cannot be undone after other statements of an implicit transaction, which has no savepoints."""
        return self.state.status == IN_BLOCK or self.state.is_outside_transaction

    @asynccontextmanager
    async def attempt(self) -> AsyncIterator[None]:
        """Turn PostgreSQL's errors into Retreat, and undo them. This is only for when `can_retreat`."""
        in_block = self.state.status == IN_BLOCK
        if in_block:
            await self.exchange(self.call("SAVEPOINT pgmoor", keep=True))
        try:
            yield
        except BackendError as error:
            if error.sqlstate.startswith(_FINAL):
                raise
            await self.sync()
            if in_block:
                await self.exchange(self.call("ROLLBACK TO pgmoor", keep=True))
                self.state.gateway_restored_savepoint()
            raise Retreat(error.message) from error
        finally:
            if in_block and not self.state.failed and not self.backend.client.is_closing():
                with suppress(BackendError):
                    await self.exchange(self.call("RELEASE pgmoor", keep=True))
