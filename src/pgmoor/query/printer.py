"""This module prints algebra as PostgreSQL's SQL, for the parts of a plan that PostgreSQL runs.

Every name is qualified and every argument has its exact type, so PostgreSQL resolves each call as it did before.
"""

import re
from collections.abc import Iterable, Sequence
from dataclasses import replace

from pgmoor import pgtypes as pg
from pgmoor.query import algebra as ir
from pgmoor.query.algebra import Column, Expr, Rel
from pgmoor.query.nodes import Trait
from pgmoor.query.objects import Collation
from pgmoor.query.records import Defined, Field
from pgmoor.sql.quoting import identifier, pg_literal

_ARRAY_NULLS = "CAST(pg_catalog.current_setting('array_nulls') AS pg_catalog.bool)"
_NULL_ELEMENT = re.compile(r"[{,]NULL[,}]")


def cast_from_text(sql: str, ty: ir.Ty) -> str:
    """Return the value that this text is the printed form of."""
    value = f"CAST({sql} AS {ty.type.sql})"
    if ty.type.nested:
        value = f"CASE WHEN (SELECT {_ARRAY_NULLS}) THEN {value} ELSE {_with_nulls(sql, ty)} END"
    if ty.type.oid != ty.oid:
        value = f"CASE WHEN {sql} IS NULL THEN {_null(ty)} ELSE {value} END"
    return value


def _null(domain: ir.Ty) -> str:
    """An outer join makes NULLs even of a NOT NULL domain. A cast would refuse them."""
    return f"(CAST('{{}}' AS {domain.type.sql}[]))[1]"


def _with_nulls(sql: str, ty: ir.Ty) -> str:
    """Read an array, or a value with arrays in it, as if array_nulls were on."""
    if ty.type.element or ty.type.oid in pg.ELEMENTS:
        return f"pgmoor.canonical_array({sql}, CAST(NULL AS {ty.type.sql}))"
    return f"(pgmoor.canonical_array(CAST(ARRAY[{sql}] AS pg_catalog.text), CAST(NULL AS {ty.type.sql}[])))[1]"


class Printer:
    def __init__(self, ctes: dict[int, Rel], values: Sequence[str | None] = ()) -> None:
        self.restrictions: dict[ir.Scan, str] = {}  # a further condition on a scan, over the table's own columns
        self.ctes = ctes
        self.values = values
        self.fragments: dict[int, str] = {}  # by index, a query of each one's rows: see scan/handover.py
        self._used: set[int] = set()

    def statement(self, rel: Rel, outputs: Iterable[str] | None = None) -> str:
        """Print the relation, with the CTEs that it reads. `outputs` replaces its select list."""
        self._used = set()
        sql = self.rel(rel) if outputs is None else f"SELECT {', '.join(outputs)} FROM {self._nested(rel)}"
        bodies = []
        for number, body in reversed(self.ctes.items()):
            if number in self._used:
                names = f"({_names(body.columns)})" if body.columns else ""
                text = self._set_operation(body) if isinstance(body, ir.SetOp) and body.free else self.rel(body)
                bodies.append(f"w{number}{names} AS MATERIALIZED ({text})")
        return f"WITH RECURSIVE {', '.join(reversed(bodies))} {sql}" if bodies else sql

    def _scan(self, scan: ir.Scan) -> str:
        attributes = scan.table.attributes
        columns = (f"{identifier(attributes[scan.numbers[c.id]].name)} AS {c.name}" for c in scan.columns)
        where = f" WHERE {self.restrictions[scan]}" if scan in self.restrictions else ""
        return f"SELECT {', '.join(columns)} FROM {'ONLY ' if scan.only else ''}{scan.table.sql}{where}"

    def _nested(self, rel: Rel, alias: str = "t") -> str:
        return f"({self.rel(rel)}) {alias}"

    def rel(self, rel: Rel) -> str:
        match rel:
            case ir.Scan():
                return self._scan(rel)
            case ir.Values() if not rel.columns:
                return "SELECT"
            case ir.Values():
                return _renamed(f"(VALUES {', '.join(f'({self.each(row)})' for row in rel.rows)})", rel.columns)
            case ir.FunctionScan():
                calls = ", ".join(self._in_from(call) for call in rel.calls)
                return _renamed(f"ROWS FROM ({calls}){' WITH ORDINALITY' if rel.ordinality else ''}", rel.columns)
            case ir.SetOp():
                return _renamed(f"({self._set_operation(rel)})", rel.columns)
            case ir.CteScan():
                self._used.add(rel.cte)
                return _renamed(f"w{rel.cte}", rel.columns)
            case ir.FragmentScan():
                return self._fragment(rel)
            case ir.Filter():
                return f"SELECT * FROM {self._nested(rel.input)} WHERE {self._all(rel.conditions)}"
            case ir.Project():
                return f"SELECT {self._bindings(rel.bindings)} FROM {self._nested(rel.input)}"
            case ir.Aggregate():
                return self._aggregate(rel)
            case ir.Sort():
                return self._sort(rel)
            case ir.Join():
                sides = [("LATERAL " if r.free else "") + self._nested(r, f"t{n}") for n, r in enumerate(rel.inputs)]
                if rel.kind == "INNER":
                    return f"SELECT * FROM {', '.join(sides)} WHERE {self._all(rel.conditions)}"
                return f"SELECT * FROM {f' {rel.kind} JOIN '.join(sides)} ON {self._all(rel.conditions)}"
        raise AssertionError(rel)

    def _in_from(self, call: Expr) -> str:
        if isinstance(call, Defined):
            return f"{self._in_from(call.args[0])} AS ({call.definitions_sql})"
        is_function = isinstance(call, ir.Call) and not call.routine.operator
        return self.expr(call) if is_function else f"COALESCE({self.expr(call)})"

    def _set_operation(self, rel: ir.SetOp) -> str:
        def branch(side: Rel) -> str:
            columns = (self.under(old, new.ty.collation) for old, new in zip(side.columns, rel.columns, strict=True))
            return f"(SELECT {', '.join(columns)} FROM {self._nested(side)})"

        return f" {rel.operation} ".join(map(branch, rel.inputs))

    def _fragment(self, rel: ir.FragmentScan) -> str:
        """The rows come in the columns a0, a1 and so on, as texts or already in their types."""
        columns = (
            f"{_collated(cast_from_text(f'a{n}', c.ty), c.ty.collation)} AS {c.name}" for n, c in enumerate(rel.columns)
        )
        # Without OFFSET the casts would be copied into each condition, whose costs decide which is tested first.
        return f"SELECT {', '.join(columns)} FROM ({self.fragments[rel.index]}) t OFFSET 0"

    def _aggregate(self, rel: ir.Aggregate) -> str:
        sets = ", ".join(f"({_names(keys)})" for keys in rel.sets or [rel.keys])
        groups = f"GROUPING SETS ({sets})" if rel.sets else _names(rel.keys) or "()"
        outputs = self._bindings(ir.pass_through(rel.keys) + rel.bindings)
        return f"SELECT {outputs} FROM {self._nested(rel.input)} GROUP BY {groups}"

    def _sort(self, rel: ir.Sort) -> str:
        distinct = f"DISTINCT ON ({self._keys(rel.distinct_on)}) " if rel.distinct_on else ""
        sql = f"SELECT {distinct}* FROM {self._nested(rel.input)}{self._order(rel.keys)}"
        sql += f" OFFSET {self.expr(rel.offset)}" if rel.offset else ""
        if rel.limit and rel.with_ties:
            return f"{sql} FETCH FIRST ({self.expr(rel.limit)}) ROWS WITH TIES"
        return f"{sql} LIMIT {self.expr(rel.limit)}" if rel.limit else sql

    def _bindings(self, bindings: Iterable[ir.Binding]) -> str:
        return ", ".join(f"{self.under(b.expr, b.column.ty.collation)} AS {b.column.name}" for b in bindings)

    def _all(self, conditions: Iterable[Expr]) -> str:
        return " AND ".join(map(self.expr, conditions)) or "true"

    def _keys(self, exprs: Iterable[Expr]) -> str:
        return ", ".join(self.under(expr, expr.ty.collation) for expr in exprs)

    def _order(self, keys: Sequence[ir.SortKey]) -> str:
        terms = (f"{self._keys([key.expr])} {key.modifiers}" for key in keys)
        return " ORDER BY " + ", ".join(terms) if keys else ""

    def each(self, exprs: Iterable[Expr], collation: Collation | None = None) -> str:
        return ", ".join(self.under(expr, collation) for expr in exprs)

    def under(self, expr: Expr, collation: Collation | None) -> str:
        """Print the expression with the collation that its consumer was resolved to use."""
        sql = self.expr(expr)
        if not collation or not expr.ty.collation or (isinstance(expr, ir.Syntax) and expr.form == "=>"):
            return sql
        settled = collation == expr.ty.collation and (isinstance(expr, Column) or collation.oid == pg.DEFAULT_COLLATION)
        return sql if settled else f"({sql} COLLATE {collation.sql})"

    def expr(self, expr: Expr) -> str:
        match expr:
            case Column():
                return expr.name
            case ir.Param():
                return f"CAST(${expr.number} AS {expr.ty.type.sql})"
            case ir.Const():
                return _literal(expr.text, expr.ty)
            case ir.Slot():
                return _literal(self.values[expr.index], expr.ty)
            case ir.Call() if expr.routine.operator:
                *before, right = (self._operand(arg, expr.collation) for arg in expr.args)
                return f"({''.join(before)} {expr.routine.sql} {right})"
            case ir.Call():
                call = f"{expr.routine.sql}({self._arguments(expr)})"
                return f"CAST({call} AS {expr.ty.type.sql})" if expr.relabels else call
            case ir.Cast():
                return self._cast(expr)
            case Field():
                return f"(({self.expr(expr.args[0])}).{identifier(expr.label)})"
            case ir.Syntax():
                return self._syntax(expr)
            case ir.Compare():
                return self._compare(expr)
            case ir.AggCall():
                return self._aggregate_call(expr)
            case ir.Subquery() if expr.tests:
                left = ", ".join(self._operand(test.args[0], test.collation) for test in expr.tests)
                rights = ", ".join(self.under(test.args[1], test.collation) for test in expr.tests)
                rows = f"SELECT {rights} FROM {self._nested(expr.rel)}"
                return f"(({left}) {expr.tests[0].routine.sql} {expr.form} ({rows}))"
            case ir.Subquery():
                return f"({expr.form.removeprefix('scalar')}({self.rel(expr.rel)}))"
        raise AssertionError(expr)

    def _operand(self, expr: Expr, collation: Collation | None) -> str:
        """PostgreSQL would compare a bare ROW field by field, and that treats NULLs differently."""
        sql = self.under(expr, collation)
        inner = expr
        while isinstance(inner, ir.Cast):
            inner = inner.arg
        return f"COALESCE({sql})" if isinstance(inner, ir.Syntax) and inner.form == "ROW" else sql

    def _arguments(self, call: ir.Call) -> str:
        args = [self.under(arg, call.collation) for arg in call.args]
        if call.variadic:
            args[-1] = f"VARIADIC {args[-1]}"
        return ", ".join(args)

    def _cast(self, cast: ir.Cast) -> str:
        sql = self.expr(cast.arg)
        ty = cast.ty
        if cast.method == "relabel" and (ty.type == cast.arg.ty.type or ty.type.pseudo):
            return _collated(sql, ty.collation) if ty.collation != cast.arg.ty.collation else sql
        sized = cast.method == "elements" and ty.typmod >= 0
        return f"CAST({sql} AS {pg.type_sql(ty.oid, ty.typmod) if sized else ty.type.sql})"

    def _syntax(self, expr: ir.Syntax) -> str:
        args = [self.under(arg, expr.collation) for arg in expr.args]
        match expr.form:
            case "AND" | "OR":
                return f"({f' {expr.form} '.join(args)})"
            case "NOT":
                return f"(NOT {args[0]})"
            case "CASE":
                arms = "".join(f" WHEN {c} THEN {r}" for c, r in zip(args[:-1:2], args[1::2], strict=True))
                return f"(CASE{arms} ELSE {args[-1]} END)"
            case "CAST":
                return f"CAST({args[0]} AS {expr.ty.type.sql})"
            case "ARRAY":
                return f"CAST(ARRAY[{', '.join(args)}] AS {expr.ty.type.sql})"
            case "ROW" if not expr.ty.type.pseudo:
                return f"CAST(ROW({', '.join(args)}) AS {expr.ty.type.sql})"
            case "SUBSCRIPT":
                return f"(({args[0]}){''.join(f'[{index}]' for index in args[1:])})"
            case "SLICE":
                return f"(({args[0]}){''.join(f'[{a}:{b}]' for a, b in zip(args[1::2], args[2::2], strict=True))})"
            case "=>" if isinstance(name := expr.args[0], ir.Const):
                return f"{identifier(name.text or '')} => {args[1]}"
            case ir.FROM_TEXT:
                return _collated(cast_from_text(args[0], expr.ty), expr.ty.collation)
            case "IS NULL" | "IS NOT NULL" if expr.args[0].ty.oid not in pg.BUILTINS:
                # Of a composite, IS NULL would ask about the fields. This spelling involves no operator.
                return f"({args[0]} IS {'NOT ' if expr.form == 'IS NULL' else ''}DISTINCT FROM NULL)"
            case form if "IS " in form:
                return f"({args[0]} {form.removeprefix('ROW ')})"
            case form:
                return f"{form}({', '.join(args)})" if args or form == "ROW" else form

    def _compare(self, expr: ir.Compare) -> str:
        if not expr.has_syntax:
            return self._distinct(expr.tests[0]) if expr.form == "distinct" else self._by_columns(expr.tests)
        left, right = (", ".join(self._operand(t.args[side], t.collation) for t in expr.tests) for side in (0, 1))
        if expr.form == "distinct":
            return f"({left} IS DISTINCT FROM {right})"
        array = expr.tests[0].args[1]
        if expr.form != "row" and Trait.SUBQUERY in array.traits:  # ANY would take a bare subquery's rows
            right = f"COALESCE({right})"
        return f"(({left}) {expr.tests[0].routine.sql} {expr.form.removeprefix('row')}({right}))"

    def _distinct(self, test: ir.Call) -> str:
        nulls = f"pg_catalog.num_nulls({self.each(test.args)})"
        equals = "OPERATOR(pg_catalog.=)"
        return f"(CASE WHEN {nulls} {equals} 0 THEN NOT {self.expr(test)} ELSE {nulls} {equals} 1 END)"

    def _by_columns(self, tests: Sequence[ir.Call]) -> str:
        """Print a row comparison, which the first pair that is not equal decides."""
        first, *rest = tests
        if not rest:
            return self.expr(first)
        equal = replace(first, routine=replace(first.routine, sql=first.routine.equality or ""))
        return f"(CASE WHEN {self.expr(equal)} THEN {self._by_columns(rest)} ELSE {self.expr(first)} END)"

    def _aggregate_call(self, expr: ir.AggCall) -> str:
        call = expr.call
        order = self._order(expr.order)
        arguments = ("DISTINCT " if expr.distinct else "") + self._arguments(call)
        if expr.within_group:
            sql = f"{call.routine.sql}({arguments}) WITHIN GROUP ({order})"
        else:
            star = "*" if not call.args and (not expr.over or expr.star) else ""
            sql = f"{call.routine.sql}({arguments or star}{order})"
        sql += f" FILTER (WHERE {self.expr(expr.filter)})" if expr.filter else ""
        if over := expr.over:
            partition = f"PARTITION BY {self._keys(over.partition)}" if over.partition else ""
            sql += f" OVER ({partition}{self._order(over.order)} {over.frame.format(*map(self.expr, over.offsets))})"
        return sql


def _names(columns: Iterable[Column]) -> str:
    return ", ".join(column.name for column in columns)


def _renamed(source: str, columns: Sequence[Column]) -> str:
    outputs = ", ".join(f"{_collated(c.name, c.ty.collation)} AS {c.name}" for c in columns)
    return f"SELECT {outputs} FROM {source} t{f'({_names(columns)})' if columns else ''}"


def _collated(sql: str, collation: Collation | None) -> str:
    return f"({sql} COLLATE {collation.sql})" if collation and collation.oid != pg.DEFAULT_COLLATION else sql


def _literal(text: str | None, ty: ir.Ty) -> str:
    sql = "NULL" if text is None else pg_literal(text)
    if ty.oid == pg.UNKNOWN:
        return sql
    if text is None and ty.type.oid != ty.oid:
        sql = _null(ty)
    elif text and ty.type.nested and _NULL_ELEMENT.search(text):
        # In a subquery, it is read once and not for each row.
        sql = f"COALESCE((SELECT {_with_nulls(sql, ty)}))"
    else:
        sql = f"CAST({sql} AS {ty.type.sql})"
    return _collated(sql, ty.collation)
