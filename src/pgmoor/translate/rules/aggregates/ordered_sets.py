"""These rules cover percentiles and mode. The arguments are the direct ones, and then those of WITHIN GROUP.

DuckDB's own quantile and mode round and break ties otherwise, so these sort or count a group's values, and pick.
"""

from collections.abc import Iterator

from pgmoor import pgtypes as pg
from pgmoor.query.algebra import Call
from pgmoor.query.blockers import Declined
from pgmoor.translate.keys import key
from pgmoor.translate.literals import array_items
from pgmoor.translate.rules.aggregates.gathering import fits_list
from pgmoor.translate.rules.aggregates.interpolation import between, proportion
from pgmoor.translate.rules.base import Rule, Site
from pgmoor.translate.values import Value, once

_CONSTANT = "constant fractions"


def _fractions(site: Site) -> list[str]:
    text = site.constant(0)
    items = array_items(text) if site.args[0].oid in pg.ELEMENTS else [text]
    if not items or not all(item and 0 <= float(item) <= 1 for item in items):
        site.decline("with these fractions")
    return [f"CAST('{item}' AS DOUBLE)" for item in items]


def _packed(value: Value, order: str) -> str:
    """Return a struct that sorts by the key, and holds the value's parts as p0 and p1."""
    parts = ", ".join(f"p{n} := {part}" for n, part in enumerate(value.parts))
    return f"CASE WHEN {value.sql} IS NOT NULL THEN struct_pack(k := {order}, {parts}) END"


def _unpacked(value: Value, packed: str) -> Value:
    return value.derive(f"({packed}).p0", value.shown_in(lambda _: f"({packed}).p1"))


def _pick(site: Site, value: Value, item: str, template: str) -> str:
    """Fill in the template, in which {0} is the group's items in order and {1} their number."""
    site.context.risks = True  # a list is not spilled to disk
    items = f"list_sort({site.aggregate('list', item)}, '{site.direction(0)}', 'NULLS LAST')"
    count = site.aggregate("count", value.sql)
    return once(f"CASE WHEN {{1}} > 0 THEN {template} END".format, items, count, always=True)


def _discrete(site: Site) -> Value:
    value = site.args[1]
    order = key(site.context, value, True)
    is_bare = value.parts == (order,)
    places = [f"{{0}}[greatest(CAST(ceil({fraction} * {{1}}) AS BIGINT), 1)]" for fraction in _fractions(site)]
    item = value.sql if is_bare else _packed(value, order)
    if site.args[0].oid not in pg.ELEMENTS:
        found = _pick(site, value, item, places[0])
        return value.derive(found) if is_bare else _unpacked(value, found)
    if not fits_list(value, site.call.ty):
        site.decline("on this type of element")
    elements = ", ".join(place if is_bare else f"({place}).p0" for place in places)
    return value.derive(_pick(site, value, item, f"[{elements}]"))


def _narrowed(site: Site, value: Value) -> str:
    """Return a float that was an integer as that again, which sorts faster."""
    expr = site.clauses.sorts[0].expr
    was_integer = isinstance(expr, Call) and expr.routine.signature in ("float8(int2)", "float8(int4)")
    return f"CAST({value.sql} AS INTEGER)" if was_integer else value.sql


def _continuous(site: Site) -> str:
    value = site.args[1]
    many = site.args[0].oid in pg.ELEMENTS
    is_bare = value.oid == pg.FLOAT8

    def at(fraction: str) -> str:
        last = "CAST({1} - 1 AS DOUBLE)"
        low, high = (f"{{0}}[CAST({side}({fraction} * {last}) AS BIGINT) + 1]" for side in ("floor", "ceil"))
        low, high = (f"CAST({each} AS DOUBLE)" if is_bare else f"({each}).p0" for each in (low, high))
        share = proportion(site.context, fraction, last, many)
        whole = f"floor({fraction} * {last}) = {fraction} * {last}"
        return f"CASE WHEN {whole} THEN {low} ELSE {between(site.context, value.oid, low, high, share)} END"

    results = ", ".join(map(at, _fractions(site)))
    item = _narrowed(site, value) if is_bare else _packed(value, key(site.context, value, True))
    return _pick(site, value, item, f"[{results}]" if many else results)


def _mode(site: Site) -> Value:
    """Of the most frequent values, PostgreSQL takes the first in order."""
    (value,) = site.args
    first = f"list_{'min' if site.direction(0) == 'ASC' else 'max'}({{0}})"
    try:
        order = key(site.context, value, True)
    except Declined:  # only a tie needs the collation's order, and so a look-up
        order = key(site.context, value, False)
        first = site.context.assuming("len({0}) = 1", first, "a tie for the mode under this collation")
    site.context.risks = True  # a histogram is not spilled to disk

    def commonest(counts: str) -> str:
        tied = "list_transform(list_filter(map_entries({0}), lambda e: e.value = {1}), lambda e: e.key)"
        return once(tied.format, counts, f"list_max(map_values({counts}))", always=True)

    winner = once(first.format, once(commonest, site.aggregate("histogram", order), always=True), always=True)
    if value.parts == (order,):
        return value.derive(winner)
    spellings = f"list(DISTINCT {_packed(value, order)}){site.clauses.after}"
    return _unpacked(value, once("list_filter({0}, lambda e: e.k = {1})[1]".format, spellings, winner, always=True))


def rules() -> Iterator[Rule]:
    for fractions in ("float8", "_float8"):
        yield Rule(f"percentile_disc({fractions},anyelement)", _discrete, _CONSTANT, any_form=True)
        yield Rule(f"percentile_cont({fractions},float8)", _continuous, _CONSTANT)
        yield Rule(f"percentile_cont({fractions},interval)", _continuous, f"{_CONSTANT}; not across months")
    yield Rule("mode(anyelement)", _mode, any_form=True)
