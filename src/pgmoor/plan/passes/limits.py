"""Repeat a top-N on a local input that yields at least one row of the result for each of its own.

Before: FROM orders o LEFT JOIN sale s USING (id) ORDER BY o.placed LIMIT 5
After:  FROM (SELECT * FROM orders ORDER BY placed LIMIT 5) o LEFT JOIN sale s USING (id) ORDER BY o.placed LIMIT 5

The same goes for a branch of UNION ALL. Never through a filter or an inner join, which may drop those very rows, nor
with an OFFSET.
"""

from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import Any

from pgmoor.query import algebra as ir
from pgmoor.query.algebra import Rel
from pgmoor.query.nodes import Trait


def push_limits_down(node: Any) -> Any:
    if Trait.LAKE not in node.traits:
        return node
    node = node.map(push_limits_down)
    if not isinstance(node, ir.Sort) or not node.limit or not node.keys or node.offset or node.distinct_on:
        return node
    if node.limit.mentions or node.limit.traits or Trait.VOLATILE in node.traits:
        return node
    return replace(node, input=_limited(node.input, node, node.keys))


def _limited(rel: Rel, top: ir.Sort, keys: tuple[ir.SortKey, ...]) -> Rel:
    if not all(isinstance(key.expr, ir.Column) and key.expr.id in rel.ids for key in keys):
        return rel
    if Trait.LAKE not in rel.traits:
        return replace(top, input=rel, keys=keys) if Trait.LOCAL in rel.traits and not rel.free else rel

    def below(side: Rel, meanings: dict[int, ir.Expr]) -> Rel:
        moved = renamed_keys(keys, meanings)
        return _limited(side, top, moved) if len(moved) == len(keys) else side

    match rel:
        case ir.Project() if rel.row_by_row:
            return replace(rel, input=below(rel.input, {b.column.id: b.expr for b in rel.bindings}))
        case ir.Join(kind="LEFT"):
            return replace(rel, inputs=(below(rel.inputs[0], {}), rel.inputs[1]))
        case ir.SetOp(operation="UNION ALL") if not rel.free:
            ids = [column.id for column in rel.columns]
            return replace(rel, inputs=tuple(below(s, dict(zip(ids, s.columns, strict=True))) for s in rel.inputs))
    return rel


def renamed_keys(keys: Iterable[ir.SortKey], meanings: Mapping[int, ir.Expr]) -> tuple[ir.SortKey, ...]:
    """Return the leading keys that order alike by what their columns stand for."""
    moved = []
    for key in keys:
        new = ir.substitute(key, meanings)
        if (new.expr.ty.type, new.expr.ty.collation) != (key.expr.ty.type, key.expr.ty.collation):
            break
        moved.append(new)
    return tuple(moved)
