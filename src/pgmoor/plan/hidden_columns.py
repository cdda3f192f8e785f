"""Finds the values that a view reads with its owner's rights, and does not show.

They must stay out of the caller's session, which can read whatever the gateway sends there: parameters through EXPLAIN
or debug_print_plan, and the text of a fetch through pg_prepared_statements.
"""

from collections.abc import Iterator

from pgmoor.plan.split import Level, Plan
from pgmoor.query import algebra as ir
from pgmoor.query.blockers import Blocker
from pgmoor.query.equalities import row_source
from pgmoor.query.nodes import Trait
from pgmoor.query.views.barriers import Barrier, LentRows

_Flow = tuple[int, frozenset[int]]  # a column, and those that it is made from
_WAIT = "It is pushed down only while pgmoor has a current copy of that table."


def hidden_columns(original: ir.Query, normalized: ir.Query) -> frozenset[int]:
    """Return the borrowed columns, and all that is made from them short of the view's own outputs."""
    nodes = list(normalized.walk())
    hidden = original.borrowed.union(*(n.ids for n in nodes if isinstance(n, ir.Scan) and n.table.lent))
    shown = original.shown.union(*(n.ids for n in nodes if isinstance(n, Barrier) and n.shown))
    flows = [flow for flow in _flows(normalized) if flow[0] not in shown] if hidden else []
    while more := {column for column, sources in flows if not hidden.isdisjoint(sources)} - hidden:
        hidden |= more
    return hidden


def open_keys(query: ir.Query) -> frozenset[int]:
    """Return the columns of the scans whose own conditions are all that a view has.

    A probe of one finds only rows that the view shows, and a join above the view can use only the view's columns.
    """
    views = (node for node in query.walk() if isinstance(node, LentRows) or (isinstance(node, Barrier) and node.shown))
    found: set[int] = set()
    for view in views:
        scan = row_source(view.input)
        conditions = (c for node in view.input.walk() if isinstance(node, ir.Filter) for c in node.conditions)
        if isinstance(scan, ir.Scan) and view.traits == Trait.LAKE and all(c.free <= scan.ids for c in conditions):
            found |= scan.ids
    return frozenset(found)


def exposure(plan: Plan, hidden: frozenset[int]) -> Blocker | None:
    """Say why the plan cannot run, if it would have the caller's session read or handle what only a view may."""
    fetches = (read.rel for fragment in plan.fragments for read in fragment.local)
    for node in (node for rel in (plan.remainder, *plan.ctes.values(), *fetches) for node in rel.walk()):
        if isinstance(node, ir.Scan) and node.table.lent:
            description = f"a view that reads {node.table.name} with its owner's rights"
            return Blocker("SQL syntax", description, None if node.table.attached else _WAIT)
        if isinstance(node, Barrier) and node.conceals:
            return Blocker("SQL syntax", "a security_barrier view that DuckDB cannot run whole")
    passed = (column.id for fragment in plan.fragments for column in fragment.columns)
    if plan.level is Level.PARTIAL and not hidden.isdisjoint(passed):
        return Blocker("SQL syntax", "a view's hidden columns, which PostgreSQL would have to be sent")
    return None


def _flows(query: ir.Query) -> Iterator[_Flow]:
    for node in (node for rel in (query.rel, *query.ctes.values()) for node in rel.walk()):
        if isinstance(node, ir.Binding):
            yield node.column.id, node.expr.mentions
        elif isinstance(node, ir.SetOp | ir.CteScan):
            for side in node.inputs if isinstance(node, ir.SetOp) else [query.ctes[node.cte]]:
                yield from ((new.id, old.mentions) for new, old in zip(node.columns, side.columns, strict=True))
        elif isinstance(node, ir.Values | ir.FunctionScan):
            yield from ((column.id, node.mentions) for column in node.columns)
