"""A `Spot` is a place in a document, with the DuckDB expressions for what is there.

It means what the document's JSON would mean as jsonb, but reaches only the leaves that it needs. Each expression is
NULL where there is nothing, or something of another kind.
"""

from collections.abc import Callable
from dataclasses import dataclass

from pgmoor import pgtypes as pg
from pgmoor.lake.conversion import Place, convert, decode
from pgmoor.lake.nested import json_text
from pgmoor.lake.nested.json_text import let
from pgmoor.lake.nested.members import PathStep
from pgmoor.lake.types import Encoded, List, Map, Null, PgType, Scalar, Stored, Struct
from pgmoor.sql.quoting import duck_literal

NO_TEXT = "CAST(NULL AS VARCHAR)"
NO_BOOLEAN = "CAST(NULL AS BOOLEAN)"
_STRINGS = (pg.TEXT, pg.VARCHAR)
_NATIVE = {*_STRINGS, *pg.INTEGERS, *pg.FLOATS, pg.BOOL}


@dataclass(frozen=True)
class Spot:
    """This base has a JSON null where `present` holds, and elsewhere nothing."""

    present: str = "false"

    def bound(self, body: Callable[["Spot"], str]) -> str:
        """Apply `body`, which may ask the spot many questions, so that its value is found only once."""
        return body(self)

    def step(self, step: PathStep) -> "Spot":
        return self if step.key is None and step.item in (0, -1) else Spot()

    def json(self) -> str:
        return f"CASE WHEN {self.present} THEN 'null' END"

    def kind(self) -> str:
        return f"CASE WHEN {self.present} THEN 'null' END"

    def exists(self) -> str:
        return f"({self.kind()} IS NOT NULL)"

    def is_not(self, kind: str) -> str | None:
        """Return the condition that it is of another kind, or None if it never is."""
        return f"{self.kind()} <> '{kind}'"

    def is_container(self) -> str | None:
        """Return the condition that it is an object or an array, or None if it never is."""
        return None

    def string(self) -> str:
        return NO_TEXT

    def number(self) -> str:
        """Return it as numeric prints it."""
        return NO_TEXT

    def boolean(self) -> str:
        return NO_BOOLEAN

    def text(self) -> str:
        """Return a scalar as ->> gives it."""
        return NO_TEXT

    def length(self) -> str:
        return "CAST(NULL AS BIGINT)"

    def keys(self) -> str:
        """Return an object's keys, in any order and perhaps repeated."""
        return "CAST(NULL AS VARCHAR[])"

    def each(self, body: Callable[["Spot"], str]) -> str:
        """Return the list of what `body` makes of an array's items."""
        return _no_list(body)

    def unwrapped(self, body: Callable[["Spot"], str], gather: Callable[[str], str]) -> str:
        """Apply `body` to it, or if it is an array to its items, and then `gather` to the list of the results."""
        return body(self)

    def values(self, body: Callable[["Spot"], str]) -> str:
        """Return the list of what `body` makes of an object's values, in the order of `keys`."""
        return _no_list(body)


@dataclass(frozen=True, kw_only=True)
class InText(Spot):
    """The document is JSON text, and the spot is at a path in it."""

    sql: str
    path: tuple[PathStep, ...] = ()
    found: bool = False  # `sql` is a name for the value's own text, with no white space around it

    def bound(self, body: Callable[[Spot], str]) -> str:
        return body(self) if self.found else let(self.json(), lambda name: body(InText(sql=name, found=True)))

    def step(self, step: PathStep) -> Spot:
        return InText(sql=self.sql, path=(*self.path, step))

    def json(self) -> str:
        return self.sql if self.found else let(self.sql, lambda text: json_text.at(text, self.path))

    def _of(self, body: Callable[[str], str]) -> str:
        return body(self.sql) if self.found else let(self.json(), body)

    def kind(self) -> str:
        starts = {"{": "object", "[": "array", '"': "string", "t": "boolean", "f": "boolean", "n": "null"}

        def by_start(value: str) -> str:
            arms = " ".join(f"WHEN starts_with({value}, '{start}') THEN '{kind}'" for start, kind in starts.items())
            return f"CASE {arms} WHEN {value} IS NOT NULL THEN 'number' END"

        return self._of(by_start)

    def exists(self) -> str:
        return f"({self.json()} IS NOT NULL)"

    def is_container(self) -> str:
        return self._of("(starts_with({0}, '[') OR starts_with({0}, '{{'))".format)

    def string(self) -> str:
        unescaped = "CASE WHEN contains({0}, '\\') THEN json_extract_string({0}, '$') ELSE trim({0}, '\"') END"
        return self._of(f"CASE WHEN starts_with({{0}}, '\"') THEN {unescaped} END".format)

    def number(self) -> str:
        return self._of(lambda value: f"CASE WHEN {json_text.is_number(value)} THEN {json_text.as_numeric(value)} END")

    def boolean(self) -> str:
        return self._of("CASE {0} WHEN 'true' THEN true WHEN 'false' THEN false END".format)

    def text(self) -> str:
        def scalar(spot: Spot) -> str:
            value = spot.json()
            number = f"WHEN {json_text.is_number(value)} THEN {json_text.as_numeric(value)}"
            return (
                f"CASE WHEN starts_with({value}, '\"') THEN {spot.string()} {number} ELSE nullif({value}, 'null') END"
            )

        return self.bound(scalar)

    def length(self) -> str:
        return self._of("CASE WHEN starts_with({0}, '[') THEN CAST(json_array_length({0}) AS BIGINT) END".format)

    def keys(self) -> str:
        return self._of("CASE WHEN starts_with({0}, '{{') THEN json_keys({0}) END".format)

    def each(self, body: Callable[[Spot], str]) -> str:
        return self._each("[", "[*]", body)

    def unwrapped(self, body: Callable[[Spot], str], gather: Callable[[str], str]) -> str:
        def items(value: str) -> str:
            return f"CASE WHEN starts_with({value}, '[') THEN {json_text.items(value, '[*]')} ELSE [{value}] END"

        function = json_text.function(lambda item: body(InText(sql=item, found=True)))
        return gather(f"list_transform({self._of(items)}, {function})")

    def values(self, body: Callable[[Spot], str]) -> str:
        return self._each("{", ".*", body)

    def _each(self, opening: str, wildcard: str, body: Callable[[Spot], str]) -> str:
        def items(value: str) -> str:
            return f"CASE WHEN starts_with({value}, '{opening}') THEN {json_text.items(value, wildcard)} END"

        function = json_text.function(lambda item: body(InText(sql=item, found=True)))
        return f"list_transform({self._of(items)}, {function})"


@dataclass(frozen=True, kw_only=True)
class Native(Spot):
    """A value as DuckDB's reader gives it. Where that is NULL, there is a JSON null if `present` holds."""

    sql: str
    stored: Stored
    place: Place

    def json(self) -> str:
        return f"coalesce({convert(self.sql, self.stored, PgType(pg.JSONB), self.place)}, {super().json()})"

    def is_not(self, kind: str) -> str | None:
        if self.kind() == self._kind(f"'{kind}'"):
            return None if self.present == "false" else f"({self.sql} IS NULL AND {self.present})"
        return super().is_not(kind)

    def _kind(self, kind: str) -> str:
        return f"CASE WHEN {self.sql} IS NOT NULL THEN {kind} WHEN {self.present} THEN 'null' END"

    def exists(self) -> str:
        return f"({self.sql} IS NOT NULL)" if self.present == "false" else f"coalesce({self.present}, false)"


@dataclass(frozen=True, kw_only=True)
class Leaf(Native):
    """A string, a boolean, an integer or a float."""

    type: PgType

    @property
    def value(self) -> str:
        return convert(self.sql, self.stored, self.type, self.place)

    def kind(self) -> str:
        if self.type.oid in pg.FLOATS:
            return self._kind(f"CASE WHEN isfinite({self.value}) THEN 'number' ELSE 'string' END")
        return self._kind({pg.BOOL: "'boolean'", **dict.fromkeys(_STRINGS, "'string'")}.get(self.type.oid, "'number'"))

    def string(self) -> str:
        if self.type.oid in pg.FLOATS:
            return InText(sql=self.json()).string()
        return self.value if self.type.oid in _STRINGS else NO_TEXT

    def number(self) -> str:
        if self.type.oid in pg.FLOATS:
            return InText(sql=self.json()).number()
        return self.text() if self.type.oid in pg.INTEGERS else NO_TEXT

    def boolean(self) -> str:
        return self.value if self.type.oid == pg.BOOL else NO_BOOLEAN

    def text(self) -> str:
        if self.type.oid in pg.FLOATS:
            return InText(sql=self.json()).text()
        return self.value if self.type.oid in _STRINGS else f"CAST({self.value} AS VARCHAR)"


@dataclass(frozen=True, kw_only=True)
class _Container(Native):
    def is_container(self) -> str:
        return f"({self.sql} IS NOT NULL)"

    def _each(self, items: str, stored: Stored, body: Callable[[Spot], str]) -> str:
        head, item, inside = self.place.inside()
        return f"list_transform({items}, {head}: {body(spot(item, stored, inside, 'true'))})"

    def _otherwise(self, step: PathStep) -> Spot:
        """Take a step that finds nothing in the container, and so at most the JSON null that stands in its place."""
        return Spot(f"({self.sql} IS NULL AND {self.present})").step(step)


@dataclass(frozen=True, kw_only=True)
class _Struct(_Container):
    stored: Struct

    def step(self, step: PathStep) -> Spot:
        for position, (name, member) in reversed([*enumerate(self.stored.members, 1)]):
            if name == step.key:
                return spot(f"struct_extract_at({self.sql}, {position})", member, self.place, self.is_container())
        return self._otherwise(step)

    def kind(self) -> str:
        return self._kind("'object'")

    def keys(self) -> str:
        names = ", ".join(duck_literal(name) for name, _ in self.stored.members)
        return f"CASE WHEN {self.sql} IS NOT NULL THEN [{names}] END"

    def values(self, body: Callable[[Spot], str]) -> str:
        values = ", ".join(body(self.step(PathStep(name))) for name, _ in self.stored.members)
        return f"CASE WHEN {self.sql} IS NOT NULL THEN [{values}] END"


@dataclass(frozen=True, kw_only=True)
class _Map(_Container):
    stored: Map

    def step(self, step: PathStep) -> Spot:
        if step.key is None:
            return self._otherwise(step)
        key = duck_literal(step.key)
        from_end = f"list_position(list_reverse({self.keys()}), {key})"  # of equal keys the last counts
        place = _inside(self.place, f"len({self.keys()}) + 1 - {from_end}")
        present = f"list_contains({self.keys()}, {key})"
        return spot(f"map_values({self.sql})[-{from_end}]", self.stored.value, place, present)

    def kind(self) -> str:
        return self._kind("'object'")

    def keys(self) -> str:
        return f"CAST(map_keys({self.sql}) AS VARCHAR[])"

    def values(self, body: Callable[[Spot], str]) -> str:
        return self._each(f"map_values({self.sql})", self.stored.value, body)


@dataclass(frozen=True, kw_only=True)
class _List(_Container):
    stored: List

    def step(self, step: PathStep) -> Spot:
        if step.item is None:
            return Spot()
        subscript = step.item + 1 if step.item >= 0 else step.item
        place = _inside(self.place, str(subscript) if subscript > 0 else f"len({self.sql}) + 1 + {subscript}")
        present = f"(len({self.sql}) >= {abs(subscript)} OR {self._otherwise(step).present})"
        return spot(f"({self.sql})[{subscript}]", self.stored.element, place, present)

    def kind(self) -> str:
        return self._kind("'array'")

    def length(self) -> str:
        return f"len({self.sql})"

    def each(self, body: Callable[[Spot], str]) -> str:
        return self._each(self.sql, self.stored.element, body)

    def unwrapped(self, body: Callable[[Spot], str], gather: Callable[[str], str]) -> str:
        gathered = gather(self.each(body))
        if self.present == "false":
            return gathered
        return f"(CASE WHEN {self.sql} IS NOT NULL THEN {gathered} ELSE {body(Spot(self.present))} END)"


def spot(sql: str, stored: Stored, place: Place, present: str = "false") -> Spot:
    """Return the spot of a stored value, whose NULL is a JSON null where `present` holds."""
    match stored:
        case Encoded():
            return spot(decode(sql, stored, place), stored.decoded, place, present)
        case Null():
            return Spot(present)
        case Struct():
            return _Struct(present, sql=sql, stored=stored, place=place)
        case List():
            return _List(present, sql=sql, stored=stored, place=place)
        case Map(Scalar(key, engine)) if key.oid in pg.INTEGERS or (key.oid in _STRINGS and engine == "VARCHAR"):
            return _Map(present, sql=sql, stored=stored, place=place)
        case Scalar(shown) if shown.oid in _NATIVE:
            return Leaf(present, sql=sql, stored=stored, place=place, type=shown)
    return InText(sql=Native(present, sql=sql, stored=stored, place=place).json())


def _no_list(body: Callable[[Spot], str]) -> str:
    """Return a NULL list of the type that `body` gives."""
    return f"CASE WHEN false THEN [{body(Spot())}] END"


def _inside(place: Place, subscript: str) -> Place:
    return place._replace(subscripts=(*place.subscripts, subscript))
