"""A blocker says why part of a statement runs in PostgreSQL, in the words that EXPLAIN shows."""

from dataclasses import dataclass
from typing import Literal

Category = Literal["Function", "Operator", "Aggregate", "Type", "Collation", "SQL syntax", "Setting"]


@dataclass(frozen=True)
class Blocker:
    category: Category
    description: str
    hint: str | None = None


class Declined(Exception):
    """This is not an error: whoever catches it runs that part another way."""

    def __init__(self, category: Category, description: str, hint: str | None = None) -> None:
        super().__init__(f"{category}: {description}")
        self.blocker = Blocker(category, description, hint)
