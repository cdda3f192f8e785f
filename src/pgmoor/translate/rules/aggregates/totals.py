"""These rules count, add and pick extremes. plan/passes/averages.py turns exact avg and variance into sums."""

from collections.abc import Iterator
from dataclasses import replace

from pgmoor import pgtypes as pg
from pgmoor.translate.keys import interval_micros, key
from pgmoor.translate.rules.base import Emit, Rule, Site, engine
from pgmoor.translate.rules.mathematics.long_integers import long_sum
from pgmoor.translate.rules.times import interval_in_range
from pgmoor.translate.statistics import opaque
from pgmoor.translate.values import Value

_ORDERED = "int2 int4 int8 float4 float8 numeric text bpchar date time timestamp timestamptz interval anyenum"


def _count(site: Site) -> str:
    if site.clauses.distinct:
        return site.aggregate("count", key(site.context, site.args[0], False, site.call.collation))
    return site.aggregate("count", *site.sql) if site.args else site.aggregate("count", "*")


def _sum(site: Site, sql: str) -> str:
    return site.aggregate("sum", opaque(sql) if site.context.miscounted else sql)


def _sum_exactly(site: Site) -> Value:
    if long := long_sum(site):
        return long
    value = site.context.native(site.args[0])
    site.context.risks |= value.width > 19
    shown = value.shown_in(lambda sql: site.aggregate("max", f"CASE WHEN {site.sql[0]} IS NOT NULL THEN {sql} END"))
    sql = f"CAST({_sum(site, value.sql)} AS DECIMAL(38,{value.scale}))"
    return Value(sql, site.call.ty, width=38, scale=value.scale, shown=shown)


def _sum_intervals(site: Site) -> str:
    if site.clauses.distinct:
        site.decline("with DISTINCT")
    span = site.sql[0]
    months = _sum(site, f"datepart('year', {span}) * 12 + datepart('month', {span})")
    days = _sum(site, f"datepart('day', {span})")
    micros = _sum(site, interval_micros(span))
    total = "to_months({0}::INTEGER) + to_days({1}::INTEGER) + to_microseconds({2}::BIGINT)"
    return interval_in_range(site.context, total, months, days, micros)


def _float_aggregate(site: Site) -> str:
    """PostgreSQL raises an error on overflow, and for avg even if only the squares overflow."""
    if site.clauses.order:
        site.decline("with ORDER BY, which fixes the last bits")
    value = f"CAST({site.sql[0]} AS DOUBLE)"
    largest = site.aggregate("max", f"CASE WHEN isfinite({value}) THEN abs({value}) END")
    total = site.aggregate("sum", value)
    if site.name == "avg":
        average = f"({total} / {site.aggregate('count', value)})"
        return site.context.assuming(f"{largest} < 1e140", average, "huge floats")
    # DuckDB starts from 0, which would lose the sign of a sum of negative zeros.
    negative = site.aggregate("bool_and", f"signbit({value})")
    signed = f"CASE WHEN {negative} THEN -abs({total}) ELSE {total} END"
    return site.context.assuming(f"{largest} < 1e290", signed, "huge floats")


def _extreme(site: Site) -> Value:
    value = site.args[0]
    value = site.context.native(value) if value.oid == pg.NUMERIC else value
    value = value.derive(opaque(value.sql)) if value.oid in pg.FLOATS else value
    order = key(site.context, value, True, site.call.collation)
    site = replace(site, clauses=replace(site.clauses, distinct=False))

    def pick(sql: str) -> str:
        return site.aggregate(f"arg_{site.name}", sql, order)

    sql = site.aggregate(site.name, order) if order == value.sql else pick(value.sql)
    return value.derive(sql, value.shown_in(pick))


def simply(name: str | None = None, cast: str = "{}") -> Emit:
    return lambda site: cast.format(site.aggregate(name or site.name, *site.sql))


def rules() -> Iterator[Rule]:
    yield Rule("count()", _count)
    yield Rule("count(any)", _count, any_form=True)
    for name in ("int2", "int4"):
        yield Rule(f"sum({name})", lambda site: f"CAST({_sum(site, site.sql[0])} AS BIGINT)")
    yield Rule("sum(int8)", _sum_exactly)
    yield Rule("sum(numeric)", _sum_exactly, any_form=True)  # so that its text is parsed only once
    for signature in ("sum(float8)", "avg(float4)", "avg(float8)"):
        yield Rule(signature, _float_aggregate, "the last bits depend on the order of rows, as in PostgreSQL")
    for name in _ORDERED.split():
        yield Rule(f"min({name})", _extreme, any_form=True)
        yield Rule(f"max({name})", _extreme, any_form=True)
    yield Rule("sum(interval)", _sum_intervals)
    yield Rule("bool_and(bool)", simply())
    yield Rule("every(bool)", simply("bool_and"))
    yield Rule("bool_or(bool)", simply())
    for name in ("int2", "int4", "int8"):
        for function in ("bit_and", "bit_or", "bit_xor"):
            yield Rule(f"{function}({name})", simply(cast=f"CAST({{}} AS {engine(name)})"))
