"""Move each condition to the scan that it restricts.

Before: FROM (SELECT * FROM orders) o, sale s WHERE o.id = s.id AND o.region = 7
After:  FROM (SELECT * FROM orders WHERE region = 7) o JOIN sale s ON o.id = s.id

PostgreSQL then filters a local table before its rows move, and the lake skips files. Never onto the null-extended
side of an outer join, below LIMIT, a window or a volatile function, or into grouping sets. Below a security barrier,
only if it is leakproof.
"""

from collections.abc import Callable, Iterable
from dataclasses import replace
from typing import Any

from pgmoor import pgtypes as pg
from pgmoor.query import algebra as ir
from pgmoor.query.algebra import Expr, Rel
from pgmoor.query.equalities import implied_equalities, plain_column
from pgmoor.query.nodes import Trait
from pgmoor.query.objects import builtin_routine
from pgmoor.query.views.barriers import Barrier, LentRows

Terms = tuple[Expr, ...]


def push_filters_down(rel: Rel) -> Rel:
    return _push(rel, ())


def _partition(terms: Iterable[Expr], test: Callable[[Expr], bool]) -> tuple[Terms, Terms]:
    flagged = [(test(term), term) for term in terms]
    return tuple(term for flag, term in flagged if flag), tuple(term for flag, term in flagged if not flag)


def _is_movable(term: Expr) -> bool:
    """PostgreSQL would run a correlated subquery once a row, where DuckDB makes it a join."""
    if term.traits & (Trait.VOLATILE | Trait.LAKE):
        return False
    return not any(isinstance(node, ir.Subquery) and node.rel.free for node in term.walk())


def _is_volatile(term: Expr) -> bool:
    return Trait.VOLATILE in term.traits


def _in_subqueries(node: Any) -> Any:
    if isinstance(node, Rel):
        return _push(node, ())
    return node.map(_in_subqueries) if Trait.SUBQUERY in node.traits else node


def _push(rel: Rel, terms: Terms) -> Rel:
    if isinstance(rel, ir.Filter):
        return _push(rel.input, tuple(t for c in rel.conditions for t in _factored(_in_subqueries(c))) + terms)
    if isinstance(rel, ir.Join):
        return _join(rel, terms)
    movable, kept = _partition(terms, lambda term: _is_movable(term) and term.free <= rel.ids)
    if isinstance(rel, Barrier | LentRows):
        movable, stopped = _partition(movable, rel.admits)
        kept = stopped + kept
    match rel:
        case Barrier():
            return ir.filtered(_under(rel, movable), kept)
        case ir.Project() if rel.row_by_row and Trait.VOLATILE not in rel.traits:
            exprs = {b.column.id: b.expr for b in rel.bindings if not b.expr.traits and b.expr.free <= rel.input.ids}
            below, above = _partition(movable, lambda term: term.free <= exprs.keys())
            return ir.filtered(_under(rel, tuple(ir.substitute(term, exprs) for term in below)), above + kept)
        case ir.Aggregate() if not rel.sets and rel.keys:
            keys = {key.id for key in rel.keys}
            below, above = _partition(movable, lambda term: term.free <= keys)
            return ir.filtered(_under(rel, below), above + kept)
        case ir.Sort() if not rel.drops_rows:
            return ir.filtered(_under(rel, movable), kept)
        case ir.SetOp(operation="UNION ALL") if not rel.free:
            below, above = _partition(movable, lambda term: not term.traits)

            def branch(side: Rel) -> Rel:
                columns = {new.id: old for new, old in zip(rel.columns, side.columns, strict=True)}
                return _push(side, tuple(ir.substitute(term, columns) for term in below))

            return ir.filtered(replace(rel, inputs=tuple(map(branch, rel.inputs))), above + kept)
    # Two filters, so that the inner one can go to PostgreSQL with a local table.
    return ir.filtered(ir.filtered(rel.map(_in_subqueries), movable), kept)


def _under(rel: ir.Step, terms: Terms) -> Rel:
    return rel.map(lambda part: _push(part, terms) if part is rel.input else _in_subqueries(part))


def _join(rel: ir.Join, terms: Terms) -> Rel:
    own = tuple(term for condition in rel.conditions for term in _factored(_in_subqueries(condition)))
    if rel.kind == "FULL":
        return ir.filtered(ir.Join("FULL", tuple(_push(side, ()) for side in rel.inputs), own), terms)
    if rel.kind == "LEFT":
        left, above = _restrict(rel.inputs[0], terms)
        right, own = _restrict(rel.inputs[1], own)
        return ir.filtered(ir.Join("LEFT", (left, right), own), above)
    for position, side in enumerate(rel.inputs):
        inner, extra = (side.input, side.conditions) if isinstance(side, ir.Filter) else (side, ())
        if isinstance(inner, ir.Join) and inner.kind == "INNER" and not any(map(_is_volatile, extra)):
            inputs = (*rel.inputs[:position], *inner.inputs, *rel.inputs[position + 1 :])
            return _join(ir.Join("INNER", inputs, inner.conditions + extra + rel.conditions), terms)
    inputs = ()
    remaining = own + terms + _carried(own + terms)
    for side in rel.inputs:
        side, remaining = _restrict(side, remaining)
        inputs += (side,)
    conditions, above = _partition(remaining, lambda term: not term.traits and term.free <= rel.ids)
    return ir.filtered(ir.Join("INNER", inputs, conditions), above)


def _carried(terms: Terms) -> Terms:
    """Infer b = 7 from a = b AND a = 7, so that PostgreSQL can use an index, and the lake can skip files."""
    pairs = implied_equalities(terms)
    found = (for_column(term, *pair) for term in terms if len(term.free) == 1 and not term.traits for pair in pairs)
    return tuple(term for term in dict.fromkeys(found) if term and term not in terms)


def for_column(term: Expr, old: ir.Column, new: ir.Column) -> Expr | None:
    """Turn a comparison of the column `old` with a constant into that of `new`."""
    if isinstance(term, ir.Compare) and term.form == "any":
        test = for_column(term.tests[0], old, new)
        return replace(term, tests=(test,)) if isinstance(test, ir.Call) else None
    if not isinstance(term, ir.Call) or not term.routine.builtin or term.routine.name not in ir.COMPARISONS:
        return None
    if term.collation and term.routine.name != "=":  # DuckDB may not know the order, where PostgreSQL was to apply it
        return None
    if sorted(plain_column(arg) == old for arg in term.args if arg.free) != [True]:
        return None
    if (old.ty.type, old.ty.collation) == (new.ty.type, new.ty.collation):
        return ir.substitute(term, {old.id: new})
    if old not in term.args or not {new.ty.type.oid, *(arg.ty.type.oid for arg in term.args)} <= pg.INTEGERS:
        return None
    args = tuple(new if arg == old else arg for arg in term.args)
    routine = builtin_routine(term.routine.name, *(pg.BUILTINS[arg.ty.oid].name for arg in args))
    return replace(term, args=args, routine=routine)


def _restrict(side: Rel, terms: Terms) -> tuple[Rel, Terms]:
    """Return the side under the terms that concern it alone, and the other terms."""

    def concerns(term: Expr) -> bool:
        # PostgreSQL tests even a volatile condition once for each row of the one table that it names.
        return bool(term.free) and term.free <= side.ids and (_is_movable(term) or _is_volatile(term))

    own, others = _partition(terms, concerns)
    for term in others:
        # (a1 AND b1) OR (a2 AND b2) implies a1 OR a2.
        if isinstance(term, ir.Syntax) and term.form == "OR" and not term.traits:
            options = [_partition(ir.conjuncts(arg), concerns)[0] for arg in term.args]
            if all(options):
                own += (_any_of(options),)
    return _push(side, own), others


def _any_of(options: Iterable[Iterable[Expr]]) -> Expr:
    return ir.combine("OR", (ir.combine("AND", option) for option in options))


def _factored(term: Expr) -> Terms:
    """Rewrite (a AND b) OR (a AND c) as a AND (b OR c), which may expose a join key."""
    if isinstance(term, ir.Subquery) and term.form == "any" and len(term.tests) > 1 and not _is_volatile(term):
        return (ir.Subquery(term.ty, "exists", ir.Filter(term.rel, term.tests)),)  # in a filter, NULL is false
    if not isinstance(term, ir.Syntax) or term.form != "OR" or term.traits:
        return (term,)
    options = [ir.conjuncts(arg) for arg in term.args]
    common = tuple(part for part in options[0] if all(part in option for option in options[1:]))
    rest = [[part for part in option if part not in common] for option in options]
    return (*common, _any_of(rest)) if all(rest) else common
