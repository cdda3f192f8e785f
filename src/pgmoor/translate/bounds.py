"""Bounds are conditions that let a lake skip files. They never replace the filter itself."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from datetime import datetime, timedelta

from pgmoor import pgtypes as pg
from pgmoor.lake.snapshot import Bound
from pgmoor.query import algebra as ir
from pgmoor.query.objects import Order
from pgmoor.translate.expressions import ExpressionTranslator
from pgmoor.translate.long_constants import listed_or_ends
from pgmoor.translate.rules import RULES
from pgmoor.translate.values import Value

_MOST_LISTED = 20_000  # of more values, only the least and the greatest are compared with the files
_MIRRORED = {"=": "=", "<": ">", "<=": ">=", ">": "<", ">=": "<="}
_INCLUSIVE = {"<": "<=", "<=": "<=", ">": ">=", ">=": ">="}
_MOMENTS: dict[int, Callable[[datetime], str]] = {
    pg.DATE: lambda moment: moment.date().isoformat(),
    pg.TIMESTAMP: lambda moment: moment.isoformat(" "),
    pg.TIMESTAMPTZ: lambda moment: moment.isoformat(" ") + "+00",
}


def bounds(conditions: Sequence[ir.Expr], ids: Mapping[int, str], expressions: ExpressionTranslator) -> Iterator[Bound]:
    """Yield the bounds that the conditions imply. `ids` gives the lake's id of each column of the scan."""
    offset = timedelta(seconds=max(map(abs, expressions.context.environment.zone.offsets)))
    for condition in conditions:
        match condition:
            case ir.Syntax(form="OR"):  # as in: $1 IS NULL OR day > $1
                text_of = expressions.context.environment.text_of
                possible = [arg for arg in condition.args if text_of(arg) not in ("f", "false")]
                if len(possible) == 1:
                    yield from bounds(ir.conjuncts(possible[0]), ids, expressions)
            case ir.Syntax(form="IS NULL" | "IS NOT NULL", args=(ir.Column() as column,)) if column.id in ids:
                yield Bound(ids[column.id], condition.form.lower())
            case ir.Call(args=(left, ir.Const() | ir.Slot() as right)):
                yield from _bound(condition, condition.routine.name, left, [expressions.value(right)], ids, offset)
            case ir.Call(args=(ir.Const() | ir.Slot() as left, right)):
                operator = _MIRRORED.get(condition.routine.name, "")
                yield from _bound(condition, operator, right, [expressions.value(left)], ids, offset)
            case ir.Compare(form="any", tests=(test,)) if test.routine.name == "=":
                if long := expressions.long_array(test.args[1]):
                    yield from _long_bounds(test, *long, ids, offset)
                elif (items := expressions.items(test.args[1])) and all(item.constant for item in items):
                    yield from _bound(test, "=", test.args[0], items, ids, offset)
            case ir.Compare(form="row", tests=(ir.Call(args=(left, ir.Const() | ir.Slot() as right)) as test, *_)):
                operator = _INCLUSIVE.get(test.routine.name, "")
                yield from _bound(test, operator, left, [expressions.value(right)], ids, offset)


def _long_bounds(test: ir.Call, array: str, ty: ir.Ty, ids: Mapping[int, str], offset: timedelta) -> Iterator[Bound]:
    texts, is_all = listed_or_ends(array, ty.oid, _MOST_LISTED)
    for bound in _bound_by_texts(test, "=", test.args[0], {ty.oid}, texts, ids, offset):
        if is_all or bound.operator != "=":
            yield bound
        else:
            yield Bound(bound.id, ">=", texts[:1])
            yield Bound(bound.id, "<=", texts[1:])


def _bound(
    test: ir.Call, operator: str, side: ir.Expr, values: list[Value], ids: Mapping[int, str], offset: timedelta
) -> Iterator[Bound]:
    texts = tuple(value.text for value in values if value.text is not None)
    return _bound_by_texts(test, operator, side, {value.oid for value in values}, texts, ids, offset)


def _bound_by_texts(
    test: ir.Call,
    operator: str,
    side: ir.Expr,
    types: set[int],
    texts: tuple[str, ...],
    ids: Mapping[int, str],
    offset: timedelta,
) -> Iterator[Bound]:
    while isinstance(side, ir.Cast) and side.method == "relabel":
        side = side.arg
    rule = RULES.get(test.routine.signature)
    if not rule or not rule.compares or operator not in _MIRRORED or not isinstance(side, ir.Column):
        return
    collation = test.collation
    bytewise = not collation or collation.order is Order.BYTES or (collation.deterministic and operator == "=")
    oids = {side.ty.oid, *types}
    alike = len(oids) == 1 or oids <= pg.INTEGERS or oids <= {pg.TEXT, pg.VARCHAR}
    if side.id in ids and bytewise and alike and texts and pg.BPCHAR not in oids:
        yield Bound(ids[side.id], operator, texts)
    elif side.id in ids and texts and oids <= _MOMENTS.keys():
        yield from _wider_bounds(ids[side.id], side.ty.oid, operator, texts, offset)


def _wider_bounds(column: str, oid: int, operator: str, texts: Sequence[str], offset: timedelta) -> Iterator[Bound]:
    """Bound a date, timestamp or timestamptz by a value of another of these types. `offset` is the zone's largest."""
    try:
        moments = [datetime.fromisoformat(text).replace(tzinfo=None) for text in texts]
        low, high = min(moments) - offset, max(moments) + offset
    except (ValueError, OverflowError):  # infinity, or a year that Python lacks
        return
    if not operator.startswith("<"):
        yield Bound(column, ">=", (_MOMENTS[oid](low),))
    if not operator.startswith(">"):
        yield Bound(column, "<=", (_MOMENTS[oid](high),))
