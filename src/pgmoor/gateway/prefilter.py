"""A `Prefilter` tells, without parsing, whether a statement may concern pgmoor. A miss costs speed, not the answer."""

import re
import time
from collections.abc import Iterable

from pgmoor.catalog.catalog import Catalog
from pgmoor.commands import dispatch
from pgmoor.gateway.table_functions import TableFunctions
from pgmoor.rewrite import aliases, time_travel

_WORDS = bytes(c if c >= 128 or chr(c).isalnum() or c in b"_$" else 32 for c in range(256)).lower()
_KEYWORDS = (*dispatch.KEYWORDS, *time_travel.KEYWORDS, *aliases.KEYWORDS)
_RECENT_SECONDS = 600
SEARCHED_BYTES = 256 << 10  # at once, since each word becomes an object

# These read SQL as the lexer does, as far as no setting and no nesting matters. So they stop at a backslash before a
# quote, at dollar quoting, at a backtick and at a comment inside another.
_CODE = rb"""[^'"`$/-]++|"[^"\0]*+"|--[^\n\r\0]*+[\n\r]|/\*(?:[^*/\0]++|\*(?!/)|/(?!\*))*+\*/"""
_STRING = rb"'(?:[^'\\\0]++|\\[^'\0])*+'"
_UNDERSTOOD = re.compile(rb"(?:%s|%s|-(?=[^-])|/(?=[^*])|\$(?=[0-9]))*+" % (_CODE, _STRING))
_CODE_BEFORE_STRING = re.compile(rb"((?:%s|[$/-])*+)(?:%s)?" % (_CODE, _STRING))  # in what is understood


class Prefilter:
    def __init__(self, catalog: Catalog) -> None:
        self._catalog = catalog
        self.functions = TableFunctions()
        self._functions_seen = 0
        self._recent: dict[str, tuple[float, frozenset[int]]] = {}
        self._basis: object = None
        self._names: dict[str, frozenset[int]] = {}
        self._words: frozenset[bytes] = frozenset()
        self._alias_words: set[bytes] = set()
        self._aliases: list[str] = []
        self._aliases_seen = 0
        self._version = 0

    @property
    def names(self) -> dict[str, frozenset[int]]:
        """Map the bare names of attached tables, and of views and table functions over them, to their sources."""
        self._update()
        return self._names

    @property
    def version(self) -> int | None:
        """The version changes with the names of tables and of aliases. It is None while any name may be an alias."""
        self._update()
        return None if self._catalog.aliases.deaf else self._version

    def expect(self, name: str, sources: Iterable[int]) -> None:
        """A view is being made. The catalog would learn of it only a moment after the commit."""
        now = time.monotonic()
        self._recent = {old: entry for old, entry in self._recent.items() if entry[0] > now}
        self._recent[name] = now + _RECENT_SECONDS, frozenset(sources)
        self._basis = None

    def matches(self, sql: bytes) -> bool:
        self._update()
        if self._catalog.aliases.deaf:
            return True
        if b"`" not in sql and not self._mentions(sql):
            return False
        code = without_strings(sql) if b"'" in sql else None
        # The string in CREATE FUNCTION is a body, whose tables count.
        return code is None or self._mentions(code) or _mentions_create(code)

    def _mentions(self, sql: bytes) -> bool:
        if len(sql) <= SEARCHED_BYTES:
            return self._has_word(sql)
        # The pieces overlap by more than a name's length. A word that is cut in two can only match needlessly.
        return any(self._has_word(sql[at : at + SEARCHED_BYTES + 256]) for at in range(0, len(sql), SEARCHED_BYTES))

    def _has_word(self, sql: bytes) -> bool:
        words = sql.translate(_WORDS).split()
        words.append(b"")  # for names that have no word
        return not (self._words.isdisjoint(words) and self._alias_words.isdisjoint(words))

    def _update(self) -> None:
        if (in_order := self._catalog.aliases.in_order) is not self._aliases:
            self._aliases = in_order
            self._aliases_seen = 0
            self._alias_words = set()
        if news := in_order[self._aliases_seen :]:
            self._alias_words.update(map(_word, news))
            self._aliases_seen += len(news)
            self._version += 1
        known = self._catalog.names
        if known is not self._basis or self.functions.version != self._functions_seen:
            self._functions_seen = self.functions.version
            live = frozenset[int]().union(*known.values())  # each dropped source would cost every statement a query
            recent = {name: (ids & live) | known.get(name, frozenset()) for name, (_, ids) in self._recent.items()}
            self._version += 1
            self._basis = known
            self._names = known | recent
            self._names |= self.functions.sources(self._names)
            self._words = frozenset(map(_word, (*self._names, *_KEYWORDS)))


def without_strings(sql: bytes) -> bytes | None:
    """Return the text with a space for each string, or None if only the lexer can tell where they are."""
    pieces = []
    at = 0
    while at < len(sql):
        understood = _UNDERSTOOD.match(sql, at, at + SEARCHED_BYTES)
        if understood and (end := understood.end()) > at:
            pieces.append(b" ".join(_CODE_BEFORE_STRING.findall(sql, at, end))[:-1])
        elif sql.startswith(b"'", at) and (end := sql.find(b"'", at + 1) + 1) and _is_plain_end(sql, at, end):
            pieces.append(b" ")
        else:
            return None
        at = end
    return b"".join(pieces)


def _is_plain_end(sql: bytes, start: int, end: int) -> bool:
    return not sql.endswith(b"\\'", start, end) and sql.find(b"\0", start, end) < 0


def _mentions_create(code: bytes) -> bool:
    return any(b"create" in code[at : at + SEARCHED_BYTES + 8].lower() for at in range(0, len(code), SEARCHED_BYTES))


def _word(name: str) -> bytes:
    """Return the longest word of a name, which any mention of it contains, or nothing if it has no word."""
    return max(name.encode().translate(_WORDS).split(), key=len, default=b"")
