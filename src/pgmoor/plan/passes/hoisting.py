"""Compute, with the local rows, what DuckDB cannot compute from a column that it only carries.

Before: FROM sale s JOIN shop p USING (id) GROUP BY p.info ->> 'city'
After:  FROM sale s JOIN (SELECT id, info ->> 'city' AS city FROM shop) p USING (id) GROUP BY city

Only for strict built-ins that cannot fail: an outer join then makes the same NULL of the result as of the column, and
a row that the join would have dropped raises no error.
"""

from dataclasses import replace
from typing import Any

from pgmoor import pgtypes as pg
from pgmoor.query import algebra as ir
from pgmoor.query.algebra import Binding, Column, Expr, Rel
from pgmoor.query.nodes import Trait
from pgmoor.query.objects import CANONICAL_TEXT, Routine
from pgmoor.query.records import Field
from pgmoor.translate.rules import RULES

_TOTAL = frozenset(
    {"->", "->>", "#>", "#>>", "@>", "<@", "?", "?|", "?&", "<<", "<<=", ">>", ">>=", "<", "<=", ">", ">="}
)
_TOTAL_FUNCTIONS = frozenset(
    {"text", "numeric", "host", "masklen", "jsonb_typeof", "jsonb_extract_path", "jsonb_extract_path_text"}
)
_OF_RANGES = frozenset(
    f"{name}(anyrange)" for name in ("lower", "upper", "isempty", "lower_inc", "upper_inc", "lower_inf", "upper_inf")
)


def hoist_local_expressions(node: Any) -> Any:
    if Trait.LAKE not in node.traits:
        return node
    node = node.map(hoist_local_expressions)
    if not isinstance(node, ir.Step | ir.Join):
        return node
    inputs = list(node.inputs if isinstance(node, ir.Join) else [node.input])

    def visit(expr: Any) -> Any:
        if isinstance(expr, Rel):
            return expr
        if isinstance(expr, Expr) and (column := _operand(expr)):
            binding = Binding.of(expr)
            for position, side in enumerate(inputs):
                if column.id in side.ids and (provided := _provide(side, column, binding)):
                    inputs[position] = provided
                    return binding.column
        if isinstance(expr, ir.Compare | ir.Subquery):
            return expr.map(lambda part: part.map(visit) if part in expr.tests else visit(part))
        return expr.map(visit)

    changed: Any = node.map(visit)
    if changed is node:
        return node
    changed = replace(changed, inputs=tuple(inputs)) if isinstance(node, ir.Join) else replace(changed, input=inputs[0])
    return ir.Project(changed, ir.pass_through(node.columns))


def _operand(expr: Expr) -> Column | None:
    """Return the one carried column, if the expression is a chain of total functions of it and of constants."""
    match expr:
        case ir.Cast(method="relabel"):
            return _operand(expr.arg)
        case ir.Cast(method="text") if expr.ty.oid in (pg.TEXT, pg.VARCHAR) or expr.arg.ty.oid == pg.JSONB:
            args: tuple[Expr, ...] = (expr.arg,) if expr.ty.oid in (pg.TEXT, pg.VARCHAR, pg.JSON) else ()
        case ir.Syntax(form="SUBSCRIPT") if expr.args[0].ty.oid == pg.JSONB:
            args = expr.args
        case Field():
            args = expr.args
        case ir.Call(routine=routine) if routine is CANONICAL_TEXT or routine.signature in _OF_RANGES:
            args = expr.args
        case ir.Call(routine=routine) if routine.builtin and routine.strict and not _compares(routine):
            total = routine.name in _TOTAL if routine.operator else routine.name in _TOTAL_FUNCTIONS
            args = expr.args if total and routine.signature != "numeric(jsonb)" else ()
        case _:
            return None
    variable = [arg for arg in args if arg.mentions or arg.traits]
    if len(variable) != 1:
        return None
    arg = variable[0]
    while isinstance(arg, ir.Cast) and arg.method == "relabel":
        arg = arg.arg
    if isinstance(arg, Column):
        return arg if arg.ty.oid == pg.JSON or not pg.engine_type(arg.ty.oid, arg.ty.typmod) else None
    return _operand(arg)


def _compares(routine: Routine) -> bool:
    return routine.signature in RULES and RULES[routine.signature].compares


def _provide(rel: Rel, column: Column, binding: Binding) -> Rel | None:
    """Add the binding's column to the relation, if `column` comes unchanged from a local part of it."""
    if Trait.LAKE not in rel.traits:
        return ir.extended(rel, [binding]) if (Trait.LOCAL in rel.traits or not rel.traits) and not rel.free else None
    if isinstance(rel, ir.Join):
        inputs = [_provide(side, column, binding) if column.id in side.ids else side for side in rel.inputs]
        return replace(rel, inputs=tuple(filter(None, inputs))) if all(inputs) else None
    if isinstance(rel, ir.Filter | ir.Sort):
        inner = _provide(rel.input, column, binding)
        return replace(rel, input=inner) if inner else None
    if isinstance(rel, ir.Project):
        source = next(b.expr for b in rel.bindings if b.column.id == column.id)
        if isinstance(source, Column) and source.id in rel.input.ids:
            inner = _provide(rel.input, source, replace(binding, expr=ir.substitute(binding.expr, {column.id: source})))
            return ir.Project(inner, rel.bindings + ir.pass_through([binding.column])) if inner else None
    return None
