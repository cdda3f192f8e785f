"""This module serves the foreign table pgmoor.fragments, through which PostgreSQL reads DuckDB's rows at any size.

A row of that table is a whole chunk of a fragment, so PostgreSQL holds a bounded number of bytes however wide the rows.

The first connection to give a fragment's token has claimed it, and no other may read it. The gateway has the backend
do so before the token is in any statement's text. The backend's pid would not be proof enough, since a session can
choose the application_name that carries it.
"""

import asyncio
import os
import re
import secrets
import threading
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from pgmoor.backend.portals import RowSource
from pgmoor.engine.errors import convert
from pgmoor.engine.spooling import SpoolSpace
from pgmoor.errors import SqlError, SqlState
from pgmoor.scan import remote
from pgmoor.scan.packing import Packed
from pgmoor.values.chunks import Rows

TOKEN = re.compile(r"fragment-[0-9a-f]{32}")
LABEL = re.compile(r"fragment-[0-9a-f]{16}")
_ESTIMATE = re.compile(r'estimate"? = ([0-9]{1,18})')
_ROWS_PER_UNNEST = 10  # what the planner expects of an array that it cannot see
_ROW_COST = 0.01

_spools: dict[str, "FragmentSpool"] = {}  # by token


@dataclass(frozen=True)
class _Stored:
    separator: bytes
    offset: int
    size: int


class FragmentSpool:
    """Keeps a fragment's chunks in a file. That is open only during a read or a write, as cursors may be many."""

    def __init__(self, temp_dir: Path, pid: int) -> None:
        self.token = f"fragment-{secrets.token_hex(16)}"
        self.label = f"fragment-{secrets.token_hex(8)}"  # which is no secret
        self.pid = pid
        self.closed = False
        self.reader: FragmentReader | None = None
        self.rows = 0
        self._chunks: list[Packed | _Stored] = []
        self._feed: tuple[RowSource, Callable[[Rows], Packed]] | None = None
        self._path = temp_dir / self.label
        self._space = SpoolSpace(temp_dir)
        self._opening = threading.Lock()  # so that a cancelled statement's last write brings no file back
        _spools[self.token] = self

    def hold(self, packed: Packed, rows: int) -> None:
        """Add a chunk that stays in memory."""
        self._chunks.append(packed)
        self.rows += rows

    def append(self, packed: Packed, rows: int) -> None:
        """Write a chunk. This blocks."""
        with self._opening:
            if self.closed:
                raise _unknown()
            self._space.take(len(packed.chunk))
            self._path.touch(mode=0o600)
        with self._path.open("r+b") as file:
            offset = file.seek(0, os.SEEK_END)
            file.write(packed.chunk)
        self._chunks.append(_Stored(packed.separator, offset, len(packed.chunk)))
        self.rows += rows

    def feed(self, source: RowSource, packed: Callable[[Rows], Packed]) -> None:
        """Take the remaining chunks from the source only as they are asked for, and close it with the spool."""
        self._feed = source, packed

    async def _take_more(self, source: RowSource, packed: Callable[[Rows], Packed]) -> None:
        try:
            if rows := await source.read():
                await asyncio.to_thread(lambda: self.append(packed(rows), rows.count))
            else:
                self._feed = None
        except BaseException as error:
            self.close()  # a lost chunk must not be passed over
            if isinstance(error, OSError):
                raise convert(error) from None
            raise

    async def read(self, index: int) -> Packed | None:
        """Return a chunk, or None after the last."""
        if self._feed and index >= len(self._chunks):
            await self._take_more(*self._feed)
        if self.closed:
            raise _unknown()
        chunk = self._chunks[index] if index < len(self._chunks) else None
        return await asyncio.to_thread(self._load, chunk) if isinstance(chunk, _Stored) else chunk

    def _load(self, stored: _Stored) -> Packed:
        try:
            with self._path.open("rb") as file:
                file.seek(stored.offset)
                return Packed(stored.separator, file.read(stored.size))
        except FileNotFoundError:
            raise _unknown() from None

    def close(self) -> None:
        with self._opening:
            self.closed = True
        if self._feed:
            self._feed[0].close()
            self._feed = None
        if _spools.pop(self.token, None):
            self._chunks.clear()
            self._path.unlink(missing_ok=True)
            self._space.give_back(self._space.held)


@dataclass
class _Position:
    spool: FragmentSpool
    index: int = 0


class FragmentReader:
    """Holds one connection's cursors on fragments. They are mere positions, which no savepoint need disturb."""

    def __init__(self, pid: int) -> None:
        self._pid = pid
        self._cursors: dict[str, _Position] = {}

    def __contains__(self, cursor: str) -> bool:
        return cursor in self._cursors

    def declare(self, cursor: str, condition: str, values: remote.Values) -> None:
        token = TOKEN.search(remote.with_values(condition, values))
        spool = _spools.get(token[0]) if token else None
        if not spool or spool.pid != self._pid or spool.reader not in (None, self):
            raise _unknown()
        spool.reader = self
        self._cursors[cursor] = _Position(spool)

    async def fetch(self, cursor: str) -> Packed | None:
        """Return the next chunk, or None at the end."""
        position = self._cursors[cursor]
        chunk = await position.spool.read(position.index)
        position.index += 1
        return chunk

    def rewind(self, cursor: str) -> None:
        self._cursors[cursor] = _Position(self._cursors[cursor].spool)

    def close(self, cursor: str) -> None:
        self._cursors.pop(cursor, None)

    def end_transaction(self) -> None:
        """Drop what this connection has claimed. PostgreSQL has by now read any cursor WITH HOLD to its end."""
        self._cursors.clear()
        for spool in [spool for spool in _spools.values() if spool.reader is self]:
            spool.close()


def estimate_fragment(condition: str) -> str:
    """Write the line of EXPLAIN that makes the planner expect, once they are unnested, the rows that are asked for."""
    given = _ESTIMATE.search(condition)
    rows = int(given[1]) if given else 0
    return f"Scan  (cost=0.00..{rows * _ROW_COST:.2f} rows={rows // _ROWS_PER_UNNEST + 1} width=32)"


def _unknown() -> SqlError:
    hint = "Only the statements that pgmoor's gateway writes can read pgmoor.fragments."
    return SqlError(SqlState.INSUFFICIENT_PRIVILEGE, "this session has no such fragment", hint)
