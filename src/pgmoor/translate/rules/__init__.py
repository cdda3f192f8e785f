"""RULES is the one table of rules. It feeds the translator, available_features() and the differential tests."""

from collections.abc import Iterator

from pgmoor import pgtypes as pg
from pgmoor.translate.rules import (
    aggregates,
    arrays,
    comparisons,
    decimals,
    documents,
    numbers,
    patterns,
    strings,
    times,
)
from pgmoor.translate.rules.base import Rule
from pgmoor.translate.rules.mathematics import histograms, transcendental
from pgmoor.translate.rules.text import casing, formatting, regexes

_MODULES = (comparisons, numbers, decimals, strings, patterns, times, arrays, documents, aggregates)
_INNER_MODULES = (casing, formatting, regexes, transcendental, histograms)
RULES: dict[str, Rule] = {rule.signature: rule for module in _MODULES + _INNER_MODULES for rule in module.rules()}

_TYPE_NOTES = {
    pg.NUMERIC: "up to 38 digits; wider values and NaN are only carried to the output",
    pg.JSON: "carried to the output, or read with -> and ->>",
    pg.JSONB: "read by constant paths; scalars are also compared for equality",
    pg.TIMETZ: "carried to the output, or compared for equality",
    pg.TEXT: 'sorted under "C", or under an English or root ICU collation if the text is in Latin letters',
}


def restriction(rule: Rule) -> str | None:
    return f"not for {rule.assumes[1]}" if rule.assumes else rule.note


def features() -> Iterator[tuple[str, str, str | None]]:
    """Yield each feature's kind, name and restriction. Names suit to_regprocedure, to_regoperator and to_regtype."""
    for oid, builtin in pg.BUILTINS.items():
        yield "type", builtin.name, _TYPE_NOTES.get(oid)
    for signature, rule in RULES.items():
        name, _, rest = signature.partition("(")
        note = restriction(rule)
        arguments = ",".join(f'"{argument}"' for argument in rest[:-1].split(",") if argument)
        if name[0].isalpha():
            yield "function", f'"{name}"({arguments})', note
        else:
            yield "operator", f"{name}({'' if ',' in arguments else 'NONE,'}{arguments})", note
