"""This module prints errors and notices on standard error, laid out as psql does."""

import sys

from pgmoor.errors import SqlError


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
