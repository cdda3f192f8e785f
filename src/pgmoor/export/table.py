"""This module commits to a table format, in one step that builds on a known version and that only one writer wins."""

import logging
import random
import re
import time
from abc import abstractmethod
from collections.abc import Sequence
from typing import Final, NamedTuple

import pyarrow as pa

from pgmoor.errors import SqlError
from pgmoor.export.destination import is_unanswered
from pgmoor.export.job import ExportJob, conflict, outcome_unknown
from pgmoor.export.target import ExportTarget, WrittenFile
from pgmoor.lake import ownership

log = logging.getLogger(__name__)

WRITE_ID: Final = "pgmoor.write-id"  # the property by which a commit is known again
_ATTEMPTS: Final = 100
_LONGEST_PAUSE_SECONDS: Final = 1.0
_LONGEST_FOLDER_NAME: Final = 80


class TableVersion(NamedTuple):
    id: object  # of the table
    definition: object  # all else that new files depend on
    version: object  # changes whenever the rows do


def folder_name(text: str) -> str:
    """The metadata holds a file's partition, so its folders only hint at it, in characters that no reader unescapes."""
    return re.sub(r"[^\w=-]", "_", text, flags=re.ASCII)[:_LONGEST_FOLDER_NAME]


class VersionedTarget(ExportTarget):
    leftovers: str  # matches what a writer puts in the folder before the table's first commit

    def __init__(self, job: ExportJob) -> None:
        super().__init__(job)
        self._first = self._state = self.inspect()
        if self._first and job.options.mode is None:
            raise self.occupied()
        if self._first:
            self.follow()

    def catch_up(self) -> None:
        """Before the first file is written, an append can still follow a table that another writer has just created."""
        if self._first is None and self.job.options.mode == "append":
            self._first = self._state = self.inspect()
            if self._first:
                self.follow()

    def inspect(self) -> TableVersion | None:
        """Load the table, and refuse a place where none may be written."""
        format = self.job.options.format
        self.require_folder()
        self.require_outside_tables()
        if others := [each for each in ownership.formats_at(self.job.location) if each.lower() != format]:
            owner = ownership.Owner(others[0], self.url)
            raise self.owned(f"it holds {owner}", owner)
        if state := self.load():
            return state
        paths = [path for path in self.destination.paths() if not path.rpartition("/")[2].startswith(".")]
        if all(re.search(self.leftovers, path) for path in paths):
            return None
        if state := self.load():  # another writer has just created it
            return state
        self.require_no_table(paths)
        raise self.unfit(f"it holds files, and is no {format} table")

    @abstractmethod
    def load(self) -> TableVersion | None:
        """Read the table as it is now, or return None if there is none."""

    @abstractmethod
    def follow(self) -> None:
        """Take the schema and partitioning of the loaded table, or refuse it."""

    @abstractmethod
    def takes(self, schema: pa.Schema) -> bool:
        """Return whether the files, which were written for an earlier definition, suit the one followed last."""

    @abstractmethod
    def prepare(self, schema: pa.Schema, files: Sequence[WrittenFile]) -> None:
        """Build a commit on top of what was loaded, and mark it with WRITE_ID."""

    @abstractmethod
    def send(self) -> bool:
        """Make the prepared commit. Return False if the table is no longer as it was loaded."""

    @abstractmethod
    def has_commit(self) -> bool:
        """Return whether the commit that was sent is in the table, which has been loaded since."""

    def file_name(self, number: int) -> str:
        return f"{self.job.options.format}-{self.id}-{number:05}.parquet"

    def commit(self, schema: pa.Schema, files: Sequence[WrittenFile]) -> None:
        self._state = self.load()
        for attempt in range(1, _ATTEMPTS + 1):
            if not self._may_commit(schema):
                break
            self.prepare(schema, files)
            if self._try(random.uniform(0, min(0.05 * attempt, _LONGEST_PAUSE_SECONDS))):
                return
        raise conflict(self.url)

    def _may_commit(self, schema: pa.Schema) -> bool:
        """Only an append can follow what others have done meanwhile, even if one of them created the table."""
        first, state = self._first, self._state
        if state == first:
            return True
        if self.job.options.mode != "append" or state is None or (first and first.id != state.id):
            return False
        if first and first.definition == state.definition:
            return True
        partition_by = self.partition_by
        try:
            self.follow()
        except SqlError:
            return False
        return self.partition_by == partition_by and self.takes(schema)

    def _try(self, pause: float) -> bool:
        """Whatever the answer, unless it is yes, the table is read back: a retried request can lose to itself."""
        kept = self.destination.keep()
        failure: Exception | None = None
        try:
            if self.send():
                return True
        except Exception as error:
            failure = error
        time.sleep(pause)
        try:
            self._state = self.load()
            if self.has_commit():
                return True
        except Exception as error:
            if failure and not is_unanswered(failure):
                raise failure from None
            raise self._unknown(failure or error) from None
        if failure and is_unanswered(failure):  # it may be on its way still
            raise self._unknown(failure)
        self.destination.uncommitted += kept
        if failure:
            raise failure
        return False

    def _unknown(self, cause: Exception) -> SqlError:
        if not isinstance(cause, SqlError):
            log.error("a commit failed", exc_info=cause)
        reason = cause.message if isinstance(cause, SqlError) else "the server's log has the cause"
        return outcome_unknown(self.url, reason, f"the rows, or for a commit whose {WRITE_ID} is {self.id},")
