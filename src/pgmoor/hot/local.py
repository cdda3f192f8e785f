"""Copies of local tables' columns, used only where they provably hold the caller's rows.

That is when the caller's snapshot is the very one at which the copy was last seen to be current, the caller has written
nothing, and the table has the same file. After any commit in the cluster the copy must be checked again.
"""

import asyncio
import tempfile
from collections.abc import AsyncIterator, Awaitable, Callable, Hashable, Sequence
from contextlib import asynccontextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import ClassVar

from pgmoor.catalog.connections import Connection, Pool, sql_errors
from pgmoor.engine.inputs import fetch_sql
from pgmoor.engine.jobs import Job
from pgmoor.errors import SqlError, SqlState
from pgmoor.hot.copies import Columns, Copies, Copy
from pgmoor.plan.local import local_input
from pgmoor.query import algebra as ir
from pgmoor.query.objects import Table
from pgmoor.query.printer import Printer
from pgmoor.sql.quoting import identifier
from pgmoor.translate.inputs import CopyRead, LocalRead, Transfer
from pgmoor.wire.backend import data_row

Fetch = Callable[[str, str], Awaitable[list[tuple[str | None, ...]]]]

MIN_PAGES = 128  # in the largest table of a query; less is fetched about as fast
_QUIET_SECONDS = 0.05
_STAMPS_SQL = """
SELECT pg_catalog.pg_current_snapshot(), pg_catalog.pg_relation_filenode(t)
FROM pg_catalog.unnest($1::pg_catalog.oid[]) t
WHERE pg_catalog.pg_current_xact_id_if_assigned() IS NULL AND NOT pg_catalog.pg_is_in_recovery()"""
_SHAPE_SQL = """
SELECT pg_current_snapshot()::text, pg_relation_filenode(%(name)s::regclass)::text,
  ARRAY(SELECT concat_ws(' ', attnum, attname, atttypid, atttypmod) FROM pg_attribute
        WHERE attrelid = %(name)s::regclass AND attrelid = %(oid)s AND NOT attisdropped)"""


@dataclass
class _Stamp:
    snapshot: str  # at which the copy was last seen to be current
    filenode: str
    horizon: int  # every transaction before this one had ended when the copy was made
    rows: int


@dataclass(frozen=True)
class _Origin:
    table: Table
    service: Pool
    spool_folder: Path
    kind: ClassVar[str] = "local"

    @property
    def key(self) -> Hashable:
        return self.kind, self.table.oid

    @property
    def version(self) -> object:
        return self.table.sql, self.table.attributes

    def estimated_bytes(self, columns: Columns) -> float:
        return max(self.table.rows * len(columns) * 8, self.table.pages * 1024)

    async def is_settled(self) -> bool:
        before = await self.service.fetch("SELECT pg_current_snapshot()::text")
        await asyncio.sleep(_QUIET_SECONDS)
        return before == await self.service.fetch("SELECT pg_current_snapshot()::text")

    @asynccontextmanager
    async def _looking(self) -> AsyncIterator[tuple[Connection, str, str, list[str]]]:
        """Under one snapshot, taken after the lock. Gives it, the table's file and its columns."""
        with sql_errors():
            async with self.service.connection() as connection, connection.transaction():
                await connection.execute(
                    "SET TRANSACTION ISOLATION LEVEL REPEATABLE READ; SET LOCAL row_security = off;"
                    f"SET LOCAL lock_timeout = 100; LOCK ONLY {self.table.sql} IN ACCESS SHARE MODE"
                )
                cursor = await connection.execute(_SHAPE_SQL, {"name": self.table.sql, "oid": self.table.oid})
                [(snapshot, filenode, shape)] = await cursor.fetchall()
                yield connection, snapshot, filenode, shape

    async def renew(self, copy: Copy) -> bool:
        """A row that is older than the copy is in it. If all are, and as many as then, none has changed."""
        stamp: _Stamp = copy.stamp
        async with self._looking() as (connection, snapshot, filenode, shape):
            if int(snapshot.split(":")[1]) - stamp.horizon > 2**30:  # age() would soon wrap around
                return False
            cursor = await connection.execute(
                f"SELECT count(*), coalesce(min(age(xmin)) > age('{stamp.horizon % 2**32}'::xid), true) "
                f"FROM ONLY {self.table.sql}"
            )
            if current := bool(shape) and filenode == stamp.filenode and await cursor.fetchone() == (stamp.rows, True):
                stamp.snapshot = snapshot
        return current

    @asynccontextmanager
    async def reading(self, columns: Columns) -> AsyncIterator[tuple[Job, dict[Hashable, str], _Stamp]]:
        parts: list[tuple[int, ir.Column, Transfer]] = list(columns.values())
        numbers = {column.id: number for number, column, _ in parts}
        scan = ir.Scan(tuple(column for _, column, _ in parts), self.table, numbers, only=True)
        source = local_input(LocalRead("fetched", scan, tuple(transfer for *_, transfer in parts)), Printer({}), True)
        attributes = self.table.attributes
        names = {key: f"{attributes[number].name}_{number}" for key, (number, *_) in columns.items()}
        targets = ", ".join(f"{columns[key][1].name} AS {identifier(name)}" for key, name in names.items())
        with tempfile.NamedTemporaryFile(dir=self.spool_folder, buffering=0) as spool:
            async with self._looking() as (connection, snapshot, filenode, shape):
                expected = {f"{n} {attributes[n].name} {c.ty.type.oid} {c.ty.typmod}" for n, c, _ in parts}
                if not shape or not expected <= set(shape):
                    raise SqlError(SqlState.OBJECT_NOT_IN_PREREQUISITE_STATE, "the table has been altered")
                rows = 0
                async for position, count, *packed in connection.cursor().stream(fetch_sql([source]), binary=True):
                    message = data_row([position.to_bytes(4), count.to_bytes(8), *packed])
                    await asyncio.to_thread(spool.writelines, [message])
                    rows += count
            stamp = _Stamp(snapshot, filenode, int(snapshot.partition(":")[0]), rows)
            yield Job(f"SELECT {targets or 'true'} FROM fetched", (), inputs=(source,), spool=spool.name), names, stamp


class LocalCopies:
    def __init__(self, copies: Copies, service: Pool, spool_folder: Path) -> None:
        self._copies = copies
        self._service = service
        self._spool_folder = spool_folder

    async def find(self, reads: Sequence[CopyRead], fetch: Fetch) -> dict[str, tuple[Copy, str]] | None:
        """For each read its copy and the SQL that reads it, if all are current for the caller, who holds the locks."""
        if max(read.scan.table.pages for read in reads) < MIN_PAGES:
            return None
        stamps = await fetch(_STAMPS_SQL, f"{{{','.join(str(read.scan.table.oid) for read in reads)}}}")
        usable, missed = {}, set()
        for read, stamp in zip(reads, stamps, strict=False):
            origin, columns = _Origin(read.scan.table, self._service, self._spool_folder), _columns(read)
            copy = self._copies.find(origin, columns)
            if copy and stamp == (copy.stamp.snapshot, copy.stamp.filenode):
                names = (f"{identifier(copy.columns[key])} AS {column.name}" for key, (_, column, _) in columns.items())
                usable[read.name] = copy, f"SELECT {', '.join(names) or 'true'} FROM {copy.name}.{copy.name}"
            else:
                self._copies.miss(origin, columns, again=origin.key in missed)
                missed.add(origin.key)
        return usable if len(usable) == len(reads) else None


def _columns(read: CopyRead) -> Columns:
    scan = read.scan
    pairs = zip(scan.columns, read.columns, strict=True)
    return {
        (scan.numbers[c.id], c.ty.type.oid, c.ty.typmod): (scan.numbers[c.id], c, transfer) for c, transfer in pairs
    }
