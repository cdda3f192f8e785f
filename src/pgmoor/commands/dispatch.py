"""Which statements pgmoor runs itself."""

from collections.abc import Callable, Container

from pgmoor.commands import (
    aliases,
    alter,
    attach,
    aurora,
    connections,
    drop,
    options,
    parameters,
    readonly,
    settings,
    show,
    storages,
)
from pgmoor.commands.base import Command
from pgmoor.sql.statements import Statement

# A statement with one of these words may be a command, or hold a secret, although it names no attached table.
KEYWORDS = frozenset(
    {
        "alias",
        "aliases",
        "enable_aliases",
        "attach",
        "pgmoor",
        "connection",
        "connections",
        "storage_type",
        "storage",
        "use",
        "show",
        *aurora.KEYWORDS,
    }
)

# The statements that PostgreSQL does not have, by their first words.
_OWN: dict[tuple[str, ...], Callable[[Statement], Command]] = {
    ("attach",): attach.parse,
    **dict.fromkeys(aliases.OPENINGS, aliases.parse),
    show.OPENING: show.parse,
    **dict.fromkeys(connections.OPENINGS, connections.parse),
}


def parse(statement: Statement, names: Container[str]) -> Command | None:
    """`names` are the catalog's. Raises a syntax error only for statements that PostgreSQL does not have."""
    for opening, parser in _OWN.items():
        if statement.begins(*opening):
            return parser(statement)
    if reader := options.opening(statement):
        return options.parse(reader)
    if keys := storages.opening(statement):
        return storages.parse(statement, keys)
    parameters.refuse_strays(statement)
    if command := aurora.parse(statement) or alter.parse(statement):
        return command
    return drop.parse(statement, names) or readonly.parse(statement, names) or settings.parse(statement)


def is_own(statement: Statement) -> bool:
    """Whether a command's syntax is pgmoor's alone, so that PostgreSQL cannot even parse it."""
    if aurora.creates_table(statement):  # it could parse this one, but would log a misplaced secret
        return True
    return bool(options.opening(statement) or storages.opening(statement)) or any(
        statement.begins(*opening) for opening in _OWN
    )
