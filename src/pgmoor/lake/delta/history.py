"""This module lists a Delta table's versions and times. Finding one reads few commits, however long the log."""

from bisect import bisect_left
from collections.abc import Sequence
from datetime import UTC, datetime, timedelta
from itertools import accumulate

from pgmoor.errors import SqlError, SqlState
from pgmoor.lake.delta import log
from pgmoor.lake.delta.log import Action, LogListing
from pgmoor.lake.snapshot import Version, current_at
from pgmoor.storage.store import Object, Store, batched

_COMMITS_AT_ONCE = 64
_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_OWN_TIME = "inCommitTimestamp"


class Commits:
    """As in Delta's own readers, a commit's time is the one in it, or else its file's, never running backwards."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self._infos: dict[Object, Action] = {}

    def history(self) -> list[Version]:
        listing = self._list()
        numbers = listing.readable()
        versions = []
        previous = -1
        for number, info in zip(numbers, self._read(listing, numbers), strict=True):
            previous = info.get(_OWN_TIME) or max(_modified(listing, number), previous + 1)
            details = {"operation": info.get("operation"), "engine": info.get("engineInfo")}
            versions.append(self._version(listing, number, previous, details))
        return versions[::-1]

    def numbered(self, text: str) -> Version:
        """Return the version with that number, without its time and details."""
        numbers = self._list().readable()
        if text not in map(str, numbers):
            raise self._not_found(f"The oldest is {numbers[0]}." if numbers else None)
        return Version(text, _parent(int(text)), None, {})

    def at_time(self, seconds: float) -> Version:
        """Return the version then, without details. Commits with times follow those without, so both are sorted."""
        listing = self._list()
        numbers = listing.readable()

        def own_time(number: int) -> int:
            return self._read(listing, [number])[0].get(_OWN_TIME) or 0

        timed = [number for number in numbers if number in listing.commits]
        if timed and own_time(timed[-1]):
            timed = timed[bisect_left(timed, True, key=lambda number: own_time(number) > 0) :]
        else:
            timed = []
        number = current_at(timed, seconds, lambda number: own_time(number) / 1000, is_sorted=True)
        if number is not None:
            return self._version(listing, number, own_time(number), {})
        untimed = [number for number in numbers if not timed or number < timed[0]]
        times = [*accumulate((_modified(listing, n) for n in untimed), lambda last, time: max(time, last + 1))]
        place = current_at(range(len(times)), seconds, lambda place: times[place] / 1000, is_sorted=True)
        if place is not None:
            return self._version(listing, untimed[place], times[place], {})
        if not numbers:
            raise self._not_found(None)
        oldest = self._version(listing, numbers[0], times[0] if times else own_time(numbers[0]), {})
        raise self._not_found(f"The oldest is {oldest.id}, of {oldest.timestamp}.")

    def _list(self) -> LogListing:
        listing = LogListing(self._store)
        known = self._infos
        self._infos = {each: known[each] for each in listing.commits.values() if each in known}
        return listing

    def _read(self, listing: LogListing, numbers: Sequence[int]) -> list[Action]:
        """Return each commit's information, which is empty if only a checkpoint is left of it."""
        infos = self._infos
        new = [listing.commits[n] for n in numbers if n in listing.commits and listing.commits[n] not in infos]
        for batch in batched(new, _COMMITS_AT_ONCE):
            infos.update(zip(batch, map(self._commit_info, batch, log.read(self._store, batch)), strict=True))
        return [infos.get(listing.witness(number), {}) for number in numbers]

    def _commit_info(self, commit: Object, data: bytes) -> Action:
        with log.parsing(url := self._store.url(commit.path)):
            actions = log.json_actions(url, data, b'"commitInfo"')
            found: Action = next(filter(None, (action.get("commitInfo") for action in actions)), {})
            info = {key: found.get(key) for key in ("operation", "engineInfo")}
            return info | {_OWN_TIME: int(found.get(_OWN_TIME) or 0)}

    def _version(self, listing: LogListing, number: int, milliseconds: int, details: Action) -> Version:
        with log.parsing(self._store.url(listing.witness(number).path)):
            return Version(str(number), _parent(number), _EPOCH + timedelta(milliseconds=milliseconds), details)

    def _not_found(self, detail: str | None) -> SqlError:
        hint = "pgmoor.snapshots(table) lists the snapshots that remain."
        return SqlError(SqlState.INVALID_PARAMETER_VALUE, "no historical data found at the given point", hint, detail)


def _parent(number: int) -> str | None:
    return str(number - 1) if number else None


def _modified(listing: LogListing, number: int) -> int:
    return int(listing.witness(number).mtime * 1000)
