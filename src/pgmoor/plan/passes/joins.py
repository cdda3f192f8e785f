"""Gather the local inputs of an inner join, so that PostgreSQL joins them before their rows move.

Before: FROM customer c, orders o, sale s WHERE c.id = o.customer AND o.id = s.id
After:  FROM (SELECT * FROM customer c, orders o WHERE c.id = o.customer) t, sale s WHERE t.id = s.id

It may move fewer rows or more, so it is an alternative that estimates must choose.
"""

from typing import Any

from pgmoor.query import algebra as ir
from pgmoor.query.equalities import equalities
from pgmoor.query.nodes import Trait


def is_local(rel: ir.Rel) -> bool:
    return rel.traits & ~Trait.SUBQUERY == Trait.LOCAL and not rel.free


def largest_table(rel: ir.Rel) -> float:
    """Return the rows of the largest local table that the relation reads."""
    scans = (node for node in rel.walk() if isinstance(node, ir.Scan) and not node.table.attached)
    return max((scan.table.rows for scan in scans), default=0)


def gather_local_joins(node: Any) -> Any:
    if Trait.LAKE not in node.traits:
        return node
    node = node.map(gather_local_joins)
    if not isinstance(node, ir.Join) or node.kind != "INNER" or any(side.free for side in node.inputs):
        return node
    inputs = list(node.inputs)
    conditions = list(node.conditions)
    for first, second in equalities(node.conditions):
        pair = tuple(side for side in inputs if side.ids & {first.id, second.id})
        if len(pair) == 2 and all(map(is_local, pair)):
            own = [term for term in conditions if term.free and term.free <= pair[0].ids | pair[1].ids]
            inputs = [*(side for side in inputs if side not in pair), ir.Join("INNER", pair, tuple(own))]
            conditions = [term for term in conditions if term not in own]
    if len(inputs) == len(node.inputs):
        return node
    return ir.Project(ir.Join("INNER", tuple(inputs), tuple(conditions)), ir.pass_through(node.columns))
