"""Leave every expression without columns to PostgreSQL.

Before: WHERE d < current_date - $1
After:  WHERE d < slot 0, and PostgreSQL evaluates current_date - $1 once before each run

So parameters in any format, session state and every function are exact on constants. Never for a volatile function,
which must run for each row. A stable function may read tables, so the fetch confirms its value (`plan/rechecks.py`).
"""

from collections.abc import Sequence
from typing import Any

from pgmoor.query import algebra as ir
from pgmoor.query.nodes import Node, Trait


def extract_constants(query: ir.Query) -> ir.Query:
    slots: dict[ir.Expr, ir.Slot] = {}

    def visit(node: Any) -> Any:
        if _is_constant(node):
            if Trait.LOCAL in node.traits:  # the fetch has no parameters, so it needs their values
                for param in (part for part in node.walk() if isinstance(part, ir.Param)):
                    visit(param)
            return slots.setdefault(node, ir.Slot(node.ty, len(slots)))
        if isinstance(node, ir.AggCall):  # its call is not an expression of its own
            return node.map(lambda part: part.map(visit) if part is node.call else visit(part))
        if isinstance(node, ir.Compare | ir.Subquery):
            return node.map(lambda part: part.map(visit) if part in node.tests else visit(part))
        return node.map(visit)

    rel = visit(query.rel)
    ctes = {number: visit(body) for number, body in query.ctes.items()}
    return ir.Query(rel, ctes, tuple(slots))


def has_stable_filter(rel: ir.Rel, slots: Sequence[ir.Expr]) -> bool:
    """Say whether a condition has a slot that postgres_fdw would not send, had PostgreSQL the statement as it came."""
    filters = (node for node in rel.walk() if isinstance(node, ir.Filter))
    parts = (part for node in filters for condition in node.conditions if condition.free for part in condition.walk())
    return any(is_stable(node) for part in parts if isinstance(part, ir.Slot) for node in slots[part.index].walk())


def is_stable(node: Node) -> bool:
    if isinstance(node, ir.Syntax):
        return node.form.startswith(("CURRENT_", "LOCALTIME", "SESSION_USER", "USER"))
    return isinstance(node, ir.Call) and node.routine.volatility == "s"


def _is_constant(node: Node) -> bool:
    if not isinstance(node, ir.Expr) or isinstance(node, ir.Const) or node.ty.type.pseudo:
        return False
    named = isinstance(node, ir.Syntax) and node.form == "=>"
    return not (named or node.mentions or node.traits & ~Trait.LOCAL or ir.spans_rows(node))
