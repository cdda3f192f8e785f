"""This module gives a text file's characters, a piece at a time, and the errors that point into it."""

import bz2
import codecs
import gzip
import lzma
import re
import zlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import chain
from typing import Any

from pgmoor.errors import SqlError, SqlState
from pgmoor.lake import foreign
from pgmoor.storage.files import open_input, shown

MAX_ROW_BYTES = 16 << 20  # of JSON
LINE_END = re.compile(r"\r*+\n|\r")  # CR CR LF is what Windows makes of CRLF in text mode
_PIECE_BYTES = 1 << 20
_SIGNATURES = {"gzip": rb"\x1f\x8b", "zstd": rb"\x28\xb5\x2f\xfd", "bz2": rb"BZh\d1AY", "xz": rb"\xfd7zXZ"}
_MARKS = {"utf-32": (codecs.BOM_UTF32_LE, codecs.BOM_UTF32_BE), "utf-16": (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)}


def _open_zstd(file: Any) -> Any:
    import pyarrow as pa

    return pa.CompressedInputStream(file, "zstd")


_UNPACKERS: dict[str, Callable[[Any], Any]] = {
    "none": lambda file: file,
    "gzip": gzip.open,
    "zstd": _open_zstd,
    "bz2": bz2.open,
    "xz": lzma.open,
}


@dataclass(frozen=True)
class TextFile:
    path: str  # the engine's
    compression: str
    encoding: str = "utf-8"

    def error(self, line: object, problem: str, hint: str, state: str = SqlState.DATA_EXCEPTION) -> SqlError:
        place = f"line {line} of " if line else ""
        return SqlError(state, f'{place}"{shown(self.path)}" {problem}', hint)

    def blocks(self) -> Iterator[bytes]:
        try:
            with open_input(self.path) as packed, _UNPACKERS[self.compression](packed) as file:
                while block := file.read(_PIECE_BYTES):
                    yield block
        except (OSError, EOFError, zlib.error, lzma.LZMAError) as error:
            hint = "Copy it again if it is damaged. If it is not compressed, add COMPRESSION = none to ATTACH TABLE."
            raise self.error(None, f"cannot be read: {error}", hint, SqlState.DATA_CORRUPTED) from error

    def pieces(self) -> Iterator[str]:
        """Yield its text without a byte-order mark. A piece ends with a line, unless that is longer than a piece."""
        rest = ""
        for text in self._decoded():
            rest += text
            whole = rest.rstrip("\r")  # LF may follow
            end = whole.rfind("\n") + 1 or whole.rfind("\r") + 1
            if not end and len(rest) > _PIECE_BYTES:
                end = len(whole) or len(rest)
            if end:
                yield rest[:end]
                rest = rest[end:]
        if rest:
            yield rest

    def _decoded(self) -> Iterator[str]:
        blocks = self.blocks()
        first = next(blocks, b"")
        self._require_text(first)
        encoding = self.encoding
        if encoding in _MARKS and not first.startswith(_MARKS[encoding]):
            if first.startswith(b"\0"):
                hint = f"Write ENCODING = '{encoding}-be' or ENCODING = '{encoding}-le' in ATTACH TABLE."
                raise self.error(None, "has no byte-order mark", hint, SqlState.CHARACTER_NOT_IN_REPERTOIRE)
            encoding += "-le"  # as bytes.decode has it; the incremental decoder insists on a mark
        decoder = codecs.getincrementaldecoder(encoding)()
        line = 1
        for block in chain([first], blocks, [b""]):
            try:
                text = decoder.decode(block, final=not block)
            except UnicodeError as error:
                valid = error.object[: error.start] if isinstance(error, UnicodeDecodeError) else b""
                raise self.undecodable(line + valid.count(b"\n"), first) from error
            if block is first and "\0" in text.partition("\n")[0]:  # UTF-16 may pass for UTF-8
                raise self.undecodable(1, first)
            yield text.lstrip("\ufeff") if block is first else text
            line += text.count("\n")

    def _require_text(self, start: bytes) -> None:
        foreign.refuse_start(shown(self.path), start[: foreign.START_BYTES])
        if start.startswith(b"PAR1\x15"):
            hint = "Write FORMAT = parquet in ATTACH TABLE."
            raise self.error(None, "is a Parquet file", hint, SqlState.WRONG_OBJECT_TYPE)
        for name, signature in _SIGNATURES.items():
            if re.match(signature, start):
                hint = f"Add COMPRESSION = {name} to ATTACH TABLE." if self.compression == "none" else "Unpack it once."
                raise self.error(None, f"is compressed with {name}", hint)

    def undecodable(self, line: int | None, start: bytes = b"") -> SqlError:
        marked = next((name for name, marks in _MARKS.items() if start.startswith(marks)), None)
        hint = "Save it as UTF-8, or name its encoding in ATTACH TABLE, as in ENCODING = 'windows-1252'."
        if marked and marked != self.encoding:
            hint = f"Add ENCODING = '{marked}' to ATTACH TABLE, or save it as UTF-8."
        elif b"\0" in start:
            hint = "Save it as UTF-8, or name its encoding in ATTACH TABLE, as in ENCODING = 'utf-16-le'."
        return self.error(line, f"is not {self.encoding} text", hint, SqlState.CHARACTER_NOT_IN_REPERTOIRE)


def excerpt(text: str) -> str:
    shortened = text if len(text) <= 80 else f"{text[:80]}..."
    return '"' + re.sub(r"[\x00-\x08\x0a-\x1f]", "?", shortened) + '"'


def line_of(file: TextFile, text: str) -> int | None:
    """Return the first line that has this text, other than as part of a longer word or number."""
    escaped = re.escape(text)
    return find_line(file, rf"{escaped}(?<![\w./-]{escaped})(?![\w./-])")


def find_line(file: TextFile, pattern: str) -> int | None:
    line = 1
    for piece in file.pieces():
        text = LINE_END.sub("\n", piece) if "\r" in piece else piece
        if match := re.search(pattern, text, re.MULTILINE):
            return line + text.count("\n", 0, match.start())
        line += text.count("\n")
    return None
