"""An analysis holds a statement's normalized algebra, and makes its plan for each set of constants."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import cached_property

from pgmoor import pgtypes as pg
from pgmoor.plan import aurora, split
from pgmoor.plan.hidden_columns import exposure, hidden_columns, open_keys
from pgmoor.plan.passes import normalize
from pgmoor.plan.split import Level, Plan
from pgmoor.query import algebra as ir
from pgmoor.query import nodetree
from pgmoor.query.blockers import Blocker, Declined
from pgmoor.query.build import build
from pgmoor.query.nodes import Node, Trait
from pgmoor.query.nodetree import Tree
from pgmoor.query.objects import Objects
from pgmoor.query.printer import Printer
from pgmoor.query.rights import rights_sql
from pgmoor.query.views.barriers import Barrier
from pgmoor.translate.values import Environment

# Under these settings PostgreSQL sends each tree that it makes to the client, as a notice.
PRINT_TREES = {
    "debug_print_rewritten": "on",
    "debug_pretty_print": "off",
    "client_min_messages": "log",
    "log_parameter_max_length_on_error": "0",  # so that only a tree from inside a function has a context
}
# PostgreSQL reads these literals when it parses, so a tree that has one is good for that moment only.
MOMENTARY = re.compile(r"\b(?:now|today|tomorrow|yesterday)\b", re.IGNORECASE)

_PLAIN = {*pg.INTEGERS, *pg.FLOATS, *pg.STRINGS, pg.BOOL, pg.NUMERIC, pg.DATE, pg.TIMESTAMP, pg.INTERVAL}
_QUERY = re.compile(r"\(\s*\{QUERY\b")
_TOO_DEEP = Blocker("SQL syntax", "a very deeply nested statement")
TREE_BYTES_PER_CHARACTER = 16  # a printed tree is about so much longer than SQL that takes as long to work through


def find_tree(notices: Iterable[tuple[str | None, str | None]]) -> Tree | None:
    """Find the guard's tree among notices, each given as the function that raised it and its detail."""
    printed = printed_tree(notices)
    return printed[1] if printed else None


def printed_tree(notices: Iterable[tuple[str | None, str | None]]) -> tuple[str, Tree] | None:
    """Act as `find_tree`, and return the tree's text too."""
    details = (detail for function, detail in notices if function == "elog_node_display" and detail)
    details = (detail for detail in details if _QUERY.match(detail))  # the session may have plans printed too
    return next(((detail, tree) for detail in details if (tree := nodetree.parse(detail)).get("rtable")), None)


def slots_sql(slots: Sequence[ir.Expr], parameters: int = 0) -> str:
    """Make the query that gives a row for each slot. Mentioning every parameter gives even an unused one a type."""
    printer = Printer({})
    texts = ", ".join(f"pgmoor.canonical_text({printer.expr(slot)})" for slot in slots)
    used = {node.number for slot in slots for node in slot.walk() if isinstance(node, ir.Param)}
    unused = set(range(1, parameters + 1)) - used
    mentions = "".join(f" OR ${number}::pg_catalog.text IS NULL" for number in unused)
    return f"SELECT pg_catalog.unnest(ARRAY[{texts}]) WHERE true{mentions}"


def _is_immutable(node: Node) -> bool:
    """Say whether the node is immutable if its parts are. The text of a regclass or an enum can change."""
    if not isinstance(node, ir.Expr) or pg.ELEMENTS.get(node.ty.type.oid, node.ty.type.oid) not in _PLAIN:
        return False
    if isinstance(node, ir.Call):
        return node.routine.builtin and node.routine.volatility == "i"
    if isinstance(node, ir.Cast):
        return node.method == "relabel"
    return isinstance(node, ir.Const) or (isinstance(node, ir.Syntax) and node.form == "ARRAY")


class Analysis:
    def __init__(self, tree: Tree, objects: Objects, source: bytes, characters: int = 0) -> None:
        self.characters = characters  # a measure of the work that planning it takes
        self.attached = frozenset(table.name for table in objects.tables.values() if table.attached)
        self.table_oids = frozenset(objects.tables)
        self.zoned = any(pg.TIMESTAMPTZ in (t.base, t.element and t.element.base) for t in objects.types.values())
        self.local_pages = max((table.pages for table in objects.tables.values()), default=0)  # of the largest
        self.constants: tuple[str | None, ...] | None = None  # the slots' values, if every run has the same
        self.most_constant_bytes = 4096 + 2 * len(source)  # longer ones, as repeat() makes, are not kept
        self.blocker: Blocker | None = None
        self.original = self.query = ir.Query(ir.Values((), ()), {})
        self.hidden: frozenset[int] = frozenset()
        self.hidden_keys: frozenset[int] = frozenset()  # those that not even a probe may send
        self.lends = False  # a view reads a table that the caller could not
        self.needs_copies = False  # and that is a local one, which no fetch can read
        self.conceals = False  # and that is behind a security barrier
        try:
            if self.attached:
                self.original = build(tree, objects, source)
                self.query = normalize(self.original)
                self.hidden = hidden_columns(self.original, self.query)
                self._note_loans()
        except Declined as declined:
            self.blocker = declined.blocker
        except RecursionError:
            self.blocker = _TOO_DEEP
        self.rights_sql = rights_sql(tree, objects, self.original)

    def _note_loans(self) -> None:
        nodes = list(self.query.walk())
        lent = [node.table for node in nodes if isinstance(node, ir.Scan) and node.table.lent]
        self.lends = bool(lent)
        self.hidden_keys = self.hidden - open_keys(self.query) if lent else self.hidden
        self.needs_copies = any(not table.attached for table in lent)
        self.conceals = any(isinstance(node, Barrier) and node.conceals for node in nodes)

    def slot_values(self, fetched: tuple[str | None, ...]) -> tuple[str | None, ...]:
        """Return this run's values of the slots. `fetched` is empty once `constants` is known."""
        is_short = sum(len(value or "") for value in fetched) <= self.most_constant_bytes
        if self.constants is None and is_short and self._slots_are_fixed:
            self.constants = fetched
        return fetched if self.constants is None else self.constants

    @cached_property
    def _slots_are_fixed(self) -> bool:
        return all(_is_immutable(node) for slot in self.query.slots for node in slot.walk())

    def plan(self, environment: Environment, cap: Level, implicit_casts: bool, one_read: bool, converts: bool) -> Plan:
        if cap is Level.SCAN:
            return Plan(Level.SCAN, (Blocker("Setting", "pgmoor.pushdown = scan", "RESET pgmoor.pushdown"),))
        if self.blocker or Trait.LAKE not in self.query.rel.traits:
            return Plan(Level.SCAN, (self.blocker,) if self.blocker else ())
        if not implicit_casts and (blockers := aurora.blockers(self.original)):
            return Plan(Level.SCAN, tuple(blockers))
        return self._split(environment, cap, one_read, converts)

    def _split(self, environment: Environment, cap: Level, one_read: bool, converts: bool) -> Plan:
        try:
            plan = split.plan(self.query, environment, cap, one_read, self.hidden)
        except RecursionError:
            return Plan(Level.SCAN, (_TOO_DEEP,))
        if self.lends and (blocker := exposure(plan, self.hidden)):
            return Plan(Level.SCAN, (*plan.blockers, blocker))
        if cap is Level.PARTIAL and not plan.blockers:
            plan = replace(plan, blockers=(Blocker("Setting", "pgmoor.pushdown = partial", "RESET pgmoor.pushdown"),))
        if converts:
            plan = replace(plan, fragments=tuple(replace(fragment, printable=False) for fragment in plan.fragments))
        return plan
