"""Finds the highest level of pushdown that is exact."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from enum import StrEnum
from functools import cached_property
from typing import Any

from pgmoor.plan.lookups import Placer
from pgmoor.plan.passes.constants import has_stable_filter
from pgmoor.query import algebra as ir
from pgmoor.query.algebra import Expr, Rel
from pgmoor.query.blockers import Blocker, Declined
from pgmoor.query.nodes import Node, Trait
from pgmoor.query.recursion import ctes_read
from pgmoor.translate.inputs import LakeRead
from pgmoor.translate.relations import RelationTranslator, Translation
from pgmoor.translate.values import Environment

_PLAN_BYTES = 16 << 10
_BYTES_PER_CHARACTER = 8  # of a fragment's SQL, with the objects around it
_BYTES_PER_BOUND_VALUE = 64


class Level(StrEnum):
    FULL = "full"
    PARTIAL = "partial"
    SCAN = "table-scan"


@dataclass(frozen=True, eq=False)
class Plan:
    """DuckDB runs the fragments, and PostgreSQL the remainder over their rows. At table-scan level there are none."""

    level: Level
    blockers: tuple[Blocker, ...] = ()
    fragments: tuple[Translation, ...] = ()
    remainder: Rel = field(default_factory=lambda: ir.Values((), ()))
    ctes: dict[int, Rel] = field(default_factory=dict)  # those of the remainder
    pushed: tuple[Rel, ...] = ()  # what each fragment was translated from
    slots_read: bool = False  # a slot may have read local tables

    @property
    def lake(self) -> list[LakeRead]:
        return [read for fragment in self.fragments for read in fragment.lake]

    @property
    def sources(self) -> frozenset[int]:
        return frozenset(read.source for read in self.lake)

    @property
    def is_printable(self) -> bool:
        """Say whether DuckDB gives the final rows, and the worker can print every column."""
        return self.level is Level.FULL and self.fragments[0].printable

    @property
    def gambles(self) -> bool:
        return any(fragment.context.gambles for fragment in self.fragments)

    @property
    def assumed(self) -> set[str]:
        return {gamble for fragment in self.fragments for gamble in fragment.context.assumed}

    @property
    def _reading_statements(self) -> int:
        """Count the statements that read local rows for the fragments: the fetch, and look-ups of stable functions."""
        lookups = [each for fragment in self.fragments for each in fragment.lookups if Trait.LOCAL in each.rel.traits]
        fetches = any(fragment.local or fragment.cached for fragment in self.fragments)
        return len(lookups) + (1 if fetches or self.slots_read else 0)

    @property
    def rechecks_slots(self) -> bool:
        """Say whether the slots' statement is not alone in reading local rows, so the fetch must stand in for it."""
        return self.slots_read and (self.reads_twice or any(each.local or each.cached for each in self.fragments))

    @property
    def reads_local(self) -> bool:
        return self._reading_statements > 0

    @property
    def reads_twice(self) -> bool:
        """Say whether local rows are read by two statements, which may not share a snapshot."""
        return self._reading_statements > (0 if Trait.LOCAL in self.remainder.traits else 1)

    @property
    def streams(self) -> bool:
        """Say whether the remainder can run on each batch of one fragment in turn."""
        rel = self.remainder
        while isinstance(rel, ir.Filter) or (isinstance(rel, ir.Project) and not _has_window(rel)):
            rel = rel.input
        return isinstance(rel, ir.FragmentScan) and not self.remainder.traits & ~Trait.VOLATILE

    def printed_characters(self, environment: Environment) -> int:
        """Count the characters of the constants in the statements that it gives PostgreSQL."""
        rels = [self.remainder, *self.ctes.values()]
        rels += [read.rel for fragment in self.fragments for read in fragment.local]
        rels += [lookup.rel for fragment in self.fragments for lookup in fragment.lookups]
        constants = (node for rel in rels for node in rel.walk() if isinstance(node, ir.Const | ir.Slot))
        printed = sum(len(environment.text_of(node) or "") for node in constants)
        return printed + (environment.characters if self.rechecks_slots else 0)

    def held_bytes(self, environment: Environment) -> int:
        """Estimate the memory that keeping it takes."""
        size = _PLAN_BYTES + environment.characters
        for fragment in self.fragments:
            size += sum(map(len, (fragment.sql, *fragment.ctes))) * _BYTES_PER_CHARACTER
            size += sum(len(macro.body) for macro in fragment.context.macros.values() if not macro.lasting)
        return size + sum(len(bound.values) for read in self.lake for bound in read.bounds) * _BYTES_PER_BOUND_VALUE


def plan(query: ir.Query, environment: Environment, cap: Level, one_read: bool, hidden: frozenset[int]) -> Plan:
    """With `one_read`, the remainder gets even its local rows as fragments, so that one statement reads them all."""
    kept: set[int] = set()
    while True:
        splitter = _Splitter(query, environment, one_read, kept, hidden)
        if cap is Level.PARTIAL and isinstance(query.rel, ir.Step):
            remainder = replace(query.rel, input=splitter.split(query.rel.input))
        else:
            remainder = splitter.split(query.rel)
        if not (repeated := splitter.repeated_ctes()):
            break
        kept |= repeated
    blockers = tuple(dict.fromkeys(splitter.blockers))
    whole = isinstance(remainder, ir.FragmentScan)
    ctes = dict(sorted(splitter.remaining.items(), key=lambda item: list(query.ctes).index(item[0])))
    level = Level.FULL if whole else Level.PARTIAL
    result = Plan(level, blockers, tuple(splitter.fragments), remainder, ctes, tuple(splitter.pushed))
    result = replace(result, slots_read=any(Trait.LOCAL in slot.traits for slot in query.slots))
    # If DuckDB would only scan and filter, postgres_fdw does the same without holding all the rows.
    worthwhile = whole or splitter.saves_work or (not blockers and splitter.fragments)
    return result if worthwhile and not (one_read and result.reads_twice) else Plan(Level.SCAN, blockers)


def _has_window(rel: ir.Project) -> bool:
    return any(isinstance(node, ir.AggCall) for binding in rel.bindings for node in binding.walk())


def only_scans(rel: Rel) -> bool:
    while isinstance(rel, ir.Filter | ir.Project) and not (isinstance(rel, ir.Project) and _has_window(rel)):
        if Trait.SUBQUERY in rel.traits:
            return False
        rel = rel.input
    return isinstance(rel, ir.Scan)


class _Splitter:
    def __init__(
        self, query: ir.Query, environment: Environment, one_read: bool, kept: set[int], hidden: frozenset[int]
    ) -> None:
        self._hidden = hidden
        self._one_read = one_read
        self._slots = query.slots
        self.ctes = query.ctes
        self.kept = kept  # the CTEs whose rows the remainder holds, so that no fragment may read them
        self.reads: Counter[int] = Counter()  # how many fragments compute each CTE
        self.environment = environment
        self.movable = Trait.LAKE | Trait.LOCAL if one_read else Trait.LAKE
        self.fragments: list[Translation] = []
        self.pushed: list[Rel] = []
        self.remaining: dict[int, Rel] = {}
        self.blockers: list[Blocker] = []
        self.saves_work = False
        self._tried: dict[Rel, Translation | None] = {}

    def repeated_ctes(self) -> set[int]:
        """Find the CTEs that are computed in several places and may come out differently, as by a float sum or ties."""
        places = self.reads + Counter(self.remaining.keys())
        return {number for number, count in places.items() if count > 1 and not self.ctes[number].repeatable}

    def _reads_kept(self, node: Node) -> bool:
        return bool(self.kept) and not self.kept.isdisjoint(ctes_read(node, self.ctes))

    def _translate(self, rel: Rel) -> Translation | None:
        if rel not in self._tried:
            try:
                alone = not rel.free and not self._reads_kept(rel)
                self._tried[rel] = self._placer.translate(_returnable(rel)) if alone else None
            except Declined as declined:
                self._tried[rel] = None
                self.blockers.append(declined.blocker)
        return self._tried[rel]

    @cached_property
    def _placer(self) -> Placer:
        return Placer(self.ctes, self.environment, self._hidden, Trait.LOCAL if self._one_read else Trait.NONE)

    def _pushable(self, exprs: Iterable[Expr], inputs: Iterable[Rel]) -> dict[Expr, bool]:
        """Map each expression that DuckDB can compute over these inputs to whether it may raise an error."""
        relations = RelationTranslator(self.ctes, self.environment)
        try:
            for rel in inputs:
                relations.rel(rel)
        except Declined:
            return {}
        found = {}
        for expr in exprs:
            try:
                if expr.free <= relations.expressions.columns.keys() and not self._reads_kept(expr):
                    _, found[expr] = relations.expressions.watched(expr)
            except Declined as declined:
                self.blockers.append(declined.blocker)
        return found

    def _early_conditions(self, conditions: Sequence[Expr], inputs: Sequence[Rel]) -> list[Expr]:
        """Pick the conditions that DuckDB can test first. One that may fail stays behind any that may protect it."""
        pushable = self._pushable(conditions, inputs)
        guarded = frozenset().union(*(condition.free for condition in conditions if condition not in pushable))
        keys = [condition for condition in pushable if ir.is_join_key(condition, inputs)]
        return [c for c, raises in pushable.items() if not raises or guarded.isdisjoint(c.free) or c in keys]

    def split(self, node: Any) -> Any:
        if isinstance(node, Rel) and node.traits & self.movable and (translation := self._translate(node)):
            plain = only_scans(node) and not has_stable_filter(node, self._slots)
            if self.blockers and Trait.LOCAL not in node.traits and plain and _is_readable(node):
                return node  # postgres_fdw streams it
            self.saves_work |= Trait.LAKE in node.traits and not plain
            self.fragments.append(translation)
            self.pushed.append(node)
            self.reads.update(ctes_read(node, self.ctes))
            return ir.FragmentScan(node.columns, len(self.fragments) - 1)
        if isinstance(node, ir.CteScan):
            return self._cte(node)
        if isinstance(node, ir.Step | ir.Join) and Trait.LAKE in node.traits:
            node = self._regroup(node)
        return node.map(self.split)

    def _cte(self, scan: ir.CteScan) -> Rel:
        if scan.recursive:
            return scan
        if scan.cte not in self.remaining:
            self.remaining[scan.cte] = self.split(self.ctes[scan.cte])
        return replace(scan, body_traits=self.remaining[scan.cte].traits)

    def _regroup(self, rel: ir.Step | ir.Join) -> Rel:
        """Gather as much of the relation as possible into inputs that DuckDB can run."""
        if isinstance(rel, ir.Join):
            return self._regroup_join(rel) if rel.kind == "INNER" else rel
        if grouped := self._placer.grouped_first(rel):
            return grouped
        if not self._translate(rel.input):
            return rel
        if isinstance(rel, ir.Sort):
            return self._placer.with_top_ties(rel)
        if isinstance(rel, ir.Filter):
            first = self._early_conditions(rel.conditions, [rel.input])
            later = tuple(condition for condition in rel.conditions if condition not in first)
            return ir.Filter(ir.filtered(rel.input, first), later) if later else rel
        if isinstance(rel, ir.Project | ir.Aggregate):
            good = self._pushable((binding.expr for binding in rel.bindings), [rel.input])
            # A subquery costs PostgreSQL a scan for each row.
            early = [b for b in rel.bindings if b.expr in good and Trait.LAKE in b.expr.traits]
            rest = [b for b in rel.bindings if not b.passes and b not in early]
            if isinstance(rel, ir.Project) and rel.row_by_row and early and (rest or not rel.input.ids <= rel.ids):
                bindings = tuple(ir.Binding(b.column, b.column) if b in early else b for b in rel.bindings)
                return ir.Project(ir.extended(rel.input, early), bindings)
        return rel

    def _regroup_join(self, rel: ir.Join) -> Rel:
        groups = [[side] for side in rel.inputs if self._translate(side)]
        good = self._early_conditions(rel.conditions, [side for group in groups for side in group])

        def ids(group: list[Rel]) -> frozenset[int]:
            return frozenset().union(*(side.ids for side in group))

        # Only inputs that a condition connects are joined early: a cross product would be larger than its parts.
        for condition in good:
            connected = [group for group in groups if condition.free & ids(group)]
            groups = [group for group in groups if group not in connected] + [[s for group in connected for s in group]]
        inputs, used = [], []
        for group in filter(None, groups):
            own = [condition for condition in good if condition.free and condition.free <= ids(group)]
            inputs.append(ir.Join("INNER", tuple(group), tuple(own)) if len(group) > 1 else ir.filtered(group[0], own))
            used += own
        inputs += [side for side in rel.inputs if not self._translate(side)]
        rest = tuple(condition for condition in rel.conditions if condition not in used)
        return ir.Join("INNER", tuple(inputs), rest) if len(inputs) > 1 or rest else rel


def _returnable(rel: Rel) -> Rel:
    """PostgreSQL may have to read a fragment's values from text, and would then run their domains' checks."""
    for column in rel.columns:
        if column.ty.type.fails_recheck:
            hint = "Validate the domain's constraints, or cast to its base type."
            raise Declined("Type", f"{column.ty.type.name}, whose stored values may fail a domain's checks", hint)
    return rel


def _is_readable(rel: Rel) -> bool:
    """Say whether PostgreSQL can scan it as the caller, who may have been granted only a view."""
    return all(node.table.readable for node in rel.walk() if isinstance(node, ir.Scan))
