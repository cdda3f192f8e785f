"""One set of columns for files that carry no column ids and may disagree. Columns match by name."""

from collections import Counter
from collections.abc import Mapping
from typing import NamedTuple

from pgmoor import pgtypes
from pgmoor.errors import SqlError, SqlState
from pgmoor.lake.naming import OTHER_COLUMNS, column_names, id_from_name
from pgmoor.lake.snapshot import Column, Field, Layout
from pgmoor.lake.types import List, PgType, Unreadable, array_of, common_type, shown_as
from pgmoor.sql.lexer import fold

Fields = tuple[Field, ...]


class _Sighting(NamedTuple):
    field: Field
    path: str


def merge(examples: Mapping[Fields, str]) -> tuple[tuple[Column, ...], dict[Fields, Layout]]:
    """The union of the schemas, each given with the path of a file that has it."""
    # Case tells columns apart only where one file uses it so.
    cased = {
        name
        for fields in examples
        for name, count in Counter(map(fold, {field.name for field in fields})).items()
        if count > 1
    }
    sightings: dict[str, list[_Sighting]] = {}
    layouts = {}
    for fields, path in examples.items():
        seen: Counter[str] = Counter()
        positions = {}
        for position, field in enumerate(fields):
            name = field.name if fold(field.name) in cased else fold(field.name)
            column_id = id_from_name(name, seen[name])
            seen[name] += 1
            positions[column_id] = position
            sightings.setdefault(column_id, []).append(_Sighting(field, path))
        layouts[fields] = Layout(fields, positions)
    names = column_names([found[0].field.name for found in sightings.values()])
    return tuple(map(_column, sightings, names, sightings.values())), layouts


def _column(column_id: str, name: str, sightings: list[_Sighting]) -> Column:
    source_name = sightings[0].field.name
    try:
        return Column(column_id, name, *_common(name, sightings), source_name)
    except SqlError as problem:
        return Column(column_id, name, pgtypes.TEXT, -1, source_name, problem.with_traceback(None))


def _common(name: str, sightings: list[_Sighting]) -> PgType:
    merged, witness = None, ""
    for field, path in sightings:
        if isinstance(field.type, Unreadable):
            message = f'column "{name}" of "{path}" cannot be read: {field.type.reason}'
            raise SqlError(SqlState.FEATURE_NOT_SUPPORTED, message, OTHER_COLUMNS)
        if not (shown := shown_as(field.type)):
            continue
        wider = common_type(merged or shown, shown)
        if wider is None:
            raise _conflict(name, f'{merged} in "{witness}" but {shown} in "{path}"')
        if wider != merged:
            merged, witness = wider, path
    lists = [path for field, path in sightings if isinstance(field.type, List)]
    if merged is None:
        return array_of(PgType(pgtypes.TEXT)) if lists else PgType(pgtypes.TEXT)
    if lists and merged.oid != pgtypes.JSONB and merged.oid not in pgtypes.ELEMENTS:
        raise _conflict(name, f'{merged} in "{witness}" but a list in "{lists[0]}"')
    return merged


def _conflict(name: str, types: str) -> SqlError:
    return SqlError(SqlState.DATATYPE_MISMATCH, f'column "{name}" is {types}', OTHER_COLUMNS)
