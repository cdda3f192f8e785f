"""Finds the conditions by which a copy may leave rows out: those that mean the same in every session, for ever.

The query still applies them all itself, so a copy serves any scan that has at least the copy's conditions.
"""

from collections import Counter
from collections.abc import Sequence

from pgmoor import pgtypes as pg
from pgmoor.query import algebra as ir
from pgmoor.query.nodes import Node
from pgmoor.query.printer import Printer
from pgmoor.sql.quoting import identifier

Conditions = frozenset[str]  # in PostgreSQL's SQL, over the table's own columns

# No setting changes what the canonical text of these is read as.
_PLAIN = {*pg.INTEGERS, *pg.FLOATS, *pg.STRINGS, pg.BOOL, pg.NUMERIC, pg.UUID, pg.DATE, pg.TIMESTAMP, pg.TIMESTAMPTZ}
_CONNECTIVES = ("AND", "OR", "NOT", "IS NULL", "IS NOT NULL")
_MAX_CHARACTERS = 4096


class _OverTable(Printer):
    def __init__(self, scan: ir.Scan, values: Sequence[str | None]) -> None:
        super().__init__({}, values)
        self._table, self._numbers = scan.table, scan.numbers

    def expr(self, expr: ir.Expr) -> str:
        if isinstance(expr, ir.Column):
            return identifier(self._table.attributes[self._numbers[expr.id]].name)
        return super().expr(expr)


def _is_lasting(node: Node) -> bool:
    """Only comparisons count, since a function may need another condition to guard it against an error."""
    if not isinstance(node, ir.Expr) or (node.ty.collation and node.ty.collation.oid >= pg.FIRST_USER_OID):
        return False
    kind = node.ty.type.element or node.ty.type
    if kind.labels is None and pg.element(kind.oid) not in _PLAIN:
        return False
    match node:
        case ir.Call():
            return node.routine.builtin and node.routine.volatility == "i" and node.ty.oid == pg.BOOL
        case ir.Cast():
            return node.method == "relabel"
        case ir.Syntax():
            return node.form in _CONNECTIVES
        case ir.Compare():
            return node.form in ("any", "all")
    return isinstance(node, ir.Column | ir.Const | ir.Slot)


def lasting_conditions(query: ir.Query, values: Sequence[str | None]) -> dict[frozenset[int], Conditions]:
    """Return each filtered scan's conditions, by the ids of its columns."""
    nodes = [node for rel in (query.rel, *query.ctes.values()) for node in rel.walk()]
    uses = Counter(node.ids for node in nodes if isinstance(node, ir.Scan))
    found = {}
    for node in nodes:
        if isinstance(node, ir.Filter) and isinstance(scan := node.input, ir.Scan) and not scan.table.attached:
            own = [c for c in node.conditions if c.free and c.free <= scan.ids and all(map(_is_lasting, c.walk()))]
            texts = map(_OverTable(scan, values).expr, own if uses[scan.ids] == 1 else ())
            found[scan.ids] = frozenset(text for text in texts if len(text) <= _MAX_CHARACTERS)
    return found
