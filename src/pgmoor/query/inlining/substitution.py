"""This module puts the analysed bodies into a tree, after inline_function and inline_set_returning_function.

It also inlines a few scalar calls that PostgreSQL leaves, where the value is the same: a strict function whose body is
not strict gets a test for NULL, and a body need not keep the promise of IMMUTABLE. No volatile call is moved, repeated
or dropped.
"""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import islice
from typing import Any

from pgmoor import pgtypes as pg
from pgmoor.query.blockers import Declined
from pgmoor.query.fields import check_fields
from pgmoor.query.inlining.bodies import FunctionBody, analysed
from pgmoor.query.inlining.calls import UNREAD_FIELDS, Use, arguments, nodes_in, use_of
from pgmoor.query.inlining.definitions import ResultColumn
from pgmoor.query.inlining.origins import origins
from pgmoor.query.nodetree import Tree
from pgmoor.query.objects import Objects, Routine

_MAX_REPEATED_NODES = 40  # of an argument that is used more than once
_MAX_NODES = 10_000  # of an inlined call
_SUBQUERY, _FUNCTION = "1", "3"
_SUBLINK_PARAMETER = "2"
_CLAUSES = (
    *("hasAggs", "hasWindowFuncs", "hasTargetSRFs", "hasSubLinks", "cteList", "rtable", "groupClause", "groupingSets"),
    *("havingQual", "windowClause", "distinctClause", "sortClause", "limitOffset", "limitCount", "setOperations"),
)
_FUNCTION_FIELDS = ("funcid", "aggfnoid", "winfnoid")
_STRICT_NODES = ("VAR", "CONST", "FUNCEXPR", "OPEXPR", "RELABELTYPE", "COERCEVIAIO", "COLLATEEXPR")
# Within each, and to a string from anything, a cast that is written out does what an assignment does.
_ASSIGNABLE = ({*pg.INTEGERS, *pg.FLOATS, pg.NUMERIC}, {pg.DATE, pg.TIMESTAMP, pg.TIMESTAMPTZ})


def inline(guard: Tree, bodies: Sequence[FunctionBody], objects: Objects) -> Tree:
    """Return the guard with every call inlined that can be. The bodies stay in it, for the check of privileges."""
    return _changed(guard, rtable=_Inliner(guard, bodies, objects).visit(guard["rtable"]))


class _Inliner:
    def __init__(self, guard: Tree, bodies: Sequence[FunctionBody], objects: Objects) -> None:
        self._objects = objects
        self._bodies = {body.use: body for body in bodies}
        self._trees = analysed(guard, bodies)
        self._ready: dict[Use, Tree | None] = {}

    def visit(self, value: Any) -> Any:
        if not isinstance(value, Tree):
            return [self.visit(item) for item in value] if isinstance(value, list) else value
        node = _changed(value, **{name: self._field(value, name) for name in value})
        if node.get("rtekind") == _FUNCTION:
            return self._table(node) or node
        return self._scalar(node) or node

    def _field(self, node: Tree, name: str) -> Any:
        if name in UNREAD_FIELDS:
            return node[name]
        if node.get("groupingSets") and name in ("targetList", "havingQual"):
            return self._in_aggregates(node[name])
        return self.visit(node[name])

    def _in_aggregates(self, value: Any) -> Any:
        """Outside an aggregate, a body could come to look like a key that some grouping sets make NULL."""
        if isinstance(value, Tree) and value.kind == "AGGREF":
            return self.visit(value)
        return _mapped(value, self._in_aggregates)

    def _prepared(self, use: Use) -> Tree | None:
        """Return the query around a body, with the body's own calls inlined, except those that lead back to it."""
        if use not in self._ready:
            self._ready[use] = None
            if use in self._trees and (query := _with_result_types(self._trees[use], self._bodies[use])):
                self._ready[use] = self.visit(query)
        return self._ready[use]

    def _site(self, call: Tree, returns_set: bool) -> tuple[FunctionBody, Tree, list[Tree]] | None:
        """Return the body, its query and all its arguments, if nothing in those rules out inlining."""
        use = use_of(call, self._objects)
        if not use or use not in self._bodies or self._bodies[use].definition.returns_set != returns_set:
            return None
        if not (query := self._prepared(use)):
            return None
        given = arguments(call)
        stand_ins = query["rtable"][0]["subquery"].each("targetList")[: len(self._bodies[use].definition.arguments)]
        args = [given.get(position) or entry["expr"] for position, entry in enumerate(stand_ins)]
        nodes = list(nodes_in(args))
        if self._is_volatile(nodes) or any(map(_is_bound_elsewhere, args)) or any(map(_returns_set, nodes)):
            return None
        if not _collations(nodes) <= {0, pg.DEFAULT_COLLATION, use.input_collation}:
            return None
        return self._bodies[use], query, args

    def _table(self, entry: Tree) -> Tree | None:
        function, *others = entry["functions"]
        if others or entry["funcordinality"] or function["funccolnames"]:
            return None
        if not (site := self._site(function["funcexpr"], returns_set=True)):
            return None
        _, query, args = site
        if any(node.kind == "SUBLINK" for node in nodes_in(args)):
            return None
        unread, inner = query["rtable"]
        subquery = _with_arguments(inner["subquery"], args)
        query = _changed(
            query,
            rtable=[unread, _changed(inner, subquery=subquery)],
            jointree=_changed(query["jointree"], fromlist=query["jointree"]["fromlist"][1:]),
        )
        table = _changed(entry, rtekind=_SUBQUERY, subquery=query, security_barrier=False)
        del table["functions"], table["funcordinality"]
        return None if _exceeds(table, _MAX_NODES) else table

    def _scalar(self, call: Tree) -> Tree | None:
        if not (site := self._site(call, returns_set=False)):
            return None
        body, query, args = site
        inner = query["rtable"][1]["subquery"]
        if any(inner[clause] for clause in _CLAUSES) or inner["jointree"]["quals"]:
            return None
        expr = inner["targetList"][0]["expr"]
        nodes = list(nodes_in(expr))
        counts = Counter(_position(node, args) for node in nodes if node.kind == "VAR")
        tested = []
        if body.definition.strict and not (len(counts) == len(args) and self._is_strict(nodes)):
            tested = [n for n, arg in enumerate(args) if arg.kind != "CONST" or arg["constisnull"]]
        repeated = [args[position] for position, count in (counts + Counter(tested)).items() if count > 1]
        if self._is_volatile(nodes) or any(map(_is_costly, repeated)):
            return None
        # Where PostgreSQL leaves a volatile function as it is, the functions that it calls get a newer snapshot.
        reads = any(not routine.builtin and routine.volatility == "s" for routine in self._routines(nodes))
        if body.definition.volatile and reads and (tested or any(arg.kind not in ("VAR", "CONST") for arg in repeated)):
            return None
        uncast = _replacing_variables(expr, lambda var, _: _argument(var, args))
        value: Tree = _replacing_variables(query["targetList"][0]["expr"], lambda *_: uncast)
        value = _null_if_any([args[position] for position in tested], value, body.use) if tested else value
        return None if _exceeds(value, _MAX_NODES) else value

    def _routines(self, nodes: Iterable[Tree]) -> Iterator[Routine]:
        for node in nodes:
            yield from (self._objects.functions[node.number(name)] for name in _FUNCTION_FIELDS if name in node)
            yield from (self._objects.operators[int(oid)] for oid in (node.get("opno"), *node.each("opnos")) if oid)

    def _is_volatile(self, nodes: Sequence[Tree]) -> bool:
        return any(routine.volatility == "v" for routine in self._routines(nodes))

    def _is_strict(self, nodes: Sequence[Tree]) -> bool:
        return all(node.kind in _STRICT_NODES for node in nodes) and all(r.strict for r in self._routines(nodes))


def _with_result_types(query: Tree, body: FunctionBody) -> Tree | None:
    """Drop the casts around a body that do nothing. Return None unless the query means just what the function does."""
    inner = query["rtable"][1]["subquery"]
    try:
        check_fields(query)
    except Declined:
        return None
    if sum(not entry["resjunk"] for entry in inner["targetList"]) != len(body.columns) or _is_misread(inner, body):
        return None
    if not _is_as_stored(query, body):
        return None
    targets = []
    for entry, column in zip(query["targetList"], body.columns, strict=True):
        if not (expr := _assigned(entry["expr"], column)):
            return None
        targets.append(_changed(entry, expr=expr))
    return _changed(query, targetList=targets)


def _is_as_stored(query: Tree, body: FunctionBody) -> bool:
    stand_ins, inner = (entry["subquery"] for entry in query["rtable"])
    definition, given = body.definition, dict(body.use.types)
    pairs = enumerate(zip(definition.arguments, stand_ins.each("targetList"), strict=False))
    defaults = all(origins(entry) == argument.origins for n, (argument, entry) in pairs if n not in given)
    return defaults and definition.origins in (None, origins(inner))


def _is_misread(inner: Tree, body: FunctionBody) -> bool:
    """In a function, a table's name hides an argument's. PostgreSQL also prints $1 as function.argument regardless."""
    definition = body.definition
    names = {argument.name for argument in definition.arguments} | ({definition.name} if definition.printed else set())
    nodes = list(nodes_in(inner))
    hides = any(node.kind == "ALIAS" and node.label("aliasname") in names for node in nodes)
    return hides or any(node.kind == "VAR" and node.number("varattno") <= 0 for node in nodes)


def _assigned(expr: Tree, column: ResultColumn) -> Tree | None:
    var = next(node for node in nodes_in(expr) if node.kind == "VAR")
    source = var.number("vartype")
    if column.typmod >= 0 and (source, var.number("vartypmod")) != (column.oid, column.typmod):
        return None
    if source != column.oid:
        is_assignable = column.oid in pg.STRINGS or any({source, column.oid} <= family for family in _ASSIGNABLE)
        if not is_assignable:
            return None
        is_default = expr.kind == "COLLATEEXPR" and _collations(nodes_in(expr)) <= {0, pg.DEFAULT_COLLATION}
        return expr["arg"] if is_default else expr
    return _changed(expr, arg=var) if expr.kind == "COLLATEEXPR" and expr["collOid"] != var["varcollid"] else var


def _argument(stand_in: Tree, args: Sequence[Tree]) -> Tree:
    """Return the argument, under the collation that the whole call has."""
    arg, collation = args[_position(stand_in, args)], stand_in["varcollid"]
    has_it = int(collation) in (0, pg.DEFAULT_COLLATION) or arg.get("varcollid") == collation
    return arg if has_it else _made("COLLATEEXPR", arg=arg, collOid=collation)


def _with_arguments(query: Tree, args: Sequence[Tree]) -> Any:
    """Move the arguments into a table function's body. They belong one query further up than their stand-ins."""

    def change(var: Tree, depth: int) -> Any:
        if var.number("varlevelsup") != depth:
            return var
        return _replacing_variables(_argument(var, args), lambda own, _: _further_up(own, depth + 1))

    return _replacing_variables(query, change)


def _replacing_variables(value: Any, change: Callable[[Tree, int], Tree], depth: int = 0) -> Any:
    """Apply `change` to each Var and its depth, which grows by one in each query."""
    if isinstance(value, Tree) and value.kind == "VAR":
        return change(value, depth)
    if isinstance(value, Tree) and value.kind == "QUERY":
        depth += 1
    return _mapped(value, lambda part: _replacing_variables(part, change, depth))


def _further_up(var: Tree, levels: int) -> Tree:
    return _changed(var, varlevelsup=str(var.number("varlevelsup") + levels))


def _position(stand_in: Tree, args: Sequence[Tree]) -> int:
    return (stand_in.number("varattno") - 1) % len(args)


def _null_if_any(args: Sequence[Tree], value: Tree, use: Use) -> Tree:
    oid, collation = str(use.result), str(use.result_collation)
    null = _made("CONST", consttype=oid, consttypmod="-1", constcollid=collation, constisnull=True)
    tests = (_made("NULLTEST", arg=arg, nulltesttype="0", argisrow=False) for arg in args)
    arms = [_made("CASEWHEN", expr=test, result=null) for test in tests]
    return _made("CASEEXPR", casetype=oid, casecollid=collation, arg=None, args=arms, defresult=value)


def _is_bound_elsewhere(value: Any) -> bool:
    """Say whether it stands for the operand of a CASE around it, or for a subquery's column."""
    if isinstance(value, list):
        return any(map(_is_bound_elsewhere, value))
    if not isinstance(value, Tree):
        return False
    if value.kind == "CASEEXPR" and value["arg"]:
        return _is_bound_elsewhere(value["arg"])
    parts = [part for name, part in value.items() if name not in (*UNREAD_FIELDS, "testexpr")]
    return value.kind == "CASETESTEXPR" or value.get("paramkind") == _SUBLINK_PARAMETER or _is_bound_elsewhere(parts)


def _returns_set(node: Tree) -> bool:
    return bool(node.get("funcretset") or node.get("opretset"))


def _is_costly(arg: Tree) -> bool:
    return _exceeds(arg, _MAX_REPEATED_NODES) or any(node.kind == "SUBLINK" for node in nodes_in(arg))


def _exceeds(node: Tree, most: int) -> bool:
    return next(islice(nodes_in(node), most, None), None) is not None


def _collations(nodes: Iterable[Tree]) -> set[int]:
    return {int(value) for node in nodes for name, value in node.items() if name.endswith(("collid", "collOid"))}


def _mapped(value: Any, change: Callable[[Any], Any]) -> Any:
    if isinstance(value, Tree):
        return _changed(value, **{name: change(part) for name, part in value.items()})
    return [change(item) for item in value] if isinstance(value, list) else value


def _made(kind: str, /, **fields: Any) -> Tree:
    node = Tree(fields)
    node.kind = kind
    return node


def _changed(node: Tree, /, **fields: Any) -> Tree:
    return _made(node.kind, **(node | fields))
