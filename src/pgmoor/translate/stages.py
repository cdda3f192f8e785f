"""This module cuts a query into stages for a cluster, by putting exchanges into its algebra.

Before: Aggregate(Join(sale, shop))
After:  Aggregate(Exchange by the keys(partial Aggregate(Join(split sale, shop))))

A *spread* relation has each of its rows in one of a stage's tasks. Any other is whole in the task that reads it.
Whatever could come out differently twice, such as a LIMIT with ties, is computed once and sent to all who need it.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from pgmoor.query import algebra as ir
from pgmoor.query.algebra import Column, Rel
from pgmoor.query.equalities import Pair, equalities, is_key, row_source
from pgmoor.query.nodes import Trait
from pgmoor.query.ordering import is_ordered
from pgmoor.query.partials import in_two_steps
from pgmoor.query.views.barriers import Barrier
from pgmoor.translate.steps.limits import without_offset
from pgmoor.translate.values import Environment

_KEPT = 0.3  # a guess at the share of rows that a filter or a grouping leaves
_FEW = 1000


class _Part(NamedTuple):
    rel: Rel
    spread: bool = False
    keys: tuple[Column, ...] = ()  # rows that agree in these are in the same task


def into_stages(rel: Rel, ctes: Mapping[int, Rel], environment: Environment) -> tuple[Rel, dict[int, Rel]]:
    stager = _Stager(ctes, environment)
    return stager.whole(rel), {number: body if body.free else stager.shared(body) for number, body in ctes.items()}


def _only_scans(rel: Rel) -> bool:
    return isinstance(row_source(rel), ir.Scan) and Trait.SUBQUERY not in rel.traits


def _whole(part: _Part) -> Rel:
    return ir.Exchange(part.rel) if part.spread else part.rel


def _hashed(part: _Part, keys: Sequence[Column]) -> _Part:
    keys = tuple(keys)
    return part if part.keys == keys else _Part(ir.Exchange(part.rel, keys), True, keys)


def _grouped(part: _Part, columns: Sequence[Any]) -> _Part:
    """Bring the rows that agree in all these columns together in one task."""
    if not part.spread or (part.keys and {key.id for key in part.keys} <= {getattr(c, "id", 0) for c in columns}):
        return part
    keys = [column for column in columns if isinstance(column, Column) and column.id in part.rel.ids and is_key(column)]
    return _hashed(part, keys) if keys else _Part(_whole(part))


def _between(pairs: Sequence[Pair], first: Rel, second: Rel) -> dict[Column, Column]:
    return {own: other for own, other in pairs if own.id in first.ids and other.id in second.ids}


class _Stager:
    def __init__(self, ctes: Mapping[int, Rel], environment: Environment) -> None:
        assert environment.spread
        self._ctes = ctes
        self._environment = environment
        self._sizes = dict(environment.spread.rows)
        self._broadcast_rows = environment.spread.broadcast_rows

    def whole(self, rel: Rel) -> Rel:
        """Return the relation for a stage of one task."""
        return _whole(self._part(rel))

    def shared(self, rel: Rel) -> Rel:
        """Return a relation that has the same rows in every task of a stage."""
        if Trait.LAKE not in rel.traits or isinstance(rel, ir.CteScan):
            return rel
        if _only_scans(rel) and not self._is_large(row_source(rel)):
            return rel
        return ir.Exchange(self._part(rel).rel)

    def _rows(self, rel: Rel) -> float:
        match rel:
            case ir.Scan():
                return self._sizes.get(rel.table.oid, rel.table.rows)
            case ir.Aggregate(keys=()):
                return 1
            case ir.Filter() | ir.Aggregate():
                return self._rows(rel.input) * _KEPT
            case ir.Sort() if rel.limit:
                return min(self._rows(rel.input), _FEW)
            case ir.Step():
                return self._rows(rel.input)
            case ir.Join() | ir.SetOp():
                return max(map(self._rows, rel.inputs))
            case ir.CteScan(recursive=False):
                return self._rows(self._ctes[rel.cte])
        return 1

    def _is_large(self, rel: Rel) -> bool:
        return Trait.LAKE in rel.traits and not rel.free and self._rows(rel) > self._broadcast_rows

    def _part(self, rel: Rel) -> _Part:
        if Trait.LAKE not in rel.traits or rel.free:
            return _Part(self._inside(rel))
        match rel:
            case ir.Scan():
                return _Part(replace(rel, split=True), True)
            case ir.Filter() | Barrier():
                return self._row_by_row(rel, self._part(rel.input))
            case ir.Project():
                return self._project(rel)
            case ir.Aggregate():
                return self._aggregate(rel)
            case ir.Sort():
                return self._sort(rel)
            case ir.Join():
                return self._inner_join(rel) if rel.kind == "INNER" else self._outer_join(rel)
            case ir.SetOp():
                return self._set_operation(rel)
        return _Part(rel.map(self._inside))

    def _inside(self, node: Any, partners: Mapping[Rel, Rel] | None = None) -> Any:
        """Stage an expression or a correlated relation. `partners` has new inputs for some of its filters."""
        if Trait.LAKE not in node.traits:
            return node
        if isinstance(node, Rel) and not node.free:
            return self.shared(node)
        if isinstance(node, ir.Filter) and not node.input.free:
            if partners and node in partners:
                return self._over(node, partners[node], partners)
            if _only_scans(node.input):  # each task can read a table more cheaply than be sent it
                return self._over(node, node.input, partners)
        return node.map(lambda part: self._inside(part, partners))

    def _over(self, rel: ir.Step, below: Rel, partners: Mapping[Rel, Rel] | None = None) -> ir.Step:
        return rel.map(lambda part: below if part is rel.input else self._inside(part, partners))

    def _row_by_row(self, rel: ir.Step, part: _Part) -> _Part:
        """A large table that a subquery looks up by the row's key is partitioned along with the rows."""
        lookups = {} if is_ordered(rel.input) else dict(self._lookups(rel))
        keys = tuple(next(iter(lookups.values()), ()))
        if part.keys and any(set(part.keys) <= pairs.keys() for pairs in lookups.values()):
            keys = part.keys
        partners: dict[Rel, Rel] = {
            node: _hashed(self._part(node.input), [pairs[key] for key in keys]).rel
            for node, pairs in lookups.items()
            if set(keys) <= pairs.keys()
        }
        part = _hashed(part, keys) if partners else part
        kept = part.keys if all(key.id in rel.ids for key in part.keys) else ()
        return _Part(self._over(rel, part.rel, partners), part.spread, kept)

    def _lookups(self, rel: ir.Step) -> Iterator[tuple[ir.Filter, dict[Column, Column]]]:
        inner = [node for part in rel.parts if part is not rel.input for node in part.walk()]
        for node in inner:
            if isinstance(node, ir.Filter) and self._is_large(node.input):
                pairs = _between(list(equalities(node.conditions)), rel.input, node.input)
                # A relation that stands alone is a stage of its own, so the filters inside it are out of reach.
                alone = (other for other in inner if isinstance(other, Rel) and not other.free)
                if pairs and not any(each is node for other in alone for each in other.walk()):
                    yield node, pairs

    def _project(self, rel: ir.Project) -> _Part:
        part = self._part(rel.input)
        windows = [n.over for b in rel.bindings for n in b.walk() if isinstance(n, ir.AggCall) and n.over]
        if not windows:
            return self._row_by_row(rel, part)
        part = _grouped(part, [key for key in windows[0].partition if all(key in w.partition for w in windows)])
        return _Part(self._over(rel, part.rel), part.spread)

    def _aggregate(self, rel: ir.Aggregate) -> _Part:
        part = self._part(rel.input)
        keys = [key for key in rel.keys if all(key in members for members in rel.sets or ())]
        together = _grouped(part, keys)
        if together is not part and (steps := in_two_steps(rel)):
            partial = _grouped(_Part(self._over(steps.first, part.rel), True), keys)
            return partial._replace(rel=steps.second(partial.rel))
        return together._replace(rel=self._over(rel, together.rel))

    def _sort(self, rel: ir.Sort) -> _Part:
        part = self._part(rel.input)
        if part.spread and rel.drops_rows and (top := self._top(rel)):
            part = part._replace(rel=replace(top, input=part.rel))
        return _Part(self._over(rel, _whole(part)))

    def _top(self, rel: ir.Sort) -> ir.Sort | None:
        """Return a sort that picks, of one task's rows, all that may be among those of `rel`."""
        top = without_offset(rel, self._environment)
        return top if top and top.drops_rows and not any(Trait.SUBQUERY in key.traits for key in rel.keys) else None

    def _inner_join(self, rel: ir.Join) -> _Part:
        """Leave the largest input where it is, unless it must meet another large one."""
        others = list(rel.inputs)
        movable = [side for side in others if Trait.LAKE in side.traits and not side.free]
        if not movable:
            return _Part(rel.map(self._inside))
        joined = max(movable, key=self._rows)
        others.remove(joined)
        part = self._part(joined)
        conditions = list(rel.conditions)
        pairs = list(equalities(rel.conditions))
        while side := next((s for s in others if self._is_large(s) and _between(pairs, part.rel, s)), None):
            others.remove(side)
            first, second = self._aligned(part, self._part(side), _between(pairs, part.rel, side))
            own = [c for c in conditions if not c.traits and c.free <= first.rel.ids | side.ids]
            part = first._replace(rel=ir.Join("INNER", (first.rel, second.rel), tuple(own)))
            conditions = [condition for condition in conditions if condition not in own]
        joined = ir.Join("INNER", (part.rel, *map(self._inside, others)), tuple(map(self._inside, conditions)))
        return part._replace(rel=ir.Project(joined, ir.pass_through(rel.columns)))

    def _aligned(self, first: _Part, second: _Part, pairs: Mapping[Column, Column]) -> tuple[_Part, _Part]:
        keys = first.keys if first.keys and set(first.keys) <= pairs.keys() else tuple(pairs)
        return _hashed(first, keys), _hashed(second, [pairs[key] for key in keys])

    def _outer_join(self, rel: ir.Join) -> _Part:
        left, right = rel.inputs
        conditions = tuple(map(self._inside, rel.conditions))
        pairs = _between(list(equalities(rel.conditions)), left, right)
        if pairs and not right.free and (self._is_large(right) or rel.kind == "FULL"):
            first, second = self._aligned(self._part(left), self._part(right), pairs)
            joined = ir.Join(rel.kind, (first.rel, second.rel), conditions)
            return _Part(joined, True, first.keys if rel.kind == "LEFT" else ())
        part = self._part(left) if rel.kind == "LEFT" else _Part(self.whole(left))
        return part._replace(rel=ir.Join(rel.kind, (part.rel, self._inside(right)), conditions))

    def _set_operation(self, rel: ir.SetOp) -> _Part:
        parts = [self._part(side) for side in rel.inputs]
        if rel.operation == "UNION ALL" and any(part.spread for part in parts):
            inputs = tuple(part.rel if part.spread else ir.Exchange(part.rel, ()) for part in parts)
            return _Part(replace(rel, inputs=inputs), True)
        rows = zip(rel.columns, *(side.columns for side in rel.inputs), strict=True)
        places = [n for n, row in enumerate(rows) if all(is_key(c) and c.ty.oid == row[0].ty.oid for c in row)]
        if not places or not any(part.spread for part in parts):
            return _Part(replace(rel, inputs=tuple(map(_whole, parts))))
        inputs = tuple(_hashed(part, [part.rel.columns[n] for n in places]).rel for part in parts)
        return _Part(replace(rel, inputs=inputs), True)
