"""A segment file lists blocks, the column ids that each holds, and their statistics."""

from collections.abc import Callable, Sequence
from decimal import Decimal
from functools import partial
from typing import Any, NamedTuple

from pgmoor import pgtypes as pg
from pgmoor.errors import SqlError, SqlState
from pgmoor.lake.fuse import files
from pgmoor.lake.fuse.files import choice, count, expect
from pgmoor.lake.fuse.snapshots import FuseField
from pgmoor.lake.snapshot import UNKNOWN, Key, Statistics
from pgmoor.lake.types import DAY_MICROS, Scalar, decoded

_Reader = Callable[[Any], Any]  # from a stored bound to its Key, or None


class Block(NamedTuple):
    path: str
    size: int
    rows: int
    leaves: tuple[int, ...]  # the column id of each Parquet leaf, in the file's order
    statistics: tuple[Statistics, ...]  # for each member that it holds, in the schema's order


def parse_segments(contents: Sequence[tuple[str, bytes]], members: Sequence[FuseField]) -> list[list[Block]]:
    return [parse_segment(path, data, members) for path, data in contents]


def parse_segment(path: str, data: bytes, members: Sequence[FuseField]) -> list[Block]:
    with files.parsing(path):
        readers = {member.id: _reader(member) for member in members}
        return [_block(entry, readers) for entry in expect(files.unpack(path, data, 2), list)]


def _block(entry: Any, readers: dict[int, tuple[_Reader, int] | None]) -> Block:
    path = files.resolve(entry["location"][0], "_b")
    metas = entry["col_metas"]
    if any("Native" in meta for meta in metas.values()):
        message = f'the block "{path}" is in Databend\'s native format, and only Parquet blocks are supported'
        raise SqlError(SqlState.FEATURE_NOT_SUPPORTED, message, files.REWRITE.format("storage_format = 'parquet'"))
    chunks = sorted((meta["Parquet"]["offset"], meta["Parquet"]["len"], leaf) for leaf, meta in metas.items())
    size = count(entry["file_size"])
    end = count(chunks[-1][0] + chunks[-1][1])
    if end >= size:
        raise ValueError(f'the columns of "{path}" end after the file does')
    known = entry.get("col_stats") or {}
    statistics = tuple(_statistics(known.get(leaf), reader) for leaf, reader in readers.items() if leaf in metas)
    return Block(path, size, count(entry["row_count"]), tuple(chunk[2] for chunk in chunks), statistics)


def _statistics(entry: Any, reader: tuple[_Reader, int] | None) -> Statistics:
    if entry is None or reader is None:
        return UNKNOWN
    read, slack = reader
    try:
        low, high = read(entry["min"]), read(entry["max"])
    except (KeyError, TypeError):  # "Null", or a kind that is new or not this column's
        low = high = None
    if slack and low is not None:
        low, high = low - slack, high + slack
    return Statistics(low, high, count(entry["null_count"]))


def _reader(member: FuseField) -> tuple[_Reader, int] | None:
    """Return how to read a bound, and how much to widen it. A nested leaf's bounds describe elements, not rows."""
    if not isinstance(decoded(member.type), Scalar):
        return None
    match member.column.oid:
        case pg.INT2 | pg.INT4 | pg.INT8 | pg.NUMERIC:
            return partial(_number, (pg.numeric_size(member.column.typmod) or (0, 0))[1]), 0
        case pg.TEXT:
            return lambda bound: bytes(iter(bound["String"])), 0
        case pg.DATE:
            return lambda bound: expect(bound["Date"], int), 0
        case pg.TIMESTAMP:
            return lambda bound: expect(bound["Timestamp"], int), 0
        case pg.TIMESTAMPTZ:  # the slack makes the bounds hold whether they were chosen by UTC or by local time
            return lambda bound: int.from_bytes(expect(bound["TimestampTz"], bytes)[-8:], signed=True), 2 * DAY_MICROS
    return lambda _: None, 0


def _number(scale: int, bound: Any) -> Key:
    if "Number" in bound:
        return expect(choice(bound["Number"])[1], int)
    digits, size = choice(bound["Decimal"])[1]
    if size["scale"] != scale:
        raise KeyError("scale")
    if isinstance(digits, bytes):
        digits = int.from_bytes(digits, signed=True)
    return Decimal(f"{int(digits, 16) if isinstance(digits, str) else expect(digits, int)}e-{scale}")
