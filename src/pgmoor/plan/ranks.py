"""A rank stands for a value that DuckDB cannot order or compare: it is the value's place in PostgreSQL's order."""

from dataclasses import replace

from pgmoor.plan.trial import Trial
from pgmoor.query import algebra as ir
from pgmoor.query.algebra import INT8, Binding, Column, Expr, Rel
from pgmoor.query.blockers import Blocker
from pgmoor.query.nodes import Trait
from pgmoor.query.objects import builtin_routine
from pgmoor.query.ordering import is_ordered
from pgmoor.translate.steps.lookups import Lookup

LESS = builtin_routine("<")
_WHOLE_PARTITION = "ROWS BETWEEN UNBOUNDED PRECEDING AND CURRENT ROW"


def compared(call: ir.AggCall) -> list[tuple[Expr, bool]]:
    """List what an aggregate or window function compares, and whether it needs the order too."""
    sorts = call.order + (call.over.order if call.over else ())
    found = [(sort.expr, True) for sort in sorts]
    found += [(expr, False) for expr in (call.over.partition if call.over else ())]
    if call.distinct or call.call.routine.name in ("min", "max"):
        found += [(arg, call.call.routine.name != "count") for arg in call.call.args[:1]]
    return found


def ranking(rows: Rel, sort: ir.SortKey, reason: Blocker) -> Lookup:
    """Look up each value's place in this order. Equal values have the same, and NULL has none."""
    value = Binding.of(sort.expr)
    over = ir.Over((), (replace(sort, expr=value.column),), "ROWS", _WHOLE_PARTITION, ())
    place = ir.AggCall(INT8, ir.Call(INT8, builtin_routine("dense_rank"), ()), over=over)
    present = ir.Syntax(ir.BOOLEAN, "IS NOT NULL", (value.column,))
    rank = ir.Syntax(INT8, "CASE", (present, place, ir.Const(INT8, None)))
    return Lookup(rows, (value,), (Binding.of(rank),), reason)


def with_ranks_below(rel: ir.Sort | ir.Aggregate, trial: Trial) -> Rel:
    """Give a correlated step the ranks of its texts, from below the conditions on outer columns.

    That ranks rows which the step never sees, but ranking a text cannot fail.
    """
    rows = rel.input
    if isinstance(rel, ir.Aggregate):
        calls = (binding.expr for binding in rel.bindings if isinstance(binding.expr, ir.AggCall))
        for expr in dict.fromkeys(expr for call in calls for expr, ordered in compared(call) if ordered):
            rows = _ranked(rows, ir.SortKey(expr, LESS, False), trial, ascending=True) or rows
        return replace(rel, input=rows)
    keys = []
    for sort in rel.keys:
        if not rel.distinct_on and (ranked := _ranked(rows, sort, trial, ascending=False)):
            rows, sort = ranked, ir.SortKey(ranked.columns[-1], LESS, sort.nulls_first)
        keys.append(sort)
    if rows is rel.input:
        return rel
    return ir.Project(replace(rel, input=rows, keys=tuple(keys)), ir.pass_through(rel.columns))


def _ranked(rel: Rel, sort: ir.SortKey, trial: Trial, ascending: bool) -> Rel | None:
    """Return the relation with the rank as its last column. If `ascending`, any comparison of the text may use it."""
    column = sort.expr
    if not isinstance(column, Column) or column.id not in rel.ids or Trait.LAKE not in rel.traits:
        return None
    if not rel.free:
        reason = None if trial.blocker(rel) or is_ordered(rel) else trial.key_blocker(column, True)
        if not reason or reason.category != "Collation" or not trial.is_key(column):
            return None
        return replace(ranking(rel, sort, reason), ranked=column if ascending else None)
    if isinstance(rel, ir.Filter) and (rows := _ranked(rel.input, sort, trial, ascending)):
        return replace(rel, input=rows)
    if isinstance(rel, ir.Project) and rel.row_by_row:
        source = next(binding.expr for binding in rel.bindings if binding.column.id == column.id)
        if source.ty == column.ty and (rows := _ranked(rel.input, replace(sort, expr=source), trial, ascending)):
            return ir.Project(rows, rel.bindings + ir.pass_through(rows.columns[-1:]))
    return None
