"""Finding the current metadata without a catalog."""

import re
from collections.abc import Sequence
from typing import NamedTuple

from pgmoor.errors import SqlError, SqlState
from pgmoor.lake.iceberg.metadata import Metadata, load_json
from pgmoor.lake.iceberg.paths import Paths, Reach, parts_of, split
from pgmoor.storage.locations import Location
from pgmoor.storage.store import Object, Store, in_parallel

HINT = "version-hint.text"
SUFFIXES = (".metadata.json", ".gz.metadata.json", ".metadata.json.gz")
_NUMBER = re.compile(r"v?(\d+)[.-]")
_MAX_HINT_BYTES = 1024


class Current(NamedTuple):
    metadata: Metadata
    paths: Paths


def names_iceberg(location: Location) -> bool:
    return location.scheme == "iceberg" or location.path.endswith(SUFFIXES)


def is_iceberg(location: Location) -> bool:
    """Blocks."""
    store = Store.open(location)
    if store.head(f"metadata/{HINT}"):
        return True
    can_list = location.scheme not in ("http", "https")
    return can_list and any(each.path.endswith(SUFFIXES) for each in store.list("metadata", recursive=False))


class Folder:
    """A table's folder, or one of its metadata files."""

    def __init__(self, location: Location) -> None:
        parts = parts_of(location)
        self._location = location
        self._file = parts[-1] if parts[-1].endswith(SUFFIXES) else None
        self._parts = parts[:-1] if self._file else (*parts, "metadata")
        self._root = self._parts[:-1] if self._parts[-1] == "metadata" else self._parts
        self._reach = Reach(location, self._root)
        self._store = self._reach.store
        self._suffix = SUFFIXES[0]
        self._latest: tuple[Sequence[Object], Current] | None = None

    def current(self) -> Current:
        candidates = self._candidates()
        if (latest := self._latest) is None or latest[0] != candidates:
            metadata = max(map(self._read, candidates), key=lambda each: each.age)
            latest = self._latest = candidates, Current(metadata, self._paths(metadata))
        return latest[1]

    def _path(self, name: str) -> str:
        return self._reach.path((*self._parts, name))

    def _read(self, file: Object) -> Metadata:
        if (data := self._store.get(file.path)) is None:
            raise self._store.missing(file.path)
        return Metadata(url := self._store.url(file.path), load_json(url, data))

    def _paths(self, metadata: Metadata) -> Paths:
        recorded, commit = split(metadata.location), metadata.current or next(iter(metadata.commits.values()), None)
        if recorded == self._root or commit is None:
            return Paths(self._reach)
        sample = split(commit.manifest_list or next(iter(commit.manifests), ""))
        return Paths(self._reach, sample[:-1], self._parts)

    def _candidates(self) -> Sequence[Object]:
        if self._file:
            return [self._require(self._file)]
        hint = self._store.get(self._path(HINT), _MAX_HINT_BYTES)
        text = (hint or b"").decode("utf-8-sig", errors="replace").strip()
        hinted = self._numbered(int(text)) if text.isdecimal() else self._named(text) if text else None
        return [hinted] if hinted else self._listed()

    def _require(self, name: str) -> Object:
        if (found := self._store.head(self._path(name))) is None:
            raise self._store.missing(self._path(name))
        return found

    def _named(self, hint: str) -> Object | None:
        names = [hint] if hint.endswith(SUFFIXES) else [hint + suffix for suffix in SUFFIXES]
        return next(filter(None, (self._store.head(self._path(name)) for name in names)), None)

    def _numbered(self, number: int) -> Object | None:
        """The hint is written after the commit, so it may lag. Then the listing decides."""
        for suffix in dict.fromkeys((self._suffix, *SUFFIXES)):
            paths = [self._path(f"v{each}{suffix}") for each in (number, number + 1)]
            hinted, later = (map if self._location.is_local else in_parallel)(self._store.head, paths)
            if hinted:
                self._suffix = suffix
                return None if later else hinted
        return None

    def _listed(self) -> Sequence[Object]:
        """The file with the highest number, and any without one."""
        numbered: dict[int | None, list[Object]] = {}
        for file in self._store.list("/".join(self._parts[1:]), recursive=False):
            if (name := file.path.rpartition("/")[2]).endswith(SUFFIXES) and not name.startswith("."):
                number = _NUMBER.match(name)
                numbered.setdefault(int(number[1]) if number else None, []).append(file)
        if not numbered:
            message = f'there is no Iceberg metadata in "{self._location.url}"'
            raise SqlError(SqlState.UNDEFINED_FILE, message, "Name the folder that holds the folder metadata.")
        top = max((number for number in numbered if number is not None), default=-1)
        # Two last files are a commit that lost a race. Two first ones are a table that was dropped and made again.
        if rivals := next((files for files in (numbered.get(top, []), numbered.get(0, [])) if len(files) > 1), None):
            raise SqlError(
                SqlState.OBJECT_NOT_IN_PREREQUISITE_STATE,
                f'only a catalog can tell which metadata of "{self._location.url}" is current',
                "Attach the table through its catalog, or name the metadata file.",
                f"{rivals[0].path.rpartition('/')[2]} and {rivals[1].path.rpartition('/')[2]} have the same number.",
            )
        return [*numbered.get(top, []), *numbered.get(None, [])]
