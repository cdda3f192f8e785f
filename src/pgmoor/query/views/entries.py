"""This module finds the views in a rewritten query tree, where each has become a subquery."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

from pgmoor.query.nodetree import Tree
from pgmoor.query.objects import Objects, Table

_RELATION, _SUBQUERY = "0", "1"


def view_oid(entry: Tree) -> int | None:
    """Before version 16, only the view's own query names it, by the entry for OLD that it starts with."""
    if entry.get("rtekind") != _SUBQUERY:
        return None
    if entry.get("relkind") == "v":
        return entry.number("relid")
    first = next(iter(entry["subquery"].each("rtable")), None)
    is_old = first and (first.get("rtekind"), first.get("relkind")) == (_RELATION, "v")
    return first.number("relid") if first and is_old else None


@dataclass(frozen=True)
class View:
    entry: Tree
    table: Table
    objects: Objects

    @classmethod
    def at(cls, entry: Tree, objects: Objects) -> "View | None":
        oid = view_oid(entry)
        return cls(entry, objects.tables[oid], objects) if oid else None

    @property
    def is_barrier(self) -> bool:
        return bool(self.entry["security_barrier"])

    @property
    def lends(self) -> bool:
        """Say whether it reads a table that the caller could not."""
        return any(table.lent for table in self._tables)

    @property
    def can_be_fetched(self) -> bool:
        """Say whether PostgreSQL can be asked for its rows by its name, as for a local table's."""
        if self.table.lent or any(table.attached for table in self._tables):
            return False
        return "v" not in self._volatilities()

    @cached_property
    def _tables(self) -> list[Table]:
        entries = (node for node in self.entry["subquery"].walk() if node.get("rtekind") == _RELATION)
        return [self.objects.tables[entry.number("relid")] for entry in entries if entry["relkind"] != "v"]

    def _volatilities(self) -> Iterator[str]:
        for node in self.entry["subquery"].walk():
            if node.get("rowMarks"):
                yield "v"
            if "funcid" in node:
                yield self.objects.functions[node.number("funcid")].volatility
            if "opno" in node:
                yield self.objects.operators[node.number("opno")].volatility
