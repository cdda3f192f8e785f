"""Finds the rows of a scan that cannot change the answer, because their keys are missing from another scan.

A join key holds for any data, so the rows that it rules out may be dropped or kept at will, and keys may be chained.
None leads into the preserved side of an outer join, below LIMIT, a window or a volatile function, or out of NOT EXISTS.
"""

from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass

from pgmoor import pgtypes as pg
from pgmoor.query import algebra as ir
from pgmoor.query.algebra import Column, Expr, Rel, Scan
from pgmoor.query.equalities import Pair, alike, equalities, implied_equalities, plain_column, row_source
from pgmoor.query.nodes import Trait
from pgmoor.query.views.barriers import Barrier


@dataclass(frozen=True, eq=False)
class JoinKey:
    """A row of `target` matters only if its `columns` equal the `keys` of some row of `source`."""

    target: Scan
    columns: tuple[Column, ...]
    source: Scan
    keys: tuple[Column, ...]
    carriers: tuple[frozenset[int], ...]  # for each key, the columns that take it from its scan to the comparison
    direct: bool  # by an inner join with nothing in between, which DuckDB exploits by itself


def _reached(rel: Rel, column: Column, direct: bool) -> Iterator[tuple[Scan, Column, bool]]:
    """Yield the scans that a filter on this column can move down to."""
    if column.id not in rel.ids or Trait.VOLATILE in rel.traits:
        return
    match rel:
        case Scan():
            yield rel, next(own for own in rel.columns if own.id == column.id), direct
        case ir.Filter():
            yield from _reached(rel.input, column, direct)
        case Barrier() if column.ty.oid != pg.NUMERIC:  # the other keys' equalities are leakproof
            yield from _reached(rel.input, column, False)
        case ir.Sort() if not rel.drops_rows:
            yield from _reached(rel.input, column, direct)
        case ir.Project() if rel.row_by_row:
            if below := plain_column(next(b.expr for b in rel.bindings if b.column.id == column.id)):
                yield from _reached(rel.input, below, direct)
        case ir.Aggregate() if not rel.sets:
            yield from _reached(rel.input, column, False)
        case ir.Join() if rel.kind != "FULL":
            sides = rel.inputs if rel.kind == "INNER" else rel.inputs[:1]
            for side in sides:
                yield from _reached(side, column, direct)
        case ir.SetOp(operation="UNION ALL") if not rel.free:
            position = [own.id for own in rel.columns].index(column.id)
            for side in rel.inputs:
                if alike(side.columns[position], column):
                    yield from _reached(side, side.columns[position], False)


def _demands(rel: Rel) -> Iterator[tuple[Rel, list[Pair], bool]]:
    """Yield relations whose rows pass only if the first column of each pair equals the second."""
    if isinstance(rel, ir.Join) and rel.kind == "INNER":
        yield rel, implied_equalities(rel.conditions), True
    elif isinstance(rel, ir.Join) and rel.kind == "LEFT":
        yield rel.inputs[1], list(equalities(rel.conditions)), False
    elif isinstance(rel, ir.Filter):
        yield rel.input, list(equalities(rel.conditions)), False
        for term in rel.conditions:
            if isinstance(term, ir.Subquery) and term.form == "any":
                pairs = list(equalities(term.tests))
                yield from ((rel.input, pairs, True), (term.rel, pairs, False))
            elif isinstance(term, ir.Subquery) and term.form == "exists":
                yield rel.input, list(equalities(_conditions(term.rel))), True


def _conditions(rel: Rel) -> Iterator[Expr]:
    """Yield the conditions that each of the relation's rows has met."""
    while isinstance(rel, ir.Filter | ir.Project):
        if isinstance(rel, ir.Filter):
            yield from rel.conditions
        rel = rel.input
    if isinstance(rel, ir.Join) and rel.kind == "INNER":
        yield from rel.conditions


class JoinKeys:
    def __init__(self, query: ir.Query) -> None:
        self.query = query
        nodes = [node for root in (query.rel, *query.ctes.values()) for node in root.walk()]
        self.rels = [node for node in nodes if isinstance(node, Rel)]
        # A subquery that is written once can be in the tree twice.
        scans = [scan for scan, uses in Counter(n for n in nodes if isinstance(n, Scan)).items() if uses == 1]
        self._owners = {column.id: (scan, column) for scan in scans for column in scan.columns}
        self._renames = {n.column.id: plain_column(n.expr) for n in nodes if isinstance(n, ir.Binding) and not n.passes}
        self._filters: dict[Rel, list[Expr]] = defaultdict(list)
        self.into: dict[Scan, list[JoinKey]] = defaultdict(list)
        for rel in self.rels:
            if isinstance(rel, ir.Filter) and Trait.VOLATILE not in rel.traits:
                below = row_source(rel)
                self._filters[below] += [c for c in rel.conditions if not c.traits and c.free <= below.ids]
            for demand in _demands(rel):
                self._add(*demand)

    def filtered(self, scan: Scan) -> Rel:
        """Put the scan under the conditions that concern it alone. It gives the same rows each time."""
        return ir.filtered(scan, self._filters[scan])

    def origin(self, column: Column) -> tuple[Scan, Column, frozenset[int]] | None:
        """Trace a column to the scan and the column that its values come from, with the columns on the way."""
        way = {column.id}
        while renamed := self._renames.get(column.id):
            column = renamed
            way.add(column.id)
        return (*self._owners[column.id], frozenset(way)) if column.id in self._owners else None

    def _add(self, rel: Rel, pairs: list[Pair], direct: bool) -> None:
        found: dict[tuple[Scan, Scan, bool], dict[Column, tuple[Column, frozenset[int]]]] = defaultdict(dict)
        for column, other in pairs:
            if origin := self.origin(other):
                for target, own, near in _reached(rel, column, direct):
                    if target is not origin[0] and own.id in self._owners:
                        found[target, origin[0], near][own] = origin[1:]
        for (target, source, near), matches in found.items():
            keys, carriers = zip(*matches.values(), strict=True)
            self.into[target].append(JoinKey(target, tuple(matches), source, keys, carriers, near))
