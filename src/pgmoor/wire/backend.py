"""This module builds and reads the messages that a server sends."""

import struct
from collections.abc import Sequence
from typing import NamedTuple

from pgmoor.errors import SqlError, SqlState
from pgmoor.wire import kinds
from pgmoor.wire.framing import Body, Message, assemble, pack_values
from pgmoor.wire.frontend import spread

PARSE_COMPLETE = Message(kinds.PARSE_COMPLETE, b"").encode()
BIND_COMPLETE = Message(kinds.BIND_COMPLETE, b"").encode()
NO_DATA = Message(kinds.NO_DATA, b"").encode()
PORTAL_SUSPENDED = Message(kinds.PORTAL_SUSPENDED, b"").encode()

AUTHENTICATED = 0
SASL = 10
SASL_CONTINUE = 11
SASL_FINAL = 12

_FIELD = struct.Struct("!IhIhih")


class Field(NamedTuple):
    """A `Field` describes one column of a RowDescription."""

    name: bytes
    table: int = 0
    column: int = 0
    oid: int = 25
    size: int = -1
    typmod: int = -1
    format: int = 0


def formatted(fields: Sequence[Field], formats: tuple[int, ...]) -> list[Field]:
    """Return the columns as a portal has them, given its Bind's result formats."""
    return [field._replace(format=code) for field, code in zip(fields, spread(formats, len(fields)), strict=False)]


def row_description(fields: Sequence[Field]) -> bytes:
    columns = b"".join(field.name + b"\0" + _FIELD.pack(*field[1:]) for field in fields)
    return Message(kinds.ROW_DESCRIPTION, len(fields).to_bytes(2) + columns).encode()


def read_row_description(data: bytes) -> tuple[Field, ...]:
    body = Body(data)
    return tuple(Field(body.string(), *_FIELD.unpack(body.take(_FIELD.size))) for _ in range(body.number(2)))


def data_row(values: Sequence[bytes | None]) -> bytes:
    return assemble(kinds.DATA_ROW, pack_values(values))


def command_complete(tag: str) -> bytes:
    return Message(kinds.COMMAND_COMPLETE, tag.encode() + b"\0").encode()


def ready(status: bytes) -> bytes:
    return Message(kinds.READY, status).encode()


def authentication(code: int, data: bytes = b"") -> bytes:
    return Message(kinds.AUTHENTICATION, code.to_bytes(4) + data).encode()


def parameter_status(name: str, value: str) -> bytes:
    return Message(kinds.PARAMETER_STATUS, f"{name}\0{value}\0".encode()).encode()


def read_report(data: bytes) -> dict[bytes, bytes]:
    """Return the fields of an ErrorResponse or NoticeResponse, by their one-letter codes."""
    return {field[:1]: field[1:] for field in data.split(b"\0") if field}


def write_report(kind: bytes, fields: dict[bytes, bytes]) -> bytes:
    return Message(kind, b"".join(code + value + b"\0" for code, value in fields.items()) + b"\0").encode()


def report(error: SqlError, severity: str = "ERROR", codec: str = "utf-8") -> bytes:
    """Build an ErrorResponse, or a NoticeResponse for a milder severity."""
    fields = {b"S": severity, b"V": severity, b"C": error.sqlstate, b"M": error.message}
    extras = {b"D": error.detail, b"H": error.hint, b"P": error.position}
    fields |= {code: str(value) for code, value in extras.items() if value}
    encoded = {code: text.replace("\0", "\\0").encode(codec, "replace") for code, text in fields.items()}
    return write_report(kinds.ERROR if severity in ("ERROR", "FATAL") else kinds.NOTICE, encoded)


_NO_TRANSACTION = SqlError(SqlState.NO_ACTIVE_SQL_TRANSACTION, "there is no transaction in progress")
NO_TRANSACTION_WARNING = report(_NO_TRANSACTION, "WARNING")
