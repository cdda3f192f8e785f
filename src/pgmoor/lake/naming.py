"""This module makes column names and ids that PostgreSQL accepts, from whatever a source calls its columns."""

import hashlib
import re
from collections import Counter
from collections.abc import Sequence

from pgmoor.errors import SqlError, SqlState
from pgmoor.sql.lexer import fold
from pgmoor.sql.reader import MAX_NAME_BYTES, clip

OTHER_COLUMNS = "The other columns can be read: list them in ATTACH TABLE name (columns), or select only those."
_SYSTEM_COLUMNS = frozenset({"tableoid", "ctid", "xmin", "xmax", "cmin", "cmax"})
_PLAIN_ID = re.compile(r"[a-z0-9_]{1,28}")


def column_names(source_names: Sequence[str]) -> list[str]:
    """Fold names to lower case unless two would then be one, cut them to length, and number any repeats.

    >>> column_names(["Amount", "id", "ID", "", "xmin"])
    ['amount', 'id', 'ID', 'column_4', 'xmin_2']
    """
    spellings = Counter(fold(name) for name in set(source_names))
    wishes = []
    for position, name in enumerate(source_names, 1):
        spelling = name if spellings[fold(name)] > 1 else fold(name)
        wishes.append(clip(spelling.replace("\0", "")) or f"column_{position}")
    reserved = set(wishes)
    taken = set(_SYSTEM_COLUMNS)
    names = []
    for wish in wishes:
        name, number = wish, 1
        while name in taken or (number > 1 and name in reserved):
            number += 1
            suffix = f"_{number}"
            name = wish.encode()[: MAX_NAME_BYTES - len(suffix)].decode(errors="ignore") + suffix
        taken.add(name)
        names.append(name)
    return names


def unreadable_column(name: str, reason: str, hint: str | None = None) -> SqlError:
    return SqlError(SqlState.FEATURE_NOT_SUPPORTED, f'column "{name}" cannot be read: {reason}', hint or OTHER_COLUMNS)


def id_from_name(name: str, occurrence: int = 0) -> str:
    """Make an id where a format has none. It fits in a name, and is distinct even to DuckDB, which ignores case."""
    if not occurrence and _PLAIN_ID.fullmatch(name):
        return name
    digest = hashlib.sha256(f"{occurrence}:{name}".encode()).hexdigest()
    return f"{re.sub('[^a-z0-9]', '_', fold(name))[:15]}~{digest[:12]}"
