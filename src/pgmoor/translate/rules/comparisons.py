"""These rules cover the six comparisons, for every type that has a key."""

from collections.abc import Iterator
from itertools import product

from pgmoor.translate.keys import comparable
from pgmoor.translate.rules.base import Rule, Site
from pgmoor.translate.rules.text.casing import matched

EQUALITIES = ("=", "<>")
_FAMILIES = [("int2", "int4", "int8"), ("float4", "float8"), ("date", "timestamp", "timestamptz")]
_ORDERED = "bool bytea numeric text bpchar time interval uuid bit varbit anyenum anyarray"
_UNORDERED = ("inet", "macaddr", "money", "timetz")


def _compare(site: Site) -> str:
    args = [matched(*site.args), site.args[1]] if site.name in EQUALITIES else site.args
    left, right = comparable(site.context, args, site.name not in EQUALITIES, site.call.collation)
    return f"({left} {site.name} {right})"


def _count_nulls(site: Site) -> str:
    if site.call.variadic:
        site.decline("with VARIADIC")
    test = "IS NULL" if site.name == "num_nulls" else "IS NOT NULL"
    return f"({' + '.join(f'CAST(({sql} {test}) AS INTEGER)' for sql in site.sql)})"


def rules() -> Iterator[Rule]:
    for name in ("num_nulls", "num_nonnulls"):
        yield Rule(f"{name}(any)", _count_nulls, any_form=True)
    for family in _FAMILIES + [(name,) for name in (*_ORDERED.split(), *_UNORDERED)]:
        operators = EQUALITIES if family[0] in _UNORDERED else (*EQUALITIES, "<", "<=", ">", ">=")
        for operator, left, right in product(operators, family, family):
            yield Rule(f"{operator}({left},{right})", _compare, any_form=True, compares=True)
