"""A fallback lets a result stream although its job gambles.

The rows that DuckDB gives before it loses a gamble are exact. So they are handed on, while PostgreSQL holds the same
statement ready in a portal. If the job fails, that portal gives the remaining rows, or PostgreSQL's own error. Only so
many given rows are kept for that. The later ones are held back until the job has ended.
"""

from collections.abc import Sequence
from itertools import count
from pathlib import Path

from pgmoor.backend.caller import Caller
from pgmoor.engine.backlog import ShelvingBacklog
from pgmoor.engine.errors import convert
from pgmoor.engine.given import GivenRows, rows_changed
from pgmoor.values.chunks import Rows
from pgmoor.wire import kinds
from pgmoor.wire.frontend import Bind, Execute

_FIRST_ROWS = 100
_BATCH_BYTES = 4 << 20
_MAX_ROWS = 200_000
_names = count()


class Fallback:
    """Gives the statement's rows from PostgreSQL, less those that the client has been `given` already."""

    def __init__(self, caller: Caller, temp_dir: Path) -> None:
        self.given = GivenRows(temp_dir)
        self._caller = caller
        self._name = b"pgmoor fallback %d" % next(_names)
        self._new = ShelvingBacklog(temp_dir)
        self._batch_rows = _FIRST_ROWS
        self._is_open = True

    async def bind(self, sql: str, types: tuple[int, ...], bind: Bind) -> None:
        """Have PostgreSQL plan the statement and take its snapshot. It reads no row yet."""
        own = Bind(self._name, self._name, bind.formats, bind.values, bind.result_formats)
        await self._caller.exchange([*self._caller.parse(self._name, sql, types), own.encode()], quiet=True)

    async def read(self) -> Rows | None:
        """Call `given.begin` before the first read."""
        while self._is_open and (self.given.catching_up or not self._new):
            answer = await self._caller.exchange([Execute(self._name, self._batch_rows).encode()])
            self._is_open = answer.body(kinds.PORTAL_SUSPENDED) is not None
            rows = _joined(answer.rows)
            fitting = rows.count * _BATCH_BYTES // (len(rows.data) + 1) + 1
            self._batch_rows = min(fitting, self._batch_rows * 4, _MAX_ROWS)
            if (rows := await self.given.strike(rows)).count:
                try:
                    self._new.push(rows)
                except OSError as error:
                    raise convert(error) from None
        if self.given.catching_up:
            raise rows_changed()
        return self._new.pop() if self._new else None

    async def release(self) -> None:
        """Close the portal now, since it would keep the transaction from altering its tables."""
        self.close()
        await self._caller.exchange([])

    def close(self) -> None:
        self.given.close()
        self._new.clear()
        self._caller.discard(self._name)


def _joined(runs: Sequence[Rows]) -> Rows:
    import numpy as np  # slow to import

    starts = np.cumsum([0, *(len(rows.data) for rows in runs)])
    ends = (np.frombuffer(rows.ends, np.int32) + int(start) for rows, start in zip(runs, starts, strict=False))
    data = b"".join(rows.data for rows in runs)
    return Rows(data, sum(rows.count for rows in runs), b"".join(each.tobytes() for each in ends))
