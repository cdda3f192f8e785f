"""Group rows by the inputs of an expression that has no rule, so that PostgreSQL evaluates it for each group.

Before: SELECT to_hex(k), sum(x), max(name) FROM sale GROUP BY 1
After:  SELECT to_hex(k), sum(x), max(name) FROM (SELECT k, name, sum(x) x FROM sale GROUP BY 1, 2) GROUP BY 1

An aggregate that DuckDB lacks can wait for the second step if repeated values mean nothing to it. Never by a value
whose equals can look different, as 1.0 and 1.00 do, nor if the first step could fail on a row that a condition drops.
"""

from dataclasses import replace

from pgmoor.plan.passes.pruning import prune_columns
from pgmoor.plan.trial import Trial
from pgmoor.query import algebra as ir
from pgmoor.query.algebra import Binding, Column, Expr, Rel
from pgmoor.query.equalities import row_source
from pgmoor.query.nodes import Trait
from pgmoor.query.ordering import is_ordered
from pgmoor.query.partials import in_two_steps
from pgmoor.translate.steps.limits import FEW_GROUPS, Groups
from pgmoor.translate.steps.lookups import is_plain

_IGNORING_REPEATS = ("min", "max", "bool_and", "bool_or", "every", "bit_and", "bit_or")


def grouped_first(rel: ir.Aggregate, trial: Trial) -> Rel | None:
    """Return the aggregation in two steps, of which DuckDB can run the first, or None if that is of no use."""
    if rel.sets or rel.free or Trait.VOLATILE in rel.traits or FEW_GROUPS in trial.context.environment.lost:
        return None
    rows, conditions, meanings = _flattened(rel.input, trial)
    if isinstance(row_source(rows), ir.Aggregate) or is_ordered(rows) or trial.blocker(rows) or not trial.blocker(rel):
        return None
    inputs: dict[Expr, Column] = {}
    late = [trial.over_keys(condition, inputs) for condition in conditions if trial.blocker(condition)]
    early = [condition for condition in conditions if not trial.blocker(condition)]
    keys = [Binding(key, trial.over_keys(meanings.get(key.id, key), inputs)) for key in rel.keys]
    calls = [replace(binding, expr=ir.substitute(binding.expr, meanings)) for binding in rel.bindings]
    summed = tuple(binding for binding in calls if not trial.blocker(binding.expr))
    waiting = [binding for binding in calls if binding not in summed]
    if any(map(trial.hides, calls)) or not all(_ignores_repeats(binding.expr) for binding in waiting):
        return None
    waiting = [replace(binding, expr=trial.over_keys(binding.expr, inputs)) for binding in waiting]

    second = [*late, *(binding.expr for binding in (*keys, *waiting))]
    first = [*early, *inputs, *(binding.expr for binding in summed)]
    ids = {column.id for column in inputs.values()}
    if not inputs or not all(expr.free <= ids and Trait.SUBQUERY not in expr.traits for expr in second):
        return None
    if not all(is_plain(trial.expressions.value(expr)) and not trial.key_blocker(expr, False) for expr in inputs):
        return None
    if late and any(map(trial.raises, first)):
        return None
    computed = ir.extended(ir.filtered(rows, early), (Binding(column, expr) for expr, column in inputs.items()))
    if not (steps := in_two_steps(ir.Aggregate(computed, rel.keys, summed))):
        return None
    groups = Groups(computed, tuple(inputs.values()), steps.first.bindings)
    totals = steps.second(ir.extended(ir.filtered(groups, late), keys))
    assert isinstance(totals, ir.Project) and isinstance(totals.input, ir.Aggregate)
    combined = replace(totals.input, bindings=(*totals.input.bindings, *waiting))
    finals = {binding.column: binding for binding in totals.bindings}
    outputs = tuple(finals.get(column, Binding(column, column)) for column in rel.columns)
    return prune_columns(ir.Project(combined, outputs))


def _flattened(rel: Rel, trial: Trial) -> tuple[Rel, list[Expr], dict[int, Expr]]:
    """Return what is under the steps that DuckDB cannot run, their conditions, and what their columns stand for."""
    is_row_by_row = isinstance(rel, ir.Filter) or (isinstance(rel, ir.Project) and rel.row_by_row)
    if not is_row_by_row or rel.free or not trial.blocker(rel):
        return rel, [], {}
    assert isinstance(rel, ir.Filter | ir.Project)
    rows, conditions, meanings = _flattened(rel.input, trial)
    if isinstance(rel, ir.Filter):
        return rows, conditions + [ir.substitute(condition, meanings) for condition in rel.conditions], meanings
    return rows, conditions, {binding.column.id: ir.substitute(binding.expr, meanings) for binding in rel.bindings}


def _ignores_repeats(call: Expr) -> bool:
    if not isinstance(call, ir.AggCall) or call.within_group:
        return False
    routine = call.call.routine
    return call.distinct or (routine.builtin and routine.name in _IGNORING_REPEATS)
