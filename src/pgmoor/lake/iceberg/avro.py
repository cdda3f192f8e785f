"""An Avro file is read only once it is known how large it becomes, since fastavro itself sets no bound."""

import io
import zlib
from collections.abc import Callable, Iterator
from typing import Any

from pgmoor.lake import limits

_HINT = "Write smaller manifests with rewrite_manifests."
_SYNC_BYTES = 16
_SIZED = ("boolean", "int", "long", "float", "double", "bytes", "string", "enum", "array", "map")


def records(url: str, data: bytes) -> Any:
    """Return a fastavro reader. Call it while `parsing`."""
    import fastavro

    file = io.BytesIO(data)
    reader = fastavro.reader(file)
    start = file.tell()
    room = limits.MAX_DECODED_BYTES
    for block in _blocks(file):
        room -= _decoded_size(reader.codec, block, room, url)
        if room < 0:
            raise limits.too_large(url, _HINT)
    file.seek(start)
    _simplify(reader.writer_schema)
    return reader


def _blocks(file: io.BytesIO) -> Iterator[bytes]:
    while _varint(file.read) is not None:  # the number of records
        yield file.read((_varint(file.read) or 0) >> 1)
        file.read(_SYNC_BYTES)


def _varint(read: Callable[[int], bytes]) -> int | None:
    number = 0
    for shift in range(0, 70, 7):
        if not (byte := read(1)):
            return None
        number |= (byte[0] & 0x7F) << shift
        if byte[0] < 0x80:
            return number
    raise ValueError("a block's header is malformed")


def _decoded_size(codec: str, block: bytes, room: int, url: str) -> int:
    """Return the size, which is exact up to `room`."""
    import pyarrow as pa

    match codec:
        case "null":
            return len(block)
        case "deflate":
            return len(zlib.decompressobj(-zlib.MAX_WBITS).decompress(block, room + 1))
        case "snappy":
            return _varint(io.BytesIO(block).read) or 0
        case "zstandard":
            return len(limits.inflate(pa.input_stream(memoryview(block), "zstd"), url, _HINT, room))
    raise ValueError(f"Iceberg does not define the codec {codec!r}")


def _simplify(schema: Any) -> None:
    """Drop logical types, since Python's dates end in 9999 and its decimals round."""
    if isinstance(schema, dict):
        schema.pop("logicalType", None)
        if schema.get("type") == "array" and not _takes_space(schema["items"]):
            raise ValueError("it has an array of values that take no space, and so could be endless")
        for each in schema.values():
            _simplify(each)
    elif isinstance(schema, list):
        for each in schema:
            _simplify(each)


def _takes_space(schema: Any) -> bool:
    """Return whether its values surely take space. A type that is only named might not."""
    if isinstance(schema, dict):
        if schema["type"] == "record":
            return any(_takes_space(field["type"]) for field in schema["fields"])
        return bool(schema["size"]) if schema["type"] == "fixed" else _takes_space(schema["type"])
    return isinstance(schema, list) or schema in _SIZED
