"""In a look-up, DuckDB lists an expression's distinct inputs, and joins back what PostgreSQL makes of each.

That is exact for any immutable or stable expression. Inputs are distinct by how they print, since 1.0 and 1.00,
or 1 month and 30 days, can give different results.
"""

from dataclasses import dataclass, replace

from pgmoor import pgtypes as pg
from pgmoor.query import algebra as ir
from pgmoor.query.algebra import Binding, Column, Ty
from pgmoor.query.blockers import Blocker, Declined
from pgmoor.query.nodes import Trait
from pgmoor.translate.expressions import ExpressionTranslator
from pgmoor.translate.inputs import Transfer, local_value
from pgmoor.translate.keys import interval_micros
from pgmoor.translate.rows import FromClause
from pgmoor.translate.values import Context, Form, Rank, Value, numeric_text, once, padded

_TEXT = Ty.of(pg.TEXT)
# Equal values of these types are the same in every way, and come back from PostgreSQL as they went.
_PLAIN = {*pg.INTEGERS, pg.BOOL, pg.BYTEA, pg.TEXT, pg.VARCHAR, pg.UUID, pg.DATE, pg.TIME, pg.TIMESTAMP, pg.TIMESTAMPTZ}
_NO_MINUS_ZERO = "no -0 among the inputs of a look-up"
_MANY_INPUTS = "PostgreSQL would have to evaluate it on too many distinct inputs."


@dataclass(frozen=True, eq=False)
class Lookup(ir.Step):
    """The input's rows get more columns, which PostgreSQL computes from the distinct values of the keys."""

    keys: tuple[Binding, ...]
    results: tuple[Binding, ...]  # over the keys' columns
    reason: Blocker  # why DuckDB cannot compute them
    ranked: Column | None = None  # the input's column whose rank the one result is

    @property
    def columns(self) -> tuple[Column, ...]:
        return self.input.columns + tuple(result.column for result in self.results)

    def own_traits(self) -> Trait:
        return Trait.LAKE  # it is never left to the fetch


@dataclass(frozen=True)
class LookupRead:
    """The SQL of a look-up's two sides. The main query finds PostgreSQL's rows in a table of this name."""

    name: str
    reason: Blocker
    gamble: str  # that its inputs are few
    listing: str  # DuckDB's query of the distinct keys
    keys: ir.FragmentScan  # the listing's rows, for PostgreSQL
    rel: ir.Rel  # over those
    columns: tuple[Transfer, ...]  # of `rel`: the keys again, and then the results
    ctes: int = 0  # how many of the translation's CTEs the listing may read
    reads: frozenset[str] = frozenset()  # the inputs that it may read


def is_plain(value: Value) -> bool:
    """Say whether its values are the same in every way wherever DuckDB takes them for equal."""
    if value.form is not Form.NATIVE or pg.element(value.oid) in _PLAIN:
        return True
    return value.oid in (pg.NUMERIC, pg.BPCHAR) and not value.varies


def sent(value: Value) -> tuple[str, Ty]:
    """Return the SQL and the type in which a key travels: the value itself, or a text that PostgreSQL reads as it."""
    ty = value.ty
    if ty.type.pseudo or ty.type.fails_recheck:
        raise Declined("Type", ty.type.name)
    if value.form is not Form.NATIVE or value.oid in (pg.BPCHAR, pg.JSON):
        return (padded(value) if value.form is Form.NATIVE else value.sql), _TEXT
    if pg.element(value.oid) in _PLAIN:
        return value.sql, ty
    if value.oid == pg.NUMERIC:
        return numeric_text(value), _TEXT
    if value.oid in pg.FLOATS:
        return f"CAST({value.sql} AS VARCHAR)", _TEXT
    if value.oid == pg.INTERVAL:
        return once(_interval_text, value.sql), _TEXT
    raise Declined("Type", ty.type.name)


def _without_minus_zero(context: Context, value: Value) -> tuple[str, Ty] | None:
    """Floats are slow to print, and only -0 needs it."""
    if value.oid not in pg.FLOATS or value.form is not Form.NATIVE or _NO_MINUS_ZERO in context.environment.lost:
        return None
    return once(lambda x: context.unless_lost(f"{x} = 0 AND signbit({x})", x, _NO_MINUS_ZERO), value.sql), value.ty


def _interval_text(span: str) -> str:
    """With a sign on every field, the text reads the same under each IntervalStyle."""
    months = f"datepart('year', {span}) * 12 + datepart('month', {span})"
    return f"printf('%+d mons %+d days %+d microseconds', {months}, datepart('day', {span}), {interval_micros(span)})"


def look_up(
    lookup: Lookup, name: str, values: list[Value], rows: FromClause, expressions: ExpressionTranslator
) -> tuple[LookupRead, FromClause]:
    """Translate the look-up over its input's rows and its keys' values, and define its columns."""
    context, reason = expressions.context, lookup.reason
    gamble = f"few inputs of {reason.description}"
    if gamble in context.environment.lost:
        raise Declined(reason.category, reason.description, reason.hint or _MANY_INPUTS)
    keys, arrivals, inputs, transfers = [], [], [], []
    for key, value in zip(lookup.keys, values, strict=True):
        sql, ty = _without_minus_zero(context, value) or sent(value)
        arrival = Column(ty)
        keys.append(sql)
        arrivals.append(arrival)
        parsed = ir.Syntax(key.column.ty, ir.FROM_TEXT, (arrival,))
        inputs.append(Binding(key.column, parsed if ty is _TEXT else arrival))
        transfers.append(Transfer(arrival.name, f"{arrival.name}::{pg.type_sql(ty.oid)}", ty.oid))
    scan = ir.FragmentScan(tuple(arrivals), 0)
    results = ir.Project(ir.extended(scan, inputs), ir.pass_through(arrivals) + lookup.results)
    fenced = ir.Sort(results, (), offset=ir.Const(Ty.of(pg.INT8), "0"))  # or each mention would be evaluated

    # A miss is possible where the input may come out differently twice, as with a LIMIT or a float's sum.
    outputs = []
    for result in lookup.results:
        transfer, value = local_value(context, result.column)
        transfers.append(transfer)
        found = context.unless_lost(f"{name}.{name}_found IS NULL", f"{name}.{value.sql}", gamble)
        outputs.append(f"{found} AS {value.sql}")
        expressions.columns[result.column.id] = value.named(result.column, varies=False)
    if lookup.ranked:
        ranked = expressions.columns[lookup.ranked.id]
        rank = Rank(lookup.results[0].column.name, ranked.sql, lookup.ranked.ty.collation)
        expressions.columns[lookup.ranked.id] = replace(ranked, rank=rank)
    named = ", ".join(f"{sql} AS {name}_key{n}" for n, sql in enumerate(keys))
    same = " AND ".join(f"{name}_key{n} IS NOT DISTINCT FROM {name}.{key.name}" for n, key in enumerate(arrivals))
    table = f"(SELECT *, true AS {name}_found FROM {name}) {name}"
    joined = f"SELECT t.*, {', '.join(outputs)} FROM (SELECT *, {named} {rows}) t LEFT JOIN {table} ON {same}"
    listing = f"SELECT DISTINCT {named} {rows}"
    return LookupRead(name, reason, gamble, listing, scan, fenced, tuple(transfers)), FromClause.of(joined)
