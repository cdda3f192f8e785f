"""The field ids that a writer has put in a Parquet file's schema."""

from typing import Any, NamedTuple


class Ids(NamedTuple):
    """A field of a file, and the fields in it: a struct's members, a list's element, or a map's key and value."""

    id: int | None
    children: tuple["Ids", ...]


def written_ids(field: Any) -> Ids:
    """Of a PyArrow field."""
    import pyarrow as pa

    written = (field.metadata or {}).get(b"PARQUET:field_id")
    arrow = getattr(field.type, "storage_type", field.type)
    arrow = arrow.field(0).type if pa.types.is_map(arrow) else arrow
    children = tuple(written_ids(arrow.field(index)) for index in range(arrow.num_fields))
    return Ids(None if written is None or int(written) < 0 else int(written), children)
