"""Bounds are conditions that let a lake skip files. They never replace the filter itself."""

from collections.abc import Iterator, Mapping, Sequence

from pgmoor import pgtypes as pg
from pgmoor.lake.snapshot import Bound
from pgmoor.query import algebra as ir
from pgmoor.query.objects import Order
from pgmoor.translate.expressions import ExpressionTranslator
from pgmoor.translate.rules import RULES
from pgmoor.translate.values import Value

_MIRRORED = {"=": "=", "<": ">", "<=": ">=", ">": "<", ">=": "<="}


def bounds(conditions: Sequence[ir.Expr], ids: Mapping[int, str], expressions: ExpressionTranslator) -> Iterator[Bound]:
    """Yield the bounds that the conditions imply. `ids` gives the lake's id of each column of the scan."""
    for condition in conditions:
        match condition:
            case ir.Syntax(form="IS NULL" | "IS NOT NULL", args=(ir.Column() as column,)) if column.id in ids:
                yield Bound(ids[column.id], condition.form.lower())
            case ir.Call(args=(left, ir.Const() | ir.Slot() as right)):
                yield from _bound(condition, condition.routine.name, left, [expressions.value(right)], ids)
            case ir.Call(args=(ir.Const() | ir.Slot() as left, right)):
                operator = _MIRRORED.get(condition.routine.name, "")
                yield from _bound(condition, operator, right, [expressions.value(left)], ids)
            case ir.Compare(form="any", tests=(test,)) if test.routine.name == "=":
                if (items := expressions.items(test.args[1])) and all(item.constant for item in items):
                    yield from _bound(test, "=", test.args[0], items, ids)


def _bound(test: ir.Call, operator: str, side: ir.Expr, values: list[Value], ids: Mapping[int, str]) -> Iterator[Bound]:
    while isinstance(side, ir.Cast) and side.method == "relabel":
        side = side.arg
    rule = RULES.get(test.routine.signature)
    if not rule or not rule.compares or operator not in _MIRRORED or not isinstance(side, ir.Column):
        return
    collation = test.collation
    bytewise = not collation or collation.order is Order.BYTES or (collation.deterministic and operator == "=")
    oids = {side.ty.oid, *(value.oid for value in values)}
    alike = len(oids) == 1 or oids <= pg.INTEGERS or oids <= {pg.TEXT, pg.VARCHAR}
    texts = tuple(value.text for value in values if value.text is not None)
    if side.id in ids and bytewise and alike and texts and pg.BPCHAR not in oids:
        yield Bound(ids[side.id], operator, texts)
