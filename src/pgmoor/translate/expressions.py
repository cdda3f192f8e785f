"""This module writes expressions as DuckDB SQL. One walk both decides and prints, so the two cannot disagree."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace

from pgmoor import pgtypes as pg
from pgmoor.query import algebra as ir
from pgmoor.query.algebra import Expr, Rel, Ty
from pgmoor.query.blockers import Category, Declined
from pgmoor.query.ordering import lift_order
from pgmoor.query.ranges.samples import Draw
from pgmoor.translate.documents.values import document_value
from pgmoor.translate.keys import comparable, key
from pgmoor.translate.laziness import Branch, Term, has_one_row_at_most, only_if, quals, short_circuit, undecided
from pgmoor.translate.literals import MAX_EXPRESSION_BYTES, array_items, literal
from pgmoor.translate.long_constants import is_packable, long_text, packed_items
from pgmoor.translate.rows import FromClause
from pgmoor.translate.rules import RULES
from pgmoor.translate.rules.aggregates.frames import frame
from pgmoor.translate.rules.arrays import PLAIN_ELEMENTS, cast_elements, quantified, sliced
from pgmoor.translate.rules.base import Clauses, Rule, Site
from pgmoor.translate.rules.buckets import bucket, bucket_operands
from pgmoor.translate.rules.comparisons import EQUALITIES
from pgmoor.translate.rules.mathematics.long_integers import from_hexadecimal, hexadecimal_text
from pgmoor.translate.rules.mathematics.quotients import as_printed, as_quotient, certain_quotient
from pgmoor.translate.rules.mathematics.roots import root, variance_of
from pgmoor.translate.rules.ranges import emptiness
from pgmoor.translate.rules.strings import cast_through_text
from pgmoor.translate.rules.times.parsing import cast_time_through_text
from pgmoor.translate.steps.function_scans import comprehension
from pgmoor.translate.values import Context, Uses, Value, either, once, stored, unify

_MAX_ALTERNATIVES = 100  # of an ANY or ALL that is spelled out as OR or AND


class ExpressionTranslator:
    def __init__(self, context: Context, relation: Callable[[Rel], FromClause]) -> None:
        self.context = context
        self.relation = relation
        self.columns: dict[int, Value] = {}
        self.deferred: set[int] = set()  # columns that may fail, and so are computed only where they are used
        self._reached: list[Value] = []  # the conditions, in order, for PostgreSQL to evaluate the current expression
        self._branch = Branch()  # of the current subquery
        self.early: list[str] = []  # select items that the current relation must compute in a step before its own
        self._early_names: dict[str, str] = {}

    def value(self, expr: Expr, is_result: bool = False) -> Value:
        """With `is_result`, nothing computes with the value: it is only handed on."""
        outer = self.context.uses
        self.context.uses = Uses.NOTHING
        value = self._result(expr) if is_result else self._value(expr)
        if value.uses is not self.context.uses:
            value = replace(value, uses=self.context.uses)
        self.context.uses |= outer
        if len(value.sql) + len(str(value.shown)) > MAX_EXPRESSION_BYTES:
            raise Declined("SQL syntax", "a very long expression")
        return value

    def watched(self, expr: Expr, is_result: bool = False) -> tuple[Value, bool]:
        """Return the expression's value, and whether it may raise an error."""
        before = self.context.raises
        value = self.value(expr, is_result)
        return value, self.context.raises > before

    def conditions(self, exprs: Sequence[Expr], inputs: Sequence[Rel]) -> tuple[list[str], bool]:
        """Return the conditions of a filter or join, and whether any of them calls error()."""
        terms = [Term(expr, *self.watched(expr)) for expr in exprs]
        sql = quals(terms, inputs) if self.context.streaming else [term.value.sql for term in terms]
        return sql, any(Uses.ERROR in term.value.uses for term in terms)

    @contextmanager
    def _under(self, conditions: Sequence[Value]) -> Iterator[list[Value]]:
        """In this block, expressions are reached only under these conditions, and any that are added to the list."""
        outer = self._reached
        self._reached = list(conditions)
        try:
            yield self._reached
        finally:
            self._reached = outer

    def order(self, keys: Sequence[ir.SortKey]) -> str:
        return _order_by([f"{key(self.context, self._sorted(sort), True)} {sort.modifiers}" for sort in keys])

    def window(self, partition: Sequence[Expr], order: Sequence[ir.SortKey], template: str = "{}") -> str:
        """Return a window's PARTITION BY and ORDER BY, with each sort key put into `template`."""
        keys = ", ".join(self._window_key(self.value(expr), False) for expr in partition)
        sorts = [f"{self._window_key(self._sorted(sort), True, template)} {sort.modifiers}" for sort in order]
        return (f"PARTITION BY {keys}" if keys else "") + _order_by(sorts)

    def _window_key(self, value: Value, ordered: bool, template: str = "{}") -> str:
        """DuckDB takes no guard in a window's keys, and sorts once only for windows whose keys are the same text."""
        sql = template.format(key(self.context, value, ordered))
        return sql if sql == value.column else self._computed_early(sql)

    def _computed_early(self, sql: str) -> str:
        name = self._early_names.setdefault(sql, f"k{len(self._early_names)}")
        self.early.append(f"{sql} AS {name}")
        return name

    def _sorted(self, sort: ir.SortKey) -> Value:
        if not sort.direction:
            raise Declined("Operator", sort.operator.display)
        return self.value(sort.expr)

    def _result(self, expr: Expr) -> Value:
        environment = self.context.environment
        if isinstance(expr, ir.Syntax) and any(as_quotient(arg, environment) for arg in expr.args):
            if expr.form == "CASE":
                return self._case(expr, is_result=True)
            if expr.form == "COALESCE":
                return self._coalesce(expr, is_result=True)
        if not isinstance(expr, ir.Call) or not (quotient := as_quotient(expr, environment)):
            return self._value(expr)
        division, places = quotient
        left, right = (self.context.native(self.value(arg)) for arg in division.args)
        value = certain_quotient(self.context, left, right, places) or self._apply(division, [left, right])
        if expr is division:
            return replace(value, ty=expr.ty)
        return self._apply(expr, [value, *map(self.value, expr.args[1:])])

    def _value(self, expr: Expr) -> Value:
        if value := document_value(expr, self.context, self.value):
            return value
        match expr:
            case ir.Column():
                return self._column(expr)
            case ir.Const() | ir.Slot():
                text = self.context.environment.text_of(expr)
                return long_text(self.context, text, expr.ty) or literal(text, expr.ty)
            case Draw():
                return Value("random()", expr.ty)
            case ir.Call():
                return self._call(expr)
            case ir.Cast():
                return self._cast(self.value(expr.arg), expr)
            case ir.Syntax():
                return self._syntax(expr)
            case ir.Compare():
                return Value(self._compare(expr), expr.ty)
            case ir.AggCall():
                return self._aggregate(expr)
            case ir.Subquery():
                return self._subquery(expr)
        raise Declined("Type", f"a parameter of type {expr.ty.type.name}")

    def _rule(self, call: ir.Call, category: Category | None = None) -> Rule:
        if (rule := RULES.get(call.routine.signature)) is None:
            raise Declined(category or ("Operator" if call.routine.operator else "Function"), call.routine.display)
        return rule

    def _call(self, call: ir.Call) -> Value:
        if digits := hexadecimal_text(call, self.context):
            return from_hexadecimal(call, self.context, digits, self.value(digits))
        if variance := variance_of(call):
            value = self.context.native(self.value(variance))
            return root(self.context, value, value.shown)
        before = self.context.raises
        if empty := emptiness(self.context, call, self.value):
            return self._in_branch(call, empty, before)
        self._rule(call)  # a function that has no rule is blamed before any of its arguments
        operands = bucket_operands(self.context, call)
        if operands and (whole := bucket(self.context, call, self.value(operands[0]), operands[1])):
            return whole
        args = [self.value(arg) for arg in call.args]
        before = self.context.raises
        return self._in_branch(call, self._apply(call, args), before)

    def _column(self, column: ir.Column) -> Value:
        before = self.context.raises
        if column.id in self.deferred:
            self.context.raises += 1
        value = replace(self.columns[column.id], ty=column.ty)
        self.context.uses |= value.uses
        return self._in_branch(column, value, before)

    def _in_branch(self, expr: Expr, value: Value, before: int) -> Value:
        """Guard the value as the current subquery is guarded, if it has made `Context.raises` exceed `before`."""
        if self.context.raises == before or expr not in self._branch.exprs:
            return value
        if self.context.streaming:
            self._branch.guarded += self.context.raises - before
        elif expr.free.isdisjoint(self._branch.outer):
            return value  # it fails before the first row or never, and a guard could cost a join its key
        return self._guarded(self._branch.conditions, value)

    def _guarded(self, conditions: Sequence[Value], value: Value) -> Value:
        tests = [condition.sql for condition in conditions]
        for condition in conditions:
            self.context.uses |= condition.uses
        return value.derive(only_if(tests, value.sql), value.shown_in(lambda shown: only_if(tests, shown)))

    def _apply(self, call: ir.Call, args: list[Value], clauses: Clauses | None = None) -> Value:
        rule = self._rule(call)
        args = args if rule.any_form else [self.context.native(arg) for arg in args]
        return replace(rule.apply(Site(self.context, call, args, clauses or Clauses())), ty=call.ty)

    def _cast(self, value: Value, cast: ir.Cast) -> Value:
        old, new = value.oid, cast.ty.oid
        if cast.method == "text":
            timed = cast_time_through_text(self.context, value, cast.ty)
            return timed or cast_through_text(self.context, value, cast.ty)
        if cast.method == "elements":
            return cast_elements(self.context, value, cast.ty)
        if cast.method == "relabel":
            if cast.ty.type.pseudo:
                return value
            if old == new or {old, new} <= {pg.TEXT, pg.VARCHAR} or {old, new} <= {pg.BIT, pg.VARBIT}:
                return replace(value, ty=cast.ty)
            if new == pg.BPCHAR and old in pg.STRINGS and self.context.environment.unicode:
                return Value(f"rtrim({value.sql}, ' ')", cast.ty, shown=f"length({value.sql})")
        raise Declined("Type", f"a cast from {value.ty.type.name} to {cast.ty.type.name}")

    def _syntax(self, expr: ir.Syntax) -> Value:
        form, ty = expr.form, expr.ty
        if form == "GROUPING":
            keys = (key(self.context, self.value(arg), False) for arg in expr.args)
            return Value(f"CAST(GROUPING({', '.join(keys)}) AS INTEGER)", ty)
        if form in ("AND", "OR"):
            return self._connective(expr)
        if form == "CASE":
            return self._case(expr)
        if form == "COALESCE":
            return self._coalesce(expr)
        args = [self.value(arg) for arg in expr.args]
        sql = [arg.sql for arg in args]
        if form == "NOT":
            return Value(f"(NOT {sql[0]})", ty)
        if form.startswith("IS "):
            return Value(f"({sql[0]} {form})", ty)
        if form in ("GREATEST", "LEAST"):
            return self._extreme(expr, args)
        if form == "CAST" and ({args[0].oid, ty.oid} <= {pg.TEXT, pg.VARCHAR} or args[0].oid == ty.oid):
            return replace(args[0], ty=ty)
        if form == "ARRAY" and pg.ELEMENTS.get(ty.oid) in PLAIN_ELEMENTS and not any(a.oid == ty.oid for a in args):
            return Value(f"CAST([{', '.join(sql)}] AS {pg.engine_type(ty.oid)})", ty)
        if form == "SUBSCRIPT" and len(args) == 2 and args[0].oid in pg.ELEMENTS:
            array = self.context.native(args[0])
            # DuckDB counts a negative subscript from the end.
            item = once(lambda items, n: f"CASE WHEN {n} >= 1 THEN ({items})[{n}] END", array.sql, sql[1])
            return replace(stored(item, ty), width=array.width, scale=array.scale, shown=array.shown)
        if form == "SLICE" and len(args) == 3 and args[0].oid in pg.ELEMENTS:
            return replace(sliced(self.context.native(args[0]), sql[1], sql[2]), ty=ty)
        raise Declined("SQL syntax", form)

    def _connective(self, expr: ir.Syntax) -> Value:
        terms = []
        with self._under(self._reached) as reached:
            # PostgreSQL's planner looks at the constants before anything runs.
            for arg in sorted(expr.args, key=lambda arg: not isinstance(arg, ir.Const | ir.Slot)):
                terms.append(Term(arg, *self.watched(arg)))
                reached.append(terms[-1].value.derive(undecided(expr.form, terms[-1].value.sql)))
        return Value(short_circuit(expr.form, terms), expr.ty)

    def _case(self, expr: ir.Syntax, is_result: bool = False) -> Value:
        conditions = []
        results = []
        with self._under(self._reached) as reached:
            for condition, result in zip(expr.args[:-1:2], expr.args[1::2], strict=True):
                test = self.value(condition)
                conditions.append(test.sql)
                reached.append(test)
                results.append(self.value(result, is_result))
                reached[-1] = test.derive(f"{test.sql} IS NOT TRUE")
            results.append(self.value(expr.args[-1], is_result))
        return self._choice(conditions, as_printed(results) if is_result else results, expr.ty)

    def _coalesce(self, expr: ir.Syntax, is_result: bool = False) -> Value:
        args = [self.value(expr.args[0], is_result)]
        before = self.context.raises
        with self._under(self._reached) as reached:
            for arg in expr.args[1:]:
                reached.append(Value(f"{args[-1].sql} IS NULL", ir.BOOLEAN, uses=args[-1].uses))
                args.append(self.value(arg, is_result))
        args = unify(self.context, as_printed(args) if is_result else args)
        chosen = self._choice([f"{arg.sql} IS NOT NULL" for arg in args[:-1]], args, expr.ty)
        if self.context.raises > before:  # DuckDB would compute what two coalesces share before either
            return chosen
        return chosen.derive(f"coalesce({', '.join(arg.sql for arg in args)})")

    def _choice(self, conditions: list[str], results: list[Value], ty: Ty) -> Value:
        def case(options: list[str]) -> str:
            arms = "".join(f" WHEN {c} THEN {r}" for c, r in zip(conditions, options, strict=False))
            return f"CASE{arms} ELSE {options[-1]} END" if conditions else options[0]

        results = unify(self.context, results)
        return replace(results[0].derive(case([result.sql for result in results]), either(results, case)), ty=ty)

    def _extreme(self, expr: ir.Syntax, args: list[Value]) -> Value:
        args = unify(self.context, [self.context.native(arg) for arg in args])
        keys = comparable(self.context, args, True, expr.collation)
        best = f"{expr.form}({', '.join(keys)})"
        # Of equal values PostgreSQL keeps the first, which shows in 1.0 against 1.00, or 0 against -0.
        chosen = self._choice([f"{candidate} = {best}" for candidate in keys[:-1]], args, expr.ty)
        direct = keys == [arg.sql for arg in args] and expr.ty.oid not in pg.FLOATS
        return chosen.derive(best) if direct else chosen

    def _keys(self, test: ir.Call, values: list[Value]) -> list[str]:
        if not self._rule(test).compares:
            raise Declined("Operator", test.routine.display)
        return comparable(self.context, values, test.routine.name not in EQUALITIES, test.collation)

    def _compare(self, expr: ir.Compare) -> str:
        test = expr.tests[0]
        if expr.form in ("any", "all"):
            return self._quantified(expr.form, test)
        pairs = [self._keys(test, [self.value(arg) for arg in test.args]) for test in expr.tests]
        if expr.form == "distinct":
            return "({} IS DISTINCT FROM {})".format(*pairs[0])
        operator = test.routine.name
        sql = f"({pairs[-1][0]} {operator} {pairs[-1][1]})"
        for left, right in reversed(pairs[:-1]):
            sql = f"CASE WHEN {left} = {right} THEN {sql} ELSE {left} {operator} {right} END"
        # It changes no result, but a scan can skip rows by it, as for a page that starts after a key.
        return f"({pairs[0][0]} {operator[0]}= {pairs[0][1]} AND {sql})" if operator in ("<", "<=", ">", ">=") else sql

    def _quantified(self, form: str, test: ir.Call) -> str:
        self._rule(test)  # an operator that has no rule is blamed before its operands
        left, raises = self.watched(test.args[0])
        membership = (form, test.routine.name) in (("any", "="), ("all", "<>"))
        negation = "NOT " if form == "all" else ""
        if membership and (long := self.long_array(test.args[1])):
            item, rows = packed_items(self.context, *long)
            needle, sought = self._keys(test, [left, item])
            if raises:  # it becomes the key of a join, as for any subquery
                needle = self._guarded(self._reached, left.derive(needle)).sql
            return f"({needle} {negation}IN (SELECT {sought} {rows}))"
        items = self.items(test.args[1])
        if items is None:
            array = self.context.native(self.value(test.args[1]))
            if not membership or pg.ELEMENTS.get(array.oid) != left.oid or left.oid not in PLAIN_ELEMENTS:
                return quantified(form, left, array, lambda *operands: self._apply(test, list(operands)))
            found = (
                "CASE WHEN len({1}) = 0 THEN false WHEN list_contains({1}, {0}) THEN true "
                "WHEN {0} IS NOT NULL AND list_count({1}) = len({1}) THEN false END"
            )
            return f"({negation}{once(found.format, self._keys(test, [left])[0], array.sql)})"
        if not items:
            return "true" if form == "all" else "false"
        if membership:
            needle, *keys = self._keys(test, [left, *items])
            return f"({needle} {negation}IN ({', '.join(keys)}))"
        if len(items) > _MAX_ALTERNATIVES:
            raise Declined("SQL syntax", "ANY or ALL over a long array")
        return f"({(' OR ' if form == 'any' else ' AND ').join(self._apply(test, [left, item]).sql for item in items)})"

    def long_array(self, array: Expr) -> tuple[str, Ty] | None:
        """Return the text of a constant array and its items' type, if it is best sent as one string."""
        environment, element = self.context.environment, array.ty.type.element
        text = environment.text_of(array)
        if not text or not element or not is_packable(text, element.base, environment.careful):
            return None
        return text, Ty(element, -1, array.ty.collation)

    def items(self, array: Expr) -> list[Value] | None:
        """Return the elements of an array that is a constant or is written out."""
        if isinstance(array, ir.Syntax) and array.form == "ARRAY":
            items = [self.value(arg) for arg in array.args]
            return None if any(item.oid == array.ty.oid for item in items) else items
        if not isinstance(array, ir.Const | ir.Slot) or not array.ty.type.element:
            return None
        text = self.context.environment.text_of(array)
        ty = Ty(array.ty.type.element, -1, array.ty.collation)
        return [literal(item, ty) for item in (array_items(text) if text else [None])]

    def _aggregate(self, expr: ir.AggCall) -> Value:
        call = expr.call
        self._rule(call, "Aggregate")
        wanted = [self.value(expr.filter)] if expr.filter else []
        counts_rows = expr.distinct and call.routine.name == "count"
        outer = self.context.aggregating
        self.context.aggregating = not expr.over
        try:
            with self._under(wanted):
                sorted_args = [sort.expr for sort in expr.order if expr.within_group]
                read = self._row_key if counts_rows else self._argument
                args = [read(arg, wanted) for arg in (*call.args, *sorted_args)]
        finally:
            self.context.aggregating = outer
        order = "" if expr.within_group else self.order(expr.order)
        after = f" FILTER (WHERE {wanted[0].sql})" if wanted else ""
        after += self._over(expr.over) if expr.over else ""
        return self._apply(call, args, Clauses(expr.distinct, order, after, expr.order))

    def _argument(self, expr: Expr, wanted: Sequence[Value]) -> Value:
        """DuckDB computes an aggregate's arguments before its FILTER."""
        value, raises = self.watched(expr)
        value = self._guarded(wanted, value) if raises else value
        is_number = value.oid in (*pg.INTEGERS, *pg.FLOATS, pg.NUMERIC) and not value.is_long  # which would be printed
        if is_number and Uses.ERROR in value.uses and not self._branch.conditions:
            # A number may go into several aggregates, and DuckDB shares nothing that calls error().
            return value.derive(self._computed_early(value.sql))
        return value

    def _row_key(self, expr: Expr, wanted: Sequence[Value]) -> Value:
        """A row is never NULL itself, and in both engines NULLs inside it count as equal."""
        if not isinstance(expr, ir.Syntax) or expr.form != "ROW" or not expr.args:
            return self._argument(expr, wanted)
        keys = (key(self.context, self._argument(field, wanted), False) for field in expr.args)
        return Value(f"row({', '.join(keys)})", ir.BOOLEAN)  # any type whose values are their own keys

    def _over(self, over: ir.Over) -> str:
        offsets = [self.value(offset) for offset in over.offsets]
        bounds = frame(self.context, over, offsets, self.value(over.order[0].expr) if offsets and over.order else None)
        return f" OVER ({self.window(over.partition, over.order, bounds.key)} {bounds.sql})"

    def _subquery(self, expr: ir.Subquery) -> Value:
        if expr.form == "array":
            return self._array(expr)
        if len(expr.tests) > 1:
            raise Declined("SQL syntax", "a row compared with a subquery")
        left = [self.watched(test.args[0]) for test in expr.tests]
        rows = self._body(expr)
        if expr.form == "exists":
            return Value(f"EXISTS (SELECT true {rows})", expr.ty)
        inner = self.value(expr.rel.columns[0])
        if expr.form != "scalar":
            ((operand, raises),) = left
            needle, item = self._keys(expr.tests[0], [operand, inner])
            if raises:  # it becomes the key of a join, which comes before the expression around it
                needle = self._guarded(self._reached, operand.derive(needle)).sql
            return Value(f"({needle} {expr.tests[0].routine.name} {expr.form} (SELECT {item} {rows}))", expr.ty)
        if inner.varies and any(isinstance(node, ir.Sort) and node.drops_rows for node in expr.rel.walk()):
            # The value and its scale are two reads, which could settle a tie differently.
            raise Declined("Type", "numeric of varying scale from a subquery with LIMIT")
        if not has_one_row_at_most(expr.rel, self.context.environment):
            if self._reached:
                return self._counted(inner, rows)
            self.context.raises += 1  # on a second row
        return inner.derive(f"(SELECT {inner.sql} {rows})", inner.shown_in(lambda shown: f"(SELECT {shown} {rows})"))

    def _array(self, expr: ir.Subquery) -> Value:
        rel, keys = lift_order(expr.rel)
        is_plain = pg.ELEMENTS.get(expr.ty.oid) in PLAIN_ELEMENTS
        if is_plain and (array := comprehension(expr, self.value, self.columns)):
            return array
        if not is_plain or not keys:
            raise Declined("SQL syntax", "ARRAY(subquery)")
        rows = self._body(replace(expr, rel=rel))
        item = self.context.native(self.value(expr.rel.columns[0]))
        return Value(f"coalesce((SELECT list({item.sql}{self.order(keys)}) {rows}), [])", expr.ty)

    def _body(self, expr: ir.Subquery) -> FromClause:
        """DuckDB runs a subquery even where the expression around it would not, so guards have to go inside it."""
        context = self.context
        before = context.raises
        # Inside the subquery, a condition might get an equal interval instead of its own: see correlation.py.
        reads_intervals = any(Uses.INTERVAL in condition.uses for condition in self._reached)
        guards = expr.rel.free and self._reached and not reads_intervals
        branch = Branch.of(expr.rel, self._reached) if guards else Branch()
        outer = context.aggregating, self._branch
        context.aggregating = False
        self._branch = branch
        try:
            # It is the side of a join that is read first, unless it gives a value for each outer row.
            with self._under(()), context.ahead(expr.form != "scalar" or not expr.rel.free):
                rows = self.relation(expr.rel)
        finally:
            context.aggregating, self._branch = outer
        if context.raises > before + branch.guarded and self._reached and context.streaming:
            raise Declined("SQL syntax", "a subquery that may fail, in a branch that may not be taken")
        return rows

    def _counted(self, inner: Value, rows: FromClause) -> Value:
        """Return a scalar subquery whose second row is an error only where its value is used."""

        def only(found: str) -> str:
            return self.context.raising(f"{found}['n'] > 1", f"{found}['v']", "More than one row returned")

        found = f"(SELECT struct_pack(n := count(*), v := any_value({inner.sql})) {rows})"
        shown = inner.shown_in(lambda shown: f"(SELECT any_value({shown}) {rows})")
        return inner.derive(once(only, found, always=True), shown)


def _order_by(keys: Sequence[str]) -> str:
    return " ORDER BY " + ", ".join(keys) if keys else ""
