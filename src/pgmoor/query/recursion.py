"""Some recursions never end. PostgreSQL computes only the rows that are read, and DuckDB all of them."""

from collections.abc import Iterator, Mapping, Sequence

from pgmoor import pgtypes as pg
from pgmoor.query import algebra as ir
from pgmoor.query.blockers import Declined
from pgmoor.query.nodes import Node, Trait

_MOST_STEPS = 1000


def check_recursions(query: ir.Query) -> None:
    """Raise Declined if stopping early may be all that ends a recursive CTE."""
    recursive = {number for number, body in query.ctes.items() if body.free}
    if not recursive:
        return
    if not all(_has_condition(query.ctes[number]) for number in recursive):
        raise Declined("SQL syntax", "a recursive query without a condition")
    endless = {number for number in recursive if not _surely_ends(query.ctes[number])}
    for node in query.walk():
        if _stops_early(node) and not recursive.isdisjoint(ctes_read(node, query.ctes)):
            clause = "LIMIT" if isinstance(node, ir.Sort) else "EXISTS, ANY or ALL"
            raise Declined("SQL syntax", f"{clause} over a recursive query")
        if any(not endless.isdisjoint(ctes_read(part, query.ctes)) for part in _skippable(node)):
            hint = "Bound its depth by a counter, or use UNION."
            raise Declined("SQL syntax", "a recursive query that may not end, in a branch that may not be taken", hint)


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


def _skippable(node: Node) -> Sequence[ir.Expr]:
    """Return the operands with a subquery that PostgreSQL may never evaluate."""
    operands: Sequence[ir.Expr] = ()
    if isinstance(node, ir.AggCall) and node.filter:
        operands = node.call.args
    elif isinstance(node, ir.Syntax) and node.form in ("AND", "OR", "CASE", "COALESCE"):
        is_folded = node.form in ("AND", "OR") and not all(arg.mentions for arg in node.args)
        operands = node.args if is_folded else node.args[1:]
    return [operand for operand in operands if Trait.SUBQUERY in operand.traits]


def _surely_ends(body: ir.Rel) -> bool:
    """Say whether it is a UNION of values that are only copied, or counts its steps up to a small constant."""
    if not isinstance(body, ir.SetOp):
        return False
    steps = list(_steps(body.inputs[-1]))
    bindings = {each.column.id: each.expr for step in steps if isinstance(step, ir.Project) for each in step.bindings}

    def origin(expr: ir.Expr) -> ir.Expr:
        while isinstance(expr, ir.Column) and bindings.get(expr.id, expr) != expr:
            expr = bindings[expr.id]
        return expr

    outputs = [origin(column) for column in body.inputs[-1].columns]
    stored = {column for step in steps if isinstance(step, ir.Scan | ir.CteScan) for column in step.columns}
    if body.operation == "UNION" and stored.issuperset(outputs):
        return True
    conditions = [each for step in steps if isinstance(step, ir.Filter | ir.Join) for each in step.conditions]
    bounded = {origin(counted) for each in conditions if (counted := _beside_small_number(each, ("<", "<=")))}
    working = (step for step in steps if isinstance(step, ir.CteScan) and step.recursive)
    return any(
        column in bounded and (counted := _beside_small_number(output, ("+",))) and origin(counted) == column
        for scan in working
        for column, output in zip(scan.columns, outputs, strict=False)
    )


def _steps(rel: ir.Rel) -> Iterator[ir.Rel]:
    """Yield the relations whose conditions hold for every row of this one."""
    yield rel
    if isinstance(rel, ir.Filter | ir.Project):
        yield from _steps(rel.input)
    elif isinstance(rel, ir.Join) and rel.kind == "INNER":
        for each in rel.inputs:
            yield from _steps(each)


def _beside_small_number(expr: ir.Expr, operators: Sequence[str]) -> ir.Expr | None:
    """Return the integer on the left of such an operator, if a small positive constant is on its right."""
    match expr:
        case ir.Call(routine=routine, args=(left, ir.Const(text=str(text)))) if routine.name in operators:
            if routine.builtin and left.ty.oid in pg.INTEGERS and text.isdecimal() and 0 < int(text) <= _MOST_STEPS:
                return left
    return None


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
