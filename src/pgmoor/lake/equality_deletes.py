"""An anti-join removes rows that are deleted by value: one for each set of key columns, however many files."""

from collections.abc import Callable, Mapping, Sequence

from pgmoor.lake.snapshot import Column, DataFile, KeyDelete
from pgmoor.sql.quoting import identifier

# More columns of a scan, each with one number for all the rows of a file.
Tags = Mapping[str, Callable[[DataFile], int]]
Text = tuple[str, str]  # a query, and the same without its paths
# The files' rows: the wanted columns if the flag is set, these keys under key_name(), and the tags.
Read = Callable[[Sequence[DataFile], bool, Sequence[Column], Tags], Text]


def key_name(column: Column) -> str:
    return f"pgmoor key {column.id}"


def deletes_of(files: Sequence[DataFile]) -> list[KeyDelete]:
    oldest: dict[int, tuple[int, Sequence[KeyDelete]]] = {}
    for file in files:
        own = file.superseded
        if own and (own.partition not in oldest or own.sequence < oldest[own.partition][0]):
            oldest[own.partition] = own.sequence, own.deletes
    return [*dict.fromkeys(each for since, deletes in oldest.values() for each in deletes if each.sequence > since)]


def keys_of(deletes: Sequence[KeyDelete]) -> list[Column]:
    return [*{column.id: column for each in deletes for column in each.keys}.values()]


def surviving(files: Sequence[DataFile], names: Sequence[str], read: Read) -> Text:
    """Select the named columns of the rows that no later delete matches. Every file must be `superseded`."""
    deletes = deletes_of(files)
    own = {file.path: file.superseded for file in files if file.superseded}
    tags: Tags = {
        "pgmoor sequence": lambda file: own[file.path].sequence,
        "pgmoor partition": lambda file: own[file.path].partition,
    }
    targets = ", ".join(identifier("kept", name) for name in names) or "true AS present"
    texts = [f"SELECT {targets} FROM ({rows}) AS kept" for rows in read(files, True, keys_of(deletes), tags)]
    groups: dict[tuple[bool, tuple[Column, ...]], dict[str, KeyDelete]] = {}
    for each in sorted(deletes, key=lambda each: each.sequence):
        groups.setdefault((each.partition is not None, each.keys), {})[each.file.path] = each
    for number, ((is_local, keys), group) in enumerate(groups.items()):
        joins = _join(f"gone{number}", group, keys, is_local, read)
        texts = [text + join for text, join in zip(texts, joins, strict=True)]
    return texts[0], texts[1]


def _join(
    alias: str, deletes: Mapping[str, KeyDelete], keys: Sequence[Column], is_local: bool, read: Read
) -> list[str]:
    tags: Tags = {
        "pgmoor sequence": lambda file: deletes[file.path].sequence,
        "pgmoor partition": lambda file: deletes[file.path].partition or 0,
    }
    comparisons = [(key_name(column), "IS NOT DISTINCT FROM") for column in keys]
    if is_local:
        comparisons.append(("pgmoor partition", "="))
    comparisons.append(("pgmoor sequence", "<"))
    on = " AND ".join(f"({identifier('kept', name)} {how} {identifier(alias, name)})" for name, how in comparisons)
    texts = read([each.file for each in deletes.values()], False, keys, tags)
    return [f" ANTI JOIN ({rows}) AS {alias} ON {on}" for rows in texts]
