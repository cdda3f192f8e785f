"""This module reads the SQL/JSON paths that DuckDB can follow, from the text that PostgreSQL prints for them.

Those are lax paths of keys, [*], single subscripts and filters, whose predicates compare with constants. Such a path
raises no error on any document.
"""

import json
import re
from dataclasses import dataclass
from decimal import Decimal

_STRING = r'"(?:[^"\\]|\\["\\bfnrt]|\\u[0-9a-f]{4})*"'
_CONSTANT = re.compile(rf"{_STRING}|-?[0-9]{{1,18}}(?:\.[0-9]{{1,18}})?|true|false|null")
_KEY = re.compile(rf"\.({_STRING})")
_SUBSCRIPT = re.compile(r"\[([0-9]{1,9}|last)\]")
_OPERATOR = re.compile(r" (==|!=|<=|>=|<|>|starts with) ")
_MIRRORED = {"==": "==", "!=": "!=", "<": ">", "<=": ">=", ">": "<", ">=": "<="}
_MAX_LENGTH = 300
_MAX_DEPTH = 6  # each step may be a lambda, and each of those doubles the time that DuckDB takes to bind

Constant = str | Decimal | bool | None


@dataclass(frozen=True)
class Key:
    name: str


@dataclass(frozen=True)
class Subscript:
    item: int  # the last is -1


@dataclass(frozen=True)
class Each:
    """An `Each` is [*], or with a predicate a filter. Both take an array's items, and any other value itself."""

    predicate: "Predicate | None" = None


Steps = tuple[Key | Subscript | Each, ...]


@dataclass(frozen=True)
class Exists:
    steps: Steps


@dataclass(frozen=True)
class Comparison:
    steps: Steps
    operator: str
    constant: Constant


@dataclass(frozen=True)
class Not:
    operand: "Predicate"


@dataclass(frozen=True)
class Junction:
    is_and: bool
    operands: tuple["Predicate", ...]


Predicate = Exists | Comparison | Not | Junction


class _Unknown(Exception):
    """The path has something that is not read here."""


def predicate_of(text: str, matches: bool) -> Predicate | None:
    """Return what the operator @? asks with this path, or with `matches` what @@ asks."""
    if len(text) > _MAX_LENGTH:
        return None
    parser = _Parser(text)
    try:
        predicate = parser.predicate("$") if matches else Exists(parser.steps("$"))
    except _Unknown:
        return None
    return predicate if not parser.rest and _depth(predicate) <= _MAX_DEPTH else None


def _depth(predicate: Predicate) -> int:
    """Count the steps on the longest way through it."""
    if isinstance(predicate, Not):
        return _depth(predicate.operand)
    if isinstance(predicate, Junction):
        return max(map(_depth, predicate.operands))
    depth = 1 if isinstance(predicate, Comparison) else 0
    for step in reversed(predicate.steps):
        inner = _depth(step.predicate) if isinstance(step, Each) and step.predicate else 0
        depth = max(depth, inner) + 1
    return depth


class _Parser:
    """Each method takes the `root` that its paths must start from: $ outside a filter, and @ inside one."""

    def __init__(self, text: str) -> None:
        self.rest = text

    def predicate(self, root: str) -> Predicate:
        options = [self._conjunction(root)]
        while self._takes(" || "):
            options.append(self._conjunction(root))
        return Junction(False, tuple(options)) if len(options) > 1 else options[0]

    def steps(self, root: str) -> Steps:
        self._expect(root)
        steps: Steps = ()
        while True:
            if key := self._match(_KEY):
                steps += (Key(json.loads(key[1], strict=False)),)
            elif subscript := self._match(_SUBSCRIPT):
                steps += (Subscript(-1 if subscript[1] == "last" else int(subscript[1])),)
            elif self._takes("[*]"):
                steps += (Each(),)
            elif self._takes("?("):
                steps += (Each(self._enclosed("@")),)
            else:
                return steps

    def _conjunction(self, root: str) -> Predicate:
        terms = [self._term(root)]
        while self._takes(" && "):
            terms.append(self._term(root))
        return Junction(True, tuple(terms)) if len(terms) > 1 else terms[0]

    def _term(self, root: str) -> Predicate:
        if self._takes("("):
            return self._enclosed(root)
        if self._takes("!("):
            return Not(self._enclosed(root))
        if self._takes("exists ("):
            steps = self.steps(root)
            self._expect(")")
            return Exists(steps)
        if self.rest.startswith(root):
            return Comparison(self.steps(root), self._operator(), self._constant())
        constant, operator = self._constant(), self._operator()
        if operator not in _MIRRORED:
            raise _Unknown
        return Comparison(self.steps(root), _MIRRORED[operator], constant)

    def _enclosed(self, root: str) -> Predicate:
        predicate = self.predicate(root)
        self._expect(")")
        return predicate

    def _operator(self) -> str:
        if not (found := self._match(_OPERATOR)):
            raise _Unknown
        return found[1]

    def _constant(self) -> Constant:
        if not (found := self._match(_CONSTANT)):
            raise _Unknown
        constant: Constant = json.loads(found[0], parse_float=Decimal, parse_int=Decimal, strict=False)
        return constant

    def _match(self, pattern: re.Pattern[str]) -> re.Match[str] | None:
        if found := pattern.match(self.rest):
            self.rest = self.rest[found.end() :]
        return found

    def _takes(self, text: str) -> bool:
        found = self.rest.startswith(text)
        self.rest = self.rest.removeprefix(text)
        return found

    def _expect(self, text: str) -> None:
        if not self._takes(text):
            raise _Unknown
