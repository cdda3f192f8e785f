"""This module finds which delete files apply to which data file, and the row positions in them."""

import zlib
from array import array
from collections import defaultdict
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np
from pyroaring import BitMap

from pgmoor.lake.iceberg.failures import parsing, unsupported
from pgmoor.lake.iceberg.manifests import EQUALITY_DELETES, POSITION_DELETES, ManifestEntry
from pgmoor.lake.iceberg.projection import Projection
from pgmoor.lake.isolation import isolated
from pgmoor.lake.snapshot import Column, DataFile, Deleted, KeyDelete, Loader, Superseded
from pgmoor.storage.files import open_input, shown
from pgmoor.storage.store import Object, Store

_FILE_PATH = 2147483546  # the id of a position delete's first column
_VECTOR_MAGIC = bytes.fromhex("d1d33964")


class PositionFile:
    """This is a Parquet file of paths and positions. It is read once, however many data files it is about."""

    def __init__(self, entry: ManifestEntry) -> None:
        self.entry = entry
        self.positions: dict[str, BitMap] | None = None  # by recorded path


def _load_positions(store: Store, wanted: list[tuple[str, list[PositionFile]]]) -> list[BitMap]:
    new = [*dict.fromkeys(file for _, files in wanted for file in files if file.positions is None)]
    if new:
        contents = isolated(_read_files, store, [file.entry.engine_path for file in new])
        for file, positions in zip(new, contents, strict=True):
            file.positions = positions
    return [
        BitMap.union(BitMap(), *(file.positions[path] for file in files if file.positions and path in file.positions))
        for path, files in wanted
    ]


def _read_files(store: Store, engine_paths: list[str]) -> Sequence[dict[str, BitMap]]:
    return store.map(_read_file, map(store.location.confine, engine_paths))


def _read_file(engine_path: str) -> dict[str, BitMap]:
    import pyarrow as pa
    import pyarrow.parquet as pq

    found: dict[str, BitMap] = defaultdict(BitMap)
    with parsing(shown(engine_path)), open_input(engine_path) as source:
        file = pq.ParquetFile(source, read_dictionary=["file_path"])
        for batch in file.iter_batches(1 << 20, columns=["file_path", "pos"], use_threads=False):
            names = batch["file_path"]
            rows = batch["pos"].cast(pa.uint32()).to_numpy()
            codes = names.indices.to_numpy()
            starts = np.flatnonzero(np.diff(codes, prepend=-1))  # they are sorted by path
            for start, run in zip(starts, np.split(rows, starts[1:]), strict=False):
                # An array is the one input that the bitmap takes without a Python object for each row.
                found[names[int(start)].as_py()].update(array("I", run.tobytes()))
    return dict(found)


def _load_vectors(store: Store, entries: list[ManifestEntry]) -> list[BitMap]:
    def fetch(entry: ManifestEntry) -> tuple[str, bytes]:
        assert entry.blob
        start, length = entry.blob
        with parsing(url := store.url(entry.path)):
            return url, store.read_range(Object(entry.path, entry.size, entry.identity), start, start + length)

    return isolated(_decode_vectors, store.map(fetch, entries))


def _decode_vectors(blobs: Sequence[tuple[str, bytes]]) -> list[BitMap]:
    return [_vector(url, blob) for url, blob in blobs]


def _vector(url: str, blob: bytes) -> BitMap:
    with parsing(url):
        body = blob[4:-4]
        if not body.startswith(_VECTOR_MAGIC) or zlib.crc32(body) != int.from_bytes(blob[-4:]):
            raise ValueError("a deletion vector does not match its checksum")
        if not (bitmaps := int.from_bytes(body[4:12], "little")):
            return BitMap()
        if bitmaps > 1 or any(body[12:16]):
            raise unsupported(f'"{url}" deletes from a file of more than 2^32 rows', "Rewrite that file.")
        return BitMap.deserialize(body[16:])


class Deletes:
    """This holds one snapshot's deletes. What an earlier one has loaded is carried over."""

    def __init__(
        self,
        store: Store,
        entries: Sequence[ManifestEntry],
        projection: Projection,
        describe: Callable[[ManifestEntry], DataFile],
        earlier: "Deletes | None",
    ) -> None:
        # Shared with the earlier snapshot, so that deletes of either are loaded in one batch.
        self._load_vectors: Loader = earlier._load_vectors if earlier else partial(_load_vectors, store)
        self._load_positions: Loader = earlier._load_positions if earlier else partial(_load_positions, store)
        self._files: dict[ManifestEntry, PositionFile] = {}
        self._sets: dict[tuple[ManifestEntry, ...], Deleted] = {}
        self._earlier_sets = earlier._sets if earlier else {}
        self._by_target: dict[str, list[ManifestEntry]] = defaultdict(list)
        self._by_partition: dict[tuple[Any, ...], list[ManifestEntry]] = defaultdict(list)
        self._numbers: dict[tuple[Any, ...], int] = {}
        keyed: dict[int | None, list[KeyDelete]] = defaultdict(list)
        for entry in entries:
            if entry.content == POSITION_DELETES:
                self._files[entry] = (earlier and earlier._files.get(entry)) or PositionFile(entry)
                target = entry.target or _only_path(entry)
                if target:
                    self._by_target[target].append(entry)
                else:
                    self._by_partition[entry.partition].append(entry)
            elif entry.content == EQUALITY_DELETES:
                is_global = all(field.transform == "void" for field in entry.spec)
                number = None if is_global else self._numbers.setdefault(entry.partition, len(self._numbers))
                delete = KeyDelete(describe(entry), _keys(store, entry, projection), entry.sequence, number)
                keyed[number].append(delete)
        everywhere = keyed.pop(None, [])
        self._keyed = {number: (*everywhere, *own) for number, own in keyed.items()} | {-1: tuple(everywhere)}
        self._newest = {number: max(each.sequence for each in own) for number, own in self._keyed.items() if own}

    def by_position(self, data: ManifestEntry) -> Deleted | None:
        candidates = (*self._by_target.get(data.recorded, ()), *self._by_partition.get(data.partition, ()))
        if not (found := [each for each in candidates if each.sequence >= data.sequence and _covers(each, data)]):
            return None
        key = data, *found
        if not (deleted := self._earlier_sets.get(key)):
            if vectors := [each for each in found if each.blob]:  # a vector includes every earlier delete
                newest = max(vectors, key=lambda each: each.sequence)
                deleted = Deleted(self._load_vectors, newest, newest.rows)
            else:
                count = found[0].rows if len(found) == 1 and data.recorded in self._by_target else None
                deleted = Deleted(self._load_positions, (data.recorded, [self._files[each] for each in found]), count)
        return self._sets.setdefault(key, deleted)

    def by_key(self, data: ManifestEntry) -> Superseded | None:
        number = self._numbers.get(data.partition, -1)
        if self._newest.get(number, -1) <= data.sequence:
            return None
        return Superseded(data.sequence, number, self._keyed[number])


def _only_path(entry: ManifestEntry) -> str | None:
    low = entry.lows.get(_FILE_PATH)
    return low.decode(errors="replace") if low and low == entry.highs.get(_FILE_PATH) else None


def _covers(delete: ManifestEntry, data: ManifestEntry) -> bool:
    path = data.recorded.encode()
    return bool(delete.target) or delete.lows.get(_FILE_PATH, path) <= path <= delete.highs.get(_FILE_PATH, path)


def _keys(store: Store, entry: ManifestEntry, projection: Projection) -> tuple[Column, ...]:
    if not set(entry.keys) <= projection.by_id.keys():
        what = f'the equality deletes in "{store.url(entry.path)}" compare a field that is not a top-level column'
        raise unsupported(what, "Apply them with rewrite_data_files.")
    return tuple(projection.by_id[key] for key in entry.keys)
