"""Text that DuckDB cannot take as it is gets rewritten as UTF-8 that it can.

A recipe travels in the path that DuckDB is given, so any process on any node can make the same bytes again.
"""

import json
import re
from collections.abc import Iterator
from dataclasses import astuple, dataclass
from itertools import chain
from urllib.parse import unquote

from pgmoor.lake.text import envelopes
from pgmoor.lake.text.source import LINE_END, MAX_ROW_BYTES, TextFile, excerpt

SCHEME = "pgmoor-text"
_NATIVE_COMPRESSIONS = ("none", "gzip", "zstd")


@dataclass(frozen=True)
class Recipe:
    compression: str
    encoding: str
    dropped: int = 0  # lines at the start
    row: str = ""  # from `row_pattern`, to end every row with LF and empty the comment lines
    records: tuple[str, ...] = ()  # the keys that lead to JSON's records

    @property
    def changes_nothing(self) -> bool:
        return self.compression in _NATIVE_COMPRESSIONS and self == Recipe(self.compression, "utf-8")

    def paths(self) -> tuple[str, str]:
        """Return the SQL before and after a list of files, that gives the paths of their tidy forms."""
        recipe = json.dumps(astuple(self)).encode().hex()
        return "list_transform(", f", lambda path: '{SCHEME}://{recipe}/' || url_encode(path))"

    def apply(self, path: str) -> Iterator[bytes]:
        file = TextFile(path, self.compression, self.encoding)
        pieces = _without_lines(file.pieces(), self.dropped)
        if self.row:
            pieces = _rows(file, pieces, re.compile(self.row), self.dropped + 1)
        if self.dropped:
            pieces = _keeping_mark(pieces)
        if self.records:
            pieces = envelopes.unwrap(file, pieces, self.records)
        try:
            yield from (piece.encode() for piece in pieces if piece)
        except UnicodeEncodeError as error:  # half of a surrogate pair
            raise file.undecodable(None) from error


def parse(tidy_path: str) -> tuple[Recipe, str]:
    recipe, _, escaped = tidy_path.removeprefix(f"{SCHEME}://").partition("/")
    compression, encoding, dropped, row, records = json.loads(bytes.fromhex(recipe))
    path = re.sub(r"\[([*?[])\]", r"\1", unquote(escaped))  # a scan gives its paths as globs
    return Recipe(compression, encoding, dropped, row, tuple(records)), path


def row_pattern(comment: str | None, delimiter: str = "", quote: str = "", escape: str = "") -> str:
    """Match a row with its line end, giving it in the first group, or else all that is left in the second.

    As in DuckDB, a quote opens a cell only at its start or after one space.
    """
    body = r"[^\r\n]*+"
    if quote:
        mark = re.escape(quote)
        start = rf"(?<![^{re.escape(delimiter)}\r\n]"
        inside = rf"[^{mark}]++|{mark}{mark}"
        if escape != quote:
            inside = rf"[^{mark}{re.escape(escape)}]++|{re.escape(escape)}[\s\S]|{mark}{mark}"
        opening = rf"(?:{start})|(?<= ){start} ))"
        body = rf"(?:[^{mark}\r\n]++|{opening}{mark}(?:{inside})*+{mark}|(?!{opening}){mark})*+"
    skipped = rf"(?: *+{re.escape(comment)}[^\r\n]*+)?+" if comment else ""
    return rf"{skipped}({body})(?:{LINE_END.pattern})|([\s\S]+)"


def _without_lines(pieces: Iterator[str], count: int) -> Iterator[str]:
    for piece in pieces:
        if count:
            *lines, piece = LINE_END.split(piece, maxsplit=count)
            count -= len(lines)
        if not count:
            yield piece


def _keeping_mark(pieces: Iterator[str]) -> Iterator[str]:
    """DuckDB drops a byte-order mark at the start, which here belongs to the first cell. So it gets one to drop."""
    first = next(filter(None, pieces), "")
    yield f"\ufeff{first}" if first.startswith("\ufeff") else first
    yield from pieces


def _rows(file: TextFile, pieces: Iterator[str], row: re.Pattern[str], line: int) -> Iterator[str]:
    """`line` is the first one's number."""
    rest = ""
    for piece in chain(pieces, [None]):
        if piece is None:
            piece = "\n" if rest else ""
        parts = row.split(rest + piece)
        rows = parts[1::3]
        rest = ""
        if rows and rows[-1] is None:
            rows.pop()
            rest = parts[-2]
        text = "\n".join([*rows, ""])
        line += text.count("\n")
        if len(rest) > MAX_ROW_BYTES:
            raise file.error(line, "begins a row longer than 16 MB", "Look for a quote that is never closed.")
        yield text
    if rest:  # DuckDB would drop it without a word
        hint = "Close it, or add QUOTE = '' or ESCAPE = '\\' to ATTACH TABLE."
        first = LINE_END.split(rest, maxsplit=1)[0]
        raise file.error(line, f"has a quote that is never closed: {excerpt(first)}", hint)
