"""A `COPY` changes a folder file by file. Its markers let a reader see all of that or none, even if the writer dies.

The writer puts `started`, moves its files in, and puts `committed`, which lists the files that they replace. Then it
deletes `started`, those files, and `committed`, in that order.
"""

import json
import re
from collections.abc import Callable, Iterable, Mapping, Sequence

from pgmoor.errors import SqlError, SqlState
from pgmoor.storage.store import Object

_PREFIX = "_pgmoor-"
_MARKER = re.compile(rf"((?:.*/)?){_PREFIX}([0-9a-f]{{32}})\.(?:started|committed)", re.DOTALL)


class MovedOn(Exception):
    """A commit has gone on to its next step during the listing, which may therefore lack files."""


def file_prefix(writer: str) -> str:
    return f"part-{writer}-"


def started(writer: str) -> str:
    return f"{_PREFIX}{writer}.started"


def committed(writer: str) -> str:
    return f"{_PREFIX}{writer}.committed"


def record(replaced: Mapping[str, str]) -> bytes:
    """Return the contents of `committed`. Each path has its identity, since the name may be used again."""
    return json.dumps(replaced).encode()


def visible(files: Sequence[Object], listed: Iterable[str], read: Callable[[str], bytes | None]) -> Sequence[Object]:
    """Return the files that count. `listed` has the markers' paths among others, and `read` gives one's contents."""
    markers = {path: match for path in listed if _PREFIX in path and (match := _MARKER.fullmatch(path))}
    for path, match in markers.items():
        folder, writer = match.groups()
        if path != folder + committed(writer) and folder + committed(writer) in markers:
            continue
        if (data := read(path)) is None:
            raise MovedOn
        if path == folder + started(writer):
            files = [each for each in files if not each.path.rpartition("/")[2].startswith(file_prefix(writer))]
        else:
            replaced = {folder + name: identity for name, identity in _replaced(path, data).items()}
            files = [each for each in files if replaced.get(each.path) != each.identity]
    return files


def _replaced(path: str, data: bytes) -> dict[str, object]:
    try:
        return {**json.loads(data)}
    except (ValueError, TypeError, RecursionError) as error:
        message = f'the commit marker "{path}" is damaged, so the files that count are not known'
        raise SqlError(SqlState.DATA_CORRUPTED, message, "Delete it, and the files that its COPY replaced.") from error
