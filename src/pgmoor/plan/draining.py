"""Judges whether a query reads its scans to their ends. It only guides costs, so it may be wrong."""

from collections.abc import Iterator

from pgmoor.query import algebra as ir
from pgmoor.query.nodes import Node, Trait


def may_stop_early(query: ir.Query) -> bool:
    """Say whether a LIMIT or an EXISTS may be content with the first rows of the lake."""
    return any(Trait.LAKE in rel.traits and not _waits(rel) for rel in _cut_short(query))


def drains(query: ir.Query) -> bool:
    """Say whether it has a step that gives no row until it has seen them all."""
    return any(map(_waits, (query.rel, *query.ctes.values())))


def _cut_short(query: ir.Query) -> Iterator[ir.Rel]:
    for rel in (query.rel, *query.ctes.values()):
        for node in rel.walk():
            if isinstance(node, ir.Sort) and node.limit:
                yield node
            elif isinstance(node, ir.Subquery) and node.form == "exists" and not node.rel.free:
                yield node.rel


def _waits(rel: Node) -> bool:
    return any(isinstance(node, ir.Aggregate) or (isinstance(node, ir.Sort) and node.keys) for node in rel.walk())
