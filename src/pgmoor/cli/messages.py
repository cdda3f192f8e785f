"""This module prints to standard error: errors and notices, laid out as psql does, and progress."""

import sys
import time

from pgmoor.errors import SqlError

_QUIET_SECONDS = 0.5
_REDRAW_SECONDS = 0.1


def say(text: str) -> None:
    sys.stdout.flush()  # keeps the order when both streams go to one place
    print(text, file=sys.stderr)


def show_error(error: SqlError) -> None:
    """Notes added to the exception, such as the statement's line, come right under the message."""
    notes = getattr(error, "__notes__", [])
    say(describe("ERROR", f"{error.message} (SQLSTATE {error.sqlstate})", error.detail, error.hint, *notes))


def describe(severity: str, message: str, detail: str | None, hint: str | None, *notes: str) -> str:
    extras = [f"{label}:  {text}" for label, text in (("DETAIL", detail), ("HINT", hint)) if text]
    return "\n".join([f"{severity}:  {message}", *notes, *extras])


def point_at(script: str, offset: int) -> str:
    """Return the script's line at `offset`, cut to fit a terminal, with a caret under that character."""
    line_start = script.rfind("\n", 0, offset) + 1
    start = max(line_start, offset - 60)
    number = script.count("\n", 0, offset) + 1
    label = f"LINE {number}: " + ("..." if start > line_start else "")
    line = script[start : offset + 40].partition("\n")[0].replace("\t", " ")
    return f"{label}{line}\n{' ' * (len(label) + offset - start)}^"


class Progress:
    """`Progress` draws one line on the terminal that shows a long statement is alive."""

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
