"""This module has a lake's scan give the members of its documents, so that it reads only their leaves.

Before: Aggregate by c3 over Project c3 = c1 ->> 'os' over Scan c1 = device
After:  Aggregate by c3 over Project c3 = c4          over Scan c4 = the text at os of device

Every member of a NULL is NULL, so that holds through an outer join too. The items of an array are treated alike: they
come from one list for each member that is wanted of them. This is done for each translation, since keys may be slots.
"""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import Any

from pgmoor import pgtypes as pg
from pgmoor.lake.nested.members import Aspect, Member
from pgmoor.query import algebra as ir
from pgmoor.query.algebra import Binding, Column, Expr, Rel, Ty
from pgmoor.query.nodes import Node, Trait
from pgmoor.query.ordering import is_ordered
from pgmoor.query.views.barriers import Barrier
from pgmoor.translate.documents.nodes import Held, MemberScan, Read, Settled, is_unnested, unnested
from pgmoor.translate.documents.spelling import Speller, parsed_text
from pgmoor.translate.values import Environment

_COUNTING_NULLS = ("num_nulls(any)", "num_nonnulls(any)")


def with_leaves(rel: Rel, ctes: dict[int, Rel], environment: Environment) -> tuple[Rel, dict[int, Rel]] | None:
    """Return the query as it reads members, or None if it reads none."""
    nodes = (node for each in (rel, *ctes.values()) for node in each.walk())
    if not any(isinstance(node, Expr) and node.ty.oid in (pg.JSON, pg.JSONB) for node in nodes):
        return None
    reader = _Reader(environment)
    roots = [reader.rewritten(each) for each in (rel, *ctes.values())]
    if not reader.replaced:
        return None
    while unused := reader.replaced - _used(roots):
        reader.replaced -= unused
        roots = [_without(root, unused) for root in roots]
    return roots[0], dict(zip(ctes, roots[1:], strict=True))


class _Reader:
    def __init__(self, environment: Environment) -> None:
        self._speller = Speller(environment)
        self._lost = environment.lost
        self._done: dict[Rel, Rel] = {}
        self.replaced: set[int] = set()  # the columns that may no longer be needed

    def rewritten(self, node: Any) -> Any:
        if Trait.LAKE not in node.traits:
            return node
        if not isinstance(node, Rel):
            return node.map(self.rewritten)
        if node not in self._done:
            rel = self._flattened(node) if isinstance(node, ir.Join) else node
            rel = rel.map(self.rewritten)
            if isinstance(rel, ir.Step | ir.Join):
                rel = self._reading(rel)
            self._done[node] = rel if rel.columns == node.columns else ir.Project(rel, ir.pass_through(node.columns))
        return self._done[node]

    def _flattened(self, join: ir.Join) -> Rel:
        """Move a set-returning function in FROM into a select list over its input, which needs no lateral join."""
        for position, side in enumerate(join.inputs if join.kind == "INNER" else ()):
            scan, conditions = _function_scan(side)
            if not scan or not scan.free or scan.traits or not (sets := self._speller.sets(scan)):
                continue
            for at, source in enumerate(join.inputs[:position]):
                if scan.free <= source.ids and Trait.LAKE in source.traits and not is_ordered(source):
                    inputs = list(join.inputs)
                    inputs[at] = ir.extended(source, sets)
                    del inputs[position]
                    conditions += join.conditions
                    if len(inputs) == 1:
                        return ir.filtered(inputs[0], conditions)
                    return self._flattened(ir.Join("INNER", tuple(inputs), conditions))
        return join

    def _reading(self, rel: ir.Step | ir.Join) -> Rel:
        """Have the relation's inputs provide the members that it reads of them."""
        inputs = list(rel.inputs if isinstance(rel, ir.Join) else [rel.input])
        offered = frozenset().union(*(side.ids for side in inputs))
        is_test = isinstance(rel, ir.Filter | ir.Join)
        changed = rel.map(lambda part: part if isinstance(part, Rel) else self._visit(part, inputs, offered, is_test))
        for position in reversed(range(len(inputs))):  # a lateral input reads those before it
            inputs[position] = self._visit(inputs[position], inputs, inputs[position].free & offered)
        if isinstance(changed, ir.Join):
            return replace(changed, inputs=tuple(inputs))
        return replace(changed, input=inputs[0])

    def _visit(self, node: Any, inputs: list[Rel], offered: frozenset[int], filtering: bool = False) -> Any:
        """Put a column in the place of each member of an offered column, and add it to one of the inputs."""

        def visit(part: Any) -> Any:
            return self._visit(part, inputs, offered)

        def presence(arg: Expr) -> Any:
            """Return something that is NULL where the argument is, and for a document is cheaper."""
            kind = self._speller.kind(arg) if arg.ty.oid == pg.JSONB else None
            return (kind and self._column(kind, inputs, offered)) or visit(arg)

        if node.mentions.isdisjoint(offered):
            return node
        if isinstance(node, Expr) and (spelled := self._speller.spelled(node, filtering)):
            return visit(spelled)
        match node:
            case Read() if choice := self._speller.by_arms(node):
                return visit(choice)
            case Read():
                return self._column(node, inputs, offered) or node.map(visit)
            case ir.Syntax(form="IS NULL" | "IS NOT NULL"):
                return replace(node, args=tuple(map(presence, node.args)))
            case ir.Call() if node.routine.signature in _COUNTING_NULLS and not node.variadic:
                return replace(node, args=tuple(map(presence, node.args)))
            case ir.AggCall(distinct=False, order=()) if node.call.routine.signature == "count(any)":
                counted = replace(node.call, args=tuple(map(presence, node.call.args)))
                return node.map(lambda part: counted if part is node.call else visit(part))
            case ir.Syntax(form="AND" | "OR"):
                return node.map(lambda part: self._visit(part, inputs, offered, filtering))
            case ir.Compare() | ir.Subquery():
                return node.map(lambda part: part.map(visit) if part in node.tests else visit(part))
            case ir.AggCall():
                return node.map(lambda part: part.map(visit) if part is node.call else visit(part))
        return node.map(visit)

    def _column(self, read: Read, inputs: list[Rel], offered: frozenset[int]) -> Column | None:
        document = parsed_text(read.document) or read.document
        member = replace(read.member, parses=document.ty.oid != pg.JSONB)
        # A scan parses the text of all its rows. Where that fails, the query may still skip the bad ones.
        if (
            not isinstance(document, Column)
            or document.id not in offered
            or (member.parses and member.doubt in self._lost)
        ):
            return None
        position = next(n for n, side in enumerate(inputs) if document.id in side.ids)
        if not (found := self._provide(inputs[position], document, member, read.ty)):
            return None
        inputs[position], column = found
        return column

    def _provide(self, rel: Rel, document: Column, member: Member, ty: Ty) -> tuple[Rel, Column] | None:
        """Give the relation a column for the member, if the document comes from a lake's scan."""
        found = self._provided(rel, document, member, ty) if Trait.LAKE in rel.traits else None
        if found:
            self.replaced.add(found[1].id)
            if not member.parses:  # a probe may name a column of text
                self.replaced.add(document.id)
        return found

    def _provided(self, rel: Rel, document: Column, member: Member, ty: Ty) -> tuple[Rel, Column] | None:
        match rel:
            case ir.Scan():
                return _scanning(rel, document, member, ty)
            case ir.Join():
                side = next(side for side in rel.inputs if document.id in side.ids)
                if found := self._provide(side, document, member, ty):
                    return replace(rel, inputs=tuple(found[0] if s is side else s for s in rel.inputs)), found[1]
            case ir.Project():
                return self._through(rel, document, member, ty)
            case ir.Step() if document.id in rel.input.ids and not isinstance(rel, ir.Aggregate):
                if member.doubt and not member.deferred and isinstance(rel, Barrier):
                    return self._settled_above(rel, document, member, ty)
                if found := self._provide(rel.input, document, member, ty):
                    return replace(rel, input=found[0]), found[1]
        return None

    def _settled_above(self, rel: Barrier, document: Column, member: Member, ty: Ty) -> tuple[Rel, Column] | None:
        """A lost gamble must tell nothing of the rows that the barrier hides."""
        if not (found := self._provide(rel, document, replace(member, deferred=True), ty)):
            return None
        settled = Binding(Held(ty), Settled(ty, found[1], member))
        return ir.Project(found[0], (*ir.pass_through(rel.columns), settled)), settled.column

    def _through(self, rel: ir.Project, document: Column, member: Member, ty: Ty) -> tuple[Rel, Column] | None:
        source = next(binding.expr for binding in rel.bindings if binding.column.id == document.id)
        expands = isinstance(source, ir.Call) and is_unnested(source)
        if isinstance(source, ir.Call) and expands:
            if member.is_list or member.parses or member.deferred:
                return None
            source, member = source.args[0], Member((), Aspect.ITEMS, each=member)
        if not isinstance(source, Column) or source.id not in rel.input.ids:
            return None
        if not (found := self._provide(rel.input, source, member, ty)):
            return None
        inner, column = found
        binding = Binding(column, column)
        if expands:
            same = (each for each in rel.bindings if each.expr == unnested(column))
            binding = next(same, Binding(Held(ty), unnested(column)))
        bindings = rel.bindings if binding in rel.bindings else (*rel.bindings, binding)
        return replace(rel, input=inner, bindings=bindings), binding.column


def _function_scan(rel: Rel) -> tuple[ir.FunctionScan | None, tuple[Expr, ...]]:
    """Return the function that the relation reads, and the conditions on its rows."""
    conditions: tuple[Expr, ...] = ()
    while isinstance(rel, ir.Filter) or (isinstance(rel, ir.Project) and all(b.passes for b in rel.bindings)):
        conditions += rel.conditions if isinstance(rel, ir.Filter) else ()
        rel = rel.input
    return rel if isinstance(rel, ir.FunctionScan) else None, conditions


def _scanning(scan: ir.Scan, document: Column, member: Member, ty: Ty) -> tuple[Rel, Column] | None:
    members = dict(scan.members) if isinstance(scan, MemberScan) else {}
    document = next(column for column in scan.columns if column.id == document.id)
    if document in members:  # it is a member itself
        document, outer = members[document]
        if member.parses or outer.aspect in (Aspect.FIRST, Aspect.FOUND):
            return None
        if outer.each:
            if not member.each:
                return None
            member = replace(outer, each=replace(member.each, path=outer.each.path + member.each.path))
        else:
            member = replace(member, path=outer.path + member.path, parses=outer.parses)
    for column, origin in members.items():
        if origin == (document, member) and column.ty == ty:
            return scan, column
    column = Held(ty)
    numbers = {**scan.numbers, column.id: scan.numbers[document.id]}
    members[column] = document, member
    return MemberScan((*scan.outputs, column), scan.table, numbers, scan.only, scan.split, members), column


def _used(roots: Iterable[Rel]) -> set[int]:
    """Return the columns that something takes, other than to hand them on under the same id."""
    used: set[int] = set()
    for root in roots:
        used |= root.ids
        for node in root.walk():
            used.update(_taken(node))
    return used


def _taken(node: Node) -> Iterator[int]:
    match node:
        case ir.BaseRel() if not isinstance(node, ir.SetOp | ir.Values | ir.FunctionScan):
            return
        case Binding():
            if not node.passes:
                yield from node.expr.free
            return
        case ir.SetOp():
            yield from (number for side in node.inputs for number in side.ids)
        case ir.Subquery():
            yield from node.rel.ids
    yield from (part.id for part in node.parts if isinstance(part, Column))


def _without(node: Any, unused: set[int]) -> Any:
    if node.mentions.isdisjoint(unused):
        return node
    if isinstance(node, ir.Scan):
        return replace(node, outputs=tuple(column for column in node.outputs if column.id not in unused))
    if isinstance(node, ir.Project):
        kept = [binding for binding in node.bindings if binding.column.id not in unused]
        node = replace(node, bindings=tuple(kept))
    return node.map(lambda part: _without(part, unused))
