"""Drop the columns that nothing uses.

Before: SELECT id FROM (SELECT id, soundex(name) FROM sale) s
After:  SELECT id FROM (SELECT id FROM sale) s

An unused expression then neither blocks pushdown nor moves data. Never a volatile or set-returning one, whose
effects show without its value, nor a column of a set operation that compares whole rows.
"""

from dataclasses import replace
from typing import Any

from pgmoor.query import algebra as ir
from pgmoor.query.algebra import Column, Rel
from pgmoor.query.nodes import Trait


def prune_columns(rel: Rel) -> Rel:
    if isinstance(rel, ir.SetOp) and rel.free:  # a recursive CTE's body must stay a bare union
        return _prune(rel, rel.ids)
    return _exactly(rel, rel.columns)


def _exactly(rel: Rel, columns: tuple[Column, ...]) -> Rel:
    pruned = _prune(rel, frozenset(column.id for column in columns))
    return pruned if pruned.columns == columns else ir.Project(pruned, ir.pass_through(columns))


def _narrowed(rel: Rel, needed: frozenset[int]) -> Rel:
    return _exactly(rel, tuple(column for column in rel.columns if column.id in needed))


def _in_subqueries(node: Any) -> Any:
    if isinstance(node, ir.Subquery):
        rel = _exactly(node.rel, () if node.form == "exists" else node.rel.columns)
        return node.map(lambda part: rel if part is node.rel else _in_subqueries(part))
    return node.map(_in_subqueries) if Trait.SUBQUERY in node.traits and not isinstance(node, Rel) else node


def _prune(rel: Rel, needed: frozenset[int]) -> Rel:
    """Return the relation with at least the needed columns."""
    match rel:
        case ir.Scan():
            return replace(rel, outputs=tuple(column for column in rel.outputs if column.id in needed))
        case ir.SetOp():
            keep = [n for n, c in enumerate(rel.outputs) if c.id in needed or rel.operation != "UNION ALL"]
            inputs = tuple(_exactly(side, tuple(side.columns[n] for n in keep)) for side in rel.inputs)
            return ir.SetOp(tuple(rel.outputs[n] for n in keep), rel.operation, inputs)
        case ir.Project() | ir.Aggregate():
            kept = tuple(b for b in rel.bindings if b.column.id in needed or _has_effect(b.expr, rel))
            rel = replace(rel, bindings=kept)
            needed = frozenset()
    rel = rel.map(_in_subqueries)
    needed = needed.union(*(part.mentions for part in rel.parts if not isinstance(part, Rel)))
    if isinstance(rel, ir.Join):
        inputs = ()
        for side in reversed(rel.inputs):
            inputs = (_narrowed(side, needed), *inputs)
            needed |= inputs[0].free
        return replace(rel, inputs=inputs)
    if isinstance(rel, ir.Step):
        return replace(rel, input=_narrowed(rel.input, needed))
    return rel


def _has_effect(expr: ir.Expr, rel: ir.Step) -> bool:
    if Trait.VOLATILE in expr.traits or ir.returns_set(expr):
        return True
    # An outer column is what makes a volatile subquery run again for each row.
    return Trait.VOLATILE in rel.traits and not expr.free <= rel.input.ids
