"""This module writes functions in FROM, and ARRAY() over them.

To add a function, give it a `Rule` with `expands`, whose SQL is `unnest(...)` of a list. WITH ORDINALITY, ROWS FROM and
LEFT JOIN LATERAL then work from that list.

DuckDB runs a lateral join by finding the distinct outer values and joining back on them, which costs many times more
than to unnest in the select list. So a function that takes its arguments from one input of a join expands that input.
"""

import re
from collections.abc import Callable
from dataclasses import dataclass

from pgmoor import pgtypes as pg
from pgmoor.query import algebra as ir
from pgmoor.query.algebra import Column, Expr, Rel
from pgmoor.query.blockers import Declined
from pgmoor.query.nodes import Trait
from pgmoor.translate.rows import FromClause
from pgmoor.translate.values import Form, Value

_TRUE = ir.Const(ir.BOOLEAN, "t")
_STRING_OR_BRACKET = re.compile(r"'[^']*'|[()]")


@dataclass(frozen=True, eq=False)
class Expansion(ir.Step):
    """Each row of the input is repeated for each row that the functions make from it."""

    scan: ir.FunctionScan
    keeps_empty: bool  # a row from which they make none stays, with NULLs

    @property
    def columns(self) -> tuple[Column, ...]:
        return self.input.columns + self.scan.columns

    def own_traits(self) -> Trait:
        return Trait.LAKE  # it is never left to the fetch


def as_expansions(join: ir.Join) -> Rel | None:
    """Return the join without its lateral functions, if it has any that can expand an input."""
    is_outer = join.kind != "INNER"
    if join.kind == "FULL" or (is_outer and any(condition != _TRUE for condition in join.conditions)):
        return None
    inputs: list[Rel] = []
    for side in join.inputs:
        host = next((n for n, earlier in enumerate(inputs) if side.free and side.free <= earlier.ids), None)
        if host is not None and not side.traits & ~Trait.LOCAL and (rows := _expanded(inputs[host], side, is_outer)):
            inputs[host] = rows
        else:
            inputs.append(side)
    if len(inputs) == len(join.inputs):
        return None
    if len(inputs) > 1:
        return ir.Join("INNER", tuple(inputs), join.conditions)
    return ir.filtered(inputs[0], join.conditions)


def _expanded(host: Rel, side: Rel, is_outer: bool) -> Rel | None:
    if isinstance(side, ir.FunctionScan):
        return Expansion(host, side, is_outer)
    if isinstance(side, ir.Filter) and not is_outer:
        rows = _expanded(host, side.input, is_outer)
        return rows and ir.Filter(rows, side.conditions)
    if isinstance(side, ir.Project) and side.row_by_row:
        computed = [binding for binding in side.bindings if not binding.passes]
        rows = None if is_outer and computed else _expanded(host, side.input, is_outer)
        return rows and ir.extended(rows, computed)
    return None


def with_filters_above(join: ir.Join) -> ir.Filter | None:
    """Return an inner join with the filters of its lateral functions after it, where a look-up can serve them."""
    inputs: list[Rel] = []
    conditions: list[Expr] = []
    for side in join.inputs:
        inner = side
        while isinstance(inner, ir.Project) and all(binding.passes for binding in inner.bindings):
            inner = inner.input
        if side.free and isinstance(inner, ir.Filter) and isinstance(inner.input, ir.FunctionScan):
            inputs.append(inner.input)
            conditions += inner.conditions
        else:
            inputs.append(side)
    if not conditions or join.kind != "INNER":
        return None
    return ir.Filter(ir.Join("INNER", tuple(inputs), join.conditions), tuple(conditions))


def scan_columns(
    scan: ir.FunctionScan, values: list[Value], rows: FromClause | None, keeps_empty: bool = False
) -> tuple[list[tuple[Column, Value]], FromClause | None]:
    """Given the values of the scan's calls, return its columns as a select list's items, and the rows under that."""
    if len(values) == 1 and not scan.ordinality and not keeps_empty:
        return [(scan.columns[0], values[0])], rows
    names = [f"{column.name}_list" for column in scan.columns[: len(values)]]
    lists = ", ".join(
        f"{_list(call, value)} AS {name}" for call, value, name in zip(scan.calls, values, names, strict=True)
    )
    # DuckDB unnests the lists side by side, and fills the shorter with NULLs, as PostgreSQL does.
    items = list(zip(values, names, strict=True))
    if scan.ordinality:
        items.append((Value("", ir.INT8), f"generate_series(1, greatest({', '.join(f'len({n})' for n in names)}))"))
    if keeps_empty:
        items = [(value, f"CASE WHEN len({sql}) > 0 THEN {sql} ELSE [NULL] END") for value, sql in items]
    outputs = [value.derive(f"unnest({sql})") for value, sql in items]
    source = FromClause.of(f"SELECT *, {lists} {rows}" if rows else f"SELECT {lists}")
    return list(zip(scan.columns, outputs, strict=True)), source


def _list(call: Expr, value: Value) -> str:
    """Return the list of the values that a function gives."""
    if not value.varies and not ir.returns_set(call):
        return f"[{value.sql}]"
    depth = 0
    for found in _STRING_OR_BRACKET.finditer(value.sql) if value.sql.startswith("unnest(") and not value.varies else ():
        depth += {"(": 1, ")": -1}.get(found[0], 0)
        if depth == 0 and found.end() == len(value.sql):
            return value.sql.removeprefix("unnest")
        if depth == 0:
            break
    raise Declined("SQL syntax", "ROWS FROM or WITH ORDINALITY over this function")


def comprehension(array: ir.Subquery, translate: Callable[[Expr], Value], columns: dict[int, Value]) -> Value | None:
    """Translate ARRAY() if it only filters and maps one function's values, whose order it then keeps."""
    rel = array.rel
    output: Expr = rel.columns[0]
    conditions: list[Expr] = []
    while isinstance(rel, ir.Filter) or (isinstance(rel, ir.Project) and rel.row_by_row):
        if isinstance(rel, ir.Filter):
            conditions = [*rel.conditions, *conditions]
        else:
            meanings = {binding.column.id: binding.expr for binding in rel.bindings}
            output, *conditions = (ir.substitute(expr, meanings) for expr in (output, *conditions))
        rel = rel.input
    if array.rel.traits or not (call := _only_call(rel)):
        return None
    source = translate(call)
    items, (item,) = _list(call, source), rel.columns
    columns[item.id] = source.named(item, varies=False)
    for condition in conditions:
        items = f"list_filter({items}, lambda {item.name}: {translate(condition).sql})"
    result = translate(output)
    if result.form is not Form.NATIVE:
        return None
    empty = f"CAST([] AS {pg.engine_type(array.ty.oid)})"
    return Value(f"coalesce(list_transform({items}, lambda {item.name}: {result.sql}), {empty})", array.ty)


def _only_call(rel: Rel) -> Expr | None:
    """Return the function whose values are all of the relation, in FROM or in a select list without one."""
    match rel:
        case ir.FunctionScan(calls=(call,), ordinality=False):
            return call
        case ir.Project(input=ir.Values(rows=((),)), bindings=(ir.Binding(expr=ir.Call(returns_set=True) as call),)):
            return None if any(map(ir.returns_set, call.args)) else call
    return None
