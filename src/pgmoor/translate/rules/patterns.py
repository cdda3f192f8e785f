"""These rules cover LIKE, and the regular expressions that mean the same to PostgreSQL and to RE2."""

import re
from collections.abc import Iterator
from functools import partial

from pgmoor.sql.quoting import duck_literal
from pgmoor.translate.rules.base import Rule, Site, quoted
from pgmoor.translate.rules.strings import recased
from pgmoor.translate.values import once, padded

_CLASS = r"\\[dwDW]"
_ATOM = rf"[^][(){{}}*+?|^$\\]|\\[][(){{}}*+?|^$\\./-]|{_CLASS}|\[\^?(?:[^][\\^-](?:-[^][\\-])?)+-?\]|\)"
_REPEAT = r"(?:[*+?]|\{[0-9]{1,2}(?:,[0-9]{0,2})?\})"
# Whether a pattern matches does not depend on which match is preferred, and that is all that these operators tell.
_SAFE = re.compile(rf"(?:(?:{_ATOM}){_REPEAT}?|\(\?:|[(|^$])*+")
_LIKE_SAMPLES = {1: quoted("a%", "%B_", "%\\_%", "", "_", "%é%")}
_REGEX_SAMPLES = {1: quoted("^a.c", "b+|^$", "[0-9]{2}", "(?:y.)", "\\d%", "[^a-z]$", "")}


def _like(site: Site) -> str:
    text = padded(site.args[0])
    negation = "NOT " if site.name.startswith("!") else ""
    pattern = site.args[1]
    folding = site.name.endswith("*")
    if pattern.text is not None and pattern.text.endswith("\\"):
        site.decline("with a pattern that ends in a backslash")

    def like(text: str, sql: str) -> str:
        operands = [text, sql]
        if folding:
            operands = [recased(site.context, "lower", operand, site.call.collation) for operand in operands]
        escape = "" if pattern.constant and "\\" not in (pattern.text or "") else " ESCAPE '\\'"
        test = f"({operands[0]} {negation}LIKE {operands[1]}{escape})"
        if pattern.constant:
            return test
        return site.context.assuming(f"NOT suffix({sql}, '\\')", test, "a pattern that ends in a backslash")

    return like(text, pattern.sql) if pattern.constant and not folding else once(like, text, pattern.sql)


def _matches(site: Site) -> str:
    text = padded(site.args[0])
    negation = "NOT " if site.name.startswith("!") else ""
    pattern = site.constant(1)
    folding = site.name.endswith("*")
    if not _SAFE.fullmatch(pattern) or not _compiles(pattern):
        site.decline("with this pattern")
    if folding and (not pattern.isascii() or not site.call.collation or site.call.collation.ctype[:2] in ("tr", "az")):
        site.decline("ignoring case beyond ASCII")

    def match(text: str) -> str:
        test = f"({negation}regexp_matches({text}, {duck_literal(pattern)}, '{'si' if folding else 's'}'))"
        if not folding and not re.search(_CLASS, pattern):
            return test
        return site.context.assuming(f"strlen({text}) = length({text})", test, "letters and digits beyond ASCII")

    return once(match, text)


def _compiles(pattern: str) -> bool:
    try:
        re.compile(pattern)
    except (re.error, RecursionError):
        return False
    return True


def rules() -> Iterator[Rule]:
    safe = "a constant pattern of characters, classes, groups, anchors and greedy repeats"
    rule = partial(Rule, counts_characters=True, bytewise=True)
    for operand in ("text", "bpchar"):
        for operator in ("~~", "!~~", "~~*", "!~~*"):
            yield rule(f"{operator}({operand},text)", _like, samples=_LIKE_SAMPLES)
        for operator in ("~", "!~", "~*", "!~*"):
            yield rule(f"{operator}({operand},text)", _matches, safe, samples=_REGEX_SAMPLES)
