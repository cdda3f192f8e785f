"""Databricks writes folders of plain files. Markers beside the files say which of them were committed.

A job writes `_started_N`, then files with `tid-N` in their names, then `_committed_N`, which lists the files that it
added and those that it replaced. Failed attempts and replaced files stay until the folder is vacuumed.
"""

import json
import re
from collections.abc import Callable, Sequence

from pgmoor.errors import SqlError, SqlState

_MARKER = re.compile(r"(?:^|/)_(?:started|committed)_\d+$")
_WRITTEN_BY = re.compile(r"-tid-(\d+)-[^/]*$")


def uncommitted(paths: Sequence[str], read: Callable[[list[str]], list[bytes]]) -> set[str]:
    """Return the paths that do not count. `read` gives the contents of markers."""
    markers = [path for path in paths if _MARKER.search(path)]
    if not markers:
        return set()
    commits = [marker for marker in markers if "_committed_" in marker.rpartition("/")[2]]
    added: dict[tuple[str, str], set[str]] = {_job(marker): set() for marker in markers}
    hidden = set()
    for marker, data in zip(commits, read(commits), strict=True):
        folder = _folder(marker)
        try:
            lists = json.loads(data)
            added[_job(marker)] = {folder + name for name in lists["added"]}
            hidden |= {folder + name for name in lists["removed"]}
        except (ValueError, LookupError, TypeError, RecursionError) as error:
            message = f'the commit marker "{marker}" is damaged, so the files that count are not known'
            raise SqlError(SqlState.DATA_CORRUPTED, message, "To read them all, name them with a glob.") from error
    for path in paths:
        if (job := _WRITTEN_BY.search(path)) and path not in added.get((_folder(path), job[1]), (path,)):
            hidden.add(path)
    return hidden


def _folder(path: str) -> str:
    return path[: path.rfind("/") + 1]


def _job(marker: str) -> tuple[str, str]:
    return _folder(marker), marker.rpartition("_")[2]
