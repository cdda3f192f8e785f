"""Fetch only the first rows of the local table that a top-N is ordered by.

Before: FROM orders o JOIN sale s USING (id) ORDER BY o.id LIMIT 20
After:  FROM (SELECT * FROM orders ORDER BY id FETCH FIRST 2000 ROWS WITH TIES) o JOIN sale s USING (id)
        ORDER BY o.id LIMIT 20

Every row that is left out would sort after all that remain. So the answer is right if it has its 20 rows, which is a
gamble. It pays only where an index gives the order, so it is an alternative that estimates must choose.
"""

from dataclasses import replace
from itertools import takewhile

from pgmoor.plan.passes.joins import is_local, largest_table
from pgmoor.plan.passes.limits import renamed_keys
from pgmoor.query import algebra as ir
from pgmoor.query.algebra import Rel
from pgmoor.query.nodes import Trait
from pgmoor.query.ordering import is_ordered
from pgmoor.translate.steps.limits import FilledLimit

Keys = tuple[ir.SortKey, ...]


def from_first_rows(rel: Rel, fetched: int) -> Rel:
    if Trait.LAKE not in rel.traits or Trait.VOLATILE in rel.traits:
        return rel
    if isinstance(rel, ir.Sort) and rel.limit and not (rel.distinct_on or rel.with_ties):
        if not is_ordered(rel.input) and (rows := _cut(rel.input, rel.keys, fetched)):
            return FilledLimit(rows, rel.keys, rel.limit, rel.offset, fetched=fetched)
        return rel
    if isinstance(rel, ir.Step) and (below := from_first_rows(rel.input, fetched)) is not rel.input:
        return replace(rel, input=below)
    return rel


def _cut(rel: Rel, keys: Keys, fetched: int) -> Rel | None:
    """Return the relation with only its first rows by some of these keys, or None if no local input decides those."""
    own = tuple(takewhile(lambda key: isinstance(key.expr, ir.Column) and key.expr.id in rel.ids, keys))
    if keys and not own:
        return None
    if is_local(rel):
        return ir.Sort(rel, own, ir.Const(ir.INT8, str(fetched)), with_ties=bool(own))
    match rel:
        case ir.Join() if rel.kind != "FULL":
            sides = rel.inputs if rel.kind == "INNER" else rel.inputs[:1]
            for side in sorted(sides, key=largest_table, reverse=True):
                if rows := _cut(side, own, fetched):
                    return replace(rel, inputs=tuple(rows if each is side else each for each in rel.inputs))
            return None
        case ir.Project() if rel.row_by_row:
            below = renamed_keys(own, {binding.column.id: binding.expr for binding in rel.bindings})
        case ir.Filter():
            below = own
        case ir.Aggregate() if own and not rel.sets:  # the ties keep each group whole
            below = own
        case _:
            return None
    rows = _cut(rel.input, below, fetched) if below or not keys else None
    return replace(rel, input=rows) if rows else None
