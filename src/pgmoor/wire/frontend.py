"""Messages that a client sends."""

from dataclasses import dataclass
from typing import Self

from pgmoor.wire.framing import Body, Message, assemble, pack_numbers, pack_values

CANCEL_REQUEST = (80877102).to_bytes(4)
SSL_REQUEST = (80877103).to_bytes(4)
GSS_REQUEST = (80877104).to_bytes(4)

SYNC = Message(b"S", b"").encode()
FLUSH = Message(b"H", b"").encode()
STATEMENT = b"S"
PORTAL = b"P"


def startup_parameters(body: bytes) -> dict[str, str]:
    fields = body[4:].decode(errors="replace").split("\0")
    return {name: value for name, value in zip(fields[::2], fields[1::2], strict=False) if name}


def is_replication(parameters: dict[str, str]) -> bool:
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
        return Message(b"P", self.name + b"\0" + self.sql + b"\0" + pack_numbers(self.types, 4)).encode()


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
        return assemble(b"B", [names, *rest])


@dataclass(frozen=True)
class Execute:
    portal: bytes
    max_rows: int = 0

    @classmethod
    def decode(cls, data: bytes) -> Self:
        body = Body(data)
        return cls(body.string(), max(body.number(4, signed=True), 0))

    def encode(self) -> bytes:
        return Message(b"E", self.portal + b"\0" + self.max_rows.to_bytes(4)).encode()


def query(sql: bytes) -> bytes:
    return Message(b"Q", sql + b"\0").encode()


def describe(target: bytes, name: bytes) -> bytes:
    return Message(b"D", target + name + b"\0").encode()


def close(target: bytes, name: bytes) -> bytes:
    return Message(b"C", target + name + b"\0").encode()


def spread(formats: tuple[int, ...], count: int) -> tuple[int, ...]:
    """One format code per value: none means text, and a single one stands for all."""
    return formats if len(formats) > 1 else (formats or (0,)) * count
