"""A `Backend` is the gateway's side of one client's connection to PostgreSQL.

Mostly it relays, reading just enough to know PostgreSQL's state. The gateway can also wait for the relayed work to
end and then run statements of its own, whose replies are captured, so that the client never sees them.
"""

import asyncio
from array import array
from collections import deque
from collections.abc import Callable
from itertools import takewhile
from typing import Literal, cast

from pgmoor.errors import SqlError, SqlState
from pgmoor.values.chunks import Rows
from pgmoor.wire import frontend, kinds, routine
from pgmoor.wire.backend import NO_TRANSACTION_WARNING, read_report, write_report
from pgmoor.wire.framing import PIECE_BYTES, Message, length_at
from pgmoor.wire.state import IDLE, TRANSITIONS, ProtocolState

# "idle" means that there is no transaction, and "forgot" that all prepared statements are gone.
BackendEvent = Literal["idle", "forgot"]

_BARRIER = frontend.close(frontend.PORTAL, b"pgmoor barrier") + frontend.FLUSH
_BYTES_IN_A_TURN = 128 << 10  # after a full read, the loop would read megabytes more before it looked at another socket
_IN_TRANSACTION = b"25001"
_FORGETS = (b"DISCARD ALL\0", b"DEALLOCATE ALL\0")
_DATA_ROW = ord(kinds.DATA_ROW)  # the loops over rows compare numbers, which is faster
_COPY_DATA = ord(kinds.COPY_DATA)
_DATA = kinds.DATA_ROW + kinds.COPY_DATA + kinds.FUNCTION_RESULT
_OBSERVED_IN_CAPTURE = kinds.PARAMETER_STATUS + kinds.BACKEND_KEY_DATA + kinds.READY + kinds.ERROR
_OBSERVED = {*_OBSERVED_IN_CAPTURE, *kinds.COMMAND_COMPLETE, *kinds.CLOSE_COMPLETE, *kinds.NOTICE}
_OBSERVED.update(ord(kind) for _, kind in TRANSITIONS)


class Backend(asyncio.Protocol):
    def __init__(self, client: asyncio.Transport, on_event: Callable[[BackendEvent], None]) -> None:
        self.client = client
        self.transport: asyncio.Transport
        self.state = ProtocolState()
        self.parameters: dict[str, str] = {}
        self.key = b""
        self.pid = 0
        self.capturing = False
        self.completions = 0  # CommandComplete messages that were relayed, but for those of routine replies
        self._timed_out = False  # the gateway has cancelled a statement, whose error has yet to come
        self._deferred: list[bytes] | None = None
        self._on_event = on_event
        self._reports_idle = False
        self._hiding = b""  # kinds of message that are not relayed
        self._withheld: list[bytes] | None = None
        self._relocate: Callable[[int], int] | None = None  # maps an error's position to the client's own text
        self._inbox: deque[Message | Rows] = deque()
        self._changed = asyncio.Event()
        self._pieces: list[bytes] = []
        self._missing = 0
        self._streaming = 0  # bytes still to come of a message that is being relayed as it arrives
        self._lost = self._congested = self._client_paused = False

    @property
    def major(self) -> int:
        return int("".join(takewhile(str.isdigit, self.parameters["server_version"])))

    @property
    def standard_strings(self) -> bool:
        return self.parameters.get("standard_conforming_strings") != "off"

    @property
    def is_congested(self) -> bool:
        return self._congested

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self.transport = cast(asyncio.Transport, transport)

    def connection_lost(self, exc: Exception | None) -> None:
        self._lost = True
        self._changed.set()
        if not self.capturing:
            self.client.close()

    async def drain(self) -> None:
        await self._until(lambda: not self._congested and not self.is_timing_out)

    def pause_writing(self) -> None:
        self._congested = True
        if not self.client.is_closing():
            self.client.pause_reading()

    def resume_writing(self) -> None:
        self._congested = False
        self._changed.set()
        if not self.client.is_closing():
            self.client.resume_reading()

    def throttle(self, client_paused: bool) -> None:
        """Stop reading while relaying to a client that is behind."""
        self._client_paused = client_paused
        if self.transport.is_closing():
            return
        if client_paused and not self.capturing:
            self.transport.pause_reading()
        else:
            self.transport.resume_reading()

    def capture(self, on: bool) -> None:
        """Keep PostgreSQL's messages for `receive`, or go back to relaying them."""
        self.capturing = on
        self.throttle(self._client_paused)

    def report_idle(self, on: bool) -> None:
        """Turn the "idle" event on or off. It is needed while the gateway may hold something for the transaction."""
        self._reports_idle = on

    def withhold_completions(self, into: list[bytes] | None) -> None:
        """Put CommandComplete messages in this list and not to the client, until the list is None again."""
        self._withheld = into

    def found_real_pid(self, pid: int) -> None:
        self.pid = pid

    def write(self, data: bytes) -> None:
        if self._deferred is not None:
            self._deferred.append(data)
        elif not self.transport.is_closing():
            self.transport.write(data)

    @property
    def is_timing_out(self) -> bool:
        return self._deferred is not None

    def begin_timeout(self) -> None:
        """The gateway is about to cancel the statement. Nothing more is sent meanwhile, which that could hit."""
        self._timed_out = True
        self._deferred = []

    def end_timeout(self) -> None:
        deferred, self._deferred = self._deferred or [], None
        self.write(b"".join(deferred))
        self._changed.set()

    def expect_own_cancel(self) -> None:
        """The client has asked for a cancel, so the next one is not a timeout."""
        self._timed_out = False

    def _worded(self, body: bytes) -> bytes | None:
        """Return an error in the words of a timeout, if it comes from the gateway's cancel."""
        timed_out, self._timed_out = self._timed_out, False
        if not timed_out or (fields := read_report(body)).get(b"C") != SqlState.QUERY_CANCELED.encode():
            return None
        return write_report(kinds.ERROR, fields | {b"M": b"canceling statement due to statement timeout"})

    def to_client(self, data: bytes) -> None:
        if not self.client.is_closing():
            self.client.write(data)

    def relay(self, message: Message) -> None:
        self.state.sent(message.kind)
        self.write(message.encode())

    async def relay_and_settle(self, message: Message, hiding: bytes, relocate: Callable[[int], int] | None) -> bool:
        """Relay a message and its answer, but for the kinds of message in `hiding`. Return whether it failed."""
        errors = self.state.errors
        self._hiding = hiding
        self._relocate = relocate
        try:
            self.relay(message)
            await self.settle()
        finally:
            self._hiding = b""
            self._relocate = None
        return self.state.errors > errors

    async def settle(self) -> None:
        """Wait until PostgreSQL has answered all that was relayed, or has failed and will not."""
        state = self.state
        await self._until(lambda: not state.awaited)
        if state.unsynced and not state.failed:
            state.sent_barrier()
            self.write(_BARRIER)
            await self._until(lambda: not state.awaits_barrier or state.failed)
        state.settled()

    async def receive(self) -> Message | Rows:
        """Return the next captured message, or run of DataRow messages."""
        await self._until(lambda: bool(self._inbox))
        return self._inbox.popleft()

    async def _until(self, condition: Callable[[], bool]) -> None:
        while not condition():
            if self._lost:
                raise SqlError(SqlState.CONNECTION_FAILURE, "PostgreSQL closed the connection", "Connect again.")
            self._changed.clear()
            await self._changed.wait()

    def data_received(self, data: bytes) -> None:
        if self._streaming:
            streamed, data = data[: self._streaming], data[self._streaming :]
            self._streaming -= len(streamed)
            self.to_client(streamed)
        followed = self._pieces or self.capturing or self._hiding or self._withheld is not None
        if not followed and len(data) <= routine.LONGEST_REPLY and routine.is_reply(data):
            self.state.received_ready(data[-1:])
            if self._reports_idle and self.state.status == IDLE:
                self._on_event("idle")
            self.to_client(data)
            self._changed.set()
            return
        if len(data) >= _BYTES_IN_A_TURN and not self.transport.is_closing():
            self.transport.pause_reading()
            asyncio.get_running_loop().call_soon(lambda: self.throttle(self._client_paused))
        if self._pieces:
            self._pieces.append(data)
            self._missing -= len(data)
            if self._missing > 0:
                return
            data = b"".join(self._pieces)
            self._pieces = []
        size = len(data)
        position = unsent = 0
        end = 5
        while position + 5 <= size and (end := position + 1 + length_at(data, position + 1)[0]) <= size:
            kind = data[position]
            if self.capturing:
                end = unsent = self._capture(data, position, end)
            elif kind != _DATA_ROW and kind != _COPY_DATA:
                replacement = None
                if kind in _OBSERVED:
                    replacement = self._observe(data[position : position + 1], data[position + 5 : end])
                if kind in self._hiding:
                    replacement = b""
                if replacement is not None:
                    self.to_client(data[unsent:position] + replacement)
                    unsent = end
            position = end
        if position + 5 <= size and end - position > PIECE_BYTES and data[position] in _DATA and not self.capturing:
            self._streaming = end - size
            position = size
        if position > unsent:
            self.to_client(data[unsent:position])
        if position < size:
            self._pieces = [data[position:]]
            self._missing = end - size
        self._changed.set()

    def _capture(self, data: bytes, start: int, end: int) -> int:
        if data[start] == _DATA_ROW:
            ends = array("i", [end - start])
            size = len(data)
            while end + 5 <= size and data[end] == _DATA_ROW:
                after = end + 1 + length_at(data, end + 1)[0]
                if after > size:
                    break
                end = after
                ends.append(end - start)
            self._inbox.append(Rows(data[start:end], len(ends), ends.tobytes()))
            return end
        message = Message(data[start : start + 1], data[start + 5 : end])
        if message.kind in _OBSERVED_IN_CAPTURE:
            self._observe(*message)
        if message.kind == kinds.ERROR and (worded := self._worded(message.body)):
            message = Message(kinds.ERROR, worded[5:])
        # Until the key comes, the login relays these in their turn.
        if message.kind in (kinds.PARAMETER_STATUS, kinds.NOTIFICATION) and self.key:
            self.to_client(data[start:end])
        else:
            self._inbox.append(message)
        return end

    def _observe(self, kind: bytes, body: bytes) -> bytes | None:
        """Follow PostgreSQL's state. Return what to relay in the message's place, or None to relay it as it is."""
        state = self.state
        if kind == kinds.READY:
            state.received_ready(body, not self.capturing)
            if self._reports_idle and body == IDLE and not self.capturing:
                self._on_event("idle")
        elif kind == kinds.COMMAND_COMPLETE:
            self.completions += 1
            was_in_gateway_block = state.in_gateway_block
            state.received(kind, body)
            if was_in_gateway_block and state.just_ended:
                return NO_TRANSACTION_WARNING + Message(kind, body).encode()
            if body in _FORGETS:
                self._on_event("forgot")
            if self._withheld is not None:
                self._withheld.append(Message(kind, body).encode())
                return b""
        elif kind == kinds.CLOSE_COMPLETE:
            return b"" if state.received_close_complete() else None
        elif kind == kinds.ERROR or kind == kinds.NOTICE:
            state.received(kind, body)
            if state.in_gateway_block and kind == kinds.NOTICE and read_report(body).get(b"C") == _IN_TRANSACTION:
                return b""  # the client's own BEGIN takes the block over
            if kind == kinds.ERROR and not self.capturing and (worded := self._worded(body)):
                return worded
            if self._relocate and b"P" in (fields := read_report(body)):
                return write_report(kind, fields | {b"P": b"%d" % self._relocate(int(fields[b"P"]))})
        elif kind == kinds.PARAMETER_STATUS:
            name, value, _ = body.decode(errors="replace").split("\0")
            self.parameters[name] = value
        elif kind == kinds.BACKEND_KEY_DATA:
            self.key = body
            self.pid = int.from_bytes(body[:4])
        else:
            state.received(kind, body)
        return None
