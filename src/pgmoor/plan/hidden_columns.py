"""Finds the lake's values that a view reads with its owner's rights, and does not show.

They must stay out of the caller's session, which can read whatever the gateway sends there: parameters through EXPLAIN
or debug_print_plan, and the text of a fetch through pg_prepared_statements.
"""

from collections.abc import Iterator

from pgmoor.query import algebra as ir

_Flow = tuple[int, frozenset[int]]  # a column, and those that it is made from


def hidden_columns(original: ir.Query, normalized: ir.Query) -> frozenset[int]:
    """Return the borrowed columns, and all that is made from them short of the view's own outputs."""
    hidden = original.borrowed
    flows = [flow for flow in _flows(normalized) if flow[0] not in original.shown] if hidden else []
    while more := {column for column, sources in flows if not hidden.isdisjoint(sources)} - hidden:
        hidden |= more
    return hidden


def _flows(query: ir.Query) -> Iterator[_Flow]:
    for node in (node for rel in (query.rel, *query.ctes.values()) for node in rel.walk()):
        if isinstance(node, ir.Binding):
            yield node.column.id, node.expr.mentions
        elif isinstance(node, ir.SetOp | ir.CteScan):
            for side in node.inputs if isinstance(node, ir.SetOp) else [query.ctes[node.cte]]:
                yield from ((new.id, old.mentions) for new, old in zip(node.columns, side.columns, strict=True))
        elif isinstance(node, ir.Values | ir.FunctionScan):
            yield from ((column.id, node.mentions) for column in node.columns)
