"""A projection says where a Parquet file keeps a schema's fields. Only its footer says, which is read on first use."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

from pgmoor import pgtypes as pg
from pgmoor.errors import SqlError, SqlState
from pgmoor.lake import types
from pgmoor.lake.conversion import literal
from pgmoor.lake.iceberg.failures import damaged, parsing, unsupported
from pgmoor.lake.iceberg.manifests import ManifestEntry
from pgmoor.lake.iceberg.schema import IcebergField, from_avro, from_json
from pgmoor.lake.naming import OTHER_COLUMNS, column_names, unreadable_column
from pgmoor.lake.parquet.field_ids import FileSchema, Ids, read_shapes
from pgmoor.lake.snapshot import Column, Constant, DataFile, FileField, Layout
from pgmoor.lake.types import Encoded, List, Map, Null, PgType, Scalar, Stored, Struct, Unreadable, Variant
from pgmoor.storage.files import shown
from pgmoor.storage.store import Store

_INSTANTS = {pg.TIMESTAMP: "make_timestamp", pg.TIMESTAMPTZ: "make_timestamptz"}
_NANOSECONDS = (
    "CASE WHEN epoch_ns({value}) % 1000 <> 0"
    " THEN error('an Iceberg timestamp has nanoseconds, and PostgreSQL keeps microseconds') ELSE {value} END"
)


_Partition = Mapping[int, Any]  # the values of identity partitions, by field id


class Projection:
    def __init__(
        self, store: Store, own: Sequence[IcebergField], dropped: Sequence[IcebergField], name_mapping: Any
    ) -> None:
        self.definition = own, dropped, name_mapping
        self.nodes = (*own, *dropped)
        self._store = store
        self._mapping = name_mapping
        names = column_names([node.name for node in own]) + [node.name for node in dropped]
        self.by_id = {node.id: _column(node, name) for node, name in zip(self.nodes, names, strict=True)}
        self.columns = tuple(self.by_id[node.id] for node in own)
        fields = tuple(FileField(node.name, node.type) for node in self.nodes)
        positions = {str(node.id): position for position, node in enumerate(self.nodes)}
        self.listed = Layout(fields, positions)  # for pruning, every file has every column
        self._inspected: dict[tuple[str, str], Layout] = {}
        self._layouts: dict[tuple[FileSchema, tuple[tuple[int, Any], ...]], Layout] = {}

    def inspect(self, entries: Mapping[str, ManifestEntry], files: Sequence[DataFile]) -> list[Layout]:
        new = [entries[file.path] for file in files if (file.path, file.identity) not in self._inspected]
        for entry, shape in zip(new, read_shapes(self._store, [entry.engine_path for entry in new]), strict=True):
            self._inspected[entry.engine_path, entry.identity] = self._inspect(entry, shape)
        return [self._inspected[file.path, file.identity] for file in files]

    def forget_all_but(self, paths: Mapping[str, ManifestEntry]) -> "Projection":
        """Clone it for another snapshot, so that what is kept does not grow with the table's history."""
        other = Projection(self._store, *self.definition)
        other._inspected = {key: layout for key, layout in self._inspected.copy().items() if key[0] in paths}
        used = set(other._inspected.values())
        other._layouts = {key: layout for key, layout in self._layouts.copy().items() if layout in used}
        return other

    def _inspect(self, entry: ManifestEntry, shape: FileSchema) -> Layout:
        fields, ids = shape
        with parsing(url := shown(entry.engine_path)):
            if all(each.id is None for each in ids):
                if self._mapping is None:
                    hint = "Set the table's property schema.name-mapping.default, or rewrite the file."
                    raise unsupported(f'"{url}" has no field ids, and its Iceberg table has no name mapping', hint)
                ids = tuple(_mapped_ids(each, self._mapping) for each in ids)
            held = set(_all_ids(ids))
            if not held.issuperset(entry.keys):
                raise damaged(url, "it lacks a column that it deletes by")
            values = zip(entry.spec, entry.partition[1:], strict=True)
            identities = {field.source: value for field, value in values if field.transform == "identity"}
            partition = {id: value for id, value in identities.items() if id is not None and id not in held}
            key = FileSchema(fields, ids), tuple(partition.items())
            return self._layouts.get(key) or self._layouts.setdefault(key, self._match(url, fields, ids, partition))

    def _match(self, url: str, fields: Sequence[FileField], ids: Sequence[Ids], partition: _Partition) -> Layout:
        places = {each.id: position for position, each in enumerate(ids)}
        typed = list(fields)
        positions = {}
        constants = {}
        for node in self.nodes:
            try:
                if (position := places.get(node.id)) is None:
                    constants[str(node.id)] = _absent(node, partition)
                else:
                    stored = _read_as(node, fields[position].type, ids[position], partition)
                    # Iceberg's readers and bounds take the dates in a migrated Spark file as they are stored.
                    quirks = replace(fields[position].quirks, rebased=None)
                    typed[position] = replace(fields[position], type=stored, quirks=quirks)
                    positions[str(node.id)] = position
            except (ValueError, TypeError, LookupError, AttributeError, OverflowError) as error:
                message = f'column "{node.name}" cannot be read from "{url}": {error}'
                problem = SqlError(SqlState.DATATYPE_MISMATCH, message, OTHER_COLUMNS)
                constants[str(node.id)] = Constant(Null(), None, problem)
        return Layout(tuple(typed), positions, constants)


def _column(node: IcebergField, name: str) -> Column:
    problem = unreadable_column(name, node.unreadable.reason) if node.unreadable else None
    oid, typmod = types.shown_as(node.type) or PgType(pg.JSONB if node.children else pg.TEXT)
    return Column(str(node.id), name, oid, typmod, node.name, problem, node.doc)


def _mapped_ids(field: Ids, mapping: Any) -> Ids:
    mapped: Any = next((each for each in mapping if field.name in each["names"]), {})
    children = tuple(_mapped_ids(child, mapped.get("fields") or ()) for child in field.children)
    return Ids(mapped.get("field-id"), children, field.name)


def _all_ids(ids: Sequence[Ids]) -> Iterator[int | None]:
    for each in ids:
        yield each.id
        yield from _all_ids(each.children)


def _absent(node: IcebergField, partition: _Partition) -> Constant:
    value = from_avro(node, partition[node.id]) if node.id in partition else from_json(node, node.default)
    return Constant(node.type, value)


def _read_as(node: IcebergField, stored: Stored, ids: Ids, partition: _Partition) -> Stored:
    """Describe what the file holds so that it reads as the table's type."""

    def child(index: int, inner: Stored) -> Stored:
        return _read_as(node.children[index], inner, ids.children[index], partition)

    match node.type, stored:
        case (_, Null()) | (Null(), _):
            return Null()
        case _, Unreadable(reason):
            raise ValueError(reason)
        case Variant(), Variant():
            return stored
        case Scalar() as wanted, Scalar() as written if scalar := _scalar(wanted, written):
            return scalar
        case List(), List(element):
            return List(child(0, element))
        case Map(), Map(key, value):
            return Map(child(0, key), child(1, value))
        case Struct(), Struct() as struct:
            return _struct(node, struct, ids, partition)
    raise ValueError(f'"{node.name}" has the type {node.kind}, and the file holds {types.shown_as(stored)}')


def _struct(node: IcebergField, stored: Struct, ids: Ids, partition: _Partition) -> Stored:
    """Members are matched by id: they may have been renamed, moved, added and dropped."""
    places = {each.id: position for position, each in enumerate(ids.children)}
    members, values = [], []
    for child in node.children:
        if (position := places.get(child.id)) is None:
            value = _absent(child, partition).value
            member = Null() if value is None else child.type
            values.append(literal(value, member).replace("{", "{{").replace("}", "}}"))
        else:
            member = _read_as(child, stored.members[position][1], ids.children[position], partition)
            values.append(f"struct_extract_at({{value}}, {position + 1})")
        members.append((child.name, member))
    if [child.id for child in node.children] == [each.id for each in ids.children]:
        return Struct(tuple(members))
    packed = ", ".join(f"m{number} := {value}" for number, value in enumerate(values))
    return Encoded(f"(CASE WHEN {{value}} IS NOT NULL THEN struct_pack({packed}) END)", Struct(tuple(members)))


def _scalar(wanted: Scalar, written: Scalar) -> Stored | None:
    target, source = wanted.shown.oid, written.shown.oid
    if target in _INSTANTS and (source in _INSTANTS or source == pg.DATE) and written != wanted:
        # Writers disagree on which timestamps are zoned. A cast would depend on the session's zone.
        value = _NANOSECONDS if written.engine.endswith("_NS") else "{value}"
        return Encoded(f"{_INSTANTS[target]}(epoch_us({value}))", wanted)
    if (target, written.engine) == (pg.TEXT, "BLOB"):
        return Encoded("decode({value})", wanted)
    if (target, written.engine) == (pg.BYTEA, "VARCHAR"):
        return Encoded("encode({value})", wanted)
    alike = (target, source) in ((pg.UUID, pg.BYTEA), (pg.TIME, pg.TIMETZ), (pg.TEXT, pg.JSON), (pg.INT4, pg.INT8))
    if alike or types.common_type(written.shown, wanted.shown) == wanted.shown:
        return Scalar(wanted.shown, written.engine)
    return None
