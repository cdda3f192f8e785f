"""These classes say what a job reads from files, and what that cost."""

from dataclasses import astuple, dataclass

from pgmoor.storage.locations import Location


@dataclass(frozen=True)
class Read:
    location: Location
    paths: tuple[str, ...]  # engine paths, in the order that they will be read
    fields: frozenset[int]  # the wanted top-level fields, by position in each file
    identities: tuple[str, ...] = ()  # of local files, whose paths do not hold them
    may_grow: bool = False  # rows that are added to a text file leave it readable


@dataclass
class Traffic:
    files_read: int = 0
    files_pruned: int = 0
    requests: int = 0
    cached_bytes: int = 0
    remote_bytes: int = 0

    def add(self, other: "Traffic") -> None:
        for name, value in zip(vars(self), astuple(other), strict=True):
            vars(self)[name] += value
