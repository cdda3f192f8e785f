"""These classes hold encoded rows, ready for a socket. The module is light enough for the gateway's process."""

from dataclasses import dataclass
from typing import Final

_END_SIZE: Final = 4


@dataclass(frozen=True)
class Rows:
    """`Rows` holds protocol messages, one per row."""

    data: bytes
    count: int
    ends: bytes  # native int32, where each message ends; a split keeps the origin, so the last is the end of data

    def split(self, count: int) -> tuple["Rows", "Rows"]:
        """Return the first `count` rows, or all if there are fewer, and the rest."""
        if count <= 0:
            return NO_ROWS, self
        if count >= self.count:
            return self, NO_ROWS
        ends = memoryview(self.ends).cast("i")
        cut = len(self.data) - (ends[-1] - ends[count - 1])
        first = Rows(self.data[:cut], count, self.ends[: count * _END_SIZE])
        return first, Rows(self.data[cut:], self.count - count, self.ends[count * _END_SIZE :])


NO_ROWS: Final = Rows(b"", 0, b"")


class Pieces(list[bytes]):
    """`Pieces` is a file that keeps what it is given, so that the bytes move only once, when they are joined."""

    closed = False

    def write(self, data: bytes) -> None:
        self.append(data)
