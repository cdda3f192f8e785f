"""A storage is a named root, under which files are read with no DDL."""

import posixpath
from dataclasses import dataclass, replace
from pathlib import Path

from pgmoor.errors import SqlError, SqlState
from pgmoor.sql.quoting import pg_literal
from pgmoor.storage.locations import Location

SAMPLES_ID = -1
SAMPLES = str(Path(__file__).with_name("samples"))


@dataclass(frozen=True)
class Storage:
    name: str
    id: int
    root: Location

    @property
    def guard(self) -> str:
        """As a subquery, the check is a local input of the plan, and does not stand in the way of pushdown."""
        return f"(SELECT pgmoor.require_storage({self.id}, {pg_literal(self.name)}))"

    def locate(self, path: str) -> Location:
        """A path starts at the root, with or without a leading slash."""
        relative = posixpath.normpath(path.lstrip("/"))
        if relative.partition("/")[0] == "..":
            message = f'the path "{path}" leads out of storage "{self.name}"'
            raise SqlError(SqlState.INSUFFICIENT_PRIVILEGE, message, "Name a file or folder below its root.")
        if any(each < " " or each == "\x7f" for each in relative):
            raise SqlError(SqlState.INVALID_PARAMETER_VALUE, "a path cannot hold control characters", "Use a glob.")
        location = self.root.child("" if relative == "." else relative)
        return replace(location, fence=self.root.url) if self.root.path else location


def reinstalled(location: Location) -> Location:
    """Return where a stored location among the samples is now, since they move when pgmoor does."""
    return replace(location, url=SAMPLES + location.url.removeprefix(location.fence or ""), fence=SAMPLES)
