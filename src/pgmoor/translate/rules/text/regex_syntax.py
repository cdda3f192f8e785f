"""This module parses PostgreSQL's advanced regular expressions, and prints them for RE2.

Every class is spelled out, so nothing rests on RE2's own idea of a letter or of case. Back references, lookarounds and
whatever PostgreSQL itself refuses raise Unsupported.
"""

import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Literal, assert_never

from pgmoor.translate.rules.text.characters import ASCII, CASELESS, EVERYTHING, LETTERS, Chars, Ctype, named_class

WORD = Chars.listed("30-39 41-5a 5f 61-7a")  # as RE2's \b sees it
_MAX_LENGTH = 10_000
_MAX_DEPTH = 20
_MAX_COUNT = 255  # PostgreSQL's own limit
_QUANTIFIER = re.compile(r"(?:([*+?])|\{([0-9]{1,3})(,([0-9]{0,3}))?\})(\??)")
_SIGNS = {"*": (0, None), "+": (1, None), "?": (0, 1)}
_CLASS_NAME = re.compile(r"\[:([a-z]+):\]")
_CODE_POINT = re.compile(r"u([0-9a-fA-F]{4})|U([0-9a-fA-F]{8})|x([0-9a-fA-F]+)")
_CONTROLS = {"a": "\a", "b": "\b", "B": "\\", "e": "\x1b", "f": "\f", "n": "\n", "r": "\r", "t": "\t", "v": "\v"}
_SHORTHANDS = {"d": "digit", "s": "space", "w": "word"}
_CONSTRAINTS = {
    "^": r"\A",
    "$": r"\z",
    r"\A": r"\A",
    r"\Z": r"\z",
    r"\y": r"\b",
}  # RE2's \B holds inside a character too
_WORD_EDGES = (r"\m", r"\M")
_DOTTED_I = Chars.listed("130")


class Unsupported(Exception):
    """The pattern is invalid, or RE2 may take it differently."""


@dataclass(frozen=True)
class Constraint:
    """A `Constraint` matches a place, and no character."""

    re2: str


@dataclass(frozen=True)
class Repeat:
    body: "Part"
    least: int
    most: int | None
    prefers: Literal["longer", "shorter"] | None  # {m} has no preference


@dataclass(frozen=True)
class Group:
    branches: tuple[tuple["Part", ...], ...]
    number: int | None = None  # if it captures


Part = Chars | Constraint | Repeat | Group


@dataclass(frozen=True)
class Pattern:
    root: Group
    groups: int
    doubt: Chars  # on a text with one of these, its classes may be wrong


def walk(part: Part) -> Iterator[Part]:
    yield part
    if isinstance(part, Repeat):
        yield from walk(part.body)
    elif isinstance(part, Group):
        yield from (inner for branch in part.branches for item in branch for inner in walk(item))


def captures(part: Part) -> set[int]:
    return {inner.number for inner in walk(part) if isinstance(inner, Group) and inner.number}


def may_be_empty(part: Part) -> bool:
    if isinstance(part, Repeat):
        return part.least == 0 or may_be_empty(part.body)
    if isinstance(part, Group):
        return any(all(map(may_be_empty, branch)) for branch in part.branches)
    return isinstance(part, Constraint)


def for_ascii(part: Part) -> Part:
    """Return a part that matches ASCII text in the same way, and is much less work for RE2 if it has classes."""
    match part:
        case Chars():
            return part & ASCII
        case Repeat():
            return replace(part, body=for_ascii(part.body))
        case Group():
            return replace(part, branches=tuple(tuple(map(for_ascii, branch)) for branch in part.branches))
    return part


def to_re2(part: Part, wanted: tuple[int, ...] = ()) -> str:
    """Print the part. Only the wanted groups capture, since RE2 is fastest with the fewest."""
    match part:
        case Chars() | Constraint():
            return part.re2
        case Repeat():
            signs = {bounds: sign for sign, bounds in _SIGNS.items()}
            sign = signs.get((part.least, part.most), f"{{{part.least},{part.most or ''}}}")
            return to_re2(part.body, wanted) + sign + ("?" if part.prefers == "shorter" else "")
        case Group():
            branches = "|".join("".join(to_re2(item, wanted) for item in branch) for branch in part.branches)
            return f"({branches})" if part.number in wanted else f"(?:{branches})"
    assert_never(part)


def parse(text: str, ctype: Ctype, ignores_case: bool) -> Pattern:
    if len(text) > _MAX_LENGTH:
        raise Unsupported
    if text.startswith(("(?i)", "(?c)")):
        text, ignores_case = text[4:], text[2] == "i"
    parser = _Parser(text, ctype, ignores_case)
    root = Group(parser.branches(0))
    if parser.rest:
        raise Unsupported
    return Pattern(root, parser.groups, parser.doubt)


class _Parser:
    def __init__(self, text: str, ctype: Ctype, ignores_case: bool) -> None:
        self.rest = text
        self.ctype = ctype
        self.ignores_case = ignores_case
        self.groups = 0
        self.doubt = Chars()

    def _skip(self, prefix: str) -> bool:
        found = self.rest.startswith(prefix)
        self.rest = self.rest.removeprefix(prefix)
        return found

    def _take(self, pattern: re.Pattern[str]) -> re.Match[str] | None:
        if found := pattern.match(self.rest):
            self.rest = self.rest[found.end() :]
        return found

    def _next(self) -> str:
        if not self.rest:
            raise Unsupported
        char, self.rest = self.rest[0], self.rest[1:]
        return char

    def branches(self, depth: int) -> tuple[tuple[Part, ...], ...]:
        if depth > _MAX_DEPTH:
            raise Unsupported
        branches: list[list[Part]] = [[]]
        while self.rest and self.rest[0] != ")":
            if self._skip("|"):
                branches.append([])
            else:
                branches[-1].append(self._constraint() or self._quantified(self._atom(depth)))
        return tuple(map(self._with_word_edges, branches))

    def _constraint(self) -> Constraint | None:
        for spelling in (*_CONSTRAINTS, *_WORD_EDGES):
            if self._skip(spelling):
                if spelling[-1] in "ymM" and self.ctype is not Ctype.ASCII:
                    letters = self._class("word")
                    self.doubt |= letters - ASCII
                return Constraint(_CONSTRAINTS.get(spelling, spelling))
        return None

    def _quantified(self, body: Part) -> Part:
        if not (found := self._take(_QUANTIFIER)):
            return body
        sign, first, comma, last, lazy = found.groups()
        least, most = _SIGNS[sign] if sign else (int(first), int(last or first) if last or not comma else None)
        if max(least, most or 0) > _MAX_COUNT or (most is not None and most < max(least, 1)):
            raise Unsupported
        if most == least and (lazy or (comma and most == 1)):  # these only impose a preference
            raise Unsupported
        return Repeat(body, least, most, "shorter" if lazy else "longer" if sign or comma else None)

    def _atom(self, depth: int) -> Part:
        char = self._next()
        if char == "(":
            number = None
            if not self._skip("?:"):
                number = self.groups = self.groups + 1
            group = Group(self.branches(depth + 1), number)
            self._next()
            return group
        if char in "*+?" or (char == "{" and self.rest[:1].isdigit()):
            raise Unsupported
        if char == "[":
            return self._bracket()
        if char == ".":
            return EVERYTHING
        member = self._escape() if char == "\\" else ord(char)
        return member if isinstance(member, Chars) else self._range(member, member)

    def _escape(self) -> Chars | int:
        if found := self._take(_CODE_POINT):
            code = int(found[1] or found[2] or found[3], 16)
            if code not in EVERYTHING:
                raise Unsupported
            return code
        char = self._next()
        if char in "dswDSW":
            members = self._class(_SHORTHANDS[char.lower()])
            return ~members if char.isupper() else members
        if char not in _CONTROLS and (char.isalnum() or not char.isascii()):
            raise Unsupported
        return ord(_CONTROLS.get(char, char))

    def _class(self, name: str) -> Chars:
        found = named_class("alpha" if self.ignores_case and name in ("upper", "lower") else name, self.ctype)
        if not found:
            raise Unsupported
        members, doubt = found
        self.doubt |= doubt
        return members

    def _bracket(self) -> Chars:
        negated = self._skip("^")
        members = Chars()
        is_first = True
        while is_first or not self._skip("]"):
            if not is_first and self._at_dash():
                raise Unsupported
            first = last = self._member()
            if self._at_dash():
                self._next()
                last = self._member()
                if (
                    isinstance(first, Chars)
                    or isinstance(last, Chars)
                    or not first <= last
                    or ord("-") in (first, last)
                ):
                    raise Unsupported
            if isinstance(first, int) and isinstance(last, int):
                members |= self._range(first, last)
            elif isinstance(first, Chars):
                members |= first
            is_first = False
        return ~members if negated else members

    def _at_dash(self) -> bool:
        return self.rest.startswith("-") and not self.rest.startswith("-]")

    def _member(self) -> Chars | int:
        if found := self._take(_CLASS_NAME):
            return self._class(found[1])
        if self.rest.startswith(("[:", "[.", "[=")):
            raise Unsupported
        char = self._next()
        return self._escape() if char == "\\" else ord(char)

    def _range(self, first: int, last: int) -> Chars:
        """To ignore case, PostgreSQL adds the two cases of the pattern's characters. The text stays as it is."""
        members = Chars(((first, last),))
        if not self.ignores_case:
            return members
        cased = members & LETTERS & ASCII if self.ctype is Ctype.ASCII else members - CASELESS
        if cased - (LETTERS - _DOTTED_I):
            raise Unsupported
        letters = (chr(code) for low, high in cased.ranges for code in range(low, high + 1))
        cases = (case for letter in letters for case in (letter.lower(), letter.upper()) if len(case) == 1)
        return members | Chars.of("".join(cases))

    def _with_word_edges(self, branch: list[Part]) -> tuple[Part, ...]:
        """RE2 knows only the boundary of a word. Beside a word's character, that is its start or its end."""
        parts = list(branch)
        for n, part in enumerate(branch):
            if isinstance(part, Constraint) and part.re2 in _WORD_EDGES:
                beside = Group((tuple(branch[n + 1 : n + 2] if part.re2 == r"\m" else branch[:n][-1:]),))
                others = (inner - WORD - self.doubt for inner in walk(beside) if isinstance(inner, Chars))
                if may_be_empty(beside) or any(others):
                    raise Unsupported
                parts[n] = Constraint(r"\b")
        return tuple(parts)
