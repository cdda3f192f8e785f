"""These rules change the case of letters, and gamble only on characters that two libraries may treat differently."""

import string
from collections.abc import Iterator
from dataclasses import dataclass, field, fields

from pgmoor.query.blockers import Declined
from pgmoor.query.objects import Collation
from pgmoor.sql.quoting import duck_literal
from pgmoor.translate.rules.base import Rule, Site
from pgmoor.translate.rules.text.characters import (
    ASCII,
    CASELESS,
    LETTERS,
    Chars,
    Ctype,
    has_dotless_i,
    is_ascii,
)
from pgmoor.translate.values import Context, Value, once

_GAMBLE = "the case of rare letters"
_RARE = ~(LETTERS | CASELESS)
_TAILORED = ("el", "lt")  # ICU treats their accents specially
_FINAL_SIGMA = r"\x{3a3}(?:[^\x{391}-\x{3c9}]|\z)"
_GROWING = Chars.listed("390 3b0")  # each has three characters for its capital
# Letters that some versions of Unicode make of a rare one, or of a sigma, and others do not.
_UNSTEADY = {"lower": Chars.of("ßΣσς"), "upper": Chars.of("ßΙВДОСТЪѢ")}


class _Casing:
    """A `_Casing` writes the changes of case under one collation."""

    def __init__(self, collation: Collation | None) -> None:
        self.ctype = Ctype.of(collation)
        assert collation
        if has_dotless_i(collation):
            raise Declined("Collation", collation.name)
        self.language = collation.ctype[:2].lower() if self.ctype is Ctype.ICU else ""
        # Under Unicode's full mapping a letter may become several, or depend on its neighbours.
        self.full = self.ctype is Ctype.ICU or (self.ctype is Ctype.BUILTIN and "UTF" not in collation.ctype.upper())

    def changed(self, name: str, text: str) -> str:
        if self.ctype is Ctype.ASCII:
            old, new = string.ascii_lowercase, string.ascii_uppercase
            old, new = (old, new) if name == "upper" else (new, old)
            return f"CASE WHEN {is_ascii(text)} THEN {name}({text}) ELSE translate({text}, '{old}', '{new}') END"
        if name == "upper":  # DuckDB alone gives the sharp s its capital form
            return f"replace(upper({text}), chr(7838), '{'SS' if self.full else 'ß'}')"
        return f"lower(replace({text}, 'İ', 'i' || chr(775)))" if self.full else f"lower({text})"

    def doubt(self, name: str) -> str:
        """Return a pattern for the text on which `changed` may be wrong."""
        if self.language in _TAILORED:
            return (~ASCII).re2
        if not self.full:
            return _RARE.re2
        return (_RARE | _GROWING).re2 if name == "upper" else f"{_RARE.re2}|{_FINAL_SIGMA}"

    def steady(self, name: str) -> Chars:
        """Return the characters that `changed` gives for any text exactly where PostgreSQL does."""
        if self.ctype is Ctype.ASCII or self.language in _TAILORED or (self.full and name == "upper"):
            return Chars()
        return (LETTERS | CASELESS) - _UNSTEADY[name]


@dataclass(frozen=True)
class Recased(Value):
    """A `Recased` is the result of upper or lower, with SQL that is enough to match it against most constants.

    That SQL has no gamble, so DuckDB runs it once for each entry of a column's dictionary.
    """

    unchecked: str = ""
    steady: Chars = field(default_factory=Chars)

    @classmethod
    def of(cls, context: Context, name: str, text: Value, collation: Collation | None) -> "Recased":
        casing = _Casing(collation)
        sql = once(lambda operand: _checked(context, casing, name, operand), text.sql)
        steady = casing.steady(name)
        return cls(sql, text.ty, unchecked=casing.changed(name, text.sql) if steady else sql, steady=steady)

    def derive(self, sql: str, shown: int | str | None = None) -> Value:
        return Value(**{each.name: getattr(self, each.name) for each in fields(Value)}).derive(sql, shown)


def matched(value: Value, other: Value) -> Value:
    """Return the value in its cheapest form for an equality with another, or for LIKE with it as the pattern."""
    if isinstance(value, Recased) and other.text and not Chars.of(other.text) - value.steady:
        return value.derive(value.unchecked)
    return value


def _checked(context: Context, casing: _Casing, name: str, text: str) -> str:
    if casing.ctype is Ctype.ASCII:
        return casing.changed(name, text)
    beyond = context.assuming(
        f"NOT regexp_matches({text}, {duck_literal(casing.doubt(name))})", casing.changed(name, text), _GAMBLE
    )
    return f"CASE WHEN {is_ascii(text)} THEN {name}({text}) ELSE {beyond} END"


def _recase(site: Site) -> Value:
    return Recased.of(site.context, site.name, site.args[0], site.call.collation)


def rules() -> Iterator[Rule]:
    note = "not for letters outside the common Latin, Greek, Cyrillic and Armenian ones, if they have a case"
    for name in ("upper", "lower"):
        yield Rule(f"{name}(text)", _recase, note, counts_characters=True)
