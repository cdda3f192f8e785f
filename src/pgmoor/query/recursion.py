"""Some recursions never end. PostgreSQL computes only the rows that are read, and DuckDB all of them."""

from collections.abc import Mapping

from pgmoor.query import algebra as ir
from pgmoor.query.blockers import Declined
from pgmoor.query.nodes import Node


def check_recursions(query: ir.Query) -> None:
    """Raise Declined if stopping early may be all that ends a recursive CTE."""
    recursive = {number for number, body in query.ctes.items() if body.free}
    if not recursive:
        return
    if not all(_has_condition(query.ctes[number]) for number in recursive):
        raise Declined("SQL syntax", "a recursive query without a condition")
    for node in query.walk():
        if _stops_early(node) and not recursive.isdisjoint(ctes_read(node, query.ctes)):
            clause = "LIMIT" if isinstance(node, ir.Sort) else "EXISTS, ANY or ALL"
            raise Declined("SQL syntax", f"{clause} over a recursive query")


def ctes_read(node: Node, ctes: Mapping[int, ir.Rel]) -> set[int]:
    """Return the CTEs that the node reads, directly or through others."""
    found: set[int] = set()
    waiting = [node]
    while waiting:
        for part in waiting.pop().walk():
            if isinstance(part, ir.CteScan) and not part.recursive and part.cte not in found:
                found.add(part.cte)
                waiting.append(ctes[part.cte])
    return found


def _has_condition(body: ir.Rel) -> bool:
    """Say whether anything in the recursive term can drop a row."""
    if not isinstance(body, ir.SetOp):
        return True
    steps = body.inputs[-1].walk()
    return any(isinstance(node, ir.Filter | ir.Join) or ir.returns_set(node) for node in steps)


def _stops_early(node: Node) -> bool:
    if isinstance(node, ir.Sort):
        return bool(node.limit)
    if not isinstance(node, ir.Subquery) or node.form in ("scalar", "array"):
        return False
    # PostgreSQL hashes the whole of a subquery that it can look rows up in.
    if node.form == "any" and not node.rel.free:
        return any(test.routine.name != "=" for test in node.tests)
    calls = (part for part in node.rel.walk() if isinstance(part, ir.Call))
    return not any(ir.equates(call, node.rel.definitions, node.rel.free) for call in calls)
