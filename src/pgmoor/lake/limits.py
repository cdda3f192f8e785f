"""These limits bound what a metadata file may become in memory, which its size on storage does not tell."""

import json
from typing import Any

from pgmoor.errors import SqlError, SqlState

MAX_DECODED_BYTES = 256 << 20  # of one file, after decompression
MAX_ANSWER_BYTES = 1 << 30  # of what one decoding in a worker hands to the server's process
MAX_VALUES = 10_000_000  # in one file: a value may take one byte there, and sixty in Python


def too_large(url: str, hint: str, amount: str = "") -> SqlError:
    amount = amount or f"{MAX_DECODED_BYTES >> 20} MB"
    message = f'"{url}" holds more than {amount} of metadata'
    return SqlError(SqlState.PROGRAM_LIMIT_EXCEEDED, message, hint)


def too_many_values(url: str, hint: str) -> SqlError:
    return too_large(url, hint, f"{MAX_VALUES:,} values")


def inflate(stream: Any, url: str, hint: str, room: int | None = None) -> bytearray:
    room = MAX_DECODED_BYTES if room is None else room
    body = bytearray()
    while chunk := stream.read(1 << 20):
        body += chunk
        if len(body) > room:
            raise too_large(url, hint)
    return body


def load_json(data: bytes | bytearray, url: str, hint: str) -> Any:
    if len(data) > MAX_VALUES and sum(map(data.count, (b",", b"[", b"{"))) > MAX_VALUES:
        raise too_many_values(url, hint)
    return json.loads(data)
