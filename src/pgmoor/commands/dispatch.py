"""Which statements pgmoor runs itself."""

from collections.abc import Container

from pgmoor.commands import attach, drop, readonly, settings
from pgmoor.commands.base import Command
from pgmoor.sql.statements import Statement

# A statement with one of these words may be a command although it names no attached table.
KEYWORDS = frozenset({"attach", "pgmoor"})


def parse(statement: Statement, names: Container[str]) -> Command | None:
    """`names` are the catalog's. Raises a syntax error only for statements that PostgreSQL does not have."""
    if statement.begins("attach"):
        return attach.parse(statement)
    return drop.parse(statement, names) or readonly.parse(statement, names) or settings.parse(statement)


def is_own(statement: Statement) -> bool:
    """Whether a command's syntax is pgmoor's alone, so that PostgreSQL cannot even parse it."""
    return statement.begins("attach")
