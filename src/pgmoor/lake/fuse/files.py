"""This module unpacks Fuse's metadata files, and checks the names that they give each other. None is trusted."""

import json
import re
import struct
from collections.abc import Iterator, Sized
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, TypeVar

import msgpack

from pgmoor.errors import SqlError, SqlState
from pgmoor.lake import limits

HINT = "last_snapshot_location_hint_v2"
OLD_HINT = "last_snapshot_location_hint"
VERSION = 4
REWRITE = "In a current Databend, copy the table with CREATE TABLE ... {} AS SELECT, and attach the copy."

_COMPACT = "Compact or purge the table in Databend (OPTIMIZE TABLE)."
_LONGEST_CONTAINER = 1 << 20
_MESSAGEPACK, _ZSTD = 2, 1
_NAME = re.compile(r"[0-9A-Za-z][0-9A-Za-z_.-]{0,127}")
_T = TypeVar("_T")


@dataclass(frozen=True)
class Hint:
    snapshot: str
    comment: str = ""
    field_comments: tuple[str, ...] = ()  # by position in the schema


@contextmanager
def parsing(path: str) -> Iterator[None]:
    """Whatever is missing from the file, or has the wrong type, is reported as damage to it."""
    try:
        yield
    except (LookupError, TypeError, ValueError, AttributeError, ArithmeticError, RecursionError, OSError) as error:
        cause = f"it has no entry {error}" if isinstance(error, KeyError) else str(error) or type(error).__name__
        message = f'the Fuse file "{path}" is damaged: {cause[:200]}'
        hint = "If the table was copied, copy it again. Otherwise check that Databend can still read it."
        raise SqlError(SqlState.DATA_CORRUPTED, message, hint) from error


def expect(value: object, kind: type[_T]) -> _T:
    if not isinstance(value, kind):
        raise TypeError(f"it has {type(value).__name__} where {kind.__name__} belongs")
    return value


def count(value: object) -> int:
    if type(value) is not int or not 0 <= value < 2**63:
        raise ValueError("a count or an offset is out of range")
    return value


def choice(value: Any) -> tuple[str, Any]:
    """Return a Rust enum's variant, and its content if it has any."""
    if isinstance(value, str):
        return value, None
    [(name, content)] = value.items()
    return expect(name, str), content


def resolve(location: object, folder: str) -> str:
    """A stored location starts at the writer's root. Keeping only its end survives a copy, and stays in the table."""
    parts = expect(location, str).split("/")
    if parts[-2:-1] != [folder] or not _NAME.fullmatch(parts[-1]) or ".." in parts:
        raise ValueError(f"it refers to {ascii(location)[:120]}, which is not in the table's {folder} folder")
    return f"{folder}/{parts[-1]}"


def snapshot_path(snapshot_id: str) -> str:
    """The names of time-ordered (version 7) UUIDs have a prefix."""
    prefix = "h" if snapshot_id[12] == "7" else ""
    return f"_ss/{prefix}{snapshot_id}_v{VERSION}.mpk"


def check_version(path: str, version: int = VERSION) -> None:
    if path.endswith(".col"):
        message = f'"{path}" is a column-oriented Fuse segment, which is not supported'
        raise SqlError(SqlState.FEATURE_NOT_SUPPORTED, message, REWRITE.format("segment_format = 'row_oriented'"))
    named = re.search(r"_v(\d+)\.\w+$", path)
    if version == VERSION:
        version = int(named[1]) if named else 0
    if version != VERSION:
        message = f'"{path}" has version {version} of Fuse\'s metadata, and only version {VERSION} is supported'
        remedy = REWRITE.format("storage_format = 'parquet'") if version < VERSION else "Upgrade pgmoor."
        raise SqlError(SqlState.FEATURE_NOT_SUPPORTED, message, remedy)


def parse_hint(path: str, data: bytes) -> Hint:
    with parsing(path):
        document: Any = json.loads(data) if path.endswith(HINT) else {"snapshot_full_path": data.decode().strip()}
        comments = document.get("entity_comments") or {}
        texts = [comments.get("table_comment", ""), *expect(comments.get("field_comments", []), list)]
        comment, *fields = (expect(text, str).replace("\0", "").encode(errors="replace").decode() for text in texts)
        hint = Hint(resolve(document["snapshot_full_path"], "_ss"), comment, tuple(fields))
    check_version(hint.snapshot)
    return hint


def unpack(path: str, data: bytes, parts: int) -> Any:
    """Return the first of the file's bodies. Call it while `parsing`."""
    import pyarrow as pa

    header = struct.Struct(f"<QBB{parts}Q")
    if len(data) < header.size:
        raise ValueError(f"it is truncated to {len(data)} bytes")
    version, encoding, compression, *sizes = header.unpack_from(data)
    if version > 0xFF:
        raise ValueError("it does not start with a version number")
    check_version(path, version)
    if len(data) < (size := header.size + sum(sizes)):
        raise ValueError(f"it is truncated to {len(data)} of {size} bytes")
    if encoding != _MESSAGEPACK or compression > _ZSTD:
        message = f'"{path}" has encoding {encoding} and compression {compression}, not MessagePack and zstd or none'
        raise SqlError(SqlState.FEATURE_NOT_SUPPORTED, message, REWRITE.format("storage_format = 'parquet'"))
    stream = pa.input_stream(memoryview(data)[header.size :][: sizes[0]], "zstd" if compression else None)
    return _decode(path, limits.inflate(stream, path, _COMPACT))


def _decode(path: str, body: bytearray) -> Any:
    """Counting also lets other threads run, which msgpack by itself does not."""
    room = limits.MAX_VALUES

    def counted(container: Sized) -> Sized:
        nonlocal room
        room -= 1 + len(container)
        if room < 0:
            raise limits.too_many_values(path, _COMPACT)
        return container

    longest = min(len(body), _LONGEST_CONTAINER)  # an array's memory is taken before its values are read
    hooks = {"object_hook": counted, "list_hook": counted}
    return msgpack.unpackb(body, strict_map_key=False, max_array_len=longest, max_map_len=longest, **hooks)


def too_large(message: str) -> SqlError:
    return SqlError(SqlState.PROGRAM_LIMIT_EXCEEDED, message, _COMPACT)
