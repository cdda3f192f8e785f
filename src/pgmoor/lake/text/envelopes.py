"""This module rewrites the records that JSON holds under a key as JSON Lines. A document may be larger than memory."""

import json
import re
from collections.abc import Iterator

from pgmoor.errors import SqlError
from pgmoor.lake.text.source import MAX_ROW_BYTES, TextFile, excerpt

_DECODER = json.JSONDecoder(parse_int=str, parse_float=str)
_TOKEN = re.compile(r"[^ \t\r\n]")
_PIECE = 1 << 20


def unwrap(file: TextFile, pieces: Iterator[str], keys: tuple[str, ...]) -> Iterator[str]:
    cursor = _Cursor(file, pieces)
    lines: list[str] = []
    size = 0
    while cursor.peek():
        for record in _records(cursor, keys):
            lines.append(record.replace("\n", " ").replace("\r", " ") + "\n")  # no string holds a bare line break
            size += len(record)
            if size > _PIECE:
                yield "".join(lines)
                lines, size = [], 0
    yield "".join(lines)


class _Cursor:
    def __init__(self, file: TextFile, pieces: Iterator[str]) -> None:
        self.file = file
        self._pieces = pieces
        self._text = ""
        self._at = 0
        self._lines_before = 0

    def peek(self) -> str:
        """Return the next character that is not white space, or an empty string at the end."""
        while not (token := _TOKEN.search(self._text, self._at)):
            self._at = len(self._text)
            if not self._read_more():
                return ""
        self._at = token.start()
        return token[0]

    def take(self, expected: str) -> str:
        if not (character := self.peek()) or character not in expected:
            raise self._invalid(f"Expecting {' or '.join(expected)}")
        self._at += 1
        return character

    def value(self) -> str:
        self.peek()
        while True:
            try:
                end = _DECODER.raw_decode(self._text, self._at)[1]
            except (json.JSONDecodeError, RecursionError) as error:
                if len(self._text) - self._at > MAX_ROW_BYTES or not self._read_more():
                    raise self._invalid(getattr(error, "msg", "Too deep")) from error
                continue
            if end + 2 < len(self._text) or not self._read_more():  # a number may go on in the next piece
                text, self._at = self._text[self._at : end], end
                return text

    def items(self, brackets: str) -> Iterator[None]:
        """Stop before each item of an array or an object, which the caller reads."""
        self.take(brackets[0])
        if self.peek() == brackets[1]:
            self.take(brackets[1])
            return
        yield
        while self.take("," + brackets[1]) == ",":
            yield

    def key(self) -> str:
        if self.peek() != '"':
            raise self._invalid("Expecting a key")
        name: str = json.loads(self.value())
        self.take(":")
        return name

    def skip(self) -> None:
        """An array goes item by item, since it may be as long as that of the records."""
        if self.peek() != "[":
            self.value()
            return
        for _ in self.items("[]"):
            self.value()

    def _read_more(self) -> bool:
        if (piece := next(self._pieces, None)) is None:
            return False
        self._lines_before += self._text.count("\n", 0, self._at)
        self._text, self._at = self._text[self._at :] + piece, 0
        return True

    def _invalid(self, cause: str) -> SqlError:
        line = self._lines_before + self._text.count("\n", 0, self._at) + 1
        problem = f"is not valid JSON near line {line}: {cause}"
        return self.file.error(None, problem, "Mend it. A record may have 16 MB.")


def _records(cursor: _Cursor, keys: tuple[str, ...]) -> Iterator[str]:
    if cursor.peek() == "[":
        for _ in cursor.items("[]"):
            yield from _under_key(cursor, keys) if keys else [cursor.value()]
    elif keys:
        yield from _under_key(cursor, keys)
    elif (record := cursor.value()) != "null":
        yield record


def _under_key(cursor: _Cursor, keys: tuple[str, ...]) -> Iterator[str]:
    found = False
    others: list[str] = []
    if cursor.peek() == "{":
        for _ in cursor.items("{}"):
            if (name := cursor.key()) == keys[0]:
                found = True
                yield from _records(cursor, keys[1:])
            else:
                others = [*others[:9], name]
                cursor.skip()
    if not found:
        known = f"The keys there include {', '.join(map(excerpt, others))}. " if others else ""
        problem = f"has a document without the key {excerpt(keys[0])}"
        raise cursor.file.error(None, problem, f"{known}Correct RECORDS in ATTACH TABLE.")
