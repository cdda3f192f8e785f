"""An `AliasCache` spares the analysis of a statement that has been seen before, and needs only its aliases replaced.

The aliases are still looked up at every run. If PostgreSQL answers as it did then, the same edits apply.
"""

import re
import string
from bisect import bisect_right
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import accumulate

from pgmoor.backend.caller import Caller
from pgmoor.caching import BoundedCache
from pgmoor.gateway.prefilter import Prefilter
from pgmoor.rewrite.rewriter import Lookup
from pgmoor.sql.edits import Edit
from pgmoor.sql.lexer import name_character

_KEPT = 256  # statements in a session
_LONGEST = 4096  # characters in each
_ITEM_BYTES = 256  # of a piece, an edit or a look-up
_NAME = name_character(f"{string.ascii_letters}{string.digits}_.")
_DATA = re.compile(rf"""("[^"]*"|'[^']*'|(?<!{_NAME})[0-9]+(?!{_NAME}))""")
_PLACEHOLDERS = {"'": "'", **dict.fromkeys(string.digits, "0")}  # by a literal's first character
_HIDES_QUOTES = re.compile(r"[$`]|--|/\*")  # which only the lexer can follow


@dataclass(frozen=True)
class RewriteInputs:
    """These are all that a rewriting depended on, apart from the text."""

    version: int  # of the prefilter
    lookups: Sequence[Lookup]


_Rewriting = tuple[RewriteInputs, list[tuple[int, Edit]]]


class AliasCache:
    def __init__(self, caller: Caller, prefilter: Prefilter) -> None:
        self._caller = caller
        self._prefilter = prefilter
        self._by_shape: BoundedCache[tuple[str, ...], _Rewriting] = BoundedCache(_KEPT)

    async def holds(self, inputs: RewriteInputs | None) -> bool:
        if inputs is None or inputs.version != self._prefilter.version:
            return False
        for sql, name, rows in inputs.lookups:
            if await self._caller.look_up(sql, name) != rows:
                return False
        return True

    def remember(self, sql: str, inputs: RewriteInputs, edits: Sequence[Edit]) -> None:
        """Each edit is kept with the piece in which it begins, and counts from there."""
        if not (pieces := _pieces(sql)):
            return
        starts = [0, *accumulate(map(len, pieces))]
        places = [bisect_right(starts, edit.start) - 1 for edit in edits]
        anchored = [(place, _moved(edit, -starts[place])) for place, edit in zip(places, edits, strict=True)]
        size = len(sql) + (len(pieces) + len(anchored) + len(inputs.lookups)) * _ITEM_BYTES
        self._by_shape.put(_shape(pieces), (inputs, anchored), size)

    async def recall(self, sql: str) -> list[Edit] | None:
        """Return the edits for a simple Query that differs from an earlier one only in its integers and strings."""
        if not self._by_shape:
            return None
        pieces = _pieces(sql)
        inputs, anchored = self._by_shape.get(_shape(pieces)) or (None, [])
        if not await self.holds(inputs):
            return None
        return [_moved(edit, sum(map(len, pieces[:place]))) for place, edit in anchored]


def _pieces(sql: str) -> list[str]:
    """Split so that every second piece is a literal or a quoted name. A backslash's meaning depends on a setting."""
    if len(sql) > _LONGEST or "\\" in sql:
        return []
    return [sql] if _HIDES_QUOTES.search(sql) else _DATA.split(sql)


def _shape(pieces: list[str]) -> tuple[str, ...]:
    return (*pieces[::2], *[_PLACEHOLDERS.get(piece[0], piece) for piece in pieces[1::2]])


def _moved(edit: Edit, by: int) -> Edit:
    return Edit(edit.start + by, edit.end + by, edit.text)
