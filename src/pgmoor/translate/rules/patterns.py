"""These rules cover LIKE and ILIKE."""

from collections.abc import Iterator

from pgmoor import pgtypes as pg
from pgmoor.translate.rules.base import Rule, Site, quoted
from pgmoor.translate.rules.text.casing import Recased, matched
from pgmoor.translate.rules.text.characters import Chars
from pgmoor.translate.values import Value, once, padded

_SAMPLES = {1: quoted("a%", "%B_", "%\\_%", "", "_", "%é%")}


def _like(site: Site) -> str:
    text, pattern = site.args
    written = pattern.text or ""
    if written.endswith("\\"):
        site.decline("with a pattern that ends in a backslash")
    if text.oid == pg.BPCHAR:
        text = Value(padded(text), pattern.ty)
    wanted = pattern.sql
    if site.name.endswith("*"):
        folded, lowered = (Recased.of(site.context, "lower", side, site.call.collation) for side in (text, pattern))
        text, wanted = folded, lowered.sql
        if written and not Chars.of(written + written.lower()) - lowered.steady:
            text, wanted = folded.derive(folded.unchecked), lowered.unchecked
    else:
        text = matched(text, pattern)
    negation = "NOT " if site.name.startswith("!") else ""
    escape = "" if pattern.constant and "\\" not in written else " ESCAPE '\\'"

    def like(text: str, wanted: str) -> str:
        return f"({text} {negation}LIKE {wanted}{escape})"

    def unless_unfinished(text: str, wanted: str) -> str:
        finished = f"NOT suffix({wanted}, '\\')"
        return site.context.assuming(finished, like(text, wanted), "a pattern that ends in a backslash")

    return like(text.sql, wanted) if pattern.constant else once(unless_unfinished, text.sql, wanted)


def rules() -> Iterator[Rule]:
    for operand in ("text", "bpchar"):
        for operator in ("~~", "!~~", "~~*", "!~~*"):
            yield Rule(f"{operator}({operand},text)", _like, samples=_SAMPLES, counts_characters=True, bytewise=True)
