"""This module makes SQL fail only on rows on which PostgreSQL evaluates it too.

PostgreSQL goes row by row and stops at the first operand that decides. DuckDB computes each operand for a whole vector,
and is sure to skip only the arms of a CASE. An error before the first row costs a retreat, but a later one would reach
the client, so what may fail goes inside a CASE.
"""

from collections.abc import Sequence
from dataclasses import dataclass

from pgmoor.query import algebra as ir
from pgmoor.query.nodes import Trait
from pgmoor.translate.values import Environment, Value


@dataclass(frozen=True)
class Term:
    """A `Term` is an operand of AND or OR."""

    expr: ir.Expr
    value: Value
    raises: bool


@dataclass
class Branch:
    """A `Branch` holds the conditions under which a correlated subquery runs, to repeat around what may fail in it."""

    conditions: Sequence[Value] = ()
    outer: frozenset[int] = frozenset()  # the columns that it takes from the outer query
    exprs: frozenset[ir.Expr] = frozenset()  # those that can see the outer query, unlike a CTE's or another stage's
    guarded: int = 0  # how many of Context.raises have been guarded

    @classmethod
    def of(cls, rel: ir.Rel, conditions: Sequence[Value]) -> "Branch":
        elsewhere = {part for node in rel.walk() if isinstance(node, ir.Exchange) for part in node.walk()}
        exprs = frozenset(node for node in rel.walk() if isinstance(node, ir.Expr) and not ir.returns_set(node))
        return cls(tuple(conditions), rel.free, exprs - elsewhere)


def only_if(conditions: Sequence[str], sql: str) -> str:
    """Return SQL that is NULL, without evaluating `sql` or the later conditions, unless each in turn is true."""
    for condition in reversed(conditions):
        sql = f"CASE WHEN {condition} THEN {sql} END"
    return sql


def undecided(form: str, sql: str) -> str:
    """Return the condition under which AND or OR goes on past an operand."""
    return f"({sql} IS NOT {'FALSE' if form == 'AND' else 'TRUE'})"


def short_circuit(form: str, terms: Sequence[Term]) -> str:
    """Return an AND or OR that is evaluated from left to right."""
    runs: list[list[str]] = [[]]
    for term in terms:
        if term.raises and runs[-1]:
            runs.append([])
        runs[-1].append(term.value.sql)
    *firsts, sql = (f"({f' {form} '.join(run)})" for run in runs)
    for first in reversed(firsts):
        sql = f"({first} {form} {only_if([undecided(form, first)], sql)})"
    return sql


def quals(terms: Sequence[Term], inputs: Sequence[ir.Rel]) -> list[str]:
    """Return a filter's or join's conditions. As in PostgreSQL, the cheaper protect the dearer, in whatever order."""
    bare = [term for term in terms if not term.raises]
    hashed = any(_join_operator(term.expr, inputs) == "=" for term in bare)
    checked = frozenset().union(*(term.expr.free for term in bare if not _join_operator(term.expr, inputs)))
    guarded = []
    for term in sorted((term for term in terms if term.raises), key=lambda term: _cost(term.expr)):
        operator = _join_operator(term.expr, inputs)
        # Inside a CASE it could not drive the join, and PostgreSQL computes a join's keys for every row too.
        drives = operator == "=" or (operator and not hashed and checked.isdisjoint(term.expr.free))
        if drives or Trait.SUBQUERY in term.expr.traits:
            bare.append(term)
        else:
            guarded.append(term.value.sql)
    conditions = [term.value.sql for term in bare]
    if guarded:
        passed = " AND ".join(term.value.sql for term in bare if Trait.SUBQUERY not in term.expr.traits)
        conditions.append(only_if([passed, *guarded[:-1]] if passed else guarded[:-1], guarded[-1]))
    return conditions


def _join_operator(expr: ir.Expr, inputs: Sequence[ir.Rel]) -> str | None:
    """Return the operator, if it compares one input's columns with another's, or with an outer query's."""
    if not isinstance(expr, ir.Call) or expr.routine.name not in ir.COMPARISONS or len(expr.args) != 2:
        return None
    left, right = (
        {next((n for n, side in enumerate(inputs) if column in side.ids), None) for column in arg.free}
        for arg in expr.args
    )
    return expr.routine.name if left and right and left.isdisjoint(right) else None


def _cost(expr: ir.Expr) -> int:
    return sum(isinstance(node, ir.Call) for node in expr.walk())


def is_blocking(rel: ir.Rel) -> bool:
    """Say whether the relation reads all of its input before it gives a row."""
    return isinstance(rel, ir.Aggregate) or (isinstance(rel, ir.Sort) and bool(rel.keys))


def has_one_row_at_most(rel: ir.Rel, environment: Environment) -> bool:
    match rel:
        case ir.Aggregate():
            return not rel.keys and not rel.sets
        case ir.Sort(with_ties=False) if rel.limit and environment.text_of(rel.limit) == "1":
            return True
        case ir.Values():
            return len(rel.rows) <= 1
        case ir.Project() if not rel.row_by_row:
            return False
        case ir.Project() | ir.Filter() | ir.Sort():
            return has_one_row_at_most(rel.input, environment)
    return False
