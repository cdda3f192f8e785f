"""This module builds algebra from a query tree's expression nodes. The tree must have passed check_fields."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from itertools import islice
from typing import Any

from pgmoor import pgtypes as pg
from pgmoor.query import algebra as ir
from pgmoor.query import datums, records
from pgmoor.query.algebra import BOOLEAN, Expr, Ty
from pgmoor.query.blockers import Declined
from pgmoor.query.nodes import Trait
from pgmoor.query.nodetree import Tree
from pgmoor.query.objects import Collation, Objects, changed_catalog
from pgmoor.sql.lexer import Kind, tokenize

_EXPLICIT, _IMPLICIT = "1", "2"
_LITERAL_SLACK = 1000  # bytes; a literal that is longer still than its value would suggest is not found
_BOOLEAN_TESTS = ("IS TRUE", "IS NOT TRUE", "IS FALSE", "IS NOT FALSE", "IS NULL", "IS NOT NULL")
_SUBLINKS: dict[str, Any] = {"0": "exists", "1": "all", "2": "any", "4": "scalar", "6": "array"}
_VALUE_FUNCTIONS = (
    *("CURRENT_DATE", "CURRENT_TIME", "CURRENT_TIME({})", "CURRENT_TIMESTAMP", "CURRENT_TIMESTAMP({})", "LOCALTIME"),
    *("LOCALTIME({})", "LOCALTIMESTAMP", "LOCALTIMESTAMP({})", "CURRENT_ROLE", "CURRENT_USER", "USER", "SESSION_USER"),
    *("CURRENT_CATALOG", "CURRENT_SCHEMA"),
)
_NULL_TREATING = ("lag", "lead", "first_value", "last_value", "nth_value")
_FRAME_UNITS = {0x2: "RANGE", 0x4: "ROWS", 0x8: "GROUPS"}
_FRAME_STARTS = {0x20: "UNBOUNDED PRECEDING", 0x200: "CURRENT ROW", 0x800: "{0} PRECEDING", 0x2000: "{0} FOLLOWING"}
_FRAME_ENDS = {0x100: "UNBOUNDED FOLLOWING", 0x400: "CURRENT ROW", 0x1000: "{1} PRECEDING", 0x4000: "{1} FOLLOWING"}
_FRAME_EXCLUSIONS = {0x8000: " EXCLUDE CURRENT ROW", 0x10000: " EXCLUDE GROUP", 0x20000: " EXCLUDE TIES"}


@dataclass
class Scope:
    """A `Scope` is one level of query."""

    query: Tree
    parent: "Scope | None"
    entries: dict[int, Callable[[int], Expr]] = field(default_factory=dict)  # range table index -> column by number
    ctes: dict[str, Callable[[], ir.Rel]] = field(default_factory=dict)
    targets: dict[int, Expr] = field(default_factory=dict)

    def up(self, levels: int) -> "Scope":
        return self.parent.up(levels - 1) if levels and self.parent else self


class ExpressionBuilder:
    def __init__(self, objects: Objects, source: bytes, subquery: Callable[[Tree, Scope], ir.Rel]) -> None:
        self.objects = objects
        self.source = source  # the text that the tree's locations point into
        self.subquery = subquery
        self.case_operands: list[Expr] = []
        self.sublink_columns: list[tuple[ir.Column, ...]] = []

    def ty(self, oid: Any, typmod: Any = -1, collation: Any = 0) -> Ty:
        ty = Ty(self.objects.types[int(oid)], int(typmod), self.collation(collation))
        if ty.oid in pg.STRINGS and not ty.collation:
            raise _conflict()
        return ty

    def input_collation(self, oid: Any, args: Sequence[Expr]) -> Collation | None:
        if not int(oid) and any(arg.ty.collation for arg in args):
            raise _conflict()
        return self.collation(oid)

    def collation(self, oid: Any) -> Collation | None:
        return self.objects.collations[int(oid)] if int(oid) else None

    def each(self, nodes: list[Tree] | None, scope: Scope) -> tuple[Expr, ...]:
        return tuple(self.read(node, scope) for node in nodes or ())

    def optional(self, node: Tree | None, scope: Scope) -> Expr | None:
        return self.read(node, scope) if node else None

    def target(self, reference: Any, scope: Scope) -> Expr:
        """Return the entry of the target list that a GROUP BY or ORDER BY item refers to."""
        return self.entry(next(e for e in scope.query["targetList"] if e["ressortgroupref"] == reference), scope)

    def entry(self, entry: Tree, scope: Scope) -> Expr:
        number = entry.number("resno")
        if number not in scope.targets:
            scope.targets[number] = self.read(entry["expr"], scope)
        return scope.targets[number]

    def sort_key(self, clause: Tree, expr: Expr) -> ir.SortKey:
        key = ir.SortKey(expr, self.objects.operators[clause.number("sortop")], clause["nulls_first"])
        if key.direction:  # ASC and DESC mean the type's own order
            self.group_key(clause, expr)
        return key

    def group_key(self, clause: Tree, expr: Expr) -> Expr:
        """Return `expr`, if the clause compares it by its type's own equality. ORDER BY ... USING can lend another."""
        oid = clause.number("eqop")
        operator = self.objects.operators[oid]
        own = expr.ty.type.equality
        # A type with no B-tree class of its own borrows a built-in one, or can only be hashed.
        usual = oid == own if own else operator.name == "=" and (operator.builtin or not operator.equality)
        if not usual:
            raise Declined("Operator", f"{operator.display} as the equality of {expr.ty.type.name}")
        return expr

    def grouped(self, clause: Tree, scope: Scope) -> Expr:
        return self.group_key(clause, self.target(clause["tleSortGroupRef"], scope))

    def read(self, node: Tree, scope: Scope) -> Expr:
        method: Callable[[Tree, Scope], Expr] = getattr(self, f"_{node.kind.lower()}")
        return method(node, scope)

    def in_from(self, function: Tree, scope: Scope) -> Expr:
        """Read a function in FROM, with its column definition list if it has one."""
        call = self.read(function["funcexpr"], scope)
        if not (names := function.each("funccolnames")):
            return call
        labels = [Tree(name=printed[1:-1]).label("name") for printed in names]
        types = map(self.ty, function["funccoltypes"], function["funccoltypmods"], function["funccolcollations"])
        return records.defined(call, labels, list(types))

    def _var(self, node: Tree, scope: Scope) -> Expr:
        if (number := node.number("varattno")) <= 0:
            raise Declined("SQL syntax", "a whole-row or system column", "Name the columns one by one.")
        return scope.up(node.number("varlevelsup")).entries[node.number("varno")](number)

    def _const(self, node: Tree, scope: Scope) -> Expr:
        ty = self.ty(node["consttype"], node["consttypmod"], node["constcollid"])
        if node["constisnull"]:
            return ir.Const(ty, None)
        data = node["constvalue"]
        if ty.type.labels:
            if (label := ty.type.labels.get(str(int.from_bytes(data[:4], "little")))) is None:
                raise changed_catalog()
            return ir.Const(ty, label)
        if (text := datums.decode(ty.oid, data)) is not None:
            return ir.Const(ty, text)
        # Have PostgreSQL read the literal again. One that came from a view has no place in the text.
        start = node.number("location")
        rest = self.source[start : start + 4 * len(data) + _LITERAL_SLACK] if start >= 0 else b""
        written = rest.decode(errors="surrogateescape")
        tokens = list(islice(tokenize(written), 2))
        plain = [token.kind is Kind.STRING for token in tokens] == [True, False] and rest[0] in b"'$"
        escaped = plain and not self.objects.standard_strings and "\\" in written[: tokens[0].end]
        if not plain or escaped or ty.oid == pg.INTERVAL or ty.type.pseudo:
            raise Declined("Type", f"a constant of type {ty.type.name}")
        return ir.Cast(ty, ir.Const(Ty.of(pg.TEXT), tokens[0].value), "text")

    def _param(self, node: Tree, scope: Scope) -> Expr:
        if node["paramkind"] == "2":
            return self.sublink_columns[-1][node.number("paramid") - 1]
        return ir.Param(self.ty(node["paramtype"], node["paramtypmod"], node["paramcollid"]), node.number("paramid"))

    def _funcexpr(self, node: Tree, scope: Scope) -> Expr:
        args = self.each(node["args"], scope)
        casts = node["funcformat"] in (_EXPLICIT, _IMPLICIT)
        typmod = args[1].text if casts and len(args) > 1 and isinstance(args[1], ir.Const) else -1
        ty = self.ty(node["funcresulttype"], typmod, node["funccollid"])
        routine = self.objects.functions[node.number("funcid")]
        collation = self.input_collation(node["inputcollid"], args)
        explicit = node["funcformat"] == _EXPLICIT
        relabels = casts and len(args) == 1 and routine.name != ty.type.name
        return ir.Call(ty, routine, args, collation, node["funcvariadic"], node["funcretset"], explicit, relabels)

    def _namedargexpr(self, node: Tree, scope: Scope) -> Expr:
        arg = self.read(node["arg"], scope)
        return ir.Syntax(arg.ty, "=>", (ir.Const(Ty.of(pg.TEXT), node.label("name")), arg))

    def _test(self, operator: Any, args: tuple[Expr, ...], collation: Any) -> ir.Call:
        routine = self.objects.operators[int(operator)]
        return ir.Call(BOOLEAN, routine, args, self.input_collation(collation, args), implied=True)

    def _operation(self, node: Tree, scope: Scope) -> ir.Call:
        args = self.each(node["args"], scope)
        if any(arg.free for arg in args):  # else the whole would become a slot, and 1 / (SELECT 0) would fail too soon
            args = tuple(map(_unwrapped, args))
        return self._test(node["opno"], args, node["inputcollid"])

    def _opexpr(self, node: Tree, scope: Scope) -> Expr:
        ty = self.ty(node["opresulttype"], -1, node["opcollid"])
        implied = bool(self.case_operands) and any(arg.kind == "CASETESTEXPR" for arg in node["args"])
        return replace(self._operation(node, scope), ty=ty, returns_set=node["opretset"], implied=implied)

    def _distinctexpr(self, node: Tree, scope: Scope) -> Expr:
        return _comparison(ir.Compare(BOOLEAN, "distinct", (self._operation(node, scope),)))

    def _nullifexpr(self, node: Tree, scope: Scope) -> Expr:
        test = self._operation(node, scope)
        value = _repeatable(test.args[0])
        ty = self.ty(node["opresulttype"], value.ty.typmod, node["opcollid"])
        return ir.Syntax(ty, "CASE", (test, ir.Const(ty, None), value))

    def _scalararrayopexpr(self, node: Tree, scope: Scope) -> Expr:
        return ir.Compare(BOOLEAN, "any" if node["useOr"] else "all", (self._operation(node, scope),))

    def _rowcompareexpr(self, node: Tree, scope: Scope) -> Expr:
        pairs = zip(self.each(node["largs"], scope), self.each(node["rargs"], scope), strict=True)
        tests = tuple(map(self._test, node["opnos"], pairs, node["inputcollids"]))
        return _comparison(ir.Compare(BOOLEAN, "row", tests))

    def _boolexpr(self, node: Tree, scope: Scope) -> Expr:
        return ir.Syntax(BOOLEAN, node["boolop"].upper(), self.each(node["args"], scope))

    def _nulltest(self, node: Tree, scope: Scope) -> Expr:
        form = "IS NULL" if node["nulltesttype"] == "0" else "IS NOT NULL"
        arg = self.read(node["arg"], scope)
        if not node["argisrow"]:
            return ir.Syntax(BOOLEAN, form, (arg,))
        if isinstance(arg, ir.Syntax) and arg.form == "ROW" and all(pg.engine_type(a.ty.oid) for a in arg.args):
            return ir.combine("AND", [ir.Syntax(BOOLEAN, form, (a,)) for a in arg.args] or [ir.Const(BOOLEAN, "t")])
        return ir.Syntax(BOOLEAN, f"ROW {form}", (arg,))

    def _booleantest(self, node: Tree, scope: Scope) -> Expr:
        return ir.Syntax(BOOLEAN, _BOOLEAN_TESTS[node.number("booltesttype")], (self.read(node["arg"], scope),))

    def _caseexpr(self, node: Tree, scope: Scope) -> Expr:
        operand = self.optional(node["arg"], scope)
        if operand:
            self.case_operands.append(_repeatable(operand))
        arms = [self.read(arm[part], scope) for arm in node["args"] for part in ("expr", "result")]
        if operand:
            self.case_operands.pop()
        args = (*arms, self.read(node["defresult"], scope))
        return ir.Syntax(self.ty(node["casetype"], -1, node["casecollid"]), "CASE", args)

    def _casetestexpr(self, node: Tree, scope: Scope) -> Expr:
        return self.case_operands[-1]

    def _coalesceexpr(self, node: Tree, scope: Scope) -> Expr:
        ty = self.ty(node["coalescetype"], -1, node["coalescecollid"])
        return ir.Syntax(ty, "COALESCE", self.each(node["args"], scope))

    def _minmaxexpr(self, node: Tree, scope: Scope) -> Expr:
        ty = self.ty(node["minmaxtype"], -1, node["minmaxcollid"])
        form = "GREATEST" if node["op"] == "0" else "LEAST"
        return ir.Syntax(ty, form, self.each(node["args"], scope), self.collation(node["inputcollid"]))

    def _arrayexpr(self, node: Tree, scope: Scope) -> Expr:
        ty = self.ty(node["array_typeid"], -1, node["array_collid"])
        return ir.Syntax(ty, "ARRAY", self.each(node["elements"], scope))

    def _rowexpr(self, node: Tree, scope: Scope) -> Expr:
        ty = self.ty(node["row_typeid"])
        if ty.type.pseudo and any(name != f'"f{n}"' for n, name in enumerate(node.each("colnames"), 1)):
            raise Declined("SQL syntax", "a whole-row reference")
        args = self.each(node["args"], scope)
        if fields := ty.type.fields:  # the tree has a NULL in the place of each dropped field
            args = tuple(arg for number, arg in enumerate(args, 1) if str(number) in fields)
        return ir.Syntax(ty, "ROW", args)

    def _subscriptingref(self, node: Tree, scope: Scope) -> Expr:
        ty = self.ty(node["refrestype"], node["reftypmod"], node["refcollid"])
        upper = node.each("refupperindexpr")
        lower = node.each("reflowerindexpr")
        if not lower:
            return ir.Syntax(ty, "SUBSCRIPT", self.each([node["refexpr"], *upper], scope))
        args = [self.read(node["refexpr"], scope)]
        for pair in zip(lower, upper, strict=True):
            # A slice is cut to the array's own bounds, so the furthest integer stands for an open end.
            for bound, furthest in zip(pair, (-(2**31), 2**31 - 1), strict=True):
                args.append(self.read(bound, scope) if bound else ir.Const(ir.INT4, str(furthest)))
        return ir.Syntax(ty, "SLICE", tuple(args))

    def _fieldselect(self, node: Tree, scope: Scope) -> Expr:
        ty = self.ty(node["resulttype"], node["resulttypmod"], node["resultcollid"])
        return records.field_of(self.read(node["arg"], scope), node.number("fieldnum"), ty)

    def _sqlvaluefunction(self, node: Tree, scope: Scope) -> Expr:
        return ir.Syntax(self.ty(node["type"]), _VALUE_FUNCTIONS[node.number("op")].format(node["typmod"]), ())

    def _cast(self, node: Tree, scope: Scope, method: Any, format_field: str) -> Expr:
        ty = self.ty(node["resulttype"], node.get("resulttypmod", -1), node["resultcollid"])
        return ir.Cast(ty, self.read(node["arg"], scope), method, node[format_field] == _EXPLICIT)

    def _relabeltype(self, node: Tree, scope: Scope) -> Expr:
        return self._cast(node, scope, "relabel", "relabelformat")

    def _coerceviaio(self, node: Tree, scope: Scope) -> Expr:
        return self._cast(node, scope, "text", "coerceformat")

    def _arraycoerceexpr(self, node: Tree, scope: Scope) -> Expr:
        if node["resulttypmod"] != "-1" and pg.ELEMENTS.get(node.number("resulttype")) not in (pg.NUMERIC, *pg.STRINGS):
            raise Declined("SQL syntax", "a cast to an array of a type with a size")
        return self._cast(node, scope, "elements", "coerceformat")

    def _coercetodomain(self, node: Tree, scope: Scope) -> Expr:
        return self._cast(node, scope, "domain", "coercionformat")

    def _collateexpr(self, node: Tree, scope: Scope) -> Expr:
        arg = self.read(node["arg"], scope)
        return ir.Cast(replace(arg.ty, collation=self.collation(node["collOid"])), arg, "relabel", True)

    def _sublink(self, node: Tree, scope: Scope) -> Expr:
        form = _SUBLINKS[node["subLinkType"]]
        rel = self.subquery(node["subselect"], scope)
        if form == "exists":
            if isinstance(rel, ir.Project) and any(Trait.VOLATILE in binding.traits for binding in rel.bindings):
                raise Declined("SQL syntax", "a volatile select list under EXISTS")  # which PostgreSQL may skip
            return ir.Subquery(BOOLEAN, form, rel)
        if form == "scalar":
            return ir.Subquery(rel.columns[0].ty, form, rel)
        if form == "array":
            item = rel.columns[0].ty
            if item.type.oid not in pg.BUILTINS:
                raise Declined("Type", f"an array of {item.type.name}")
            return ir.Subquery(replace(Ty.of(pg.BUILTINS[item.oid].array), collation=item.collation), form, rel)
        self.sublink_columns.append(rel.columns)
        terms = ir.conjuncts(self.read(node["testexpr"], scope))
        self.sublink_columns.pop()
        tests = [term for term in terms if isinstance(term, ir.Call)]
        if len(tests) != len(rel.columns):
            raise Declined("SQL syntax", "a row compared with a subquery")
        sides = tuple(ir.Binding.of(test.args[1]) for test in tests)
        tests = [replace(test, args=(test.args[0], side.column)) for test, side in zip(tests, sides, strict=True)]
        return ir.Subquery(BOOLEAN, form, ir.Project(rel, sides), tuple(tests))

    def _aggref(self, node: Tree, scope: Scope) -> Expr:
        entries = [(entry, self.read(entry["expr"], scope)) for entry in node.each("args")]
        by_reference = {entry["ressortgroupref"]: expr for entry, expr in entries}
        order = tuple(self.sort_key(key, by_reference[key["tleSortGroupRef"]]) for key in node.each("aggorder"))
        for key in node.each("aggdistinct"):
            self.group_key(key, by_reference[key["tleSortGroupRef"]])
        within = node["aggkind"] != "n"
        args = self.each(node["aggdirectargs"], scope) if within else [e for t, e in entries if not t["resjunk"]]
        ty = self.ty(node["aggtype"], -1, node["aggcollid"])
        routine = self.objects.functions[node.number("aggfnoid")]
        call = ir.Call(ty, routine, tuple(args), self.collation(node["inputcollid"]), node["aggvariadic"])
        return ir.AggCall(ty, call, bool(node["aggdistinct"]), order, self.optional(node["aggfilter"], scope), within)

    def _groupingfunc(self, node: Tree, scope: Scope) -> Expr:
        return ir.Syntax(ir.INT4, "GROUPING", tuple(self.target(ref, scope) for ref in node["refs"]))

    def _windowfunc(self, node: Tree, scope: Scope) -> Expr:
        window = next(clause for clause in scope.query["windowClause"] if clause["winref"] == node["winref"])
        options = window.number("frameOptions")
        unit, start, end, exclusion = (
            "".join(text for bit, text in choices.items() if options & bit)
            for choices in (_FRAME_UNITS, _FRAME_STARTS, _FRAME_ENDS, _FRAME_EXCLUSIONS)
        )
        offsets = self.each([offset for offset in (window["startOffset"], window["endOffset"]) if offset], scope)
        frame = f"{unit} BETWEEN {start} AND {end if window['startOffset'] else end.replace('1', '0')}{exclusion}"
        partition = tuple(self.grouped(key, scope) for key in window.each("partitionClause"))
        order = (self.sort_key(key, self.target(key["tleSortGroupRef"], scope)) for key in window.each("orderClause"))
        over = ir.Over(partition, tuple(order), unit, frame, offsets)
        ty = self.ty(node["wintype"], -1, node["wincollid"])
        routine = self.objects.functions[node.number("winfnoid")]
        if node.get("ignore_nulls", "0") != "0" and not (routine.builtin and routine.name in _NULL_TREATING):
            raise Declined("SQL syntax", f"RESPECT NULLS with {routine.display}")  # an error, once it runs
        call = ir.Call(ty, routine, self.each(node["args"], scope), self.collation(node["inputcollid"]))
        return ir.AggCall(ty, call, filter=self.optional(node["aggfilter"], scope), over=over, star=node["winstar"])


def _unwrapped(operand: Expr) -> Expr:
    """Take the expression out of a subquery such as `(SELECT current_tenant())`, so that it can become a slot."""
    match operand:
        case ir.Syntax(form="ARRAY") | ir.Cast(method="relabel"):
            return operand.map(_unwrapped)
        case ir.Subquery(form="scalar", rel=ir.Project(input=ir.Values(rows=((),)), row_by_row=True) as rel):
            expr = rel.bindings[0].expr
            if not (expr.mentions or expr.traits & ~Trait.LOCAL or expr.ty.type.pseudo):
                return expr
    return operand


def _conflict() -> Declined:
    """PostgreSQL finds out only as it runs whether a function minds that it has no collation."""
    return Declined("Collation", "two collations that conflict", "Choose one with COLLATE.")


def _comparison(compare: ir.Compare) -> Expr:
    if not compare.has_syntax:
        for test in compare.tests:
            _repeatable(test)
    return compare


def _repeatable(expr: Expr) -> Expr:
    """Check an operand that is written out more than once."""
    if Trait.VOLATILE in expr.traits:
        raise Declined("SQL syntax", "a volatile operand of CASE, NULLIF or a comparison of rows")
    if any(isinstance(node, ir.Sort) and node.drops_rows and Trait.LAKE in node.traits for node in expr.walk()):
        raise Declined("SQL syntax", "a subquery with LIMIT as the operand of CASE or NULLIF")  # ties may differ
    return expr
