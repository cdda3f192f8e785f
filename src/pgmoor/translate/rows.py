"""Later operators add to a FROM clause and its WHERE, since each nested SELECT takes DuckDB time to plan."""

from collections.abc import Sequence
from dataclasses import dataclass


@dataclass(frozen=True)
class FromClause:
    """A `FromClause` gives a relation's columns under their names, and maybe others."""

    tables: tuple[str, ...]
    conditions: tuple[str, ...] = ()

    @classmethod
    def of(cls, query: str) -> "FromClause":
        return cls((f"({query})",))

    @classmethod
    def product(cls, sides: Sequence["FromClause"]) -> "FromClause":
        tables = tuple(table for side in sides for table in side.tables)
        return cls(tables, tuple(condition for side in sides for condition in side.conditions))

    def where(self, conditions: Sequence[str]) -> "FromClause":
        return FromClause(self.tables, (*self.conditions, *conditions))

    @property
    def is_table(self) -> bool:
        return len(self.tables) == 1 and not self.conditions

    def __str__(self) -> str:
        tables = f"FROM {', '.join(self.tables)}"
        return f"{tables} WHERE {' AND '.join(self.conditions)}" if self.conditions else tables
