"""This module gives a source's format and its options, as a user writes them."""

from pgmoor.lake.plain.options import DEFAULTS, unpack
from pgmoor.lake.plain.options import READING_OPTIONS as READING_OPTIONS


def as_written(format: str) -> tuple[str, dict[str, str | tuple[str, ...]]]:
    """Return its name and the options that were set. `with_options` makes the format of them again."""
    name, options = unpack(format)
    written: dict[str, str | tuple[str, ...]] = {}
    for key in READING_OPTIONS:
        if (value := getattr(options, key)) != getattr(DEFAULTS, key):
            written[key] = value if isinstance(value, str | tuple) else str(value).lower()
    return name, written
