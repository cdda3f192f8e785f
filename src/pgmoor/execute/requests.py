"""A request is a query as the client asks for it."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property

from pgmoor.query.masks.literals import has_long_list
from pgmoor.wire.frontend import Bind


@dataclass(frozen=True, eq=False)
class Preparation:
    """A preparation is the occasion on which the client prepared a statement under a name."""

    settings: Mapping[str, str]  # empty if the gateway did not see it


@dataclass(frozen=True)
class Request:
    sql: str
    types: tuple[int, ...] = ()  # of its parameters, whose values are in `bind`
    bind: Bind = field(default_factory=lambda: Bind(b"", b""))
    prepared: Preparation | None = None

    @cached_property
    def has_long_list(self) -> bool:
        return has_long_list(self.sql)
