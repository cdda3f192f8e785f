"""These rules cover the functions that only a window takes."""

from collections.abc import Iterator

from pgmoor.translate.rules.aggregates.totals import simply
from pgmoor.translate.rules.base import Rule, Site
from pgmoor.translate.values import Value, either, unify


def _ntile(site: Site) -> str:
    if int(site.constant(0)) < 1:
        site.decline("with no buckets")
    return f"CAST({site.aggregate('ntile', *site.sql)} AS INTEGER)"


def _other_row(site: Site) -> Value:
    least = 1 if site.name == "nth_value" else 0
    if len(site.args) > 1 and int(site.constant(1)) < least:
        site.decline("with this offset")
    values = unify(site.context, site.args[::2])

    def pick(operands: list[str]) -> str:
        offset = site.sql[1:2]
        if len(values) == 1 or values[1].constant:
            return site.aggregate(site.name, operands[0], *offset, *operands[1:])
        exists, found = (site.aggregate(site.name, sql, *offset) for sql in ("true", operands[0]))
        return f"CASE WHEN {exists} THEN {found} ELSE {operands[1]} END"

    return values[0].derive(pick([value.sql for value in values]), either(values, pick))


def rules() -> Iterator[Rule]:
    for name in ("row_number", "rank", "dense_rank", "percent_rank", "cume_dist"):
        yield Rule(f"{name}()", simply())
    yield Rule("ntile(int4)", _ntile, "a constant number of buckets", samples={0: ("1", "3", "100")})
    offsets = {1: ("1", "2"), 2: ("NULL", "7", "id")}
    for name in ("lag", "lead"):
        for arguments in ("anyelement", "anyelement,int4", "anycompatible,int4,anycompatible"):
            yield Rule(f"{name}({arguments})", _other_row, "a constant offset", samples=offsets, any_form=True)
    for signature in ("first_value(anyelement)", "last_value(anyelement)", "nth_value(anyelement,int4)"):
        yield Rule(signature, _other_row, samples=offsets, any_form=True)
