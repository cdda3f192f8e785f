"""This module builds and reads the messages that a client sends."""

from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass
from typing import Self

from pgmoor.wire import kinds
from pgmoor.wire.framing import Body, Message, assemble, pack_numbers, pack_values

CANCEL_REQUEST = (80877102).to_bytes(4)
SSL_REQUEST = (80877103).to_bytes(4)
GSS_REQUEST = (80877104).to_bytes(4)
ENCRYPTION_REQUESTS = (SSL_REQUEST, GSS_REQUEST)

SYNC = Message(kinds.SYNC, b"").encode()
FLUSH = Message(kinds.FLUSH, b"").encode()
STATEMENT = b"S"
PORTAL = b"P"


async def negotiate(
    read: Callable[[], Awaitable[bytes]],
    send: Callable[[bytes], Awaitable[None]],
    accept_tls: Callable[[], Awaitable[None]] | None,
    is_over: Callable[[], bool] = lambda: False,
) -> bytes:
    """Answer each kind of request for encryption once, until `is_over`. Return the first packet left unanswered."""
    unanswered = set(ENCRYPTION_REQUESTS)
    while (packet := await read()) in unanswered and not is_over():
        unanswered.remove(packet)
        if accept_tls and packet == SSL_REQUEST:
            await accept_tls()
        else:
            await send(b"N")
    return packet


def startup_parameters(body: bytes) -> dict[str, str]:
    fields = body[4:].decode(errors="replace").split("\0")
    return {name: value for name, value in zip(fields[::2], fields[1::2], strict=False) if name}


def is_replication(parameters: Mapping[str, str]) -> bool:
    """PostgreSQL takes any unique prefix of a boolean."""
    spelled = parameters.get("replication", "off").lower()
    return spelled not in ("0", "of", "off", "n", "no") and not "false".startswith(spelled)


@dataclass(frozen=True)
class Parse:
    name: bytes
    sql: bytes
    types: tuple[int, ...] = ()

    @classmethod
    def decode(cls, data: bytes) -> Self:
        body = Body(data)
        return cls(body.string(), body.string(), body.numbers(4))

    def encode(self) -> bytes:
        return assemble(kinds.PARSE, [self.name, b"\0", self.sql, b"\0", pack_numbers(self.types, 4)])


@dataclass(frozen=True)
class Bind:
    portal: bytes
    statement: bytes
    formats: tuple[int, ...] = ()
    values: tuple[bytes | None, ...] = ()
    result_formats: tuple[int, ...] = ()

    @classmethod
    def decode(cls, data: bytes) -> Self:
        body = Body(data)
        return cls(body.string(), body.string(), body.numbers(2), body.values(), body.numbers(2))

    def encode(self) -> bytes:
        names = self.portal + b"\0" + self.statement + b"\0"
        rest = [pack_numbers(self.formats, 2), *pack_values(self.values), pack_numbers(self.result_formats, 2)]
        return assemble(kinds.BIND, [names, *rest])


@dataclass(frozen=True)
class Execute:
    portal: bytes
    max_rows: int = 0

    @classmethod
    def decode(cls, data: bytes) -> Self:
        body = Body(data)
        return cls(body.string(), max(body.number(4, signed=True), 0))

    def encode(self) -> bytes:
        return Message(kinds.EXECUTE, self.portal + b"\0" + self.max_rows.to_bytes(4)).encode()


def query(sql: bytes) -> bytes:
    return Message(kinds.QUERY, sql + b"\0").encode()


def describe(target: bytes, name: bytes) -> bytes:
    return Message(kinds.DESCRIBE, target + name + b"\0").encode()


def close(target: bytes, name: bytes) -> bytes:
    return Message(kinds.CLOSE, target + name + b"\0").encode()


def spread(formats: tuple[int, ...], count: int) -> tuple[int, ...]:
    """Return one format code for each value. No code means text, and a single one stands for all."""
    return formats if len(formats) > 1 else (formats or (0,)) * count
