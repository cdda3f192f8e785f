"""Aggregate a local input of an inner join in PostgreSQL, by the columns that the rest of the query needs.

Before: SELECT s.region, count(*), sum(o.total) FROM orders o JOIN shop s ON s.id = o.shop GROUP BY 1
After:  SELECT s.region, sum(o.n), sum(o.total)
        FROM (SELECT shop, count(*) n, sum(total) total FROM orders GROUP BY 1) o JOIN shop s ON ... GROUP BY 1

Never if an aggregate counts or sums another input's values, nor by a column whose equal values can look different, as
1.0 and 1.00 do. It pays only if there are few groups, so it is an alternative that estimates must choose.
"""

from dataclasses import replace
from typing import Any

from pgmoor import pgtypes as pg
from pgmoor.plan.passes.joins import is_local, largest_table
from pgmoor.query import algebra as ir
from pgmoor.query.algebra import AggCall, Binding, Column, Rel, Ty
from pgmoor.query.equalities import plain_column
from pgmoor.query.nodes import Trait
from pgmoor.query.partials import total

_PLAIN = {*pg.INTEGERS, pg.BOOL, pg.TEXT, pg.VARCHAR, pg.DATE, pg.TIMESTAMP, pg.TIMESTAMPTZ, pg.UUID}
_MORE_DIGITS = 13  # enough for a sum of any table's rows


def aggregate_early(node: Any) -> Any:
    if Trait.LAKE not in node.traits:
        return node
    node = node.map(aggregate_early)
    if not isinstance(node, ir.Aggregate) or node.sets or Trait.VOLATILE in node.traits:
        return node
    steps: list[ir.Project] = []
    join = node.input
    while isinstance(join, ir.Project) and join.row_by_row:
        steps.insert(0, join)
        join = join.input
    if not isinstance(join, ir.Join) or join.kind != "INNER":
        return node
    side = max(filter(is_local, join.inputs), key=largest_table, default=None)
    if side is None:
        return node
    return _split(node, steps, join, side) or node


def _is_plain(column: Column) -> bool:
    ty = column.ty
    fixed = ty.oid in _PLAIN or (ty.oid == pg.NUMERIC and pg.engine_type(ty.oid, ty.typmod) is not None)
    return fixed and (not ty.collation or ty.collation.deterministic)


def _split(top: ir.Aggregate, steps: list[ir.Project], join: ir.Join, side: Rel) -> Rel | None:
    partials = []
    totals = []
    finals = []
    for binding in top.bindings:
        if not isinstance(binding.expr, AggCall) or not (partial := _partial(binding.expr, side)):
            return None
        combined, final = total(binding.expr, partial.column)
        partials.append(partial)
        totals.append(combined)
        finals.append(Binding(binding.column, final))
    computed = (b.expr for step in steps for b in step.bindings if not b.passes)
    needed = frozenset().union(*(part.mentions for part in (*top.keys, *computed, *join.conditions)))
    needed = needed.union(*(other.free for other in join.inputs))
    keys = tuple(column for column in side.columns if column.id in needed)
    if not keys or not all(map(_is_plain, keys)):
        return None
    grouped = ir.Aggregate(side, keys, tuple(partials))
    rel: Rel = replace(join, inputs=tuple(grouped if each is side else each for each in join.inputs))
    for step in steps:
        kept = tuple(b for b in step.bindings if not b.passes or b.column.id in rel.ids or b.column.id not in side.ids)
        rel = ir.Project(rel, kept + ir.pass_through(partial.column for partial in partials))
    return ir.Project(ir.Aggregate(rel, top.keys, tuple(totals)), ir.pass_through(top.keys) + tuple(finals))


def _partial(call: AggCall, side: Rel) -> Binding | None:
    """Return the same aggregate over the side's own groups, with a type that DuckDB can hold."""
    routine = call.call.routine
    args = call.call.args
    if call.distinct or call.order or call.filter or not routine.builtin:
        return None
    if not all(column and column.id in side.ids and _is_plain(column) for column in map(plain_column, args)):
        return None
    if routine.name == "count" or (routine.name == "sum" and call.ty.oid == pg.INT8):
        return Binding.of(call)
    if routine.name in ("min", "max"):
        return Binding(Column(Ty.of(pg.NUMERIC, args[0].ty.typmod) if call.ty.oid == pg.NUMERIC else call.ty), call)
    if routine.name != "sum":
        return None
    width, scale = pg.numeric_size(args[0].ty.typmod) or (19, 0)
    typmod = pg.numeric_typmod(min(width + _MORE_DIGITS, pg.MAX_DECIMAL_WIDTH), scale)
    return Binding(Column(Ty.of(pg.NUMERIC, typmod)), call)
