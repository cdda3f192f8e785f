"""This module reads deletion vectors, in the log or in files of their own."""

import base64
import struct
import uuid
import zlib
from collections.abc import Sequence
from functools import partial
from typing import TYPE_CHECKING, NamedTuple

from pgmoor.lake.delta import log
from pgmoor.lake.delta.log import Action
from pgmoor.lake.isolation import isolated
from pgmoor.storage.store import Store

if TYPE_CHECKING:
    from pyroaring import BitMap

_PORTABLE = struct.pack("<I", 1681511377)
_FROM_Z85 = bytes.maketrans(
    b"0123456789abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ.-:+=^!/*?&<>()[]{}@%$#",
    b"0123456789ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz!#$%&()*+-;<=>?@^_`{|}~",
)
_UUID_CHARACTERS = 20


class _Stored(NamedTuple):
    url: str
    data: bytes
    cardinality: int


def load(store: Store, vectors: list[Action]) -> list["BitMap"]:
    return isolated(_decode, store.map(partial(_fetch, store), vectors))


def _fetch(store: Store, vector: Action) -> _Stored:
    with log.parsing(url := store.url(log.FOLDER)):
        text = vector["pathOrInlineDv"]
        size = vector["sizeInBytes"]
        match vector["storageType"]:
            case "i":
                return _Stored(url, _z85(text)[:size], vector["cardinality"])
            case "u":
                name = f"deletion_vector_{uuid.UUID(bytes=_z85(text[-_UUID_CHARACTERS:]))}.bin"
                path = f"{text[:-_UUID_CHARACTERS]}/{name}".removeprefix("/")
            case "p":
                path = log.relative(store, text)
            case other:
                raise ValueError(f"a deletion vector has the storage type {other!r}")
    found = store.require_head(path)
    with log.parsing(url := store.url(path)):
        start = max(vector.get("offset") or 1, 1)  # after the file's version
        framed = store.read_range(found, start, start + size + 8)
        data = framed[4:-4]
        if framed[:4] != size.to_bytes(4) or framed[-4:] != zlib.crc32(data).to_bytes(4):
            raise ValueError("a deletion vector's size or checksum is wrong")
        return _Stored(url, data, vector["cardinality"])


def _decode(vectors: Sequence[_Stored]) -> list["BitMap"]:
    return [*map(_bitmap, vectors)]


def _z85(text: str) -> bytes:
    return base64.b85decode(text.encode("ascii").translate(_FROM_Z85))


def _bitmap(vector: _Stored) -> "BitMap":
    from pyroaring import BitMap, BitMap64

    url, data, cardinality = vector
    with log.parsing(url):
        if not data.startswith(_PORTABLE):
            raise ValueError("a deletion vector is not in Roaring's portable format")
        wide = BitMap64.deserialize(data[4:])
        if len(wide) != cardinality:
            raise ValueError(f"a deletion vector has {len(wide)} rows, and the log says {cardinality}")
        if wide and wide.max() >> 32:
            raise ValueError("a deletion vector names a row past the end of its file")
        # With one bucket, its bitmap follows the count of buckets and its key.
        return BitMap.deserialize(data[16:]) if data[4:16] == struct.pack("<QI", 1, 0) else BitMap(wide)
