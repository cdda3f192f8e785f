"""A query as the client asks for it, and the settings that decide what its text means."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from pgmoor.wire.frontend import Bind

# PostgreSQL renews a prepared statement when the catalog or the search_path changes, but not when one of these does.
SYNTAX_SETTINGS = ("client_encoding", "standard_conforming_strings", "transform_null_equals")
LITERAL_SETTINGS = ("TimeZone", "DateStyle", "IntervalStyle", "timezone_abbreviations", "array_nulls", "lc_monetary")
PARSING_SETTINGS = (*SYNTAX_SETTINGS, *LITERAL_SETTINGS)


@dataclass(frozen=True, eq=False)
class Preparation:
    """The occasion on which the client prepared a statement under a name."""

    settings: Mapping[str, str]  # empty if the gateway did not see it


@dataclass(frozen=True)
class Request:
    """A query with its parameters."""

    sql: str
    types: tuple[int, ...] = ()
    bind: Bind = field(default_factory=lambda: Bind(b"", b""))
    prepared: Preparation | None = None


def is_repeatable(settings: Mapping[str, str]) -> bool:
    """Whether the transaction keeps one snapshot throughout."""
    return not settings["transaction_isolation"].startswith("read")
