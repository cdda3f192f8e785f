"""The gateway's side of one client's connection to PostgreSQL.

Mostly it relays, reading just enough to know PostgreSQL's state. The gateway can also wait for the relayed work to
end and then run statements of its own, whose replies the client never sees.
"""

import asyncio
from array import array
from collections import deque
from collections.abc import Callable
from itertools import takewhile
from typing import cast

from pgmoor.errors import SqlError, SqlState
from pgmoor.values.chunks import Rows
from pgmoor.wire import frontend, routine
from pgmoor.wire.backend import CLOSE_COMPLETE, read_report, report, write_report
from pgmoor.wire.framing import PIECE_BYTES, Message, length_at

_BARRIER = frontend.close(frontend.PORTAL, b"pgmoor barrier") + frontend.FLUSH
_BEGINS = (b"BEGIN\0", b"START TRANSACTION\0")
_ENDS = (b"COMMIT\0", b"ROLLBACK\0", b"PREPARE TRANSACTION\0")
_DATA = b"DdV"  # rows, COPY data and a function's result
_NO_TRANSACTION = report(SqlError(SqlState.NO_ACTIVE_SQL_TRANSACTION, "there is no transaction in progress"), "WARNING")
_IN_TRANSACTION = b"25001"
_FORGETS = (b"DISCARD ALL\0", b"DEALLOCATE ALL\0")


class Backend(asyncio.Protocol):
    def __init__(self, client: asyncio.Transport, on_event: Callable[[str], None]) -> None:
        """Events are "idle" (there is no transaction) and "forgot" (all prepared statements are gone)."""
        self.client = client
        self.on_event = on_event
        self.transport: asyncio.Transport
        self.parameters: dict[str, str] = {}
        self.key = b""
        self.pid = 0
        self.status = b"I"  # of the last ReadyForQuery; "T" after an unsynced BEGIN and "?" after an unsynced end
        self.failed = False  # an error since then, so PostgreSQL is skipping to the next Sync
        self.started = False  # the client has bound or run something since then
        self.endings = 0  # how often a transaction has ended, or may have
        self.just_ended = False  # the last command tag was such an ending
        self.in_gateway_block = False  # the client believes this transaction to be implicit
        self.capturing = False
        self.tells_idle = False  # set while the gateway may hold something for the transaction
        self.hiding = b""  # kinds of message that are not relayed
        self.withheld: list[bytes] | None = None  # while it is a list, CommandComplete goes there instead
        self.errors = 0
        self.readies = 0  # ReadyForQuery messages so far
        self.copying = False  # COPY FROM is waiting for the client's data
        self.relocate: Callable[[int], int] | None = None  # maps an error's position to the client's own text
        self.client_paused = False

        self._awaited = 0  # ReadyForQuery messages
        self.unsynced = False
        self._syncs_since_run = 0
        self._closes_sent = self._closes_seen = 0
        self._barrier = False
        self._inbox: deque[Message | Rows] = deque()
        self._changed = asyncio.Event()
        self._pieces: list[bytes] = []
        self._missing = 0
        self._passing = 0  # bytes still to come of a message that is being relayed as it arrives
        self._lost = self._congested = False

    @property
    def major(self) -> int:
        """PostgreSQL's major version."""
        return int("".join(takewhile(str.isdigit, self.parameters["server_version"])))

    @property
    def is_outside_transaction(self) -> bool:
        """Whether no statement of the client's has begun one, as far as PostgreSQL has answered."""
        return self.status == b"I" and not self.started

    @property
    def is_idle(self) -> bool:
        return self.is_outside_transaction and not self._awaited and not self.unsynced

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self.transport = cast(asyncio.Transport, transport)

    def connection_lost(self, exc: Exception | None) -> None:
        self._lost = True
        self._changed.set()
        if not self.capturing:
            self.client.close()

    async def drain(self) -> None:
        await self._until(lambda: not self._congested)

    def pause_writing(self) -> None:
        self._congested = True
        if not self.client.is_closing():
            self.client.pause_reading()

    def resume_writing(self) -> None:
        self._congested = False
        self._changed.set()
        if not self.client.is_closing():
            self.client.resume_reading()

    def throttle(self) -> None:
        """Stop reading while relaying to a client that is behind."""
        if not self.transport.is_closing():
            (
                self.transport.pause_reading
                if self.client_paused and not self.capturing
                else self.transport.resume_reading
            )()

    def write(self, data: bytes) -> None:
        if not self.transport.is_closing():
            self.transport.write(data)

    def note(self, kind: bytes) -> None:
        """Account for a message of the client's that is being relayed."""
        if kind == b"S" or kind == b"Q" or kind == b"F":
            self.note_request(self._syncs_since_run + 1 if kind == b"S" else 0)
        elif kind == b"c" or kind == b"f":  # during COPY FROM, PostgreSQL ignored these
            self._awaited = max(self._awaited - self._syncs_since_run, 0)
            self.unsynced |= self._syncs_since_run > 0
            self._syncs_since_run = 0
        elif kind != b"d":
            self.unsynced = True
            self._closes_sent += kind == b"C"
            if kind == b"B" or kind == b"E":
                self.started = True
                self._syncs_since_run = 0

    def note_request(self, syncs_since_run: int) -> None:
        """Account for relayed messages, of which only the last asks for a ReadyForQuery."""
        self._awaited += 1
        self._syncs_since_run = syncs_since_run
        self.unsynced = self.started = False
        self._closes_sent = 0

    def relay(self, message: Message) -> None:
        self.note(message.kind)
        self.write(message.encode())

    async def relay_and_settle(self, message: Message, hiding: bytes, relocate: Callable[[int], int] | None) -> bool:
        """Relay a message and its answer, but for the kinds of message in `hiding`. Says whether it failed."""
        self.hiding, self.relocate, errors = hiding, relocate, self.errors
        try:
            self.relay(message)
            await self.settle()
        finally:
            self.hiding, self.relocate = b"", None
        return self.errors > errors

    async def settle(self) -> None:
        """Wait until PostgreSQL has answered all that was relayed, or has failed and will not."""
        await self._until(lambda: not self._awaited)
        if self.unsynced and not self.failed:
            self._barrier = True
            self.write(_BARRIER)
            await self._until(lambda: not self._barrier or self.failed)
        self._barrier = self.unsynced = False

    async def receive(self) -> Message | Rows:
        """The next captured message, or run of DataRow messages."""
        await self._until(lambda: bool(self._inbox))
        return self._inbox.popleft()

    async def _until(self, condition: Callable[[], bool]) -> None:
        while not condition():
            if self._lost:
                raise SqlError(SqlState.CONNECTION_FAILURE, "PostgreSQL closed the connection", "Connect again.")
            self._changed.clear()
            await self._changed.wait()

    def data_received(self, data: bytes) -> None:
        if self._passing:
            passed, data = data[: self._passing], data[self._passing :]
            self._passing -= len(passed)
            self._send(passed)
        followed = self._pieces or self.capturing or self.hiding or self.withheld is not None
        if not followed and len(data) <= routine.LONGEST_REPLY and routine.is_reply(data):
            self._ready(data[-1:])
            self._send(data)
            return self._changed.set()
        if self._pieces:
            self._pieces.append(data)
            self._missing -= len(data)
            if self._missing > 0:
                return
            data, self._pieces = b"".join(self._pieces), []
        size = len(data)
        position = unsent = 0
        end = 5
        while position + 5 <= size and (end := position + 1 + length_at(data, position + 1)[0]) <= size:
            kind = data[position]
            if self.capturing:
                end = unsent = self._capture(data, position, end)
            elif kind != 68 and kind != 100:  # neither DataRow nor CopyData
                replacement = self._observe(kind, data[position + 5 : end])
                if replacement is not None or kind in self.hiding:
                    self._send(data[unsent:position] + (b"" if kind in self.hiding else replacement or b""))
                    unsent = end
            position = end
        if position + 5 <= size and end - position > PIECE_BYTES and data[position] in _DATA and not self.capturing:
            self._passing, position = end - size, size
        if position > unsent:
            self._send(data[unsent:position])
        if position < size:
            self._pieces, self._missing = [data[position:]], end - size
        self._changed.set()

    def _send(self, data: bytes) -> None:
        if not self.client.is_closing():
            self.client.write(data)

    def _capture(self, data: bytes, start: int, end: int) -> int:
        kind = data[start]
        if kind == 68:
            ends, size = array("i", [end - start]), len(data)
            while end + 5 <= size and data[end] == 68 and (after := end + 1 + length_at(data, end + 1)[0]) <= size:
                ends.append((end := after) - start)
            self._inbox.append(Rows(data[start:end], len(ends), ends.tobytes()))
            return end
        message = Message(bytes([kind]), data[start + 5 : end])
        if message.kind in b"SKZE":
            self._observe(kind, message.body)
        if message.kind in b"SA" and self.key:  # until the key comes, the login relays them in their turn
            self._send(data[start:end])
        else:
            self._inbox.append(message)
        return end

    def _ready(self, status: bytes) -> None:
        self.status, self.failed, self._closes_seen, self.copying = status, False, 0, False
        if status == b"I":
            self.endings += 1
        if not self.capturing:
            self.readies += 1
            self._awaited -= self._awaited > 0
            if status == b"I" and self.tells_idle:
                self.on_event("idle")

    def _observe(self, kind: int, body: bytes) -> bytes | None:
        """Follows PostgreSQL's state. Gives what to relay in the message's place, if not itself."""
        if kind == 90:  # ReadyForQuery
            self._ready(body)
        elif kind == 71:  # CopyInResponse
            self.copying = True
        elif kind == 67:  # CommandComplete
            self.just_ended = body in _ENDS
            if body in _BEGINS:
                self.status, self.in_gateway_block = b"T", False
            elif self.just_ended:
                self.status = b"?"  # it may have been AND CHAIN, or TO SAVEPOINT
                self.endings += 1
                if self.in_gateway_block:
                    self.in_gateway_block = False
                    return _NO_TRANSACTION + Message(b"C", body).encode()
            elif body in _FORGETS:
                self.on_event("forgot")
            if self.withheld is not None:
                self.withheld.append(Message(b"C", body).encode())
                return b""
        elif kind == CLOSE_COMPLETE[0]:
            self._closes_seen += 1
            if self._barrier and self._closes_seen > self._closes_sent:
                self._barrier = False
                self._closes_seen -= 1
                return b""
        elif kind == 69 or kind == 78:  # ErrorResponse, NoticeResponse
            self.failed |= kind == 69
            self.errors += kind == 69
            if self.in_gateway_block and kind == 78 and read_report(body).get(b"C") == _IN_TRANSACTION:
                return b""  # the client's own BEGIN takes the block over
            if self.relocate and b"P" in (fields := read_report(body)):
                return write_report(bytes([kind]), fields | {b"P": b"%d" % self.relocate(int(fields[b"P"]))})
        elif kind == 83:  # ParameterStatus
            name, value, _ = body.decode(errors="replace").split("\0")
            self.parameters[name] = value
        elif kind == 75:  # BackendKeyData
            self.key, self.pid = body, int.from_bytes(body[:4])
        return None
