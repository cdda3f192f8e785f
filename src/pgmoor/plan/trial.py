"""A trial translation tells which parts of a query DuckDB can compute, and so which can be a look-up's keys."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

from pgmoor import pgtypes as pg
from pgmoor.query import algebra as ir
from pgmoor.query.algebra import Column, Expr, Rel
from pgmoor.query.blockers import Blocker, Declined
from pgmoor.query.nodes import Node
from pgmoor.translate.keys import key
from pgmoor.translate.relations import RelationTranslator
from pgmoor.translate.rows import FromClause
from pgmoor.translate.steps.lookups import sent
from pgmoor.translate.values import Environment

_LAZY = ("CASE", "AND", "OR", "COALESCE")


class Trial(RelationTranslator):
    """Translates each relation just once, to learn how DuckDB would hold its columns."""

    def __init__(self, ctes: dict[int, Rel], environment: Environment, hidden: frozenset[int]) -> None:
        super().__init__(ctes, environment)
        self._hidden = hidden
        self._done: dict[Rel, FromClause] = {}

    def rel(self, rel: Rel, lazily: bool = True) -> FromClause:
        if rel.free or rel not in self._done:
            self._done[rel] = super().rel(rel, lazily)
        return self._done[rel]

    def blocker(self, node: Rel | Expr) -> Blocker | None:
        return blocker_of(lambda: self.rel(node) if isinstance(node, Rel) else self.expressions.value(node))

    def key_blocker(self, expr: Expr, ordered: bool) -> Blocker | None:
        return blocker_of(lambda: key(self.context, self.expressions.value(expr), ordered))

    def raises(self, expr: Expr) -> bool:
        return self.expressions.watched(expr)[1]

    def hides(self, node: Node) -> bool:
        return not self._hidden.isdisjoint(node.mentions)

    def is_key(self, expr: Expr) -> bool:
        """Say whether DuckDB can compute it for each row, and PostgreSQL may be sent its values."""
        if ir.spans_rows(expr) or self.hides(expr):
            return False
        return not blocker_of(lambda: sent(self.expressions.value(expr)))

    def over_keys(self, expr: Expr, keys: dict[Expr, Column], lazily: bool = False) -> Expr:
        """Put a key in the place of each largest part that DuckDB can compute, and may compute for every row."""
        if not expr.free:
            return expr
        is_safe = isinstance(expr, Column) or not lazily
        if self.is_key(expr) and not _is_widened(expr) and (is_safe or not self.raises(expr)):
            return keys.setdefault(expr, Column(expr.ty))
        return map_operands(expr, lambda operand: self.over_keys(operand, keys, lazily or is_lazy(expr)))


def blocker_of(translate: Callable[[], object]) -> Blocker | None:
    try:
        translate()
    except Declined as declined:
        return declined.blocker
    return None


def _is_widened(expr: Expr) -> bool:
    """An integer has as many values as its cast to a float or a numeric, and is cheaper to group by."""
    if not isinstance(expr, ir.Call) or not expr.routine.builtin or len(expr.args) != 1:
        return False
    return expr.routine.name in ("float4", "float8", "numeric") and expr.args[0].ty.oid in pg.INTEGERS


def is_lazy(expr: Expr) -> bool:
    """Say whether PostgreSQL may skip some of its operands."""
    if isinstance(expr, ir.AggCall):
        return expr.filter is not None
    return isinstance(expr, ir.Syntax) and expr.form in _LAZY


def map_operands(node: ir.N, change: Callable[[Expr], Expr]) -> ir.N:
    """Apply `change` to the expressions right under a node. A comparison's or an aggregate's call is no expression."""
    calls = node.tests if isinstance(node, ir.Compare | ir.Subquery) else ()
    if isinstance(node, ir.AggCall):
        calls = (node.call,)

    def visit(part: Node) -> Any:
        if isinstance(part, Rel):
            return part
        if isinstance(part, Expr) and not any(part is call for call in calls):
            return part if isinstance(node, ir.Subquery) else change(part)
        if isinstance(node, ir.Subquery) and isinstance(part, ir.Call):  # its right side is the subquery's own column
            return replace(part, args=(change(part.args[0]), part.args[1]))
        return map_operands(part, change)

    return node.map(visit)


def operands(expr: Expr) -> list[Expr]:
    found: list[Expr] = []

    def note(operand: Expr) -> Expr:
        found.append(operand)
        return operand

    map_operands(expr, note)
    return found
