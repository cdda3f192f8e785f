"""Changes to a statement's text, and the way back from a position in the result."""

from collections.abc import Sequence
from typing import NamedTuple


class Edit(NamedTuple):
    """Puts `text` in place of the characters from `start` up to `end`. A list of them is sorted, and none overlap."""

    start: int
    end: int
    text: str


def apply(text: str, edits: Sequence[Edit]) -> str:
    pieces, done = [], 0
    for edit in edits:
        pieces += [text[done : edit.start], edit.text]
        done = edit.end
    return "".join([*pieces, text[done:]])


def origin(position: int, edits: Sequence[Edit]) -> int:
    """Positions count from 1, as in errors. One inside new text gives the start of what that replaced."""
    offset = position - 1
    for edit in edits:
        if offset < edit.start:
            break
        if offset < edit.start + len(edit.text):
            return edit.start + 1
        offset += edit.end - edit.start - len(edit.text)
    return offset + 1
