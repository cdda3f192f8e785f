"""This module describes the stages of a query that is cut up for a cluster."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from pgmoor import pgtypes as pg
from pgmoor.query import algebra as ir
from pgmoor.query.nodes import Node, Trait
from pgmoor.translate.keys import key
from pgmoor.translate.values import Context, Value

_EXACT = ("count", "sum", "min", "max")


@dataclass(frozen=True)
class StageSql:
    name: str
    sql: str
    ctes: tuple[str, ...]
    reads: tuple[str, ...]  # the names of its inputs: of the lake, of PostgreSQL and of earlier stages
    width: int  # in columns, with the hash
    partitioned: bool
    spread: bool  # it has many tasks
    repeatable: bool  # the same inputs give the same rows
    steps: tuple[str, ...]
    output: str

    @classmethod
    def of(
        cls, name: str, sql: str, ctes: Sequence[str], reads: Sequence[str], rel: ir.Rel, width: int = 0
    ) -> "StageSql":
        """Describe the stage that ends in the exchange `rel`. With no `width`, `rel` is the whole query."""
        keys = None
        if width and isinstance(rel, ir.Exchange):
            keys = rel.keys
            rel = rel.input
        nodes = list(_within(rel))
        spread = any(getattr(n, "split", False) or (isinstance(n, ir.Exchange) and n.keys is not None) for n in nodes)
        if keys is None:
            output = "to each reader" if width else ""
        else:
            output = f"partitioned by {', '.join(column.name for column in keys)}" if keys else "to one task"
        steps = tuple(dict.fromkeys(filter(None, map(_step, reversed(nodes)))))
        repeatable = all(map(_is_repeatable, nodes))
        inputs = tuple(dict.fromkeys(reads))
        return cls(name, sql, tuple(ctes), inputs, width, keys is not None, spread, repeatable, steps, output)


def hash_sql(context: Context, values: Sequence[Value]) -> str:
    """Return a hash that is the same for equal values, also if one is of a wider type."""

    def canonical(value: Value) -> str:
        sql = key(context, value, False)
        if value.oid == pg.NUMERIC:
            return f"CAST(floor({sql}) AS HUGEINT)"
        return f"CAST({sql} AS BIGINT)" if value.oid in pg.INTEGERS else sql

    # DuckDB's own hash tables use the hash's low bits, which must not be the same for all of a task's rows.
    return f"(hash({', '.join(map(canonical, values))}) >> 32)" if values else "CAST(0 AS UBIGINT)"


def _within(node: Node) -> Iterator[Node]:
    """Yield a stage's nodes, down to its exchanges and to what PostgreSQL runs."""
    if isinstance(node, ir.Rel) and Trait.LAKE not in node.traits and not node.free:
        return
    yield node
    if not isinstance(node, ir.Exchange):
        for part in node.parts:
            yield from _within(part)


def _is_repeatable(node: Node) -> bool:
    if isinstance(node, ir.AggCall):
        return not node.over and node.call.routine.name in _EXACT and node.ty.oid not in pg.FLOATS
    return not isinstance(node, ir.CteScan) and not (isinstance(node, ir.Sort) and node.drops_rows)


def _step(node: Node) -> str | None:
    match node:
        case ir.Sort():
            return "top-N" if node.drops_rows else "sort"
        case ir.AggCall() if node.over:
            return "window"
        case ir.SetOp():
            return node.operation.lower()
        case ir.Filter() | ir.Join() | ir.Aggregate() | ir.Subquery():
            return type(node).__name__.lower()
    return None
