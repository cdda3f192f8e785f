"""This module reads the fields of a table's Parquet files, with the ids that their writer gave them."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from pgmoor.lake.isolation import isolated
from pgmoor.lake.parquet.footer import read_schema
from pgmoor.lake.snapshot import FileField
from pgmoor.storage.store import Store, batched

_FILES_AT_ONCE = 1024


class Ids(NamedTuple):
    """This is a file's field and those in it: a struct's members, a list's element, or a map's key and value."""

    id: int | None
    children: tuple["Ids", ...]
    name: str  # "element", "key" or "value" for the parts of a list or a map, whatever the file calls them


class FileSchema(NamedTuple):
    fields: tuple[FileField, ...]
    ids: tuple[Ids, ...]


def read_shapes(store: Store, engine_paths: Sequence[str]) -> list[FileSchema]:
    """Read each file's schema. It blocks, and needs no worker if there are no paths."""
    return [shape for batch in batched(engine_paths, _FILES_AT_ONCE) for shape in isolated(_read_shapes, store, batch)]


def _read_shapes(store: Store, paths: Sequence[str]) -> list[FileSchema]:
    def read(path: str) -> FileSchema:
        fields, arrow = read_schema(store.location.confine(path))
        return FileSchema(fields, tuple(_written_ids(field, field.name) for field in arrow))

    distinct: dict[FileSchema, FileSchema] = {}  # each is then pickled once
    return [distinct.setdefault(shape, shape) for shape in store.map(read, paths)]


def _written_ids(field: Any, name: str) -> Ids:
    import pyarrow as pa

    arrow = getattr(field.type, "storage_type", field.type)
    if pa.types.is_map(arrow):
        parts = [(arrow.key_field, "key"), (arrow.item_field, "value")]
    elif pa.types.is_struct(arrow):
        parts = [(member, member.name) for member in arrow]
    else:
        parts = [(arrow.field(index), "element") for index in range(arrow.num_fields)]
    written = int((field.metadata or {}).get(b"PARQUET:field_id", -1))
    return Ids(None if written < 0 else written, tuple(_written_ids(*part) for part in parts), name)
