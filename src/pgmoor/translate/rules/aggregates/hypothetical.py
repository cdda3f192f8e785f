"""These rules rank a row that is not there, as in rank(5) WITHIN GROUP (ORDER BY x), by counting those before it."""

from collections.abc import Iterator

from pgmoor.translate.keys import comparable
from pgmoor.translate.rules.base import Rule, Site


def _place(site: Site) -> str:
    sorts = site.clauses.sorts
    if len(site.args) != 2 * len(sorts) or not all(arg.constant for arg in site.args[: len(sorts)]):
        site.decline("of a row that is not constant")
    before = "true" if site.name == "cume_dist" else "false"  # says whether its peers count
    keys = []
    for n, sort in reversed(list(enumerate(sorts))):
        value = site.args[len(sorts) + n]
        actual, given = comparable(site.context, [value, site.args[n]], True, value.ty.collation)
        keys.append(f"k{n} := {actual}")
        precedes = f"{actual} {'<' if site.direction(n) == 'ASC' else '>'} {given}"
        differs = f"coalesce({precedes}, {actual if sort.nulls_first else given} IS NULL)"
        before = f"CASE WHEN {actual} IS NOT DISTINCT FROM {given} THEN {before} ELSE {differs} END"
    if site.name == "dense_rank":
        return f"(1 + count(DISTINCT CASE WHEN {before} THEN struct_pack({', '.join(keys)}) END){site.clauses.after})"
    passed = site.aggregate("count", f"CASE WHEN {before} THEN true END")
    rows = site.aggregate("count", "*")
    if site.name == "rank":
        return f"(1 + {passed})"
    if site.name == "percent_rank":
        return f"(CAST({passed} AS DOUBLE) / greatest({rows}, 1))"
    return f"(CAST({passed} + 1 AS DOUBLE) / ({rows} + 1))"


def rules() -> Iterator[Rule]:
    for name in ("rank", "dense_rank", "percent_rank", "cume_dist"):
        yield Rule(f"{name}(any)", _place, "a constant row", any_form=True)
