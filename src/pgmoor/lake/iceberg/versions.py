"""This module decides which of a folder's metadata files is current, as far as names and contents show it.

Writers without a catalog number their files v1, v2 and so on. Catalogs number theirs 00000-uuid, 00001-uuid, and start
again from zero when they take a table over or create it again.
"""

import re
from collections.abc import Mapping, Sequence

from pgmoor.errors import SqlError, SqlState
from pgmoor.lake.iceberg.metadata import Metadata

SUFFIXES = (".metadata.json", ".gz.metadata.json", ".metadata.json.gz")
_NUMBER = re.compile(r"(v?)(\d+)[.-]")
_MAX_RUNS = 4


def is_hinted(name: str, hint: str) -> bool:
    stem = f"v{int(hint)}" if hint.isdecimal() else hint
    return name == hint or name in (stem + suffix for suffix in SUFFIXES)


def candidates(url: str, names: Sequence[str], hint: str) -> tuple[list[str], list[str]]:
    """Return the files that may be current (each numbering's last, and any unnumbered), then those to check."""
    numberings: dict[str, dict[int, list[str]]] = {}
    last = []
    for name in names:
        if found := _NUMBER.match(name):
            numberings.setdefault(found[1], {}).setdefault(int(found[2]), []).append(name)
        else:
            last.append(name)
    others = []
    for files in numberings.values():
        numbered = ((number, name) for number, alike in files.items() for name in alike)
        hinted = next((each for each in numbered if hint and is_hinted(each[1], hint)), None)
        # A hint is written after the commit, so it counts unless a next version is there.
        if hinted and hinted[0] + 1 not in files:
            last.append(hinted[1])
            continue
        top = max(files)
        # Two last files are a commit that lost a race. Two first ones are a table that was dropped and made again.
        for rivals in files[top], files.get(0, []):
            if len(rivals) > 1:
                raise _in_doubt(url, f"{rivals[0]} and {rivals[1]} have the same number.")
        last += files[top]
        others += [name for number in sorted(files) if number != top for name in files[number]]
    return last, others


def newest(url: str, last: Sequence[Metadata]) -> Metadata:
    """Return the one that descends from all the others."""
    winner = max(last, key=lambda each: (sum(_name(other) in each.earlier for other in last), each.age))
    log_begins = min(winner.earlier.values(), default=winner.updated)
    for other in last:
        if other is not winner and _name(other) not in winner.earlier:
            check_stray(url, winner, other)
            if other.updated >= log_begins:
                raise _in_doubt(url, f"Neither of {_name(winner)} and {_name(other)} follows from the other.")
    return winner


def suspects(strays: Mapping[str, float]) -> list[str]:
    """Return the few stray files worth reading, given in order and with their times.

    They are the one written last and, since a copy keeps no times, the last of each run of numbers.
    """
    numbers = {int(found[2]): name for name in strays if (found := _NUMBER.match(name))}
    ends = [name for number, name in numbers.items() if number + 1 not in numbers]
    latest = sorted(strays, key=strays.__getitem__)[-1:]
    return [*dict.fromkeys([*latest, *ends[:_MAX_RUNS], *ends[-_MAX_RUNS:]])]


def check_stray(url: str, current: Metadata, stray: Metadata) -> None:
    if stray.uuid and current.uuid and stray.uuid != current.uuid:
        raise _in_doubt(url, f"{_name(current)} and {_name(stray)} are of two tables, one of which was dropped.")
    if stray.updated > current.updated:
        raise _in_doubt(url, f"{_name(stray)} was written after {_name(current)}, but has no higher number.")


def _name(metadata: Metadata) -> str:
    return metadata.url.rpartition("/")[2]


def _in_doubt(url: str, detail: str) -> SqlError:
    message = f'only a catalog can tell which metadata of "{url}" is current'
    hint = "Attach the table through its catalog, name the metadata file, or remove the files that are left over."
    return SqlError(SqlState.OBJECT_NOT_IN_PREREQUISITE_STATE, message, hint, detail)
