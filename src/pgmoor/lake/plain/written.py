"""A source's format and its options, as a user writes them."""

from dataclasses import fields

from pgmoor.lake.plain.options import DEFAULTS, ReadOptions, unpack

READING_OPTIONS = tuple(each.name for each in fields(ReadOptions) if each.name not in ("path_columns", "typed_columns"))


def as_written(format: str) -> tuple[str, dict[str, str | tuple[str, ...]]]:
    """Its name, and those of its options that were set. `with_options` makes the format of them again."""
    name, options = unpack(format)
    written: dict[str, str | tuple[str, ...]] = {}
    for key in READING_OPTIONS:
        if (value := getattr(options, key)) != getattr(DEFAULTS, key):
            written[key] = value if isinstance(value, str | tuple) else str(value).lower()
    return name, written
