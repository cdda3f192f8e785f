"""These rules cover aggregates and window functions. plan/passes/averages.py turns exact avg and variance into sums."""

from collections.abc import Iterator
from dataclasses import replace

from pgmoor import pgtypes as pg
from pgmoor.translate.keys import interval_micros, key
from pgmoor.translate.rules.arrays import PLAIN_ELEMENTS
from pgmoor.translate.rules.base import Emit, Rule, Site, engine, quoted
from pgmoor.translate.rules.times import interval_in_range
from pgmoor.translate.statistics import opaque
from pgmoor.translate.values import Value, either, unify

_ORDERED = "int2 int4 int8 float4 float8 numeric text bpchar date time timestamp timestamptz interval anyenum"


def _count(site: Site) -> str:
    if site.clauses.distinct:
        return site.aggregate("count", key(site.context, site.args[0], False, site.call.collation))
    return site.aggregate("count", *site.sql) if site.args else site.aggregate("count", "*")


def _sum(site: Site, sql: str) -> str:
    return site.aggregate("sum", opaque(sql) if site.context.miscounted else sql)


def _sum_exactly(site: Site) -> Value:
    value = site.args[0]
    site.context.risks |= value.width > 19
    shown = value.shown_in(lambda sql: site.aggregate("max", f"CASE WHEN {value.sql} IS NOT NULL THEN {sql} END"))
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


def _simply(name: str | None = None, cast: str = "{}") -> Emit:
    return lambda site: cast.format(site.aggregate(name or site.name, *site.sql))


def _string_agg(site: Site) -> str:
    site.constant(1)
    return site.aggregate("string_agg", *site.sql, ordered=True)


def _array_agg(site: Site) -> str:
    if site.args[0].oid not in PLAIN_ELEMENTS or site.call.ty.oid not in pg.ELEMENTS:
        site.decline("on this type of element")
    return site.aggregate("list", *site.sql, ordered=True)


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
        return site.aggregate(site.name, operands[0], *site.sql[1:2], *operands[1:])

    if len(values) > 1 and not values[1].constant:
        site.decline("with a default that is not a constant")
    return values[0].derive(pick([value.sql for value in values]), either(values, pick))


def _aggregate_rules() -> Iterator[Rule]:
    yield Rule("count()", _count)
    yield Rule("count(any)", _count, any_form=True)
    for name in ("int2", "int4"):
        yield Rule(f"sum({name})", lambda site: f"CAST({_sum(site, site.sql[0])} AS BIGINT)")
    yield Rule("sum(int8)", _sum_exactly)
    yield Rule("sum(numeric)", _sum_exactly)
    for signature in ("sum(float8)", "avg(float4)", "avg(float8)"):
        yield Rule(signature, _float_aggregate, "the last bits depend on the order of rows, as in PostgreSQL")
    for name in _ORDERED.split():
        yield Rule(f"min({name})", _extreme, any_form=True)
        yield Rule(f"max({name})", _extreme, any_form=True)
    yield Rule("sum(interval)", _sum_intervals)
    yield Rule("bool_and(bool)", _simply())
    yield Rule("every(bool)", _simply("bool_and"))
    yield Rule("bool_or(bool)", _simply())
    for name in ("int2", "int4", "int8"):
        for function in ("bit_and", "bit_or"):
            yield Rule(f"{function}({name})", _simply(cast=f"CAST({{}} AS {engine(name)})"))
    yield Rule("string_agg(text,text)", _string_agg, "a constant separator", samples={1: quoted(",", "")})
    yield Rule("array_agg(anynonarray)", _array_agg, "integers, text, booleans, dates, timestamps and uuids")


def _window_rules() -> Iterator[Rule]:
    for name in ("row_number", "rank", "dense_rank", "percent_rank", "cume_dist"):
        yield Rule(f"{name}()", _simply())
    yield Rule("ntile(int4)", _ntile, "a constant number of buckets", samples={0: ("1", "3", "100")})
    offsets = {1: ("1", "2"), 2: ("NULL", "7")}
    note = "a constant offset and default"
    for name in ("lag", "lead"):
        for arguments in ("anyelement", "anyelement,int4", "anycompatible,int4,anycompatible"):
            yield Rule(f"{name}({arguments})", _other_row, note, samples=offsets, any_form=True)
    for signature in ("first_value(anyelement)", "last_value(anyelement)", "nth_value(anyelement,int4)"):
        yield Rule(signature, _other_row, samples=offsets, any_form=True)


def rules() -> Iterator[Rule]:
    yield from (replace(rule, aggregates=True) for rule in _aggregate_rules())
    yield from (replace(rule, aggregates=True, window_only=True) for rule in _window_rules())
