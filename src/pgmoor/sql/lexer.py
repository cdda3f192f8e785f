"""This module cuts text into PostgreSQL's tokens, plus names in backticks.

It never fails: what is malformed comes out as symbols, and PostgreSQL is the one to complain about it.
"""

import re
import string
from collections.abc import Iterator
from enum import Enum, auto
from functools import cache
from typing import NamedTuple

from pgmoor.offloading import SLICE


class Kind(Enum):
    WORD = auto()  # a keyword or bare name; the value is folded to lower case
    QUOTED = auto()
    BACKTICK = auto()
    STRING = auto()
    NUMBER = auto()
    PARAMETER = auto()
    SYMBOL = auto()


_NAMES = (Kind.WORD, Kind.QUOTED, Kind.BACKTICK)


class Token(NamedTuple):
    kind: Kind
    value: str  # without quotes and escapes
    start: int
    end: int
    key: str = ""  # the keyword or symbol that this is; empty for data, so that no string passes for syntax

    @property
    def is_name(self) -> bool:
        return self.kind in _NAMES


def name_character(allowed: str) -> str:
    """Return a pattern for one of these or any non-ASCII character. It lists the rest, which compiles much faster."""
    return f"[^{re.escape(''.join(c for c in map(chr, range(128)) if c not in allowed))}]"


@cache
def _pattern(standard_strings: bool, sliced: bool) -> re.Pattern[str]:
    """A `sliced` one matches only the start of a string or a gap that is long, and leaves the rest to `_parts`."""
    prefix = "[eE]" if standard_strings else "[eE]?"
    run, runs, never = (_RUN, _RUNS, "") if sliced else ("++", "*+", "(?!)")
    first, in_tag, in_word = (
        name_character(f"{string.ascii_letters}_{more}") for more in ("", string.digits, f"{string.digits}$")
    )
    return re.compile(
        rf"""(?:[ \t\n\r\f\v]{run}|--(?:[^\n\r]{run})?+(?![^\n\r])){runs}(?:
          (?P<escaped>{prefix}'(?:[^'\\]{run}|\\.|''){runs}'(?!'))
        | (?P<long_escaped>{never}{prefix}')
        | (?P<word>{first}{in_word}*+)
        | (?P<string>'(?:[^']{run}|''){runs}'(?!'))
        | (?P<quoted>"(?:[^"]++|"")*+")
        | (?P<backtick>`(?:[^`]++|``)*+`)
        | (?P<number>(?:[0-9]++(?:\.[0-9]*+)?|\.[0-9]++)(?:[eE][-+]?[0-9]++)?)
        | (?P<parameter>\$[0-9]++)
        | (?P<dollar>\$(?:{first}{in_tag}*+)?\$)
        | (?P<comment>/\*)
        | (?P<long>{never}(?:'|--|[ \t\n\r\f\v]))
        | (?P<open>['"].*+)
        | (?P<symbol>::|=>|.))""",
        re.VERBOSE | re.DOTALL,
    )


_RUN, _RUNS = "{1,4096}+", "{0,64}+"  # together they go through at most a slice
_PART_OF_STRING = re.compile(rf"(?:[^']{_RUN}|''){_RUNS}")
_PART_OF_ESCAPED = re.compile(rf"(?:[^'\\]{_RUN}|\\.[0-9a-fA-F]{{0,8}}+|''){_RUNS}", re.DOTALL)
_PART_OF_LINE = re.compile(rf"(?:[^\n\r]{_RUN}){_RUNS}")
_COMMENT_EDGE = re.compile(r"/\*|\*/")
_ESCAPE = re.compile(r"''|\\(?:([0-7]{1,3})|x([0-9a-fA-F]{1,2})|u([0-9a-fA-F]{4})|U(000[0-9a-fA-F]{5})|(.))", re.DOTALL)
_CONTROLS = {"b": "\b", "f": "\f", "n": "\n", "r": "\r", "t": "\t"}
_FOLD = str.maketrans(string.ascii_uppercase, string.ascii_lowercase)
_QUOTES = {"string": Kind.STRING, "quoted": Kind.QUOTED, "backtick": Kind.BACKTICK}
_PLAIN = {"number": Kind.NUMBER, "parameter": Kind.PARAMETER}


def fold(name: str) -> str:
    """Fold a bare name to lower case as PostgreSQL does, which is only its ASCII letters."""
    return name.lower() if name.isascii() else name.translate(_FOLD)


def tokenize(text: str, standard_strings: bool = True, first: int = 0) -> Iterator[Token]:
    """Yield the tokens from the offset `first` on."""
    match_at = _pattern(standard_strings, len(text) > SLICE).match
    word, symbol = Kind.WORD, Kind.SYMBOL
    end = first
    while match := match_at(text, end):
        group = match.lastgroup or ""
        start, end = match.span(group)
        raw = match[group]
        if group == "word":
            yield Token(word, name := fold(raw), start, end, name)
        elif group == "symbol" or group == "open":
            yield Token(symbol, raw, start, end, raw)
        elif group in _QUOTES:
            yield Token(_QUOTES[group], raw[1:-1].replace(raw[0] * 2, raw[0]), start, end)
        elif group == "escaped":
            yield Token(Kind.STRING, _ESCAPE.sub(_unescape, raw[raw.index("'") + 1 : -1]), start, end)
        elif group == "comment" or group == "dollar":
            close = _comment_end(text, end) if group == "comment" else text.find(raw, end)
            if close < 0:
                yield Token(symbol, text[start:], start, len(text), text[start:])
                return
            if group == "dollar":
                yield Token(Kind.STRING, text[end:close], start, close + len(raw))
            end = close + len(raw)
        elif group in _PLAIN:
            yield Token(_PLAIN[group], raw, start, end)
        elif raw.endswith("'"):
            yield (token := _long_string(text, start, end, escaped=group == "long_escaped"))
            end = token.end
        elif raw == "--":
            end += sum(map(len, _parts(_PART_OF_LINE, text, end)))


def _parts(pattern: re.Pattern[str], text: str, position: int) -> Iterator[str]:
    while (match := pattern.match(text, position)) and match.end() > position:
        yield match[0]
        position = match.end()


def _long_string(text: str, start: int, inside: int, escaped: bool) -> Token:
    values = []
    close = inside
    for part in _parts(_PART_OF_ESCAPED if escaped else _PART_OF_STRING, text, inside):
        values.append(_ESCAPE.sub(_unescape, part) if escaped else part.replace("''", "'"))
        close += len(part)
    if not text.startswith("'", close):
        return Token(Kind.SYMBOL, rest := text[start:], start, len(text), rest)
    return Token(Kind.STRING, "".join(values), start, close + 1)


def _comment_end(text: str, position: int) -> int:
    depth = 1
    while position < len(text):
        if not (edge := _COMMENT_EDGE.search(text, position, position + SLICE + 1)):
            position += SLICE
            continue
        depth += 1 if edge[0] == "/*" else -1
        if depth == 0:
            return edge.start()
        position = edge.end()
    return -1


def _unescape(match: re.Match[str]) -> str:
    if match[0] == "''":
        return "'"
    if match[5]:
        return _CONTROLS.get(match[5], match[5])
    return chr(int(match[1], 8) if match[1] else int(match[2] or match[3] or match[4], 16))
