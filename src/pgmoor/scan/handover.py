"""This module hands DuckDB's rows to a statement of PostgreSQL's.

PostgreSQL reads them from the scan endpoint (`scan/fragments.py`), in bounded memory and past its log. Parameters are
quicker and need no way back to the gateway, so they serve for few rows, on a server that would not log them.
"""

import asyncio
import sys
import time
from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import asynccontextmanager
from weakref import WeakKeyDictionary

from pgmoor import pgtypes as pg
from pgmoor.backend.caller import Caller, Retreat
from pgmoor.backend.cancellation import Interrupts
from pgmoor.backend.portals import RowSource
from pgmoor.engine.pool import Engine
from pgmoor.errors import SqlError
from pgmoor.plan.settings import SessionSettings
from pgmoor.query.algebra import FragmentScan
from pgmoor.scan.fragments import LABEL, FragmentSpool
from pgmoor.scan.packing import pack, text_arrays, unnesting_sql, unpacking_sql
from pgmoor.sql.quoting import pg_literal
from pgmoor.values.chunks import Rows
from pgmoor.values.encodings import UNCONVERTED

SMALL_BYTES = 4 << 20  # of all a statement's parameters
MAX_PARAMETER_BYTES = 128 << 20  # without the endpoint. PostgreSQL holds them in memory, several times over
_TINY_BYTES = 64 << 10  # of a fragment that is worth neither a thread nor a file
_RETRY_SECONDS = 60.0  # before PostgreSQL is asked again to call an endpoint that it could not reach

_CHUNKS_SQL = "pgmoor.fragments /* {} */ WHERE token OPERATOR(pg_catalog.=) {} AND estimate OPERATOR(pg_catalog.=) {}"
# Without the clause it would take on "C", the collation of its second argument.
_FROM_UTF8 = """(pg_catalog.convert_from({}, 'UTF8') COLLATE pg_catalog."default")"""

_unreachable_until: WeakKeyDictionary[Engine, float] = WeakKeyDictionary()  # for each gateway
_of_cursors: WeakKeyDictionary[Caller, list[FragmentSpool]] = WeakKeyDictionary()


def logs_parameters(settings: SessionSettings) -> bool:
    """Say whether the server's log might show a statement's parameters, if that is slow, is sampled or fails."""
    if settings["log_parameter_max_length_on_error"] != "0" or settings["pgaudit.log_parameter"] == "on":
        return True
    if settings["auto_explain.log_min_duration"] not in ("", "-1"):
        return True  # a plan has them as constants
    durations = settings["log_min_duration_statement"], settings["log_min_duration_sample"]
    sampled = settings["log_transaction_sample_rate"] != "0"
    logs_statements = settings["log_statement"] != "none" or durations != ("-1", "-1") or sampled
    return logs_statements and settings["log_parameter_max_length"] != "0"


class Handover:
    """Holds the fragments of one statement until it is closed.

    The statement has `own` parameters before `values`. With None it can take none, as COPY cannot.
    """

    def __init__(
        self, caller: Caller, engine: Engine, interrupts: Interrupts, settings: SessionSettings, own: int | None = 0
    ) -> None:
        self.types: list[int] = []
        self.values: list[bytes] = []  # in binary format
        self.size = 0  # of all the fragments, in bytes
        self._caller = caller
        self._engine = engine
        self._interrupts = interrupts
        self._own = own
        # PostgreSQL would take text to be in the client's encoding, which may not even have the lake's characters.
        self._takes_arrays = own is not None and caller.encoding in UNCONVERTED
        self._prefers_endpoint = not self._takes_arrays or logs_parameters(settings)
        self._held = 0  # the bytes of the fragments that are parameters
        self._spools: list[FragmentSpool] = []
        self._ready: FragmentSpool | None = None  # claimed, and still empty

    @asynccontextmanager
    async def preparing(self) -> AsyncIterator[None]:
        """Have PostgreSQL call the endpoint while a fragment's job starts, which must not use the caller."""
        if not self._prefers_endpoint:
            yield
            return

        async def claim() -> None:
            async with self._caller.aside:  # a long wait parks the backend
                await self._claim()

        claiming = asyncio.create_task(claim())
        try:
            yield
        except asyncio.CancelledError:
            claiming.cancel()
            raise
        finally:
            await claiming

    async def take(
        self,
        source: RowSource,
        scan: FragmentScan,
        rescanned: bool = False,
        rest: Callable[[], RowSource] | None = None,
    ) -> str:
        """Read a fragment to its end, so that any error of DuckDB's comes before PostgreSQL's first row.

        The source gives at least one Arrow chunk of texts. Return a query of its rows, with columns a0, a1 and so on.
        With `rest`, a long fragment is read only as PostgreSQL asks for it, from the source that this hands over.
        """
        chunks: list[Rows] = []
        is_small = await _gather(source, chunks, SMALL_BYTES - self._held)
        if (not is_small or self._wants_spool(chunks)) and (spool := await self._spool()):
            if rest and not is_small:
                for first in chunks:
                    await self._write(spool, first, scan)
                spool.feed(rest(), lambda rows: pack([rows], _oids(scan)))
                return self._from_endpoint(spool, scan, sys.maxsize)
            async with self._interrupts.watching():
                while chunk := chunks.pop(0) if chunks else await source.read():
                    await self._write(spool, chunk, scan)
            sql = self._from_endpoint(spool, scan)
            return f"WITH fragment AS MATERIALIZED ({sql}) SELECT * FROM fragment" if rescanned else sql
        if not is_small and not await _gather(source, chunks, MAX_PARAMETER_BYTES - self._held):
            raise Retreat("the fragments' rows are too many for parameters, and the scan endpoint cannot serve them")
        return await self._as_parameters(chunks, scan)

    async def take_chunk(self, chunk: Rows, scan: FragmentScan) -> str:
        """Act as `take` for a fragment of one chunk, which needs no disk."""
        if self._wants_spool([chunk]) and (spool := await self._spool()):
            spool.hold(await asyncio.to_thread(pack, [chunk], _oids(scan)), chunk.count)
            return self._from_endpoint(spool, scan)
        return await self._as_parameters([chunk], scan)

    def detach(self) -> None:
        """Leave the fragments to a cursor, which outlives its DECLARE. They go with the transaction at the latest."""
        _of_cursors.setdefault(self._caller, []).extend(self._spools)
        self._spools.clear()

    def clear(self) -> None:
        """Drop the fragments, and be ready for another statement's."""
        while self._spools:
            self._spools.pop().close()
        self.types, self.values = [], []
        self.size = self._held = 0

    def close(self) -> None:
        self.clear()
        if self._ready:
            self._ready.close()

    def _wants_spool(self, chunks: Sequence[Rows]) -> bool:
        return self._prefers_endpoint and any(chunk.count for chunk in chunks)

    async def _claim(self) -> None:
        """Make an empty spool that only the caller's backend can read, if that can reach this gateway's endpoint."""
        if self._ready or time.monotonic() < _unreachable_until.get(self._engine, 0):
            return
        await self._drop_closed_cursors()
        self._ready = spool = FragmentSpool(self._engine.temp_dir, self._caller.pid)
        ((claimed,),) = await self._caller.fetch("SELECT pgmoor.claim_fragment($1)", spool.token)
        if claimed is None:
            _unreachable_until[self._engine] = time.monotonic() + _RETRY_SECONDS
        if claimed != "t":
            spool.close()
            self._ready = None

    async def _drop_closed_cursors(self) -> None:
        """The endpoint cannot tell a CLOSE from a rescan, but an open cursor's text has its spools' labels."""
        spools = _of_cursors.get(self._caller, [])
        spools[:] = [spool for spool in spools if not spool.closed]
        if spools:
            texts = await self._caller.fetch("SELECT statement FROM pg_catalog.pg_cursor()")
            labels = {label for (text,) in texts for label in LABEL.findall(text or "")}
            for spool in spools:
                if spool.label not in labels:
                    spool.close()

    async def _spool(self) -> FragmentSpool | None:
        await self._claim()
        spool, self._ready = self._ready, None
        if spool:
            self._spools.append(spool)
        return spool

    async def _write(self, spool: FragmentSpool, chunk: Rows, scan: FragmentScan) -> None:
        self.size += len(chunk.data)
        if not spool.rows and len(chunk.data) < _TINY_BYTES:
            spool.hold(pack([chunk], _oids(scan)), chunk.count)
            return
        try:
            await asyncio.to_thread(_append, spool, chunk, scan)
        except OSError as error:
            raise Retreat(f"a fragment's rows do not fit on the disk: {error.strerror}") from None

    def _from_endpoint(self, spool: FragmentSpool, scan: FragmentScan, most: int = 0) -> str:
        chunks = _CHUNKS_SQL.format(spool.label, self._parameter(spool.token.encode(), pg.TEXT), spool.rows)
        # The limit cuts nothing. It makes the planner's estimate exact.
        return f"{unpacking_sql(chunks, _oids(scan))} LIMIT {most or spool.rows}"

    async def _as_parameters(self, chunks: Sequence[Rows], scan: FragmentScan) -> str:
        size = sum(len(chunk.data) for chunk in chunks)
        self.size += size
        self._held += size
        if not any(chunk.count for chunk in chunks):
            return unnesting_sql(["CAST('{}' AS pg_catalog.text[])"] * max(len(scan.columns), 1))
        if self._takes_arrays:
            arrays = await asyncio.to_thread(text_arrays, chunks)
            return unnesting_sql([self._parameter(array, pg.BUILTINS[pg.TEXT].array) for array in arrays])
        packed = await asyncio.to_thread(pack, chunks, _oids(scan))
        texts = ", ".join(_FROM_UTF8.format(self._parameter(text, pg.BYTEA)) for text in packed)
        return unpacking_sql(f"(SELECT {texts}) t (separator, chunk)", _oids(scan))

    def _parameter(self, value: bytes, oid: int) -> str:
        if self._own is None:
            return pg_literal("\\x" + value.hex() if oid == pg.BYTEA else value.decode())
        self.types.append(oid)
        self.values.append(value)
        return f"${self._own + len(self.values)}"


def _oids(scan: FragmentScan) -> list[int]:
    return [column.ty.oid for column in scan.columns]


def _append(spool: FragmentSpool, chunk: Rows, scan: FragmentScan) -> None:
    packed = pack([chunk], _oids(scan))
    try:
        spool.append(packed, chunk.count)
    except SqlError as error:
        raise Retreat(f"a fragment's rows do not fit on the disk: {error.detail or error.message}") from None


async def _gather(source: RowSource, chunks: list[Rows], budget: int) -> bool:
    """Add the source's chunks to the list until that passes the budget. Return whether the source ended first."""
    budget -= sum(len(chunk.data) for chunk in chunks)
    while chunk := await source.read():
        chunks.append(chunk)
        budget -= len(chunk.data)
        if budget < 0:
            return False
    return True
