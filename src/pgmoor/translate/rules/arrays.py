"""These rules cover arrays. DuckDB only ever holds those of one dimension that start at 1."""

from collections.abc import Callable, Iterator
from functools import partial

from pgmoor import pgtypes as pg
from pgmoor.query.algebra import Ty
from pgmoor.query.blockers import Declined
from pgmoor.sql.quoting import duck_literal
from pgmoor.translate.literals import array_items, literal
from pgmoor.translate.rules.base import Emit, Rule, Site, quoted
from pgmoor.translate.rules.strings import cast_through_text, printed
from pgmoor.translate.values import Context, Form, Value, once

PLAIN_ELEMENTS = (*pg.INTEGERS, pg.TEXT, pg.VARCHAR, pg.BOOL, pg.DATE, pg.TIMESTAMP, pg.TIMESTAMPTZ, pg.UUID)
_TEXTS = {pg.TEXT, pg.VARCHAR}
_MAX_SERIES = 10_000  # DuckDB makes each one whole, as a list
_MAX_SOUGHT = 8  # constants that are each looked for in turn
# With no separator PostgreSQL has one field, and DuckDB one for each character.
_FIELDS = "CASE WHEN {0} = '' THEN [] WHEN {1} <> '' THEN string_split({0}, {1}) WHEN {1} IS NULL "
_FIELDS += "THEN string_split({0}, '') WHEN {0} IS NOT NULL THEN [{0}] END"


def _element(array: Value, sql: str) -> Value:
    return Value(sql, Ty(Ty.of(pg.ELEMENTS[array.oid]).type, -1, array.ty.collation))


def _bound(template: str, *operands: str) -> str:
    """Fill in a template that may have a lambda, in which DuckDB takes no subquery, and whose names hide others."""
    return f"({once(template.format, *operands, always='lambda' in template)})"


def _plain(template: str, array_at: int = 0) -> Emit:
    def emit(site: Site) -> str:
        collation = site.call.collation
        is_plain = pg.ELEMENTS.get(site.args[array_at].oid) in PLAIN_ELEMENTS
        if not is_plain or (collation and not collation.deterministic):
            site.decline("on this type of element")
        return _bound(template, *site.sql)

    return emit


def _seeking(template: str, connective: str, *places: int) -> Emit:
    """Look in turn for the few items of a constant at one of these places. DuckDB would hash them for each row."""

    def emit(site: Site) -> str:
        general = _plain(template)(site)
        assert isinstance(general, str)
        for place in places:
            sought, array = site.args[place], site.args[1 - place]
            items = array_items(sought.text) if sought.text else []
            if 0 < len(items) <= _MAX_SOUGHT and None not in items:
                constants = [literal(item, Ty.of(pg.ELEMENTS[sought.oid])).sql for item in items]
                tests = f" {connective} ".join(f"list_contains({{0}}, {{{n}}})" for n in range(1, len(items) + 1))
                return _bound(tests, array.sql, *constants)
        return general

    return emit


def sliced(array: Value, first: str, last: str) -> Value:
    """Translate array[first:last]. DuckDB counts a negative subscript from the end."""
    template = (
        "CASE WHEN {1} IS NOT NULL AND {2} IS NOT NULL THEN list_slice({0}, greatest({1}, 1), greatest({2}, 0)) END"
    )
    return array.derive(_bound(template, array.sql, first, last))


def cast_elements(context: Context, array: Value, ty: Ty) -> Value:
    old, new = pg.ELEMENTS.get(array.oid), pg.ELEMENTS.get(ty.oid)
    if array.form is Form.NATIVE and ty.typmod < 0 and old in PLAIN_ELEMENTS and new in PLAIN_ELEMENTS:
        if {old, new} <= _TEXTS:
            return Value(array.sql, ty)
        if {old, new} <= pg.INTEGERS and pg.INT2 != new != old != pg.INT8:
            return Value(f"CAST({array.sql} AS {pg.engine_type(ty.oid)})", ty)
        if old in _TEXTS or (new in _TEXTS and old != pg.BOOL):  # a boolean has a cast of its own
            item = cast_through_text(context, _element(array, "item"), Ty.of(pg.ELEMENTS[ty.oid]))
            return Value(f"list_transform({array.sql}, lambda item: {item.sql})", ty)
    raise Declined("Type", f"a cast from {array.ty.type.name} to {ty.type.name}")


def quantified(form: str, left: Value, array: Value, test: Callable[[Value, Value], Value]) -> str:
    """Translate ANY or ALL of an operator over an array that varies by row."""
    if pg.ELEMENTS.get(array.oid) not in PLAIN_ELEMENTS:
        raise Declined("SQL syntax", "ANY or ALL over a computed array")
    decisive, otherwise = ("true", "false") if form == "any" else ("false", "true")
    verdict = f"CASE WHEN list_contains({{0}}, {decisive}) THEN {decisive} "
    verdict += f"WHEN list_count({{0}}) = len({{0}}) THEN {otherwise} END"

    def results(operand: str, items: str) -> str:
        return f"list_transform({items}, lambda item: {test(left.derive(operand), _element(array, 'item')).sql})"

    return once(verdict.format, once(results, left.sql, array.sql, always=True), always=True)


def _joined(site: Site) -> str:
    if pg.ELEMENTS.get(site.args[0].oid) not in PLAIN_ELEMENTS:
        site.decline("on this type of element")
    item = printed(site.context, _element(site.args[0], "item"))
    separator = duck_literal(site.constant(1))

    def join(items: str, null: str = "NULL") -> str:
        is_ready = (item, null) == ("item", "NULL")
        texts = items if is_ready else f"list_transform({items}, lambda item: coalesce({item}, {null}))"
        return f"CASE WHEN {items} IS NOT NULL THEN coalesce(list_aggr({texts}, 'string_agg', {separator}), '') END"

    return once(join, site.sql[0], *site.sql[2:], always=True)


def _fields(site: Site) -> str:
    fields = _FIELDS if len(site.args) == 2 else f"list_transform({_FIELDS}, lambda field: nullif(field, {{2}}))"
    sql = _bound(fields, *site.sql)
    return f"unnest({sql})" if site.call.returns_set else sql


def _unnest(site: Site) -> Value:
    return site.args[0].derive(f"unnest({site.sql[0]})")


def _series(site: Site) -> str:
    step = int(site.constant(2)) if len(site.args) > 2 else 1
    if not step:
        site.decline("with a step of zero")
    series = f"CAST(generate_series({{0}}, {{1}}, {step}) AS {pg.engine_type(site.call.ty.oid)}[])"
    short = (f"(CAST({{1}} AS HUGEINT) - {{0}}) // {step} < {_MAX_SERIES}", "a long series")
    return f"unnest({site.fill(series, assumes=short)})"


def _subscripts(site: Site) -> str:
    return f"unnest({site.fill('CASE WHEN {1} = 1 THEN CAST(generate_series(1, len({0})) AS INTEGER[]) END')})"


def _set_rules() -> Iterator[Rule]:
    yield Rule("unnest(anyarray)", _unnest, expands=True)
    yield Rule("generate_subscripts(anyarray,int4)", _subscripts, expands=True)
    for name in ("int4", "int8"):
        for step in ("", f",{name}"):
            note = f"up to {_MAX_SERIES:,} values for each row"
            yield Rule(f"generate_series({name},{name}{step})", _series, note, expands=True)
    for null in ("", ",text"):
        splitting = partial(Rule, emit=_fields, counts_characters=True, bytewise=True, samples={2: quoted("a", "")})
        yield splitting(f"string_to_array(text,text{null})")
        yield splitting(f"string_to_table(text,text{null})", expands=True)


def _editing_rules() -> Iterator[Rule]:
    joined = _plain("CASE WHEN {0} IS NULL THEN {1} WHEN {1} IS NULL THEN {0} ELSE list_concat({0}, {1}) END")
    for name in ("||", "array_cat"):
        yield Rule(f"{name}(anycompatiblearray,anycompatiblearray)", joined)
    for name in ("||", "array_append"):
        yield Rule(f"{name}(anycompatiblearray,anycompatible)", _plain("list_concat({0}, [{1}])"))
    for name in ("||", "array_prepend"):
        yield Rule(f"{name}(anycompatible,anycompatiblearray)", _plain("list_concat([{0}], {1})", array_at=1))
    kept = "list_filter({0}, lambda item: item IS DISTINCT FROM {1})"
    yield Rule("array_remove(anycompatiblearray,anycompatible)", _plain(kept))
    replaced = "list_transform({0}, lambda item: CASE WHEN item IS DISTINCT FROM {1} THEN item ELSE {2} END)"
    yield Rule("array_replace(anycompatiblearray,anycompatible,anycompatible)", _plain(replaced))


def rules() -> Iterator[Rule]:
    yield from _set_rules()
    yield from _editing_rules()
    yield Rule("cardinality(anyarray)", "CAST(len({0}) AS INTEGER)")
    length = "CASE WHEN {1} = 1 THEN CAST(nullif(len({0}), 0) AS INTEGER) END"
    yield Rule("array_length(anyarray,int4)", length)
    yield Rule("array_upper(anyarray,int4)", length)
    yield Rule("array_lower(anyarray,int4)", "CASE WHEN {1} = 1 AND len({0}) > 0 THEN 1 END")
    yield Rule("array_ndims(anyarray)", "CASE WHEN len({0}) > 0 THEN 1 END")
    # A NULL element is contained in nothing, where DuckDB would pass over it.
    for operator, whole, part, place in (("@>", "{0}", "{1}", 1), ("<@", "{1}", "{0}", 0)):
        contains = f"list_has_all({whole}, {part}) AND list_count({part}) = len({part})"
        template = f"CASE WHEN {whole} IS NOT NULL THEN {contains} END"
        yield Rule(f"{operator}(anyarray,anyarray)", _seeking(template, "AND", place))
    yield Rule("&&(anyarray,anyarray)", _seeking("list_has_any({0}, {1})", "OR", 1, 0))
    yield Rule("array_position(anycompatiblearray,anycompatible)", _plain("CAST(list_position({0}, {1}) AS INTEGER)"))
    places = "list_transform({0}, lambda item, n: CASE WHEN item IS NOT DISTINCT FROM {1} THEN CAST(n AS INTEGER) END)"
    found = f"list_filter({places}, lambda n: n IS NOT NULL)"
    yield Rule("array_positions(anycompatiblearray,anycompatible)", _plain(found))
    separators = {1: quoted(", ", "")}
    for null in ("", ",text"):
        yield Rule(f"array_to_string(anyarray,text{null})", _joined, "a constant separator", samples=separators)
