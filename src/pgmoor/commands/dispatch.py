"""This module decides which statements pgmoor runs itself."""

from collections.abc import Callable, Container

from pgmoor.commands import (
    aliases,
    alter,
    attach,
    aurora,
    connections,
    credentials,
    drop,
    export,
    importing,
    readonly,
    settings,
    show,
    storages,
)
from pgmoor.commands.base import Command
from pgmoor.sql.statements import Statement

# A statement with one of these words may be a command, or hold a secret, although it names no attached table.
KEYWORDS = frozenset(
    {"alias", "aliases", "enable_aliases", "attach", "pgmoor", "connection", "connections", "copy", "storage_type"}
    | {"storage", "use", "show", "import", *aurora.KEYWORDS}
)

# The statements that PostgreSQL does not have, by their first words.
_OWN: dict[tuple[str, ...], Callable[[Statement], Command]] = {
    ("attach",): attach.parse,
    **dict.fromkeys(aliases.OPENINGS, aliases.parse),
    show.OPENING: show.parse,
    **dict.fromkeys(connections.OPENINGS, connections.parse),
}
_NO_COMMANDS = ("select", "table", "values", "(")  # the commonest first words need no search


def parse(statement: Statement, names: Container[str]) -> Command | None:
    """Parse a command, given the catalog's `names`. Only statements that PostgreSQL lacks raise syntax errors."""
    if statement.keys[0] in _NO_COMMANDS:
        credentials.refuse_strays(statement)
        return None
    for opening, parser in _OWN.items():
        if statement.begins(*opening):
            return parser(statement)
    if export.is_export(statement):
        return export.parse(statement)
    if reader := aliases.option_opening(statement):
        return aliases.parse_option(reader)
    if keys := storages.opening(statement):
        return storages.parse(statement, keys)
    credentials.refuse_strays(statement)
    if command := aurora.parse(statement) or alter.parse(statement) or importing.parse(statement):
        return command
    return drop.parse(statement, names) or readonly.parse(statement, names) or settings.parse(statement)


def is_own(statement: Statement) -> bool:
    """Return whether a command's syntax is pgmoor's alone, so that PostgreSQL cannot even parse it."""
    if statement.keys[0] in _NO_COMMANDS:
        return False
    if aurora.creates_table(statement):  # it could parse this one, but would log a misplaced secret
        return True
    if export.is_export(statement) or aliases.option_opening(statement) or storages.opening(statement):
        return True
    return any(statement.begins(*opening) for opening in _OWN)
