"""With array_nulls off, no text stands for a NULL in an array, and postgres_fdw would read the string NULL."""

import re
from collections.abc import Awaitable, Callable, Sequence

from pgmoor.errors import SqlError, SqlState
from pgmoor.wire.framing import HEADER, Body

Send = Callable[[bytes], Awaitable[None]]

_NULL_ELEMENT = re.compile(rb"[{,]NULL[,}]")
_QUOTED = re.compile(rb'"(?:[^"\\]|\\.)*+"', re.DOTALL)


def refusing(send: Send, arrays: Sequence[int]) -> Send:
    """Return a sender of DataRow messages that fails if an array in one of these columns holds a NULL."""

    async def checked(data: bytes) -> None:
        if arrays and _NULL_ELEMENT.search(data) and _has_null_element(data, arrays):
            message = "an array of an attached table holds a NULL, which a table scan cannot read with array_nulls off"
            raise SqlError(SqlState.FEATURE_NOT_SUPPORTED, message, "SET array_nulls = on.")
        await send(data)

    return checked


def _has_null_element(data: bytes, arrays: Sequence[int]) -> bool:
    start = 0
    while start < len(data):
        end = start + 1 + HEADER.unpack_from(data, start)[1]
        if _NULL_ELEMENT.search(data, start, end):
            cells = Body(data[start + HEADER.size : end]).values()
            if any(_NULL_ELEMENT.search(_QUOTED.sub(b"x", cells[column] or b"")) for column in arrays):
                return True
        start = end
    return False
