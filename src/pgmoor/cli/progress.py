"""`Progress` draws one line on the terminal that shows a long statement is alive."""

import sys
import time
from typing import Final

_QUIET_SECONDS: Final = 0.5
_REDRAW_SECONDS: Final = 0.1


class Progress:
    def __init__(self) -> None:
        self._terminal = sys.stderr.isatty()
        self._visible = False
        self.restart()

    def restart(self) -> None:
        self.rows = 0
        self._started = time.monotonic()
        self._due = self._started + _QUIET_SECONDS

    def draw(self) -> None:
        if self._terminal and (now := time.monotonic()) >= self._due:
            rows = f", {self.rows:,} rows" if self.rows else ""
            self._write(f"Running for {now - self._started:.1f} s{rows}. Ctrl-C cancels.")
            self._due = now + _REDRAW_SECONDS

    def clear(self) -> None:
        if self._visible:
            self._write("")

    def stop(self) -> None:
        """Stop until the next statement, because rows are going to the terminal and the line would erase some."""
        self.clear()
        self._due = float("inf")

    def _write(self, text: str) -> None:
        print(f"\r\x1b[K{text}", end="", file=sys.stderr, flush=True)
        self._visible = bool(text)
