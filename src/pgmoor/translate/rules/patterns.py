"""These rules cover LIKE and ILIKE."""

from collections.abc import Iterator

from pgmoor.translate.rules.base import Rule, Site, quoted
from pgmoor.translate.rules.text.casing import recased
from pgmoor.translate.values import once, padded

_SAMPLES = {1: quoted("a%", "%B_", "%\\_%", "", "_", "%é%")}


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


def rules() -> Iterator[Rule]:
    for operand in ("text", "bpchar"):
        for operator in ("~~", "!~~", "~~*", "!~~*"):
            yield Rule(f"{operator}({operand},text)", _like, samples=_SAMPLES, counts_characters=True, bytewise=True)
