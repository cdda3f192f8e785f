"""A key is SQL that DuckDB compares as PostgreSQL compares the value."""

from collections.abc import Sequence
from dataclasses import replace

from pgmoor import pgtypes as pg
from pgmoor.query.algebra import Ty
from pgmoor.query.blockers import Declined
from pgmoor.query.objects import Collation, Order
from pgmoor.sql.quoting import duck_literal
from pgmoor.translate.documents.values import scalar_key
from pgmoor.translate.literals import literal
from pgmoor.translate.values import Context, Form, Value, once, unify
from pgmoor.translate.zones import to_instant

EQUAL_BY_TEXT = ("inet", "cidr", "macaddr", "money", "timetz", "oid", "char")
ORDERED_BY_TEXT = ("bit", "varbit", "name")
_INSTANTS = (pg.DATE, pg.TIMESTAMP, pg.TIMESTAMPTZ)
# PostgreSQL compares a date that is too late for a timestamp as later than every finite one.
_WITHIN_TIMESTAMPS = (
    "CASE WHEN {0} > DATE '294247-01-10' AND isfinite({0}) THEN TIMESTAMP '294247-01-10 04:00:54.775806'"
    " ELSE CAST({0} AS TIMESTAMP) END"
)
_USE_C = 'Add COLLATE "C" to the text, if byte order will do.'


def key(context: Context, value: Value, ordered: bool, collation: Collation | None = None) -> str:
    """Return a key that is equal exactly where the values are, and if `ordered`, in their order too."""
    collation = collation or value.ty.collation
    if value.rank and (value.rank.sql, value.rank.collation) == (value.sql, collation):
        return value.rank.column
    if collation and not collation.deterministic:
        raise Declined("Collation", collation.name, _USE_C)
    if value.oid == pg.JSONB and not ordered:
        return scalar_key(context, value)
    if value.form is Form.PRINTED and value.oid != pg.NUMERIC:
        sql = _printed_key(context, value, ordered)
    else:
        value = context.native(value)
        sql = value.sql
    if value.oid == pg.INTERVAL:
        return once(interval_span, sql)
    if value.oid == pg.JSON or pg.ELEMENTS.get(value.oid) in (pg.INTERVAL, pg.JSON):
        raise Declined("Type", value.ty.type.name)
    if not ordered or not collation or collation.order is Order.BYTES:
        return sql
    if collation.order is Order.OTHER or value.oid in pg.ELEMENTS or context.environment.careful:
        raise Declined("Collation", collation.name, _USE_C)
    return once(lambda text: _icu_key(context, text), sql)


def _printed_key(context: Context, value: Value, ordered: bool) -> str:
    kind = value.ty.type
    if kind.labels is not None:
        if not ordered:
            return value.sql
        place = f"list_position([{', '.join(map(duck_literal, kind.labels.values()))}], {value.sql})"
        return context.assuming(f"{value.sql} IS NULL OR {place} IS NOT NULL", place, "a new enum label")
    if kind.oid < pg.FIRST_USER_OID and (kind.name in ORDERED_BY_TEXT or (kind.name in EQUAL_BY_TEXT and not ordered)):
        return value.sql
    raise Declined("Type", kind.name)


def _icu_key(context: Context, text: str) -> str:
    """The two ICUs may be years apart, but the order of Latin text has not changed. Ties go by bytes."""
    latin = f"regexp_full_match({text}, '[\\t\\n\\r -~\\x{{c0}}-\\x{{17e}}]*')"
    return context.assuming(latin, f"icu_sort_key({text}, 'en') || ' ' || {text}", "text beyond Latin letters")


def interval_span(sql: str) -> str:
    """PostgreSQL compares intervals by length, with months of 30 days."""
    days = f"(CAST(datepart('year', {sql}) AS HUGEINT) * 12 + datepart('month', {sql})) * 30 + datepart('day', {sql})"
    return f"(({days}) * 86400000000 + {interval_micros(sql)})"


def interval_micros(sql: str) -> str:
    return f"(datepart('hour', {sql}) * 3600000000 + datepart('minute', {sql}) * 60000000 + datepart('us', {sql}))"


def comparable(context: Context, values: Sequence[Value], ordered: bool, collation: Collation | None) -> list[str]:
    """Return keys for values that meet in a comparison, where the types may differ within a family."""
    values = [replace(value, rank=None) for value in values]  # a rank is only among one column's values
    oids = {value.oid for value in values}
    if pg.NUMERIC in oids:
        values = unify(context, [context.native(value) for value in values])
    elif len(oids) > 1 and oids <= pg.FLOATS:
        values = [value.derive(f"CAST({value.sql} AS DOUBLE)") for value in values]
    elif len(oids) > 1 and oids <= set(_INSTANTS):
        values = _instants(context, values)
    return [key(context, value, ordered, collation) for value in values]


def _instants(context: Context, values: Sequence[Value]) -> list[Value]:
    def as_date(value: Value) -> Value:
        # A date column compared with a date, unlike one cast to a timestamp, skips row groups.
        if value.oid == pg.TIMESTAMP and value.text and value.text.endswith(" 00:00:00"):
            return literal(value.text.removesuffix(" 00:00:00"), Ty.of(pg.DATE))
        return value

    if all(as_date(value).oid == pg.DATE for value in values):
        return [as_date(value) for value in values]
    zoned = any(value.oid == pg.TIMESTAMPTZ for value in values)
    # Against one finite constant, DuckDB compares the date itself, by which it can skip row groups.
    direct = len(values) == 2 and not zoned and any(value.text and value.text[0].isdigit() for value in values)
    instants = []
    for value in values:
        if value.oid != pg.TIMESTAMPTZ:
            clamped = value.oid == pg.DATE and not value.constant and not direct
            local = once(_WITHIN_TIMESTAMPS.format, value.sql) if clamped else f"CAST({value.sql} AS TIMESTAMP)"
            value = replace(value, sql=to_instant(context, local) if zoned else local)
        instants.append(value)
    return instants
