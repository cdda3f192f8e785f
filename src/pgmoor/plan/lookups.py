"""Puts a look-up under each step that has an expression or a key which DuckDB cannot compute.

Before: Aggregate by c3 over Project c3 = to_hex(c1 / 100)
After:  Aggregate by c3 over Project c3 = c4 over Lookup c4 = to_hex(k), for each distinct k = c1 / 100

A look-up takes a CASE, AND, OR or COALESCE whole, so that PostgreSQL still skips what it would have skipped. It sees
only the rows of its step's input, and so only those that have passed every condition below. Nothing here decides what
is exact: the translator judges the result like any other algebra.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from itertools import groupby, takewhile
from typing import Any

from pgmoor.plan.grouping_first import grouped_first
from pgmoor.plan.ranks import LESS, compared, ranking, with_ranks_below
from pgmoor.plan.trial import Trial, blocker_of, is_lazy, map_operands, operands
from pgmoor.plan.zones.periods import by_periods, has_varying_zone
from pgmoor.query import algebra as ir
from pgmoor.query.algebra import Binding, Column, Expr, Rel
from pgmoor.query.blockers import Blocker, Declined
from pgmoor.query.nodes import Node, Trait
from pgmoor.query.ordering import is_ordered
from pgmoor.translate.inputs import local_value
from pgmoor.translate.relations import Translation, translate
from pgmoor.translate.steps.function_scans import with_filters_above
from pgmoor.translate.steps.limits import Groups, without_offset
from pgmoor.translate.steps.lookups import Lookup
from pgmoor.translate.values import Environment


@dataclass
class _Wanted:
    """Collects the expressions that are looked up over the same keys."""

    reason: Blocker
    keys: dict[Expr, Column]
    results: dict[Expr, Column] = field(default_factory=dict)


class Placer:
    def __init__(self, ctes: dict[int, Rel], environment: Environment, hidden: frozenset[int], barred: Trait) -> None:
        """No key mentions a `hidden` column, and no look-up evaluates an expression that has a `barred` trait."""
        self._ctes = dict(ctes)
        self._trial = Trial(self._ctes, environment, hidden)
        self._environment = environment
        self._barred = barred | Trait.VOLATILE | Trait.SUBQUERY
        self._placed: dict[Rel, Rel] = {}
        self._grouped: dict[Rel, Rel | None] = {}
        self._wanted: dict[frozenset[Expr], _Wanted] = {}
        self._given_ctes = ctes
        self._has_begun = False

    def translate(self, rel: Rel) -> Translation:
        """Translate the relation, with look-ups if need be. Raise Declined if PostgreSQL must or had better run it."""
        try:
            return translate(rel, self._given_ctes, self._environment)
        except Declined:
            if not self._environment.looks_up or self._ends_in_groups(rel):
                raise
        if not self._has_begun:
            self._has_begun = True
            for number, body in self._given_ctes.items():
                self._ctes[number] = self._place(body)
        placed = self._place(rel)
        if lookup := _needless_lookup(placed):
            raise Declined(lookup.reason.category, lookup.reason.description, lookup.reason.hint)
        return translate(placed, self._ctes, self._environment)

    def _ends_in_groups(self, rel: Rel) -> bool:
        """Say whether PostgreSQL can finish the last steps over groups, for which the lake is read just once."""
        while isinstance(rel, ir.Step):
            if isinstance(rel.input, Groups) or self.grouped_first(rel):
                return True
            rel = rel.input
        return False

    def grouped_first(self, rel: Rel) -> Rel | None:
        if rel not in self._grouped:
            zoned = any(map(has_varying_zone, rel.walk()))  # its periods are few, where its inputs are not
            self._grouped[rel] = (
                grouped_first(rel, self._trial) if isinstance(rel, ir.Aggregate) and not zoned else None
            )
        return self._grouped[rel]

    def _place(self, node: Any) -> Any:
        if Trait.LAKE not in node.traits:
            return node
        if not isinstance(node, Rel):
            return node.map(self._place)
        if node not in self._placed:
            self._placed[node] = self._mended(node.map(self._place))
        return self._placed[node]

    def _mended(self, rel: Rel) -> Rel:
        if rel.free and isinstance(rel, ir.Sort | ir.Aggregate):
            return with_ranks_below(rel, self._trial)
        if rel.free or not isinstance(rel, ir.Step | ir.Join) or not self._trial.blocker(rel):
            return rel
        if isinstance(rel, ir.Join) and (lifted := with_filters_above(rel)):
            return _only(rel, self._mended(lifted))
        inputs = rel.inputs if isinstance(rel, ir.Join) else (rel.input,)
        if any(side.free or self._trial.blocker(side) for side in inputs):
            return rel
        # The join of a look-up would lose an order that the rows have from further down.
        if isinstance(rel, ir.Step) and is_ordered(rel.input) and not (isinstance(rel, ir.Sort) and rel.keys):
            return rel
        self._wanted = {}
        match rel:
            case ir.Filter():
                return _only(rel, self._filter(rel.input, rel.conditions))
            case ir.Join():
                return _only(rel, self._join(rel))
            case ir.Project() | ir.Aggregate():
                return self._computing(rel)
            case ir.Sort():
                return _only(rel, self._sort(rel))
        return rel

    def _unprotected(self, conditions: Sequence[Expr], joined: Sequence[Rel] = ()) -> list[Expr]:
        """Pick what DuckDB can test first. A condition that may fail stays behind any that may protect it."""
        declined = [condition for condition in conditions if self._trial.blocker(condition)]
        protecting = frozenset().union(*(condition.free for condition in declined))
        others = (condition for condition in conditions if condition not in declined)
        return [
            c for c in others if protecting.isdisjoint(c.free) or ir.is_join_key(c, joined) or not self._trial.raises(c)
        ]

    def _filter(self, rows: Rel, conditions: Sequence[Expr]) -> Rel:
        first = self._unprotected(conditions)
        rows = ir.filtered(rows, first)
        for _, run in groupby((c for c in conditions if c not in first), key=lambda condition: condition.free):
            if self._trial.blocker(rows):
                return ir.filtered(rows, [c for c in conditions if c not in first])
            condition = self._expression(ir.combine("AND", run), [rows])
            rows = ir.Filter(self._looking_up(rows, [condition]), (condition,))
        return rows

    def _join(self, rel: ir.Join) -> Rel:
        conditions = [self._expression(condition, rel.inputs) for condition in rel.conditions]
        good = self._unprotected(conditions, rel.inputs)
        rest = [old for old, new in zip(rel.conditions, conditions, strict=True) if new not in good]
        if rest and (rel.kind != "INNER" or len(good) < len(rel.inputs) - 1):  # the listing would be a cross product
            return rel
        wanted = self._wanted
        inputs = []
        for side in rel.inputs:
            self._wanted = {keys: each for keys, each in wanted.items() if all(key.free <= side.ids for key in keys)}
            inputs.append(self._looking_up(side, good))
        joined = ir.Join(rel.kind, tuple(inputs), tuple(good))
        return self._filter(joined, rest) if rest and not self._trial.blocker(joined) else ir.filtered(joined, rest)

    def _computing(self, rel: ir.Project | ir.Aggregate) -> Rel:
        bindings = [
            replace(each, expr=self._expression(self._guarded(each.expr), [rel.input])) for each in rel.bindings
        ]
        rows = self._looking_up(rel.input, bindings)
        if self._trial.blocker(rows):  # as by a lost gamble, which is what the translator should name
            return replace(rel, input=rows, bindings=tuple(bindings))
        keyed: list[tuple[Expr, bool]] = [(key, False) for key in rel.keys] if isinstance(rel, ir.Aggregate) else []
        for binding in bindings:
            if isinstance(binding.expr, ir.AggCall) and self._trial.blocker(binding.expr):
                keyed += compared(binding.expr)
        unranked = {expr: reason for expr, ordered in keyed if (reason := self._trial.key_blocker(expr, ordered))}
        unranked = {expr: reason for expr, reason in unranked.items() if self._trial.is_key(expr)}
        columns = {expr: expr if isinstance(expr, Column) else Column(expr.ty) for expr in unranked}
        rows = ir.extended(rows, (Binding(column, expr) for expr, column in columns.items() if column is not expr))
        for expr, column in columns.items():
            rows = replace(ranking(rows, ir.SortKey(column, LESS, False), unranked[expr]), ranked=column)
        bindings = [replace(binding, expr=_with_columns(binding.expr, columns)) for binding in bindings]
        return replace(rel, input=rows, bindings=tuple(bindings))

    def _guarded(self, call: Expr) -> Expr:
        """PostgreSQL computes an aggregate's arguments only for the rows that pass its FILTER."""
        if not isinstance(call, ir.AggCall) or not call.filter:
            return call
        passes = call.filter

        def guard(arg: Expr) -> Expr:
            if arg is passes or not self._trial.blocker(arg):
                return arg
            return ir.Syntax(arg.ty, "CASE", (passes, arg, ir.Const(arg.ty, None)))

        return map_operands(call, guard)

    def with_top_ties(self, rel: ir.Sort) -> ir.Sort:
        """Put a top-N over one by its leading keys, with ties, if DuckDB can sort by those and not by all."""
        top = without_offset(rel, self._environment)
        if not top or not top.limit or top.distinct_on or rel.input.free or self._trial.blocker(rel.input):
            return rel
        leading = tuple(takewhile(lambda key: key.direction and not self._trial.key_blocker(key.expr, True), rel.keys))
        if not 0 < len(leading) < len(rel.keys):
            return rel
        return replace(rel, input=replace(top, keys=leading, with_ties=True))

    def _sort(self, rel: ir.Sort) -> Rel:
        rows, keys = self.with_top_ties(rel).input, []
        ranks: dict[Expr, Column] = {}
        for sort in rel.keys:
            reason = self._trial.key_blocker(sort.expr, True)
            if not sort.direction:
                reason = Blocker("Operator", sort.operator.display)
            if reason and self._trial.is_key(sort.expr):
                rows = ranking(rows, sort, reason)
                ranks.setdefault(sort.expr, rows.columns[-1])
                sort = ir.SortKey(rows.columns[-1], LESS, sort.nulls_first)
            keys.append(sort)
        distinct_on = tuple(ranks.get(column, column) for column in rel.distinct_on)
        return replace(rel, input=rows, keys=tuple(keys), distinct_on=distinct_on)

    def _expression(self, expr: Expr, inputs: Sequence[Rel]) -> Expr:
        """Put a wanted column in the place of each part that DuckDB cannot compute, where one input has its keys."""
        if not (reason := self._trial.blocker(expr)):
            return expr
        if not self._trial.blocker(periodic := self._by_zone_periods(expr, inputs, reason)):
            return periodic
        keys: dict[Expr, Column] = {}
        whole = self._trial.over_keys(expr, keys)
        can_look_up = keys and self._is_evaluable(whole, keys) and any(expr.free <= side.ids for side in inputs)
        if can_look_up and is_lazy(expr):
            return self._want(whole, keys, reason)
        declined = [operand for operand in operands(expr) if self._trial.blocker(operand)]
        if not can_look_up or (declined and all(operand.free < expr.free for operand in declined)):
            # Fewer columns have fewer distinct values.
            by_parts = map_operands(expr, lambda operand: self._expression(operand, inputs))
            if not can_look_up or not self._trial.blocker(by_parts):
                return by_parts
        return self._want(whole, keys, reason)

    def _by_zone_periods(self, expr: Expr, inputs: Sequence[Rel], reason: Blocker) -> Expr:
        """Outside a join's condition, one conversion may take the result of another."""
        within_reach = any(expr.free <= side.ids for side in inputs) and not expr.traits & self._barred
        mapped = map_operands(expr, lambda operand: self._by_zone_periods(operand, inputs, reason))
        call = mapped if len(inputs) == 1 else expr
        if within_reach and has_varying_zone(call) and all(map(self._trial.is_key, call.args)):
            return by_periods(call, lambda result, keys: self._want(result, keys, reason))
        return mapped

    def _is_evaluable(self, expr: Expr, keys: dict[Expr, Column]) -> bool:
        if expr.traits & self._barred or ir.spans_rows(expr) or not expr.free <= {key.id for key in keys.values()}:
            return False
        is_value = not isinstance(expr, ir.Syntax) or expr.form not in ("=>", "GROUPING")
        return is_value and not blocker_of(lambda: local_value(self._trial.context, Column(expr.ty)))

    def _want(self, expr: Expr, keys: dict[Expr, Column], reason: Blocker) -> Column:
        wanted = self._wanted.setdefault(frozenset(keys), _Wanted(reason, keys))
        shared = ir.substitute(expr, {column.id: wanted.keys[key] for key, column in keys.items()})
        column = wanted.results.setdefault(shared, Column(expr.ty))
        self._trial.expressions.columns[column.id] = local_value(self._trial.context, column)[1]
        return column

    def _looking_up(self, rows: Rel, users: Iterable[Node]) -> Rel:
        """Give the rows the wanted columns that these nodes have come to use."""
        used = frozenset().union(*(node.mentions for node in users))
        for wanted in reversed(self._wanted.values()):  # a key may be made from an earlier look-up's results
            if any(column.id in used for column in wanted.results.values()):
                used = used.union(*(key.mentions for key in wanted.keys))
        for wanted in self._wanted.values():
            results = tuple(Binding(column, expr) for expr, column in wanted.results.items() if column.id in used)
            keys = tuple(Binding(column, expr) for expr, column in wanted.keys.items())
            if results and Trait.LAKE in rows.traits:
                rows = Lookup(rows, keys, results, wanted.reason)
            elif results:  # the fetch computes them
                rows = ir.extended(rows, (ir.substitute(each, {k.column.id: k.expr for k in keys}) for each in results))
        self._wanted = {}
        return rows


def _only(original: Rel, mended: Rel) -> Rel:
    return mended if mended.columns == original.columns else ir.Project(mended, ir.pass_through(original.columns))


def _with_columns(expr: Expr, columns: dict[Expr, Column]) -> Expr:
    return map_operands(expr, lambda operand: columns.get(operand, operand)) if isinstance(expr, ir.AggCall) else expr


def _needless_lookup(placed: Rel) -> Lookup | None:
    """Find a look-up among the last steps that PostgreSQL had better run itself, since one reads its input twice.

    That holds over the query's last groups or its top rows, and under a LIMIT that could stop the scan early.
    """
    found = None
    stops_early = False
    while isinstance(placed, ir.Step) and not isinstance(placed, ir.Aggregate):
        if isinstance(placed, ir.Sort) and placed.limit:
            if found:
                return found
            stops_early = not placed.keys
        if isinstance(placed, Lookup):
            found = placed
        placed = placed.input
    return found if stops_early or isinstance(placed, ir.Aggregate) else None
