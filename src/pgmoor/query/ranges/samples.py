"""This module reads TABLESAMPLE: PostgreSQL's own on a local table, and what rewrite/samples.py makes of it."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

from pgmoor.query import algebra as ir
from pgmoor.query.algebra import Expr, Rel
from pgmoor.query.blockers import Declined
from pgmoor.query.nodes import Trait
from pgmoor.query.nodetree import Tree
from pgmoor.query.objects import Routine
from pgmoor.query.printer import Printer
from pgmoor.query.views.barriers import Barrier

# The table's alias in that subquery. Its random() owes nothing to setseed(), so DuckDB may draw the numbers.
SAMPLED = "pgmoor_sampled"


@dataclass(frozen=True)
class Draw(ir.Call):
    """This is the random() that decides whether a row is in a sample."""


@dataclass(frozen=True, eq=False)
class _SampledScan(ir.Scan):
    def is_itself_repeatable(self) -> bool:
        return False


@dataclass(frozen=True, eq=False)
class _Sample(Barrier):
    """Its rows are drawn by chance, but unlike a user's volatile function that has no effect to preserve."""

    @cached_property
    def traits(self) -> Trait:
        return self.input.traits & ~Trait.VOLATILE


def sampled_scan(scan: ir.Scan, method: Routine, args: Sequence[Expr], seed: Expr | None) -> ir.Scan:
    """The clause becomes part of the table's name. Without pages, it is neither read in ranges nor read twice."""
    given = [*args, seed] if seed else args
    if any(expr.mentions or expr.traits or any(isinstance(n, ir.Param) for n in expr.walk()) for expr in given):
        raise Declined("SQL syntax", "TABLESAMPLE of a local table with arguments that are not constants")
    if scan.table.lent:
        raise Declined("SQL syntax", f"a view that samples {scan.table.name} with its owner's rights")
    printer = Printer({})
    clause = f"TABLESAMPLE {method.sql}({printer.each(args)})" + (f" REPEATABLE ({printer.expr(seed)})" if seed else "")
    table = replace(scan.table, sql=f"{scan.table.sql} {clause}", pages=0, plain=False, fetched_only=True)
    return _SampledScan(scan.outputs, table, scan.numbers, scan.only)


def is_sample(query: Tree) -> bool:
    entries = query.each("rtable")
    return len(entries) == 1 and entries[0]["eref"]["aliasname"] == SAMPLED


def as_sample(rel: Rel) -> Rel:
    def drawing(node: Any) -> Any:
        if isinstance(node, ir.Call) and node.routine.signature == "random()":
            return Draw(node.ty, node.routine, ())
        return node.map(drawing)

    drawn: Rel = drawing(rel)
    volatile = {type(node) for node in drawn.walk() if Trait.VOLATILE in node.own_traits()}
    return _Sample.over(drawn) if volatile == {Draw} else rel
