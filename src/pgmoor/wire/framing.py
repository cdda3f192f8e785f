"""This module cuts a byte stream into messages, and a message into its fields."""

import struct
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import IO, NamedTuple

from pgmoor.errors import SqlError, SqlState
from pgmoor.wire import kinds

HEADER = struct.Struct("!cI")
MAX_STARTUP_BYTES = 10_000  # PostgreSQL's own limits
MAX_MESSAGE_BYTES = 1 << 30
MAX_HELD_BYTES = 256 << 20  # of a message that the gateway has to read, and so holds whole
PIECE_BYTES = 1 << 20  # a longer one that is only relayed goes on as it arrives

length_at = struct.Struct("!I").unpack_from
_size_at = struct.Struct("!i").unpack_from
_CODES = {2: "H", 4: "I"}  # of unsigned numbers, by size


class Message(NamedTuple):
    kind: bytes  # one byte; empty for a start-up packet
    body: bytes

    def encode(self) -> bytes:
        return self.kind + (len(self.body) + 4).to_bytes(4) + self.body


class MessagePart(Message):
    """A long message goes in parts. The first has its kind, and the rest pass for CopyData, which is inert."""

    header = b""

    def encode(self) -> bytes:
        return self.header + self.body


class SpooledMessage(Message):
    """A long message that must be read whole waits in a file. Its `body` is only the beginning."""

    file: IO[bytes]
    size = 0  # of the whole body

    def whole(self) -> Message:
        self.file.seek(0)
        return Message(self.kind, self.file.read(self.size))


class Framer:
    """A `Framer` takes bytes split anywhere and gives whole messages, or pieces of a long one that is only relayed."""

    def __init__(self, limit: int = MAX_MESSAGE_BYTES) -> None:
        self.buffer = bytearray()
        self.limit = limit
        self.needs_whole: Callable[[Message], bool] | None = None  # asked about a long message's first PIECE_BYTES
        self.new_spool: Callable[[], IO[bytes]] | None = None  # without it, such a message is gathered in memory
        self.received = 0  # bytes so far
        self._held = False
        self._remaining = 0  # of a message that is going in pieces, or into a file
        self._spooled: SpooledMessage | None = None

    def close(self) -> None:
        if self._spooled:
            with suppress(OSError):  # it tries again to write what the disk had no room for
                self._spooled.file.close()

    def feed(self, data: bytes) -> None:
        self.buffer += data
        self.received += len(data)

    def next(self) -> Message | None:
        if self._spooled:
            return self._spool(self._spooled, b"")
        if self._remaining:
            return self._piece(kinds.COPY_DATA)
        if (message := self._cut(1, self.limit)) is not None:
            self._held = False
        elif self.needs_whole and not self._held and len(self.buffer) > HEADER.size + PIECE_BYTES:
            return self._begin_pieces(self.needs_whole)
        return message

    def _begin_pieces(self, needs_whole: Callable[[Message], bool]) -> Message | None:
        kind, length = HEADER.unpack_from(self.buffer)
        # COPY's data may be cut anywhere, and whole messages can be relayed while a script runs.
        if kind == kinds.COPY_DATA:
            message = Message(kind, bytes(self.buffer[HEADER.size :]))
            self.buffer[:] = HEADER.pack(kind, length - len(message.body))
            return message
        beginning = bytes(self.buffer[HEADER.size : HEADER.size + PIECE_BYTES])
        if not needs_whole(Message(kind, beginning)):
            self._remaining = 1 + length
            return self._piece(kind, HEADER.pack(kind, length))
        if length > MAX_HELD_BYTES:
            problem = f"the message has {length:,} bytes, and the gateway reads at most {MAX_HELD_BYTES >> 20} MB"
            hint = "Send large values by COPY, or as parameters of a statement that names no attached table or alias."
            raise SqlError(SqlState.PROGRAM_LIMIT_EXCEEDED, problem, hint)
        if not self.new_spool:
            self._held = True
            return None
        spooled = SpooledMessage(kind, beginning)
        with _spooling():
            spooled.file, spooled.size = self.new_spool(), length - 4
        self._spooled, self._remaining = spooled, 1 + length
        return self._spool(spooled, HEADER.pack(kind, length))

    def _spool(self, message: SpooledMessage, header: bytes) -> SpooledMessage | None:
        if piece := self._piece(message.kind, header):
            with _spooling():
                message.file.write(piece.body)
                message.file.flush()
        if self._remaining:
            return None
        self._spooled = None
        return message

    def _piece(self, kind: bytes, header: bytes = b"") -> MessagePart | None:
        """Cut the next piece. A byte is kept until the message ends, so an empty buffer always means a boundary."""
        size = self._remaining if self._remaining <= len(self.buffer) else len(self.buffer) - 1
        if size <= 0:
            return None
        piece = MessagePart(kind, bytes(self.buffer[len(header) : size]))
        piece.header = header
        del self.buffer[:size]
        self._remaining -= size
        return piece

    def next_startup(self) -> Message | None:
        return self._cut(0, MAX_STARTUP_BYTES)

    def _cut(self, skip: int, limit: int) -> Message | None:
        buffer = self.buffer
        if len(buffer) < skip + 4:
            return None
        length = int.from_bytes(buffer[skip : skip + 4])
        if not 4 <= length <= limit:
            hint = f"Connect with a PostgreSQL client, and keep each message under {limit} bytes."
            raise SqlError(SqlState.PROTOCOL_VIOLATION, f"invalid message length {length}", hint)
        if len(buffer) < skip + length:
            return None
        with memoryview(buffer) as view:
            message = Message(bytes(view[:skip]), bytes(view[skip + 4 : skip + length]))
        del buffer[: skip + length]
        return message


@contextmanager
def _spooling() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        problem = f"the gateway could not put a long message in a temporary file: {error.strerror}"
        raise SqlError(SqlState.DISK_FULL, problem, "Free some space in pgmoor's home folder.") from error


class Body:
    """A `Body` reads the fields of one message in order."""

    def __init__(self, data: bytes) -> None:
        self.data = data
        self.offset = 0

    def take(self, count: int) -> bytes:
        if not 0 <= count <= len(self.data) - self.offset:
            raise _malformed()
        self.offset += count
        return self.data[self.offset - count : self.offset]

    def number(self, size: int, signed: bool = False) -> int:
        return int.from_bytes(self.take(size), signed=signed)

    def numbers(self, size: int) -> tuple[int, ...]:
        count = self.number(2)
        return struct.unpack(f"!{count}{_CODES[size]}", self.take(count * size))

    def string(self) -> bytes:
        value = self.take(self.data.find(b"\0", self.offset) - self.offset)  # a negative count if it has no end
        self.offset += 1
        return value

    def values(self) -> tuple[bytes | None, ...]:
        """A Bind may have 65,535, and is read on the event loop, so this calls no method for each."""
        count = self.number(2)
        data, offset = self.data, self.offset
        values: list[bytes | None] = []
        try:
            for _ in range(count):
                (size,) = _size_at(data, offset)
                offset += 4
                if size == -1:
                    values.append(None)
                elif 0 <= size <= len(data) - offset:
                    values.append(data[offset : (offset := offset + size)])
                else:
                    raise _malformed()
        except struct.error:
            raise _malformed() from None
        self.offset = offset
        return tuple(values)


def _malformed() -> SqlError:
    return SqlError(SqlState.PROTOCOL_VIOLATION, "invalid message format", "Update the client's driver.")


def pack_numbers(numbers: tuple[int, ...], size: int) -> bytes:
    return struct.pack(f"!H{len(numbers)}{_CODES[size]}", len(numbers), *numbers)


def pack_values(values: Sequence[bytes | None]) -> list[bytes]:
    """Return the encoding in pieces, since a value may be too large to duplicate lightly."""
    pieces = [len(values).to_bytes(2)]
    for value in values:
        pieces += (b"\xff\xff\xff\xff",) if value is None else (len(value).to_bytes(4), value)
    return pieces


def assemble(kind: bytes, pieces: Sequence[bytes]) -> bytes:
    """Encode the message whose body is these pieces."""
    return b"".join([kind, (sum(map(len, pieces)) + 4).to_bytes(4), *pieces])
