"""This module takes the keys, aggregates, windows and set-returning calls out of a select list, for earlier steps."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace
from typing import Any

from pgmoor.query import algebra as ir
from pgmoor.query.algebra import Binding, Column, Expr, Rel
from pgmoor.query.blockers import Declined
from pgmoor.query.nodes import Node, Trait
from pgmoor.query.records import Field


def is_window(node: Node) -> bool:
    return isinstance(node, ir.AggCall) and node.over is not None


def is_aggregate(node: Node) -> bool:
    return (isinstance(node, ir.AggCall) and not node.over) or (isinstance(node, ir.Syntax) and node.form == "GROUPING")


def extract(node: Any, keys: Mapping[Expr, Expr], found: dict[Expr, Column], wanted: Callable[[Node], bool]) -> Any:
    """Replace keys by their columns, and the wanted calls by new columns, which `found` collects."""
    if isinstance(node, Rel):
        return node
    if isinstance(node, Expr) and node in keys and not isinstance(node, ir.Const):
        return keys[node]
    if not wanted(node):
        return node.map(lambda part: extract(part, keys, found, wanted))
    if isinstance(node, ir.Syntax):
        node = node.map(keys.__getitem__)
    elif node.within_group:  # its direct arguments are evaluated once for each group
        node = replace(node, call=node.call.map(lambda arg: replaced(arg, keys)))
    if Trait.VOLATILE in node.traits and node in found:
        raise Declined("SQL syntax", "a repeated aggregate of a volatile function")
    return found.setdefault(node, Column(node.ty))


def replaced(expr: Expr, keys: Mapping[Expr, Expr]) -> Expr:
    result: Expr = extract(expr, keys, {}, lambda _: False)
    return result


def expand_sets(rel: Rel, exprs: Iterable[Expr]) -> tuple[Rel, list[Expr]]:
    """Return the relation with a column for each set-returning call, and the expressions over those columns.

    As in PostgreSQL, calls at one depth of nesting run side by side, and the innermost run first. What is around a call
    is then an ordinary expression, which may be repeated or simplified without making or losing rows.
    """
    level: list[Binding] = []

    def visit(node: Any) -> Any:
        if not ir.returns_set(node):
            return node
        call = node.args[0] if isinstance(node, Field) else node  # DuckDB can make a set of fields, but not of records
        if any(map(ir.returns_set, call.parts)):
            nulls = (isinstance(part, ir.Const) and part.text is None for part in node.parts)
            if isinstance(node, ir.Call) and node.routine.strict and any(nulls):
                # The planner folds the whole call to NULL, and no rows are made.
                raise Declined("SQL syntax", "a function of NULL and a set-returning function")
            return node.map(visit)
        level.append(Binding.of(node))
        return level[-1].column

    rest = [visit(expr) for expr in exprs]
    return expand_sets(ir.extended(rel, level), rest) if level else (rel, rest)


def computed(rel: Rel, exprs: Iterable[Expr]) -> tuple[Rel, list[Column]]:
    """Return the relation with a column for each of the expressions, and those columns."""
    rel, plain = expand_sets(rel, exprs)
    columns = [expr if isinstance(expr, Column) and expr.id in rel.ids else Column(expr.ty) for expr in plain]
    added = (Binding(column, expr) for column, expr in zip(columns, plain, strict=True) if column is not expr)
    return ir.extended(rel, added), columns


def projected(rel: Rel, exprs: list[Expr]) -> Rel:
    bare = all(isinstance(expr, ir.Call) and expr.returns_set for expr in exprs if ir.returns_set(expr))
    # Beside a set-returning call, PostgreSQL evaluates a volatile function once more as the set ends.
    if not (bare and any(Trait.VOLATILE in expr.traits for expr in exprs)):
        rel, exprs = expand_sets(rel, exprs)
    return ir.Project(rel, tuple(map(Binding.of, exprs)))
