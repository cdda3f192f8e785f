"""This module edits a statement's text, and maps a position in the result back to the original."""

from collections.abc import Sequence
from typing import NamedTuple


class Edit(NamedTuple):
    """An `Edit` puts `text` in place of `start` up to `end`. A list of edits is sorted, and none overlap."""

    start: int
    end: int
    text: str


def apply(text: str, edits: Sequence[Edit]) -> str:
    pieces = []
    done = 0
    for edit in edits:
        pieces += [text[done : edit.start], edit.text]
        done = edit.end
    return "".join([*pieces, text[done:]])


def origin(position: int, edits: Sequence[Edit]) -> int:
    """Map a position, counted from 1, back. One inside new text maps to the start of what that replaced."""
    offset = position - 1
    for edit in edits:
        if offset < edit.start:
            break
        if offset < edit.start + len(edit.text):
            return edit.start + 1
        offset += edit.end - edit.start - len(edit.text)
    return offset + 1
