"""Repeat what is known of a key's range on each scan whose rows matter only if they have that key.

Before: FROM orders o WHERE o.id < 100 AND NOT EXISTS (SELECT FROM sale s WHERE s.id = o.id)
After:  FROM orders o WHERE o.id < 100 AND NOT EXISTS (SELECT FROM sale s WHERE s.id = o.id AND s.id < 100)

The lake then skips files, and PostgreSQL can use an index. plan/join_keys.py says which scans those are.
"""

from collections.abc import Iterator
from typing import Any

from pgmoor.plan.join_keys import JoinKeys
from pgmoor.plan.passes.filters import for_column
from pgmoor.query import algebra as ir
from pgmoor.query.algebra import Expr, Query, Scan
from pgmoor.query.views.barriers import is_leakproof


def carry_key_ranges(query: Query) -> Query:
    join_keys = JoinKeys(query)

    def known(scan: Scan) -> tuple[Expr, ...]:
        rel = join_keys.filtered(scan)
        return rel.conditions if isinstance(rel, ir.Filter) else ()

    def implied(scan: Scan) -> Iterator[Expr | None]:
        for key in join_keys.into[scan]:
            for theirs, ours in zip(key.keys, key.columns, strict=True):
                yield from (for_column(term, theirs, ours) for term in known(key.source) if len(term.free) == 1)

    def is_wanted(term: Expr, scan: Scan) -> bool:
        return term not in known(scan) and (not scan.table.lent or is_leakproof(term))  # it may be behind a barrier

    added = {scan: [term for term in implied(scan) if term and is_wanted(term, scan)] for scan in join_keys.into}
    if not any(added.values()):
        return query

    def visit(node: Any) -> Any:
        if isinstance(node, ir.Filter) and isinstance(node.input, Scan) and added.get(node.input):
            conditions = (*dict.fromkeys(added[node.input]), *map(visit, node.conditions))
            return ir.Filter(node.input, conditions)
        if isinstance(node, Scan):
            return ir.filtered(node, dict.fromkeys(added.get(node, ())))
        return node.map(visit) if node.traits else node

    return Query(visit(query.rel), {number: visit(body) for number, body in query.ctes.items()})
