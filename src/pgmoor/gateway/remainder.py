"""PostgreSQL's part of a plan, run over the rows of DuckDB's fragments."""

import asyncio
from collections import deque
from collections.abc import Sequence
from itertools import count

from pgmoor.gateway.caller import Caller, Retreat
from pgmoor.gateway.portals import RowSource
from pgmoor.values.chunks import Rows
from pgmoor.wire import frontend
from pgmoor.wire.frontend import PORTAL, Bind, Execute

MAX_FRAGMENT_BYTES = 128 << 20  # PostgreSQL holds the parameters in memory, several times over
_BATCH_ROWS = 10_000
_names = count()


async def gather(source: RowSource, budget: int) -> list[Rows]:
    """All of a fragment's chunks. Past the budget, postgres_fdw's streaming is the better way."""
    chunks = []
    while chunk := await source.read():
        chunks.append(chunk)
        budget -= len(chunk.data)
        if budget < 0:
            raise Retreat("the fragments' rows are too many to pass to PostgreSQL at once")
    return chunks


async def parameters(fragments: Sequence[Sequence[Rows]]) -> tuple[bytes, ...]:
    """A text[] for each column of each fragment."""

    def encode() -> tuple[bytes, ...]:
        import pyarrow as pa  # slow to import, and not needed until now

        from pgmoor.values.rows import array_parameter

        arrays = []
        for chunks in fragments:
            table = pa.concat_tables(pa.ipc.open_stream(chunk.data).read_all() for chunk in chunks)
            columns = table.columns or [pa.nulls(sum(chunk.count for chunk in chunks), pa.string())]
            arrays += [array_parameter(column) for column in columns]
        return tuple(arrays)

    return await asyncio.to_thread(encode)


class Remainder:
    """A portal of PostgreSQL's for each batch of parameters in turn."""

    def __init__(self, caller: Caller, formats: tuple[int, ...]) -> None:
        self.caller = caller
        self.formats = formats
        self.name = b"pgmoor remainder %d" % next(_names)
        self.source: RowSource | None = None  # of further batches
        self._open = False
        self._rows: deque[Rows] = deque()

    async def start(self, sql: str, fragments: Sequence[Sequence[Rows]]) -> None:
        await self._bind(fragments, self.caller.parse(self.name, sql))

    async def _bind(self, fragments: Sequence[Sequence[Rows]], first: list[bytes]) -> None:
        bind = Bind(self.name, self.name, (1,), await parameters(fragments), self.formats)
        await self.caller.exchange([*first, frontend.close(PORTAL, self.name), bind.encode()])
        self._open = True

    async def read(self) -> Rows | None:
        while not self._rows:
            if not self._open:
                if not self.source or not (chunk := await self.source.read()):
                    return None
                await self._bind([[chunk]], [])
            answer = await self.caller.exchange([Execute(self.name, _BATCH_ROWS).encode()])
            self._rows.extend(answer.rows)
            self._open = answer.body(b"s") is not None
        return self._rows.popleft()

    def close(self) -> None:
        if self.source:
            self.source.close()
        self.caller.discard(self.name)
