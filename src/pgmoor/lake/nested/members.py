"""A `Member` names one thing that a query wants to know of a document, whichever way a file holds that document."""

from dataclasses import dataclass
from enum import Enum, auto
from typing import NamedTuple

from pgmoor import pgtypes as pg


class PathStep(NamedTuple):
    """A step takes an object's `key`, or an array's `item`. That counts from 0, or if negative from the end.

    Without a key it is the operator -> with an integer, to which a scalar is an array of one.
    """

    key: str | None
    item: int | None = None


class Aspect(Enum):
    JSON = auto()  # text that reads as the same jsonb
    TEXT = auto()  # as ->> gives it
    SPELLING = auto()  # as ->> gives it from json, where a number stays as it was written
    KIND = auto()  # as jsonb_typeof gives it
    STRING = auto()  # NULL unless it is one
    NUMBER = auto()  # the same text for all equal numbers, and NULL unless it is one
    BOOLEAN = auto()  # NULL unless it is one
    LENGTH = auto()  # of an array
    PARSED = auto()  # its TEXT, read as a type
    CAST = auto()  # to a type
    HAS = auto()  # the operator ?
    CONTAINS = auto()  # the operator @>
    HOLDS = auto()  # the same, but inside a document, where an array does not contain a bare scalar
    REACHES = auto()  # the operator @?
    MATCHES = auto()  # the operator @@
    FIRST = auto()  # as jsonb_path_query_first gives it
    FOUND = auto()  # as jsonb_path_query_array gives it
    ITEMS = auto()  # a list, with something of each item of an array
    RECORD = auto()  # a list of one, with something of the document itself
    KEYS = auto()  # a list of an object's keys
    VALUES = auto()  # a list, with something of the value of each of those keys


_TYPES = {
    **dict.fromkeys(
        (Aspect.BOOLEAN, Aspect.HAS, Aspect.CONTAINS, Aspect.HOLDS, Aspect.REACHES, Aspect.MATCHES), pg.BOOL
    ),
    **dict.fromkeys((Aspect.JSON, Aspect.FIRST, Aspect.FOUND), pg.JSONB),
    Aspect.LENGTH: pg.INT4,
}
# These can meet a value on which PostgreSQL raises an error, or whose text is not worked out here.
_DOUBTS = {
    Aspect.TEXT: "a JSON object or array as text",
    Aspect.SPELLING: "an object, array or -0 of json as text",
    Aspect.LENGTH: "the length of JSON that is no array",
    Aspect.PARSED: "JSON text in an unusual spelling for its cast",
    Aspect.CAST: "a cast of an unusual JSON value",
    Aspect.ITEMS: "the items of JSON that is no array, or that are unusual",
    Aspect.RECORD: "the fields of JSON that is no object, or that are unusual",
    Aspect.KEYS: "the keys of JSON that is no object",
    Aspect.VALUES: "the values of JSON that is no object, or that are unusual",
}


@dataclass(frozen=True)
class Member:
    """Every aspect is NULL where the path leads nowhere."""

    path: tuple[PathStep, ...]
    aspect: Aspect
    operand: str = ""  # the key of HAS, the JSON of CONTAINS and HOLDS, or an SQL/JSON path
    target: int = 0  # the type of PARSED and CAST
    each: "Member | None" = None  # of ITEMS, RECORD and VALUES
    parses: bool = False  # the document is text, which may not be valid JSON
    is_field: bool = False  # of a record, so the document must be an object
    deferred: bool = False  # it comes with a note of its doubt, which is settled later

    @property
    def doubt(self) -> str | None:
        """Say on what values it may fail."""
        return "text that is not JSON, or JSON with unusual values" if self.parses else _DOUBTS.get(self.aspect)

    @property
    def oid(self) -> int:
        """Return its type, or that of its items if it is a list. A numeric is held as its text."""
        return self.each.oid if self.each else self.target or _TYPES.get(self.aspect, pg.TEXT)

    @property
    def is_list(self) -> bool:
        return self.aspect in (Aspect.ITEMS, Aspect.RECORD, Aspect.KEYS, Aspect.VALUES)
