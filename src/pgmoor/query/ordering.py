"""This module finds the order that a relation's rows have from an ORDER BY further down.

SQL promises none, but PostgreSQL keeps it through filters and projections, and users count on that.
"""

from dataclasses import replace

from pgmoor.query import algebra as ir


def lift_order(rel: ir.Rel) -> tuple[ir.Rel, tuple[ir.SortKey, ...]]:
    """Return the relation with its sort columns exposed and sorted only where that picks rows, and its sort keys."""
    match rel:
        case ir.Sort() if rel.keys:
            return (rel if rel.drops_rows else rel.input), rel.keys
        case ir.Sort():
            inner, keys = lift_order(rel.input)
            return replace(rel, input=inner, keys=keys), keys
        case ir.Filter():
            inner, keys = lift_order(rel.input)
            return replace(rel, input=inner), keys
        case ir.Project() if rel.row_by_row:
            inner, keys = lift_order(rel.input)
            hidden = {key.expr: None for key in keys if isinstance(key.expr, ir.Column) and key.expr.id not in rel.ids}
            return ir.Project(inner, rel.bindings + ir.pass_through(hidden)), keys
    return rel, ()


def is_ordered(rel: ir.Rel) -> bool:
    return bool(lift_order(rel)[1])
