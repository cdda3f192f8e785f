"""This module finds the literals in a query, and writes its shape: the query with a stand-in for each.

    WHERE qty > 5 AND day < date '2026-01-01' AND name IN ('a', 'b', 'c') ORDER BY 1
    WHERE qty > 1000000000 AND day < (NULL::date) AND name IN (NULL, NULL) ORDER BY 1

A number gives way to another of its type, and a string to NULL, whose type is unknown too. So PostgreSQL resolves the
shape as it does the query. The second item of a list stands for all but the first. Numbers that are syntax stay. If
this module takes one of those for a literal, or a keyword for a type's name, PostgreSQL refuses the shape.
"""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from pgmoor import pgtypes as pg
from pgmoor.heap import Bulky
from pgmoor.offloading import SLICE
from pgmoor.query.blockers import Declined
from pgmoor.query.nodetree import MAX_TREE_BYTES
from pgmoor.sql.lexer import Kind, Token, tokenize

# The least stand-in of each type. None is a valid position in a select list, or a valid type modifier.
STAND_INS = {pg.INT4: 10**9, pg.INT8: 10**10, pg.NUMERIC: 10**20}
LONG_LIST = 100  # items, from which on a list becomes one constant
STILL_UNKNOWN = "::pg_catalog.unknown"  # the piece after a NULL that the parser must not take for the keyword
_TREE_BYTES_PER_LITERAL = 140
_TREE_BYTES_PER_CHARACTER = 3

_NUMBER = re.compile(r"0[xob][0-9a-f_]+|(?:\d[\d_]*\.?[\d_]*|\.\d[\d_]*)(?:e[-+]?\d[\d_]*)?", re.IGNORECASE | re.ASCII)
_INTEGER = re.compile(r"0x[0-9a-f_]{1,40}|0[ob][0-7_]{1,130}|[\d_]{1,40}", re.IGNORECASE | re.ASCII)
_LONG_LIST = re.compile(rf"[(\[](?:\s*+(?:-?[\d.]++|(?:'[^']*+'){{1,8}}+)\s*+,){{{LONG_LIST - 1}}}")
_TYPED_BY_SIGN = (2**31, 2**63)  # these have a narrower type after a minus, so they stay


def _words(text: str) -> frozenset[str]:
    return frozenset(text.split())


_BEFORE_EXPRESSION = _words(
    "all and asymmetric between both by case content default distinct document else escape first for from groups "
    "having ilike in leading like limit next not offset on operator or passing path placing range rows select "
    "similar symmetric then to trailing value variadic version when where zone"
)
_MODIFIED = _words(
    "bit bpchar char character current_time current_timestamp dec decimal float interval localtime localtimestamp "
    "nchar numeric second time timestamp timestamptz timetz varbit varchar varying"
)
_TWO_WORDS = {("double", "precision"), ("national", "char"), ("national", "character")}
_TWO_WORDS |= {(word, "varying") for word in ("bit", "char", "character", "nchar")}
_FIELDS = ("year", "month", "day", "hour", "minute", "second")
_BPCHAR, _BIT = "pg_catalog.bpchar", 'pg_catalog."bit"'
_PREFIXES = {"b": _BIT, "x": _BIT, "n": _BPCHAR}
_ANY_LENGTH = {"bit": _BIT, "char": _BPCHAR, "character": _BPCHAR, "nchar": _BPCHAR}  # in a cast these mean one

_ENDS_ORDERING = _words("except fetch for having intersect limit offset order select union values window")
_BEFORE_POSITION = frozenset(("by", ",", "(", "distinct", "all"))
_AFTER_POSITION = _ENDS_ORDERING | {",", ")", ";", "asc", "desc", "nulls", "using"}


class Item(NamedTuple):
    """An `Item` is one value, as it is written."""

    sql: str
    value: str | None  # None if only PostgreSQL can read it
    start: int


@dataclass(frozen=True, eq=False)
class Literal:
    items: Sequence[Item]  # several if it stands for the rest of a list
    identity: int  # which literals of the same text share
    type: int = pg.UNKNOWN
    is_rest: bool = False
    is_mixed: bool = False  # its items are numbers of several types, of which `type` is the widest


def has_long_list(sql: str) -> bool:
    """Guess whether a mask would save PostgreSQL and the gateway a node for each item of a long list."""
    return any(_LONG_LIST.search(sql, at, at + SLICE) for at in range(0, len(sql), SLICE // 2))


class Literals:
    """`pieces` is the shape, with each string's `Literal` in the place of its NULL.

    No literal before `boundary` shares its identity with one after it.
    """

    def __init__(self, sql: str, standard_strings: bool, boundary: int = 0) -> None:
        self.pieces: list[str | Literal] = []
        self.numbers: dict[int, Literal] = {}  # by stand-in
        self.tree_bytes = 0  # about so much would they add to a tree
        self._sql = sql
        self._boundary = boundary
        self._identities: dict[tuple[object, ...], int] = {}
        self._tokens = Bulky(tokenize(sql, standard_strings))
        self._first_pieces: dict[int, int] = {}  # of the tokens that are written as they came
        self._ordering = [False]  # for each open bracket, whether an integer may be a position in the select list
        at = 0
        while at < len(self._tokens):
            at = self._read(at)
        self._tokens = Bulky()
        self._first_pieces.clear()
        self._identities.clear()

    def _key(self, at: int) -> str:
        """Return the keyword or symbol at this place. After a dot, a word is only a name."""
        if not 0 <= at < len(self._tokens):
            return ";"
        token = self._tokens[at]
        return "" if token.kind is Kind.WORD and at and self._tokens[at - 1].key == "." else token.key

    def _keys(self, start: int, end: int) -> tuple[str, ...]:
        return tuple(map(self._key, range(start, end)))

    def _text(self, token: Token) -> str:
        return self._sql[token.start : token.end]

    def _touches(self, at: int) -> bool:
        """Say whether the token follows the one before it without a gap."""
        return 0 < at < len(self._tokens) and self._tokens[at - 1].end == self._tokens[at].start

    def _copy(self, start: int, end: int) -> int:
        for at in range(start, end):
            self._first_pieces[at] = len(self.pieces)
            self.pieces.append(("" if self._touches(at) or not at else " ") + self._text(self._tokens[at]))
        return end

    def _read(self, at: int) -> int:
        """Write what begins at this token, and return the place of the next."""
        token, key = self._tokens[at], self._key(at)
        if token.kind is Kind.STRING:
            return self._string(at)
        if token.kind is Kind.NUMBER:
            return self._number(at)
        if token.kind is Kind.BACKTICK or (token.kind is Kind.SYMBOL and key[0] in "'\"`") or key == "uescape":
            raise _unmaskable()
        if key == "(" and self._takes_modifiers(at - 1) and (end := self._modifiers_end(at)):
            return self._copy(at, end)
        if key in ("(", "["):
            continues = self._ordering[-1] and self._key(at - 1) in {*_BEFORE_POSITION, "rollup", "cube", "sets"}
            self._ordering.append(key == "(" and (continues or self._keys(at - 2, at) == ("distinct", "on")))
            if (self._key(at - 1), key) in (("in", "("), ("array", "[")):
                return self._list(self._copy(at, at + 1))
        elif key in (")", "]") and len(self._ordering) > 1:
            self._ordering.pop()
        elif key == "by" or key in _ENDS_ORDERING:
            self._ordering[-1] = key == "by" and self._key(at - 1) in ("order", "group")
        return self._copy(at, at + 1)

    def _takes_modifiers(self, at: int) -> bool:
        if at < 0 or not self._tokens[at].is_name:
            return False
        name = self._tokens[at].value
        while self._key(at - 1) == ".":
            at -= 2
        return name in _MODIFIED or self._key(at - 1) in ("::", "as")

    def _modifiers_end(self, opening: int) -> int | None:
        for at in range(opening + 1, min(opening + 8, len(self._tokens))):
            token = self._tokens[at]
            if token.key == ")":
                return at + 1
            is_word = token.kind is Kind.WORD and self._key(at + 1) in (",", ")")
            if not (is_word or token.kind is Kind.NUMBER or token.key in (",", "-")):
                break
        return None

    def _literal(self, items: Sequence[Item], oid: int, is_rest: bool = False) -> Literal:
        self.tree_bytes += sum(_TREE_BYTES_PER_LITERAL + _TREE_BYTES_PER_CHARACTER * len(item.sql) for item in items)
        if self.tree_bytes > MAX_TREE_BYTES:
            raise Declined("SQL syntax", f"a query tree of more than {MAX_TREE_BYTES >> 20} MB")
        texts = tuple((None, item.sql) if item.value is None else item.value for item in items)
        in_query = items[0].start >= self._boundary
        identity = self._identities.setdefault((in_query, oid, is_rest, texts), len(self._identities))
        return Literal(items, identity, oid, is_rest)

    def _write(self, literal: Literal) -> None:
        if literal.type == pg.UNKNOWN:
            self.pieces += [" ", literal, " "]
        else:
            stand_in = STAND_INS[literal.type] + literal.identity
            self.numbers[stand_in] = literal
            self.pieces.append(f" {stand_in} ")

    def _scan_number(self, at: int, sign: str = "") -> tuple[Item, int | None, int]:
        """Return the number, its type unless it must stay, and the next token. The lexer cuts up 0x1F and 1_000."""
        _, digits, start, end, _ = self._tokens[at]
        if len(digits) < 10 and digits.isdigit() and self._sql.startswith(",", end) and digits[0] != "0":
            return Item(sign + digits, sign + digits, start), pg.INT4, at + 1  # as most items of long lists are
        text = match[0] if (match := _NUMBER.match(self._sql, start)) else self._tokens[at].value
        while at < len(self._tokens) and self._tokens[at].start < start + len(text):
            at += 1
        if self._tokens[at - 1].end != start + len(text):
            raise _unmaskable()
        if _INTEGER.fullmatch(text):
            digits = text.replace("_", "")
            value = int(digits) if digits.isdigit() else int(digits, 0)
            if value <= 2**63:
                oid = None if value in _TYPED_BY_SIGN else pg.INT4 if value < 2**31 else pg.INT8
                return Item(sign + text, f"{sign}{value}", start), oid, at
        return Item(sign + text, None, start), pg.NUMERIC, at

    def _number(self, at: int) -> int:
        item, oid, end = self._scan_number(at)
        is_bare = self._key(at - 1) in _BEFORE_POSITION and self._key(end) in _AFTER_POSITION
        if oid is None or (self._ordering[-1] and is_bare and oid == pg.INT4):
            return self._copy(at, end)
        self._write(self._literal([item], oid))
        return end

    def _scan_string(self, at: int, first: int) -> tuple[Item, int]:
        """Return the string, which begins at `first` if it has the prefix U&, and the next token."""
        end = at + 1
        while end < len(self._tokens) and self._tokens[end].kind is Kind.STRING:  # continued on another line
            end += 1
        if first < at and self._key(end) == "uescape" and end + 1 < len(self._tokens):
            end += 2
        start = self._tokens[first].start
        sql = self._sql[start : self._tokens[end - 1].end]
        is_plain = end == first + 1 and ("\\" not in sql or sql[1:-1].replace("''", "'") == self._tokens[at].value)
        return Item(sql, self._tokens[at].value if is_plain else None, start), end

    def _list(self, first: int) -> int:
        """Write a list of literals of one type as two items. Any other list is left to be read token by token."""
        items, types, at = [], [], first
        while at < len(self._tokens):
            sign = "-" if self._key(at) == "-" and at + 1 < len(self._tokens) else ""
            oid: int | None = pg.UNKNOWN
            if self._tokens[at + len(sign)].kind is Kind.NUMBER:
                item, oid, at = self._scan_number(at + len(sign), sign)
            elif self._tokens[at].kind is Kind.STRING:
                item, at = self._scan_string(at, at)
            else:
                break
            if oid is None:
                break
            items.append(item)
            types.append(oid)
            if (key := self._key(at)) != ",":
                return at if key in (")", "]") and self._write_list(items, types, is_in=key == ")") else first
            at += 1
        return first

    def _write_list(self, items: list[Item], types: list[int], is_in: bool) -> bool:
        """A long IN list may mix the types of numbers, since only the widest counts for the type of the whole."""
        is_mixed = len(set(types)) > 1
        if len(items) < 2 or (is_mixed and (pg.UNKNOWN in types or len(items) < LONG_LIST or not is_in)):
            return False
        widest = max(set(types), key=lambda oid: STAND_INS.get(oid, 0))
        self._write(self._literal(items[:1], types[0]))
        self.pieces.append(",")
        self._write(replace(self._literal(items[1:], widest, is_rest=True), is_mixed=is_mixed))
        return True

    def _string(self, at: int) -> int:
        token = self._tokens[at]
        is_field = self._keys(at - 2, at + 2) == ("extract", "(", "", "from") and self._text(token)[1:-1].isalpha()
        is_relation = self._keys(at + 1, at + 4) == ("::", "pg_catalog", ".") and token.start < self._boundary
        if is_field or (is_relation and token.value.isdigit() and self._tokens[at + 4].key == "regclass"):
            return self._copy(at, at + 1)
        is_quoted = self._sql[token.start] == "'" and self._touches(at)
        is_unicode = is_quoted and self._keys(at - 2, at) == ("u", "&") and self._touches(at - 1)
        first = at - 2 if is_unicode else at
        item, end = self._scan_string(at, first)
        if is_quoted and (cast := _PREFIXES.get(self._key(at - 1), "")):
            first -= 1
            item = item._replace(start=item.start - 1) if cast == _BIT else item
        else:
            first, cast, end = self._type_around(first, end)
        if first < at:
            del self.pieces[self._first_pieces[first] :]
        # The parser makes IS NULL of IS DISTINCT FROM NULL, and under transform_null_equals of = NULL.
        before, after = self._keys(first - 2, first), self._key(end)
        is_compared = before == ("distinct", "from") or before[1] == "=" or after in ("=", "is")
        literal = self._literal([item], pg.UNKNOWN)
        if cast or is_compared:
            self.pieces += [" (", literal, f"::{cast}" if cast else STILL_UNKNOWN, ") "]
        else:
            self._write(literal)
        return end

    def _type_around(self, first: int, end: int) -> tuple[int, str, int]:
        """For a string as in `interval '1' day`, return where the whole begins, its type, and the next token."""
        start = first
        if self._keys(start - 2, start) == ("time", "zone") and self._key(start - 3) in ("with", "without"):
            start -= 3
        if self._key(start - 1) == ")":
            openings = (at for at in range(start - 2, start - 9, -1) if self._key(at) == "(")
            if (opening := next(openings, None)) is None or self._modifiers_end(opening) != start:
                return first, "", end
            start = opening
        start -= 1
        if start < 0 or not self._tokens[start].is_name or self._key(start) in _BEFORE_EXPRESSION:
            return first, "", end
        while self._keys(start - 1, start + 1) in _TWO_WORDS:
            start -= 1
        while self._key(start - 1) == ".":
            start -= 2
        if any(at not in self._first_pieces for at in range(start, first)):
            raise _unmaskable()
        last = end
        if self._keys(start, first) == ("interval",) and self._key(last) in _FIELDS:
            last += 3 if self._key(last + 1) == "to" and self._key(last + 2) in _FIELDS else 1
            last = (self._key(last) == "(" and self._modifiers_end(last)) or last
        name = " ".join(self._text(self._tokens[at]) for at in (*range(start, first), *range(end, last)))
        return start, _ANY_LENGTH.get(name.lower().removeprefix("national "), name), last


def _unmaskable() -> Declined:
    return Declined("SQL syntax", "a literal that could not be kept out of the server's log")
