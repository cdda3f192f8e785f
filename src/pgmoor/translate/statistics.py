"""This module keeps DuckDB's statistics_propagation from the two conclusions that it draws wrongly.

It bounds a join's rows by the product of its inputs' rows, which is too few for an outer join or a subquery that has an
empty side, and it counts grouping sets as one. From that bound it derives a sum's range, and drops a LIMIT.

It also answers min and max from a Parquet footer, where a float's bounds are only bounds: -0 stands for 0, and NaN for
any greatest value.
"""

from pgmoor.query import algebra as ir


def is_miscounted(rel: ir.Rel) -> bool:
    """Say whether DuckDB's upper bound on the relation's rows, or on those of a part of it, may be too low."""
    return any(
        isinstance(node, ir.Subquery | ir.CteScan)
        or (isinstance(node, ir.Join) and (node.kind != "INNER" or any(side.free for side in node.inputs)))
        or (isinstance(node, ir.Aggregate) and node.sets)
        for node in rel.walk()
    )


def opaque(sql: str) -> str:
    """Return the same value in a form of which DuckDB has no statistics."""
    return f"invoke(lambda opaque: opaque, {sql})"
