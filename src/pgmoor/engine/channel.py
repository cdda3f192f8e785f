"""The pool and a worker exchange pickles, each after its length.

The pool sends a Job or a DecodeRequest, and may send None to interrupt it.
The worker answers with any number of Rows, then one End.
"""

import pickle
from dataclasses import dataclass
from typing import TYPE_CHECKING

from pgmoor.engine.jobs import Summary
from pgmoor.errors import SqlError
from pgmoor.values.chunks import Pieces

if TYPE_CHECKING:  # a worker starts faster without it
    import asyncio

LENGTH_BYTES = 8


@dataclass(frozen=True)
class End:
    outcome: Summary | SqlError
    reusable: bool = True  # whether the worker is fit for another job


def frame(message: object) -> bytes:
    pieces = Pieces()
    pickle.dump(message, pieces, pickle.HIGHEST_PROTOCOL)
    return b"".join([sum(map(len, pieces)).to_bytes(LENGTH_BYTES), *pieces])


async def read_frame(reader: "asyncio.StreamReader") -> bytes:
    """Read the pickle of one message."""
    return await reader.readexactly(int.from_bytes(await reader.readexactly(LENGTH_BYTES)))
