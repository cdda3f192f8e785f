"""This module makes one set of columns for files that carry no column ids and may disagree. Columns match by name."""

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from pgmoor import pgtypes
from pgmoor.errors import SqlError, SqlState
from pgmoor.lake.naming import OTHER_COLUMNS, column_names, id_from_name
from pgmoor.lake.snapshot import Column, FileField, Layout
from pgmoor.lake.types import List, PgType, Unreadable, array_of, common_type, shown_as
from pgmoor.sql.lexer import fold
from pgmoor.sql.quoting import identifier

Fields = tuple[FileField, ...]


class _Occurrence(NamedTuple):
    field: FileField
    path: str


class Disagreement(SqlError):
    """Files store a column in types that no one type holds exactly. A user can choose one."""


def merge(examples: Mapping[Fields, str]) -> tuple[tuple[Column, ...], dict[Fields, Layout]]:
    """Return the union of the schemas, each given with the path of a file that has it."""
    occurrences: dict[str, list[_Occurrence]] = {}
    layouts = {}
    all_ids = column_ids([[field.name for field in fields] for fields in examples])
    for (fields, path), ids in zip(examples.items(), all_ids, strict=True):
        for column_id, field in zip(ids, fields, strict=True):
            occurrences.setdefault(column_id, []).append(_Occurrence(field, path))
        layouts[fields] = Layout(fields, {column_id: position for position, column_id in enumerate(ids)})
    names = column_names([found[0].field.name for found in occurrences.values()])
    return tuple(map(_column, occurrences, names, occurrences.values())), layouts


def column_ids(files: Sequence[Sequence[str]]) -> list[list[str]]:
    """Return ids for each file's names. Case tells columns apart only where one file uses it so."""
    cased = {name for names in files for name, count in Counter(map(fold, set(names))).items() if count > 1}
    ids: list[list[str]] = []
    for names in files:
        seen: Counter[str] = Counter()
        ids.append([])
        for spelling in names:
            name = spelling if fold(spelling) in cased else fold(spelling)
            ids[-1].append(id_from_name(name, seen[name]))
            seen[name] += 1
    return ids


def _column(column_id: str, name: str, occurrences: list[_Occurrence]) -> Column:
    source_name = occurrences[0].field.name
    try:
        return Column(column_id, name, *_common(name, occurrences), source_name)
    except SqlError as problem:
        return Column(column_id, name, pgtypes.TEXT, -1, source_name, problem.with_traceback(None))


def _common(name: str, occurrences: list[_Occurrence]) -> PgType:
    merged, witness = None, ""
    for field, path in occurrences:
        if isinstance(field.type, Unreadable):
            if field.type.hint:
                raise SqlError(SqlState.DATA_EXCEPTION, field.type.reason, field.type.hint)
            message = f'column "{name}" of "{path}" cannot be read: {field.type.reason}'
            raise SqlError(SqlState.FEATURE_NOT_SUPPORTED, message, OTHER_COLUMNS)
        if not (shown := shown_as(field.type)):
            continue
        wider = common_type(merged or shown, shown)
        if wider is None:
            raise _conflict(name, f'{merged} in "{witness}" but {shown} in "{path}"', _cure(occurrences))
        if wider != merged:
            merged, witness = wider, path
    lists = [path for field, path in occurrences if isinstance(field.type, List)]
    if merged is None:
        return array_of(PgType(pgtypes.TEXT)) if lists else PgType(pgtypes.TEXT)
    if lists and merged.oid != pgtypes.JSONB and merged.oid not in pgtypes.ELEMENTS:
        raise _conflict(name, f'{merged} in "{witness}" but a list in "{lists[0]}"', "text")
    return merged


def _cure(occurrences: list[_Occurrence]) -> str:
    oids = {shown.oid for field, _ in occurrences if (shown := shown_as(field.type))}
    if oids <= pgtypes.INTEGERS | pgtypes.FLOATS | {pgtypes.NUMERIC}:
        return "double precision" if oids & pgtypes.FLOATS else "numeric"
    if oids <= {pgtypes.DATE, pgtypes.TIMESTAMP, pgtypes.TIMESTAMPTZ}:
        return "timestamptz" if pgtypes.TIMESTAMPTZ in oids else "timestamp"
    return "jsonb" if oids <= {pgtypes.JSON, pgtypes.JSONB, *pgtypes.ELEMENTS} else "text"


def _conflict(name: str, types: str, cure: str) -> SqlError:
    hint = f"Give it a type, as in ATTACH TABLE name ({identifier(name)} {cure}, ...). {OTHER_COLUMNS}"
    return Disagreement(SqlState.DATATYPE_MISMATCH, f'column "{name}" is {types}', hint)
